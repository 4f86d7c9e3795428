//! Follows the feed for one stream. Its cursor moves only past what the target has.

use std::fs::File;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use porthole_feed::Subscription;
use porthole_feed::api::SubscribeRequest;
use porthole_store::{Keeper, View};

use crate::delivery::Delivery;
use crate::reader::{Entry, Reader};
use crate::{Bookmark, Failure, Sink, Stream, Surroundings, bookmark, otlp};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A crash repeats what was sent since.
const SAVE_EVERY: Duration = Duration::from_secs(1);
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Whatever a target asks for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// So much is sent before the target is asked to confirm it.
const ROUND_BYTES: usize = 8 << 20;
const REJECTIONS_NAMED: usize = 5;

/// How a stream is doing, and whether it is to go on.
#[derive(Default)]
pub struct Progress {
    pub sent: AtomicU64,
    pub rejected: AtomicU64,
    pub failures: AtomicU64,
    next_commit: AtomicI64,
    pub is_stopped: AtomicBool,
    /// It then ends once it has sent all that there is, or at the first try that gets nowhere.
    pub is_finishing: AtomicBool,
}

impl Progress {
    pub fn commits_behind(&self, position: i64) -> i64 {
        (position + 1).saturating_sub(self.next_commit.load(SeqCst).max(1)).max(0)
    }

    fn is_ending(&self) -> bool {
        self.is_stopped.load(SeqCst) || self.is_finishing.load(SeqCst)
    }

    /// Says whether to go on.
    fn wait(&self, time: Duration) -> bool {
        let start = Instant::now();
        while !self.is_ending() && start.elapsed() < time {
            std::thread::sleep(LOOK_EVERY.min(time.saturating_sub(start.elapsed())));
        }
        !self.is_ending()
    }
}

pub struct Pump<'a> {
    pub stream: &'a Stream,
    pub surroundings: &'a Surroundings<'a>,
    pub progress: &'a Progress,
}

/// A stream's place, while this process alone may move it.
struct Place<T> {
    _lock: File,
    reader: Reader<T>,
    bookmark: Bookmark,
    saved: (Bookmark, Instant),
}

