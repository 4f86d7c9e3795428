//! What a profile's sessions usually do, and how far one strays from that. `docs/baselines.md` has the method.
//!
//! A [`Digest`] turns rows into steps. A [`Baseline`] is learned from those of many sessions, and a
//! [`Scorer`] looks for chains of rare ones in a session's.

mod baseline;
mod chains;
mod digest;
mod drift;
mod general;
mod learn;
mod rarity;
mod scorer;
mod step;

pub use baseline::{Baseline, FEWEST_SESSIONS, Usual};
pub use digest::{Cited, Digest, TABLES};
pub use drift::{Change, within_session};
pub use scorer::{Anomaly, Scorer};
pub use step::Kind;
