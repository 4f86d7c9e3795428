//! The rows of a store, or of a bundle, at one moment.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use porthole_schema::{SessionId, Table};

use crate::catalogue::Catalogue;
use crate::excerpt::{Choice, Excerpt, Reading};
use crate::file::{Part, Place, Positions};
use crate::fleet::{Fleet, Manifest};
use crate::shelf::Shelf;
use crate::state::{Commit, State};
use crate::wal::Segment;
use crate::{Blobs, Error, Result, Session, Store, Stored, View, placing};

/// Where a method takes `wanted`, it leaves out what has rows of no wanted session. Others' rows
/// may remain.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Without its files and logs.
    pub(crate) state: Arc<State>,
    pub(crate) files: Vec<Stored>,
    pub(crate) logs: Vec<(Arc<Segment>, Vec<Commit>)>,
    pub(crate) catalogue_damage: Option<Arc<Error>>,
    /// Whether anybody may have written its files. Their rows are checked, and their indexes are not.
    pub is_foreign: bool,
    /// Whether it has several hosts' rows. If so, they are read only through [`Self::readings`] and [`Self::scan`].
    pub is_merged: bool,
    pub(crate) fleet: Option<(Arc<Fleet>, Arc<Manifest>)>,
    pub blobs: Blobs,
    /// `None` for a bundle.
    pub(crate) root: Option<PathBuf>,
    pub(crate) view: View,
    pub(crate) reading: Option<Arc<File>>,
    /// If its state and its files are outlines.
    pub(crate) shelved: Option<Arc<Shelved>>,
}

pub(crate) struct Shelved {
    shelf: Shelf,
    sessions: OnceLock<BTreeMap<SessionId, Session>>,
}

impl Snapshot {
    /// It is whole. Also gives the store's lock, so that the caller can look at the store as it was then.
    pub(crate) fn take(store: &Store) -> Result<(Self, File)> {
        let reading = placing::keep_retired(store)?;
        let lock = store.lock_with(File::lock_shared)?;
        let (state, damage) = store.with_catalogue(|catalogue| {
            catalogue.catch_up(store)?;
            if store.remembered.is_some() && catalogue.damage.is_none() {
                return Ok((catalogue.state.clone(), None));
            }
            let Catalogue { state, damage, .. } = std::mem::take(catalogue);
            Ok((state, damage))
        })?;
        let catalogue_damage = damage.map(Arc::new);
        Ok((Self { catalogue_damage, ..Self::of_state(store, state, reading)? }, lock))
    }

    /// It reads the rest of the catalogue as that is needed.
    pub(crate) fn outline(store: &Store) -> Result<Self> {
        let reading = placing::keep_retired(store)?;
        let (_lock, mut catalogue) = (store.lock_with(File::lock_shared)?, Catalogue::outline());
        catalogue.catch_up(store)?;
        let (shelf, mut state) = (catalogue.shelf(store), catalogue.state);
        // Any session and any part may tell of rows that must not be shown.
        if state.tombstones > state.tombstones_purged {
            shelf.fill(&mut state)?;
        }
        let shelved = Some(Arc::new(Shelved { shelf, sessions: OnceLock::new() }));
        Ok(Self { shelved, ..Self::of_state(store, state, reading)? })
    }

    /// The caller holds the lock.
    fn of_state(store: &Store, mut state: State, reading: File) -> Result<Self> {
        let logs = std::mem::take(&mut state.logs).into_iter();
        let logs = logs.map(|(id, log)| Ok((Arc::new(Segment::open(store, &id)?), log.commits)));
        Ok(Self { logs: logs.collect::<Result<_>>()?, ..Self::of_sealed(store, state, reading) })
    }

    /// `reading` was taken before the state was read.
    pub(crate) fn of_sealed(store: &Store, mut state: State, reading: File) -> Self {
        let place = Place::Store(Arc::new(store.clone()));
        let files = std::mem::take(&mut state.files).into_values();
        let files = files.map(|file| Stored { file, place: place.clone() }).collect();
        Self {
            root: Some(store.root.clone()),
            blobs: Blobs::of_store(&store.root),
            reading: Some(Arc::new(reading)),
            ..Self::of_files(state, files)
        }
    }

