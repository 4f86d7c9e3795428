//! A bundle of a fleet: the roster, and a folder for each host with what a bundle of its own would have.

use std::collections::{BTreeMap, BTreeSet};

use porthole_ledger::{Checkpoint, Digest, History, Life, Tree};
use porthole_schema::{SessionId, now_ns};
use serde::{Deserialize, Serialize};

use super::archive::Archive;
use super::disclosure::Disclosure;
use super::export::{Choice, gather, population_list};
use super::{Bundle, FORMAT, Manifest, Selection, check};
use crate::error::At;
use crate::file::{Part, Shift};
use crate::fleet::verify::{Roll, entries_in};
use crate::fleet::{Decree, Member, Sight, Signed, shift_of};
use crate::keeper::Deed;
use crate::state::State;
use crate::verify::conclude;
use crate::{Blobs, DataFile, Keeper, Result, Snapshot, Stored, Trusted, Verdict};

#[derive(Serialize, Deserialize)]
pub struct FleetProof {
    name: String,
    /// When it was exported.
    at: i64,
    roster: Vec<Member>,
    /// For each host: the entries before those in the bundle, and the salts.
    books: Vec<(Tree, BTreeMap<String, Option<Digest>>)>,
    decrees: Vec<Signed<Decree>>,
}

fn folder(host: usize) -> String {
    format!("hosts/{}/", host + 1)
}

/// The sessions that one host's catalogue has.
fn state_of(sight: &Sight, host: usize) -> State {
    let books = sight.index.records.iter().filter_map(|(id, it)| {
        Some((id.clone(), it.books.iter().find(|it| it.0 == host)?.1.clone()))
    });
    State {
        sessions: books.collect(),
        head: sight.manifest.roster[host].head.clone(),
        ..State::default()
    }
}

impl Keeper<'_> {
    pub(super) fn export_fleet(
        &self,
        selection: Selection,
        among: Option<&BTreeSet<SessionId>>,
        reaching: Option<Checkpoint>,
        form: &str,
        reason: Option<&str>,
    ) -> Result<Bundle> {
        let store = self.store;
        store.create()?;
        let mut sight = store.sight(None)?;
        let mut logged = BTreeSet::new();
        let mut log = |sight: &Sight| {
            let choice = Choice::new(&sight.state(), &selection, among);
            let new = Vec::from_iter(choice.targets().filter(|it| logged.insert(it.cloned())));
            self.note_all(reason, || {
                new.iter().map(|id| Deed::of_export(*id, form, &selection)).collect()
            })
        };
        log(&sight)?;
        if let Err(why) = store.sync() {
            (store.warn)(&format!(
                "the export is logged only in {} so far: {why}",
                store.root.display()
            ));
        }
        sight = store.sight(None)?;
        // Sessions may have arrived meanwhile.
        log(&sight)?;
        let (whole, own, manifest) = (sight.state(), store.signing_state()?, &sight.manifest);
        let (choice, trusted) = (
            Choice::new(&whole, &selection, among),
            Trusted { checkpoint: reaching, ..Trusted::default() },
        );
        let roll = Roll { fleet: &manifest.fleet, roster: &manifest.roster, trusted: &trusted };
        let (temporary, files) = (std::env::temp_dir(), sight.files(false));
        let mut archive = Archive::new().at("make a file in", &temporary)?;
        let mut add = |name: &str, bytes: &[u8]| {
            archive.add(name, bytes).at("gather the bundle in", &temporary)
        };
        let mut books = Vec::new();
        for (host, member) in manifest.roster.iter().enumerate() {
            let (state, (ledger, path)) = (state_of(&sight, host), sight.fleet.ledger(member)?);
            let entries = || Ok(entries_in(&ledger[..], path.clone()));
            let shown = Disclosure::of(
                &state,
                &selection,
                &choice,
                roll.kept_of(member).as_ref(),
                true,
                entries,
            )?;
            add(&format!("{}ledger", folder(host)), shown.lines.as_bytes())?;
            add(&format!("{}checkpoint", folder(host)), member.head.checkpoint.as_bytes())?;
            let keep = |table: &str, part: &Part| match state.sessions.get(&part.session) {
                None => shown.actions.contains(&part.first_seq),
                Some(book) => {
                    let last_seq = if book.is_annex { i64::MAX } else { part.last_seq };
                    choice.drawn.contains(&part.session)
                        && !whole.has_removed_seal(table, &part.session, last_seq)
                }
            };
            let of_host = files.iter().filter(|it| sight.index.objects[&it.0].host == host);
            gather(of_host.map(|it| &it.1), keep, &folder(host), &mut add)?;
            let drawn = state.sessions.iter().filter(|it| choice.drawn.contains(it.0));
            books.push((shown.prefix, drawn.map(|(id, it)| (id.to_string(), it.salt)).collect()));
        }
        let signer = store.signer(&own)?;
        let notes = Vec::from_iter(manifest.roster.iter().map(|it| &*it.head.checkpoint));
        let checkpoint = Checkpoint::sign_together(&manifest.fleet, &notes, &signer);
        add("checkpoint", checkpoint.as_bytes())?;
        add("public-key", format!("{}\n", store.current_key(&own)?).as_bytes())?;
        if selection.sample.is_some() {
            add("population.csv", population_list(&whole, &choice).as_bytes())?;
        }
        let decrees =
            choice.drawn.iter().flat_map(|id| sight.index.records[id].decrees.clone()).collect();
        let proof = FleetProof {
            name: manifest.fleet.clone(),
            at: now_ns(),
            roster: manifest.roster.clone(),
            books,
            decrees,
        };
        let (prefix, salts, files) = Default::default();
        let manifest = Manifest {
            format: FORMAT,
            keys: own.keys,
            selection,
            prefix,
            salts,
            files,
            fleet: Some(proof),
        };
        let blobs = Some(Blobs::of_fleet(sight.fleet.clone()));
        Bundle::checked(archive, manifest, signer, checkpoint, &trusted)
            .map(|it| Bundle { blobs, ..it })
    }
}

