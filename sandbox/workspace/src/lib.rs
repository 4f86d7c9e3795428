//! A workspace's files over time. `docs/replay.md` says what is kept.
//!
//! A [`Tracker`] reads what has changed, while the workload waits. An [`Archivist`] masks and stores
//! that behind it, and makes the rows.

mod archivist;
mod beneath;
mod hearing;
mod reading;
mod restore;
mod tracker;
mod watching;

pub use archivist::Archivist;
pub use hearing::hear;
pub use reading::Content;
pub use restore::{RestoreError, Restored, restore};
pub use tracker::{Report, Scope, Tracker};
pub use watching::Watch;

/// The `source` of its gaps.
const SOURCE: &str = "versions";
