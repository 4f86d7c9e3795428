//! `porthole triage`, `assign` and `exception`.

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use anyhow::Result;
use clap::{Args, Subcommand};
use porthole_query::literal;
use porthole_schema::text::printable;

use crate::output::{self, Format};
use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};

const EXCEPTION_COLUMNS: &str = "exception_id as id, rule, scope, status, to_char(expires_at, '%F %T') as expires, actor, reason";

#[derive(Args)]
pub struct TriageArguments {
    /// A finding's or an incident's id, or the start of one
    #[arg(value_parser = values::words)]
    finding: String,
    /// `benign` is for what did happen, and was allowed
    #[arg(long = "as", value_name = "DECISION", value_parser = ["true-positive", "false-positive", "benign"])]
    decision: String,
    /// Why
    #[arg(long, value_name = "TEXT", value_parser = values::words)]
    reason: String,
}

#[derive(Args)]
pub struct AssignArguments {
    /// An incident's id, the start of one, or that of one of its findings
    #[arg(value_name = "FINDING", value_parser = values::words)]
    incident: String,
    /// Who is to look into it [default: you]
    #[arg(long, value_name = "WHO", value_parser = values::words)]
    to: Option<String>,
    /// Leave it to nobody
    #[arg(long, conflicts_with = "to")]
    nobody: bool,
}

#[derive(Subcommand)]
pub enum ExceptionCommand {
    /// Suppress what a rule finds from now on, and print the exception's id. In a pattern, * is any text
    Add {
        /// The rule's id
        #[arg(value_parser = values::words)]
        rule: String,
        /// How long it lasts, such as 30d, or a date
        #[arg(long, value_name = "TIME", value_parser = values::expiry)]
        expires: i64,
        /// Why, for the access log
        #[arg(long, value_name = "TEXT", value_parser = values::words)]
        reason: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// List exceptions, the expired and revoked ones too
    List {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// End an exception now
    Revoke {
        /// Its number in `exception list`
        id: i64,
        /// Why, for the access log
        #[arg(long, value_name = "TEXT", value_parser = values::words)]
        reason: String,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Scope (a finding must fit all that are given)")]
pub struct Scope {
    /// The program that the finding is about
    #[arg(long, value_name = "PATTERN")]
    exe: Option<String>,
    /// The finding's summary
    #[arg(long, value_name = "PATTERN")]
    summary: Option<String>,
    /// The session's name
    #[arg(long, value_name = "PATTERN")]
    name: Option<String>,
    /// The session's profile
    #[arg(long, value_name = "PATTERN")]
    profile: Option<String>,
    /// A label of the session; repeat it for several
    #[arg(long = "label", value_name = "K=PATTERN", value_parser = values::label)]
    labels: Vec<(String, String)>,
}

pub fn triage(
    places: &Places,
    TriageArguments { finding, decision, reason }: &TriageArguments,
) -> Result<()> {
    let ids = porthole_rules::triage(&places.keeper(), finding, decision, reason)?;
    Ok(ids.iter().try_for_each(|id| writeln!(stdout(), "finding {id} is {decision}"))?)
}

pub fn assign(
    places: &Places,
    AssignArguments { incident, to, nobody }: &AssignArguments,
) -> Result<()> {
    let keeper = places.keeper();
    let assignee = (!nobody).then(|| to.as_deref().unwrap_or(&keeper.actor));
    let id = porthole_rules::assign(&keeper, incident, assignee)?;
    Ok(writeln!(stdout(), "incident {id} goes to {}", printable(assignee.unwrap_or("nobody")))?)
}

pub fn exception(places: &Places, command: ExceptionCommand) -> Result<()> {
    if places.store.remote().is_none() || matches!(command, ExceptionCommand::List { .. }) {
        return keep_exception(places, command);
    }
    places.store.check_authority()?;
    keep_exception(places, command)?;
    Ok(porthole_rules::share_exceptions(&places.store)?)
}

fn keep_exception(places: &Places, command: ExceptionCommand) -> Result<()> {
    match command {
        ExceptionCommand::Add { rule, expires, reason, scope } => {
            let Scope { exe, summary, name, profile, labels } = scope;
            let given = [("exe", exe), ("summary", summary), ("name", name), ("profile", profile)];
            let given =
                given.into_iter().filter_map(|(key, pattern)| Some((key.to_owned(), pattern?)));
            let labels = labels.into_iter().map(|(key, pattern)| (format!("label:{key}"), pattern));
            let scope = Vec::from_iter(BTreeMap::from_iter(given.chain(labels)));
            let id = places.keeper().add_exception(&rule, &scope, expires, &reason)?;
            let fired =
                format!("select rule from findings where rule = {} limit 1", literal(&rule));
            if !places.rules(&[])?.has(&rule)
                && places.engine()?.rows::<serde_json::Value>(&fired)?.is_empty()
            {
                say(&format!(
                    "no built-in rule is called `{rule}`, and no finding has that rule; if it is mistyped, revoke exception {id}"
                ));
            }
            Ok(writeln!(stdout(), "{id}")?)
        }
        ExceptionCommand::List { format } => {
            let columns = if format == Format::Table { EXCEPTION_COLUMNS } else { "*" };
            output::print(
                places
                    .engine()?
                    .query(&format!("select {columns} from exceptions order by exception_id"))?,
                format,
            )
        }
        ExceptionCommand::Revoke { id, reason } => {
            let found: Vec<BTreeMap<String, String>> = places
                .engine()?
                .rows(&format!("select rule, status from exceptions where exception_id = {id}"))?;
            let found = found.first().ok_or_else(|| {
                Usage(format!("there is no exception {id}; `porthole exception list` has them"))
            })?;
            let state = match found["status"].as_str() {
                "active" => places
                    .keeper()
                    .revoke_exception(&found["rule"], id, &reason)
                    .map(|()| "is revoked".to_owned())?,
                status => format!("was {status} already"),
            };
            Ok(writeln!(stdout(), "exception {id} {state}")?)
        }
    }
}
