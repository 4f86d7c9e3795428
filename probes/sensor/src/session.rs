//! One session, from the host's launch to the last event.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use porthole_abi::wire::{
    Capture, Followed, Following, FrameReader, FrameWriter, Launch, Machine, PREAMBLE, Recording,
    ToHost, ToSensor,
};

use crate::cgroup::Cgroup;
use crate::control::Controls;
use crate::freezer::Freezer;
use crate::load::{BTF_PATH, Probes, Scope};
use crate::pump::{Direct, Errand, Errands, Pump};
use crate::{bounds, governor, init, streams, workload};

const BEAT_MS: u16 = 1000;

/// What every thread shares, for as long as the sensor lives.
struct Session {
    host: FrameWriter,
    cgroup: Cgroup,
    controls: Controls,
    probes: OnceLock<Probes>,
    workload_gone: AtomicBool,
    /// Then the workload is somebody else's, and outlives the sensor.
    only_follows: AtomicBool,
    /// Signalled once nothing more can happen.
    finished: EventFd,
    errands: Errands,
}

enum Job {
    Run(Box<Launch>),
    Watch(Recording),
    Follow(Box<Following>),
}

pub fn serve(mut wire: File, cgroup: PathBuf) -> Result<()> {
    wire.write_all(&PREAMBLE)?;
    let mut from_host = FrameReader::new(wire.try_clone()?);
    let session: &'static Session = Box::leak(Box::new(Session {
        host: FrameWriter::new(wire),
        cgroup: Cgroup::at(cgroup),
        controls: Controls::default(),
        probes: OnceLock::new(),
        workload_gone: AtomicBool::new(false),
        only_follows: AtomicBool::new(false),
        finished: EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?,
        errands: Errands::new()?,
    }));
    log::set_logger(session).ok().context("a logger is already set")?;
    log::set_max_level(log::LevelFilter::Warn);

    let job = loop {
        match from_host.receive()? {
            ToSensor::Clock(now) => session.controls.set_clock(now),
            ToSensor::Launch(launch) => break Job::Run(launch),
            ToSensor::Watch(recording) => break Job::Watch(recording),
            ToSensor::Follow(following) => break Job::Follow(following),
            _ => {}
        }
    };
    let ((input, pieces), (detach, detached)) = (mpsc::channel(), mpsc::channel());
    let kill: Box<dyn Fn() + Send> = match &job {
        Job::Run(_) => Box::new(|| workload::kill_all(&session.cgroup, session.probes.get())),
        Job::Watch(_) => Box::new(|| session.errands.give(Errand::Finish)),
        Job::Follow(following) => {
            session.only_follows.store(true, Ordering::Relaxed);
            let cgroup = followed_cgroup(following).ok();
            Box::new(move || cgroup.iter().for_each(|it| drop(it.kill())))
        }
    };
    let listener = thread::spawn(move || {
        session.controls.obey(from_host, input, kill, || _ = detach.send(()));
        session.exit();
    });
    let done = match job {
        Job::Follow(following) => session.follow(&following, &detached),
        Job::Run(launch) => session.record(&launch, pieces),
        Job::Watch(recording) => session.watch(&recording),
    };
    match done {
        Ok(last_word) => session.host.send(&last_word).unwrap_or_else(|_| session.exit()),
        Err(error) => session.fail(&error),
    }
    // The host hangs up once it has read everything. If init exited first, the guest would panic.
    let _ = listener.join();
    Ok(())
}

fn followed_cgroup(following: &Following) -> Result<Cgroup, Vec<u32>> {
    match &following.whom {
        Followed::Cgroup(path) => Ok(Cgroup::at(OsStr::from_bytes(path).into())),
        Followed::Processes(pids) => Err(pids.clone()),
    }
}

impl Session {
    fn watch(&'static self, recording: &Recording) -> Result<ToHost<'static>> {
        let pump =
            self.load(recording, &Capture::default(), Scope::OwnCgroup(self.make_cgroup()?))?;
        self.announce(Ok(&pump.probes.description))?;
        pump.run(self.outlet())?;
        Ok(ToHost::Finished { status: 0 })
    }

    fn follow(
        &'static self,
        following: &Following,
        detached: &mpsc::Receiver<()>,
    ) -> Result<ToHost<'static>> {
        let (scope, freezer) = match followed_cgroup(following) {
            Ok(cgroup) => {
                let freezer = Freezer::of(&cgroup).context("the cgroup has gone")?;
                (Scope::Cgroup(cgroup), freezer)
            }
            Err(pids) => (Scope::Processes(pids), Freezer::of_nothing()),
        };
        self.controls.freezer.get_or_init(|| freezer);
        let pump = self.load(&following.recording, &following.capture, scope)?;
        self.controls.catch_up(|| ());
        self.announce(Ok(&pump.probes.description))?;
        self.spawn(|| pump.run(self.outlet()));
        detached.recv()?;
        self.controls.freezer.wait().let_go();
        self.errands.flush().recv()?;
        Ok(ToHost::Detached)
    }

