//! The hosts whose HTTP goes through the gateway, and their keys. `docs/gateway.md` describes them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::file::{Source, Text};
use crate::{Entry, Mistake, Policy, is_default, sections};

/// Those in which a client names itself.
const USUAL_HEADERS: [&str; 6] =
    ["authorization", "x-api-key", "api-key", "x-goog-api-key", "x-auth-token", "private-token"];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Gateway {
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<Entry>,
    /// Those whose bytes pass unread.
    #[serde(skip_serializing_if = "is_default")]
    pub pass: Vec<Entry>,
    pub proxy: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub block: Vec<Blocked>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blocked {
    Secrets,
    Protected,
}

/// Where a key comes from, and where it may go. With no source, it is the caller's variable of its own name.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Secret {
    pub hosts: Vec<Entry>,
    pub header: Option<String>,
    pub env: Option<String>,
    pub file: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub command: Vec<String>,
}

/// `ENV@HOST[:PORT]`.
#[derive(Clone, Debug)]
pub struct Binding {
    pub variable: String,
    pub host: Entry,
}

sections! {
    pub(crate) GatewayKeys { hosts: Vec<Text>, pass: Vec<Text>, proxy: Option<Text>, block: Vec<Blocked>, }
    pub(crate) SecretKeys { hosts: Vec<Text>, header: Option<Text>, env: Option<Text>, file: Option<Text>, command: Vec<String>, }
}

impl Secret {
    pub fn goes_to(&self, host: &str, port: u16) -> bool {
        self.hosts.iter().any(|it| it.fits(host, port))
    }

    /// `name` is in lower case.
    pub fn goes_in(&self, name: &str) -> bool {
        self.header.as_deref().map_or(USUAL_HEADERS.contains(&name), |own| own == name)
    }
}

impl Policy {
    /// Every host that is named for the gateway.
    pub fn gateway_hosts(&self) -> impl Iterator<Item = &Entry> {
        let of_keys = self.secrets.values().flat_map(|it| &it.hosts);
        self.gateway.hosts.iter().chain(&self.gateway.pass).chain(of_keys)
    }

    pub fn needs_gateway(&self) -> bool {
        self.gateway_hosts().next().is_some() || !is_default(&self.tools)
    }
}

impl FromStr for Binding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "expected ENV@HOST[:PORT], as in ANTHROPIC_API_KEY@api.anthropic.com";
        let (name, host) = text.split_once('@').ok_or(form)?;
        Ok(Self { variable: variable(name.to_owned())?, host: Entry::of_server(host)? })
    }
}

fn variable(name: String) -> Result<String, String> {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    match is_plain && name.starts_with(|it: char| !it.is_ascii_digit()) {
        true => Ok(name),
        false => Err("a key is given by its variable's name, such as API_KEY".to_owned()),
    }
}

fn header(name: String) -> Result<String, String> {
    let lower = name.to_ascii_lowercase();
    let is_plain = lower.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    match is_plain && !["", "host"].contains(&&*lower) {
        true => Ok(lower),
        false => Err(format!("`{name}` is not the name of a header that can hold a key")),
    }
}

fn proxy(url: String) -> Result<String, String> {
    match url.strip_prefix("http://").is_some_and(|rest| !rest.is_empty()) {
        true => Ok(url),
        false => Err("a proxy is http://HOST:PORT".to_owned()),
    }
}

impl Source<'_> {
    pub(crate) fn gateway(&self, keys: GatewayKeys) -> Result<Gateway, Mistake> {
        Ok(Gateway {
            hosts: self.all(keys.hosts, |it| Entry::of_server(&it))?,
            pass: self.all(keys.pass, |it| Entry::of_server(&it))?,
            proxy: self.one(keys.proxy, proxy)?,
            block: keys.block,
        })
    }

    pub(crate) fn secrets(
        &self,
        all: BTreeMap<String, Spanned<SecretKeys>>,
    ) -> Result<BTreeMap<String, Secret>, Mistake> {
        let one = |(name, keys): (String, Spanned<SecretKeys>)| {
            let (start, keys) = (keys.span().start, keys.into_inner());
            let sources = [keys.env.is_some(), keys.file.is_some(), !keys.command.is_empty()];
            if sources.iter().filter(|it| **it).count() > 1 {
                return Err(self.mistake(start, "a key has one of `env`, `file` and `command`"));
            } else if keys.hosts.is_empty() {
                return Err(self.mistake(start, "a key needs `hosts`"));
            }
            let secret = Secret {
                hosts: self.all(keys.hosts, |it| Entry::of_server(&it))?,
                header: self.one(keys.header, header)?,
                env: self.one(keys.env, variable)?,
                file: self.one(keys.file, |it| Ok(self.path(&it)))?,
                command: keys.command,
            };
            Ok((variable(name).map_err(|why| self.mistake(start, why))?, secret))
        };
        all.into_iter().map(one).collect()
    }
}
