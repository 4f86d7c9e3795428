//! One call can be seen in a model's reply, by a hook and at an MCP server. It gets one id.

use std::collections::VecDeque;
use std::sync::Arc;

use porthole_abi::recent::Recent;
use porthole_protocols::Call;
use porthole_schema::{tables, text};
use serde_json::Value;

use super::{HOOK, MCP, NAME_LIMIT, OTLP, Route};
use crate::causes::{Causes, Hints, Work};
use crate::content::sink::{Actor, Sink};

const REMEMBERED: usize = 1024;
const ARGUMENTS_PARSED: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub source: &'static str,
    pub call: &'a Call,
    pub turn_id: Option<&'a str>,
    /// The process that is to run it, or 0.
    pub runner: u64,
    pub hints: Hints,
}

impl<'a> Asked<'a> {
    pub fn like(source: &'static str, call: &'a Call) -> Self {
        Self { source, call, turn_id: None, runner: 0, hints: Hints::default() }
    }

    fn given_id(&self) -> Option<String> {
        self.call.id.as_deref().map(|id| text::shorten(id, NAME_LIMIT).into_owned())
    }

    fn arguments(&self) -> Value {
        let text = &self.call.arguments;
        let parsed = (text.len() <= ARGUMENTS_PARSED)
            .then(|| serde_json::from_str::<Value>(if text.is_empty() { "{}" } else { text }).ok());
        let mut arguments = parsed.flatten().unwrap_or_else(|| text.as_str().into());
        arguments.sort_all_objects();
        arguments
    }
}

/// What one source has said of a call, while its result is still to come.
struct Awaited {
    call_id: Arc<str>,
    source: &'static str,
    given_id: Option<String>,
    tool: String,
    arguments: blake3::Hash,
    turn_id: Option<String>,
    /// For MCP, whose ids are each client's own: the process at our end, and the exchange.
    scope: (u64, Option<(u64, u64)>),
}

pub struct Calls {
    awaited: VecDeque<Awaited>,
    /// How often each id has been given.
    given: Recent<String, u64>,
}

impl Default for Calls {
    fn default() -> Self {
        Self { awaited: VecDeque::new(), given: Recent::new(1 << 16) }
    }
}

fn digest(arguments: &Value) -> blake3::Hash {
    blake3::hash(arguments.to_string().as_bytes())
}

/// An agent puts a server's name before those of its tools.
fn is_same_tool(a: &str, b: &str) -> bool {
    a.ends_with(b) || b.ends_with(a)
}

impl Calls {
    pub fn ask(
        &mut self,
        asked: Asked,
        actor: &Actor,
        route: &Route,
        causes: &mut Causes,
        sink: &mut Sink,
    ) {
        let (arguments, given_id, source) = (asked.arguments(), asked.given_id(), asked.source);
        let (digest, tool) =
            (digest(&arguments), text::shorten(&asked.call.tool, NAME_LIMIT).into_owned());
        let is_untold = |it: &&Awaited| {
            asked.turn_id.is_none()
                && causes.is_open(&it.call_id)
                && !self
                    .awaited
                    .iter()
                    .any(|other| other.source == source && other.call_id == it.call_id)
        };
        let by_id = self
            .awaited
            .iter()
            .filter(|it| {
                source != MCP && it.source != MCP && given_id.is_some() && it.given_id == given_id
            })
            .find(is_untold);
        let by_arguments = self
            .awaited
            .iter()
            .filter(|it| it.arguments == digest && is_same_tool(&it.tool, &tool))
            .find(is_untold);
        let (call_id, turn_id, link) =
            match by_id.map(|it| (it, "id")).or(by_arguments.map(|it| (it, "arguments"))) {
                Some((same, link)) => (same.call_id.clone(), same.turn_id.clone(), link),
                None => {
                    let made = || {
                        if source == HOOK {
                            format!("hook-{:.12}", digest.to_hex())
                        } else {
                            source.to_owned()
                        }
                    };
                    let has_own_id = source == HOOK || (given_id.is_some() && source != MCP);
                    let id = self.unique(
                        given_id.clone().filter(|_| source != MCP).unwrap_or_else(made),
                        has_own_id,
                    );
                    (id, asked.turn_id.map(str::to_owned), "reply")
                }
            };
        let text = sink.text(actor, route.stream, asked.call.arguments.as_bytes());
        let row = tables::Call {
            event: "call",
            call_id: &call_id,
            tool: &tool,
            text: text.as_deref(),
            is_error: false,
            source,
            server: Some(route.server).filter(|_| source == MCP),
            turn_id: turn_id.as_deref(),
            turn_link: turn_id.as_ref().map(|_| link),
        };
        sink.push(actor, row);
        let server =
            (source == MCP).then_some((route.server_process, route.exchange.map(|it| it.0)));
        causes.open(
            &call_id,
            Work {
                tool: &tool,
                arguments: &arguments,
                hints: asked.hints,
                runner: asked.runner,
                server,
            },
        );
        if self.awaited.len() == REMEMBERED {
            self.awaited.pop_front();
        }
        let scope = (actor.serial(), route.exchange);
        self.awaited.push_back(Awaited {
            call_id,
            source,
            given_id,
            tool,
            arguments: digest,
            turn_id,
            scope,
        });
    }

