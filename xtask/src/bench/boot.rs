//! `run -- true` in an emulated guest, beside the same QEMU and kernel booting to an empty init.

use anyhow::{Result, ensure};
use xshell::{Cmd, cmd};

use super::Bench;
use super::figures::{Spread, in_turns};

const QEMU: &str = "qemu-system-x86_64";
/// The options that make the machine. The others are Porthole's devices.
const OF_THE_MACHINE: [&str; 7] =
    ["-machine", "-accel", "-cpu", "-smp", "-object", "-append", "-kernel"];

impl<'a> Bench<'a> {
    pub fn boot(&self) -> Result<()> {
        let (kernel, console) = (self.kernel()?, self.folder.join("console.txt"));
        let run = |start: Cmd<'a>, options: &[&str]| {
            let run = self
                .porthole_with(start, self.folder)
                .args(["run", "--quiet", "--accel", "tcg", "--kernel", &kernel]);
            run.args(options).args(["--", "true"])
        };
        let (machine, initramfs) =
            (self.machine(|start| run(start, &[]))?, self.empty_initramfs()?);
        let contenders = [
            ("QEMU, to an empty init", &[][..]),
            ("run --probes off", &["--probes", "off"]),
            ("run --hooks off", &["--hooks", "off"]),
            ("run", &[]),
        ];
        let times = in_turns(self.size.boot_rounds, contenders.len(), |index| {
            if index > 0 {
                return Ok(self.cost(run(self.costed(), contenders[index].1))?.seconds);
            }
            let qemu = self.costed().args([
                QEMU,
                "-nodefaults",
                "-no-user-config",
                "-no-reboot",
                "-display",
                "none",
            ]);
            let qemu = qemu
                .args(&machine)
                .args(["-initrd", &initramfs, "-serial"])
                .arg(format!("file:{}", console.display()));
            let seconds = self.cost(qemu)?.seconds;
            ensure!(self.sh.read_file(&console)?.contains("booted"), "the empty init did not run");
            Ok(seconds)
        })?;
        println!("\n{:<32} {:>24} {:>24}", "an emulated guest", "seconds", "more than QEMU's");
        for ((name, _), own) in contenders.iter().zip(&times) {
            let more = Spread::of(own.iter().zip(&times[0]).map(|(own, peers)| own - peers));
            println!("  {name:<30} {:>24} {more:>24}", Spread::of(own.iter().copied()));
        }
        let command_ended = "select median(cast(ended_at as bigint) - cast(last as bigint)) / 1000000 from sessions
            join (select session_id, max(ts) as last from lifecycle where event = 'process_end' group by 1) using (session_id)
            where runtime like 'qemu%'";
        println!(
            "  of which, from the command's end to the session's: {} ms",
            self.value(command_ended)?
        );
        Ok(())
    }

    /// Those that Porthole itself gives QEMU, as a script of that name notes them.
    fn machine(&self, run: impl Fn(Cmd<'a>) -> Cmd<'a>) -> Result<Vec<String>> {
        let (spy, noted) = (self.folder.join("spy"), self.folder.join("spy/arguments"));
        let real = which::which(QEMU)?;
        let script = format!(
            "#!/bin/sh\nprintf '%s\\n' \"$@\" > '{}'\nexec '{}' \"$@\"\n",
            noted.display(),
            real.display()
        );
        self.sh.write_file(spy.join(QEMU), script)?;
        cmd!(self.sh, "chmod +x {spy}/{QEMU}").quiet().run()?;
        run(self.bare().arg(format!("PATH={}:{}", spy.display(), self.sh.var("PATH")?)))
            .quiet()
            .run()?;
        let noted = self.bare().arg("cat").arg(noted).read()?;
        let words = Vec::from_iter(noted.lines().map(str::to_owned));
        Ok(words
            .windows(2)
            .filter(|it| OF_THE_MACHINE.contains(&it[0].as_str()))
            .flatten()
            .cloned()
            .collect())
    }

    fn empty_initramfs(&self) -> Result<String> {
        let (folder, archive) = (self.folder, self.folder.join("empty.cpio"));
        cmd!(self.sh, "cc -O2 -static -s -o {folder}/init xtask/programs/empty_init.c")
            .quiet()
            .run()?;
        cmd!(self.sh, "cpio --quiet --create --format newc --directory {folder} --file {archive}")
            .stdin("init")
            .quiet()
            .run()?;
        Ok(archive.display().to_string())
    }
}
