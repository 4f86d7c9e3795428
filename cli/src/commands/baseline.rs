//! `porthole baseline`.

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, UInt64Array};
use clap::{Args, Subcommand};
use porthole_baseline::{Baseline, Change};
use porthole_query::{Engine, Filter, literal};
use porthole_rules::History;
use serde::Deserialize;

use super::judging::Gate;
use super::read;
use crate::arguments::Listing;
use crate::output::{self, Format};
use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};

#[derive(Subcommand)]
pub enum BaselineCommand {
    /// Make a new version from a profile's sessions, and print its number
    Learn(LearnArguments),
    /// List what a profile's sessions do, and how many of them
    Show {
        /// The profile, as given to `run --profile`
        #[arg(long, value_name = "P")]
        profile: String,
        /// [default: the newest]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// List what differs between two versions, or between the halves of a session
    Diff(DiffArguments),
    /// Print a session's anomalies as findings. It writes nothing
    Score(ScoreArguments),
}

#[derive(Args)]
pub struct LearnArguments {
    /// The profile, as given to `run --profile`
    #[arg(long, value_name = "P")]
    profile: String,
    /// The share of harmless sessions that may be flagged
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = percent)]
    budget: f64,
    /// Learn from no more than this many, the newest
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=20_000))]
    sessions: u16,
    /// Only sessions from this time on
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<i64>,
    /// Only those before this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<i64>,
    /// Only those with this label; repeat it to ask for several
    #[arg(long = "label", value_name = "K=V", value_parser = values::label)]
    labels: Vec<(String, String)>,
    #[command(flatten)]
    workers: super::cluster::Workers,
}

#[derive(Args)]
pub struct DiffArguments {
    /// The profile, as given to `run --profile`
    #[arg(long, value_name = "P", required_unless_present = "session")]
    profile: Option<String>,
    /// [default: the one before NEW]
    #[arg(value_name = "OLD")]
    old: Option<u32>,
    /// [default: the newest]
    #[arg(value_name = "NEW")]
    new: Option<u32>,
    /// Compare the first half of this session's time with the second
    #[arg(long, conflicts_with = "old")]
    session: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Args)]
pub struct ScoreArguments {
    /// An id, the start of one, a name, or `last`
    session: String,
    /// [default: the session's own]
    #[arg(long, value_name = "P")]
    profile: Option<String>,
    /// [default: the newest]
    #[arg(long, value_name = "N")]
    version: Option<u32>,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    gate: Gate,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
    percent
        .filter(|it| (0.0..=50.0).contains(it))
        .map(|it| it / 100.0)
        .ok_or("expected a share from 0% to 50%, with its sign")
}

pub fn baseline(places: &Places, command: BaselineCommand) -> Result<u8> {
    let engine = places.engine()?;
    match command {
        BaselineCommand::Learn(arguments) => learn(
            places,
            &super::cluster::engine_on(&arguments.workers, places, engine)?,
            arguments,
        )?,
        BaselineCommand::Show { profile, version, format } => {
            show(&stored(&engine, &profile, version)?, format)?
        }
        BaselineCommand::Diff(arguments) => diff(&engine, &arguments)?,
        BaselineCommand::Score(arguments) => return score(&Arc::new(engine), &arguments),
    }
    Ok(0)
}

fn versions(engine: &Engine, profile: &str) -> Result<Vec<u32>> {
    Ok(engine.snapshot().baselines(profile)?.iter().map(|it| it.version).collect())
}

fn stored(engine: &Engine, profile: &str, version: Option<u32>) -> Result<Baseline> {
    if let Some(baseline) = Baseline::load(engine.snapshot(), profile, version)? {
        return Ok(baseline);
    }
    Err(Usage(
        match Vec::from_iter(versions(engine, profile)?.iter().map(u32::to_string))
            .join(", ")
            .as_str()
        {
            "" => format!("`{profile}` has no baseline; `porthole baseline learn` makes one"),
            known => format!("the baseline of `{profile}` has no such version; it has {known}"),
        },
    )
    .into())
}

fn describe(baseline: &Baseline) {
    let Baseline { profile, version, sessions, budget, threshold, .. } = baseline;
    let Some(threshold) = threshold else {
        return baseline.silence().iter().for_each(|why| say(why));
    };
    let least = 1.0 / f64::from(sessions + 1);
    let caveat = if least > *budget {
        format!(", and {sessions} sessions can vouch only for {:.1}%", 100.0 * least)
    } else {
        String::new()
    };
    say(&format!(
        "baseline {version} of `{profile}`, from {sessions} sessions: a chain is an anomaly over {threshold:.2}; the budget for false alarms is {}% of sessions{caveat}",
        (1e4 * budget).round() / 100.0
    ));
}

/// With little history, one odd session sets the threshold.
const NOTABLE_RISE: f32 = 1.5;

