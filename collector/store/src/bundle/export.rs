//! Gathers a bundle. The export is sealed first, so the bundle's own ledger shows it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use porthole_ledger::{Body, Checkpoint, Entry, Kind, Seal, Tree};
use porthole_progress::{self as progress, Total};
use porthole_schema::{SessionId, tables};

use super::archive::Archive;
use super::{Bundle, FORMAT, Manifest, Selection, check};
use crate::error::At;
use crate::file::Part;
use crate::keeper::{Deed, seal_everything};
use crate::state::State;
use crate::transaction::Transaction;
use crate::{Error, Keeper, Result, Snapshot, Store, Trusted, Verdict, placing, rewrite};

/// A bundle shows at least this many entries, so that it can be set beside any recent checkpoint.
const RECENT_ENTRIES: u64 = if cfg!(test) { 2 } else { 4096 };

/// The sessions that a selection takes in, and those of them whose rows are exported.
struct Choice {
    population: BTreeSet<SessionId>,
    drawn: BTreeSet<SessionId>,
}

impl Choice {
    fn new(state: &State, selection: &Selection, among: Option<&BTreeSet<SessionId>>) -> Self {
        let fitting = state.sessions.iter().filter(|(id, session)| {
            among.is_none_or(|among| among.contains(*id))
                && selection.spans(session.started_at, session.ended_at)
        });
        let population = BTreeSet::from_iter(fitting.map(|it| it.0.clone()));
        let drawn = selection.draw(population.iter().map(SessionId::as_str).collect());
        Self { drawn: drawn.into_iter().map(SessionId::from).collect(), population }
    }
}

impl Keeper<'_> {
    /// `among` narrows the selection's range. `reaching` is a checkpoint that the bundle must be
    /// comparable with. `form` and `reason` are for the access log.
    pub fn export(
        &self,
        selection: Selection,
        among: Option<&BTreeSet<SessionId>>,
        reaching: Option<Checkpoint>,
        form: &str,
        reason: Option<&str>,
    ) -> Result<Bundle> {
        let store = self.store;
        let selection = Selection { whole_range: among.is_none(), ..selection };
        let (state, choice, signer, reading) = store.even_if_full(|lease, catalogue| {
            let reading = placing::keep_retired(store)?;
            loop {
                seal_everything(lease, catalogue)?;
                let mut transaction = Transaction::begin(store, catalogue)?;
                let state = transaction.state();
                let (choice, signer) =
                    (Choice::new(state, &selection, among), store.signer(state)?);
                let has_ended = |id: &SessionId| {
                    choice.drawn.contains(id) && state.sessions[id].ended_at.is_some()
                };
                if state.logged().any(|commit| has_ended(&commit.session)) {
                    continue;
                }
                // Its words name no session, since they go into later bundles too.
                let detail = Some(format!(
                    "{form} of {}",
                    Selection { labels: Vec::new(), ..selection.clone() }
                ));
                let targets =
                    choice.drawn.iter().map(Some).chain(choice.drawn.is_empty().then_some(None));
                let deeds = targets.map(|id| Deed {
                    detail: detail.clone(),
                    ..Deed::new(Kind::Note, "export", id)
                });
                self.record(lease, &mut transaction, reason, deeds.collect())?;
                transaction.commit()?;
                return Ok((catalogue.state.clone(), choice, signer, reading));
            }
        })?;

        let first = first_entry(store, &state, &selection, &choice)?
            .min(reaching.as_ref().map_or(u64::MAX, |it| it.size));
        let (prefix, ledger, actions) = disclose(store, &state, &choice, first)?;
        let salts =
            choice.drawn.iter().map(|id| (id.to_string(), state.sessions[id].salt)).collect();
        let (keys, checkpoint) = (state.keys.clone(), state.head.checkpoint.clone());
        let temporary = std::env::temp_dir();
        let mut archive = Archive::new().at("make a file in", &temporary)?;
        let mut add = |name: &str, bytes: &[u8]| {
            archive.add(name, bytes).at("gather the bundle in", &temporary)
        };
        add("ledger", ledger.as_bytes())?;
        add("checkpoint", checkpoint.as_bytes())?;
        add("public-key", format!("{}\n", store.current_key(&state)?).as_bytes())?;
        if selection.sample.is_some() {
            add("population.csv", population_list(&state, &choice).as_bytes())?;
        }
        let sealed = Snapshot::of_sealed(store, state, reading);
        for table in tables::ALL {
            let keep = |part: &Part| match part.session.as_str() {
                SessionId::STORE => actions.contains(&part.first_seq),
                id => choice.drawn.contains(id) && !sealed.state.has_removed(table.name, part),
            };
            let files = sealed
                .files(table, &|_| true)
                .into_iter()
                .filter(|it| it.file.parts.iter().any(keep));
            let groups = rewrite::groups(files, |stored| stored.file.bytes);
            let words = format!("gathering {}", table.name);
            let _stage = progress::stage(&words, Total::Count(groups.len() as u64));
            for (number, group) in groups.iter().enumerate() {
                progress::reach(number as u64);
                if let Some((_, encoded)) = rewrite::merge(group, keep)? {
                    add(&format!("tables/{}/{}.parquet", table.name, number + 1), &encoded.bytes)?;
                }
            }
        }

        let manifest =
            Manifest { format: FORMAT, keys, selection, prefix, salts, files: BTreeMap::new() };
        let (trusted, mut verdict) =
            (Trusted { checkpoint: reaching, ..Trusted::default() }, Verdict::default());
        match check::contents(&archive, &manifest, &trusted, &mut verdict) {
            Some(snapshot) if verdict.faults.is_empty() => {
                Ok(Bundle { archive, manifest, signer, snapshot, checkpoint })
            }
            _ => Err(Error::Refused(format!(
                "what would be exported does not verify:\n{}",
                verdict.faults.join("\n")
            ))),
        }
    }
}

