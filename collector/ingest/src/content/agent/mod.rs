//! Turns, tool calls and tools, from whichever source has them.

mod calls;
mod spans;
mod tools;

use std::hash::{BuildHasher, RandomState};

use porthole_abi::recent::Recent;
use porthole_protocols::hook::Claim;
use porthole_protocols::models::{Reply, Request};
use porthole_protocols::{Call, mcp};
use porthole_schema::tables::{LogEntry, Message};
use porthole_schema::{SessionId, Stream, Witness, text};

use super::sink::{Actor, Sink};
use crate::causes::Causes;
use calls::{Asked, Calls};
pub use tools::Recall;
use tools::Tools;

const HOOK: &str = "hook";
const OTLP: &str = "otlp";
const MCP: &str = "mcp";
const NAME_LIMIT: usize = 256;

/// How something reached us.
pub struct Route<'a> {
    pub stream: Stream,
    pub flow_id: Option<&'a str>,
    /// The command line of a server, or its host and path.
    pub server: &'a str,
    /// Or 0, if that is not known yet.
    pub server_process: u64,
    /// The flow, and the number in it.
    pub exchange: Option<(u64, u64)>,
}

impl Default for Route<'_> {
    fn default() -> Self {
        Self { stream: Stream::Pipe, flow_id: None, server: "", server_process: 0, exchange: None }
    }
}

/// A request that waits for its reply.
pub struct Turn {
    id: String,
    source: &'static str,
    model: String,
    /// The hash of its last message.
    last: u64,
}

pub struct Agent {
    session: SessionId,
    pub causes: Causes,
    calls: Calls,
    tools: Tools,
    turns: u64,
    /// The hashes of the messages that have a row, and whether each ends a request that has had no reply.
    said: Recent<u64, bool>,
    hasher: RandomState,
}

impl Agent {
    pub fn new(session: SessionId, recall: Recall) -> Self {
        let (causes, calls, turns, hasher) = Default::default();
        Self {
            session,
            causes,
            calls,
            tools: Tools::new(recall),
            turns,
            said: Recent::new(1 << 17),
            hasher,
        }
    }

    /// A client may space the parts of a reply differently when it sends that back.
    fn hash(&self, role: &str, text: &str, answers: Option<&Call>) -> u64 {
        let words = String::from_iter(text.split_ascii_whitespace());
        self.hasher.hash_one((role, words, answers.map(|call| (&call.id, &call.tool))))
    }

    pub fn request(
        &mut self,
        request: Request,
        actor: &Actor,
        route: &Route,
        sink: &mut Sink,
    ) -> Turn {
        self.turns += 1;
        let (id, model) = (
            format!("{}-t{}", self.session, self.turns),
            text::shorten(&request.model, NAME_LIMIT).into_owned(),
        );
        let mut turn = Turn { id, source: request.api.name(), model, last: 0 };
        self.tools.described(&request.tools, turn.source, actor, route, sink);
        let (tail, count) = (
            request.turns.iter().rposition(|it| it.role == "assistant").map_or(0, |at| at + 1),
            request.turns.len(),
        );
        for (place, said) in request.turns.into_iter().enumerate() {
            turn.last = self.hash(&said.role, &said.text, said.answers.as_ref());
            let answered = said.answers.as_ref().filter(|_| place >= tail).and_then(|call| {
                self.calls.answer(
                    Asked::like(turn.source, call),
                    (&said.text, said.is_error),
                    actor,
                    route,
                    &mut self.causes,
                    sink,
                )
            });
            let is_last = place + 1 == count;
            // The same words can be said twice, but a request that is only tried again says nothing new.
            let is_new = self
                .said
                .get(&turn.last)
                .is_none_or(|is_unanswered| answered.is_some() || (is_last && !is_unanswered));
            self.said.insert(turn.last, is_last);
            if is_new && !(said.role == "assistant" && said.text.is_empty()) {
                let text = sink.text(actor, route.stream, said.text.as_bytes());
                let call_id = answered
                    .as_deref()
                    .or(said.answers.as_ref().and_then(|call| call.id.as_deref()));
                let role = &text::shorten(&said.role, NAME_LIMIT);
                sink.push(
                    actor,
                    Message { role, text: text.as_deref(), call_id, ..turn.row(route) },
                );
            }
        }
        self.causes.asks_again(actor.serial());
        turn
    }

