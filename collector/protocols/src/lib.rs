//! Reads HTTP, model APIs and MCP out of byte streams. Nothing here trusts what it is given.

mod exchange;
pub mod genai;
pub mod hook;
pub mod http;
mod json;
pub mod mcp;
pub mod models;
#[cfg(test)]
mod tests;

pub use exchange::{Exchange, Said};
pub use json::{parse as parse_json, parse_strictly};

/// Of one JSON text, or one WebSocket message.
pub const MESSAGE_LIMIT: usize = 32 << 20;

/// Who sent something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Client,
    Server,
}

/// Why some bytes could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Fault {
    #[error("an HTTP message is malformed")]
    Http,
    #[error("an HTTP head is past 256 KiB")]
    LongHead,
    #[error("an HTTP message stops short")]
    CutShort,
    #[error("more than 1,024 HTTP exchanges are open on one connection")]
    ManyExchanges,
    #[error("a body is in an unknown encoding, or is not in the one that it names")]
    Encoding,
    #[error("a body expands to more than 1,100 times its size")]
    Bomb,
    #[error("a WebSocket frame is malformed")]
    WebSocket,
    #[error("a message is past 32 MiB")]
    LongMessage,
    #[error(
        "a message is not JSON, or is nested past 128 levels, or has more than a million values"
    )]
    Json,
    #[error("a JSON object has a key twice")]
    RepeatedKey,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// Gemini and some hooks give none.
    pub id: Option<String>,
    pub tool: String,
    /// JSON, unless the tool takes plain text.
    pub arguments: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: String,
    pub is_read_only: Option<bool>,
    pub is_open_world: Option<bool>,
}
