//! Porthole's kernel programs. They copy bytes; the sensor interprets them.
//!
//! Calls are recorded as they return. By then the kernel has faulted in their arguments, and the
//! result is known, so one tracepoint does the work of two.
//!
//! Kernel addresses are plain `u64`s, read through helpers that give 0 on a fault. What a loop
//! changes lives in map memory, so that the verifier sees one state however long the loop runs.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![allow(internal_features)]

mod adoption;
mod content;
mod exec;
mod file;
mod hooks;
mod kernel;
mod maps;
mod news;
mod path;
mod payload;
mod process;
mod record;
mod socket;
mod syscall;
mod tls;
mod uring;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can get here.
    loop {}
}
