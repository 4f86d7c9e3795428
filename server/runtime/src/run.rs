//! `porthole run`, from its options to its outcome.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::unistd::Pid;
use porthole_abi::wire::{FrameWriter, Launch, Recording, ToSensor};
use porthole_guest::{Accel, Card, Guest, Kernel, Plan, Qemu, Request, User};
use porthole_models::ModelFiles;
use porthole_network::{Net, Network, Plug};
use porthole_policy::{Limits, Policy};
use porthole_rules::Pack;
use porthole_schema::SessionId;
use porthole_store::Store;

use crate::conversation::{Conversation, Heard};
use crate::final_output::FinalOutput;
use crate::first_row::first_row;
use crate::helm::{self, Lever, Standing};
use crate::outbox::{self, Outbox};
use crate::protection::Shared;
use crate::recorder::{Ending, Outcome, Recorder, Settings};
use crate::signals::{Interrupts, Waiter};
use crate::supervision::{JUDGE, Parting, Supervision};
use crate::versions::Versions;
use crate::vmm::{WatchedVmm, Watcher};
use crate::{Answers, Error, FAILED, Feed, Home, Naming, content, gateway, launch, user};

/// As a shell gives it after SIGKILL.
const KILLED: u8 = 137;
/// What a guest needs besides its workload's memory and a thirty-second of that.
const KERNEL_MIB: u64 = 320;

pub struct Run {
    pub store: Store,
    pub argv: Vec<OsString>,
    pub workspace: Option<PathBuf>,
    /// Each `NAME` or `NAME=VALUE`.
    pub variables: Vec<OsString>,
    pub user: Option<String>,
    pub naming: Naming,
    pub recording: Recording,
    pub policy: Option<Policy>,
    pub protected: Vec<PathBuf>,
    pub model: ModelFiles,
    /// In place of the caller's input and terminal.
    pub feed: Option<Feed>,
    /// The session that this one repeats.
    pub parent: Option<SessionId>,
    /// `None` for `--local`.
    pub guest: Option<GuestOptions>,
}

pub struct GuestOptions {
    pub mounts: Vec<OsString>,
    pub image: Option<PathBuf>,
    pub kernel: Option<PathBuf>,
    pub memory_mib: u64,
    pub cpus: u32,
    pub accel: Accel,
    pub boot_timeout: Duration,
    pub net: Net,
    pub answers: Answers,
    pub home: Option<Home>,
    pub loads_probes: bool,
    pub keys: PathBuf,
    pub cache: PathBuf,
}

