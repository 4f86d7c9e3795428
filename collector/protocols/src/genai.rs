//! What an agent framework's span says of a model or a tool: in OpenTelemetry's GenAI conventions, old and new,
//! and in those of OpenInference, OpenLLMetry and Vercel's AI SDK.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::Call;
use crate::json::{any, items, text, text_if_any};
use crate::models::{Reply, Turn};

const TOOL: [&str; 4] =
    ["gen_ai.tool.name", "ai.toolCall.name", "tool.name", "traceloop.entity.name"];
const CALL_ID: [&str; 4] = ["gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id", "tool.id"];
const ARGUMENTS: [&str; 5] = [
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "tool_arguments",
    "traceloop.entity.input",
    "input.value",
];
const RESULT: [&str; 5] = [
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "tool_response",
    "traceloop.entity.output",
    "output.value",
];
const MODEL: [&str; 4] =
    ["gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ai.model.id"];
const SYSTEM: &str = "gen_ai.system_instructions";
/// Attributes that have all the messages, and the starts of those that have one part of one each.
const INPUTS: [&str; 4] =
    ["gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt", "llm.input_messages"];
const OUTPUTS: [&str; 4] =
    ["gen_ai.output.messages", "ai.response.text", "gen_ai.completion", "llm.output_messages"];
const INPUT_TOKENS: [&str; 3] =
    ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"];
const OUTPUT_TOKENS: [&str; 3] =
    ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"];
const CACHED_TOKENS: [&str; 2] =
    ["gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"];
/// A flattened name has no more parts than this.
const DEEPEST: usize = 12;
/// JSON with more stays one text, since each value takes far more memory than its bytes.
const VALUES_LIMIT: usize = 100_000;

pub struct Span {
    pub name: String,
    /// Its trace's, its own and its parent's, in hexadecimal.
    pub ids: [String; 3],
    pub start: i64,
    pub end: i64,
    /// Its status's message, if it failed.
    pub error: Option<String>,
    /// An object.
    pub attributes: Value,
    /// Each with its name.
    pub events: Vec<(String, Value)>,
}

pub enum Deed {
    Tool {
        call: Call,
        result: String,
    },
    /// `reply` is `None` for an agent's span, which only sums up others.
    Talk {
        model: Option<String>,
        turns: Vec<Turn>,
        reply: Option<Reply>,
    },
    Other,
}

/// An attribute can have a structure, or that structure's JSON.
fn structure(value: &Value) -> Value {
    let is_small = |text: &&str| {
        memchr::memchr3_iter(b',', b'{', b'[', text.as_bytes()).count() <= VALUES_LIMIT
    };
    let parsed =
        value.as_str().filter(is_small).and_then(|it| crate::json::parse(it.as_bytes()).ok());
    parsed.filter(|it| it.is_array() || it.is_object()).unwrap_or_else(|| value.clone())
}

/// The items of a list that was flattened, whose keys are their places.
fn in_order(value: &Value) -> Vec<&Value> {
    match value.as_object().filter(|it| it.keys().all(|key| key.parse::<u64>().is_ok())) {
        Some(places) => {
            BTreeMap::from_iter(places.iter().map(|(key, it)| (key.parse::<u64>().ok(), it)))
                .into_values()
                .collect()
        }
        None => items(value).iter().collect(),
    }
}

/// OpenInference wraps each thing in its name.
fn unwrapped<'a>(value: &'a Value, name: &str) -> &'a Value {
    Some(&value[name]).filter(|it| it.is_object()).unwrap_or(value)
}

fn call(given: &Value) -> Call {
    let given = unwrapped(given, "tool_call");
    let function = unwrapped(given, "function");
    Call {
        id: text_if_any(any(given, &["id", "toolCallId"])),
        tool: text(any(function, &["name", "toolName"])),
        arguments: text(any(function, &["arguments", "input", "args"])),
    }
}

