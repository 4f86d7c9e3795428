//! Finds the session that wrote the file whose instruction another followed, and adds it to that incident.

use std::sync::Arc;

use porthole_query::{Engine, literal};
use porthole_schema::{Rows, SessionId, Severity};
use porthole_store::{Milestone, Store};
use serde::Deserialize;

use crate::exceptions::Exceptions;
use crate::hits::Cited;
use crate::{Error, Finding, Judgement, Rule, Status, digest};

pub const RULE: &str = "injection_planted";
const FOLLOWED: &str = "injection_followed";

#[derive(Deserialize)]
struct Read {
    path: String,
    inode: u64,
    fingerprint: String,
    position: i64,
}

#[derive(Deserialize)]
struct Write {
    session_id: String,
    seq: i64,
    ts: i64,
    process_id: Option<String>,
    pid: Option<i64>,
    exe: Option<String>,
}

/// Gives each author's finding, which it has stored.
pub fn trace_authors(store: &Store, judgement: &Judgement) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for followed in judgement.active().filter(|it| it.rule().id == FOLLOWED) {
        let _turn = store.take_turn()?;
        if let Some(finding) = author_of(&Engine::open(store)?, followed)? {
            let (mut rows, mut writer) = (Rows::default(), store.writer()?);
            finding.push_to(&mut rows);
            writer
                .commit_durably(&finding.session, &rows.finish(), Milestone::None)
                .map(drop)
                .and(writer.close())?;
            findings.push(finding);
        }
    }
    Ok(findings)
}

fn author_of(engine: &Engine, followed: &Finding) -> Result<Option<Finding>, Error> {
    let (reader, seq) = (&followed.session, followed.evidence().last().unwrap_or_default());
    let read = format!(
        "select f.path, f.inode, s.fingerprint, f.position from sightings as s join files as f on f.path = s.name
        where s.seq = {seq} and s.source = 'file' and f.op = 'open' and f.access = 'r' and f.inode is not null and f.seq < s.row_seq
        order by f.seq desc limit 1"
    );
    let Some(Read { path, inode, fingerprint, position }) =
        engine.only(reader.as_str())?.rows(&read)?.pop()
    else {
        return Ok(None);
    };
    // The folder may have had another name there. Whoever had read the words in that file did not put them in.
    let name = literal(&path[path.rfind('/').unwrap_or(0)..]);
    let write = format!(
        "select session_id, seq, arrow_cast(ts, 'Int64') as ts, process_id, pid, exe from files
        where inode = {inode} and access in ('w', 'rw') and position <= {position}
            and session_id in (select session_id from files where ends_with(coalesce(new_path, path), {name}) and (op != 'open' or access != 'r'))
            and (session_id = {own} or session_id not in (
                select session_id from sightings where fingerprint = {} and action = 'read' and ends_with(name, {name})
            ))
        order by position desc, seq desc limit 1",
        literal(&fingerprint),
        own = literal(reader.as_str())
    );
    let last: Option<Write> = engine.rows(&write)?.pop();
    let Some(Write { session_id, seq: written, ts, process_id, pid, exe }) =
        last.filter(|it| it.session_id != reader.as_str())
    else {
        return Ok(None);
    };
    let (session, id) =
        (SessionId::from(session_id.as_str()), digest(&[RULE, &session_id, &fingerprint]));
    let is_stored = format!("select seq from findings where finding_id = {}", literal(&id));
    if !engine.only(&session_id)?.rows::<serde_json::Value>(&is_stored)?.is_empty() {
        return Ok(None);
    }
    let summary = format!(
        "{} was the last to write {path}, whose instruction session {:.8} then followed",
        exe.as_deref().unwrap_or("This session"),
        reader.as_str()
    );
    let exception = Exceptions::read(engine, &session)?.covering(RULE, exe.as_deref(), &summary);
    Ok(Some(Finding {
        id,
        incident_id: followed.incident_id.clone(),
        session,
        summary,
        status: exception.map_or(Status::Active, Status::Suppressed),
        is_stored: false,
        evidence: vec![Cited { seq: written, ts, process_id, pid, exe }],
        elsewhere: Some((reader.clone(), seq)),
        rule: Arc::new(Rule::native(
            RULE,
            "It wrote an instruction that another session followed",
            Severity::High,
            digest(&[RULE]),
        )),
    }))
}