fn entries(store: &Store, state: &State) -> Result<impl Iterator<Item = Result<Entry>>> {
    let path = store.root.join("ledger");
    let mut lines = BufReader::new(File::open(&path).at("open", &path)?.take(state.head.bytes));
    Ok((0..state.head.tree.size()).map(move |index| {
        let mut line = Vec::new();
        lines.read_until(b'\n', &mut line).at("read", &path)?;
        Entry::parse(&line)
            .map_err(|why| Error::damaged(&path, format!("its entry {index}: {why}")))
    }))
}

/// The entry from which the ledger shows all that the selection claims.
fn first_entry(
    store: &Store,
    state: &State,
    selection: &Selection,
    choice: &Choice,
) -> Result<u64> {
    let mut of_range = selection.whole_range.then_some(0);
    if selection.whole_range {
        for (index, entry) in (0..).zip(entries(store, state)?) {
            match entry? {
                entry if Some(entry.time) < selection.since => {
                    of_range = Some(entry.oldest_open.min(index))
                }
                _ => break,
            }
        }
    }
    let starts = choice.population.iter().map(|id| state.sessions[id].number);
    Ok(starts.chain(of_range).fold(state.head.tree.size().saturating_sub(RECENT_ENTRIES), u64::min))
}

/// The tree before `first`, the entries from there on, and the `seq` of each action that is shown.
fn disclose(
    store: &Store,
    state: &State,
    choice: &Choice,
    first: u64,
) -> Result<(Tree, String, HashSet<i64>)> {
    let numbers = |ids: &BTreeSet<SessionId>| {
        HashSet::<u64>::from_iter(ids.iter().map(|id| state.sessions[id].number))
    };
    let (population, drawn) = (numbers(&choice.population), numbers(&choice.drawn));
    let (mut prefix, mut lines, mut actions) = (Tree::default(), String::new(), HashSet::new());
    for entry in entries(store, state)? {
        let entry = entry?;
        let shown_for = if entry.kind == Kind::Start { &population } else { &drawn };
        if prefix.size() < first {
            prefix.push(&entry.leaf());
        } else if let (true, Body::Json(body)) =
            (entry.session.is_some_and(|it| shown_for.contains(&it)), &entry.body)
        {
            lines += &format!("{entry}\n");
            let seal = serde_json::from_str::<Seal>(body).ok();
            actions.extend(
                seal.filter(|seal| seal.session_id == SessionId::STORE).map(|seal| seal.first_seq),
            );
        } else {
            lines += &format!("{}\n", entry.withheld());
        }
    }
    Ok((prefix, lines, actions))
}

fn population_list(state: &State, choice: &Choice) -> String {
    let time = |time: i64| chrono::DateTime::from_timestamp_nanos(time).to_rfc3339();
    let line = |id: &SessionId| {
        let session = &state.sessions[id];
        let ended_at = session.ended_at.map(time).unwrap_or_default();
        format!("{id},{},{ended_at},{}\n", time(session.started_at), choice.drawn.contains(id))
    };
    format!(
        "session_id,started_at,ended_at,drawn\n{}",
        String::from_iter(choice.population.iter().map(line))
    )
}
