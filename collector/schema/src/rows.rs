//! One session's rows on their way to a commit.

use std::any::Any;

use arrow::array::{ArrayBuilder, ArrayRef, RecordBatch};

use crate::column::{Int, Kind, Maybe, Text, Time};
use crate::{Stamp, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    Guest,
    Host,
    Agent,
    Import,
}

impl Witness {
    pub fn name(self) -> &'static str {
        match self {
            Self::Guest => "guest",
            Self::Host => "host",
            Self::Agent => "agent",
            Self::Import => "import",
        }
    }
}

/// The common columns that a row's writer knows. The commit adds the others.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub ts: i64,
    pub witness: Witness,
    pub process_id: Option<&'a str>,
    pub pid: Option<i64>,
    pub exe: Option<&'a str>,
}

impl Origin<'_> {
    /// For a row about no process.
    pub fn at(ts: i64, witness: Witness) -> Self {
        Self { ts, witness, process_id: None, pid: None, exe: None }
    }

    /// For something that the host itself sees, now.
    pub fn host_now() -> Self {
        Self::at(crate::now_ns(), Witness::Host)
    }
}

/// A row of one of the [`crate::tables`].
pub trait Row {
    type Builder: OwnColumns + Default;
    const TABLE: &'static Table;

    fn push_to(self, builder: &mut Self::Builder);
}

pub trait OwnColumns: Any + Send {
    fn finish(&mut self) -> Vec<ArrayRef>;
}

struct TableBuilder {
    table: &'static Table,
    seq: <Int as Kind>::Builder,
    ts: <Time as Kind>::Builder,
    witness: <Text as Kind>::Builder,
    process_id: <Text as Kind>::Builder,
    pid: <Int as Kind>::Builder,
    exe: <Text as Kind>::Builder,
    own: Box<dyn OwnColumns>,
}

impl TableBuilder {
    fn new<R: Row>() -> Self {
        Self {
            table: R::TABLE,
            seq: Int::builder(),
            ts: Time::builder(),
            witness: Text::builder(),
            process_id: Text::builder(),
            pid: Int::builder(),
            exe: Text::builder(),
            own: Box::new(R::Builder::default()),
        }
    }

    fn finish(mut self) -> (&'static Table, RecordBatch) {
        let common: [(&str, &mut dyn ArrayBuilder); 6] = [
            ("seq", &mut self.seq),
            ("ts", &mut self.ts),
            ("witness", &mut self.witness),
            ("process_id", &mut self.process_id),
            ("pid", &mut self.pid),
            ("exe", &mut self.exe),
        ];
        let common = common.map(|(name, builder)| (name, builder.finish()));
        let own = self.table.own.iter().map(|column| column.name).zip(self.own.finish());
        let batch = RecordBatch::try_from_iter(common.into_iter().chain(own));
        (self.table, batch.expect("every push fills every column"))
    }
}

/// Rows of any tables, in one order.
#[derive(Default)]
pub struct Rows {
    tables: Vec<TableBuilder>,
    count: i64,
}

/// Finished [`Rows`]. Their `seq` counts from 0, until a commit stamps them.
pub struct Batches {
    pub tables: Vec<(&'static Table, RecordBatch)>,
    pub count: i64,
}

/// Whole rows of one session, a batch for each table that has any.
pub type Stamped = Vec<(&'static Table, RecordBatch)>;

impl Batches {
    pub fn stamped(&self, stamp: &Stamp) -> Stamped {
        let whole = |(table, batch): &(&'static Table, RecordBatch)| {
            (*table, table.stamped(batch, stamp).expect("the rows were built for it"))
        };
        self.tables.iter().map(whole).collect()
    }
}

impl Rows {
    pub fn push<R: Row>(&mut self, origin: Origin, row: R) {
        let found = self.tables.iter().position(|b| (&*b.own as &dyn Any).is::<R::Builder>());
        let index = found.unwrap_or_else(|| {
            self.tables.push(TableBuilder::new::<R>());
            self.tables.len() - 1
        });
        let builder = &mut self.tables[index];
        Int::push(&mut builder.seq, self.count);
        Time::push(&mut builder.ts, origin.ts);
        Text::push(&mut builder.witness, origin.witness.name());
        Maybe::<Text>::push(&mut builder.process_id, origin.process_id);
        Maybe::<Int>::push(&mut builder.pid, origin.pid);
        Maybe::<Text>::push(&mut builder.exe, origin.exe);
        let own = (&mut *builder.own as &mut dyn Any).downcast_mut();
        row.push_to(own.expect("found by its type"));
        self.count += 1;
    }

    pub fn count(&self) -> i64 {
        self.count
    }

    /// Takes the rows, and leaves none.
    pub fn finish(&mut self) -> Batches {
        let Self { tables, count } = std::mem::take(self);
        Batches { tables: tables.into_iter().map(TableBuilder::finish).collect(), count }
    }
}