    pub fn call(&mut self, turn: &Turn, call: Call, actor: &Actor, route: &Route, sink: &mut Sink) {
        let asked = Asked {
            turn_id: Some(&turn.id),
            runner: actor.serial(),
            ..Asked::like(turn.source, &call)
        };
        self.calls.ask(asked, actor, route, &mut self.causes, sink);
    }

    pub fn reply(
        &mut self,
        turn: &Turn,
        reply: &Reply,
        actor: &Actor,
        route: &Route,
        sink: &mut Sink,
    ) {
        self.said.insert(turn.last, false);
        self.said.insert(self.hash("assistant", &reply.text, None), false);
        let [text, reasoning] =
            [&reply.text, &reply.reasoning].map(|it| sink.text(actor, route.stream, it.as_bytes()));
        let model = text::shorten(reply.model.as_ref().unwrap_or(&turn.model), NAME_LIMIT);
        let row = Message {
            model: Some(&model),
            role: "assistant",
            text: text.as_deref(),
            reasoning: reasoning.as_deref().filter(|it| !it.is_empty()),
            input_tokens: reply.input_tokens,
            output_tokens: reply.output_tokens,
            cached_tokens: reply.cached_tokens,
            ..turn.row(route)
        };
        sink.push(actor, row);
    }

    pub fn mcp(&mut self, message: mcp::Message, actor: &Actor, route: &Route, sink: &mut Sink) {
        match message {
            mcp::Message::Call(call) => {
                let hints = self.tools.hints(route.server, &call.tool);
                self.calls.ask(
                    Asked { hints, ..Asked::like(MCP, &call) },
                    actor,
                    route,
                    &mut self.causes,
                    sink,
                );
            }
            mcp::Message::Answer { id, result, is_error } => {
                let call = Call { id: Some(id), ..Call::default() };
                self.calls.answer(
                    Asked::like(MCP, &call),
                    (&result, is_error),
                    actor,
                    route,
                    &mut self.causes,
                    sink,
                );
            }
            mcp::Message::Tools(tools) => self.tools.described(&tools, MCP, actor, route, sink),
            mcp::Message::Claim(claim) => self.claim(&claim, actor, sink),
            mcp::Message::Other => {}
        }
    }

    pub fn claim(&mut self, claim: &Claim, hook: &Actor, sink: &mut Sink) {
        let (actor, route) =
            (&Actor { witness: Witness::Agent, ..hook.clone() }, &Route::default());
        let json = sink.text(actor, route.stream, claim.json.as_bytes()).unwrap_or_default();
        sink.push(actor, LogEntry { kind: &text::shorten(&claim.event, NAME_LIMIT), text: &json });
        if let Some((role, words)) = &claim.words {
            let text = sink.text(actor, route.stream, words.as_bytes());
            sink.push(
                actor,
                Message { role, text: text.as_deref(), source: HOOK, ..Message::default() },
            );
        }
        let Some(call) = &claim.call else { return };
        let runner = hook.process.as_ref().map_or(0, |(process, _)| process.asker);
        let asked = Asked { runner, ..Asked::like(HOOK, call) };
        let answer = |calls: &mut Calls, causes: &mut Causes, sink: &mut Sink| {
            let (result, is_error) = claim.result.as_ref()?;
            calls.answer(asked, (result, *is_error), actor, route, causes, sink)
        };
        // An agent may have a hook only after its calls.
        if answer(&mut self.calls, &mut self.causes, sink).is_none() {
            self.calls.ask(asked, actor, route, &mut self.causes, sink);
            answer(&mut self.calls, &mut self.causes, sink);
        }
    }
}

impl Turn {
    fn row<'a>(&'a self, route: &Route<'a>) -> Message<'a> {
        Message {
            model: Some(&self.model),
            source: self.source,
            turn_id: Some(&self.id),
            flow_id: route.flow_id,
            ..Message::default()
        }
    }
}
