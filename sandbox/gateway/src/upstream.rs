//! Reaches the real servers, as far as the egress policy allows, and through a company's proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, select_ok};
use hyper::body::Incoming;
use hyper::header::{PROXY_AUTHORIZATION, UPGRADE};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Request, Response, Uri, Version};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use porthole_policy::{Egress, Host, Policy, is_public};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use crate::body::Body;
use crate::refusal::Refusal;
use crate::scene::with_port;

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
/// Before the next address is tried beside the last.
const HEAD_START: Duration = Duration::from_millis(250);
/// Below that of most servers, so that a connection is seldom used as it closes.
const IDLE: Duration = Duration::from_secs(4);

pub struct Upstream {
    route: Arc<Route>,
    usual: Client<Dialer, Body>,
    /// For a WebSocket.
    old: Client<Dialer, Body>,
    /// For HTTP/2 with no TLS, which is not negotiated.
    new: Client<Dialer, Body>,
}

struct Route {
    egress: Egress,
    proxies: Matcher,
    /// Read at first need.
    tls: OnceLock<Result<ClientConfig, String>>,
}

#[derive(Clone)]
struct Dialer {
    route: Arc<Route>,
    protocols: &'static [&'static str],
}

trait Stream: Read + Write + Send + Unpin {}
impl<S: Read + Write + Send + Unpin> Stream for S {}

struct Wire {
    stream: Box<dyn Stream>,
    is_h2: bool,
    is_to_proxy: bool,
}

fn host_of(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// One that cannot be read would be passed by.
pub fn is_usable_proxy(url: &str) -> bool {
    let proxies = Matcher::builder().all(url.to_owned()).build();
    proxies.intercept(&Uri::from_static("https://any.invalid")).is_some()
}

impl Upstream {
    pub fn new(policy: &Policy) -> Self {
        let spared =
            || std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")).unwrap_or_default();
        let own = |url: &String| Matcher::builder().all(url.clone()).no(spared()).build();
        let proxies = policy.gateway.proxy.as_ref().map_or_else(Matcher::from_env, own);
        let route =
            Arc::new(Route { egress: policy.egress.clone(), proxies, tls: OnceLock::new() });
        let client = |protocols: &'static [&'static str]| {
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE)
                .http1_preserve_header_case(true)
                .http2_only(protocols == ["h2"])
                .build(Dialer { route: route.clone(), protocols })
        };
        Self {
            usual: client(&["h2", "http/1.1"]),
            old: client(&["http/1.1"]),
            new: client(&["h2"]),
            route,
        }
    }

    /// It has a whole URL.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Refusal> {
        let is_plain = request.uri().scheme_str() == Some("http");
        let proxy = self.route.proxy_for(request.uri()).filter(|_| is_plain);
        if let Some(credentials) = proxy.as_ref().and_then(Intercept::basic_auth) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let client = match std::mem::replace(request.version_mut(), Version::HTTP_11) {
            _ if request.headers().contains_key(UPGRADE) => &self.old,
            Version::HTTP_2 if is_plain && proxy.is_none() => &self.new,
            _ => &self.usual,
        };
        client
            .request(request)
            .await
            .map_err(|why| Refusal::caused_by("the server gave no answer", &why))
    }

    /// For bytes that pass unread.
    pub async fn tunnel(&self, host: &str, port: u16) -> Result<TcpStream, Refusal> {
        let uri =
            format!("https://{}", with_port(host, port)).parse().map_err(Refusal::malformed)?;
        in_time(self.route.connect(&uri)).await
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let late =
        |_| Refusal::of_server(format!("the server was not reached within {CONNECT_PATIENCE:?}"));
    tokio::time::timeout(CONNECT_PATIENCE, work).await.map_err(late)?
}

