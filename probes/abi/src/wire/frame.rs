use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

pub const VERSION: u8 = 1;
pub const PREAMBLE: [u8; 8] = [b'P', b'O', b'R', b'T', b'H', b'O', b'L', VERSION];
/// Above the largest argv and environment that the kernel takes, which a launch must carry.
pub const FRAME_LIMIT: usize = 8 << 20;
/// Some vsock back ends lose larger writes.
const WRITE_LIMIT: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection closed")]
    Closed,
    #[error("the connection closed in the middle of a frame")]
    CutShort,
    #[error("the peer is not a Porthole sensor")]
    NotASensor,
    #[error("the sensor speaks wire version {0}, and this release speaks only {VERSION}")]
    Version(u8),
    #[error("a frame of {0} bytes is past the limit of {FRAME_LIMIT}")]
    TooLarge(usize),
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            UnexpectedEof | ConnectionReset | BrokenPipe => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

pub struct FrameReader<R> {
    stream: BufReader<R>,
    frame: Vec<u8>,
}

impl<R: Read> FrameReader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream: BufReader::with_capacity(64 << 10, stream), frame: Vec::new() }
    }

    pub fn expect_preamble(&mut self) -> Result<(), Error> {
        let mut preamble = [0; PREAMBLE.len()];
        self.stream.read_exact(&mut preamble)?;
        match preamble {
            PREAMBLE => Ok(()),
            [name @ .., version] if PREAMBLE.starts_with(&name) => Err(Error::Version(version)),
            _ => Err(Error::NotASensor),
        }
    }

    /// Passes over everything up to the end of `mark`.
    pub fn skip_past(&mut self, mark: &[u8]) -> Result<(), Error> {
        let mut last = VecDeque::new();
        for byte in self.stream.by_ref().bytes() {
            last.push_back(byte?);
            last.drain(..last.len().saturating_sub(mark.len()));
            if last.iter().eq(mark) {
                return Ok(());
            }
        }
        Err(Error::Closed)
    }

    /// For bytes that are no frame.
    pub fn stream(&mut self) -> &mut BufReader<R> {
        &mut self.stream
    }

    pub fn receive<'a, T: Deserialize<'a>>(&'a mut self) -> Result<T, Error> {
        decode(self.next_frame()?)
    }

    pub fn next_frame(&mut self) -> Result<&[u8], Error> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > FRAME_LIMIT {
            return Err(Error::TooLarge(length));
        }
        self.frame.resize(length, 0);
        self.stream.read_exact(&mut self.frame).map_err(|error| match error.into() {
            Error::Closed => Error::CutShort,
            other => other,
        })?;
        Ok(&self.frame)
    }
}

pub fn decode<'a, T: Deserialize<'a>>(frame: &'a [u8]) -> Result<T, Error> {
    Ok(postcard::from_bytes(frame)?)
}

/// The sending half. Clones share the stream, and their frames never interleave.
#[derive(Clone)]
pub struct FrameWriter(Arc<Mutex<dyn Write + Send>>);

impl FrameWriter {
    pub fn new(stream: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    pub fn send(&self, message: &impl Serialize) -> Result<(), Error> {
        let mut frame = postcard::to_extend(message, vec![0; 4])?;
        let length = frame.len() - 4;
        if length > FRAME_LIMIT {
            return Err(Error::TooLarge(length));
        }
        frame[..4].copy_from_slice(&(length as u32).to_le_bytes());
        let mut stream = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(frame.chunks(WRITE_LIMIT).try_for_each(|chunk| stream.write_all(chunk))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Events, ToHost};

    fn first_error(bytes: &[u8]) -> String {
        let mut reader = FrameReader::new(bytes);
        let result = reader.expect_preamble().and_then(|()| reader.receive::<ToHost>().map(drop));
        result.unwrap_err().to_string()
    }

    #[test]
    fn each_kind_of_bad_stream_is_named() {
        let after_preamble = |bytes: &[u8]| first_error(&[&PREAMBLE, bytes].concat());
        assert!(first_error(b"SSH-2.0-x").contains("not a Porthole sensor"));
        assert!(first_error(b"PORTHOL\x09").contains("version 9"));
        assert!(after_preamble(&[0xff; 4]).contains("past the limit"));
        assert!(after_preamble(&[9, 0, 0, 0, 1]).contains("middle of a frame"));
        assert!(after_preamble(&[1, 0, 0, 0, 99]).contains("malformed"));
    }

    #[test]
    fn random_bytes_decode_or_fail_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut decoded = 0;
        for _ in 0..100_000 {
            let small = |_| if random.u8(..8) == 0 { random.u8(..) } else { random.u8(..4) };
            let bytes: Vec<u8> = (0..40).map(small).collect();
            decoded += usize::from(postcard::from_bytes::<ToHost>(&bytes).is_ok());
            decoded += Events::new(&bytes).flatten().count();
        }
        assert!(decoded > 1000, "the inputs reach past the first byte");
    }
}
