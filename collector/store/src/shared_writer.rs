//! One log for many sessions. Commits that wait together share their syncs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use porthole_schema::{Batches, SessionId, Stamp};

use crate::error::At;
use crate::wal::Packed;
use crate::writer::{Placed, SEGMENT_MEMORY};
use crate::{Error, Milestone, Result, Store, Writer};

const TICK: Duration = Duration::from_millis(250);
const TICK_WHILE_HOLDING: Duration = Duration::from_millis(10);
/// A pulse can wait this long for the lock or the disk before its absence says anything.
const PULSE_GRACE: Duration = Duration::from_secs(5);

type Waiting = (Packed, SyncSender<Result<Placed>>);

#[derive(Clone)]
pub struct SharedWriter {
    commits: Sender<Waiting>,
    root: PathBuf,
}

/// The far end of every [`SharedWriter`].
pub struct Scribe {
    writer: Writer,
    commits: Receiver<Waiting>,
    /// How much each session has in the current segment.
    shares: HashMap<SessionId, usize>,
    held: Vec<Waiting>,
}

impl Store {
    pub fn shared_writer(&self) -> Result<(SharedWriter, Scribe)> {
        let (sender, commits) = channel();
        let scribe =
            Scribe { writer: self.writer()?, commits, shares: HashMap::new(), held: Vec::new() };
        Ok((SharedWriter { commits: sender, root: self.root.clone() }, scribe))
    }
}

impl SharedWriter {
    /// As [`Writer::commit_durably`].
    pub fn commit_durably<'a>(
        &self,
        session: &'a SessionId,
        batches: &Batches,
        milestone: Milestone,
    ) -> Result<Stamp<'a>> {
        let packed = Packed::new(session, batches, milestone).at("write", &self.root)?;
        let (tell, told) = sync_channel(1);
        let _ = self.commits.send((packed, tell));
        let placed =
            told.recv().map_err(|_| Error::Refused("the store's writer has stopped".into()))?;
        Ok(placed?.stamp(session))
    }
}

impl Scribe {
    /// Commits until it `is_done`, and then seals every row. Any error but a full disk ends it.
    pub fn work(
        mut self,
        pulse_every: impl Fn() -> Duration,
        is_done: impl Fn() -> bool,
    ) -> Result<()> {
        let unless_full = |result: Result<()>| {
            result.or_else(|it| if it.is_disk_full() { Ok(()) } else { Err(it) })
        };
        let (mut pulse_at, mut is_first) = (Instant::now(), true);
        while !is_done() {
            if Instant::now() >= pulse_at {
                let every = pulse_every();
                unless_full(
                    self.writer.pulse(Some(2 * every + PULSE_GRACE), std::mem::take(&mut is_first)),
                )?;
                pulse_at = Instant::now() + every;
            }
            let tick = if self.held.is_empty() { TICK } else { TICK_WHILE_HOLDING };
            let first = self.commits.recv_timeout(tick).ok();
            self.held.extend(first.into_iter().chain(self.commits.try_iter()));
            unless_full(self.commit_waiting())?;
        }
        unless_full(self.writer.pulse(None, false))?;
        self.writer.close()
    }

    /// While flushing cannot keep up, those wait that have had more than their share, and in the end all.
    fn commit_waiting(&mut self) -> Result<()> {
        let mut share = usize::MAX;
        match (self.writer.is_due(), self.writer.is_flushing()) {
            (true, true) if self.writer.is_overfull() => return Ok(()),
            (true, true) => share = SEGMENT_MEMORY / self.shares.len().max(1),
            (true, false) => {
                self.writer.seal_if_due()?;
                self.shares.clear();
            }
            (false, _) => {}
        }
        let may_go =
            |it: &mut Waiting| self.shares.get(&it.0.session).is_none_or(|had| *had <= share);
        let (commits, callers): (Vec<_>, Vec<_>) = self.held.extract_if(.., may_go).unzip();
        if commits.is_empty() {
            return Ok(());
        }
        let placed = self.writer.commit_together(&commits).inspect_err(|error| {
            callers.iter().for_each(|caller| drop(caller.send(Err(error.again()))));
        })?;
        for ((commit, placed), caller) in commits.into_iter().zip(placed).zip(callers) {
            *self.shares.entry(commit.session).or_default() += commit.memory;
            let _ = caller.send(placed);
        }
        Ok(())
    }
}
