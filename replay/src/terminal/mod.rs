//! A session's terminal. Recorded bytes go to an emulator, and only what that shows goes on.

mod cast;
mod paint;
mod player;
mod sieve;
mod tape;
mod timeline;
mod transcript;
mod view;

pub use player::{Controls, play};
pub(crate) use tape::What;
pub use tape::{Input, Tape};
