//! OTLP in: the routes that take spans, over HTTP and gRPC.

mod census;
mod spans;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::{Buf, Bytes};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use porthole_push::RpcStatus;
use porthole_runtime::traced::parse_json;
use prost::Message;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::access::Token;
use crate::server::Server;

pub const HTTP_PATH: &str = "/v1/traces";
pub const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";
/// As OTLP recommends, before and after it is unpacked.
const REQUEST_BYTES: usize = 20 << 20;
/// For a turn, and for a body.
const PATIENCE: Duration = Duration::from_secs(30);

/// Each may take many times its size while it is read.
static TURNS: Semaphore = Semaphore::const_new(8);

pub fn http_route(server: Arc<Server>) -> Router {
    Router::new().route(HTTP_PATH, post(over_http)).with_state(server)
}

pub fn grpc_route(server: Arc<Server>) -> Router {
    Router::new().route(GRPC_PATH, post(over_grpc)).with_state(server)
}

fn too_large() -> Status {
    Status::resource_exhausted(format!(
        "a request can have {} MiB, packed or unpacked; send smaller batches",
        REQUEST_BYTES >> 20
    ))
}

async fn turn() -> Result<SemaphorePermit<'static>, Status> {
    tokio::time::timeout(PATIENCE, TURNS.acquire())
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| Status::unavailable("the server is busy"))
}

/// Protobuf's JSON allows what the decoder does not: null for what is unset, no empty list, and numbers as words.
fn spell_out(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(spell_out),
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            if fields.get("doubleValue").is_some_and(Value::is_string) {
                let words = fields.remove("doubleValue");
                fields.extend(words.map(|it| ("stringValue".to_owned(), it)));
            }
            for (name, value) in fields {
                spell_out(value);
                if let ("arrayValue" | "kvlistValue", Value::Object(list)) = (name.as_str(), value)
                {
                    list.entry("values").or_insert(Value::Array(Vec::new()));
                }
            }
        }
        _ => {}
    }
}

fn decode(bytes: &[u8], is_json: bool) -> Result<ExportTraceServiceRequest, Status> {
    census::check(bytes, is_json)?;
    let malformed = |why: &dyn std::fmt::Display| {
        Status::invalid_argument(format!(
            "it is no ExportTraceServiceRequest: {why:.300}",
            why = why.to_string()
        ))
    };
    match is_json {
        true => {
            let mut request = serde_json::from_slice(bytes)
                .or_else(|why| parse_json(bytes).map_err(|_| malformed(&why)))?;
            spell_out(&mut request);
            request
                .as_object_mut()
                .ok_or_else(|| malformed(&"it is no object"))?
                .entry("resourceSpans")
                .or_insert(serde_json::json!([]));
            serde_json::from_value(request).map_err(|why| malformed(&why))
        }
        false => Message::decode(bytes).map_err(|why| malformed(&why)),
    }
}

fn media_type(headers: &HeaderMap) -> String {
    let named = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    named.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// In the request's own encoding.
pub fn refusal(headers: &HeaderMap, status: StatusCode, why: &Status) -> Response {
    let (code, message) = (why.code() as i32, why.message().to_owned());
    let mut response = match media_type(headers) == JSON {
        true => (
            status,
            [(CONTENT_TYPE, JSON)],
            serde_json::json!({ "code": code, "message": message }).to_string(),
        )
            .into_response(),
        false => (
            status,
            [(CONTENT_TYPE, PROTOBUF)],
            RpcStatus { code, message, details: Vec::new() }.encode_to_vec(),
        )
            .into_response(),
    };
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, 5.into());
    }
    response
}

