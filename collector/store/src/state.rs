//! What the catalogue says: its steps, and the state that they add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use porthole_ledger::{Digest, Keys, Tree};
use porthole_schema::{SessionId, Stamp};
use serde::{Deserialize, Serialize};

use crate::file::{Part, Positions, Shift};
use crate::shelf::Page;
use crate::{DataFile, Retention};

/// A writer's id, which is random, and the number of one of its log's segments.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SegmentId {
    pub writer: String,
    pub number: u64,
}

impl SegmentId {
    /// From the store's root.
    pub fn path(&self) -> String {
        format!("wal/{}-{}.wal", self.writer, self.number)
    }
}

/// What a commit says of its session's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    None,
    /// If its writer dies before the `End`, the session is ended as incomplete.
    Start,
    End,
    Reached(Bookmark),
}

/// One table's rows of a commit, as a frame in a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Section {
    pub table: String,
    pub rows: u64,
    pub offset: u64,
    pub length: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub position: i64,
    pub recorded_at: i64,
    pub session: SessionId,
    pub first_seq: i64,
    pub last_seq: i64,
    pub sections: Vec<Section>,
}

impl Commit {
    pub fn stamp(&self) -> Stamp<'_> {
        Stamp {
            session: &self.session,
            first_seq: self.first_seq,
            recorded_at: self.recorded_at,
            position: self.position,
        }
    }

    /// What a section would be in a file, if it had a seal of its own.
    pub fn part(&self, section: &Section) -> Part {
        Part {
            session: self.session.clone(),
            first_seq: self.first_seq,
            last_seq: self.last_seq,
            rows: section.rows,
            recorded_until: self.recorded_at,
            positions: Positions::at(self.position),
            shift: Shift::NONE,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Log {
    /// Those that are not yet in Parquet.
    pub commits: Vec<Commit>,
    /// Every session that the file has bytes of.
    pub sessions: BTreeSet<SessionId>,
}

/// How far a sensor's batches had come at a commit, so that a later session can go on from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The number of the next batch.
    pub next: u64,
    /// When the sensor made the one before.
    pub stamp: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Session {
    /// The index of its first entry in the ledger.
    pub number: u64,
    pub held: bool,
    /// Another host of the fleet recorded it, and this store only adds rows.
    pub(crate) is_annex: bool,
    /// `None` once it is erased.
    pub(crate) salt: Option<Digest>,
    pub started_at: i64,
    /// None of its commits comes before this.
    pub first_position: i64,
    pub(crate) ended_at: Option<i64>,
    pub last_seq: i64,
    pub last_recorded_at: i64,
    /// The `seq` up to which each table's rows have expired.
    pub expired: BTreeMap<String, i64>,
    /// The last, with its commit's last `seq`.
    pub bookmark: Option<(Bookmark, i64)>,
}

impl Session {
    pub fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }

    pub fn is_erased(&self) -> bool {
        self.salt.is_none()
    }
}

/// How far retention has reached into a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Passing {
    pub table: String,
    /// The last commit that it took rows from.
    pub through: i64,
    /// The position of its tombstones.
    pub at: i64,
}

impl Passing {
    pub(crate) fn join(self, all: &mut Vec<Self>) {
        all.retain(|old| old.table != self.table || old.through > self.through);
        all.push(self);
    }
}

/// The end of the ledger.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    pub tree: Tree,
    pub checkpoint: String,
    pub bytes: u64,
}

/// The renames and removals that follow from the last change. The next one finishes them first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Moves {
    pub added: Vec<String>,
    pub retired: Vec<String>,
    pub dropped: Vec<SegmentId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Started {
        session: SessionId,
        number: u64,
        salt: Digest,
        writer: String,
        at: i64,
    },
    Committed(SegmentId, Commit),
    Ended(SessionId, i64),
    /// The segment's first so many commits are now in files.
    Flushed(SegmentId, usize),
    Dropped(SegmentId),
    Added(DataFile),
    Retired(String),
    /// So many rows were added to `actions`.
    Acted(i64),
    Held(SessionId, bool),
    Expired(SessionId, BTreeMap<String, i64>),
    Erased(SessionId),
    /// No byte is left of what the first so many tombstones cover.
    Purged(u64),
    RetentionSet(Retention),
    KeysChanged(Keys),
    Signed(Head, i64),
    Bookmarked(SessionId, Bookmark),
    Passed(Passing),
    Annexed(SessionId),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub last_position: i64,
    pub last_time: i64,
    pub sessions: BTreeMap<SessionId, Session>,
    /// Each session that has not ended, and its writer, by its number.
    pub open: BTreeMap<u64, (SessionId, String)>,
    pub last_action: i64,
    pub logs: BTreeMap<SegmentId, Log>,
    /// By path.
    pub files: BTreeMap<String, Arc<DataFile>>,
    pub tombstones: u64,
    pub tombstones_purged: u64,
    pub retention: Retention,
    /// Without those that a later one reaches past.
    pub passings: Vec<Passing>,
    pub keys: Keys,
    pub head: Head,
    pub signed_at: Option<i64>,
    pub moves: Moves,
    /// In an outline, these have the sessions that `sessions` lacks.
    pub shelved: Vec<Page>,
}

