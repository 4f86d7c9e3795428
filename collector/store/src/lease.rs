//! The lock that shows a writer to be alive, and the files that it has not yet committed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::NaiveDate;
use porthole_schema::{SessionId, Table};

use crate::catalogue::Catalogue;
use crate::error::At;
use crate::parquet_io::Encoded;
use crate::transaction::Transaction;
use crate::{DataFile, Result, Store};

/// One that is dropped without [`Self::give_up`] is finished by the next command, as after a crash.
pub struct Lease {
    pub store: Store,
    pub id: String,
    made: AtomicU64,
    alive: File,
}

/// A file in `staging/`. It is removed when dropped, unless a commit may have named it.
pub struct Staged {
    store: Store,
    pub file: DataFile,
    pub is_named: bool,
}

/// Whether a writer made a log segment or a staged file.
pub fn is_of(writer: &str, path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.and_then(|name| name.split_once('-')).is_some_and(|(id, _)| id == writer)
}

impl Store {
    pub(crate) fn writer_lock(&self, writer: &str) -> PathBuf {
        self.root.join(format!("wal/{writer}.lock"))
    }

    /// The request is the length of its lock's file, which takes no room on a full disk.
    pub(crate) fn ask_to_flush(&self, writer: &str) {
        let _ =
            File::options().write(true).open(self.writer_lock(writer)).and_then(|it| it.set_len(1));
    }

    /// Every writer that has not finished, living or dead. One whose lock was removed has its log.
    pub(crate) fn writers(&self) -> BTreeSet<String> {
        let id = |path: PathBuf| {
            let name = path.file_name()?.to_str()?;
            Some(
                name.strip_suffix(".lock")
                    .or(name.strip_suffix(".wal"))?
                    .split('-')
                    .next()?
                    .to_owned(),
            )
        };
        self.files_in("wal").filter_map(id).collect()
    }

    /// Locks on all its files, if it is dead. The caller holds the store's lock.
    pub(crate) fn take_over(&self, writer: &str) -> Option<Vec<File>> {
        let own = self
            .files_in("wal")
            .filter(|path| is_of(writer, path))
            .chain([self.writer_lock(writer)]);
        let lock = |path: PathBuf| match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(file.ok().filter(|file| file.try_lock().is_ok())),
        };
        own.filter_map(lock).collect()
    }

    /// Where the file at `path` is kept before or after its time in `tables/`.
    pub(crate) fn aside(&self, folder: &str, path: &str) -> PathBuf {
        self.root.join(folder).join(Path::new(path).file_name().unwrap_or_default())
    }
}

impl Lease {
    pub fn take(store: &Store) -> Result<Self> {
        let id = SessionId::random().at("name a writer for", &store.root)?.to_string();
        // So that nobody finds the file before it is locked, and takes its writer for dead.
        let _lock = store.lock()?;
        let path = store.writer_lock(&id);
        let alive = store.disk.create(&path).and_then(|file| file.lock().map(|()| file));
        let alive = alive.at("make", &path)?;
        store.sync_folder(&store.root.join("wal"))?;
        Ok(Self { store: store.clone(), id, made: AtomicU64::new(0), alive })
    }

    /// Whether somebody has asked since the last call.
    pub fn is_asked_to_flush(&self) -> bool {
        self.alive.metadata().is_ok_and(|it| it.len() > 0) && self.alive.set_len(0).is_ok()
    }

    /// A number for a file's name.
    pub fn next_number(&self) -> u64 {
        self.made.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn stage(&self, table: &Table, date: NaiveDate, encoded: Encoded) -> Result<Staged> {
        let (name, number) = (table.name, self.next_number());
        let path = format!("tables/{name}/date={date}/{}-{number}.parquet", self.id);
        let file = DataFile::new(name, path, &encoded.bytes, encoded.parts);
        let staged = Staged { store: self.store.clone(), file, is_named: false };
        self.store
            .write_durably(&self.store.aside("staging", &staged.file.path), &encoded.bytes)?;
        Ok(staged)
    }

    /// If anything is left to do, the lock's file stays, and recovery does it.
    pub fn give_up(&self, catalogue: &mut Catalogue) -> Result<()> {
        let transaction = Transaction::begin(&self.store, catalogue)?;
        let state = transaction.state();
        let mut writers =
            state.open.values().map(|it| &it.1).chain(state.logs.keys().map(|it| &it.writer));
        if writers.any(|writer| *writer == self.id) {
            return Ok(());
        }
        // What it removed must not come back once nothing says whose it was.
        for folder in ["staging", "wal"] {
            self.store.sync_folder(&self.store.root.join(folder))?;
        }
        self.store.remove(&self.store.writer_lock(&self.id))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.is_named {
            let _ = self.store.remove(&self.store.aside("staging", &self.file.path));
        }
    }
}
