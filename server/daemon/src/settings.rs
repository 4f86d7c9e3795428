//! `serve.toml`, read so that every mistake has its line.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use porthole_abi::wire::{Overflow, Recording};
use porthole_policy::{Mistake, Policy, sections, size, text_file};
use porthole_push::{Stream, Target};
use serde::Deserialize;
use tokio_rustls::rustls::ServerConfig;
use toml::Spanned;

use crate::{Error, listener};

type Text = Option<Spanned<String>>;

sections! {
    File { listen: Listen, tls: Option<Spanned<Tls>>, guests: Guests, policies: BTreeMap<String, Spanned<String>>, rules: Rules, upkeep: Upkeep, queries: Queries, console: Console,
        push: BTreeMap<String, Spanned<Target>>, spans: Spans, }
    Spans { end_after: Text, }
    Listen { grpc: Text, http: Text, allow_plaintext: bool, }
    Tls { certificate: Text, key: Text, client_ca: Text, }
    Guests { folder: Text, syscalls: Text, on_overflow: Text, max_pause: Text, }
    Console { url: Text, hosts: Vec<Spanned<String>>, }
    Rules { folders: Vec<Spanned<String>>, }
    Upkeep { compact_every: Text, retention_every: Text, sign_every: Text, keep_local: Text, }
    Queries { time: Text, command_time: Text, memory: Text, at_once: Option<Spanned<i64>>, }
}

/// What the command line says. It wins over the file.
#[derive(Default)]
pub struct Overrides {
    pub file: Option<PathBuf>,
    pub grpc: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
    pub allow_plaintext: bool,
    pub folder: Option<PathBuf>,
    pub rules: Vec<PathBuf>,
}

pub struct Settings {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub tls: Option<Arc<ServerConfig>>,
    pub folder: Option<PathBuf>,
    pub recording: Recording,
    pub policies: BTreeMap<String, Policy>,
    pub rules: Vec<PathBuf>,
    /// `None` is never.
    pub compact_every: Option<Duration>,
    pub retention_every: Option<Duration>,
    pub sign_every: Duration,
    /// In a fleet: older rows are then only in the bucket.
    pub keep_local: Option<Duration>,
    pub query_time: Duration,
    pub command_time: Duration,
    pub query_memory: u64,
    pub queries_at_once: usize,
    /// As browsers reach it.
    pub console_url: Option<Uri>,
    /// Its other names, in lower case.
    pub console_hosts: Vec<String>,
    pub streams: Vec<Stream>,
    /// After which a session of spans ends.
    pub trace_silence: Duration,
}

impl Settings {
    /// For a link, with no slash at its end.
    pub fn console_at(&self, listening: SocketAddr) -> String {
        let own = || format!("{}://{listening}", if self.tls.is_some() { "https" } else { "http" });
        self.console_url
            .as_ref()
            .map_or_else(own, |it| it.to_string().trim_end_matches('/').to_owned())
    }
}

/// A port alone is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback =
        text.trim_start_matches(':').parse().ok().map(|port: u16| ([127, 0, 0, 1], port).into());
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on_loopback
        .or_else(named)
        .ok_or_else(|| "expected an address and a port, such as 127.0.0.1:7870".to_owned())
}

fn duration(text: &str) -> Result<Duration, String> {
    let length = humantime::parse_duration(text)
        .ok()
        .filter(|it| (0.1..=366.0 * 86_400.0).contains(&it.as_secs_f64()));
    length.ok_or_else(|| {
        "expected a length of time from 100ms to a year, such as 30s or 10m".to_owned()
    })
}

fn interval(text: &str) -> Result<Option<Duration>, String> {
    (text != "never").then(|| duration(text).map_err(|why| why + ", or never")).transpose()
}

fn is_second(text: &str, [first, second]: [&str; 2]) -> Result<bool, String> {
    (text == first || text == second)
        .then_some(text == second)
        .ok_or(format!("expected {first} or {second}"))
}

fn site(text: String) -> Result<Uri, String> {
    let is_site = |it: &Uri| {
        matches!(it.scheme_str(), Some("http" | "https"))
            && it.path_and_query().is_none_or(|it| it == "/")
    };
    text.parse()
        .ok()
        .filter(is_site)
        .ok_or("expected a URL with no path, such as https://porthole.example.org".to_owned())
}

fn host(text: String) -> Result<String, String> {
    let is_name = !text.is_empty()
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
    is_name
        .then(|| text.to_ascii_lowercase())
        .ok_or("expected a name with no port, such as porthole.example.org".to_owned())
}

fn folder(path: PathBuf) -> Result<PathBuf, String> {
    let resolved = path.read_dir().and_then(|_| std::path::absolute(&path));
    resolved.map_err(|why| format!("cannot use the folder {}: {why}", path.display()))
}

struct Source<'a> {
    text: &'a str,
    /// Paths are from the file's own folder.
    folder: &'a Path,
}

