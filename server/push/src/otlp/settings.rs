//! Where each signal goes. For the target `otlp`, the standard `OTEL_*` variables fill in what the settings leave out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use porthole_feed::api::{Preset, SubscribeRequest};
use serde::Deserialize;

use crate::VERSION;
use crate::http::{Endpoint, headers};
use crate::target::{Choice, Target, duration, url};
use crate::trust::Trust;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    Logs,
    Traces,
    Metrics,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Grpc,
    Protobuf,
    Json,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub signal: Signal,
    pub endpoint: Endpoint,
    pub protocol: Protocol,
    pub is_packed: bool,
    pub resource: BTreeMap<String, String>,
    /// The most items in a request.
    pub batch: usize,
    /// Between readings of the metrics.
    pub interval: Duration,
}

impl Signal {
    pub fn name(self) -> &'static str {
        ["logs", "traces", "metrics"][self as usize]
    }

    /// Spans are made from these tables, whatever the logs have.
    pub fn narrowed(self, request: SubscribeRequest) -> SubscribeRequest {
        match self {
            Self::Traces => SubscribeRequest {
                preset: Preset::Unspecified.into(),
                tables: super::traces::TABLES.map(str::to_owned).into(),
                ..request
            },
            _ => request,
        }
    }
}

/// One that is empty counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
}

/// As the specification has it, one that is malformed counts as unset, and the server starts all the same.
fn parsed<T>(name: &str, form: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let value = parse(&variable(name)?);
    if value.is_none() {
        eprintln!("porthole: {name} is left out, since it is not {form}");
    }
    value
}

fn count(name: &str) -> Option<u64> {
    parsed(name, "a whole number", |text| text.parse::<u32>().ok().map(u64::from))
}

fn pairs(name: &str) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pair = |text: &str| text.split_once('=').map(|(key, value)| (decode(key), decode(value)));
    parsed(name, "like key=value,key=value", |text| {
        text.split(',').filter(|it| !it.trim().is_empty()).map(pair).collect()
    })
    .unwrap_or_default()
}

fn resource() -> BTreeMap<String, String> {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let own = [
        ("service.name", "porthole".to_owned()),
        ("service.version", VERSION.to_owned()),
        ("host.name", host),
    ]
    .map(|(key, value)| (key.to_owned(), value));
    let named = variable("OTEL_SERVICE_NAME").map(|it| ("service.name".to_owned(), it));
    own.into_iter().chain(pairs("OTEL_RESOURCE_ATTRIBUTES")).chain(named).collect()
}

impl Settings {
    pub fn of(target: &Target, folder: &Path, reads_variables: bool) -> Result<Vec<Self>, String> {
        // Spans tell of every process, which a narrow filter has not asked for.
        let is_narrow = target.preset == Some(Choice::Findings) || !target.tables.is_empty();
        let is_wanted = |signal: &Signal| {
            target
                .signals
                .as_ref()
                .map_or(*signal != Signal::Traces || !is_narrow, |all| all.contains(signal))
        };
        let signals = [Signal::Logs, Signal::Traces, Signal::Metrics].into_iter().filter(is_wanted);
        signals
            .filter_map(|signal| {
                Self::of_signal(target, folder, signal, reads_variables).transpose()
            })
            .collect()
    }

    /// `None` if it is turned off, or has nowhere to go.
    fn of_signal(
        target: &Target,
        folder: &Path,
        signal: Signal,
        reads_variables: bool,
    ) -> Result<Option<Self>, String> {
        let upper = signal.name().to_uppercase();
        // The signal's own, if that is set.
        let name = |key: &str| {
            let names =
                [format!("OTEL_EXPORTER_OTLP_{upper}_{key}"), format!("OTEL_EXPORTER_OTLP_{key}")];
            names
                .into_iter()
                .find(|it| reads_variables && variable(it).is_some())
                .unwrap_or_default()
        };
        let setting =
            |given: &Option<String>, key: &str| given.clone().or_else(|| variable(&name(key)));
        let is_true = |name: &str| variable(name).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let exporters = variable(&format!("OTEL_{upper}_EXPORTER")).unwrap_or("otlp".into());
        let is_off = is_true("OTEL_SDK_DISABLED")
            || !exporters.split(',').any(|it| it.trim().eq_ignore_ascii_case("otlp"));
        let Some(mut address) =
            setting(&target.url, "ENDPOINT").filter(|_| !(reads_variables && is_off))
        else {
            return Ok(None);
        };
        let protocol =
            match setting(&target.protocol, "PROTOCOL").map(|it| it.to_lowercase()).as_deref() {
                Some("grpc") => Protocol::Grpc,
                None | Some("http/protobuf") => Protocol::Protobuf,
                Some("http/json") => Protocol::Json,
                Some(other) => {
                    return Err(format!(
                        "OTLP's protocol is grpc, http/protobuf or http/json, and not `{other}`"
                    ));
                }
            };
        if protocol == Protocol::Grpc && !address.contains("://") {
            address.insert_str(0, if is_true(&name("INSECURE")) { "http://" } else { "https://" });
        }
        if protocol != Protocol::Grpc
            && (target.url.is_some() || !name("ENDPOINT").contains(&upper))
        {
            let (base, query) = address.split_at(address.find('?').unwrap_or(address.len()));
            address = format!("{}/v1/{}{query}", base.trim_end_matches('/'), signal.name());
        }
        let is_packed = match setting(&target.compression, "COMPRESSION")
            .map(|it| it.to_lowercase())
            .as_deref()
        {
            None | Some("none") => false,
            Some("gzip") => true,
            Some(other) => {
                return Err(format!("OTLP's compression is gzip or none, and not `{other}`"));
            }
        };
        let bearer =
            target.secret(folder)?.map(|it| ("authorization".to_owned(), format!("Bearer {it}")));
        let all = BTreeMap::from_iter(
            pairs(&name("HEADERS"))
                .into_iter()
                .chain(target.headers.clone())
                .chain(bearer)
                .map(|(key, value)| (key.to_lowercase(), value)),
        );
        let path = |given: &Option<PathBuf>, key: &str| {
            given
                .as_ref()
                .map(|it| folder.join(it))
                .or_else(|| variable(&name(key)).map(PathBuf::from))
        };
        let timeout = target.timeout.clone().or(count(&name("TIMEOUT"))
            .map(|ms| if ms == 0 { "1day".into() } else { format!("{ms}ms") }));
        let endpoint = Endpoint {
            url: url(&address, ["https", "http"]).map_err(|why| {
                format!(
                    "{}: {why}",
                    if target.url.is_some() { "`url`".into() } else { name("ENDPOINT") }
                )
            })?,
            headers: headers(all.iter().map(|(key, value)| (key.as_str(), value.as_str())))?,
            timeout: duration("timeout", timeout.as_deref(), 10)?,
            trust: Trust::read(
                path(&target.ca, "CERTIFICATE"),
                path(&target.certificate, "CLIENT_CERTIFICATE"),
                path(&target.key, "CLIENT_KEY"),
            )?,
        };
        let batch = count(if signal == Signal::Logs {
            "OTEL_BLRP_MAX_EXPORT_BATCH_SIZE"
        } else {
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"
        });
        let interval =
            Duration::from_millis(count("OTEL_METRIC_EXPORT_INTERVAL").unwrap_or(60_000).max(100));
        Ok(Some(Self {
            signal,
            endpoint,
            protocol,
            is_packed,
            resource: resource(),
            batch: batch.unwrap_or(4096).max(1) as usize,
            interval,
        }))
    }
}
