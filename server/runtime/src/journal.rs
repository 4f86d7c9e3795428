//! Gathers a session's rows, and commits them in groups.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use porthole_schema::Rows;
use porthole_store::Milestone;

use crate::committer::Committer;
use crate::receipts::Mark;
use crate::{Commons, Presence};

/// With the sensor's own timer, a row is committed within about 100 ms.
const COMMIT_EVERY: Duration = Duration::from_millis(60);
const IDLE_AFTER: Duration = Duration::from_millis(500);
/// With no new rows, what the model finds in old ones is looked for only this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
/// Past this, whoever adds rows waits for a commit, and in the end the workload is paused.
const PENDING_LIMIT: usize = 32 << 20;
/// Under a server, whose other sessions wait while a commit is written.
const SHARED_PENDING_LIMIT: usize = 4 << 20;

#[derive(Default)]
struct Pending {
    rows: Rows,
    bytes: usize,
    mark: Option<Mark>,
    closed: bool,
    is_idle: bool,
    /// Under a server: when the first of these came, and their bytes in its meter.
    queued: Option<(Instant, Presence)>,
}

#[derive(Default)]
struct Shared {
    pending: Mutex<Pending>,
    changed: Condvar,
    commons: Option<Arc<Commons>>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().expect("no holder panics")
    }

    fn is_full(&self, pending: &Pending) -> bool {
        pending.bytes >= if self.commons.is_some() { SHARED_PENDING_LIMIT } else { PENDING_LIMIT }
    }

    fn sleep_until_rows_come(&self) {
        let mut pending = self.lock();
        pending.is_idle = true;
        let has_none = |it: &mut Pending| !it.closed && it.mark.is_none() && it.rows.count() == 0;
        let woken = self.changed.wait_timeout_while(pending, LONGEST_SLEEP, has_none);
        woken.expect("no holder panics").0.is_idle = false;
    }

    fn wake(&self, pending: &Pending) {
        if pending.is_idle && (pending.mark.is_some() || pending.rows.count() > 0) {
            self.changed.notify_all();
        }
    }
}

pub struct Journal {
    shared: Arc<Shared>,
    thread: JoinHandle<porthole_store::Result<Committer>>,
}

impl Journal {
    pub fn start(mut committer: Committer) -> Self {
        let shared =
            Arc::new(Shared { commons: committer.writer.commons().cloned(), ..Shared::default() });
        let ours = shared.clone();
        let thread = std::thread::spawn(move || {
            let (mut last_commit, mut is_idle) = (Instant::now(), false);
            let (commons, mut _busy) = (ours.commons.as_deref(), None);
            loop {
                if is_idle {
                    ours.sleep_until_rows_come();
                }
                let can_wait = |pending: &mut Pending| !pending.closed && !ours.is_full(pending);
                let wait = commons.map_or(COMMIT_EVERY, |it| it.pace().max(COMMIT_EVERY));
                let (mut pending, _) = ours
                    .changed
                    .wait_timeout_while(ours.lock(), wait, can_wait)
                    .expect("no holder panics");
                let (mut rows, closed) = (std::mem::take(&mut pending.rows), pending.closed);
                let (mark, queued) = (pending.mark.take(), pending.queued.take());
                pending.bytes = 0;
                drop(pending);
                ours.changed.notify_all();
                // Asked first, so that its last findings are among these.
                let is_judged = committer.judging.is_waiting();
                committer.judging.add_findings(&mut rows);
                if rows.count() > 0 {
                    last_commit = Instant::now();
                }
                is_idle = is_judged && last_commit.elapsed() > IDLE_AFTER;
                _busy =
                    commons.filter(|_| rows.count() > 0).map(|it| Presence::new(&it.meter.busy, 1));
                let committed = match (rows.count(), mark) {
                    (_, Some(mark)) => committer.commit_marked(&mut rows, mark),
                    (0, _) => committer.writer.seal_if_due(),
                    _ => committer.commit(&mut rows, Milestone::None),
                };
                if let Some((commons, (since, _))) = commons.zip(queued) {
                    commons.meter.note_lag(since.elapsed());
                }
                let committed = committed.and_then(|()| committer.commit_sightings(closed));
                if closed || committed.is_err() {
                    ours.lock().closed = true;
                    ours.changed.notify_all();
                    return committed.map(|()| committer);
                }
            }
        });
        Self { shared, thread }
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Has `push` add rows, and say how many bytes they take. `None` once a commit has failed.
    pub fn add<E>(
        &self,
        push: impl FnOnce(&mut Rows) -> Result<usize, E>,
    ) -> Option<Result<(), E>> {
        self.add_marked(|rows, _| push(rows))
    }

    /// `push` can also say which batch its rows end with. They are committed together.
    pub fn add_marked<E>(
        &self,
        push: impl FnOnce(&mut Rows, &mut Option<Mark>) -> Result<usize, E>,
    ) -> Option<Result<(), E>> {
        let mut pending = self.shared.lock();
        if self.shared.is_full(&pending) {
            self.shared.changed.notify_all();
            let is_full = |pending: &mut Pending| !pending.closed && self.shared.is_full(pending);
            pending = self.shared.changed.wait_while(pending, is_full).expect("no holder panics");
        }
        let Pending { rows, mark, bytes, closed, queued, .. } = &mut *pending;
        let count = |added: usize| {
            *bytes += added;
            if let Some(commons) = self.shared.commons.as_ref().filter(|_| added > 0) {
                let first = || (Instant::now(), Presence::new(&commons.meter.queued_bytes, 0));
                queued.get_or_insert_with(first).1.add(added as i64);
            }
        };
        let pushed = (!*closed).then(|| push(rows, mark).map(count));
        self.shared.wake(&pending);
        pushed
    }

    /// For the few rows of whoever must not wait.
    pub fn add_at_once(&self, push: impl FnOnce(&mut Rows)) {
        let mut pending = self.shared.lock();
        push(&mut pending.rows);
        self.shared.wake(&pending);
    }

    /// Commits the rest.
    pub fn finish(self) -> porthole_store::Result<Committer> {
        self.shared.lock().closed = true;
        self.shared.changed.notify_all();
        self.thread.join().expect("committing does not panic")
    }
}
