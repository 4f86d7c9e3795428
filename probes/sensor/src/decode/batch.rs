use porthole_abi::kernel::Header;
use porthole_abi::wire::{Event, What};

/// A piece ends at the first event past this. With the largest exec it still fits in a frame.
const PIECE_BYTES: usize = 1 << 20;

/// Encoded events that wait to be sent.
#[derive(Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    piece_ends: Vec<usize>,
}

impl Batch {
    /// Adds an event with the time and the process of `header`.
    pub fn push(&mut self, header: &Header, what: What) {
        self.add(Event { ts: header.ts, process: header.process, pid: header.pid, what });
    }

    pub fn push_unowned(&mut self, ts: u64, what: What) {
        self.add(Event { ts, process: 0, pid: 0, what });
    }

    pub fn add(&mut self, event: Event) {
        if self.bytes.len() - self.piece_ends.last().unwrap_or(&0) > PIECE_BYTES {
            self.piece_ends.push(self.bytes.len());
        }
        event.append_to(&mut self.bytes);
    }

    /// The events, in at least one piece.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.piece_ends.iter().copied());
        let ends = self.piece_ends.iter().copied().chain([self.bytes.len()]);
        starts.zip(ends).map(|(start, end)| &self.bytes[start..end])
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(PIECE_BYTES);
        self.piece_ends.clear();
    }
}
