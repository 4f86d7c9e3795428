//! Takes from a file server everything that serving does not need.

use std::io;
use std::path::Path;

use libc::*;
use porthole_confine::Room;

#[rustfmt::skip]
const CALLS: &[c_long] = &[
    SYS_accept4, SYS_capget, SYS_capset, SYS_copy_file_range, SYS_fallocate, SYS_fchdir, SYS_fchmod, SYS_fchmodat,
    SYS_fchownat, SYS_fdatasync, SYS_fstat, SYS_fstatfs, SYS_fsync, SYS_ftruncate, SYS_getdents64, SYS_getegid,
    SYS_geteuid, SYS_linkat, SYS_lseek, SYS_mkdirat, SYS_mknodat, SYS_name_to_handle_at, SYS_newfstatat, SYS_openat,
    SYS_openat2, SYS_preadv, SYS_preadv2, SYS_pwritev, SYS_pwritev2, SYS_readlinkat, SYS_renameat, SYS_renameat2,
    SYS_statx, SYS_symlinkat, SYS_syncfs, SYS_umask, SYS_unlinkat, SYS_utimensat,
];

pub fn confine(source: &Path, writable: bool) -> io::Result<()> {
    Room { share: Some((source, writable)), calls: CALLS, narrow_calls: &[] }.enter()
}
