//! What one system call costs under each watcher.

use anyhow::{Result, ensure};
use xshell::Cmd;

use super::Bench;
use super::figures::{Spread, in_turns, median};
use crate::setup::as_root;

/// bpftrace needs tracefs, which a mount namespace of its own gives it.
const BPFTRACE: &str =
    r#"mount -t tracefs tracefs /sys/kernel/tracing; exec bpftrace -e "$0" -c "$*""#;
/// In the kernel, it leaves out every process but its own command.
const ON_EACH_CALL: &str = "tracepoint:raw_syscalls:sys_exit /pid == cpid/";

impl<'a> Bench<'a> {
    pub fn calls(&self) -> Result<()> {
        let (calls, rounds, result) =
            (self.size.calls, self.size.call_rounds, self.folder.join("result"));
        let bpftrace = |action: &str| {
            as_root(self.sh, "unshare")
                .args(["--mount", "sh", "-c", BPFTRACE])
                .arg(format!("{ON_EACH_CALL} {{ {action} }}"))
        };
        let probe = |kind, least: u64| {
            as_root(self.sh, self.folder.join("probe")).arg(kind).arg(least.to_string())
        };
        // The slower a contender, the fewer calls it gets.
        let contenders: [(&str, u64, &dyn Fn() -> Cmd<'a>); 9] = [
            ("bare", 1, &|| self.bare()),
            ("an empty probe", 1, &|| probe("empty", 0)),
            ("two empty probes", 1, &|| probe("pair", 0)),
            ("porthole, counted", 1, &|| self.recorded(&[])),
            ("bpftrace, counted", 1, &|| bpftrace("@[args->id] = count();")),
            ("a probe that writes a record", 1, &|| probe("ring", calls)),
            ("porthole --syscalls all", 1, &|| self.recorded(&["--syscalls", "all"])),
            ("bpftrace, printed", 20, &|| bpftrace(r#"printf("%d %d\n", args->id, args->ret);"#)),
            ("strace, printed", 200, &|| {
                as_root(self.sh, "strace").args(["-f", "-o", "/dev/null"])
            }),
        ];
        let times = in_turns(rounds, contenders.len(), |index| {
            let (name, fewer, watcher) = contenders[index];
            self.sh.remove_path(&result)?;
            let command = watcher()
                .args([&self.folder.join("measure"), &result])
                .arg((calls / fewer).to_string());
            let output = command.ignore_status().output()?;
            ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
            Ok(self.sh.read_file(&result)?.parse::<f64>()?)
        })?;
        // A recorder that dropped calls would look cheap.
        let made = calls * rounds as u64;
        let counted =
            self.number("select sum(count) from syscall_counts where name = 'getppid'")?;
        let rows = self.number("select count(*) from syscalls where name = 'getppid'")?;
        ensure!(
            (counted, rows) == (2 * made, made),
            "of {made} calls in each mode, {counted} were counted in all, and {rows} are rows"
        );

        let over = |own: &[f64], base: usize| {
            Vec::from_iter(own.iter().zip(&times[base]).map(|(own, base)| own - base))
        };
        println!(
            "\n{:<32} {:>8} {:>26} {:>26}",
            "getppid", "ns each", "over bare", "over the empty probe"
        );
        for ((name, ..), own) in contenders.iter().zip(&times) {
            let [bare, empty] = [0, 1].map(|base| Spread::of(over(own, base)));
            println!("  {name:<30} {:>8.0} {bare:>26.0} {empty:>26.0}", median(own));
        }
        let added = Spread::of_ratios(&over(&times[6], 0), &over(&times[5], 0));
        println!("  what recording adds, to what a record alone does: {added}");
        Ok(())
    }
}
