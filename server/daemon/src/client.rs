//! A server, as `--server` reaches it.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use futures::{StreamExt, TryStreamExt};
use porthole_feed::Page;
use porthole_feed::api::control_client::ControlClient;
use porthole_feed::api::feed_client::FeedClient;
use porthole_feed::api::guests_client::GuestsClient;
use porthole_feed::api::{self, run_response};
use porthole_query::Answer;
use tokio::runtime::Runtime;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::flight::ticket;
use crate::worker::Statement;

const PATIENCE: Duration = Duration::from_secs(10);
const WINDOW_BYTES: u32 = 8 << 20;

pub struct Client {
    runtime: Arc<Runtime>,
    channel: Channel,
    url: String,
    authorization: AsciiMetadataValue,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RemoteError {
    code: Code,
    message: String,
}

impl RemoteError {
    fn usage(message: String) -> Self {
        Self { code: Code::InvalidArgument, message }
    }

    pub fn is_usage(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            InvalidArgument
                | NotFound
                | AlreadyExists
                | PermissionDenied
                | FailedPrecondition
                | OutOfRange
                | Unauthenticated
        )
    }

    /// Whether the same call may work later.
    pub fn is_passing(&self) -> bool {
        matches!(self.code, Code::Unavailable | Code::ResourceExhausted)
    }

    fn of(url: &str, status: &Status) -> Self {
        // Only a failure on this side has a cause.
        match std::iter::successors(status.source(), |it| (*it).source()).last() {
            Some(cause) => {
                Self { code: Code::Unavailable, message: format!("cannot reach {url}: {cause}") }
            }
            None => Self { code: status.code(), message: status.message().to_owned() },
        }
    }
}

fn file_in(variable: &str) -> Result<Option<Vec<u8>>, RemoteError> {
    let read = |path: std::ffi::OsString| {
        std::fs::read(&path).map_err(|why| {
            RemoteError::usage(format!(
                "cannot read {}, which {variable} names: {why}",
                path.display()
            ))
        })
    };
    std::env::var_os(variable).filter(|it| !it.is_empty()).map(read).transpose()
}

