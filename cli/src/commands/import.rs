//! `porthole import`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::timezone::Tz;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use porthole_ingest::import::{Calendar, DateOrder, Format};
use porthole_rules::Sources;
use porthole_runtime::{Import, Imported};

use super::judging::{self, JudgingArguments};
use crate::arguments::NamingArguments;
use crate::places::Places;
use crate::say;
use crate::values::Usage;

#[derive(Args)]
pub struct ImportArguments {
    /// The tool that wrote the logs
    #[arg(long, value_name = "FORMAT", value_parser = format())]
    from: Format,
    /// Logs, plain or gzipped, in any order; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The zone of times that have none, such as Europe/Berlin or +02:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, value_parser = zone)]
    timezone: Option<Tz>,
    /// How to read a date such as 04/12/17 [default: as the file's other dates show, or month-first]
    #[arg(long, value_name = "ORDER", value_parser = ["month-first", "day-first"])]
    dates: Option<String>,
    /// Take a file even if it has been imported before
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    naming: NamingArguments,
    #[command(flatten)]
    judging: JudgingArguments,
}

fn format() -> impl TypedValueParser<Value = Format> {
    let named = |name: String| {
        Format::ALL.into_iter().find(|it| it.name() == name).expect("one of the names")
    };
    PossibleValuesParser::new(Format::ALL.map(Format::name)).map(named)
}

fn zone(text: &str) -> Result<Tz, &'static str> {
    text.parse().map_err(|_| "expected a zone such as Europe/Berlin, or an offset such as +02:00")
}

pub fn import(arguments: ImportArguments, places: Places) -> Result<u8> {
    let ImportArguments { from, files, timezone, dates, again, naming, judging } = arguments;
    let order =
        dates.map(
            |order| if order == "day-first" { DateOrder::DayFirst } else { DateOrder::MonthFirst },
        );
    let calendar = Calendar { zone: timezone, order };
    let import = Import {
        store: places.store.local(),
        format: from,
        files,
        calendar,
        naming: naming.into(),
        again,
    };
    let imported = import.run(
        &Arc::new(judging::plan(Sources::read_for(&import.store, &judging.folders.folders)?)),
        say,
    )?;
    if imported.is_empty() && judging.gate.is_set() {
        return Err(Usage(
            "--fail-on had nothing new to judge; `rules scan --fail-on` judges what is stored"
                .into(),
        )
        .into());
    }
    for Imported { session, host, rows, complete, judgement } in &imported {
        judging::tell_failures(judgement);
        judging::summarise(session, host.as_deref(), *rows, *complete, judgement);
        writeln!(stdout(), "{session}")?;
    }
    Ok(judging.gate.exit_code(imported.iter().map(|it| &it.judgement)))
}
