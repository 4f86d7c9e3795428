//! `porthole rules`.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, ListBuilder, RecordBatch, StringArray, StringBuilder};
use clap::{Args, Subcommand};
use porthole_progress::{self as progress, Total};
use porthole_query::Engine;
use porthole_rules::{Finding, Judgement, Pack, Rule};
use porthole_schema::tables::Finding as FindingRow;
use porthole_schema::{Row, Rows, SessionId, Severity, Stamp, text};
use porthole_store::Session;

use super::judging::{self, Folders, JudgingArguments};
use crate::arguments::Listing;
use crate::output::{self, Format};
use crate::places::Places;
use crate::values::Usage;
use crate::{CHECK_FAILED, say};

#[derive(Subcommand)]
pub enum RulesCommand {
    /// List the rules that would run
    List {
        #[command(flatten)]
        folders: Folders,
        /// This severity or worse: info, low, medium, high or critical
        #[arg(long, value_name = "S")]
        severity: Option<Severity>,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Print a rule's file, or the SQL that a Sigma rule became
    Show {
        /// The rule's id
        rule: String,
        #[command(flatten)]
        folders: Folders,
    },
    /// Name each rule that cannot run, and why
    Check(Folders),
    /// Try each rule on its own examples
    Test(Folders),
    /// Run the rules over stored sessions, and print what they find
    Scan(ScanArguments),
}

#[derive(Args)]
pub struct ScanArguments {
    /// Ids, starts of ids, names, or `last` [default: every session]
    #[arg(value_name = "SESSION")]
    sessions: Vec<String>,
    /// Store the findings that are new. Without this nothing is written
    #[arg(long)]
    pub commit: bool,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    judging: JudgingArguments,
    #[command(flatten)]
    workers: super::cluster::Workers,
}

pub fn rules(places: &Places, command: RulesCommand) -> Result<u8> {
    let read = |folders: &Folders| places.rules(&folders.folders);
    match command {
        RulesCommand::List { folders, severity, format } => {
            list(&judging::plan(read(&folders)?), severity, format)?
        }
        RulesCommand::Show { rule, folders } => {
            let pack = judging::plan(read(&folders)?);
            let found = pack.rules().find(|(it, _)| it.id == rule);
            let (found, _) = found.ok_or_else(|| {
                Usage(format!("there is no rule `{rule}`; `porthole rules list` has them"))
            })?;
            writeln!(stdout(), "{}", text::printable_lines(found.sql.trim_end()))?;
        }
        RulesCommand::Check(folders) => return check(&read(&folders)?.plan()),
        RulesCommand::Test(folders) => return test(&Arc::new(read(&folders)?.plan())),
        RulesCommand::Scan(arguments) => return scan(places, &arguments),
    }
    Ok(0)
}

fn list(pack: &Pack, least: Option<Severity>, format: Format) -> Result<()> {
    let rules = Vec::from_iter(
        pack.rules().filter(|(rule, _)| least.is_none_or(|least| rule.severity >= least)),
    );
    let texts = |text: fn(&Rule) -> Option<&str>| {
        Arc::new(StringArray::from_iter(rules.iter().map(|it| text(it.0)))) as ArrayRef
    };
    let lists = |ids: fn(&Rule) -> &Vec<String>| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        rules.iter().for_each(|it| lists.append_value(ids(it.0).iter().map(Some)));
        Arc::new(lists.finish()) as ArrayRef
    };
    let windows =
        rules.iter().map(|(rule, _)| Some(humantime::format_duration(rule.window?).to_string()));
    let columns = [
        ("id", texts(|it| Some(&it.id))),
        ("severity", texts(|it| Some(it.severity.name()))),
        ("kind", Arc::new(StringArray::from_iter_values(rules.iter().map(|it| it.1)))),
        ("mode", texts(|it| Some(if it.shadow { "shadow" } else { "active" }))),
        ("title", texts(|it| Some(&it.title))),
        ("window", Arc::new(StringArray::from_iter(windows))),
        ("attack", lists(|it| &it.attack)),
        ("atlas", lists(|it| &it.atlas)),
        ("why", texts(|it| it.why.as_deref())),
        ("response", texts(|it| it.response.as_deref())),
        ("false_alarms", texts(|it| it.false_alarms.as_deref())),
        ("version", texts(|it| Some(&it.version))),
        ("file", texts(|it| Some(&it.file))),
    ];
    let shown = if format == Format::Table { 5 } else { columns.len() };
    output::print(RecordBatch::try_from_iter(columns.into_iter().take(shown))?.into(), format)
}

fn print_problem(problem: &porthole_rules::Problem) -> std::io::Result<()> {
    writeln!(stdout(), "{}", text::printable(&problem.to_string()))
}

fn check(pack: &Pack) -> Result<u8> {
    pack.problems.iter().try_for_each(print_problem)?;
    let (built_in, own): (Vec<_>, Vec<_>) = pack.rules().partition(|(rule, _)| rule.is_built_in());
    for (rule, _) in own.iter().filter(|(_, kind)| *kind == "at end") {
        say(&format!(
            "{} needs more than one row and has no window, so it runs only when a session ends",
            rule.id
        ));
    }
    say(&format!(
        "rules that run: {} built in, and {} more; that cannot: {}",
        built_in.len(),
        own.len(),
        pack.problems.len()
    ));
    Ok(if pack.problems.is_empty() { 0 } else { CHECK_FAILED })
}

