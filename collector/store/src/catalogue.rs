//! The catalogue's file: a header, an outline of the [`State`], its [`Shelf`], and then a frame of [`Step`]s for each change.
//! Callers hold the store's lock.
//!
//! A copy is written once the original is durable. So a bad frame beyond the copy's end was never
//! acknowledged, and one before it is damage that the copy makes good.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Once};

use porthole_schema::SessionId;
use serde::Serialize;

use crate::error::{At, uncertain};
use crate::shelf::Shelf;
use crate::state::{State, Step};
use crate::{Error, Result, Store, frame};

pub const NAMES: [&str; 2] = ["catalogue", "catalogue.copy"];
const MAGIC: [u8; 8] = *b"PHCATLG1";
const HEADER: u64 = 16;
/// It is rewritten without its steps once they take this much, and more than the outline and a part of the shelf.
const REWRITE_AFTER: u64 = if cfg!(test) { 600 } else { 1 << 20 };

/// Every reader has to go through the steps.
const SHELF_PER_STEPS: u64 = 16;

/// The state as of the last look at the files.
#[derive(Default)]
pub struct Catalogue {
    pub state: State,
    /// Counts rewrites, after which an offset means something else.
    generation: u64,
    /// If so, its state has only the sessions that are open, in a log or recalled, and the parts of small files.
    is_outline: bool,
    outline_end: u64,
    state_end: u64,
    end: u64,
    /// Whether both files end just there. Only then is the state known to be durable.
    pub is_settled: bool,
    /// Why the state had to come from the copy.
    pub damage: Option<Error>,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::append(&mut bytes, &postcard::to_stdvec(value).expect("it is plain data"));
    bytes
}

/// Also gives its generation and length.
fn open(path: &Path) -> Result<(File, (u64, u64))> {
    let (mut file, mut header) = (File::open(path).at("open", path)?, [[0; 8]; 2]);
    if file.read_exact(header.as_flattened_mut()).is_err() || header[0] != MAGIC {
        return Err(Error::damaged(path, "its header is wrong"));
    }
    let length = file.metadata().at("read", path)?.len();
    Ok((file, (u64::from_le_bytes(header[1]), length)))
}

fn warn_of(warn: fn(&str), damage: &Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| warn(&format!("{damage}; its copy stands in for it")));
}

fn recall(shelf: &Shelf, outline: &mut State, id: &SessionId) -> Result<()> {
    let found = shelf.session(outline, id.as_str())?;
    outline.sessions.extend(found.map(|it| (id.clone(), it)));
    Ok(())
}

impl Store {
    /// For a process that looks again and again. Each look then reads only what the catalogue has gained.
    pub fn remembering(self) -> Self {
        Self { remembered: Some(Arc::default()), ..self }
    }

    /// For work that recalls each session that it needs, and reads no file's parts but from the shelf.
    pub(crate) fn in_outline(&self) -> Self {
        let outline = || Arc::new(Catalogue::outline().into());
        Self { remembered: Some(self.remembered.clone().unwrap_or_else(outline)), ..self.clone() }
    }

    /// The catalogue that `work` is given has yet to catch up.
    pub(crate) fn with_catalogue<T>(
        &self,
        work: impl FnOnce(&mut Catalogue) -> Result<T>,
    ) -> Result<T> {
        let swap = |other| match &self.remembered {
            Some(kept) => std::mem::replace(&mut *kept.lock().expect("no holder panics"), other),
            None => other,
        };
        let mut catalogue = swap(Catalogue::default());
        let done = work(&mut catalogue)?;
        swap(catalogue);
        Ok(done)
    }
}

impl Catalogue {
    pub fn create(store: &Store, state: State) -> Result<()> {
        Self { state, ..Self::default() }.rewrite(store)
    }

    pub fn read(store: &Store) -> Result<Self> {
        let mut catalogue = Self::default();
        catalogue.catch_up(store).map(|()| catalogue)
    }

    /// It has yet to catch up.
    pub fn outline() -> Self {
        Self { is_outline: true, ..Self::default() }
    }

    /// One of its kind that has read nothing.
    pub fn unread(&self) -> Self {
        Self { is_outline: self.is_outline, ..Self::default() }
    }

    /// It stays readable after the lock is given up.
    pub fn shelf(&self, store: &Store) -> Shelf {
        let copy = |name| {
            let path = store.root.join(name);
            let (file, (generation, _)) = open(&path).ok()?;
            (generation == self.generation).then_some((path, file))
        };
        let (copies, warn) = (NAMES.into_iter().filter_map(copy).collect(), store.warn);
        Shelf { copies, start: self.outline_end, stand_in: Box::new(move |it| warn_of(warn, it)) }
    }

    /// An outline must have a session before anything changes it.
    pub fn recall(&mut self, store: &Store, id: &SessionId) -> Result<()> {
        if self.state.lacks(id) { recall(&self.shelf(store), &mut self.state, id) } else { Ok(()) }
    }

    pub fn bytes(&self) -> u64 {
        self.end
    }

