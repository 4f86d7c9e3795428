//! `porthole cluster worker`: runs parts of plans for whoever has the token or a certificate.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use datafusion_distributed::{DistributedExt, WorkerQueryContext};
use porthole_store::Store;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Request, Status};

use super::{Codec, Peers, Runner};
use crate::functions::{Source, stored_in};
use crate::{Error, RUNTIME};

pub struct Worker {
    pub store: Store,
    pub peers: Peers,
    pub tls: Option<ServerTlsConfig>,
    pub runner: Runner,
}

/// Those who differ in this would give other answers.
pub fn identity(store: &Store) -> String {
    let bucket = store.remote().map(ToString::to_string).unwrap_or_default();
    format!("Porthole {} on {bucket}", env!("CARGO_PKG_VERSION"))
}

/// One snapshot, which is taken only if a function needs it.
fn source(store: Store) -> Source {
    let taken = Mutex::new(None);
    Arc::new(move || match &mut *taken.lock().expect("no holder panics") {
        Some(snapshot) => Ok(Arc::clone(snapshot)),
        none => Ok(none.insert(Arc::new(store.snapshot()?)).clone()),
    })
}

impl Worker {
    /// Returns at SIGTERM. `ready` is told its address.
    pub fn serve(self, address: SocketAddr, ready: impl FnOnce(SocketAddr)) -> Result<(), Error> {
        let Self { store, peers, tls, runner } = self;
        let failed = |why: &dyn std::error::Error| {
            Error::Cluster(format!("cannot serve on {address}: {}", why.source().unwrap_or(why)))
        };
        // Digests are compared in constant time.
        let (wanted, identity) =
            (peers.authorization.as_ref().map(|it| blake3::hash(it.as_bytes())), identity(&store));
        let admit = move |request: Request<()>| {
            let shown =
                request.metadata().get("authorization").map(|it| blake3::hash(it.as_bytes()));
            match wanted.is_none() || shown == wanted {
                true => Ok(request),
                false => Err(Status::unauthenticated(
                    "the token in PORTHOLE_CLUSTER_TOKEN is not this worker's",
                )),
            }
        };
        let session = move |WorkerQueryContext { mut builder, .. }| {
            builder
                .scalar_functions()
                .get_or_insert_default()
                .extend(stored_in(&source(store.clone())).into_iter().map(Arc::new));
            let builder =
                builder.with_distributed_user_codec(Codec { store: store.clone(), runner });
            std::future::ready(Ok(builder.with_distributed_channel_resolver(peers.clone()).build()))
        };
        let worker =
            datafusion_distributed::Worker::from_session_builder(session).with_version(identity);
        RUNTIME.block_on(async {
            let mut server = Server::builder();
            if let Some(tls) = tls {
                server = server.tls_config(tls).map_err(|why| failed(&why))?;
            }
            let incoming =
                TcpIncoming::bind(address).map_err(|why| failed(&why))?.with_nodelay(Some(true));
            let mut terminate =
                tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
                    .map_err(|why| failed(&why))?;
            ready(incoming.local_addr().map_err(|why| failed(&why))?);
            let routes = InterceptedService::new(worker.into_worker_server(), admit);
            server
                .serve_with_incoming_shutdown(routes, incoming, async {
                    _ = terminate.recv().await
                })
                .await
                .map_err(|why| failed(&why))
        })
    }
}
