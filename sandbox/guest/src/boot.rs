//! Boots a guest, under KVM if that works.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use crate::error::Doing;
use crate::qemu::Ends;
use crate::{
    Accel, Error, Kernel, Plan, Progress, Qemu, Result, Sandbox, WORKSPACE, accel, file_server,
    initramfs,
};

/// Under KVM a guest is up within a second, so one that takes this long never will be.
const KVM_TRIAL: Duration = Duration::from_secs(10);

pub struct Guest<'a> {
    pub plan: &'a Plan,
    pub qemu: Qemu,
    pub kernel: Kernel,
    pub memory_mib: u64,
    pub cpus: u32,
    pub accel: Accel,
    pub boot_timeout: Duration,
    pub cache: &'a Path,
    pub card: Option<Card<'a>>,
    /// The most bytes that can be written to each share.
    pub disk: Option<u64>,
    /// A socket on which the workspace's server tells of each change.
    pub notices: Option<OwnedFd>,
}

/// A guest's network card.
pub struct Card<'a> {
    /// A tap, or else a stream socket.
    pub link: &'a OwnedFd,
    pub is_tap: bool,
    pub mac: [u8; 6],
    pub mtu: Option<usize>,
    /// QEMU only keeps these open.
    pub keepsakes: &'a [OwnedFd],
}

impl Guest<'_> {
    /// Returns once the sensor has spoken. The guest dies with the calling thread.
    pub fn boot(&self, progress: &dyn Progress) -> Result<Sandbox> {
        let emulate = |why: &str| {
            progress.note(&format!("emulating the guest, which is slower than KVM ({why})"));
            self.start(false, self.boot_timeout, progress)
        };
        let remember = |kvm_works| accel::remember(kvm_works, &self.qemu, self.cache);
        match self.accel {
            Accel::Tcg => self.start(false, self.boot_timeout, progress),
            Accel::Kvm => {
                accel::open_kvm().map_err(Error::Missing)?;
                self.start(true, self.boot_timeout, progress).inspect(|_| remember(true))
            }
            Accel::Auto => match accel::kvm_verdict(&self.qemu, self.cache) {
                Err(why) => emulate(&why),
                Ok(()) => match self.start(true, KVM_TRIAL.min(self.boot_timeout), progress) {
                    // KVM is to blame only if the same guest boots without it.
                    Err(Error::NeverStarted(_)) => {
                        emulate("the guest did not boot under KVM").inspect(|_| remember(false))
                    }
                    other => other,
                },
            },
        }
    }

    fn start(&self, kvm: bool, patience: Duration, progress: &dyn Progress) -> Result<Sandbox> {
        let runtime = format!("qemu {} ({})", self.qemu.version, if kvm { "kvm" } else { "tcg" });
        let (mut sandbox, wire, console) = Sandbox::new(runtime)?;
        let mut shares = Vec::new();
        for share in &self.plan.shares {
            let notices = self.notices.as_ref().filter(|_| share.target == Path::new(WORKSPACE));
            let (mut server, socket) = file_server::command(share, self.plan, self.disk, notices)
                .doing("make a file server's socket")?;
            server.stderr(console.try_clone().doing("copy a socket")?);
            sandbox.spawn_bound("a file server", server)?;
            shares.push(socket);
        }
        let initramfs = initramfs::build(&self.kernel, self.plan, self.card.is_some())?.into();
        sandbox.spawn_bound(
            "QEMU",
            self.qemu.command(self, kvm, Ends { wire, console, initramfs, shares })?,
        )?;
        sandbox.await_sensor(patience, progress)
    }
}
