//! Two witnesses report each flow. This gives their rows one `flow_id`, whichever comes first, and
//! knows which flows the host saw and the guest has not reported.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use porthole_abi::recent::Recent;
use porthole_abi::wire::network::{Attempt, Ends};
use porthole_abi::wire::{Connection, Protocol, SocketOp};

const REMEMBERED: usize = 1 << 16;
/// How many flows between the same two ports one witness can be ahead of the other.
const AHEAD: usize = 64;
/// A flow is overdue once the guest has run for this long, and reported what happened this much later.
const GRACE: Duration = Duration::from_secs(5);
/// Or once it has run for this long, however far behind it claims to be.
const PATIENCE: Duration = Duration::from_secs(120);

/// An unbound socket does not know its own address, so that is left out.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
struct Tuple {
    protocol: Protocol,
    peer: IpAddr,
    ports: (u16, u16),
}

impl Tuple {
    fn new(protocol: Protocol, peer: IpAddr, ports: (u16, u16)) -> Self {
        match protocol {
            Protocol::Tcp | Protocol::Udp => Self { protocol, peer, ports },
            Protocol::Icmp => Self { protocol, peer, ports: (0, 0) },
            _ => Self { protocol: Protocol::Other, peer, ports: (0, 0) },
        }
    }

    fn of(Ends { protocol, guest, peer }: Ends) -> Self {
        Self::new(protocol, peer.ip(), (guest.port(), peer.port()))
    }
}

pub struct Unclaimed {
    pub ts: i64,
    pub key: u64,
    pub attempt: Attempt,
    since: Duration,
}

pub struct Pairing {
    /// The guest's flows that the host has not reported. An entry stays, empty, once it has.
    claims: Recent<Tuple, VecDeque<u64>>,
    /// The host's that the guest has not, by their numbers.
    unclaimed: BTreeMap<u64, Unclaimed>,
    unclaimed_of: Recent<Tuple, VecDeque<u64>>,
    /// The shared key, by each witness's own.
    guests_keys: Recent<u64, u64>,
    hosts_keys: Recent<u64, u64>,
    hasher: RandomState,
    /// The time up to which the guest has reported everything. `None` if it has no probes.
    pub reported_until: Option<i64>,
    /// The time up to which its content has been looked through.
    pub read_until: i64,
    /// Those that have resolved to each address.
    names: Recent<IpAddr, Vec<String>>,
    /// How long it has been running, and not frozen.
    pub running_for: Duration,
    /// Whether it was running before the host watched, and so has flows whose start nobody saw.
    pub was_running: bool,
    /// How long it had been running when its sensor hung up.
    pub sensor_gone_at: Option<Duration>,
}

impl Default for Pairing {
    fn default() -> Self {
        Self {
            claims: Recent::new(REMEMBERED),
            unclaimed: BTreeMap::new(),
            unclaimed_of: Recent::new(REMEMBERED),
            guests_keys: Recent::new(REMEMBERED),
            hosts_keys: Recent::new(REMEMBERED),
            hasher: RandomState::new(),
            reported_until: None,
            read_until: 0,
            names: Recent::new(4096),
            running_for: Duration::ZERO,
            was_running: false,
            sensor_gone_at: None,
        }
    }
}

fn enqueue(queues: &mut Recent<Tuple, VecDeque<u64>>, tuple: Tuple, number: Option<u64>) {
    let mut queue = queues.remove(&tuple).unwrap_or_default();
    queue.extend(number);
    queue.drain(..queue.len().saturating_sub(AHEAD));
    queues.insert(tuple, queue);
}

impl Pairing {
    pub fn key_of_guests(&mut self, flow: u64) -> u64 {
        self.guests_keys.get(&flow).copied().unwrap_or(flow)
    }

    pub fn resolved(&mut self, name: &str, ip: IpAddr) {
        let mut names = self.names.remove(&ip).unwrap_or_default();
        names.retain(|known| known != name);
        names.drain(..names.len().saturating_sub(AHEAD));
        names.push(name.to_owned());
        self.names.insert(ip, names);
    }

