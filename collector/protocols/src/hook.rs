//! What a coding agent tells its hooks. Claude Code, Codex, Gemini CLI, Cursor and Copilot differ
//! mostly in their names for things.

use serde_json::{Value, json};

use crate::json::{any, text, text_if_any};
use crate::{Call, Fault};

#[derive(Debug, PartialEq)]
pub struct Claim {
    pub event: String,
    /// The agent's own id for its session.
    pub session: Option<String>,
    /// A role, and what it said.
    pub words: Option<(&'static str, String)>,
    pub call: Option<Call>,
    /// With whether it is an error.
    pub result: Option<(String, bool)>,
    pub json: String,
}

impl Claim {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        Some(crate::json::parse(bytes)?)
            .filter(Value::is_object)
            .map(|it| Self::of(&it))
            .ok_or(Fault::Json)
    }

    pub(crate) fn of(claim: &Value) -> Self {
        let event = text_if_any(any(claim, &["hook_event_name", "hookEventName"]))
            .unwrap_or_else(|| "hook".to_owned());
        let id = text_if_any(any(claim, &["tool_use_id", "tool_call_id"]));
        let call = match (text_if_any(any(claim, &["tool_name", "toolName"])), &claim["command"]) {
            (Some(tool), _) => {
                Some(Call { id, tool, arguments: text(any(claim, &["tool_input", "toolArgs"])) })
            }
            (None, Value::Null) => None,
            (None, command) => Some(Call {
                id,
                tool: "Shell".to_owned(),
                arguments: json!({ "command": command }).to_string(),
            }),
        };
        let answer = any(
            claim,
            &["tool_response", "tool_output", "toolResult", "result_json", "output", "error"],
        );
        let is_after = !answer.is_null()
            || ["post", "after"].iter().any(|it| event.to_ascii_lowercase().starts_with(it));
        let of_agent = text_if_any(any(claim, &["last_assistant_message", "prompt_response"]));
        Self {
            session: text_if_any(any(claim, &["session_id", "sessionId", "conversation_id"])),
            words: of_agent
                .map(|it| ("assistant", it))
                .or(text_if_any(&claim["prompt"]).map(|it| ("user", it))),
            result: (call.is_some() && is_after).then(|| (text(answer), !claim["error"].is_null())),
            call,
            event,
            json: claim.to_string(),
        }
    }
}
