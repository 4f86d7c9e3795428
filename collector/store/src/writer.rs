//! Commits rows, and has full segments flushed behind it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use porthole_ledger::{Body, Digest, Kind, Mark, Pulse};
use porthole_schema::{Batches, SessionId, Stamp};

use crate::catalogue::Catalogue;
use crate::error::At;
use crate::flush::{Log, flush};
use crate::lease::Lease;
use crate::state::{Commit, Milestone, Section, SegmentId, Step};
use crate::transaction::Transaction;
use crate::wal::{Appender, Packed};
use crate::{Error, Result, reserve};

/// A query of a running session decodes its segment, so this bounds that query's memory.
pub(crate) const SEGMENT_MEMORY: usize = if cfg!(test) { 8 << 10 } else { 256 << 20 };
/// Each is in the catalogue until it is flushed.
const SEGMENT_COMMITS: usize = 16 << 10;
/// The longest that a row waits for its seal.
const SEGMENT_AGE: Duration = Duration::from_secs(300);

/// One that is dropped without [`Self::close`] is finished by the next command, as after a crash.
pub struct Writer {
    lease: Arc<Lease>,
    catalogue: Catalogue,
    /// `None` for recovery, which frees more room than it takes.
    reserve: Option<u64>,
    current: Option<Current>,
    /// Segments that take no more rows, and are not known to be flushed.
    finished: Vec<SegmentId>,
    flushing: Option<JoinHandle<Result<()>>>,
}

/// What the catalogue gave a commit.
pub(crate) struct Placed {
    first_seq: i64,
    recorded_at: i64,
    position: i64,
}

impl Placed {
    pub fn stamp(self, session: &SessionId) -> Stamp<'_> {
        let Self { first_seq, recorded_at, position } = self;
        Stamp { session, first_seq, recorded_at, position }
    }
}

struct Current {
    segment: Appender,
    memory: usize,
    commits: usize,
    opened: Instant,
    is_wanted_sealed: bool,
}

impl Writer {
    pub(crate) fn open(lease: Lease) -> Result<Self> {
        let mut writer = Self::for_recovery(Arc::new(lease));
        let store = &writer.lease.store;
        let key = store.signer(Transaction::begin(store, &mut writer.catalogue)?.state());
        if let Err(error) = key {
            return writer.close().and(Err(error));
        }
        writer.reserve = Some(reserve::needed(&writer.catalogue));
        Ok(writer)
    }

    pub(crate) fn for_recovery(lease: Arc<Lease>) -> Self {
        let (catalogue, finished) = (Catalogue::outline(), Vec::new());
        Self { lease, catalogue, reserve: None, current: None, finished, flushing: None }
    }

