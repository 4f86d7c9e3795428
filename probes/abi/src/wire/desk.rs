//! Where a guest finds what the gateway gives it, and how it asks about a tool call.
//!
//! A caller sends the desk a line that says who it is, and then a line for each message, after the byte for its way.
//! To each [`ASKED`] the desk answers with a line: empty to let it pass, or else the denial.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 2, 4)), 1);
/// The start of the addresses that the gateway's names resolve to. They are set aside for benchmarks, so no real server has one.
pub const NAMES: [u8; 2] = [198, 18];
/// This file is there if the policy has rules for tools.
pub const SIGN: &str = "/run/porthole/desk";
pub const AUTHORITY: &str = "/run/porthole/authority.pem";
/// The system's certificates, and that one.
pub const CERTIFICATES: &str = "/run/porthole/certificates.pem";

pub const HOOK: &str = "hook";
/// The server's name follows.
pub const SERVER: &str = "stdio:";
pub const ASKED: u8 = b'?';
/// What a server has answered.
pub const TOLD: u8 = b'!';