impl Route {
    fn proxy_for(&self, uri: &Uri) -> Option<Intercept> {
        let is_here = Host::address_of(host_of(uri)).is_some_and(|it| it.is_loopback());
        self.proxies.intercept(uri).filter(|_| !is_here)
    }

    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        match (self.egress.resolver, name.to_owned()) {
            (Some(resolver), name) => {
                tokio::task::spawn_blocking(move || porthole_network::resolve(&name, resolver))
                    .await?
            }
            (None, name) => Ok(tokio::net::lookup_host((name, 0))
                .await?
                .map(|it| it.ip().to_canonical())
                .collect()),
        }
    }

    /// Those that the policy allows. An address that is named for the gateway is listed by that.
    async fn addresses(&self, host: &str, port: u16) -> Result<Vec<IpAddr>, Refusal> {
        if let Some(ip) = Host::address_of(host) {
            return Ok(vec![ip]);
        }
        let found = self
            .resolve(host)
            .await
            .map_err(|why| Refusal::of_server(format!("cannot resolve {host}: {why}")))?;
        let (allowed, denied): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|ip| is_public(*ip) || self.egress.lists_special(*ip, port));
        match denied.first() {
            _ if !allowed.is_empty() => Ok(allowed),
            None => Err(Refusal::of_server(format!("cannot resolve {host}: it has no address"))),
            Some(ip) => Err(Refusal::denied(format!(
                "{host} is at an address that is not public, and is not listed; it needs --allow {}",
                with_port(&ip.to_string(), port)
            ))),
        }
    }

    /// With no TLS, a connection to the proxy is as good as one to the server.
    async fn connect(&self, uri: &Uri) -> Result<TcpStream, Refusal> {
        let is_tls = uri.scheme_str() == Some("https");
        let (host, port) = (host_of(uri), uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 }));
        let stream = match (self.addresses(host, port).await, self.proxy_for(uri)) {
            (Err(refusal), proxy) if proxy.is_none() || refusal.status.is_client_error() => {
                return Err(refusal);
            }
            (_, Some(proxy)) => through(&proxy, is_tls.then_some(uri)).await?,
            (addresses, None) => {
                let dial = |(turn, ip): (u32, IpAddr)| {
                    Box::pin(async move {
                        if turn > 0 {
                            tokio::time::sleep(turn * HEAD_START).await;
                        }
                        TcpStream::connect(SocketAddr::new(ip, port)).await
                    })
                };
                let failed = |why| {
                    Refusal::of_server(format!(
                        "cannot connect to {}: {why}",
                        with_port(host, port)
                    ))
                };
                select_ok((0..8).zip(addresses?).map(dial)).await.map_err(failed)?.0
            }
        };
        let _ = stream.set_nodelay(true);
        Ok(stream)
    }
}

async fn through(proxy: &Intercept, tunnel_to: Option<&Uri>) -> Result<TcpStream, Refusal> {
    let (start, mut plain) = (format!("the proxy {} failed", proxy.uri()), HttpConnector::new());
    let stream = match tunnel_to {
        None => {
            plain.call(proxy.uri().clone()).await.map_err(|why| Refusal::caused_by(&start, &why))
        }
        Some(server) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), plain);
            let mut tunnel =
                proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            tunnel.call(server.clone()).await.map_err(|why| Refusal::caused_by(&start, &why))
        }
    };
    stream.map(TokioIo::into_inner)
}

impl Dialer {
    async fn dial(self, uri: Uri) -> Result<Wire, Refusal> {
        let stream = self.route.connect(&uri).await?;
        if uri.scheme_str() == Some("http") {
            let is_to_proxy = self.route.proxy_for(&uri).is_some();
            return Ok(Wire { stream: Box::new(TokioIo::new(stream)), is_h2: false, is_to_proxy });
        }
        let mut tls =
            self.route.tls.get_or_init(crate::trust::client).clone().map_err(Refusal::of_server)?;
        tls.alpn_protocols = self.protocols.iter().map(|it| Vec::from(*it)).collect();
        let (host, name) =
            (host_of(&uri), host_of(&uri).to_owned().try_into().map_err(Refusal::malformed)?);
        let stream =
            TlsConnector::from(Arc::new(tls)).connect(name, stream).await.map_err(|why| {
                let advice = "; SSL_CERT_FILE names more certificates to trust";
                let advice = if why.to_string().contains("certificate") { advice } else { "" };
                Refusal::of_server(format!("no TLS with {host}: {why}{advice}"))
            })?;
        let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Wire { stream: Box::new(TokioIo::new(stream)), is_h2, is_to_proxy: false })
    }
}

impl Service<Uri> for Dialer {
    type Response = Wire;
    type Error = Refusal;
    type Future = BoxFuture<'static, Result<Wire, Refusal>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Refusal>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        in_time(self.clone().dial(uri)).boxed()
    }
}

impl Connection for Wire {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.is_to_proxy);
        if self.is_h2 { connected.negotiated_h2() } else { connected }
    }
}

impl Read for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        // Many servers close with no word in TLS, and HTTP's own lengths show what was cut short.
        Pin::new(&mut self.stream).poll_read(context, buffer).map(|read| match read {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        })
    }
}

impl Write for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
