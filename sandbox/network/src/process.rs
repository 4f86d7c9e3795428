//! The judge's process. Its standard input is a socket: settings come in, reports go out, and
//! when the host has nothing more to say it finishes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use libc::*;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use porthole_abi::wire::{FrameReader, FrameWriter};
use porthole_confine::Room;
use porthole_policy::Egress;
use serde::{Deserialize, Serialize};

use crate::judge::Judge;
use crate::{Diverted, nat, tap};

/// The hidden subcommand by which `porthole` must call [`serve`].
pub const SUBCOMMAND: &str = "network-judge";
pub const FIRST_DESCRIPTOR: RawFd = 3;
/// Where the guest's packets come from. A flow's token is its number.
pub const GUEST: Token = Token(0);
const HOST: Token = Token(usize::MAX);
const TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(30);
const TRAFFIC_EVERY_TICKS: u64 = 2;
/// At the end, how long peers get to take what the guest has sent.
const LINGER: Duration = Duration::from_secs(5);
const REPORTS_AT_ONCE: usize = 64;
/// Each batch wakes the host, which then competes with the guest for a core.
const BETWEEN_BATCHES: Duration = Duration::from_millis(25);

#[rustfmt::skip]
const CALLS: &[c_long] = &[
    SYS_bind, SYS_connect, SYS_getpeername, SYS_getsockopt, SYS_recvfrom, SYS_sendto, SYS_setsockopt, SYS_epoll_pwait,
];
const NAT_CALLS: &[(c_long, c_int)] =
    &[(SYS_socket, AF_INET), (SYS_socket, AF_INET6), (SYS_socketpair, AF_UNIX)];
/// Looking up, updating and deleting an entry of a map.
const TAP_CALLS: &[(c_long, c_int)] = &[(SYS_bpf, 1), (SYS_bpf, 2), (SYS_bpf, 3)];

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub egress: Egress,
    pub kind: Kind,
}

#[derive(Serialize, Deserialize)]
pub enum Kind {
    Nat { resolvers: Vec<SocketAddr>, hosts: String, diverted: Option<Diverted> },
    Tap { resolver: Option<SocketAddr>, own: Vec<IpAddr>, is_passive: bool },
}

/// Takes packets to the judge, and does as it says.
pub trait Carrier {
    fn notice(&mut self, token: Token);
    /// Does a bounded amount of work, and says whether there is more.
    fn work(&mut self, judge: &mut Judge, registry: &Registry) -> io::Result<bool>;
    /// When there will be some, even if nothing happens.
    fn next_work(&self) -> Option<Instant> {
        None
    }
    fn tick(&mut self, judge: &mut Judge, counts_traffic: bool);
    /// Whether a tick would find nothing to do.
    fn is_idle(&self) -> bool {
        false
    }
    /// Whether something that the guest has sent is still on its way.
    fn is_delivering(&self) -> bool;
    fn finish(&mut self, judge: &mut Judge);
}

pub fn serve() -> io::Result<()> {
    nix::sys::prctl::set_name(c"porthole-judge")?;
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
    let host = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Settings { egress, kind } = FrameReader::new(&host).receive().map_err(io::Error::other)?;
    // SAFETY: the host passes these descriptors, and each is taken once.
    let passed = |index| unsafe { OwnedFd::from_raw_fd(FIRST_DESCRIPTOR + index as RawFd) };
    let poll = Poll::new()?;
    poll.registry().register(&mut SourceFd(&host.as_raw_fd()), HOST, Interest::READABLE)?;
    let confine = |narrow_calls| Room { share: None, calls: CALLS, narrow_calls }.enter();
    match kind {
        Kind::Nat { resolvers, hosts, diverted } => {
            let mut judge = Judge::new(egress, Some(nat::RESOLVER), true);
            judge.lookups.know_hosts(&hosts);
            judge.diversion.door = diverted.as_ref().map(|_| passed(1));
            judge.diversion.terms = diverted.unwrap_or_default();
            let stack = nat::Stack::new(passed(0).into(), resolvers, poll.registry())?;
            confine(NAT_CALLS)?;
            carry(stack, judge, poll, host)
        }
        Kind::Tap { resolver, own, is_passive } => {
            let watch =
                tap::Watch::new(std::array::from_fn(passed), own, is_passive, poll.registry())?;
            confine(TAP_CALLS)?;
            let mut judge = Judge::new(egress, resolver, false);
            judge.is_passive = is_passive;
            carry(watch, judge, poll, host)
        }
    }
}

fn carry(
    mut carrier: impl Carrier,
    mut judge: Judge,
    mut poll: Poll,
    host: UnixStream,
) -> io::Result<()> {
    let (host, mut events) = (FrameWriter::new(host), Events::with_capacity(256));
    let send = |judge: &mut Judge| {
        let reports = std::mem::take(&mut judge.reports);
        reports
            .chunks(REPORTS_AT_ONCE)
            .try_for_each(|some| host.send(&some))
            .map_err(io::Error::other)
    };
    // An empty batch says that it is ready.
    host.send(&judge.reports).map_err(io::Error::other)?;
    let (mut last_tick, mut ticks, mut ended) = (Instant::now(), 0, None);
    let mut next_batch = Instant::now();
    loop {
        let has_more = carrier.work(&mut judge, poll.registry())?;
        let is_tick = last_tick.elapsed() >= TICK;
        if is_tick {
            (last_tick, ticks) = (Instant::now(), ticks + 1);
            carrier.tick(&mut judge, ticks % TRAFFIC_EVERY_TICKS == 0);
            judge.tick(false);
        }
        let is_due = judge.reports.len() >= REPORTS_AT_ONCE || next_batch <= Instant::now();
        if is_due && !judge.reports.is_empty() {
            send(&mut judge)?;
            next_batch = Instant::now() + BETWEEN_BATCHES;
        }
        let is_busy = || has_more || carrier.is_delivering();
        if ended.is_some_and(|ended: Instant| !is_busy() || ended.elapsed() > LINGER) {
            carrier.finish(&mut judge);
            judge.tick(true);
            return send(&mut judge);
        }
        let next_tick = last_tick + if is_tick && carrier.is_idle() { IDLE_TICK } else { TICK };
        let batch_at = (!judge.reports.is_empty()).then_some(next_batch);
        let wake_at = carrier.next_work().into_iter().chain(batch_at).fold(next_tick, Instant::min);
        let patience = if has_more {
            Duration::ZERO
        } else {
            wake_at.saturating_duration_since(Instant::now())
        };
        match poll.poll(&mut events, Some(patience)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            match event.token() {
                HOST => ended = ended.or(Some(Instant::now())),
                token => carrier.notice(token),
            }
        }
    }
}
