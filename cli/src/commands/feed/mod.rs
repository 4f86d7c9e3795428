//! `porthole feed`.

mod outlet;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, UInt64Array};
use clap::{Args, ValueEnum};
use porthole_daemon::{Client, RemoteError};
use porthole_feed::api::subscribe_request::Start;
use porthole_feed::api::{self, EstimateRequest, Event, SubscribeRequest};
use porthole_feed::{Page, Subscription, timestamp};
use porthole_schema::{Severity, tables};
use porthole_store::{Snapshot, Tail, View};
use prost::Message;

use crate::output::{self, Format};
use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};
use outlet::Outlet;

const LOOK_EVERY: Duration = Duration::from_millis(20);
const RETRY_AFTER: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];

#[derive(Args)]
pub struct FeedArguments {
    /// Go on from the cursor in this file, and keep it there
    #[arg(long, alias = "cursor-file", value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Add to this file. With --cursor it gets each event once, whatever is killed
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Wait for new events, and for a server that is away
    #[arg(short, long)]
    follow: bool,
    /// Where to begin while there is no cursor: `now`, a date, a time, or an age such as 2h [default: the beginning]
    #[arg(long, value_name = "TIME", value_parser = start)]
    since: Option<Start>,
    /// Go on, and say so, whenever retention has removed events after the cursor
    #[arg(long)]
    skip_expired: bool,
    #[arg(long, value_enum, default_value = "jsonl")]
    format: Form,
    /// Only print how many GB a day each preset would send, by the last week or by --since
    #[arg(long, conflicts_with_all = ["cursor", "output", "follow", "preset", "tables", "sessions", "severity", "no_content"])]
    estimate: bool,
    /// Only write the .proto files into this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["cursor", "output", "follow", "estimate"])]
    proto: Option<PathBuf>,

    /// Each has gaps [default: all]
    #[arg(long, value_enum, conflicts_with = "tables", help_heading = "Filter")]
    preset: Option<Preset>,
    /// Only this table; repeat it for several, and for `gaps`
    #[arg(long = "table", value_name = "TABLE", value_delimiter = ',', value_parser = Vec::from_iter(tables::ALL.iter().map(|it| it.name)), hide_possible_values = true, help_heading = "Filter")]
    tables: Vec<String>,
    /// Only sessions with this label; repeat it for those that have several
    #[arg(long = "label", value_name = "K=V", value_parser = values::label, help_heading = "Filter")]
    labels: Vec<(String, String)>,
    /// Only this session, by its whole id; repeat it for several
    #[arg(long = "session", value_name = "ID", value_parser = whole_id, help_heading = "Filter")]
    sessions: Vec<String>,
    /// Of findings, only this severity or worse
    #[arg(long, value_name = "S", help_heading = "Filter")]
    severity: Option<Severity>,
    /// Leave out what workloads read and said
    #[arg(long, help_heading = "Filter")]
    no_content: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Preset {
    /// Findings, with their evidence
    Findings = api::Preset::Findings as isize,
    /// Findings, sessions, execs, connections and DNS, with no content
    Security = api::Preset::Security as isize,
    /// Every row
    All = api::Preset::All as isize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    /// Porthole's own columns
    #[value(alias = "json")]
    Jsonl = api::Format::Json as isize,
    /// OCSF 1.8
    Ocsf = api::Format::Ocsf as isize,
    /// For --estimate: what a client of the typed feed gets
    Protobuf = api::Format::Protobuf as isize,
}

fn start(text: &str) -> Result<Start, String> {
    if text == "now" {
        Ok(Start::FromNow(true))
    } else {
        values::time(text).map(|it| Start::Since(timestamp(it)))
    }
}

fn whole_id(text: &str) -> Result<String, &'static str> {
    let is_one =
        text == "store" || (text.len() == 16 && text.bytes().all(|it| it.is_ascii_alphanumeric()));
    is_one
        .then(|| text.to_owned())
        .ok_or("expected a whole id, of 16 characters; --label picks by anything else")
}

