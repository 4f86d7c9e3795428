//! An IP packet's headers, and the few packets that the judge makes itself.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    IpHeaders, IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeaderSlice, Ipv6HeaderSlice,
    Ipv6RawExtHeaderSlice, PacketBuilder, PacketBuilderStep, TcpHeaderSlice, UdpHeaderSlice,
};
use porthole_abi::wire::Protocol;
use porthole_abi::wire::network::Ends;
use smoltcp::wire::{TcpPacket, UdpPacket};

pub const ETHERNET: usize = 14;
pub const IPV4: [u8; 2] = [0x08, 0x00];
pub const IPV6: [u8; 2] = [0x86, 0xdd];
pub const MALFORMED: &str = "malformed, or not IP";
const HOPS: u8 = 64;
/// How much of a refused packet an ICMP error repeats.
const QUOTED: usize = 128;

pub struct Packet<'a> {
    /// Without the link's header and padding. A copy may lack its end.
    pub ip: &'a [u8],
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub body: Body,
    /// What there is of it.
    pub payload: &'a [u8],
    /// How long the headers say that it is.
    pub payload_length: usize,
    pub fragment: Option<Fragment>,
    /// Options or extensions, which can send it elsewhere than its destination.
    pub has_extras: bool,
    pub is_whole: bool,
    body_start: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    Tcp(Tcp),
    Udp,
    Icmp {
        kind: u8,
    },
    /// Another protocol, or a later fragment of any.
    Other,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tcp {
    pub sequence: u32,
    pub ack: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub rst: bool,
}

#[derive(Clone, Copy)]
pub struct Fragment {
    pub id: u32,
    /// In bytes.
    pub offset: usize,
}

impl Tcp {
    pub fn opens(self) -> bool {
        self.syn && self.ack.is_none() && !self.rst
    }

    /// The sequence number of its first byte of payload.
    pub fn start(self) -> u32 {
        self.sequence.wrapping_add(self.syn.into())
    }
}

impl<'a> Packet<'a> {
    pub fn in_frame(frame: &'a [u8]) -> Option<Self> {
        let packet = Self::parse(frame.get(ETHERNET..)?)?;
        (frame[12..ETHERNET] == if packet.source.is_ipv4() { IPV4 } else { IPV6 }).then_some(packet)
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (mut fragment, mut has_extras) = (None, false);
        let (source, destination, mut next, mut start, length): (IpAddr, IpAddr, _, _, _);
        if bytes.first()? >> 4 == 4 {
            let ip = Ipv4HeaderSlice::from_slice(bytes).ok()?;
            (source, destination) = (ip.source_addr().into(), ip.destination_addr().into());
            (next, start, length) = (ip.protocol(), ip.slice().len(), usize::from(ip.total_len()));
            let offset = 8 * usize::from(ip.fragments_offset().value());
            fragment = ip
                .is_fragmenting_payload()
                .then(|| Fragment { id: ip.identification().into(), offset });
            has_extras = !ip.options().is_empty();
        } else {
            let ip = Ipv6HeaderSlice::from_slice(bytes).ok()?;
            (source, destination) = (ip.source_addr().into(), ip.destination_addr().into());
            (next, start, length) = (ip.next_header(), 40, 40 + usize::from(ip.payload_length()));
            while fragment.is_none_or(|it: Fragment| it.offset == 0) {
                let rest = bytes.get(start..)?;
                if next == IpNumber::IPV6_FRAGMENTATION_HEADER && fragment.is_none() {
                    let it = Ipv6FragmentHeaderSlice::from_slice(rest).ok()?;
                    fragment = Some(Fragment {
                        id: it.identification(),
                        offset: 8 * usize::from(it.fragment_offset().value()),
                    });
                    (next, start) = (it.next_header(), start + it.slice().len());
                } else if Ipv6RawExtHeaderSlice::header_type_supported(next) {
                    let it = Ipv6RawExtHeaderSlice::from_slice(rest).ok()?;
                    (next, start, has_extras) = (it.next_header(), start + it.slice().len(), true);
                } else {
                    break;
                }
            }
        }
        let ip = &bytes[..length.min(bytes.len())];
        let rest = ip.get(start..)?;
        let mut payload_length = length - start;
        let (body, ports, header) = match next {
            _ if fragment.is_some_and(|it| it.offset > 0) => (Body::Other, (0, 0), 0),
            IpNumber::TCP => {
                let it = TcpHeaderSlice::from_slice(rest).ok()?;
                let (sequence, ack) =
                    (it.sequence_number(), it.ack().then(|| it.acknowledgment_number()));
                let tcp = Tcp { sequence, ack, syn: it.syn(), fin: it.fin(), rst: it.rst() };
                (Body::Tcp(tcp), (it.source_port(), it.destination_port()), it.slice().len())
            }
            IpNumber::UDP => {
                let it = UdpHeaderSlice::from_slice(rest).ok()?;
                let declared = usize::from(it.length());
                payload_length = Some(declared)
                    .filter(|&it| it == payload_length || (it >= 8 && fragment.is_some()))?;
                (Body::Udp, (it.source_port(), it.destination_port()), 8)
            }
            icmp if icmp == if source.is_ipv4() { IpNumber::ICMP } else { IpNumber::IPV6_ICMP } => {
                (Body::Icmp { kind: *rest.first()? }, (0, 0), 8)
            }
            _ => (Body::Other, (0, 0), 0),
        };
        Some(Self {
            ip,
            source: (source, ports.0).into(),
            destination: (destination, ports.1).into(),
            body,
            payload: rest.get(header..)?,
            payload_length: payload_length - header,
            fragment,
            has_extras,
            is_whole: ip.len() == length,
            body_start: start,
        })
    }

