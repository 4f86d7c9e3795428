//! Anthropic's messages.

use serde_json::Value;

use super::{Reply, Turn, call, sum};
use crate::json::{self, items, text, words};
use crate::{Call, Tool};

pub fn request(body: &Value) -> Option<(Vec<Turn>, Vec<Tool>)> {
    body.get("model").or(body.get("max_tokens"))?;
    let mut turns = Vec::from_iter(Turn::system(&body["system"]));
    for message in body["messages"].as_array()? {
        let (mut said, mut calls) = (Vec::new(), Vec::new());
        for block in items(&message["content"]) {
            match block["type"].as_str() {
                Some("tool_use") => calls.push(tool_call(block)),
                Some("tool_result") => turns.push(Turn {
                    is_error: block["is_error"] == true,
                    ..Turn::result(
                        &block["tool_use_id"],
                        &Value::Null,
                        words(items(&block["content"])),
                    )
                }),
                // The reply had these, and they were not its text.
                Some(kind) if kind != "text" && message["role"] == "assistant" => {}
                _ => said.push(block),
            }
        }
        let turn =
            Turn { calls, ..Turn::new(message["role"].as_str().unwrap_or_default(), words(said)) };
        turns.extend((!turn.is_empty()).then_some(turn));
    }
    Some((turns, items(&body["tools"]).iter().map(json::tool).collect()))
}

fn tool_call(block: &Value) -> Call {
    call(&block["id"], &block["name"], &block["input"])
}

fn count(usage: &Value, reply: &mut Reply) {
    let input =
        sum(usage, &["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]);
    // A later count may leave out the cached part.
    reply.count(
        input.max(reply.input_tokens),
        usage["output_tokens"].as_i64(),
        usage["cache_read_input_tokens"].as_i64(),
    );
}

fn add_words(block: &Value, reply: &mut Reply) {
    reply.text += &text(&block["text"]);
    reply.reasoning += &text(&block["thinking"]);
}

pub fn hear(event: &Value, reply: &mut Reply) {
    let index = event["index"].as_u64().unwrap_or(0);
    match event["type"].as_str().unwrap_or("message") {
        "message_start" => hear(&event["message"], reply),
        "message" => {
            reply.name_model(&event["model"]);
            for block in items(&event["content"]) {
                add_words(block, reply);
                reply.calls.extend((block["type"] == "tool_use").then(|| tool_call(block)));
            }
        }
        "content_block_start" => {
            let block = &event["content_block"];
            add_words(block, reply);
            reply
                .unfinished
                .extend((block["type"] == "tool_use").then(|| (index, tool_call(block))));
        }
        "content_block_delta" => {
            add_words(&event["delta"], reply);
            if let (Some(call), Some(piece)) = (
                reply.unfinished.get_mut(&index),
                json::text_if_any(&event["delta"]["partial_json"]),
            ) {
                if call.arguments == "{}" && !piece.trim().is_empty() {
                    call.arguments.clear();
                }
                call.arguments += &piece;
            }
        }
        "content_block_stop" => reply.calls.extend(reply.unfinished.remove(&index)),
        "message_stop" => reply.has_ended = true,
        _ => {}
    }
    count(&event["usage"], reply);
}
