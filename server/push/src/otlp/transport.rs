//! One request, over HTTP or gRPC, and what OTLP says that its answer means.

use std::error::Error;
use std::io::Write;

use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use prost::bytes::Bytes;
use serde::Serialize;
use serde_json::Value;
use tokio::runtime::Runtime;
use tonic::client::Grpc;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Status};
use ureq::http::HeaderMap;

use super::settings::{Protocol, Settings, Signal};
use crate::http::{Client, hide_secrets};
use crate::{Failure, VERSION};

/// OTLP lets a request be sent again only after these.
const RETRIED_STATUSES: [u16; 4] = [429, 502, 503, 504];
const RETRIED_CODES: [Code; 6] = [
    Code::Cancelled,
    Code::DeadlineExceeded,
    Code::Aborted,
    Code::OutOfRange,
    Code::Unavailable,
    Code::DataLoss,
];

/// `google.rpc.Status`.
#[derive(Message)]
pub struct RpcStatus {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    pub details: Vec<prost_types::Any>,
}

/// `google.rpc.RetryInfo`.
#[derive(Message)]
struct RetryInfo {
    #[prost(message, tag = "1")]
    retry_delay: Option<prost_types::Duration>,
}

/// Each signal's response has this shape.
#[derive(Message)]
struct Response {
    #[prost(message, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// A request whose one field, a resource's items, is encoded already.
#[derive(Message)]
struct Request {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    resources: Vec<Bytes>,
}

pub struct Transport<'a> {
    pub settings: &'a Settings,
    http: Client,
    grpc: Option<(Grpc<Channel>, Runtime)>,
    /// Whether it has refused even an empty request, and has taken none since.
    is_out_of_service: bool,
}

/// How many the receiver has dropped, and why.
pub type Dropped = Option<(u64, String)>;

impl Response {
    fn dropped(self) -> Dropped {
        self.partial_success
            .filter(|it| it.rejected > 0)
            .map(|it| (it.rejected as u64, it.error_message))
    }
}

fn failure(status: Status, headers: &HeaderMap) -> Failure {
    if let Some(cause) = std::iter::successors(status.source(), |it| (*it).source()).last() {
        return Failure::later(format!("no answer over gRPC: {cause}"));
    }
    let details = RpcStatus::decode(status.details()).unwrap_or_default().details;
    let retry = details
        .iter()
        .find(|it| it.type_url.ends_with("/google.rpc.RetryInfo"))
        .and_then(|it| RetryInfo::decode(&it.value[..]).ok());
    let mut said = status.message().as_bytes().to_vec();
    hide_secrets(headers, &mut said);
    let words = format!("it answered {:?}: {:.300}", status.code(), String::from_utf8_lossy(&said));
    let may_retry = match status.code() {
        Code::ResourceExhausted => retry.is_some(),
        code => RETRIED_CODES.contains(&code),
    };
    match may_retry {
        true => Failure::Later(words, retry.and_then(|it| it.retry_delay?.try_into().ok())),
        false => Failure::Refused(words, None),
    }
}

