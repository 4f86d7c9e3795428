//! Pauses the workload: one cgroup, or all of a machine but the sensor.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use nix::errno::Errno;
use porthole_abi::wire::{FROZEN_MARK, Overflow};
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};

use crate::cgroup::Cgroup;

/// Where a guest's processes are put if its init leaves them in the root, which cannot be frozen.
const WORKLOAD: &str = "workload";
/// systemd must go on, to thaw the rest if the sensor dies.
const SYSTEMD: &str = "init.scope";

/// Who wants the workload frozen. It runs only while none does.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Governor,
    Host,
    Libraries,
}

enum Reach {
    Nothing,
    /// Its `cgroup.freeze`.
    One(File),
    Machine(Hierarchy),
}

pub struct Freezer {
    reach: Reach,
    state: Mutex<State>,
}

struct State {
    held: [bool; 3],
    overflow: Overflow,
    /// Those that somebody else had frozen are not among them, and so stay frozen.
    frozen: Vec<File>,
}

fn control(cgroup: &Cgroup) -> io::Result<File> {
    File::options().read(true).write(true).open(cgroup.path().join("cgroup.freeze"))
}

fn freeze(control: &File) -> bool {
    let mut now = [0];
    if control.read_at(&mut now, 0).is_err() || now != *b"0" {
        return false;
    }
    let _ = fsetxattr(control, FROZEN_MARK, b"1", XattrFlags::empty());
    control.write_at(b"1", 0).is_ok()
}

/// One that has been removed needs no thaw.
fn thaw(control: &File) {
    let _ = control.write_at(b"0", 0);
    let _ = fremovexattr(control, FROZEN_MARK);
}

fn thaw_if_marked(control: &File) {
    if fgetxattr(control, FROZEN_MARK, &mut [0u8; 1]).is_ok() {
        thaw(control);
    }
}

impl Freezer {
    fn new(reach: Reach) -> Self {
        let state = State { held: [false; 3], overflow: Overflow::Drop, frozen: Vec::new() };
        Self { reach, state: state.into() }
    }

    pub fn of(cgroup: &Cgroup) -> io::Result<Self> {
        Ok(Self::new(Reach::One(control(cgroup).inspect(thaw_if_marked)?)))
    }

    pub fn of_nothing() -> Self {
        Self::new(Reach::Nothing)
    }

    pub fn of_machine() -> io::Result<Self> {
        let hierarchy = Hierarchy::open()?;
        hierarchy.empty_the_root()?;
        Ok(Self::new(Reach::Machine(hierarchy)))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn overflow(&self) -> Overflow {
        self.lock().overflow
    }

    /// Under `Drop`, only the host can hold the workload.
    pub fn set_overflow(&self, overflow: Overflow) {
        self.lock().overflow =
            if let Reach::Nothing = self.reach { Overflow::Drop } else { overflow };
    }

    /// Says whether it now holds.
    pub fn hold(&self, holder: Holder, holds: bool) -> io::Result<bool> {
        let mut state = self.lock();
        let holds = holds && (holder == Holder::Host || !matches!(state.overflow, Overflow::Drop));
        state.held[holder as usize] = holds;
        if !state.held.contains(&true) {
            state.frozen.drain(..).for_each(|it| thaw(&it));
        } else if state.frozen.is_empty() {
            let controls = match &self.reach {
                Reach::Nothing => Vec::new(),
                Reach::One(control) => vec![control.try_clone()?],
                Reach::Machine(hierarchy) => hierarchy.controls(),
            };
            state.frozen = controls.into_iter().filter(freeze).collect();
        }
        Ok(holds)
    }

    /// Thaws the workload, and pauses it no more.
    pub fn let_go(&self) {
        self.set_overflow(Overflow::Drop);
        for holder in [Holder::Governor, Holder::Host, Holder::Libraries] {
            let _ = self.hold(holder, false);
        }
    }
}

pub fn thaw_machine() -> io::Result<()> {
    Hierarchy::open().map(|it| it.controls().iter().for_each(thaw_if_marked))
}

/// The root of cgroup v2.
struct Hierarchy(OwnedFd);

fn cgroup_of(process: &str) -> PathBuf {
    let listed = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
    listed.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default().into()
}

impl Hierarchy {
    fn open() -> io::Result<Self> {
        // A second mount would reset the options of the first.
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mounted = mounts.lines().find_map(|line| match Vec::from_iter(line.split(' '))[..] {
            [_, place, "cgroup2", ..] => Some(place),
            _ => None,
        });
        if let Some(place) = mounted {
            return Ok(Self(File::open(place)?.into()));
        }
        const CREATE: libc::c_uint = 6;
        // SAFETY: the calls take only these arguments, and each descriptor is new.
        unsafe {
            let own = |fd| Errno::result(fd).map(|fd| OwnedFd::from_raw_fd(fd as RawFd));
            let context = own(libc::syscall(libc::SYS_fsopen, c"cgroup2".as_ptr(), 1))?;
            Errno::result(libc::syscall(
                libc::SYS_fsconfig,
                context.as_raw_fd(),
                CREATE,
                0usize,
                0usize,
                0,
            ))?;
            Ok(Self(own(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), 1, 0))?))
        }
    }

    fn root(&self) -> Cgroup {
        Cgroup::at(format!("/proc/self/fd/{}", self.0.as_raw_fd()).into())
    }

    fn empty_the_root(&self) -> io::Result<()> {
        if !["", WORKLOAD].map(Path::new).contains(&&*cgroup_of("1")) {
            return Ok(());
        }
        let (root, own) = (self.root(), std::process::id());
        let workload = root.path().join(WORKLOAD);
        fs::create_dir_all(&workload)?;
        fs::write(root.path().join("cgroup.procs"), own.to_string())?;
        // Twice, for those that were forked meanwhile. The kernel's threads have no program.
        for pid in [(); 2].iter().flat_map(|()| root.members()) {
            if pid != own && fs::read_link(format!("/proc/{pid}/exe")).is_ok() {
                let _ = fs::write(workload.join("cgroup.procs"), pid.to_string());
            }
        }
        Ok(())
    }

    /// Of every cgroup beside the sensor's own and beside those above it.
    fn controls(&self) -> Vec<File> {
        let (own, mut level, mut controls) = (cgroup_of("self"), self.root(), Vec::new());
        let mut steps = own.iter();
        loop {
            let next = steps.next();
            let is_other =
                |it: &Cgroup| ![next, Some(SYSTEMD.as_ref())].contains(&it.path().file_name());
            controls.extend(level.children().filter(is_other).filter_map(|it| control(&it).ok()));
            let Some(next) = next else { return controls };
            level = Cgroup::at(level.path().join(next));
        }
    }
}
