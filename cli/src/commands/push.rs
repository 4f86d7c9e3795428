//! `porthole push`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use clap::{Args, Subcommand};
use porthole_daemon::Overrides;
use porthole_push::{Bookmark, Progress, Stream, Surroundings};
use porthole_schema::text::printable;
use porthole_store::Tail;

use crate::output::{self, Format};
use crate::places::Places;
use crate::values::Usage;
use crate::{CHECK_FAILED, say};

#[derive(Subcommand)]
pub enum PushCommand {
    /// Send a test event to a target, and say what went wrong
    Test(Targets),
    /// List the targets, how far each has come, and why it is stuck
    List {
        #[command(flatten)]
        targets: Targets,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Send what each target has yet to get, and exit. `serve` does so all the time
    Send(Targets),
}

#[derive(Args)]
pub struct Targets {
    /// Names from [push.NAME], or `otlp` for the one that OTEL_EXPORTER_OTLP_ENDPOINT gives [default: all]
    #[arg(value_name = "TARGET")]
    names: Vec<String>,
    /// The server's settings [default: porthole/serve.toml in XDG_CONFIG_HOME, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// With the console's address.
fn streams(places: &Places, Targets { names, config }: Targets) -> Result<(Vec<Stream>, String)> {
    let overrides = Overrides {
        file: config.or_else(|| places.server_settings()),
        allow_plaintext: true,
        ..Overrides::default()
    };
    let (mut streams, console) = overrides.streams()?;
    if streams.is_empty() {
        return Err(Usage("there is no target; add [push.NAME] to the server's settings, or set OTEL_EXPORTER_OTLP_ENDPOINT".into()).into());
    }
    let is_it =
        |stream: &Stream, name: &String| [stream.target(), &stream.name].contains(&name.as_str());
    if let Some(unknown) = names.iter().find(|name| !streams.iter().any(|it| is_it(it, name))) {
        let known = Vec::from_iter(streams.iter().map(|it| it.name.as_str())).join(", ");
        return Err(Usage(format!("there is no target `{unknown}`; there are {known}")).into());
    }
    streams.retain(|it| names.is_empty() || names.iter().any(|name| is_it(it, name)));
    Ok((streams, console))
}

/// All at once, since each may wait for its target. Gives the exit code.
fn each(streams: &[Stream], work: impl Fn(&Stream) -> Result<String, String> + Sync) -> Result<u8> {
    let outcomes = std::thread::scope(|scope| {
        let threads = Vec::from_iter(streams.iter().map(|it| scope.spawn(|| work(it))));
        Vec::from_iter(threads.into_iter().map(|it| it.join().expect("it does not panic")))
    });
    for (stream, outcome) in streams.iter().zip(&outcomes) {
        let (verdict, words) =
            outcome.as_ref().map_or_else(|why| ("FAILED", why), |words| ("OK", words));
        writeln!(stdout(), "{verdict}: {}: {}", stream.name, printable(words))?;
    }
    Ok(if outcomes.iter().all(Result::is_ok) { 0 } else { CHECK_FAILED })
}

fn list(places: &Places, streams: &[Stream], format: Format) -> Result<()> {
    let position = Tail::from(places.store.snapshot()?).front()?.position;
    let read = |it: &Stream| {
        if position > 0 { Bookmark::read(&places.store, &it.name) } else { Ok(Bookmark::default()) }
    };
    let bookmarks =
        streams.iter().map(read).collect::<Result<Vec<_>, _>>().map_err(anyhow::Error::msg)?;
    let numbers = |number: &dyn Fn(&Bookmark) -> i64| {
        let own = streams
            .iter()
            .zip(&bookmarks)
            .map(|(stream, it)| (!stream.name.ends_with(".metrics")).then(|| number(it)));
        Arc::new(Int64Array::from_iter(own)) as ArrayRef
    };
    let columns: [(&str, ArrayRef); 6] = [
        ("target", Arc::new(StringArray::from_iter_values(streams.iter().map(|it| &it.name)))),
        ("kind", Arc::new(StringArray::from_iter_values(streams.iter().map(Stream::kind)))),
        ("sent", numbers(&|it| it.sent as i64)),
        ("rejected", numbers(&|it| it.rejected as i64)),
        ("commits_behind", numbers(&|it| (position + 1 - it.next_commit.max(1)).max(0))),
        (
            "trouble",
            Arc::new(StringArray::from_iter(bookmarks.iter().map(|it| it.trouble.as_deref()))),
        ),
    ];
    output::print(RecordBatch::try_from_iter(columns)?.into(), format)
}

pub fn push(places: &Places, command: PushCommand) -> Result<u8> {
    match command {
        PushCommand::Test(targets) => {
            let (streams, console) = streams(places, targets)?;
            each(&streams, |it| it.test(&|| console.clone()).map(str::to_owned))
        }
        PushCommand::List { targets, format } => {
            list(places, &streams(places, targets)?.0, format).map(|()| 0)
        }
        PushCommand::Send(targets) => {
            let ((mut streams, console), tail) =
                (streams(places, targets)?, Arc::new(places.store.tail()?));
            streams.retain(|it| !it.name.ends_with(".metrics"));
            each(&streams, |stream| {
                let surroundings = Surroundings {
                    store: &places.store,
                    tail: tail.clone(),
                    console: &|| console.clone(),
                    metrics: &|| None,
                    note: say,
                };
                let progress = Progress::default();
                progress.is_finishing.store(true, SeqCst);
                let is_done = stream.follow(&surroundings, &progress);
                let words = format!(
                    "{} sent, and {} rejected",
                    progress.sent.load(SeqCst),
                    progress.rejected.load(SeqCst)
                );
                if is_done {
                    Ok(words)
                } else {
                    Err(format!("{words}; the rest waits for the next time"))
                }
            })
        }
    }
}
