//! Optional fentry programs. They see the dentries that a rename, an unlink or a mkdir acts on,
//! which are gone by the time the call returns, and io_uring results that skip their tracepoint.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{fentry, fexit};
use aya_ebpf::programs::{FEntryContext, FExitContext};
use porthole_abi::FileOp;
use porthole_abi::kernel::{Resolved, counter, kind, tag};

use crate::kernel::{at, current_task, follow, read};
use crate::maps::CREATING;
use crate::record::{Program, Scratch};
use crate::{file, process, syscall, uring};

pub const COUNT: u32 = 19;
const PF_IO_WORKER: u32 = 0x10;
/// Kernel functions return an error as one of the last 4,095 addresses.
const FIRST_ERROR: u64 = -4095_i64 as u64;

#[inline(always)]
fn scratch(hook: u32) -> Option<&'static mut Scratch> {
    Scratch::about(Program::FirstHook as u32 + hook, process::current()?)
}

/// Starts a record, if the workload asked for `op`. An open also makes and truncates, and a bind
/// makes a name, but those have no row of their own to add to.
#[inline(always)]
fn begin(hook: u32, op: FileOp) -> Option<&'static mut Scratch> {
    let scratch = scratch(hook)?;
    let is_worker = read::<u32>(current_task() + at!(task_flags)) & PF_IO_WORKER != 0;
    if !is_worker && syscall::current_action()?.op != op as u8 {
        return None;
    }
    *scratch.begin(kind::RESOLVED) = Resolved { op: op as u32, file_mode: 0 };
    Some(scratch)
}

/// Declares hooks whose arguments are a `struct path`, or a folder's path and a dentry in it.
/// After `=>` stands the dentry that the call will fill.
macro_rules! path_hooks {
    ($($hook:literal $function:ident: $op:ident $($tag:ident($path:literal $(, $dentry:literal)?))+ $(=> $new:literal)?;)*) => {$(
        #[fentry]
        pub fn $function(context: FEntryContext) -> i32 {
            let Some(scratch) = begin($hook, FileOp::$op) else { return 0 };
            $(
                let path: u64 = context.arg($path);
                let dentry = [$(context.arg($dentry),)? follow!(path, path_dentry)][0];
                scratch.dentry(tag::$tag, path, dentry);
            )+
            $(let _ = CREATING.insert(bpf_get_current_pid_tgid() as u32, context.arg::<u64>($new), 0);)?
            scratch.send_bulk(counter::LOST_DETAIL);
            0
        }
    )*};
}

path_hooks! {
    0 security_path_mkdir: Mkdir TARGET(0, 1) => 1;
    1 security_path_mknod: Mknod TARGET(0, 1) => 1;
    2 security_path_symlink: Symlink TARGET(0, 1) => 1;
    // A link cannot cross mounts, so the new folder's mount is the old name's too.
    3 security_path_link: Link TARGET(1, 0) SECOND_TARGET(1, 2);
    4 security_path_rename: Rename TARGET(0, 1) SECOND_TARGET(2, 3);
    5 security_path_unlink: Unlink TARGET(0, 1);
    // `unlinkat` does both, so the syscall table calls both `Unlink`.
    6 security_path_rmdir: Unlink TARGET(0, 1);
    7 security_path_truncate: Truncate TARGET(0);
    8 security_path_chmod: Chmod TARGET(0);
    9 security_path_chown: Chown TARGET(0);
    10 vfs_utimes: Utime TARGET(0);
}

/// Attached to `do_filp_open`, or to `do_file_open` where it has that name.
#[fexit]
pub fn file_opened(context: FExitContext) -> i32 {
    let Some(scratch) = scratch(11) else { return 0 };
    // The descriptor tells the same when the call returns, unless another thread can replace it
    // first, or io_uring keeps the file to itself.
    let task = current_task();
    let shares_descriptors = read::<u32>(follow!(task, task_files) + at!(files_count)) > 1;
    let has_ring = at!(task_uring) != 0 && follow!(task, task_uring) != 0;
    let file: u64 = context.arg(3);
    if (shares_descriptors || has_ring) && file < FIRST_ERROR {
        *scratch.begin(kind::RESOLVED) =
            Resolved { op: FileOp::Open as u32, file_mode: file::opened(file) as u32 };
        scratch.path(tag::TARGET, file + at!(file_path));
        scratch.send_bulk(counter::LOST_DETAIL);
    }
    0
}

/// Declares hooks on io_uring's handlers, which give 0 once a request has its result.
macro_rules! uring_hooks {
    ($($hook:literal $function:ident: $done:path;)*) => {$(
        #[fexit]
        pub fn $function(context: FExitContext) -> i32 {
            if context.arg::<i32>(2) == 0
                && let Some(scratch) = scratch($hook)
            {
                $done(scratch, context.arg(0));
            }
            0
        }
    )*};
}

uring_hooks! {
    12 io_openat2: uring::file_done_in_hook;
    13 io_renameat: uring::file_done_in_hook;
    14 io_unlinkat: uring::file_done_in_hook;
    15 io_mkdirat: uring::file_done_in_hook;
    16 io_symlinkat: uring::file_done_in_hook;
    17 io_linkat: uring::file_done_in_hook;
    18 io_connect: uring::socket_done;
}
