//! Reads a TCP flow from its segments, as far as it has DNS or a TLS hello.

use std::collections::BTreeMap;

use porthole_abi::kernel::tap::HELLO_WINDOW;

use crate::dns;
use crate::hello::{self, Hello};
use crate::judge::{Flow, Judge};
use crate::lookups::Course;

const DNS_WINDOW: usize = 128 << 10;
const EARLY_SEGMENTS: usize = 32;

/// One direction's bytes, from the first that have not been dealt with.
pub struct Stream {
    /// The sequence number of `bytes[0]`.
    start: u32,
    bytes: Vec<u8>,
    /// Segments that came before their turn, by offset.
    early: BTreeMap<usize, Vec<u8>>,
}

impl Stream {
    pub fn at(start: u32) -> Self {
        Self { start, bytes: Vec::new(), early: BTreeMap::new() }
    }

    fn offset(&self, sequence: u32) -> usize {
        sequence.wrapping_sub(self.start) as usize
    }

    /// The first bytes to come for each place are kept.
    fn add(&mut self, sequence: u32, payload: &[u8], window: usize) {
        let offset = self.offset(sequence);
        if offset < window && self.early.len() < EARLY_SEGMENTS {
            self.early.entry(offset).or_insert_with(|| payload.to_vec());
        }
        while let Some(first) = self.early.first_entry().filter(|it| *it.key() <= self.bytes.len())
        {
            let (offset, segment) = first.remove_entry();
            self.bytes.extend(segment.iter().skip(self.bytes.len() - offset));
        }
    }

    /// `None` until it is known.
    pub fn hello(&mut self, sequence: u32, payload: &[u8]) -> Option<Hello> {
        self.add(sequence, payload, HELLO_WINDOW as usize);
        match hello::read(&self.bytes) {
            Hello::Incomplete if self.early.len() == EARLY_SEGMENTS => Some(Hello::Unreadable),
            Hello::Incomplete => None,
            known => Some(known),
        }
    }
}

/// DNS over TCP. A segment goes on only once all of its questions are whole, and allowed.
pub struct Dialogue {
    asked: Stream,
    /// How much of `asked` is allowed.
    allowed: usize,
    /// Frames, each with where its payload ends.
    waiting: Vec<(usize, Vec<u8>)>,
    answered: Option<Stream>,
    heard: usize,
}

impl Dialogue {
    pub fn at(start: u32) -> Self {
        Self { asked: Stream::at(start), allowed: 0, waiting: Vec::new(), answered: None, heard: 0 }
    }

    /// The sequence number that the server expects.
    pub fn passed_up_to(&self) -> u32 {
        self.asked.start.wrapping_add(self.allowed as u32)
    }

    /// Gives the frames that may now go on, or `None` if the flow must be reset.
    pub fn ask(
        &mut self,
        sequence: u32,
        payload: &[u8],
        frame: Vec<u8>,
        flow: &Flow,
        judge: &mut Judge,
    ) -> Option<Vec<Vec<u8>>> {
        let offset = self.asked.offset(sequence);
        // It will be sent again.
        if offset > self.asked.bytes.len() || self.waiting.len() == EARLY_SEGMENTS {
            return Some(Vec::new());
        }
        self.asked.add(sequence, payload, DNS_WINDOW);
        let end = offset + payload.len();
        self.asked.bytes.get(offset..end).filter(|known| *known == payload)?;
        while let Some(message) = dns::unframed(&self.asked.bytes[self.allowed..]) {
            matches!(judge.ask(flow, message), Course::Pass).then_some(())?;
            self.allowed += 2 + message.len();
        }
        self.waiting.push((end, frame));
        // A client may send a length alone, and wait for it to be acknowledged.
        let limit = if judge.is_auditing() { usize::MAX } else { self.allowed + 2 };
        Some(
            self.waiting.extract_if(.., |(end, _)| *end <= limit).map(|(_, frame)| frame).collect(),
        )
    }

    pub fn hear(&mut self, sequence: u32, payload: &[u8], flow: &Flow, judge: &mut Judge) {
        let answered = self.answered.get_or_insert_with(|| Stream::at(sequence));
        answered.add(sequence, payload, 8 * DNS_WINDOW);
        while let Some(message) = dns::unframed(&answered.bytes[self.heard..]) {
            judge.hear(flow, message);
            self.heard += 2 + message.len();
        }
    }
}