    /// Adds a row if an awaited call was run with other arguments than it was asked for with.
    pub fn amend(&self, run: Asked, actor: &Actor, route: &Route, sink: &mut Sink) {
        let (given_id, digest) = (run.given_id(), digest(&run.arguments()));
        let same = self
            .awaited
            .iter()
            .find(|it| it.source == run.source && given_id.is_some() && it.given_id == given_id);
        if let Some(Awaited { call_id, source, .. }) =
            same.filter(|it| it.arguments != digest && !run.call.arguments.is_empty())
        {
            let (tool, text) = (
                &text::shorten(&run.call.tool, NAME_LIMIT),
                sink.text(actor, route.stream, run.call.arguments.as_bytes()),
            );
            sink.push(
                actor,
                tables::Call {
                    event: "call",
                    call_id,
                    tool,
                    text: text.as_deref(),
                    source,
                    ..Default::default()
                },
            );
        }
    }

    fn unique(&mut self, id: String, may_stand_alone: bool) -> Arc<str> {
        let times = self.given.get(&id).map_or(1, |times| times + 1);
        self.given.insert(id.clone(), times);
        if times == 1 && may_stand_alone { id } else { format!("{id}-{times}") }.into()
    }

    /// Gives the call's id, if this source's result was awaited.
    pub fn answer(
        &mut self,
        asked: Asked,
        (result, is_error): (&str, bool),
        actor: &Actor,
        route: &Route,
        causes: &mut Causes,
        sink: &mut Sink,
    ) -> Option<Arc<str>> {
        let has_arguments =
            asked.source == HOOK || (asked.source == OTLP && !asked.call.arguments.is_empty());
        let (given_id, digest) =
            (asked.given_id(), has_arguments.then(|| digest(&asked.arguments())));
        let fits = |it: &Awaited| {
            it.source == asked.source
                && match (&it.given_id, &given_id) {
                    (Some(own), Some(given)) => {
                        own == given && (it.source != MCP || it.scope.0 == actor.serial())
                    }
                    _ => {
                        it.tool == asked.call.tool
                            && digest.is_none_or(|digest| digest == it.arguments)
                    }
                }
        };
        let in_exchange =
            self.awaited.iter().position(|it| fits(it) && it.scope.1 == route.exchange);
        let place = in_exchange.or_else(|| self.awaited.iter().position(fits))?;
        let Awaited { call_id, source, tool, .. } = self.awaited.remove(place)?;
        causes.close(&call_id);
        let text = sink.text(actor, route.stream, result.as_bytes());
        let row = tables::Call {
            event: "result",
            call_id: &call_id,
            tool: &tool,
            text: text.as_deref(),
            is_error,
            source,
            ..Default::default()
        };
        sink.push(actor, row);
        Some(call_id)
    }
}
