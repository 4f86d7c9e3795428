//! The store: write-ahead logs, one catalogue, sealed Parquet, and what can be done to them.
//!
//! - A row exists once its commit is in the catalogue, and never changes.
//! - It is either in a log segment, or in a Parquet file and under a seal in the ledger.
//! - Bytes are durable before the catalogue names them, and removed only after it has stopped.
//! - A writer holds a lock for as long as it lives. Whoever can take that lock finishes its work.
//!
//! `docs/store.md` and `docs/ledger.md` have the formats.

mod baselines;
mod blobs;
mod bundle;
mod catalogue;
mod disk;
mod error;
mod excerpt;
mod file;
mod fleet;
mod flush;
mod frame;
mod keeper;
mod keys;
mod lease;
mod lifetime;
mod parquet_io;
mod placing;
mod recovery;
mod reserve;
mod rewrite;
mod shared_writer;
mod shelf;
mod snapshot;
mod state;
mod tail;
#[cfg(test)]
mod tests;
mod transaction;
mod verify;
mod view;
mod wal;
mod writer;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

pub use baselines::StoredBaseline;
pub use blobs::{BlobWriter, Blobs, Entry, EntryKind, Tree};
pub use bundle::{Bundle, Sample, Selection};
pub use disk::make_parent;
use disk::{Disk, RealDisk};
use error::At;
pub use error::{Error, Result};
pub use excerpt::Reading;
pub use file::{Contents, DataFile, Positions, Stored};
pub use fleet::{Host, RuleFiles, SharedException};
pub use keeper::Keeper;
pub use lifetime::{Compaction, Erasure, Expiry, Retention};
pub use porthole_bucket::Address;
use porthole_schema::SessionId;
pub use recovery::REASON as RECORDER_STOPPED;
pub use shared_writer::{Scribe, SharedWriter};
pub use snapshot::Snapshot;
pub use state::{Bookmark, Milestone, Passing, Session};
pub use tail::{Front, Specimen, Tail};
pub use verify::{Roster, Trusted, Verdict};
pub use view::View;
pub use writer::Writer;

const FORMAT: u32 = 1;
const FORMAT_NAME: &str = "porthole-store";
/// What a store may hold while it is being made.
const EARLY_ENTRIES: [&str; 6] =
    ["lock", "format", "staging", "catalogue", "catalogue.copy", "lost+found"];
const LATER_ENTRIES: [&str; 9] = [
    baselines::FOLDER,
    blobs::FOLDER,
    fleet::FOLDER,
    "control",
    "ledger",
    "reserve",
    "retired",
    "tables",
    "wal",
];

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    keys: PathBuf,
    /// Told of what a user must know, and that stops nothing.
    warn: fn(&str),
    disk: Arc<dyn Disk>,
    view: View,
    fleet: Option<Arc<fleet::Fleet>>,
    /// If there is one, a host obeys nobody else.
    door: Option<porthole_ledger::PublicKey>,
    /// Where its readers find the rows that it has offloaded. `None` for a recorder, which never looks there.
    own_part: Option<Arc<OnceLock<Arc<fleet::Fleet>>>>,
    remembered: Option<Arc<Mutex<catalogue::Catalogue>>>,
}

impl Store {
    /// Touches nothing. A store is made by its first writer, and until then reads as empty.
    /// Its signing key is kept in the folder `keys`.
    pub fn at(root: PathBuf, keys: PathBuf, warn: fn(&str)) -> Self {
        Self {
            root,
            keys,
            warn,
            disk: Arc::new(RealDisk),
            view: View::default(),
            fleet: None,
            door: None,
            own_part: Some(Arc::default()),
            remembered: None,
        }
    }

