//! Execs: from the new image when they succeed, and from the caller's memory when they fail.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use porthole_abi::ARGV_LIMIT;
use porthole_abi::kernel::{Action, Argv, Exec, Header, Opened, counter, kind, scope, stream, tag};

use crate::adoption::current_or_adopted;
use crate::kernel::{
    CONTINUE, STOP, at, current_task, file_of, follow, read, read_user_pointer, repeat,
};
use crate::maps::{SETTINGS, VITAL, load};
use crate::path::AT_FDCWD;
use crate::record::{Memory, PIECE, Program, Scratch};
use crate::{content, file, news, process, socket};

const UNKNOWN: u64 = u64::MAX;
/// Bounds the time spent on one failed exec. An argument takes a step for each `PIECE`.
const FAILED_ARGV_STEPS: u32 = 1 << 18;
const ARGV_START: u32 = (size_of::<Header>() + size_of::<Argv>()) as u32;

#[repr(C)]
pub struct ArgvCopy {
    /// The next byte to copy. After a failure, 0 between two arguments.
    cursor: u64,
    /// After a success, the end of the arguments. After a failure, the next pointer in `argv`.
    bound: u64,
    copied: u64,
    total: u64,
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn on_exec(context: BtfTracePointContext) -> i32 {
    if load(&SETTINGS.scope) == scope::OWN_GUEST && process::current().is_none() {
        process::watch(Program::Exec, current_task(), None);
    }
    let Some(process) = current_or_adopted(Program::Exec) else { return 0 };
    let Some(scratch) = Scratch::about(Program::Exec as u32, process) else { return 0 };

    let mm = follow!(current_task(), task_mm);
    let (cursor, bound) = (follow!(mm, mm_arg_start), follow!(mm, mm_arg_end));
    scratch.argv = ArgvCopy { cursor, bound, copied: 0, total: bound - cursor };
    repeat(ARGV_LIMIT as u32 / PIECE, scratch, copy_from_image);

    if content::is_wanted(stream::ENVIRONMENT) {
        let (copying, start) = (&mut scratch.copying, follow!(mm, mm_env_start));
        (copying.process, copying.pid) = (process.serial, process.pid);
        copying.begin(stream::ENVIRONMENT, 0, false);
        copying.of_buffer(start, follow!(mm, mm_env_end) - start);
        copying.send();
    }

    let binprm: u64 = context.arg(2);
    let (program, name) = (follow!(binprm, binprm_file), follow!(binprm, binprm_filename));
    let inode = follow!(program, file_inode);
    let exec = begin(scratch);
    exec.errno = 0;
    exec.size = follow!(inode, inode_size);
    exec.ctime_sec = read(inode + at!(inode_ctime_sec));
    exec.ctime_nsec = read(inode + at!(inode_ctime_nsec));
    exec.links = read(inode + at!(inode_links));
    exec.writes = file::writes_to(inode).map_or(0, |writes| *writes);
    let cred = follow!(current_task(), task_cred);
    let user_level: u32 = read(follow!(cred, cred_namespace) + at!(user_namespace_level));
    exec.confinement.capabilities = follow!(cred, cred_bounds) * u64::from(user_level == 0);
    exec.confinement.seccomp_mode = u64::from(read::<u32>(current_task() + at!(task_seccomp)))
        * u64::from(at!(task_seccomp) != 0);
    exec.is_script = u64::from(follow!(binprm, binprm_interp) != name);
    scratch.path(tag::TARGET, program + at!(file_path));
    scratch.string(tag::NAME, Memory::Kernel, name);
    if exec.is_script != 0 {
        scratch.base(tag::BASE, AT_FDCWD, Memory::Kernel, name);
    }
    // A memfd can be written to without being opened.
    news::meet(inode, if exec.links == 0 { process.pid } else { exec.writes });
    scratch.send(&VITAL, counter::LOST_EXECS, news::take());
    0
}

#[inline(never)]
pub fn failed(scratch: &mut Scratch, action: &Action) {
    scratch.argv =
        ArgvCopy { cursor: 0, bound: scratch.arg(action.second_name), copied: 0, total: UNKNOWN };
    *scratch.begin(kind::ARGV) = Argv { offset: 0 };
    repeat(FAILED_ARGV_STEPS, scratch, copy_from_caller);
    flush(scratch);

    let exec = begin(scratch);
    exec.errno = -scratch.result as u32;
    exec.is_script = 0;
    let name = scratch.arg(action.name);
    scratch.string(tag::NAME, Memory::User, name);
    scratch.base(tag::BASE, scratch.arg(action.fd) as i32, Memory::User, name);
    scratch.send_vital(counter::LOST_EXECS);
}

/// Starts an `EXEC` record, with what both outcomes have.
#[inline(always)]
fn begin(scratch: &mut Scratch) -> &'static mut Exec {
    let exec: &mut Exec = scratch.begin(kind::EXEC);
    exec.argv_bytes = scratch.argv.total;
    let cred = follow!(current_task(), task_cred);
    exec.uid = read(cred + at!(cred_uid));
    exec.euid = read(cred + at!(cred_euid));
    exec.gid = read(cred + at!(cred_gid));
    exec.egid = read(cred + at!(cred_egid));

