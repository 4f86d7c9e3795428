//! Which flows go to the gateway. A name that it carries resolves to an address of its own, so no other name's flows do.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use mio::net::TcpStream;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use porthole_abi::wire::Protocol;
use porthole_abi::wire::desk;
use porthole_abi::wire::network::{Ends, Handover, Ruling};
use porthole_policy::{Entry, Host};
use serde::{Deserialize, Serialize};

use crate::judge::{Flow, Judge, NOT_LISTED};

const FIRST_ADDRESS: u32 = Ipv4Addr::new(desk::NAMES[0], desk::NAMES[1], 0, 1).to_bits();
const NAMES_LIMIT: usize = 65_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Diverted {
    pub hosts: Vec<Entry>,
    pub has_desk: bool,
    /// Nothing leaves: whatever the policy allows goes to the gateway.
    pub takes_all: bool,
}

#[derive(Default)]
pub struct Diversion {
    pub terms: Diverted,
    /// By their address, from the first.
    names: indexmap::IndexSet<String>,
    pub door: Option<OwnedFd>,
}

impl Diversion {
    pub fn has_name(&self, name: &str) -> bool {
        self.terms
            .hosts
            .iter()
            .any(|it| matches!(&it.host, Host::Name(pattern) if pattern.matches(name)))
    }

    pub fn has(&self, host: &str, port: u16) -> bool {
        self.terms.hosts.iter().any(|it| it.fits(host, port))
    }

    /// It has none for a name that no certificate could have, or once they have run out.
    pub fn addresses_of(&mut self, name: &str) -> Vec<IpAddr> {
        let has_room = self.names.len() < NAMES_LIMIT || self.names.contains(name);
        let index = (has_room && Host::named(name).is_some())
            .then(|| self.names.insert_full(name.to_owned()).0);
        Vec::from_iter(index.map(|it| Ipv4Addr::from_bits(FIRST_ADDRESS + it as u32).into()))
    }

    fn name_at(&self, ip: IpAddr) -> Option<&String> {
        let IpAddr::V4(ip) = ip else { return None };
        self.names.get_index(ip.to_bits().checked_sub(FIRST_ADDRESS)? as usize)
    }
}

impl Judge {
    /// The host that the gateway is to carry a flow to, if the flow is its own.
    pub fn gateways_host(&self, peer: SocketAddr) -> Option<String> {
        let Diversion { terms, door, .. } = &self.diversion;
        let address = door.as_ref().map(|_| self.outside(peer).ip().to_string())?;
        let is_its = self.diversion.has(&address, peer.port())
            || (terms.has_desk && peer == desk::ADDRESS)
            || (terms.takes_all && Some(peer) != self.resolver);
        self.diversion.name_at(peer.ip()).cloned().or(is_its.then_some(address))
    }

    /// `None` where the usual rules decide.
    pub fn rule_for_gateway(
        &self,
        Ends { protocol, peer, .. }: Ends,
    ) -> Option<(Ruling, Option<String>)> {
        let (host, name, port) =
            (self.gateways_host(peer)?, self.diversion.name_at(peer.ip()), peer.port());
        let denied = |reason: &str, missing| Ruling {
            is_denied: true,
            reason: Some(reason.to_owned()),
            missing,
        };
        let ruling = match name {
            _ if protocol != Protocol::Tcp => denied("the gateway carries only TCP", None),
            _ if self.diversion.has(&host, port) || peer == desk::ADDRESS => Ruling::default(),
            None => return None,
            Some(name) if self.egress.allows_name(name, port) => Ruling::default(),
            Some(name)
                if self.diversion.terms.takes_all
                    && !self.diversion.has_name(name)
                    && self.egress.has_networks() =>
            {
                Ruling::default()
            }
            Some(name) => {
                denied(NOT_LISTED, Host::named(name).map(|it| Entry::of(it, port).to_string()))
            }
        };
        Some((ruling, name.cloned()))
    }

    pub fn hand_over(&self, flow: &Flow, host: String) -> io::Result<TcpStream> {
        let door = self.diversion.door.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let (ours, theirs) = mio::net::UnixStream::pair()?;
        let words = Handover { flow: flow.attempt.flow, ends: flow.ends(), host };
        let words = postcard::to_stdvec(&words).map_err(io::Error::other)?;
        let stream = [theirs.as_raw_fd()];
        sendmsg::<()>(
            door.as_raw_fd(),
            &[IoSlice::new(&words)],
            &[ControlMessage::ScmRights(&stream)],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        // It is only read, written and shut down, as any stream is.
        Ok(OwnedFd::from(ours).into())
    }
}