impl Run {
    /// Call it on the main thread, which the sandbox dies with. `note` is told of slow steps.
    /// The rules are made ready while the sandbox starts.
    pub fn record(
        &self,
        rules: impl FnOnce() -> Pack + Send + 'static,
        note: fn(&str),
    ) -> Result<Outcome, Error> {
        let (outbox, letters) = Outbox::new();
        let interrupts = Interrupts::listen(outbox.clone(), self.feed.is_none())?;
        let waiter = Waiter { note, interrupts: &interrupts };
        let user = self.user.as_deref().map_or_else(|| Ok(user::caller()), user::named)?;
        let plan =
            self.guest.as_ref().map(|options| self.plan(options, &user, &waiter)).transpose()?;
        let settings = &Settings {
            store: &self.store,
            commons: None,
            naming: &self.naming,
            policy: self.policy.clone().unwrap_or_default(),
            recording: self.recording,
            protected: &self.protected,
            model: &self.model,
            workspace: self.workspace.as_deref(),
            interrupts: interrupts.clone(),
            outbox: outbox.clone(),
            note,
        };
        let session = SessionId::random()?;
        let (mut network, gateway) = gateway::plan(self, &settings.policy, &session)?;
        let mut launch = launch::build(
            self,
            &session,
            &user,
            plan.as_ref(),
            network.as_ref(),
            gateway.as_ref(),
        )?;
        let Launch { command, capture, .. } = &mut launch;
        let shared = shared(plan.as_ref(), &command.cwd);
        let content::Prepared { content, secrets, reader, blocked } =
            content::prepare(settings, &session, &shared, &command.env, capture)?;
        let gateway = gateway.map(|it| it.start(settings, &session, &secrets, blocked));
        let (gateway, questions) = gateway.transpose()?.unzip();
        let mut guest = match (&self.guest, &plan) {
            (Some(options), Some(plan)) => {
                Some(guest(options, plan, network.as_ref(), &settings.policy.limits, &waiter)?)
            }
            _ => porthole_guest::local_obstacle().map_or(Ok(None), Err)?,
        };
        plan.iter().filter_map(Plan::hint_for_git).for_each(|hint| note(&hint));

        let first_row = || first_row(self, &launch, guest.as_ref(), &secrets);
        let mut recorder = Recorder::open(
            settings,
            session.clone(),
            &secrets,
            first_row,
            || rules().into(),
            reader,
        )?;
        let (cwd, journal) = (&launch.command.cwd, &recorder.journal);
        let mut versions =
            Versions::start(settings, plan.is_none(), &session, cwd, &secrets, &waiter, journal)?;
        if let (Some(guest), Some(versions)) = (&mut guest, &versions) {
            guest.notices = Some(versions.notices()?);
        }
        let (mut heard, standing) =
            (Heard::default(), &Standing { questions, ..Standing::default() });
        let watcher = plan.as_ref().map(|_| Watcher::start(self.recording.hooks, None, &waiter));
        let sandbox = guest.map_or_else(
            || Ok(porthole_guest::start_local(&waiter)?.0),
            |guest| guest.boot(&waiter),
        );
        let runtime = sandbox.as_ref().ok().map(|sandbox| sandbox.runtime.clone());
        let mut aftermath = match sandbox {
            Err(error) => Ending::Broken(error.to_string()).into(),
            Ok(mut sandbox) => {
                let mut processes = sandbox.processes();
                let qemu = processes
                    .last()
                    .filter(|_| plan.is_some())
                    .map(|(_, pid)| Pid::from_raw(*pid as i32));
                processes.extend(network.as_ref().map(|it| (JUDGE, it.judge.id())));
                let wire = FrameWriter::new(sandbox.wire.try_clone()?);
                let supervision = Supervision {
                    settings,
                    earliest: recorder.started_at,
                    recorder: &mut recorder,
                    standing,
                    content,
                    vmm: plan
                        .as_ref()
                        .zip(watcher)
                        .map(|(plan, it)| WatchedVmm::own(plan, &sandbox.runtime, processes, it)),
                    lever: qemu.map_or(Lever::Sensor, Lever::Vmm),
                    pace: helm::TICK,
                    network: network.as_mut(),
                    gateway,
                    versions: versions.as_mut(),
                };
                let interactive =
                    launch.command.terminal.is_some_and(|terminal| terminal.streams[0]);
                let bounds =
                    launch.machine.as_ref().map(|it| it.bounds.clone()).unwrap_or_default();
                outbox.send(ToSensor::Launch(Box::new(launch)));
                supervision.run(|intake, _| {
                    std::thread::spawn(move || {
                        outbox::deliver(&letters, Some(wire), outbox::CLOCK_EVERY)
                    });
                    intake.ingest.bounds = bounds;
                    let (feed, is_guest, heard) = (self.feed.clone(), plan.is_some(), &mut heard);
                    let (outbox, interrupts) = (&outbox, &*interrupts);
                    let mut conversation = Conversation {
                        intake: &intake.into(),
                        final_output: settings.policy.output.schema.clone().map(FinalOutput::new),
                        outbox,
                        interrupts,
                        interactive,
                        feed,
                        is_guest,
                        standing,
                        heard,
                    };
                    Parting {
                        ending: conversation.hold(&mut sandbox),
                        reported_until: i64::MAX,
                        sandbox,
                    }
                })
            }
        };
        drop(network);

        let unread = aftermath.missing.advice_on_unread(&settings.policy, &secrets.lock());
        // The network was off, and no entry would have helped.
        if matches!(self.guest, Some(GuestOptions { answers: Answers::Nowhere, .. })) {
            aftermath.missing = Default::default();
        }
        let (mut exit_code, problem) = self.verdict(&aftermath.ending, &interrupts, plan.as_ref());
        if standing.is_killed.load(SeqCst) && aftermath.ending.why_short().is_some() {
            exit_code = KILLED;
        }
        let mut outcome = Outcome { runtime, ..recorder.close(aftermath, Some(exit_code))? };
        outcome.problems = heard
            .messages
            .into_iter()
            .chain(outcome.problems)
            .chain(unread)
            .chain(problem)
            .collect();
        if let Some(GuestOptions { answers: Answers::Recorded(recording), .. }) = &self.guest {
            outcome
                .problems
                .extend(recording.parting().map(|why| format!("the runs part here: {why}")));
        }
        standing.questions.iter().for_each(|it| it.close());
        interrupts.stand_down();
        for error in heard.outputs.into_iter().flatten().filter_map(|output| output.finish().err())
        {
            outcome.problems.push(format!("cannot pass on the command's output: {}", error.desc()));
            outcome.exit_code = if exit_code == 0 { FAILED } else { exit_code };
        }
        Ok(outcome)
    }

