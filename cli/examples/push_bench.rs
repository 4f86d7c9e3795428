//! How fast events reach an OTLP receiver that decodes them all, alone and beside dead targets.
//! `cargo xtask bench` runs it: `push_bench PORTHOLE FOLDER SESSIONS`.

#[path = "shared/fleet.rs"]
mod fleet;
#[path = "shared/owned.rs"]
mod owned;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use owned::Owned;
use porthole_store::Store;

fn main() -> Result<()> {
    let [program, folder, sessions] = Vec::from_iter(std::env::args().skip(1))
        .try_into()
        .ok()
        .context("usage: push_bench PORTHOLE FOLDER SESSIONS")?;
    let (sessions, folder) = (sessions.parse::<usize>()?, Path::new(&folder).join("push"));
    let store = Store::at(folder.join("store"), folder.join("porthole/keys"), |_| {});
    fleet::writing(&store, |writer| fleet::fill(writer, sessions))?;
    let events: i64 = store.snapshot()?.sessions()?.values().map(|it| it.last_seq).sum();
    let porthole = |arguments: &[&str]| {
        let mut command = Command::new(&program);
        command
            .env("XDG_CONFIG_HOME", &folder)
            .arg("--store")
            .arg(store.root())
            .args(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    };
    let (silent, closed) =
        (TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    let target = |name: &str, url: String, protocol: &str| {
        format!(
            "[push.{name}]\nkind = 'otlp'\nurl = 'http://{url}'\nprotocol = '{protocol}'\npreset = 'all'\nsignals = ['logs']\nheaders.x-name = 'a'\n"
        )
    };
    let dead = target("silent", silent.local_addr()?.to_string(), "http/protobuf")
        + &target("closed", closed.to_string(), "grpc");
    let mut runs = 0;
    let mut push = |protocol: &str, others: &str| {
        let mut python = Command::new(
            std::env::var_os("PORTHOLE_TEST_PYTHON").context("PORTHOLE_TEST_PYTHON is not set")?,
        );
        python
            .arg("-B")
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/push/receivers.py"))
            .arg("counting");
        let mut receiver = Owned(
            python.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?,
        );
        let mut said = BufReader::new(receiver.0.stdout.take().context("no output")?)
            .lines()
            .map_while(Result::ok);
        let ports = said.next().context("the receiver did not start")?;
        let port = ports.split(' ').nth((protocol == "grpc").into()).unwrap_or_default();
        // A new name has a new cursor.
        runs += 1;
        std::fs::write(
            folder.join("porthole/serve.toml"),
            target(&format!("run{runs}"), format!("127.0.0.1:{port}"), protocol) + others,
        )?;
        let (start, _server) =
            (Instant::now(), Owned(porthole(&["serve", "--grpc", "0", "--http", "0"]).spawn()?));
        ensure!(
            said.any(|it| it.parse().is_ok_and(|count: i64| count >= events)),
            "the receiver has ended"
        );
        Ok(start.elapsed().as_secs_f64())
    };
    let mut rounds = Vec::new();
    for _ in 0..if sessions < 100 { 1 } else { 3 } {
        let start = Instant::now();
        ensure!(porthole(&["feed"]).status()?.success(), "the feed failed");
        rounds.push([
            start.elapsed().as_secs_f64(),
            push("http/protobuf", "")?,
            push("http/protobuf", &dead)?,
            push("grpc", "")?,
        ]);
    }
    let median = |of: &dyn Fn(&[f64; 4]) -> f64| {
        let mut all = Vec::from_iter(rounds.iter().map(of));
        all.sort_by(f64::total_cmp);
        all[all.len() / 2]
    };
    println!(
        "\n{:<48} {:>10} {:>8}",
        format!("{events} events, from the server's start"),
        "a second",
        "ratio"
    );
    let names = [
        ("beside: `feed`, as JSON lines", 0),
        ("OTLP over HTTP", 0),
        ("  with two dead targets, to that", 1),
        ("OTLP over gRPC", 0),
    ];
    for (place, (name, peer)) in names.into_iter().enumerate() {
        println!(
            "  {name:<46} {:>10.0} {:>8.2}",
            median(&|it| events as f64 / it[place]),
            median(&|it| it[peer] / it[place])
        );
    }
    Ok(())
}
