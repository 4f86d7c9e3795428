//! Moves records from the two rings to the wire, in the order in which they happened.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use porthole_abi::wire::{Bytes, Capture, ClockPair, FrameWriter, ToHost, What};

use crate::decode::{Batch, Decoder};
use crate::freezer::Freezer;
use crate::governor::Pause;
use crate::load::{Logger, Probes, Scope};
use crate::losses::Losses;
use crate::monotonic_ns;
use crate::ring::Reader;

/// The longest that a record waits to be sent. Each batch wakes the host, so few are sent sooner.
const TIMER_MS: u64 = 40;
/// A VMM is never quite idle, and little of what it does is kept. An exec wakes the pump anyway.
const VMM_TIMER_MS: u64 = 2000;
const BATCH_BYTES: usize = 128 << 10;
const RECORDS_PER_ROUND: usize = 4096;
/// How often losses and traffic are reported. The batch is the sensor's heartbeat too.
const TICK_NS: u64 = 1_000_000_000;
/// For a workload that somebody else started, once it has been idle for this long.
const SLOW_TICK_NS: u64 = 4 * TICK_NS;
const COUNTS_EVERY_NS: u64 = 5 * TICK_NS;

/// Where batches go.
pub trait Outlet {
    fn send(&mut self, batch: &Batch) -> Result<()>;
}

/// To a host that is there for as long as the sensor is.
pub struct Direct<'a> {
    pub host: &'a FrameWriter,
    pub clock: &'a Mutex<ClockPair>,
    pub number: u64,
}

pub enum Errand {
    Retune(Capture),
    /// Send all that happened before this time, and then say so.
    Flush(u64, Sender<()>),
    /// Nothing more can happen.
    Finish,
}

/// How other threads reach the pump.
#[derive(Clone)]
pub struct Errands(Arc<(EventFd, Mutex<Vec<Errand>>)>);

pub struct Pump<'a> {
    pub probes: &'a Probes,
    pub capture: Capture,
    pub freezer: &'a Freezer,
    pub logger: Logger,
    pub pauses: Receiver<Pause>,
    pub errands: Errands,
}

impl Errands {
    pub fn new() -> Result<Self> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(Arc::new((bell, Mutex::default()))))
    }

    pub fn give(&self, errand: Errand) {
        self.0.1.lock().expect("no holder panics").push(errand);
        let _ = self.0.0.write(1);
    }

    pub fn flush(&self) -> Receiver<()> {
        let (done, flushed) = channel();
        self.give(Errand::Flush(monotonic_ns(), done));
        flushed
    }

    fn take(&self) -> Vec<Errand> {
        std::mem::take(&mut self.0.1.lock().expect("no holder panics"))
    }
}

