//! `porthole export`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use porthole_ledger::Checkpoint;
use porthole_progress::{self as progress, Total};
use porthole_query::Engine;
use porthole_replay::{Report, Tape};
use porthole_schema::{SessionId, tables, text};
use porthole_store::{Sample, Selection};
use tempfile::NamedTempFile;

use crate::output::{self, Format};
use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};

#[derive(Args)]
pub struct ExportArguments {
    /// Each an id, the start of one, a name, or `last` [default: every session that the options leave]
    #[arg(value_name = "SESSION", conflicts_with_all = ["since", "until", "labels", "sample"])]
    sessions: Vec<String>,
    #[arg(long, value_enum, default_value = "bundle")]
    format: Form,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,
    /// Sessions that were being recorded at any time from this one on: a date, a time (UTC unless it has a zone), or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<i64>,
    /// Sessions that started before this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<i64>,
    /// Only sessions with this label; repeat it to ask for several
    #[arg(long = "label", value_name = "K=V", value_parser = values::label)]
    labels: Vec<(String, String)>,
    /// Draw this many of the sessions, and list all that they were drawn from
    #[arg(long, value_name = "N", requires = "seed")]
    sample: Option<std::num::NonZeroUsize>,
    /// What decides the sample. Whoever will check it should choose it
    #[arg(long, value_name = "TEXT", requires = "sample", value_parser = values::words)]
    seed: Option<String>,
    /// An old checkpoint that the bundle will be verified against
    #[arg(long, value_name = "FILE", value_parser = values::checkpoint)]
    checkpoint: Option<Checkpoint>,
    /// For csv: one table with all its columns [default: every row, in a few words]
    #[arg(long, value_parser = Vec::from_iter(tables::ALL.iter().map(|it| it.name)), hide_possible_values = true)]
    table: Option<String>,
    /// For a bundle: leave out the bytes of workspaces' files. Their digests stay
    #[arg(long)]
    no_files: bool,
    /// Why, for the access log
    #[arg(long, value_name = "TEXT", value_parser = values::words)]
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Form {
    /// The rows, their proofs and a report, in a .tar.gz file
    Bundle,
    /// The rows, safe to open in a spreadsheet
    Csv,
    /// Each row as an OCSF 1.8 event, a line of JSON each
    Ocsf,
    /// The report alone
    Html,
    /// One session's terminal, for asciinema and its players
    Asciicast,
}

pub fn export(places: &Places, arguments: ExportArguments) -> Result<()> {
    let ExportArguments { format, since, until, ref output, ref labels, .. } = arguments;
    if since.zip(until).is_some_and(|(since, until)| since >= until) {
        return Err(Usage("--since must come before --until".into()).into());
    }
    if arguments.table.is_some() && format != Form::Csv {
        return Err(Usage("--table is for --format csv".into()).into());
    }
    if format == Form::Asciicast && arguments.sessions.len() != 1 {
        return Err(Usage("an asciicast is of one session; name it".into()).into());
    }
    let among = picked(places, &arguments)?;
    until.into_iter().try_for_each(|until| tell_of_late_imports(places, since, until))?;
    // Before anything is logged, since it may fail.
    let (mut out, unfinished) = create(places, output)?;
    let sample =
        arguments.sample.zip(arguments.seed).map(|(size, seed)| Sample { size: size.get(), seed });
    let selection =
        Selection { since, until, labels: labels.clone(), sample, ..Selection::default() };
    let form = format.to_possible_value().expect("none is hidden");
    let mut bundle = places.keeper().export(
        selection,
        among.as_ref(),
        arguments.checkpoint,
        form.get_name(),
        arguments.reason.as_deref(),
    )?;

    let (engine, selection) =
        (Engine::of(bundle.snapshot.clone())?, bundle.selection().to_string());
    let report = Report {
        selection: &selection,
        public_key: &bundle.public_key(),
        checkpoint: &bundle.checkpoint,
        hosts: &bundle.hosts.clone(),
        in_bundle: format == Form::Bundle,
    };
    let failed = || format!("cannot write {}", output.display());
    let sessions = engine.snapshot().sessions()?.values();
    let rows = Total::Count(sessions.map(|it| it.last_seq as u64).sum());
    // It would be drawn among the rows.
    let is_in_the_way = unfinished.is_none() && stdout().is_terminal();
    let total = if format == Form::Ocsf { rows } else { Total::Unknown };
    let mut stage = (!is_in_the_way).then(|| progress::stage("writing", total));
    match format {
        Form::Html => out.write_all(report.html(&engine)?.as_bytes()).with_context(failed)?,
        Form::Bundle => {
            let report = report.html(&engine)?;
            if !arguments.no_files {
                bundle
                    .add_files(&places.store)
                    .context("cannot add the workspaces' files, which --no-files leaves out")?;
            }
            drop(stage.take());
            bundle.write(&report, &mut out).with_context(failed)?;
        }
        Form::Asciicast => {
            let id = among.iter().flatten().next().expect("one was named");
            let session = super::read::recorded(&engine, id.as_str())?;
            let (tape, mut out) = (Tape::read(&session)?, io::BufWriter::new(&mut out));
            tape.write_cast(&session, &mut out).with_context(failed)?;
            out.flush().with_context(failed)?;
            tape.caveats(&session)?.iter().for_each(|caveat| say(&text::printable(caveat)));
        }
        Form::Ocsf => {
            super::feed::write_ocsf(bundle.snapshot.clone(), &mut out).with_context(failed)?
        }
        Form::Csv => {
            let table = arguments.table.as_deref().unwrap_or("events");
            output::write(
                engine.query(&format!("select * from {table} order by position, seq"))?,
                Format::Csv,
                &mut out,
            )?;
        }
    }
    out.flush().with_context(failed)?;
    unfinished.map_or(Ok(()), |file| publish(file, output)).with_context(failed)?;
    drop(stage);
    say(&format!(
        "wrote {}, with {selection}: {} in all",
        if output == Path::new("-") { Path::new("the export") } else { output }.display(),
        engine.snapshot().sessions()?.len()
    ));
    Ok(())
}

/// A range goes by the ledger, which knows only when a log was imported.
fn tell_of_late_imports(places: &Places, since: Option<i64>, until: i64) -> Result<()> {
    let sql = format!(
        "select session_id from lifecycle where event in ('session_start', 'session_end', 'import') group by 1
        having bool_or(witness = 'import') and min(cast(recorded_at as bigint)) >= {until}
            and min(cast(ts as bigint)) < {until} and max(cast(ts as bigint)) filter (where event = 'session_end') >= {}",
        since.unwrap_or(0)
    );
    let late: Vec<serde_json::Value> =
        places.engine()?.around_damage(|_| {}, |it| it.rows(&sql))?;
    if !late.is_empty() {
        say(&format!(
            "sessions that tell of this range and were imported after it are left out, {} in all; `porthole sessions` lists them, to export by id",
            late.len()
        ));
    }
    Ok(())
}

/// `None` if nothing but time narrows the choice.
fn picked(places: &Places, arguments: &ExportArguments) -> Result<Option<BTreeSet<SessionId>>> {
    if !arguments.sessions.is_empty() {
        let engine = places.engine()?;
        let found = arguments.sessions.iter().map(|session| {
            engine.around_damage(super::read::unsearched, |it| it.find_session(session))
        });
        return Ok(Some(found.collect::<Result<_, _>>()?));
    }
    (!arguments.labels.is_empty() || !places.store.view().labels.is_empty())
        .then(|| super::lifetime::labelled(places, &arguments.labels))
        .transpose()
}

/// A file is written with no name, and gets one only when it is whole.
pub fn create(places: &Places, path: &Path) -> Result<(Box<dyn Write>, Option<File>), Usage> {
    let open = || -> io::Result<(Box<dyn Write>, _)> {
        if path == Path::new("-") {
            return Ok((Box::new(stdout()), None));
        }
        if places.store.contains(&std::path::absolute(path)?) {
            return Err(io::Error::other("it is inside the store, or among its keys"));
        }
        if path.symlink_metadata().is_ok_and(|it| !it.is_file())
            || path.to_string_lossy().ends_with('/')
        {
            return Ok((Box::new(File::create(path)?), None));
        }
        let file = tempfile::tempfile_in(folder_of(path)?)?;
        Ok((Box::new(file.try_clone()?), Some(file)))
    };
    open().map_err(|why| Usage(format!("cannot write {}: {why}", path.display())))
}

pub fn publish(mut whole: File, path: &Path) -> io::Result<()> {
    let mut named = NamedTempFile::new_in(folder_of(path)?)?;
    whole.rewind().and_then(|()| io::copy(&mut whole, named.as_file_mut()))?;
    named.as_file().sync_all()?;
    Ok(named.persist(path).map(drop)?)
}

fn folder_of(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(path)?.with_file_name("").canonicalize()
}
