//! Finishes the work of writers that died. It can itself die at any point, and be done again.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;

use porthole_schema::tables::{Gap, Lifecycle};
use porthole_schema::{Origin, Rows, SessionId, Witness};

use crate::catalogue::Catalogue;
use crate::flush::{Log, flush};
use crate::lease::{Lease, is_of};
use crate::state::{Commit, SegmentId, State};
use crate::transaction::Transaction;
use crate::wal::Segment;
use crate::{Error, Milestone, Result, Store, Writer, lifetime, placing};

pub const REASON: &str = "the recorder stopped before the session ended";

pub fn recover(store: &Store) -> Result<()> {
    let dead: Vec<(String, Vec<File>)> = {
        let _lock = store.lock()?;
        let with_locks = |writer: String| store.take_over(&writer).map(|locks| (writer, locks));
        store.writers().into_iter().filter_map(with_locks).collect()
    };
    if dead.is_empty() {
        return placing::sweep(store, None);
    }
    let catalogue = &mut Catalogue::default();
    let state = {
        let mut transaction = Transaction::begin(store, catalogue)?;
        store.signer(transaction.state())?;
        store.trim_ledger(transaction.state().head.bytes)?;
        dead.iter()
            .try_for_each(|(writer, _)| remove_uncommitted(store, transaction.state(), writer))?;
        // The copy may end in a torn write, and an erasure may not have got this far.
        transaction.rewrite_catalogue()?;
        transaction.state().clone()
    };
    let lease = Arc::new(Lease::take(store)?);
    let mut heir = Writer::for_recovery(lease.clone());
    // Emptied logs come first, and a failure stops no other: on a full disk each may make room.
    let mut logs =
        Vec::from_iter(state.logs.iter().filter(|(id, _)| dead.iter().any(|it| it.0 == id.writer)));
    logs.sort_by_key(|(_, log)| !log.commits.is_empty());
    let flushed: Vec<Result<()>> = logs
        .iter()
        .map(|(id, log)| salvage(&lease, catalogue, &mut heir, id, &log.commits))
        .collect();
    let mut open = state.open.values().filter(|(_, writer)| dead.iter().any(|it| it.0 == *writer));
    let finished = Result::from_iter(flushed)
        .and_then(|()| {
            open.try_for_each(|(id, _)| {
                end(store, &mut heir, id, state.sessions[id].last_recorded_at)
            })
        })
        .and_then(|()| match lifetime::purge(&lease, catalogue) {
            // It must not bar the way to every other session.
            Err(error @ Error::Damaged { .. }) => {
                (store.warn)(&format!("an erasure is unfinished: {error}"));
                Ok(())
            }
            other => other,
        });
    let closed = heir.close();
    finished.and(closed)?;
    dead.iter().try_for_each(|(writer, _)| store.remove(&store.writer_lock(writer)))?;
    placing::sweep(store, None)
}

fn remove_uncommitted(store: &Store, state: &State, writer: &str) -> Result<()> {
    let named = BTreeSet::from_iter(state.logs.keys().map(|id| store.root.join(id.path())));
    let own = store.files_in("wal").chain(store.files_in("staging")).filter(|it| is_of(writer, it));
    own.filter(|path| !named.contains(path)).try_for_each(|path| store.remove(&path))
}

/// Flushes what can be read of a log. The rest becomes gaps.
fn salvage(
    lease: &Lease,
    catalogue: &mut Catalogue,
    heir: &mut Writer,
    id: &SegmentId,
    commits: &[Commit],
) -> Result<()> {
    let (segment, mut lost) = (Segment::open(&lease.store, id)?, BTreeSet::new());
    for commit in commits {
        let Err(damage) = segment.check(commit) else { continue };
        (lease.store.warn)(&damage.to_string());
        let Commit { first_seq, last_seq, .. } = commit;
        let reason = &format!("rows {first_seq} to {last_seq} were damaged in {}", id.path());
        let gap = Gap {
            kind: "lost",
            reason,
            source: "recorder",
            lost: Some(last_seq - first_seq + 1),
            until: None,
            flow_id: None,
        };
        let mut rows = Rows::default();
        let origin = Origin::at(commit.recorded_at, Witness::Host);
        // Without a start, no listing would show that there had been a session.
        if *first_seq == 1 {
            rows.push(origin, Lifecycle { event: "session_start", ..Lifecycle::default() });
        }
        rows.push(origin, gap);
        heir.commit_durably(&commit.session, &rows.finish(), Milestone::None)?;
        lost.insert(commit.position);
    }
    flush(lease, catalogue, id, Log::Finished(&lost))
}

fn end(store: &Store, heir: &mut Writer, session: &SessionId, last_seen: i64) -> Result<()> {
    let (origin, mut rows) = (Origin::at(last_seen, Witness::Host), Rows::default());
    rows.push(origin, Gap { kind: "lost", reason: REASON, source: "recorder", ..Gap::default() });
    let end = Lifecycle {
        event: "session_end",
        clean: Some(false),
        reason: Some(REASON),
        ..Lifecycle::default()
    };
    rows.push(origin, end);
    heir.commit_durably(session, &rows.finish(), Milestone::End)?;
    (store.warn)(&format!("session {session} has been closed as incomplete: {REASON}"));
    Ok(())
}
