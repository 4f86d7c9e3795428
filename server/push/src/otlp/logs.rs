//! Each event as a log record, whose body is the event as the feed has it.

use std::fmt;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValueList};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use porthole_feed::api::Event;
use porthole_schema::SessionId;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::transport::{Dropped, Transport};
use super::{SAMPLED, Settings, number, pair, scope, span_id, text, trace_id};
use crate::{Failure, Parcel, Sink, event};

/// By rank.
const SEVERITIES: [SeverityNumber; 5] = [
    SeverityNumber::Info,
    SeverityNumber::Info4,
    SeverityNumber::Warn,
    SeverityNumber::Error,
    SeverityNumber::Fatal,
];

pub struct Logs<'a>(Transport<'a>);

/// Read straight from JSON, since a map in between would double the cost of each event.
struct Json(Option<Value>);
struct JsonVisitor;

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(JsonVisitor).map(Self)
    }
}

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Option<Value>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an event")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, it: bool) -> Result<Self::Value, E> {
        Ok(Some(Value::BoolValue(it)))
    }

    fn visit_i64<E>(self, it: i64) -> Result<Self::Value, E> {
        Ok(Some(Value::IntValue(it)))
    }

    /// OTLP has no unsigned numbers.
    fn visit_u64<E>(self, it: u64) -> Result<Self::Value, E> {
        Ok(Some(it.try_into().map_or_else(|_| Value::StringValue(it.to_string()), Value::IntValue)))
    }

    fn visit_str<E>(self, it: &str) -> Result<Self::Value, E> {
        Ok(Some(Value::StringValue(it.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut values = Vec::new();
        while let Some(Json(value)) = items.next_element()? {
            values.push(AnyValue { value });
        }
        Ok(Some(Value::ArrayValue(ArrayValue { values })))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut values = Vec::with_capacity(16);
        while let Some((key, Json(value))) = entries.next_entry::<String, _>()? {
            values.extend(value.map(|it| pair(key, it)));
        }
        Ok(Some(Value::KvlistValue(KeyValueList { values })))
    }
}

fn member<'a>(whole: &'a Option<Value>, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(whole.as_ref()?, |value, key| match value {
        Value::KvlistValue(list) => {
            list.values.iter().find(|it| it.key == *key)?.value.as_ref()?.value.as_ref()
        }
        _ => None,
    })
}

fn record(event: &Event) -> LogRecord {
    let Json(body) = serde_json::from_str(&event.json).expect("the feed has just written it");
    let words = |path: &[&str]| {
        if let Some(Value::StringValue(it)) = member(&body, path) {
            Some(it.as_str())
        } else {
            None
        }
    };
    let pid =
        if let Some(Value::IntValue(it)) = member(&body, &["pid"]) { Some(*it) } else { None };
    let severity = event::severity(
        words(&["findings", "status"]),
        words(&["findings", "severity"]),
        words(&["gaps", "kind"]),
    );
    let (session, recorded_at) = (event.session_id.as_str(), words(&["recorded_at"]));
    let attributes = [
        text("log.record.uid", Some(&event.event_id)),
        text("session.id", Some(session)),
        text("porthole.table", Some(&event.table)),
        number("process.pid", pid),
        text("process.executable.path", words(&["exe"])),
    ];
    let mut record = LogRecord {
        time_unix_nano: event::time(words(&["ts"]), recorded_at) as u64,
        observed_time_unix_nano: event::time(recorded_at, None) as u64,
        severity_number: SEVERITIES[severity as usize].into(),
        severity_text: severity.name().into(),
        event_name: format!("porthole.{}", event.table),
        attributes: attributes.into_iter().flatten().collect(),
        ..LogRecord::default()
    };
    if session != SessionId::STORE {
        let owner = words(&["calls", "call_id"])
            .map(|it| ("call", it))
            .or(words(&["process_id"]).map(|it| ("process", it)));
        let (kind, id) = owner.unwrap_or(("session", ""));
        record.trace_id =
            trace_id(session, words(&["session", "traceparent"]).and_then(|it| it.parse().ok()));
        (record.span_id, record.flags) = (span_id(session, kind, id), SAMPLED);
    }
    LogRecord { body: Some(AnyValue { value: body }), ..record }
}

impl<'a> Logs<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self(Transport::new(settings))
    }
}

impl Sink for Logs<'_> {
    type Item = LogRecord;

    fn limits(&self) -> (usize, usize) {
        self.0.limits()
    }

    fn take(&mut self, event: &Event, items: &mut Vec<Parcel<LogRecord>>) {
        items.push(Parcel {
            id: event.event_id.clone(),
            bytes: event.json.len() * 3 / 2,
            item: record(event),
        });
    }

    fn send(&mut self, items: &mut [Parcel<LogRecord>]) -> Result<Dropped, Failure> {
        let log_records = items.iter_mut().map(|it| std::mem::take(&mut it.item)).collect();
        let mut all = ResourceLogs {
            resource: self.0.resource(),
            scope_logs: vec![ScopeLogs { scope: scope(), log_records, ..Default::default() }],
            ..Default::default()
        };
        let sent = self.0.send(&all);
        // They were only lent, since a copy costs as much as making them.
        items
            .iter_mut()
            .zip(all.scope_logs.remove(0).log_records)
            .for_each(|(parcel, record)| parcel.item = record);
        sent
    }
}
