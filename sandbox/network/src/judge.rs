//! Rules on each flow, and reports it. Nothing passes that has not been reported.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Instant;

use porthole_abi::kernel::tap::{FROM_GUEST, TO_GUEST};
use porthole_abi::recent::Recent;
use porthole_abi::wire::network::{Attempt, Ends, Report, Ruling, Seen};
use porthole_abi::wire::{Protocol, SocketOp};
use porthole_policy::{Egress, Entry, Host, Mode, is_public, is_within_special_range};
use porthole_schema::now_ns;

use crate::diversion::Diversion;
use crate::hello::Hello;
use crate::lookups::Lookups;

/// Under `nat`, this stands for the host's 127.0.0.1.
pub const HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
pub const NOT_LISTED: &str = "it is not listed";
pub const FLOOD: &str = "there were more new flows and lookups than can be recorded";
const RATE: f64 = 2000.0;
const BURST: f64 = 50_000.0;
const REFUSALS_KEPT: usize = 1 << 14;

pub struct Judge {
    pub egress: Egress,
    /// As the guest dials it.
    pub resolver: Option<SocketAddr>,
    /// Whether flows leave from the host's own sockets, and so can reach whatever it can.
    is_nat: bool,
    /// Every packet has passed before it is seen, and there is no policy.
    pub is_passive: bool,
    pub lookups: Lookups,
    pub diversion: Diversion,
    /// With each one's first sequence number. A packet that is sent again is the same attempt.
    refused: Recent<(Ends, u32), ()>,
    flows: u64,
    allowance: (f64, Instant),
    dropped: BTreeMap<&'static str, u64>,
    pub reports: Vec<Report>,
}

pub struct Flow {
    pub attempt: Attempt,
    /// Whether a name alone allows it, so that its TLS hello must give that name.
    pub is_by_name: bool,
    pub is_settled: bool,
    pub bytes: [u64; 2],
    reported: [u64; 2],
}