/// A line for each event.
fn lines(page: &Page) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for event in &page.events {
        output::write_escaped(&Event::decode(event.clone())?.json, &mut lines)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

fn put(page: Page, outlet: &mut Outlet) -> Result<()> {
    if !page.skipped.is_empty() {
        say(&format!(
            "events are missing: retention removed some of {} before they were sent",
            page.skipped.join(", ")
        ));
    }
    outlet.put(&lines(&page)?, page.cursor)
}

pub fn write_ocsf(snapshot: Snapshot, out: &mut dyn Write) -> Result<()> {
    let request = SubscribeRequest {
        format: api::Format::Ocsf.into(),
        uncut: true,
        ..SubscribeRequest::default()
    };
    let mut subscription =
        Subscription::open(Arc::new(snapshot.into()), &request, View::default())?;
    while let Some(page) = subscription.next_page()? {
        let lines = lines(&page)?;
        porthole_progress::advance(lines.split(|it| *it == b'\n').skip(1).count() as u64);
        out.write_all(&lines)?;
    }
    Ok(())
}

fn tail(places: &Places) -> Result<Tail> {
    Ok(if places.bundle().is_some() {
        places.engine()?.snapshot().clone().into()
    } else {
        places.store.tail()?
    })
}

pub fn feed(places: &Places, server: Option<&Client>, arguments: &FeedArguments) -> Result<()> {
    let FeedArguments { follow, since, skip_expired, format, .. } = *arguments;
    let labels = values::label_map(&arguments.labels)?;
    if let Some(folder) = &arguments.proto {
        return write_protos(folder);
    }
    if arguments.estimate {
        let since = since.map(|it| {
            if let Start::Since(time) = it { time } else { timestamp(porthole_schema::now_ns()) }
        });
        return estimate(places, server, EstimateRequest { since, format: format as i32, labels });
    }
    if matches!(format, Form::Protobuf) {
        return Err(Usage("--format protobuf is for --estimate; `feed` prints JSON".into()).into());
    }
    if server.is_none() && places.bundle().is_some() && (follow || arguments.cursor.is_some()) {
        return Err(Usage(
            "a bundle does not grow, so it has no cursor and cannot be followed".into(),
        )
        .into());
    }
    let mut outlet =
        Outlet::open(places, arguments.output.as_deref(), arguments.cursor.as_deref())?;
    let mut request = SubscribeRequest {
        cursor: outlet.cursor().to_owned(),
        follow,
        start: since,
        preset: arguments.preset.map_or(0, |it| it as i32),
        tables: arguments.tables.clone(),
        labels,
        session_ids: arguments.sessions.clone(),
        severity: arguments.severity.map(|it| it.name().to_owned()).unwrap_or_default(),
        without_content: arguments.no_content,
        format: format as i32,
        skip_expired,
        uncut: true,
    };
    let Some(server) = server else { return read_store(tail(places)?, &request, &mut outlet) };
    let mut wait = None::<Duration>;
    loop {
        let read =
            server.subscribe(request.clone()).map_err(anyhow::Error::from).and_then(|mut pages| {
                wait.take().into_iter().for_each(|_| say("the server is back"));
                pages.try_for_each(|page| put(page?, &mut outlet))
            });
        match read {
            Err(error) if follow && error.downcast_ref().is_some_and(RemoteError::is_passing) => {
                if wait.is_none() {
                    say(&format!("{error}; trying again until it is back"));
                }
                std::thread::sleep(
                    *wait.insert(wait.map_or(RETRY_AFTER[0], |it| RETRY_AFTER[1].min(2 * it))),
                );
                outlet.cursor().clone_into(&mut request.cursor);
            }
            ended => return ended,
        }
    }
}

fn read_store(tail: Tail, request: &SubscribeRequest, outlet: &mut Outlet) -> Result<()> {
    let mut subscription = Subscription::open(tail.into(), request, View::default())?;
    put(subscription.empty_page(), outlet)?;
    loop {
        match subscription.next_page()? {
            Some(page) => put(page, outlet)?,
            None if request.follow => std::thread::sleep(LOOK_EVERY),
            None => return Ok(()),
        }
    }
}

fn write_protos(folder: &Path) -> Result<()> {
    for (name, text) in porthole_feed::proto_files() {
        let path = folder.join(name);
        let written = std::fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        writeln!(stdout(), "{}", path.display())?;
    }
    Ok(())
}

fn estimate(places: &Places, server: Option<&Client>, request: EstimateRequest) -> Result<()> {
    const HOUR: f64 = 3600.0;
    let api::EstimateResponse { seconds, volumes } = match server {
        Some(server) => server.estimate(request)?,
        None => porthole_feed::estimate(&tail(places)?, &request, &View::default())?,
    };
    let name =
        |it: &api::Volume| it.preset().as_str_name().trim_start_matches("PRESET_").to_lowercase();
    let columns: [(&str, ArrayRef); 3] = [
        ("preset", Arc::new(StringArray::from_iter_values(volumes.iter().map(name)))),
        (
            "events_a_day",
            Arc::new(UInt64Array::from_iter_values(
                volumes.iter().map(|it| it.events_a_day.round() as u64),
            )),
        ),
        (
            "gb_a_day",
            Arc::new(Float64Array::from_iter_values(
                volumes.iter().map(|it| (it.bytes_a_day / 1e5).round() / 1e4),
            )),
        ),
    ];
    output::print(RecordBatch::try_from_iter(columns)?.into(), Format::Table)?;
    let period = humantime::format_duration(Duration::from_secs(seconds.ceil() as u64));
    say(&match seconds {
        0.0 => "nothing was recorded in that time; --since can reach further back".to_owned(),
        ..HOUR => format!("this goes by only the last {period}, so a real day may differ widely"),
        _ => format!("this goes by the last {period}, with no compression"),
    });
    Ok(())
}
