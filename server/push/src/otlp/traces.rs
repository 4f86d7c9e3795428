//! A session as a trace. A span is sent when it ends, so what it began with is held until then.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use porthole_schema::text::shorten;
use porthole_schema::{Cells, SessionId, TraceParent};
use porthole_store::Tail;
use prost::Message;
use serde_json::{Value, json};

use super::transport::{Dropped, Transport};
use super::{SAMPLED, Settings, number, scope, span_id, text, trace_id};
use crate::event::Event;
use crate::{Failure, Parcel, Sink, event};

pub const TABLES: [&str; 4] = ["lifecycle", "execs", "calls", "messages"];
/// Of one session. Past this, a span begins where it ends.
const OPEN_LIMIT: usize = 100_000;
const TEXT_LIMIT: usize = 16 << 10;
/// What an open span is made of.
const KEPT: [&str; 7] = ["event", "parent_id", "call_id", "command", "cmdline", "tool", "turn_id"];

/// A span's kind and its id, as in [`span_id`].
type Key = (&'static str, String);

#[derive(Default)]
struct Open {
    /// The rows that it is known from: its first, and its last exec.
    seqs: Vec<i64>,
    start: i64,
    /// Only one that has a span.
    parent_id: Option<String>,
    call_id: Option<String>,
    exe: Option<String>,
    pid: Option<i64>,
    /// A command line, or a call's arguments.
    words: Option<String>,
    tool: Option<String>,
}

pub struct Traces<'a> {
    transport: Transport<'a>,
    has_content: bool,
    /// By session.
    open: HashMap<String, BTreeMap<Key, Open>>,
}

fn owned(value: &Value) -> Option<String> {
    value.as_str().map(|it| shorten(it, TEXT_LIMIT).into_owned())
}

/// The span that a row belongs to, and whether it ends it.
fn place_of(event: &Value) -> Option<(Key, bool)> {
    let table = event["table"].as_str()?;
    let (own, process) = (&event[table], || Some(("process", owned(&event["process_id"])?)));
    Some(match (table, own["event"].as_str()) {
        ("lifecycle", Some(edge @ ("session_start" | "session_end"))) => {
            (("session", String::new()), edge == "session_end")
        }
        ("lifecycle", Some(edge @ ("process_start" | "process_end"))) => {
            (process()?, edge == "process_end")
        }
        ("execs", _) if own["errno"].as_i64().unwrap_or(0) == 0 => (process()?, false),
        ("calls", edge) => (("call", owned(&own["call_id"])?), edge == Some("result")),
        // History has the role too, and no count of tokens.
        ("messages", _) => (
            ("turn", owned(&own["turn_id"])?),
            own["role"] == "assistant" && !own["output_tokens"].is_null(),
        ),
        _ => return None,
    })
}

