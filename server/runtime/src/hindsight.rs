//! Looks through a session's stored rows for values that proved secret only later.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use porthole_detect::Hit;
use porthole_ingest::{SharedSecrets, find_unmasked};
use porthole_query::{Engine, Error};
use porthole_schema::tables::{self, Gap};
use porthole_schema::{Origin, Rows, SessionId};
use porthole_store::Store;

use crate::journal::Journal;

const SHORTEST_REST: Duration = Duration::from_secs(5);
const REST_PER_WORK: u32 = 20;

pub struct Hindsight {
    store: Store,
    session: SessionId,
    secrets: SharedSecrets,
    /// How many of the secrets have been looked for.
    done: usize,
}

impl Hindsight {
    /// Those that are known now were known in time.
    pub fn new(store: Store, session: SessionId, secrets: SharedSecrets) -> Self {
        let done = secrets.lock().vault.secrets().len();
        Self { store, session, secrets, done }
    }

    /// Returns when `end` closes.
    pub fn watch(&mut self, end: &Receiver<()>, journal: &Journal) {
        let mut rest = SHORTEST_REST;
        loop {
            // Rows that were masked without these are committed during the rest.
            let known = self.secrets.lock().vault.secrets().len();
            if end.recv_timeout(rest) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            if known > self.done {
                let (start, found) = (Instant::now(), self.search());
                journal.add_at_once(|rows| self.report(found, rows));
                (self.done, rest) = (known, SHORTEST_REST.max(start.elapsed() * REST_PER_WORK));
            }
        }
    }

    /// Call it once all else is committed.
    pub fn finish(&self) -> Rows {
        let mut rows = Rows::default();
        self.report(self.search(), &mut rows);
        rows
    }

    /// The first row of each, by its fingerprint.
    fn search(&self) -> Result<Vec<(i64, &'static str, Hit)>, Error> {
        let (vault, mut first) = (self.secrets.lock().vault.since(self.done), BTreeMap::new());
        if vault.secrets().is_empty() {
            return Ok(Vec::new());
        }
        let engine = Engine::open(&self.store)?.only(self.session.as_str())?;
        for table in tables::ALL
            .iter()
            .filter(|it| !matches!(it.name, "syscall_counts" | "traffic" | "actions"))
        {
            for batch in engine.query(&format!("select * from {}", table.name))?.batches {
                find_unmasked(&vault, table.name, &batch?, |seq, hit| {
                    let known = first.entry(hit.fingerprint().map(str::to_owned)).or_insert((
                        seq,
                        table.name,
                        hit.clone(),
                    ));
                    if seq < known.0 {
                        *known = (seq, table.name, hit);
                    }
                });
            }
        }
        Ok(first.into_values().collect())
    }

    fn report(&self, found: Result<Vec<(i64, &'static str, Hit)>, Error>, rows: &mut Rows) {
        match found {
            Ok(found) => found.iter().for_each(|(seq, table, hit)| {
                self.secrets.lock().sight_unmasked(hit, table, *seq, rows)
            }),
            Err(error) => {
                let reason = &format!(
                    "earlier rows could not be looked through for a secret that was learned late: {error}"
                );
                rows.push(
                    Origin::host_now(),
                    Gap { kind: "unwatched", reason, source: "sightings", ..Gap::default() },
                );
            }
        }
    }
}
