//! Posting to a target.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use porthole_schema::text::shorten;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::target::{Target, duration, url};
use crate::trust::Trust;
use crate::{Failure, VERSION};

const ANSWER_BYTES: u64 = 4 << 20;

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub url: Uri,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub trust: Trust,
}

pub struct Client(ureq::Agent, HeaderMap);

pub struct Answer {
    pub status: u16,
    pub is_page: bool,
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
}

pub fn headers<'a>(
    pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<HeaderMap, String> {
    let pair = |(name, value): (&str, &str)| {
        let both =
            HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok());
        both.ok_or_else(|| {
            "a header's name or value has a character that HTTP does not allow".to_owned()
        })
    };
    pairs.into_iter().map(pair).collect()
}

impl Endpoint {
    pub fn of(target: &Target, folder: &Path) -> Result<Self, String> {
        Ok(Self {
            url: url(target.url.as_deref().unwrap_or_default(), ["https", "http"])?,
            headers: headers(
                target.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())),
            )?,
            timeout: duration("timeout", target.timeout.as_deref(), 30)?,
            trust: target.trust(folder)?,
        })
    }

    /// It follows no redirect, which could lead a secret elsewhere.
    pub fn client(&self) -> Client {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_here =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        let config = ureq::Agent::config_builder()
            .tls_config(self.trust.for_ureq())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_here))
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(format!("porthole/{VERSION}"));
        Client(config.build().new_agent(), self.headers.clone())
    }
}

/// A target may quote a request's headers in its refusal. The length stays, so that protobuf still decodes.
pub fn hide_secrets(headers: &HeaderMap, said: &mut [u8]) {
    let last_words =
        headers.values().filter_map(|it| it.as_bytes().rsplit(|byte| *byte == b' ').next());
    for secret in last_words.filter(|it| it.len() >= 8) {
        for at in Vec::from_iter(memchr::memmem::find_iter(said, secret)) {
            said[at..at + secret.len()].fill(b'*');
        }
    }
}

impl Client {
    pub fn post(
        &self,
        url: &Uri,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Answer, Failure> {
        let request = self
            .1
            .iter()
            .fold(self.0.post(url), |request, (name, value)| request.header(name, value));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let place =
            url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
        let mut response = request
            .send(body)
            .map_err(|why| Failure::later(format!("no answer from {place}: {why}")))?;
        let header = |name| response.headers().get(name).and_then(|it| it.to_str().ok());
        let until =
            |date| httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).ok();
        let retry_after = header("retry-after")
            .and_then(|it| it.trim().parse().ok().map(Duration::from_secs).or_else(|| until(it)));
        let (status, is_page) = (
            response.status().as_u16(),
            header("content-type").is_some_and(|it| it.starts_with("text/html")),
        );
        let body = response.body_mut().with_config().limit(ANSWER_BYTES).read_to_vec();
        let mut body = body
            .map_err(|why| Failure::later(format!("the answer from {place} broke off: {why}")))?;
        if status >= 300 {
            hide_secrets(&self.1, &mut body);
        }
        Ok(Answer { status, is_page: is_page && !body.is_empty(), retry_after, body })
    }
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// `said` is the target's own reason, if its body has been read for one.
    pub fn words(&self, said: Option<&str>) -> String {
        let advice = match self.status {
            _ if self.is_page && self.is_success() => {
                " with a web page, so the URL is not the receiver's"
            }
            300..=399 => ", a redirect, which is not followed; give the URL that it leads to",
            401 | 403 => ", so check the secret",
            404 | 405 => ", so check the URL's path",
            _ => "",
        };
        let body = String::from_utf8_lossy(if self.is_page { &[] } else { &self.body });
        let said = Some(said.unwrap_or(&body).trim())
            .filter(|it| !it.is_empty())
            .map(|it| format!(": {}", shorten(it, 300)));
        format!("it answered HTTP {}{advice}{}", self.status, said.unwrap_or_default())
    }

    pub fn later(&self, said: Option<&str>) -> Failure {
        Failure::Later(self.words(said), self.retry_after)
    }

    /// Only these statuses blame what was sent.
    pub fn failure(&self, said: Option<&str>) -> Failure {
        if matches!(self.status, 400 | 413 | 422) {
            Failure::Refused(self.words(said), None)
        } else {
            self.later(said)
        }
    }
}
