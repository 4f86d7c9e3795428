//! One file for each command that does more than print a query.

pub mod attach;
pub mod baseline;
pub mod cluster;
mod demo;
pub mod doctor;
pub mod export;
pub mod feed;
pub mod fleet;
pub mod guests;
pub mod import;
pub mod inspect;
mod judging;
pub mod lifetime;
mod manual;
pub mod model;
pub mod policy;
pub mod push;
mod read;
mod recording;
pub mod replay;
pub mod rerun;
pub mod rules;
pub mod run;
pub mod secrets;
pub mod serve;
pub mod show;
pub mod sql;
pub mod token;
pub mod triage;
pub mod verify;

use std::io::{Write, stdout};
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use porthole_abi::wire::claim;
use porthole_guest::{Kernel, Progress};
use porthole_rules::Sources;
use porthole_runtime::Response;

use crate::arguments::{Arguments, Command, KernelCommand, KeyCommand};
use crate::places::Places;
use crate::values::Usage;
use crate::{remote, say};

/// Gives the exit code.
pub fn dispatch(arguments: Arguments) -> Result<u8> {
    if let Command::FileServer { settings, source } = arguments.command {
        return porthole_guest::file_server::serve(&settings, source)
            .context("a file server failed")
            .map(|()| 0);
    }
    if let Command::NetworkJudge = arguments.command {
        return porthole_network::serve().context("the network's judge failed").map(|()| 0);
    }
    let mut places = Places::new(arguments.store)?;
    let is_here = arguments.server.is_none() && places.bundle().is_none();
    if let Some(remote) = arguments.remote.filter(|it| is_here && !it.is_empty()) {
        places = places.in_fleet(remote.parse().map_err(|why| Usage(format!("--remote: {why}")))?);
    }
    match (arguments.command, arguments.server) {
        (Command::Worker, None) => remote::work(places),
        (command, Some(url)) => remote::ask(&url, command, places),
        (command, None) => here(command, places),
    }
}

/// Gives the exit code.
pub fn here(command: Command, places: Places) -> Result<u8> {
    fleet::around(command, places, carry_out)
}

