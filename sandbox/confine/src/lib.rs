//! Whatever parses a guest's bytes is a process of its own, which holds no key, can reach little,
//! and does not outlive `porthole`.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules,
};
use libc::*;
use nix::sys::signal::Signal;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// Threads, memory, and descriptors that are open. Nothing here starts a program or touches another process.
#[rustfmt::skip]
const COMMON_CALLS: &[c_long] = &[
    SYS_brk, SYS_clock_gettime, SYS_clone, SYS_clone3, SYS_exit, SYS_exit_group, SYS_futex, SYS_getrandom, SYS_gettid,
    SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_prctl, SYS_restart_syscall, SYS_rseq,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sched_getaffinity, SYS_sched_yield,
    SYS_set_robust_list, SYS_sigaltstack,
    SYS_close, SYS_dup, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_eventfd2, SYS_fcntl,
    SYS_pipe2, SYS_read, SYS_recvmsg, SYS_sendmsg, SYS_shutdown, SYS_write,
];

/// What a process keeps.
pub struct Room<'a> {
    /// A file or folder, and whether it is writable.
    pub share: Option<(&'a Path, bool)>,
    pub calls: &'a [c_long],
    /// Calls that are allowed only with this first argument.
    pub narrow_calls: &'a [(c_long, c_int)],
}

impl Room<'_> {
    /// The process has one thread at this point.
    pub fn enter(&self) -> io::Result<()> {
        // Root keeps its reach over other users' files in a share, as it has outside a guest.
        let over_files = CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
        let kept = self.share.map_or(CapabilitySet::empty(), |_| over_files)
            & capabilities(None)?.permitted;
        let inheritable = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;

        // On a kernel without Landlock, this does nothing.
        let all = AccessFs::from_all(ABI::V3);
        let allowed =
            if matches!(self.share, Some((_, true))) { all } else { AccessFs::from_read(ABI::V3) };
        Ruleset::default()
            .handle_access(all)
            .and_then(Ruleset::create)
            .and_then(|rules| {
                rules.add_rules(path_beneath_rules(self.share.map(|it| it.0), allowed))
            })
            .and_then(|rules| rules.restrict_self())
            .map_err(io::Error::other)?;
        seccompiler::apply_filter(&self.filter().map_err(io::Error::other)?)
            .map_err(io::Error::other)
    }

    fn filter(&self) -> Result<BpfProgram, seccompiler::BackendError> {
        let whole = COMMON_CALLS.iter().chain(self.calls).map(|&call| (call, Vec::new()));
        let mut calls = BTreeMap::from_iter(whole);
        for &(call, first) in self.narrow_calls {
            let is_it =
                SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, first as u64)?;
            calls.entry(call).or_default().push(SeccompRule::new(vec![is_it])?);
        }
        let otherwise = SeccompAction::Errno(ENOSYS as u32);
        SeccompFilter::new(calls, otherwise, SeccompAction::Allow, TargetArch::x86_64)?.try_into()
    }
}

/// This program again, for one of its hidden subcommands, with an empty environment.
pub fn helper(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("porthole").arg(subcommand).env_clear().stdout(Stdio::null());
    command
}

/// Starts a process that the kernel kills when the calling thread ends, and that the terminal's
/// signals do not reach.
pub fn spawn_bound(mut command: Command) -> io::Result<Child> {
    let parent = nix::unistd::getpid();
    let bind = move || {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if nix::unistd::getppid() == parent { Ok(()) } else { Err(nix::Error::ESRCH.into()) }
    };
    // SAFETY: `bind` makes only system calls.
    unsafe { command.process_group(0).pre_exec(bind) }.spawn()
}
