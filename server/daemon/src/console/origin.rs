//! Keeps other sites out: one that points its own name at this address, and one whose page sends a form here.

use std::net::IpAddr;

use axum::http::Uri;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use porthole_console::Problem;

use super::header;
use crate::settings::Settings;

/// The console, by the name that a request has for it.
pub struct Site {
    authority: Authority,
    pub is_secure: bool,
    /// Behind a proxy, a browser knows it by this alone.
    public: Option<Uri>,
}

/// A browser says so itself, and no page can make it lie.
pub fn is_from_elsewhere(request: &Parts) -> bool {
    header(request, "sec-fetch-site").is_some_and(|it| !matches!(it, "same-origin" | "none"))
}

impl Site {
    pub fn of(request: &Parts, settings: &Settings) -> Result<Self, Problem> {
        let named =
            request.uri.authority().cloned().or_else(|| header(request, "host")?.parse().ok());
        let authority =
            named.ok_or_else(|| Problem::Mistake("the request names no host".into()))?;
        let (host, listening) = (authority.host().to_ascii_lowercase(), settings.http.ip());
        let public = settings.console_url.clone();
        let is_public =
            public.as_ref().and_then(Uri::host).is_some_and(|it| it.eq_ignore_ascii_case(&host));
        let is_known = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.is_loopback() || ip == listening || listening.is_unspecified(),
            Err(_) => host == "localhost" || settings.console_hosts.contains(&host),
        };
        if !is_known && !is_public {
            return Err(Problem::Denied(format!(
                "the console does not answer to the name {host}; if that is this server's, give it as `url` or in `hosts`, under [console] in the settings"
            )));
        }
        let is_secure = settings.tls.is_some()
            || (is_public && public.as_ref().and_then(Uri::scheme_str) == Some("https"));
        Ok(Self { authority, is_secure, public })
    }

    /// A browser sends a host's cookies to all of its ports, so each console has its own.
    pub fn cookie_name(&self) -> String {
        let port = self.authority.port_u16().map(|it| format!("-{it}")).unwrap_or_default();
        format!("{}porthole{port}", if self.is_secure { "__Host-" } else { "" })
    }

    pub fn check_form(&self, request: &Parts) -> Result<(), Problem> {
        let is_own = |origin: &str| {
            let named = origin
                .parse::<Uri>()
                .ok()
                .filter(|it| it.scheme().is_some())
                .and_then(|it| it.authority().cloned());
            named.is_some_and(|it| {
                it == self.authority || self.public.as_ref().and_then(Uri::authority) == Some(&it)
            })
        };
        match is_from_elsewhere(request) || !header(request, "origin").is_none_or(is_own) {
            true => Err(Problem::Denied(
                "this form was sent from another site, so nothing was done".into(),
            )),
            false => Ok(()),
        }
    }
}
