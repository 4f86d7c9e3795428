//! What a client asks of an MCP server, and what that answers.

use std::collections::HashMap;

use porthole_protocols::{Call, parse_json};
use serde_json::{Value, json};

use crate::calls::{self, Stage};
use crate::refusal::Refusal;
use crate::scene::Scene;

const AWAITED_LIMIT: usize = 1024;
const INVALID_REQUEST: i64 = -32600;

/// The tools whose results are to be checked, by the id of their request.
#[derive(Default)]
pub struct Awaited(HashMap<String, String>);

fn messages(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Go's reader takes a key in any case, and the last that it meets.
fn member<'a>(object: &'a Value, name: &str) -> Result<&'a Value, Refusal> {
    let mut alike = object
        .as_object()
        .into_iter()
        .flatten()
        .filter(|it| it.0.to_uppercase() == name.to_uppercase());
    match (alike.next(), alike.next()) {
        (only, None) => Ok(only.map_or(&Value::Null, |it| it.1)),
        _ => Err(Refusal::malformed(format!(
            "a JSON object has the key `{name}` twice, in different cases"
        ))),
    }
}

fn call_in(message: &Value) -> Result<Option<Call>, Refusal> {
    if member(message, "method")? != "tools/call" {
        return Ok(None);
    }
    let parameters = member(message, "params")?;
    Ok(Some(Call {
        id: Some(message["id"].to_string()),
        tool: member(parameters, "name")?.as_str().unwrap_or_default().to_owned(),
        arguments: Some(member(parameters, "arguments")?)
            .filter(|it| !it.is_null())
            .map_or("{}".into(), Value::to_string),
    }))
}

/// Whether a reader that is laxer than this one could find the method in it, plain, escaped or in wider letters.
pub fn may_hide_a_call(text: &[u8]) -> bool {
    let signs: [&[u8]; 4] = [b"tools/call", b"tools\\/call", b"\\u00", b"\0"];
    signs.iter().any(|it| memchr::memmem::find(text, it).is_some())
}

pub fn error(id: &Value, refusal: &Refusal) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": INVALID_REQUEST, "message": format!("porthole: {refusal}") } })
}

/// A tool's own error is what an agent shows to its model. All of a batch is refused with one of its calls.
fn denial(request: &Value, refusal: &Refusal) -> Value {
    let Value::Array(batch) = request else {
        let content = [json!({ "type": "text", "text": format!("porthole: {refusal}") })];
        let result = json!({ "content": content, "isError": true, "resultType": "complete" });
        return json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
    };
    batch
        .iter()
        .filter(|it| it.get("method").is_some())
        .filter_map(|it| Some(error(it.get("id")?, refusal)))
        .collect()
}

impl Awaited {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives what the client is to get, if the server must not get this.
    pub async fn screen(
        &mut self,
        scene: &Scene,
        request: &Value,
    ) -> Result<Option<Value>, Refusal> {
        let calls = messages(request).iter().filter_map(|it| call_in(it).transpose());
        for call in calls.collect::<Result<Vec<_>, _>>()? {
            let (id, tool) = (call.id.clone().unwrap_or_default(), call.tool.clone());
            if let Err(refusal) = calls::decide(scene, Stage::Server, call).await {
                return Ok(Some(denial(request, &refusal)));
            }
            if scene.policy().tools.schema_of(&tool).is_some() && self.0.len() < AWAITED_LIMIT {
                self.0.insert(id, tool);
            }
        }
        Ok(None)
    }

    pub fn hear(&mut self, scene: &Scene, answer: &Value) {
        for message in messages(answer).iter().filter(|it| it.get("method").is_none()) {
            let (tool, result) = (self.0.remove(&message["id"].to_string()), &message["result"]);
            let is_final = result["resultType"].as_str().is_none_or(|it| it == "complete");
            let Some(tool) =
                tool.filter(|_| result.is_object() && result["isError"] != true && is_final)
            else {
                continue;
            };
            let texts = messages(&result["content"]).iter().filter_map(|it| it["text"].as_str());
            let of_text = || parse_json(String::from_iter(texts).as_bytes()).ok();
            calls::check_result(
                scene,
                &tool,
                result.get("structuredContent").cloned().or_else(of_text).as_ref(),
            );
        }
    }
}