fn shifted(stored: Stored, shift: impl Fn(&Part) -> Shift) -> Stored {
    let DataFile { table, path, bytes, digest, sums, parts, .. } = &*stored.file;
    let mut file = DataFile::known_as(table, path.clone(), *bytes, *digest);
    file.sums.clone_from(sums);
    parts.iter().for_each(|it| file.push(it.clone().shifted(shift(it))));
    Stored { file: file.into(), ..stored }
}

pub fn contents(
    archive: &Archive,
    selection: &Selection,
    proof: &FleetProof,
    trusted: &Trusted,
    verdict: &mut Verdict,
) -> Option<Snapshot> {
    if proof.books.len() != proof.roster.len() {
        verdict.fault("a collector of its roster is left out");
        return None;
    }
    let roll = Roll { fleet: &proof.name, roster: &proof.roster, trusted };
    roll.check(verdict);
    let decrees = roll.decrees(proof.decrees.iter(), verdict);
    let mut histories = Vec::<(usize, History)>::new();
    for (host, (member, (prefix, _))) in proof.roster.iter().zip(&proof.books).enumerate() {
        let (lines, mut own) = (
            archive.bytes(&format!("{}ledger", folder(host))).unwrap_or_default(),
            Verdict::default(),
        );
        let history = roll.history(host, prefix.clone(), &lines, &mut own);
        verdict.add_of(member, own);
        histories.push((host, history?));
        roll.settle(host, &mut histories[host].1, &decrees);
    }
    let mut population = BTreeMap::<&str, (usize, &Life)>::new();
    for (host, history) in &histories {
        let mut own = Verdict::default();
        let recorded =
            check::population(history, selection, &mut own).into_iter().filter(|it| !it.1.is_annex);
        recorded.for_each(|(id, life)| _ = population.entry(id).or_insert((*host, life)));
        verdict.add_of(&proof.roster[*host], own);
    }
    let claimed = proof.books.iter().flat_map(|it| it.1.keys());
    let drawn = check::drawn(population.keys().copied().collect(), selection, claimed, verdict);
    let (mut state, mut files, mut position) = (State::default(), Vec::new(), 0_i64);
    for ((host, history), (_, salts)) in histories.iter().zip(&proof.books) {
        let (included, mut own) = (check::included(history, &drawn), Verdict::default());
        let (sessions, found) =
            check::rows(archive, &folder(*host), history, &included, salts, &mut own);
        verdict.unproven.append(&mut own.unproven);
        verdict.add_of(&proof.roster[*host], own);
        let owner = |id: &SessionId| population.get(id.as_str()).map(|it| it.0);
        for (id, mut session) in sessions.into_iter().filter(|it| owner(&it.0) == Some(*host)) {
            session.number = population[id.as_str()].1.started_at as u64;
            state.sessions.insert(id, session);
        }
        let (base, last) = (position, found.iter().map(|it| it.file.positions.last).max());
        position = position.saturating_add(last.unwrap_or(0).max(0));
        files.extend(found.into_iter().map(|it| {
            shifted(it, |part| Shift { seq: shift_of(*host, owner(&part.session)), position: base })
        }));
    }
    let mut snapshot =
        Snapshot { is_foreign: true, is_merged: true, ..Snapshot::of_files(state, files) };
    check::blobs(archive, &mut snapshot, verdict);
    verdict.hosts = roll.downtime(
        &histories,
        &snapshot,
        (selection.since, selection.until.unwrap_or(i64::MAX).min(proof.at)),
    );
    verdict.unproven.push("anything after each collector's last entry".into());
    conclude(&snapshot, drawn.iter().map(|id| population[id].1).collect(), trusted, verdict);
    Some(snapshot)
}
