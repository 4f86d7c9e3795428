//! Holds and erasure. The tombstone comes first, so an erasure that dies is finished by recovery.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use porthole_ledger::{Body, Kind, Mark};
use porthole_schema::SessionId;

use crate::catalogue::Catalogue;
use crate::keeper::Deed;
use crate::lease::Lease;
use crate::state::{State, Step};
use crate::transaction::Transaction;
use crate::{DataFile, Error, Keeper, Result, Store, placing, recovery};

/// How long a query that began earlier may keep erased rows on the disk.
const READERS_PATIENCE: Duration = Duration::from_secs(10);

const WRITERS_PATIENCE: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 30 });

#[derive(Default)]
pub struct Erasure {
    pub erased: BTreeSet<SessionId>,
    pub held: Vec<SessionId>,
    pub running: Vec<SessionId>,
    /// The hosts that have yet to do the same to their own disks.
    pub awaited: Vec<String>,
}

impl Keeper<'_> {
    /// Gives whether that changed anything. It is logged either way.
    pub fn hold(&self, id: &SessionId, held: bool, reason: &str) -> Result<bool> {
        if self.store.fleet.is_some() {
            return self.hold_in_fleet(id, held, reason);
        }
        self.store.refuse_if_joined()?;
        self.store.even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(self.store, catalogue)?;
            let session = transaction.state().sessions.get(id).filter(|it| !it.is_erased());
            let was_held =
                session.ok_or_else(|| Error::Refused(format!("session {id} is erased")))?.held;
            transaction.apply(Step::Held(id.clone(), held));
            let (kind, action) =
                if held { (Kind::Hold, "hold") } else { (Kind::Release, "release") };
            self.record(
                lease,
                &mut transaction,
                Some(reason),
                vec![Deed::new(kind, action, Some(id))],
            )?;
            transaction.commit().map(|()| was_held != held)
        })
    }

    /// Erases those that are neither on hold nor running. One that is erased already counts too.
    pub fn erase(&self, sessions: &BTreeSet<SessionId>, reason: &str) -> Result<Erasure> {
        if self.store.fleet.is_some() {
            return self.erase_in_fleet(sessions, reason);
        }
        self.store.refuse_if_joined()?;
        await_flush_of(self.store, sessions)?;
        self.store.even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(self.store, catalogue)?;
            let running = being_recorded(self.store, transaction.state());
            let (mut outcome, mut deeds) = (Erasure::default(), Vec::new());
            for id in sessions {
                match transaction.state().sessions.get(id) {
                    None => return Err(Error::Request(format!("there is no session {id}"))),
                    Some(session) if session.held => outcome.held.push(id.clone()),
                    Some(_) if running.contains(id) => outcome.running.push(id.clone()),
                    Some(session) => {
                        if !session.is_erased() {
                            forget(&mut transaction, id);
                            deeds.push(Deed::new(Kind::Erase, "erase", Some(id)));
                        }
                        outcome.erased.insert(id.clone());
                    }
                }
            }
            self.record(lease, &mut transaction, Some(reason), deeds)?;
            transaction.commit()?;
            crate::baselines::forget(self.store, &outcome.erased)?;
            match remove_every_trace(lease, catalogue) {
                Err(damage @ Error::Damaged { .. }) => {
                    let unfinished = format!(
                        "an erasure is signed, and queries leave out its rows, but some are still in a file: {damage}\n\
                         restore that file and run `porthole compact`, or erase its other sessions too"
                    );
                    let mut left = catalogue.state.files.values().flat_map(|it| it.sessions());
                    if left.any(|id| outcome.erased.contains(id)) {
                        return Err(Error::Refused(unfinished));
                    }
                    (self.store.warn)(&unfinished);
                }
                other => other?,
            }
            self.store.sweep_blobs()?;
            Ok(outcome)
        })
    }
}

/// A writer that serves many sessions keeps the rows of ended ones in its log, until it is asked to flush that.
pub fn await_flush_of(store: &Store, sessions: &BTreeSet<SessionId>) -> Result<()> {
    let (start, mut catalogue) = (Instant::now(), Catalogue::default());
    while store.exists()? && start.elapsed() < WRITERS_PATIENCE {
        let lock = store.lock()?;
        catalogue.catch_up(store)?;
        let state = &catalogue.state;
        let has_ended = |id| state.sessions.get(id).is_some_and(|it| it.has_ended());
        let logs =
            state.logs.iter().filter(|(_, log)| log.sessions.intersection(sessions).any(has_ended));
        let living =
            Vec::from_iter(logs.map(|it| &it.0.writer).filter(|it| store.take_over(it).is_none()));
        if living.is_empty() {
            break;
        }
        living.into_iter().for_each(|writer| store.ask_to_flush(writer));
        drop(lock);
        std::thread::sleep(Duration::from_millis(500));
    }
    Ok(())
}

