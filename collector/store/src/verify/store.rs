//! A whole store: its ledger, its rows, and that its catalogue and folders say the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Read};

use porthole_ledger::{History, Tree};
use porthole_schema::SessionId;
use walkdir::WalkDir;

use super::log::Ledger;
use super::rows::{Expected, first_hole};
use super::{Trusted, Verdict, counted};
use crate::catalogue::NAMES;
use crate::error::At;
use crate::state::{Head, State};
use crate::{
    DataFile, EARLY_ENTRIES, Error, LATER_ENTRIES, Result, Retention, Snapshot, Store, Stored,
};

impl Store {
    /// It writes nothing, so a backup can be checked and stay a backup.
    pub fn verify(&self, trusted: &Trusted) -> Result<Verdict> {
        self.offloaded()?.as_ref().unwrap_or(self).verify_some(trusted, false)
    }

    /// If it `has_offloaded`, rows that are absent are the bucket's to have.
    pub(crate) fn verify_some(&self, trusted: &Trusted, has_offloaded: bool) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        let checked = match self.fleet {
            Some(_) => self.check_fleet(trusted, &mut verdict),
            None => self.check(trusted, has_offloaded, &mut verdict),
        };
        match checked {
            Err(error @ Error::Damaged { .. }) => verdict.fault(error),
            other => other?,
        }
        Ok(verdict)
    }

    fn check(&self, trusted: &Trusted, has_offloaded: bool, verdict: &mut Verdict) -> Result<()> {
        if !self.exists()? {
            return super::nothing_in(&self.root.display(), trusted, verdict);
        }
        let _blobs = self.keep_blobs();
        let (mut snapshot, lock) = Snapshot::take(self)?;
        // A writer that has not finished may be in the middle of a change.
        let is_busy = !self.writers().is_empty();
        if is_busy {
            let why = "that nothing was left half done: a writer is at work, or died and has not been recovered yet";
            verdict.unproven.push(why.into());
        }
        self.check_folders(&snapshot, is_busy, verdict)?;
        if snapshot.catalogue_damage.is_none() {
            // Every page has been read. Those of each file are read again in its turn.
            let Snapshot { files, shelved, .. } = Snapshot::outline(self)?;
            snapshot = Snapshot { files, shelved, ..snapshot };
        }
        drop(lock);

        let state = &snapshot.state;
        let Some(history) = self.history(state, trusted, verdict)? else { return Ok(()) };
        let salt = |id: &str| state.sessions.get(id)?.salt;
        let mut expected = Expected::new(history.sessions.values(), &history, salt, verdict);
        expected.0.values_mut().for_each(|it| it.may_be_absent = has_offloaded);
        let is_true = |stored: &Stored, found| check_file(&snapshot, stored, &found, &history);
        let (checked, lingering) = expected.check(&snapshot.files, is_true, verdict);
        for lingering in lingering {
            if is_busy { verdict.unproven.push(lingering) } else { verdict.fault(lingering) }
        }
        expected.lost().for_each(|lost| verdict.fault(lost));
        checked.into_iter().flatten().filter_map(Result::err).for_each(|it| verdict.fault(it));
        check_sessions(&snapshot, &history, &expected, verdict);
        self.check_blobs(&snapshot, verdict);
        snapshot.check_baselines(verdict);
        super::conclude(&snapshot, Vec::from_iter(history.sessions.values()), trusted, verdict);
        Ok(())
    }

    /// What the ledger says, set beside the holds and the retention that the catalogue has.
    pub(crate) fn history(
        &self,
        state: &State,
        trusted: &Trusted,
        verdict: &mut Verdict,
    ) -> Result<Option<History>> {
        self.current_key(state).map(drop).unwrap_or_else(|why| verdict.fault(why));
        let (keys, Head { checkpoint, bytes, .. }, path) =
            (&state.keys, &state.head, self.root.join("ledger"));
        let file: Box<dyn Read> = match *bytes {
            0 => Box::new(std::io::empty()),
            bytes => {
                Box::new(File::open(&path).map_err(|why| Error::damaged(&path, why))?.take(bytes))
            }
        };
        let ledger =
            Ledger { keys, checkpoint, prefix: Tree::default(), lines: BufReader::new(file) };
        let Some(history) = ledger.check(trusted, verdict) else { return Ok(None) };
        let never_set = Retention::default().to_string();
        if history.retention().unwrap_or(&never_set) != state.retention.to_string() {
            verdict.fault(format!(
                "the catalogue's retention, {}, is not the one that was sealed",
                state.retention
            ));
        }
        for (&number, life) in &history.sessions {
            let id = life.id.as_deref().unwrap_or_default();
            let sealed =
                (number, life.held, life.erased, life.started_at, life.ended_at, &life.expired);
            let listed = state.sessions.get(id).map(|it| {
                (it.number, it.held, it.is_erased(), it.started_at, it.ended_at, &it.expired)
            });
            if life.withheld > 0 || listed != Some(sealed) {
                verdict
                    .fault(format!("session {id}: the catalogue and the ledger disagree about it"));
            }
        }
        Ok(Some(history))
    }

    /// The caller holds the lock that the snapshot was taken under.
    fn check_folders(
        &self,
        snapshot: &Snapshot,
        is_busy: bool,
        verdict: &mut Verdict,
    ) -> Result<()> {
        let state = &snapshot.state;
        let leaving = state.moves.retired.iter().filter(|_| is_busy);
        let known = snapshot.files.iter().map(|it| &it.file.path).chain(leaving);
        let known = BTreeSet::from_iter(known.map(|path| self.root.join(path)));
        let mut tables = Vec::new();
        for entry in WalkDir::new(self.root.join("tables")).follow_links(true) {
            match entry {
                Ok(entry) => {
                    tables.extend((!entry.file_type().is_dir()).then(|| entry.into_path()))
                }
                Err(error) if error.depth() == 0 && snapshot.files.is_empty() => {}
                Err(error) => verdict.fault(error),
            }
        }
        let in_progress = self.files_in("wal").chain(self.files_in("staging"));
        let unowned = in_progress.filter(|it| !is_busy && !it.ends_with("replacement"));
        let tables = tables.into_iter().chain(unowned);
        let is_ours = |path: &std::path::PathBuf| {
            EARLY_ENTRIES.iter().chain(&LATER_ENTRIES).any(|name| path.ends_with(name))
        };
        for added in tables
            .filter(|path| !known.contains(path))
            .chain(self.files_in("").filter(|it| !is_ours(it)))
        {
            verdict.fault(format!("{} was added: the store never wrote it", added.display()));
        }
        snapshot.catalogue_damage.iter().for_each(|damage| verdict.fault(damage));
        let reserve = self.root.join("reserve");
        let zeros = |file: &File| file.metadata().map(|it| io::repeat(0).take(it.len()));
        let differs = |file: File| Ok::<_, io::Error>(digest(zeros(&file)?)? != digest(file)?);
        if File::open(&reserve).and_then(differs).unwrap_or(false) {
            verdict.fault(Error::damaged(&reserve, "it should hold only zeros"));
        }
        if is_busy {
            return Ok(());
        }
        // Other readers of `tables/` would miss it.
        for stored in snapshot.files.iter().filter(|it| !it.path().exists() && it.open().is_ok()) {
            verdict.fault(stored.damaged("it was moved out of its folder"));
        }
        let [original, copy] = NAMES.map(|name| self.root.join(name));
        let of = |path| File::open(path).and_then(digest);
        if snapshot.catalogue_damage.is_none()
            && of(&copy).ok() != Some(of(&original).at("read", &original)?)
        {
            verdict.fault(Error::damaged(&copy, "it differs from the catalogue"));
        }
        let ledger = self.root.join("ledger");
        if ledger.metadata().is_ok_and(|it| it.len() > state.head.bytes) {
            verdict.fault(format!(
                "{} goes on past its signed end: it was added to, or the catalogue was rolled back",
                ledger.display()
            ));
        }
        Ok(())
    }
}

