//! The judge's part in DNS: which questions may leave, and which addresses their answers allow.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use porthole_abi::recent::Recent;
use porthole_abi::wire::network::{Lookup, Report, Ruling, Seen};
use porthole_policy::{Entry, HOST_NAME, Host};

use crate::dns::{self, Question};
use crate::judge::{Flow, HOST, Judge, NOT_LISTED};

const NOT_A_QUESTION: &str = "sent to port 53, and not a plain DNS question";
const STALL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(20);
/// Programs keep an address far past its time to live, so it stays allowed until this many others have been used.
const ADDRESSES_KEPT: usize = 1 << 16;
const NAMES_KEPT: usize = 64;

pub struct Lookups {
    /// The newest comes last.
    names: Recent<IpAddr, Vec<String>>,
    /// By flow.
    waiting: HashMap<(u64, Question), Waiting>,
    /// Names that the host knows without asking.
    pub known: HashMap<String, Vec<IpAddr>>,
    /// When the first question since the last answer was passed on.
    quiet_since: Option<Instant>,
}

struct Waiting {
    since: Instant,
    ts: i64,
    ruling: Ruling,
}

pub enum Course {
    Pass,
    Reply(Vec<u8>),
    Drop,
}

impl Default for Lookups {
    fn default() -> Self {
        Self {
            names: Recent::new(ADDRESSES_KEPT),
            waiting: HashMap::new(),
            known: HashMap::new(),
            quiet_since: None,
        }
    }
}

impl Lookups {
    pub fn names_of(&mut self, ip: IpAddr) -> &[String] {
        self.names.get(&ip).map_or(&[], Vec::as_slice)
    }

    /// Whether the resolver seems to have stopped answering. It says so once.
    pub fn has_stalled(&mut self) -> bool {
        self.quiet_since.take_if(|since| since.elapsed() > STALL).is_some()
    }

    /// Takes the text of `/etc/hosts`.
    pub fn know_hosts(&mut self, hosts: &str) {
        for line in hosts.lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            if let Some(ip) = words.next().and_then(|it| it.parse().ok()) {
                words.for_each(|name| self.known.entry(name.to_lowercase()).or_default().push(ip));
            }
        }
        self.known.insert(HOST_NAME.to_owned(), vec![HOST.into()]);
    }

    fn learn(&mut self, name: &str, ip: IpAddr) {
        let mut names = self.names.remove(&ip).unwrap_or_default();
        names.retain(|known| known != name);
        names.drain(..names.len().saturating_sub(NAMES_KEPT));
        names.push(name.to_owned());
        self.names.insert(ip, names);
    }
}

impl Judge {
    pub fn ask(&mut self, flow: &Flow, message: &[u8]) -> Course {
        let Some(question) = dns::question(message) else {
            if self.is_auditing() && !self.diversion.terms.takes_all {
                return Course::Pass;
            }
            self.count_drops(NOT_A_QUESTION, 1);
            return Course::Drop;
        };
        let is_gateways = self.diversion.has_name(&question.name);
        let mut known = self
            .lookups
            .known
            .get(&question.name)
            .filter(|_| Some(flow.ends().peer) == self.resolver)
            .cloned();
        let mut ruling = Ruling::default();
        if !self.is_passive
            && !self.egress.allows_lookup(&question.name)
            && !is_gateways
            && (question.name != HOST_NAME || known.is_none())
        {
            // The port is a guess.
            let missing = Host::named(&question.name).map(|host| Entry::of(host, 443).to_string());
            ruling = Ruling {
                is_denied: !self.is_auditing(),
                reason: Some(NOT_LISTED.to_owned()),
                missing,
            };
        }
        let is_taken = self.diversion.terms.takes_all && question.name != HOST_NAME;
        if (is_gateways || is_taken) && !ruling.is_denied {
            known = Some(self.diversion.addresses_of(&question.name));
        }
        let key = (flow.attempt.flow, question);
        if self.lookups.waiting.contains_key(&key) {
            return Course::Pass;
        }
        if !self.spend() {
            return Course::Drop;
        }
        let waiting = Waiting { since: Instant::now(), ts: porthole_schema::now_ns(), ruling };
        if waiting.ruling.is_denied {
            self.conclude(key, waiting, "denied", Vec::new());
            return dns::reply(message, None).map_or(Course::Drop, Course::Reply);
        }
        self.lookups.quiet_since.get_or_insert(waiting.since);
        self.lookups.waiting.insert(key, waiting);
        let Some(reply) = known.and_then(|known| dns::reply(message, Some(&known))) else {
            return Course::Pass;
        };
        self.hear(flow, &reply);
        Course::Reply(reply)
    }

    /// An answer counts only if it is to a question of its flow, and allows addresses only if the resolver gave it.
    pub fn hear(&mut self, flow: &Flow, message: &[u8]) {
        let Some(answer) = dns::answer(message) else { return };
        let key = (flow.attempt.flow, answer.question);
        let Some(waiting) = self.lookups.waiting.remove(&key) else { return };
        self.lookups.quiet_since = None;
        if Some(flow.ends().peer) == self.resolver || self.is_passive {
            answer.addresses.into_iter().for_each(|ip| self.lookups.learn(&key.1.name, ip));
        }
        self.conclude(key, waiting, answer.outcome, answer.records);
    }

    pub fn give_up_on_lookups(&mut self, on_all: bool) {
        let late = self.lookups.waiting.extract_if(|_, it| on_all || it.since.elapsed() > PATIENCE);
        let mut late = Vec::from_iter(late);
        late.sort_by_key(|(_, waiting)| waiting.since);
        late.into_iter()
            .for_each(|(key, waiting)| self.conclude(key, waiting, "unanswered", Vec::new()));
    }

    fn conclude(
        &mut self,
        (flow, question): (u64, Question),
        waiting: Waiting,
        outcome: &str,
        answers: Vec<String>,
    ) {
        let (Question { name, record_type, .. }, Waiting { ts, ruling, .. }) = (question, waiting);
        let lookup =
            Lookup { flow, name, record_type, answers, outcome: outcome.to_owned(), ruling };
        self.reports.push(Report { ts, seen: Seen::Lookup(lookup) });
    }
}