/// Also gives its reasoning. Each tool's result in it is a turn of its own.
fn turns(message: &Value, role: &str) -> (Vec<Turn>, String) {
    let message = unwrapped(message, "message");
    let (mut own, mut results) =
        (Turn::new(message["role"].as_str().unwrap_or(role), String::new()), Vec::new());
    let (mut words, mut reasoning) = (Vec::new(), Vec::new());
    for part in in_order(if message.is_object() {
        any(message, &["parts", "content", "contents"])
    } else {
        message
    }) {
        let part = unwrapped(part, "message_content");
        match (part["type"].as_str(), any(part, &["content", "text"])) {
            (Some("tool_call" | "tool-call" | "tool_use"), _) => own.calls.push(call(part)),
            (Some("tool_call_response" | "tool-result" | "tool_result"), _) => {
                results.push(Turn::result(
                    any(part, &["id", "toolCallId", "tool_use_id"]),
                    any(part, &["name", "toolName"]),
                    text(any(part, &["response", "result", "output", "content"])),
                ))
            }
            (Some("reasoning" | "thinking"), said) => reasoning.push(text(said)),
            (Some("text"), said) => words.push(text(said)),
            (Some(kind @ ("blob" | "image" | "audio")), _) => words.push(format!("[{kind}]")),
            _ => words.push(text(part)),
        }
    }
    own.text = words.join("\n");
    own.calls.extend(in_order(&structure(&message["tool_calls"])).into_iter().map(call));
    if own.role == "tool" {
        own = Turn::result(any(message, &["tool_call_id", "id"]), &message["name"], own.text);
    }
    results.extend((!own.is_empty()).then_some(own));
    (results, reasoning.join("\n"))
}

impl Span {
    fn messages(&self, names: [&str; 4], of_events: impl Fn(&str) -> bool) -> Vec<Value> {
        let mut flattened = Value::Null;
        for (key, value) in self.attributes.as_object().into_iter().flatten() {
            let Some(path) = names
                .iter()
                .find_map(|it| key.strip_prefix(it)?.strip_prefix('.'))
                .filter(|it| it.starts_with(|it: char| it.is_ascii_digit()))
            else {
                continue;
            };
            let place = path.splitn(DEEPEST, '.').fold(&mut flattened, |place, name| {
                if !place.is_object() {
                    *place = Map::new().into();
                }
                &mut place[name]
            });
            *place = value.clone();
        }
        let mut holders = [&self.attributes].into_iter().chain(self.events.iter().map(|it| &it.1));
        let whole = holders
            .find_map(|it| Some(any(it, &names)).filter(|it| !it.is_null()))
            .map_or(flattened, structure);
        let whole = Some(&whole["messages"]).filter(|it| it.is_array()).unwrap_or(&whole);
        let mut messages = Vec::from_iter(in_order(whole).into_iter().cloned());
        if messages.is_empty() {
            for (name, said) in self.events.iter().filter(|it| of_events(&it.0)) {
                let mut message = Some(structure(&said["message"]))
                    .filter(Value::is_object)
                    .unwrap_or_else(|| said.clone());
                if message["role"].is_null() {
                    message["role"] = name.split('.').nth(1).filter(|it| *it != "choice").into();
                }
                messages.push(message);
            }
        }
        messages
    }

    fn operation(&self) -> String {
        text(any(
            &self.attributes,
            &["gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind"],
        ))
        .to_ascii_lowercase()
    }

