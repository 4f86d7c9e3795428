//! Reads a live session's text for its meaning, in a thread of its own. No commit waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use porthole_models::Reader;
use porthole_schema::tables::Gap;
use porthole_schema::{Origin, Rows, Stamped};

use crate::signals::Interrupts;

/// Rows that come while this much waits are not read.
const BACKLOG_BYTES: usize = 256 << 20;
const TICK: Duration = Duration::from_millis(200);
/// By then no line waits for its end.
const IDLE_AFTER: Duration = Duration::from_secs(10);
/// After the session, only outbound text is waited for longer than this. So is none, if a signal ended it.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Reading {
    commits: Option<Sender<Stamped>>,
    made: Receiver<Rows>,
    waiting_bytes: Arc<AtomicUsize>,
    /// The rows that were not read, and that no gap has counted yet.
    passed_over: i64,
}

fn size(rows: &Stamped) -> usize {
    rows.iter().map(|(_, batch)| batch.get_array_memory_size()).sum()
}

fn count(rows: &Stamped) -> i64 {
    rows.iter().map(|it| it.1.num_rows() as i64).sum()
}

fn not_read(why: &str, count: i64) -> Rows {
    let reason = &format!(
        "{why} looked through for protected text, personal data, injections and harmful output"
    );
    let mut rows = Rows::default();
    rows.push(
        Origin::host_now(),
        Gap { kind: "unwatched", reason, source: "sightings", lost: Some(count), ..Gap::default() },
    );
    rows
}

impl Reading {
    pub fn start(
        reader: impl FnOnce() -> Reader + Send + 'static,
        interrupts: Arc<Interrupts>,
        note: fn(&str),
    ) -> Self {
        let ((commits, waiting), (give, made), waiting_bytes) =
            (channel(), channel(), Arc::<AtomicUsize>::default());
        let bytes = waiting_bytes.clone();
        std::thread::spawn(move || {
            let (mut reader, mut has_work, mut last_rows) = (reader(), true, Instant::now());
            let hand_over = |reader: &mut Reader| {
                Some(reader.take_rows()).filter(|it| it.count() > 0).map(|it| give.send(it))
            };
            let (mut asked_at, mut unread) = (None, 0);
            let mut is_out_of_time = || {
                asked_at = interrupts.asked().map(|_| asked_at.unwrap_or_else(Instant::now));
                asked_at.is_some_and(|it: Instant| it.elapsed() > PATIENCE)
            };
            loop {
                let rest = if last_rows.elapsed() < IDLE_AFTER { TICK } else { IDLE_AFTER };
                match waiting.recv_timeout(if has_work { Duration::ZERO } else { rest }) {
                    Ok(rows) if is_out_of_time() => {
                        unread += count(&rows);
                        bytes.fetch_sub(size(&rows), SeqCst);
                    }
                    Ok(rows) => {
                        last_rows = Instant::now();
                        reader.observe(&rows);
                        bytes.fetch_sub(size(&rows), SeqCst);
                        has_work = true;
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        reader.catch_up(false);
                        has_work = reader.think(false);
                    }
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                hand_over(&mut reader);
            }
            finish(&mut reader, &interrupts, note);
            if unread > 0 {
                let _ = give.send(not_read("a signal came before rows could be", unread));
            }
            hand_over(&mut reader);
        });
        Self { commits: Some(commits), made, waiting_bytes, passed_over: 0 }
    }

    pub fn observe(&mut self, rows: &Stamped) {
        let rows = Stamped::from_iter(rows.iter().filter(|it| Reader::reads(it.0)).cloned());
        let Some(commits) = self.commits.as_ref().filter(|_| !rows.is_empty()) else { return };
        let (count, bytes) = (count(&rows), size(&rows));
        if self.waiting_bytes.fetch_add(bytes, SeqCst) > BACKLOG_BYTES
            || commits.send(rows).is_err()
        {
            self.waiting_bytes.fetch_sub(bytes, SeqCst);
            self.passed_over += count;
        }
    }

    /// The rows that have been made since the last call. If the session `has_ended`, it waits for them all.
    pub fn take(&mut self, has_ended: bool) -> Vec<Rows> {
        self.commits.take_if(|_| has_ended);
        let mut made =
            if has_ended { Vec::from_iter(&self.made) } else { self.made.try_iter().collect() };
        if self.passed_over > 0 && (has_ended || self.waiting_bytes.load(SeqCst) == 0) {
            made.push(not_read("rows came too fast to be", std::mem::take(&mut self.passed_over)));
        }
        made
    }
}

fn finish(reader: &mut Reader, interrupts: &Interrupts, note: fn(&str)) {
    reader.catch_up(true);
    let start = Instant::now();
    while start.elapsed() < PATIENCE && reader.think(false) {}
    let mut has_told = false;
    while interrupts.asked().is_none() && reader.think(true) {
        if !std::mem::replace(&mut has_told, true) {
            note("the model is still reading the session's output; Ctrl-C leaves the rest unread");
        }
    }
    reader.give_up("the session ended first");
}