impl Pump<'_> {
    fn say(&self, words: &str) {
        (self.surroundings.note)(&format!("push to {}: {words}", self.stream.name));
    }

    /// Tries until it works, and gives `None` if the stream is to end first. A failure comes with whether the try got anywhere.
    fn persevere<T>(&self, mut work: impl FnMut() -> Result<T, (Failure, bool)>) -> Option<T> {
        let (mut trouble, mut wait) = (None::<String>, FIRST_WAIT);
        loop {
            let (failure, got_on) = match work() {
                Ok(done) => {
                    trouble.inspect(|_| self.say("it works again"));
                    return Some(done);
                }
                Err(failed) => failed,
            };
            if self.progress.is_stopped.load(SeqCst) {
                return None;
            }
            let least = if let Failure::Later(_, Some(asked)) = failure {
                asked.min(LONGEST_RETRY_AFTER)
            } else {
                Duration::ZERO
            };
            let words = failure.into_words();
            self.progress.failures.fetch_add(1, SeqCst);
            if trouble.as_ref() != Some(&words) {
                self.say(&format!("{words}; the events wait"));
            }
            (trouble, wait) = (Some(words), if got_on { FIRST_WAIT } else { wait });
            let pause = least.max(wait.mul_f64(0.75 + fastrand::f64() / 2.0));
            if !self.progress.wait(pause) {
                // To give up halfway would send the first half again next time.
                (got_on && pause < LONGEST_WAIT && !self.progress.is_stopped.load(SeqCst))
                    .then(|| std::thread::sleep(pause))?;
            }
            wait = LONGEST_WAIT.min(2 * wait);
        }
    }

    fn open<S: Sink>(&self, sink: &mut S) -> Result<Place<S::Item>, Failure> {
        let (Surroundings { store, tail, .. }, name) = (self.surroundings, &self.stream.name);
        let lock =
            bookmark::path(store, name, "lock").and_then(File::create).map_err(Failure::later)?;
        lock.try_lock().map_err(|_| Failure::later("something else is sending to it now"))?;
        let mut bookmark = Bookmark::read(store, name).map_err(Failure::later)?;
        let request =
            SubscribeRequest { cursor: bookmark.cursor.clone(), ..self.stream.request.clone() };
        let stuck = |why| {
            Failure::later(format!(
                "{why}; the cursor is in {}",
                bookmark::path(store, name, "json").unwrap_or_default().display()
            ))
        };
        let mut subscription =
            Subscription::open(tail.clone(), &request, View::default()).map_err(stuck)?;
        sink.recall(&bookmark.memory, tail)?;
        let page = subscription.empty_page();
        self.tell_of_skipped(&page.skipped);
        (bookmark.cursor, bookmark.next_commit) = (page.cursor, subscription.next_commit());
        bookmark.write(store, name).map_err(Failure::later)?;
        let detail =
            format!("pushed by {}, from position {}", self.stream.kind(), bookmark.next_commit);
        Keeper { store, actor: format!("push {name}") }
            .log("subscribe", "store", Some(&detail), None)
            .map_err(Failure::later)?;
        self.progress.next_commit.store(bookmark.next_commit, SeqCst);
        Ok(Place {
            _lock: lock,
            reader: Reader::new::<S>(subscription),
            saved: (bookmark.clone(), Instant::now()),
            bookmark,
        })
    }

    fn tell_of_skipped(&self, tables: &[String]) {
        if !tables.is_empty() {
            self.progress.failures.fetch_add(1, SeqCst);
            self.say(&format!(
                "retention has removed events of {} before they were sent",
                tables.join(", ")
            ));
        }
    }

    fn save(&self, bookmark: &Bookmark, saved: &mut (Bookmark, Instant)) {
        if *bookmark != saved.0 {
            *saved = (bookmark.clone(), Instant::now());
            if let Err(why) = bookmark.write(self.surroundings.store, &self.stream.name) {
                self.say(&format!(
                    "cannot keep its cursor, so a restart would repeat events: {why}"
                ));
            }
        }
    }

    fn count<T>(&self, delivery: &Delivery<T>) -> (u64, u64) {
        let named = delivery
            .refused
            .iter()
            .map(|(place, why)| format!("it rejected {}: {why}", delivery.parcels[*place].id));
        let unnamed = delivery
            .dropped
            .iter()
            .map(|(count, why)| format!("it rejected {count} of a request: {why}"));
        named.chain(unnamed).take(REJECTIONS_NAMED).for_each(|words| self.say(&words));
        let rejected =
            delivery.refused.len() as u64 + delivery.dropped.iter().map(|it| it.0).sum::<u64>();
        let sent = (delivery.parcels.len() as u64).saturating_sub(rejected);
        self.progress.sent.fetch_add(sent, SeqCst);
        self.progress.rejected.fetch_add(rejected, SeqCst);
        (sent, rejected)
    }

    /// Says whether there was anything to read, and gives `None` if it was ended on the way.
    fn round<S: Sink>(
        &self,
        sink: &mut S,
        Place { reader, bookmark, saved, .. }: &mut Place<S::Item>,
    ) -> Option<bool> {
        let (mut delivery, is_stopped) =
            (Delivery::new(Vec::new()), || self.progress.is_stopped.load(SeqCst));
        let (mut cursor, mut bytes, mut is_gathered) = (None, 0, false);
        self.persevere(|| {
            let mut before = 0;
            let mut attempt = || {
                while bytes < ROUND_BYTES && (!is_gathered || S::PAGES_PEOPLE) && !is_stopped() {
                    let Some(page) = reader.next()? else { break };
                    self.tell_of_skipped(&page.skipped);
                    let mut parcels = Vec::new();
                    for entry in page.entries {
                        match entry {
                            Entry::Made(parcel) => parcels.push(parcel),
                            Entry::Unmade(event) => sink.take(&event, &mut parcels),
                        }
                    }
                    bytes += page.bytes;
                    delivery.add(parcels);
                    cursor = Some(page.cursor);
                }
                (is_gathered, before) = (true, delivery.left().unwrap_or(delivery.parcels.len()));
                match (delivery.parcels.is_empty(), bytes < ROUND_BYTES) {
                    (true, _) => sink.rest(),
                    (_, true) => delivery.attempt(sink, &is_stopped),
                    _ => reader.read_during(ROUND_BYTES, || delivery.attempt(sink, &is_stopped)),
                }
            };
            let Err(failure) = attempt() else { return Ok(()) };
            if S::PAGES_PEOPLE {
                // Whatever it waits behind, a later incident must get its turn.
                (bookmark.memory, bytes) = (sink.memory(), bytes.min(ROUND_BYTES / 2));
            }
            if let (Failure::Later(words, _), false) = (&failure, is_stopped()) {
                bookmark.trouble = Some(words.clone());
            }
            self.save(bookmark, saved);
            Err((failure, delivery.left().is_some_and(|left| left < before)))
        })?;
        let (sent, rejected) = self.count(&delivery);
        (bookmark.sent, bookmark.rejected, bookmark.trouble) =
            (bookmark.sent + sent, bookmark.rejected + rejected, None);
        let has_moved = cursor.is_some();
        if let Some((cursor, next_commit)) = cursor {
            (bookmark.cursor, bookmark.next_commit, bookmark.memory) =
                (cursor, next_commit, sink.memory());
            self.progress.next_commit.store(bookmark.next_commit, SeqCst);
        }
        if saved.1.elapsed() > SAVE_EVERY || (sent > 0 && S::PAGES_PEOPLE) {
            self.save(bookmark, saved);
        }
        if bytes < ROUND_BYTES {
            self.progress.wait(LOOK_EVERY);
        }
        (!is_stopped()).then_some(has_moved)
    }

    pub(crate) fn run(&self, mut sink: impl Sink) -> bool {
        let Some(mut place) = self.persevere(|| self.open(&mut sink).map_err(|why| (why, false)))
        else {
            return false;
        };
        let is_done = loop {
            match (self.progress.is_finishing.load(SeqCst), self.round(&mut sink, &mut place)) {
                (true, Some(false)) => break true,
                (_, None) => break false,
                _ => {}
            }
        };
        self.save(&place.bookmark, &mut place.saved);
        is_done
    }

    /// Each reading has the totals so far, so one that fails is not sent again.
    pub(crate) fn run_metrics(&self, mut metrics: otlp::Metrics) -> bool {
        self.progress.next_commit.store(i64::MAX, SeqCst);
        let mut trouble = None;
        while !self.progress.is_stopped.load(SeqCst) {
            let goes_on = self.progress.wait(metrics.interval());
            let Some(reading) = (self.surroundings.metrics)() else { break };
            let mut delivery = Delivery::new(metrics.parcels(&reading));
            let failed = delivery
                .attempt(&mut metrics, &|| self.progress.is_stopped.load(SeqCst))
                .err()
                .map(Failure::into_words);
            match &failed {
                None => _ = self.count(&delivery),
                Some(words) if trouble.as_ref() != Some(words) && goes_on => self.say(words),
                Some(_) => {}
            }
            self.progress.failures.fetch_add(failed.is_some().into(), SeqCst);
            trouble = failed;
            if !goes_on {
                break;
            }
        }
        trouble.is_none()
    }
}
