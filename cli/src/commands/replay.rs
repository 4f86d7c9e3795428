//! `porthole replay`, `checkout` and `diff`.

use std::io::{BufWriter, IsTerminal, Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use porthole_replay::{Comparison, Controls, Point, Side, Tape, counted};
use porthole_schema::text::printable;

use super::read::recorded;
use crate::places::Places;
use crate::values::{self, Usage};
use crate::{CHECK_FAILED, say};

#[derive(Args)]
pub struct ReplayArguments {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    pub session: String,
    /// Where to begin: start, end, a row's number, a time, or one from the start such as +90s
    #[arg(long, value_name = "POINT", value_parser = values::point)]
    at: Option<Point>,
    /// How many times as fast
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = values::speed)]
    speed: f64,
    /// Wait for no longer than a second
    #[arg(long)]
    skip_idle: bool,
    /// Begin paused
    #[arg(long)]
    paused: bool,
    /// Only print the screen as it was at --at, or at the end
    #[arg(long)]
    screen: bool,
}

#[derive(Args)]
pub struct CheckoutArguments {
    /// An id, the start of one, a name, or `last`
    pub session: String,
    /// A new folder, or an empty one
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// start, end, a row's number, a time, or one from the start such as +90s
    #[arg(long, value_name = "POINT", default_value = "end", value_parser = values::point)]
    at: Point,
}

#[derive(Args)]
pub struct DiffArguments {
    /// A session, up to its end or to a point: SESSION, SESSION@start or SESSION@120
    a: String,
    /// Another, or the same one at another point
    b: String,
    /// Add the changed lines of text files
    #[arg(short, long)]
    patch: bool,
    /// Exit with 1 if they differ
    #[arg(long)]
    exit_code: bool,
}

pub fn replay(places: &Places, arguments: &ReplayArguments) -> Result<()> {
    let session = recorded(&places.engine()?, &arguments.session)?;
    let (mut tape, from) = (Tape::read(&session)?, arguments.at.unwrap_or(Point::Start));
    let caveats = tape.caveats(&session)?;
    if arguments.screen {
        write!(stdout(), "{}", tape.screen(&session, arguments.at.unwrap_or(Point::End))?)?;
    } else if stdout().is_terminal() {
        let &ReplayArguments { speed, skip_idle, paused, .. } = arguments;
        let controls = Controls { from, speed, is_paused: paused, skips_idle: skip_idle };
        porthole_replay::play(&session, tape, controls, &caveats)?;
    } else {
        let mut out = BufWriter::new(stdout().lock());
        tape.write_transcript(&session, from, &mut out)?;
        out.flush()?;
    }
    caveats.iter().for_each(|caveat| say(&printable(caveat)));
    Ok(())
}

pub fn checkout(
    places: &Places,
    CheckoutArguments { session, folder, at }: &CheckoutArguments,
) -> Result<u8> {
    if places.store.contains(&std::path::absolute(folder)?) {
        return Err(
            Usage(format!("{} is inside the store, or among its keys", folder.display())).into()
        );
    }
    let session = recorded(&places.engine()?, session)?;
    let none = "only `run --workspace` keeps one, and not if the policy has `file = \"none\"`";
    let none = || Usage(format!("session {} has no workspace in its record: {none}", session.id));
    let files = session.files(*at)?.ok_or_else(none)?;
    let restored = porthole_workspace::restore(&files.tree, &files.blobs, folder)?;
    let mut out = BufWriter::new(stdout().lock());
    for path in &restored.masked {
        writeln!(out, "masked    {}", printable(path))?;
    }
    for (word, paths) in [("left out", &restored.left_out), ("FAILED", &restored.failed)] {
        paths.iter().try_for_each(|(path, why)| {
            writeln!(out, "{word:<9} {}: {}", printable(path), printable(why))
        })?;
    }
    out.flush()?;
    session.caveats(&["versions"])?.iter().for_each(|caveat| say(&printable(caveat)));
    let differing = match restored.masked.len() {
        0 => String::new(),
        count => format!("; a marker stands for a secret in {}", counted(count, "file", "files")),
    };
    say(&format!(
        "wrote {} to {}, as at {at}{differing}",
        counted(restored.written, "path", "paths"),
        folder.display()
    ));
    Ok(if restored.failed.is_empty() { 0 } else { CHECK_FAILED })
}

pub fn diff(places: &Places, arguments: &DiffArguments) -> Result<u8> {
    let engine = places.engine()?;
    // A name may have an `@` of its own.
    let open = |text: &str| match (recorded(&engine, text), text.rsplit_once('@')) {
        (Err(_), Some((session, point))) => {
            let point = values::point(point).map_err(|why| Usage(format!("`{text}`: {why}")))?;
            anyhow::Ok((recorded(&engine, session)?, point))
        }
        (whole, _) => Ok((whole?, Point::End)),
    };
    let both = [open(&arguments.a)?, open(&arguments.b)?];
    let [a, b] = both.each_ref().map(|(session, to)| Side { session, from: Point::Start, to: *to });
    let Comparison { text, differs } = Comparison::of([&a, &b], arguments.patch)?;
    stdout().write_all(text.as_bytes())?;
    Ok(if differs && arguments.exit_code { CHECK_FAILED } else { 0 })
}