/// As PORTHOLE_CA, PORTHOLE_CLIENT_CERT and PORTHOLE_CLIENT_KEY have it.
pub fn client_tls() -> Result<ClientTlsConfig, RemoteError> {
    let config = match file_in("PORTHOLE_CA")? {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    let Some(certificate) = file_in("PORTHOLE_CLIENT_CERT")? else { return Ok(config) };
    let key = file_in("PORTHOLE_CLIENT_KEY")?.unwrap_or_else(|| certificate.clone());
    Ok(config.identity(Identity::from_pem(certificate, key)))
}

impl Client {
    /// It connects when it is first used.
    pub fn new(given: &str, token: &str, warn: fn(&str)) -> Result<Self, RemoteError> {
        let wrong = |why: &dyn std::fmt::Display| {
            RemoteError::usage(format!("cannot use the server {given}: {why}"))
        };
        let (is_tls, rest) = match given.split_once("://").unwrap_or(("http", given)) {
            ("http" | "grpc" | "grpc+tcp", rest) => (false, rest),
            ("https" | "grpcs" | "grpc+tls", rest) => (true, rest),
            _ => return Err(wrong(&"expected http://HOST:PORT or https://HOST:PORT")),
        };
        let url =
            format!("{}://{}", if is_tls { "https" } else { "http" }, rest.trim_end_matches('/'));
        let mut endpoint = Endpoint::from_shared(url.clone()).map_err(|why| wrong(&why))?;
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        if is_tls {
            endpoint = endpoint
                .tls_config(client_tls()?.domain_name(host))
                .map_err(|why| wrong(why.source().unwrap_or(&why)))?;
        } else if host != "localhost"
            && !host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
        {
            warn(&format!("the token goes to {url} in the clear; https:// would protect it"));
        }
        let authorization = format!("Bearer {}", token.trim()).parse();
        let mut authorization: AsciiMetadataValue = authorization
            .map_err(|_| RemoteError::usage("PORTHOLE_TOKEN is not a token".into()))?;
        authorization.set_sensitive(true);
        // Its thread answers the server's pings while this one waits for a slow reader.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(|why| wrong(&why))?;
        let endpoint = endpoint.connect_timeout(PATIENCE).http2_keep_alive_interval(3 * PATIENCE);
        let endpoint = endpoint
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        let channel = runtime.block_on(async { endpoint.connect_lazy() });
        Ok(Self { runtime: runtime.into(), channel, url, authorization })
    }

    fn signed<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        request
    }

    fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, RemoteError> {
        self.runtime
            .block_on(call)
            .map(Response::into_inner)
            .map_err(|it| RemoteError::of(&self.url, &it))
    }

    fn each<T>(&self, mut stream: Streaming<T>) -> impl Iterator<Item = Result<T, RemoteError>> {
        std::iter::from_fn(move || {
            self.runtime
                .block_on(stream.message())
                .map_err(|it| RemoteError::of(&self.url, &it))
                .transpose()
        })
    }

    fn feed(&self) -> FeedClient<Channel> {
        FeedClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    fn guests(&self) -> GuestsClient<Channel> {
        GuestsClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn subscribe(
        &self,
        request: api::SubscribeRequest,
    ) -> Result<impl Iterator<Item = Result<Page, RemoteError>>, RemoteError> {
        Ok(self.each(self.call(self.feed().subscribe(self.signed(request)))?))
    }

    pub fn estimate(
        &self,
        request: api::EstimateRequest,
    ) -> Result<api::EstimateResponse, RemoteError> {
        self.call(self.feed().estimate(self.signed(request)))
    }

    pub fn add_guest(&self, guest: api::Guest) -> Result<api::GuestStatus, RemoteError> {
        self.call(self.guests().add(self.signed(guest)))
    }

    pub fn remove_guest(&self, name: String) -> Result<api::GuestStatus, RemoteError> {
        self.call(self.guests().remove(self.signed(api::RemoveRequest { name })))
    }

    pub fn list_guests(&self) -> Result<Vec<api::GuestStatus>, RemoteError> {
        Ok(self.call(self.guests().list(self.signed(api::ListRequest {})))?.guests)
    }

    pub fn reload(&self) -> Result<String, RemoteError> {
        Ok(self
            .call(
                ControlClient::new(self.channel.clone()).reload(self.signed(api::ReloadRequest {})),
            )?
            .summary)
    }

    pub fn run(
        &self,
        request: api::RunRequest,
    ) -> Result<impl Iterator<Item = Result<run_response::Piece, RemoteError>>, RemoteError> {
        let stream =
            self.call(ControlClient::new(self.channel.clone()).run(self.signed(request)))?;
        Ok(self.each(stream).filter_map(|it| it.map(|it| it.piece).transpose()))
    }

    /// If it `is_interruptible`, Ctrl-C ends the query and not the process.
    pub fn query(&self, sql: &str, is_interruptible: bool) -> Result<Answer, RemoteError> {
        let mut flight =
            FlightServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        let messages =
            self.call(flight.do_get(
                self.signed(ticket(&Statement { sql: sql.into(), ..Statement::default() })),
            ))?;
        let mut batches =
            FlightRecordBatchStream::new_from_flight_data(messages.map_err(FlightError::from));
        let (runtime, url) = (self.runtime.clone(), self.url.clone());
        let next = move |batches: &mut FlightRecordBatchStream| {
            let next = runtime.block_on(async {
                tokio::select! {
                    next = batches.next() => next,
                    _ = tokio::signal::ctrl_c(), if is_interruptible => Some(Err(Status::cancelled("it was interrupted").into())),
                }
            });
            next.map(|it| it.map_err(|why| RemoteError::of(&url, &why.into())))
        };
        let first = next(&mut batches).transpose()?;
        let (schema, has_more) =
            (batches.schema().cloned().unwrap_or_else(|| Schema::empty().into()), first.is_some());
        let rest = std::iter::from_fn(move || has_more.then(|| next(&mut batches))?);
        let rest = rest.map(|it| it.map_err(|why| porthole_query::Error::Failed(why.message)));
        Ok(Answer { schema, batches: Box::new(first.map(Ok).into_iter().chain(rest)) })
    }
}
