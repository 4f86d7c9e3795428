//! Execs, with their arguments put back together.

use porthole_abi::ARGV_LIMIT;
use porthole_abi::kernel::{self, Header, tag};
use porthole_abi::wire::{Bytes, Exec, StdinKind, What};

use super::hashes::Hashes;
use super::paths::{Linkless, Located};
use super::record::Fields;
use super::{Batch, errno_of};

/// Adds a piece of the arguments. After a lost piece the rest is left out, and the exec is cut.
pub fn add_piece(argv: &mut Vec<u8>, offset: u64, piece: &[u8]) {
    if offset == 0 {
        argv.clear();
    }
    if offset == argv.len() as u64 {
        argv.extend(piece);
        argv.truncate(ARGV_LIMIT);
    }
}

pub fn report(
    header: &Header,
    exec: &kernel::Exec,
    fields: Fields,
    argv: &[u8],
    hashes: &mut Hashes,
    batch: &mut Batch,
) {
    let errno = errno_of(-i64::from(exec.errno));
    let named = || {
        Located::named(
            fields.get(tag::NAME),
            fields.get(tag::BASE),
            Some(errno),
            true,
            &mut Linkless::default(),
        )
    };
    let exe = fields.get(tag::TARGET).map_or_else(named, Located::walked);
    let script = if exec.is_script != 0 { named() } else { Located::UNREADABLE };
    let cwd = fields.get(tag::CWD).map_or(Located::UNREADABLE, Located::walked);
    let event = Exec {
        exe: exe.bytes(),
        source: exe.source,
        requested: fields.text(tag::NAME).map(Bytes),
        script: script.bytes(),
        cwd: cwd.bytes().unwrap_or_default(),
        argv: Bytes(argv),
        argv_bytes: Some(exec.argv_bytes).filter(|&bytes| bytes != u64::MAX),
        uid: exec.uid,
        euid: exec.euid,
        gid: exec.gid,
        egid: exec.egid,
        errno,
        sha256: if errno == 0 { hashes.of(header.pid, &exe, exec) } else { None },
        inode: exe.inode,
        stdin: stdin_kind(exec),
        fileless: errno == 0 && exec.links == 0,
        path_cut: exe.cut || script.cut || cwd.cut,
    };
    batch.push(header, What::Exec(event));
}

fn stdin_kind(exec: &kernel::Exec) -> StdinKind {
    // The kernel's own form of a device number.
    let (major, minor) = (exec.stdin_device >> 20, exec.stdin_device & 0xf_ffff);
    match u32::from(exec.stdin_mode) & libc::S_IFMT {
        _ if exec.stdin_mode == 0 => StdinKind::Closed,
        libc::S_IFIFO => StdinKind::Pipe,
        libc::S_IFSOCK if i32::from(exec.stdin_family) == libc::AF_UNIX => StdinKind::Unix,
        libc::S_IFSOCK => StdinKind::Socket,
        libc::S_IFREG | libc::S_IFDIR => StdinKind::File,
        libc::S_IFCHR if (major, minor) == (1, 3) => StdinKind::Null,
        libc::S_IFCHR if matches!(major, 4 | 5 | 136..=143 | 229) => StdinKind::Tty,
        _ => StdinKind::Device,
    }
}
