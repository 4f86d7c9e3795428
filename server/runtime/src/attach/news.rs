//! One queue for all that a session waits for, so that a silent wire holds up nothing else.

use std::io::Read;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use porthole_abi::wire::{self, FrameReader};
use porthole_guest::Ring;

use crate::signals::Interrupts;

/// How soon a sandbox that has gone is noticed.
pub const STEP: Duration = Duration::from_millis(500);
/// Above the time between an idle sensor's heartbeats.
pub const LONG_STEP: Duration = Duration::from_secs(5);
/// Of frames. Past this the wire is not read, and in the end the workload is paused.
const WAITING_LIMIT: usize = 4;

pub enum News {
    Ring(Ring),
    Signal,
    /// With the number of its wire. An error is that wire's last.
    Frame(u64, Result<Vec<u8>, wire::Error>),
}

pub struct Inbox {
    pub sender: SyncSender<News>,
    waiting: Receiver<News>,
    wires: u64,
}

impl Inbox {
    pub fn new() -> Self {
        let (sender, waiting) = sync_channel(WAITING_LIMIT);
        Self { sender, waiting, wires: 0 }
    }

    pub fn wake_on(&self, interrupts: &Interrupts) {
        let sender = self.sender.clone();
        let _ = interrupts.waker.set(Box::new(move || drop(sender.try_send(News::Signal))));
    }

    /// Frames of earlier wires are thrown away from now on.
    pub fn listen_to(&mut self, mut wire: FrameReader<impl Read + Send + 'static>) {
        self.forget_wire();
        let (number, sender) = (self.wires, self.sender.clone());
        std::thread::spawn(move || {
            loop {
                let frame = wire.next_frame().map(Vec::from);
                let is_last = frame.is_err();
                if sender.send(News::Frame(number, frame)).is_err() || is_last {
                    return;
                }
            }
        });
    }

    pub fn forget_wire(&mut self) {
        self.wires += 1;
    }

    /// `None` after a step with nothing.
    pub fn next(&self, step: Duration) -> Option<News> {
        let mut news = std::iter::from_fn(|| self.waiting.recv_timeout(step).ok());
        news.find(|it| !matches!(it, News::Frame(wire, _) if *wire != self.wires))
    }
}
