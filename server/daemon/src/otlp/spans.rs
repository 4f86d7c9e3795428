//! A request's spans, trace by trace, into their sessions.

use std::collections::BTreeMap;

use data_encoding::{BASE64, HEXLOWER};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1 as otlp;
use porthole_runtime::Naming;
use porthole_runtime::traced::{OPEN_AT_ONCE, Span, Trace};
use porthole_schema::text::shorten;
use porthole_schema::{TraceParent, now_ns};
use serde_json::Value;
use tonic::Status;

use crate::access::Token;
use crate::server::Server;

const CONVERSATION: [&str; 3] =
    ["gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id"];
/// These of a resource's attributes become labels.
const LABELS: [&str; 4] =
    ["service.namespace", "service.version", "service.instance.id", "deployment.environment.name"];
const NAME_LIMIT: usize = 200;

fn value(given: Option<AnyValue>) -> Value {
    use any_value::Value::*;
    match given.and_then(|it| it.value) {
        Some(StringValue(it)) => it.into(),
        Some(BoolValue(it)) => it.into(),
        Some(IntValue(it)) => it.into(),
        Some(DoubleValue(it)) => it.into(),
        Some(ArrayValue(it)) => it.values.into_iter().map(|it| value(Some(it))).collect(),
        Some(KvlistValue(it)) => object(it.values),
        Some(BytesValue(it)) => BASE64.encode(&it).into(),
        _ => Value::Null,
    }
}

fn object(pairs: Vec<KeyValue>) -> Value {
    Value::Object(pairs.into_iter().map(|it| (it.key, value(it.value))).collect())
}

fn name(attributes: &Value, keys: &[&str]) -> Option<String> {
    keys.iter()
        .find_map(|key| attributes[key].as_str().filter(|it| !it.is_empty()))
        .map(|it| shorten(it, NAME_LIMIT).into_owned())
}

fn span(given: otlp::Span) -> Span {
    let time = |ns: u64| i64::try_from(ns).ok().filter(|it| *it > 0);
    let start = time(given.start_time_unix_nano).unwrap_or_else(now_ns);
    let attributes = object(given.attributes);
    let failed =
        given.status.filter(|it| it.code() == otlp::status::StatusCode::Error).map(|it| it.message);
    Span {
        name: given.name,
        ids: [&given.trace_id, &given.span_id, &given.parent_span_id].map(|it| HEXLOWER.encode(it)),
        start,
        end: time(given.end_time_unix_nano).unwrap_or(start).max(start),
        error: failed.or_else(|| name(&attributes, &["error.type"])),
        attributes,
        events: given.events.into_iter().map(|it| (it.name, object(it.attributes))).collect(),
    }
}

fn trace(token: &Token, resource: &Value, parent: TraceParent) -> Trace {
    let labels = LABELS.iter().filter_map(|key| Some((key.to_string(), name(resource, &[key])?)));
    // A token's own labels are what its sessions are filed under.
    let labels =
        BTreeMap::from_iter(labels.chain(token.terms.view.labels.clone())).into_iter().collect();
    let (name, host) = (
        name(resource, &["service.name"]).filter(|it| it != "last"),
        name(resource, &["host.name"]),
    );
    let naming = Naming {
        name,
        owner: Some(token.terms.holder.clone()),
        labels,
        profile: None,
        trace: Some(parent),
    };
    Trace {
        sender: token.id.clone(),
        conversation: self::name(resource, &CONVERSATION),
        naming,
        host,
        spans: Vec::new(),
    }
}

pub fn record(
    server: &Server,
    token: &Token,
    request: ExportTraceServiceRequest,
) -> Result<ExportTraceServiceResponse, Status> {
    let (mut traces, mut rejected) =
        (BTreeMap::<[u8; 16], Trace>::new(), ExportTracePartialSuccess::default());
    let mut reject = |why: String| {
        (rejected.rejected_spans, rejected.error_message) = (rejected.rejected_spans + 1, why)
    };
    for of_resource in request.resource_spans {
        let resource = object(of_resource.resource.unwrap_or_default().attributes);
        for of_scope in of_resource.scope_spans {
            let is_own = of_scope.scope.is_some_and(|it| it.name == porthole_push::SCOPE);
            for given in of_scope.spans {
                let ids = given
                    .trace_id
                    .as_slice()
                    .try_into()
                    .ok()
                    .zip(given.span_id.as_slice().try_into().ok());
                match ids.filter(|it| {
                    it.0 != [0; 16]
                        && it.1 != [0; 8]
                        && [0, 8].contains(&given.parent_span_id.len())
                }) {
                    _ if is_own => reject("Porthole's own spans would go round for ever".into()),
                    None => reject(
                        "a span needs a trace id of 16 bytes and ids of 8, and not of zeros".into(),
                    ),
                    Some((id, _)) if traces.len() == OPEN_AT_ONCE && !traces.contains_key(&id) => {
                        reject(format!("a request can have {OPEN_AT_ONCE} traces"))
                    }
                    Some((id, own)) => {
                        let (trace, span) = (
                            traces.entry(id).or_insert_with(|| {
                                trace(
                                    token,
                                    &resource,
                                    TraceParent {
                                        trace: id,
                                        span: given
                                            .parent_span_id
                                            .as_slice()
                                            .try_into()
                                            .unwrap_or(own),
                                    },
                                )
                            }),
                            span(given),
                        );
                        trace.conversation = trace
                            .conversation
                            .take()
                            .or_else(|| name(&span.attributes, &CONVERSATION));
                        trace.spans.push(span);
                    }
                }
            }
        }
    }
    let mut traces = Vec::from_iter(traces.into_values());
    traces.sort_by_key(|it| it.spans.iter().map(|span| span.start).min());
    for mut trace in traces {
        trace.naming.labels.extend(
            trace
                .conversation
                .clone()
                .filter(|_| !token.terms.view.labels.contains_key("conversation"))
                .map(|it| ("conversation".to_owned(), it)),
        );
        server.traced.add(trace).map_err(|why| Status::unavailable(why.to_string()))?;
    }
    server.end_silent_traces();
    Ok(ExportTraceServiceResponse {
        partial_success: (rejected.rejected_spans > 0).then_some(rejected),
    })
}
