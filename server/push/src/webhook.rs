//! One request for each incident, signed as Standard Webhooks has it.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use data_encoding::BASE64;
use porthole_store::Tail;
use ring::hmac;
use serde_json::json;

use crate::event::Event;
use crate::http::{Client, Endpoint};
use crate::target::Target;
use crate::{Failure, Parcel, Sink, event};

/// An incident that gains a finding after so many others is told of again, under the same `webhook-id`.
const INCIDENTS_KNOWN: usize = 20_000;
const SHORTEST_KEY: usize = 16;

#[derive(Clone, PartialEq)]
pub struct Settings {
    endpoint: Endpoint,
    key: Vec<u8>,
}

pub struct Webhook<'a> {
    settings: &'a Settings,
    console: &'a dyn Fn() -> String,
    client: Client,
    /// The oldest first.
    told: VecDeque<String>,
    /// Those too that are on their way.
    known: HashSet<String>,
}

impl Settings {
    pub fn of(target: &Target, folder: &Path) -> Result<Self, String> {
        let secret = target
            .secret(folder)?
            .ok_or("it needs a `secret_file`, with the secret that signs each request")?;
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => data_encoding::BASE64_NOPAD
                .decode(encoded.trim_end_matches('=').as_bytes())
                .map_err(|_| "after whsec_ a secret must be Base64")?,
            None => secret.into_bytes(),
        };
        if key.len() < SHORTEST_KEY {
            return Err(format!("the secret must have at least {SHORTEST_KEY} bytes"));
        }
        Ok(Self { endpoint: Endpoint::of(target, folder)?, key })
    }
}

impl<'a> Webhook<'a> {
    pub fn new(settings: &'a Settings, console: &'a dyn Fn() -> String) -> Self {
        Self {
            settings,
            console,
            client: settings.endpoint.client(),
            told: VecDeque::new(),
            known: HashSet::new(),
        }
    }
}

impl Sink for Webhook<'_> {
    /// The incident's id, and the body.
    type Item = (String, String);
    const PAGES_PEOPLE: bool = true;

    fn limits(&self) -> (usize, usize) {
        (1, usize::MAX)
    }

    fn take(&mut self, event: &Event, items: &mut Vec<Parcel<Self::Item>>) {
        let whole = event::parsed(event);
        let finding = &whole["findings"];
        let Some(id) = finding["incident_id"]
            .as_str()
            .filter(|id| finding["status"] == "active" && self.known.insert(id.to_string()))
        else {
            return;
        };
        let data = json!({
            "incident_id": id, "url": format!("{}/incidents/{id}", (self.console)()),
            "severity": finding["severity"], "title": finding["title"], "summary": finding["summary"], "rule": finding["rule"],
            "finding_id": finding["finding_id"], "event_id": event.event_id, "session_id": event.session_id, "session": whole["session"],
        });
        let body =
            json!({ "type": "incident.opened", "timestamp": whole["recorded_at"], "data": data })
                .to_string();
        items.push(Parcel {
            id: format!("incident {id}"),
            bytes: body.len(),
            item: (id.to_owned(), body),
        });
    }

    fn send(&mut self, items: &[Parcel<Self::Item>]) -> Result<Option<(u64, String)>, Failure> {
        let ((id, body), now) =
            (&items[0].item, (porthole_schema::now_ns() / 1_000_000_000).to_string());
        let signature = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, &self.settings.key),
            format!("{id}.{now}.{body}").as_bytes(),
        );
        let signature = format!("v1,{}", BASE64.encode(signature.as_ref()));
        let headers = [
            ("content-type", "application/json"),
            ("webhook-id", id),
            ("webhook-timestamp", &now),
            ("webhook-signature", &signature),
        ];
        let answer = self.client.post(&self.settings.endpoint.url, &headers, body.as_bytes())?;
        if !answer.is_success() {
            return Err(answer.failure(None));
        }
        self.told.push_back(id.clone());
        if self.told.len() > INCIDENTS_KNOWN {
            self.told.pop_front().map(|oldest| self.known.remove(&oldest));
        }
        Ok(None)
    }

    fn memory(&self) -> Vec<String> {
        self.told.iter().cloned().collect()
    }

    fn recall(&mut self, memory: &[String], _: &Tail) -> Result<(), Failure> {
        (self.told, self.known) =
            (memory.iter().cloned().collect(), memory.iter().cloned().collect());
        Ok(())
    }
}
