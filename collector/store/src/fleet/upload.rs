//! Brings the bucket up to date with a store, and the store with what the fleet asks of it.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use porthole_ledger::{Body, Entry, Kind, Seal};
use porthole_schema::{SessionId, now_ns};

use super::index::Index;
use super::manifest::{Manifest, Member};
use super::objects::{self, ObjectId, Shelf};
use super::signed::Voice;
use super::{ATTEMPTS, Fleet};
use crate::file::{Part, partition};
use crate::keeper::seal_everything;
use crate::{Error, Result, Session, Snapshot, Store, Stored, rewrite};

const LEDGERS: &str = "ledgers";
const LEDGER_PIECE: usize = 16 << 20;
/// Larger merges of the index are left to `compact`.
const MERGE_BYTES: u64 = 8 << 20;

/// What a store has taken from the fleet, and confirms with its next upload.
pub struct Taken {
    pub mail: Vec<ObjectId>,
    pub directives: u64,
}

fn seals(entries: &[Entry]) -> impl Iterator<Item = Seal> {
    let sealing = entries
        .iter()
        .filter(|it| !matches!(it.kind, Kind::Start | Kind::End | Kind::Files | Kind::Pulse));
    sealing.filter_map(|it| {
        if let Body::Json(text) = &it.body { serde_json::from_str(text).ok() } else { None }
    })
}

impl Store {
    /// Joins the fleet, and takes what a new session needs from it.
    pub fn enrol(&self) -> Result<()> {
        let _turn = self.fleet_turn()?;
        let (manifest, _) = self.join()?;
        self.take_directives(&manifest).map(drop)
    }

    /// On return the bucket has every row that was committed before the call. Gives how many hosts are in service.
    pub fn sync(&self) -> Result<usize> {
        Ok(self.sync_as()?.0.roster.iter().filter(|it| it.retirement.is_none()).count())
    }

    pub(super) fn sync_as(&self) -> Result<(Manifest, Voice)> {
        let (fleet, _turn) = (self.fleet()?, self.fleet_turn()?);
        self.recover()?;
        for attempt in 0..ATTEMPTS {
            let (manifest, voice) = self.join()?;
            if self
                .ledger_after(&manifest.roster[voice.host].head, &self.signing_state()?)?
                .is_none()
            {
                return Err(self.own_rollback(&manifest, voice.host));
            }
            let directives = self.take_directives(&manifest)?;
            let taken = Taken { mail: self.obey(&manifest, voice.host)?, directives };
            if let Some(newer) = self.upload(&manifest, &voice, &taken)? {
                if newer.version > manifest.version {
                    self.remember(&newer, voice.host)?;
                    self.signal()?;
                    fleet.tidy(&newer, MERGE_BYTES)?;
                }
                return Ok((newer, voice));
            }
            std::thread::sleep(Duration::from_millis(100) * attempt as u32);
        }
        Err(fleet.overtaken())
    }

    /// Tells the fleet too, so that `verify` fails anywhere.
    fn own_rollback(&self, manifest: &Manifest, host: usize) -> Error {
        let mark = |it: &mut Manifest| {
            it.roster
                .get_mut(host)
                .is_some_and(|it| !std::mem::replace(&mut it.is_rolled_back, true))
        };
        match self.fleet().and_then(|fleet| fleet.change(mark)) {
            Err(error) => error,
            Ok(_) => Error::damaged(
                &self.root.join("ledger"),
                format!(
                    "it does not go on from the {} entries that the bucket has, so this store was rolled back, or is a copy. \
                     It uploads nothing; record into a new store",
                    manifest.roster[host].head.tree.size()
                ),
            ),
        }
    }

