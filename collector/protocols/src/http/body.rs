//! Undoes a body's `Content-Encoding`, as its bytes come.

use std::io::{self, Write};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{MultiGzDecoder, ZlibDecoder};

use super::{Event, Head};
use crate::{Fault, MESSAGE_LIMIT, Side};

/// Just above the most that deflate can do.
pub const RATIO_LIMIT: usize = 1100;
const FIRST_ROOM: usize = 1 << 20;
/// Brotli's largest window, and twice what HTTP allows zstd.
const WINDOW_BITS: u32 = 24;
/// This first byte asks for a brotli window of up to a gigabyte.
const LARGE_WINDOW: u8 = 0x11;

#[derive(Default)]
struct Sink {
    bytes: Vec<u8>,
    room: usize,
    is_full: bool,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_full |= bytes.len() > self.room;
        self.room = self.room.checked_sub(bytes.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<Sink>>),
    Deflate(Box<ZlibDecoder<Sink>>),
    Brotli(Box<DecompressorWriter<Sink>>),
    Zstd(zstd::stream::write::Decoder<'static, Sink>),
    Unknown,
    Failed,
}

pub struct Body {
    exchange: u64,
    side: Side,
    decoder: Decoder,
    decoded: usize,
    has_begun: bool,
}

impl Body {
    pub fn new(exchange: u64, side: Side, head: &Head) -> Self {
        Self::with_coding(exchange, side, head.field("content-encoding"))
    }

    fn with_coding(exchange: u64, side: Side, coding: Option<&str>) -> Self {
        let sink = Sink { room: FIRST_ROOM, ..Sink::default() };
        let decoder = match coding.map(str::to_ascii_lowercase).as_deref() {
            None | Some("" | "identity" | "aws-chunked") => Decoder::Identity,
            Some("gzip" | "x-gzip") => Decoder::Gzip(MultiGzDecoder::new(sink).into()),
            Some("deflate") => Decoder::Deflate(ZlibDecoder::new(sink).into()),
            Some("br") => Decoder::Brotli(DecompressorWriter::new(sink, 16 << 10).into()),
            Some("zstd") => zstd::stream::write::Decoder::new(sink)
                .and_then(|mut it| it.window_log_max(WINDOW_BITS).map(|()| it))
                .map_or(Decoder::Unknown, Decoder::Zstd),
            Some(_) => Decoder::Unknown,
        };
        Self { exchange, side, decoder, decoded: 0, has_begun: false }
    }

    pub fn read(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        if bytes.is_empty() {
            return;
        }
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let (decoded, fault) = match &mut self.decoder {
            Decoder::Identity => (bytes.to_vec(), None),
            Decoder::Gzip(it) => through(&mut **it, MultiGzDecoder::get_mut, bytes),
            Decoder::Deflate(it) => through(&mut **it, ZlibDecoder::get_mut, bytes),
            Decoder::Brotli(_) if is_first && bytes[0] == LARGE_WINDOW => {
                (Vec::new(), Some(Fault::Encoding))
            }
            Decoder::Brotli(it) => through(&mut **it, DecompressorWriter::get_mut, bytes),
            Decoder::Zstd(it) => through(it, zstd::stream::write::Decoder::get_mut, bytes),
            Decoder::Unknown => (Vec::new(), Some(Fault::Encoding)),
            Decoder::Failed => (Vec::new(), None),
        };
        self.decoded += decoded.len();
        events.extend((!decoded.is_empty()).then_some(Event::Body(
            self.exchange,
            self.side,
            decoded,
        )));
        if let Some(fault) = fault {
            self.decoder = Decoder::Failed;
            events.push(Event::Fault(fault));
        }
        if matches!(self.decoder, Decoder::Failed) {
            events.push(Event::Stray(self.side, bytes.to_vec()));
        }
    }

    pub fn side(&self) -> Side {
        self.side
    }

    pub fn end(self, is_whole: bool, events: &mut Vec<Event>) {
        events.push(Event::End(
            self.exchange,
            self.side,
            is_whole && !matches!(self.decoder, Decoder::Failed),
        ));
    }

    /// About: a decoder's tables, and as much of its window as it has filled.
    pub fn bytes_held(&self) -> usize {
        match self.decoder {
            Decoder::Gzip(_) | Decoder::Deflate(_) => 96 << 10,
            Decoder::Brotli(_) | Decoder::Zstd(_) => {
                (256 << 10) + self.decoded.min(1 << WINDOW_BITS)
            }
            _ => size_of::<Self>(),
        }
    }
}

/// For a body that is read apart from its connection.
pub struct Unpacker(Body);

impl Unpacker {
    /// `None` if that coding leaves it as it is.
    pub fn new(coding: &str) -> Option<Self> {
        Some(Self(Body::with_coding(0, Side::Server, Some(coding))))
            .filter(|it| !matches!(it.0.decoder, Decoder::Identity))
    }

    /// Whether its coding is known.
    pub fn check(&self) -> Result<(), Fault> {
        if matches!(self.0.decoder, Decoder::Unknown) { Err(Fault::Encoding) } else { Ok(()) }
    }

    pub fn read(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Fault> {
        let (mut events, mut unpacked) = (Vec::new(), Vec::new());
        self.0.read(bytes, &mut events);
        for event in events {
            match event {
                Event::Body(_, _, bytes) => unpacked = bytes,
                Event::Fault(fault) => return Err(fault),
                _ => return Err(Fault::Encoding),
            }
        }
        Ok(unpacked)
    }
}

fn through<D: Write>(
    decoder: &mut D,
    sink_of: fn(&mut D) -> &mut Sink,
    bytes: &[u8],
) -> (Vec<u8>, Option<Fault>) {
    let sink = sink_of(decoder);
    sink.room = (sink.room + RATIO_LIMIT * bytes.len()).min(MESSAGE_LIMIT);
    let outcome = decoder.write_all(bytes).and_then(|()| decoder.flush());
    let sink = sink_of(decoder);
    let fault = outcome.err().map(|_| if sink.is_full { Fault::Bomb } else { Fault::Encoding });
    (std::mem::take(&mut sink.bytes), fault)
}
