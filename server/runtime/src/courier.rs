//! Keeps a recording host and its fleet's bucket in step. No recorder ever waits for it.

use std::sync::mpsc::{RecvTimeoutError, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use porthole_store::{Result, Store};

/// How long a new session waits for the fleet's rules and keys.
const ENROLMENT_PATIENCE: Duration = Duration::from_secs(5);
const BRIEF_PATIENCE: Duration = Duration::from_secs(3);
const REST_AFTER_OUTAGE: Duration = Duration::from_secs(60);
const UPLOAD_EVERY: Duration = Duration::from_secs(5);
/// All hosts write one manifest, so a larger fleet's hosts each upload less often.
const UPLOAD_WAIT_PER_HOST: Duration = Duration::from_millis(500);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const BEAT_EVERY: Duration = Duration::from_secs(10);
const SILENT_AFTER: Duration = Duration::from_secs(30);

pub struct Courier {
    store: Store,
    uploads: Repeating<Result<usize>>,
    signals: Repeating<()>,
}

/// Work that is done at once, and then again after each rest that it gives.
struct Repeating<T> {
    /// It ends when this is dropped.
    keep: Sender<()>,
    /// With the outcome of its last round, if that was under way when it was told to end.
    thread: JoinHandle<Option<T>>,
}

impl<T: Send + 'static> Repeating<T> {
    fn start(mut work: impl FnMut() -> (Duration, T) + Send + 'static) -> std::io::Result<Self> {
        let (keep, kept) = channel();
        let repeat = move || loop {
            let (rest, outcome) = work();
            if kept.try_recv() == Err(TryRecvError::Disconnected) {
                return Some(outcome);
            } else if kept.recv_timeout(rest) != Err(RecvTimeoutError::Timeout) {
                return None;
            }
        };
        Ok(Self { keep, thread: std::thread::Builder::new().spawn(repeat)? })
    }

    fn end(self) -> Option<T> {
        drop(self.keep);
        self.thread.join().ok().flatten()
    }
}

impl Courier {
    /// `note` is told when uploads begin to fail, and when they work again.
    pub fn start(store: &Store, note: fn(&str)) -> std::io::Result<Self> {
        let ((enrolled, enrolment), own) = (channel::<()>(), store.clone());
        let (mut enrolled, mut failure) = (Some(enrolled), None::<bool>);
        let uploads = Repeating::start(move || {
            let done = match enrolled.take() {
                Some(_waited_for) => own.enrol().map(|()| 0),
                None => own.sync(),
            };
            let last =
                std::mem::replace(&mut failure, done.as_ref().err().map(|it| it.is_outage()));
            match &done {
                _ if last == failure => {}
                Ok(_) => note("the bucket has caught up"),
                Err(why) => note(&format!("{why}; recording goes on, on this disk")),
            }
            (UPLOAD_EVERY.max(UPLOAD_WAIT_PER_HOST * *done.as_ref().unwrap_or(&0) as u32), done)
        })?;
        let _ = enrolment.recv_timeout(ENROLMENT_PATIENCE);
        let (own, mut sent) = (store.clone(), None::<(String, Instant)>);
        // Apart from the uploads, so that a large one holds up no checkpoint and no order. Their thread tells of failures.
        let signals = Repeating::start(move || {
            let newest = own.last_checkpoint().unwrap_or_default();
            if sent.as_ref().is_none_or(|it| it.0 != newest || it.1.elapsed() >= BEAT_EVERY) {
                sent = own.promise(Some(SILENT_AFTER)).ok().map(|()| (newest, Instant::now()));
            }
            let _ = own.take_orders(|session, words| {
                crate::control::deliver(&own, session, words).unwrap_or_default()
            });
            (LOOK_EVERY, ())
        })?;
        Ok(Self { store: store.clone(), uploads, signals })
    }

    /// For a command that an agent waits for, time and again. What is not done in time is left to the next.
    pub fn briefly(store: &Store, note: fn(&str), work: fn(&Store) -> Result<()>) {
        if store.was_out_of_reach(REST_AFTER_OUTAGE) {
            return;
        }
        let ((tell, told), own) = (channel(), store.clone());
        std::thread::spawn(move || tell.send(work(&own)));
        let why = match told.recv_timeout(BRIEF_PATIENCE) {
            Ok(Ok(())) => return,
            Ok(Err(why)) => why.to_string(),
            Err(_) => "the bucket is slow to answer".into(),
        };
        store.note_out_of_reach();
        note(&format!("{why}; the rows are safe on this disk, and a later command uploads them"));
    }

    /// On success the bucket has every row.
    pub fn finish(self) -> Result<()> {
        // A bucket that hangs is waited for only once.
        let failed = self.uploads.end().filter(|it| it.as_ref().is_err_and(|it| it.is_outage()));
        let synced = failed.unwrap_or_else(|| self.store.sync());
        if synced.as_ref().is_err_and(|it| it.is_outage()) {
            return synced.map(drop);
        }
        self.signals.end();
        synced.and(self.store.promise(None))
    }
}