    /// Applies what others have added.
    pub fn catch_up(&mut self, store: &Store) -> Result<()> {
        let [path, copy_path] = NAMES.map(|name| store.root.join(name));
        if self.damage.is_some() {
            *self = self.unread();
        }
        let unread = self.read_more(&path);
        let (reached, of_copy) =
            ((self.generation, self.end), open(&copy_path).ok().map(|it| it.1));
        self.is_settled = matches!(unread, Ok(0)) && of_copy == Some(reached);
        let broken = |end| Error::damaged(&path, format!("it stops making sense at byte {end}"));
        if unread.is_err() || of_copy > Some(reached) {
            let mut copy = self.unread();
            let is_further = |copy: &Self| unread.is_err() || (copy.generation, copy.end) > reached;
            if copy.read_more(&copy_path).is_ok() && is_further(&copy) {
                let damage = unread.err().unwrap_or_else(|| broken(self.end));
                warn_of(store.warn, &damage);
                *self = Self { damage: Some(damage), ..copy };
                return Ok(());
            }
        }
        match unread? {
            1.. if of_copy.is_none_or(|copy| copy.0 != self.generation) => Err(broken(self.end)),
            _ => Ok(()),
        }
    }

    /// Gives how many bytes at the end are no whole frame.
    fn read_more(&mut self, path: &Path) -> Result<usize> {
        let (file, (generation, length)) = open(path)?;
        let bytes_at = |range: Range<u64>| {
            let mut bytes = vec![0; range.end.min(length).saturating_sub(range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).at("read", path).map(|()| bytes)
        };
        let shelf = |start| {
            let copies = vec![(path.to_owned(), file.try_clone().at("read", path)?)];
            Result::Ok(Shelf { copies, start, stand_in: Box::new(|_| {}) })
        };
        if generation != self.generation || length < self.end || self.state_end == 0 {
            *self = Self { generation, end: HEADER, ..self.unread() };
            // The first frame and the shelf were in place before the file had its name, so they cannot be torn.
            let wrong = || Error::damaged(path, "its first frame is wrong");
            let outline_end =
                HEADER + frame::length(&bytes_at(HEADER..HEADER + 4)?).ok_or_else(wrong)?;
            let bytes = bytes_at(HEADER..outline_end)?;
            let first = frame::read(&bytes).and_then(|it| postcard::from_bytes(it.0).ok());
            let (shelf_bytes, mut state): (u64, State) = first.ok_or_else(wrong)?;
            let state_end = outline_end.saturating_add(shelf_bytes);
            if state_end > length {
                return Err(Error::damaged(path, "it is cut short"));
            } else if !self.is_outline {
                shelf(outline_end)?.fill(&mut state)?;
            }
            (self.state, self.outline_end, self.state_end, self.end) =
                (state, outline_end, state_end, state_end);
        }
        let bytes = bytes_at(self.end..length)?;
        let mut unread = &bytes[..];
        while let Some((payload, rest)) = frame::read(unread) {
            let damaged = |error| Error::damaged(path, format!("at byte {}: {error}", self.end));
            let steps: Vec<Step> = postcard::from_bytes(payload).map_err(damaged)?;
            let mut started = Vec::new();
            for step in &steps {
                match (step, step.about()) {
                    (Step::Started { session, .. }, _) => started.push(session),
                    (_, Some(id)) if self.state.lacks(id) && !started.contains(&id) => {
                        recall(&shelf(self.outline_end)?, &mut self.state, id)?
                    }
                    _ => {}
                }
            }
            self.state.moves = Default::default();
            steps.into_iter().for_each(|step| self.state.apply(step));
            (self.end, unread) = (self.end + (unread.len() - rest.len()) as u64, rest);
        }
        Ok(unread.len())
    }

    /// Makes steps durable that the state already has. The catalogue was settled before them.
    pub fn append(&mut self, store: &Store, steps: &[Step]) -> Result<()> {
        let worth = self.outline_end + (self.state_end - self.outline_end) / SHELF_PER_STEPS;
        if self.end - self.state_end > REWRITE_AFTER.max(worth) {
            return self.rewrite(store);
        }
        let bytes = encode(&steps);
        let [original, copy] = NAMES.map(|name| store.root.join(name));
        let append = |path: &Path, is_copy: bool| {
            let file = File::options().write(true).open(path)?;
            let undo = |_: &_| drop(store.disk.resize(&file, self.end));
            store.disk.write(&file, self.end, &bytes).inspect_err(undo)?;
            // The original keeps a frame that may be on the disk, and the next change settles it.
            store.disk.sync(&file).map_err(uncertain).inspect_err(|error| {
                if is_copy {
                    undo(error)
                }
            })
        };
        append(&original, false).at("write", &original)?;
        // The change is made. The next one mends the copy, or fails.
        self.is_settled = append(&copy, true).is_ok();
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// Replaces both files by the state alone, which leaves no trace of what it has dropped.
    pub fn rewrite(&mut self, store: &Store) -> Result<()> {
        let generation = self.generation.wrapping_add(1);
        let (outline, mut bytes) = self.shelf(store).restack(&self.state)?;
        let head =
            [&MAGIC[..], &generation.to_le_bytes(), &encode(&(bytes.len() as u64, &outline))]
                .concat();
        bytes.splice(..0, head.iter().copied());
        store.replace(NAMES[0], &bytes)?;
        if self.is_outline {
            self.state = outline;
        }
        self.outline_end = head.len() as u64;
        (self.generation, self.end, self.state_end) =
            (generation, bytes.len() as u64, bytes.len() as u64);
        (self.damage, self.is_settled) = (None, store.replace(NAMES[1], &bytes).is_ok());
        Ok(())
    }

    /// As [`Self::rewrite`], and it is an error if the copy stays behind.
    pub fn rewrite_both(&mut self, store: &Store) -> Result<()> {
        self.rewrite(store)?;
        if !self.is_settled {
            let path = store.root.join(NAMES[0]);
            store.replace(NAMES[1], &std::fs::read(&path).at("read", &path)?)?;
            self.is_settled = true;
        }
        Ok(())
    }
}
