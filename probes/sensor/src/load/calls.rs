//! The syscall table: what each call means, by name, for the 64-bit and 32-bit entries alike.

use std::sync::LazyLock;

use porthole_abi::FileOp::{self, *};
use porthole_abi::kernel::{Action, VECTORED, arg, class, notable};
use porthole_abi::slot;

use Role::*;

/// What one argument of a file call is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Fd,
    Name,
    SecondFd,
    SecondName,
    Text,
    Flags,
    Mode,
    Uid,
    Gid,
    Length,
    /// The upper half of `Length`, in a 32-bit call.
    LengthHigh,
    Other,
}

pub struct FileCall {
    pub name: &'static str,
    pub op: FileOp,
    roles: &'static [Role],
}

const FILE_CALLS: &[(&str, FileOp, &[Role])] = &[
    ("open", Open, &[Name, Flags, Mode]),
    ("creat", Open, &[Name, Mode]),
    // The probe puts the flags and mode of `openat2` where `openat` has them.
    ("openat openat2", Open, &[Fd, Name, Flags, Mode]),
    ("open_by_handle_at", Open, &[Fd, Other, Flags]),
    ("mkdir", Mkdir, &[Name, Mode]),
    ("mkdirat", Mkdir, &[Fd, Name, Mode]),
    ("mknod", Mknod, &[Name, Mode]),
    ("mknodat", Mknod, &[Fd, Name, Mode]),
    ("symlink", Symlink, &[Text, Name]),
    ("symlinkat", Symlink, &[Text, Fd, Name]),
    ("link", Link, &[Name, SecondName]),
    ("linkat", Link, &[Fd, Name, SecondFd, SecondName, Flags]),
    ("rename", Rename, &[Name, SecondName]),
    ("renameat", Rename, &[Fd, Name, SecondFd, SecondName]),
    ("renameat2", Rename, &[Fd, Name, SecondFd, SecondName, Flags]),
    ("unlink", Unlink, &[Name]),
    ("unlinkat", Unlink, &[Fd, Name, Flags]),
    ("rmdir", Rmdir, &[Name]),
    ("truncate", Truncate, &[Name, Length]),
    ("truncate64", Truncate, &[Name, Length, LengthHigh]),
    ("ftruncate", Truncate, &[Fd, Length]),
    ("ftruncate64", Truncate, &[Fd, Length, LengthHigh]),
    ("fallocate", Fallocate, &[Fd, Flags]),
    ("chmod", Chmod, &[Name, Mode]),
    ("fchmod", Chmod, &[Fd, Mode]),
    ("fchmodat", Chmod, &[Fd, Name, Mode]),
    ("fchmodat2", Chmod, &[Fd, Name, Mode, Flags]),
    ("chown chown32 lchown lchown32", Chown, &[Name, Uid, Gid]),
    ("fchown fchown32", Chown, &[Fd, Uid, Gid]),
    ("fchownat", Chown, &[Fd, Name, Uid, Gid, Flags]),
    ("utime utimes", Utime, &[Name]),
    ("futimesat", Utime, &[Fd, Name]),
    ("utimensat utimensat_time64", Utime, &[Fd, Name, Other, Flags]),
    ("setxattr lsetxattr", Setxattr, &[Name, Text]),
    ("fsetxattr", Setxattr, &[Fd, Text]),
    ("setxattrat", Setxattr, &[Fd, Name, Flags, Text]),
    ("removexattr lremovexattr", Removexattr, &[Name, Text]),
    ("fremovexattr", Removexattr, &[Fd, Text]),
    ("removexattrat", Removexattr, &[Fd, Name, Flags, Text]),
    ("file_setattr", Setattr, &[Fd, Name, Other, Other, Flags]),
    ("chdir", Chdir, &[Name]),
    ("fchdir", Chdir, &[Fd]),
    ("chroot pivot_root", Chroot, &[Name]),
    ("mount", Mount, &[Text, Name, Other, Flags]),
    ("move_mount", Mount, &[Other, Text, Fd, Name, Flags]),
    ("umount", Umount, &[Name]),
    ("umount2", Umount, &[Name, Flags]),
];

const NONE: u8 = arg::NONE;

/// Names, a class, and the arguments for `fd`, `name`, `second_fd` and `second_name` of [`Action`].
const OTHER_CALLS: &[(&str, u8, [u8; 4])] = &[
    ("fork vfork clone clone3", class::FORK, [NONE; 4]),
    ("exit exit_group", class::EXIT, [NONE; 4]),
    ("execve", class::EXEC, [arg::CWD, 0, NONE, 1]),
    ("execveat", class::EXEC, [0, 1, NONE, 2]),
    ("socketcall", class::SOCKETCALL, [NONE; 4]),
    ("connect", class::CONNECT, [0, 1, NONE, 2]),
    ("accept accept4", class::ACCEPT, [NONE; 4]),
    ("write writev pwritev2 send", class::SEND, [0, NONE, NONE, NONE]),
    ("sendto", class::SEND, [0, 4, NONE, 5]),
    ("sendmsg", class::SEND_MESSAGE, [0, 1, NONE, NONE]),
    ("sendmmsg", class::SEND_MESSAGES, [0, 1, NONE, NONE]),
    ("read readv preadv2", class::RECEIVE, [0, NONE, NONE, NONE]),
    ("recv", class::RECEIVE, [0, NONE, 3, NONE]),
    ("recvfrom", class::RECEIVE, [0, 4, 3, 5]),
    ("recvmsg", class::RECEIVE_MESSAGE, [0, 1, 2, NONE]),
    ("recvmmsg recvmmsg_time64", class::RECEIVE_MESSAGES, [0, 1, 3, NONE]),
    ("sendfile sendfile64", class::SPLICE, [0, NONE, 1, NONE]),
    ("splice", class::SPLICE, [2, NONE, 0, NONE]),
];

