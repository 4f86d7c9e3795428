//! The batches that no host has on disk yet, and what is due to the host that is connected.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use porthole_abi::wire::{BATCH_WINDOW, ToHost};

use super::roll::Roll;
use crate::decode::Batch;
use crate::monotonic_ns;
use crate::pump::Outlet;

/// What a batch takes besides its events.
const BATCH_OVERHEAD: usize = 96;
/// A sensor with no probes has no pump to set its pace.
const LONGEST_SILENCE: Duration = Duration::from_millis(4500);

pub struct Backlog {
    limit: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub struct State {
    /// Each with the time at which it was made.
    batches: VecDeque<(u64, Arc<[u8]>)>,
    bytes: usize,
    /// The number of the oldest.
    pub first: u64,
    pub token: Option<String>,
    /// The processes that were living before the oldest.
    pub roll: Roll,
    /// The next to send, while a host is connected.
    next: Option<u64>,
    /// When the pump last had nothing.
    quiet_at: Option<u64>,
    /// What to say once the batches before this number are sent.
    word: Option<(u64, ToHost<'static>)>,
}

pub enum Due {
    Batch { number: u64, made_at: u64, events: Arc<[u8]> },
    Quiet(u64),
    Word(ToHost<'static>),
}

impl State {
    fn end(&self) -> u64 {
        self.first + self.batches.len() as u64
    }

    pub fn stamps(&self) -> Vec<u64> {
        self.batches.iter().take(BATCH_WINDOW).map(|it| it.0).collect()
    }

    pub fn settle(&mut self, next: u64, token: String) {
        if (self.first..=self.end()).contains(&next) {
            for (_, events) in self.batches.drain(..(next - self.first) as usize) {
                self.bytes -= events.len() + BATCH_OVERHEAD;
                self.roll.apply(&events);
            }
            (self.first, self.token) = (next, Some(token));
        }
    }

    pub fn connect(&mut self, next: Option<u64>) {
        (self.next, self.word) = (next, None);
    }

    fn take_due(&mut self) -> Option<Due> {
        let number = self.next?.clamp(self.first, self.end());
        if let Some((_, word)) = self.word.take_if(|(after, _)| *after <= number) {
            return Some(Due::Word(word));
        }
        match self.batches.get((number - self.first) as usize) {
            Some(_) if number - self.first >= BATCH_WINDOW as u64 => None,
            Some((made_at, events)) => {
                self.next = Some(number + 1);
                Some(Due::Batch { number, made_at: *made_at, events: events.clone() })
            }
            None => self.quiet_at.take().map(Due::Quiet),
        }
    }
}

impl Backlog {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default(), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// `None` once the host has gone.
    pub fn next_due(&self) -> Option<Due> {
        let mut due = None;
        let has_none = |state: &mut State| {
            due = state.take_due();
            due.is_none() && state.next.is_some()
        };
        let (state, _) = self
            .changed
            .wait_timeout_while(self.lock(), LONGEST_SILENCE, has_none)
            .expect("no holder panics");
        state.next.map(|_| due.unwrap_or(Due::Word(ToHost::Alive)))
    }

    /// Waits until the host hangs up in answer, and says whether it did.
    pub fn say_after_all(&self, word: ToHost<'static>, patience: Duration) -> bool {
        self.with(|state| state.word = state.next.map(|_| (state.end(), word)));
        let waited = self.changed.wait_timeout_while(self.lock(), patience, |it| it.next.is_some());
        !waited.expect("no holder panics").1.timed_out()
    }
}

/// While it is full the pump waits, the rings fill, and the governor acts.
impl Outlet for &Backlog {
    fn send(&mut self, batch: &Batch) -> Result<()> {
        if batch.bytes.is_empty() {
            self.with(|state| state.quiet_at = Some(monotonic_ns()));
            return Ok(());
        }
        let is_full = |state: &mut State| state.bytes >= self.limit;
        let mut state = self.changed.wait_while(self.lock(), is_full).expect("no holder panics");
        for events in batch.pieces() {
            state.bytes += events.len() + BATCH_OVERHEAD;
            state.batches.push_back((monotonic_ns(), events.into()));
        }
        state.quiet_at = None;
        self.changed.notify_all();
        Ok(())
    }
}
