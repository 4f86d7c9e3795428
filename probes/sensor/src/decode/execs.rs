//! Execs, with their arguments put back together.

use porthole_abi::ARGV_LIMIT;
use porthole_abi::kernel::{self, Header, tag};
use porthole_abi::wire::{Bytes, Exec, Standard, What};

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
        stdin: standard(&exec.stdin),
        stdout: standard(&exec.stdout),
        fileless: errno == 0 && exec.links == 0,
        path_cut: exe.cut || script.cut || cwd.cut,
    };
    batch.push(header, What::Exec(event));
}

fn standard(opened: &kernel::Opened) -> Standard {
    // The kernel's own form of a device number.
    let (major, minor) = (opened.device >> 20, opened.device & 0xf_ffff);
    match u32::from(opened.mode) & libc::S_IFMT {
        _ if opened.mode == 0 => Standard::Closed,
        libc::S_IFIFO => Standard::Pipe(opened.inode),
        libc::S_IFSOCK if i32::from(opened.family) == libc::AF_UNIX => Standard::Unix,
        libc::S_IFSOCK => Standard::Socket,
        libc::S_IFREG | libc::S_IFDIR => Standard::File(opened.inode),
        libc::S_IFCHR if (major, minor) == (1, 3) => Standard::Null,
        libc::S_IFCHR if matches!(major, 4 | 5 | 136..=143 | 229) => Standard::Tty,
        _ => Standard::Device,
    }
}
