//! An agent framework's spans, as turns and tool calls.

use std::collections::HashMap;
use std::hash::BuildHasher;

use porthole_protocols::Call;
use porthole_protocols::genai::{Deed, Span};
use porthole_protocols::models::{Reply, Turn as Said};
use porthole_schema::tables::{LogEntry, Message};
use porthole_schema::{Witness, text};

use super::calls::Asked;
use super::{Agent, NAME_LIMIT, OTLP, Route, Turn};
use crate::content::sink::{Actor, Sink};

impl Agent {
    pub fn span(&mut self, span: &Span, sink: &mut Sink) {
        let [start, end] =
            &[span.start, span.end].map(|ts| Actor { ts, witness: Witness::Agent, process: None });
        let (route, deed) = (&Route::default(), span.deed());
        let json = span.json(&deed);
        match deed {
            Deed::Tool { call, result } => {
                let (asked, result) =
                    (Asked::like(OTLP, &call), (result.as_str(), span.error.is_some()));
                self.calls.amend(asked, start, route, sink);
                if self.calls.answer(asked, result, end, route, &mut self.causes, sink).is_none() {
                    self.said.insert(self.run_already(&call), true);
                    self.calls.ask(asked, start, route, &mut self.causes, sink);
                    self.calls.answer(asked, result, end, route, &mut self.causes, sink);
                }
            }
            Deed::Talk { model, turns, reply } => {
                self.talk(&model.unwrap_or_default(), &turns, reply, [start, end], sink)
            }
            Deed::Other => {}
        }
        let text = sink.text(start, route.stream, json.as_bytes()).unwrap_or_default();
        sink.push(start, LogEntry { kind: "span", text: &text });
    }

    /// A key for `said`. While a model's answer streams, a tool can end before the span that asks for it.
    fn run_already(&self, call: &Call) -> u64 {
        self.hash("run", if call.id.is_some() { "" } else { &call.arguments }, Some(call))
    }

    /// Each span has the whole history, so a message is known by its words and by how often the history has had them.
    fn talk(
        &mut self,
        model: &str,
        turns: &[Said],
        reply: Option<Reply>,
        [start, end]: [&Actor; 2],
        sink: &mut Sink,
    ) {
        self.turns += 1;
        let (id, model) = (
            format!("{}-t{}", self.session, self.turns),
            text::shorten(model, NAME_LIMIT).into_owned(),
        );
        let (turn, route, mut times) = (
            Turn { id, source: OTLP, model, last: 0 },
            &Route::default(),
            HashMap::<u64, u64>::new(),
        );
        let mut is_new = |agent: &mut Self, hash: u64| {
            let key = agent
                .hasher
                .hash_one((hash, times.entry(hash).and_modify(|it| *it += 1).or_default()));
            let is_new = agent.said.get(&key).is_none();
            agent.said.insert(key, false);
            is_new
        };
        for (place, said) in (1..).zip(turns) {
            let (hash, is_last) =
                (self.hash(&said.role, &said.text, said.answers.as_ref()), place == turns.len());
            // Some frameworks send no history, and a person can say the same twice.
            if !(is_new(self, hash) || (is_last && reply.is_some() && said.role == "user"))
                || said.text.is_empty()
            {
                continue;
            }
            let answer = |call| {
                self.calls.answer(
                    Asked::like(OTLP, call),
                    (&said.text, false),
                    start,
                    route,
                    &mut self.causes,
                    sink,
                )
            };
            let answered = said.answers.as_ref().and_then(answer);
            let call_id =
                answered.as_deref().or(said.answers.as_ref().and_then(|it| it.id.as_deref()));
            let actor = if is_last && said.role == "assistant" { end } else { start };
            let (role, text) = (
                &text::shorten(&said.role, NAME_LIMIT),
                sink.text(actor, route.stream, said.text.as_bytes()),
            );
            sink.push(actor, Message { role, text: text.as_deref(), call_id, ..turn.row(route) });
        }
        let Some(mut reply) = reply else { return };
        let hash = self.hash("assistant", &reply.text, None);
        is_new(self, hash);
        let calls = std::mem::take(&mut reply.calls);
        self.reply(&turn, &reply, end, route, sink);
        for call in calls {
            if self.said.remove(&self.run_already(&call)).is_none() {
                self.call(&turn, call, end, route, sink);
            }
        }
    }
}
