//! Reads as little of a changed file as will do.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsRawFd, OwnedFd};

use porthole_detect::credentials::holds_keys;
use porthole_schema::text;
use porthole_store::Entry;

use crate::Tracker;

const FILE_LIMIT: u64 = 256 << 20;
/// Twice the longest private key.
const CONTEXT: u64 = 32 << 10;

pub enum Content {
    /// The entry says all.
    Known,
    Whole(Vec<u8>),
    /// As the path's last version, and then more. What comes before that shows whether it goes on with a secret.
    Longer {
        tail: Vec<u8>,
        added_from: usize,
    },
    /// As the last version of this path.
    Same(Vec<u8>),
}

/// What can be taken for granted about a file's bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trust {
    /// They have changed if its time of change has.
    Times,
    /// They have changed if its size or its time of modification has.
    Renamed,
    /// They have changed, from this offset on.
    Before(u64),
}

pub(crate) fn is_for_keys(path: &[u8]) -> bool {
    holds_keys(&format!("/{}", text::from_bytes(path)))
}

pub(crate) fn by_descriptor(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

impl Tracker {
    pub(crate) fn content(
        &self,
        path: &[u8],
        entry: &mut Entry,
        file: &OwnedFd,
        trust: Trust,
    ) -> Content {
        let limit = self.scope.settings.file_limit.unwrap_or(FILE_LIMIT);
        if !self.scope.keeps_bytes || entry.size > limit {
            entry.left_out = Some(match self.scope.keeps_bytes {
                true => format!("it is larger than `file_limit`, {limit} bytes"),
                false => "the policy keeps only the metadata of files".into(),
            });
            return Content::Known;
        }
        let is_like = |other: &Entry| {
            (other.inode, other.size, other.modified_at)
                == (entry.inode, entry.size, entry.modified_at)
        };
        // One with a secret is read again, so that the secret is known again.
        if let Some(earlier) = self.earlier.0.get(&*text::from_bytes(path))
            && is_like(earlier)
            && earlier.changed_at == entry.changed_at
            && (earlier.changed_at != 0 && earlier.digest.is_some() && !earlier.masked)
        {
            entry.digest = earlier.digest;
            return Content::Known;
        }
        let is_source = |other: &Vec<u8>| self.seen.get(other).is_some_and(|it| is_like(&it.entry));
        let names =
            self.names.range((entry.inode, Vec::new())..).take_while(|it| it.0 == entry.inode);
        if trust == Trust::Renamed
            && !is_for_keys(path)
            && let Some(other) = names.map(|it| &it.1).find(|it| is_source(it))
        {
            return Content::Same(other.clone());
        }
        let old = self.seen.get(path).map(|it| &it.entry).filter(|it| it.inode == entry.inode);
        let is_appended =
            |&size: &u64| trust == Trust::Before(size) && (CONTEXT..=entry.size).contains(&size);
        // Opened through the descriptor that was looked at, since the name may be another's by now.
        let read = |from: u64| -> io::Result<Vec<u8>> {
            let mut file = File::open(by_descriptor(file))?;
            let mut bytes = Vec::with_capacity((entry.size - from) as usize);
            file.seek(SeekFrom::Start(from))?;
            file.take(entry.size - from).read_to_end(&mut bytes).map(|_| bytes)
        };
        let tail =
            old.map(|it| it.size).filter(is_appended).and_then(|size| read(size - CONTEXT).ok());
        // Compressed bytes can be looked through only from their start.
        let is_text = |tail: &Vec<u8>| {
            tail.get(CONTEXT as usize..).is_some_and(|it| str::from_utf8(it).is_ok())
        };
        let content = match tail.filter(is_text) {
            Some(tail) => Ok(Content::Longer { tail, added_from: CONTEXT as usize }),
            None => read(0).map(Content::Whole),
        };
        content.unwrap_or_else(|why| {
            entry.left_out = Some(format!("it could not be read: {why}"));
            Content::Known
        })
    }
}
