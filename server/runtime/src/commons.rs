//! What the sessions of one server share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use porthole_rules::Pack;
use porthole_schema::{Batches, SessionId, Stamp};
use porthole_store::{Milestone, Result, SharedWriter, Writer};

use crate::Meter;
use crate::signals::Interrupts;

/// A commit has a cost of its own, so with many busy sessions each commits less often.
const WAIT_PER_BUSY_SESSION: Duration = Duration::from_millis(1);

pub struct Commons {
    writer: SharedWriter,
    rules: Mutex<Arc<Pack>>,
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
        Self { writer, rules: Mutex::new(rules.into()), meter: Meter::default() }
    }

    pub fn rules(&self) -> Arc<Pack> {
        self.rules.lock().expect("no holder panics").clone()
    }

    /// Running sessions take them up with their next rows.
    pub fn set_rules(&self, rules: Pack) {
        *self.rules.lock().expect("no holder panics") = rules.into();
    }

    pub(crate) fn pace(&self) -> Duration {
        WAIT_PER_BUSY_SESSION * self.meter.busy.get() as u32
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