fn test(pack: &Arc<Pack>) -> Result<u8> {
    pack.problems.iter().try_for_each(print_problem)?;
    let trials = Vec::from_iter(pack.try_examples());
    let failed = Vec::from_iter(trials.iter().flatten());
    failed.iter().copied().try_for_each(print_problem)?;
    let bare = pack.rules().filter(|(rule, _)| rule.examples.is_empty()).count();
    say(&format!(
        "examples that pass: {}; that fail: {}; rules with none: {bare}; rules that cannot run: {}",
        trials.len() - failed.len(),
        failed.len(),
        pack.problems.len()
    ));
    Ok(if failed.is_empty() && pack.problems.is_empty() { 0 } else { CHECK_FAILED })
}

fn scan(places: &Places, arguments: &ScanArguments) -> Result<u8> {
    let ScanArguments { sessions, commit, listing, judging, workers } = arguments;
    if let Some(bundle) = places.bundle().filter(|_| *commit) {
        return Err(
            Usage(format!("{} is a bundle, which can only be read", bundle.display())).into()
        );
    }
    let sources = places.rules(&judging.folders.folders)?;
    let job = workers.are_named().then(|| sources.to_job());
    let pack = Arc::new(judging::plan(sources));
    if places.bundle().is_none() {
        pack.use_baselines_of(&places.store);
    }
    let commit = *commit && places.has_record()?;
    let _turn = commit.then(|| places.store.take_turn()).transpose()?;
    let (engine, filter) = (Arc::new(places.engine()?), listing.filter());
    let mut writer = commit.then(|| places.store.writer()).transpose()?;
    let (mut all, mut added, mut code) = (Judgement::default(), 0, 0);
    let known = chosen(&engine, sessions, &filter.labels)?;
    let mut sessions = Vec::from_iter(known.keys().cloned());
    sessions.sort_by_key(|it| known[it].number);
    let rows = sessions.iter().map(|it| known[it].last_seq as u64).sum();
    let stage = progress::stage("scanning rows", Total::Count(rows));
    let heard = |id: &str| progress::advance(known.get(id).map_or(0, |it| it.last_seq as u64));
    let answers = job
        .map(|job| super::cluster::scan_on(workers, places, job, &sessions, heard))
        .transpose()?;
    for session in sessions {
        let judged =
            match answers.as_ref().map(|all| pack.read_answer(&session, &all[session.as_str()])) {
                Some(answer) => answer,
                None => match porthole_rules::scan(&pack, &engine, &session) {
                    Err(porthole_rules::Error::Query(porthole_query::Error::Store(damage)))
                        if !damage.is_outage() =>
                    {
                        Err(damage.to_string())
                    }
                    judgement => Ok(judgement?),
                },
            };
        let Ok(mut judgement) =
            judged.inspect_err(|why| say(&format!("session {session} was not scanned: {why}")))
        else {
            code = CHECK_FAILED;
            continue;
        };
        judgement.findings.retain(|it| filter.admits(it.ts(), it.rule().severity));
        judgement
            .failures
            .iter()
            .for_each(|failure| say(&format!("session {session}: {}", failure.reason)));
        match &mut writer {
            Some(_) if !known[&session].has_ended() => {
                say(&format!(
                    "session {session} is still running, and its recorder stores its findings; commit again once it ends"
                ));
            }
            Some(writer) => {
                porthole_rules::commit_scan(writer, &engine, &session, &judgement)?;
                added += judgement.findings.iter().filter(|it| !it.is_stored).count();
            }
            None => {}
        }
        all.extend(judgement);
    }
    drop(stage);
    if let Some(writer) = writer {
        writer.close()?;
        say(&format!("{} added to the store", judging::findings(added)));
    }
    print_findings(&all.findings, listing.format)?;
    Ok(code.max(judging.gate.exit_code([&all])))
}

fn chosen(
    engine: &Engine,
    named: &[String],
    labels: &[(String, String)],
) -> Result<BTreeMap<SessionId, Session>> {
    let named =
        named.iter().map(|name| super::read::find(engine, name)).collect::<Result<Vec<_>>>()?;
    let labelled = (!labels.is_empty()).then(|| engine.labelled(labels)).transpose()?;
    let mut sessions = BTreeMap::new();
    if named.is_empty() {
        sessions.clone_from(engine.snapshot().sessions()?);
    }
    for id in named {
        sessions.extend(engine.snapshot().session(id.as_str())?.map(|it| (id, it)));
    }
    sessions.retain(|id, it| !it.is_erased() && labelled.as_ref().is_none_or(|it| it.contains(id)));
    Ok(sessions)
}

/// With the columns of `findings`, but for those that only a commit gives.
pub fn print_findings(findings: &[Finding], format: Format) -> Result<()> {
    let mut batches = Vec::new();
    for own in findings.chunk_by(|a, b| a.session == b.session) {
        let mut rows = Rows::default();
        own.iter().for_each(|finding| finding.push_to(&mut rows));
        let stamp = Stamp { session: &own[0].session, first_seq: 0, recorded_at: 0, position: 0 };
        batches.extend(rows.finish().stamped(&stamp).into_iter().map(|(_, batch)| batch));
    }
    let all = arrow::compute::concat_batches(&FindingRow::TABLE.schema(), &batches)?;
    let columns = match format {
        Format::Table => {
            "left(finding_id, 8) as finding, to_char(ts, '%F %T') as time, left(session_id, 8) as session, severity, rule, status, summary"
        }
        _ => "* exclude (seq, recorded_at, position)",
    };
    output::print(porthole_query::select_from(columns, all)?, format)
}
