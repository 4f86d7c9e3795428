//! `porthole rerun`.

use std::ffi::OsString;
use std::io::{Read, Write, stderr, stdin};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, FromArgMatches};
use porthole_network::Net;
use porthole_query::Engine;
use porthole_replay::{Comparison, Point, Recorded, Side};
use porthole_runtime::{Changes, Rerun};
use porthole_schema::text::printable;

use super::judging::JudgingArguments;
use super::read::recorded;
use super::run::{self, Accelerator, RunArguments};
use crate::arguments::NamingArguments;
use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};

#[derive(Args)]
pub struct RerunArguments {
    /// An id, the start of one, a name, or `last`
    session: String,
    /// Another command, after --
    #[arg(last = true, value_name = "CMD")]
    argv: Vec<OsString>,
    /// Start from the workspace as it was then, with the input that came later: a row's number, end, or a time such as +90s
    #[arg(long, value_name = "POINT", default_value = "start", value_parser = values::point)]
    at: Point,
    /// Other standard input: a file, or - for this command's own
    #[arg(long, visible_alias = "stdin", value_name = "FILE")]
    input: Option<PathBuf>,
    /// Set a variable, or pass the caller's
    #[arg(long = "env", value_name = "K[=V]")]
    variables: Vec<OsString>,
    /// Put a file of this machine at a path in the workspace
    #[arg(long = "file", value_name = "PATH=FILE", value_parser = values::placing)]
    files: Vec<(PathBuf, PathBuf)>,
    /// Work in this new or empty folder, and leave it [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// `recorded` answers each request from the recording. With `nat`, or a tap as for `run`, the recorded policy still says what is allowed
    #[arg(long, value_name = "NET", default_value = "none", value_parser = network)]
    net: Network,
    /// With --net recorded: answer a request, named by its URL or its `seq` in `http`, with a file
    #[arg(long = "answer", value_name = "URL=FILE", value_parser = answer)]
    answers: Vec<(String, Vec<u8>)>,
    /// Another image
    #[arg(long, value_name = "PATH")]
    image: Option<PathBuf>,
    /// Another kernel
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// KVM, or emulation (tcg) [default: as for `run`]
    #[arg(long, value_enum)]
    accel: Option<Accelerator>,
    /// Print no summary and no comparison
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    naming: NamingArguments,
    #[command(flatten)]
    judging: JudgingArguments,
}

#[derive(Clone)]
enum Network {
    Recorded,
    Real(Net),
}

fn network(text: &str) -> Result<Network, String> {
    if text == "recorded" {
        Ok(Network::Recorded)
    } else {
        text.parse().map(Network::Real).map_err(|why| format!("{why}, or recorded"))
    }
}

/// A URL's query can have `=` too.
fn answer(text: &str) -> Result<(String, Vec<u8>), String> {
    let (request, file) = text.rsplit_once('=').ok_or("expected URL=FILE or SEQ=FILE")?;
    Ok((request.to_owned(), read_input(file.as_ref()).map_err(|it| it.0)?))
}

fn read_input(path: &Path) -> Result<Vec<u8>, Usage> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        std::fs::read(path)
    };
    read.map_err(|why| Usage(format!("cannot read {}: {why}", path.display())))
}

pub fn rerun(arguments: RerunArguments, places: Places) -> Result<u8> {
    let RerunArguments { at, files, keep, quiet, .. } = arguments;
    let (net, answers) = match arguments.net {
        Network::Recorded => (Net::None, Some(arguments.answers)),
        Network::Real(net) if arguments.answers.is_empty() => (net, None),
        Network::Real(_) => return Err(Usage("--answer needs --net recorded".into()).into()),
    };
    let unreplayed = match answers {
        Some(_) => "the clock, random numbers and the order of processes",
        None => "the clock, random numbers, the order of processes and the network's answers",
    };
    let original = recorded(&places.engine()?, &arguments.session)?;
    // Whatever the record does not say is as `run` has it by default.
    let defaults =
        RunArguments::augment_args(clap::Command::new("run")).try_get_matches_from(["run", "-"])?;
    let mut defaults = RunArguments::from_arg_matches(&defaults)?;
    defaults.accel = arguments.accel.unwrap_or(defaults.accel);
    let store = places.store.clone();
    let mut run = run::plan(defaults, places)?.0;
    (run.argv, run.variables, run.naming) =
        (arguments.argv, arguments.variables, arguments.naming.into());
    let guest = run.guest.as_mut().expect("it is the default");
    (guest.net, guest.image, guest.kernel) = (net, arguments.image, arguments.kernel);

    let changes = Changes {
        at,
        files,
        keep,
        answers,
        input: arguments.input.as_deref().map(read_input).transpose()?,
    };
    let rerun = Rerun::plan(&original, changes, &mut run)?;
    rerun.notes.iter().for_each(|note| say(&printable(note)));
    // Its snapshot would keep erased files on the disk for as long as the run lasts.
    let original = original.into_id();
    let (session, code) = run::record(&run, arguments.judging, quiet)?;
    let has_notes = !rerun.notes.is_empty();
    drop(rerun);
    if !quiet {
        if store.remote().is_some() && store.sync().is_err() {
            return Ok(code);
        }
        let engine = Engine::open(&store)?;
        let [before, after] =
            [Recorded::open(&engine, original)?, Recorded::open(&engine, session)?];
        let sides = [
            Side { session: &before, from: at, to: Point::End },
            Side { session: &after, from: Point::Start, to: Point::End },
        ];
        let Comparison { text, differs } = Comparison::of(sides.each_ref(), false)?;
        let _ = write!(stderr(), "{text}");
        if differs && has_notes {
            say("what was noted before the run is not in this comparison, and may be the cause");
        }
        if differs {
            say(&format!("{unreplayed} are not replayed, and any of them can cause a difference"));
        }
    }
    Ok(code)
}
