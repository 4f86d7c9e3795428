//! Gathers a bundle. The export is sealed first, so the bundle's own ledger shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use porthole_ledger::{Checkpoint, Entry, Kind};
use porthole_progress::{self as progress, Total};
use porthole_schema::{SessionId, tables};

use super::archive::Archive;
use super::disclosure::Disclosure;
use super::{Bundle, FORMAT, Manifest, Selection};
use crate::catalogue::Catalogue;
use crate::error::At;
use crate::file::Part;
use crate::keeper::{Deed, seal_everything};
use crate::state::State;
use crate::transaction::Transaction;
use crate::{Error, Keeper, Result, Snapshot, Store, Stored, Trusted, placing, rewrite};

/// The sessions that a selection takes in, and those of them whose rows are exported.
pub struct Choice {
    pub population: BTreeSet<SessionId>,
    pub drawn: BTreeSet<SessionId>,
}

impl Choice {
    pub fn new(state: &State, selection: &Selection, among: Option<&BTreeSet<SessionId>>) -> Self {
        let fitting = state.sessions.iter().filter(|(id, session)| {
            among.is_none_or(|among| among.contains(*id))
                && selection.spans(session.started_at, session.ended_at)
        });
        let population = BTreeSet::from_iter(fitting.map(|it| it.0.clone()));
        let drawn = selection.draw(population.iter().map(SessionId::as_str).collect());
        Self { drawn: drawn.into_iter().map(SessionId::from).collect(), population }
    }

    /// It has the population's sessions, and the parts of the drawn ones and of the access log.
    fn state(&self, store: &Store, catalogue: &mut Catalogue) -> Result<State> {
        self.population.iter().try_for_each(|id| catalogue.recall(store, id))?;
        let ids =
            Vec::from_iter(self.drawn.iter().map(SessionId::as_str).chain([SessionId::STORE]));
        let (shelf, mut state) = (catalogue.shelf(store), catalogue.state.clone());
        for file in state.files.values_mut() {
            *file = shelf.file(file, Some(&ids))?;
        }
        Ok(state)
    }

    /// For the access log. An export of nothing has a row too.
    pub fn targets(&self) -> impl Iterator<Item = Option<&SessionId>> {
        self.drawn.iter().map(Some).chain(self.drawn.is_empty().then_some(None))
    }
}

impl Deed {
    /// Its words name no session, since they go into later bundles too.
    pub(super) fn of_export(id: Option<&SessionId>, form: &str, selection: &Selection) -> Self {
        let detail =
            Some(format!("{form} of {}", Selection { labels: Vec::new(), ..selection.clone() }));
        Self { detail, ..Self::new(Kind::Note, "export", id) }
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
        if let Some(whole) = store.offloaded()? {
            let own = among.cloned().map_or_else(
                || Ok(store.snapshot()?.sessions()?.keys().cloned().collect()),
                Result::Ok,
            )?;
            return Keeper { store: &whole, actor: self.actor.clone() }.export(
                selection,
                Some(&own),
                reaching,
                form,
                reason,
            );
        }
        let selection = Selection { whole_range: among.is_none(), ..selection };
        if store.fleet.is_some() {
            return self.export_fleet(selection, among, reaching, form, reason);
        }
        let reader = if among.is_some() { &store.in_outline() } else { store };
        let (state, choice, signer, reading) = reader.even_if_full(|lease, catalogue| {
            let reading = placing::keep_retired(store)?;
            loop {
                seal_everything(lease, catalogue)?;
                let mut transaction = Transaction::begin(store, catalogue)?;
                among.into_iter().flatten().try_for_each(|id| transaction.recall(id))?;
                let state = transaction.state();
                let (choice, signer) =
                    (Choice::new(state, &selection, among), store.signer(state)?);
                let has_ended = |id: &SessionId| {
                    choice.drawn.contains(id) && state.sessions[id].ended_at.is_some()
                };
                if state.logged().any(|commit| has_ended(&commit.session)) {
                    continue;
                }
                let deeds = choice.targets().map(|id| Deed::of_export(id, form, &selection));
                self.record(lease, &mut transaction, reason, deeds.collect())?;
                let _lock = transaction.hold()?;
                transaction.commit()?;
                return Ok((choice.state(store, catalogue)?, choice, signer, reading));
            }
        })?;

        let Disclosure { prefix, lines: ledger, actions } =
            Disclosure::of(&state, &selection, &choice, reaching.as_ref(), false, || {
                entries(store, &state)
            })?;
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
        let keep = |table: &str, part: &Part| match part.session.as_str() {
            SessionId::STORE => actions.contains(&part.first_seq),
            id => choice.drawn.contains(id) && !sealed.state.has_removed(table, part),
        };
        gather(sealed.files.iter(), keep, "", &mut add)?;
        let manifest = Manifest {
            format: FORMAT,
            keys,
            selection,
            prefix,
            salts,
            files: BTreeMap::new(),
            fleet: None,
        };
        Bundle::checked(
            archive,
            manifest,
            signer,
            checkpoint,
            &Trusted { checkpoint: reaching, ..Trusted::default() },
        )
    }
}

/// Adds the parts to `keep`, merged into few files, to a folder's `tables/`.
pub fn gather<'a>(
    files: impl Iterator<Item = &'a Stored> + Clone,
    keep: impl Fn(&str, &Part) -> bool,
    folder: &str,
    add: &mut impl FnMut(&str, &[u8]) -> Result<()>,
) -> Result<()> {
    for table in tables::ALL.iter().map(|it| it.name) {
        let keep = |part: &Part| keep(table, part);
        let having =
            files.clone().filter(|it| it.file.table == table && it.file.parts.iter().any(keep));
        let groups = rewrite::groups(having, |stored| stored.file.bytes);
        let _stage =
            progress::stage(&format!("gathering {table}"), Total::Count(groups.len() as u64));
        for (number, group) in groups.iter().enumerate() {
            progress::reach(number as u64);
            if let Some((_, encoded)) = rewrite::merge(group, keep)? {
                add(&format!("{folder}tables/{table}/{}.parquet", number + 1), &encoded.bytes)?;
            }
        }
    }
    Ok(())
}

fn entries(store: &Store, state: &State) -> Result<impl Iterator<Item = Result<Entry>> + use<>> {
    let path = store.root.join("ledger");
    let mut lines = BufReader::new(File::open(&path).at("open", &path)?.take(state.head.bytes));
    Ok((0..state.head.tree.size()).map(move |index| {
        let mut line = Vec::new();
        lines.read_until(b'\n', &mut line).at("read", &path)?;
        Entry::parse(&line)
            .map_err(|why| Error::damaged(&path, format!("its entry {index}: {why}")))
    }))
}

pub fn population_list(state: &State, choice: &Choice) -> String {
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
