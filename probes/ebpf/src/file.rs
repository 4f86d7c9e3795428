//! File operations, as their syscalls return.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use porthole_abi::FileOp;
use porthole_abi::kernel::{Action, TLS_LIBRARIES, WRITE_BUCKETS, class, counter, kind, tag};

use crate::kernel::{at, current_task, file_of, follow, read, read_user};
use crate::maps::{BULK, CREATING, WRITES, entry, increment};
use crate::news;
use crate::record::{Memory, Scratch};

const FMODE_WRITE: u32 = 2;

#[inline(never)]
pub fn returned(scratch: &mut Scratch, action: &Action) {
    let call = scratch.begin_call(kind::FILE);
    if action.class == class::OPEN_HOW {
        let how = call.args[2];
        call.args[2] = read_user(how);
        call.args[3] = read_user(how + 8);
    }
    let name = scratch.arg(action.name);
    scratch.string(tag::NAME, Memory::User, name);
    scratch.string(tag::TEXT, Memory::User, scratch.arg(action.text));

    let target = match action.op {
        _ if scratch.result < 0 => 0,
        op if op == FileOp::Open as u8 => match file_of(scratch.result as u32) {
            0 => 0,
            file => {
                call.outcome = opened(file);
                file + at!(file_path)
            }
        },
        op if op == FileOp::Chdir as u8 => follow!(current_task(), task_fs) + at!(fs_pwd),
        op if op == FileOp::Chroot as u8 => follow!(current_task(), task_fs) + at!(fs_root),
        _ => {
            call.outcome = created_inode();
            0
        }
    };
    if target != 0 {
        scratch.path(tag::TARGET, target);
    } else {
        news::raise();
        scratch.base(tag::BASE, scratch.arg(action.fd) as i32, Memory::User, name);
    }
    if action.class == class::TWO_PATHS {
        let name = scratch.arg(action.second_name);
        scratch.string(tag::SECOND_NAME, Memory::User, name);
        scratch.base(tag::SECOND_BASE, scratch.arg(action.second_fd) as i32, Memory::User, name);
    }
    // The sensor must put its probes on a TLS library before that is used.
    let name =
        if target == 0 { 0 } else { read::<u64>(follow!(target, path_dentry, dentry_name)) << 24 };
    let is_named = |start: &[u8; 5]| {
        name == u64::from_le_bytes([0, 0, 0, start[0], start[1], start[2], start[3], start[4]])
    };
    let [a, b, c, d] = TLS_LIBRARIES.each_ref().map(is_named);
    scratch.send(&BULK, counter::LOST_FILES, a | b | c | d);
}

/// Gives the outcome for a file that was just opened. If it can now be written, what the sensor
/// has read of it no longer counts: a write through a mapping need not change its times.
#[inline(always)]
pub fn opened(file: u64) -> u64 {
    let mode: u32 = read(file + at!(file_mode));
    let inode = follow!(file, file_inode);
    let Some(writes) = writes_to(inode) else { return mode.into() };
    if mode & FMODE_WRITE != 0 {
        increment(writes);
    }
    news::meet(inode, *writes);
    u64::from(*writes) << 32 | u64::from(mode)
}

#[inline(always)]
pub fn writes_to(inode: u64) -> Option<&'static mut u32> {
    entry(WRITES.get_ptr_mut(follow!(inode, inode_number) as u32 % WRITE_BUCKETS))
}

/// The inode of the name that a hook saw this thread make, or 0.
#[inline(always)]
pub fn created_inode() -> u64 {
    let thread = bpf_get_current_pid_tgid() as u32;
    let Some(&mut dentry) = entry(CREATING.get_ptr_mut(thread)) else { return 0 };
    let _ = CREATING.remove(thread);
    follow!(dentry, dentry_inode, inode_number)
}
