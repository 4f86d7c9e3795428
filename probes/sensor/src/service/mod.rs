//! The sensor as a service, in a guest that something else started. It records from its own start,
//! and holds each batch until a host has it on disk.

mod backlog;
mod link;
mod roll;
mod transport;

use std::fs::File;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{ForkResult, fork};
use porthole_abi::wire::{Capture, Overflow, Recording, ToHost};

use crate::control::Controls;
use crate::freezer::{self, Freezer};
use crate::governor;
use crate::load::{self, Probes, Scope};
use crate::pump::{Errands, Pump};
use backlog::Backlog;

const LOCK: &str = "/dev/.porthole-sensor";
/// How long a sensor that must stop waits for a host to take the rest.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub struct Options {
    is_background: bool,
    port: Option<PathBuf>,
    recording: Recording,
    backlog_bytes: usize,
}

/// What every thread shares.
struct Service {
    /// Or why there are none.
    probes: OnceLock<Result<Probes, String>>,
    controls: Controls,
    errands: Errands,
    backlog: Backlog,
    life: u64,
}

impl Options {
    pub fn parse(words: &[PathBuf]) -> Result<Self> {
        let overflow = Overflow::Drop;
        let recording = Recording {
            all_syscalls: false,
            hooks: true,
            overflow,
            ring_bytes: 4 << 20,
            max_processes: 1 << 16,
        };
        let mut options =
            Self { is_background: false, port: None, recording, backlog_bytes: 32 << 20 };
        let mut words = words.iter();
        while let Some(option) = words.next() {
            let name = option.display().to_string();
            let mut value = || words.next().with_context(|| format!("{name} takes a value"));
            let bytes = |word: &PathBuf| {
                let mib = word
                    .to_str()
                    .and_then(|it| it.parse::<u32>().ok())
                    .filter(|it| (1..=1024).contains(it));
                mib.map(|it| it << 20)
                    .with_context(|| format!("{name} takes a number of MiB, from 1 to 1024"))
            };
            match name.as_str() {
                "--background" => options.is_background = true,
                "--no-hooks" => options.recording.hooks = false,
                "--port" => options.port = Some(value()?.clone()),
                "--ring-size" => {
                    options.recording.ring_bytes = bytes(value()?)?.next_power_of_two()
                }
                "--backlog" => options.backlog_bytes = bytes(value()?)? as usize,
                _ => bail!("there is no option {name}; {}", crate::USAGE),
            }
        }
        Ok(options)
    }
}

/// Until a host says otherwise.
fn first_capture() -> Capture {
    Capture {
        net: true,
        tls: true,
        pipes: true,
        environments: true,
        packages: true,
        ..Capture::default()
    }
}

fn check_machine() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the sensor loads probes into the kernel, which takes root"
    );
    for mounted in ["/proc/self", "/sys/kernel"] {
        ensure!(
            std::fs::exists(mounted)?,
            "there is no {mounted}; mount /proc, /sys and /dev first"
        );
    }
    Ok(())
}

pub fn check() -> Result<()> {
    check_machine()?;
    let ways = transport::Ways::new(None)?.describe();
    println!(
        "{}",
        ways.as_deref().map_or(
            "FAIL  host     there is no vsock device, and no port named porthole".into(),
            |it| format!("ok    host     {it}")
        )
    );
    let (probes, _) = Probes::attach(
        &Options::parse(&[])?.recording,
        &Capture::default(),
        Scope::Processes(Vec::new()),
    )
    .map_err(|why| anyhow::anyhow!(load::in_brief(&why)))?;
    println!("ok    probes   {}", probes.description);
    std::process::exit(ways.is_none().into())
}

/// The parent exits once the child has written to what this gives, or has failed.
fn go_to_background() -> Result<File> {
    let (mut ready, writer) = std::io::pipe()?;
    // SAFETY: there is no other thread yet.
    if let ForkResult::Parent { .. } = unsafe { fork()? } {
        drop(writer);
        std::process::exit((ready.read(&mut [0])? == 0).into());
    }
    nix::unistd::setsid()?;
    Ok(std::os::fd::OwnedFd::from(writer).into())
}