fn carry_out(command: Command, places: Places) -> Result<u8> {
    let reads_only = matches!(
        command,
        Command::Sql { .. }
            | Command::Sessions(_)
            | Command::Findings { .. }
            | Command::Incidents { .. }
            | Command::Sightings(_)
            | Command::Leaks { .. }
            | Command::Model(_)
            | Command::Inspect(_)
            | Command::Rules(_)
            | Command::Policy(_)
            | Command::Exception(triage::ExceptionCommand::List { .. })
            | Command::Show(_)
            | Command::Replay(_)
            | Command::Checkout(_)
            | Command::Diff(_)
            | Command::Verify(_)
            | Command::Kernel(_)
            | Command::Sensor(_)
            | Command::Feed(_)
    );
    if let Some(file) = places.bundle().filter(|_| !reads_only) {
        return Err(Usage(format!(
            "{} is a file, and not a store; a bundle can only be read",
            file.display()
        ))
        .into());
    }
    match command {
        Command::Run(arguments) => return run::run(*arguments, places),
        Command::Attach(arguments) => return attach::attach(*arguments, places),
        Command::Sensor(command) => attach::sensor(command)?,
        Command::Doctor(arguments) => return doctor::doctor(&places, arguments),
        Command::Demo => return demo::demo(&places),
        Command::Sql { query, format, workers } => {
            sql::sql(&sql::Target { places: &places, server: None, workers }, query, format)?
        }
        Command::Fleet(command) => fleet::fleet(&places, command)?,
        Command::Cluster(command) => cluster::work(places, command)?,
        Command::Serve(arguments) => serve::serve(*arguments, places)?,
        Command::Feed(arguments) => feed::feed(&places, None, &arguments)?,
        Command::Push(command) => return push::push(&places, command),
        Command::Token(command) => token::token(&places, command)?,
        Command::Guests(_) | Command::Reload => {
            return Err(
                Usage("this command is for a running `serve`; add --server URL".into()).into()
            );
        }
        Command::Sessions(listing) => return read::sessions(&places, &listing),
        Command::Findings { session, all, listing } => {
            return read::findings(&places, session.as_deref(), all, &listing);
        }
        Command::Incidents { session, listing } => {
            return read::incidents(&places, session.as_deref(), &listing);
        }
        Command::Sightings(arguments) => return secrets::sightings(&places, &arguments),
        Command::Inspect(arguments) => return inspect::inspect(&places, &arguments),
        Command::Leaks { session, listing } => {
            return secrets::leaks(&places, session.as_deref(), &listing);
        }
        Command::Baseline(command) => return baseline::baseline(&places, command),
        Command::Model(command) => model::model(&places, &command)?,
        Command::Escrow(command) => secrets::escrow(&places, command)?,
        Command::Completions { shell } => manual::completions(shell)?,
        Command::Manual { folder } => manual::manual(folder.as_deref())?,
        Command::Hook => hook(&places)?,
        Command::Mcp { argv, .. } => {
            let why = std::process::Command::new(&argv[0]).args(&argv[1..]).exec();
            return Err(Usage(format!("cannot run {}: {why}", argv[0].display())).into());
        }
        Command::Import(arguments) => return import::import(*arguments, places),
        Command::Rules(command) => return rules::rules(&places, command),
        Command::Freeze(arguments) => policy::respond(&places, Response::Freeze, &arguments)?,
        Command::Thaw(arguments) => policy::respond(&places, Response::Thaw, &arguments)?,
        Command::Kill(arguments) => policy::respond(&places, Response::Kill, &arguments)?,
        Command::Approve(arguments) => policy::answer(&places, true, &arguments)?,
        Command::Refuse(arguments) => policy::answer(&places, false, &arguments)?,
        Command::Policy(command) => policy::policy(&places, command)?,
        Command::Triage(arguments) => triage::triage(&places, &arguments)?,
        Command::Assign(arguments) => triage::assign(&places, &arguments)?,
        Command::Exception(command) => triage::exception(&places, command)?,
        Command::Show(arguments) => show::show(&places, arguments)?,
        Command::Replay(arguments) => replay::replay(&places, &arguments)?,
        Command::Checkout(arguments) => return replay::checkout(&places, &arguments),
        Command::Diff(arguments) => return replay::diff(&places, &arguments),
        Command::Rerun(arguments) => return rerun::rerun(*arguments, places),
        Command::Export(arguments) => export::export(&places, *arguments)?,
        Command::Verify(arguments) => return verify::verify(&places, *arguments),
        Command::Checkpoint => write!(stdout(), "{}", places.store.checkpoint()?)?,
        Command::Key(KeyCommand::Show) => writeln!(stdout(), "{}", places.store.public_key()?)?,
        Command::Key(KeyCommand::Rotate { lost, reason }) => {
            writeln!(stdout(), "{}", places.keeper().rotate_key(lost, reason.as_deref())?)?;
        }
        Command::Hold(command) => lifetime::hold(&places, command)?,
        Command::Erase(arguments) => return lifetime::erase(&places, &arguments),
        Command::Retention(arguments) => lifetime::retention(&places, arguments)?,
        Command::Compact => return lifetime::compact(&places),
        Command::Kernel(KernelCommand::Fetch { package }) => {
            writeln!(
                stdout(),
                "{}",
                Kernel::fetch(package.as_deref(), &places.cache, &Notes)?.image.display()
            )?;
        }
        Command::Kernel(KernelCommand::List) => {
            Kernel::cached(&places.cache)
                .iter()
                .try_for_each(|kernel| writeln!(stdout(), "{}", kernel.image.display()))?;
        }
        Command::RuleOutlines => write!(stdout(), "{}", Sources::read(&[])?.plan().outlines())?,
        Command::FileServer { .. } | Command::NetworkJudge | Command::Worker => {
            unreachable!("handled above")
        }
    }
    Ok(0)
}

fn hook(places: &Places) -> Result<()> {
    let json = claim::read(std::io::stdin()).map_err(|why| Usage(why.to_string()))?;
    match std::env::var_os(claim::SESSION_VARIABLE) {
        Some(_) => Ok(claim::send(json)?),
        None => Ok(porthole_runtime::record_claim(&places.store.local(), &json)?),
    }
}

/// This binary, for commands that are scripts of other commands.
fn porthole(store: &std::path::Path) -> Result<std::process::Command> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command
        .arg("--store")
        .arg(store)
        .env_remove("PORTHOLE_REMOTE")
        .stdin(std::process::Stdio::null());
    Ok(command)
}

struct Notes;

impl Progress for Notes {
    fn note(&self, message: &str) {
        say(message);
    }

    fn cancelled(&self) -> bool {
        false
    }
}
