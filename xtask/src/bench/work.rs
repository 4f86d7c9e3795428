//! What recording adds to real work, in the processor time of every process: the work, the sensor and the collector.

use anyhow::{Result, ensure};
use xshell::cmd;

use super::Bench;
use super::figures::{Spread, in_turns, median};

const FILES_PER_FOLDER: u32 = 20;
const STATUSES: u32 = 20;

impl Bench<'_> {
    pub fn work(&self) -> Result<()> {
        let (size, tree) = (self.size, self.large_tree()?);
        let works = [
            (format!("a C build of {} objects", size.objects), format!("{} -B", self.make())),
            (
                format!("{STATUSES} git statuses of {} files", size.paths),
                format!(
                    "for _ in $(seq {STATUSES}); do git -c safe.directory={tree} -C {tree} status --short || exit; done"
                ),
            ),
            (
                format!("{} execs", size.execs),
                format!("for _ in $(seq {}); do /bin/true; done", size.execs),
            ),
        ];
        println!(
            "\n{:<38} {:>8} {:>26} {:>26} {:>12}",
            "processor time", "bare, s", "recorded, to bare", "less `run -- true`", "which is, s"
        );
        for (name, script) in &works {
            let times = in_turns(size.work_rounds, 3, |contender| {
                let watcher = if contender == 0 {
                    self.costed()
                } else {
                    self.record_with(self.costed(), &[])
                };
                Ok(self
                    .cost(watcher.args(["sh", "-c", if contender == 2 { "true" } else { script }]))?
                    .processor_seconds)
            })?;
            let (bare, start) = (&times[0], median(&times[2]));
            let alone = Vec::from_iter(times[1].iter().map(|it| it - start));
            let [whole, alone] = [&times[1], &alone].map(|it| Spread::of_ratios(it, bare));
            println!(
                "  {name:<36} {:>8.2} {whole:>26.3} {alone:>26.3} {start:>12.2}",
                median(bare)
            );
        }
        // A recorder that dropped events would look cheap.
        let (lost, execs) = (
            self.number("select count(*) from gaps where kind = 'lost'")?,
            self.number("select count(*) from execs where cmdline = '/bin/true'")?,
        );
        ensure!(
            (lost, execs) == (0, u64::from(size.execs) * size.work_rounds as u64),
            "{lost} gaps, and {execs} execs"
        );
        self.sensors_memory()
    }

    fn large_tree(&self) -> Result<String> {
        let tree = self.folder.join("tree");
        for file in 0..self.size.paths {
            let folder = file / FILES_PER_FOLDER;
            let path = format!("crate{}/module{folder}/file{file}.rs", folder / FILES_PER_FOLDER);
            self.sh.write_file(tree.join(path), format!("// {}\n", file % 100))?;
        }
        let git = || {
            cmd!(self.sh, "git -C {tree} -c user.name=Bench -c user.email=bench@example.org")
                .quiet()
        };
        git().args(["init", "--quiet"]).run()?;
        git().args(["add", "."]).run()?;
        git().args(["commit", "--quiet", "--no-gpg-sign", "--message", "Start"]).run()?;
        Ok(tree.display().to_string())
    }

    fn sensors_memory(&self) -> Result<()> {
        // The sensor is the command's parent.
        let script = format!("{} -B && cat /proc/$PPID/smaps", self.make());
        let memory = self.recorded(&[]).args(["sh", "-c", &script]).read()?;
        let (mut kilobytes, mut in_ring) = (0.0, false);
        for line in memory.lines() {
            in_ring = line.ends_with("bpf-map") || (in_ring && !line.starts_with("VmFlags"));
            if let Some(size) = line.strip_prefix("Rss:").filter(|_| !in_ring) {
                kilobytes += size.trim_end_matches("kB").trim().parse::<f64>()?;
            }
        }
        println!(
            "the sensor after that build, rings aside: {:.1} MiB resident",
            kilobytes / 1024.0
        );
        Ok(())
    }
}