    fn plan(&self, options: &GuestOptions, user: &User, waiter: &Waiter) -> Result<Plan, Error> {
        let request = Request {
            workspace: self.workspace.as_deref(),
            mounts: &options.mounts,
            home: options.home.as_ref().map(|it| &*it.folder),
            image: options.image.as_deref(),
            user: user.clone(),
            store: self.store.root(),
            keys: &options.keys,
            cache: &options.cache,
        };
        Ok(Plan::new(request, waiter)?)
    }

    /// The exit code, as a shell would give it, and why the command did not start.
    fn verdict(
        &self,
        ending: &Ending,
        interrupts: &Interrupts,
        plan: Option<&Plan>,
    ) -> (u8, Option<String>) {
        let command = self.argv[0].display();
        match ending {
            Ending::Finished(status) => {
                (status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8, None)
            }
            Ending::NotStarted(error) if error.kind() == ErrorKind::NotFound => {
                let hint = plan.and_then(|plan| plan.hint_for_command(&self.argv[0]));
                (
                    127,
                    Some(format!(
                        "{command}: command not found{}",
                        hint.map(|hint| format!("; {hint}")).unwrap_or_default()
                    )),
                )
            }
            Ending::NotStarted(error) => (126, Some(format!("cannot run {command}: {error}"))),
            Ending::Left | Ending::Broken(_) | Ending::Forged(_) => {
                let cancelled_by = interrupts.asked().filter(|_| !interrupts.is_forwarding());
                (cancelled_by.map_or(FAILED, |signal| 128 + signal as u8), None)
            }
        }
    }
}

fn shared(plan: Option<&Plan>, workspace: &[u8]) -> Shared {
    Shared(match plan {
        Some(plan) => {
            plan.shared().map(|(source, target)| (source.into(), target.into())).collect()
        }
        None => [Path::new("/"), OsStr::from_bytes(workspace).as_ref()]
            .map(|it| (PathBuf::from(it), it.into()))
            .into(),
    })
}

fn guest<'a>(
    options: &'a GuestOptions,
    plan: &'a Plan,
    network: Option<&'a Network>,
    limits: &Limits,
    waiter: &Waiter,
) -> Result<Guest<'a>, Error> {
    let GuestOptions { memory_mib, cpus, accel, boot_timeout, ref cache, .. } = *options;
    let given = options.kernel.as_ref().map(|name| Kernel::given(name, cache)).transpose()?;
    let qemu = Qemu::find()?;
    let kernel = given.map_or_else(|| Kernel::find_or_fetch(cache, waiter), Ok)?;
    let card =
        network.map(|Network { plug: Plug { link, is_tap, mac, mtu, keepsakes }, .. }| Card {
            link,
            is_tap: *is_tap,
            mac: *mac,
            mtu: *mtu,
            keepsakes,
        });
    // Root in the guest can lift its cgroup's limits, and not these.
    let memory_mib =
        limits.memory.map_or(memory_mib, |bytes| (bytes >> 20) + KERNEL_MIB + (bytes >> 25));
    let cpus = limits.cpus.map_or(cpus, |limit| limit.ceil() as u32);
    Ok(Guest {
        plan,
        qemu,
        kernel,
        memory_mib,
        cpus,
        accel,
        boot_timeout,
        cache,
        card,
        disk: limits.disk,
        notices: None,
    })
}
