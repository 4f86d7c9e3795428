//! Moves records from the two rings to the wire, in the order in which they happened.

use std::sync::Mutex;
use std::sync::mpsc::Receiver;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::EventFd;
use porthole_abi::wire::{Bytes, Capture, ClockPair, FrameWriter, ToHost, What};

use crate::cgroup::Freezer;
use crate::decode::{Batch, Decoder};
use crate::governor::Pause;
use crate::load::{Logger, Probes};
use crate::losses::Losses;
use crate::monotonic_ns;
use crate::ring::Reader;

/// The longest that a record waits to be sent. Each batch wakes the host, so few are sent sooner.
const TIMER_MS: u64 = 40;
const BATCH_BYTES: usize = 128 << 10;
const RECORDS_PER_ROUND: usize = 4096;
/// How often losses and traffic are reported. The batch is the sensor's heartbeat too.
const TICK_NS: u64 = 1_000_000_000;
const COUNTS_EVERY_TICKS: u64 = 5;

pub struct Pump<'a> {
    pub probes: &'a Probes,
    pub capture: Capture,
    /// Unless the workload must never be paused.
    pub freezer: Option<&'a Freezer>,
    pub logger: Logger,
    pub pauses: Receiver<Pause>,
    pub host: &'a FrameWriter,
    pub clock: &'a Mutex<ClockPair>,
    pub whole_machine: bool,
}

impl Pump<'_> {
    /// Runs until `finished` is signalled and everything has been sent.
    pub fn run(mut self, finished: &EventFd) -> Result<()> {
        const FINISHED: u64 = 1;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        // By edge, so that only the probes' own wake-ups end a wait, and not any waiting record.
        for ring in [&self.probes.vital, &self.probes.bulk] {
            epoll.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        epoll.add(finished, EpollEvent::new(EpollFlags::EPOLLIN, FINISHED))?;

        let mut rings = [self.probes.vital.reader(), self.probes.bulk.reader()];
        let mut decoder = Decoder::new(self.probes, &self.capture, self.freezer);
        let mut last_tick = monotonic_ns();
        let mut last_sent = last_tick;
        let mut losses = Losses::new(last_tick, self.whole_machine);
        let (mut number, mut ticks, mut finishing) = (0, 0, false);
        loop {
            let emptied = decode_round(&mut rings, &mut decoder);
            let (now, last) = (monotonic_ns(), finishing && emptied);
            for Pause { start, until, cause } in self.pauses.try_iter() {
                decoder.batch.push_unowned(start, What::Paused { until, cause });
            }
            let tick = last || now - last_tick >= TICK_NS;
            if tick {
                (last_tick, ticks) = (now, ticks + 1);
                decoder.tick(now, last || ticks % COUNTS_EVERY_TICKS == 0, last);
                losses.report(self.probes, now, &mut decoder.batch)?;
                self.logger.flush();
            }
            let is_due = now - last_sent >= TIMER_MS * 1_000_000;
            let waiting = decoder.batch.bytes.len();
            if tick || waiting >= BATCH_BYTES || (is_due && waiting > 0) {
                self.send(&mut number, &mut decoder.batch)?;
            }
            if is_due {
                last_sent = now;
            }
            if last {
                return Ok(());
            }
            if emptied {
                let mut ready = [EpollEvent::empty(); 3];
                let left = TIMER_MS - (now - last_sent) / 1_000_000;
                let count = epoll.wait(&mut ready, left as u8).unwrap_or(0);
                finishing = ready[..count].iter().any(|event| event.data() == FINISHED);
            }
        }
    }

    fn send(&self, number: &mut u64, batch: &mut Batch) -> Result<()> {
        let clock = *self.clock.lock().expect("no holder panics");
        for events in batch.pieces() {
            let sent_at = monotonic_ns();
            self.host.send(&ToHost::Events {
                number: *number,
                sent_at,
                clock,
                events: Bytes(events),
            })?;
            *number += 1;
        }
        batch.clear();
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
