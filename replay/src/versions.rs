//! The workspace at any point: its list of paths at the start, and the versions since.

use porthole_store::{Blobs, Entry, EntryKind, Tree};
use serde::Deserialize;

use crate::{Error, Point, Recorded, Result};

/// A row of `versions`.
#[derive(Deserialize)]
pub(crate) struct Version {
    pub seq: i64,
    pub ts: i64,
    pub kind: String,
    /// From the workspace's root, once it has been read.
    pub path: String,
    pub digest: Option<String>,
    size: Option<u64>,
    mode: Option<u32>,
    modified_at: Option<i64>,
    inode: Option<u64>,
    target: Option<String>,
    masked: bool,
    left_out: Option<String>,
}

pub struct Files {
    /// Where the workload had the workspace.
    pub root: String,
    pub tree: Tree,
    pub blobs: Blobs,
}

impl Version {
    /// `None` if the path was removed.
    pub fn entry(&self) -> Option<Entry> {
        Some(Entry {
            kind: EntryKind::ALL.into_iter().find(|kind| kind.name() == self.kind)?,
            mode: self.mode.unwrap_or(0),
            size: self.size.unwrap_or(0),
            modified_at: self.modified_at.unwrap_or(0),
            changed_at: 0,
            inode: self.inode.unwrap_or(0),
            digest: self.digest.as_ref().and_then(|it| it.parse().ok()),
            target: self.target.clone(),
            masked: self.masked,
            left_out: self.left_out.clone(),
        })
    }
}

impl Recorded {
    fn versions(&self, condition: &str) -> Result<Vec<Version>> {
        Ok(self.engine.rows(&format!(
            "select seq, cast(ts as bigint) as ts, kind, path, digest, size, mode, cast(modified_at as bigint) as modified_at,
                inode, target, masked, left_out
            from versions where {condition} order by seq"
        ))?)
    }

    /// In their order, up to a time.
    pub(crate) fn changes(&self, root: &str, until: i64) -> Result<Vec<Version>> {
        let mut changes = self
            .versions(&format!("kind not in ('start', 'end') and cast(ts as bigint) <= {until}"))?;
        // By their number, since a name in the root can be masked in later rows only.
        let parts = root.trim_end_matches('/').split('/').count();
        for change in &mut changes {
            change.path = change.path.splitn(parts + 1, '/').last().unwrap_or_default().to_owned();
        }
        Ok(changes)
    }

    /// `None` if no workspace was ever recorded.
    pub fn files(&self, point: Point) -> Result<Option<Files>> {
        let (until, id, blobs) =
            (self.time_of(point)?, &self.id, self.engine.snapshot().blobs.clone());
        let mut wholes = self.versions("kind in ('start', 'end')")?;
        wholes.retain(|it| it.kind == "start" || (it.ts <= until && it.digest.is_some()));
        let refuse = |why: &str| {
            Err(Error::Request(format!("session {id}'s workspace cannot be restored: {why}")))
        };
        let whole = match wholes.pop() {
            None if self.has_expired("versions") => {
                return refuse("its rows in `versions` have expired");
            }
            None => return Ok(None),
            Some(_) if !blobs.are_there() => {
                return refuse("this bundle was exported without files");
            }
            Some(whole) => whole,
        };
        let Some(digest) = whole.digest.as_ref().and_then(|it| it.parse().ok()) else {
            return refuse(whole.left_out.as_deref().unwrap_or("its list of paths is missing"));
        };
        let mut tree = blobs.tree(&digest)?;
        if whole.kind == "start" && point != Point::Start {
            for change in self.changes(&whole.path, until)? {
                match change.entry() {
                    Some(entry) => drop(tree.0.insert(change.path, entry)),
                    None => drop(tree.remove(&change.path)),
                }
            }
        }
        Ok(Some(Files { root: whole.path, tree, blobs }))
    }
}
