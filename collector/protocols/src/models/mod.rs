//! The APIs of models, in one shape.

mod anthropic;
mod calls;
mod chat;
mod gemini;
mod responses;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Call, Tool, json};
pub use calls::Calls;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

#[derive(Debug, Default, PartialEq)]
pub struct Turn {
    /// `system`, `user`, `assistant` or `tool`, where it is one of those.
    pub role: String,
    pub text: String,
    pub calls: Vec<Call>,
    /// The id or else the tool of the call that this answers.
    pub answers: Option<Call>,
    pub is_error: bool,
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub api: Api,
    pub model: String,
    pub turns: Vec<Turn>,
    pub tools: Vec<Tool>,
}

/// A model's answer, so far. A whole one is read like a stream of one event.
#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    pub model: Option<String>,
    pub text: String,
    pub reasoning: String,
    /// Those that are whole.
    pub calls: Vec<Call>,
    pub input_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub cached_tokens: Option<i64>,
    pub has_ended: bool,
    /// By their index in the stream.
    unfinished: BTreeMap<u64, Call>,
}

impl Api {
    pub fn at(path: &str) -> Option<Self> {
        let path = path.split('?').next()?.trim_end_matches('/').to_ascii_lowercase();
        let endings = [
            ("/chat/completions", Self::Chat),
            ("/responses", Self::Responses),
            ("/messages", Self::Anthropic),
            ("rawpredict", Self::Anthropic),
            ("generatecontent", Self::Gemini),
        ];
        endings.into_iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, api)| api)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai_chat",
            Self::Responses => "openai_responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }

    /// `None` if some other service only has a path like this one's.
    pub fn request(self, path: &str, body: &Value) -> Option<Request> {
        let (turns, tools) = match self {
            Self::Chat => chat::request(body)?,
            Self::Responses => responses::request(body)?,
            Self::Anthropic => anthropic::request(body)?,
            Self::Gemini => gemini::request(body)?,
        };
        let in_path = || Some(path.split_once("/models/")?.1.split([':', '?']).next()?.to_owned());
        let model = json::text_if_any(&body["model"]).or_else(in_path).unwrap_or_default();
        Some(Request { api: self, model, turns, tools })
    }

    pub(crate) fn hear(self, event: &Value, reply: &mut Reply) {
        match self {
            Self::Chat => chat::hear(event, reply),
            Self::Responses => responses::hear(event, reply),
            Self::Anthropic => anthropic::hear(event, reply),
            Self::Gemini => gemini::hear(event, reply),
        }
    }
}

impl Turn {
    pub(crate) fn new(role: &str, text: String) -> Self {
        let role = match role {
            "developer" => "system",
            "model" => "assistant",
            "function" => "tool",
            "" => "user",
            other => other,
        };
        Self { role: role.to_owned(), text, ..Self::default() }
    }

    fn system(parts: &Value) -> Option<Self> {
        Some(json::words(json::items(parts)))
            .filter(|it| !it.is_empty())
            .map(|text| Self::new("system", text))
    }

    pub(crate) fn result(id: &Value, tool: &Value, text: String) -> Self {
        let call =
            Call { id: json::text_if_any(id), tool: json::text(tool), arguments: String::new() };
        Self { answers: Some(call), ..Self::new("tool", text) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.text.is_empty() && self.calls.is_empty()
    }
}

impl Reply {
    /// A stream may give its usage more than once. Each is the total so far, so the last stands.
    pub(crate) fn count(&mut self, input: Option<i64>, output: Option<i64>, cached: Option<i64>) {
        self.input_tokens = input.or(self.input_tokens);
        self.output_tokens = output.or(self.output_tokens);
        self.cached_tokens = cached.or(self.cached_tokens);
    }

    fn name_model(&mut self, model: &Value) {
        self.model = self.model.take().or_else(|| json::text_if_any(model));
    }

    pub(crate) fn finish_calls(&mut self) {
        self.calls.extend(std::mem::take(&mut self.unfinished).into_values());
    }
}

fn call(id: &Value, tool: &Value, arguments: &Value) -> Call {
    Call { id: json::text_if_any(id), tool: json::text(tool), arguments: json::text(arguments) }
}

fn sum(usage: &Value, names: &[&str]) -> Option<i64> {
    names.iter().filter_map(|name| usage[name].as_i64()).reduce(i64::saturating_add)
}