    /// On return the rows are on disk, and every new snapshot has them. After an error they may
    /// be, unless it [is a full disk](Error::is_disk_full).
    pub fn commit_durably<'a>(
        &mut self,
        session: &'a SessionId,
        batches: &Batches,
        milestone: Milestone,
    ) -> Result<Stamp<'a>> {
        let packed =
            Packed::new(session, batches, milestone).at("write", self.lease.store.root())?;
        self.seal_if_due()?;
        Ok(self.commit_together(&[packed])?.remove(0)?.stamp(session))
    }

    /// They share their syncs, and each can be refused by itself.
    pub(crate) fn commit_together(&mut self, commits: &[Packed]) -> Result<Vec<Result<Placed>>> {
        let store = &self.lease.store.clone();
        self.reserve.map_or(Ok(()), |bytes| reserve::require(store, bytes))?;
        let mut current = match self.current.take() {
            Some(current) => current,
            None => {
                let id =
                    SegmentId { writer: self.lease.id.clone(), number: self.lease.next_number() };
                let (segment, opened) = (Appender::create(store, id)?, Instant::now());
                Current { segment, memory: 0, commits: 0, opened, is_wanted_sealed: false }
            }
        };
        let committed = current.segment.write_durably(store, commits).and_then(|sections| {
            let committed =
                Transaction::begin(store, &mut self.catalogue).and_then(|mut transaction| {
                    let each = commits.iter().zip(&sections);
                    let placed = Vec::from_iter(
                        each.map(|it| name(&mut transaction, &current.segment.id, it.0, it.1)),
                    );
                    transaction.commit().map(|()| placed)
                });
            if !committed.as_ref().is_err_and(Error::is_disk_full) {
                current.segment.keep(&sections);
                current.memory += commits.iter().map(|it| it.memory).sum::<usize>();
                current.commits += commits.len();
            }
            committed
        });
        self.current = Some(current);
        committed
    }

    /// Signs that nothing is missing up to now, and when it will do so again.
    pub(crate) fn pulse(&mut self, next_within: Option<Duration>, first: bool) -> Result<()> {
        let mut transaction = Transaction::begin(&self.lease.store, &mut self.catalogue)?;
        let next_by = next_within.map(|it| transaction.now.saturating_add(it.as_nanos() as i64));
        transaction.enter(Kind::Pulse, None, Body::of(&Pulse { next_by, first }));
        transaction.commit()
    }

    /// Whether its segment has had enough.
    pub(crate) fn is_due(&mut self) -> bool {
        let is_asked = self.lease.is_asked_to_flush();
        self.current.as_mut().is_some_and(|it| {
            it.is_wanted_sealed |= is_asked;
            it.is_wanted_sealed
                || it.memory > SEGMENT_MEMORY
                || it.commits > SEGMENT_COMMITS
                || it.opened.elapsed() > SEGMENT_AGE
        })
    }

    /// Whether it has twice that. Any more would make its flush, and so the next segment, larger still.
    pub(crate) fn is_overfull(&self) -> bool {
        let is_so =
            |it: &Current| it.memory > 2 * SEGMENT_MEMORY || it.commits > 2 * SEGMENT_COMMITS;
        self.current.as_ref().is_some_and(is_so)
    }

    pub(crate) fn is_flushing(&self) -> bool {
        self.flushing.as_ref().is_some_and(|it| !it.is_finished())
    }

    /// A writer with nothing to commit calls this now and then.
    pub fn seal_if_due(&mut self) -> Result<()> {
        let is_due = self.is_due();
        if let Some(due) = self.current.take_if(|_| is_due) {
            self.reserve = self.reserve.map(|_| reserve::needed(&self.catalogue));
            let flushed = self.await_flush();
            self.finished.push(due.segment.id);
            flushed?;
            let (lease, finished) = (self.lease.clone(), self.finished.clone());
            let flush = move || flush_all(&lease, &mut Catalogue::outline(), &finished);
            self.flushing = Some(std::thread::spawn(flush));
            // A crash at a given step must be the same crash every time.
            if cfg!(test) {
                self.await_flush()?;
            }
        }
        Ok(())
    }

    /// Moves every row to Parquet, and seals it.
    pub fn close(mut self) -> Result<()> {
        self.await_flush()?;
        self.finished.extend(self.current.take().map(|current| current.segment.id));
        flush_all(&self.lease, &mut self.catalogue, &self.finished)?;
        self.lease.give_up(&mut self.catalogue)
    }

    fn await_flush(&mut self) -> Result<()> {
        match self.flushing.take().map(|thread| thread.join().expect("a flush does not panic")) {
            Some(Ok(())) => self.finished.clear(),
            // The rows are safe in the log, and the next flush takes them too.
            Some(Err(error)) if !error.is_disk_full() => return Err(error),
            _ => {}
        }
        Ok(())
    }
}

/// Puts a commit in the catalogue.
fn name(
    transaction: &mut Transaction,
    segment: &SegmentId,
    &Packed { session: ref id, milestone, rows, .. }: &Packed,
    sections: &[Section],
) -> Result<Placed> {
    let (session, at) = (id.clone(), transaction.now);
    transaction.recall(id)?;
    let is_new = !transaction.state().sessions.contains_key(id);
    // Rows for another host's session. No recorder here would end it.
    let annex = is_new && milestone == Milestone::None && transaction.store.fleet.is_some();
    let mark = |last_seq| Body::of(&Mark { session_id: id.to_string(), last_seq, annex });
    if annex || (is_new && milestone == Milestone::Start) {
        let (number, writer) = (transaction.next_entry(), segment.writer.clone());
        transaction.apply(Step::Started {
            session: id.clone(),
            number,
            salt: Digest::random(),
            writer,
            at,
        });
        transaction.enter(Kind::Start, Some(number), mark(0));
    }
    if annex {
        transaction.apply(Step::Annexed(id.clone()));
    }
    let state = transaction.state();
    let Some(known) = state.sessions.get(id).filter(|known| !known.is_erased()) else {
        return Err(Error::Refused(format!("session {id} is erased, or never started")));
    };
    let (number, is_open, last_seq) =
        (known.number, known.ended_at.is_none(), known.last_seq + rows);
    let (position, first_seq, sections) =
        (state.last_position + 1, known.last_seq + 1, sections.to_vec());
    let commit = Commit { position, recorded_at: at, session, first_seq, last_seq, sections };
    transaction.apply(Step::Committed(segment.clone(), commit));
    if let Milestone::Reached(bookmark) = milestone {
        transaction.apply(Step::Bookmarked(id.clone(), bookmark));
    }
    if (milestone == Milestone::End || annex) && is_open {
        transaction.apply(Step::Ended(id.clone(), at));
        transaction.enter(Kind::End, Some(number), mark(last_seq));
    }
    Ok(Placed { first_seq, recorded_at: at, position })
}

fn flush_all(lease: &Lease, catalogue: &mut Catalogue, segments: &[SegmentId]) -> Result<()> {
    segments.iter().try_for_each(|id| flush(lease, catalogue, id, Log::Finished(&BTreeSet::new())))
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.await_flush();
    }
}
