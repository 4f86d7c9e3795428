//! Files' bytes, as objects that are named by their digests and shared by all sessions.
//!
//! A row of `versions` names a blob, so its seal covers the bytes too. `docs/store.md` has the format.

mod object;
mod packs;
mod reach;
mod tree;
mod writer;

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use porthole_ledger::Digest;

use object::Object;
pub(crate) use object::is_list;
pub(crate) use packs::Packs;
pub(crate) use reach::Roots;
pub use tree::{Entry, EntryKind, Tree};
pub use writer::BlobWriter;

use crate::error::At;
use crate::fleet::Fleet;
use crate::{Error, Result};

pub(crate) const FOLDER: &str = "blobs";
const INCOMING: &str = "incoming";
/// A file of 1 GiB, and what its masks add.
const BLOB_LIMIT: usize = 2 << 30;

/// Where a snapshot's blobs are. Every object is checked as it is read.
#[derive(Clone, Default)]
pub struct Blobs(Source);

#[derive(Clone, Default)]
enum Source {
    #[default]
    Nowhere,
    Folder(PathBuf),
    Packs(Arc<Packs>),
    Bucket(Arc<Fleet>),
}

fn path_in(folder: &Path, digest: &Digest) -> PathBuf {
    let name = digest.to_string();
    folder.join(&name[..2]).join(name)
}

impl Blobs {
    pub(crate) fn of_store(root: &Path) -> Self {
        Self(Source::Folder(root.join(FOLDER)))
    }

    pub(crate) fn of_packs(packs: Packs) -> Self {
        Self(Source::Packs(Arc::new(packs)))
    }

    pub(crate) fn of_fleet(fleet: Arc<Fleet>) -> Self {
        Self(Source::Bucket(fleet))
    }

    /// An object as it is stored.
    pub(crate) fn checked(&self, digest: &Digest) -> Result<Vec<u8>> {
        let stored = self.stored(digest)?;
        Object::decode(&stored, digest).map(|_| stored).map_err(|why| self.damaged(digest, why))
    }

    /// False for a bundle that was exported without them.
    pub fn are_there(&self) -> bool {
        !matches!(self.0, Source::Nowhere)
    }

    pub fn read(&self, digest: &Digest) -> Result<Vec<u8>> {
        let mut whole = Vec::new();
        match self.object(digest)? {
            Object::Chunk(bytes) => whole = bytes,
            Object::List(chunks) => {
                for chunk in chunks {
                    whole.extend(self.chunk(&chunk)?);
                    if whole.len() > BLOB_LIMIT {
                        return Err(
                            self.damaged(digest, "it is larger than any that Porthole writes")
                        );
                    }
                }
            }
        }
        Ok(whole)
    }

    pub fn tree(&self, digest: &Digest) -> Result<Tree> {
        Tree::decode(&self.read(digest)?).map_err(|why| self.damaged(digest, why))
    }

    fn chunk(&self, digest: &Digest) -> Result<Vec<u8>> {
        match self.object(digest)? {
            Object::Chunk(bytes) => Ok(bytes),
            Object::List(_) => Err(self.damaged(digest, "it is a list, where a chunk should be")),
        }
    }

    fn object(&self, digest: &Digest) -> Result<Object> {
        Object::decode(&self.stored(digest)?, digest).map_err(|why| self.damaged(digest, why))
    }

    fn stored(&self, digest: &Digest) -> Result<Vec<u8>> {
        let (path, mut bytes) = (self.path(digest), Vec::new());
        let read = match &self.0 {
            Source::Nowhere => Err(ErrorKind::NotFound.into()),
            Source::Packs(packs) => packs.read(digest),
            Source::Bucket(fleet) => fleet.blob(digest)?.ok_or(ErrorKind::NotFound.into()),
            Source::Folder(_) => std::fs::File::open(&path)
                .and_then(|file| file.take(2 * object::LIMIT as u64).read_to_end(&mut bytes))
                .map(|_| bytes),
        };
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(self.damaged(digest, "it is missing"))
            }
            other => other.at("read", &path),
        }
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        match &self.0 {
            Source::Folder(folder) => path_in(folder, digest),
            Source::Bucket(fleet) => fleet.path(&format!("{FOLDER}/*/{digest}")),
            _ => path_in(FOLDER.as_ref(), digest),
        }
    }

    fn damaged(&self, digest: &Digest, why: impl ToString) -> Error {
        Error::damaged(&self.path(digest), why)
    }
}
