//! What Porthole costs, beside its peers.
//!
//! Contenders take turns, round after round, so that a noisy neighbour hits them alike. A ratio is
//! the median of each round's own ratio.

mod boot;
mod calls;
mod examples;
mod figures;
mod growth;
mod queries;
mod work;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::setup::as_root;

type Part = fn(&Bench) -> Result<()>;

const PARTS: [(&str, Part); 17] = [
    ("calls", |it| it.calls()),
    ("work", |it| it.work()),
    ("store", |it| it.store()),
    ("queries", |it| it.queries()),
    ("growth", |it| it.growth()),
    ("boot", |it| it.boot()),
    ("rules", |it| it.rules()),
    ("secrets", |it| it.secrets()),
    ("meaning", |it| it.meaning()),
    ("replay", |it| it.replay()),
    ("network", |it| it.with_guests("network_bench", [it.size.network_rounds, it.size.megabytes])),
    ("gateway", |it| it.with_guests("gateway_bench", [it.size.requests, it.size.streams])),
    ("attach", |it| it.with_guests("attach_bench", [it.size.attach_rounds, it.size.idle_seconds])),
    ("serve", |it| it.with_guests("serve_bench", [it.size.sensors, it.size.serve_seconds])),
    ("console", |it| {
        let sessions = it.size.stored_sessions;
        it.with_peers("console_bench", &it.made_up_store(sessions)?, sessions)
    }),
    ("push", |it| it.with_peers("push_bench", it.folder, it.size.stored_sessions.div_ceil(100))),
    ("fleet", |it| it.with_peers("fleet_bench", it.folder, it.size.stored_sessions)),
];

#[derive(Clone, Copy)]
pub struct Size {
    call_rounds: usize,
    calls: u64,
    work_rounds: usize,
    objects: u32,
    execs: u32,
    query_rounds: usize,
    boot_rounds: usize,
    store_rounds: usize,
    rule_rounds: usize,
    network_rounds: usize,
    /// How much a guest moves each way.
    megabytes: usize,
    /// How many files of `/usr` the recording for the store looks at, and how many git has.
    paths: u32,
    /// How many a baseline is learned from, and a story is told of.
    events: u32,
    /// How much is searched for paraphrases.
    kilobytes: u32,
    /// Of the workspace that is stored twice.
    workspace_megabytes: u32,
    attach_rounds: usize,
    idle_seconds: usize,
    sensors: usize,
    serve_seconds: usize,
    /// In the large store, each of about a thousand events.
    stored_sessions: usize,
    /// Through the gateway: how many are answered at once, and how many token by token.
    requests: usize,
    streams: usize,
}

pub const FULL: Size = Size {
    call_rounds: 15,
    calls: 1_000_000,
    work_rounds: 15,
    objects: 150,
    execs: 10_000,
    query_rounds: 5,
    boot_rounds: 5,
    store_rounds: 3,
    rule_rounds: 7,
    network_rounds: 3,
    megabytes: 200,
    paths: 60_000,
    events: 10_000_000,
    kilobytes: 1000,
    workspace_megabytes: 1000,
    attach_rounds: 7,
    idle_seconds: 120,
    sensors: 1000,
    serve_seconds: 60,
    stored_sessions: 100_000,
    requests: 1000,
    streams: 100,
};
/// Only shows that the benchmark runs. Its figures mean nothing.
pub const BRIEF: Size = Size {
    call_rounds: 1,
    calls: 20_000,
    work_rounds: 1,
    objects: 2,
    execs: 10,
    query_rounds: 1,
    boot_rounds: 1,
    store_rounds: 1,
    rule_rounds: 1,
    network_rounds: 1,
    megabytes: 2,
    paths: 100,
    events: 5000,
    kilobytes: 1,
    workspace_megabytes: 1,
    attach_rounds: 1,
    idle_seconds: 1,
    sensors: 3,
    serve_seconds: 1,
    stored_sessions: 3,
    requests: 5,
    streams: 1,
};

pub struct Bench<'a> {
    sh: &'a Shell,
    porthole: &'a Path,
    folder: &'a Path,
    size: Size,
    sigma: Option<&'a Path>,
}

/// Of a command and all that it started.
struct Cost {
    seconds: f64,
    processor_seconds: f64,
    /// The peak of the largest process.
    mebibytes: f64,
    output: String,
}

