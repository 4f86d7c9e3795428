//! The `porthole` command: arguments and printing.

mod arguments;
mod commands;
#[cfg(test)]
mod examples;
mod output;
mod places;
mod remote;
mod values;

use std::io::{ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
use porthole_schema::text;

use arguments::{Arguments, Command};

const CHECK_FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

fn main() -> ExitCode {
    keep_freed_memory();
    let arguments = Arguments::parse();
    let is_lasting =
        matches!(arguments.command, Command::Serve(_) | Command::Attach(_) | Command::Cluster(_));
    if std::io::stderr().is_terminal() && !is_lasting {
        porthole_progress::show();
    }
    let is_run = matches!(arguments.command, Command::Run(_) | Command::Rerun(_));
    ExitCode::from(commands::dispatch(arguments).unwrap_or_else(|error| {
        let of_writing = match error.downcast_ref() {
            Some(porthole_replay::Error::Io(error)) => Some(error),
            _ => error.downcast_ref::<std::io::Error>(),
        };
        if of_writing.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return 0;
        }
        say(&format!("{error:#}"));
        match is_usage(&error) {
            true => WRONG_USAGE,
            false if is_run => porthole_runtime::FAILED,
            false => CHECK_FAILED,
        }
    }))
}

/// Batches come and go by the megabyte, and glibc would have the kernel map and clear each anew.
fn keep_freed_memory() {
    let settings =
        [(libc::M_MMAP_THRESHOLD, 8), (libc::M_TRIM_THRESHOLD, 32), (libc::M_TOP_PAD, 1)];
    for (setting, mebibytes) in settings {
        // SAFETY: no other thread has started.
        unsafe { libc::mallopt(setting, mebibytes << 20) };
    }
}

fn is_usage(error: &anyhow::Error) -> bool {
    use porthole_query::Error::{Cluster, Store, Unreadable};
    let of_query = |error: &porthole_query::Error| match error {
        Store(error) => error.is_usage(),
        other => !matches!(other, Unreadable(_) | Cluster(_)),
    };
    error.is::<values::Usage>()
        || error.is::<porthole_workspace::RestoreError>()
        || error.downcast_ref().is_some_and(|error| match error {
            porthole_replay::Error::Request(_) => true,
            porthole_replay::Error::Query(error) => of_query(error),
            porthole_replay::Error::Store(_) | porthole_replay::Error::Io(_) => false,
        })
        || error.is::<porthole_detect::KeyError>()
        || error.downcast_ref().is_some_and(porthole_daemon::Error::is_usage)
        || error.downcast_ref().is_some_and(porthole_daemon::RemoteError::is_usage)
        || error.downcast_ref().is_some_and(|error| match error {
            porthole_feed::Error::Store(error) => error.is_usage(),
            _ => true,
        })
        || matches!(error.downcast_ref(), Some(porthole_models::ModelError::Unusable { .. }))
        || error.downcast_ref().is_some_and(porthole_runtime::Error::is_usage)
        || error.downcast_ref().is_some_and(porthole_store::Error::is_usage)
        || matches!(error.downcast_ref(), Some(porthole_guest::Error::Request(_)))
        || error.downcast_ref().is_some_and(of_query)
        || error.downcast_ref().is_some_and(|error| match error {
            porthole_rules::Error::Request(_) => true,
            porthole_rules::Error::Query(error) => of_query(error),
            porthole_rules::Error::Store(error) => error.is_usage(),
        })
}

/// Tells the user something, on stderr. Later lines are indented, so that words which a workload
/// chose cannot pass for a message of their own.
fn say(message: &str) {
    let text = text::printable_lines(message).replace('\n', "\n  ");
    let _ = porthole_progress::aside(|| writeln!(std::io::stderr(), "porthole: {text}"));
}
