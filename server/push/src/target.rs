//! A target, as `[push.NAME]` in the server's settings gives it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use porthole_feed::api::subscribe_request::Start;
use porthole_feed::api::{Format, Preset, SubscribeRequest};
use porthole_schema::{Severity, tables};
use serde::Deserialize;
use ureq::http::Uri;

use crate::trust::Trust;
use crate::{Destination, Stream, hec, otlp, syslog, webhook};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Otlp,
    Hec,
    Syslog,
    Webhook,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Choice {
    Findings,
    Security,
    All,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Since {
    Beginning,
    Now,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    Json,
    Ocsf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [push.NAME] section")]
pub struct Target {
    kind: Option<Kind>,
    pub(crate) url: Option<String>,
    pub(crate) timeout: Option<String>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    pub(crate) secret_file: Option<PathBuf>,
    pub(crate) preset: Option<Choice>,
    pub(crate) tables: Vec<String>,
    labels: BTreeMap<String, String>,
    severity: Option<Severity>,
    content: Option<bool>,
    since: Option<Since>,
    format: Option<Form>,
    pub(crate) index: Option<String>,
    pub(crate) ack_timeout: Option<String>,
    pub(crate) framing: Option<syslog::Framing>,
    pub(crate) protocol: Option<String>,
    pub(crate) compression: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) signals: Option<Vec<otlp::Signal>>,
}

pub(crate) fn duration(key: &str, text: Option<&str>, default: u64) -> Result<Duration, String> {
    let parse = |text| {
        humantime::parse_duration(text)
            .ok()
            .filter(|it| (0.01..=86_400.0).contains(&it.as_secs_f64()))
    };
    text.map_or(Some(Duration::from_secs(default)), parse)
        .ok_or(format!("`{key}` must be a length of time up to a day, such as 30s"))
}

/// A message never quotes it, since it may hold a secret.
pub(crate) fn url(text: &str, schemes: [&str; 2]) -> Result<Uri, String> {
    let has_port = |it: &Uri| {
        it.port().is_some() || it.authority().is_some_and(|all| all.as_str().ends_with(all.host()))
    };
    let is_usable = |it: &Uri| {
        it.scheme_str().is_some_and(|it| schemes.contains(&it))
            && it.host().is_some_and(|it| !it.is_empty())
            && has_port(it)
    };
    text.trim().parse().ok().filter(is_usable).ok_or(format!(
        "the URL must be like {}://HOST:PORT or {}://HOST:PORT",
        schemes[0], schemes[1]
    ))
}

impl Target {
    /// The name of the one that the `OTEL_*` variables describe.
    pub const OF_ENVIRONMENT: &str = "otlp";

    /// None, unless they name an endpoint.
    pub fn streams_of_environment() -> Result<Vec<Stream>, String> {
        Self::default().streams_if_any(Self::OF_ENVIRONMENT, Path::new(""))
    }

    /// Paths are from `folder`.
    pub fn streams(&self, name: &str, folder: &Path) -> Result<Vec<Stream>, String> {
        if name.is_empty()
            || name.len() > 64
            || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        {
            return Err("a target's name has only letters, digits, - and _".into());
        }
        if self.url.is_none() && name != Self::OF_ENVIRONMENT {
            return Err(format!("the target {name} needs a `url`"));
        }
        self.streams_if_any(name, folder).map_err(|why| format!("the target {name}: {why}"))
    }

    fn streams_if_any(&self, name: &str, folder: &Path) -> Result<Vec<Stream>, String> {
        let kind = self
            .kind
            .or((name == Self::OF_ENVIRONMENT).then_some(Kind::Otlp))
            .ok_or("it needs a `kind`: otlp, hec, syslog or webhook")?;
        let request = self.request(kind)?;
        let destination = match kind {
            Kind::Hec => Destination::Hec(hec::Settings::of(self, folder)?),
            Kind::Syslog => Destination::Syslog(syslog::Settings::of(self, folder)?),
            Kind::Webhook => Destination::Webhook(webhook::Settings::of(self, folder)?),
            Kind::Otlp => {
                let stream = |settings: otlp::Settings| Stream {
                    name: format!("{name}.{}", settings.signal.name()),
                    request: settings.signal.narrowed(request.clone()),
                    destination: Destination::Otlp(settings),
                };
                return Ok(otlp::Settings::of(self, folder, name == Self::OF_ENVIRONMENT)?
                    .into_iter()
                    .map(stream)
                    .collect());
            }
        };
        Ok(vec![Stream { name: name.to_owned(), request, destination }])
    }

    fn check_keys(&self, kind: Kind) -> Result<(), String> {
        use Kind::*;
        let keys: [(&str, bool, &[Kind]); 11] = [
            ("secret_file", self.secret_file.is_some(), &[Otlp, Hec, Webhook]),
            ("format", self.format.is_some(), &[Hec]),
            ("index", self.index.is_some(), &[Hec]),
            ("ack_timeout", self.ack_timeout.is_some(), &[Hec]),
            ("framing", self.framing.is_some(), &[Syslog]),
            ("protocol", self.protocol.is_some(), &[Otlp]),
            ("compression", self.compression.is_some(), &[Otlp]),
            ("signals", self.signals.is_some(), &[Otlp]),
            ("headers", !self.headers.is_empty(), &[Otlp, Hec, Webhook]),
            ("preset", self.preset.is_some(), &[Otlp, Hec, Syslog]),
            ("tables", !self.tables.is_empty(), &[Otlp, Hec, Syslog]),
        ];
        keys.iter()
            .find(|it| it.1 && !it.2.contains(&kind))
            .map_or(Ok(()), |it| Err(format!("`{}` is not for this kind of target", it.0)))
    }

    fn request(&self, kind: Kind) -> Result<SubscribeRequest, String> {
        self.check_keys(kind)?;
        if let Some(unknown) = self.tables.iter().find(|it| tables::named(it).is_none()) {
            return Err(format!("there is no table `{unknown}`"));
        }
        let preset = match (self.preset, &self.tables[..]) {
            _ if kind == Kind::Webhook => Preset::Findings,
            (None | Some(Choice::Security), []) => Preset::Security,
            (Some(Choice::Findings), []) => Preset::Findings,
            (Some(Choice::All), []) => Preset::All,
            (None, _) => Preset::Unspecified,
            _ => return Err("give `preset` or `tables`, and not both".into()),
        };
        if preset == Preset::Security && self.content == Some(true) {
            return Err("the preset `security` has no content; choose another".into());
        }
        // Nobody wants to be paged for last year's incidents.
        let since =
            self.since.unwrap_or(if kind == Kind::Webhook { Since::Now } else { Since::Beginning });
        Ok(SubscribeRequest {
            follow: true,
            start: Some(Start::FromNow(since == Since::Now)),
            preset: preset.into(),
            tables: self.tables.clone(),
            labels: self.labels.clone(),
            severity: self.severity.map(|it| it.name().to_owned()).unwrap_or_default(),
            without_content: !self
                .content
                .unwrap_or(preset != Preset::Security && kind != Kind::Webhook),
            format: if self.format == Some(Form::Ocsf) { Format::Ocsf } else { Format::Json }
                .into(),
            skip_expired: true,
            ..SubscribeRequest::default()
        })
    }

    pub(crate) fn secret(&self, folder: &Path) -> Result<Option<String>, String> {
        let Some(path) = self.secret_file.as_ref().map(|it| folder.join(it)) else {
            return Ok(None);
        };
        let text = porthole_policy::text_file(&path)?;
        let secret =
            Some(text.trim()).filter(|it| !it.is_empty() && !it.contains(char::is_control));
        secret
            .map(|it| Some(it.to_owned()))
            .ok_or(format!("{} must have one line, with the secret", path.display()))
    }

    pub(crate) fn trust(&self, folder: &Path) -> Result<Trust, String> {
        let [ca, certificate, key] = [&self.ca, &self.certificate, &self.key]
            .map(|it| it.as_ref().map(|it| folder.join(it)));
        Trust::read(ca, certificate, key)
    }
}
