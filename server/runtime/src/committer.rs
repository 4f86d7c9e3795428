//! Masks and commits a session's rows, and waits out a full disk.

use std::sync::Arc;
use std::time::Duration;

use porthole_abi::wire::{Receipt, ToSensor};
use porthole_ingest::SharedSecrets;
use porthole_schema::{Batches, Rows, SessionId};
use porthole_store::{Milestone, Result};

use crate::commons::Pen;
use crate::judging::Judging;
use crate::meter::Presence;
use crate::outbox::Outbox;
use crate::reading::Reading;
use crate::receipts::{Mark, Token};
use crate::signals::Interrupts;

const RETRY_EVERY: Duration = Duration::from_millis(250);

pub struct Committer {
    pub(crate) writer: Pen,
    pub secrets: SharedSecrets,
    pub judging: Judging,
    pub reading: Reading,
    pub session: SessionId,
    /// How many have been committed.
    pub rows: i64,
    pub last_seq: i64,
    pub outbox: Outbox,
    pub interrupts: Arc<Interrupts>,
    /// Whether the sensor pauses the workload when it is asked to.
    pub pauses: bool,
    pub note: fn(&str),
}

/// The commits that these rows take, once they are masked: their own, and those of their sightings.
pub fn masked(
    secrets: &SharedSecrets,
    rows: &mut Rows,
    milestone: Milestone,
) -> Vec<(Batches, Milestone)> {
    let mut batches = rows.finish();
    let mut sightings = secrets.lock().mask(&mut batches);
    let mut commits = if sightings.count() > 0 {
        masked(secrets, &mut sightings, Milestone::None)
    } else {
        Vec::new()
    };
    commits
        .insert(if milestone == Milestone::End { commits.len() } else { 0 }, (batches, milestone));
    commits
}

impl Committer {
    /// A signal that asks for an end ends the wait too, with the disk's error.
    pub fn commit(&mut self, rows: &mut Rows, milestone: Milestone) -> Result<()> {
        masked(&self.secrets, rows, milestone)
            .into_iter()
            .try_for_each(|(batches, milestone)| self.write(batches, milestone))
    }

    /// Commits rows that end with a sensor's batch, and lets it forget that.
    pub fn commit_marked(&mut self, rows: &mut Rows, Mark { life, bookmark }: Mark) -> Result<()> {
        if rows.count() > 0 {
            self.commit(rows, Milestone::Reached(bookmark))?;
        }
        let token =
            Token { session: self.session.clone(), seq: self.last_seq, next: bookmark.next };
        let token = token.signed(&self.secrets.lock().vault.keys());
        self.outbox.send(ToSensor::Receipt(Box::new(Receipt { life, next: bookmark.next, token })));
        Ok(())
    }

    /// Commits what has been found in the text of earlier commits.
    pub fn commit_sightings(&mut self, has_ended: bool) -> Result<()> {
        self.reading
            .take(has_ended)
            .iter_mut()
            .try_for_each(|rows| self.commit(rows, Milestone::None))
    }

    fn write(&mut self, batches: Batches, milestone: Milestone) -> Result<()> {
        let (mut signals_before, mut _waiting) = (None, None);
        let stamp = loop {
            let error = match self.writer.commit(&self.session, &batches, milestone) {
                Ok(stamp) => break stamp,
                Err(error) => error,
            };
            if !error.is_disk_full()
                || signals_before.is_some_and(|it| it != self.interrupts.count())
            {
                return Err(error);
            }
            if signals_before.replace(self.interrupts.count()).is_none() {
                _waiting =
                    self.writer.commons().map(|it| Presence::new(&it.meter.waiting_for_disk, 1));
                self.outbox.send(ToSensor::DiskFull(true));
                let meanwhile = if self.pauses {
                    "the workload is paused"
                } else {
                    "rows wait, or are dropped,"
                };
                (self.note)(&format!(
                    "the store's disk is full, and {meanwhile} until there is room; \
                     `porthole erase` and `porthole retention --apply` can make some\n{error}"
                ));
            }
            std::thread::sleep(RETRY_EVERY);
        };
        let stamped = batches.stamped(&stamp);
        self.reading.observe(&stamped);
        self.judging.observe(stamped);
        if signals_before.is_some() {
            self.outbox.send(ToSensor::DiskFull(false));
            (self.note)("there is room again, and recording goes on");
        }
        self.rows += batches.count;
        self.last_seq = stamp.first_seq + batches.count - 1;
        Ok(())
    }
}
