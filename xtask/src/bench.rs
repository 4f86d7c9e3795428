//! What recording costs with `--local`, beside its peers.
//!
//! Contenders take turns, round after round, so that a noisy neighbour hits them alike. A ratio is
//! the median of each round's own ratio.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::setup::as_root;

#[derive(Clone, Copy)]
pub struct Size {
    call_rounds: usize,
    calls: u64,
    build_rounds: usize,
    objects: u32,
    store_rounds: usize,
    rule_rounds: usize,
    network_rounds: usize,
    /// How much a guest moves each way.
    megabytes: usize,
    /// How much of `/usr` the recording for the store looks at.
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
    /// Behind the console, each of about a thousand events.
    stored_sessions: usize,
    /// Through the gateway: how many are answered at once, and how many token by token.
    requests: usize,
    streams: usize,
}

pub const FULL: Size = Size {
    call_rounds: 9,
    calls: 2_000_000,
    build_rounds: 25,
    objects: 150,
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
    build_rounds: 1,
    objects: 2,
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

/// bpftrace needs tracefs, which a mount namespace of its own gives it.
const BPFTRACE: &str =
    r#"mount -t tracefs tracefs /sys/kernel/tracing; exec bpftrace -e "$0" -c "$*""#;
/// In the kernel, it leaves out every process but its own command.
const ON_EACH_CALL: &str = "tracepoint:raw_syscalls:sys_exit /pid == cpid/";

struct Bench<'a> {
    sh: &'a Shell,
    porthole: &'a Path,
    folder: &'a Path,
}

pub fn run(sh: &Shell, porthole: &Path, size: Size, sigma: Option<&Path>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let bench = Bench { sh, porthole, folder: folder.path() };
    let program = folder.path().join("measure");
    cmd!(sh, "cc -O2 -Wall -Wextra -Werror -o {program} xtask/programs/measure.c").quiet().run()?;
    let measured = bench
        .calls(size)
        .and_then(|()| bench.build(size))
        .and_then(|()| bench.store(size))
        .and_then(|()| bench.rules(size, sigma))
        .and_then(|()| bench.secrets(size))
        .and_then(|()| bench.meaning(size))
        .and_then(|()| bench.replay(size))
        .and_then(|()| bench.with_guests("network_bench", [size.network_rounds, size.megabytes]))
        .and_then(|()| bench.with_guests("gateway_bench", [size.requests, size.streams]))
        .and_then(|()| bench.with_guests("attach_bench", [size.attach_rounds, size.idle_seconds]))
        .and_then(|()| bench.with_guests("serve_bench", [size.sensors, size.serve_seconds]))
        .and_then(|()| bench.with_peers("console_bench", size.stored_sessions))
        .and_then(|()| bench.with_peers("push_bench", size.stored_sessions.div_ceil(100)))
        .and_then(|()| bench.with_peers("fleet_bench", size.stored_sessions));
    // Root made some of what is in it.
    as_root(sh, "rm").arg("-rf").arg(folder.path()).quiet().run()?;
    measured
}

