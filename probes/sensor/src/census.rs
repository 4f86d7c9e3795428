//! Lists the processes that were running before the probes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStringExt;

use crate::cgroup::Cgroup;

/// As much of a process's arguments as is kept when its exec was not seen.
pub const ARGV_KEPT: usize = 32 << 10;

pub struct Resident {
    pub pid: u32,
    pub parent_pid: u32,
    pub inner_pid: u32,
    pub exe: Vec<u8>,
    pub argv: Vec<u8>,
}

/// A line of `/proc/PID/status`.
pub fn status_field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

pub fn text_of(pid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

pub fn exe_of(pid: u32) -> Option<Vec<u8>> {
    Some(fs::read_link(format!("/proc/{pid}/exe")).ok()?.into_os_string().into_vec())
}

fn resident(pid: u32) -> Option<Resident> {
    let (status, mut argv) =
        (text_of(pid, "status")?, fs::read(format!("/proc/{pid}/cmdline")).ok()?);
    let last_number = |name| status_field(&status, name)?.split_whitespace().last()?.parse().ok();
    argv.truncate(ARGV_KEPT);
    // The kernel's threads, and processes that have ended, have no program.
    let exe = exe_of(pid)?;
    let (parent_pid, inner_pid) = (last_number("PPid")?, last_number("NSpid").unwrap_or(pid));
    Some(Resident { pid, parent_pid, inner_pid, exe, argv })
}

pub fn of_machine() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| pid != std::process::id()).collect()
}

pub fn of_cgroup(cgroup: &Cgroup) -> Vec<u32> {
    let (mut pids, mut ahead) = (Vec::new(), vec![cgroup.clone()]);
    while let Some(cgroup) = ahead.pop() {
        pids.extend(cgroup.members());
        ahead.extend(cgroup.children());
    }
    pids
}

/// Each comes after its parent.
pub fn take(mut pids: Vec<u32>) -> Vec<Resident> {
    pids.sort_unstable();
    pids.dedup();
    let found = Vec::from_iter(pids.into_iter().filter_map(resident));
    let (pids, mut children) =
        (HashSet::<u32>::from_iter(found.iter().map(|it| it.pid)), HashMap::<_, Vec<_>>::new());
    let mut ordered = Vec::new();
    for resident in found {
        match pids.contains(&resident.parent_pid) {
            true => children.entry(resident.parent_pid).or_default().push(resident),
            false => ordered.push(resident),
        }
    }
    let mut next = 0;
    while let Some(parent) = ordered.get(next) {
        ordered.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    ordered
}
