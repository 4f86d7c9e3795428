//! `porthole show`.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::Result;
use clap::Args;
use porthole_query::{Engine, Error};
use porthole_replay::{Focus, Recorded};
use porthole_schema::SessionId;

use super::read::find;
use crate::places::{Places, open_bundle};
use crate::say;
use crate::values::{self, Usage};

#[derive(Args)]
pub struct ShowArguments {
    /// An id, the start of one, a name, `last`, or a bundle's file
    #[arg(default_value = "last")]
    pub session: String,
    /// From this time on: a date, a time (UTC unless it has a zone), or an age such as 1h
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<i64>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<i64>,
    /// Only a process and what it started: its id, its pid, or its program's name
    #[arg(long, value_name = "P", group = "part", value_parser = values::words)]
    process: Option<String>,
    /// Only what a tool call caused: its id, or the number of its row
    #[arg(long, value_name = "CALL", group = "part", value_parser = values::words)]
    call: Option<String>,
    /// Only a finding's evidence and its processes: the start of its id, or its rule
    #[arg(long, value_name = "FINDING", group = "part", value_parser = values::words)]
    finding: Option<String>,
    /// In place of the story, walk back from this row to its causes
    #[arg(long, value_name = "SEQ", group = "part", value_parser = values::seq, conflicts_with_all = ["since", "until", "follow"])]
    why: Option<i64>,
    /// After the story, print each event as it comes, until the session ends
    #[arg(short, long)]
    follow: bool,
}

pub fn show(places: &Places, arguments: ShowArguments) -> Result<()> {
    let ShowArguments { ref session, since, until, process, call, finding, why, follow } =
        arguments;
    if since.zip(until).is_some_and(|(since, until)| since >= until) {
        return Err(Usage("--since must come before --until".into()).into());
    }
    let focus = Focus { since, until, process, call, finding };
    let tell = |engine: &Engine, id: &SessionId| -> Result<()> {
        let text = match why {
            Some(seq) => Recorded::open(engine, id.clone())?.why(seq)?,
            None => porthole_replay::story(engine, id.as_str(), &focus)?,
        };
        Ok(stdout().write_all(text.as_bytes())?)
    };
    let found = |engine| Ok((find(&engine, session)?, engine));
    // A session's name comes first, as any file may have that name too.
    let is_file = places.job.is_none() && Path::new(session).is_file();
    let in_store = if is_file && !places.has_record().unwrap_or(false) {
        Err(Error::NoSessions.into())
    } else {
        alone(places, session)
            .filter(|_| why.is_none())
            .map_or_else(|| places.engine(), Ok)
            .and_then(found)
    };
    let (id, engine) = match in_store {
        Err(_) if is_file => return each_in_bundle(session.as_ref(), tell),
        found => found?,
    };
    tell(&engine, &id)?;
    let told = engine.snapshot().session(id.as_str())?.unwrap_or_default();
    if follow && !told.has_ended() && places.bundle().is_none() {
        writeln!(stdout(), "\nAs it goes on")?;
        let seq = told.last_seq;
        // While a snapshot lives, erasure and compaction cannot remove its files.
        drop(engine);
        porthole_replay::follow(&places.store, &id, seq, &focus, stdout())?;
    }
    Ok(())
}

/// Of a large fleet, just the session with this id and the access log. A lasting home links it to others.
fn alone(places: &Places, id: &str) -> Option<Engine> {
    let wanted = places.store.remote().map(|_| [id.into(), SessionId::store()].into())?;
    let engine = Engine::of(places.store.snapshot_of(&wanted).ok()?).ok()?;
    let homeless =
        engine.rows::<serde_json::Value>("select 1 from sessions where home is null").ok()?;
    (!homeless.is_empty()).then_some(engine)
}

fn each_in_bundle(path: &Path, tell: impl Fn(&Engine, &SessionId) -> Result<()>) -> Result<()> {
    let engine = open_bundle(path)?;
    let mut kept =
        Vec::from_iter(engine.snapshot().sessions()?.iter().filter(|it| !it.1.is_erased()));
    kept.sort_by_key(|(_, session)| session.number);
    let erased = engine.snapshot().sessions()?.len() - kept.len();
    say(&format!(
        "the bundle verifies; sessions in it: {}, and tombstones of {erased} more",
        kept.len()
    ));
    kept.iter().try_for_each(|(id, _)| tell(&engine, id).and_then(|()| Ok(writeln!(stdout())?)))
}
