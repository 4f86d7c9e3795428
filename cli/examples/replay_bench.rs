//! What a story, a seek and a stored workspace cost. `cargo xtask bench` runs it, as root:
//! `replay_bench PORTHOLE FOLDER EVENTS MEGABYTES WORK`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{Int64Type, TimestampNanosecondType};
use porthole_query::Engine;
use porthole_schema::{Batches, Cells, SessionId, Stamped, tables};
use porthole_store::{Milestone, Store};
use walkdir::WalkDir;

const ROUNDS: usize = 5;
const FILE_BYTES: usize = 50_000;

/// Adds a session that does the last one's work again and again, with new processes each time. Gives its rows.
fn repeat_last_session(store: &Store, events: i64) -> Result<i64> {
    let engine = Engine::open(store)?;
    let own = engine.only(engine.find_session("last")?.as_str())?;
    let read = |table: &str, condition: &str| -> Result<RecordBatch> {
        let answer = own.query(&format!("select * from {table} where {condition} order by seq"))?;
        let batches = answer.batches.collect::<Result<Vec<_>, _>>()?;
        Ok(arrow::compute::concat_batches(&answer.schema, &batches)?)
    };
    let lifecycle = tables::named("lifecycle").expect("it is one");
    let edge = |event: &str| {
        anyhow::Ok(vec![(lifecycle, read("lifecycle", &format!("event = '{event}'"))?)])
    };
    let (start, end, mut work) = (edge("session_start")?, edge("session_end")?, Stamped::new());
    for table in tables::ALL.iter().filter(|it| !matches!(it.name, "actions" | "versions")) {
        let condition = if table.name == "lifecycle" { "process_id is not null" } else { "true" };
        work.extend(Some((*table, read(table.name, condition)?)).filter(|it| it.1.num_rows() > 0));
    }
    let length = Cells(&end[0].1).times()[0] - Cells(&start[0].1).times()[0];
    let each = work.iter().map(|it| it.1.num_rows() as i64).sum::<i64>();
    let (rounds, mut writer, session) = (events / each + 1, store.writer()?, SessionId::random()?);
    let commits = (0..rounds).map(|round| (&work, round, Milestone::None));
    for (rows, round, milestone) in [(&start, 0, Milestone::Start)]
        .into_iter()
        .chain(commits)
        .chain([(&end, rounds, Milestone::End)])
    {
        writer.commit_durably(&session, &shifted(rows, &session, round, length)?, milestone)?;
    }
    writer.close()?;
    Ok(rounds * each)
}

fn shifted(rows: &Stamped, session: &SessionId, round: i64, length: i64) -> Result<Batches> {
    let mut seqs = Vec::from_iter(rows.iter().flat_map(|it| Cells(&it.1).seqs()));
    seqs.sort();
    let process = |id: &str| {
        Some(session.process(id.rsplit('-').next()?.parse::<u64>().ok()? + 100_000 * round as u64))
    };
    let mut tables = Vec::new();
    for (table, batch) in rows {
        let column = |(column, old): (&porthole_schema::Column, &ArrayRef)| -> ArrayRef {
            match column.name {
                "seq" => Arc::new(
                    old.as_primitive::<Int64Type>()
                        .unary::<_, Int64Type>(|seq| seqs.partition_point(|it| **it < seq) as i64),
                ),
                "ts" => {
                    let times = old.as_primitive::<TimestampNanosecondType>();
                    Arc::new(
                        times
                            .unary::<_, TimestampNanosecondType>(|ts| ts + round * length)
                            .with_timezone("UTC"),
                    )
                }
                "process_id" | "parent_id" => Arc::new(StringArray::from_iter(
                    old.as_string::<i32>().iter().map(|id| process(id?)),
                )),
                _ => old.clone(),
            }
        };
        tables.push((
            *table,
            RecordBatch::try_new(
                batch.schema(),
                table.columns().zip(batch.columns()).map(column).collect(),
            )?,
        ));
    }
    Ok(Batches { tables, count: seqs.len() as i64 })
}

fn seconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    ensure!(
        command.stdin(Stdio::null()).stdout(Stdio::null()).status()?.success(),
        "{command:?} failed"
    );
    Ok(start.elapsed().as_secs_f64())
}

