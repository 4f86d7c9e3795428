//! `--server`. A command's arguments go to the server, whose worker is this same program.

mod invocation;
mod worker;

use std::io::{Write, stderr, stdout};
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::parser::ValueSource;
use porthole_daemon::{Client, access};
use porthole_feed::api::RunRequest;
use porthole_feed::api::run_response::Piece;

use crate::arguments::Command;
use crate::commands::{self, export, feed, guests, sql};
use crate::places::Places;
use crate::values::Usage;
use crate::{output, say};
use invocation::Invocation;
pub use worker::work;

/// Gives the exit code.
pub fn ask(url: &str, command: Command, mut places: Places) -> Result<u8> {
    let invocation = Invocation::of(std::env::args_os())?;
    if invocation.source_of("store") == Some(ValueSource::CommandLine) {
        return Err(Usage("give --store or --server, and not both".into()).into());
    }
    if invocation.source_of("remote") == Some(ValueSource::CommandLine)
        || invocation.names_workers()
    {
        return Err(Usage(
            "a server reads its own bucket, so --server takes no --remote or --workers".into(),
        )
        .into());
    }
    let connect = || {
        let token = std::env::var("PORTHOLE_TOKEN").ok().filter(|it| !it.trim().is_empty());
        let missing = || {
            Usage("--server needs a token in PORTHOLE_TOKEN; `porthole token create` makes one on the server".into())
        };
        anyhow::Ok(Client::new(url, &token.ok_or_else(missing)?, say)?)
    };
    let wanted = match &command {
        Command::Replay(arguments) => Some((&arguments.session, "replay")),
        Command::Checkout(arguments) => Some((&arguments.session, "checkout")),
        _ => None,
    };
    // These need this machine's terminal or disk, so they work on the session's bundle.
    if let Some((session, name)) = wanted {
        let (mut bundle, reason) =
            (tempfile::NamedTempFile::new()?, format!("--reason=for `{name}`"));
        let words = ["export", "--output=-", &reason]
            .into_iter()
            .chain((name == "replay").then_some("--no-files"));
        let arguments = words.chain(["--", session]).map(|it| it.to_owned().into()).collect();
        let (mut said, request) = (Vec::new(), RunRequest { arguments, ..RunRequest::default() });
        let code = run(&connect()?, request, &mut bundle, &mut said)?;
        if code != 0 {
            return Ok(stderr().write_all(&said).map(|()| code)?);
        }
        places = Places::new(Some(bundle.path().into()))?;
        return commands::here(command, places);
    }
    match command {
        Command::Sql { query, format, workers } => sql::sql(
            &sql::Target { places: &places, server: Some(&connect()?), workers },
            query,
            format,
        )?,
        Command::Feed(arguments) => feed::feed(&places, Some(&connect()?), &arguments)?,
        Command::Guests(command) => guests::guests(&connect()?, command)?,
        Command::Reload => say(&connect()?.reload()?),
        Command::Verify(ref arguments) if arguments.bundle.is_some() => {
            return commands::here(command, places);
        }
        Command::Export(arguments) => {
            return export_to(&arguments.output, &connect()?, invocation.request()?, &places);
        }
        _ if access::is_served(&invocation.name) => {
            return run(&connect()?, invocation.request()?, &mut stdout(), &mut stderr());
        }
        _ => Err(Usage(format!(
            "`{}` works only on this machine, so it takes no --server",
            invocation.name
        )))?,
    }
    Ok(0)
}

fn export_to(path: &Path, server: &Client, request: RunRequest, places: &Places) -> Result<u8> {
    let (mut out, unfinished) = export::create(places, path)?;
    let code = run(server, request, &mut out, &mut stderr())?;
    let published =
        unfinished.filter(|_| code == 0).map_or(Ok(()), |file| export::publish(file, path));
    published.map(|()| code).with_context(|| format!("cannot write {}", path.display()))
}

fn run(
    server: &Client,
    request: RunRequest,
    out: &mut dyn Write,
    said: &mut dyn Write,
) -> Result<u8> {
    for piece in server
        .run(RunRequest { columns: output::terminal_width().map_or(0, u32::from), ..request })?
    {
        match piece? {
            Piece::Stdout(bytes) => out.write_all(&bytes).and_then(|()| out.flush())?,
            Piece::Stderr(bytes) => drop(said.write_all(&bytes)),
            Piece::ExitCode(code) => return Ok(code as u8),
        }
    }
    bail!("the server's answer was cut short")
}