impl Source<'_> {
    fn read<T, U>(
        &self,
        value: Option<Spanned<T>>,
        read: impl FnOnce(T) -> Result<U, String>,
    ) -> Result<Option<U>, Mistake> {
        let Some(value) = value else { return Ok(None) };
        let offset = value.span().start;
        read(value.into_inner()).map(Some).map_err(|why| Mistake::at(self.text, offset, why))
    }

    fn text<U>(
        &self,
        value: Text,
        default: &str,
        read: impl Fn(&str) -> Result<U, String>,
    ) -> Result<U, Mistake> {
        Ok(self
            .read(value, |it| read(&it))?
            .unwrap_or_else(|| read(default).expect("a default is valid")))
    }

    fn path<U>(
        &self,
        value: Text,
        read: impl FnOnce(PathBuf) -> Result<U, String>,
    ) -> Result<Option<U>, Mistake> {
        self.read(value, |it| read(self.folder.join(it)))
    }

    fn tls(&self, section: Spanned<Tls>) -> Result<Arc<ServerConfig>, Mistake> {
        let whole = |why: String| Mistake::at(self.text, section.span().start, why);
        let Tls { certificate, key, client_ca } = section.get_ref();
        let chain = self.path(certificate.clone(), |it| listener::certificates(&it))?;
        let key = self.path(key.clone(), |it| listener::private_key(&it))?;
        let (chain, key) =
            chain.zip(key).ok_or_else(|| whole("[tls] needs `certificate` and `key`".into()))?;
        listener::tls(chain, key, self.path(client_ca.clone(), |it| listener::certificates(&it))?)
            .map_err(whole)
    }

    /// Also says whether plain text is allowed.
    fn settings(&self) -> Result<(Settings, bool), Mistake> {
        let File { listen, tls, guests, policies, rules, upkeep, queries, console, push, spans } =
            toml::from_str(self.text).map_err(|error| Mistake::of_toml(self.text, &error))?;
        let limit_ms = Some(self.text(guests.max_pause, "5s", duration)?.as_millis() as u64);
        let drops =
            self.text(guests.on_overflow, "pause", |it| is_second(it, ["pause", "drop"]))?;
        let policy = |(name, path)| {
            Some(self.path(Some(path), |it| Policy::read(&it)).transpose()?.map(|it| (name, it)))
        };
        let memory = |text: &str| {
            Some(size(text)?)
                .filter(|it| *it >= 64 << 20)
                .ok_or("expected at least 64MiB".to_owned())
        };
        let count = |it: i64| {
            usize::try_from(it)
                .ok()
                .filter(|it| (1..=1024).contains(it))
                .ok_or("expected from 1 to 1024".to_owned())
        };
        let streams = |(name, target): (String, _)| {
            self.read(Some(target), |it: Target| it.streams(&name, self.folder)).transpose()
        };
        let settings = Settings {
            grpc: self.text(listen.grpc, "7870", address)?,
            http: self.text(listen.http, "7871", address)?,
            tls: tls.map(|it| self.tls(it)).transpose()?,
            folder: self.path(guests.folder, folder)?,
            recording: Recording {
                all_syscalls: self
                    .text(guests.syscalls, "notable", |it| is_second(it, ["notable", "all"]))?,
                hooks: true,
                overflow: if drops { Overflow::Drop } else { Overflow::Pause { limit_ms } },
                ring_bytes: 16 << 20,
                max_processes: 1 << 16,
            },
            policies: policies.into_iter().filter_map(policy).collect::<Result<_, _>>()?,
            rules: rules
                .folders
                .into_iter()
                .filter_map(|it| self.path(Some(it), folder).transpose())
                .collect::<Result<_, _>>()?,
            compact_every: self.text(upkeep.compact_every, "10m", interval)?,
            retention_every: self.text(upkeep.retention_every, "1h", interval)?,
            sign_every: self.text(upkeep.sign_every, "1m", duration)?,
            keep_local: self.read(upkeep.keep_local, |it| duration(&it))?,
            query_time: self.text(queries.time, "1m", duration)?,
            command_time: self.text(queries.command_time, "1h", duration)?,
            query_memory: self.text(queries.memory, "2GiB", memory)?,
            queries_at_once: self.read(queries.at_once, count)?.unwrap_or(8),
            trace_silence: self.text(spans.end_after, "10m", duration)?,
            streams: Result::<Vec<_>, _>::from_iter(push.into_iter().filter_map(streams))?.concat(),
            console_url: self.read(console.url, site)?,
            console_hosts: console
                .hosts
                .into_iter()
                .filter_map(|it| self.read(Some(it), host).transpose())
                .collect::<Result<_, _>>()?,
        };
        Ok((settings, listen.allow_plaintext))
    }
}

impl Overrides {
    /// With the console's address.
    pub fn streams(&self) -> Result<(Vec<Stream>, String), Error> {
        self.settings().map(|it| (it.streams.clone(), it.console_at(it.http)))
    }

    pub(crate) fn settings(&self) -> Result<Settings, Error> {
        let path = self.file.as_deref().unwrap_or(Path::new(""));
        let text = self
            .file
            .as_deref()
            .map(text_file)
            .transpose()
            .map_err(Error::Request)?
            .unwrap_or_default();
        let source = Source { text: &text, folder: path.parent().unwrap_or(path) };
        let (mut settings, allow_plaintext) =
            source.settings().map_err(|it| Error::Request(it.in_file(path)))?;
        (settings.grpc, settings.http) =
            (self.grpc.unwrap_or(settings.grpc), self.http.unwrap_or(settings.http));
        let given = |path: &PathBuf| folder(path.clone()).map_err(Error::Request);
        settings.folder = self.folder.as_ref().map(given).transpose()?.or(settings.folder);
        settings.rules.extend(self.rules.iter().map(given).collect::<Result<Vec<_>, _>>()?);
        if !settings.streams.iter().any(|it| it.target() == Target::OF_ENVIRONMENT) {
            settings.streams.extend(Target::streams_of_environment().map_err(Error::Request)?);
        }
        let is_allowed = settings.tls.is_some() || allow_plaintext || self.allow_plaintext;
        match [settings.grpc, settings.http]
            .into_iter()
            .find(|it| !is_allowed && !it.ip().to_canonical().is_loopback())
        {
            Some(open) => Err(Error::Request(format!(
                "{open} is not on loopback, so tokens and the record would cross the network in the clear; \
                 add [tls] to the settings, or give --allow-plaintext"
            ))),
            None => Ok(settings),
        }
    }
}