impl Pump<'_> {
    /// Runs until it is told to finish and everything has been sent.
    pub fn run(mut self, mut outlet: impl Outlet) -> Result<()> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        // By edge, so that only the probes' own wake-ups end a wait, and not any waiting record.
        let edge = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        for ring in [&self.probes.vital, &self.probes.bulk] {
            epoll.add(ring, edge)?;
        }
        epoll.add(&self.errands.0.0, edge)?;

        let mut rings = [self.probes.vital.reader(), self.probes.bulk.reader()];
        let mut decoder = Decoder::new(self.probes, &self.capture, self.freezer);
        let mut last_tick = monotonic_ns();
        let mut last_sent = last_tick;
        let is_vmm = matches!(self.probes.scope, Scope::Processes(_));
        let timer_ms = if is_vmm { VMM_TIMER_MS } else { TIMER_MS };
        let mut losses = Losses::new(last_tick, self.probes.sees_whole_machine());
        let (mut last_counts, mut finishing, mut is_asleep, mut flushes) =
            (last_tick, false, false, Vec::new());
        loop {
            for errand in self.errands.take() {
                match errand {
                    Errand::Retune(capture) => decoder.retune(&capture),
                    Errand::Flush(until, done) => flushes.push((until, done)),
                    Errand::Finish => finishing = true,
                }
            }
            let emptied = decode_round(&mut rings, &mut decoder);
            let (now, last) = (monotonic_ns(), finishing && emptied);
            for Pause { start, until, cause } in self.pauses.try_iter() {
                decoder.batch.push_unowned(start, What::Paused { until, cause });
            }
            let flushed =
                Vec::from_iter(flushes.extract_if(.., |it| emptied || it.0 < decoder.reached));
            let is_whole = last || !flushed.is_empty();
            let idle_for = now.saturating_sub(decoder.reached);
            let tick_ns = if is_vmm || (self.probes.adopts() && idle_for > SLOW_TICK_NS) {
                SLOW_TICK_NS
            } else {
                TICK_NS
            };
            let tick = is_whole || now - last_tick >= tick_ns;
            if tick {
                let with_counts = !is_vmm && (is_whole || now - last_counts >= COUNTS_EVERY_NS);
                (last_tick, last_counts) = (now, if with_counts { now } else { last_counts });
                decoder.tick(now, with_counts, last);
                losses.report(self.probes, now, &mut decoder.batch)?;
                self.logger.flush();
            }
            let is_due = now - last_sent >= timer_ms * 1_000_000;
            let waiting = decoder.batch.bytes.len();
            if tick || waiting >= BATCH_BYTES || (is_due && waiting > 0) {
                outlet.send(&decoder.batch)?;
                decoder.batch.clear();
            }
            flushed.into_iter().for_each(|(_, done)| _ = done.send(()));
            if is_due {
                last_sent = now;
            }
            if last {
                return Ok(());
            }
            let is_idle = !is_vmm && idle_for > TICK_NS && decoder.batch.bytes.is_empty();
            if std::mem::replace(&mut is_asleep, is_idle) != is_idle {
                // The next round finds any record that came just before this.
                self.probes.switch(|it| it.is_asleep = is_idle.into())?;
            } else if emptied {
                let left_ms = match is_asleep {
                    true => (tick_ns - (now - last_tick)).div_ceil(1_000_000),
                    false => timer_ms - (now - last_sent) / 1_000_000,
                };
                let _ = epoll.wait(&mut [EpollEvent::empty(); 3], left_ms as u16);
            }
        }
    }
}

impl Outlet for Direct<'_> {
    fn send(&mut self, batch: &Batch) -> Result<()> {
        let clock = *self.clock.lock().expect("no holder panics");
        for events in batch.pieces() {
            let (number, sent_at) = (self.number, monotonic_ns());
            self.host.send(&ToHost::Events { number, sent_at, clock, events: Bytes(events) })?;
            self.number += 1;
        }
        Ok(())
    }
}

/// Decodes the oldest records, and says whether that emptied the rings.
fn decode_round(rings: &mut [Reader; 2], decoder: &mut Decoder) -> bool {
    let mut emptied = false;
    for _ in 0..RECORDS_PER_ROUND {
        let Some(ring) = oldest(rings) else {
            emptied = true;
            break;
        };
        if let Some(record) = ring.peek() {
            decoder.decode(record);
        }
        ring.advance();
        if decoder.batch.bytes.len() >= BATCH_BYTES {
            break;
        }
    }
    rings.iter_mut().for_each(Reader::release);
    emptied
}

fn oldest<'a, 'ring>([first, second]: &'a mut [Reader<'ring>; 2]) -> Option<&'a mut Reader<'ring>> {
    let time = |ring: &mut Reader| ring.peek()?.first_chunk().copied().map(u64::from_ne_bytes);
    let (earlier_look, of_second) = (time(first), time(second));
    // A thread may have written to the first ring and then to the second, between the two looks.
    match (earlier_look.or_else(|| of_second.and_then(|_| time(first))), of_second) {
        (Some(of_first), Some(of_second)) if of_second < of_first => Some(second),
        (Some(_), _) => Some(first),
        (None, Some(_)) => Some(second),
        (None, None) => None,
    }
}
