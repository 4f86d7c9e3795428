//! Reads a session's committed rows, and makes its `sightings` of everything but secrets.

mod lanes;
mod report;
mod thinker;
mod trail;

use std::sync::Arc;
use std::time::Duration;

use porthole_detect::Keys;
use porthole_schema::{Rows, Stamped, Table};

use lanes::{Lanes, Text};
use report::Report;
use thinker::Thinker;
use trail::Trail;

use crate::{Hit, Inspector, Model, ModelFiles, Plain};

pub struct Reader {
    inspector: Inspector,
    lanes: Lanes,
    trail: Trail,
    thinker: Thinker,
    report: Report,
}

impl Reader {
    /// `model` is loaded already, or is loaded from `files` when it is needed. It works for at most `budget`.
    pub fn new(
        inspector: Inspector,
        model: Option<Arc<Model>>,
        files: ModelFiles,
        budget: Duration,
        keys: Arc<Keys>,
    ) -> Self {
        let mut report = Report::new(keys);
        inspector.protected().shortfall().iter().for_each(|why| report.gap("unwatched", why, None));
        let mut thinker = Thinker::new(model, files, budget);
        if inspector.needs_model() {
            thinker.load(&mut report);
        }
        Self {
            inspector: inspector.asking_once(),
            lanes: Lanes::default(),
            trail: Trail::default(),
            thinker,
            report,
        }
    }

    pub fn reads(table: &Table) -> bool {
        matches!(
            table.name,
            "io" | "messages" | "calls" | "tools" | "execs" | "files" | "connections" | "dns"
        )
    }

    /// Takes a commit's rows. It goes by their words alone, and leaves the rest to [`Self::think`].
    pub fn observe(&mut self, rows: &Stamped) {
        let texts = self.lanes.take(rows);
        if self.lanes.has_missed_output && self.inspector.needs_model() {
            self.report.gap_once("output whose text is not stored was not looked through for protected text or topics");
        }
        self.trail.observe(rows, &mut self.report);
        texts.into_iter().for_each(|text| self.read(&text));
    }

    /// Reads the streams that have paused, or all if the session `has_ended`.
    pub fn catch_up(&mut self, has_ended: bool) {
        self.lanes.due(has_ended).into_iter().for_each(|text| self.read(&text));
    }

    /// Does a little of the model's work, outbound text first. Says whether there was any.
    pub fn think(&mut self, only_outbound: bool) -> bool {
        let Some((place, hits)) =
            self.thinker.work(&mut self.inspector, only_outbound, &mut self.report)
        else {
            return false;
        };
        for (place, hit) in hits.into_iter().filter_map(|hit| Some((place.as_ref()?, hit))) {
            self.found(place, &hit);
        }
        true
    }

    /// Says what the model has left unread.
    pub fn give_up(&mut self, why: &str) {
        self.thinker.give_up(why, &mut self.report);
    }

    pub fn take_rows(&mut self) -> Rows {
        std::mem::take(&mut self.report.rows)
    }

    fn read(&mut self, text: &Text) {
        let Text { place, bytes, known } = text;
        let (hits, questions) = self.inspector.read(bytes, place.role);
        hits.iter().filter(|it| it.range.end > *known).for_each(|hit| self.found(place, hit));
        for question in questions {
            if let Some(hit) = question.suspect() {
                self.trail.watch(place, hit, false, &mut self.report);
            }
            self.thinker.ask(place.clone(), question, &mut self.report);
        }
        if place.has_own_bytes {
            Plain::personal_data(bytes)
                .iter()
                .filter(|it| it.range.end > *known)
                .for_each(|datum| self.report.personal(place, datum));
        }
    }

    fn found(&mut self, place: &lanes::Place, hit: &Hit) {
        self.report.hit(place, hit);
        if hit.detector == "injection" && !place.is_outbound {
            self.trail.watch(place, hit, true, &mut self.report);
        }
    }
}
