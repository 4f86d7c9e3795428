//! Which processes are watched, and their starts and ends.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_get_current_cgroup_id;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::warn;
use porthole_abi::kernel::{Exit, Fork, Process, counter, kind};
use porthole_abi::slot;

use crate::adoption::current_or_adopted;
use crate::kernel::{at, current_task, follow, of_current_task, read};
use crate::maps::{PROCESSES, SETTINGS, count, entry, load};
use crate::record::{Memory, Program, Scratch};
use crate::{path, syscall};

static NEW: Process = Process {
    serial: 0,
    root_mount: 0,
    root_dentry: 0,
    pid: 0,
    pid_level: 0,
    counts: [0; slot::CELLS],
};

#[inline(always)]
pub fn current_tgid() -> u32 {
    of_current_task(at!(task_tgid))
}

/// The current process, if it is watched. An io_uring worker is a thread of its owner.
#[inline(always)]
pub fn current() -> Option<&'static mut Process> {
    entry(PROCESSES.get_ptr_mut(current_tgid()))
}

#[inline(always)]
pub fn in_watched_cgroup() -> bool {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_cgroup_id() == load(&SETTINGS.cgroup_id) }
}

/// Where a `struct pid` has its number, and its namespace, at one level.
#[inline(always)]
pub fn upid(pid: u64, level: u32) -> u64 {
    pid + at!(pid_numbers) + u64::from(level) * (at!(upid_namespace) + 8)
}

/// Starts watching the process of `task`. Says whether there was room.
#[inline(never)]
pub fn watch(program: Program, task: u64, parent: Option<&Process>) -> bool {
    let tgid: u32 = read(task + at!(task_tgid));
    #[expect(clippy::needless_borrows_for_generic_args, reason = "it is larger than the stack")]
    if PROCESSES.insert(tgid, &NEW, BPF_NOEXIST.into()).is_err() {
        return false;
    }
    let Some(process) = entry(PROCESSES.get_ptr_mut(tgid)) else { return false };
    let pid = follow!(task, task_leader, task_thread_pid);
    let inner_level: u32 = read(pid + at!(pid_level));
    let pid_at = |level: u32| read(upid(pid, level));

    (process.root_mount, process.root_dentry) = match parent {
        Some(parent) => (parent.root_mount, parent.root_dentry),
        None => path::root(),
    };
    process.pid_level = parent.map_or(inner_level, |parent| parent.pid_level);
    process.pid = pid_at(process.pid_level);
    process.serial = count(counter::LAST_SERIAL) + 1;

    if let Some(scratch) = Scratch::about(program as u32, process) {
        let parent = parent.map_or(0, |parent| parent.serial);
        *scratch.begin(kind::FORK) = Fork { parent, tgid, inner_pid: pid_at(inner_level) };
        scratch.send_vital(counter::LOST_LIFECYCLE);
    }
    true
}

#[btf_tracepoint(function = "sched_process_fork")]
pub fn on_fork(context: BtfTracePointContext) -> i32 {
    let parent = current_or_adopted(Program::Fork);
    if parent.is_none() && !in_watched_cgroup() {
        return 0;
    }
    let child: u64 = context.arg(1);
    let tgid: u32 = read(child + at!(task_tgid));
    let is_thread = tgid != read::<u32>(child + at!(task_pid));
    if !is_thread
        && !watch(Program::Fork, child, parent.as_deref())
        && count(counter::PROCESS_TABLE_FULL) == 0
    {
        warn!(&context, "the process table is full, so process {} is not recorded", tgid);
    }
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn on_exit(_: BtfTracePointContext) -> i32 {
    let Some(process) = current_or_adopted(Program::Exit) else { return 0 };
    let Some(scratch) = Scratch::about(Program::Exit as u32, process) else { return 0 };
    syscall::count_exit(scratch, process);

    let signal = follow!(current_task(), task_signal);
    if read::<u32>(signal + at!(signal_live)) != 0 {
        return 0;
    }
    *scratch.begin(kind::EXIT) =
        Exit { status: read::<u32>(signal + at!(signal_exit_code)).into() };
    // Together they are more than one piece.
    for cells in <[_; 2]>::from(process.counts.split_at(slot::COUNTED)) {
        scratch.copy(Memory::Kernel, cells.as_ptr() as u64, size_of_val(cells) as u32);
    }
    // Two last threads can both get here. Only one removes the entry.
    if PROCESSES.remove(current_tgid()).is_ok() {
        scratch.send_vital(counter::LOST_LIFECYCLE);
    }
    0
}
