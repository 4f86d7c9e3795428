//! The far end of a flow, and the sightings of what passes to and from it.

use std::net::{IpAddr, SocketAddr};

use porthole_abi::wire::{Connection, Protocol};
use porthole_detect::Hit;
use porthole_schema::{Stream, text};

use super::sink::{Actor, Sink};
use crate::secrets::{Destination, Seen, host_and_port};

pub struct Peer {
    pub flow: u64,
    pub flow_id: String,
    pub ip: Option<IpAddr>,
    pub port: Option<u32>,
    pub socket_path: Option<String>,
    /// Those that the host saw resolve to it. `None` if the host does not see this flow.
    pub names: Option<Vec<String>>,
    pub is_client: bool,
    pub has_datagrams: bool,
    /// Whether the workload has its other end too, and this is the server's.
    pub is_mirror: bool,
    pub is_gateways: bool,
    /// Whether the gateway may block a request for what is in it.
    pub may_block: bool,
}

/// Where in an HTTP message something is.
#[derive(Default)]
pub struct Within<'a> {
    pub host: Option<&'a str>,
    pub header: Option<String>,
    pub wrapping: Option<&'a str>,
    pub is_blocked: bool,
}

impl Peer {
    pub fn of(connection: &Connection, flow_id: String) -> Self {
        Self {
            flow: connection.flow,
            flow_id,
            ip: connection.remote.ip,
            port: connection.remote.port,
            socket_path: connection
                .socket_path
                .map(|path| text::shorten(&text::from_bytes(path.0), 256).into_owned()),
            names: None,
            is_client: connection.outgoing,
            has_datagrams: !matches!(
                connection.protocol,
                Protocol::Tcp | Protocol::Unix | Protocol::Vsock
            ),
            is_mirror: false,
            is_gateways: false,
            may_block: false,
        }
    }

    pub fn of_gateway(flow: u64, address: SocketAddr, host: String) -> Self {
        Self {
            flow,
            flow_id: String::new(),
            ip: Some(address.ip()),
            port: Some(address.port().into()),
            socket_path: None,
            names: Some(vec![host]),
            is_client: true,
            has_datagrams: false,
            is_mirror: false,
            is_gateways: true,
            may_block: false,
        }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        Some((self.ip?, self.port? as u16).into())
    }

    pub fn sight(
        &self,
        actor: &Actor,
        hit: &Hit,
        (stream, is_outgoing): (Stream, bool),
        within: Within,
        sink: &mut Sink,
    ) {
        let seen = Seen {
            action: "read",
            place: stream.name(),
            wrapping: within.wrapping,
            ..Seen::default()
        };
        if !is_outgoing {
            return sink.sight(actor, hit, seen, Some(&self.flow_id));
        }
        let address = self.ip.map(|ip| ip.to_string());
        let claimed = within.host.map(|it| host_and_port(it).0);
        // A request can name any host. Where the host has seen the lookups, they decide.
        let host = match &self.names {
            Some(names) => {
                names.iter().find(|name| claimed.as_ref() == Some(name)).or(names.last())
            }
            None => claimed.as_ref(),
        };
        let expected = hit.secret.as_ref().is_some_and(|secret| {
            let name = sink.secrets.variable_of(&secret.fingerprint);
            host.into_iter().chain(&address).any(|host| {
                let to = Destination {
                    host,
                    port: self.port,
                    header: within.header.clone(),
                    is_http: within.host.is_some(),
                    is_gateways: self.is_gateways,
                };
                self.is_client && sink.secrets.services.expects(secret, name.as_deref(), &to)
            })
        });
        let shown = match (host.filter(|_| self.names.is_some()), self.ip) {
            (Some(name), _) => Some(name.clone()),
            (None, Some(IpAddr::V6(ip))) => Some(format!("[{ip}]")),
            (None, _) => address.or_else(|| self.socket_path.clone()),
        };
        let peer = shown
            .map(|host| self.port.map_or_else(|| host.clone(), |port| format!("{host}:{port}")));
        sink.sight(
            actor,
            hit,
            Seen {
                action: if within.is_blocked { "blocked" } else { "sent" },
                peer: peer.as_deref(),
                expected,
                ..seen
            },
            Some(&self.flow_id),
        );
    }
}