fn tell_systemd() -> Option<usize> {
    let name = std::env::var("NOTIFY_SOCKET").ok()?;
    let address = name
        .strip_prefix('@')
        .map_or_else(|| SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name);
    UnixDatagram::unbound().ok()?.send_to_addr(b"READY=1", &address.ok()?).ok()
}

pub fn serve(options: &Options) -> Result<()> {
    check_machine()?;
    let parent = options.is_background.then(go_to_background).transpose()?;
    // In /dev, which is writable however early the sensor starts.
    let only_one =
        File::options().write(true).create(true).truncate(false).mode(0o600).open(LOCK)?;
    only_one.try_lock().context("another sensor is running")?;
    let stops = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    (stops | Signal::SIGHUP).thread_block()?;
    let _ = nix::sys::resource::setrlimit(
        nix::sys::resource::Resource::RLIMIT_NOFILE,
        1 << 16,
        1 << 16,
    );
    let ways = transport::Ways::new(options.port.clone())?;
    let service: &'static Service = Box::leak(Box::new(Service {
        probes: OnceLock::new(),
        controls: Controls::default(),
        errands: Errands::new()?,
        backlog: Backlog::new(options.backlog_bytes),
        life: crate::random(),
    }));
    log::set_logger(&ToStderr).ok().context("a logger is already set")?;
    log::set_max_level(log::LevelFilter::Warn);
    service.controls.freezer.get_or_init(|| {
        let freezer = freezer::thaw_machine().and_then(|()| Freezer::of_machine());
        freezer
            .inspect_err(|why| {
                log::warn!("the workload cannot be paused, for want of cgroup v2: {why}")
            })
            .unwrap_or_else(|_| Freezer::of_nothing())
    });
    service.record(&options.recording);
    if let Some(mut parent) = parent {
        parent.write_all(&[1])?;
    }
    tell_systemd();
    service.spawn(move || link::serve(service, ways));

    let stop = SignalFd::new(&stops)?.read_signal()?.context("no signal came")?;
    // systemd has become another program by the time that it stops this one for a shutdown.
    let is_systemd = crate::census::exe_of(1).is_some_and(|it| it.ends_with(b"/systemd"));
    service.stop(ToHost::Stopped { is_at_shutdown: stop.ssi_pid == 1 && !is_systemd });
    Ok(())
}

impl Service {
    fn freezer(&self) -> &Freezer {
        self.controls.freezer.wait()
    }

    /// Without probes it goes on, to tell the host why.
    fn record(&'static self, recording: &Recording) {
        let (probes, logger) = match Probes::attach(recording, &first_capture(), Scope::Machine) {
            Ok(attached) => attached,
            Err(why) => {
                let why = load::in_brief(&why);
                log::warn!("nothing is recorded: {why}");
                self.probes.get_or_init(|| Err(why));
                return;
            }
        };
        let Ok(probes) = self.probes.get_or_init(|| Ok(probes)) else { return };
        let ((paused, pauses), freezer) = (mpsc::channel(), self.freezer());
        self.spawn(move || {
            Ok(governor::govern(probes, freezer, &self.controls.disk_full, &paused)?)
        });
        let pump = Pump {
            probes,
            capture: first_capture(),
            freezer,
            logger,
            pauses,
            errands: self.errands.clone(),
        };
        self.spawn(move || pump.run(&self.backlog));
    }

    /// Has `word` sent after all that has happened so far, and says whether that was in time.
    fn say_last(&self, word: ToHost<'static>, patience: Duration) -> bool {
        let is_flushed =
            self.probes.wait().is_err() || self.errands.flush().recv_timeout(patience).is_ok();
        is_flushed && self.backlog.say_after_all(word, patience)
    }

    fn stop(&self, word: ToHost<'static>) {
        self.freezer().let_go();
        self.say_last(word, LAST_WORDS);
    }

    /// Starts a thread whose failure ends the sensor, for its supervisor to start again.
    fn spawn(&'static self, work: impl FnOnce() -> Result<()> + Send + 'static) {
        thread::spawn(move || {
            if let Err(why) = work() {
                self.freezer().let_go();
                log::error!("{why:#}");
                std::process::exit(1);
            }
        });
    }
}

struct ToStderr;

impl log::Log for ToStderr {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let _ = writeln!(std::io::stderr(), "porthole-sensor: {}", record.args());
    }

    fn flush(&self) {}
}