/// The span of something that has ended, with the row that ended it. `last` has no columns of its own if the session ended first.
fn span(
    last: &Value,
    own: &Value,
    (kind, id): &Key,
    open: Open,
    parents_call: Option<&str>,
) -> Span {
    let (session_id, session) = (last["session_id"].as_str().unwrap_or_default(), &last["session"]);
    let joined: Option<TraceParent> =
        session["traceparent"].as_str().and_then(|it| it.parse().ok());
    let operation = |name| {
        vec![
            text("gen_ai.operation.name", Some(name)),
            text("gen_ai.conversation.id", Some(session_id)),
        ]
    };
    let exit = own["exit_code"]
        .as_i64()
        .filter(|it| *it != 0)
        .map(|it| it.to_string())
        .or(own["signal"].as_i64().map(|it| format!("signal {it}")));
    let (mut parent, mut span_kind) = (span_id(session_id, "session", ""), SpanKind::Internal);
    let (name, attributes, error): (String, Vec<Option<KeyValue>>, _) = match *kind {
        "session" => {
            parent = joined.map(|it| it.span.to_vec()).unwrap_or_default();
            let labels = session["labels"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| text(&format!("porthole.label.{key}"), value.as_str()));
            let more = [
                text("gen_ai.agent.name", session["name"].as_str()),
                text("process.command_line", open.words.as_deref()),
                text("porthole.owner", session["owner"].as_str()),
            ];
            let name = format!("invoke_agent {}", session["name"].as_str().unwrap_or_default())
                .trim_end()
                .to_owned();
            (
                name,
                operation("invoke_agent").into_iter().chain(more).chain(labels).collect(),
                exit.or((own["clean"] == false).then(|| "cut_short".into())),
            )
        }
        "process" => {
            match (&open.call_id, &open.parent_id) {
                (Some(call), _) if parents_call != Some(call) => {
                    parent = span_id(session_id, "call", call)
                }
                (_, Some(process)) => parent = span_id(session_id, "process", process),
                _ => {}
            }
            let name = open
                .exe
                .as_deref()
                .and_then(|it| it.rsplit('/').next())
                .filter(|it| !it.is_empty());
            let attributes = vec![
                text("process.executable.name", name),
                text("process.executable.path", open.exe.as_deref()),
                text("process.command_line", open.words.as_deref()),
                number("process.pid", open.pid),
                number("process.exit.code", own["exit_code"].as_i64()),
                text("porthole.process_id", Some(id)),
            ];
            (name.unwrap_or("process").to_owned(), attributes, exit)
        }
        "call" => {
            let more = [
                text("gen_ai.tool.name", open.tool.as_deref()),
                text("gen_ai.tool.call.id", Some(id)),
                text("gen_ai.tool.call.arguments", open.words.as_deref()),
                text("gen_ai.tool.call.result", owned(&own["text"]).as_deref()),
            ];
            let name = format!("execute_tool {}", open.tool.as_deref().unwrap_or_default());
            (
                name,
                operation("execute_tool").into_iter().chain(more).collect(),
                (own["is_error"] == true).then(|| "tool_error".into()),
            )
        }
        _ => {
            span_kind = SpanKind::Client;
            let provider = own["source"].as_str().and_then(|it| {
                [("openai", "openai"), ("anthropic", "anthropic"), ("gemini", "gcp.gemini")]
                    .into_iter()
                    .find(|known| it.starts_with(known.0))
            });
            let said = owned(&own["text"]).map(|it| json!([{ "role": "assistant", "parts": [{ "type": "text", "content": it }], "finish_reason": "unknown" }]).to_string());
            let more = [
                text("gen_ai.provider.name", provider.map(|it| it.1)),
                text("gen_ai.request.model", own["model"].as_str()),
                number("gen_ai.usage.input_tokens", own["input_tokens"].as_i64()),
                number("gen_ai.usage.output_tokens", own["output_tokens"].as_i64()),
                text("gen_ai.output.messages", said.as_deref()),
            ];
            (
                format!("chat {}", own["model"].as_str().unwrap_or_default()),
                operation("chat").into_iter().chain(more).collect(),
                None,
            )
        }
    };
    let common = [
        text("session.id", Some(session_id)),
        text("porthole.witness", last["witness"].as_str()),
        text("error.type", error.as_deref()),
    ];
    Span {
        trace_id: trace_id(session_id, joined),
        span_id: span_id(session_id, kind, id),
        parent_span_id: parent,
        flags: SAMPLED,
        name,
        kind: span_kind.into(),
        start_time_unix_nano: open.start as u64,
        end_time_unix_nano: event::time_of(last).max(open.start) as u64,
        attributes: attributes.into_iter().chain(common).flatten().collect(),
        status: error.map(|message| Status { message, code: StatusCode::Error.into() }),
        ..Span::default()
    }
}

impl<'a> Traces<'a> {
    pub fn new(settings: &'a Settings, has_content: bool) -> Self {
        Self { transport: Transport::new(settings), has_content, open: HashMap::new() }
    }

