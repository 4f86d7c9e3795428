//! The rows of some commits, in order, each with its session and its evidence.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use porthole_schema::tables::{Finding, Lifecycle};
use porthole_schema::{Cells, Row, SessionId, Stamped};
use porthole_store::Tail;

use crate::Error;
use crate::api::Session;
use crate::event::{Form, Header, Source};
use crate::filter::Filter;

const PAGE_BYTES: usize = if cfg!(test) { 2 << 10 } else { 1 << 20 };
/// Past this, they are looked up again.
const SESSIONS_KEPT: usize = 16 << 10;

#[derive(Default)]
pub struct Sessions(HashMap<String, Arc<Header>>);

struct Entry {
    position: i64,
    seq: i64,
    batch: u32,
    row: u32,
    header: u32,
}

pub struct Window {
    rows: Stamped,
    /// The last one first.
    order: Vec<Entry>,
    headers: Vec<Arc<Header>>,
    /// Each is a batch of one row, by its session and `seq`.
    evidence: HashMap<(String, i64), (&'static porthole_schema::Table, RecordBatch)>,
}

fn session_ids(batch: &RecordBatch) -> impl Iterator<Item = &str> {
    let mut last = None;
    batch["session_id"]
        .as_string::<i32>()
        .iter()
        .flatten()
        .filter(move |id| last.replace(*id) != Some(*id))
}

/// What a row of `findings` rests on.
fn cited(batch: &RecordBatch, row: usize) -> Vec<(String, i64)> {
    let rows = batch["evidence"].as_list::<i32>().value(row);
    let (ids, seqs) = (&rows.as_struct()["session_id"], &rows.as_struct()["seq"]);
    let both = ids.as_string::<i32>().iter().zip(seqs.as_primitive::<Int64Type>());
    both.filter_map(|(id, seq)| Some((id?.to_owned(), seq?))).collect()
}

impl Sessions {
    fn learn(&mut self, tail: &Tail, rows: &Stamped, until: i64) -> Result<(), Error> {
        let ids =
            rows.iter().flat_map(|it| session_ids(&it.1)).filter(|id| !self.0.contains_key(*id));
        let starts = BTreeMap::from_iter(ids.map(|id| (SessionId::from(id), BTreeSet::from([1]))));
        for (_, batch) in tail.rows_at(&starts, Some(Lifecycle::TABLE), until)? {
            let cells = Cells(&batch);
            for row in 0..batch.num_rows() {
                let [id, name, host, owner, profile, traceparent] =
                    ["session_id", "name", "host", "owner", "profile", "traceparent"]
                        .map(|it| cells.texts(it)(row).map(str::to_owned));
                let labels = cells
                    .labels("labels", row)
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect();
                let header =
                    Header::new(Some(Session { name, host, owner, profile, labels, traceparent }));
                self.0.insert(id.unwrap_or_default(), Arc::new(header));
            }
        }
        for id in starts.into_keys() {
            self.0.entry(id.to_string()).or_insert_with(|| Arc::new(Header::new(None)));
        }
        Ok(())
    }
}

impl Window {
    /// It has those of the rows that come `after` a position and `seq`, and that the filter wants.
    pub fn new(
        tail: &Tail,
        rows: Stamped,
        filter: &Filter,
        sessions: &mut Sessions,
        after: (i64, i64),
        until: i64,
    ) -> Result<Self, Error> {
        if sessions.0.len() > SESSIONS_KEPT {
            sessions.0.clear();
        }
        sessions.learn(tail, &rows, until)?;
        let (mut order, mut headers, mut wanted) =
            (Vec::new(), Vec::new(), BTreeMap::<SessionId, BTreeSet<i64>>::new());
        for (number, (table, batch)) in (0..).zip(&rows) {
            let (ids, positions) =
                (Cells(batch).texts("session_id"), Cells(batch).ints("position"));
            let (wants, mut last) = (filter.rows(table, batch), (None, false));
            for (row, &seq) in Cells(batch).seqs().iter().enumerate() {
                if let Some(id) = ids(row).filter(|id| last.0 != Some(*id)) {
                    headers.push(sessions.0[id].clone());
                    last = (Some(id), filter.wants(id, &sessions.0[id].session));
                }
                let position = positions(row).unwrap_or_default();
                if last.1 && (position, seq) > after && wants(row) {
                    order.push(Entry {
                        position,
                        seq,
                        batch: number,
                        row: row as u32,
                        header: headers.len() as u32 - 1,
                    });
                    if table.name == Finding::TABLE.name {
                        for (id, seq) in cited(batch, row) {
                            wanted.entry(id.as_str().into()).or_default().insert(seq);
                        }
                    }
                }
            }
        }
        order.sort_by_key(|it| std::cmp::Reverse((it.position, it.seq)));

        let (found, mut evidence) = (tail.rows_at(&wanted, None, until)?, HashMap::new());
        sessions.learn(tail, &found, until)?;
        for (table, batch) in found {
            let batch = filter.shown(table, batch);
            for (row, &seq) in Cells(&batch).seqs().iter().enumerate() {
                let id = Cells(&batch).texts("session_id")(row)
                    .filter(|id| filter.allows(&sessions.0[*id].session));
                evidence.extend(id.map(|id| ((id.to_owned(), seq), (table, batch.slice(row, 1)))));
            }
        }
        let rows =
            rows.into_iter().map(|(table, batch)| (table, filter.shown(table, batch))).collect();
        Ok(Self { rows, order, headers, evidence })
    }

    /// Also gives the place of the last event, if more follow.
    pub fn take_page(&mut self, form: &Form) -> (Vec<Bytes>, Option<(i64, i64)>) {
        let (mut bytes, mut ends, mut sources) = (
            Vec::with_capacity(PAGE_BYTES.min(self.order.len() << 9) * 9 / 8),
            vec![0],
            HashMap::<u32, Source>::new(),
        );
        let mut place = None;
        while let Some(entry) = self.order.pop() {
            let ((table, batch), row) = (&self.rows[entry.batch as usize], entry.row as usize);
            let source =
                sources.entry(entry.batch).or_insert_with(|| Source::new(table, batch, form));
            let ids =
                if table.name == Finding::TABLE.name { cited(batch, row) } else { Vec::new() };
            let evidence =
                Vec::from_iter(ids.iter().filter_map(|id| self.evidence.get(id)).cloned());
            form.encode(source, row, &self.headers[entry.header as usize], &evidence, &mut bytes);
            ends.push(bytes.len());
            if bytes.len() >= PAGE_BYTES && !self.order.is_empty() {
                place = Some((entry.position, entry.seq));
                break;
            }
        }
        let bytes = Bytes::from(bytes);
        (ends.windows(2).map(|it| bytes.slice(it[0]..it[1])).collect(), place)
    }
}
