//! The SHA-256 of a program. It is read after the exec, so it counts only if the file is provably
//! the one that ran: the same inode, size and change time, and not opened for writing since.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use aya::maps::{Array, MapData};
use porthole_abi::kernel::{Exec, WRITE_BUCKETS};
use porthole_abi::recent::Recent;
use sha2::{Digest, Sha256};

use super::paths::Located;
use super::reopen;

/// A larger program is not read: a sparse one could hold up the sensor for hours.
const SIZE_LIMIT: u64 = 1 << 30;

#[derive(PartialEq, Eq, Hash)]
struct Version {
    path: Vec<u8>,
    inode: u64,
    size: u64,
    changed: (i64, i64),
    writes: u32,
}

pub struct Hashes<'a> {
    writes: &'a Array<MapData, u32>,
    known: Recent<Version, [u8; 32]>,
}

impl<'a> Hashes<'a> {
    pub fn new(writes: &'a Array<MapData, u32>) -> Self {
        Self { writes, known: Recent::new(1024) }
    }

    pub fn of(&mut self, pid: u32, exe: &Located, exec: &Exec) -> Option<[u8; 32]> {
        let version = Version {
            path: exe.path.clone()?,
            inode: exe.inode?,
            size: Some(exec.size).filter(|&size| size <= SIZE_LIMIT)?,
            // Since Linux 6.13 a high bit says that somebody has looked at the time.
            changed: (exec.ctime_sec, (exec.ctime_nsec & 0x3fff_ffff).into()),
            writes: exec.writes,
        };
        if let Some(hash) = self.known.get(&version) {
            return Some(*hash);
        }
        let is_it = |now: &Metadata| version.is(now);
        let hash_of = |opened: Option<(File, Metadata)>| version.hash(&opened?.0);
        let hash = hash_of(reopen::of_process(pid, "exe", is_it))
            .or_else(|| hash_of(reopen::regular(&version.path, is_it)))?;
        let bucket = version.inode as u32 % WRITE_BUCKETS;
        if self.writes.get(&bucket, 0).ok()? != version.writes {
            return None;
        }
        // A memfd can be written to without being opened.
        if exec.links != 0 {
            self.known.insert(version, hash);
        }
        Some(hash)
    }
}

impl Version {
    fn is(&self, now: &Metadata) -> bool {
        (now.ino(), now.size(), (now.ctime(), now.ctime_nsec()))
            == (self.inode, self.size, self.changed)
    }

    fn hash(&self, file: &File) -> Option<[u8; 32]> {
        let (mut hash, mut buffer, mut rest) =
            (Sha256::new(), vec![0; 64 << 10], file.take(self.size));
        while let length @ 1.. = rest.read(&mut buffer).ok()? {
            hash.update(&buffer[..length]);
        }
        self.is(&file.metadata().ok()?).then(|| hash.finalize().into())
    }
}
