//! Every syscall's return: count it, and hand it to whatever records its kind.

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_get_smp_processor_id, bpf_task_pt_regs,
};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use porthole_abi::kernel::{
    Action, Call, NO_RESULT, Process, Resolved, arg, class, counter, kind, notable, tag,
};
use porthole_abi::{FileOp, slot};

use crate::adoption::current_or_adopted;
use crate::kernel::{at, current_task, of_current_task, read_user};
use crate::maps::{action, increment, load, switch};
use crate::path::AT_FDCWD;
use crate::record::{Memory, Program, Scratch, bounded};
use crate::{exec, file, process, socket};

const EPERM: i64 = 1;
const ENOSYS: i64 = 38;
const TS_COMPAT: u32 = 2;
const RT_SIGRETURN: u32 = 15;
/// Every `CLONE_NEW*` flag that `clone` takes.
const CLONE_NAMESPACES: u64 = 0x7e02_0000;
const CLONE_NEWTIME: u64 = 0x80;
const AF_PACKET: u32 = 17;
const AF_NETLINK: u32 = 16;
const SOCK_RAW: u64 = 3;
const SIGURG: u32 = 23;
const TIOCSTI: u32 = 0x5412;
const TIOCLINUX: u32 = 0x541c;

#[inline(always)]
fn is_compat() -> bool {
    of_current_task(at!(task_status)) & TS_COMPAT != 0
}

#[inline(always)]
pub fn current_registers() -> &'static pt_regs {
    // SAFETY: every task has saved user registers.
    unsafe { &*(bpf_task_pt_regs(bpf_get_current_task_btf()) as *const pt_regs) }
}

/// What the table says of the syscall that the current task is in.
#[inline(always)]
pub fn current_action() -> Option<&'static Action> {
    action(slot::of(current_registers().orig_rax as u32, is_compat()))
}

#[btf_tracepoint(function = "sys_exit")]
pub fn on_syscall(context: BtfTracePointContext) -> i32 {
    let Some(process) = current_or_adopted(Program::Syscall) else {
        if process::in_watched_cgroup() {
            process::watch(Program::Syscall, current_task(), None);
        }
        return 0;
    };
    // SAFETY: the tracepoint's first argument is the task's saved registers.
    let registers = unsafe { &*context.arg::<*const pt_regs>(0) };
    let result: i64 = context.arg(1);
    let compat = is_compat();
    let slot = match registers.orig_rax as u32 {
        // Returning from a signal handler wipes the call's number.
        u32::MAX if result != -ENOSYS => RT_SIGRETURN,
        number => slot::of(number, compat),
    };
    let Some(action) = action(slot) else { return 0 };
    // A new child returns from its parent's call too.
    if action.class == class::FORK && result == 0 {
        return 0;
    }
    count_call(process, slot, action.busy);
    let all = switch!(all_syscalls) != 0;
    if (action.class | action.notable) == 0 && result != -EPERM && !all {
        return 0;
    }
    if let Some(scratch) = Scratch::about(Program::Syscall as u32, process) {
        scratch.set_call(registers, slot, compat, result);
        record(scratch);
    }
    0
}

/// Attached only where no hook sees renames. A rename can move the folder that its own names are
/// relative to, so that folder is walked first.
#[btf_tracepoint(function = "sys_enter")]
pub fn on_rename(context: BtfTracePointContext) -> i32 {
    // `rename`, `renameat` and `renameat2`, in either table. Every other call pays only for this.
    let number: u32 = context.arg(1);
    if !matches!(number, 82 | 264 | 316 | 38 | 302 | 353) {
        return 0;
    }
    let compat = is_compat();
    let slot = slot::of(number, compat);
    if let Some(process) = process::current()
        && let Some(action) = action(slot).filter(|action| action.op == FileOp::Rename as u8)
        && let Some(scratch) = Scratch::about(Program::Rename as u32, process)
    {
        scratch.set_call(current_registers(), slot, compat, 0);
        *scratch.begin(kind::RESOLVED) = Resolved { op: FileOp::Rename as u32, file_mode: 0 };
        scratch.base(tag::BASE, scratch.arg(action.fd) as i32, Memory::User, 0);
        scratch.base(tag::SECOND_BASE, scratch.arg(action.second_fd) as i32, Memory::User, 0);
        scratch.send_bulk(counter::LOST_DETAIL);
    }
    0
}

