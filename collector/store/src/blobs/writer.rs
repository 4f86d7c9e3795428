//! Adds a session's blobs. An object gets its name only once its bytes are durable.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use porthole_ledger::Digest;
use porthole_schema::SessionId;

use super::object::{self, LONGEST_CHUNK, Object};
use super::{Blobs, FOLDER, INCOMING, path_in};
use crate::error::At;
use crate::{Result, Store, disk, take_lock};

pub(super) const PINS: &str = "pins";
pub(super) const OF_FILE: u8 = b'f';
const OF_TREE: u8 = b't';

/// Drop it only once the rows that name its blobs are committed: until then, it keeps them from a sweep.
pub struct BlobWriter {
    store: Store,
    own: PathBuf,
    _alive: File,
    pins: File,
    pinned_bytes: u64,
    new_pins: Vec<u8>,
    /// No sweep runs while this is held, from the first look at an object until it is pinned.
    batch: Option<File>,
    waiting: HashMap<Digest, PathBuf>,
    /// The bytes of the objects that were new.
    pub added: u64,
}

impl Store {
    /// The store has been made.
    pub fn blob_writer(&self, session: &SessionId) -> Result<BlobWriter> {
        let folder = self.root.join(FOLDER);
        let own = folder.join(INCOMING).join(session.as_str());
        disk::make_parent(&own).at("make", &folder)?;
        let batch = Some(take_lock(&folder, File::lock_shared)?);
        let pins = self.disk.create(&own.join(PINS)).at("make", &own)?;
        Ok(BlobWriter {
            store: self.clone(),
            _alive: take_lock(&own, File::lock)?,
            own,
            pins,
            pinned_bytes: 0,
            new_pins: Vec::new(),
            batch,
            waiting: HashMap::new(),
            added: 0,
        })
    }
}

impl BlobWriter {
    pub fn put(&mut self, bytes: &[u8]) -> Result<Digest> {
        self.put_after(Vec::new(), bytes)
    }

    /// The blobs that it lists have been put, or [found](Self::has), since the last [`Self::settle`] or were pinned before.
    pub fn put_tree(&mut self, tree: &super::Tree) -> Result<Digest> {
        let digest = self.put(&tree.encode())?;
        self.new_pins.extend([OF_TREE].into_iter().chain(digest.0));
        Ok(digest)
    }

    /// As [`Self::put`] of the old blob's bytes and these, but it reads only that one's last chunk.
    pub fn put_longer(&mut self, old: &Digest, added: &[u8]) -> Result<Digest> {
        let mut head = match self.object(old)? {
            Object::Chunk(_) => vec![*old],
            Object::List(chunks) => chunks,
        };
        let last = match head.pop().map(|chunk| self.object(&chunk)).transpose()? {
            Some(Object::Chunk(bytes)) => bytes,
            _ => Vec::new(),
        };
        self.put_after(head, &[&last[..], added].concat())
    }

    /// Whether all of a blob is in the store.
    pub fn has(&mut self, digest: &Digest) -> Result<bool> {
        let folder = self.begin()?;
        let mut tag = [0];
        let read = File::open(path_in(&folder, digest)).and_then(|mut it| it.read_exact(&mut tag));
        Ok(read.is_ok()
            && (tag != [object::LIST]
                || matches!(self.object(digest), Ok(Object::List(chunks))
                    if chunks.iter().all(|chunk| path_in(&folder, chunk).exists()))))
    }

    /// Makes all that was put durable. If that fails, it is lost, unless a later call succeeds.
    pub fn settle(&mut self) -> Result<()> {
        let (folder, disk) = (self.store.root.join(FOLDER), &self.store.disk);
        let mut changed = BTreeSet::new();
        disk.sync_many(&Vec::from_iter(self.waiting.values().cloned())).at("write", &folder)?;
        for (digest, staged) in self.waiting.clone() {
            let path = path_in(&folder, &digest);
            disk.rename(&staged, &path).at("write", &path)?;
            self.waiting.remove(&digest);
            changed.insert(path.with_file_name(""));
        }
        disk.sync_many(&Vec::from_iter(changed)).at("write", &folder)?;
        disk.write(&self.pins, self.pinned_bytes, &self.new_pins).at("write", &self.own)?;
        self.pinned_bytes += std::mem::take(&mut self.new_pins).len() as u64;
        self.batch = None;
        Ok(())
    }

    fn put_after(&mut self, mut chunks: Vec<Digest>, bytes: &[u8]) -> Result<Digest> {
        let digest = if chunks.is_empty() && bytes.len() <= LONGEST_CHUNK {
            self.add(false, bytes)?
        } else {
            for chunk in object::cut(bytes) {
                chunks.push(self.add(false, chunk)?);
            }
            self.add(true, &Vec::from_iter(chunks.iter().flat_map(|chunk| chunk.0)))?
        };
        self.new_pins.extend([OF_FILE].into_iter().chain(digest.0));
        Ok(digest)
    }

    fn add(&mut self, is_list: bool, payload: &[u8]) -> Result<Digest> {
        let (folder, digest) = (self.begin()?, object::digest(is_list, payload));
        if !self.waiting.contains_key(&digest) && !path_in(&folder, &digest).exists() {
            let (path, bytes) =
                (self.own.join(digest.to_string()), object::encode(is_list, payload));
            let file = self.store.disk.create(&path).at("make", &path)?;
            self.store.disk.write(&file, 0, &bytes).at("write", &path)?;
            self.waiting.insert(digest, path);
            self.added += bytes.len() as u64;
        }
        Ok(digest)
    }

    fn object(&self, digest: &Digest) -> Result<Object> {
        let blobs = Blobs::of_store(&self.store.root);
        let Some(path) = self.waiting.get(digest) else { return blobs.object(digest) };
        Object::decode(&fs::read(path).at("read", path)?, digest)
            .map_err(|why| blobs.damaged(digest, why))
    }

    fn begin(&mut self) -> Result<PathBuf> {
        let folder = self.store.root.join(FOLDER);
        if self.batch.is_none() {
            self.batch = Some(take_lock(&folder, File::lock_shared)?);
        }
        Ok(folder)
    }
}

impl Drop for BlobWriter {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.own);
    }
}
