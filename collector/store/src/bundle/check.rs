//! That a bundle's rows are as they were sealed, and that none was left out.

use std::collections::BTreeMap;

use porthole_ledger::{History, Life};
use porthole_schema::SessionId;

use super::Manifest;
use super::archive::Archive;
use crate::state::State;
use crate::verify::log::Ledger;
use crate::verify::rows::{Expected, Found, first_hole};
use crate::verify::{conclude, counted, time_text};
use crate::{Blobs, Session, Snapshot, Stored, Trusted, Verdict};

pub fn contents(
    archive: &Archive,
    manifest: &Manifest,
    trusted: &Trusted,
    verdict: &mut Verdict,
) -> Option<Snapshot> {
    let checkpoint = &archive.text("checkpoint").unwrap_or_default();
    let lines = &archive.bytes("ledger").unwrap_or_default()[..];
    let history =
        Ledger { keys: &manifest.keys, checkpoint, prefix: manifest.prefix.clone(), lines }
            .check(trusted, verdict)?;
    let included = included(&history, manifest, verdict);

    let salt = |id: &str| *manifest.salts.get(id)?;
    let expected = Expected::new(included.values().copied(), &history, salt, verdict);
    let files = archive.tables();
    let found = expected.read(&files, verdict);
    expected.compare(found.iter().flatten(), verdict).iter().for_each(|it| verdict.fault(it));
    verdict.unproven.extend(expected.lost());
    let mut state = State::default();
    for (&number, life) in &included {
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
        state.sessions.insert(
            SessionId::from(id),
            Session {
                number,
                salt,
                held: life.held,
                expired: life.expired.clone(),
                ..Session::default()
            },
        );
    }
    let described = |(stored, found): (Stored, Option<Found>)| {
        Some(Stored { file: found?.file.into(), ..stored })
    };
    let mut snapshot =
        Snapshot::of_files(state, files.into_iter().zip(found).filter_map(described).collect());
    snapshot.is_foreign = true;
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
    conclude(&snapshot, included.into_values().collect(), trusted, verdict);
    Some(snapshot)
}

/// The sessions whose rows must be there, by their numbers.
fn included<'a>(
    history: &'a History,
    manifest: &Manifest,
    verdict: &mut Verdict,
) -> BTreeMap<u64, &'a Life> {
    let selection = &manifest.selection;
    if selection.whole_range && history.start_of(selection.since) < history.first {
        verdict.fault("its ledger starts too late to show which sessions its range has");
    }
    let mut population = BTreeMap::new();
    for (&number, life) in &history.sessions {
        match (life.id.as_deref(), selection.spans(life.started_at, life.ended_at)) {
            (Some(id), true) => drop(population.insert(id, (number, life))),
            (None, true) if selection.whole_range => {
                verdict.fault(format!(
                    "the session that started at {} is in its range, and is left out",
                    time_text(life.started_at)
                ));
            }
            _ => {}
        }
    }
    let drawn = selection.draw(population.keys().copied().collect());
    for id in manifest.salts.keys().filter(|id| drawn.binary_search(&id.as_str()).is_err()) {
        verdict.fault(format!("session {id}: it is not one that the selection gives"));
    }
    let until = history.last_time().map(time_text);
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
    verdict
        .unproven
        .extend(until.map(|until| format!("anything after its checkpoint, of {until}")));
    drawn.into_iter().map(|id| population[id]).collect()
}
