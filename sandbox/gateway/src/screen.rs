//! Reads the messages of one exchange or one WebSocket, for the calls and the results in them.

use std::collections::HashMap;

use porthole_protocols::models::{Api, Calls};
use porthole_protocols::{parse_json, parse_strictly};
use serde_json::Value;

use crate::body::starts_as_json;
use crate::calls::{self, Stage};
use crate::mcp::{self, Awaited};
use crate::refusal::Refusal;
use crate::scene::Scene;

pub struct Screen {
    scene: Scene,
    /// If the path is a model's.
    model: Option<(Api, Calls)>,
    awaited: Awaited,
}

impl Screen {
    /// `None` if the policy has nothing on tools.
    pub fn new(scene: &Scene, path: &str) -> Option<Self> {
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        // An answer that was made in the background is fetched by its id.
        let api =
            Api::at(&path).or_else(|| path.contains("/responses/resp").then_some(Api::Responses));
        let screen = || Self {
            scene: scene.clone(),
            model: api.map(|it| (it, Calls::new(it))),
            awaited: Awaited::default(),
        };
        (scene.policy().tools != Default::default()).then(screen)
    }

    /// Whether the server's messages must be read.
    pub fn is_listening(&self) -> bool {
        self.model.is_some() || !self.awaited.is_empty()
    }

    /// Gives what the client is to get, if the server must not get this. `is_json` is what its sender says.
    pub async fn request(&mut self, text: &[u8], is_json: bool) -> Result<Option<Value>, Refusal> {
        if starts_as_json(text) != Some(true) {
            return Ok(None);
        }
        let request = match parse_strictly(text) {
            Ok(request) => request,
            Err(_) if !is_json && !mcp::may_hide_a_call(text) => return Ok(None),
            Err(why) => {
                return Err(Refusal::malformed(format!("[tools] cannot decide on it: {why}")));
            }
        };
        self.check_results(&request);
        self.awaited.screen(&self.scene, &request).await
    }

    /// Those that a request gives a model for the first time.
    fn check_results(&self, request: &Value) {
        let api = self.model.as_ref().filter(|_| self.scene.policy().tools.checks_results());
        let Some(turns) = api.and_then(|it| it.0.request("", request)).map(|it| it.turns) else {
            return;
        };
        let tools: HashMap<_, _> = turns
            .iter()
            .flat_map(|it| &it.calls)
            .filter_map(|it| Some((it.id.as_ref()?, &it.tool)))
            .collect();
        for turn in
            turns.iter().rev().take_while(|it| it.role != "assistant").filter(|it| !it.is_error)
        {
            let Some(call) = &turn.answers else { continue };
            let tool = call.id.as_ref().and_then(|id| tools.get(id).copied()).unwrap_or(&call.tool);
            calls::check_result(&self.scene, tool, parse_json(turn.text.as_bytes()).ok().as_ref());
        }
    }

    /// Takes a whole answer, or an event of a stream.
    pub async fn answer(&mut self, text: &[u8]) -> Result<(), Refusal> {
        if !self.is_listening()
            || starts_as_json(text) != Some(true)
            || text.trim_ascii() == b"[DONE]"
        {
            return Ok(());
        }
        let answer = parse_json(text)
            .map_err(|why| Refusal::of_server(format!("the answer cannot be decided on: {why}")))?;
        self.awaited.hear(&self.scene, &answer);
        for call in self.model.as_mut().map(|it| it.1.hear(&answer)).unwrap_or_default() {
            calls::decide(&self.scene, Stage::Model, call).await?;
        }
        Ok(())
    }

    /// Whether the last events have part of a call, and so must wait.
    pub fn is_within_call(&self) -> bool {
        self.model.as_ref().is_some_and(|it| it.1.is_within_call())
    }

    pub async fn finish(&mut self) -> Result<(), Refusal> {
        for call in self.model.as_mut().map(|it| it.1.finish()).unwrap_or_default() {
            calls::decide(&self.scene, Stage::Model, call).await?;
        }
        Ok(())
    }
}