    /// Gives the spans that it ends.
    fn observe(&mut self, event: &Value) -> Vec<Span> {
        let Some(((key, is_end), id)) = place_of(event).zip(event["session_id"].as_str()) else {
            return Vec::new();
        };
        let (all, own) = (
            self.open.entry(id.to_owned()).or_default(),
            &event[event["table"].as_str().unwrap_or_default()],
        );
        let known = all.remove(&key);
        // A result that a second source has too.
        let is_repeat = known.is_none() && is_end && key.0 == "call";
        let mut open =
            known.unwrap_or_else(|| Open { start: event::time_of(event), ..Open::default() });
        if !is_end && (open.seqs.is_empty() || key.0 == "process") {
            open.seqs.truncate(1);
            open.seqs.extend(event["seq"].as_i64());
            open.words = ["cmdline", "command"]
                .iter()
                .chain((key.0 == "call").then_some(&"text"))
                .find_map(|it| owned(&own[it]));
            (open.parent_id, open.call_id) = (
                open.parent_id.or(owned(&own["parent_id"])
                    .filter(|it| all.contains_key(&("process", it.clone())))),
                owned(&own["call_id"]).or(open.call_id),
            );
            open.tool = owned(&own["tool"]);
        }
        (open.exe, open.pid) =
            (owned(&event["exe"]).or(open.exe), event["pid"].as_i64().or(open.pid));
        let parents_call = |all: &BTreeMap<Key, Open>, open: &Open| {
            all.get(&("process", open.parent_id.clone()?))?.call_id.clone()
        };
        let mut spans = Vec::new();
        if !is_end && all.len() < OPEN_LIMIT {
            all.insert(key, open);
        } else if is_end && !is_repeat {
            while let Some((key, open)) = (key.0 == "session").then(|| all.pop_last()).flatten() {
                let call = parents_call(all, &open);
                spans.extend(
                    (key.0 != "turn")
                        .then(|| span(event, &Value::Null, &key, open, call.as_deref())),
                );
            }
            let call = parents_call(all, &open);
            spans.push(span(event, own, &key, open, call.as_deref()));
        }
        if all.is_empty() {
            self.open.remove(id);
        }
        spans
    }
}

impl Sink for Traces<'_> {
    type Item = Span;

    fn limits(&self) -> (usize, usize) {
        self.transport.limits()
    }

    fn take(&mut self, event: &Event, items: &mut Vec<Parcel<Span>>) {
        let parcel = |item: Span| Parcel {
            id: format!("the span that {} ends", event.event_id),
            bytes: item.encoded_len(),
            item,
        };
        items.extend(self.observe(&event::parsed(event)).into_iter().map(parcel));
    }

    fn send(&mut self, items: &[Parcel<Span>]) -> Result<Dropped, Failure> {
        let spans = ScopeSpans {
            scope: scope(),
            spans: items.iter().map(|it| it.item.clone()).collect(),
            ..Default::default()
        };
        self.transport.send(&ResourceSpans {
            resource: self.transport.resource(),
            scope_spans: vec![spans],
            ..Default::default()
        })
    }

    /// Only which rows: their words stay in the store, where erasure reaches them.
    fn memory(&self) -> Vec<String> {
        let line = |(id, all): (&String, &BTreeMap<Key, Open>)| {
            all.values()
                .flat_map(|it| &it.seqs)
                .fold(id.clone(), |line, seq| line + " " + &seq.to_string())
        };
        self.open.iter().map(line).collect()
    }

    fn recall(&mut self, memory: &[String], tail: &Tail) -> Result<(), Failure> {
        let rows = |line: &String| {
            let (id, seqs) = line.split_once(' ')?;
            Some((
                SessionId::from(id),
                BTreeSet::from_iter(seqs.split(' ').flat_map(str::parse::<i64>)),
            ))
        };
        let mut events = BTreeMap::new();
        for (table, batch) in tail
            .rows_at(&memory.iter().filter_map(rows).collect(), None, i64::MAX)
            .map_err(Failure::later)?
        {
            let (cells, has) =
                (Cells(&batch), |name: &&str| table.columns().any(|it| it.name == *name));
            for (row, (seq, ts)) in cells.seqs().iter().zip(cells.times()).enumerate() {
                let own = KEPT
                    .into_iter()
                    .chain(self.has_content.then_some("text"))
                    .filter(has)
                    .map(|it| (it, cells.texts(it)(row)));
                let [id, process_id, exe] =
                    ["session_id", "process_id", "exe"].map(|it| cells.texts(it)(row));
                let event = json!({
                    "table": table.name, "session_id": id, "seq": seq, "ts": chrono::DateTime::from_timestamp_nanos(*ts).to_rfc3339(),
                    "process_id": process_id, "exe": exe, "pid": cells.ints("pid")(row), table.name: Value::from_iter(own),
                });
                events.insert((id.map(str::to_owned), *seq), event);
            }
        }
        self.open.clear();
        events.values().for_each(|event| drop(self.observe(event)));
        Ok(())
    }
}
