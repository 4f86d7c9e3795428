//! A guest's network. One judge rules on its packets, whether they come through the user-space
//! stack or are copied from a tap. It parses what the guest sends, so it is a confined process.

mod choice;
mod diversion;
mod dns;
mod hello;
mod judge;
mod lookups;
mod nat;
mod packet;
mod process;
mod start;
mod tap;
#[cfg(test)]
mod tests;

pub use choice::{Net, TapOptions};
pub use diversion::Diverted;
pub use dns::resolve;
pub use process::{SUBCOMMAND, serve};
pub use start::{Network, Plug};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for cannot be done.
    #[error("{0}")]
    Request(String),
    #[error("cannot set up the guest's network: {0}")]
    Machine(String),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Machine(error.to_string())
    }
}
