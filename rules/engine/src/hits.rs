//! The rows that a rule is holding on to.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, sort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::{Int64Type, TimestampNanosecondType};
use datafusion::error::Result;

use crate::plan::ORIGIN;

/// Smaller batches are merged, as each costs a query as much as many rows do.
const SMALL: usize = 512;

/// A hit, with a time that never goes back.
#[derive(Clone, Copy)]
pub struct Mark {
    pub seq: i64,
    pub time: i64,
}

/// The common columns of a hit.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Cited {
    pub seq: i64,
    pub ts: i64,
    pub process_id: Option<String>,
    pub pid: Option<i64>,
    pub exe: Option<String>,
}

#[derive(Default)]
pub struct Hits {
    /// Each step's, in order of `seq`.
    steps: Vec<VecDeque<RecordBatch>>,
    /// Of all steps together.
    pub marks: VecDeque<Mark>,
}

fn seqs(batch: &RecordBatch) -> &[i64] {
    batch.column(0).as_primitive::<Int64Type>().values()
}

fn times(batch: &RecordBatch) -> &[i64] {
    batch.column(1).as_primitive::<TimestampNanosecondType>().values()
}

impl Hits {
    /// Takes each step's hits, which come after all that it has.
    pub fn add(&mut self, by_step: Vec<Vec<RecordBatch>>) -> Result<()> {
        self.steps.resize_with(by_step.len(), VecDeque::new);
        let mut marks = Vec::new();
        for (held, mut batches) in
            self.steps.iter_mut().zip(by_step).filter(|(_, new)| !new.is_empty())
        {
            for batch in &batches {
                marks.extend(
                    seqs(batch).iter().zip(times(batch)).map(|(&seq, &time)| Mark { seq, time }),
                );
            }
            batches.splice(..0, held.pop_back_if(|last| last.num_rows() < SMALL));
            let mut batch = concat_batches(batches[0].schema_ref(), &batches)?;
            if !seqs(&batch).is_sorted() {
                batch = take_record_batch(&batch, &sort_to_indices(batch.column(0), None, None)?)?;
            }
            held.push_back(batch);
        }
        marks.sort_by_key(|mark| mark.seq);
        marks.dedup_by_key(|mark| mark.seq);
        for Mark { seq, time } in marks {
            let time = self.marks.back().map_or(time, |last| last.time.max(time));
            self.marks.push_back(Mark { seq, time });
        }
        Ok(())
    }

    pub fn forget_first(&mut self, count: usize) {
        self.marks.drain(..count);
        let first = self.marks.front().map_or(i64::MAX, |mark| mark.seq);
        for batches in &mut self.steps {
            while batches.pop_front_if(|batch| seqs(batch).last() < Some(&first)).is_some() {}
        }
    }

    pub fn bytes(&self) -> usize {
        self.steps.iter().flatten().map(RecordBatch::get_array_memory_size).sum()
    }

    /// Whether each has any.
    pub fn held_by_step(&self) -> impl Iterator<Item = bool> {
        self.steps.iter().map(|batches| !batches.is_empty())
    }

    /// What the query reads of each step, for a range of marks.
    pub fn inputs(&self, marks: RangeInclusive<usize>) -> Result<Vec<Vec<RecordBatch>>> {
        let (first, last) = (self.marks[*marks.start()].seq, self.marks[*marks.end()].seq);
        let part = |batch: &RecordBatch| {
            let [from, to] =
                [first, last + 1].map(|seq| seqs(batch).partition_point(|&it| it < seq));
            let columns = Vec::from_iter(ORIGIN.len()..batch.num_columns());
            (from < to).then(|| Ok(batch.project(&columns)?.slice(from, to - from)))
        };
        self.steps.iter().map(|batches| batches.iter().filter_map(part).collect()).collect()
    }

    pub fn cite(&self, seq: i64) -> Option<Cited> {
        let (batch, row) = self.steps.iter().find_map(|batches| {
            let batch =
                batches.get(batches.partition_point(|batch| seqs(batch).last() < Some(&seq)))?;
            Some((batch, seqs(batch).binary_search(&seq).ok()?))
        })?;
        let column = |index| Some(batch.column(index)).filter(|column| column.is_valid(row));
        let text = |index| column(index).map(|it| it.as_string::<i32>().value(row).to_owned());
        let pid = column(3).map(|it| it.as_primitive::<Int64Type>().value(row));
        Some(Cited { seq, ts: times(batch)[row], process_id: text(2), pid, exe: text(4) })
    }
}
