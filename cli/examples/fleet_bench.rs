//! What a fleet's bucket holds for each session, and what it takes to find one, to upload and to read all.
//! `cargo xtask bench` runs it: `fleet_bench PORTHOLE FOLDER SESSIONS`, where FOLDER has the program `cost`.

#[expect(dead_code, reason = "it makes no long session")]
#[path = "shared/fleet.rs"]
mod fleet;
#[expect(dead_code, reason = "it breaks nothing")]
#[path = "../tests/it/fleet/s3.rs"]
mod s3;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use porthole_schema::SessionId;
use porthole_store::Store;
use s3::{Relay, S3};

const HOSTS: usize = 3;
/// Each host uploads this many times, so that the index has segments of every age.
const UPLOADS: usize = 23;
const WRITERS: usize = 32;
const LOOKUPS: usize = 9;

#[derive(Default)]
struct Cost {
    seconds: f64,
    processor_seconds: f64,
    mebibytes: f64,
    requests: u64,
    bytes: u64,
}

struct Bench<'a> {
    program: &'a str,
    folder: PathBuf,
    relay: &'a Relay,
}

impl Bench<'_> {
    fn store(&self, host: &str) -> Store {
        Store::at(self.folder.join(host), self.folder.join("porthole/keys"), |_| {})
    }

    fn measure(&self, host: &str, is_remote: bool, arguments: &[&str]) -> Result<Cost> {
        let (mut command, noted) = (
            Command::new(self.folder.with_file_name("cost")),
            self.folder.with_file_name("fleet-cost.txt"),
        );
        command.arg(&noted).arg(self.program);
        s3::credentials(&mut command, &self.relay.endpoint, "writer");
        command.env("XDG_CONFIG_HOME", &self.folder).arg("--store").arg(self.store(host).root());
        command.args(is_remote.then_some("--remote=s3://records/bench")).args(arguments);
        let counters =
            || [&self.relay.requests, &self.relay.bytes_down].map(|it| it.swap(0, SeqCst));
        counters();
        ensure!(
            command.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success(),
            "{command:?} failed"
        );
        let ([requests, bytes], noted) = (counters(), std::fs::read_to_string(noted)?);
        let figures = noted.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let [seconds, processor_seconds, mebibytes] =
            figures.try_into().ok().context("`cost` gives three figures")?;
        Ok(Cost { seconds, processor_seconds, mebibytes, requests, bytes })
    }

    fn record(&self, host: &str, sessions: &[(usize, SessionId)]) -> Result<()> {
        fleet::writing(&self.store(host), |writer| {
            let record = |some: &[(usize, SessionId)]| {
                some.iter().try_for_each(|(number, id)| {
                    fleet::record(writer, id, *number, fleet::PROCESSES_PER_SESSION, false)
                })
            };
            std::thread::scope(|scope| {
                let threads = Vec::from_iter(
                    sessions
                        .chunks(sessions.len().div_ceil(WRITERS))
                        .map(|it| scope.spawn(move || record(it))),
                );
                threads.into_iter().try_for_each(|it| it.join().expect("it does not panic"))
            })
        })
    }

    /// The worst of several sessions, for each way to find one.
    fn look_up(&self, sessions: &[(usize, SessionId)], bucket_bytes: u64) -> Result<()> {
        println!(
            "  {:<34} {:>9} {:>9} {:>12} {:>8}",
            "one session, the worst of 9", "requests", "kB", "% of bucket", "ms"
        );
        let ways: [(&str, &[&str]); 4] = [
            ("its row of `sessions`", &["sql", "select * from sessions where session_id = 'ID'"]),
            ("`findings`", &["findings", "ID"]),
            ("all its `events`", &["sql", "select * from events where session_id = 'ID'"]),
            ("`show`", &["show", "ID"]),
        ];
        for (name, words) in ways {
            let mut worst = Cost::default();
            for (_, id) in sessions.iter().step_by(sessions.len().div_ceil(LOOKUPS)) {
                let words = Vec::from_iter(words.iter().map(|it| it.replace("ID", id.as_str())));
                let cost = self.measure(
                    "reader",
                    true,
                    &Vec::from_iter(words.iter().map(String::as_str)),
                )?;
                (worst.requests, worst.bytes) =
                    (worst.requests.max(cost.requests), worst.bytes.max(cost.bytes));
                worst.seconds = worst.seconds.max(cost.seconds);
            }
            let share = 100.0 * worst.bytes as f64 / bucket_bytes as f64;
            println!(
                "  {name:<34} {:>9} {:>9} {share:>12.3} {:>8.0}",
                worst.requests,
                worst.bytes / 1000,
                1e3 * worst.seconds
            );
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let [program, folder, count] = Vec::from_iter(std::env::args().skip(1))
        .try_into()
        .ok()
        .context("usage: fleet_bench PORTHOLE FOLDER SESSIONS")?;
    let (s3, count) = (S3::start(), count.parse::<usize>()?);
    let bench = Bench {
        program: &program,
        folder: Path::new(&folder).join("fleet"),
        relay: &Relay::before(&s3),
    };
    let sessions = Result::<Vec<_>, _>::from_iter(
        (0..count).map(|number| SessionId::random().map(|id| (number, id))),
    )?;
    let (mut upload, hosts) =
        (Cost::default(), Vec::from_iter((0..HOSTS).map(|it| format!("host-{it}"))));
    for (some, host) in sessions.chunks(count.div_ceil(HOSTS * UPLOADS)).zip(hosts.iter().cycle()) {
        bench.record(host, some)?;
        let cost = bench.measure(host, true, &["fleet", "sync"])?;
        upload.processor_seconds += cost.processor_seconds;
        (upload.seconds, upload.requests) =
            (upload.seconds + cost.seconds, upload.requests + cost.requests);
        (upload.bytes, upload.mebibytes) =
            (upload.bytes + cost.bytes, upload.mebibytes.max(cost.mebibytes));
    }
    let mut events = 0;
    for host in &hosts {
        events +=
            bench.store(host).snapshot()?.sessions()?.values().map(|it| it.last_seq).sum::<i64>();
    }
    let mut held = BTreeMap::<String, (u64, u64)>::new();
    for (name, bytes) in s3.list("bench") {
        let folder = held.entry(name.split('/').nth(1).unwrap_or_default().to_owned()).or_default();
        *folder = (folder.0 + 1, folder.1 + bytes);
    }
    let whole = held.values().map(|it| it.1).sum();
    println!(
        "\na bucket with {events} events of {count} sessions, from {HOSTS} hosts: {whole} bytes"
    );
    held.iter().for_each(|(name, it)| {
        println!("  {name:<34} {:>9} objects {:>9} bytes a session", it.0, it.1 / count as u64)
    });
    bench.look_up(&sessions, whole)?;

    let (by_path, all) = (
        ["sql", "select count(distinct path) from files"],
        ["sql", "select count(*) from sessions"],
    );
    let work = [
        ("every upload", upload),
        ("count sessions: one host's disk", bench.measure(&hosts[0], false, &all)?),
        ("count sessions: the fleet", bench.measure("reader", true, &all)?),
        ("count paths: one host's disk", bench.measure(&hosts[0], false, &by_path)?),
        ("count paths: the fleet", bench.measure("reader", true, &by_path)?),
        ("`compact`", bench.measure("door", true, &["compact"])?),
        (
            "`erase` of one session",
            bench.measure(
                "door",
                true,
                &["erase", sessions[0].1.as_str(), "--reason", "measured"],
            )?,
        ),
    ];
    println!(
        "  {:<34} {:>9} {:>9} {:>9} {:>9} {:>9}",
        "", "seconds", "processor", "MiB", "requests", "MB read"
    );
    for (name, Cost { seconds, processor_seconds, mebibytes, requests, bytes }) in work {
        println!(
            "  {name:<34} {seconds:>9.2} {processor_seconds:>9.2} {mebibytes:>9.0} {requests:>9} {:>9}",
            bytes / 1_000_000
        );
    }
    Ok(())
}