fn digest(bytes: impl Read) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(bytes)?.finalize())
}

/// Queries skip files and pages by what an index says, so a false one could hide true rows.
fn check_file(
    snapshot: &Snapshot,
    stored: &Stored,
    found: &DataFile,
    history: &History,
) -> Result<()> {
    let stored = snapshot.with_parts(stored, None)?;
    let listed = &stored.file;
    if !history.files.contains(&found.digest) {
        Err(stored.damaged("it is not a file that was sealed"))
    } else if (found.bytes, &found.sums, &found.parts, found.positions)
        != (listed.bytes, &listed.sums, &listed.parts, listed.positions)
        || !found.path.starts_with(&format!("tables/{}/", found.table))
    {
        Err(stored.damaged("it is not the file that the catalogue describes"))
    } else {
        Ok(())
    }
}

fn check_sessions(
    snapshot: &Snapshot,
    history: &History,
    expected: &Expected,
    verdict: &mut Verdict,
) {
    let state = &snapshot.state;
    let mut logged = BTreeMap::<&str, Vec<(i64, i64)>>::new();
    for (segment, commits) in &snapshot.logs {
        for commit in commits.iter().filter(|commit| commit.first_seq <= commit.last_seq) {
            segment.check(commit).unwrap_or_else(|why| verdict.fault(why));
            logged
                .entry(commit.session.as_str())
                .or_default()
                .push((commit.first_seq, commit.last_seq));
        }
    }
    let unsealed: i64 =
        logged.values().flatten().map(|(first, last)| last.saturating_sub(*first) + 1).sum();
    if unsealed > 0 {
        let sessions = counted(logged.len(), "session");
        verdict
            .unproven
            .push(format!("the newest {} of {sessions}: not sealed yet", counted(unsealed, "row")));
    }
    let mut totals = vec![(SessionId::STORE, state.last_action)];
    for life in history.sessions.values().filter(|life| !life.erased) {
        let id = life.id.as_deref().unwrap_or_default();
        totals.push((id, state.sessions.get(id).map_or(0, |it| it.last_seq).max(life.rows_at_end)));
    }
    for (id, total) in totals {
        let sealed = expected.0[id].seals.iter().map(|seal| (seal.first_seq, seal.last_seq));
        if let Some((first, last)) =
            first_hole(sealed.chain(logged.remove(id).unwrap_or_default()), total)
        {
            verdict.fault(format!(
                "session {id}, rows {first} to {last}: they are not in the store exactly once"
            ));
        }
    }
    let unknown =
        state.sessions.keys().map(SessionId::as_str).filter(|id| !expected.0.contains_key(id));
    for id in BTreeSet::from_iter(unknown.chain(logged.into_keys())) {
        verdict.fault(format!("session {id}: it has rows that the ledger does not allow"));
    }
}
