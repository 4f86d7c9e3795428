//! The rules over a stored session.

use std::sync::Arc;

use porthole_query::{Engine, literal};
use porthole_schema::{Rows, SessionId, Stamped, tables};
use porthole_store::{Milestone, Writer};
use serde::Deserialize;

use crate::judge::SOURCE;
use crate::{Error, Judge, Judgement, Pack, Sources, Status};

/// How many of a session's rows are in memory at once.
const PAGE: i64 = 1 << 17;

#[derive(Deserialize)]
struct Stored {
    finding_id: String,
    incident_id: String,
    status: Option<String>,
    exception_id: Option<i64>,
}

/// It writes nothing. A finding that is stored already keeps its incident and its status.
pub fn scan(
    pack: &Arc<Pack>,
    engine: &Arc<Engine>,
    session: &SessionId,
) -> Result<Judgement, Error> {
    run(Judge::new(pack.clone(), session.clone()), pack, engine, session)
}

/// A session's anomalies, by a version of a profile's baseline or by the newest. It writes nothing.
pub fn score(
    engine: &Arc<Engine>,
    session: &SessionId,
    profile: &str,
    version: Option<u32>,
) -> Result<Judgement, Error> {
    let pack = Arc::new(Sources::default().plan());
    let mut judge = Judge::new(pack.clone(), session.clone());
    judge.score_by(engine.snapshot(), profile, version)?;
    run(judge, &pack, engine, session)
}

fn run(
    mut judge: Judge,
    pack: &Pack,
    engine: &Arc<Engine>,
    session: &SessionId,
) -> Result<Judgement, Error> {
    let (own, is_scored) = (engine.only(session.as_str())?, judge.anomalies.is_some());
    let own = if is_scored { own.serial()? } else { own };
    for row in
        own.rows::<Stored>("select finding_id, incident_id, status, exception_id from findings")?
    {
        let raised =
            if row.status.as_deref() == Some("shadow") { Status::Shadow } else { Status::Active };
        judge.stored.insert(
            row.finding_id,
            (row.incident_id, row.exception_id.map_or(raised, Status::Suppressed)),
        );
    }
    let is_read = |table: &&&porthole_schema::Table| {
        pack.screen.reads(table)
            || matches!(table.name, "lifecycle" | "execs")
            || (is_scored && porthole_baseline::TABLES.iter().any(|it| it.0 == table.name))
    };
    let last_seq = engine.snapshot().session(session.as_str())?.map_or(0, |it| it.last_seq);
    for first in (1..=last_seq).step_by(PAGE as usize) {
        let mut page = Stamped::new();
        for table in tables::ALL.iter().filter(is_read) {
            let sql = format!(
                "select * from {} where seq between {first} and {}",
                table.name,
                first + PAGE - 1
            );
            for batch in own.query(&sql)?.batches {
                page.push((table, batch?));
            }
        }
        judge.observe(&page);
        porthole_progress::advance(PAGE.min(last_seq + 1 - first) as u64);
    }
    judge.finish();
    Ok(judge.take(|| Some(engine.clone())))
}

/// Adds what a scan found and the store lacks. The caller has had the store's turn since before `engine` was opened.
pub fn commit_scan(
    writer: &mut Writer,
    engine: &Engine,
    session: &SessionId,
    judgement: &Judgement,
) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Gap {
        reason: String,
    }

    let mut rows = Rows::default();
    judgement
        .findings
        .iter()
        .filter(|it| !it.is_stored)
        .for_each(|finding| finding.push_to(&mut rows));
    if !judgement.failures.is_empty() {
        let known: Vec<Gap> = engine
            .only(session.as_str())?
            .rows(&format!("select reason from gaps where source = {}", literal(SOURCE)))?;
        let new = judgement
            .failures
            .iter()
            .filter(|it| !known.iter().any(|gap| gap.reason == it.recorded()));
        Judgement { failures: new.cloned().collect(), ..Judgement::default() }.push_to(&mut rows);
    }
    if rows.count() > 0 {
        writer.commit_durably(session, &rows.finish(), Milestone::None)?;
    }
    Ok(())
}
