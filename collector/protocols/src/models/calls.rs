//! The tool calls in a model's answer, in all of its choices.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Api, Reply, chat, gemini};
use crate::Call;
use crate::json::items;

pub struct Calls {
    api: Api,
    /// By their index, each with how many of its calls have been given.
    choices: BTreeMap<u64, (Reply, usize)>,
}

impl Calls {
    pub fn new(api: Api) -> Self {
        Self { api, choices: BTreeMap::new() }
    }

    /// Takes a whole answer or an event of a stream, and gives the calls that are whole with it.
    pub fn hear(&mut self, events: &Value) -> Vec<Call> {
        /// A service allows 128.
        const CHOICES: u64 = 256;
        for event in items(events) {
            let (parts, hear): (_, fn(&Value, &mut Reply)) = match self.api {
                Api::Chat => (&event["choices"], chat::hear_choice),
                Api::Gemini => {
                    (&event.get("response").unwrap_or(event)["candidates"], gemini::hear_candidate)
                }
                api => {
                    api.hear(event, &mut self.choices.entry(0).or_default().0);
                    continue;
                }
            };
            for (place, part) in (0..).zip(items(parts)) {
                let index = part["index"].as_u64().unwrap_or(place) % CHOICES;
                hear(part, &mut self.choices.entry(index).or_default().0);
            }
        }
        self.take()
    }

    /// Whether a call has begun, and is not whole.
    pub fn is_within_call(&self) -> bool {
        self.choices.values().any(|it| !it.0.unfinished.is_empty())
    }

    /// Gives those that were left unfinished.
    pub fn finish(&mut self) -> Vec<Call> {
        self.choices.values_mut().for_each(|it| it.0.finish_calls());
        self.take()
    }

    fn take(&mut self) -> Vec<Call> {
        let mut calls = Vec::new();
        for (reply, given) in self.choices.values_mut() {
            (reply.text, reply.reasoning) = Default::default();
            for call in &mut reply.calls[std::mem::take(given)..] {
                calls.push(Call { arguments: std::mem::take(&mut call.arguments), ..call.clone() });
            }
            *given = reply.calls.len();
        }
        self.choices.retain(|_, (reply, _)| !reply.has_ended || !reply.unfinished.is_empty());
        calls
    }
}
