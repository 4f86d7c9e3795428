//! The ledger: an RFC 9162 Merkle log of what a store has recorded, and the keys that sign it.
//!
//! It opens no store. `docs/ledger.md` has the formats.

mod checkpoint;
mod digest;
mod entry;
mod history;
mod keys;
mod rows;
mod tree;

pub use checkpoint::Checkpoint;
pub use digest::Digest;
pub use entry::{Body, Entry, FileDigests, Kind, Mark, Pulse, Seal, TableSeal};
pub use history::{Downtime, History, Life};
pub use keys::{Keys, PublicKey, SecretKey};
pub use rows::RowHasher;
pub use tree::Tree;

/// What is wrong with something that claims to be part of a ledger.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

pub type Result<T> = std::result::Result<T, Invalid>;

fn invalid<T>(why: impl Into<String>) -> Result<T> {
    Err(Invalid(why.into()))
}