    fn outlet(&self) -> Direct<'_> {
        Direct { host: &self.host, clock: &self.controls.clock, number: 0 }
    }

    fn record(
        &'static self,
        launch: &Launch,
        input: mpsc::Receiver<Vec<u8>>,
    ) -> Result<ToHost<'static>> {
        let machine = launch.machine.as_ref();
        if let Some(machine) = machine {
            let clock = *self.controls.clock.lock().expect("no holder panics");
            init::furnish(machine, launch.command.ids, clock)?;
        }
        nix::sys::prctl::set_child_subreaper(true)?;
        let cgroup_id = self.make_cgroup()?;
        let shackles = machine.map(|it| bounds::set(&it.bounds, &self.cgroup)).transpose()?;
        let pump = match machine {
            Some(Machine { loads_probes: false, .. }) => Err("its probes are switched off"),
            Some(_) if !Path::new(BTF_PATH).exists() => Err("its kernel has no BTF"),
            Some(_) => {
                Ok(self.load(&launch.recording, &launch.capture, Scope::OwnGuest(cgroup_id))?)
            }
            None => {
                Ok(self.load(&launch.recording, &launch.capture, Scope::OwnCgroup(cgroup_id))?)
            }
        };

        let (ours, theirs) =
            workload::open_streams(&launch.command).context("cannot open the standard streams")?;
        if let Some(terminal) = ours.terminal {
            self.controls.terminal.get_or_init(|| terminal);
        }
        let members = self.cgroup.control("cgroup.procs")?;
        let started =
            workload::start(&launch.command, theirs, members, shackles.unwrap_or_default());
        self.set_command(started.as_ref().ok().copied());
        self.controls.catch_up(|| workload::kill_all(&self.cgroup, self.probes.get()));
        self.announce(
            pump.as_ref().map(|pump| pump.probes.description.as_str()).map_err(|why| *why),
        )?;

        let mut senders =
            Vec::from_iter(pump.map(|pump| self.spawn(move || pump.run(self.outlet()))));
        senders.extend(machine.map(|_| self.spawn(|| self.beat())));
        for (stream, source) in ours.outputs {
            let window = &self.controls.windows[stream as usize];
            senders.push(self.spawn(move || {
                Ok(streams::send_output(stream, source, window, &self.host, &self.workload_gone)?)
            }));
        }
        thread::spawn(move || streams::deliver_input(input, ours.input, &self.host));

        let last_word = match started {
            Ok(command) => ToHost::Finished { status: workload::wait_for(command)? },
            Err(error) => {
                ToHost::NotStarted { errno: error.raw_os_error().unwrap_or(libc::EINVAL) }
            }
        };
        self.set_command(None);
        let all_ended = workload::end_the_rest(&self.cgroup, self.probes.get());
        if machine.is_some_and(|it| it.interface.is_some()) {
            init::network::await_delivery();
        }
        self.workload_gone.store(true, Ordering::Release);
        self.finished.write(1)?;
        self.errands.give(Errand::Finish);
        senders.into_iter().for_each(|sender| drop(sender.join()));
        ensure!(all_ended, "a process that the command left behind would not end");
        if machine.is_some() {
            nix::unistd::sync();
        }
        Ok(last_word)
    }

    fn make_cgroup(&self) -> Result<u64> {
        let path = self.cgroup.path().display();
        let id = self.cgroup.create().with_context(|| format!("cannot make the cgroup {path}"))?;
        let freezer = Freezer::of(&self.cgroup)?;
        self.controls.freezer.get_or_init(|| freezer);
        Ok(id)
    }

    fn load(
        &'static self,
        recording: &Recording,
        capture: &Capture,
        scope: Scope,
    ) -> Result<Pump<'static>> {
        let (probes, logger) = Probes::attach(recording, capture, scope)?;
        let probes = self.probes.get_or_init(|| probes);
        let (paused, pauses) = mpsc::channel();
        let (freezer, disk_full) = (self.controls.freezer.wait(), &self.controls.disk_full);
        freezer.set_overflow(recording.overflow);
        self.spawn(move || {
            governor::govern(probes, freezer, disk_full, &paused)
                .context("cannot pause the workload")
        });
        Ok(Pump {
            probes,
            capture: capture.clone(),
            freezer,
            logger,
            pauses,
            errands: self.errands.clone(),
        })
    }

    fn announce(&self, probes: Result<&str, &str>) -> Result<()> {
        let kernel = nix::sys::utsname::uname()?;
        Ok(self
            .host
            .send(&ToHost::Ready { kernel: &kernel.release().to_string_lossy(), probes })?)
    }

    /// Apart from the pump, which can be busy for long with one large program.
    fn beat(&self) -> Result<()> {
        let mut tally = bounds::Tally::default();
        loop {
            let has_finished =
                poll(&mut [PollFd::new(self.finished.as_fd(), PollFlags::POLLIN)], BEAT_MS)
                    == Ok(1);
            for (limit, times) in tally.news(&self.cgroup) {
                self.host.send(&ToHost::Limited { limit, times })?;
            }
            if has_finished {
                return Ok(());
            }
            self.host.send(&ToHost::Alive)?;
        }
    }

    fn set_command(&self, command: Option<nix::unistd::Pid>) {
        *self.controls.command.lock().expect("no holder panics") = command;
    }

    /// Starts a thread whose failure ends the session.
    fn spawn(
        &'static self,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> thread::JoinHandle<()> {
        thread::spawn(move || work().unwrap_or_else(|error| self.fail(&error)))
    }

    fn fail(&self, error: &anyhow::Error) {
        let _ = self.host.send(&ToHost::Failed(&crate::load::in_brief(error)));
        // The host hangs up in answer, and that ends the sensor.
        loop {
            thread::park();
        }
    }

    fn exit(&self) -> ! {
        if self.only_follows.load(Ordering::Relaxed) {
            self.controls.freezer.get().into_iter().for_each(Freezer::let_go);
            std::process::exit(0);
        }
        workload::kill_all(&self.cgroup, self.probes.get());
        std::process::exit(self.cgroup.destroy().is_err().into())
    }
}

impl log::Log for Session {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let _ = self.host.send(&ToHost::Log(&record.args().to_string()));
    }

    fn flush(&self) {}
}