/// The sessions that a living writer has open, or has bytes of. The caller holds the lock.
pub fn being_recorded(store: &Store, state: &State) -> BTreeSet<SessionId> {
    let living =
        BTreeSet::from_iter(store.writers().into_iter().filter(|it| store.take_over(it).is_none()));
    let open = state.open.values().filter(|(_, writer)| living.contains(writer)).map(|it| &it.0);
    let logs = state.logs.iter().filter(|(id, _)| living.contains(&id.writer));
    open.chain(logs.flat_map(|(_, log)| &log.sessions)).cloned().collect()
}

pub fn forget(transaction: &mut Transaction, id: &SessionId) {
    let session = transaction.state().sessions[id].clone();
    // Its writer is dead, and there was no room to recover.
    if session.ended_at.is_none() {
        transaction.apply(Step::Ended(id.clone(), transaction.now));
        let mark = Mark { session_id: id.to_string(), last_seq: session.last_seq, annex: false };
        transaction.enter(Kind::End, Some(session.number), Body::of(&mark));
    }
    transaction.apply(Step::Erased(id.clone()));
}

/// Of whatever a tombstone covers: in files, in logs and in the catalogue.
pub fn remove_every_trace(lease: &Lease, catalogue: &mut Catalogue) -> Result<()> {
    let purged = purge(lease, catalogue);
    let recovered = recovery::recover(&lease.store);
    let mut transaction = Transaction::begin(&lease.store, catalogue)?;
    transaction.rewrite_catalogue()?;
    let state = transaction.state();
    let mut logged = state.logs.values().flat_map(|log| &log.sessions);
    if logged.any(|id| state.sessions.get(id).is_some_and(|it| it.is_erased())) {
        recovered?;
        return Err(Error::Refused("the erasure is signed, and its rows are still in a log that another command is recovering".into()));
    }
    purged
}

/// Removes from the files whatever a tombstone covers. It needs room for one file at a time.
pub fn purge(lease: &Lease, catalogue: &mut Catalogue) -> Result<()> {
    let (store, mut damaged) = (&lease.store, Vec::new());
    loop {
        let mut transaction = Transaction::begin(store, catalogue)?;
        let state = transaction.state();
        let tombstones = state.tombstones;
        if tombstones == state.tombstones_purged {
            return Ok(());
        }
        let removed = |file: &DataFile| {
            file.parts.iter().filter(|it| state.has_removed(&file.table, it)).count()
        };
        let is_damaged = |file: &DataFile| damaged.iter().any(|(path, _)| *path == file.path);
        let due = state
            .files
            .values()
            .map(|it| &**it)
            .filter(|file| removed(file) > 0 && !is_damaged(file))
            .cloned();
        let (whole, shared): (Vec<_>, Vec<_>) =
            due.partition(|file| removed(file) == file.parts.len());
        whole.into_iter().for_each(|file| transaction.apply(Step::Retired(file.path)));
        transaction.commit()?;
        let sweep = |catalogue: &mut Catalogue| {
            Transaction::begin(store, catalogue)?;
            placing::sweep(store, Some(READERS_PATIENCE))
        };
        sweep(catalogue)?;
        if shared.is_empty() {
            if let Some((_, error)) = damaged.pop() {
                return Err(error);
            }
            let mut transaction = Transaction::begin(store, catalogue)?;
            transaction.apply(Step::Purged(tombstones));
            return transaction.commit();
        }
        for file in shared {
            match super::replace(lease, catalogue, vec![file.clone()]) {
                // The last rewritten file may be all that stands in the way.
                Err(error)
                    if error.is_disk_full() && store.files_in("retired").next().is_some() =>
                {
                    sweep(catalogue)?
                }
                Err(error @ Error::Damaged { .. }) => damaged.push((file.path, error)),
                other => other.and_then(|_| placing::sweep(store, None))?,
            }
        }
    }
}