/// They take turns, and the first is the peer.
fn race<const N: usize>(mut contenders: [(&str, Command); N]) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds
            .push(contenders.iter_mut().map(|it| seconds(&mut it.1)).collect::<Result<Vec<_>>>()?);
    }
    let median = |of: &dyn Fn(&Vec<f64>) -> f64| {
        let mut all = Vec::from_iter(rounds.iter().map(of));
        all.sort_by(f64::total_cmp);
        all[ROUNDS / 2]
    };
    for (at, (name, _)) in contenders.iter().enumerate() {
        println!(
            "  {name:<48} {:>8.2} {:>8.2}",
            median(&|it| it[at]),
            median(&|it| it[at] / it[0])
        );
    }
    Ok(())
}

fn bytes_in(folder: &Path) -> u64 {
    let files = WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_name() != "reserve");
    files.filter_map(|it| it.metadata().ok()).filter(|it| it.is_file()).map(|it| it.len()).sum()
}

/// Files of the manual's words, at random.
fn fill(workspace: &Path, bytes: usize) -> Result<()> {
    let manual = std::fs::read_to_string("docs/architecture.md")?;
    let (words, mut random) =
        (Vec::from_iter(manual.split_inclusive([' ', '\n'])), fastrand::Rng::with_seed(1));
    for number in 0..bytes / FILE_BYTES {
        let (folder, mut text) = (workspace.join(format!("part{}", number / 100)), String::new());
        while text.len() < FILE_BYTES {
            text += words[random.usize(..words.len())];
        }
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join(format!("file{number}.txt")), text)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [program, folder, events, megabytes, work] = &arguments[..] else {
        anyhow::bail!("usage: replay_bench PORTHOLE FOLDER EVENTS MEGABYTES WORK")
    };
    let [long, shared, workspace] =
        ["long", "shared", "workspace"].map(|it| Path::new(folder).join(it));
    let porthole = |store: &Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.env("XDG_CONFIG_HOME", folder).env("PORTHOLE_STORE", store).args(arguments);
        command
    };
    let chatty = format!(
        "{work}; for n in $(seq 100); do echo \"step $n of the build is done\"; sleep 0.01; done"
    );
    seconds(&mut porthole(&long, &["run", "--local", "--quiet", "--", "sh", "-c", &chatty]))?;
    let rows = repeat_last_session(
        &Store::at(long.clone(), Path::new(folder).join("porthole/keys"), |_| {}),
        events.parse()?,
    )?;
    println!("\n{:<50} {:>8} {:>8}", format!("one session of {rows} events"), "seconds", "to peer");
    let middle = (rows / 2).to_string();
    // `script` gives the player a terminal. It draws its first frame, and then reads the key.
    let mut player = Command::new("sh");
    player.args([
        "-c",
        r#"printf q | script -qec "$0 replay --paused --at $1" /dev/null"#,
        program,
        &middle,
    ]);
    player.env("XDG_CONFIG_HOME", folder).env("PORTHOLE_STORE", &long);
    race([
        (
            "DataFusion, counting distinct paths",
            porthole(&long, &["sql", "select count(distinct path) from files"]),
        ),
        ("show", porthole(&long, &["show"])),
        ("show --why, of the middle row", porthole(&long, &["show", "--why", &middle])),
        ("replay --screen, at the end", porthole(&long, &["replay", "--screen"])),
        ("replay, to its first frame at the middle row", player),
    ])?;

    fill(&workspace, 1_000_000 * megabytes.parse::<usize>()?)?;
    let run = |options: &[&str]| {
        let mut command = porthole(&shared, &["run", "--local", "--quiet"]);
        command.args(options).args(["--", "true"]).current_dir(&workspace);
        command
    };
    println!("\na workspace of {megabytes} MB, in files of {FILE_BYTES} bytes");
    let copy = seconds(
        Command::new("cp").arg("-a").arg(&workspace).arg(workspace.with_file_name("copy")),
    )?;
    let first = seconds(&mut run(&["--workspace", "."]))?;
    let before = bytes_in(&shared);
    seconds(&mut run(&["--workspace", "."]))?;
    println!(
        "  the first session takes {first:.2} s, {:.2} times as long as `cp -a`, and stores {before} bytes",
        first / copy
    );
    println!("  the second adds {} bytes", bytes_in(&shared) - before);
    race([
        ("a session with no workspace", run(&[])),
        ("a later session on it", run(&["--workspace", "."])),
    ])
}
