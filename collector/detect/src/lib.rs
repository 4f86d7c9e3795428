//! Finds secrets in bytes, however they are encoded, and masks them. `docs/secrets.md` has the rules.

mod assignments;
pub mod credentials;
mod decoding;
mod formats;
mod keys;
mod known;
mod runs;
mod scan;
mod shape;
mod stream;
#[cfg(test)]
mod tests;
mod traits;
mod vault;

pub use formats::kinds;
pub use keys::{EscrowKey, KeyError, Keys};
pub use scan::Place;
pub use shape::SHORTEST;
pub use stream::{Piece, Released, Stream};
pub use vault::{Hit, Secret, Vault, masked};
