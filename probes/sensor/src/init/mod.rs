//! What process 1 of a guest must do before the workload can start.

mod gateway;
mod mounts;
pub mod network;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::sys::resource::{Resource, setrlimit};
use nix::time::{ClockId, clock_settime};
use porthole_abi::wire::{ClockPair, Machine, PORT_NAME};

pub const WORKLOAD_CGROUP: &str = "/sys/fs/cgroup/workload";
const PORT_PATIENCE: Duration = Duration::from_secs(60);

/// Loads the initramfs's modules, and opens the wire.
pub fn boot() -> Result<File> {
    mounts::kernel_file_systems()?;
    // The host numbers them so that each comes after those it needs.
    let mut modules: Vec<PathBuf> =
        fs::read_dir("/modules")?.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        finit_module(File::open(&module)?, c"", ModuleInitFlags::empty())
            .with_context(|| format!("cannot load {}", module.display()))?;
        fs::remove_file(module)?;
    }
    let deadline = Instant::now() + PORT_PATIENCE;
    while Instant::now() < deadline {
        if let Some(port) = open_port() {
            return Ok(port);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    bail!("no virtio-serial port appeared: this kernel needs virtio_pci and virtio_console")
}

fn open_port() -> Option<File> {
    File::options().read(true).write(true).open(named_port()?).ok()
}

pub fn named_port() -> Option<PathBuf> {
    let is_ours = |port: &fs::DirEntry| {
        fs::read_to_string(port.path().join("name")).is_ok_and(|name| name.trim() == PORT_NAME)
    };
    let port = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten().find(is_ours)?;
    Some(Path::new("/dev").join(port.file_name()))
}

/// Builds the machine that the workload sees.
pub fn furnish(machine: &Machine, ids: Option<(u32, u32)>, clock: ClockPair) -> Result<()> {
    // The kernel knows the time only to the second, which would confuse `make` on a share.
    let now = clock.host as u64 + (crate::monotonic_ns() - clock.sensor);
    clock_settime(ClockId::CLOCK_REALTIME, Duration::from_nanos(now).into())?;
    nix::unistd::sethostname(&machine.hostname)?;
    setrlimit(Resource::RLIMIT_NOFILE, 1024, 1 << 20)?;
    // The guest has no more modules to load, and a helper's search for one would be recorded.
    let _ = fs::write("/proc/sys/kernel/modprobe", "\n");
    let _ = fs::write("/proc/sys/net/ipv4/ping_group_range", "0 2147483647");
    network::raise_loopback().context("cannot bring up the loopback interface")?;
    mounts::build(machine, ids)
}