    /// `None` if it has to begin again.
    fn upload(
        &self,
        manifest: &Manifest,
        voice: &Voice,
        taken: &Taken,
    ) -> Result<Option<Manifest>> {
        let (fleet, there, sealed_from) = (self.fleet()?, &manifest.roster[voice.host], now_ns());
        if self.glance(|state| state.logged().next().is_some())? {
            self.with_lease(seal_everything)?;
        }
        let is_confirmed =
            there.account.claimed().is_some_and(|it| it.directives == taken.directives);
        if is_confirmed
            && taken.mail.is_empty()
            && !there.is_rolled_back
            && self.signing_state()?.head.bytes == there.head.bytes
        {
            return Ok(Some(manifest.clone()));
        }
        let (_blobs, snapshot) = (self.keep_blobs(), Snapshot::take(self)?.0);
        let (state, began) = (&snapshot.state, manifest.beginning());
        let Some((lines, entries)) = self.ledger_after(&there.head, state)? else {
            return Ok(None);
        };
        let mut change = Index::default();
        let versions = fleet.upload_rows(&snapshot, &entries, voice.host, began, &mut change)?;
        let Some(blobs) = self.upload_blobs(&snapshot, versions, manifest)? else {
            return Ok(None);
        };
        fleet.upload_ledger(there, lines.into())?;

        let positions = || change.records.values().flat_map(|it| &it.parts).map(|it| it.positions);
        let span = positions().map(|it| it.first).min().zip(positions().map(|it| it.last).max());
        let (first, last) = span.unwrap_or((1, 0));
        describe_sessions(&snapshot, &entries, voice.host, first, &mut change);
        let objects = Vec::from_iter(change.objects.iter().map(|(id, it)| it.name(*id)));
        let body = (!change.records.is_empty()).then(|| fleet.stage(change, began)).transpose()?;
        // The key may have been rotated since it joined.
        let voice =
            Voice { fleet: voice.fleet.clone(), host: voice.host, key: self.signer(state)? };
        let changed = fleet.change(|now| {
            let is_swept = blobs.is_some() && now.blobs.sweeps != manifest.blobs.sweeps;
            let is_same = now.fleet == voice.fleet
                && now.roster.get(voice.host).is_some_and(|it| it.head.tree == there.head.tree);
            if !is_same || is_swept || began < now.fence {
                return false;
            }
            body.iter().for_each(|body| now.add(body, now.position + 1 - first));
            now.position += last + 1 - first;
            now.blobs.uploads += u64::from(blobs.is_some());
            let account =
                voice.account(now.roster_so_far(), &state.head, sealed_from, taken.directives);
            let member = &mut now.roster[voice.host];
            (member.keys, member.head, member.account) =
                (state.keys.clone(), state.head.clone(), account);
            member.mail.retain(|it| !taken.mail.contains(it));
            member.is_rolled_back = false;
            true
        })?;
        match &changed {
            Some(newer) => self.remember_blobs(newer, blobs.unwrap_or_default())?,
            None => {
                fleet.bucket.remove(objects.into_iter().chain(body.and_then(|it| it.name())))?
            }
        }
        Ok(changed)
    }
}

/// Adds what the catalogue says of each session that the entries are about.
fn describe_sessions(
    snapshot: &Snapshot,
    entries: &[Entry],
    host: usize,
    first_position: i64,
    change: &mut Index,
) {
    let numbers = HashSet::<u64>::from_iter(entries.iter().filter_map(|it| it.session));
    let logged = snapshot.logs.iter().flat_map(|it| &it.1).filter(|it| it.first_seq <= it.last_seq);
    let mut unsealed = BTreeMap::<&SessionId, i64>::new();
    for commit in logged {
        let first = unsealed.entry(&commit.session).or_insert(commit.first_seq);
        *first = commit.first_seq.min(*first);
    }
    for (id, session) in snapshot.state.sessions.iter().filter(|it| numbers.contains(&it.1.number))
    {
        let mut book = Session { first_position, bookmark: None, ..session.clone() };
        if let Some(first) = unsealed.get(id) {
            (book.last_seq, book.ended_at) = (first - 1, None);
        }
        change.record(id).books.push((host, book));
    }
}

