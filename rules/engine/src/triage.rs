//! A person's decision about a finding, or about all of an incident's.

use std::collections::{BTreeMap, BTreeSet};

use porthole_query::{Engine, literal};
use porthole_schema::tables::Decision;
use porthole_schema::{Origin, Rows, SessionId};
use porthole_store::{Keeper, Milestone};
use serde::Deserialize;

use crate::Error;

#[derive(Deserialize)]
struct Named {
    session_id: String,
    finding_id: String,
    /// The finding's or the incident's, whichever was asked for.
    id: String,
}

/// `wanted` is the id of either, or the start of one. Gives the findings' ids.
pub fn triage(
    keeper: &Keeper,
    wanted: &str,
    decision: &str,
    reason: &str,
) -> Result<Vec<String>, Error> {
    let named = |column| {
        format!(
            "select session_id, finding_id, {column} as id, seq from findings where starts_with({column}, {})",
            literal(wanted)
        )
    };
    let sql = format!("{} union all {} order by seq", named("finding_id"), named("incident_id"));
    let findings: Vec<Named> = Engine::open(keeper.store)?.rows(&sql)?;
    let ids = BTreeSet::from_iter(findings.iter().map(|it| it.id.as_str()));
    match Vec::from_iter(ids.into_iter().take(5))[..] {
        [_] => {}
        [] => {
            let why = format!(
                "no finding or incident has the id or prefix `{wanted}`; `porthole findings` lists them"
            );
            return Err(Error::Request(why));
        }
        ref several => {
            return Err(Error::Request(format!(
                "`{wanted}` begins several ids: {}",
                several.join(", ")
            )));
        }
    }
    // A decision is erased with its finding's session.
    let mut by_session = BTreeMap::<SessionId, Rows>::new();
    for Named { session_id, finding_id, .. } in &findings {
        let rows = by_session.entry(session_id.as_str().into()).or_default();
        rows.push(
            Origin::host_now(),
            Decision { finding_id, actor: &keeper.actor, decision, reason },
        );
    }
    let mut writer = keeper.store.writer()?;
    let committed = by_session.iter_mut().try_for_each(|(session, rows)| {
        writer.commit_durably(session, &rows.finish(), Milestone::None).map(drop)
    });
    committed.and(writer.close())?;
    Ok(findings.into_iter().map(|it| it.finding_id).collect())
}
