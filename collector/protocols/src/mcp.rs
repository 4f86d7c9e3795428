//! The Model Context Protocol. Each message is read by itself, so no handshake is needed.

use serde_json::Value;

use crate::hook::Claim;
use crate::{Call, Fault, MESSAGE_LIMIT, Tool, json};

/// The notification in which `porthole hook` carries a claim.
const HOOK: &str = "porthole/hook";

#[derive(Debug, PartialEq)]
pub enum Message {
    Call(Call),
    Answer { id: String, result: String, is_error: bool },
    Tools(Vec<Tool>),
    Claim(Box<Claim>),
    Other,
}

impl Message {
    /// Those of one JSON value, or `None` if it is not JSON-RPC.
    pub(crate) fn all_in(value: &Value) -> Option<Vec<Self>> {
        let all = json::items(value);
        all.first()?.get("jsonrpc").map(|_| all.iter().map(Self::of).collect())
    }

    fn of(message: &Value) -> Self {
        let (id, parameters, result) =
            (message["id"].to_string(), &message["params"], &message["result"]);
        match (message["method"].as_str(), &result["tools"]) {
            (Some("tools/call"), _) => Self::Call(Call {
                id: Some(id),
                tool: json::text(&parameters["name"]),
                arguments: json::text_if_any(&parameters["arguments"])
                    .unwrap_or_else(|| "{}".to_owned()),
            }),
            (Some(HOOK), _) => Self::Claim(Claim::of(parameters).into()),
            (Some(_), _) => Self::Other,
            (None, Value::Array(tools)) => Self::Tools(tools.iter().map(json::tool).collect()),
            (None, _) if result.is_null() => Self::Answer {
                id,
                result: json::text(&message["error"]["message"]),
                is_error: true,
            },
            (None, _) => Self::Answer {
                id,
                result: match json::items(&result["content"]) {
                    [] => json::text(&result["structuredContent"]),
                    parts => json::words(parts),
                },
                is_error: result["isError"] == true,
            },
        }
    }
}

/// A stream that may have a JSON-RPC message on each line.
#[derive(Default)]
pub struct Lines {
    line: Vec<u8>,
    is_skipping: bool,
    /// Whether any line has been JSON-RPC.
    pub is_rpc: bool,
}

pub struct Line {
    pub bytes: Vec<u8>,
    pub messages: Result<Vec<Message>, Fault>,
}

impl Lines {
    /// The lines that end in `bytes`, and are JSON-RPC or should have been.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.is_skipping |= self.line.is_empty() && !matches!(piece[0], b'{' | b'[');
            if !self.is_skipping {
                self.line.extend(piece);
            }
            if self.line.len() > MESSAGE_LIMIT || (piece.ends_with(b"\n") && !self.is_skipping) {
                lines.extend(self.end_line());
                self.is_skipping = true;
            }
            self.is_skipping &= !piece.ends_with(b"\n");
        }
        lines
    }

    /// Some bytes are missing here.
    pub fn lose(&mut self) {
        self.line = Vec::new();
    }

    pub fn bytes_held(&self) -> usize {
        self.line.len()
    }

    fn end_line(&mut self) -> Option<Line> {
        let bytes = std::mem::take(&mut self.line);
        let may_be = self.is_rpc || memchr::memmem::find(&bytes, b"\"jsonrpc\"").is_some();
        let messages = may_be
            .then(|| json::parse(&bytes))?
            .map(|value| Message::all_in(&value))
            .transpose()?;
        self.is_rpc |= messages.is_ok();
        Some(Line { bytes, messages })
    }
}
