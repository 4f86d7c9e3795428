//! What a socket speaks, and the end that a `sockaddr` names.

use std::net::IpAddr;

use porthole_abi::wire::{Endpoint, Protocol};

use super::messages::NewSocket;

/// The size of `sun_path`.
const NAME_LIMIT: usize = 108;

#[derive(Clone, Default)]
pub struct Address {
    pub endpoint: Endpoint,
    pub unix_name: Option<Vec<u8>>,
}

fn style(call: &NewSocket) -> i32 {
    call.style & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
}

pub fn is_raw(call: &NewSocket) -> bool {
    let is_ip = matches!(call.family, libc::AF_INET | libc::AF_INET6);
    call.family == libc::AF_PACKET || (is_ip && style(call) == libc::SOCK_RAW)
}

pub fn protocol(call: &NewSocket) -> Protocol {
    match call.family {
        libc::AF_UNIX => Protocol::Unix,
        libc::AF_PACKET => Protocol::Packet,
        libc::AF_VSOCK => Protocol::Vsock,
        libc::AF_INET | libc::AF_INET6 => match (style(call), call.protocol) {
            (_, libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6) => Protocol::Icmp,
            (libc::SOCK_RAW, _) => Protocol::Raw,
            (libc::SOCK_STREAM, _) => Protocol::Tcp,
            (libc::SOCK_DGRAM, _) => Protocol::Udp,
            _ => Protocol::Other,
        },
        _ => Protocol::Other,
    }
}

pub fn family(sockaddr: &[u8]) -> Option<i32> {
    sockaddr.first_chunk().map(|&bytes| u16::from_ne_bytes(bytes).into())
}

pub fn address(sockaddr: &[u8]) -> Option<Address> {
    let ip = match family(sockaddr)? {
        libc::AF_INET => IpAddr::from(*sockaddr.get(4..)?.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*sockaddr.get(8..)?.first_chunk::<16>()?).to_canonical(),
        libc::AF_UNIX => {
            let name: Vec<u8> = match &sockaddr[2..sockaddr.len().min(2 + NAME_LIMIT)] {
                [] => return None,
                [0, name @ ..] => [b"@", name].concat(),
                path => path.iter().copied().take_while(|&byte| byte != 0).collect(),
            };
            return Some(Address { endpoint: Endpoint::default(), unix_name: Some(name) });
        }
        _ => return None,
    };
    let port: u32 = u16::from_be_bytes([sockaddr[2], sockaddr[3]]).into();
    Some(Address { endpoint: Endpoint { ip: Some(ip), port: Some(port) }, unix_name: None })
}
