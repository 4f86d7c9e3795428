//! Many stores, and the bucket that holds all their rows.
//!
//! - A host uploads its ledger and the rows that it seals. Only it can sign them.
//! - One object, the manifest, says what counts. Every change replaces it by a conditional write.
//! - Any other object is written first, under a new name, and removed only after the manifest has dropped it.
//!
//! `docs/fleet.md` has the formats.

mod beacon;
mod blobs;
mod decrees;
mod directives;
mod index;
mod manifest;
mod membership;
mod objects;
mod offload;
mod orders;
mod reading;
mod segments;
mod signed;
mod upkeep;
mod upload;
pub(crate) mod verify;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use porthole_bucket::{Address, Bucket};
use porthole_ledger::PublicKey;

pub use beacon::Host;
pub(crate) use decrees::{Decree, Ruling};
pub(crate) use directives::Directives;
pub use directives::{RuleFiles, SharedException};
pub(crate) use manifest::{Manifest, Member};
pub(crate) use membership::FOLDER;
pub(crate) use reading::{Sight, shift_of};
pub(crate) use signed::Signed;

use crate::{Error, Result, Store};

/// How often a change is tried again that others keep overtaking.
const ATTEMPTS: usize = 20;

pub(crate) struct Fleet {
    bucket: Bucket,
    /// If there is one, a host obeys nobody else.
    door: Option<PublicKey>,
    /// If there is one, snapshots have only that host's rows.
    only: Option<usize>,
    last: Mutex<Option<reading::Known>>,
    recent: objects::Recent,
    /// How soon each beacon says that the next will come, and the lock that shows other commands so.
    promise: Mutex<Option<(Duration, File)>>,
    warned: Mutex<BTreeSet<String>>,
}

impl Fleet {
    /// An object's name for a user.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("{}/{name}", self.bucket.address).into()
    }

    fn damaged(&self, name: &str, why: impl ToString) -> Error {
        Error::damaged(&self.path(name), why)
    }

    fn overtaken(&self) -> Error {
        Error::Refused(format!("others kept changing {}; try again", self.bucket.address))
    }
}

impl Store {
    pub fn obeying(self, door: Option<PublicKey>) -> Self {
        Self { door, ..self }
    }

    fn fleet_at(&self, address: Address, only: Option<usize>) -> Arc<Fleet> {
        let (last, recent, promise, warned) = Default::default();
        Fleet {
            bucket: Bucket::at(address),
            door: self.door.clone(),
            only,
            last,
            recent,
            promise,
            warned,
        }
        .into()
    }

    /// The same store, whose readers see every host's rows. It touches nothing.
    pub fn in_fleet(self, address: Address) -> Self {
        Self { fleet: Some(self.fleet_at(address, None)), ..self.remembering() }
    }

    /// With the bucket that it has joined, of which its readers see only this host's rows.
    pub fn own_part(&self) -> Result<Option<Self>> {
        let joined =
            self.membership()?.and_then(|it| Some((it.address.parse().ok()?, it.place?.1)));
        Ok(joined.zip(self.own_part.as_ref()).map(|((address, host), kept)| Self {
            fleet: Some(kept.get_or_init(|| self.fleet_at(address, Some(host))).clone()),
            ..self.clone()
        }))
    }

    /// [`Self::own_part`], if this store's disk no longer has all its rows.
    pub(crate) fn offloaded(&self) -> Result<Option<Self>> {
        if self.fleet.is_none() && self.own_part.is_some() && self.offloaded_through()? > 0 {
            self.own_part()
        } else {
            Ok(None)
        }
    }

    /// The same store, whose readers see only its own rows.
    pub fn alone(&self) -> Self {
        Self { fleet: None, ..self.clone() }
    }

    /// The same store without its bucket. A recorder uses this, so that no outage holds it up.
    pub fn local(&self) -> Self {
        Self { own_part: None, ..self.alone() }
    }

    pub fn remote(&self) -> Option<&Address> {
        self.fleet.as_ref().map(|it| &it.bucket.address)
    }

    pub(crate) fn fleet(&self) -> Result<&Arc<Fleet>> {
        let missing =
            || Error::Request("this is for a fleet; add --remote s3://BUCKET/PREFIX".into());
        self.fleet.as_ref().ok_or_else(missing)
    }
}
