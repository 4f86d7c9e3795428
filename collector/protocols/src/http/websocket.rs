//! One side's WebSocket frames, as whole messages.

use std::io::Cursor;

use flate2::{Decompress, FlushDecompress};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::OpCode;

use crate::{Fault, MESSAGE_LIMIT};

/// The sender leaves this off each compressed message.
const FLUSH: [u8; 4] = [0, 0, 0xff, 0xff];

pub struct Reader {
    message: Vec<u8>,
    is_compressed: bool,
    inflater: Option<Decompress>,
}

impl Reader {
    pub fn new(may_compress: bool) -> Self {
        Self {
            message: Vec::new(),
            is_compressed: false,
            inflater: may_compress.then(|| Decompress::new(false)),
        }
    }

    pub fn read(&mut self, rest: &mut &[u8], mut take: impl FnMut(Vec<u8>)) -> Result<(), Fault> {
        loop {
            let mut cursor = Cursor::new(*rest);
            let Some((header, length)) =
                FrameHeader::parse(&mut cursor).map_err(|_| Fault::WebSocket)?
            else {
                return Ok(());
            };
            if length > (MESSAGE_LIMIT - self.message.len()) as u64 {
                return Err(Fault::LongMessage);
            }
            let Some((payload, left)) =
                rest[cursor.position() as usize..].split_at_checked(length as usize)
            else {
                return Ok(());
            };
            *rest = left;
            let unmasked = payload
                .iter()
                .zip(header.mask.unwrap_or_default().into_iter().cycle())
                .map(|(a, b)| a ^ b);
            if let OpCode::Control(_) = header.opcode {
                // More than a ping's number or a close's code is data.
                (length > 8).then(|| take(unmasked.collect()));
                continue;
            }
            self.is_compressed |= header.rsv1;
            self.message.extend(unmasked);
            if header.is_final {
                let message = std::mem::take(&mut self.message);
                take(if std::mem::take(&mut self.is_compressed) {
                    self.inflate(message)?
                } else {
                    message
                });
            }
        }
    }

    fn inflate(&mut self, mut message: Vec<u8>) -> Result<Vec<u8>, Fault> {
        let inflater = self.inflater.as_mut().ok_or(Fault::WebSocket)?;
        message.extend(FLUSH);
        let (mut inflated, start) = (Vec::new(), inflater.total_in());
        while inflated.len() == inflated.capacity() {
            if inflated.len() > MESSAGE_LIMIT {
                return Err(Fault::LongMessage);
            }
            inflated.reserve(inflated.len() + 4 * message.len());
            let rest = &message[(inflater.total_in() - start) as usize..];
            let status = inflater
                .decompress_vec(rest, &mut inflated, FlushDecompress::Sync)
                .map_err(|_| Fault::WebSocket)?;
            if status == flate2::Status::StreamEnd {
                inflater.reset(false);
                break;
            }
        }
        Ok(inflated)
    }

    pub fn bytes_held(&self) -> usize {
        self.message.len() + self.inflater.as_ref().map_or(0, |_| 48 << 10)
    }
}
