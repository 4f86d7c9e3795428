//! Each event as a log record, whose body is the event as the feed has it.

use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use porthole_schema::SessionId;
use prost::Message;
use serde::Deserialize;

use super::any_value::{Text, put_bytes, put_json};
use super::transport::{Dropped, Transport};
use super::{SAMPLED, Settings, number, scope, span_id, text, trace_id};
use crate::event::Event;
use crate::{Failure, Parcel, Sink, event};

/// By rank.
const SEVERITIES: [SeverityNumber; 5] = [
    SeverityNumber::Info,
    SeverityNumber::Info4,
    SeverityNumber::Warn,
    SeverityNumber::Error,
    SeverityNumber::Fatal,
];
// The fields that are encoded here: of `LogRecord`, `ScopeLogs` and `ResourceLogs`.
const BODY: u32 = 5;
const LOG_RECORDS: u32 = 2;
const SCOPE_LOGS: u32 = 2;

pub struct Logs<'a>(Transport<'a>);

/// What a record has outside its body.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Head<'a> {
    ts: Option<Text<'a>>,
    recorded_at: Option<Text<'a>>,
    process_id: Option<Text<'a>>,
    pid: Option<i64>,
    exe: Option<Text<'a>>,
    session: Own<'a>,
    findings: Own<'a>,
    gaps: Own<'a>,
    calls: Own<'a>,
}

/// Whichever of these its part has.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Own<'a> {
    traceparent: Option<Text<'a>>,
    status: Option<Text<'a>>,
    severity: Option<Text<'a>>,
    kind: Option<Text<'a>>,
    call_id: Option<Text<'a>>,
}

fn words<'a>(text: &'a Option<Text>) -> Option<&'a str> {
    text.as_ref().map(|it| &*it.0)
}

fn without_body(event: &Event) -> LogRecord {
    let head: Head = serde_json::from_str(&event.json).expect("the feed has just written it");
    let severity = event::severity(
        words(&head.findings.status),
        words(&head.findings.severity),
        words(&head.gaps.kind),
    );
    let (session, recorded_at) = (event.session_id.as_str(), words(&head.recorded_at));
    let attributes = [
        text("log.record.uid", Some(&event.event_id)),
        text("session.id", Some(session)),
        text("porthole.table", Some(&event.table)),
        number("process.pid", head.pid),
        text("process.executable.path", words(&head.exe)),
    ];
    let mut record = LogRecord {
        time_unix_nano: event::time(words(&head.ts), recorded_at) as u64,
        observed_time_unix_nano: event::time(recorded_at, None) as u64,
        severity_number: SEVERITIES[severity as usize].into(),
        severity_text: severity.name().into(),
        event_name: format!("porthole.{}", event.table),
        attributes: attributes.into_iter().flatten().collect(),
        ..LogRecord::default()
    };
    if session != SessionId::STORE {
        let owner = words(&head.calls.call_id)
            .map(|it| ("call", it))
            .or(words(&head.process_id).map(|it| ("process", it)));
        let (kind, id) = owner.unwrap_or(("session", ""));
        record.trace_id =
            trace_id(session, words(&head.session.traceparent).and_then(|it| it.parse().ok()));
        (record.span_id, record.flags) = (span_id(session, kind, id), SAMPLED);
    }
    record
}

impl<'a> Logs<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self(Transport::new(settings))
    }
}

impl Sink for Logs<'_> {
    /// An encoded `LogRecord`.
    type Item = Vec<u8>;

    fn limits(&self) -> (usize, usize) {
        self.0.limits()
    }

    fn make(event: &Event) -> Option<Parcel<Vec<u8>>> {
        let mut item = Vec::with_capacity(event.json.len() * 5 / 4 + 400);
        without_body(event).encode_raw(&mut item);
        put_json(BODY, &event.json, &mut item);
        Some(Parcel { id: event.event_id.clone(), bytes: item.len(), item })
    }

    fn send(&mut self, items: &[Parcel<Vec<u8>>]) -> Result<Dropped, Failure> {
        let mut records = ScopeLogs { scope: scope(), ..Default::default() }.encode_to_vec();
        records.reserve(items.iter().map(|it| it.bytes + 4).sum());
        items.iter().for_each(|it| put_bytes(LOG_RECORDS, &it.item, &mut records));
        let mut all =
            ResourceLogs { resource: self.0.resource(), ..Default::default() }.encode_to_vec();
        put_bytes(SCOPE_LOGS, &records, &mut all);
        self.0.send_encoded::<ResourceLogs>(all)
    }
}