/// Something about a packet that keeps the policy from covering it.
#[derive(Clone, Copy)]
pub enum Flaw {
    /// In audit mode it passes.
    Evasive(&'static str),
    Uncarried(&'static str),
}

#[derive(PartialEq)]
pub enum Refusal {
    Denied,
    /// It is only counted, and gets no answer.
    Flood,
}

impl Flow {
    pub fn ends(&self) -> Ends {
        self.attempt.ends
    }

    pub fn is_dns(&self) -> bool {
        self.ends().peer.port() == crate::dns::PORT && self.attempt.op != SocketOp::Accept
    }
}

impl Judge {
    pub fn new(egress: Egress, resolver: Option<SocketAddr>, is_nat: bool) -> Self {
        Self {
            egress,
            resolver,
            is_nat,
            is_passive: false,
            lookups: Lookups::default(),
            diversion: Diversion::default(),
            refused: Recent::new(REFUSALS_KEPT),
            flows: 0,
            allowance: (BURST, Instant::now()),
            dropped: BTreeMap::new(),
            reports: Vec::new(),
        }
    }

    pub fn is_auditing(&self) -> bool {
        self.egress.mode == Mode::Audit || self.is_passive
    }

    pub fn report(&mut self, seen: Seen) {
        self.reports.push(Report { ts: now_ns(), seen });
    }

    pub fn count_drops(&mut self, reason: &'static str, count: u64) {
        *self.dropped.entry(reason).or_default() += count;
    }

    /// Once a second, or at the end.
    pub fn tick(&mut self, is_last: bool) {
        for (reason, count) in std::mem::take(&mut self.dropped).into_iter().filter(|it| it.1 > 0) {
            let reason = reason.to_owned();
            self.report(if self.is_passive {
                Seen::Unread { reason, count }
            } else {
                Seen::Dropped { reason, count }
            });
        }
        self.give_up_on_lookups(is_last);
    }

    /// Whether there is room for one more row.
    pub fn spend(&mut self) -> bool {
        let (left, since) = self.allowance;
        let left = BURST.min(left + since.elapsed().as_secs_f64() * RATE);
        self.allowance = (if left < 1.0 { left } else { left - 1.0 }, Instant::now());
        self.count_drops(FLOOD, (left < 1.0).into());
        left >= 1.0
    }

    /// A flow that the guest begins. One that is denied is reported here, and any other once it is settled.
    pub fn admit(
        &mut self,
        ends: Ends,
        op: SocketOp,
        first: u32,
        flaw: Option<Flaw>,
    ) -> Result<Flow, Refusal> {
        let (mut ruling, domain, is_by_name) = self.rule(ends);
        if let Some(Flaw::Uncarried(why)) = flaw.filter(|_| self.is_passive) {
            self.count_drops(why, 1);
            return Err(Refusal::Flood);
        }
        if let Some(Flaw::Evasive(why) | Flaw::Uncarried(why)) = flaw.filter(|_| !self.is_passive) {
            let is_denied =
                ruling.is_denied || !self.is_auditing() || matches!(flaw, Some(Flaw::Uncarried(_)));
            ruling = Ruling { is_denied, reason: Some(why.to_owned()), missing: None };
        }
        let is_denied = ruling.is_denied;
        if is_denied && self.refused.get(&(ends, first)).is_some() {
            return Err(Refusal::Denied);
        }
        let mut flow = Flow { is_by_name, ..self.begin(ends, op)? };
        (flow.attempt.ruling, flow.attempt.domain) = (ruling, domain);
        if !is_denied {
            return Ok(flow);
        }
        self.refused.insert((ends, first), ());
        let has_ports = matches!(ends.protocol, Protocol::Tcp | Protocol::Udp);
        self.settle(&mut flow, if has_ports { libc::ECONNREFUSED } else { libc::EHOSTUNREACH });
        Err(Refusal::Denied)
    }

    /// A flow that needs no ruling.
    pub fn begin(&mut self, ends: Ends, op: SocketOp) -> Result<Flow, Refusal> {
        if !self.spend() {
            return Err(Refusal::Flood);
        }
        self.flows += 1;
        let attempt = Attempt {
            flow: self.flows,
            ends,
            op,
            is_hello: false,
            domain: None,
            errno: 0,
            ruling: Ruling::default(),
        };
        Ok(Flow { attempt, is_by_name: false, is_settled: false, bytes: [0; 2], reported: [0; 2] })
    }

    pub fn settle(&mut self, flow: &mut Flow, errno: i32) {
        if !std::mem::replace(&mut flow.is_settled, true) {
            flow.attempt.errno = errno as u32;
            self.report(Seen::Attempt(flow.attempt.clone()));
        }
    }

    /// Reports the bytes that are new.
    pub fn account(&mut self, flow: &mut Flow, has_ended: bool) {
        if has_ended {
            self.settle(flow, libc::ECANCELED);
        }
        let closed = has_ended && flow.ends().protocol == Protocol::Tcp && flow.attempt.errno == 0;
        let [bytes_out, bytes_in] =
            [FROM_GUEST, TO_GUEST].map(|way| flow.bytes[way].saturating_sub(flow.reported[way]));
        if flow.is_settled && (closed || bytes_out + bytes_in > 0) {
            flow.reported = flow.bytes;
            self.report(Seen::Traffic { flow: flow.attempt.flow, bytes_out, bytes_in, closed });
        }
    }

    /// Says whether the flow must be reset. A hello that gives the name which the flow has already is no news.
    pub fn is_wrong(&mut self, flow: &Flow, hello: Hello) -> bool {
        let (peer, mut ruling) = (flow.ends().peer, Ruling::default());
        let (domain, is_right) = match hello {
            Hello::Named(name) if Some(&name) != flow.attempt.domain.as_ref() => {
                let is_right = self.lookups.names_of(peer.ip()).contains(&name)
                    && self.lists_name(&name, peer.port());
                (Some(name), is_right)
            }
            Hello::Unreadable if flow.is_by_name => (None, false),
            _ => return false,
        };
        if flow.is_by_name && !is_right {
            let allowed = flow.attempt.domain.as_deref().unwrap_or_default();
            let what = domain.as_ref().map_or("cannot be read", |_| "names another server");
            ruling.reason = Some(format!("it is allowed for {allowed}, and its TLS hello {what}"));
            ruling.is_denied = self.is_nat && !self.is_auditing();
        }
        if domain.as_ref().is_some_and(|name| self.diversion.has(name, peer.port())) {
            let reason =
                Some("its TLS hello names a server that only the gateway may reach".into());
            ruling = Ruling { is_denied: true, reason, missing: None };
        }
        let (is_denied, errno) =
            (ruling.is_denied, if ruling.is_denied { libc::ECONNRESET as u32 } else { 0 });
        self.report(Seen::Attempt(Attempt {
            is_hello: true,
            domain,
            errno,
            ruling,
            ..flow.attempt.clone()
        }));
        is_denied
    }

    /// What the host dials for it.
    pub fn outside(&self, peer: SocketAddr) -> SocketAddr {
        if self.is_nat && peer.ip() == HOST {
            (Ipv4Addr::LOCALHOST, peer.port()).into()
        } else {
            peer
        }
    }

    fn lists(&self, port: u16, covers: impl Fn(&Host) -> bool) -> bool {
        self.egress.allow.iter().any(|entry| entry.has_port(port) && covers(&entry.host))
    }

    fn lists_name(&self, name: &str, port: u16) -> bool {
        self.lists(port, |host| matches!(host, Host::Name(pattern) if pattern.matches(name)))
    }

    /// Also gives the name that the peer was looked up by, and whether that alone allows it.
    pub fn rule(&mut self, ends @ Ends { peer, .. }: Ends) -> (Ruling, Option<String>, bool) {
        if let Some((ruling, domain)) = self.rule_for_gateway(ends) {
            return (ruling, domain, false);
        }
        let (ip, port): (IpAddr, _) = (self.outside(peer).ip(), peer.port());
        let is_guarded = self.is_nat && !is_public(ip);
        let by_address = self.is_passive
            || Some(peer) == self.resolver
            || self.lists(port, |host| match host {
                Host::AnyPublic => is_public(ip),
                Host::Network(network) if *network == peer.ip().into() => true,
                Host::Network(network) => {
                    network.contains(&ip) && (!is_guarded || is_within_special_range(*network))
                }
                Host::Name(_) => false,
            });
        let names = self.lookups.names_of(peer.ip()).to_vec();
        let listed = names.iter().rfind(|name| self.lists_name(name, port));
        let domain = listed.or(names.last()).cloned();
        if by_address || (listed.is_some() && !is_guarded) {
            return (Ruling::default(), domain, !by_address);
        }
        let named = domain.as_deref().filter(|_| !is_guarded).and_then(Host::named);
        let ruling = Ruling {
            is_denied: is_guarded || !self.is_auditing(),
            reason: Some(
                if is_guarded {
                    "its address is not public, and is not listed"
                } else {
                    NOT_LISTED
                }
                .to_owned(),
            ),
            missing: Some(Entry::of(named.unwrap_or(Host::Network(ip.into())), port).to_string()),
        };
        (ruling, domain, false)
    }
}
