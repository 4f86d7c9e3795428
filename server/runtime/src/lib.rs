//! Supervises a session: its sandbox, its standard streams, its rows and its rules.

mod attach;
mod committer;
mod commons;
mod content;
mod control;
mod conversation;
mod egress;
mod error;
mod first_row;
mod helm;
mod hindsight;
mod hook;
mod import;
mod input;
mod inspection;
mod intake;
mod journal;
mod judging;
mod launch;
mod meter;
mod naming;
mod outbox;
mod output;
mod protection;
mod reading;
mod receipts;
mod recorder;
mod rerun;
mod run;
mod sampler;
mod signals;
mod supervision;
mod terminal;
pub mod traced;
mod user;
mod versions;
mod vmm;
mod watchdog;

pub use attach::{Attach, SharedFolder, Target, examine_guest};
pub use commons::{Commons, Leash};
pub use control::Response;
pub use error::Error;
pub use hook::record_claim;
pub use import::{Import, Imported};
pub use input::Feed;
pub use inspection::{Found, Inspection};
pub use meter::{Counters, Meter, Presence};
pub use naming::Naming;
pub use porthole_ingest::gvisor::configuration as gvisor_configuration;
pub use recorder::Outcome;
pub use rerun::{Changes, Rerun};
pub use run::{GuestOptions, Run};
pub use user::{account_name, caller};

/// The exit code when Porthole itself failed.
pub const FAILED: u8 = 125;
