//! One direction's bytes, on their way to `io`.

use porthole_detect::Hit;
use porthole_schema::Stream;
use porthole_schema::tables::Io;

use super::sink::{Actor, Sink};

/// What one process moves within this long is one row.
const ROW_NS: i64 = 10_000_000;
const ROW_BYTES: usize = 256 << 10;
const BINARY_LIMIT: usize = 256 << 10;
const BODY_LIMIT: usize = 32 << 20;

pub struct Spool {
    masker: porthole_detect::Stream<Actor>,
    in_last_row: usize,
    /// How much more is stored of any kind, and of bytes that are no text.
    room: usize,
    binary_room: usize,
    is_cut: bool,
}

impl Default for Spool {
    fn default() -> Self {
        Self {
            masker: Default::default(),
            in_last_row: 0,
            room: BODY_LIMIT,
            binary_room: BINARY_LIMIT,
            is_cut: false,
        }
    }
}

impl Spool {
    /// For one of the standard streams, whose text only the session's limit bounds.
    pub fn endless() -> Self {
        Self { room: usize::MAX, ..Self::default() }
    }

    /// For a body that may have to answer a rerun, text or not.
    pub fn for_replay() -> Self {
        Self { binary_room: BODY_LIMIT, ..Self::default() }
    }

    /// For bytes that are looked through, and never stored.
    pub fn withheld() -> Self {
        Self { room: 0, is_cut: true, ..Self::default() }
    }

    pub fn push(&mut self, actor: &Actor, bytes: &[u8]) {
        for piece in bytes.chunks(ROW_BYTES) {
            let mut continues = false;
            self.masker.push(actor.clone(), piece, |last| {
                continues = last.serial() == actor.serial()
                    && actor.ts - last.ts < ROW_NS
                    && self.in_last_row < ROW_BYTES;
                continues
            });
            self.in_last_row = piece.len() + if continues { self.in_last_row } else { 0 };
        }
    }

    /// What comes next is no part of the last row.
    pub fn end_row(&mut self) {
        self.in_last_row = ROW_BYTES;
    }

    pub fn bytes_held(&self) -> usize {
        self.masker.bytes_held()
    }

    /// Adds a row like `like` for each piece that is ready, and gives the hits in them.
    pub fn release(
        &mut self,
        has_ended: bool,
        stream: Stream,
        like: &Io,
        sink: &mut Sink,
    ) -> Vec<(Actor, Hit)> {
        let mut hits = Vec::new();
        for piece in self.masker.release(&mut sink.secrets.vault, has_ended) {
            let masked = piece.masked.as_deref().map(|masked| self.within_limits(masked));
            if masked.is_some_and(|(_, is_whole)| !is_whole)
                && !std::mem::replace(&mut self.is_cut, true)
            {
                let reason = "only the first 256 KiB of binary bytes outside the gateway, and 32 MiB of a body or a flow, are stored";
                sink.gap(&piece.tag, "cut", reason, like.flow_id);
            }
            let kept = masked.map(|it| it.0).filter(|kept| !kept.is_empty());
            sink.io(&piece.tag, stream, kept, Io { bytes: piece.length as i64, ..*like });
            hits.extend(piece.hits.into_iter().map(|hit| (piece.tag.clone(), hit)));
        }
        hits
    }

    /// With whether that is all.
    fn within_limits<'a>(&mut self, bytes: &'a [u8]) -> (&'a [u8], bool) {
        let is_binary = bytes.contains(&0) || str::from_utf8(bytes).is_err();
        let length =
            bytes.len().min(self.room).min(if is_binary { self.binary_room } else { usize::MAX });
        self.room -= length;
        self.binary_room -= if is_binary { length } else { 0 };
        (&bytes[..length], length == bytes.len())
    }
}
