//! Turns a sensor's events, and other tools' logs, into rows. Nothing here trusts what it is given.

mod causes;
mod clock;
mod container;
mod content;
pub mod gvisor;
pub mod import;
mod notices;
mod outside;
mod pairing;
mod processes;
mod rows;
mod secrets;
#[cfg(test)]
mod tests;
mod vmm;

use std::sync::{Arc, Mutex, MutexGuard};

use porthole_abi::wire::{self, Bounds, ClockPair};
use porthole_schema::{Rows, SessionId};

use clock::Clock;
pub use content::{Allowance, Content, Recall};
pub use notices::{BLOCKED_HEADER, News, Notices, Ruled};
pub use pairing::Pairing;
use processes::Processes;
pub use secrets::{Destination, Secrets, SharedSecrets, find_unmasked};
pub use vmm::{Part, VmmWatch};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Wire(#[from] wire::Error),
    #[error("batch {found} came where batch {expected} was due")]
    OutOfOrder { expected: u64, found: u64 },
    #[error("an event has {0} that no kernel could give")]
    Impossible(&'static str),
    #[error("the names of the living processes take more than {0} MiB")]
    TooManyProcesses(usize),
}

pub type NameRuntime = dyn Fn(&str) -> Option<String> + Send;

/// What is remembered of one sensor's session.
pub struct Ingest {
    session: SessionId,
    clock: Clock,
    processes: Processes,
    next_batch: u64,
    /// Added to each process's number, which begins again with each sensor.
    first_serial: u64,
    /// Every event up to this time has been added.
    whole_until: i64,
    pub content: Content,
    /// Where the host watches the guest's network too.
    pub pairing: Option<Arc<Mutex<Pairing>>>,
    /// What the sensor was told to deny.
    pub bounds: Bounds,
    /// Gives a runtime its version. Only a sensor on the host has it, and so can report containers.
    pub name_runtime: Option<Box<NameRuntime>>,
}

impl Ingest {
    pub fn new(session: SessionId, started_at: i64, content: Content) -> Self {
        Self {
            content,
            clock: Clock::new(started_at),
            processes: Processes::new(session.clone()),
            session,
            next_batch: 0,
            first_serial: 0,
            whole_until: 0,
            pairing: None,
            bounds: Bounds::default(),
            name_runtime: None,
        }
    }

    pub fn next_batch(&self) -> u64 {
        self.next_batch
    }

    /// For a sensor that is new to the session.
    pub fn meet_sensor(&mut self, next_batch: u64, follows_another: bool) {
        self.next_batch = next_batch;
        self.first_serial = self.first_serial.wrapping_add(u64::from(follows_another) << 40);
        self.clock.forget();
    }

    /// For what is in no numbered batch.
    pub fn read_clock(&mut self, sent_at: u64, pair: ClockPair, received_at: i64) {
        self.clock.observe(pair, sent_at, received_at);
    }

    /// Comes before the events of each batch. `received_at` is on the host's clock.
    pub fn begin_batch(
        &mut self,
        number: u64,
        sent_at: u64,
        pair: ClockPair,
        received_at: i64,
    ) -> Result<(), Error> {
        if number != self.next_batch {
            return Err(Error::OutOfOrder { expected: self.next_batch, found: number });
        }
        self.next_batch += 1;
        self.clock.observe(pair, sent_at, received_at);
        Ok(())
    }

    /// Comes after them, with the time of the oldest. Gives about how many bytes its rows take.
    pub fn end_batch(&mut self, oldest: Option<u64>, sent_at: u64, rows: &mut Rows) -> usize {
        /// Between a sensor's last look at its rings and its sending.
        const SLACK_NS: u64 = 200_000_000;
        if oldest.is_none() {
            self.whole_until =
                self.whole_until.max(self.clock.on_host(sent_at.saturating_sub(SLACK_NS)));
        }
        let bytes = self.content.catch_up(self.whole_until, rows) + self.content.release(rows);
        if let Some(mut pairing) = self.pairing() {
            pairing.reported_until =
                Some(self.clock.on_host(oldest.unwrap_or(sent_at).min(sent_at)));
            pairing.read_until = self.whole_until;
        }
        bytes
    }

    /// Every event before this time has been read.
    pub fn whole_until(&self) -> i64 {
        self.whole_until
    }

    /// The servers whose TLS the probes could not read, as `HOST:PORT`. `None` if there are no probes.
    pub fn unread_servers(&self) -> Option<Vec<String>> {
        let mut pairing = self.pairing().filter(|it| it.reported_until.is_some())?;
        let named = |peer: &std::net::SocketAddr| match pairing.names_of(peer.ip()).pop() {
            Some(name) => format!("{name}:{}", peer.port()),
            None => peer.to_string(),
        };
        Some(self.content.unread().map(named).collect())
    }

    pub fn pairing(&self) -> Option<MutexGuard<'_, Pairing>> {
        Some(self.pairing.as_ref()?.lock().expect("no holder panics"))
    }

    fn flow_id(&self, flow: u64) -> String {
        self.session.flow(self.pairing().map_or(flow, |mut pairing| pairing.key_of_guests(flow)))
    }
}
