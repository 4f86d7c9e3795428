//! io_uring, which does file and socket operations without their syscalls.
//!
//! A request's names are there only when it is submitted, and its result only when it completes.
//! The sensor pairs the two records of a file request; a socket request's address waits in a map.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use porthole_abi::FileOp;
use porthole_abi::kernel::{Request, UringAction, class, counter, kind, tag};

use crate::kernel::{at, file_of, follow, read};
use crate::maps::{ADDRESSES, count, entry, uring_action};
use crate::path::AT_FDCWD;
use crate::record::{ADDRESS_LIMIT, Memory, Program, Scratch, bounded};
use crate::{file, process, socket};

/// The low bits of a request's flags are those of its SQE.
const FIXED_FILE: u32 = 1 << 0;
const SKIP_SUCCESS: u32 = 1 << 6;

#[repr(C)]
pub struct Address {
    length: u64,
    bytes: [u8; ADDRESS_LIMIT as usize],
}

static NO_ADDRESS: Address = Address { length: 0, bytes: [0; ADDRESS_LIMIT as usize] };

#[inline(always)]
fn action_of(request: u64) -> Option<&'static UringAction> {
    uring_action(read(request + at!(request_opcode)))
        .filter(|action| action.class != class::COUNTED)
}

#[inline(always)]
fn member<T: Copy + Default>(request: u64, offset: u8) -> T {
    if offset == 0 { T::default() } else { read(request + u64::from(offset)) }
}

/// The text of the `struct filename` that a request points to at `offset`, or 0.
#[inline(never)]
fn filename(request: u64, offset: u8) -> u64 {
    match member(request, offset) {
        0 => 0,
        filename => follow!(filename, filename_name),
    }
}

#[inline(always)]
fn begin(scratch: &mut Scratch, kind: u32, request: u64) -> &'static mut Request {
    let body: &mut Request = scratch.begin(kind);
    body.key = request;
    body.outcome = 0;
    body.opcode = read::<u8>(request + at!(request_opcode)).into();
    body.result = read(request + at!(request_result));
    body
}

/// Attached to `io_uring_submit_req`, or to `io_uring_submit_sqe` before Linux 6.4.
#[btf_tracepoint]
pub fn on_uring_submit(context: BtfTracePointContext) -> i32 {
    let Some(process) = process::current() else { return 0 };
    let request: u64 = context.arg(0);
    let Some(action) = action_of(request) else { return 0 };
    let Some(scratch) = Scratch::about(Program::UringSubmit as u32, process) else { return 0 };
    if class::is_file(action.class) {
        file_submitted(scratch, request, action);
    } else {
        socket_submitted(scratch, request, action);
    }
    0
}

#[inline(always)]
fn file_submitted(scratch: &mut Scratch, request: u64, action: &UringAction) {
    let body = begin(scratch, kind::URING_SUBMITTED, request);
    body.flags = member(request, action.flags);
    body.mode = member::<u16>(request, action.mode).into();
    scratch.string(tag::TEXT, Memory::Kernel, filename(request, action.text));
    if action.name != 0 {
        let name = filename(request, action.name);
        let fd = if action.fd == 0 { AT_FDCWD } else { member(request, action.fd) };
        scratch.string(tag::NAME, Memory::Kernel, name);
        scratch.base(tag::BASE, fd, Memory::Kernel, name);
    }
    if action.class == class::TWO_PATHS {
        let name = filename(request, action.second_name);
        scratch.string(tag::SECOND_NAME, Memory::Kernel, name);
        scratch.base(tag::SECOND_BASE, member(request, action.second_fd), Memory::Kernel, name);
    }
    scratch.send_bulk(counter::LOST_FILES);
}

