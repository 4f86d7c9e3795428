//! Reaches paths in a folder, and nothing outside it, whatever links it holds or gains meanwhile.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

pub struct Beneath(OwnedFd);

impl Beneath {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(folder, flags, Mode::empty())?))
    }

    /// No link is followed. An empty path is the folder itself.
    pub fn open(&self, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        let (path, resolve) = (
            if path.is_empty() { b"." } else { path },
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        );
        let mode =
            if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
        Ok(openat2(&self.0, path, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode, resolve)?)
    }

    /// The folder that a path is in, and its name there.
    pub fn parent<'a>(&self, path: &'a [u8]) -> io::Result<(OwnedFd, &'a [u8])> {
        let (folder, name) = split(path);
        if !is_name(name) {
            return Err(io::Error::other("it is not a plain path"));
        }
        Ok((self.open(folder, OFlags::PATH | OFlags::DIRECTORY)?, name))
    }
}

pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let slash = path.iter().rposition(|&byte| byte == b'/');
    slash.map_or((&[], path), |at| (&path[..at], &path[at + 1..]))
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, name].join(&b'/') }
}

pub fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/')
}
