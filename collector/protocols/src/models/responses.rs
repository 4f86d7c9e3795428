//! OpenAI's responses.

use serde_json::Value;

use super::{Reply, Turn, call};
use crate::json::{self, any, items, text, words};
use crate::{Call, Tool};

pub fn request(body: &Value) -> Option<(Vec<Turn>, Vec<Tool>)> {
    body.get("model").or(body.get("input"))?;
    let turn = |item: &Value| match (item.as_str(), item["type"].as_str().unwrap_or("message")) {
        (Some(prompt), _) => Some(Turn::new("user", prompt.to_owned())),
        (_, "message") => Some(Turn::new(item["role"].as_str()?, words(items(&item["content"])))),
        (_, kind) if kind.ends_with("_call_output") => Some(Turn::result(
            any(item, &["call_id", "id"]),
            &Value::Null,
            words(items(&item["output"])),
        )),
        _ => Some(Turn { calls: vec![tool_call(item)?], ..Turn::new("assistant", String::new()) }),
    };
    let turns = Turn::system(&body["instructions"])
        .into_iter()
        .chain(items(&body["input"]).iter().filter_map(turn));
    Some((turns.collect(), items(&body["tools"]).iter().map(json::tool).collect()))
}

/// One that the client is to run. The service's own have no `call_id`.
fn tool_call(item: &Value) -> Option<Call> {
    let kind = Value::from(item["type"].as_str()?.strip_suffix("_call")?);
    let arguments = any(item, &["arguments", "input", "action", "operation"]);
    Some(call(item.get("call_id")?, item.get("name").unwrap_or(&kind), arguments))
}

fn add_call(item: &Value, reply: &mut Reply) {
    let Some(call) = tool_call(item) else { return };
    reply.unfinished.retain(|_, it| it.id != call.id);
    if !reply.calls.iter().rev().take(1024).any(|it| it.id == call.id) {
        reply.calls.push(call);
    }
}

pub fn hear(event: &Value, reply: &mut Reply) {
    let index = event["output_index"].as_u64().unwrap_or(0);
    let response = match event["type"].as_str() {
        Some("response.output_text.delta" | "response.refusal.delta") => {
            return reply.text += &text(&event["delta"]);
        }
        Some("response.reasoning_summary_text.delta" | "response.reasoning_text.delta") => {
            return reply.reasoning += &text(&event["delta"]);
        }
        Some("response.output_item.added") => {
            return reply.unfinished.extend(tool_call(&event["item"]).map(|call| (index, call)));
        }
        Some(
            "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta",
        ) => {
            let call = reply.unfinished.get_mut(&index);
            return call.into_iter().for_each(|it| it.arguments += &text(&event["delta"]));
        }
        Some("response.output_item.done") => return add_call(&event["item"], reply),
        Some("response.completed" | "response.incomplete" | "response.failed") => {
            &event["response"]
        }
        Some(_) => return reply.name_model(&event["response"]["model"]),
        None => event,
    };
    reply.has_ended = true;
    reply.name_model(&response["model"]);
    let usage = &response["usage"];
    let cached = usage["input_tokens_details"]["cached_tokens"].as_i64();
    reply.count(usage["input_tokens"].as_i64(), usage["output_tokens"].as_i64(), cached);
    let output = items(&response["output"]);
    output.iter().for_each(|item| add_call(item, reply));
    // The last event repeats all that the pieces said.
    for (kind, member, said) in
        [("message", "content", &mut reply.text), ("reasoning", "summary", &mut reply.reasoning)]
    {
        let parts =
            output.iter().filter(|item| item["type"] == kind).flat_map(|item| items(&item[member]));
        *said =
            Some(words(parts)).filter(|whole| !whole.is_empty()).unwrap_or(std::mem::take(said));
    }
}
