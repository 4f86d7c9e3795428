//! A bundle's objects, many to a member: for each, its digest, its length, and then itself.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use porthole_ledger::Digest;

use super::{Blobs, FOLDER};
use crate::Result;

const PACK_BYTES: usize = 64 << 20;

pub struct Packs {
    spool: Arc<File>,
    /// Each one's offset and length.
    places: HashMap<Digest, (u64, usize)>,
}

impl Packs {
    pub fn new(spool: Arc<File>) -> Self {
        Self { spool, places: HashMap::new() }
    }

    /// Gives `add` each member's name and bytes.
    pub fn write(
        objects: &BTreeSet<Digest>,
        blobs: &Blobs,
        mut add: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut pack, mut number) = (Vec::new(), 0);
        for digest in objects {
            let stored = blobs.checked(digest)?;
            pack.extend(
                digest.0.into_iter().chain((stored.len() as u32).to_le_bytes()).chain(stored),
            );
            if pack.len() >= PACK_BYTES || objects.last() == Some(digest) {
                number += 1;
                add(&format!("{FOLDER}/{number}.pack"), &std::mem::take(&mut pack))?;
            }
        }
        Ok(())
    }

    /// Notes the objects of a member that lies at `offset`. `None` if it is not a pack.
    pub fn add(&mut self, pack: &[u8], offset: u64) -> Option<()> {
        let mut rest = pack;
        while !rest.is_empty() {
            let (digest, after) = rest.split_first_chunk()?;
            let (length, after) = after.split_first_chunk()?;
            let place =
                (offset + (pack.len() - after.len()) as u64, u32::from_le_bytes(*length) as usize);
            rest = after.get(place.1..)?;
            self.places.insert(Digest(*digest), place).is_none().then_some(())?;
        }
        Some(())
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub(super) fn read(&self, digest: &Digest) -> io::Result<Vec<u8>> {
        let &(offset, length) = self.places.get(digest).ok_or(ErrorKind::NotFound)?;
        let mut bytes = vec![0; length];
        self.spool.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }
}
