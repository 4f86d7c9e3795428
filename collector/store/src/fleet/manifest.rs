//! The one object that says what counts, and the conditional write that changes it.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use porthole_bucket::Tag;
use porthole_ledger::{Digest, Keys};
use porthole_schema::now_ns;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::objects::ObjectId;
use super::segments::Segment;
use super::signed::{Signed, Statement};
use super::{Directives, Fleet, beacon};
use crate::state::{Head, Passing};
use crate::{Error, Result, frame};

const NAME: &str = "manifest";
const MAGIC: &[u8] = b"PHFLEET";
const FORMAT: u8 = b'1';
const UNPACKED_LIMIT: u64 = 1 << 30;
const NONCES_KEPT: usize = 256;
const WRITE_ATTEMPTS: u64 = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The name that only this fleet has. Empty while nobody has joined.
    pub fleet: String,
    pub version: u64,
    /// Of the last changes, so that a writer whose answer was lost can tell that it won.
    nonces: Vec<u64>,
    /// The latest that any writer's clock has shown.
    pub time: i64,
    /// The fleet's last commit. Each upload takes the next ones.
    pub position: i64,
    pub roster: Vec<Member>,
    /// The oldest first.
    pub segments: Vec<Segment>,
    /// No change counts whose objects were begun before this, so a sweep may remove those.
    pub fence: i64,
    /// These count changes that one of the same kind must not have overlooked.
    pub decrees: u64,
    pub rewrites: u64,
    /// Up to which of the `decrees` nothing is left of what was erased.
    pub purged: u64,
    pub passings: Vec<Passing>,
    pub blobs: BlobKeeping,
    pub directives: Option<Signed<Directives>>,
    /// A hash of the key that makes fingerprints.
    pub fingerprints: Option<Digest>,
}

/// Blobs are named by their bytes, so a sweep and an upload must not overlap.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BlobKeeping {
    pub uploads: u64,
    pub sweeps: u64,
    pub locked_until: i64,
    pub is_sweep_due: bool,
}

/// A host. Its place in the roster never changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub keys: Keys,
    /// As far as the bucket has its ledger.
    pub head: Head,
    pub account: Signed<Account>,
    /// Decrees that it has yet to confirm.
    pub mail: Vec<ObjectId>,
    pub retirement: Option<Signed<Retirement>>,
    /// A store with its key has found that it lacks what the bucket has.
    pub is_rolled_back: bool,
}

/// What a host signs with each upload. It ties the roster to that host's ledger.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub checkpoint: String,
    /// How many hosts there were, and their digest.
    pub roster: (usize, Digest),
    /// Every row that was committed before this is in the bucket.
    pub sealed_from: i64,
    /// The version of the directives that it has.
    pub directives: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Retirement {
    pub origin: String,
    pub at: i64,
    pub actor: String,
    pub reason: String,
}

impl Statement for Account {
    const KIND: &str = "account";
}

impl Statement for Retirement {
    const KIND: &str = "retirement";
}

impl Member {
    pub fn origin(&self) -> &str {
        self.keys.current().map_or("", |it| it.origin())
    }

    /// For the names of its objects.
    pub fn id(&self) -> String {
        self.origin().rsplit('/').next().unwrap_or_default().to_owned()
    }

    /// For a message. Two stores can be on one machine.
    pub fn label(&self) -> String {
        format!("{} ({:.8})", self.name, self.id())
    }
}

pub fn roster_digest<'a>(hosts: impl Iterator<Item = (&'a str, &'a Keys)>) -> Digest {
    let hosts = Vec::from_iter(hosts.map(|(name, keys)| (name, keys.all().next())));
    Digest::blake3(&serde_json::to_vec(&hosts).expect("it is plain data"))
}

/// A frame with a value, under zstd.
pub fn pack(value: &impl Serialize) -> Vec<u8> {
    let (plain, mut packed) = (postcard::to_stdvec(value).expect("it is plain data"), Vec::new());
    frame::append(&mut packed, &zstd::bulk::compress(&plain, 3).expect("it goes to memory"));
    packed
}

pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Option<T> {
    let (payload, _) = frame::read(packed).filter(|it| it.1.is_empty())?;
    let mut plain = Vec::new();
    zstd::Decoder::with_buffer(payload).ok()?.take(UNPACKED_LIMIT).read_to_end(&mut plain).ok()?;
    postcard::from_bytes(&plain).ok()
}

pub fn nonce() -> u64 {
    u64::from_le_bytes(*Digest::random().0.first_chunk().expect("a digest is longer"))
}

impl Manifest {
    /// For the objects of a change that begins now.
    pub fn beginning(&self) -> i64 {
        now_ns().max(self.fence)
    }
}

impl Fleet {
    pub(super) fn manifest(&self) -> Result<Manifest> {
        Ok(self.tagged_manifest()?.0)
    }

    fn tagged_manifest(&self) -> Result<(Manifest, Option<Tag>)> {
        let mut found = self.bucket.get_tagged(NAME)?;
        if found.is_none() && !self.bucket.list(beacon::FOLDER)?.is_empty() {
            let missing = || self.damaged(NAME, "it is missing, though hosts have joined");
            found = Some(self.bucket.get_tagged(NAME)?.ok_or_else(missing)?);
        }
        let Some((bytes, tag)) = found else { return Ok(Default::default()) };
        match bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first) {
            Some((&FORMAT, packed)) => match unpack(packed) {
                Some(manifest) => Ok((manifest, Some(tag))),
                None => Err(self.damaged(NAME, "it fails its checksum")),
            },
            Some((&found @ b'2'..=b'9', _)) => {
                Err(Error::Format { path: self.path(NAME), found: (found - b'0').into(), known: 1 })
            }
            _ => Err(self.damaged(NAME, "its header is wrong")),
        }
    }

    /// Applies `edit` to the newest manifest, as often as others get in first. It gives `None` if `edit` says no.
    pub(super) fn change(
        &self,
        mut edit: impl FnMut(&mut Manifest) -> bool,
    ) -> Result<Option<Manifest>> {
        let own = nonce();
        for attempt in 0..WRITE_ATTEMPTS {
            let (mut manifest, tag) = self.tagged_manifest()?;
            if manifest.nonces.contains(&own) {
                return Ok(Some(manifest));
            }
            manifest.version += 1;
            manifest.time = manifest.time.max(now_ns());
            if !edit(&mut manifest) {
                return Ok(None);
            }
            manifest.nonces.push(own);
            manifest.nonces.drain(..manifest.nonces.len().saturating_sub(NONCES_KEPT));
            let bytes = Bytes::from([MAGIC, &[FORMAT], &pack(&manifest)].concat());
            if self.bucket.put_if(NAME, tag.as_ref(), bytes)? {
                return Ok(Some(manifest));
            }
            std::thread::sleep(Duration::from_millis(nonce() % (20 << attempt.min(5))));
        }
        Err(self.overtaken())
    }
}
