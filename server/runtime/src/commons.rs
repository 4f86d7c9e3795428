//! What the sessions of one server share.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use porthole_query::Engine;
use porthole_rules::Pack;
use porthole_schema::{Batches, SessionId, Stamp};
use porthole_store::{Milestone, Result, SharedWriter, Store, Writer};

use crate::Meter;
use crate::signals::Interrupts;

/// A commit has a cost of its own, so with many busy sessions for each core, each commits less often.
const WAIT_PER_BUSY_SESSION: Duration = Duration::from_millis(6);
/// So has a round of the rules. They get about one part in this many of the cores.
const RULES_SHARE: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(20);
/// A socket holds only so many small writes.
const LONGEST_GATHERING: Duration = Duration::from_millis(750);
/// Each finding is checked against the exceptions, and a snapshot costs more than that.
const SNAPSHOT_AGE: Duration = Duration::from_secs(1);

pub struct Commons {
    writer: SharedWriter,
    rules: Mutex<Arc<Pack>>,
    recent: Mutex<Option<(Instant, Arc<Engine>)>>,
    cores: u32,
    pub meter: Meter,
}

/// A server's hold on one sandbox.
#[derive(Default)]
pub struct Leash {
    pub(crate) interrupts: Arc<Interrupts>,
    pub(crate) session: Mutex<Option<SessionId>>,
}

/// What a session commits with.
pub(crate) enum Pen {
    Own(Box<Writer>),
    Shared(Arc<Commons>),
}

impl Commons {
    pub fn new(writer: SharedWriter, rules: Pack) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |it| it.get() as u32);
        Self {
            writer,
            rules: Mutex::new(rules.into()),
            recent: Mutex::default(),
            cores,
            meter: Meter::default(),
        }
    }

    pub fn rules(&self) -> Arc<Pack> {
        self.rules.lock().expect("no holder panics").clone()
    }

    /// Running sessions take them up with their next rows.
    pub fn set_rules(&self, rules: Pack) {
        *self.rules.lock().expect("no holder panics") = rules.into();
    }

    pub(crate) fn pace(&self) -> Duration {
        WAIT_PER_BUSY_SESSION * self.meter.busy.get() as u32 / self.cores
    }

    /// Waking a session's threads costs more than a few events do, and those would only wait for their commit.
    pub(crate) fn let_frames_gather(&self) {
        const WORTH_A_SLEEP: Duration = Duration::from_millis(40);
        Some(LONGEST_GATHERING.min(self.pace() / 4))
            .filter(|it| *it > WORTH_A_SLEEP)
            .into_iter()
            .for_each(std::thread::sleep);
    }

    /// For a session whose rules have just used so much processor time.
    pub(crate) fn rest_after(&self, used: Duration) -> Duration {
        LONGEST_REST.min(
            used * RULES_SHARE * (self.meter.busy.get() as u32).saturating_sub(self.cores)
                / self.cores,
        )
    }

    /// One that has this session, and is no more than a moment old.
    pub(crate) fn engine(&self, store: &Store, session: &SessionId) -> Option<Arc<Engine>> {
        let mut recent = self.recent.lock().expect("no holder panics");
        recent.take_if(|(at, it)| {
            at.elapsed() > SNAPSHOT_AGE
                || !matches!(it.snapshot().session(session.as_str()), Ok(Some(_)))
        });
        if recent.is_none() {
            *recent = Engine::open(store).ok().map(|it| (Instant::now(), it.into()));
        }
        recent.as_ref().map(|it| it.1.clone())
    }

    /// Call it often. While a snapshot lives, erasure and compaction cannot remove its files.
    pub fn drop_old_snapshot(&self) {
        self.recent.lock().expect("no holder panics").take_if(|it| it.0.elapsed() > SNAPSHOT_AGE);
    }
}

impl Leash {
    /// Ends the recording, as SIGTERM ends `attach`.
    pub fn release(&self) {
        self.interrupts.ask(signal_hook::consts::SIGTERM);
    }

    /// The newest.
    pub fn session(&self) -> Option<SessionId> {
        self.session.lock().expect("no holder panics").clone()
    }
}

impl Pen {
    pub fn commons(&self) -> Option<&Arc<Commons>> {
        if let Self::Shared(commons) = self { Some(commons) } else { None }
    }

    pub fn commit<'a>(
        &mut self,
        session: &'a SessionId,
        batches: &Batches,
        milestone: Milestone,
    ) -> Result<Stamp<'a>> {
        match self {
            Self::Own(writer) => writer.commit_durably(session, batches, milestone),
            Self::Shared(commons) => commons
                .writer
                .commit_durably(session, batches, milestone)
                .inspect(|_| commons.meter.count(batches, milestone)),
        }
    }

    pub fn seal_if_due(&mut self) -> Result<()> {
        if let Self::Own(writer) = self { writer.seal_if_due() } else { Ok(()) }
    }

    pub fn close(self) -> Result<()> {
        if let Self::Own(writer) = self { writer.close() } else { Ok(()) }
    }
}
