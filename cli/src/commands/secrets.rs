//! `porthole sightings`, `leaks` and `escrow`.

use std::io::{Read, Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::{Args, Subcommand};
use porthole_abi::wire::KEYS_READ_LIMIT;
use porthole_detect::{EscrowKey, Place, Vault, personal};
use porthole_query::literal;
use porthole_schema::text;
use serde::Deserialize;

use super::read;
use crate::arguments::Listing;
use crate::output::Format;
use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};

const COLUMNS: &str = "to_char(ts, '%F %T') as time, left(session_id, 8) as session, left(fingerprint, 8) as fingerprint, kind, name, action,
    exe, peer, nullif(encoding, 'plain') as encoding";
const LEAK_COLUMNS: &str = "left(session_id, 8) as session, kind, concat(peer, case action when 'blocked' then ' (blocked)' end) as peer, name as file, source_excerpt as source, excerpt as leak";

#[derive(Args)]
pub struct SightingsArguments {
    /// An id, the start of one, a name, or `last` [default: every session]
    session: Option<String>,
    /// Only the secrets in this file, or the one that it is; `-` is standard input
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Only what this detector found
    #[arg(long, value_parser = values::DETECTORS)]
    detector: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Subcommand)]
pub enum EscrowCommand {
    /// Make a key, to which later sessions encrypt the values that they mask
    Create {
        /// Where to write its private half, which is best kept on another machine
        file: PathBuf,
    },
    /// Print a masked value, and note that in the access log
    Reveal {
        /// A fingerprint, or the start of one, as in a mask
        fingerprint: String,
        /// The private half of the escrow key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// Why, for the access log
        #[arg(long, value_name = "TEXT", value_parser = values::words)]
        reason: String,
    },
}

pub fn sightings(
    places: &Places,
    SightingsArguments { session, secret_file, detector, listing }: &SightingsArguments,
) -> Result<u8> {
    let fingerprints = secret_file.as_deref().map(|file| fingerprints(places, file)).transpose()?;
    let columns = if listing.format == Format::Table { COLUMNS } else { "*" };
    let sql = listing.filter().sightings(columns, detector.as_deref(), fingerprints.as_deref());
    read::list(&read::narrowed(places, session.as_deref())?, &sql, listing.format)
}

pub fn leaks(places: &Places, session: Option<&str>, listing: &Listing) -> Result<u8> {
    let columns = if listing.format == Format::Table { LEAK_COLUMNS } else { "*" };
    read::list(
        &read::narrowed(places, session)?,
        &listing.filter().sightings(columns, Some("protected"), None),
        listing.format,
    )
}

fn fingerprints(places: &Places, file: &Path) -> Result<Vec<String>> {
    let (mut bytes, unusable) = (Vec::new(), |why: &dyn std::fmt::Display| {
        Usage(format!("cannot use {}: {why}", file.display()))
    });
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    std::fs::File::open(path)
        .and_then(|it| it.take(KEYS_READ_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|why| unusable(&why))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.trim().is_empty() || bytes.len() as u64 > KEYS_READ_LIMIT {
        return Err(unusable(&"it is empty, or past 1 MiB").into());
    }
    let keys = Arc::new(places.fingerprint_keys()?);
    let found = Vault::new(keys.clone()).find(text.as_bytes(), Place::Keys);
    let lines = text.lines().map(|line| keys.fingerprint(line.trim().as_bytes())).take(256);
    let personal = personal::find(text.as_bytes())
        .into_iter()
        .map(|it| keys.fingerprint(it.value.as_bytes()))
        .take(256);
    Ok(found
        .iter()
        .filter_map(|hit| hit.fingerprint().map(str::to_owned))
        .chain(lines)
        .chain(personal)
        .collect())
}

pub fn escrow(places: &Places, command: EscrowCommand) -> Result<()> {
    match command {
        EscrowCommand::Create { file } if places.store.contains(&file) => Err(Usage(format!(
            "{} is in the store, or among its keys; choose another place",
            file.display()
        ))
        .into()),
        EscrowCommand::Create { file } => {
            let public = EscrowKey::create(&file, places.store.keys())?;
            say(&format!(
                "later sessions encrypt masked values to {}; only {} can reveal them",
                public.display(),
                file.display()
            ));
            Ok(())
        }
        EscrowCommand::Reveal { fingerprint, key, reason } => {
            reveal(places, &fingerprint, &EscrowKey::read(&key)?, &reason)
        }
    }
}

fn reveal(places: &Places, wanted: &str, key: &EscrowKey, reason: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Kept {
        session_id: String,
        fingerprint: String,
        escrow: Option<String>,
    }

    let kept: Vec<Kept> = places.engine()?.rows(&format!(
        "select distinct session_id, fingerprint, escrow from sightings where starts_with(fingerprint, {}) order by 1",
        literal(wanted)
    ))?;
    let first = kept.first().ok_or_else(|| {
        Usage(format!(
            "no sighting has the fingerprint `{wanted}`; `porthole sightings` lists them"
        ))
    })?;
    if kept.iter().any(|it| it.fingerprint != first.fingerprint) {
        return Err(Usage(format!("`{wanted}` begins several fingerprints")).into());
    }
    let Some((kept, value)) =
        kept.iter().find_map(|it| Some((it, key.reveal(it.escrow.as_ref()?)?)))
    else {
        anyhow::bail!(match kept.iter().any(|it| it.escrow.is_some()) {
            true => "it was encrypted to another escrow key",
            false => "it was masked while no escrow key was set, so its value is not kept",
        });
    };
    places.keeper().log("reveal", &kept.session_id, Some(&kept.fingerprint), Some(reason))?;
    Ok(writeln!(stdout(), "{}", text::printable(&text::from_bytes(&value)))?)
}
