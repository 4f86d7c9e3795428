//! What the process that judges a guest's packets reports. It is built with the host, so these have no version.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Protocol, SocketOp};

/// As the workload sees them. A protocol that has no ports has 0.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ends {
    pub protocol: Protocol,
    pub guest: SocketAddr,
    pub peer: SocketAddr,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ruling {
    pub is_denied: bool,
    /// Why it is denied, or would be but for audit mode.
    pub reason: Option<String>,
    /// The entry of `allow` that it lacks.
    pub missing: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// In nanoseconds since 1970.
    pub ts: i64,
    pub seen: Seen,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Seen {
    Attempt(Attempt),
    Traffic {
        flow: u64,
        bytes_out: u64,
        bytes_in: u64,
        closed: bool,
    },
    Lookup(Lookup),
    Dropped {
        reason: String,
        count: u64,
    },
    /// On a passive tap, in place of `Dropped`.
    Unread {
        reason: String,
        count: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// Counts from 1.
    pub flow: u64,
    pub ends: Ends,
    pub op: SocketOp,
    /// Whether this is about the flow's TLS hello, whose server name `domain` then is.
    pub is_hello: bool,
    pub domain: Option<String>,
    pub errno: u32,
    pub ruling: Ruling,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub flow: u64,
    pub name: String,
    pub record_type: String,
    pub answers: Vec<String>,
    pub outcome: String,
    pub ruling: Ruling,
}

/// A connection that the judge hands to the gateway, with one end of a stream. The guest's handshake waits for a byte on that.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub flow: u64,
    pub ends: Ends,
    /// The name that the guest looked up, or else the address that the host would dial.
    pub host: String,
}
