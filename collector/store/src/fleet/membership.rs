//! Joining a fleet, and what a store remembers of it. That memory shows a bucket that was rolled back.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::PathBuf;

use porthole_bucket::Address;
use porthole_ledger::{Checkpoint, Digest, Entry, Keys, Tree};
use porthole_schema::tables::Action;
use porthole_schema::{Cells, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::manifest::{Account, Manifest, Member, roster_digest};
use super::signed::Voice;
use crate::error::At;
use crate::state::{Head, State};
use crate::{Error, Result, Store, take_lock};

pub const FOLDER: &str = "fleet";
const OUT_OF_REACH: &str = "out-of-reach";
const MEMBERSHIP: &str = "membership";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub address: String,
    /// The fleet's name, and this store's place in its roster. `None` until the bucket has answered.
    pub place: Option<(String, usize)>,
    version: u64,
    /// Each host, and how many of its entries the bucket had.
    roster: Vec<(String, u64)>,
    /// The last commit that has rows which are now only in the bucket.
    pub offloaded_through: i64,
}

impl Membership {
    pub fn entries_of(&self, host: usize) -> u64 {
        self.roster.get(host).map_or(0, |it| it.1)
    }

    /// Why the manifest cannot have come after the one that was seen.
    fn missed_in(&self, manifest: &Manifest) -> Option<String> {
        if self.place.as_ref()?.0 != manifest.fleet {
            return Some("it is empty, or holds another fleet".into());
        }
        for (place, (label, entries)) in self.roster.iter().enumerate() {
            match manifest
                .roster
                .get(place)
                .filter(|it| it.label() == *label)
                .map(|it| it.head.tree.size())
            {
                None => return Some(format!("the collector {label} is missing")),
                Some(now) if now < *entries => {
                    return Some(format!(
                        "the collector {label} had {entries} entries, and has {now}"
                    ));
                }
                Some(_) => {}
            }
        }
        (manifest.version < self.version).then(|| "its manifest is an older one".into())
    }
}

impl Voice {
    pub fn account(
        &self,
        roster: (usize, Digest),
        head: &Head,
        sealed_from: i64,
        directives: u64,
    ) -> super::Signed<Account> {
        self.sign(&Account { checkpoint: head.checkpoint.clone(), roster, sealed_from, directives })
    }
}

impl Manifest {
    pub fn roster_so_far(&self) -> (usize, Digest) {
        (self.roster.len(), roster_digest(self.roster.iter().map(|it| (&*it.name, &it.keys))))
    }

    pub fn place_of(&self, keys: &Keys) -> Option<usize> {
        self.roster.iter().position(|it| it.keys.all().next() == keys.all().next())
    }
}

impl Store {
    pub(super) fn fleet_file(&self, name: &str) -> PathBuf {
        self.root.join(FOLDER).join(name)
    }

