//! Whole `porthole sql` commands on a large store, beside DuckDB on the same files. Both must give the same rows.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::cmd;

use super::Bench;
use super::figures::{Spread, in_turns, median};

const OF_ANALYSTS: [(&str, &str); 10] = [
    ("the commonest programs", "select exe, count(*) as n from execs group by 1 order by 2 desc, 1 limit 20"),
    (
        "the programs of the fewest sessions",
        "select exe, count(distinct session_id) as n from execs group by 1 order by 2, 1 limit 20",
    ),
    ("command lines by a pattern", "select count(*) as n from execs where cmdline like '%tool7%--job=42%'"),
    (
        "the files that are written most",
        "select path, count(*) as n from files where access = 'w' group by 1 order by 2 desc, 1 limit 20",
    ),
    ("who read in a folder", "select count(distinct session_id) as n from files where path like '/usr/lib/package77/%'"),
    ("file operations by program", "select exe, op, count(*) as n from files group by 1, 2 order by 3 desc, 1 limit 20"),
    (
        "bytes sent to each domain",
        "select c.domain, sum(t.bytes_out) as n from connections c join traffic t on c.flow_id = t.flow_id
        where c.witness = 'host' and t.witness = 'host' group by 1 order by 2 desc, 1 limit 20",
    ),
    ("system calls by name", "select name, sum(count) as n from syscall_counts group by 1 order by 2 desc, 1"),
    (
        "findings by profile",
        "select l.profile, f.severity, count(*) as n from findings f join lifecycle l on f.session_id = l.session_id
        where l.event = 'session_start' group by 1, 2 order by 1, 2",
    ),
    (
        "connected, and then wrote a file",
        "select count(distinct c.process_id) as n from connections c join files f on c.process_id = f.process_id
        where f.access = 'w' and f.ts > c.ts",
    ),
];

/// Each with the query that picks what to look for.
const LOOKUPS: [(&str, &str, &str); 3] = [
    (
        "what one session ran, opened and reached",
        "select session_id from lifecycle where name = 'task-1'",
        "select seq, cmdline as what from execs where session_id = '?' union all select seq, path from files where session_id = '?'
        union all select seq, domain from connections where session_id = '?' order by 1",
    ),
    (
        "who reached one domain",
        "select domain from connections group by 1 order by count(*), 1 limit 1",
        "select session_id, seq, exe from connections where domain = '?' order by 1, 2",
    ),
    (
        "where one fingerprint was seen",
        "select fingerprint from sightings group by 1 order by count(*), 1 limit 1",
        "select session_id, seq, action from sightings where fingerprint = '?' order by 1, 2",
    ),
];

fn rows(lines: &str) -> Result<Vec<Value>> {
    Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

impl Bench<'_> {
    pub fn queries(&self) -> Result<()> {
        let home = &self.made_up_store(self.size.stored_sessions)?;
        let events = self.value_in(home, "select count(*) from events")?;
        let bytes = walkdir::WalkDir::new(home.join("store/tables"))
            .into_iter()
            .flatten()
            .filter_map(|it| it.metadata().ok());
        let each = bytes.map(|it| it.len()).sum::<u64>() as f64 / events.parse::<f64>()?;
        println!(
            "\n{events} events of {each:.1} bytes each, in {} sessions",
            self.size.stored_sessions
        );
        println!("  {:<44} {:>12} {:>12} {:>24}", "", "porthole, ms", "DuckDB, ms", "ratio");
        let ratios =
            Result::<Vec<_>>::from_iter(OF_ANALYSTS.map(|(name, sql)| self.race(home, name, sql)))?;
        let mean = (ratios.iter().map(|it| it.ln()).sum::<f64>() / ratios.len() as f64).exp();
        println!("  the geometric mean of those: {mean:.2}");
        for (name, pick, sql) in LOOKUPS {
            self.race(home, name, &sql.replace('?', &self.value_in(home, pick)?))?;
        }
        Ok(())
    }

    fn race(&self, home: &Path, name: &str, sql: &str) -> Result<f64> {
        let (python, mut answers) = (crate::setup::python(self.sh)?, [Vec::new(), Vec::new()]);
        let times = in_turns(self.size.query_rounds, 2, |contender| {
            let (seconds, lines) = if contender == 0 {
                let cost = self.cost(
                    self.porthole_with(self.costed(), home).args(["sql", "--format", "jsonl", sql]),
                )?;
                (cost.seconds, cost.output)
            } else {
                let output =
                    cmd!(self.sh, "{python} cli/tests/programs/ask_duckdb.py {home}/store {sql}")
                        .read()?
                        + "\n";
                let (seconds, lines) = output.split_once('\n').context("DuckDB gave no time")?;
                (seconds.parse()?, lines.to_owned())
            };
            answers[contender] = rows(&lines)?;
            Ok(1e3 * seconds)
        })?;
        ensure!(
            answers[0] == answers[1] && !answers[0].is_empty(),
            "{name}: Porthole and DuckDB gave {answers:?}"
        );
        let ratio = Spread::of_ratios(&times[0], &times[1]);
        println!(
            "  {name:<44} {:>12.0} {:>12.0} {ratio:>24}",
            median(&times[0]),
            median(&times[1])
        );
        Ok(ratio.median)
    }
}
