//! A session's certificate authority. Its key is only ever in this process's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use chrono::{Datelike, Days, Utc};
use porthole_policy::HOST_NAME;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

const CERTIFICATES_KEPT: usize = 1024;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

fn terms(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let day = |it: chrono::DateTime<Utc>| {
        rcgen::date_time_ymd(it.year(), it.month() as u8, it.day() as u8)
    };
    let mut terms = CertificateParams::new(names)?;
    terms.distinguished_name = DistinguishedName::new();
    terms.distinguished_name.push(DnType::CommonName, subject);
    (terms.not_before, terms.not_after) =
        (day(Utc::now() - Days::new(2)), day(Utc::now() + Days::new(390)));
    Ok(terms)
}

impl Authority {
    pub fn new(session: &str) -> Result<Self, Error> {
        let mut terms = terms(&format!("Porthole session {session}"), Vec::new())?;
        terms.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        terms.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(terms, KeyPair::generate()?)?;
        Ok(Self { issuer, by_host: Mutex::default() })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub(crate) fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>, Error> {
        let mut by_host = self.by_host.lock().expect("no holder panics");
        if let Some(known) = by_host.get(host) {
            return Ok(known.clone());
        }
        let aliases =
            ["localhost", HOST_NAME, "10.0.2.2"].into_iter().filter(|_| host == "127.0.0.1");
        let mut terms =
            terms("Porthole gateway", aliases.chain([host]).map(str::to_owned).collect())?;
        (terms.is_ca, terms.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        terms.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        terms.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![terms.signed_by(&key, &self.issuer)?.der().clone()];
        let mut server = ServerConfig::builder_with_provider(crate::trust::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        // From so near, a ticket comes just as a client first writes, and that hangs one that reads on another thread.
        server.send_tls13_tickets = 0;
        server.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        if by_host.len() >= CERTIFICATES_KEPT {
            by_host.clear();
        }
        Ok(by_host.entry(host.to_owned()).or_insert(server.into()).clone())
    }
}
