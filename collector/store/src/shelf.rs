//! The bulk of a large catalogue: its sessions, and each file's parts, in pages that are read only when needed.
//!
//! A [`State`] or a [`DataFile`] that still has pages is an outline. What it holds in memory is newer than they are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Bound;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use porthole_schema::SessionId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::file::Part;
use crate::state::State;
use crate::{DataFile, Error, Result, Session, frame};

const PER_PAGE: usize = if cfg!(test) { 2 } else { 256 };
/// So few parts take less room than a read is worth.
const PARTS_AT_HAND: usize = if cfg!(test) { 1 } else { 16 };

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// Its entries are in the order of their sessions.
    pub first: SessionId,
    /// Of its parts.
    rows: u64,
    /// From the start of the shelf.
    offset: u64,
    length: u32,
}

/// The pages of one generation of the catalogue.
pub struct Shelf {
    /// Each stands in for the one before.
    pub copies: Vec<(PathBuf, File)>,
    pub start: u64,
    pub stand_in: Box<dyn Fn(&Error) + Send + Sync>,
}

trait Entry: Serialize + DeserializeOwned {
    fn session(&self) -> &SessionId;
    fn rows(&self) -> u64;
}

impl Entry for Part {
    fn session(&self) -> &SessionId {
        &self.session
    }

    fn rows(&self) -> u64 {
        self.rows
    }
}

impl Entry for (SessionId, Session) {
    fn session(&self) -> &SessionId {
        &self.0
    }

    fn rows(&self) -> u64 {
        0
    }
}

fn rows_in(entries: &[impl Entry]) -> u64 {
    entries.iter().fold(0, |sum, it| sum.wrapping_add(it.rows()))
}

/// `verify` reads every page and a lookup goes by the outline, so the two must agree.
fn agree<T: Entry>(entries: &[T], page: &Page, next: Option<&Page>) -> bool {
    let ids = entries.iter().map(T::session).chain(next.map(|it| &it.first));
    entries.first().is_some_and(|it| *it.session() == page.first)
        && rows_in(entries) == page.rows
        && ids.is_sorted()
}

impl Shelf {
    fn read<T: Entry>(&self, pages: &[Page], index: usize) -> Result<Vec<T>> {
        let page = &pages[index];
        let (mut bytes, at) =
            (vec![0; page.length as usize], self.start.saturating_add(page.offset));
        let mut damage = None;
        for (path, file) in &self.copies {
            let payload =
                file.read_exact_at(&mut bytes, at).ok().and_then(|()| frame::read(&bytes));
            let entries = payload.and_then(|it| postcard::from_bytes::<Vec<T>>(it.0).ok());
            if let Some(entries) = entries.filter(|it| agree(it, page, pages.get(index + 1))) {
                damage.iter().for_each(&self.stand_in);
                return Ok(entries);
            }
            damage.get_or_insert_with(|| {
                Error::damaged(path, format!("its page at byte {at} is wrong"))
            });
        }
        Err(damage.unwrap_or_else(|| Error::Refused("the catalogue has gone".into())))
    }

    /// Unless the outline has it.
    pub fn session(&self, outline: &State, id: &str) -> Result<Option<Session>> {
        let before = outline.shelved.partition_point(|it| it.first.as_str() <= id);
        let Some(index) = before.checked_sub(1) else { return Ok(None) };
        let entries: Vec<(SessionId, Session)> = self.read(&outline.shelved, index)?;
        Ok(entries.into_iter().find(|it| it.0.as_str() == id).map(|it| it.1))
    }

    /// Gives every session once, in order, about a page at a time.
    fn each_session(
        &self,
        state: &State,
        mut take: impl FnMut(BTreeMap<SessionId, Session>),
    ) -> Result<()> {
        let mut from = Bound::Unbounded;
        for index in 0..state.shelved.len().max(1) {
            let entries = if state.shelved.is_empty() {
                Vec::new()
            } else {
                self.read(&state.shelved, index)?
            };
            let next = state.shelved.get(index + 1).map(|it| &it.first);
            let range = (from, next.map_or(Bound::Unbounded, Bound::Excluded));
            let newer = state.sessions.range::<SessionId, _>(range);
            let mut some = BTreeMap::from_iter(entries);
            some.extend(newer.map(|(id, it)| (id.clone(), it.clone())));
            take(some);
            from = next.map_or(from, Bound::Included);
        }
        Ok(())
    }

