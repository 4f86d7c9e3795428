//! A person's decision about a finding, or about all of an incident's, and who is to make it.

use std::collections::{BTreeMap, BTreeSet};

use porthole_query::{Engine, literal};
use porthole_schema::tables::{Assignment, Decision};
use porthole_schema::{Origin, Row, Rows, SessionId};
use porthole_store::{Keeper, Milestone};
use serde::Deserialize;

use crate::Error;

#[derive(Deserialize)]
struct Named {
    session_id: String,
    finding_id: String,
    incident_id: String,
    /// The finding's or the incident's, whichever was asked for.
    id: String,
}

fn named(keeper: &Keeper, wanted: &str) -> Result<Vec<Named>, Error> {
    let named = |column| {
        format!(
            "select session_id, finding_id, incident_id, {column} as id, seq from findings where starts_with({column}, {})",
            literal(wanted)
        )
    };
    let sql = format!("{} union all {} order by seq", named("finding_id"), named("incident_id"));
    let findings: Vec<Named> = Engine::open(keeper.store)?.rows(&sql)?;
    let ids = BTreeSet::from_iter(findings.iter().map(|it| it.id.as_str()));
    match Vec::from_iter(ids.into_iter().take(5))[..] {
        [_] => Ok(findings),
        [] => Err(Error::Request(format!(
            "no finding or incident has the id or prefix `{wanted}`; `porthole findings` lists them"
        ))),
        ref several => {
            Err(Error::Request(format!("`{wanted}` begins several ids: {}", several.join(", "))))
        }
    }
}

/// Each row goes to its finding's session, and is erased with that.
fn commit<'a, R: Row>(
    keeper: &Keeper,
    rows: impl Iterator<Item = (&'a Named, R)>,
) -> Result<(), Error> {
    let mut by_session = BTreeMap::<SessionId, Rows>::new();
    for (finding, row) in rows {
        by_session
            .entry(finding.session_id.as_str().into())
            .or_default()
            .push(Origin::host_now(), row);
    }
    let mut writer = keeper.store.writer()?;
    let committed = by_session.iter_mut().try_for_each(|(session, rows)| {
        writer.commit_durably(session, &rows.finish(), Milestone::None).map(drop)
    });
    Ok(committed.and(writer.close())?)
}

/// `wanted` is the id of either, or the start of one. Gives the findings' ids.
pub fn triage(
    keeper: &Keeper,
    wanted: &str,
    decision: &str,
    reason: &str,
) -> Result<Vec<String>, Error> {
    let (findings, actor) = (named(keeper, wanted)?, &keeper.actor);
    let rows = findings
        .iter()
        .map(|it| (it, Decision { finding_id: &it.finding_id, actor, decision, reason }));
    commit(keeper, rows)?;
    Ok(findings.into_iter().map(|it| it.finding_id).collect())
}

/// A finding stands for its incident, whose id this gives.
pub fn assign(keeper: &Keeper, wanted: &str, assignee: Option<&str>) -> Result<String, Error> {
    let (mut findings, actor) = (named(keeper, wanted)?, &keeper.actor);
    findings.sort_by(|a, b| a.session_id.cmp(&b.session_id));
    findings.dedup_by(|a, b| a.session_id == b.session_id);
    let rows = findings
        .iter()
        .map(|it| (it, Assignment { incident_id: &it.incident_id, actor, assignee }));
    commit(keeper, rows)?;
    Ok(findings.swap_remove(0).incident_id)
}
