//! The secrets of one session. A value is masked from the moment that it is known.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::formats::Candidate;
use crate::keys::Keys;
use crate::known::Known;
use crate::scan::{self, Found, Match, Place};
use crate::{personal, shape};

/// The bytes of values that are remembered, from each [`Place`], so that a flood of text cannot crowd out keys.
const ROOM: usize = 256 << 10;

pub struct Secret {
    pub kind: &'static str,
    pub fingerprint: String,
    /// Whether its own form says what it is, and not only a name that the workload may have chosen.
    pub is_format: bool,
    /// Whether the caller gave it, before the workload could choose it.
    pub is_given: bool,
    /// The domains that it is meant for.
    pub services: Vec<String>,
    value: Vec<u8>,
    core: usize,
}

impl Secret {
    pub fn is_personal(&self) -> bool {
        personal::group_of(self.kind).is_some()
    }

    pub fn is_placeholder(&self) -> bool {
        self.kind == "placeholder"
    }

    /// Nothing that is particular to the value, but its length.
    pub fn hint(&self) -> String {
        let is_prefixed = self.is_format && !matches!(self.kind, "jwt" | "private_key");
        let prefix =
            String::from_utf8_lossy(&self.value[..if is_prefixed { self.core } else { 0 }]);
        format!("{prefix}… ({} characters)", self.value.len())
    }
}

#[derive(Clone)]
pub struct Hit {
    pub range: Range<usize>,
    /// `None` for bytes that were too much to look through.
    pub secret: Option<Arc<Secret>>,
    /// The name that it is given to there.
    pub name: Option<String>,
    /// `plain`, or each encoding in turn, as in `gzip+base64`.
    pub encoding: String,
}

pub struct Vault {
    keys: Arc<Keys>,
    known: Known,
    secrets: Vec<Arc<Secret>>,
    numbers: HashMap<Vec<u8>, usize>,
    /// By [`Place`].
    used: [usize; 2],
    /// Whether a value has been left unremembered.
    pub is_full: bool,
    /// Those of [`personal::GROUPS`] that are masked too.
    pub personal: Vec<&'static str>,
    is_being_given: bool,
}

impl Vault {
    pub fn new(keys: Arc<Keys>) -> Self {
        let (known, secrets, numbers, used, is_full, personal, is_being_given) = Default::default();
        Self { keys, known, secrets, numbers, used, is_full, personal, is_being_given }
    }

    pub fn keys(&self) -> Arc<Keys> {
        self.keys.clone()
    }

    /// Those that are remembered, the oldest first.
    pub fn secrets(&self) -> &[Arc<Secret>] {
        &self.secrets
    }

    /// One that knows only those from the `first` on that could have passed unnoticed before.
    pub fn since(&self, first: usize) -> Self {
        let mut vault = Self::new(self.keys.clone());
        self.secrets[first..]
            .iter()
            .filter(|it| !it.is_format)
            .for_each(|secret| vault.remember(secret.clone()));
        vault
    }

    /// Remembers what another vault has learned.
    pub fn adopt(&mut self, secrets: &[Arc<Secret>]) {
        for secret in secrets {
            if !self.numbers.contains_key(&secret.value) {
                self.remember(secret.clone());
            }
        }
    }

    /// The value, encrypted to the escrow key if there is one.
    pub fn escrow(&self, secret: &Secret) -> Option<String> {
        self.keys.seal(&secret.value)
    }

    /// Every secret in a text, in order. New ones are remembered.
    pub fn find(&mut self, text: &[u8], place: Place) -> Vec<Hit> {
        let matches = self.scan(text, place);
        self.admit(text, place, matches, text.len())
    }

    /// As [`Self::find`], in keys that the caller gives.
    pub fn find_given(&mut self, text: &[u8]) -> Vec<Hit> {
        self.is_being_given = true;
        let hits = self.find(text, Place::Keys);
        self.is_being_given = false;
        hits
    }

    /// Only those that are remembered already.
    pub fn find_known(&self, text: &[u8]) -> Vec<Hit> {
        let known = |it: Match| match it.found {
            Found::Known { number, .. } => Some(it.hit(Some(self.secrets[number].clone()))),
            _ => None,
        };
        self.scan(text, Place::Text).into_iter().filter_map(known).collect()
    }