    describe(0, &mut exec.stdin);
    describe(1, &mut exec.stdout);
    scratch.path(tag::CWD, follow!(current_task(), task_fs) + at!(fs_pwd));
    exec
}

#[inline(always)]
fn describe(fd: u32, opened: &mut Opened) {
    let file = file_of(fd);
    let inode = follow!(file, file_inode);
    opened.inode = follow!(inode, inode_number);
    opened.mode = read(inode + at!(inode_mode));
    opened.device = read(inode + at!(inode_device));
    opened.family = read(socket::sock_of(file) + at!(sock_family));
}

extern "C" fn copy_from_image(_: u64, scratch: &mut &mut Scratch) -> u64 {
    let scratch = &mut **scratch;
    let ArgvCopy { cursor, bound, copied, .. } = scratch.argv;
    let length = (bound - cursor).min(PIECE.into());
    *scratch.begin(kind::ARGV) = Argv { offset: copied };
    if length == 0 || !scratch.copy(Memory::User, cursor, length as u32) {
        return STOP;
    }
    scratch.send_vital(counter::LOST_DETAIL);
    scratch.argv.cursor += length;
    scratch.argv.copied += length;
    CONTINUE
}

extern "C" fn copy_from_caller(_: u64, scratch: &mut &mut Scratch) -> u64 {
    let scratch = &mut **scratch;
    if scratch.argv.cursor == 0 {
        let (compat, pointer) = (scratch.compat != 0, scratch.argv.bound);
        scratch.argv.cursor = read_user_pointer(pointer, compat);
        scratch.argv.bound += if compat { 4 } else { 8 };
        if scratch.argv.cursor == 0 {
            // A fault reads as null too. Only the real end of the list gives a true size.
            if pointer == 0 || scratch.copy(Memory::User, pointer, 1) {
                scratch.length -= u32::from(pointer != 0);
                scratch.argv.total = scratch.argv.copied;
            }
            return STOP;
        }
    }
    let copied = match scratch.copy_string(Memory::User, scratch.argv.cursor, PIECE + 1) {
        0 => return STOP,
        whole @ ..=PIECE => {
            scratch.argv.cursor = 0;
            whole
        }
        // The argument goes on, so the NUL that the helper added is not its end.
        _ => {
            scratch.length -= 1;
            scratch.argv.cursor += u64::from(PIECE);
            PIECE
        }
    };
    scratch.argv.copied += u64::from(copied);
    if scratch.length > 4 * PIECE {
        flush(scratch);
    }
    CONTINUE
}

/// Sends the arguments gathered so far, unless they start past the limit, and starts on more.
#[inline(always)]
fn flush(scratch: &mut Scratch) {
    if scratch.length > ARGV_START && scratch.body::<Argv>().offset < ARGV_LIMIT as u64 {
        scratch.send_vital(counter::LOST_DETAIL);
    }
    *scratch.begin(kind::ARGV) = Argv { offset: scratch.argv.copied };
}
