//! That a bundle's rows are as they were sealed, and that none was left out.

use std::collections::BTreeMap;

use porthole_ledger::{Digest, History, Life};
use porthole_schema::SessionId;

use super::archive::Archive;
use super::{Manifest, Selection};
use crate::state::State;
use crate::verify::log::Ledger;
use crate::verify::rows::{Expected, first_hole};
use crate::verify::{conclude, counted, time_text};
use crate::{Blobs, DataFile, Session, Snapshot, Stored, Trusted, Verdict};

pub fn contents(
    archive: &Archive,
    manifest: &Manifest,
    trusted: &Trusted,
    verdict: &mut Verdict,
) -> Option<Snapshot> {
    let selection = &manifest.selection;
    if let Some(proof) = &manifest.fleet {
        return super::fleet::contents(archive, selection, proof, trusted, verdict);
    }
    let checkpoint = &archive.text("checkpoint").unwrap_or_default();
    let lines = &archive.bytes("ledger").unwrap_or_default()[..];
    let history =
        Ledger { keys: &manifest.keys, checkpoint, prefix: manifest.prefix.clone(), lines }
            .check(trusted, verdict)?;
    let drawn = drawn(
        population(&history, selection, verdict).into_keys().collect(),
        selection,
        manifest.salts.keys(),
        verdict,
    );
    let until = history.last_time().map(time_text);
    verdict
        .unproven
        .extend(until.map(|until| format!("anything after its checkpoint, of {until}")));
    let included = included(&history, &drawn);
    let (sessions, files) = rows(archive, "", &history, &included, &manifest.salts, verdict);
    let mut snapshot = Snapshot {
        is_foreign: true,
        ..Snapshot::of_files(State { sessions, ..State::default() }, files)
    };
    blobs(archive, &mut snapshot, verdict);
    conclude(&snapshot, included.into_values().collect(), trusted, verdict);
    Some(snapshot)
}

/// The sessions of one ledger that the selection takes in.
pub fn population<'a>(
    history: &'a History,
    selection: &Selection,
    verdict: &mut Verdict,
) -> BTreeMap<&'a str, &'a Life> {
    if selection.whole_range && history.start_of(selection.since) < history.first {
        verdict.fault("its ledger starts too late to show which sessions its range has");
    }
    let mut population = BTreeMap::new();
    for life in history.sessions.values() {
        match (life.id.as_deref(), selection.spans(life.started_at, life.ended_at)) {
            (Some(id), true) => drop(population.insert(id, life)),
            (None, true) if selection.whole_range => {
                verdict.fault(format!(
                    "the session that started at {} is in its range, and is left out",
                    time_text(life.started_at)
                ));
            }
            _ => {}
        }
    }
    population
}

/// Those whose rows must be there, in order. The bundle may have `claimed` no others.
pub fn drawn<'a, 'c>(
    population: Vec<&'a str>,
    selection: &Selection,
    claimed: impl Iterator<Item = &'c String>,
    verdict: &mut Verdict,
) -> Vec<&'a str> {
    let drawn = selection.draw(population.clone());
    for id in claimed.filter(|id| drawn.binary_search(&id.as_str()).is_err()) {
        verdict.fault(format!("session {id}: it is not one that the selection gives"));
    }
    verdict.proven.push(match selection.sample {
        Some(_) => format!(
            "it holds {selection}: {} of {}",
            drawn.len(),
            counted(population.len(), "session")
        ),
        None => format!("it holds {selection}: {} in all", drawn.len()),
    });
    if !selection.whole_range && !selection.labels.is_empty() {
        verdict.unproven.push(
            "that no other session has those labels: a bundle shows nothing of the others".into(),
        );
    }
    drawn
}

/// By their numbers.
pub fn included<'a>(history: &'a History, drawn: &[&str]) -> BTreeMap<u64, &'a Life> {
    let is_drawn =
        |it: &(&u64, &Life)| it.1.id.as_deref().is_some_and(|id| drawn.binary_search(&id).is_ok());
    history.sessions.iter().filter(is_drawn).map(|it| (*it.0, it.1)).collect()
}

/// Checks the tables in one folder against one ledger.
pub fn rows(
    archive: &Archive,
    folder: &str,
    history: &History,
    included: &BTreeMap<u64, &Life>,
    salts: &BTreeMap<String, Option<Digest>>,
    verdict: &mut Verdict,
) -> (BTreeMap<SessionId, Session>, Vec<Stored>) {
    let salt = |id: &str| *salts.get(id)?;
    let expected = Expected::new(included.values().copied(), history, salt, verdict);
    let files = archive.tables(folder);
    let described =
        |stored: &Stored, found: DataFile| Stored { file: found.into(), ..stored.clone() };
    let (files, lingering) = expected.check(&files, described, verdict);
    lingering.iter().for_each(|it| verdict.fault(it));
    verdict.unproven.extend(expected.lost());
    let mut sessions = BTreeMap::new();
    for (&number, life) in included {
        let id = life.id.as_deref().unwrap_or_default();
        let sealed = life.seals.iter().map(|seal| (seal.first_seq, seal.last_seq));
        if life.withheld > 0 {
            verdict.fault(format!(
                "session {id}: {} of the ledger's entries about it are left out",
                life.withheld
            ));
        } else if let Some((first, last)) =
            first_hole(sealed, life.rows_at_end).filter(|_| !life.erased)
        {
            verdict.fault(format!("session {id}, rows {first} to {last}: they are left out"));
        }
        let salt = salt(id).filter(|_| !life.erased);
        sessions.insert(
            SessionId::from(id),
            Session {
                number,
                salt,
                held: life.held,
                expired: life.expired.clone(),
                started_at: life.started_at,
                ended_at: life.ended_at,
                last_seq: life.seals.iter().map(|it| it.last_seq).max().unwrap_or(0),
                ..Session::default()
            },
        );
    }
    (sessions, files.into_iter().flatten().collect())
}

/// Gives the snapshot the bundle's objects, and checks them.
pub fn blobs(archive: &Archive, snapshot: &mut Snapshot, verdict: &mut Verdict) {
    match archive.packs() {
        Err(name) => verdict.fault(format!("{name} is not a pack of objects")),
        Ok(packs) => {
            let packed = packs.len();
            if packed > 0 {
                snapshot.blobs = Blobs::of_packs(packs);
            }
            if snapshot.check_blobs(verdict).len() < packed {
                verdict.fault("blobs/ has objects that no row names");
            }
        }
    }
}
