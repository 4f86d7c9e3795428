//! OpenAI's chat completions, which many other services speak too.

use serde_json::{Value, json};

use super::{Reply, Turn, call};
use crate::json::{self, any, items, text, words};
use crate::{Call, Tool};

pub fn request(body: &Value) -> Option<(Vec<Turn>, Vec<Tool>)> {
    let turn = |message: &Value| {
        let said = words(items(&message["content"]));
        match message["role"].as_str().unwrap_or_default() {
            "tool" | "function" => Turn::result(&message["tool_call_id"], &message["name"], said),
            role => Turn {
                calls: items(&message["tool_calls"]).iter().map(tool_call).collect(),
                ..Turn::new(role, said)
            },
        }
    };
    let tools =
        items(&body["tools"]).iter().map(|tool| json::tool(any(tool, &["function", "custom"])));
    Some((body["messages"].as_array()?.iter().map(turn).collect(), tools.collect()))
}

fn tool_call(part: &Value) -> Call {
    let function = any(part, &["function", "custom"]);
    call(&part["id"], &function["name"], any(function, &["arguments", "input"]))
}

pub fn hear(event: &Value, reply: &mut Reply) {
    reply.name_model(&event["model"]);
    let usage = &event["usage"];
    let cached = usage["prompt_tokens_details"]["cached_tokens"].as_i64();
    reply.count(usage["prompt_tokens"].as_i64(), usage["completion_tokens"].as_i64(), cached);
    let first = items(&event["choices"]).iter().filter(|it| it["index"].as_u64().unwrap_or(0) == 0);
    first.for_each(|choice| hear_choice(choice, reply));
}

pub fn hear_choice(choice: &Value, reply: &mut Reply) {
    let said = any(choice, &["delta", "message"]);
    reply.text += &words(items(any(said, &["content", "refusal"])));
    reply.reasoning += &text(any(said, &["reasoning_content", "reasoning"]));
    let of_old = items(&said["function_call"]).iter().map(|it| json!({ "function": it }));
    for (place, part) in (0..).zip(items(&said["tool_calls"]).iter().chain(&Vec::from_iter(of_old)))
    {
        let (piece, call) = (
            tool_call(part),
            reply.unfinished.entry(part["index"].as_u64().unwrap_or(place)).or_default(),
        );
        // Some services number every call 0.
        if piece.id.is_some() && call.id.is_some() && piece.id != call.id {
            reply.calls.push(std::mem::take(call));
        }
        call.id = call.id.take().or(piece.id);
        if call.tool != piece.tool {
            call.tool += &piece.tool;
        }
        call.arguments += &piece.arguments;
    }
    if choice["finish_reason"].as_str().is_some_and(|it| !it.is_empty()) {
        reply.finish_calls();
    }
}
