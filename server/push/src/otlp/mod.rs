//! OTLP out: events as logs, sessions as traces, and the server's own metrics.

mod any_value;
mod logs;
mod metrics;
mod settings;
mod traces;
mod transport;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use porthole_schema::TraceParent;

pub use logs::Logs;
pub use metrics::Metrics;
pub use settings::{Settings, Signal};
pub use traces::Traces;
pub use transport::RpcStatus;

/// The name of its instrumentation scope.
pub const SCOPE: &str = "porthole";
/// With an event of the most that the feed gives, a request stays within the 4 MiB that gRPC's servers take.
const REQUEST_BYTES: usize = 1 << 20;
const SAMPLED: u32 = 1;

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: SCOPE.into(),
        version: crate::VERSION.into(),
        ..Default::default()
    })
}

fn pair(key: impl Into<String>, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

fn text(key: &str, value: Option<&str>) -> Option<KeyValue> {
    value.map(|it| pair(key, Value::StringValue(it.to_owned())))
}

fn number(key: &str, value: Option<i64>) -> Option<KeyValue> {
    value.map(|it| pair(key, Value::IntValue(it)))
}

fn digest(parts: &[&str], length: usize) -> Vec<u8> {
    parts
        .iter()
        .fold(&mut blake3::Hasher::new(), |hasher, it| hasher.update(it.as_bytes()).update(b"\0"))
        .finalize()
        .as_bytes()[..length]
        .to_vec()
}

/// Ids follow from the record, so a span that is sent twice is the same span.
fn trace_id(session: &str, parent: Option<TraceParent>) -> Vec<u8> {
    parent.map_or_else(|| digest(&[session], 16), |it| it.trace.to_vec())
}

/// `kind` is `session`, with no `id`, or `process`, `call` or `turn`.
fn span_id(session: &str, kind: &str, id: &str) -> Vec<u8> {
    digest(&[session, kind, id], 8)
}