fn learn(
    places: &Places,
    engine: &Engine,
    LearnArguments { profile, budget, sessions, since, until, labels, .. }: LearnArguments,
) -> Result<()> {
    let history = History::of(
        engine,
        &profile,
        &Filter { since, until, labels, severity: None },
        sessions.into(),
    )?;
    let left_out = [
        (history.suspect, "with an open high finding, or a true one"),
        (history.running, "still running"),
    ];
    left_out
        .iter()
        .filter(|it| it.0 > 0)
        .for_each(|(count, why)| say(&format!("not learned from, as {why}: {count}")));
    if history.usable.is_empty() && history.suspect + history.running == 0 {
        return Err(Usage(format!(
            "no session has the profile `{profile}` and fits; `porthole run --profile` gives one"
        ))
        .into());
    }
    let mut baseline = history.learn(engine, &profile, budget)?;
    let before = Baseline::load(engine.snapshot(), &profile, None).ok().flatten();
    if let Some((old, new)) = before.and_then(|it| it.threshold).zip(baseline.threshold)
        && new > NOTABLE_RISE * old
    {
        say(&format!(
            "the threshold rises from {old:.2} to {new:.2}, so less is flagged; if an odd session was harmful, triage its finding as true-positive and learn again"
        ));
    }
    baseline.version =
        places.keeper().add_baseline(&profile, &history.usable, &baseline.to_bytes())?;
    describe(&baseline);
    Ok(writeln!(stdout(), "{}", baseline.version)?)
}

fn show(baseline: &Baseline, format: Format) -> Result<()> {
    describe(baseline);
    let all = Vec::from_iter(baseline.usual());
    let amounts = |which: usize| {
        Arc::new(UInt64Array::from_iter(all.iter().map(|it| Some(it.median_and_most?[which]))))
    };
    let columns: [(&str, ArrayRef); 6] = [
        ("kind", Arc::new(StringArray::from_iter_values(all.iter().map(|it| it.kind)))),
        ("program", Arc::new(StringArray::from_iter(all.iter().map(|it| it.subject)))),
        ("object", Arc::new(StringArray::from_iter_values(all.iter().map(|it| it.object)))),
        ("sessions", Arc::new(UInt32Array::from_iter(all.iter().map(|it| it.sessions)))),
        ("median", amounts(0)),
        ("most", amounts(1)),
    ];
    output::print(RecordBatch::try_from_iter(columns)?.into(), format)
}

fn diff(
    engine: &Engine,
    DiffArguments { profile, old, new, session, format }: &DiffArguments,
) -> Result<()> {
    let changes = match session {
        Some(session) => porthole_rules::drift_within(engine, &read::find(engine, session)?)?,
        None => between_versions(engine, profile.as_deref().unwrap_or_default(), *old, *new)?,
    };
    let columns: [(&str, ArrayRef); 5] = [
        ("change", Arc::new(StringArray::from_iter_values(changes.iter().map(|it| it.change)))),
        ("kind", Arc::new(StringArray::from_iter_values(changes.iter().map(|it| it.kind)))),
        ("what", Arc::new(StringArray::from_iter_values(changes.iter().map(|it| &it.what)))),
        ("before", Arc::new(UInt64Array::from_iter_values(changes.iter().map(|it| it.before)))),
        ("after", Arc::new(UInt64Array::from_iter_values(changes.iter().map(|it| it.after)))),
    ];
    output::print(RecordBatch::try_from_iter(columns)?.into(), *format)
}

fn between_versions(
    engine: &Engine,
    profile: &str,
    old: Option<u32>,
    new: Option<u32>,
) -> Result<Vec<Change>> {
    let later = stored(engine, profile, new)?;
    let Some(old) = old.or(versions(engine, profile)?.into_iter().rfind(|it| *it < later.version))
    else {
        say(&format!(
            "baseline {} of `{profile}` has none before it to differ from",
            later.version
        ));
        return Ok(Vec::new());
    };
    let earlier = stored(engine, profile, Some(old))?;
    say(&format!(
        "from baseline {old}, of {} sessions, to {}, of {}",
        earlier.sessions, later.version, later.sessions
    ));
    Ok(earlier.changes_to(&later))
}

fn score(
    engine: &Arc<Engine>,
    ScoreArguments { session, profile, version, listing, gate }: &ScoreArguments,
) -> Result<u8> {
    #[derive(Deserialize)]
    struct Own {
        profile: String,
    }

    let session = read::find(engine, session)?;
    let own = format!(
        "select profile from lifecycle where profile is not null and session_id = {}",
        literal(session.as_str())
    );
    let profile = profile.clone().or(engine.rows::<Own>(&own)?.pop().map(|it| it.profile));
    let profile = profile.ok_or_else(|| {
        Usage(format!("session {session} has no profile; --profile names one to score it by"))
    })?;
    if version.is_some() {
        stored(engine, &profile, *version)?;
    }
    let (mut judgement, filter) =
        (porthole_rules::score(engine, &session, &profile, *version)?, listing.filter());
    judgement.findings.retain(|it| filter.admits(it.ts(), it.rule().severity));
    judgement
        .notes
        .iter()
        .chain(judgement.failures.iter().map(|it| &it.reason))
        .for_each(|note| say(note));
    super::rules::print_findings(&judgement.findings, listing.format)?;
    Ok(gate.exit_code([&judgement]))
}
