//! One queue for all that a session waits for, so that a silent wire holds up nothing else.

use std::cell::RefCell;
use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use porthole_abi::wire::{self, FrameReader};
use porthole_guest::Ring;

use crate::Commons;
use crate::signals::Interrupts;

/// How soon a sandbox that has gone is noticed.
pub const STEP: Duration = Duration::from_millis(500);
/// Above the time between an idle sensor's heartbeats.
pub const LONG_STEP: Duration = Duration::from_secs(5);
/// A wire that has more than this waiting is read again at once.
const TRICKLE_BYTES: usize = 32 << 10;
/// Of the frames that were read together. Past this the wire is not read, and in the end the workload is paused.
const WAITING_LIMIT: usize = 4;

pub enum News {
    Ring(Ring),
    Signal,
    /// With the number of its wire. An error is that wire's last.
    Frame(u64, Result<Vec<u8>, wire::Error>),
}

pub struct Inbox {
    pub sender: SyncSender<Vec<News>>,
    waiting: Receiver<Vec<News>>,
    unread: RefCell<std::vec::IntoIter<News>>,
    wires: u64,
    /// Under a server.
    pub commons: Option<Arc<Commons>>,
}

fn has_frame(bytes: &[u8]) -> bool {
    bytes
        .split_first_chunk()
        .is_some_and(|(length, rest)| rest.len() >= u32::from_le_bytes(*length) as usize)
}

impl Inbox {
    pub fn new() -> Self {
        let (sender, waiting) = sync_channel(WAITING_LIMIT);
        Self { sender, waiting, unread: RefCell::default(), wires: 0, commons: None }
    }

    pub fn wake_on(&self, interrupts: &Interrupts) {
        let sender = self.sender.clone();
        let _ = interrupts.waker.set(Box::new(move || drop(sender.try_send(vec![News::Signal]))));
    }

    /// Frames of earlier wires are thrown away from now on.
    pub fn listen_to(&mut self, mut wire: FrameReader<impl Read + Send + 'static>) {
        self.forget_wire();
        let (number, sender, commons) = (self.wires, self.sender.clone(), self.commons.clone());
        std::thread::spawn(move || {
            loop {
                let (mut frames, mut bytes, mut is_last) = (Vec::new(), 0, false);
                while frames.is_empty() || (!is_last && has_frame(wire.stream().buffer())) {
                    let frame = wire.next_frame().map(Vec::from);
                    (bytes, is_last) = (bytes + frame.as_ref().map_or(0, Vec::len), frame.is_err());
                    frames.push(News::Frame(number, frame));
                }
                if sender.send(frames).is_err() || is_last {
                    return;
                }
                commons
                    .iter()
                    .filter(|_| bytes < TRICKLE_BYTES)
                    .for_each(|it| it.let_frames_gather());
            }
        });
    }

    pub fn forget_wire(&mut self) {
        self.wires += 1;
    }

    /// `None` after a step with nothing.
    pub fn next(&self, step: Duration) -> Option<News> {
        let mut unread = self.unread.borrow_mut();
        let mut news = std::iter::from_fn(|| {
            if unread.len() == 0 {
                *unread = self.waiting.recv_timeout(step).ok()?.into_iter();
            }
            unread.next()
        });
        news.find(|it| !matches!(it, News::Frame(wire, _) if *wire != self.wires))
    }
}
