//! The event tables. A column's doc comment is what `describe` and the reference page say of it.

mod content;
mod files;
mod findings;
mod network;
mod processes;
mod record;

pub use content::{Call, Io, Message, Package, Sighting, Tool};
pub use files::{FileOperation, Version};
pub use findings::{Assignment, Decision, Finding};
pub use network::{Connection, Dns, Ruling, Traffic};
pub use processes::{Exec, Lifecycle, Syscall, SyscallCount};
pub use record::{Action, Gap, LogEntry, Vmm};

use crate::{Row, Table};

/// A table's place is its number in the feed's messages, so a new one goes last.
pub const ALL: &[&Table] = &[
    Lifecycle::TABLE,
    Exec::TABLE,
    FileOperation::TABLE,
    Version::TABLE,
    Connection::TABLE,
    Traffic::TABLE,
    Dns::TABLE,
    Syscall::TABLE,
    SyscallCount::TABLE,
    Io::TABLE,
    Message::TABLE,
    Call::TABLE,
    Tool::TABLE,
    Package::TABLE,
    Sighting::TABLE,
    Vmm::TABLE,
    LogEntry::TABLE,
    Gap::TABLE,
    Finding::TABLE,
    Decision::TABLE,
    Action::TABLE,
    Assignment::TABLE,
    Ruling::TABLE,
];

pub fn named(name: &str) -> Option<&'static Table> {
    ALL.iter().copied().find(|table| table.name == name)
}
