//! `porthole hold`, `erase`, `retention` and `compact`.

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array};
use bytesize::ByteSize;
use clap::{ArgGroup, Args, Subcommand};
use porthole_schema::SessionId;
use porthole_store::{Compaction, Expiry, Retention};

use crate::output::{self, Format};
use crate::places::Places;
use crate::values::{self, Usage};
use crate::{CHECK_FAILED, say};

/// A host's own store may have only its confirmation of a hold. The fleet has the hold itself, and numbers its rows from 10^12.
const HOLDS: &str = "select target as session_id, ts as since, actor, reason from (
    select *, row_number() over (partition by target order by ts desc, seq desc) as age
    from actions where action in ('hold', 'release') or (action = 'confirm' and detail in ('hold', 'release') and seq < 1000000000000)
) where age = 1 and 'hold' in (action, detail) order by ts, seq";

#[derive(Subcommand)]
pub enum HoldCommand {
    /// Put a session on hold
    Add(HoldArguments),
    /// Let it be erased, or expire, again
    Release(HoldArguments),
    /// List the sessions on hold
    List {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
}

#[derive(Args)]
pub struct HoldArguments {
    /// An id, the start of one, a name, or `last`
    session: String,
    /// Why, for the access log
    #[arg(long, value_name = "TEXT", value_parser = values::words)]
    reason: String,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)))]
pub struct EraseArguments {
    /// An id, the start of one, a name (its newest session), or `last`
    #[arg(group = "which")]
    session: Option<String>,
    /// Every session with this label; repeat it to ask for several
    #[arg(long = "label", value_name = "K=V", value_parser = values::label, group = "which")]
    labels: Vec<(String, String)>,
    /// Why. It is kept for ever, so leave out what is being erased
    #[arg(long, value_name = "TEXT", value_parser = values::words)]
    reason: String,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct RetentionArguments {
    /// Remove what is listed. Without this it is a dry run
    #[arg(long)]
    apply: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(subcommand)]
    command: Option<RetentionCommand>,
}

#[derive(Subcommand)]
enum RetentionCommand {
    /// Say how long rows are kept, such as `1y io=30d`. It replaces the last setting, and removes nothing
    Set {
        /// An age or `forever`, for one table or for all the others [default: forever]
        #[arg(required = true, value_name = "[TABLE=]AGE", value_parser = values::lifetime)]
        ages: Vec<(Option<String>, Option<Duration>)>,
        /// Why, for the access log
        #[arg(long, value_name = "TEXT", value_parser = values::words)]
        reason: Option<String>,
    },
}

pub fn hold(places: &Places, command: HoldCommand) -> Result<()> {
    let (held, HoldArguments { session, reason }) = match command {
        HoldCommand::List { format } => {
            return output::print(places.engine()?.query(HOLDS)?, format);
        }
        HoldCommand::Add(arguments) => (true, arguments),
        HoldCommand::Release(arguments) => (false, arguments),
    };
    let id = find(places, &session)?;
    let state = match (held, places.keeper().hold(&id, held, &reason)?) {
        (true, true) => "is on hold",
        (true, false) => "was on hold already",
        (false, true) => "is released",
        (false, false) => "was not on hold",
    };
    Ok(writeln!(stdout(), "session {id} {state}")?)
}

/// A damaged file may hide a name's newest session, and acting on an older one would do harm.
fn find(places: &Places, session: &str) -> Result<SessionId> {
    match places.engine()?.find_session(session) {
        Err(error @ porthole_query::Error::Store(_)) => Err(anyhow::Error::from(error)
            .context("give the session's whole id, as names cannot be read")),
        found => Ok(found?),
    }
}

pub fn labelled(places: &Places, labels: &[(String, String)]) -> Result<BTreeSet<SessionId>> {
    let sessions = places.engine()?.labelled(labels)?;
    if sessions.is_empty() {
        let given = labels.iter().map(|(key, value)| (key, value));
        let labels = Vec::from_iter(
            given.chain(&places.store.view().labels).map(|(key, value)| format!("{key}={value}")),
        );
        return Err(Usage(format!("no session has the label {}", labels.join(" and "))).into());
    }
    Ok(sessions)
}

