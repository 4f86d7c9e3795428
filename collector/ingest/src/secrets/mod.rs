//! A session's secrets: where each came from, and the rows of `sightings`.

mod masking;
mod services;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};

use porthole_abi::recent::Recent;
use porthole_detect::{Hit, Keys, Place, Vault};
use porthole_schema::tables::{Gap, Sighting};
use porthole_schema::{Origin, Rows, text};

pub use masking::find_unmasked;
pub use services::Destination;
pub(crate) use services::host_and_port;
use services::{Brokered, Services};

pub(crate) const ENVIRONMENT: &str = "environment";
pub(crate) const KEYS: &str = "keys";

/// Whoever makes rows and whoever commits them both need it.
#[derive(Clone)]
pub struct SharedSecrets(Arc<Mutex<Secrets>>);

pub struct Secrets {
    pub vault: Vault,
    /// By fingerprint.
    trails: Recent<String, Trail>,
    /// The hashes of the sightings that have had their row.
    sighted: Recent<u64, ()>,
    /// The hashes of values with no secret, each with how many were known then.
    clean: Recent<u64, ()>,
    hasher: RandomState,
    /// The secrets in each file that has any, by its path.
    pub(crate) files: Recent<Vec<u8>, (&'static str, Arc<[Hit]>)>,
    /// The host lower-cases the names that it sees, which hides base64. These are the guest's, masked.
    pub(crate) names: HashMap<String, String>,
    pub(crate) services: Services,
    has_told_of_overflow: bool,
}

struct Trail {
    source: &'static str,
    name: Option<String>,
    /// The first name that it had among keys, which may say whose it is.
    variable: Option<String>,
    /// A process's id and its program.
    reader: Option<(String, Option<String>)>,
    has_row: bool,
}

/// How a secret was come upon.
#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct Seen<'a> {
    pub action: &'static str,
    pub place: &'static str,
    pub file: Option<&'a str>,
    pub peer: Option<&'a str>,
    pub expected: bool,
    /// An encoding of the whole message.
    pub wrapping: Option<&'a str>,
    pub unmasked_seq: Option<i64>,
}

