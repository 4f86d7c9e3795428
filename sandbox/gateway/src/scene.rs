//! One of the guest's connections, and one request on it.

use std::sync::Arc;

use hyper::StatusCode;
use porthole_ingest::{News, Ruled};
use porthole_policy::Policy;
use tokio::sync::OwnedSemaphorePermit;

use crate::Shared;
use crate::refusal::Refusal;

/// It is closed in the record once nothing uses it.
pub struct Link {
    pub shared: Arc<Shared>,
    pub flow: u64,
    /// A name in lower case, or an address.
    pub host: String,
    pub port: u16,
    pub _permit: OwnedSemaphorePermit,
}

#[derive(Clone)]
pub struct Scene {
    pub link: Arc<Link>,
    pub is_tls: bool,
    /// As in `rulings`.
    pub url: String,
    /// The names that a tool's server goes by, if that is what this is.
    pub servers: Vec<String>,
}

pub fn with_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// As a URL has them.
pub fn authority(host: &str, port: u16, is_tls: bool) -> String {
    let both = with_port(host, port);
    both.strip_suffix(if is_tls { ":443" } else { ":80" }).unwrap_or(&both).to_owned()
}

impl Link {
    pub fn tell(&self, news: News) {
        self.shared.notices.push(self.flow, news);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.tell(News::Closed);
    }
}

impl Scene {
    /// `host` is the link's, as the client spells it.
    pub fn new(link: &Arc<Link>, is_tls: bool, host: &str, path: &str) -> Self {
        let (scheme, port) = (if is_tls { "https" } else { "http" }, link.port);
        let aliases = ["localhost", porthole_policy::HOST_NAME]
            .into_iter()
            .filter(|_| link.host == "127.0.0.1");
        let names =
            aliases.chain([&*link.host]).flat_map(|it| [it.to_owned(), with_port(it, port)]);
        let url = format!("{scheme}://{}{path}", authority(host, port, is_tls));
        Self { servers: names.collect(), link: link.clone(), is_tls, url }
    }

    pub fn shared(&self) -> &Shared {
        &self.link.shared
    }

    pub fn policy(&self) -> &Policy {
        &self.shared().settings.policy
    }

    pub fn rule(&self, ruled: Ruled) {
        self.link.tell(News::Ruled(Ruled { url: Some(self.url.clone()), ..ruled }.into()));
    }

    /// Gives it its row, and takes out any key that a server's words have.
    pub fn refuse(&self, refusal: Refusal) -> Refusal {
        let why =
            String::from_utf8_lossy(&self.shared().settings.keys.scrubbed(refusal.why.as_bytes()))
                .into_owned();
        if !refusal.has_row {
            let verdict =
                if refusal.status == StatusCode::BAD_GATEWAY { "failed" } else { "denied" };
            self.rule(Ruled {
                subject: "request",
                verdict,
                reason: Some(why.clone()),
                ..Ruled::default()
            });
        }
        Refusal { has_row: true, why, ..refusal }
    }
}
