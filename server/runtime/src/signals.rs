//! Signals to `porthole run` are the workload's, for as long as there is one.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use porthole_abi::wire::{ToSensor, WindowSize};
use porthole_guest::Progress;
use porthole_schema::now_ns;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::outbox::Outbox;
use crate::terminal;

#[derive(Default)]
pub struct Interrupts {
    /// The last signal that asked for an end, or 0.
    asked: AtomicI32,
    count: AtomicU64,
    forwarding: AtomicBool,
    over: AtomicBool,
    /// Each with its time, until it has its row.
    resizes: Mutex<Vec<(i64, WindowSize)>>,
    /// Called at each signal that asks for an end.
    pub waker: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Interrupts {
    pub fn listen(outbox: Outbox, follows_window: bool) -> std::io::Result<Arc<Self>> {
        let wanted = [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2];
        let mut signals = Signals::new(
            wanted
                .into_iter()
                .chain((!is_under_nohup()).then_some(SIGHUP))
                .chain(follows_window.then_some(SIGWINCH)),
        )?;
        let interrupts = Arc::new(Self::default());
        let shared = interrupts.clone();
        std::thread::spawn(move || {
            signals.forever().for_each(|signal| shared.handle(signal, &outbox))
        });
        Ok(interrupts)
    }

    fn handle(&self, signal: i32, outbox: &Outbox) {
        if signal == SIGWINCH {
            return self.resize(outbox);
        }
        if !matches!(signal, SIGUSR1 | SIGUSR2) {
            if self.over.load(SeqCst) {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
            self.ask(signal);
        }
        if self.forwarding.load(SeqCst) {
            outbox.send(ToSensor::Signal(signal));
        }
    }

    pub fn ask(&self, signal: i32) {
        self.asked.store(signal, SeqCst);
        self.count.fetch_add(1, SeqCst);
        self.waker.get().into_iter().for_each(|wake| wake());
    }

    /// Gives the workload's terminal the size of the caller's.
    pub fn resize(&self, outbox: &Outbox) {
        if let Some(size) = terminal::size() {
            self.resizes.lock().expect("no holder panics").push((now_ns(), size));
            outbox.send(ToSensor::Resize(size));
        }
    }

    pub fn take_resizes(&self) -> Vec<(i64, WindowSize)> {
        std::mem::take(&mut self.resizes.lock().expect("no holder panics"))
    }

    pub fn asked(&self) -> Option<i32> {
        Some(self.asked.load(SeqCst)).filter(|&signal| signal != 0)
    }

    /// How many signals have asked for an end.
    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub fn is_forwarding(&self) -> bool {
        self.forwarding.load(SeqCst)
    }

    /// The workload has started. It gets a signal that came just too early, too.
    pub fn forward(&self, outbox: &Outbox) {
        self.forwarding.store(true, SeqCst);
        self.asked().into_iter().for_each(|signal| outbox.send(ToSensor::Signal(signal)));
    }

    /// The sensor is alive, so it is up to the workload what comes of the last signal.
    pub fn answered(&self) {
        self.asked.store(0, SeqCst);
    }

    /// The record is safe, so from now on a signal ends this process.
    pub fn stand_down(&self) {
        self.over.store(true, SeqCst);
    }
}

/// Slow work is told of, and ends at a signal.
pub struct Waiter<'a> {
    pub note: fn(&str),
    pub interrupts: &'a Interrupts,
}

impl Progress for Waiter<'_> {
    fn note(&self, message: &str) {
        (self.note)(message);
    }

    fn cancelled(&self) -> bool {
        self.interrupts.asked().is_some()
    }
}

fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0)
}
