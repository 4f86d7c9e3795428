//! The host as a witness, and the policy. Every peer is in a network namespace that the test makes.

mod bounds;
mod egress;
mod response;
mod witness;
pub mod world;

use crate::lab::{fired, lines};