impl Step {
    /// The session that it changes.
    pub fn about(&self) -> Option<&SessionId> {
        match self {
            Self::Committed(_, Commit { session: id, .. })
            | Self::Ended(id, _)
            | Self::Held(id, _)
            | Self::Expired(id, _)
            | Self::Erased(id)
            | Self::Bookmarked(id, _)
            | Self::Annexed(id) => Some(id),
            Self::Started { .. }
            | Self::Flushed(..)
            | Self::Dropped(_)
            | Self::Added(_)
            | Self::Retired(_)
            | Self::Acted(_)
            | Self::Purged(_)
            | Self::RetentionSet(_)
            | Self::KeysChanged(_)
            | Self::Signed(..)
            | Self::Passed(_) => None,
        }
    }
}

impl State {
    /// Without its sessions and files.
    pub fn without_bulk(&self) -> Self {
        let (sessions, files, shelved) = Default::default();
        Self {
            sessions,
            files,
            shelved,
            open: self.open.clone(),
            logs: self.logs.clone(),
            retention: self.retention.clone(),
            passings: self.passings.clone(),
            keys: self.keys.clone(),
            head: self.head.clone(),
            moves: self.moves.clone(),
            ..*self
        }
    }

    /// Whether only the shelf can say what there is of this session.
    pub fn lacks(&self, id: &SessionId) -> bool {
        !self.shelved.is_empty() && !self.sessions.contains_key(id)
    }

    pub fn apply(&mut self, step: Step) {
        match step {
            Step::Started { session, number, salt, writer, at } => {
                self.open.insert(number, (session.clone(), writer));
                let started = Session {
                    number,
                    salt: Some(salt),
                    started_at: at,
                    first_position: self.last_position,
                    ..Session::default()
                };
                self.sessions.insert(session, started);
            }
            Step::Committed(segment, commit) => {
                (self.last_position, self.last_time) = (commit.position, commit.recorded_at);
                let session = self.session(commit.session.clone());
                (session.last_seq, session.last_recorded_at) =
                    (commit.last_seq, commit.recorded_at);
                let log = self.logs.entry(segment).or_default();
                log.sessions.insert(commit.session.clone());
                log.commits.push(commit);
            }
            Step::Bookmarked(id, bookmark) => {
                let session = self.session(id);
                session.bookmark = Some((bookmark, session.last_seq));
            }
            Step::Ended(id, at) => {
                let session = self.session(id);
                session.ended_at = Some(at);
                let number = session.number;
                self.open.remove(&number);
            }
            Step::Flushed(segment, count) => {
                let commits = &mut self.logs.entry(segment).or_default().commits;
                commits.drain(..count.min(commits.len()));
            }
            Step::Dropped(segment) => {
                self.logs.remove(&segment);
                self.moves.dropped.push(segment);
            }
            Step::Added(file) => {
                self.moves.added.push(file.path.clone());
                self.files.insert(file.path.clone(), file.into());
            }
            Step::Retired(path) => {
                self.files.remove(&path);
                self.moves.retired.push(path);
            }
            Step::Acted(rows) => {
                self.last_position += 1;
                self.last_action += rows;
            }
            Step::Held(id, held) => self.session(id).held = held,
            Step::Expired(id, tables) => {
                self.session(id).expired.extend(tables);
                self.tombstones += 1;
            }
            Step::Purged(count) => self.tombstones_purged = count.max(self.tombstones_purged),
            Step::Erased(id) => {
                self.logs.values_mut().for_each(|log| log.commits.retain(|it| it.session != id));
                self.session(id).salt = None;
                self.tombstones += 1;
            }
            Step::Passed(new) => new.join(&mut self.passings),
            Step::Annexed(id) => self.session(id).is_annex = true,
            Step::RetentionSet(retention) => self.retention = retention,
            Step::KeysChanged(keys) => self.keys = keys,
            Step::Signed(head, at) => {
                (self.head, self.last_time, self.signed_at) = (head, at, Some(at))
            }
        }
    }

    fn session(&mut self, id: SessionId) -> &mut Session {
        self.sessions.entry(id).or_default()
    }

    pub fn logged(&self) -> impl Iterator<Item = &Commit> {
        self.logs.values().flat_map(|log| &log.commits)
    }

    /// Whether a tombstone covers a part of a file.
    pub fn has_removed(&self, table: &str, part: &Part) -> bool {
        self.has_removed_seal(table, &part.session, part.last_seq)
    }

    pub fn has_removed_seal(&self, table: &str, session: &SessionId, last_seq: i64) -> bool {
        self.sessions.get(session).is_some_and(|session| {
            let through = session.expired.get(table);
            session.is_erased() || through.is_some_and(|&through| last_seq <= through)
        })
    }
}
