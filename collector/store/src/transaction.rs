//! One change to the store, under its lock: steps, ledger entries and files, all or none.

use std::fs::File;

use porthole_ledger::{Body, Checkpoint, Entry, FileDigests, Kind, SecretKey, Tree};
use porthole_schema::{SessionId, now_ns};

use crate::catalogue::Catalogue;
use crate::error::At;
use crate::lease::Staged;
use crate::state::{Head, State, Step};
use crate::{Result, Store, placing};

pub struct Transaction<'a> {
    pub store: &'a Store,
    /// Partitions and ranges rest on this, so it holds still when the clock steps back.
    pub now: i64,
    /// Set it to sign with another key than the current one.
    pub signer: Option<SecretKey>,
    catalogue: &'a mut Catalogue,
    steps: Vec<Step>,
    tree: Tree,
    lines: String,
    /// Where the ledger ended, while entries after that are written and not committed.
    ledger_start: Option<u64>,
    staged: Vec<Staged>,
    lock: File,
}

impl<'a> Transaction<'a> {
    /// Finishes the last change first.
    pub fn begin(store: &'a Store, catalogue: &'a mut Catalogue) -> Result<Self> {
        let lock = store.lock()?;
        catalogue.catch_up(store)?;
        if !catalogue.is_settled {
            catalogue.rewrite_both(store)?;
        }
        placing::finish(store, &mut catalogue.state.moves)?;
        Ok(Self {
            store,
            now: now_ns().max(catalogue.state.last_time),
            signer: None,
            tree: catalogue.state.head.tree.clone(),
            catalogue,
            steps: Vec::new(),
            lines: String::new(),
            ledger_start: None,
            staged: Vec::new(),
            lock,
        })
    }

    /// Keeps the store locked after the commit, until it is dropped.
    pub fn hold(&self) -> Result<File> {
        self.lock.try_clone().at("lock", &self.store.root)
    }

    /// With the steps so far.
    pub fn state(&self) -> &State {
        &self.catalogue.state
    }

    /// Makes sure that the state has this session, if there is one.
    pub fn recall(&mut self, id: &SessionId) -> Result<()> {
        self.catalogue.recall(self.store, id)
    }

    pub fn apply(&mut self, step: Step) {
        self.catalogue.state.apply(step.clone());
        self.steps.push(step);
    }

    /// The index that the next entry will have.
    pub fn next_entry(&self) -> u64 {
        self.tree.size()
    }

    pub fn enter(&mut self, kind: Kind, session: Option<u64>, body: Body) {
        let oldest_open = self.state().open.keys().next().copied().unwrap_or(self.next_entry() + 1);
        let entry = Entry { kind, session, time: self.now, oldest_open, body };
        self.tree.push(&entry.leaf());
        self.lines += &format!("{entry}\n");
    }

    pub fn add(&mut self, staged: Staged) {
        self.apply(Step::Added(staged.file.clone()));
        self.staged.push(staged);
    }

    /// Leaves no trace in the catalogue of what the state no longer has. It comes before any step.
    pub fn rewrite_catalogue(&mut self) -> Result<()> {
        self.catalogue.rewrite_both(self.store)
    }

    pub fn commit(mut self) -> Result<()> {
        if !self.staged.is_empty() {
            let blake3 = self.staged.iter().map(|staged| staged.file.digest).collect();
            self.enter(Kind::Files, None, Body::of(&FileDigests { blake3 }));
            self.store.sync_folder(&self.store.root.join("staging"))?;
        }
        if !self.lines.is_empty() {
            self.extend_ledger()?;
        }
        if self.steps.is_empty() {
            return Ok(());
        }
        let appended = self.catalogue.append(self.store, &self.steps);
        if !appended.as_ref().is_err_and(crate::Error::is_disk_full) {
            self.staged.iter_mut().for_each(|staged| staged.is_named = true);
            self.ledger_start = None;
        }
        appended?;
        self.steps.clear();
        // The change is made. If this fails, so does the start of the next one.
        let _ = placing::finish(self.store, &mut self.catalogue.state.moves);
        Ok(())
    }

    fn extend_ledger(&mut self) -> Result<()> {
        let signer = self.signer.take().map_or_else(|| self.store.signer(self.state()), Ok)?;
        let (store, start) = (self.store, self.state().head.bytes);
        let path = store.root.join("ledger");
        if !path.exists() {
            store.disk.create(&path).at("make", &path)?;
        }
        if start == 0 {
            store.sync_folder(&store.root)?;
        }
        store.trim_ledger(start)?;
        let lines = std::mem::take(&mut self.lines);
        let write = |file: File| {
            store.disk.write(&file, start, lines.as_bytes())?;
            store.disk.sync(&file)
        };
        self.ledger_start = Some(start);
        File::options().write(true).open(&path).and_then(write).at("write", &path)?;
        let checkpoint = Checkpoint::sign(&self.tree, &signer);
        let head = Head { tree: self.tree.clone(), checkpoint, bytes: start + lines.len() as u64 };
        self.apply(Step::Signed(head, self.now));
        Ok(())
    }
}

impl Store {
    /// Cuts off entries that were written and never committed. The caller holds the lock.
    pub(crate) fn trim_ledger(&self, length: u64) -> Result<()> {
        let path = self.root.join("ledger");
        let found = path.metadata().map_or(0, |it| it.len());
        if found < length {
            (self.warn)(&format!(
                "{} is damaged: it has {found} of the {length} bytes that were signed. New entries go after \
                 those, so write a backup over its start, and do not replace the file",
                path.display()
            ));
        }
        if found <= length {
            return Ok(());
        }
        (self.warn)(&format!(
            "{} went on past its signed end, and is cut back. A crash leaves it so, and so does putting \
             back an older catalogue: `verify --checkpoint` tells which",
            path.display()
        ));
        let trim =
            |file: File| self.disk.resize(&file, length).and_then(|()| self.disk.sync(&file));
        File::options().write(true).open(&path).and_then(trim).at("write", &path)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if let Some(start) = self.ledger_start {
            let ledger = File::options().write(true).open(self.store.root.join("ledger"));
            let _ = ledger.and_then(|file| {
                self.store.disk.resize(&file, start).and_then(|()| self.store.disk.sync(&file))
            });
        }
        if !self.steps.is_empty() {
            *self.catalogue = self.catalogue.unread();
        }
    }
}
