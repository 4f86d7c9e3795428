//! The stream of Ethernet frames between QEMU and the stack. Each has its length before it.

use std::io::{self, ErrorKind, Read, Write};

use mio::net::UnixStream;

use super::GUEST_MAC;
use crate::packet::{ETHERNET, IPV4, IPV6};

const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 2, 2];
/// QEMU sends no longer one.
const FRAME_LIMIT: usize = 68 << 10;
const READ_BYTES: usize = 512 << 10;
/// Past this, TCP waits. Past four times this, other packets are dropped.
const CONGESTED: usize = 512 << 10;

pub struct Inlet {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
}

pub struct Outlet {
    pub stream: UnixStream,
    waiting: Vec<u8>,
}

impl Default for Inlet {
    fn default() -> Self {
        Self { bytes: vec![0; READ_BYTES].into(), start: 0, end: 0 }
    }
}

impl Inlet {
    /// Says whether it got anything.
    pub fn fill(&mut self, mut stream: &UnixStream) -> io::Result<bool> {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        match stream.read(&mut self.bytes[self.end..]) {
            Ok(length) => {
                self.end += length;
                Ok(length > 0)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn next_frame(&mut self) -> io::Result<Option<&[u8]>> {
        let Some((length, rest)) = self.bytes[self.start..self.end].split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > FRAME_LIMIT {
            return Err(io::Error::other(format!("the VMM sent a frame of {length} bytes")));
        }
        Ok(rest.get(..length).inspect(|_| self.start += 4 + length))
    }
}

impl Outlet {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, waiting: Vec::new() }
    }

    pub fn is_congested(&self) -> bool {
        self.waiting.len() > CONGESTED
    }

    /// Has `fill` write an IP packet in place.
    pub fn add<R>(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let before = self.waiting.len();
        self.waiting.extend(((ETHERNET + length) as u32).to_be_bytes());
        self.waiting.extend([GUEST_MAC, OWN_MAC].as_flattened());
        let start = self.waiting.len() + 2;
        self.waiting.resize(start + length, 0);
        let result = fill(&mut self.waiting[start..]);
        let kind = if self.waiting.get(start).is_some_and(|it| it >> 4 == 4) { IPV4 } else { IPV6 };
        self.waiting[start - 2..start].copy_from_slice(&kind);
        if before > 4 * CONGESTED {
            self.waiting.truncate(before);
        }
        result
    }

    pub fn send(&mut self, packet: Option<Vec<u8>>) {
        if let Some(packet) = packet {
            self.add(packet.len(), |room| room.copy_from_slice(&packet));
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let mut sent = 0;
        while sent < self.waiting.len() {
            match self.stream.write(&self.waiting[sent..]) {
                Ok(length) => sent += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        self.waiting.drain(..sent);
        Ok(())
    }
}
