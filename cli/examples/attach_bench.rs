//! How soon `attach` is ready, and what an idle sandbox costs. `cargo xtask bench` runs it, as root:
//! `attach_bench PORTHOLE FOLDER ROUNDS SECONDS`. It works in namespaces of its own.

#[path = "../tests/it/attach/image.rs"]
mod image;

use std::io::{BufRead, BufReader, PipeReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;

/// It leaves out every process but its own command, in the kernel.
const BPFTRACE: &str = r#"mount -t tracefs tracefs /sys/kernel/tracing
exec bpftrace -B line -e 'BEGIN { printf("ready\n"); } tracepoint:raw_syscalls:sys_exit /pid == cpid/ { @ = count(); }' -c '/bin/sleep 600' >&2"#;

struct Running(Child, BufReader<PipeReader>);

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        let (said, sink) = std::io::pipe()?;
        let child = command.stdin(Stdio::piped()).stdout(sink.try_clone()?).stderr(sink).spawn()?;
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(child, BufReader::new(said)))
    }

    fn until(mut self, words: &str) -> Result<Self> {
        let mut said = String::new();
        while !said.contains(words) {
            ensure!(self.1.read_line(&mut said)? > 0, "it ended before `{words}`: {said}");
        }
        Ok(self)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // bpftrace misses one that comes too soon.
        while let Ok(None) = self.0.try_wait() {
            let _ = kill(Pid::from_raw(self.0.id() as i32), SIGTERM);
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

/// Of every thread of a process and of its descendants.
fn processor_ns(pid: &str) -> u64 {
    let of_task = |task: std::fs::DirEntry| {
        let read = |name| std::fs::read_to_string(task.path().join(name)).unwrap_or_default();
        let own = read("schedstat").split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0);
        own + read("children").split_whitespace().map(processor_ns).sum::<u64>()
    };
    std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
        .map(of_task)
        .sum()
}

/// In percent of a core, once their starts are over.
fn idle_costs<const N: usize>(all: [&Running; N], time: Duration) -> [f64; N] {
    let used = || all.map(|it| processor_ns(&it.0.id().to_string()));
    std::thread::sleep(time / 6);
    let before = used();
    std::thread::sleep(time);
    let after = used();
    std::array::from_fn(|it| {
        after[it].saturating_sub(before[it]) as f64 / time.as_nanos() as f64 * 100.0
    })
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [porthole, folder, rounds, seconds] = &arguments[..] else {
        anyhow::bail!("usage: attach_bench PORTHOLE FOLDER ROUNDS SECONDS");
    };
    let (folder, rounds, time) =
        (Path::new(folder), rounds.parse::<usize>()?, Duration::from_secs(seconds.parse()?));
    let kernel = PathBuf::from(std::env::var("PORTHOLE_KERNEL")?).with_file_name("");
    unshare(CloneFlags::CLONE_NEWNET)?;
    image::build(porthole.as_ref(), &kernel, &["virtio_console"], folder);
    let boot = |name: &str| {
        let network = format!(
            "-netdev tap,id=net,ifname={name},script=no,downscript=no -device virtio-net-pci,netdev=net,romfile="
        );
        Running::start(&mut image::qemu(
            &kernel,
            folder,
            &format!("{} {network}", image::serial(name)),
        ))?
        .until("<done")
    };
    let (guest, bare) = (boot("guest")?, boot("bare")?);
    writeln!(bare.0.stdin.as_ref().context("it is piped")?, "killall -9 porthole-sensor")?;

    let script = "cd $(findmnt -nt cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup); mkdir porthole-bench-$$; echo $PWD/porthole-bench-$$";
    let cgroup = String::from_utf8(Command::new("sh").args(["-ec", script]).output()?.stdout)?
        .trim()
        .to_owned();
    let sleeper = Running::start(Command::new("sleep").arg("1d"))?;
    std::fs::write(format!("{cgroup}/cgroup.procs"), sleeper.0.id().to_string())?;
    let attach = |options: &str| {
        let mut command = Command::new(porthole);
        command
            .current_dir(folder)
            .env("XDG_CONFIG_HOME", folder)
            .args(["--store", "attached", "attach"]);
        Running::start(command.args(options.split(' ')))?.until("ready")
    };
    let (of_guest, of_cgroup) = (
        format!("--serial guest --tap guest --vmm-pid {}", guest.0.id()),
        format!("--cgroup {cgroup}"),
    );
    let bpftrace = || {
        Running::start(Command::new("unshare").args(["--mount", "sh", "-ec", BPFTRACE]))?
            .until("ready")
    };
    let contenders: [(&str, &dyn Fn() -> Result<Running>); 4] = [
        ("bpftrace, with one probe", &bpftrace),
        ("attach, to a guest", &|| attach("--serial guest")),
        ("attach, with its tap and VMM", &|| attach(&of_guest)),
        ("attach, to a cgroup", &|| attach(&of_cgroup)),
    ];
    let mut times = [const { Vec::new() }; 4];
    for ((_, start), index) in (0..rounds).flat_map(|_| contenders.iter().zip(0..)) {
        let began = Instant::now();
        let _running = start()?;
        times[index].push(began.elapsed().as_secs_f64());
    }
    let medians = times.map(|mut all| {
        all.sort_by(f64::total_cmp);
        all[all.len() / 2]
    });
    println!("\nUntil it is ready, {rounds} rounds");
    for ((name, _), seconds) in contenders.iter().zip(medians) {
        println!("  {name:<32} {seconds:>6.3} s  {:>5.2} of the first", seconds / medians[0]);
    }

    let (peer, on_guest, on_cgroup) =
        (bpftrace()?, attach(&of_guest)?.until("has answered")?, attach(&of_cgroup)?);
    let costs = idle_costs([&peer, &on_guest, &on_cgroup, &bare, &guest], time);
    let names = [
        contenders[0].0,
        contenders[2].0,
        contenders[3].0,
        "QEMU, with no sensor",
        "QEMU, emulating the sensor too",
    ];
    println!("\nIdle, for {seconds} seconds");
    for (name, cost) in names.iter().zip(costs) {
        println!("  {name:<32} {cost:>6.3}% of a core  {:>5.2} of the first", cost / costs[0]);
    }
    drop((on_cgroup, sleeper));
    Ok(std::fs::remove_dir(cgroup)?)
}
