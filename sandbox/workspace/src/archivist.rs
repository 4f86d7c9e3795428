//! Masks and stores what a tracker reports, and makes the rows of `versions` and its gaps.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use porthole_detect::{Place, Secret, Vault, masked};
use porthole_ledger::Digest;
use porthole_schema::tables::{Gap, Version};
use porthole_schema::{Origin, Rows, Witness, text};
use porthole_store::{BlobWriter, Entry, Tree};

use crate::reading::is_for_keys;
use crate::{Content, Report, SOURCE};

const SESSION_LIMIT: u64 = 16 << 30;
/// What a row counts for. Renaming a large folder back and forth makes many, and no blob.
const ROW_BYTES: u64 = 256;
const LONGEST_NAME: usize = 400;
/// Past this many, gaps are counted by their reason.
const GAPS_NAMED: usize = 1000;

pub struct Archivist {
    blobs: BlobWriter,
    /// Its own, so that the passwords of a project's tests do not crowd out the session's secrets.
    vault: Vault,
    /// The workspace, as the workload sees it.
    root: String,
    basis: String,
    limit: u64,
    rows_left: usize,
    tree: Tree,
    has_started: bool,
    /// Each waits for its blob to be durable. No entry means that the path was removed.
    changes: Vec<(i64, String, Option<Entry>)>,
    gaps: Vec<(&'static str, String)>,
    named: HashSet<String>,
    unnamed: BTreeMap<(&'static str, String), i64>,
}

impl Archivist {
    pub fn new(
        blobs: BlobWriter,
        vault: Vault,
        root: String,
        basis: String,
        limit: Option<u64>,
    ) -> Self {
        let (tree, has_started, changes, gaps, named, unnamed) = Default::default();
        let limit = limit.unwrap_or(SESSION_LIMIT);
        Self {
            blobs,
            vault,
            root,
            basis,
            limit,
            rows_left: (limit / ROW_BYTES) as usize,
            tree,
            has_started,
            changes,
            gaps,
            named,
            unnamed,
        }
    }

    pub fn learn(&mut self, secrets: &[Arc<Secret>]) {
        self.vault.adopt(secrets);
    }

    /// Without the files whose bytes are no longer all in the store.
    pub fn still_stored(&mut self, mut earlier: Tree) -> Tree {
        earlier.0.retain(|_, it| it.digest.is_some_and(|it| self.blobs.has(&it).unwrap_or(false)));
        earlier
    }

    /// Gives whether it makes a row of `versions`.
    pub fn take(&mut self, report: Report) -> bool {
        let before = self.changes.len();
        match report {
            Report::Gap { kind, path, why } => self.gap(kind, &text::from_bytes(&path), why),
            Report::Removed { ts, path } => {
                let path = text::from_bytes(&path).into_owned();
                if self.tree.remove(&path) && self.has_started {
                    self.changes.push((ts, path, None));
                }
            }
            Report::Is { ts, path, mut entry, content } => {
                if let Err(why) = self.store(&path, &mut entry, content) {
                    entry.left_out = Some(why);
                }
                let path = text::from_bytes(&path).into_owned();
                if let Some(why) = entry.left_out.clone() {
                    self.gap("cut", &path, why);
                }
                let old = self.tree.0.insert(path.clone(), entry.clone());
                let old = old.map(|old| Entry { changed_at: entry.changed_at, ..old });
                if self.has_started && old.as_ref() != Some(&entry) {
                    self.changes.push((ts, path, Some(entry)));
                }
            }
        }
        self.changes.len() > before
    }

    fn store(&mut self, path: &[u8], entry: &mut Entry, content: Content) -> Result<(), String> {
        let place = if is_for_keys(path) { Place::Keys } else { Place::Text };
        let last = |path: &[u8]| {
            let last = self.tree.0.get(&*text::from_bytes(path)).cloned().unwrap_or_default();
            Ok::<_, String>((last.digest.ok_or(last.left_out.unwrap_or_default())?, last.masked))
        };
        let mut mask = |bytes: &[u8], from: usize| {
            let mut hits = self.vault.find(bytes, place);
            hits.retain(|hit| hit.range.end > from && hit.is_masked());
            hits.iter_mut().for_each(|hit| {
                hit.range = hit.range.start.saturating_sub(from)..hit.range.end - from
            });
            (masked(&bytes[from..], &hits).into_owned(), !hits.is_empty())
        };
        let (digest, is_masked) = match content {
            Content::Known => return Ok(()),
            Content::Same(other) => last(&other)?,
            _ if self.blobs.added >= self.limit => {
                return Err(format!("the session's files reached `limit`, {} bytes", self.limit));
            }
            Content::Whole(bytes) => {
                let (bytes, is_masked) = mask(&bytes, 0);
                (self.blobs.put(&bytes).map_err(unstored)?, is_masked)
            }
            Content::Longer { tail, added_from } => {
                let ((old, was_masked), (added, is_masked)) =
                    (last(path)?, mask(&tail, added_from));
                (self.blobs.put_longer(&old, &added).map_err(unstored)?, was_masked || is_masked)
            }
        };
        (entry.digest, entry.masked) = (Some(digest), is_masked);
        Ok(())
    }

    pub fn gap(&mut self, kind: &'static str, path: &str, why: String) {
        let mut path = path.to_owned();
        self.mask_names(&mut path, None);
        let reason = format!("{}: {why}", text::shorten(&self.in_workload(&path), LONGEST_NAME));
        if self.named.len() < GAPS_NAMED && self.named.insert(reason.clone()) {
            self.gaps.push((kind, reason));
        } else if !self.named.contains(&reason) {
            *self.unnamed.entry((kind, why)).or_default() += 1;
        }
    }

    /// The rows of all that it has taken, now that their blobs are durable.
    pub fn rows(&mut self) -> impl FnOnce(&mut Rows) + use<> {
        let mut changes = std::mem::take(&mut self.changes);
        if let Err(why) = self.blobs.settle().map_err(unstored) {
            for (_, path, entry) in &mut changes {
                let both = entry.iter_mut().chain(self.tree.0.get_mut(path));
                both.filter(|it| it.digest.is_some())
                    .for_each(|it| (it.digest, it.left_out) = (None, Some(why.clone())));
                self.gap("cut", path, why.clone());
            }
        }
        let room = self.rows_left;
        self.rows_left = room.saturating_sub(changes.len());
        if changes.len() > room {
            changes.truncate(room);
            self.gap(
                "cut",
                "",
                "its versions reached `limit`, so later ones have no rows; its end is still kept"
                    .into(),
            );
        }
        for (_, path, entry) in &mut changes {
            self.mask_names(path, entry.as_mut());
            *path = self.in_workload(path);
        }
        let gaps = std::mem::take(&mut self.gaps);
        move |rows| {
            for (ts, path, entry) in &changes {
                push_version(*ts, path, entry.as_ref(), rows);
            }
            for (kind, reason) in &gaps {
                rows.push(
                    Origin::host_now(),
                    Gap { kind, reason, source: SOURCE, ..Gap::default() },
                );
            }
        }
    }

    /// As [`Self::rows`], and then the row of the whole workspace: its `start`, and the next time its `end`.
    pub fn whole(&mut self, ts: i64) -> impl FnOnce(&mut Rows) + use<> {
        let (push_earlier, tree) = (self.rows(), self.masked_tree());
        let kind = if std::mem::replace(&mut self.has_started, true) { "end" } else { "start" };
        let stored = self.blobs.put_tree(&tree).and_then(|it| self.blobs.settle().map(|()| it));
        let stored = stored.map(|digest| digest.to_string()).map_err(unstored);
        let (root, basis, unnamed) =
            (self.root.clone(), self.basis.clone(), std::mem::take(&mut self.unnamed));
        move |rows| {
            push_earlier(rows);
            let (digest, left_out) =
                (stored.as_deref().ok(), stored.as_ref().err().map(String::as_str));
            let whole = Version {
                kind,
                path: &root,
                digest,
                left_out,
                basis: Some(&basis),
                ..Version::default()
            };
            rows.push(Origin::at(ts, Witness::Host), whole);
            let unlisted =
                left_out.map(|why| (("cut", format!("the list of its paths: {why}")), 0));
            for ((kind, why), count) in unnamed.into_iter().chain(unlisted) {
                let (reason, lost) = (&format!("{root}: {why}"), (count > 0).then_some(count));
                rows.push(
                    Origin::host_now(),
                    Gap { kind, reason, source: SOURCE, lost, ..Gap::default() },
                );
            }
        }
    }

    fn masked_tree(&mut self) -> Tree {
        let mut entries = Vec::from_iter(self.tree.0.clone());
        entries.iter_mut().for_each(|(path, entry)| self.mask_names(path, Some(entry)));
        Tree(entries.into_iter().collect())
    }

    fn mask_names(&mut self, path: &mut String, mut entry: Option<&mut Entry>) {
        let mut is_masked = false;
        for name in
            [Some(path), entry.as_mut().and_then(|it| it.target.as_mut())].into_iter().flatten()
        {
            let hits = self.vault.find(name.as_bytes(), Place::Text);
            is_masked |= !hits.is_empty();
            *name = String::from_utf8_lossy(&masked(name.as_bytes(), &hits)).into_owned();
        }
        entry.into_iter().for_each(|entry| entry.masked |= is_masked);
    }

    fn in_workload(&self, path: &str) -> String {
        if path.is_empty() {
            self.root.clone()
        } else {
            format!("{}/{path}", self.root.trim_end_matches('/'))
        }
    }
}

fn unstored(why: porthole_store::Error) -> String {
    if why.is_disk_full() {
        "the store's disk was full".into()
    } else {
        format!("it could not be stored: {why}")
    }
}

fn push_version(ts: i64, path: &str, entry: Option<&Entry>, rows: &mut Rows) {
    let origin = Origin::at(ts, Witness::Host);
    let Some(entry) = entry else {
        return rows.push(origin, Version { kind: "removed", path, ..Version::default() });
    };
    let is_file = entry.kind == porthole_store::EntryKind::File;
    let digest = entry.digest.as_ref().map(Digest::to_string);
    let version = Version {
        kind: entry.kind.name(),
        path,
        digest: digest.as_deref(),
        size: is_file.then_some(entry.size),
        mode: Some(entry.mode.into()),
        modified_at: is_file.then_some(entry.modified_at),
        inode: is_file.then_some(entry.inode),
        target: entry.target.as_deref(),
        masked: entry.masked,
        left_out: entry.left_out.as_deref(),
        basis: None,
    };
    rows.push(origin, version);
}
