//! Sets up a run's gateway.

mod keys;
mod prompt;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use porthole_abi::wire::{self, desk};
use porthole_gateway::{Authority, FindProtected, Gateway, Keys, Questions, Recording};
use porthole_ingest::SharedSecrets;
use porthole_models::{Inspector, Protected, Role};
use porthole_network::{Net, Network};
use porthole_policy::{Egress, Policy};
use porthole_schema::SessionId;

use crate::recorder::Settings;
use crate::{Error, Run};

/// Each takes the place of a program's own certificates.
const TRUST_VARIABLES: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
/// Each adds to them.
const EXTRA_TRUST_VARIABLES: [&str; 2] = ["DENO_CERT", "NODE_EXTRA_CA_CERTS"];

/// Where a run's requests to the gateway's hosts are answered.
#[derive(Clone, Default)]
pub enum Answers {
    #[default]
    Servers,
    Recorded(Arc<Recording>),
    /// The hosts cannot be reached, and no key is fetched.
    Nowhere,
}

/// A gateway that the guest can be told of, and that has yet to start.
pub struct Planned {
    policy: Policy,
    keys: Keys,
    authority: Authority,
    placeholders: Vec<(String, String)>,
    recording: Option<Arc<Recording>>,
    door: OwnedFd,
}

/// The guest's network, and its gateway if it has one.
pub fn plan(
    run: &Run,
    policy: &Policy,
    session: &SessionId,
) -> Result<(Option<Network>, Option<Planned>), Error> {
    let Some(guest) = &run.guest else { return Ok((None, None)) };
    let recording =
        if let Answers::Recorded(it) = &guest.answers { Some(it.clone()) } else { None };
    if !policy.needs_gateway() && recording.is_none() {
        return Ok((Network::start(&guest.net, &policy.egress)?, None));
    }
    let egress = match guest.net {
        Net::Tap(_) => {
            return Err(Error::Request(
                "the gateway and [tools] need --net none or nat, and not a tap".into(),
            ));
        }
        Net::None if recording.is_none() => &Egress::default(),
        _ => &policy.egress,
    };
    let placeholders = keys::placeholders(run, policy)?;
    let mut diverted = porthole_gateway::diverted(policy, recording.is_some());
    diverted.hosts.retain(|_| !matches!(guest.answers, Answers::Nowhere));
    let keys = if let Answers::Servers = guest.answers {
        check_route(policy)?;
        keys::fetch(policy, &placeholders)?
    } else {
        Vec::new()
    };
    let (authority, (theirs, door)) =
        (Authority::new(session.as_str()).map_err(io::Error::other)?, porthole_gateway::door()?);
    let planned = Planned {
        policy: policy.clone(),
        keys: Keys::new(keys),
        authority,
        placeholders,
        recording,
        door,
    };
    Ok((Some(Network::nat(egress, Some((diverted, theirs)))?), Some(planned)))
}

fn check_route(policy: &Policy) -> Result<(), Error> {
    if !policy.gateway.proxy.as_deref().is_none_or(porthole_gateway::is_usable_proxy) {
        let why = "the policy's `proxy` is not a URL. If the record masked its password, set HTTPS_PROXY and HTTP_PROXY for the rerun";
        return Err(Error::Request(why.into()));
    }
    let is_passed = |host| policy.gateway.pass.contains(host);
    match policy
        .secrets
        .iter()
        .find_map(|(name, it)| Some((name, it.hosts.iter().find(|it| is_passed(it))?)))
    {
        Some((name, host)) => Err(Error::Request(format!(
            "{host} is to pass through unread, so {name} cannot be put in for it"
        ))),
        None => Ok(()),
    }
}

impl Planned {
    pub fn for_guest(&self) -> wire::Gateway {
        let here = self.policy.gateway_hosts().filter(|it| it.fits("127.0.0.1", it.first_port()));
        wire::Gateway {
            authority: self.authority.pem(),
            loopback_ports: BTreeSet::from_iter(here.map(|it| it.first_port()))
                .into_iter()
                .collect(),
            rules_on_tools: self.policy.tools != Default::default(),
        }
    }

    /// They come after the caller's own.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let trust = TRUST_VARIABLES.map(|it| (it, desk::CERTIFICATES)).into_iter();
        let trust = trust.chain(EXTRA_TRUST_VARIABLES.map(|it| (it, desk::AUTHORITY)));
        let placeholders =
            self.placeholders.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        placeholders.chain(trust).map(|(name, value)| (name.into(), value.into()))
    }

    /// The guest must not be given a key in some other way.
    pub fn check_command(&self, command: &wire::Command) -> Result<(), Error> {
        let words = Vec::from_iter(
            command
                .argv
                .iter()
                .chain(command.env.iter().map(|it| &it.1))
                .map(|it| String::from_utf8_lossy(it)),
        );
        match self.keys.all().iter().find(|key| words.iter().any(|it| it.contains(&key.value))) {
            None => Ok(()),
            Some(key) => Err(Error::Request(format!(
                "the key {0} is also in the command or in --env, which the guest would get; have the guest read ${0}",
                key.variable
            ))),
        }
    }

    pub fn start(
        self,
        settings: &Settings,
        session: &SessionId,
        secrets: &SharedSecrets,
        protected: Protected,
    ) -> io::Result<(Gateway, Arc<Questions>)> {
        let Self { policy, keys, authority, recording, door, .. } = self;
        let (questions, terms) = (Arc::<Questions>::default(), policy.secrets.clone());
        // If one reaches the record in some other way, such as a file in the workspace, it is masked.
        let real =
            keys.all().iter().map(|it| (it.variable.clone().into(), it.value.clone().into()));
        secrets.lock().learn_variables(&Vec::from_iter(real));
        secrets.lock().learn_placeholders(Box::new(move |variable, to| {
            let place = terms.get(variable).zip(to.header.as_ref()).zip(to.port);
            place.is_some_and(|((secret, header), port)| {
                secret.goes_to(to.host, port as u16) && secret.goes_in(header)
            })
        }));
        prompt::start(questions.clone(), session.clone(), settings.note);
        let settings = porthole_gateway::Settings {
            policy,
            keys,
            authority,
            secrets: secrets.clone(),
            protected: finder(protected),
            questions: questions.clone(),
            recording,
            note: settings.note,
        };
        Ok((Gateway::start(settings, door)?, questions))
    }
}

fn finder(protected: Protected) -> FindProtected {
    let inspector = Mutex::new(Inspector::new(protected, &Default::default()));
    Box::new(move |bytes| {
        let role = Role { protected: true, ..Role::default() };
        let (hits, _) = inspector.lock().expect("no holder panics").read(bytes, role);
        hits.into_iter().find_map(|hit| Some(hit.source?.name))
    })
}
