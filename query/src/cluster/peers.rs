//! How a worker is called, by whoever asks and by other workers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, WorkerChannel};
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use url::Url;

use crate::scan::external;

/// For a connection, and for a worker that hangs.
const PATIENCE: Duration = Duration::from_secs(10);
const SHORTEST_TOKEN: usize = 16;

#[derive(Clone)]
pub struct Peers {
    pub(super) authorization: Option<http::HeaderValue>,
    tls: ClientTlsConfig,
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
}

#[derive(Clone)]
struct Signing(Channel, Option<http::HeaderValue>);

impl Service<http::Request<Body>> for Signing {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = <Channel as Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.1.clone().map(|it| (http::header::AUTHORIZATION, it)));
        self.0.call(request)
    }
}

/// The library gives a status only as text, with all its fields.
fn cause(status: &str) -> &str {
    let field = |name| status.rsplit_once(name)?.1.split('"').next();
    field("message: \"").unwrap_or(status)
}

impl Peers {
    pub fn new(token: Option<&str>, tls: ClientTlsConfig) -> Result<Self, String> {
        let header = |token: &str| {
            let value = http::HeaderValue::try_from(format!("Bearer {token}")).ok();
            let wrong = || {
                format!(
                    "PORTHOLE_CLUSTER_TOKEN must be one line of at least {SHORTEST_TOKEN} characters"
                )
            };
            value.filter(|_| token.len() >= SHORTEST_TOKEN).ok_or_else(wrong)
        };
        let mut authorization = token.map(header).transpose()?;
        authorization.iter_mut().for_each(|it| it.set_sensitive(true));
        Ok(Self { authorization, tls, channels: Arc::default() })
    }

    /// What each says that it is, or why it does not.
    pub(super) async fn greet(&self, workers: &[Url]) -> Vec<Result<String, String>> {
        let greet = async |url: &Url| {
            let asked = async {
                self.get_worker_client_for_url(url)
                    .await?
                    .get_worker_info(GetWorkerInfoRequest {})
                    .await
            };
            let why = match tokio::time::timeout(PATIENCE, asked).await {
                Ok(Ok(about)) => return Ok(about.version),
                Ok(Err(why)) => cause(&why.find_root().message()).to_owned(),
                Err(_) => "it gives no answer".to_owned(),
            };
            Err(format!("cannot use the worker {url}: {why}"))
        };
        futures::future::join_all(workers.iter().map(greet)).await
    }
}

#[async_trait]
impl ChannelResolver for Peers {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let mut channels = self.channels.lock().expect("no holder panics");
        if !channels.contains_key(url) {
            let mut endpoint = Endpoint::from_shared(url.to_string()).map_err(external)?;
            if url.scheme() == "https" {
                endpoint = endpoint.tls_config(self.tls.clone()).map_err(external)?;
            }
            let endpoint = endpoint
                .connect_timeout(PATIENCE)
                .http2_keep_alive_interval(PATIENCE)
                .keep_alive_timeout(2 * PATIENCE);
            channels.insert(url.clone(), endpoint.connect_lazy());
        }
        Ok(create_worker_client(BoxCloneSyncChannel::new(Signing(
            channels[url].clone(),
            self.authorization.clone(),
        ))))
    }
}
