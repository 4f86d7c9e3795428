//! Each host's newest checkpoint, in an object of its own, and how each host stands. A beacon waits for no other host.

use std::fs::File;
use std::time::Duration;

use porthole_ledger::{Checkpoint, Kind, SecretKey};
use porthole_schema::now_ns;
use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, Retirement};
use super::signed::{Signed, Statement, Voice};
use super::{Fleet, Member};
use crate::keeper::Deed;
use crate::{Error, Keeper, Result, Store};

pub const FOLDER: &str = "hosts";
const PROMISED: &str = "recording";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Beacon {
    pub checkpoint: String,
    /// How many of its entries the bucket had.
    pub uploaded: u64,
    pub at: i64,
    /// When the next is due at the latest. `None` if nothing is recording.
    pub next_by: Option<i64>,
}

impl Statement for Beacon {
    const KIND: &str = "beacon";
}

/// A line of the roster.
pub struct Host {
    pub name: String,
    pub id: String,
    pub key: String,
    /// `recording`, `idle`, `silent`, `rolled back` or `retired`.
    pub status: &'static str,
    pub last_heard: Option<i64>,
    /// Entries that the bucket has, and those that it has signed and not yet uploaded.
    pub entries: u64,
    pub entries_behind: u64,
    /// How many batches of holds, erasures and expiries it has yet to confirm.
    pub unconfirmed: usize,
    pub has_directives: bool,
}

impl Host {
    pub(crate) fn of(member: &Member, beacon: Option<&Beacon>, directives: u64) -> Self {
        let entries = member.head.tree.size();
        let signed =
            beacon.and_then(|it| Checkpoint::parse(&it.checkpoint).ok()).map_or(0, |it| it.size);
        Self {
            name: member.name.clone(),
            id: member.id(),
            key: member.keys.current().map(ToString::to_string).unwrap_or_default(),
            status: match beacon.and_then(|it| it.next_by) {
                _ if member.retirement.is_some() => "retired",
                _ if member.is_rolled_back => "rolled back",
                None => "idle",
                Some(due) if due < now_ns() => "silent",
                Some(_) => "recording",
            },
            last_heard: beacon.map(|it| it.at),
            entries,
            entries_behind: signed.saturating_sub(entries),
            unconfirmed: member.mail.len(),
            has_directives: member.account.claimed().is_some_and(|it| it.directives == directives),
        }
    }
}

/// Each by its host's id. `None` for one that cannot be read.
pub struct Beacons(pub Vec<(String, Option<Signed<Beacon>>)>);

impl Beacons {
    pub fn of(&self, manifest: &Manifest, host: usize) -> Option<Beacon> {
        let id = manifest.roster[host].id();
        let signed = self.0.iter().find(|it| it.0 == id)?.1.as_ref().filter(|it| it.by == host)?;
        signed.genuine(&manifest.fleet, &manifest.roster)
    }
}

impl Fleet {
    /// Read them before the manifest, which is then no older than any.
    pub(super) fn beacons(&self) -> Result<Beacons> {
        let read = |it: &porthole_bucket::Listed| {
            let signed = self.bucket.get(&it.name)?.and_then(|it| serde_json::from_slice(&it).ok());
            Ok::<_, Error>((it.name.rsplit('/').next().unwrap_or_default().to_owned(), signed))
        };
        porthole_bucket::each(&self.bucket.list(FOLDER)?, read).map(Beacons)
    }
}

impl Store {
    /// Without a request, from what it remembers. `None` if it has not joined.
    pub(super) fn own_voice(&self) -> Result<Option<Voice>> {
        let Some((fleet, host)) = self.membership()?.and_then(|it| it.place) else {
            return Ok(None);
        };
        Ok(Some(Voice { fleet, host, key: self.signer(&self.signing_state()?)? }))
    }

    /// It seals nothing first, as [`Self::checkpoint`] does.
    pub fn last_checkpoint(&self) -> Result<String> {
        Ok(self.signing_state()?.head.checkpoint)
    }

