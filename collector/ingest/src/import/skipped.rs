//! The lines of a log that gave nothing.

use std::fmt;

use super::Format;
use super::lines::{Line, Log};

/// Past this many runs of lines in a file, the last run takes in all that follow.
const RUNS_LIMIT: usize = 1000;

/// A run of lines.
pub struct Skipped {
    /// As in `gaps`: `lost` if an event may have been there, and `unwatched` for other text.
    pub kind: &'static str,
    pub lines: Option<i64>,
    file: String,
    first: usize,
    last: usize,
    why: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, first, last, why, .. } = self;
        match self.lines {
            None => write!(f, "{file}, after line {last}: {why}"),
            Some(1) => write!(f, "{file}, line {first}: skipped, as {why}"),
            Some(count) => {
                write!(f, "{file}, line {first} to line {last}: {count} lines skipped, as {why}")
            }
        }
    }
}

pub struct Tally<'a> {
    log: &'a Log,
    format: Format,
    /// How many entries were understood.
    pub used: usize,
    runs: Vec<Skipped>,
    is_in_run: bool,
}

impl<'a> Tally<'a> {
    pub fn new(log: &'a Log, format: Format) -> Self {
        Self { log, format, used: 0, runs: Vec::new(), is_in_run: false }
    }

    pub fn use_entry(&mut self) {
        (self.used, self.is_in_run) = (self.used + 1, false);
    }

    /// For what looks like an entry, and cannot be read.
    pub fn lose(&mut self, line: Line, why: &str) {
        self.skip(line, "lost", why);
    }

    /// For start-up text, and other programs' lines.
    pub fn pass_over(&mut self, line: Line) {
        if !line.text.trim().is_empty() {
            self.skip(line, "unwatched", &format!("it is no entry of {}", self.format.name()));
        }
    }

    fn skip(&mut self, line: Line, kind: &'static str, why: &str) {
        let goes_on = std::mem::replace(&mut self.is_in_run, true) || self.runs.len() == RUNS_LIMIT;
        match self.runs.last_mut().filter(|_| goes_on) {
            Some(run) if run.last == line.number => {}
            Some(run) => {
                (run.last, run.lines) = (line.number, run.lines.map(|count| count + 1));
                if (run.kind, kind) == ("unwatched", "lost") {
                    (run.kind, run.why) = (kind, why.to_owned());
                }
            }
            None => {
                let (file, why) = (self.log.name.clone(), why.to_owned());
                self.runs.push(Skipped {
                    kind,
                    lines: Some(1),
                    file,
                    first: line.number,
                    last: line.number,
                    why,
                });
            }
        }
    }

    pub fn why_nothing(&self) -> String {
        let marks = [
            (Format::Auditd, "msg=audit("),
            (Format::Tetragon, "\"exec_id\""),
            (Format::Falco, "\"priority\""),
            (Format::Falco, " evt_type="),
        ];
        let other = marks
            .iter()
            .find(|(format, mark)| *format != self.format && self.log.text.contains(mark));
        let none = format!("it has no entry of {}", self.format.name());
        match (other, &self.log.damage, self.runs.first()) {
            (Some((other, _)), ..) => format!("{none}; try `--from {}`", other.name()),
            (_, Some(damage), _) => damage.clone(),
            (_, _, Some(run)) if run.kind == "lost" => {
                format!("{none} that can be read: {}", run.why)
            }
            _ if self.log.text.trim().is_empty() => "it is empty".to_owned(),
            _ => none,
        }
    }

    pub fn finish(mut self) -> Vec<Skipped> {
        if let Some(why) = self.log.damage.clone() {
            let last = self.log.lines().last().map_or(0, |line| line.number);
            self.runs.push(Skipped {
                kind: "lost",
                lines: None,
                file: self.log.name.clone(),
                first: last,
                last,
                why,
            });
        }
        self.runs
    }
}
