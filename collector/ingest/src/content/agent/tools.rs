//! Tools' descriptions, and whether an MCP server has changed one.

use std::collections::HashMap;

use porthole_abi::recent::Recent;
use porthole_protocols::Tool;
use porthole_schema::{tables, text};

use super::{MCP, NAME_LIMIT, Route};
use crate::causes::Hints;
use crate::content::sink::{Actor, Sink};

/// Gives the last digest of each MCP tool in earlier sessions, by `tool_id`. It is called at most once.
pub type Recall = Box<dyn FnOnce() -> HashMap<String, String> + Send>;

pub struct Tools {
    recall: Option<Recall>,
    earlier: HashMap<String, String>,
    /// By `tool_id`, with their digests.
    described: Recent<String, (String, Hints)>,
}

fn digest(parts: &[&str]) -> String {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part.as_bytes()).update(&[0xff]));
    hasher.finalize().to_hex()[..32].to_owned()
}

/// An argument's description reaches the model as the tool's own does.
fn descriptions(schema: &str) -> impl Iterator<Item = &str> {
    schema.split("\"description\":\"").skip(1).map(|rest| {
        let mut is_escaped = false;
        let is_end = |character| {
            let is_end = character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            is_end
        };
        rest.split(is_end).next().unwrap_or_default()
    })
}

impl Tools {
    pub fn new(recall: Recall) -> Self {
        Self { recall: Some(recall), earlier: HashMap::new(), described: Recent::new(1 << 13) }
    }

    pub fn hints(&mut self, server: &str, tool: &str) -> Hints {
        self.described.get(&digest(&[server, tool])).map(|it| it.1).unwrap_or_default()
    }

    pub fn described(
        &mut self,
        tools: &[Tool],
        source: &'static str,
        actor: &Actor,
        route: &Route,
        sink: &mut Sink,
    ) {
        let server = Some(route.server).filter(|_| source == MCP);
        self.earlier
            .extend(self.recall.take_if(|_| source == MCP).into_iter().flat_map(|recall| recall()));
        for tool in tools {
            let tool_id = digest(&[server.unwrap_or_default(), &tool.name]);
            let digest = digest(&Vec::from_iter(
                [tool.description.as_str()].into_iter().chain(descriptions(&tool.schema)),
            ));
            let before = self.described.remove(&tool_id).map(|it| it.0);
            if before.as_ref() != Some(&digest) {
                let [description, schema] = [&tool.description, &tool.schema]
                    .map(|it| sink.text(actor, route.stream, it.as_bytes()));
                let row = tables::Tool {
                    name: &text::shorten(&tool.name, NAME_LIMIT),
                    description: description.as_deref(),
                    schema: schema.as_deref(),
                    source,
                    server,
                    tool_id: &tool_id,
                    digest: &digest,
                    changed: server.is_some()
                        && before
                            .as_ref()
                            .or(self.earlier.get(&tool_id))
                            .is_some_and(|it| *it != digest),
                };
                sink.bytes += route.server.len();
                sink.push(actor, row);
            }
            self.described.insert(
                tool_id,
                (
                    digest,
                    Hints { is_read_only: tool.is_read_only, is_open_world: tool.is_open_world },
                ),
            );
        }
    }
}