impl<'a> Transport<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, http: settings.endpoint.client(), grpc: None, is_out_of_service: false }
    }

    pub fn limits(&self) -> (usize, usize) {
        (self.settings.batch, super::REQUEST_BYTES)
    }

    pub fn resource(&self) -> Option<Resource> {
        Some(Resource {
            attributes: self
                .settings
                .resource
                .iter()
                .filter_map(|(key, value)| super::text(key, Some(value)))
                .collect(),
            ..Default::default()
        })
    }

    /// `resource` is a `ResourceLogs`, or its like for another signal.
    pub fn send<R: Message + Default + Serialize>(
        &mut self,
        resource: &R,
    ) -> Result<Dropped, Failure> {
        self.send_encoded::<R>(resource.encode_to_vec())
    }

    pub fn send_encoded<R: Message + Default + Serialize>(
        &mut self,
        resource: Vec<u8>,
    ) -> Result<Dropped, Failure> {
        let of_empty = |why| Failure::later(format!("{why}, even to an empty request"));
        if self.is_out_of_service {
            self.export::<R>(Vec::new()).map_err(|failure| match failure {
                Failure::Refused(why, _) => of_empty(why),
                later => later,
            })?;
        }
        let answer = self.export::<R>(vec![resource.into()]);
        // A receiver must take an empty request. One that does not has passed no judgement on the events.
        self.is_out_of_service = matches!(answer, Err(Failure::Refused(..)))
            && matches!(self.export::<R>(Vec::new()), Err(Failure::Refused(..)));
        answer.map_err(|it| if self.is_out_of_service { of_empty(it.into_words()) } else { it })
    }

    fn export<R: Message + Default + Serialize>(
        &mut self,
        resources: Vec<Bytes>,
    ) -> Result<Dropped, Failure> {
        match self.settings.protocol {
            Protocol::Grpc => {
                self.over_grpc(Request { resources }).inspect_err(|_| self.grpc = None)
            }
            Protocol::Protobuf => {
                self.over_http("application/x-protobuf", Request { resources }.encode_to_vec())
            }
            Protocol::Json => {
                let key = ["resourceLogs", "resourceSpans", "resourceMetrics"]
                    [self.settings.signal as usize];
                let decoded = Vec::from_iter(
                    resources.into_iter().map(|it| R::decode(it).expect("it was just encoded")),
                );
                let items = serde_json::to_string(&decoded).expect("it is plain data");
                self.over_http("application/json", format!("{{\"{key}\":{items}}}").into())
            }
        }
    }

    fn over_http(&self, kind: &str, mut body: Vec<u8>) -> Result<Dropped, Failure> {
        let mut headers = vec![("content-type", kind)];
        if self.settings.is_packed {
            let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            body = packed.write_all(&body).and_then(|()| packed.finish()).expect("memory takes it");
            headers.push(("content-encoding", "gzip"));
        }
        let answer = self.http.post(&self.settings.endpoint.url, &headers, &body)?;
        let json = serde_json::from_slice::<Value>(&answer.body).ok();
        if !answer.is_success() || answer.is_page {
            let said = json
                .and_then(|it| Some(it["message"].as_str()?.to_owned()))
                .or_else(|| RpcStatus::decode(&answer.body[..]).ok().map(|it| it.message));
            return Err(match RETRIED_STATUSES.contains(&answer.status) {
                true => answer.later(said.as_deref()),
                false => Failure::Refused(answer.words(said.as_deref()), None),
            });
        }
        let Some(json) = json else {
            return Ok(Response::decode(&answer.body[..]).unwrap_or_default().dropped());
        };
        let partial = &json["partialSuccess"];
        let count = &partial[["rejectedLogRecords", "rejectedSpans", "rejectedDataPoints"]
            [self.settings.signal as usize]];
        let count = count.as_u64().or_else(|| count.as_str()?.parse().ok()).filter(|it| *it > 0);
        Ok(count.map(|it| (it, partial["errorMessage"].as_str().unwrap_or_default().to_owned())))
    }

    fn connect(&self) -> Result<(Grpc<Channel>, Runtime), Box<dyn Error>> {
        let (own, runtime) = (
            &self.settings.endpoint,
            tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        );
        let mut endpoint =
            Channel::builder(own.url.clone()).user_agent(format!("porthole/{VERSION}"))?;
        if own.url.scheme_str() == Some("https") {
            endpoint = endpoint.tls_config(own.trust.for_tonic())?;
        }
        let grpc = Grpc::new(runtime.block_on(async { endpoint.connect_lazy() }));
        Ok((
            if self.settings.is_packed {
                grpc.send_compressed(CompressionEncoding::Gzip)
            } else {
                grpc
            },
            runtime,
        ))
    }

    fn over_grpc(&mut self, request: Request) -> Result<Dropped, Failure> {
        let (grpc, runtime) = match self.grpc.take() {
            Some(connected) => self.grpc.insert(connected),
            None => self.grpc.insert(self.connect().map_err(Failure::later)?),
        };
        let path = match self.settings.signal {
            Signal::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
            Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        };
        let own = &self.settings.endpoint;
        let request = tonic::Request::from_parts(
            MetadataMap::from_headers(own.headers.clone()),
            Default::default(),
            request,
        );
        let call = async {
            grpc.ready().await.map_err(|why| Status::from_error(why.into()))?;
            grpc.unary(
                request,
                tonic::codegen::http::uri::PathAndQuery::from_static(path),
                tonic_prost::ProstCodec::<Request, Response>::default(),
            )
            .await
        };
        let answer = runtime.block_on(async { tokio::time::timeout(own.timeout, call).await });
        Ok(answer
            .map_err(|_| Failure::later("no answer over gRPC in time"))?
            .map_err(|status| failure(status, &own.headers))?
            .into_inner()
            .dropped())
    }
}
