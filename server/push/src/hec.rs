//! Splunk's HTTP Event Collector, with its indexer's acknowledgements.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Uri;

use crate::event::Event;
use crate::http::{Client, Endpoint, headers};
use crate::target::{Target, duration};
use crate::{Failure, Parcel, Sink, event};

const COLLECTOR: &str = "/services/collector";
/// Under the least that any Splunk has taken by default.
const REQUEST_BYTES: usize = 750_000;
/// HEC's codes for an event that is malformed, has no `event`, has an empty one, or has wrong fields.
const BAD_EVENT: [i64; 4] = [6, 12, 13, 15];
const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
pub struct Settings {
    endpoint: Endpoint,
    index: Option<String>,
    ack_timeout: Duration,
}

pub struct Hec<'a> {
    settings: &'a Settings,
    client: Client,
    channel: String,
    awaited: BTreeSet<u64>,
    /// An indexer that restarts counts from 0 again, and would then vouch for one request with another's number.
    has_lost_count: bool,
    acknowledges: bool,
}

/// Of an event in either format.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    ts: Option<String>,
    recorded_at: Option<String>,
    session: Host,
    /// OCSF's, in milliseconds.
    time: Option<i64>,
    device: Host,
}

#[derive(Default, Deserialize)]
struct Host {
    #[serde(alias = "hostname")]
    host: Option<String>,
}

impl Settings {
    pub fn of(target: &Target, folder: &Path) -> Result<Self, String> {
        let (mut endpoint, token) = (
            Endpoint::of(target, folder)?,
            target.secret(folder)?.ok_or("it needs a `secret_file`, with the collector's token")?,
        );
        endpoint.headers.extend(headers([(
            "authorization",
            &*format!("Splunk {}", token.trim_start_matches("Splunk ")),
        )])?);
        Ok(Self {
            endpoint,
            index: target.index.clone(),
            ack_timeout: duration("ack_timeout", target.ack_timeout.as_deref(), 120)?,
        })
    }
}

fn new_channel() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

impl<'a> Hec<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            client: settings.endpoint.client(),
            channel: new_channel(),
            awaited: BTreeSet::new(),
            has_lost_count: false,
            acknowledges: false,
        }
    }

    fn post(&self, route: &str, body: &[u8]) -> Result<Value, Failure> {
        let given = self.settings.endpoint.url.to_string();
        let base = given
            .split(COLLECTOR)
            .next()
            .and_then(|it| it.split('?').next())
            .unwrap_or_default()
            .trim_end_matches('/');
        let url: Uri = format!("{base}{COLLECTOR}/{route}?channel={}", self.channel)
            .parse()
            .map_err(Failure::later)?;
        let answer = self.client.post(
            &url,
            &[("content-type", "application/json"), ("x-splunk-request-channel", &self.channel)],
            body,
        )?;
        let said: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let (words, place) =
            (said["text"].as_str(), said["invalid-event-number"].as_u64().map(|it| it as usize));
        match (answer.status, said["code"].as_i64()) {
            _ if answer.is_success() && said.is_object() => Ok(said),
            _ if answer.is_success() => Err(answer.later(Some("that is not the collector's JSON"))),
            (400, Some(code)) if BAD_EVENT.contains(&code) => {
                Err(Failure::Refused(answer.words(words), place))
            }
            (413, _) => Err(Failure::Refused(answer.words(words), None)),
            // A wrong index or token would cost every event.
            _ => Err(answer.later(words)),
        }
    }

    fn await_acknowledgements(&mut self, is_stopped: &dyn Fn() -> bool) -> Result<(), Failure> {
        let (start, mut pause, mut why) = (Instant::now(), FIRST_POLL, String::new());
        while !self.awaited.is_empty() {
            if self.has_lost_count || is_stopped() || start.elapsed() > self.settings.ack_timeout {
                return Err(Failure::later(format!(
                    "the indexer did not acknowledge what it took{why}"
                )));
            }
            std::thread::sleep(pause);
            pause = LONGEST_POLL.min(2 * pause);
            match self.post("ack", json!({ "acks": self.awaited }).to_string().as_bytes()) {
                Ok(said) => self.awaited.retain(|id| said["acks"][id.to_string()] != true),
                Err(failure) => why = format!(", as {}", failure.into_words()),
            }
        }
        Ok(())
    }
}

impl Sink for Hec<'_> {
    type Item = String;

    fn limits(&self) -> (usize, usize) {
        (usize::MAX, REQUEST_BYTES)
    }

    fn take(&mut self, event: &Event, items: &mut Vec<Parcel<String>>) {
        let head: Head = serde_json::from_str(&event.json).unwrap_or_default();
        let ms = head.time.filter(|it| *it > 0).unwrap_or_else(|| {
            event::time(head.ts.as_deref(), head.recorded_at.as_deref()) / 1_000_000
        });
        let sourcetype =
            format!("porthole:{}", if head.time.is_some() { "ocsf" } else { &event.table });
        let fields = [
            ("host", head.session.host.or(head.device.host)),
            ("sourcetype", Some(sourcetype)),
            ("index", self.settings.index.clone()),
        ];
        let fields = String::from_iter(
            fields
                .into_iter()
                .filter_map(|(key, value)| Some(format!("\"{key}\":{},", Value::from(value?)))),
        );
        let item = format!(
            "{{\"time\":{}.{:03},\"source\":\"porthole\",{fields}\"event\":{}}}\n",
            ms / 1000,
            ms % 1000,
            event.json
        );
        items.push(Parcel { id: event.event_id.clone(), bytes: item.len(), item });
    }

    fn send(&mut self, items: &[Parcel<String>]) -> Result<Option<(u64, String)>, Failure> {
        let said = self
            .post("event", String::from_iter(items.iter().map(|it| it.item.as_str())).as_bytes())?;
        if let Some(id) = said["ackId"]
            .as_u64()
            .or(said["ackID"].as_u64())
            .or_else(|| said["ackID"].as_str()?.parse().ok())
        {
            self.has_lost_count |= !self.awaited.insert(id);
            self.acknowledges = true;
        }
        Ok(None)
    }

    fn confirm(&mut self, is_stopped: &dyn Fn() -> bool) -> Result<(), Failure> {
        self.await_acknowledgements(is_stopped).inspect_err(|_| {
            (self.channel, self.awaited, self.has_lost_count) =
                (new_channel(), BTreeSet::new(), false)
        })
    }

    fn remark(&self) -> Option<&'static str> {
        Some(match self.acknowledges {
            true => "it took the test, and its indexer acknowledged it",
            false => {
                "it took the test, but gives no acknowledgements; turn them on for this token, or a crash of Splunk can lose events"
            }
        })
    }
}
