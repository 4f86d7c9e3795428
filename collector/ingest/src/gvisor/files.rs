//! File operations. Only an open, a `chdir` and a `chroot` come with a name.

use porthole_abi::wire::{Bytes, File, PathSource, What};
use porthole_abi::{FileOp, slot};

use super::messages::{Chroot, Named, Outcome, Raw};
use super::paths::{self, Located};
use super::processes::Actor;

fn bare(op: FileOp, number: u32, outcome: Outcome) -> File<'static> {
    File {
        op,
        slot: Some(slot::of(number, false)),
        path: None,
        source: PathSource::Unreadable,
        new_path: None,
        requested: None,
        inode: None,
        errno: Some(outcome.errno()),
        reads: false,
        writes: false,
        created: false,
        flags: None,
        mode: None,
        detail: None,
        cut: false,
    }
}

fn report(actor: Actor, file: File, found: &Located, name: &[u8], batch: &mut Vec<u8>) {
    let (path, requested) = (found.bytes(), paths::requested(name).map(Bytes));
    let file = File { path, requested, source: found.source, cut: found.cut, ..file };
    actor.report(What::File(file), batch);
}

/// Gives the file.
pub fn open(
    actor: Actor,
    cwd: &[u8],
    call: &Named,
    outcome: Outcome,
    batch: &mut Vec<u8>,
) -> Located {
    let folder: &[u8] = if call.fd == libc::AT_FDCWD { cwd } else { &call.fd_path };
    let found = Located::joined(folder, &call.name);
    let has = |flag: i32| call.flags & flag as u32 == flag as u32;
    // The kernel derives its two bits from the access mode in the same way.
    let access = if has(libc::O_PATH) { 0 } else { call.flags.wrapping_add(1) & 3 };
    let file = File {
        reads: access & 1 != 0,
        writes: access & 2 != 0,
        // With `O_CREAT` alone, the file may have been there.
        created: outcome.code == 0 && (has(libc::O_CREAT | libc::O_EXCL) || has(libc::O_TMPFILE)),
        flags: Some(call.flags),
        mode: (has(libc::O_CREAT) || has(libc::O_TMPFILE)).then_some(call.mode & 0xffff),
        ..bare(FileOp::Open, call.number, outcome)
    };
    report(actor, file, &found, &call.name, batch);
    found
}

/// `cwd` is as the call left it.
pub fn chdir(
    actor: Actor,
    cwd: &[u8],
    (number, name): (u32, &[u8]),
    outcome: Outcome,
    batch: &mut Vec<u8>,
) {
    let found = if outcome.code == 0 { Located::walked(cwd) } else { Located::joined(cwd, name) };
    report(actor, bare(FileOp::Chdir, number, outcome), &found, name, batch);
}

/// A relative name gives no path, since by then the working directory is seen from the new root.
pub fn chroot(actor: Actor, call: &Chroot, outcome: Outcome, batch: &mut Vec<u8>) {
    let found = Located::joined(&[], &call.name);
    report(actor, bare(FileOp::Chroot, call.number, outcome), &found, &call.name, batch);
}

pub fn nameless(
    actor: Actor,
    (op, flags, mode): (FileOp, Option<usize>, Option<usize>),
    call: &Raw,
    outcome: Outcome,
    batch: &mut Vec<u8>,
) {
    let args = call.args();
    let (flags, mode) = (flags.map(|at| args[at] as u32), mode.map(|at| args[at] as u32 & 0xffff));
    let on_folder = flags.is_some_and(|flags| flags & libc::AT_REMOVEDIR as u32 != 0);
    let op = if op == FileOp::Unlink && on_folder { FileOp::Rmdir } else { op };
    actor.report(What::File(File { flags, mode, ..bare(op, call.number, outcome) }), batch);
}
