//! `porthole verify`.

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use porthole_ledger::{Checkpoint, PublicKey};
use porthole_schema::text::printable;
use porthole_store::{Bundle, Roster, Trusted, Verdict};

use crate::places::Places;
use crate::{CHECK_FAILED, values};

#[derive(Args)]
pub struct VerifyArguments {
    /// A bundle's file [default: the store]
    pub bundle: Option<PathBuf>,
    /// A checkpoint that was kept elsewhere, to prove that the record has only grown since
    #[arg(long, value_name = "FILE", value_parser = values::checkpoint)]
    checkpoint: Option<Checkpoint>,
    /// The key that must have signed, as `key show` prints it, or a file that has it
    #[arg(long, value_name = "KEY", value_parser = values::public_key)]
    public_key: Option<PublicKey>,
    /// The scheduler's list of sandboxes, each of which must have a session: a name to a line, or CSV
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// That list's column of names: its heading, or its number if there are no headings [default: name]
    #[arg(long, value_name = "COLUMN", requires = "expect")]
    expect_column: Option<String>,
    /// Fail if the last entry is older than this. A running `serve` signs one each minute
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    max_age: Option<std::time::Duration>,
}

pub fn verify(places: &Places, arguments: VerifyArguments) -> Result<u8> {
    let list = arguments.expect.as_deref().map(values::text_file).transpose()?;
    let roster =
        list.map(|text| Roster::parse(&text, arguments.expect_column.as_deref())).transpose()?;
    let trusted = Trusted {
        key: arguments.public_key,
        checkpoint: arguments.checkpoint,
        roster,
        max_age: arguments.max_age,
    };
    let (path, verdict) = match arguments.bundle.as_deref().or(places.bundle()) {
        Some(folder) if folder.is_dir() => {
            return Err(values::Usage(format!(
                "{} is a folder; a store is given with --store",
                folder.display()
            ))
            .into());
        }
        Some(bundle) => (bundle.display().to_string(), Bundle::open(bundle, &trusted)?.0),
        None => (
            places
                .store
                .remote()
                .map_or_else(|| places.store.root().display().to_string(), ToString::to_string),
            places.store.verify(&trusted)?,
        ),
    };
    let Verdict { mut faults, more_faults, proven, unproven, hosts, .. } = verdict;
    faults.extend((more_faults > 0).then(|| format!("and {more_faults} more")));
    let (code, sections) = match faults.is_empty() {
        true => (
            0,
            vec![
                (format!("OK: {path}"), proven),
                ("Collectors:".into(), hosts),
                ("Not proven:".into(), unproven),
            ],
        ),
        false => (CHECK_FAILED, vec![(format!("FAILED: {path}"), faults)]),
    };
    let mut out = BufWriter::new(stdout());
    let mut print = || {
        for (heading, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(out, "{}", printable(heading))?;
            lines.iter().try_for_each(|line| writeln!(out, "  - {}", printable(line)))?;
        }
        out.flush()
    };
    // A reader that has gone must not turn a failure into success.
    print().or_else(|error| if code == 0 { Err(error) } else { Ok(()) })?;
    Ok(code)
}
