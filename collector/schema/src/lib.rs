//! Porthole's tables, the ids in them, and how bytes become text.

mod cells;
mod column;
mod ids;
mod metadata;
mod rows;
mod severity;
mod stream;
mod table;
pub mod tables;
pub mod text;
mod trace;

pub use cells::Cells;
pub use column::Evidence;
pub use ids::SessionId;
pub use rows::{Batches, Origin, Row, Rows, Stamped, Witness};
pub use severity::Severity;
pub use stream::{Keep, Stream};
pub use table::{Column, Stamp, Table};
pub use trace::TraceParent;

/// The host's clock, in nanoseconds since 1970, as the time columns hold it.
pub fn now_ns() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i64)
}