/// Refuses a name that no part has.
pub fn check(parts: &[&str]) -> Result<()> {
    let names = PARTS.map(|it| it.0);
    parts.iter().try_for_each(|part| {
        ensure!(
            names.contains(part),
            "there is no benchmark `{part}`; there are {}",
            names.join(", ")
        );
        Ok(())
    })
}

/// With no `parts`, all of them.
pub fn run(
    sh: &Shell,
    porthole: &Path,
    size: Size,
    parts: &[&str],
    sigma: Option<&Path>,
) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let (folder, is_chosen) = (temporary.path(), |name| parts.is_empty() || parts.contains(&name));
    for name in ["cost", "measure", "probe"] {
        cmd!(sh, "cc -O2 -Wall -Wextra -Werror -o {folder}/{name} xtask/programs/{name}.c")
            .quiet()
            .run()?;
    }
    let bench = Bench { sh, porthole, folder, size, sigma };
    let measured = PARTS.iter().filter(|it| is_chosen(it.0)).try_for_each(|(_, part)| part(&bench));
    // Root made some of what is in it.
    as_root(sh, "rm").arg("-rf").arg(folder).quiet().run()?;
    measured
}

impl<'a> Bench<'a> {
    /// With the library path that cargo sets, every program would start by trying dozens of missing files.
    fn bare(&self) -> Cmd<'a> {
        as_root(self.sh, "env").env_remove("LD_LIBRARY_PATH")
    }

    /// The start of a command for [`Self::cost`].
    fn costed(&self) -> Cmd<'a> {
        self.bare().args(["cost", "cost.txt"].map(|it| self.folder.join(it))).arg("env")
    }

    fn cost(&self, command: Cmd) -> Result<Cost> {
        let said = command.quiet().ignore_status().output()?;
        ensure!(
            said.status.success(),
            "a measured command failed: {}",
            String::from_utf8_lossy(&said.stderr)
        );
        let figures = self.sh.read_file(self.folder.join("cost.txt"))?;
        let figures = figures.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let [seconds, processor_seconds, mebibytes] =
            figures.try_into().ok().context("`cost` gives three figures")?;
        Ok(Cost { seconds, processor_seconds, mebibytes, output: String::from_utf8(said.stdout)? })
    }

    /// `start` ends with `env`, and `home` has the store and its keys.
    fn porthole_with(&self, start: Cmd<'a>, home: &Path) -> Cmd<'a> {
        let config = format!("XDG_CONFIG_HOME={}", home.display());
        start.arg(config).arg(self.porthole).arg("--store").arg(home.join("store"))
    }

    fn record_with(&self, start: Cmd<'a>, options: &[&str]) -> Cmd<'a> {
        self.porthole_with(start, self.folder)
            .args(["run", "--local", "--quiet"])
            .args(options)
            .arg("--")
    }

    fn recorded(&self, options: &[&str]) -> Cmd<'a> {
        self.record_with(self.bare(), options)
    }

    fn value_in(&self, home: &Path, query: &str) -> Result<String> {
        let csv =
            self.porthole_with(self.bare(), home).args(["sql", "--format", "csv", query]).read()?;
        Ok(csv.lines().nth(1).with_context(|| format!("no row for {query}"))?.to_owned())
    }

    fn value(&self, query: &str) -> Result<String> {
        self.value_in(self.folder, query)
    }

    fn number(&self, query: &str) -> Result<u64> {
        Ok(self.value(query)?.parse()?)
    }

    fn make(&self) -> String {
        let (objects, output) = (self.size.objects, self.folder.join("build"));
        format!(
            "make -s -j2 -C cli/tests/programs/project COPIES={objects} BUILD={}",
            output.display()
        )
    }

    /// Root takes the caller's, and fetches none of its own.
    fn kernel(&self) -> Result<String> {
        let kernel = |verb| self.sh.cmd(self.porthole).args(["kernel", verb]).read();
        Ok(kernel("list")?
            .lines()
            .last()
            .map_or_else(|| kernel("fetch"), |it| Ok(it.to_owned()))?)
    }

    /// Gives the folder that has it.
    fn made_up_store(&self, sessions: usize) -> Result<PathBuf> {
        let (home, maker) = (
            self.folder.join(sessions.to_string()),
            self.porthole.with_file_name("examples/made_up_store"),
        );
        self.sh.cmd(maker).arg(&home).arg(sessions.to_string()).quiet().run()?;
        Ok(home)
    }
}
