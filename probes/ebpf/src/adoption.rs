//! Takes on processes that were running before the sensor, or that come into its scope from outside.

use aya_ebpf::bindings::BPF_NOEXIST;
use porthole_abi::kernel::{Found, Process, Sensor, counter, kind, scope, tag};

use crate::kernel::{at, current_task, follow, of_current_task, read};
use crate::maps::{
    CGROUP, DRAFTS, LISTED, PROCESSES, SENSOR, SETTINGS, count, entry, load, switch,
};
use crate::process::{current, current_tgid, upid};
use crate::record::{Memory, PIECE, Program, Scratch};
use crate::{path, syscall};

const PF_KTHREAD: u32 = 0x0020_0000;

/// The current process, if it is watched or can be from now on.
#[inline(always)]
pub fn current_or_adopted(program: Program) -> Option<&'static mut Process> {
    current().or_else(|| {
        (load(&SETTINGS.scope) >= scope::LISTED && adopt(program)).then(current).flatten()
    })
}

/// The pid that the sensor has for a task's process, or 0.
#[inline(never)]
fn pid_of(task: u64, sensor: &Sensor) -> u32 {
    let pid = follow!(task, task_leader, task_thread_pid);
    let place = upid(pid, sensor.pid_level);
    let is_visible = read::<u32>(pid + at!(pid_level)) >= sensor.pid_level
        && follow!(place, upid_namespace) == sensor.pid_namespace;
    if is_visible { read(place) } else { 0 }
}

#[inline(always)]
fn note_sensor(sensor: &mut Sensor) {
    let pid = follow!(current_task(), task_thread_pid);
    sensor.pid_level = read(pid + at!(pid_level));
    sensor.pid_namespace = follow!(upid(pid, sensor.pid_level), upid_namespace);
    (sensor.root_mount, sensor.root_dentry) = path::root();
    sensor.tgid = current_tgid();
}

/// Says whether it may be watched now.
#[inline(never)]
fn adopt(program: Program) -> bool {
    let Some(sensor) = entry(SENSOR.get_ptr_mut(0)) else { return false };
    if switch!(adopts) == 0 {
        if sensor.tgid == 0 && syscall::current_registers().rdi == load(&SETTINGS.cookie) {
            note_sensor(sensor);
        }
        return false;
    }
    let (scope, tgid) = (load(&SETTINGS.scope), current_tgid());
    if tgid == sensor.tgid
        || of_current_task(at!(task_flags)) & PF_KTHREAD != 0
        || (scope == scope::CGROUP && CGROUP.current_task_under_cgroup(0) != Ok(true))
    {
        return false;
    }
    let pid = if sensor.pid_level == 0 { tgid } else { pid_of(current_task(), sensor) };
    let listed = entry(LISTED.get_ptr_mut(pid)).map_or(0, |serial| *serial);
    // An exit can be that of the last thread but one, of a process that has just been let go.
    if listed == 0 && (scope == scope::LISTED || matches!(program, Program::Exit)) {
        return false;
    }
    let Some(draft) = entry(DRAFTS.get_ptr_mut(program as u32)) else { return false };
    draft.serial = if listed != 0 { listed } else { count(counter::LAST_SERIAL) + 1 };
    (draft.root_mount, draft.root_dentry) = (sensor.root_mount, sensor.root_dentry);
    (draft.pid, draft.pid_level) = (pid, sensor.pid_level);
    #[expect(clippy::needless_borrows_for_generic_args, reason = "it is larger than the stack")]
    if PROCESSES.insert(tgid, &*draft, BPF_NOEXIST.into()).is_err() {
        // Another of its threads came first, or there is no room.
        if current().is_none() {
            count(counter::PROCESS_TABLE_FULL);
        }
        return true;
    }
    let _ = LISTED.remove(pid);
    if let Some(scratch) = Scratch::about(program as u32, draft) {
        describe(scratch, sensor, listed != 0, !matches!(program, Program::Exec));
    }
    true
}

#[inline(always)]
fn describe(scratch: &mut Scratch, sensor: &Sensor, is_listed: bool, has_old_program: bool) {
    let pid = follow!(current_task(), task_leader, task_thread_pid);
    *scratch.begin(kind::FOUND) = Found {
        tgid: current_tgid(),
        inner_pid: read(upid(pid, read(pid + at!(pid_level)))),
        parent_pid: pid_of(follow!(current_task(), task_parent), sensor),
        is_listed: is_listed.into(),
    };
    if has_old_program && !is_listed {
        let mm = follow!(current_task(), task_mm);
        scratch.path(tag::TARGET, follow!(mm, mm_program) + at!(file_path));
        let (start, field) = (follow!(mm, mm_arg_start), scratch.open(tag::TEXT));
        let length = (follow!(mm, mm_arg_end) - start).min(PIECE.into());
        scratch.copy(Memory::User, start, length as u32);
        scratch.close(field);
    }
    scratch.send(&crate::maps::VITAL, counter::LOST_LIFECYCLE, true);
}
