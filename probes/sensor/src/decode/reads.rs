//! The files whose content is recorded. Each is read just after the workload opened it, so that a
//! mapping, a splice or io_uring hides nothing, and counts only if nobody opened it for writing since.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;

use aya::maps::{Array, MapData};
use memchr::memmem::Finder;
use porthole_abi::kernel::{Header, WRITE_BUCKETS};
use porthole_abi::recent::Recent;
use porthole_abi::wire::{Bytes, Capture, KEYS_READ_LIMIT, WORKSPACE_READ_LIMIT, What};

use super::files::Touched;
use super::{Batch, reopen, unwatched};

pub struct Reads<'a> {
    writes: &'a Array<MapData, u32>,
    workspace: Option<Vec<u8>>,
    key_marks: Vec<Finder<'static>>,
    git: Finder<'static>,
    /// The hashes of the versions that have been dealt with.
    done: Recent<u64, ()>,
    hasher: RandomState,
}

impl<'a> Reads<'a> {
    pub fn new(writes: &'a Array<MapData, u32>, capture: &Capture) -> Self {
        Self {
            writes,
            workspace: capture
                .workspace
                .as_ref()
                .map(|it| [it.strip_suffix(b"/").unwrap_or(it), b"/"].concat()),
            key_marks: capture
                .key_marks
                .iter()
                .map(|mark| Finder::new(mark).into_owned())
                .collect(),
            git: Finder::new("/.git/"),
            done: Recent::new(1 << 15),
            hasher: RandomState::new(),
        }
    }

    fn is_news(&mut self, version: impl std::hash::Hash) -> bool {
        let version = self.hasher.hash_one(version);
        let is_news = self.done.get(&version).is_none();
        self.done.insert(version, ());
        is_news
    }

    pub fn observe(&mut self, header: &Header, touched: &Touched, batch: &mut Batch) {
        let Touched { path, inode: Some(inode), read_version: Some(version), is_written } = touched
        else {
            return;
        };
        let ended = [path, &[0][..]].concat();
        let may_hold_keys = self.key_marks.iter().any(|mark| mark.find(&ended).is_some());
        let is_in_workspace = self.workspace.as_ref().is_some_and(|it| path.starts_with(it))
            && self.git.find(path).is_none();
        // Somebody outside may change a file of keys, so that is read each time.
        let is_wanted = may_hold_keys
            || (is_in_workspace && !is_written && self.is_news((path, inode, version)));
        if !is_wanted {
            return;
        }
        let limit = if may_hold_keys { KEYS_READ_LIMIT } else { WORKSPACE_READ_LIMIT };
        let read = reopen::regular(path, |it| it.ino() == *inode)
            .and_then(|(file, metadata)| Some((reopen::start_of(&file, limit)?, metadata.len())))
            .filter(|_| {
                self.writes.get(&(*inode as u32 % WRITE_BUCKETS), 0).ok() == Some(*version)
            });
        match read {
            Some((bytes, size)) if !may_hold_keys || self.is_news((path, version, &bytes)) => {
                batch
                    .push(header, What::FileRead { path: Bytes(path), bytes: Bytes(&bytes), size });
            }
            Some(_) => {}
            None => batch.push(
                header,
                unwatched("io", "a file had changed or gone before it could be read"),
            ),
        }
    }
}