    pub fn deed(&self) -> Deed {
        let (own, operation) = (|names: &[&str]| any(&self.attributes, names), self.operation());
        if matches!(&*operation, "execute_tool" | "tool")
            || (operation.is_empty() && !own(&TOOL[..2]).is_null())
        {
            let tool = text_if_any(own(&TOOL))
                .unwrap_or_else(|| self.name.trim_start_matches("execute_tool ").to_owned());
            let result = text_if_any(own(&RESULT)).or(self.error.clone()).unwrap_or_default();
            return Deed::Tool {
                call: Call {
                    id: text_if_any(own(&CALL_ID)),
                    tool,
                    arguments: text(own(&ARGUMENTS)),
                },
                result,
            };
        }
        let system = turns(&json!({ "parts": structure(own(&[SYSTEM])) }), "system").0;
        // Where no message is given, the span may still have all of the request and of the answer.
        let or_whole = |messages: Vec<Value>, names: &[&str]| match own(names) {
            whole
                if messages.is_empty()
                    && !whole.is_null()
                    && (operation == "llm"
                        || operation.is_empty() && self.name.starts_with("ai.")) =>
            {
                vec![text(whole).into()]
            }
            _ => messages,
        };
        let inputs = or_whole(
            self.messages(INPUTS, |name| name.starts_with("gen_ai.") && name.ends_with(".message")),
            &["input.value"],
        );
        let mut said = Vec::from_iter(
            system.into_iter().chain(inputs.iter().flat_map(|it| turns(it, "user").0)),
        );
        let outputs = Vec::from_iter(
            or_whole(
                self.messages(OUTPUTS, |name| name == "gen_ai.choice"),
                &["output.value", "ai.response.object"],
            )
            .iter()
            .map(|it| turns(it, "assistant")),
        );
        let asked =
            Vec::from_iter(items(&structure(own(&["ai.response.toolCalls"]))).iter().map(call));
        let count = |names: &[&str]| text(own(names)).parse().ok();
        let (model, input_tokens, output_tokens) =
            (text_if_any(own(&MODEL)), count(&INPUT_TOKENS), count(&OUTPUT_TOKENS));
        let is_of_agent = operation.contains("agent")
            || operation.contains("workflow")
            || operation == "chain"
            || ["ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject"]
                .contains(&&*self.name);
        if is_of_agent
            || operation.starts_with("embedding")
            || (outputs.is_empty() && asked.is_empty() && input_tokens.or(output_tokens).is_none())
        {
            said.extend(outputs.into_iter().flat_map(|it| it.0));
            return if said.is_empty() {
                Deed::Other
            } else {
                Deed::Talk { model, turns: said, reply: None }
            };
        }
        let mut reply = Reply::default();
        reply.count(input_tokens, output_tokens, count(&CACHED_TOKENS));
        reply.reasoning = outputs.iter().map(|it| it.1.as_str()).collect();
        let answers = Vec::from_iter(outputs.into_iter().flat_map(|it| it.0));
        reply.text = Vec::from_iter(answers.iter().map(|it| it.text.as_str())).join("\n");
        reply.calls = answers.into_iter().flat_map(|it| it.calls).chain(asked).collect();
        Deed::Talk { model, turns: said, reply: Some(reply) }
    }

    /// All of it as JSON. Each span of a conversation repeats its messages, so those that `deed` has are left out.
    pub fn json(&self, deed: &Deed) -> String {
        let is_told = |key: &str| {
            matches!(deed, Deed::Talk { .. })
                && INPUTS
                    .iter()
                    .chain(&OUTPUTS)
                    .chain([&SYSTEM])
                    .any(|it| key.starts_with(it) && !key.starts_with("gen_ai.prompt.name"))
        };
        let attributes =
            self.attributes.as_object().into_iter().flatten().filter(|it| !is_told(it.0));
        let events = self
            .events
            .iter()
            .filter(|it| !matches!(deed, Deed::Talk { .. }) || !it.0.starts_with("gen_ai."));
        let [trace_id, span_id, parent_span_id] = &self.ids;
        json!({
            "name": self.name, "trace_id": trace_id, "span_id": span_id, "parent_span_id": parent_span_id,
            "duration_ns": self.end.saturating_sub(self.start), "error": self.error,
            "attributes": Map::from_iter(attributes.map(|(key, value)| (key.clone(), value.clone()))),
            "events": Vec::from_iter(events.map(|(name, attributes)| json!({ "name": name, "attributes": attributes }))),
        })
        .to_string()
    }
}
