//! A guest as its user would start it: plain QEMU, and an image with the exported sensor in it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use super::{Owned, busybox_root};
use crate::lab::{self, Lab, succeed, wait_until};

pub struct Machine {
    pub vmm: Owned,
    screen: BufReader<ChildStdout>,
}

/// Unpacks the modules that are not built in, numbered so that each comes after those it needs.
pub fn unpack_modules(wanted: &[&str], folder: &Path) {
    fn add(name: &str, files: &mut HashMap<String, std::path::PathBuf>, folder: &Path) {
        let Some(file) = files.remove(&name.replace('-', "_")) else { return };
        let bytes = Command::new("xz").args(["-dcf"]).arg(file).output().unwrap().stdout;
        let needs = bytes
            .split(|&it| it == 0)
            .find_map(|it| it.strip_prefix(b"depends="))
            .unwrap_or_default();
        str::from_utf8(needs).unwrap().split(',').for_each(|needed| add(needed, files, folder));
        std::fs::write(folder.join(format!("{:02}.ko", folder.read_dir().unwrap().count())), bytes)
            .unwrap();
    }
    let found = walkdir::WalkDir::new(lab::kernel_folder().join("modules")).into_iter().flatten();
    let named = |it: walkdir::DirEntry| {
        Some((it.file_name().to_str()?.split_once(".ko")?.0.replace('-', "_"), it.into_path()))
    };
    let mut files = found.filter_map(named).collect();
    std::fs::create_dir_all(folder).unwrap();
    wanted.iter().for_each(|name| add(name, &mut files, folder));
}

/// Writes `initramfs` in the workspace.
pub fn build_image(lab: &Lab, modules: &[&str]) {
    let root = lab.path("guest");
    busybox_root(&root);
    succeed(lab.porthole(&["sensor", "export"]).arg(root.join("bin")));
    unpack_modules(&[&["virtio_pci"], modules].concat(), &root.join("modules"));
    for (script, name) in [("init.sh", "init"), ("workload.sh", "workload.sh")] {
        std::fs::copy(lab::fixture("programs/attach").join(script), root.join(name)).unwrap();
        std::fs::set_permissions(root.join(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    succeed(
        Command::new("sh")
            .current_dir(root)
            .args(["-c", "find . | cpio -o -H newc > ../workspace/initramfs"]),
    );
}

pub fn serial(socket: &str) -> String {
    format!(
        "-device virtio-serial-pci -chardev socket,id=sensor,path={socket},server=on,wait=off -device virtserialport,chardev=sensor,name=porthole"
    )
}

impl Machine {
    /// Its monitor is `NAME.monitor`, in the workspace.
    pub fn start(lab: &Lab, name: &str, options: &str) -> Self {
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.current_dir(lab.workspace()).stdin(Stdio::piped()).stdout(Stdio::piped());
        qemu.args("-accel tcg -cpu max,la57=off -m 400 -nodefaults -display none -serial stdio -no-reboot -initrd initramfs".split(' '));
        qemu.arg("-kernel").arg(lab::kernel_folder().join("vmlinuz")).args(options.split(' '));
        qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable no_timer_check cryptomgr.notests"]);
        let mut child = qemu
            .args(["-monitor", &format!("unix:{name}.monitor,server=on,wait=off")])
            .spawn()
            .unwrap();
        wait_until("QEMU has started", || lab.workspace().join(format!("{name}.monitor")).exists());
        Self { screen: BufReader::new(child.stdout.take().unwrap()), vmm: Owned(child) }
    }

    /// What it prints until it has booted, or has run a line.
    pub fn await_prompt(&mut self) -> String {
        let mut said = String::new();
        while !said.contains("<done") {
            assert!(self.screen.read_line(&mut said).unwrap() > 0, "the guest has gone: {said}");
        }
        assert!(said.contains("<done 0>"), "{said}");
        said
    }

    pub fn begin(&mut self, line: &str) {
        writeln!(self.vmm.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn run(&mut self, line: &str) -> String {
        self.begin(line);
        self.await_prompt()
    }

    pub fn pid(&self) -> String {
        self.vmm.0.id().to_string()
    }
}

/// Returns once each has been carried out, and says whether the guest then runs.
pub fn order(lab: &Lab, name: &str, orders: &[&str]) -> bool {
    let mut monitor = UnixStream::connect(lab.workspace().join(format!("{name}.monitor"))).unwrap();
    orders.iter().chain(&["info status"]).for_each(|order| writeln!(monitor, "{order}").unwrap());
    let mut lines = BufReader::new(monitor).lines().map(Result::unwrap);
    lines.find(|line| line.contains("VM status")).unwrap().contains("running")
}
