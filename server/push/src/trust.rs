//! Whom a target's certificate must be from, and the certificate that is shown to it.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use ureq::tls::{ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

/// As PEM. With no authority, the system's count.
#[derive(Clone, PartialEq)]
pub struct Trust {
    authorities: Option<String>,
    identity: Option<(String, String)>,
}

#[expect(
    deprecated,
    reason = "the other provider takes minutes to build, and adds only key exchanges that resist quantum computers"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

impl Trust {
    pub fn read(
        authorities: Option<PathBuf>,
        certificate: Option<PathBuf>,
        key: Option<PathBuf>,
    ) -> Result<Self, String> {
        let chain = |path: PathBuf| {
            let pem =
                Some(porthole_policy::text_file(&path)?).filter(|it| !certificates(it).is_empty());
            pem.ok_or(format!("{} has no certificate in PEM", path.display()))
        };
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => {
                Some((chain(certificate)?, porthole_policy::text_file(&key)?))
            }
            (None, None) => None,
            _ => return Err("a client's certificate and its key go together".into()),
        };
        let trust = Self { authorities: authorities.map(chain).transpose()?, identity };
        if trust.identity.is_some() {
            trust.for_rustls()?;
        }
        Ok(trust)
    }

    pub fn for_rustls(&self) -> Result<Arc<ClientConfig>, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            self.authorities
                .as_deref()
                .map_or_else(|| rustls_native_certs::load_native_certs().certs, certificates),
        );
        let config =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config.map_err(|why| why.to_string())?.with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else {
            return Ok(config.with_no_client_auth().into());
        };
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|why| format!("the client's key must be PEM, with no passphrase: {why}"))?;
        config.with_client_auth_cert(certificates(chain), key).map(Arc::new).map_err(|why| {
            format!("the client's certificate and key cannot be used together: {why}")
        })
    }

    pub fn for_ureq(&self) -> TlsConfig {
        let chain =
            |pem: &str| {
                let items = ureq::tls::parse_pem(pem.as_bytes()).flatten();
                Vec::from_iter(items.filter_map(|it| {
                    if let PemItem::Certificate(it) = it { Some(it) } else { None }
                }))
            };
        let identity = self.identity.as_ref().and_then(|(pem, key)| {
            Some(ClientCert::new_with_certs(
                &chain(pem),
                PrivateKey::from_pem(key.as_bytes()).ok()?,
            ))
        });
        let roots = self
            .authorities
            .as_ref()
            .map_or(RootCerts::PlatformVerifier, |it| RootCerts::new_with_certs(&chain(it)));
        TlsConfig::builder()
            .root_certs(roots)
            .client_cert(identity)
            .unversioned_rustls_crypto_provider(provider())
            .build()
    }

    pub fn for_tonic(&self) -> ClientTlsConfig {
        let config = match &self.authorities {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        self.identity
            .iter()
            .fold(config, |config, (chain, key)| config.identity(Identity::from_pem(chain, key)))
    }
}
