//! What the rules cost, on a real build. `cargo xtask bench` runs it, as root:
//! `rules_bench PORTHOLE FOLDER ROUNDS BUILD [SIGMA]`.
//!
//! Times are processor time, so each rate is per core. A figure is the median of the rounds.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};
use porthole_query::Engine;
use porthole_rules::{Judge, Sources};
use porthole_schema::{Stamped, tables};
use porthole_store::Store;
use serde::Deserialize;

const MARKER: &str = "-- title: A marker\n-- severity: info\nselect seq from files where path like '%/latency-marker'";
/// About what a live session's rules are given at once during this build, and what a scan gives them.
const BATCHES: [(&str, i64); 2] = [("live", 4096), ("scan", 1 << 17)];

#[derive(Deserialize)]
struct Latency {
    count: usize,
    median: f64,
    p99: f64,
}

/// Of all threads.
fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let now = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(std::time::Duration::from);
    let start = now()?;
    work()?;
    Ok((now()? - start).as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn batches(engine: &Engine, last_seq: i64, size: i64) -> Result<Vec<Stamped>> {
    let page = |first: i64| {
        let mut rows = Stamped::new();
        for table in
            tables::ALL.iter().filter(|table| !matches!(table.name, "findings" | "actions"))
        {
            let answer = engine.query(&format!(
                "select * from {} where seq >= {first} and seq < {}",
                table.name,
                first + size
            ))?;
            let batch = arrow::compute::concat_batches(
                &table.schema(),
                &answer.batches.collect::<Result<Vec<_>, _>>()?,
            )?;
            rows.extend((batch.num_rows() > 0).then_some((*table, batch)));
        }
        Ok(rows)
    };
    (1..=last_seq).step_by(size as usize).map(page).collect()
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [porthole, folder, rounds, build, sigma @ ..] = &arguments[..] else {
        anyhow::bail!("usage: rules_bench PORTHOLE FOLDER ROUNDS BUILD [SIGMA]");
    };
    let (folder, rounds) = (Path::new(folder).join("rules"), rounds.parse::<usize>()?);
    let (root, own) = (folder.join("store"), folder.join("marker.sql"));
    std::fs::create_dir_all(&folder)?;
    std::fs::write(&own, MARKER)?;
    let folders = Vec::from_iter(sigma.iter().map(PathBuf::from));

    // The build runs again and again, and a marker is touched beside it twenty times a second.
    let marker = folder.join("latency-marker");
    let script = format!(
        "(while : > {}; do sleep 0.05; done) & for _ in $(seq {rounds}); do {build}; done; kill $!",
        marker.display()
    );
    let mut run = Command::new(porthole);
    run.env("XDG_CONFIG_HOME", &folder)
        .arg("--store")
        .arg(&root)
        .args(["run", "--local", "--quiet"]);
    folders.iter().chain([&own]).for_each(|rules| _ = run.arg("--rules").arg(rules));
    let output = run.args(["--", "sh", "-c", &script]).stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let engine = Engine::open(&Store::at(root, folder.join("porthole/keys"), |warning| {
        eprintln!("{warning}")
    }))?;
    let latency: Latency = engine
        .rows(
            "select count(*) as count, median(ms) as median, percentile_cont(ms, 0.99) as p99
            from (select (cast(recorded_at as bigint) - cast(ts as bigint)) / 1e6 as ms from findings where rule = 'marker')",
        )?
        .pop()
        .context("a count has a row")?;
    let (session, known) =
        engine.snapshot().sessions()?.iter().next().context("a session was recorded")?;

    let planning = seconds(|| Ok(Sources::read(&folders).map(|it| drop(it.plan()))?))?;
    let pack = Arc::new(Sources::read(&folders)?.plan());
    let (rows, count) = (known.last_seq as f64, pack.rules().count());
    println!(
        "\n{:<40} {:>8} {:>10} {:>8}",
        format!("{count} rules on {rows} rows of that build"),
        "ns a row",
        "M rows/s",
        "to peer"
    );
    let each_alone = || {
        for (rule, _) in pack.rules() {
            engine.query(&rule.sql)?.gathered()?;
        }
        Ok(())
    };
    let peer = seconds(each_alone)?;
    let print = |name: &str, time: f64| {
        println!(
            "  {name:<38} {:>8.0} {:>10.2} {:>8.3}",
            time / rows * 1e9,
            rows / time / 1e6,
            time / peer
        )
    };
    print("DataFusion, a query for each, once", peer);
    for (name, size) in BATCHES {
        let batches = batches(&engine, known.last_seq, size)?;
        let judge = || {
            let mut judge = Judge::new(pack.clone(), session.clone());
            batches.iter().for_each(|batch| judge.observe(batch));
            judge.finish();
            // A rule that had stopped would look cheap.
            let failures = judge.take(|| None).failures;
            ensure!(failures.is_empty(), "{}", failures[0].reason);
            Ok(())
        };
        print(
            &format!("{name}, {size} rows at a time"),
            median((0..rounds).map(|_| seconds(judge)).collect::<Result<_>>()?),
        );
    }
    println!("planning them takes {:.0} ms, once", planning * 1e3);
    println!(
        "event to stored finding, {} times during the build: median {:.0} ms, p99 {:.0} ms",
        latency.count, latency.median, latency.p99
    );
    Ok(())
}