    pub fn keys(&self) -> &Path {
        &self.keys
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether the store has been made. It is an error if the folder holds something else.
    pub fn exists(&self) -> Result<bool> {
        let names: Vec<_> = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            Err(error) if error.kind() == ErrorKind::NotADirectory => Err(self.not_a_store())?,
            entries => {
                entries.at("read", &self.root)?.flatten().map(|entry| entry.file_name()).collect()
            }
        };
        let path = self.root.join("format");
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let is_new =
                    names.iter().all(|name| EARLY_ENTRIES.iter().any(|early| name == early));
                if is_new { Ok(false) } else { Err(self.not_a_store()) }
            }
            bytes => {
                let bytes = bytes.at("read", &path)?;
                let text = String::from_utf8_lossy(&bytes);
                let named = text.trim_end().split_once(' ');
                match named.filter(|it| it.0 == FORMAT_NAME).map(|it| it.1.parse()) {
                    Some(Ok(FORMAT)) => Ok(true),
                    Some(Ok(found)) => {
                        Err(Error::Format { path: self.root.clone(), found, known: FORMAT })
                    }
                    _ => Err(self.not_a_store()),
                }
            }
        }
    }

    /// A new writer. It makes the store if need be, and first finishes what dead writers left.
    pub fn writer(&self) -> Result<Writer> {
        self.create()?;
        self.recover()?;
        Writer::open(lease::Lease::take(self)?)
    }

    /// Every row committed so far.
    pub fn snapshot(&self) -> Result<Snapshot> {
        if self.fleet.is_some() {
            return self.fleet_snapshot()?.through(&self.view);
        } else if let Some(whole) = self.offloaded()? {
            return whole.sync().and_then(|_| whole.snapshot());
        }
        if !self.exists()? {
            return Ok(Snapshot::default());
        }
        self.recover()?;
        let snapshot = if self.view.labels.is_empty() {
            Snapshot::outline(self)?
        } else {
            Snapshot::take(self)?.0
        };
        snapshot.through(&self.view)
    }

    /// Held while a command looks at the store and then adds what it lacks, so that two such
    /// commands do not add the same. Recording does not wait for it.
    pub fn take_turn(&self) -> Result<File> {
        self.create()?;
        take_lock(&self.root.join("format"), File::lock)
    }

    /// Where a running session takes orders.
    pub fn control_socket(&self, session: &SessionId) -> PathBuf {
        self.root.join("control").join(session.as_str())
    }

    /// Finishes what dead writers left, if the store can be written. The rows are all readable without that.
    pub fn recover(&self) -> Result<()> {
        match recovery::recover(self) {
            Err(error) if error.forbids_writing() => Ok(()),
            other => other,
        }
    }

    /// Makes the store, unless it is there.
    fn create(&self) -> Result<()> {
        if self.exists()? {
            return Ok(());
        }
        self.refuse_keys_inside()?;
        // The record holds command lines and paths, so it is its owner's alone.
        disk::make_folders(&self.root, fs::DirBuilder::new().mode(0o700)).at("make", &self.root)?;
        let _lock = self.lock()?;
        if !self.exists()? {
            catalogue::Catalogue::create(self, self.first_state()?)?;
            self.replace("format", format!("{FORMAT_NAME} {FORMAT}\n").as_bytes())?;
        }
        Ok(())
    }

    /// Puts a whole file in place, durably. The caller holds the lock.
    fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let (staged, path) = (self.root.join("staging/replacement"), self.root.join(name));
        self.write_durably(&staged, bytes)?;
        self.disk.rename(&staged, &path).at("replace", &path)?;
        self.disk.sync_folder(&self.root).map_err(error::uncertain).at("replace", &path)
    }

    /// The bytes are durable on return. The name is not.
    fn write_durably(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let file = self.disk.create(path).at("make", path)?;
        self.disk.write(&file, 0, bytes).and_then(|()| self.disk.sync(&file)).at("write", path)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.disk.remove(path).at("remove", path)
    }

    fn sync_folder(&self, folder: &Path) -> Result<()> {
        self.disk.sync_folder(folder).at("write", folder)
    }

    fn files_in(&self, folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
        fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten().map(|it| it.path())
    }

    fn lock(&self) -> Result<File> {
        self.lock_with(File::lock)
    }

    fn lock_with(&self, how: fn(&File) -> std::io::Result<()>) -> Result<File> {
        let path = self.root.join("lock");
        if !path.exists() {
            self.disk.create(&path).at("make", &path)?;
        }
        take_lock(&path, how)
    }

    fn not_a_store(&self) -> Error {
        if ["ledger", "catalogue.copy"].iter().all(|name| self.root.join(name).is_file()) {
            return Error::damaged(
                &self.root.join("format"),
                format!("it should say `{FORMAT_NAME} {FORMAT}`"),
            );
        }
        Error::NotAStore(self.root.clone())
    }
}

fn take_lock(path: &Path, how: fn(&File) -> std::io::Result<()>) -> Result<File> {
    File::open(path).and_then(|file| how(&file).map(|()| file)).at("lock", path)
}
