//! QEMU, and its command line.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use command_fds::{CommandFdExt, FdMapping};
use porthole_abi::wire::PORT_NAME;

use crate::error::Doing;
use crate::image::Image;
use crate::{Error, Guest, Result, plan};

const PROGRAM: &str = "qemu-system-x86_64";

pub struct Qemu {
    pub path: PathBuf,
    pub version: String,
}

/// The descriptors that QEMU is given, so that it has no socket's name for anyone else to find.
pub(crate) struct Ends {
    pub wire: OwnedFd,
    pub console: OwnedFd,
    pub initramfs: OwnedFd,
    pub shares: Vec<OwnedFd>,
}

impl Qemu {
    pub fn find() -> Result<Self> {
        let advice = "on Debian and Ubuntu, install the package qemu-system-x86";
        let path = which::which(PROGRAM)
            .map_err(|_| Error::Missing(format!("{PROGRAM} is not on PATH; {advice}")))?;
        let output = Command::new(&path)
            .arg("--version")
            .stdin(Stdio::null())
            .output()
            .doing(format!("start {PROGRAM}"))?;
        let banner = String::from_utf8_lossy(&output.stdout);
        let version = banner
            .split_whitespace()
            .skip_while(|word| *word != "version")
            .nth(1)
            .unwrap_or("unknown");
        Ok(Self { path, version: version.to_owned() })
    }

    /// Before 8.1, one emulated processor can go on running code that another has replaced. Linux
    /// patches itself at moments such as its first connection, and then panics.
    fn emulator(&self) -> &'static str {
        let version: Vec<u32> =
            self.version.split('.').map_while(|part| part.parse().ok()).collect();
        if version[..] < [8, 1][..] { "tcg,thread=single" } else { "tcg" }
    }

    pub(crate) fn command(&self, guest: &Guest, kvm: bool, ends: Ends) -> Result<Command> {
        let mut command = Command::new(&self.path);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(ends.console.try_clone().doing("copy a socket")?);
        let mut passed = Vec::new();
        let mut pass = |parent_fd: OwnedFd| {
            let child_fd = 3 + passed.len() as i32;
            passed.push(FdMapping { parent_fd, child_fd });
            child_fd
        };
        // Five-level paging only slows an emulated guest, which has no speculation to guard against.
        let (accel, cpu, tuning) = match kvm {
            true => ("kvm", "host", ""),
            false => (
                self.emulator(),
                "max,la57=off",
                " mitigations=off tsc=reliable no_timer_check cryptomgr.notests",
            ),
        };
        command
            .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
            .args(["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"])
            .args([
                "-machine",
                "q35,memory-backend=memory,sata=off,smbus=off,i8042=off,vmport=off",
                "-accel",
                accel,
                "-cpu",
                cpu,
            ])
            .args(["-smp", &guest.cpus.to_string()])
            .args([
                "-object",
                &format!("memory-backend-memfd,id=memory,share=on,size={}M", guest.memory_mib),
            ])
            .args(["-append", &format!("console=ttyS0 quiet panic=-1 oops=panic{tuning}")])
            .args(["-initrd", &format!("/proc/self/fd/{}", pass(ends.initramfs))])
            .args([
                "-chardev",
                &format!("socket,id=console,fd={}", pass(ends.console)),
                "-serial",
                "chardev:console",
            ])
            .args(["-chardev", &format!("socket,id=wire,fd={}", pass(ends.wire))])
            .args(["-device", "virtio-serial-pci,max_ports=2"])
            .args(["-device", &format!("virtserialport,chardev=wire,name={PORT_NAME}")])
            .arg("-kernel")
            .arg(&guest.kernel.image);
        for (index, socket) in ends.shares.into_iter().enumerate() {
            let tag = plan::tag(index);
            command.args(["-chardev", &format!("socket,id={tag},fd={}", pass(socket))]);
            command.args([
                "-device",
                &format!("vhost-user-fs-pci,chardev={tag},tag={tag},queue-size=1024"),
            ]);
        }
        if let Some(card) = &guest.card {
            let mut lend = |fd: &OwnedFd| fd.try_clone().map(&mut pass).doing("copy a descriptor");
            let (kind, link) = (if card.is_tap { "tap" } else { "socket" }, lend(card.link)?);
            card.keepsakes.iter().try_for_each(|fd| lend(fd).map(drop))?;
            let mac = card.mac.map(|byte| format!("{byte:02x}")).join(":");
            let mtu = card.mtu.map(|mtu| format!(",host_mtu={mtu}")).unwrap_or_default();
            command.args(["-netdev", &format!("{kind},id=net,fd={link}")]);
            command
                .args(["-device", &format!("virtio-net-pci,netdev=net,romfile=,mac={mac}{mtu}")]);
        }
        if let Some(Image::Disk(path)) = &guest.plan.image {
            command.arg("-drive").arg(option("if=virtio,format=raw,readonly=on,file=", path));
        }
        command.fd_mappings(passed).expect("each has its own number");
        Ok(command)
    }
}

/// QEMU takes a doubled comma for a comma.
fn option(prefix: &str, path: &Path) -> OsString {
    let parts: Vec<&[u8]> = path.as_os_str().as_bytes().split(|&byte| byte == b',').collect();
    OsString::from_vec([prefix.as_bytes(), &parts.join(&b",,"[..])].concat())
}