    /// If the guest sent it.
    pub fn ends(&self) -> Ends {
        let protocol = match self.body {
            Body::Tcp(_) => Protocol::Tcp,
            Body::Udp => Protocol::Udp,
            Body::Icmp { .. } => Protocol::Icmp,
            Body::Other => Protocol::Other,
        };
        Ends { protocol, guest: self.source, peer: self.destination }
    }

    /// If it goes to the guest.
    pub fn ends_inward(&self) -> Ends {
        Ends { guest: self.destination, peer: self.source, ..self.ends() }
    }

    pub fn tcp(&self) -> Option<Tcp> {
        if let Body::Tcp(tcp) = self.body { Some(tcp) } else { None }
    }

    pub fn is_icmp_error(&self) -> bool {
        match self.body {
            Body::Icmp { kind } if self.source.is_ipv4() => matches!(kind, 3..=5 | 11 | 12),
            Body::Icmp { kind } => kind < 128,
            _ => false,
        }
    }

    /// What any IPv6 host says to its link, about routers, neighbours and multicast.
    pub fn is_housekeeping(&self) -> bool {
        self.source.is_ipv6()
            && matches!(self.body, Body::Icmp { kind: 130..=133 | 135 | 136 | 143 })
    }

    /// A guest may leave checksums to its network card.
    pub fn with_checksum(&self) -> Vec<u8> {
        let mut ip = self.ip.to_vec();
        let (body, from, to) =
            (&mut ip[self.body_start..], self.source.ip().into(), self.destination.ip().into());
        match self.body {
            _ if self.fragment.is_some() => {}
            Body::Tcp(_) => TcpPacket::new_unchecked(body).fill_checksum(&from, &to),
            Body::Udp => UdpPacket::new_unchecked(body).fill_checksum(&from, &to),
            _ => {}
        }
        ip
    }

    /// What makes its sender fail at once.
    pub fn refusal(&self) -> Option<Vec<u8>> {
        match self.body {
            Body::Tcp(Tcp { rst: true, .. }) => None,
            Body::Tcp(tcp) => {
                let ack = tcp.start().wrapping_add(self.payload_length as u32 + u32::from(tcp.fin));
                reset(self.destination, self.source, tcp.ack.unwrap_or(0), ack)
            }
            _ => {
                let (builder, mut ip) = (between(self.destination, self.source)?, Vec::new());
                // For UDP, that the port is closed. For the rest, that it is forbidden.
                let builder_code = usize::from(self.body == Body::Udp);
                let quoted = &self.ip[..self.ip.len().min(QUOTED)];
                match self.source {
                    SocketAddr::V4(_) => {
                        builder.icmpv4_raw(3, [13, 3][builder_code], [0; 4]).write(&mut ip, quoted)
                    }
                    SocketAddr::V6(_) => {
                        builder.icmpv6_raw(1, [1, 4][builder_code], [0; 4]).write(&mut ip, quoted)
                    }
                }
                .ok()?;
                Some(ip)
            }
        }
    }
}

pub fn between(from: SocketAddr, to: SocketAddr) -> Option<PacketBuilderStep<IpHeaders>> {
    match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            Some(PacketBuilder::ipv4(from.octets(), to.octets(), HOPS))
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            Some(PacketBuilder::ipv6(from.octets(), to.octets(), HOPS))
        }
        _ => None,
    }
}

pub fn reset(from: SocketAddr, to: SocketAddr, sequence: u32, ack: u32) -> Option<Vec<u8>> {
    let (builder, mut ip) =
        (between(from, to)?.tcp(from.port(), to.port(), sequence, 0), Vec::new());
    builder.rst().ack(ack).write(&mut ip, &[]).ok().map(|()| ip)
}

pub fn datagram(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Option<Vec<u8>> {
    let mut ip = Vec::new();
    between(from, to)?.udp(from.port(), to.port()).write(&mut ip, payload).ok().map(|()| ip)
}