    pub fn names_of(&mut self, ip: IpAddr) -> Vec<String> {
        self.names.get(&ip).cloned().unwrap_or_default()
    }

    pub fn key_of_hosts(&mut self, flow: u64) -> u64 {
        self.hosts_keys.get(&flow).copied().unwrap_or_else(|| self.hasher.hash_one(flow))
    }

    /// Gives what the host has said of it, if that came first.
    pub fn guest_reports(&mut self, connection: &Connection) -> Option<Attempt> {
        let Connection { flow, protocol, local, remote, op, .. } = *connection;
        // A port of the loopback that leads to the gateway is dialled from the card's address.
        let is_from_card = local.ip.is_some_and(|ip| !ip.is_loopback() && !ip.is_unspecified());
        let peer = remote.ip.filter(|ip| !ip.is_loopback() || is_from_card)?;
        let is_later_use =
            protocol == Protocol::Tcp && matches!(op, SocketOp::Send | SocketOp::Receive);
        if (is_later_use && !self.was_running) || self.guests_keys.get(&flow).is_some() {
            return None;
        }
        let [own_port, peer_port] = [local.port, remote.port].map(|port| port.unwrap_or(0) as u16);
        let tuple = Tuple::new(protocol, peer, (own_port, peer_port));
        let numbers = self.unclaimed_of.get_mut(&tuple);
        let seen = numbers.and_then(|all| {
            std::iter::from_fn(|| all.pop_front()).find_map(|it| self.unclaimed.remove(&it))
        });
        enqueue(&mut self.claims, tuple, seen.is_none().then_some(flow));
        self.guests_keys.insert(flow, seen.as_ref().map_or(flow, |it| it.key));
        Some(seen?.attempt)
    }

    pub fn host_reports(&mut self, ts: i64, attempt: &Attempt) {
        let tuple = Tuple::of(attempt.ends);
        if let Some(key) = self.claims.get_mut(&tuple).and_then(VecDeque::pop_front) {
            self.hosts_keys.insert(attempt.flow, key);
        } else if self.reported_until.is_some() {
            let (key, since) = (self.key_of_hosts(attempt.flow), self.running_for);
            self.unclaimed
                .insert(attempt.flow, Unclaimed { ts, key, attempt: attempt.clone(), since });
            enqueue(&mut self.unclaimed_of, tuple, Some(attempt.flow));
        }
    }

    /// Takes the flows that the guest began, and should have reported by now, as it has all before `ended_at`.
    pub fn overdue(&mut self, ended_at: i64) -> Vec<Unclaimed> {
        let (until, now) = (self.reported_until.unwrap_or(i64::MIN), self.running_for);
        let is_due = |_: &u64, it: &mut Unclaimed| {
            let is_passed = it.ts + (GRACE.as_nanos() as i64) < until && it.since + GRACE < now;
            let is_abandoned =
                self.sensor_gone_at.is_some_and(|at| at.max(it.since) + 2 * GRACE < now);
            it.ts < ended_at || is_passed || is_abandoned || it.since + PATIENCE < now
        };
        let mut due = Vec::from_iter(self.unclaimed.extract_if(.., is_due).map(|(_, it)| it));
        due.retain(|Unclaimed { attempt: Attempt { ends, op, .. }, .. }| {
            let tuple = Tuple::of(*ends);
            // The host forgets a flow that is idle, and a socket can outlast that.
            let was_reported = *op == SocketOp::Send
                && (self.claims.get(&tuple).is_some()
                    || (self.was_running && ends.protocol == Protocol::Tcp));
            let is_raw = self.claims.get(&Tuple::new(Protocol::Raw, tuple.peer, (0, 0))).is_some();
            matches!(op, SocketOp::Connect | SocketOp::Send) && !was_reported && !is_raw
        });
        due
    }
}
