//! How soon each of the console's pages answers on a large store, and how a long session moves in a browser.
//! `cargo xtask bench` runs it: `console_bench PORTHOLE FOLDER SESSIONS`, where `made_up_store` has filled FOLDER.

#[expect(dead_code, reason = "the store is full already")]
#[path = "shared/fleet.rs"]
mod fleet;
#[path = "shared/owned.rs"]
mod owned;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fleet::{LONG_SHARE, PROCESSES_PER_SESSION, writing};
use owned::Owned;
use porthole_schema::SessionId;
use porthole_store::Store;

const LIVE_SESSIONS: usize = 20;

/// In milliseconds, with what it printed.
fn timed(command: &mut Command) -> Result<(f64, String)> {
    let (start, output) = (Instant::now(), command.stderr(Stdio::inherit()).output()?);
    ensure!(output.status.success(), "{command:?} failed");
    Ok((1e3 * start.elapsed().as_secs_f64(), String::from_utf8(output.stdout)?.trim().to_owned()))
}

fn pages(long: &str, [short, incident, seq, rule]: [&str; 4]) -> Vec<(&'static str, String)> {
    let count = "select+exe,count(*)+as+execs+from+execs+group+by+1+order+by+2+desc+limit+20";
    vec![
        ("overview", "/".into()),
        ("incidents", "/incidents".into()),
        ("an incident", format!("/incidents/{incident}")),
        ("  its causes", format!("/sessions/{short}/rows/{seq}/causes")),
        ("  where else", format!("/incidents/{incident}/elsewhere")),
        ("sessions", "/sessions".into()),
        ("  filtered by a label", "/sessions?q=team=team-7".into()),
        ("a session", format!("/sessions/{short}")),
        ("a row", format!("/sessions/{short}/rows/{seq}")),
        ("the long session", format!("/sessions/{long}")),
        ("  every row, zoomed", format!("/sessions/{long}?rows=all&from=1500&to=1530")),
        ("  its conversation", format!("/sessions/{long}?tab=conversation")),
        ("  its processes", format!("/sessions/{long}?tab=processes")),
        ("  its terminal", format!("/sessions/{long}?tab=terminal&at=1500")),
        ("  its files", format!("/sessions/{long}?tab=files")),
        ("  its network", format!("/sessions/{long}?tab=network")),
        ("hunt: programs by count", format!("/hunt?sql={count}")),
        ("search: a common path", "/search?kind=path&q=/usr/lib/package1/file1.so".into()),
        ("search: a rare path", "/search?kind=path&q=/usr/lib/package0/file900000.so".into()),
        ("search: a program's name", "/search?kind=program&q=nmap".into()),
        ("search: an address", "/search?q=10.77.7.7".into()),
        ("search: a domain", "/search?kind=domain&q=host19257.example".into()),
        ("rules", "/rules".into()),
        ("a rule", format!("/rules/{rule}")),
        ("baselines", "/baselines".into()),
        ("audit", "/audit".into()),
    ]
}

fn measure(porthole: &dyn Fn(&[&str]) -> Command, rounds: usize) -> Result<()> {
    let value = |sql: &str| {
        anyhow::Ok(
            timed(&mut porthole(&["sql", "--format", "csv", sql]))?
                .1
                .lines()
                .nth(1)
                .context("no row")?
                .to_owned(),
        )
    };
    let long = value("select session_id from lifecycle where name = 'task-0'")?;
    let found = value(
        "select session_id, incident_id, seq, rule from findings order by seq, position desc limit 1",
    )?;
    let found = Vec::from_iter(found.split(',')).try_into().ok().context("no finding")?;
    let token = timed(&mut porthole(&["token", "create", "--role", "analyst"]))?.1;
    let mut server =
        Owned(porthole(&["serve", "--grpc", "0", "--http", "0"]).stderr(Stdio::piped()).spawn()?);
    let mut said =
        BufReader::new(server.0.stderr.take().context("no output")?).lines().map_while(Result::ok);
    let ready = said.find(|it| it.starts_with("ready")).context("the server did not start")?;
    let site = ready.rsplit(' ').next().unwrap_or_default();
    let fetch = |path: &str| {
        let mut curl = Command::new("curl");
        let (time, page) = timed(
            curl.args(["-sSf", "--noproxy", "*", "--oauth2-bearer", &token])
                .arg(format!("{site}{path}")),
        )?;
        ensure!(
            !page.contains("panel problem") && !page.contains("This cannot be shown"),
            "{path} shows an error"
        );
        Ok(time)
    };
    let (first, pages, mut times) = (fetch("/")?, pages(&long, found), Vec::new());
    for _ in 0..rounds {
        let peer = timed(&mut porthole(&["sql", "select count(*) from sessions"]))?.0;
        times.push(
            [Ok(peer)]
                .into_iter()
                .chain(pages.iter().map(|it| fetch(&it.1)))
                .collect::<Result<Vec<_>>>()?,
        );
    }
    println!(
        "{:<48} {:>8} {:>8} {:>8}",
        format!("  the first page after the start: {first:.0} ms"),
        "ms",
        "most",
        "ratio"
    );
    for (place, name) in ["beside: `sql`, counting the sessions"]
        .into_iter()
        .chain(pages.iter().map(|it| it.0))
        .enumerate()
    {
        let sorted = |of: &dyn Fn(&Vec<f64>) -> f64| {
            let mut all = Vec::from_iter(times.iter().map(of));
            all.sort_by(f64::total_cmp);
            all
        };
        let (own, ratios) = (sorted(&|it| it[place]), sorted(&|it| it[place] / it[0]));
        println!(
            "  {name:<46} {:>8.0} {:>8.0} {:>8.2}",
            own[rounds / 2],
            own[rounds - 1],
            ratios[rounds / 2]
        );
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/console/smoothness.py");
    let mut python = Command::new(
        std::env::var_os("PORTHOLE_TEST_PYTHON").context("PORTHOLE_TEST_PYTHON is not set")?,
    );
    println!(
        "  {}",
        timed(python.arg("-B").arg(script).args([
            site,
            &token,
            &long,
            &(12 * rounds).to_string()
        ]))?
        .1
    );
    Ok(())
}

fn main() -> Result<()> {
    let [program, folder, sessions] = Vec::from_iter(std::env::args().skip(1))
        .try_into()
        .ok()
        .context("usage: console_bench PORTHOLE FOLDER SESSIONS")?;
    let (sessions, folder) = (sessions.parse::<usize>()?, Path::new(&folder));
    let store = Store::at(folder.join("store"), folder.join("porthole/keys"), |_| {});
    let porthole = |arguments: &[&str]| {
        let mut command = Command::new(&program);
        command.env("XDG_CONFIG_HOME", folder).arg("--store").arg(store.root()).args(arguments);
        command
    };
    writing(&store, |writer| {
        for number in sessions..sessions + LIVE_SESSIONS.min(sessions) {
            fleet::record(writer, &SessionId::random()?, number, PROCESSES_PER_SESSION, true)?;
        }
        let snapshot = store.snapshot()?;
        let known = snapshot.sessions()?;
        let lengths = || known.values().map(|it| it.last_seq);
        println!(
            "\nthe console, on {} events in {} sessions; the long one has {}",
            lengths().sum::<i64>(),
            lengths().count(),
            lengths().max().unwrap_or(0)
        );
        measure(&porthole, if sessions < LONG_SHARE { 1 } else { 5 })
    })
}
