//! Spends a session's budget for the model.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lanes::Place;
use super::report::Report;
use crate::{Hit, Inspector, Model, ModelError, ModelFiles, Question};

/// Of each queue.
const WAITING_BYTES: usize = 16 << 20;
/// What comes in may take only this share of the budget, so that some is left for what goes out later.
const INBOUND_SHARE: f64 = 0.25;

pub struct Thinker {
    /// Its files, until they are needed.
    files: Option<ModelFiles>,
    model: Option<Arc<Model>>,
    budget: Duration,
    /// Outbound, then inbound.
    queues: [Queue; 2],
}

#[derive(Default)]
struct Queue {
    questions: VecDeque<(Place, Question)>,
    bytes: usize,
    spent: Duration,
    /// The bytes that there was no room or time for.
    unread: usize,
}

impl Thinker {
    pub fn new(model: Option<Arc<Model>>, files: ModelFiles, budget: Duration) -> Self {
        Self { files: model.is_none().then_some(files), model, budget, queues: Default::default() }
    }

    pub fn load(&mut self, report: &mut Report) {
        match self.files.take() {
            Some(files) if files.are_there() => {
                self.model = Model::load(&files).inspect_err(|why| without_model(why, report)).ok()
            }
            Some(_) => {
                without_model(&"there is no model, which `porthole model fetch` gets", report)
            }
            None => {}
        }
    }

    fn has_time(&self, is_outbound: bool) -> bool {
        let [outbound, inbound] = self.queues.each_ref().map(|it| it.spent);
        outbound + inbound < self.budget
            && (is_outbound || inbound < self.budget.mul_f64(INBOUND_SHARE))
    }

    pub fn ask(&mut self, place: Place, question: Question, report: &mut Report) {
        self.load(report);
        let has_time = self.has_time(place.is_outbound);
        let queue = &mut self.queues[usize::from(!place.is_outbound)];
        if self.model.is_some() && has_time && queue.bytes < WAITING_BYTES {
            queue.bytes += question.bytes();
            queue.questions.push_back((place, question));
        } else if self.model.is_some() {
            if queue.unread == 0 {
                report.gap_once("the model cannot read all of this session's text; `model_time` in the policy's [content] is its budget");
            }
            queue.unread += question.bytes();
        }
    }

    /// `None` if there is nothing to do, or no time left for it.
    pub fn work(
        &mut self,
        inspector: &mut Inspector,
        only_outbound: bool,
        report: &mut Report,
    ) -> Option<(Option<Place>, Vec<Hit>)> {
        let (model, start) = (self.model.as_ref().filter(|_| self.has_time(true))?, Instant::now());
        let next = self.queues[0].questions.front();
        // While the session runs, the protected text is studied before it is needed.
        let must_study = !inspector.protected().is_studied()
            && next.map_or(!only_outbound, |it| it.1.is_of_protected());
        let is_outbound = must_study || next.is_some();
        if !is_outbound && (only_outbound || !self.has_time(false)) {
            return None;
        }
        let queue = &mut self.queues[usize::from(!is_outbound)];
        let done: Result<_, ModelError> = match must_study {
            true => inspector.study(model).map(|_| (None, Vec::new())),
            false => {
                let (place, question) = queue.questions.pop_front()?;
                queue.bytes -= question.bytes();
                inspector.answer(question, model).map(|hits| (Some(place), hits))
            }
        };
        queue.spent += start.elapsed();
        done.inspect_err(|why| {
            self.model = None;
            without_model(why, report);
        })
        .ok()
    }

    pub fn give_up(&mut self, why: &str, report: &mut Report) {
        for (is_outbound, way) in [(true, "went out"), (false, "came in")] {
            let why = if self.has_time(is_outbound) { why } else { "its budget ran out" };
            let queue = std::mem::take(&mut self.queues[usize::from(!is_outbound)]);
            if let unread @ 1.. = queue.bytes + queue.unread {
                report.gap(
                    "unwatched",
                    &format!("the model did not read some bytes of text that {way}: {why}"),
                    Some(unread as i64),
                );
            }
            self.queues[usize::from(!is_outbound)].spent = queue.spent;
        }
    }
}

fn without_model(why: &dyn std::fmt::Display, report: &mut Report) {
    report.gap_once(&format!(
        "text is read by its words alone, so paraphrases, topics and some injections pass: {why}"
    ));
}
