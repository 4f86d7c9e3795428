//! Sets the part of the policy that holds inside the guest.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules,
};
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, statfs};
use porthole_abi::wire::{Bounds, Limit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::cgroup::Cgroup;

const CPU_PERIOD_US: u32 = 100_000;
const X32_CALL: u32 = 1 << 30;
const NO_ONE: u32 = u32::MAX - 1;
const NONE: Option<&str> = None;

/// What the command takes on just before it starts.
#[derive(Default)]
pub struct Shackles {
    landlock: Option<OwnedFd>,
    seccomp: Option<BpfProgram>,
}

impl Shackles {
    /// It makes only system calls.
    pub fn put_on(&self) -> io::Result<()> {
        if let Some(ruleset) = &self.landlock {
            nix::sys::prctl::set_no_new_privs()?;
            // SAFETY: it takes a descriptor and flags.
            nix::Error::result(unsafe {
                libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0)
            })?;
        }
        let filtered = self.seccomp.as_deref().map_or(Ok(()), seccompiler::apply_filter);
        filtered.map_err(|_| io::Error::last_os_error())
    }
}

pub fn set(bounds: &Bounds, cgroup: &Cgroup) -> Result<Shackles> {
    let settings = [
        (
            "cpu",
            bounds.millicpus.map(|it| format!("{} {CPU_PERIOD_US}", it * (CPU_PERIOD_US / 1000))),
        ),
        ("memory", bounds.memory.map(|it| it.to_string())),
        ("pids", bounds.processes.map(|it| it.to_string())),
    ];
    for (controller, most) in settings {
        let Some(most) = most else { continue };
        fs::write(cgroup.path().with_file_name("cgroup.subtree_control"), format!("+{controller}"))
            .and_then(|()| fs::write(cgroup.path().join(format!("{controller}.max")), most))
            .with_context(|| format!("this kernel cannot limit {controller}"))?;
    }
    for (paths, cover) in
        [(&bounds.read_only, protect as fn(&Path) -> Result<()>), (&bounds.hidden, hide)]
    {
        // Inner paths come first, while they can still be reached.
        for path in std::collections::BTreeSet::from_iter(paths).into_iter().rev().map(Path::new) {
            if exists_or_is_made(path)? {
                cover(path).with_context(|| format!("cannot deny {}", path.display()))?;
            }
        }
    }
    let has_paths = !bounds.hidden.is_empty() || !bounds.read_only.is_empty();
    Ok(Shackles {
        landlock: has_paths.then(lock_on_mounts).transpose()?,
        seccomp: (!bounds.syscalls.is_empty()).then(|| filter(&bounds.syscalls)).transpose()?,
    })
}

/// Nothing is made in a share.
fn exists_or_is_made(path: &Path) -> Result<bool> {
    let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(path);
    if nearest != path
        && (statfs(nearest)?.filesystem_type() == FUSE_SUPER_MAGIC
            || fs::create_dir_all(path).is_err())
    {
        log::warn!(
            "the policy denies {}, which does not exist, so the workload can make it",
            path.display()
        );
    }
    Ok(path.exists())
}

fn protect(path: &Path) -> Result<()> {
    mount(Some(path), path, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let name = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: it reads the name and the attributes.
    nix::Error::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            name.as_ptr(),
            libc::AT_RECURSIVE,
            &attributes,
            size_of_val(&attributes),
        )
    })?;
    Ok(())
}

/// Landlock alone could deny a path only by denying every new file beside it. A FUSE mount
/// refuses all but its owner, root included, and needs no server for that.
fn hide(path: &Path) -> Result<()> {
    let device = File::options().read(true).write(true).open("/dev/fuse")?;
    let kind = if path.is_dir() { libc::S_IFDIR } else { libc::S_IFREG };
    let options =
        format!("fd={},rootmode={kind:o},user_id={NO_ONE},group_id={NO_ONE}", device.as_raw_fd());
    Ok(mount(Some("denied"), path, Some("fuse"), MsFlags::empty(), Some(options.as_str()))?)
}

/// Under Landlock a process cannot mount or unmount, use a mount that is not below the root, or trace the sensor.
fn lock_on_mounts() -> Result<OwnedFd> {
    let all = AccessFs::from_all(ABI::V2);
    let ruleset = Ruleset::default()
        .handle_access(all)?
        .create()?
        .add_rules(path_beneath_rules(["/"], all))?;
    Option::from(ruleset).context("the policy denies paths, and this kernel has no Landlock")
}

fn filter(calls: &[u32]) -> Result<BpfProgram> {
    let calls = calls
        .iter()
        .flat_map(|&call| [call, call | X32_CALL])
        .map(|call| (call.into(), Vec::new()));
    let denied = SeccompAction::Errno(libc::EPERM as u32);
    Ok(SeccompFilter::new(calls.collect(), SeccompAction::Allow, denied, TargetArch::x86_64)?
        .try_into()?)
}

/// How often the workload has met each limit.
#[derive(Default)]
pub struct Tally([u64; 2]);

impl Tally {
    pub fn news(&mut self, cgroup: &Cgroup) -> Vec<(Limit, u64)> {
        let counters = [
            (Limit::Memory, "memory.events", "oom_kill "),
            (Limit::Processes, "pids.events", "max "),
        ];
        let new = |((limit, file, key), told): ((Limit, &str, &str), &mut u64)| {
            let events = fs::read_to_string(cgroup.path().join(file)).ok()?;
            let total: u64 =
                events.lines().find_map(|line| line.strip_prefix(key))?.parse().ok()?;
            Some((limit, total.saturating_sub(std::mem::replace(told, total))))
                .filter(|it| it.1 > 0)
        };
        counters.into_iter().zip(&mut self.0).filter_map(new).collect()
    }
}
