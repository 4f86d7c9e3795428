//! The policy that some sessions needed.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::net::IpAddr;

use porthole_abi::wire::desk;
use porthole_policy::{Entry, HOST_NAME, Host, Policy, is_public};
use porthole_query::{Engine, Error};
use porthole_schema::SessionId;
use serde::Deserialize;

const NAT_HOST: &str = "10.0.2.2";
/// Where the host has watched the network, what the guest alone reports never left it.
const DIALS: &str = "
    select distinct remote_ip, coalesce(remote_port, 0) as port, domain, verdict = 'denied' as is_denied,
        coalesce(witness = 'host' and remote_port = 53 and reason is null, false) as may_be_resolver
    from connections
    where direction = 'out' and remote_ip is not null and not (op = 'hello' and reason is not null)
        and (witness = 'host' or {unwatched})
        and (witness = 'host' or protocol != 'udp' or flow_id in (select flow_id from traffic))";
const LOOKUPS: &str = "select distinct name, verdict = 'denied' as is_denied from dns";
const STARTS: &str = "select policy, reason from lifecycle where witness = 'host' and event in ('session_start', 'sensor_start')";

#[derive(Deserialize)]
struct Dial {
    remote_ip: IpAddr,
    port: u16,
    domain: Option<String>,
    is_denied: bool,
    may_be_resolver: bool,
}

#[derive(Deserialize)]
struct Lookup {
    name: String,
    is_denied: bool,
}

#[derive(Deserialize)]
struct Start {
    policy: Option<String>,
    reason: Option<String>,
}

#[derive(Default)]
struct Needs {
    /// Of the last session that had one. All but its egress is kept.
    policy: Policy,
    allowed: BTreeSet<Entry>,
    looked_up: BTreeSet<String>,
    denied: BTreeSet<Entry>,
}

/// As a policy file. What the sessions were denied is in comments.
pub fn suggest_policy(engine: &Engine, sessions: &[SessionId]) -> Result<String, Error> {
    let mut needs = Needs::default();
    sessions.iter().try_for_each(|session| needs.add(&engine.only(session.as_str())?))?;
    let Needs { mut policy, allowed, looked_up, denied } = needs;
    let resolver = policy.egress.resolver;
    policy.egress = porthole_policy::Egress {
        allow: Vec::from_iter(allowed.iter().cloned()),
        resolver,
        ..Default::default()
    };
    let is_carried = |name: &str| policy.gateway_hosts().any(|it| it.fits(name, it.first_port()));
    let undialled = looked_up.iter().filter(|name| {
        !policy.egress.allows_lookup(name) && *name != HOST_NAME && !is_carried(name)
    });
    policy.egress.lookup = undialled.filter_map(|name| name.parse().ok()).collect();
    let mut text = policy.to_toml();
    for (count, entry) in denied.difference(&allowed).enumerate() {
        let heading = if count == 0 {
            "\n# Denied, and so left out. Where a name was only looked up, its port is a guess.\n"
        } else {
            ""
        };
        let _ = writeln!(text, "{heading}#   \"{entry}\",");
    }
    Ok(text)
}

impl Needs {
    fn add(&mut self, session: &Engine) -> Result<(), Error> {
        let starts: Vec<Start> = session.rows(STARTS)?;
        let watched = |words: &str| {
            starts.iter().any(|it| it.reason.as_ref().is_some_and(|it| it.contains(words)))
        };
        if let Some(policy) = starts.iter().find_map(|it| Policy::parse(it.policy.as_ref()?).ok()) {
            self.policy = policy;
        }
        // The gateway's own connections are no rows, so what lets it reach a private address is kept.
        let is_its = |entry: &&Entry| {
            let is_private = matches!(entry.host, Host::Network(it) if !is_public(it.addr()));
            let named = self.policy.gateway_hosts().filter(|it| matches!(it.host, Host::Name(_)));
            is_private && named.into_iter().any(|it| entry.has_port(it.first_port()))
        };
        self.allowed.extend(self.policy.egress.allow.iter().filter(is_its).cloned());
        for Lookup { name, is_denied } in session.rows(LOOKUPS)? {
            match Host::named(&name) {
                Some(host) if is_denied => drop(self.denied.insert(Entry::of(host, 443))),
                _ => drop(self.looked_up.insert(name)),
            }
        }
        let dials = DIALS.replace("{unwatched}", &(!watched("the network")).to_string());
        for Dial { remote_ip, port, domain, is_denied, may_be_resolver } in session.rows(&dials)? {
            let lists_it = |entry: &Entry| {
                entry.has_port(port)
                    && match &entry.host {
                        Host::Network(network) => network.contains(&remote_ip),
                        other => *other == Host::AnyPublic && is_public(remote_ip),
                    }
            };
            // The guest's own resolver needs no entry.
            if may_be_resolver && !self.policy.egress.allow.iter().any(lists_it) {
                continue;
            }
            let is_host = watched("nat") && remote_ip.to_string() == NAT_HOST;
            let is_stand_in = watched("nat")
                && matches!(remote_ip, IpAddr::V4(ip) if ip.octets().starts_with(&desk::NAMES));
            let server = match &domain {
                Some(name) if is_stand_in => name.clone(),
                _ if is_host => HOST_NAME.to_owned(),
                _ => remote_ip.to_string(),
            };
            let is_carried = self.policy.gateway_hosts().any(|it| it.fits(&server, port));
            if is_carried || desk::ADDRESS == (remote_ip, port).into() {
                continue;
            }
            let address = if is_host {
                Host::named(HOST_NAME)
            } else {
                Some(Host::Network(remote_ip.into()))
            };
            // Under `nat` a name alone reaches only public addresses, and a rerun may be under it.
            let name = domain.filter(|name| {
                self.looked_up.contains(name) && (is_public(remote_ip) || is_stand_in)
            });
            if let Some(host) = name
                .as_deref()
                .and_then(Host::named)
                .or(address)
                .filter(|_| !remote_ip.is_loopback())
            {
                (if is_denied { &mut self.denied } else { &mut self.allowed })
                    .insert(Entry::of(host, port));
            }
        }
        Ok(())
    }
}