    /// Those that are remembered or have a known form, and bytes that were too much to look through.
    pub fn find_sure(&mut self, text: &[u8]) -> Vec<Hit> {
        let mut matches = self.scan(text, Place::Text);
        matches.retain(|it| !matches!(&it.found, Found::New(candidate) if !candidate.is_format));
        self.hits(matches, Place::Text, text.len())
    }

    pub(crate) fn scan(&self, text: &[u8], place: Place) -> Vec<Match> {
        if text.len() < shape::SHORTEST {
            Vec::new()
        } else {
            scan::scan(text, place, &self.known, &self.personal)
        }
    }

    /// The hits of the matches that end by `end`.
    pub(crate) fn admit(
        &mut self,
        text: &[u8],
        place: Place,
        matches: Vec<Match>,
        end: usize,
    ) -> Vec<Hit> {
        let count = self.secrets.len();
        let mut hits = self.hits(matches, place, end);
        // A value that has just been learned may stand elsewhere in the text, without its name.
        if self.secrets.len() > count {
            hits = self.hits(self.scan(text, place), place, end);
        }
        hits
    }

    fn hits(&mut self, matches: Vec<Match>, place: Place, end: usize) -> Vec<Hit> {
        let mut hits = Vec::<Hit>::new();
        for mut found in matches.into_iter().filter(|it| it.range.end <= end) {
            let secret = match std::mem::replace(&mut found.found, Found::Unread) {
                Found::Known { number, .. } => Some(self.secrets[number].clone()),
                Found::New(candidate) => Some(self.learn(candidate, place)),
                Found::Unread => None,
                Found::Unfinished => continue,
            };
            let hit = found.hit(secret);
            let is_same = |other: &Hit| {
                other.range.end >= hit.range.end && other.fingerprint() == hit.fingerprint()
            };
            if !hits.iter().rev().take(8).any(is_same) {
                hits.push(hit);
            }
        }
        hits
    }

    fn learn(
        &mut self,
        Candidate { kind, value, core, is_format, services, .. }: Candidate,
        place: Place,
    ) -> Arc<Secret> {
        if let Some(&number) = self.numbers.get(&value) {
            return self.secrets[number].clone();
        }
        let fingerprint = self.keys.fingerprint(&value);
        let secret = Arc::new(Secret {
            kind,
            fingerprint,
            is_format,
            is_given: self.is_being_given,
            services,
            value,
            core,
        });
        if is_format || (shape::is_distinctive(&secret.value) && !secret.is_personal()) {
            let used = &mut self.used[place as usize];
            *used += secret.value.len();
            match *used <= ROOM {
                true => self.remember(secret.clone()),
                false => self.is_full = true,
            }
        }
        secret
    }

    fn remember(&mut self, secret: Arc<Secret>) {
        self.known.insert(self.secrets.len(), &secret.value, secret.core);
        self.numbers.insert(secret.value.clone(), self.secrets.len());
        self.secrets.push(secret);
    }
}

impl Match {
    fn hit(self, secret: Option<Arc<Secret>>) -> Hit {
        let encoding =
            if self.encodings.is_empty() { "plain".to_owned() } else { self.encodings.join("+") };
        Hit { range: self.range, secret, name: self.name, encoding }
    }
}

impl Hit {
    /// A placeholder is followed like a secret, and is none: a rerun needs it as it was.
    pub fn is_masked(&self) -> bool {
        self.encoding != "plain" || !self.secret.as_ref().is_some_and(|it| it.is_placeholder())
    }

    pub fn fingerprint(&self) -> Option<&str> {
        self.secret.as_ref().map(|secret| secret.fingerprint.as_str())
    }

    pub(crate) fn marker(&self) -> String {
        match &self.secret {
            Some(secret) => format!("[masked {} {:.8}]", secret.kind, secret.fingerprint),
            None => "[withheld]".to_owned(),
        }
    }
}

/// The text, with a marker in place of each hit.
pub fn masked<'a>(text: &'a [u8], hits: &[Hit]) -> Cow<'a, [u8]> {
    if hits.is_empty() {
        return Cow::Borrowed(text);
    }
    let (mut bytes, mut done) = (Vec::with_capacity(text.len()), 0);
    for hit in hits.iter().filter(|it| it.is_masked()) {
        if hit.range.end > done {
            bytes.extend(&text[done..hit.range.start.max(done)]);
            bytes.extend(hit.marker().as_bytes());
            done = hit.range.end;
        }
    }
    bytes.extend(&text[done..]);
    Cow::Owned(bytes)
}
