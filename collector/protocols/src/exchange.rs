//! What one HTTP exchange says, if it is with a model or a tool server.

use std::num::NonZeroUsize;

use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use crate::http::Head;
use crate::models::{Api, Reply, Request};
use crate::{Call, Fault, MESSAGE_LIMIT, Side, json, mcp};

#[derive(Debug, PartialEq)]
pub enum Said {
    Request(Request),
    /// As soon as it is whole, since an agent may run it before the reply ends.
    Call(Call),
    Reply(Reply),
    Mcp(Side, mcp::Message),
    Fault(Fault),
}

#[derive(Default)]
enum Body {
    #[default]
    Ignored,
    Json(Vec<u8>),
    Events(SseDecoder),
}

pub struct Exchange {
    path: String,
    api: Option<Api>,
    /// By [`Side`].
    bodies: [Body; 2],
    is_rpc: bool,
    /// From a model's request until its answer ends, with how many calls have been told and how many bytes heard.
    reply: Option<(Reply, usize, usize)>,
}

impl Exchange {
    pub fn new(request: &Head) -> Self {
        let path =
            String::from_utf8_lossy(request.path.as_deref().unwrap_or_default()).into_owned();
        let body = if request.method.as_deref() == Some("POST") {
            Body::Json(Vec::new())
        } else {
            Body::Ignored
        };
        Self {
            api: Api::at(&path),
            path,
            bodies: [body, Body::Ignored],
            is_rpc: false,
            reply: None,
        }
    }

    pub fn answer(&mut self, response: &Head) {
        self.reply.take_if(|_| !matches!(response.status, Some(200..300)));
        self.bodies[Side::Server as usize] =
            match response.says("content-type", "text/event-stream") {
                true => Body::Events(SseDecoder::with_limit(
                    NonZeroUsize::new(MESSAGE_LIMIT).expect("it is not 0"),
                )),
                false if self.is_rpc || self.awaits_reply() => Body::Json(Vec::new()),
                false => Body::Ignored,
            };
    }

    /// Whether what the server sends is the pieces of a model's answer.
    pub fn awaits_reply(&self) -> bool {
        self.reply.is_some()
    }

    pub fn body(&mut self, side: Side, mut bytes: &[u8], said: &mut Vec<Said>) {
        let mut events = Vec::new();
        match &mut self.bodies[side as usize] {
            Body::Ignored => {}
            Body::Json(text) => {
                text.extend(bytes);
                if text.len() > MESSAGE_LIMIT || !may_be_json(text) {
                    said.extend(
                        (text.len() > MESSAGE_LIMIT).then_some(Said::Fault(Fault::LongMessage)),
                    );
                    self.bodies[side as usize] = Body::Ignored;
                }
            }
            Body::Events(decoder) => events.extend(std::iter::from_fn(|| decoder.next(&mut bytes))),
        }
        for event in events {
            match event {
                Ok(SseEvent::Message(event)) if event.data == "[DONE]" => self.end_reply(said),
                Ok(SseEvent::Message(event)) => self.message(side, event.data.as_bytes(), said),
                Ok(SseEvent::Retry(_)) => {}
                Err(_) => said.push(Said::Fault(Fault::LongMessage)),
            }
        }
    }

    /// One whole text: a body, an event or a WebSocket message.
    pub fn message(&mut self, side: Side, text: &[u8], said: &mut Vec<Said>) {
        let is_for_model =
            if side == Side::Client { self.api.is_some() } else { self.awaits_reply() };
        if text.is_empty()
            || !may_be_json(text)
            || !(is_for_model || memchr::memmem::find(text, b"\"jsonrpc\"").is_some())
        {
            return;
        }
        let value = match json::parse(text) {
            Ok(value) => value,
            Err(fault) => return said.push(Said::Fault(fault)),
        };
        if let Some(messages) = mcp::Message::all_in(&value) {
            self.is_rpc = true;
            said.extend(messages.into_iter().map(|message| Said::Mcp(side, message)));
        } else if side == Side::Server {
            self.hear(&value, text.len(), said);
        } else if let Some(request) = self.api.and_then(|api| api.request(&self.path, &value)) {
            self.end_reply(said);
            self.reply = Some(Default::default());
            said.push(Said::Request(request));
        }
    }

    fn hear(&mut self, events: &Value, length: usize, said: &mut Vec<Said>) {
        let (Some(api), Some((reply, told, heard))) = (self.api, &mut self.reply) else { return };
        json::items(events).iter().for_each(|event| api.hear(event, reply));
        said.extend(
            reply.calls[std::mem::replace(told, reply.calls.len())..]
                .iter()
                .cloned()
                .map(Said::Call),
        );
        *heard += length;
        said.extend((*heard > MESSAGE_LIMIT).then_some(Said::Fault(Fault::LongMessage)));
        if reply.has_ended || *heard > MESSAGE_LIMIT {
            self.end_reply(said);
        }
    }

    fn end_reply(&mut self, said: &mut Vec<Said>) {
        if let Some((mut reply, told, 1..)) = self.reply.take() {
            reply.finish_calls();
            said.extend(reply.calls[told..].iter().cloned().map(Said::Call));
            said.push(Said::Reply(reply));
        }
    }

    pub fn end(&mut self, side: Side, is_whole: bool, said: &mut Vec<Said>) {
        // A client hangs up on a stream of events whenever it has heard enough.
        let body = std::mem::take(&mut self.bodies[side as usize]);
        let is_enough = matches!(body, Body::Events(_)) && !self.awaits_reply();
        match body {
            Body::Json(text) if is_whole => self.message(side, &text, said),
            _ if is_whole || is_enough => {}
            _ => said.push(Said::Fault(Fault::CutShort)),
        }
        if side == Side::Server {
            self.end_reply(said);
        }
    }

    pub fn bytes_held(&self) -> usize {
        let of_body = |body: &Body| if let Body::Json(text) = body { text.len() } else { 0 };
        self.path.len()
            + self.bodies.iter().map(of_body).sum::<usize>()
            + self.reply.as_ref().map_or(0, |it| it.2)
    }
}

fn may_be_json(text: &[u8]) -> bool {
    matches!(text.iter().take(64).find(|it| !it.is_ascii_whitespace()), None | Some(b'{' | b'['))
}
