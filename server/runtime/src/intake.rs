//! Takes a sensor's batches to the journal.

use porthole_abi::wire::{self, ClockPair, Events, GapKind, What};
use porthole_ingest::Ingest;
use porthole_schema::tables::Gap;
use porthole_schema::{Origin, Row, Rows, Witness, now_ns};
use porthole_store::Bookmark;

use crate::journal::Journal;
use crate::receipts::Mark;

/// A sensor's own messages are cut to this.
pub const MESSAGE_LIMIT: usize = 2000;
/// Far above the rows of any batch that a sensor makes. One with more is committed in parts.
const BATCH_ROWS_LIMIT: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Wire(#[from] wire::Error),
    #[error("the sensor broke the protocol: {0}")]
    Events(#[from] porthole_ingest::Error),
    #[error("the sensor broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("the sensor failed: {0}")]
    Sensor(String),
    #[error("its rows passed their limit, which `record` in the policy's [limits] can raise")]
    Flood,
    #[error("rows could not be committed")]
    Store,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Fault {
    /// Whether the wire carried something that no sensor sends, or more than it may.
    pub fn is_forgery(&self) -> bool {
        matches!(
            self,
            Self::Flood
                | Self::Events(_)
                | Self::Protocol(_)
                | Self::Wire(wire::Error::TooLarge(_) | wire::Error::Malformed(_))
        )
    }
}

pub struct Intake<'a> {
    pub ingest: Ingest,
    pub journal: &'a Journal,
    /// How many more bytes of rows the sensor can send.
    pub room: u64,
    pub has_lost_rows: bool,
    /// That of a sensor which waits for receipts.
    pub life: Option<u64>,
}

impl Intake<'_> {
    /// `push` says how many bytes its rows take.
    pub fn with_rows(
        &mut self,
        push: impl FnOnce(&mut Ingest, &mut Rows) -> Result<usize, Fault>,
    ) -> Result<(), Fault> {
        self.with_mark(|ingest, rows, _| push(ingest, rows))
    }

    fn with_mark(
        &mut self,
        push: impl FnOnce(&mut Ingest, &mut Rows, &mut Option<Mark>) -> Result<usize, Fault>,
    ) -> Result<(), Fault> {
        let mut bytes = 0;
        self.journal
            .add_marked(|rows, mark| {
                push(&mut self.ingest, rows, mark).inspect(|added| bytes = *added)
            })
            .ok_or(Fault::Store)??;
        self.room = self.room.checked_sub(bytes as u64).ok_or(Fault::Flood)?;
        Ok(())
    }

    pub fn add(&mut self, witness: Witness, row: impl Row) -> Result<(), Fault> {
        self.with_rows(|_, rows| {
            rows.push(Origin::at(now_ns(), witness), row);
            Ok(MESSAGE_LIMIT)
        })
    }

    pub fn gap(
        &mut self,
        kind: &'static str,
        source: &'static str,
        reason: &str,
    ) -> Result<(), Fault> {
        self.has_lost_rows |= kind == "lost";
        self.add(Witness::Host, Gap { kind, reason, source, ..Gap::default() })
    }

    pub fn batch(
        &mut self,
        number: u64,
        sent_at: u64,
        clock: ClockPair,
        events: &[u8],
    ) -> Result<(), Fault> {
        self.ingest.begin_batch(number, sent_at, clock, now_ns())?;
        let bookmark = Bookmark { next: self.ingest.next_batch(), stamp: sent_at };
        self.events(events, Some(sent_at), self.life.map(|life| Mark { life, bookmark }))
    }

    /// Every event before `sent_at` is among these or came earlier.
    pub fn events(
        &mut self,
        events: &[u8],
        sent_at: Option<u64>,
        reached: Option<Mark>,
    ) -> Result<(), Fault> {
        let (mut events, mut oldest, mut is_whole, mut has_lost) =
            (Events::new(events), None, false, false);
        while !is_whole {
            let added = self.with_mark(|ingest, rows, mark| {
                let mut bytes = 0;
                for event in events.by_ref() {
                    let event = event?;
                    oldest = Some(event.ts.min(oldest.unwrap_or(u64::MAX)));
                    has_lost |= matches!(event.what, What::Gap { kind: GapKind::Lost, .. });
                    bytes += ingest.add(event, rows)?;
                    if bytes > BATCH_ROWS_LIMIT {
                        return Ok(bytes);
                    }
                }
                (is_whole, *mark) = (true, reached.or(*mark));
                Ok(bytes + sent_at.map_or(0, |sent_at| ingest.end_batch(oldest, sent_at, rows)))
            });
            self.has_lost_rows |= has_lost;
            added?;
        }
        Ok(())
    }

    /// Adds what the gateway has told of up to a time, and what has waited too long.
    pub fn hear_gateway(&mut self, until: i64) -> Result<(), Fault> {
        if !self.ingest.content.has_gateway() {
            return Ok(());
        }
        self.with_rows(|Ingest { content, .. }, rows| {
            Ok(content.catch_up(until, rows) + content.release(rows))
        })
    }

    /// Adds the content that is still held.
    pub fn finish(&mut self) {
        self.journal.add(|rows| Ok::<_, Fault>(self.ingest.content.finish(rows)));
    }
}
