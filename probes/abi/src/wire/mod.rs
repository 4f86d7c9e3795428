//! The conversation between a sensor and the host, over any byte stream.
//!
//! The sensor opens with [`PREAMBLE`]. After that, each side sends frames: a 32-bit little-endian
//! length, then one postcard-encoded [`ToHost`] or [`ToSensor`]. Enums only ever gain variants at
//! their end; any other change is a new [`VERSION`].

mod attach;
pub mod claim;
mod control;
pub mod desk;
mod event;
mod frame;
pub mod network;

pub use attach::*;
pub use control::*;
pub use event::*;
pub use frame::{Error, FRAME_LIMIT, FrameReader, FrameWriter, PREAMBLE, VERSION, decode};
