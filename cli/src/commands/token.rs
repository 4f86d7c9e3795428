//! `porthole token`.

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampNanosecondArray};
use clap::Subcommand;
use porthole_daemon::access::{Role, Terms, Token, Tokens};
use porthole_schema::text;
use porthole_store::View;

use crate::output::{self, Format};
use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};

const COLUMNS: &str =
    "id, name, role, status, labels, metadata_only, to_char(expires_at, '%F %T') as expires";

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Make a token, and print it. It cannot be shown again
    Create {
        /// ingest, feed, analyst, auditor or admin
        #[arg(long)]
        role: Role,
        /// Its holder, whom the access log names [default: the caller]
        #[arg(long, value_name = "WHO", value_parser = values::words)]
        name: Option<String>,
        /// How long it lasts, such as 90d, or a date [default: until it is revoked]
        #[arg(long, value_name = "TIME", value_parser = values::expiry)]
        expires: Option<i64>,
        /// Limit it to sessions with this label; repeat it to ask for several
        #[arg(long = "label", value_name = "K=V", value_parser = values::label)]
        labels: Vec<(String, String)>,
        /// Let it see nothing that a workload read or said
        #[arg(long)]
        metadata_only: bool,
    },
    /// List tokens, the expired and revoked ones too
    List {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// End a token now, and the calls that it has open
    Revoke {
        /// Its id, its holder, or the token itself
        token: String,
        /// Why, for the access log
        #[arg(long, value_name = "TEXT", value_parser = values::words)]
        reason: Option<String>,
    },
}

pub fn token(places: &Places, command: TokenCommand) -> Result<()> {
    let is_there = places.store.exists()?;
    match command {
        TokenCommand::Create { role, name, expires, labels, metadata_only } => {
            let (keeper, view) =
                (places.keeper(), View { labels: values::label_map(&labels)?, metadata_only });
            let terms = Terms {
                holder: name.unwrap_or_else(|| keeper.actor.clone()),
                role,
                view,
                expires_at: expires,
            };
            let (id, secret) = Tokens::of(&places.store)?.create(&keeper, terms)?;
            say(&format!("token {id} is made; only its digest is kept"));
            Ok(writeln!(stdout(), "{secret}")?)
        }
        TokenCommand::List { format } if is_there => {
            list(&Tokens::of(&places.store)?.all()?, format)
        }
        TokenCommand::List { format } => list(&[], format),
        TokenCommand::Revoke { .. } if !is_there => {
            Err(Usage(format!("there is no store in {}", places.store.root().display())).into())
        }
        TokenCommand::Revoke { token, reason } => {
            let was =
                Tokens::of(&places.store)?.revoke(&places.keeper(), &token, reason.as_deref())?;
            let state =
                if was.status() == "revoked" { "was revoked already" } else { "is revoked" };
            Ok(writeln!(
                stdout(),
                "token {} of {} {state}",
                was.id,
                text::printable(&was.terms.holder)
            )?)
        }
    }
}

fn list(all: &[Token], format: Format) -> Result<()> {
    let texts = |text: fn(&Token) -> &str| {
        Arc::new(StringArray::from_iter_values(all.iter().map(text))) as ArrayRef
    };
    let times = |time: fn(&Token) -> Option<i64>| {
        Arc::new(TimestampNanosecondArray::from_iter(all.iter().map(time)).with_timezone("UTC"))
    };
    let rows = RecordBatch::try_from_iter([
        ("id", texts(|it| &it.id)),
        ("name", texts(|it| &it.terms.holder)),
        ("role", texts(|it| it.terms.role.name())),
        ("status", texts(|it| it.status())),
        ("labels", output::maps(all.iter().map(|it| &it.terms.view.labels))?),
        (
            "metadata_only",
            Arc::new(BooleanArray::from_iter(
                all.iter().map(|it| Some(it.terms.view.metadata_only)),
            )),
        ),
        ("created_at", times(|it| Some(it.created_at))),
        ("expires_at", times(|it| it.terms.expires_at)),
    ])?;
    output::print(
        porthole_query::select_from(if format == Format::Table { COLUMNS } else { "*" }, rows)?,
        format,
    )
}
