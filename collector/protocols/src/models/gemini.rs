//! Google's `generateContent`. It takes each name in two spellings.

use serde_json::Value;

use super::{Reply, Turn, call, sum};
use crate::json::{self, any, items, text, words};
use crate::{Call, Tool};

pub fn request(body: &Value) -> Option<(Vec<Turn>, Vec<Tool>)> {
    // Gemini CLI's own service wraps each message once more.
    let body = body.get("request").unwrap_or(body);
    let system = any(body, &["systemInstruction", "system_instruction"]);
    let mut turns = Vec::from_iter(Turn::system(system.get("parts").unwrap_or(system)));
    for content in items(body.get("contents")?) {
        let (mut said, mut calls) = (Vec::new(), Vec::new());
        for part in items(&content["parts"]).iter().filter(|part| part["thought"] != true) {
            match (tool_call(part), any(part, &["functionResponse", "function_response"])) {
                (Some(call), _) => calls.push(call),
                (None, Value::Null) => said.push(part),
                (None, answer) => turns.push(Turn::result(
                    &answer["id"],
                    &answer["name"],
                    text(&answer["response"]),
                )),
            }
        }
        let turn =
            Turn { calls, ..Turn::new(content["role"].as_str().unwrap_or_default(), words(said)) };
        turns.extend((!turn.is_empty()).then_some(turn));
    }
    let declared = |tool| items(any(tool, &["functionDeclarations", "function_declarations"]));
    Some((turns, items(&body["tools"]).iter().flat_map(declared).map(json::tool).collect()))
}

fn tool_call(part: &Value) -> Option<Call> {
    let function =
        Some(any(part, &["functionCall", "function_call"])).filter(|it| !it.is_null())?;
    Some(call(&function["id"], &function["name"], &function["args"]))
}

pub fn hear(event: &Value, reply: &mut Reply) {
    let event = event.get("response").unwrap_or(event);
    reply.name_model(&event["modelVersion"]);
    let usage = &event["usageMetadata"];
    let output = sum(usage, &["candidatesTokenCount", "thoughtsTokenCount"]);
    reply.count(
        usage["promptTokenCount"].as_i64(),
        output,
        usage["cachedContentTokenCount"].as_i64(),
    );
    hear_candidate(&event["candidates"][0], reply);
}

pub fn hear_candidate(candidate: &Value, reply: &mut Reply) {
    for part in items(&candidate["content"]["parts"]) {
        *(if part["thought"] == true { &mut reply.reasoning } else { &mut reply.text }) +=
            &text(&part["text"]);
        reply.calls.extend(tool_call(part));
    }
}