    /// From now on its beacons promise another within this time. With `None` they promise nothing.
    pub fn promise(&self, within: Option<Duration>) -> Result<()> {
        let held = within
            .map(|it| Ok::<_, Error>((it, self.fleet_lock(PROMISED, File::lock_shared)?)))
            .transpose()?;
        *self.fleet()?.promise.lock().expect("no holder panics") = held;
        self.signal()
    }

    pub(super) fn signal(&self) -> Result<()> {
        let fleet = self.fleet()?;
        // Held to the end, so that an older beacon cannot overtake a newer one.
        let promise = fleet.promise.lock().expect("no holder panics");
        let (Some(voice), true) = (self.own_voice()?, self.is_collector()?) else { return Ok(()) };
        // Another command is recording, and its promise must stand.
        if promise.is_none()
            && File::open(self.fleet_file(PROMISED)).is_ok_and(|it| it.try_lock().is_err())
        {
            return Ok(());
        }
        let (uploaded, at) =
            (self.membership()?.map_or(0, |it| it.entries_of(voice.host)), now_ns());
        let next_by = promise.as_ref().map(|it| at.saturating_add(it.0.as_nanos() as i64));
        let beacon =
            voice.sign(&Beacon { checkpoint: self.last_checkpoint()?, uploaded, at, next_by });
        let name =
            format!("{FOLDER}/{}", voice.key.origin().rsplit('/').next().unwrap_or_default());
        Ok(fleet
            .bucket
            .put(&name, serde_json::to_vec(&beacon).expect("it is plain data").into())?)
    }

    /// In the order in which they joined.
    pub fn hosts(&self) -> Result<Vec<Host>> {
        let (beacons, manifest) = (self.fleet()?.beacons()?, self.checked_manifest()?);
        let directives =
            manifest.directives.as_ref().and_then(Signed::claimed).map_or(0, |it| it.version);
        let host =
            |(place, member)| Host::of(member, beacons.of(&manifest, place).as_ref(), directives);
        Ok(manifest.roster.iter().enumerate().map(host).collect())
    }

    /// A checkpoint whose further lines are those of every host, in base64.
    pub(crate) fn fleet_checkpoint(&self) -> Result<String> {
        let manifest =
            if self.is_collector()? { self.sync_as()?.0 } else { self.checked_manifest()? };
        if manifest.roster.is_empty() {
            return Err(Error::Request(format!(
                "nothing has been recorded in {}",
                self.fleet()?.bucket.address
            )));
        }
        // Only the hosts' own signatures count, so a reader with no store needs no key.
        let key = if self.exists()? {
            self.signer(&self.signing_state()?)?
        } else {
            SecretKey::first().0
        };
        let notes = Vec::from_iter(manifest.roster.iter().map(|it| &*it.head.checkpoint));
        Ok(Checkpoint::sign_together(&manifest.fleet, &notes, &key))
    }
}

impl Keeper<'_> {
    /// Says that nothing more is expected of a host. Its rows stay. `wanted` is its name, or the start of its id.
    pub fn retire(&self, wanted: &str, reason: &str) -> Result<String> {
        let (voice, roster) =
            (self.store.voice_of_authority()?, self.store.checked_manifest()?.roster);
        let named = roster
            .iter()
            .enumerate()
            .filter(|(_, it)| it.name == wanted || it.id().starts_with(wanted));
        let (place, member) = match Vec::from_iter(named)[..] {
            [only] => only,
            [] => {
                return Err(Error::Request(format!(
                    "no host has the name or id `{wanted}`; `porthole fleet list` has them"
                )));
            }
            _ => {
                return Err(Error::Request(format!(
                    "`{wanted}` fits several hosts; give one's id, from `porthole fleet list`"
                )));
            }
        };
        let (origin, actor) = (member.origin().to_owned(), self.actor.clone());
        let signed =
            voice.sign(&Retirement { origin, at: now_ns(), actor, reason: reason.to_owned() });
        let retire = |now: &mut Manifest| {
            now.roster
                .get_mut(place)
                .is_some_and(|it| it.retirement.replace(signed.clone()).is_none())
        };
        if self.store.fleet()?.change(retire)?.is_some() {
            self.note_all(Some(reason), || {
                vec![Deed { target: Some(member.label()), ..Deed::new(Kind::Note, "retire", None) }]
            })?;
        }
        Ok(member.label())
    }
}