impl SharedSecrets {
    pub fn new(keys: Keys) -> Self {
        Self(Arc::new(Mutex::new(Secrets {
            vault: Vault::new(Arc::new(keys)),
            trails: Recent::new(1 << 15),
            sighted: Recent::new(1 << 14),
            clean: Recent::new(1 << 14),
            hasher: RandomState::new(),
            files: Recent::new(4096),
            names: HashMap::new(),
            services: Services::default(),
            has_told_of_overflow: false,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Secrets> {
        self.0.lock().expect("no holder panics")
    }
}

impl Secrets {
    /// Before the workload starts, from the environment that it is given.
    pub fn learn_variables(&mut self, variables: &[(Vec<u8>, Vec<u8>)]) {
        for (name, value) in variables {
            self.services.learn(name, value);
            for hit in self.vault.find_given(&[&name[..], b"=", value].concat()) {
                let hit = Hit { name: Some(text::from_bytes(name).into_owned()), ..hit };
                self.follow(&hit, Seen { place: ENVIRONMENT, ..Seen::default() }, None);
            }
        }
    }

    /// Before the workload starts, from a file of keys that it will have at `path`.
    pub fn learn_file(&mut self, path: &[u8], bytes: &[u8]) {
        let (hits, file) = (self.vault.find_given(bytes), text::from_bytes(path));
        let settings = str::from_utf8(bytes)
            .unwrap_or_default()
            .lines()
            .take(256)
            .filter_map(|line| line.split_once('='));
        for (name, value) in settings.filter(|_| !hits.is_empty()) {
            self.services.learn(
                name.trim_start_matches("export ").trim().as_bytes(),
                value.trim().trim_matches(['"', '\'']).as_bytes(),
            );
        }
        hits.iter().for_each(|hit| {
            self.follow(hit, Seen { place: KEYS, file: Some(&file), ..Seen::default() }, None)
        });
        if !hits.is_empty() {
            self.files.insert(path.to_vec(), (KEYS, hits.into()));
        }
    }

    pub fn learn_placeholders(&mut self, brokered: Brokered) {
        self.services.brokered = Some(brokered);
    }

    /// What a text has that must not go there, in words. Only a sure secret counts, and no guess from a name.
    pub fn objection(&mut self, text: &[u8], to: &Destination) -> Option<String> {
        self.vault.find_sure(text).into_iter().find_map(|hit| {
            let Some(secret) = hit.secret else {
                return Some("it has encoded bytes that are too much to look through".to_owned());
            };
            let name = self.variable_of(&secret.fingerprint);
            // A server hands such things out, and gets them back.
            let is_login = ["jwt", "password", "secret", "url_password"].contains(&secret.kind)
                && !self
                    .trails
                    .get(&secret.fingerprint)
                    .is_some_and(|it| [ENVIRONMENT, KEYS, "file"].contains(&it.source));
            let may_go = secret.is_placeholder()
                || secret.is_personal()
                || is_login
                || self.services.expects(&secret, name.as_deref(), to);
            let what = name.as_deref().unwrap_or(secret.kind);
            (!may_go).then(|| format!("it carries a secret: {what}, {:.8}", secret.fingerprint))
        })
    }

    /// Most processes get their parent's, unchanged.
    pub(crate) fn find_in_environment(&mut self, environment: &[u8]) -> Vec<Hit> {
        self.unless_clean((ENVIRONMENT, environment), |secrets| {
            environment
                .split(|&byte| byte == 0)
                .flat_map(|it| secrets.find_in_variable(it))
                .collect()
        })
    }

    /// The same paths, programs and variables come again and again.
    fn unless_clean(
        &mut self,
        text: (&str, &[u8]),
        find: impl FnOnce(&mut Self) -> Vec<Hit>,
    ) -> Vec<Hit> {
        let key = self.hasher.hash_one((text, self.vault.secrets().len()));
        if self.clean.get(&key).is_some() {
            return Vec::new();
        }
        let hits = find(self);
        if hits.is_empty() {
            self.clean.insert(key, ());
        }
        hits
    }

    fn find_in_variable(&mut self, variable: &[u8]) -> Vec<Hit> {
        let mut hits =
            self.unless_clean((KEYS, variable), |it| it.vault.find(variable, Place::Keys));
        let name = || {
            variable
                .split(|&byte| byte == b'=')
                .next()
                .map(|name| text::from_bytes(name).into_owned())
        };
        hits.iter_mut().for_each(|hit| hit.name = name());
        hits
    }

    pub(crate) fn variable_of(&mut self, fingerprint: &str) -> Option<String> {
        self.trails.get(&fingerprint.to_owned())?.variable.clone()
    }

    /// Whether a name that was looked up has a secret in it.
    pub fn is_in_name(&self, name: &str) -> bool {
        self.names.contains_key(name) || !self.vault.find_known(name.as_bytes()).is_empty()
    }

    fn follow(&mut self, hit: &Hit, seen: Seen, origin: Option<Origin>) {
        let Some(secret) = &hit.secret else { return };
        let name = || seen.file.map(str::to_owned).or_else(|| hit.name.clone());
        let first = || Trail {
            source: seen.place,
            name: name(),
            variable: hit.name.clone().filter(|_| seen.place == ENVIRONMENT),
            reader: None,
            has_row: false,
        };
        let mut trail = self.trails.remove(&secret.fingerprint).unwrap_or_else(first);
        if (seen.place == KEYS && !secret.is_placeholder())
            || (seen.place == ENVIRONMENT && ![KEYS, ENVIRONMENT].contains(&trail.source))
        {
            (trail.source, trail.name) = (seen.place, name());
            trail.variable = trail.variable.or_else(|| hit.name.clone());
        }
        if let Some(Origin { process_id: Some(id), exe, .. }) =
            origin.filter(|_| seen.file.is_some() && seen.file == trail.name.as_deref())
        {
            trail.reader = Some((id.to_owned(), exe.map(str::to_owned)));
        }
        self.trails.insert(secret.fingerprint.clone(), trail);
    }

    /// Adds a row, unless the same process has had the same one.
    pub(crate) fn sight(
        &mut self,
        hit: &Hit,
        seen: Seen,
        flow_id: Option<&str>,
        origin: Origin,
        rows: &mut Rows,
    ) {
        let Some(secret) = &hit.secret else {
            let reason =
                "encoded bytes were too much to look through for secrets, and are withheld";
            let flow_id = flow_id.filter(|_| origin.witness != porthole_schema::Witness::Host);
            return rows.push(
                origin,
                Gap { kind: "cut", reason, source: "io", flow_id, ..Gap::default() },
            );
        };
        if self.vault.is_full && !std::mem::replace(&mut self.has_told_of_overflow, true) {
            let reason = "too many secrets to remember; more are masked only where their form or their name shows them";
            rows.push(
                origin,
                Gap { kind: "unwatched", reason, source: "sightings", ..Gap::default() },
            );
        }
        self.follow(hit, seen, Some(origin));
        let row = self.hasher.hash_one((
            &secret.fingerprint,
            &hit.encoding,
            seen,
            origin.process_id,
            origin.exe,
        ));
        let (None, Some(trail)) =
            (self.sighted.get(&row), self.trails.get_mut(&secret.fingerprint))
        else {
            return;
        };
        self.sighted.insert(row, ());
        let is_first = !std::mem::replace(&mut trail.has_row, true);
        let encoding = match (hit.encoding.as_str(), seen.wrapping) {
            (own, None) | ("plain", Some(own)) => own.to_owned(),
            (own, Some(wrapping)) => format!("{own}+{wrapping}"),
        };
        let own_name = seen.file.or(hit.name.as_deref().filter(|_| seen.place == ENVIRONMENT));
        let (hint, escrow) = (secret.hint(), is_first.then(|| self.vault.escrow(secret)).flatten());
        let sighting = Sighting {
            detector: if secret.is_personal() { "pii" } else { "secret" },
            kind: secret.kind,
            fingerprint: &secret.fingerprint,
            name: own_name.or(trail.name.as_deref()),
            hint: Some(&hint),
            action: seen.action,
            peer: seen.peer,
            encoding: Some(&encoding),
            place: seen.place,
            source: trail.source,
            reader_id: trail.reader.as_ref().map(|it| it.0.as_str()),
            reader_exe: trail.reader.as_ref().and_then(|it| it.1.as_deref()),
            flow_id,
            expected: seen.expected,
            unmasked_seq: seen.unmasked_seq,
            escrow: escrow.as_deref(),
            ..Sighting::default()
        };
        rows.push(origin, sighting);
    }

    /// Says that the row `seq` of a table has a secret that was learned after it was stored.
    pub fn sight_unmasked(&mut self, hit: &Hit, table: &'static str, seq: i64, rows: &mut Rows) {
        let seen =
            Seen { action: "present", place: table, unmasked_seq: Some(seq), ..Seen::default() };
        self.sight(&Hit { name: None, ..hit.clone() }, seen, None, Origin::host_now(), rows);
    }
}