    pub(crate) fn of_files(state: State, files: Vec<Stored>) -> Self {
        Self { state: Arc::new(state), files, ..Self::default() }
    }

    /// The erased ones too.
    pub fn sessions(&self) -> Result<&BTreeMap<SessionId, Session>> {
        let Some(Shelved { shelf, sessions }) =
            self.shelved.as_deref().filter(|_| !self.state.shelved.is_empty())
        else {
            return Ok(&self.state.sessions);
        };
        match sessions.get() {
            Some(all) => Ok(all),
            None => shelf.sessions(&self.state).map(|all| sessions.get_or_init(|| all)),
        }
    }

    /// It may be erased.
    pub fn session(&self, id: &str) -> Result<Option<Session>> {
        let all = self.shelved.as_ref().and_then(|it| it.sessions.get());
        match (all.unwrap_or(&self.state.sessions).get(id), &self.shelved) {
            (None, Some(shelved)) => shelved.shelf.session(&self.state, id),
            (found, _) => Ok(found.cloned()),
        }
    }

    /// With `only`, the parts of other sessions may be unknown.
    pub(crate) fn with_parts(&self, stored: &Stored, only: Option<&[&str]>) -> Result<Stored> {
        let Some(shelved) = &self.shelved else { return Ok(stored.clone()) };
        Ok(Stored { file: shelved.shelf.file(&stored.file, only)?, place: stored.place.clone() })
    }

    /// Those files that have rows of these sessions.
    pub fn files_among(&self, table: Option<&Table>, sessions: &[&str]) -> Result<Vec<Stored>> {
        let (wanted, mut files) =
            (HashSet::<&str>::from_iter(sessions.iter().copied()), Vec::new());
        for stored in
            self.files.iter().filter(|it| table.is_none_or(|table| it.file.table == table.name))
        {
            let stored = self.with_parts(stored, Some(sessions))?;
            files.extend(stored.file.may_have(|id| wanted.contains(id)).then_some(stored));
        }
        Ok(files)
    }

    /// When the ledger was last signed.
    pub fn signed_at(&self) -> Option<i64> {
        self.state.signed_at
    }

    /// Without the files and commits that have no row of these sessions.
    pub fn among(&self, sessions: &[&str]) -> Result<Self> {
        let mut rest = Self { files: self.files_among(None, sessions)?, ..self.clone() };
        rest.logs
            .iter_mut()
            .for_each(|(_, commits)| commits.retain(|it| sessions.contains(&it.session.as_str())));
        Ok(rest)
    }

    /// Without the files and commits that end before this position.
    pub fn since(&self, position: i64) -> Self {
        let mut rest = self.clone();
        rest.files.retain(|stored| stored.file.positions.last >= position);
        rest.logs.iter_mut().for_each(|(_, commits)| commits.retain(|it| it.position >= position));
        rest
    }

    /// The same snapshot but for one file, if it has that file.
    pub fn without(&self, path: &Path) -> Option<Self> {
        let mut rest = self.clone();
        rest.files.retain(|stored| stored.path() != path);
        (rest.files.len() < self.files.len()).then_some(rest)
    }

    /// Without the files and commits that have no row of this session past `seq`.
    pub fn after(&self, session: &SessionId, seq: i64) -> Result<Self> {
        let mut rest = self.among(&[session.as_str()])?;
        let is_later = |part: &Part| part.session == *session && part.last_seq > seq;
        rest.files.retain(|stored| stored.file.parts.iter().any(is_later));
        rest.logs.iter_mut().for_each(|(_, commits)| commits.retain(|it| it.last_seq > seq));
        Ok(rest)
    }

