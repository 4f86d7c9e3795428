//! Accepts connections, with TLS if the settings have it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use crate::server::Server;

/// Guests need descriptors too.
const CONNECTIONS_AT_ONCE: usize = 2048;
const CALLS_PER_CONNECTION: u32 = 128;
/// For a connection's first request, and for the head of each.
const PATIENCE: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(60);

type Chain = Vec<CertificateDer<'static>>;

pub fn certificates(path: &Path) -> Result<Chain, String> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Chain, _>>);
    let chain = read.map_err(|why| format!("cannot read {}: {why}", path.display()))?;
    if chain.is_empty() {
        Err(format!("{} has no certificate in PEM", path.display()))
    } else {
        Ok(chain)
    }
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_file(path).map_err(|why| {
        format!("cannot read a key in PEM, with no passphrase, from {}: {why}", path.display())
    })
}

pub fn tls(
    chain: Chain,
    key: PrivateKeyDer<'static>,
    client_ca: Option<Chain>,
) -> Result<Arc<ServerConfig>, String> {
    #[expect(
        deprecated,
        reason = "the other provider takes minutes to build, and adds only key exchanges that resist quantum computers"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let clients = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities);
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .map_err(|why| format!("`client_ca`: {why}"))?
        }
    };
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config =
        config.and_then(|it| it.with_client_cert_verifier(clients).with_single_cert(chain, key));
    let mut config = config
        .map_err(|why| format!("the certificate and the key cannot be used together: {why}"))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config.into())
}

pub async fn listen(server: Arc<Server>, listener: TcpListener, routes: Router) {
    let room = Arc::new(Semaphore::new(CONNECTIONS_AT_ONCE));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (tls, routes, _) =
            (server.settings().tls.clone(), routes.clone(), stream.set_nodelay(true));
        tokio::spawn(async move {
            match tls {
                None => converse(stream, routes).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) =
                        tokio::time::timeout(PATIENCE, TlsAcceptor::from(tls).accept(stream)).await
                    {
                        converse(stream, routes).await
                    }
                }
            }
            drop(place);
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, routes: Router) {
    let has_asked = Arc::new(AtomicBool::new(false));
    let noted = has_asked.clone();
    let note = axum::middleware::map_request(move |request: Request| {
        noted.store(true, SeqCst);
        std::future::ready(request)
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .keep_alive_interval(PING_EVERY);
    let service = TowerToHyperService::new(Router::new().fallback_service(routes).layer(note));
    let silence = async {
        tokio::time::sleep(PATIENCE).await;
        if has_asked.load(SeqCst) {
            std::future::pending().await
        }
    };
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(stream), service) => {}
        () = silence => {}
    }
}
