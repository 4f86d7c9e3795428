//! Gathers a session's rows, and commits them in groups.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use porthole_schema::Rows;
use porthole_store::Milestone;

use crate::committer::Committer;

/// With the sensor's own timer, a row is committed within about 100 ms.
const COMMIT_EVERY: Duration = Duration::from_millis(60);
/// Past this, whoever adds rows waits for a commit, and in the end the workload is paused.
const PENDING_LIMIT: usize = 32 << 20;

#[derive(Default)]
struct Pending {
    rows: Rows,
    bytes: usize,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    pending: Mutex<Pending>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().expect("no holder panics")
    }
}

pub struct Journal {
    shared: Arc<Shared>,
    thread: JoinHandle<porthole_store::Result<Committer>>,
}

impl Journal {
    pub fn start(first: Rows, mut committer: Committer) -> Self {
        let shared = Arc::new(Shared::default());
        shared.lock().rows = first;
        let ours = shared.clone();
        let thread = std::thread::spawn(move || {
            loop {
                let can_wait =
                    |pending: &mut Pending| !pending.closed && pending.bytes < PENDING_LIMIT;
                let (mut pending, _) = ours
                    .changed
                    .wait_timeout_while(ours.lock(), COMMIT_EVERY, can_wait)
                    .expect("no holder panics");
                let (mut rows, closed) = (std::mem::take(&mut pending.rows), pending.closed);
                pending.bytes = 0;
                drop(pending);
                ours.changed.notify_all();
                committer.judging.add_findings(&mut rows);
                let committed = match rows.count() {
                    0 => committer.writer.seal_if_due(),
                    _ => committer.commit(&mut rows, Milestone::None),
                };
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
        let mut pending = self.shared.lock();
        if pending.bytes >= PENDING_LIMIT {
            self.shared.changed.notify_all();
            let is_full = |pending: &mut Pending| !pending.closed && pending.bytes >= PENDING_LIMIT;
            pending = self.shared.changed.wait_while(pending, is_full).expect("no holder panics");
        }
        (!pending.closed).then(|| push(&mut pending.rows).map(|bytes| pending.bytes += bytes))
    }

    /// For the few rows of whoever must not wait.
    pub fn add_at_once(&self, push: impl FnOnce(&mut Rows)) {
        push(&mut self.shared.lock().rows);
    }

    /// Commits the rest.
    pub fn finish(self) -> porthole_store::Result<Committer> {
        self.shared.lock().closed = true;
        self.shared.changed.notify_all();
        self.thread.join().expect("committing does not panic")
    }
}