#[inline(always)]
fn socket_submitted(scratch: &mut Scratch, request: u64, action: &UringAction) {
    scratch.set_transfer(0, 0, 0);
    scratch.compat = 0;
    match action.class {
        class::CONNECT => {
            scratch.transfer.address = follow!(request, connect_address);
            scratch.transfer.address_length = read(request + at!(connect_length));
        }
        class::SEND_MESSAGE => scratch.address_from_header(follow!(request, send_header)),
        class::SEND_TO if at!(send_address) != 0 => {
            scratch.transfer.address = follow!(request, send_address);
            if scratch.transfer.address != 0 {
                scratch.transfer.address_length = read::<u16>(request + at!(send_length)).into();
            }
        }
        class::SEND_TO => {
            let copy = follow!(request, request_async_data);
            scratch.transfer.memory = Memory::Kernel;
            scratch.transfer.address = copy + at!(async_address);
            scratch.transfer.address_length = read(copy + at!(async_length));
        }
        class::ACCEPT => {}
        _ => return,
    }
    keep_address(scratch, request, action.class == class::CONNECT);

    let flags: u32 = read(request + at!(request_flags));
    let skipped = flags & SKIP_SUCCESS != 0;
    let unseen = match action.class {
        class::ACCEPT => {
            let multishot = flags >> (at!(request_multishot_bit) & 31) & 1 != 0;
            skipped || multishot || member::<u32>(request, action.direct_slot) != 0
        }
        // A TCP handshake shows in its socket's states, completion or not.
        class::CONNECT if flags & FIXED_FILE == 0 => {
            skipped && !socket::is_tcp(socket::sock_of(file_of(read(request + at!(request_fd)))))
        }
        _ => skipped,
    };
    if unseen {
        begin(scratch, kind::URING_UNSEEN, request);
        scratch.send_bulk(counter::LOST_CONNECTIONS);
    }
}

/// The caller may reuse its buffer as soon as the request is submitted.
#[inline(never)]
fn keep_address(scratch: &Scratch, request: u64, even_if_empty: bool) {
    let transfer = &scratch.transfer;
    if transfer.address_length == 0 && !even_if_empty {
        let _ = ADDRESSES.remove(request);
        return;
    }
    let _ = ADDRESSES.insert(request, &NO_ADDRESS, 0);
    let Some(kept) = entry(ADDRESSES.get_ptr_mut(request)) else {
        count(counter::SOCKET_TABLE_FULL);
        return;
    };
    let (bytes, length) =
        (kept.bytes.as_mut_ptr().cast(), bounded(transfer.address_length, ADDRESS_LIMIT));
    kept.length = length.into();
    // SAFETY: `length` is within `bytes`.
    unsafe {
        match transfer.memory {
            Memory::Kernel => bpf_probe_read_kernel(bytes, length, transfer.address as _),
            Memory::User => bpf_probe_read_user(bytes, length, transfer.address as _),
        }
    };
}

#[btf_tracepoint(function = "io_uring_complete")]
pub fn on_uring_complete(context: BtfTracePointContext) -> i32 {
    let request: u64 = context.arg(1);
    if let Some(process) = process::current()
        && let Some(action) = action_of(request).filter(|_| request != 0)
        && let Some(scratch) = Scratch::about(Program::UringComplete as u32, process)
    {
        match class::is_file(action.class) {
            true => file_done(scratch, request, action),
            false => socket_done(scratch, request),
        }
    }
    0
}

/// From a hook, which the tracepoint may repeat. The sensor takes the first.
#[inline(always)]
pub fn file_done_in_hook(scratch: &mut Scratch, request: u64) {
    begin(scratch, kind::URING_DONE, request).outcome = file::created_inode();
    scratch.send_bulk(counter::LOST_DETAIL);
}

#[inline(always)]
fn file_done(scratch: &mut Scratch, request: u64, action: &UringAction) {
    let body = begin(scratch, kind::URING_DONE, request);
    let is_open = action.op == FileOp::Open as u8;
    let file = match is_open {
        true if member::<u32>(request, action.direct_slot) == 0 => file_of(body.result as u32),
        false if action.name == 0 => read(request),
        _ => 0,
    };
    if file != 0 {
        if is_open {
            body.outcome = file::opened(file);
        }
        scratch.path(tag::TARGET, file + at!(file_path));
    }
    scratch.send_bulk(counter::LOST_DETAIL);
}

#[inline(always)]
pub fn socket_done(scratch: &mut Scratch, request: u64) {
    let Some(action) = action_of(request) else { return };
    let result: i32 = read(request + at!(request_result));
    // Every request begins with its file.
    let file = match action.class {
        class::ACCEPT if member::<u32>(request, action.direct_slot) != 0 => return,
        class::ACCEPT => file_of(result as u32),
        _ => read(request),
    };
    scratch.set_transfer(socket::sock_of(file), socket::op_of(action.class), result.into());
    let addressed = matches!(action.class, class::CONNECT | class::SEND_MESSAGE | class::SEND_TO);
    match entry(ADDRESSES.get_ptr_mut(request)).filter(|_| addressed) {
        Some(kept) => {
            scratch.transfer.memory = Memory::Kernel;
            scratch.transfer.address = kept.bytes.as_ptr() as u64;
            scratch.transfer.address_length = kept.length as u32;
        }
        // Its hook has recorded it.
        None if action.class == class::CONNECT => return,
        None => {}
    }
    socket::report(scratch);
    let _ = ADDRESSES.remove(request);
}
