//! Decides on a tool call, wherever it was seen, and checks a tool's result.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use porthole_ingest::Ruled;
use porthole_policy::{Action, server_and_tool};
use porthole_protocols::{Call, parse_strictly};
use serde_json::Value;

use crate::Question;
use crate::refusal::Refusal;
use crate::scene::Scene;

const ASK_TIMEOUT: Duration = Duration::from_secs(120);
const APPROVALS_KEPT: usize = 256;
const APPROVAL_LASTS: Duration = Duration::from_secs(600);

/// In the order in which one call passes them.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Model,
    Hook,
    Server,
}

/// The calls that a person has allowed, each with the last stage that it has passed.
#[derive(Default)]
pub struct Approvals(Mutex<VecDeque<(blake3::Hash, Stage, Instant)>>);

impl Approvals {
    fn add(&self, call: blake3::Hash, stage: Stage) {
        let mut all = self.0.lock().expect("no holder panics");
        all.truncate(APPROVALS_KEPT);
        all.push_front((call, stage, Instant::now()));
    }

    /// An approval is good once at each later stage.
    fn advance(&self, call: blake3::Hash, stage: Stage) -> bool {
        let mut all = self.0.lock().expect("no holder panics");
        let same = all
            .iter_mut()
            .find(|it| it.0 == call && it.1 < stage && it.2.elapsed() < APPROVAL_LASTS);
        same.map(|it| it.1 = stage).is_some()
    }
}

/// A call's last row, which is written however the wait for it ends.
struct Outcome<'a> {
    scene: &'a Scene,
    row: Ruled,
    question: Option<u64>,
}

impl Drop for Outcome<'_> {
    fn drop(&mut self) {
        self.question
            .into_iter()
            .for_each(|id| self.scene.shared().settings.questions.withdraw(id));
        self.scene.rule(std::mem::take(&mut self.row));
    }
}

impl Outcome<'_> {
    /// Gives whether it is allowed, and why.
    async fn ask(&mut self, question: Question) -> (bool, String) {
        let (settings, reason) = (&self.scene.shared().settings, question.reason.clone());
        let Some((id, answer)) = settings.questions.ask(question) else {
            return (false, "too many calls wait for an answer".to_owned());
        };
        (self.question, self.row.question_id) = (Some(id), Some(id.to_string()));
        self.scene.rule(Ruled { verdict: "asked", reason: Some(reason), ..self.row.clone() });
        self.row.reason = Some("its caller left before anybody answered".to_owned());
        let patience = settings.policy.tools.ask_timeout.unwrap_or(ASK_TIMEOUT);
        match tokio::time::timeout(patience, answer).await {
            Err(_) => {
                (false, format!("nobody answered within {}", humantime::format_duration(patience)))
            }
            Ok(Err(_)) => (false, "the session ended before anybody answered".to_owned()),
            Ok(Ok(answer)) => {
                self.row.actor = Some(answer.actor);
                let said =
                    if answer.is_allowed { "a person approved it" } else { "a person refused it" };
                (
                    answer.is_allowed,
                    answer.reason.map_or_else(|| said.to_owned(), |why| format!("{said}: {why}")),
                )
            }
        }
    }
}

pub async fn decide(scene: &Scene, stage: Stage, call: Call) -> Result<(), Refusal> {
    let Call { tool, arguments: text, .. } = call;
    let parsed = parse_strictly(if text.trim().is_empty() { b"{}" } else { text.as_bytes() });
    let mut arguments = parsed.unwrap_or_else(|_| text.as_str().into());
    let servers = if stage == Stage::Server { &scene.servers[..] } else { &[] };
    let (action, reason) = match tool.is_empty() {
        true => (Action::Deny, "it has no name".to_owned()),
        false => scene.policy().tools.decide(&tool, servers, &arguments),
    };
    let (name, detail) = (Some(tool.clone()), Some(text.clone()));
    let row = Ruled { subject: "call", verdict: "denied", name, detail, ..Ruled::default() };
    let (mut outcome, approvals) =
        (Outcome { scene, row, question: None }, &scene.shared().approvals);
    let (is_allowed, reason) = match action {
        Action::Allow | Action::Deny => (action == Action::Allow, reason),
        Action::Ask => {
            arguments.sort_all_objects();
            let digest =
                blake3::hash(format!("{}\0{arguments}", server_and_tool(&tool).1).as_bytes());
            if approvals.advance(digest, stage) {
                (true, "a person has approved it already".to_owned())
            } else {
                let answer = outcome
                    .ask(Question { id: 0, tool: tool.clone(), arguments: text, reason })
                    .await;
                answer.0.then(|| approvals.add(digest, stage));
                answer
            }
        }
    };
    let denial = Refusal::denied(format!("the policy denies this call of `{tool:.200}`: {reason}"));
    (outcome.row.verdict, outcome.row.reason) =
        (if is_allowed { "allowed" } else { "denied" }, Some(reason));
    if is_allowed { Ok(()) } else { Err(Refusal { has_row: true, ..denial }) }
}

/// `None` stands for a result that is not JSON.
pub fn check_result(scene: &Scene, tool: &str, result: Option<&Value>) {
    let Some(schema) = scene.policy().tools.schema_of(tool) else { return };
    let (reason, detail) = schema.misfit(result).map(|it| (it.reason, it.detail)).unzip();
    let verdict = if reason.is_some() { "failed" } else { "passed" };
    scene.rule(Ruled {
        subject: "result",
        verdict,
        name: Some(tool.to_owned()),
        reason,
        detail,
        ..Ruled::default()
    });
}
