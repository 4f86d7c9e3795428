//! `porthole fleet`, and what `--remote` adds around any other command.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampNanosecondArray, UInt64Array,
};
use bytesize::ByteSize;
use clap::Subcommand;
use porthole_abi::wire::claim;
use porthole_runtime::Courier;
use porthole_schema::text::printable;
use porthole_store::{Host, Store};

use super::baseline::BaselineCommand;
use super::lifetime::HoldCommand;
use super::rules::RulesCommand;
use super::secrets::EscrowCommand;
use super::token::TokenCommand;
use super::triage::ExceptionCommand;
use crate::arguments::{Command, KeyCommand};
use crate::output::{self, Format};
use crate::places::Places;
use crate::{say, values};

const COLUMNS: &str = "name, left(id, 8) as id, status, to_char(last_heard, '%F %T') as last_heard, entries, entries_behind as behind,
    unconfirmed, has_directives as current";

#[derive(Subcommand)]
pub enum FleetCommand {
    /// List the roster: each host, whether it is heard from, and what it has yet to confirm
    List {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Join the fleet, upload every row, and apply its holds and erasures here
    Sync {
        /// Forget what this store has seen of any bucket, and take this one as it is
        #[arg(long)]
        anew: bool,
    },
    /// Say that nothing more is expected of a host. Its rows stay
    Retire {
        /// Its name, or the start of its id
        #[arg(value_name = "ID", value_parser = values::words)]
        host: String,
        /// Why, for the access log
        #[arg(long, value_name = "TEXT", value_parser = values::words)]
        reason: String,
    },
    /// Free this disk of older rows, once the bucket has them
    Offload {
        /// How much stays here, such as 7d
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        keep: Duration,
    },
}

/// What a command has to do with the bucket.
#[derive(Clone, Copy, PartialEq)]
enum Dealing {
    /// Nothing, or it sees to that itself.
    Apart,
    Reads,
    /// It adds rows, and works without the bucket where it can.
    Adds,
    /// It changes what the whole fleet goes by, so a store that has joined needs its bucket.
    Governs,
    Records,
}

fn dealing(command: &Command) -> Dealing {
    use Command::*;
    match command {
        Hook if std::env::var_os(claim::SESSION_VARIABLE).is_some() => Dealing::Apart,
        Run(_) | Rerun(_) | Attach(_) | Import(_) | Hook => Dealing::Records,
        Hold(HoldCommand::Add(_) | HoldCommand::Release(_))
        | Erase(_)
        | Retention(_)
        | Fleet(FleetCommand::Retire { .. } | FleetCommand::Offload { .. })
        | Exception(ExceptionCommand::Add { .. } | ExceptionCommand::Revoke { .. }) => {
            Dealing::Governs
        }
        Rules(RulesCommand::Scan(it)) if it.commit => Dealing::Adds,
        Triage(_) | Assign(_) | Freeze(_) | Thaw(_) | Kill(_) | Approve(_) | Refuse(_) => {
            Dealing::Adds
        }
        Baseline(BaselineCommand::Learn(_))
        | Escrow(EscrowCommand::Reveal { .. })
        | Key(KeyCommand::Rotate { .. })
        | Token(TokenCommand::Create { .. } | TokenCommand::Revoke { .. }) => Dealing::Adds,
        Sessions(_)
        | Show(_)
        | Replay(_)
        | Checkout(_)
        | Diff(_)
        | Findings { .. }
        | Incidents { .. }
        | Sightings(_)
        | Leaks { .. }
        | Sql { .. }
        | Feed(_)
        | Export(_)
        | Baseline(_)
        | Hold(_)
        | Exception(_)
        | Compact
        | Rules(RulesCommand::Scan(_))
        | Policy(super::policy::PolicyCommand::Suggest { .. }) => Dealing::Reads,
        _ => Dealing::Apart,
    }
}

/// Gives the exit code.
pub fn around(
    command: Command,
    mut places: Places,
    carry_out: fn(Command, Places) -> Result<u8>,
) -> Result<u8> {
    let dealing = dealing(&command);
    if let (None, Some(address)) = (places.store.remote(), places.store.joined()?) {
        let is_of_fleet = dealing == Dealing::Governs
            || matches!(command, Command::Fleet(_) | Command::Exception(_));
        match command {
            _ if !is_of_fleet => {}
            _ if places.job.is_none() => places = places.in_fleet(address),
            // A collector's tokens reach only its own sessions.
            Command::Hold(_) | Command::Erase(_) => {
                places.store = places.store.own_part()?.unwrap_or(places.store)
            }
            _ => {
                return Err(values::Usage(
                    "this server is one collector of a fleet; ask its front door".into(),
                )
                .into());
            }
        }
    }
    let store = places.store.clone();
    if store.remote().is_none() || dealing == Dealing::Apart {
        return carry_out(command, places);
    }
    if matches!(command, Command::Hook) {
        Courier::briefly(&store, say, Store::enrol);
        return carry_out(command, places)
            .inspect(|_| Courier::briefly(&store, say, |it| it.sync().map(drop)));
    }
    let keeps_its_code = matches!(command, Command::Run(_) | Command::Rerun(_));
    let courier = (dealing == Dealing::Records).then(|| Courier::start(&store, say)).transpose()?;
    // A server has a courier of its own.
    if courier.is_none() && places.job.is_none() && store.is_collector()? {
        match store.sync() {
            Err(outage) if outage.is_outage() && dealing != Dealing::Adds => Err(outage)?,
            Err(why) => say(&format!("this host's newest rows are not in the bucket: {why}")),
            Ok(_) => {}
        }
    }
    let code = carry_out(command, places);
    let has_written = code.is_ok()
        && (dealing == Dealing::Adds || (dealing == Dealing::Governs && store.is_collector()?));
    let uploaded = match courier {
        Some(courier) => courier.finish(),
        None if has_written && store.exists()? => store.sync().map(drop),
        None => Ok(()),
    };
    let kept = "the rows are safe on this disk";
    match uploaded {
        Err(why) if why.is_outage() => say(&format!(
            "{why}; {kept}, and `porthole fleet sync` or the next command uploads them"
        )),
        Err(why) if keeps_its_code || code.is_err() => {
            say(&format!("{kept}, and not in the bucket: {why}"))
        }
        Err(why) => {
            return Err(anyhow::Error::from(why).context(format!("{kept}, and not in the bucket")));
        }
        Ok(()) => {}
    }
    code
}

pub fn fleet(places: &Places, command: FleetCommand) -> Result<()> {
    let store = &places.store;
    match command {
        FleetCommand::List { format } => {
            let hosts = store.hosts()?;
            store
                .remote()
                .iter()
                .filter(|_| hosts.is_empty())
                .for_each(|it| say(&format!("no host has joined {it}")));
            list(&hosts, format)?
        }
        FleetCommand::Sync { anew } => {
            if anew {
                store.forget_fleet()?;
            }
            let hosts = store.sync()?;
            store.promise(None)?;
            say(&format!("the bucket has every row of this store; hosts in service: {hosts}"));
        }
        FleetCommand::Retire { host, reason } => writeln!(
            stdout(),
            "{} is retired",
            printable(&places.keeper().retire(&host, &reason)?)
        )?,
        FleetCommand::Offload { keep } => {
            let (files, bytes) = places.keeper().offload(keep)?;
            writeln!(stdout(), "now only in the bucket: {files} more files, {}", ByteSize(bytes))?;
        }
    }
    Ok(())
}

fn list(hosts: &[Host], format: Format) -> Result<()> {
    let texts = |text: fn(&Host) -> &str| {
        Arc::new(StringArray::from_iter_values(hosts.iter().map(text))) as ArrayRef
    };
    let counts =
        |count: fn(&Host) -> u64| Arc::new(UInt64Array::from_iter_values(hosts.iter().map(count)));
    let rows = RecordBatch::try_from_iter([
        ("name", texts(|it| &it.name)),
        ("id", texts(|it| &it.id)),
        ("status", texts(|it| it.status)),
        (
            "last_heard",
            Arc::new(
                TimestampNanosecondArray::from_iter(hosts.iter().map(|it| it.last_heard))
                    .with_timezone("UTC"),
            ),
        ),
        ("entries", counts(|it| it.entries)),
        ("entries_behind", counts(|it| it.entries_behind)),
        ("unconfirmed", counts(|it| it.unconfirmed as u64)),
        (
            "has_directives",
            Arc::new(BooleanArray::from_iter(hosts.iter().map(|it| Some(it.has_directives)))),
        ),
        ("key", texts(|it| &it.key)),
    ])?;
    output::print(
        porthole_query::select_from(if format == Format::Table { COLUMNS } else { "*" }, rows)?,
        format,
    )
}