    pub fn sessions(&self, outline: &State) -> Result<BTreeMap<SessionId, Session>> {
        let mut all = Vec::new();
        self.each_session(outline, |some| all.extend(some))?;
        Ok(all.into_iter().collect())
    }

    /// With its parts. With `only`, those of other sessions may be unknown.
    pub fn file(&self, file: &Arc<DataFile>, only: Option<&[&str]>) -> Result<Arc<DataFile>> {
        if file.shelved.is_empty() {
            return Ok(file.clone());
        }
        let (mut whole, only) =
            (file.without_parts(), only.map(|ids| BTreeSet::from_iter(ids.iter().copied())));
        for (index, page) in file.shelved.iter().enumerate() {
            let next = file.shelved.get(index + 1).map(|it| it.first.as_str());
            let may_have = |ids: &BTreeSet<&str>| {
                let first = ids.range(page.first.as_str()..).next();
                first.is_some_and(|id| next.is_none_or(|next| *id <= next))
            };
            match only.as_ref().is_none_or(may_have) {
                true => whole.parts.extend(self.read::<Part>(&file.shelved, index)?),
                false => whole.pass_over(page.rows),
            }
        }
        Ok(whole.into())
    }

    /// Makes an outline whole.
    pub fn fill(&self, state: &mut State) -> Result<()> {
        if !state.shelved.is_empty() {
            state.sessions = self.sessions(state)?;
            state.shelved.clear();
        }
        state.files.values_mut().try_for_each(|it| self.file(it, None).map(|whole| *it = whole))
    }

    /// An outline of `state`, and the bytes of its new shelf.
    pub fn restack(&self, state: &State) -> Result<(State, Vec<u8>)> {
        let (mut outline, mut bytes) = (state.without_bulk(), Vec::new());
        if state.shelved.is_empty() && state.sessions.len() <= PER_PAGE {
            outline.sessions = state.sessions.clone();
        } else {
            let (mut waiting, pages) = (Vec::new(), &mut outline.shelved);
            let mut shelve = |some: &mut Vec<(SessionId, Session)>| {
                pages.extend(add(&mut bytes, some));
                some.clear();
            };
            self.each_session(state, |some| {
                for entry in some {
                    waiting.push(entry);
                    if waiting.len() == PER_PAGE {
                        shelve(&mut waiting);
                    }
                }
            })?;
            shelve(&mut waiting);
            // Committing and flushing then need no page.
            let logged = state.logs.values().flat_map(|it| &it.sessions);
            let busy = BTreeSet::from_iter(state.open.values().map(|it| &it.0).chain(logged));
            let copy = |id: &SessionId| Some((id.clone(), state.sessions.get(id)?.clone()));
            outline.sessions = busy.into_iter().filter_map(copy).collect();
        }
        for (path, file) in &state.files {
            let mut file = self.file(file, None)?;
            if file.parts.len() > PARTS_AT_HAND {
                let shelved =
                    file.parts.chunks(PER_PAGE).filter_map(|it| add(&mut bytes, it)).collect();
                file = DataFile { shelved, ..file.without_parts() }.into();
            }
            outline.files.insert(path.clone(), file);
        }
        Ok((outline, bytes))
    }
}

fn add<T: Entry>(shelf: &mut Vec<u8>, entries: &[T]) -> Option<Page> {
    let (first, offset) = (entries.first()?.session().clone(), shelf.len());
    frame::append(shelf, &postcard::to_stdvec(entries).expect("it is plain data"));
    Some(Page {
        first,
        rows: rows_in(entries),
        offset: offset as u64,
        length: (shelf.len() - offset) as u32,
    })
}
