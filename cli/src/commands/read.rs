//! `porthole sessions`, `findings` and `incidents`. A damaged file is named, and the rest is still read.

use anyhow::Result;
use porthole_query::Engine;
use porthole_replay::Recorded;
use porthole_schema::SessionId;

use crate::arguments::Listing;
use crate::output::{self, Format};
use crate::places::Places;
use crate::{CHECK_FAILED, say};

/// What a table on a terminal has room for. The other formats have every column.
const SESSION_COLUMNS: &str = "session_id, name, to_char(started_at, '%F %T') as started, exit_code as exit, complete, findings, severity,
    case when length(command) > 50 then left(command, 49) || '…' else command end as command";
const FINDING_COLUMNS: &str = "left(finding_id, 8) as finding, to_char(ts, '%F %T') as time, left(session_id, 8) as session, severity, rule,
    coalesce(decision, status) as status, summary";
const INCIDENT_COLUMNS: &str = "left(incident_id, 8) as incident, to_char(ts, '%F %T') as time, concat(left(session_id, 8), ' +' || nullif(cardinality(sessions) - 1, 0)) as session, severity, findings, status, title";

pub fn sessions(places: &Places, listing: &Listing) -> Result<u8> {
    let columns = if listing.format == Format::Table { SESSION_COLUMNS } else { "*" };
    list(&places.engine()?, &listing.filter().sessions(columns), listing.format)
}

pub fn findings(
    places: &Places,
    session: Option<&str>,
    all: bool,
    listing: &Listing,
) -> Result<u8> {
    let columns = if listing.format == Format::Table { FINDING_COLUMNS } else { "*" };
    list(&narrowed(places, session)?, &listing.filter().findings(columns, all), listing.format)
}

pub fn incidents(places: &Places, session: Option<&str>, listing: &Listing) -> Result<u8> {
    let columns = if listing.format == Format::Table { INCIDENT_COLUMNS } else { "*" };
    list(&narrowed(places, session)?, &listing.filter().incidents(columns), listing.format)
}

pub fn narrowed(places: &Places, session: Option<&str>) -> Result<Engine> {
    if let Some(id) = session.filter(|_| places.store.remote().is_some()) {
        let own = places.store.snapshot_of(&[id.into()].into())?;
        if own.session(id)?.is_some_and(|it| !it.is_erased()) {
            return Ok(Engine::of(own)?.only(id)?);
        }
    }
    let engine = places.engine()?;
    match session {
        Some(session) => Ok(engine.only(find(&engine, session)?.as_str())?),
        None => Ok(engine),
    }
}

pub fn recorded(engine: &Engine, session: &str) -> Result<Recorded> {
    Ok(Recorded::open(engine, find(engine, session)?)?)
}

pub fn unsearched(damage: &porthole_store::Error) {
    say(&format!("no name was looked for in one file: {damage}"));
}

pub fn find(engine: &Engine, session: &str) -> Result<SessionId> {
    Ok(engine.around_damage(unsearched, |engine| engine.find_kept_session(session))?)
}

pub fn list(engine: &Engine, sql: &str, format: Format) -> Result<u8> {
    let mut code = 0;
    let skipped = |damage: &_| {
        say(&format!("this list lacks the rows of one file: {damage}"));
        code = CHECK_FAILED;
    };
    output::print(engine.around_damage(skipped, |engine| engine.query(sql)?.gathered())?, format)?;
    Ok(code)
}
