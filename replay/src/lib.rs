//! Tells what a session did, plays it, and compares it with others. `docs/replay.md` is the manual.

mod diff;
mod events;
mod recorded;
mod report;
mod setup;
mod story;
mod suggestion;
mod terminal;
mod versions;
mod why;
mod words;

pub use diff::{Changed, Comparison, Side, changed};
pub use events::{Event, IS_CHANGE, follow};
pub use recorded::{Point, Recorded};
pub use report::Report;
pub use setup::{Launched, Setup};
pub use story::{Focus, story};
pub use suggestion::suggest_policy;
pub use terminal::{Controls, Input, Tape, play};
pub use versions::Files;
pub use why::Cause;
pub use words::{base_name, brief, counted, error_name, number};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The session has no such thing.
    #[error("{0}")]
    Request(String),
    #[error(transparent)]
    Query(#[from] porthole_query::Error),
    #[error(transparent)]
    Store(#[from] porthole_store::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;
