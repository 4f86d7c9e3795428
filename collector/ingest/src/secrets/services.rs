//! Whether a secret went where it belongs.

use porthole_detect::Secret;

/// Those in which a client names itself.
const USUAL_HEADERS: [&str; 9] = [
    "api-key",
    "authorization",
    "private-token",
    "x-amz-security-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-nuget-apikey",
    "x-vault-token",
];
/// These services take the secret in a URL or a body.
const SENT_ANYWHERE: [&str; 5] =
    ["aws_key_id", "discord_webhook", "google_api_key", "google_client_secret", "slack_webhook"];
const URL_ENDINGS: [&str; 6] = ["_BASE_URL", "_API_BASE", "_ENDPOINT", "_HOST", "_ADDR", "_URL"];

pub struct Destination<'a> {
    /// In lower case, and only if it can be believed.
    pub host: &'a str,
    pub port: Option<u32>,
    /// The HTTP header that the secret was in.
    pub header: Option<String>,
    pub is_http: bool,
    /// Whether the gateway carries it.
    pub is_gateways: bool,
}

/// Says whether the gateway puts in a variable's key there.
pub type Brokered = Box<dyn Fn(&str, &Destination) -> bool + Send>;

#[derive(Default)]
pub struct Services {
    /// The start of a variable's name, and the host and port that the caller set for that service.
    set: Vec<(String, String, Option<u32>)>,
    pub brokered: Option<Brokered>,
}

impl Services {
    pub fn learn(&mut self, name: &[u8], value: &[u8]) {
        let [name, url] = [name, value].map(String::from_utf8_lossy);
        let Some(service) = URL_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)) else {
            return;
        };
        let authority =
            url.split("://").last().and_then(|it| it.split('/').next()?.rsplit('@').next());
        let (host, port) = host_and_port(authority.unwrap_or_default());
        self.set.push((format!("{service}_"), host, port));
    }

    /// `name` is the variable that the secret came from.
    pub fn expects(&self, secret: &Secret, name: Option<&str>, to: &Destination) -> bool {
        let is_within = |domain: &String| {
            to.host.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'))
        };
        let is_issuer = secret.services.iter().any(is_within);
        let name = name.unwrap_or_default();
        if secret.is_placeholder() {
            return to.is_gateways && self.brokered.as_ref().is_some_and(|it| it(name, to));
        }
        let is_set = |(start, host, port): &(String, String, Option<u32>)| {
            name.starts_with(start)
                && host == to.host
                && port.is_none_or(|port| Some(port) == to.port)
        };
        let is_namesake = secret.services.is_empty()
            && to
                .host
                .rsplit('.')
                .nth(1)
                .zip(name.split_once('_'))
                .is_some_and(|(label, (word, _))| word.eq_ignore_ascii_case(label));
        let is_usual = match &to.header {
            Some(header) if USUAL_HEADERS.contains(&header.as_str()) => true,
            // A database's own protocol has no headers.
            _ => SENT_ANYWHERE.contains(&secret.kind) || (!to.is_http && !secret.is_format),
        };
        is_usual && (is_issuer || is_namesake || self.set.iter().any(is_set))
    }
}

pub fn host_and_port(authority: &str) -> (String, Option<u32>) {
    let split =
        authority.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    let (host, port) = split.unwrap_or((authority, None));
    (host.trim_matches(['[', ']', '.']).to_ascii_lowercase(), port)
}