async fn receive(
    server: Arc<Server>,
    token: Token,
    headers: &HeaderMap,
    body: axum::body::Body,
) -> Result<Response, Status> {
    let header =
        |name| headers.get(name).map(|it| it.to_str().unwrap_or("?").trim().to_ascii_lowercase());
    let (kind, packing) = (media_type(headers), header(CONTENT_ENCODING).unwrap_or_default());
    if ![JSON, PROTOBUF].contains(&&*kind)
        || !["", "identity", "none", "gzip", "deflate"].contains(&&*packing)
    {
        return Err(Status::unimplemented(format!(
            "send {PROTOBUF} or {JSON}, plain or under gzip"
        )));
    }
    if header(CONTENT_LENGTH).and_then(|it| it.parse().ok()) > Some(REQUEST_BYTES) {
        return Err(too_large());
    }
    let (turn, is_json) = (turn().await?, kind == JSON);
    let body = tokio::time::timeout(PATIENCE, axum::body::to_bytes(body, REQUEST_BYTES)).await;
    let body = body
        .map_err(|_| Status::unavailable("the body did not come in time"))?
        .map_err(|_| too_large())?;
    let answer = crate::blocking(move || {
        let (_turn, mut bytes) = (turn, Vec::new());
        let unpacked: Box<dyn Read> = match &*packing {
            "gzip" => Box::new(flate2::read::MultiGzDecoder::new(&body[..])),
            "deflate" => Box::new(flate2::read::ZlibDecoder::new(&body[..])),
            _ => Box::new(&body[..]),
        };
        let read = unpacked.take(REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes);
        if read.map_err(|why| Status::invalid_argument(format!("it is not in {packing}: {why}")))?
            > REQUEST_BYTES
        {
            return Err(too_large());
        }
        spans::record(&server, &token, decode(&bytes, is_json)?)
    });
    let answer = answer.await?;
    Ok(match (is_json, &answer.partial_success) {
        (false, _) => ([(CONTENT_TYPE, PROTOBUF)], answer.encode_to_vec()).into_response(),
        (true, None) => ([(CONTENT_TYPE, JSON)], "{}").into_response(),
        (true, Some(_)) => {
            ([(CONTENT_TYPE, JSON)], serde_json::to_vec(&answer).expect("it is plain data"))
                .into_response()
        }
    })
}

fn caller(request: &Request) -> Token {
    request.extensions().get::<Token>().expect("the gate has let it in").clone()
}

async fn over_http(State(server): State<Arc<Server>>, request: Request) -> Response {
    let (token, (request, body)) = (caller(&request), request.into_parts());
    receive(server, token, &request.headers, body).await.unwrap_or_else(|why| {
        let status = match why.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Unimplemented => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        refusal(&request.headers, status, &why)
    })
}

/// Leaves a request as bytes, so that it is measured before it is decoded.
struct Undecoded;

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}

impl Codec for Undecoded {
    type Encode = ExportTraceServiceResponse;
    type Decode = Bytes;
    type Encoder = <ProstCodec<Self::Encode, ()> as Codec>::Encoder;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Self::Encode, ()>::default().encoder()
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

/// One call, with its turn.
struct Export(Option<(Arc<Server>, Token, SemaphorePermit<'static>)>);

impl tonic::server::UnaryService<Bytes> for Export {
    type Response = ExportTraceServiceResponse;
    type Future =
        futures::future::BoxFuture<'static, Result<tonic::Response<Self::Response>, Status>>;

    fn call(&mut self, request: tonic::Request<Bytes>) -> Self::Future {
        let (server, token, turn) = self.0.take().expect("it is called once");
        Box::pin(crate::blocking(move || {
            let _turn = turn;
            spans::record(&server, &token, decode(request.get_ref(), false)?)
                .map(tonic::Response::new)
        }))
    }
}

async fn over_grpc(State(server): State<Arc<Server>>, request: Request) -> Response {
    let answer = async {
        let export = Export(Some((server, caller(&request), turn().await?)));
        let mut grpc = tonic::server::Grpc::new(Undecoded)
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(REQUEST_BYTES);
        let response = tokio::time::timeout(2 * PATIENCE, grpc.unary(export, request))
            .await
            .map_err(|_| Status::unavailable("it took too long"))?;
        // That is tonic's code for a message that is too large, and a sender would try it again.
        match Status::from_header_map(response.headers())
            .is_some_and(|it| it.code() == Code::OutOfRange)
        {
            true => Err(too_large()),
            false => Ok(response.into_response()),
        }
    };
    answer.await.unwrap_or_else(Status::into_http)
}