pub fn erase(places: &Places, arguments: &EraseArguments) -> Result<u8> {
    let sessions = match &arguments.session {
        Some(session) => [find(places, session)?].into(),
        None => labelled(places, &arguments.labels)?,
    };
    let outcome = places.keeper().erase(&sessions, &arguments.reason)?;
    outcome.held.iter().for_each(|id| {
        say(&format!("session {id} is on hold, and was not erased; see `porthole hold list`"))
    });
    outcome
        .running
        .iter()
        .for_each(|id| say(&format!("session {id} is still being recorded, and was not erased")));
    for host in &outcome.awaited {
        say(&format!(
            "the bucket has none of it now; {host} erases its own copy when it next syncs, and `porthole fleet list` shows that"
        ));
    }
    // Whether or not anybody reads this, the code must tell of those.
    let _ = outcome.erased.iter().try_for_each(|id| writeln!(stdout(), "session {id} is erased"));
    Ok(if outcome.erased.len() == sessions.len() { 0 } else { CHECK_FAILED })
}

pub fn retention(places: &Places, arguments: RetentionArguments) -> Result<()> {
    if let Some(RetentionCommand::Set { ages, reason }) = arguments.command {
        let mut retention = Retention::default();
        if BTreeSet::from_iter(ages.iter().map(|it| &it.0)).len() < ages.len() {
            return Err(Usage("two ages are given for the same rows".into()).into());
        }
        for (table, age) in ages {
            match table {
                Some(table) => drop(retention.tables.insert(table, age)),
                None => retention.default = age,
            }
        }
        places.keeper().set_retention(&retention, reason.as_deref())?;
        say(&format!("retention is now: {retention}; `porthole retention` shows what is past it"));
        return Ok(());
    }
    let (retention, mut due) = places.store.retention()?;
    if arguments.apply && places.has_record()? {
        due = places.keeper().expire()?;
    }
    output::print(listing(&due)?.into(), arguments.format)?;
    let rows: u64 = due.iter().filter(|it| !it.held).map(Expiry::rows).sum();
    say(&match arguments.apply {
        _ if retention == Retention::default() => {
            "no retention is set, so nothing expires; see `porthole retention set --help`".into()
        }
        true => format!("retention is {retention}; rows removed: {rows}"),
        false => {
            format!("retention is {retention}; this is a dry run, and --apply removes {rows} rows")
        }
    });
    Ok(())
}

fn listing(due: &[Expiry]) -> Result<RecordBatch> {
    let what = |it: &Expiry| match it.whole {
        true => "the whole session".to_owned(),
        false => Vec::from_iter(it.tables.keys().map(String::as_str)).join(", "),
    };
    let columns: [(&str, ArrayRef); 4] = [
        (
            "session_id",
            Arc::new(StringArray::from_iter_values(due.iter().map(|it| it.session.as_str()))),
        ),
        ("past_its_age", Arc::new(StringArray::from_iter_values(due.iter().map(what)))),
        ("rows", Arc::new(UInt64Array::from_iter_values(due.iter().map(Expiry::rows)))),
        ("kept_by_hold", Arc::new(BooleanArray::from_iter(due.iter().map(|it| Some(it.held))))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

pub fn compact(places: &Places) -> Result<u8> {
    let Compaction { before, after, damaged } = match places.has_record()? {
        true => places.store.compact()?,
        false => Compaction::default(),
    };
    damaged.iter().for_each(|damage| say(&format!("one file was left as it is: {damage}")));
    let [before, after] =
        [before, after].map(|(files, bytes)| format!("{files} files, {}", ByteSize(bytes)));
    let _ = writeln!(stdout(), "before: {before}; after: {after}");
    Ok(if damaged.is_empty() { 0 } else { CHECK_FAILED })
}
