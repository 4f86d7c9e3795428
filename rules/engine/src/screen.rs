//! One pass over each column finds, for every step at once, the few rows that could be its hits.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::common::HashMap;
use porthole_schema::Table;

use crate::plan::Outline;

/// A step: its rule's number, and its own.
pub type StepId = (usize, usize);

/// Past this many bytes of needles, the fastest automaton is too large.
const DFA_BYTES: usize = 64 << 10;

pub struct Screen {
    tables: BTreeMap<String, TableScreen>,
}

#[derive(Default)]
struct TableScreen {
    unguarded: Vec<StepId>,
    guarded: Vec<StepId>,
    columns: Vec<ColumnScreen>,
}

struct ColumnScreen {
    name: String,
    needles: AhoCorasick,
    /// For each needle, places in `guarded`.
    steps: Vec<Vec<usize>>,
    every_step: Vec<usize>,
}

impl Screen {
    pub fn new<'a>(outlines: impl Iterator<Item = &'a Outline>) -> Self {
        let mut tables = BTreeMap::<_, TableScreen>::new();
        let mut columns = BTreeMap::<_, BTreeMap<&str, Vec<usize>>>::new();
        for (rule, outline) in outlines.enumerate() {
            for (number, step) in outline.steps.iter().enumerate() {
                let table = tables.entry(step.table.clone()).or_default();
                for (name, needles) in step.needles.iter().flatten() {
                    let column = columns.entry((&step.table, name)).or_default();
                    for needle in needles {
                        column.entry(needle).or_default().push(table.guarded.len());
                    }
                }
                if step.needles.is_some() { &mut table.guarded } else { &mut table.unguarded }
                    .push((rule, number));
            }
        }
        for ((table, name), needles) in columns {
            let is_small = needles.keys().map(|needle| needle.len()).sum::<usize>() < DFA_BYTES;
            let mut builder = AhoCorasick::builder();
            builder
                .ascii_case_insensitive(true)
                .prefilter(false)
                .kind(is_small.then_some(AhoCorasickKind::DFA));
            let mut every_step = Vec::from_iter(needles.values().flatten().copied());
            every_step.sort_unstable();
            every_step.dedup();
            tables.entry(table.clone()).or_default().columns.push(ColumnScreen {
                name: name.clone(),
                needles: builder.build(needles.keys()).expect("the rules' files are small"),
                steps: needles.into_values().collect(),
                every_step,
            });
        }
        Self { tables }
    }

    pub fn reads(&self, table: &Table) -> bool {
        self.tables.contains_key(table.name)
    }

    /// Each step that may have hits in a batch, with the rows to look at, or `None` for all.
    pub fn candidates(
        &self,
        table: &Table,
        batch: &RecordBatch,
    ) -> Vec<(StepId, Option<UInt32Array>)> {
        let Some(table) = self.tables.get(table.name) else { return Vec::new() };
        let mut rows = vec![Vec::new(); table.guarded.len()];
        table.columns.iter().for_each(|column| column.look(batch, &mut rows));
        let guarded = table.guarded.iter().zip(rows).filter(|(_, rows)| !rows.is_empty()).map(
            |(step, mut rows)| {
                rows.sort();
                rows.dedup();
                // Picking out most rows costs more than testing them all.
                (*step, (rows.len() <= batch.num_rows() / 2).then(|| rows.into()))
            },
        );
        guarded.chain(table.unguarded.iter().map(|step| (*step, None))).collect()
    }
}

impl ColumnScreen {
    fn look(&self, batch: &RecordBatch, rows: &mut [Vec<u32>]) {
        // Most values come again and again. Each has a range of `steps`.
        let (mut known, mut steps) = (HashMap::<&str, Range<usize>>::new(), Vec::new());
        let mut last = ("", 0..0);
        for (row, value) in (0..).zip(batch[self.name.as_str()].as_string::<i32>()) {
            let Some(value) = value else { continue };
            if value != last.0 {
                last = (
                    value,
                    known.entry(value).or_insert_with(|| self.add_steps(value, &mut steps)).clone(),
                );
            }
            steps[last.1.clone()].iter().for_each(|&step| rows[step].push(row));
        }
    }

    fn add_steps(&self, value: &str, steps: &mut Vec<usize>) -> Range<usize> {
        let start = steps.len();
        if value.is_ascii() {
            for step in
                self.needles.find_overlapping_iter(value).flat_map(|it| &self.steps[it.pattern()])
            {
                if !steps[start..].contains(step) {
                    steps.push(*step);
                }
            }
        } else {
            steps.extend(&self.every_step);
        }
        start..steps.len()
    }
}
