//! Finds secrets and personal data in bytes, however they are encoded, and masks them. `docs/secrets.md` has the rules.

mod assignments;
pub mod credentials;
mod decoding;
mod formats;
mod keys;
mod known;
pub mod personal;
mod runs;
mod scan;
mod shape;
mod stream;
#[cfg(test)]
mod tests;
mod traits;
mod vault;

pub use formats::{PLACEHOLDER_PREFIX, kinds};
pub use keys::{EscrowKey, KeyError, Keys};
pub use runs::encoded_texts;
pub use scan::Place;
pub use shape::SHORTEST;
pub use stream::{Piece, Released, Stream};
pub use vault::{Hit, Secret, Vault, masked};