    /// Rows that an unfinished erasure has left in a table: each session, and the `seq` they reach to.
    pub fn lingering(&self, table: &Table) -> BTreeMap<&str, i64> {
        let is_unfinished = self.state.tombstones > self.state.tombstones_purged;
        let files = self
            .files
            .iter()
            .take_while(|_| is_unfinished)
            .filter(|it| it.file.table == table.name);
        let mut reach = BTreeMap::new();
        for part in
            files.flat_map(|it| &it.file.parts).filter(|it| self.state.has_removed(table.name, it))
        {
            let last = reach.entry(part.session.as_str()).or_insert(0);
            *last = part.last_seq.max(*last);
        }
        reach
    }

    /// The Parquet files of a table.
    pub fn files(&self, table: &Table, wanted: &dyn Fn(&str) -> bool) -> Vec<&Stored> {
        let is_wanted =
            |Stored { file, .. }: &&Stored| file.table == table.name && file.may_have(wanted);
        self.files.iter().filter(is_wanted).collect()
    }

    /// The rows of a table that are not yet in Parquet.
    pub fn logged(&self, table: &Table, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for (segment, commits) in &self.logs {
            for commit in commits.iter().filter(|commit| wanted(commit.session.as_str())) {
                batches.extend(segment.read(commit, table)?);
            }
        }
        Ok(batches)
    }

    /// With `only`, the choice wants no other table.
    pub(crate) fn excerpt(&self, only: Option<&Table>, choice: &mut Choice) -> Result<Excerpt> {
        let mut excerpt = Excerpt::default();
        excerpt.reading.clone_from(&self.reading);
        for (segment, commits) in &self.logs {
            excerpt.add_log(choice, commits, || Ok(segment.clone()))?;
        }
        for stored in
            self.files.iter().filter(|it| only.is_none_or(|table| it.file.table == table.name))
        {
            if stored.file.positions.meets(choice.positions) {
                let stored = self.with_parts(stored, None)?;
                excerpt.add_file(&self.state, choice, &stored.file, || stored.clone());
            }
        }
        Ok(excerpt)
    }

    /// A table's rows from both places, of only the wanted sessions. Any column but `columns` may be NULL.
    pub fn scan(
        &self,
        table: &Table,
        wanted: &dyn Fn(&str) -> bool,
        columns: &[&str],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let (excerpt, columns) = self.chosen(table, wanted, columns)?;
        let hides = self.view.metadata_only;
        let batches = excerpt.read(Some(columns), None);
        Ok(batches.map(move |read| {
            read.map(|(table, it)| if hides { table.without_content(&it) } else { it })
        }))
    }

    /// [`Self::scan`], a file at a time, for a snapshot that has no logs.
    pub fn readings(
        &self,
        table: &Table,
        wanted: &dyn Fn(&str) -> bool,
        columns: &[&str],
    ) -> Result<Vec<Reading>> {
        let (excerpt, columns) = self.chosen(table, wanted, columns)?;
        Ok(excerpt.readings(&columns, self.view.metadata_only))
    }

    fn chosen(
        &self,
        table: &Table,
        wanted: &dyn Fn(&str) -> bool,
        columns: &[&str],
    ) -> Result<(Excerpt, Vec<String>)> {
        let is_shown =
            |id: &SessionId| self.view.labels.is_empty() || self.state.sessions.contains_key(id);
        let wants = &mut |name: &str, part: &Part| {
            name == table.name && wanted(part.session.as_str()) && is_shown(&part.session)
        };
        let deciding =
            if self.view.metadata_only { &["title", "quotes_content", "action"][..] } else { &[] };
        let excerpt =
            self.excerpt(Some(table), &mut Choice { positions: Positions::ALL, wants })?;
        Ok((excerpt, columns.iter().chain(deciding).map(|it| it.to_string()).collect()))
    }

    /// [`Self::scan`], for a reader with no query engine.
    pub fn read(
        &self,
        table: &Table,
        wanted: &dyn Fn(&str) -> bool,
        columns: &[&str],
        mut take: impl FnMut(&RecordBatch),
    ) -> Result<()> {
        self.scan(table, wanted, columns)?.try_for_each(|batch| batch.map(|it| take(&it)))
    }
}
