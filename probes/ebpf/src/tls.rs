//! Plaintext, from the functions of TLS libraries.
//!
//! Such a function may never touch a socket, as under asyncio or Node. But the library's object for a
//! connection has the random number that the socket's hello had, so it is searched for one. That
//! takes no knowledge of any version's layout.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use porthole_abi::kernel::{counter, stream, tls_call};

use crate::content::Copying;
use crate::kernel::{CONTINUE, STOP, read_user, repeat};
use crate::maps::{HELLOS, RANDOMS, TLS_CALLS, count, entry, load};
use crate::process;

/// The number is in the object's first kilobyte, or in that of one that it points to.
const WORDS: u32 = 256;
const POINTERS: u32 = 32;

#[repr(C)]
pub struct TlsCall {
    copying: Copying,
    object: u64,
    /// Where the count will be, or 0 if it is the result.
    count: u64,
    is_outgoing: u64,
    /// The object that is being searched, and the address of the number once it is found.
    base: u64,
    found: u64,
}

// SAFETY: it is all integers.
static NEW: TlsCall = unsafe { core::mem::zeroed() };

#[uprobe]
pub fn on_tls_call(context: ProbeContext) -> u32 {
    let (Some(process), thread) = (process::current(), bpf_get_current_pid_tgid()) else {
        return 0;
    };
    let _ = TLS_CALLS.insert(thread, &NEW, 0);
    let Some(call) = entry(TLS_CALLS.get_ptr_mut(thread)) else {
        count(counter::LOST_CONTENT);
        return 0;
    };
    // SAFETY: the helper takes this program's own context.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    (call.copying.process, call.copying.pid) = (process.serial, process.pid);
    call.object = context.arg(0).unwrap_or(0);
    call.copying.cursor = context.arg(1).unwrap_or(0);
    call.is_outgoing = cookie & tls_call::WRITES;
    if cookie & tls_call::COUNTS_APART != 0 {
        call.count = context.arg(3).unwrap_or(0);
    }
    0
}

#[uretprobe]
pub fn on_tls_return(context: RetProbeContext) -> u32 {
    let thread = bpf_get_current_pid_tgid();
    let Some(call) = entry(TLS_CALLS.get_ptr_mut(thread)) else { return 0 };
    let result = context.ret::<u64>() as i32;
    if result > 0 {
        let length = if call.count == 0 { result as u64 } else { read_user(call.count) };
        let random = random_of(call, thread >> 32);
        call.copying.begin(stream::TLS, random, call.is_outgoing != 0);
        call.copying.about.object = call.object;
        call.copying.of_buffer(call.copying.cursor, length);
        call.copying.send();
    }
    let _ = TLS_CALLS.remove(thread);
    0
}

#[inline(always)]
fn is_random(address: u64) -> bool {
    let word: u64 = read_user(address);
    word != 0 && HELLOS.get_ptr(word).is_some()
}

/// Or 0. It is read anew each time, since the object's memory may serve another connection by now.
#[inline(always)]
fn random_of(call: &mut TlsCall, tgid: u64) -> u64 {
    let key = [tgid, call.object];
    if let Some(&mut address) = entry(RANDOMS.get_ptr_mut(key))
        && is_random(address)
    {
        return read_user(address);
    }
    repeat((1 + POINTERS) * WORDS, call, search);
    let found = load(&call.found);
    let _ = RANDOMS.insert(key, found, 0);
    read_user(found)
}

extern "C" fn search(step: u64, call: &mut &mut TlsCall) -> u64 {
    let call = &mut **call;
    let (pointer, word) = (step / u64::from(WORDS), step % u64::from(WORDS));
    if word == 0 {
        call.base =
            if pointer == 0 { call.object } else { read_user(call.object + 8 * (pointer - 1)) };
    }
    let address = call.base + 4 * word;
    if call.base >> 16 == 0 || !is_random(address) {
        return CONTINUE;
    }
    call.found = address;
    STOP
}