impl Fleet {
    /// Uploads what the entries seal. Gives the new rows of `versions`.
    fn upload_rows(
        &self,
        snapshot: &Snapshot,
        entries: &[Entry],
        host: usize,
        began: i64,
        change: &mut Index,
    ) -> Result<Vec<Stored>> {
        let (state, mut due) = (&snapshot.state, HashSet::new());
        for Seal { session_id, first_seq, last_seq, tables, .. } in seals(entries) {
            let session = SessionId::from(&*session_id);
            let kept = tables
                .into_keys()
                .filter(|table| !state.has_removed_seal(table, &session, last_seq));
            due.extend(kept.map(|table| (session.clone(), first_seq, table)));
        }
        let sessions = HashSet::<SessionId>::from_iter(due.iter().map(|it| it.0.clone()));
        let is_due = |table: &str, part: &Part| {
            sessions.contains(&part.session)
                && due.contains(&(part.session.clone(), part.first_seq, table.to_owned()))
        };
        let having = snapshot
            .files
            .iter()
            .filter(|it| it.file.parts.iter().any(|part| is_due(&it.file.table, part)));
        let (having, mut versions, mut found) = (Vec::from_iter(having), Vec::new(), 0);
        for files in having.chunk_by(|a, b| partition(&a.file) == partition(&b.file)) {
            let shelf = Shelf { host, table: &files[0].file.table, date: files[0].date()?, began };
            for group in rewrite::groups(files.iter().copied(), |it| it.file.bytes) {
                let encoded = rewrite::recut(
                    &group,
                    |part| is_due(shelf.table, part),
                    objects::TARGET_BYTES,
                )?;
                found += encoded.iter().map(|it| it.parts.len()).sum::<usize>();
                versions.extend(
                    encoded
                        .iter()
                        .filter(|_| shelf.table == "versions")
                        .map(|it| Stored::in_memory(shelf.table, it)),
                );
                self.shelve(shelf, encoded, |_| 0, change)?;
            }
        }
        match found == due.len() {
            true => Ok(versions),
            false => Err(Error::Refused(format!(
                "some sealed rows are neither in this store nor in {}, so it uploads nothing; record into a new store",
                self.bucket.address
            ))),
        }
    }

    fn upload_ledger(&self, there: &Member, lines: Bytes) -> Result<()> {
        for start in (0..lines.len()).step_by(LEDGER_PIECE) {
            let piece = lines.slice(start..lines.len().min(start + LEDGER_PIECE));
            let start = there.head.bytes + start as u64;
            let name = format!(
                "{LEDGERS}/{}/{start:016x}-{:016x}",
                there.id(),
                start + piece.len() as u64
            );
            self.bucket.put(&name, piece)?;
        }
        Ok(())
    }

    /// Pieces can overlap, where an upload was begun again. Gives its name too.
    pub fn ledger(&self, member: &Member) -> Result<(Vec<u8>, std::path::PathBuf)> {
        let folder = format!("{LEDGERS}/{}", member.id());
        let span = |name: String| {
            let (start, end) = name.rsplit('/').next()?.split_once('-')?;
            Some((
                u64::from_str_radix(start, 16).ok()?,
                std::cmp::Reverse(u64::from_str_radix(end, 16).ok()?),
                name,
            ))
        };
        let mut pieces =
            Vec::from_iter(self.bucket.list(&folder)?.into_iter().filter_map(|it| span(it.name)));
        pieces.sort();
        let (mut chain, mut reached) = (Vec::new(), 0);
        for (start, end, name) in pieces {
            if start <= reached && reached < end.0 && reached < member.head.bytes {
                chain.push((name, reached - start));
                reached = end.0;
            }
        }
        let fetch = |(name, known): &(String, u64)| {
            let piece = self.bucket.get(name)?.filter(|it| it.len() as u64 > *known);
            piece
                .map(|it| it.slice(*known as usize..))
                .ok_or_else(|| self.damaged(name, "it is cut short"))
        };
        let mut whole = porthole_bucket::each(&chain, fetch)?.concat();
        if (whole.len() as u64) < member.head.bytes {
            let why = format!(
                "the ledger of the collector {} is missing from byte {} on",
                member.label(),
                whole.len()
            );
            return Err(self.damaged(&folder, why));
        }
        whole.truncate(member.head.bytes as usize);
        Ok((whole, self.path(&folder)))
    }
}