    pub(super) fn recall<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        recall(self.fleet_file(name))
    }

    pub(super) fn keep(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let _lock = self.lock()?;
        self.replace(&format!("{FOLDER}/{name}"), bytes)?;
        self.sync_folder(&self.root.join(FOLDER))
    }

    pub(super) fn membership(&self) -> Result<Option<Membership>> {
        self.recall(MEMBERSHIP)
    }

    /// The caller has the turn.
    pub(super) fn amend_membership(&self, amend: impl FnOnce(&mut Membership)) -> Result<()> {
        let old = self.membership()?.unwrap_or_default();
        let mut new = old.clone();
        amend(&mut new);
        if new == old {
            Ok(())
        } else {
            self.keep(MEMBERSHIP, &serde_json::to_vec(&new).expect("it is plain data"))
        }
    }

    /// The bucket that this store has joined.
    pub fn joined(&self) -> Result<Option<Address>> {
        Ok(self
            .membership()?
            .filter(|it| it.place.is_some())
            .and_then(|it| it.address.parse().ok()))
    }

    pub(crate) fn offloaded_through(&self) -> Result<i64> {
        Ok(self.membership()?.map_or(0, |it| it.offloaded_through))
    }

    /// Whether a writer has had this store's bucket as its own, even if it never reached it.
    pub fn is_collector(&self) -> Result<bool> {
        let address = self.fleet()?.bucket.address.to_string();
        Ok(self.membership()?.is_some_and(|it| it.address == address))
    }

    /// A hold in the fleet must not be overlooked, nor a copy in the bucket.
    pub(crate) fn refuse_if_joined(&self) -> Result<()> {
        match self.joined()? {
            None => Ok(()),
            Some(address) => Err(Error::Request(format!(
                "this store has joined a fleet; add --remote {address}"
            ))),
        }
    }

    pub fn note_out_of_reach(&self) {
        let _ = self.create().map(|()| self.disk.create(&self.fleet_file(OUT_OF_REACH)));
    }

    pub fn was_out_of_reach(&self, within: std::time::Duration) -> bool {
        let noted = self.fleet_file(OUT_OF_REACH).metadata().and_then(|it| it.modified());
        noted.is_ok_and(|it| it.elapsed().is_ok_and(|it| it < within))
    }

    /// One command at a time talks to the bucket for a store.
    pub(super) fn fleet_turn(&self) -> Result<File> {
        self.fleet_lock("lock", File::lock)
    }

    pub(super) fn fleet_lock(
        &self,
        name: &str,
        how: fn(&File) -> std::io::Result<()>,
    ) -> Result<File> {
        self.create()?;
        let path = self.fleet_file(name);
        if !path.exists() {
            self.disk.create(&path).at("make", &path)?;
        }
        take_lock(&path, how)
    }

    pub(super) fn checked_manifest(&self) -> Result<Manifest> {
        let (fleet, is_own) = (self.fleet()?, self.is_collector()?);
        let seen = self.membership()?.filter(|_| is_own).unwrap_or_default();
        let manifest = fleet.manifest()?;
        match seen.missed_in(&manifest) {
            None => Ok(manifest),
            Some(why) => Err(fleet.damaged(
                "manifest",
                format!("it was rolled back since this store last saw it: {why}. To go on with it as it is, run `porthole fleet sync --anew`"),
            )),
        }
    }

    pub(super) fn remember(&self, manifest: &Manifest, host: usize) -> Result<()> {
        let roster =
            Vec::from_iter(manifest.roster.iter().map(|it| (it.label(), it.head.tree.size())));
        self.amend_membership(|it| {
            (it.place, it.version, it.roster) =
                (Some((manifest.fleet.clone(), host)), manifest.version, roster)
        })
    }

    /// Forgets what it saw of any bucket, so that it can join this one as it is now.
    pub fn forget_fleet(&self) -> Result<()> {
        let (address, _turn) = (self.fleet()?.bucket.address.to_string(), self.fleet_turn()?);
        let (manifest, old) = (self.fleet()?.manifest()?, self.membership()?.unwrap_or_default());
        if old.offloaded_through > 0 && old.place.as_ref().is_none_or(|it| it.0 != manifest.fleet) {
            return Err(Error::Request(format!(
                "this store's older rows are only in the fleet that it joined at {}, so it cannot join another; record into a new store",
                old.address
            )));
        }
        let place = old.place.filter(|it| it.0 == manifest.fleet && old.offloaded_through > 0);
        self.amend_membership(|it| {
            *it = Membership {
                address,
                place,
                offloaded_through: it.offloaded_through,
                ..Membership::default()
            }
        })?;
        self.forget_directives()?;
        self.forget_blobs()
    }

    /// Puts the store on the roster, unless it is there. The caller has the turn.
    pub(super) fn join(&self) -> Result<(Manifest, Voice)> {
        let (fleet, address) = (self.fleet()?, self.fleet()?.bucket.address.to_string());
        if let Some(other) = self.joined()?.filter(|it| it.to_string() != address) {
            return Err(Error::Request(format!(
                "this store has joined {other}; choose another with --store, or move it with `porthole fleet sync --anew`"
            )));
        }
        self.amend_membership(|it| it.address.clone_from(&address))?;
        let (mut manifest, state) = (self.checked_manifest()?, self.signing_state()?);
        let mut voice = Voice { fleet: String::new(), host: 0, key: self.signer(&state)? };
        if manifest.place_of(&state.keys).is_none() {
            let name =
                nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
            let head = Head {
                checkpoint: Checkpoint::sign(&Tree::default(), &voice.key),
                ..Head::default()
            };
            let joined = fleet.change(|it| {
                if it.fleet.is_empty() {
                    it.fleet = format!("porthole-fleet/{:.32}", Digest::random().to_string());
                }
                (voice.fleet, voice.host) = (it.fleet.clone(), it.roster.len());
                let hosts =
                    it.roster.iter().map(|it| (&*it.name, &it.keys)).chain([(&*name, &state.keys)]);
                let account = voice.account((voice.host + 1, roster_digest(hosts)), &head, 0, 0);
                let (name, keys, head) = (name.clone(), state.keys.clone(), head.clone());
                let is_new = it.place_of(&keys).is_none();
                it.roster.push(Member {
                    name,
                    keys,
                    head,
                    account,
                    mail: Vec::new(),
                    retirement: None,
                    is_rolled_back: false,
                });
                is_new
            })?;
            manifest = joined.map_or_else(|| fleet.manifest(), Ok)?;
            if state.retention != Default::default() || self.has_own_exceptions()? {
                (self.warn)(
                    "this store's own retention and exceptions no longer apply; the fleet's do",
                );
            }
        }
        let host = manifest.place_of(&state.keys).ok_or_else(|| fleet.overtaken())?;
        self.remember(&manifest, host)?;
        (voice.fleet, voice.host) = (manifest.fleet.clone(), host);
        Ok((manifest, voice))
    }

    fn has_own_exceptions(&self) -> Result<bool> {
        let mut has_one = false;
        self.local().snapshot()?.read(Action::TABLE, &|_| true, &["action"], |batch| {
            has_one |= (0..batch.num_rows())
                .map(Cells(batch).texts("action"))
                .any(|it| it == Some("exception_add"));
        })?;
        Ok(has_one)
    }

    /// The ledger's lines after those that the bucket has. `None` if it does not go on from them.
    pub(super) fn ledger_after(
        &self,
        there: &Head,
        state: &State,
    ) -> Result<Option<(Vec<u8>, Vec<Entry>)>> {
        let (path, mut lines) = (self.root.join("ledger"), Vec::new());
        let Some(length) = state.head.bytes.checked_sub(there.bytes) else { return Ok(None) };
        if length > 0 {
            let mut file = File::open(&path).at("open", &path)?;
            file.seek(SeekFrom::Start(there.bytes))
                .and_then(|_| file.take(length).read_to_end(&mut lines))
                .at("read", &path)?;
        }
        let Ok(entries) = Result::<Vec<_>>::from_iter(entries_in(&lines[..], path)) else {
            return Ok(None);
        };
        let mut tree = there.tree.clone();
        entries.iter().for_each(|it| tree.push(&it.leaf()));
        Ok((tree == state.head.tree).then_some((lines, entries)))
    }
}

pub fn entries_in(ledger: impl Read, path: PathBuf) -> impl Iterator<Item = Result<Entry>> {
    BufReader::new(ledger).split(b'\n').enumerate().map(move |(index, line)| {
        let line = [line.at("read", &path)?, vec![b'\n']].concat();
        Entry::parse(&line)
            .map_err(|why| Error::damaged(&path, format!("its entry {index}: {why}")))
    })
}

pub fn recall<T: DeserializeOwned>(path: PathBuf) -> Result<Option<T>> {
    match fs::read(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        bytes => serde_json::from_slice(&bytes.at("read", &path)?)
            .map_err(|why| Error::damaged(&path, why)),
    }
}
