//! The calls that are traced by their registers alone. Their numbers are those of x86-64.

use std::sync::LazyLock;

use porthole_abi::FileOp::{self, *};
use porthole_abi::slot;

#[derive(Clone, Copy)]
pub enum Use {
    Exec,
    Fchdir,
    /// With the arguments that are its flags and its mode.
    File(FileOp, Option<usize>, Option<usize>),
    /// Its result can say how a connect ended.
    Sends,
    AsksPeer,
    Notable,
}

const CALLS: &[(&str, Use)] = &[
    ("execve execveat", Use::Exec),
    ("fchdir", Use::Fchdir),
    ("sendto sendmsg", Use::Sends),
    ("getpeername", Use::AsksPeer),
    ("openat2", Use::File(Open, None, None)),
    ("mkdir", Use::File(Mkdir, None, Some(1))),
    ("mkdirat", Use::File(Mkdir, None, Some(2))),
    ("mknod", Use::File(Mknod, None, Some(1))),
    ("mknodat", Use::File(Mknod, None, Some(2))),
    ("symlink symlinkat", Use::File(Symlink, None, None)),
    ("link", Use::File(Link, None, None)),
    ("linkat", Use::File(Link, Some(4), None)),
    ("rename renameat", Use::File(Rename, None, None)),
    ("renameat2", Use::File(Rename, Some(4), None)),
    ("unlink", Use::File(Unlink, None, None)),
    ("unlinkat", Use::File(Unlink, Some(2), None)),
    ("rmdir", Use::File(Rmdir, None, None)),
    ("truncate ftruncate", Use::File(Truncate, None, None)),
    ("chmod fchmod", Use::File(Chmod, None, Some(1))),
    ("fchmodat fchmodat2", Use::File(Chmod, None, Some(2))),
    ("chown lchown fchown", Use::File(Chown, None, None)),
    ("fchownat", Use::File(Chown, Some(4), None)),
    ("pivot_root", Use::File(Chroot, None, None)),
    ("mount", Use::File(Mount, Some(3), None)),
    ("umount2", Use::File(Umount, Some(1), None)),
];

const NOTABLE: &[&str] = &[
    "setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid setgroups capset",
    "seccomp landlock_restrict_self unshare setns",
    "mount umount2 move_mount mount_setattr open_tree fsopen fsmount fspick",
    "chroot pivot_root open_by_handle_at",
    "ptrace process_vm_readv process_vm_writev pidfd_getfd",
    "kill tkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo",
    "bpf perf_event_open fanotify_init io_uring_setup userfaultfd memfd_create iopl ioperm syslog",
    "init_module finit_module delete_module kexec_load kexec_file_load",
    "reboot swapon swapoff acct sethostname setdomainname settimeofday clock_settime",
    "add_key request_key keyctl bind listen",
];

/// For each number, its use and whether it is notable.
static BY_NUMBER: LazyLock<Vec<(Option<Use>, bool)>> = LazyLock::new(|| {
    let row = |name: &str| {
        let lists = |names: &str| names.split(' ').any(|listed| listed == name);
        let is_notable = NOTABLE.iter().any(|names| lists(names));
        let found = CALLS.iter().find(|row| lists(row.0)).map(|row| row.1);
        (found.or(is_notable.then_some(Use::Notable)), is_notable)
    };
    (0..slot::COMPAT).map(|number| row(slot::name(number))).collect()
});

pub fn use_of(number: u32) -> Option<Use> {
    BY_NUMBER.get(number as usize)?.0
}

pub fn is_notable(number: u32) -> bool {
    BY_NUMBER.get(number as usize).is_some_and(|row| row.1)
}