#[inline(always)]
fn count_call(process: &mut Process, slot: u32, busy: u8) {
    let cell = if busy == 0 {
        slot
    } else {
        // SAFETY: the helper has no preconditions.
        let lane = unsafe { bpf_get_smp_processor_id() } % slot::LANES as u32;
        slot::COUNTED as u32 + lane * slot::BUSY.len() as u32 + u32::from(busy) - 1
    };
    let cell = bounded(cell, slot::CELLS as u32 - 1);
    // SAFETY: the index is within the counts.
    increment(unsafe { process.counts.get_unchecked_mut(cell as usize) });
}

/// Counts `exit` and `exit_group`, which never return.
#[inline(always)]
pub fn count_exit(scratch: &mut Scratch, process: &mut Process) {
    let (registers, compat) = (current_registers(), is_compat());
    let slot = slot::of(registers.orig_rax as u32, compat);
    if action(slot).is_some_and(|action| action.class == class::EXIT) {
        count_call(process, slot, 0);
        if switch!(all_syscalls) != 0 {
            scratch.set_call(registers, slot, compat, NO_RESULT);
            scratch.begin_call(kind::SYSCALL);
            scratch.send_bulk(counter::LOST_SYSCALLS);
        }
    }
}

#[inline(always)]
fn record(scratch: &mut Scratch) {
    if action(load(&scratch.slot)).is_some_and(|action| action.class == class::SOCKETCALL) {
        unwrap_socketcall(scratch);
    }
    let Some(action) = action(load(&scratch.slot)) else { return };
    if switch!(all_syscalls) != 0 || scratch.result == -EPERM || is_notable(scratch, action) {
        scratch.begin_call(kind::SYSCALL);
        scratch.string(tag::TEXT, Memory::User, scratch.arg(action.notable_text));
        scratch.send_bulk(counter::LOST_SYSCALLS);
    }
    match load(&action.class) {
        class::EXEC if scratch.result < 0 => exec::failed(scratch, action),
        class::CONNECT.. => socket::returned(scratch, action),
        class::OPEN.. => file::returned(scratch, action),
        _ => {}
    }
}

#[inline(always)]
fn unwrap_socketcall(scratch: &mut Scratch) {
    let (call, args) = (scratch.args[0], scratch.args[1]);
    if call < slot::SOCKETCALLS.into() {
        scratch.slot = slot::SOCKETCALL + call as u32;
        for index in 0..6 {
            scratch.args[index] = read_user::<u32>(args + 4 * index as u64).into();
        }
    }
}

#[inline(always)]
fn is_notable(scratch: &Scratch, action: &Action) -> bool {
    let (first, second) = (scratch.args[0], scratch.args[1]);
    match action.notable {
        notable::NEVER => false,
        notable::NEW_NAMESPACE => first & CLONE_NAMESPACES != 0,
        notable::NEW_NAMESPACE_BY_POINTER => {
            read_user::<u64>(first) & (CLONE_NAMESPACES | CLONE_NEWTIME) != 0
        }
        notable::RAW_SOCKET => {
            first as u32 == AF_PACKET || (second & 0xf == SOCK_RAW && first as u32 != AF_NETLINK)
        }
        notable::TERMINAL_INJECTION => matches!(second as u32, TIOCSTI | TIOCLINUX),
        notable::THREAD_SIGNAL => scratch.args[2] as u32 != SIGURG,
        _ => true,
    }
}

impl Scratch {
    #[inline(always)]
    fn set_call(&mut self, registers: &pt_regs, slot: u32, compat: bool, result: i64) {
        // Volatile, so that the two arms are not merged into loads at a variable offset.
        macro_rules! take {
            ($mask:expr, $($index:literal $register:ident)*) => {
                { $(self.args[$index] = load(&registers.$register) & $mask;)* }
            };
        }
        if compat {
            take!(0xffff_ffff, 0 rbx 1 rcx 2 rdx 3 rsi 4 rdi 5 rbp);
        } else {
            take!(u64::MAX, 0 rdi 1 rsi 2 rdx 3 r10 4 r8 5 r9);
        }
        self.args[usize::from(arg::CWD)] = AT_FDCWD as u64;
        self.args[usize::from(arg::NONE)] = 0;
        self.result = result;
        self.slot = slot;
        self.compat = compat.into();
    }

    #[inline(always)]
    pub fn begin_call(&mut self, kind: u32) -> &'static mut Call {
        let call: &mut Call = self.begin(kind);
        for index in 0..6 {
            call.args[index] = load(&self.args[index]);
        }
        call.result = self.result;
        call.slot = self.slot;
        call.compat = self.compat;
        call.outcome = 0;
        call
    }
}
