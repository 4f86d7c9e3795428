//! Turns rows into each session's processes, steps and volumes.

mod rows;
mod volumes;

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;
use indexmap::IndexSet;

pub use rows::TABLES;
pub use volumes::{Measure, Volumes};

use crate::step::{BY_EXE, Kind, Step};

/// Of a session's processes, and of its distinct steps.
const LIMIT: usize = 1 << 20;
/// The process of rows that have none, and the command's parent.
pub const SESSION: u32 = 0;

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

/// Two places in `words`: what it is called, and its `exe`. For anything but a program, the two are the same.
type Name = [u32; 2];

/// A row.
#[derive(Clone, Copy, Default)]
pub struct Cited {
    pub seq: i64,
    pub ts: i64,
    /// A place in its session's processes.
    pub(crate) process: u32,
}

#[derive(Default)]
pub(crate) struct Process {
    pub parent: u32,
    /// Each program, and the `seq` from which it ran. The first is its parent's.
    programs: Vec<(i64, Name)>,
    /// The step of its last exec.
    pub start: Option<u32>,
    pub call: Option<u32>,
    last_calls: [Option<u32>; 2],
}

#[derive(Default)]
pub(crate) struct Trace {
    pub process_ids: Set<Box<str>>,
    pub processes: Vec<Process>,
    /// The first row of each step, by its place in `steps`.
    pub first: HashMap<u32, Cited>,
    /// Each step that is new since this was last taken, and each exec.
    pub fresh: Vec<(u32, Option<Cited>)>,
    pub volumes: Volumes,
    /// The step of each tool call, by its id's place in `words`.
    pub tools: HashMap<u32, u32>,
    pub is_cut: bool,
    workspace: Option<Option<String>>,
    /// The name that each address was looked up by.
    names: HashMap<String, String>,
}

#[derive(Default)]
pub struct Digest {
    pub(crate) session_ids: Set<Box<str>>,
    pub(crate) traces: Vec<Trace>,
    /// Only rows of these times count.
    times: Option<Range<i64>>,
    words: Set<Box<str>>,
    pub(crate) steps: Set<(Kind, Name, Name)>,
    /// For each root, the general form of paths within it.
    paths: HashMap<&'static str, HashMap<Box<str>, u32>>,
    /// Forks and execs, which must be put in order first.
    births: Vec<rows::Birth>,
}

impl Digest {
    /// It passes over the rows of any other session.
    pub fn of<'a>(sessions: impl IntoIterator<Item = &'a str>, times: Option<Range<i64>>) -> Self {
        let mut digest = Self {
            session_ids: sessions.into_iter().map(Box::from).collect(),
            times,
            ..Self::default()
        };
        let programs = vec![(0, [digest.word("the session"); 2])];
        let trace = |_| Trace {
            process_ids: Set::from_iter([Box::from("")]),
            processes: vec![Process { programs: programs.clone(), ..Process::default() }],
            ..Trace::default()
        };
        digest.traces = (0..digest.session_ids.len()).map(trace).collect();
        digest
    }

    pub(crate) fn step(&self, number: u32) -> Step<'_> {
        let (kind, [subject, _], [object, _]) = self.steps[number as usize];
        Step { kind, subject: self.text(subject), object: self.text(object) }
    }

    pub(crate) fn key_by_exe(&self, number: u32) -> String {
        let (kind, [_, subject], [_, object]) = self.steps[number as usize];
        Step {
            kind,
            subject: &format!("{BY_EXE}{}", self.text(subject)),
            object: self.text(object),
        }
        .key()
    }

    pub(crate) fn text(&self, word: u32) -> &str {
        &self.words[word as usize]
    }

    fn word(&mut self, text: &str) -> u32 {
        self.words.get_index_of(text).unwrap_or_else(|| self.words.insert_full(text.into()).0)
            as u32
    }

    fn counts(&self, row: Cited) -> bool {
        self.times.as_ref().is_none_or(|it| it.contains(&row.ts))
    }

    /// Notes that a row's process did something, and gives that step.
    fn add(&mut self, session: usize, row: Cited, kind: Kind, object: Name) -> Option<u32> {
        let trace = Some(&mut self.traces[session])
            .filter(|_| self.times.as_ref().is_none_or(|it| it.contains(&row.ts)))?;
        trace.is_cut |= trace.first.len() >= LIMIT;
        let subject = trace.processes[row.process as usize].program_before(row.seq);
        let step =
            (!trace.is_cut).then(|| self.steps.insert_full((kind, subject, object)).0 as u32)?;
        match trace.first.entry(step) {
            Entry::Occupied(mut first) if row.seq < first.get().seq => _ = first.insert(row),
            Entry::Occupied(_) => {}
            Entry::Vacant(first) => {
                first.insert(row);
                trace.fresh.extend((kind != Kind::Start).then_some((step, None)));
            }
        }
        trace.fresh.extend((kind == Kind::Start).then_some((step, Some(row))));
        Some(step)
    }
}

impl Process {
    fn program_before(&self, seq: i64) -> Name {
        self.programs[self.programs.partition_point(|it| it.0 < seq).saturating_sub(1)].1
    }
}

impl Trace {
    /// The steps that are new since the last call, in order.
    pub fn take_fresh(&mut self) -> Vec<(Cited, u32)> {
        let cited =
            |(step, row): (u32, Option<Cited>)| (row.unwrap_or_else(|| self.first[&step]), step);
        let mut fresh = Vec::from_iter(std::mem::take(&mut self.fresh).into_iter().map(cited));
        fresh.sort_unstable_by_key(|(row, step)| (row.seq, *step));
        fresh
    }

    fn workspace(&self) -> Option<&str> {
        self.workspace.as_ref()?.as_deref()
    }

    /// Its place, which it is given if it has none.
    fn process(&mut self, id: Option<&str>) -> u32 {
        let id = id.unwrap_or_default();
        self.process_ids.get_index_of(id).map(|it| it as u32).unwrap_or_else(|| {
            self.is_cut |= self.processes.len() >= LIMIT;
            if self.is_cut {
                return SESSION;
            }
            self.processes.push(Process {
                programs: self.processes[0].programs[..1].to_vec(),
                ..Process::default()
            });
            self.process_ids.insert_full(id.into()).0 as u32
        })
    }
}
