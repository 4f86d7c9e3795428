//! A guest on a tap. The kernel passes the flows that are allowed, and copies the rest here.

mod programs;
mod reader;
pub mod relay;

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use aya::maps::{Array, HashMap, Map, MapData, RingBuf};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use porthole_abi::kernel::tap::{Copied, FlowKey, FlowState};
use porthole_abi::wire::Protocol;
use porthole_abi::wire::network::Ends;
use socket2::Socket;

use crate::judge::Judge;
use crate::process::{Carrier, GUEST};
pub use programs::{Programs, open};
use relay::{Relay, Tap};

const PACKETS_AT_ONCE: usize = 256;

type Key = [u8; size_of::<FlowKey>()];

pub struct Watch {
    copies: RingBuf<MapData>,
    drops: Array<MapData, u64>,
    drops_counted: u64,
    relay: Relay<Kernel>,
}

struct Kernel {
    flows: HashMap<MapData, Key, [u8; size_of::<FlowState>()]>,
    /// For packets that go on, and for replies. A passive tap sends neither.
    senders: Option<[Socket; 2]>,
}

fn map<T: TryFrom<Map, Error = aya::maps::MapError>>(descriptor: OwnedFd) -> io::Result<T> {
    MapData::from_fd(descriptor)
        .and_then(Map::from_map_data)
        .and_then(T::try_from)
        .map_err(io::Error::other)
}

impl Watch {
    pub fn new(
        [flows, copies, drops, passing, replying]: [OwnedFd; 5],
        own: Vec<IpAddr>,
        is_passive: bool,
        registry: &Registry,
    ) -> io::Result<Self> {
        let copies: RingBuf<MapData> = map(copies)?;
        registry.register(&mut SourceFd(&copies.as_raw_fd()), GUEST, Interest::READABLE)?;
        let kernel = Kernel {
            flows: map(flows)?,
            senders: (!is_passive).then(|| [passing.into(), replying.into()]),
        };
        Ok(Self { copies, drops: map(drops)?, drops_counted: 0, relay: Relay::new(kernel, own) })
    }
}

impl Carrier for Watch {
    fn notice(&mut self, _: Token) {}

    fn work(&mut self, judge: &mut Judge, _: &Registry) -> io::Result<bool> {
        for _ in 0..PACKETS_AT_ONCE {
            let Some(record) = self.copies.next() else { return Ok(false) };
            let (head, frame) = record.split_at(size_of::<Copied>());
            self.relay.see(bytemuck::pod_read_unaligned(head), frame, judge);
        }
        Ok(true)
    }

    fn tick(&mut self, judge: &mut Judge, counts_traffic: bool) {
        let drops = self.drops.get(&0, 0).unwrap_or(self.drops_counted);
        let new = drops.saturating_sub(std::mem::replace(&mut self.drops_counted, drops));
        judge.count_drops("they came faster than they could be judged", new);
        self.relay.tick(judge, counts_traffic);
    }

    fn is_idle(&self) -> bool {
        self.relay.has_no_flows()
    }

    fn is_delivering(&self) -> bool {
        false
    }

    fn finish(&mut self, judge: &mut Judge) {
        self.tick(judge, false);
        self.relay.finish(judge);
    }
}

fn key(Ends { protocol, guest, peer }: Ends) -> Key {
    let padded = |ip| match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let key = FlowKey {
        guest: padded(guest.ip()),
        peer: padded(peer.ip()),
        guest_port: guest.port().to_be(),
        peer_port: peer.port().to_be(),
        protocol: if protocol == Protocol::Tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP }
            as u8,
        version: if peer.is_ipv4() { 4 } else { 6 },
    };
    bytemuck::bytes_of(&key).try_into().expect("its own size")
}

/// A packet that cannot be sent is lost, as on any network.
impl Tap for Kernel {
    fn pass(&mut self, frame: &[u8]) {
        self.senders.iter().for_each(|[passing, _]| drop(passing.send(frame)));
    }

    fn reply(&mut self, frame: &[u8]) {
        self.senders.iter().for_each(|[_, replying]| drop(replying.send(frame)));
    }

    fn allow(&mut self, ends: Ends, state: FlowState) -> bool {
        let state: [u8; size_of::<FlowState>()] =
            bytemuck::bytes_of(&state).try_into().expect("its own size");
        self.flows.insert(key(ends), state, 0).is_ok()
    }

    fn bytes(&self, ends: Ends) -> Option<[u64; 2]> {
        Some(bytemuck::pod_read_unaligned::<FlowState>(&self.flows.get(&key(ends), 0).ok()?).bytes)
    }

    fn forget(&mut self, ends: Ends) {
        let _ = self.flows.remove(&key(ends));
    }
}