impl<'a> Bench<'a> {
    fn bare(&self) -> Cmd<'a> {
        as_root(self.sh, "env")
    }

    fn porthole(&self) -> Cmd<'a> {
        let config = format!("XDG_CONFIG_HOME={}", self.folder.display());
        self.bare().arg(config).arg(self.porthole).arg("--store").arg(self.folder.join("store"))
    }

    fn recorded(&self, options: &[&str]) -> Cmd<'a> {
        self.porthole().args(["run", "--local", "--quiet"]).args(options).arg("--")
    }

    /// Nanoseconds, as the work itself saw them.
    fn measure(&self, watcher: Cmd, kind: &str, work: &str) -> Result<f64> {
        let result = self.folder.join("result");
        self.sh.remove_path(&result)?;
        let output = watcher
            .arg(self.folder.join("measure"))
            .arg(&result)
            .args([kind, work])
            .ignore_status()
            .output()?;
        let text = self
            .sh
            .read_file(result)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        Ok(text.parse()?)
    }

    fn calls(&self, size: Size) -> Result<()> {
        let bpftrace = |action: &str| {
            as_root(self.sh, "unshare")
                .args(["--mount", "sh", "-c", BPFTRACE])
                .arg(format!("{ON_EACH_CALL} {{ {action} }}"))
        };
        let strace = |options: &[&str]| {
            as_root(self.sh, "strace").args(["-f", "-o", "/dev/null"]).args(options)
        };
        // The slower a contender, the fewer calls it gets.
        let contenders: [(&str, u64, &dyn Fn() -> Cmd<'a>); 7] = [
            ("bare", 1, &|| self.bare()),
            ("porthole, counted", 1, &|| self.recorded(&[])),
            ("bpftrace, counted", 1, &|| bpftrace("@[args->id] = count();")),
            ("strace -c, counted", 200, &|| strace(&["-c"])),
            ("porthole --syscalls all", 1, &|| self.recorded(&["--syscalls", "all"])),
            ("bpftrace, printed", 20, &|| bpftrace(r#"printf("%d %d\n", args->id, args->ret);"#)),
            ("strace, printed", 200, &|| strace(&[])),
        ];
        let mut times = contenders.map(|_| Vec::new());
        for _ in 0..size.call_rounds {
            for ((_, fewer, watcher), times) in contenders.iter().zip(&mut times) {
                times.push(self.measure(watcher(), "calls", &(size.calls / fewer).to_string())?);
            }
        }
        // A recorder that dropped calls would look cheap.
        let made = size.calls * size.call_rounds as u64;
        let counted =
            self.number("select sum(count) from syscall_counts where name = 'getppid'")?;
        let rows = self.number("select count(*) from syscalls where name = 'getppid'")?;
        ensure!(
            (counted, rows) == (2 * made, made),
            "of {made} calls in each mode, {counted} were counted in all, and {rows} are rows"
        );

        println!("\n{:<32} {:>8} {:>9}", "getppid", "ns each", "to bare");
        for ((name, ..), own) in contenders.iter().zip(&times) {
            println!("  {name:<30} {:>8.0} {:>9.2}", median(own.clone()), ratio(own, &times[0]));
        }
        Ok(())
    }

    fn make(&self, size: Size) -> String {
        let output = self.folder.join("build");
        format!(
            "make -s -j2 -C cli/tests/programs/project COPIES={} BUILD={}",
            size.objects,
            output.display()
        )
    }

    fn store(&self, size: Size) -> Result<()> {
        let (make, paths, folder) = (self.make(size), size.paths, self.folder.display());
        let work = format!(
            "exec > /dev/null; {make} -B && git log --stat && python3 -m venv --without-pip --clear {folder}/venv \
             && find /usr -type f | head -n {paths} | xargs -d '\\n' sh -c 'ls -l \"$@\"; head -c 64 \"$@\"' sh"
        );
        let program = self.porthole.with_file_name("examples/store_bench");
        let command = as_root(self.sh, program).args([self.porthole, self.folder]);
        Ok(command.arg(size.store_rounds.to_string()).arg(work).quiet().run()?)
    }

    fn rules(&self, size: Size, sigma: Option<&Path>) -> Result<()> {
        let command = as_root(self.sh, self.porthole.with_file_name("examples/rules_bench"))
            .args([self.porthole, self.folder]);
        let command =
            command.args([size.rule_rounds.to_string(), format!("{} -B", self.make(size))]);
        Ok(command.args(sigma).quiet().run()?)
    }

    fn secrets(&self, size: Size) -> Result<()> {
        let (program, rounds) = (
            self.porthole.with_file_name("examples/secrets_bench"),
            (size.rule_rounds * size.rule_rounds).to_string(),
        );
        let files = cmd!(self.sh, "git ls-files").read()?;
        Ok(cmd!(self.sh, "{program} {rounds}").args(files.lines()).quiet().run()?)
    }

    fn meaning(&self, size: Size) -> Result<()> {
        // Root takes the caller's model.
        let (porthole, sizes) =
            (self.porthole, [size.events, size.kilobytes].map(|it| it.to_string()));
        let model = cmd!(self.sh, "{porthole} model fetch").quiet().read()?;
        let command = self
            .bare()
            .arg(format!("PORTHOLE_MODEL={model}"))
            .arg(porthole.with_file_name("examples/meaning_bench"));
        Ok(command
            .args([porthole, self.folder])
            .args(sizes)
            .arg(format!("{} -B", self.make(size)))
            .quiet()
            .run()?)
    }

    fn replay(&self, size: Size) -> Result<()> {
        let sizes = [size.events, size.workspace_megabytes].map(|it| it.to_string());
        let command = self.bare().arg(self.porthole.with_file_name("examples/replay_bench"));
        let command = command.args([self.porthole, self.folder]).args(sizes);
        Ok(command.arg(format!("{} -B", self.make(size))).quiet().run()?)
    }

    fn with_peers(&self, example: &str, sessions: usize) -> Result<()> {
        let command = self.sh.cmd(self.porthole.with_file_name("examples").join(example));
        let command = command.env("PORTHOLE_TEST_PYTHON", crate::setup::python(self.sh)?);
        let command = command.env("PORTHOLE_TEST_WEED", crate::setup::weed(self.sh)?);
        Ok(command.args([self.porthole, self.folder]).arg(sessions.to_string()).quiet().run()?)
    }

    fn with_guests(&self, example: &str, sizes: [usize; 2]) -> Result<()> {
        // Root takes the caller's kernel, and fetches none of its own.
        let (porthole, sizes) = (self.porthole, sizes.map(|it| it.to_string()));
        let cached = cmd!(self.sh, "{porthole} kernel list").read()?;
        let kernel = cached.lines().last().map_or_else(
            || cmd!(self.sh, "{porthole} kernel fetch").read(),
            |it| Ok(it.to_owned()),
        )?;
        let command = self
            .bare()
            .arg(format!("PORTHOLE_KERNEL={kernel}"))
            .arg(porthole.with_file_name("examples").join(example));
        Ok(command.args([porthole, self.folder]).args(sizes).quiet().run()?)
    }

    fn build(&self, size: Size) -> Result<()> {
        let output = self.folder.join("build");
        let make = self.make(size);
        let mut times: [Vec<f64>; 3] = Default::default();
        for round in 0..size.build_rounds {
            for recorded in [round % 2 == 0, round % 2 != 0] {
                as_root(self.sh, "rm").arg("-rf").arg(&output).quiet().run()?;
                let (watcher, start) =
                    (if recorded { self.recorded(&[]) } else { self.bare() }, Instant::now());
                times[usize::from(recorded)].push(self.measure(watcher, "shell", &make)?);
                times[2].extend(recorded.then(|| start.elapsed().as_nanos() as f64));
            }
        }
        println!(
            "\n{:<32} {:>8} {:>9}",
            format!("a C build of {} objects", size.objects),
            "ms",
            "to bare"
        );
        for (name, own) in ["bare", "porthole", "porthole, with start and end"].iter().zip(&times) {
            println!(
                "  {name:<30} {:>8.0} {:>9.3}",
                median(own.clone()) / 1e6,
                ratio(own, &times[0])
            );
        }

        // The sensor is the command's parent.
        let script = format!("{make} -B && cat /proc/$PPID/smaps /proc/$PPID/status");
        let memory = self.recorded(&[]).args(["sh", "-c", &script]).read()?;
        let mib = |line: &str, key: &str| {
            Some(
                line.strip_prefix(key)?.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0,
            )
        };
        let (mut resident, mut in_ring) = (0.0, false);
        for line in memory.lines() {
            in_ring = line.ends_with("bpf-map") || (in_ring && !line.starts_with("VmFlags"));
            resident += mib(line, "Rss:").filter(|_| !in_ring).unwrap_or(0.0);
        }
        println!("\nthe sensor after that build, rings aside: {resident:.1} MiB resident");
        Ok(())
    }

    fn number(&self, query: &str) -> Result<u64> {
        let csv = self.porthole().args(["sql", "--format", "csv", query]).read()?;
        Ok(csv.lines().last().unwrap_or_default().parse()?)
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn ratio(times: &[f64], bare: &[f64]) -> f64 {
    median(times.iter().zip(bare).map(|(time, bare)| time / bare).collect())
}
