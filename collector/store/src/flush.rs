//! Turns a log's commits into Parquet files, and seals them in the same change.
//!
//! Anybody may flush any log, even while it is being written. Of two that race, one starts again.

use std::collections::BTreeSet;

use chrono::{DateTime, NaiveDate};
use porthole_ledger::{Body, Digest, Kind, RowHasher, Seal};
use porthole_schema::tables;

use crate::catalogue::Catalogue;
use crate::file::{Part, Positions, Shift};
use crate::lease::{Lease, Staged};
use crate::parquet_io::Encoder;
use crate::state::{Commit, SegmentId, State, Step};
use crate::transaction::Transaction;
use crate::wal::Segment;
use crate::{Error, Result};

/// A fault is traced to one seal, so a seal takes no further commit once it has this many rows.
const SEAL_ROWS: i64 = if cfg!(test) { 50 } else { 64 << 10 };

#[derive(Clone, Copy)]
pub enum Log<'a> {
    Growing,
    /// Nothing more is added, so it is removed. The commits at these positions are given up as lost.
    Finished(&'a BTreeSet<i64>),
}

/// Commits of one session that follow each other, and get one seal.
struct Run<'a> {
    commits: Vec<&'a Commit>,
    number: u64,
    salt: Digest,
    seal: Seal,
}

pub fn date_of(time: i64) -> NaiveDate {
    DateTime::from_timestamp_nanos(time).date_naive()
}

pub fn flush(lease: &Lease, catalogue: &mut Catalogue, id: &SegmentId, log: Log) -> Result<()> {
    let store = &lease.store;
    let commits_in =
        |state: &State| state.logs.get(id).map(|log| log.commits.clone()).unwrap_or_default();
    loop {
        let segment = {
            let _lock = store.lock()?;
            catalogue.catch_up(store)?;
            Segment::open(store, id)?
        };
        let commits = commits_in(&catalogue.state);
        let lost = |commit: &Commit| match log {
            Log::Finished(lost) if lost.contains(&commit.position) => Some(id.path()),
            _ => None,
        };
        let (mut runs, mut files) = (Vec::new(), Vec::new());
        for day in commits.chunk_by(|a, b| date_of(a.recorded_at) == date_of(b.recorded_at)) {
            let mut of_day = split(day, &catalogue.state, lost);
            files.extend(write(lease, &segment, date_of(day[0].recorded_at), &mut of_day)?);
            runs.extend(of_day);
        }

        let mut transaction = Transaction::begin(store, catalogue)?;
        let now = commits_in(transaction.state());
        if !now
            .iter()
            .take(commits.len())
            .map(|it| it.position)
            .eq(commits.iter().map(|it| it.position))
        {
            continue;
        }
        runs.iter()
            .for_each(|run| transaction.enter(Kind::Rows, Some(run.number), Body::of(&run.seal)));
        files.into_iter().for_each(|staged| transaction.add(staged));
        match log {
            Log::Finished(_) => transaction.apply(Step::Dropped(id.clone())),
            Log::Growing if commits.is_empty() => {}
            Log::Growing => transaction.apply(Step::Flushed(id.clone(), commits.len())),
        }
        return transaction.commit();
    }
}

fn split<'a>(
    commits: &'a [Commit],
    state: &State,
    lost: impl Fn(&Commit) -> Option<String>,
) -> Vec<Run<'a>> {
    let mut sorted = Vec::from_iter(commits.iter().filter(|it| it.first_seq <= it.last_seq));
    sorted.sort_by_key(|commit| (&commit.session, commit.first_seq));
    let mut runs: Vec<Run> = Vec::new();
    for commit in sorted {
        let Commit { ref session, first_seq, last_seq, .. } = *commit;
        let lost_in = lost(commit);
        let goes_on = |Run { seal, .. }: &&mut Run| {
            (seal.session_id.as_str(), seal.last_seq + 1, &seal.lost_in)
                == (session.as_str(), first_seq, &lost_in)
                && first_seq - seal.first_seq < SEAL_ROWS
        };
        if let Some(run) = runs.last_mut().filter(goes_on) {
            run.seal.last_seq = last_seq;
            run.commits.push(commit);
        } else if let Some((number, Some(salt))) =
            state.sessions.get(session).map(|it| (it.number, it.salt))
        {
            let seal = Seal {
                session_id: session.to_string(),
                first_seq,
                last_seq,
                lost_in,
                ..Seal::default()
            };
            runs.push(Run { commits: vec![commit], number, salt, seal });
        }
    }
    runs
}

/// Writes a file for each table, and fills in the seals.
fn write(
    lease: &Lease,
    segment: &Segment,
    date: NaiveDate,
    runs: &mut [Run],
) -> Result<Vec<Staged>> {
    let mut files = Vec::new();
    for table in tables::ALL {
        let mut encoder = None;
        for run in runs.iter_mut().filter(|run| run.seal.lost_in.is_none()) {
            let (mut hasher, mut first, mut last) = (RowHasher::default(), i64::MAX, None);
            for &commit in &run.commits {
                let Some(batch) = segment.read(commit, table)? else { continue };
                hasher.add(&batch).map_err(|why| Error::Refused(why.0))?;
                encoder.get_or_insert_with(|| Encoder::new(table)).write(&batch);
                (first, last) = (first.min(commit.position), Some(commit));
            }
            let Some((last, encoder)) = last.zip(encoder.as_mut()) else { continue };
            let sealed = hasher.finish(&run.salt);
            run.seal.tables.insert(table.name.to_owned(), sealed);
            encoder.parts.push(Part {
                session: last.session.clone(),
                first_seq: run.seal.first_seq,
                last_seq: run.seal.last_seq,
                rows: sealed.rows,
                recorded_until: last.recorded_at,
                positions: Positions { first, last: last.position },
                shift: Shift::NONE,
            });
        }
        if let Some(encoder) = encoder {
            files.push(lease.stage(table, date, encoder.finish())?);
        }
    }
    Ok(files)
}