/// Names, when they are notable, and which argument is their main text.
const NOTABLE_CALLS: &[(&str, u8, u8)] = &[
    (
        "setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid",
        notable::ALWAYS,
        NONE,
    ),
    ("setuid32 setgid32 setreuid32 setregid32 setresuid32 setresgid32", notable::ALWAYS, NONE),
    ("setfsuid32 setfsgid32 setgroups setgroups32 capset", notable::ALWAYS, NONE),
    ("seccomp landlock_restrict_self", notable::ALWAYS, NONE),
    ("mount", notable::ALWAYS, 2),
    ("umount umount2 move_mount chroot pivot_root fsmount fspick", notable::ALWAYS, NONE),
    ("mount_setattr open_tree open_by_handle_at unshare setns", notable::ALWAYS, NONE),
    ("ptrace process_vm_readv process_vm_writev pidfd_getfd userfaultfd", notable::ALWAYS, NONE),
    ("bpf perf_event_open fanotify_init io_uring_setup iopl ioperm", notable::ALWAYS, NONE),
    ("init_module finit_module kexec_load kexec_file_load reboot syslog", notable::ALWAYS, NONE),
    ("kill tkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo", notable::ALWAYS, NONE),
    ("settimeofday stime clock_settime clock_settime64", notable::ALWAYS, NONE),
    ("sethostname setdomainname keyctl bind listen", notable::ALWAYS, NONE),
    ("memfd_create delete_module fsopen swapon swapoff acct", notable::ALWAYS, 0),
    ("add_key request_key", notable::ALWAYS, 1),
    ("clone", notable::NEW_NAMESPACE, NONE),
    ("clone3", notable::NEW_NAMESPACE_BY_POINTER, NONE),
    ("socket", notable::RAW_SOCKET, NONE),
    ("ioctl", notable::TERMINAL_INJECTION, NONE),
    ("tgkill", notable::THREAD_SIGNAL, NONE),
];

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

impl FileCall {
    pub fn of(slot: u32) -> Option<&'static Self> {
        static BY_SLOT: LazyLock<Vec<Option<FileCall>>> = LazyLock::new(|| {
            let call = |name| {
                let &(_, op, roles) = FILE_CALLS.iter().find(|row| lists(row.0, name))?;
                Some(FileCall { name, op, roles })
            };
            (0..slot::ALL as u32).map(slot::name).map(call).collect()
        });
        BY_SLOT.get(slot as usize)?.as_ref()
    }

    pub fn index(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|&found| found == role)
    }

    fn action(&self) -> Action {
        let index = |role, otherwise| self.index(role).map_or(otherwise, |index| index as u8);
        Action {
            class: match self.op {
                Open if self.name == "openat2" => class::OPEN_HOW,
                Open => class::OPEN,
                Link | Rename => class::TWO_PATHS,
                _ => class::PATH,
            },
            op: hooked_as(self.op) as u8,
            notable: notable::NEVER,
            fd: index(Fd, arg::CWD),
            name: index(Name, NONE),
            second_fd: index(SecondFd, arg::CWD),
            second_name: index(SecondName, NONE),
            text: index(Text, NONE),
            ..Action::COUNTED
        }
    }
}

/// `unlinkat` removes folders too, so the probes do not tell the two apart.
pub fn hooked_as(op: FileOp) -> FileOp {
    if op == Rmdir { Unlink } else { op }
}

/// What the probes do for each slot.
pub fn actions() -> Vec<Action> {
    let action = |slot| {
        let name = slot::name(slot);
        let mut action = FileCall::of(slot).map_or(Action::COUNTED, FileCall::action);
        if let Some(&(_, class, args)) = OTHER_CALLS.iter().find(|row| lists(row.0, name)) {
            action.class = class;
            [action.fd, action.name, action.second_fd, action.second_name] = args;
        }
        if lists("readv writev preadv2 pwritev2", name) {
            action.op = VECTORED;
        }
        if let Some(&(_, when, text)) = NOTABLE_CALLS.iter().find(|row| lists(row.0, name)) {
            action.notable = when;
            action.notable_text = text;
        }
        action.busy = (1..).zip(slot::BUSY).find(|it| it.1 == slot).map_or(0, |it| it.0);
        action
    };
    (0..slot::ALL as u32).map(action).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed() -> impl Iterator<Item = &'static str> {
        let files = FILE_CALLS.iter().map(|row| row.0);
        let others = OTHER_CALLS.iter().map(|row| row.0);
        let notable = NOTABLE_CALLS.iter().map(|row| row.0);
        files.chain(others).chain(notable).flat_map(|names| names.split(' '))
    }

    #[test]
    fn every_listed_call_exists() {
        let real: Vec<_> = (0..slot::ALL as u32).map(slot::name).collect();
        let unknown: Vec<_> = listed().filter(|name| !real.contains(name)).collect();
        assert!(unknown.is_empty(), "{unknown:?}");
    }

    #[test]
    fn the_coverage_page_names_every_listed_call() {
        let page = include_str!("../../../../docs/coverage.md");
        let missing: Vec<_> =
            listed().filter(|name| !page.contains(&format!("`{name}`"))).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}
