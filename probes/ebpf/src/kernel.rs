//! Reading kernel and user memory.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::{bpf_get_current_task, generated as helper};

/// The offset of a kernel field, as named in `Layout`.
macro_rules! at {
    ($field:ident) => {
        u64::from($crate::maps::load(&$crate::maps::LAYOUT.$field))
    };
}

/// `follow!(task, task_files, files_table)` is `task->files->fdt`.
macro_rules! follow {
    ($base:expr, $field:ident $(, $rest:ident)*) => {
        follow!($crate::kernel::read::<u64>($base + $crate::kernel::at!($field)) $(, $rest)*)
    };
    ($base:expr) => {
        $base
    };
}

pub(crate) use {at, follow};

/// An integer in kernel memory, or 0.
#[inline(always)]
pub fn read<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros on a fault.
    unsafe {
        helper::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

/// Overwrites plain data from kernel memory, or with zeros.
#[inline(always)]
pub fn read_into<T: Copy>(value: &mut T, address: u64) {
    // SAFETY: the helper writes exactly `value`.
    unsafe {
        helper::bpf_probe_read_kernel((&raw mut *value).cast(), size_of::<T>() as u32, address as _)
    };
}

/// An integer in the current task's memory, or 0.
#[inline(always)]
pub fn read_user<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros on a fault.
    unsafe {
        helper::bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

#[inline(always)]
pub fn read_user_pointer(address: u64, compat: bool) -> u64 {
    if compat { read_user::<u32>(address).into() } else { read_user(address) }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task() }
}

/// A field of the current task. A helper call would cost more than the rest of a counted syscall.
#[inline(always)]
pub fn of_current_task(offset: u64) -> u32 {
    // SAFETY: the verifier checks this load against the kernel's BTF.
    unsafe { *helper::bpf_get_current_task_btf().byte_add(offset as usize).cast() }
}

/// The `struct file` behind one of the current task's descriptors, or 0.
#[inline(never)]
pub fn file_of(fd: u32) -> u64 {
    let table = follow!(current_task(), task_files, files_table);
    if fd >= read::<u32>(table + at!(table_size)) {
        return 0;
    }
    read(follow!(table, table_files) + 8 * u64::from(fd))
}

/// Runs `step` until it gives 1, at most `limit` times.
#[inline(always)]
pub fn repeat<T>(limit: u32, state: &mut T, step: extern "C" fn(u64, &mut &mut T) -> u64) {
    // The helper passes on only a pointer to the stack.
    let mut state = state;
    // SAFETY: `step` has the signature that the helper calls, and `state` outlives the call.
    unsafe { helper::bpf_loop(limit, step as *mut _, (&raw mut state).cast(), 0) };
}

pub const CONTINUE: u64 = 0;
pub const STOP: u64 = 1;
