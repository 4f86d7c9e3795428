//! `porthole run`, from its options to its outcome.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use porthole_abi::wire::{FrameWriter, Overflow, Recording, ToSensor};
use porthole_guest::{Accel, Card, Guest, Kernel, Plan, Progress, Qemu, Request, User};
use porthole_ingest::Ingest;
use porthole_models::ModelFiles;
use porthole_network::{Net, Network, Plug};
use porthole_policy::{Limits, Policy};
use porthole_rules::{Judgement, Pack};
use porthole_schema::tables::{Gap, Lifecycle};
use porthole_schema::{Origin, Rows, SessionId, now_ns};
use porthole_store::{Milestone, Store};

use crate::committer::{Committer, masked};
use crate::control::Door;
use crate::conversation::{Conversation, Ending, Heard};
use crate::first_row::first_row;
use crate::helm::{self, Standing};
use crate::hindsight::Hindsight;
use crate::journal::Journal;
use crate::judging::Judging;
use crate::outbox::{self, Outbox};
use crate::reading::Reading;
use crate::signals::Interrupts;
use crate::supervision::{Aftermath, Supervision};
use crate::versions::Versions;
use crate::vmm::Watcher;
use crate::{Error, FAILED, Feed, Naming, content, launch, user};

/// As a shell gives it after SIGKILL.
const KILLED: u8 = 137;
/// Before compression: about 200 million ordinary rows.
const RECORD_BYTES: u64 = 64 << 30;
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
    pub loads_probes: bool,
    pub keys: PathBuf,
    pub cache: PathBuf,
}

pub struct Outcome {
    pub session: SessionId,
    pub exit_code: u8,
    /// `None` if no sandbox started.
    pub runtime: Option<String>,
    pub rows: i64,
    pub complete: bool,
    /// What the caller must be told. A guest may have chosen the words.
    pub problems: Vec<String>,
    pub judgement: Judgement,
}

struct Waiter<'a> {
    note: fn(&str),
    interrupts: &'a Interrupts,
}

impl Progress for Waiter<'_> {
    fn note(&self, message: &str) {
        (self.note)(message);
    }

    fn cancelled(&self) -> bool {
        self.interrupts.asked().is_some()
    }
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
        let policy = self.policy.clone().unwrap_or_default();
        let network =
            Network::start(self.guest.as_ref().map_or(&Net::None, |it| &it.net), &policy.egress)?;
        let session = SessionId::random()?;
        let mut launch = launch::build(self, &session, &user, plan.as_ref(), network.as_ref())?;
        let (content, secrets, reader) =
            content::prepare(self, &session, plan.as_ref(), &mut launch, note)?;
        let mut guest = match (&self.guest, &plan) {
            (Some(options), Some(plan)) => {
                Some(guest(options, plan, network.as_ref(), &policy.limits, &waiter)?)
            }
            _ => porthole_guest::local_obstacle().map_or(Ok(None), Err)?,
        };
        plan.iter().filter_map(Plan::hint_for_git).for_each(|hint| note(&hint));

        let (started_at, mut writer) = (now_ns(), self.store.writer()?);
        let (mut first, mut count) = (Vec::new(), 0);
        let mut rows = first_row(self, &launch, guest.as_ref(), &secrets);
        for (batches, milestone) in masked(&secrets, &mut rows, Milestone::Start) {
            first.extend(batches.stamped(&writer.commit_durably(&session, &batches, milestone)?));
            count += batches.count;
        }
        let mut versions =
            Versions::start(self, &session, &launch.command.cwd, &secrets, &waiter, &mut rows)?;
        if let (Some(guest), Some(versions)) = (&mut guest, &versions) {
            guest.notices = Some(versions.notices()?);
        }
        let mut hindsight = Hindsight::new(self.store.clone(), session.clone(), secrets.clone());
        let signals = std::sync::mpsc::channel();
        let door = Door::open(&self.store, &session, signals.0.clone());
        door.as_ref()
            .err()
            .into_iter()
            .for_each(|why| note(&format!("`freeze` and `kill` cannot reach this session: {why}")));
        let respond = helm::responder(policy.response, signals.0.clone());
        let judging = Judging::start(
            rules,
            self.store.clone(),
            session.clone(),
            self.naming.profile.clone(),
            respond,
        );
        judging.observe(first);
        let journal = Journal::start(
            rows,
            Committer {
                writer,
                secrets,
                judging,
                reading: Reading::start(reader, interrupts.clone(), note),
                session: session.clone(),
                rows: count,
                outbox: outbox.clone(),
                interrupts: interrupts.clone(),
                pauses: matches!(self.recording.overflow, Overflow::Pause { .. }),
                note,
            },
        );
        let (mut heard, standing) = (Heard::default(), Standing::default());
        let watched =
            plan.as_ref().map(|plan| (plan, Watcher::start(self.recording.hooks, &waiter)));
        let sandbox = guest.map_or_else(
            || Ok(porthole_guest::start_local(&waiter)?.0),
            |guest| guest.boot(&waiter),
        );
        let runtime = sandbox.as_ref().ok().map(|sandbox| sandbox.runtime.clone());
        let Aftermath { ending, missing, disagreements, callers: _callers } = match sandbox {
            Err(error) => Aftermath {
                ending: Ending::Broken(error.to_string()),
                missing: Default::default(),
                disagreements: 0,
                callers: Vec::new(),
            },
            Ok(sandbox) => {
                let mut ingest = Ingest::new(session.clone(), started_at, content);
                ingest.bounds =
                    launch.machine.as_ref().map(|it| it.bounds.clone()).unwrap_or_default();
                let conversation = Conversation {
                    ingest,
                    journal: &journal,
                    outbox: &outbox,
                    interrupts: &interrupts,
                    interactive: launch
                        .command
                        .terminal
                        .is_some_and(|terminal| terminal.streams[0]),
                    feed: self.feed.clone(),
                    is_guest: plan.is_some(),
                    room: policy.limits.record.unwrap_or(RECORD_BYTES),
                    standing: &standing,
                    heard: &mut heard,
                };
                let wire = FrameWriter::new(sandbox.wire.try_clone()?);
                outbox.send(ToSensor::Launch(Box::new(launch)));
                let supervision = Supervision {
                    session: &session,
                    guest: watched,
                    network,
                    time_limit: policy.limits.time,
                    hindsight: &mut hindsight,
                    versions: versions.as_mut(),
                    signals,
                    note,
                };
                supervision.run(sandbox, conversation, || {
                    drop(std::thread::spawn(move || outbox::deliver(&letters, &wire)))
                })
            }
        };
        drop(door);

        let (mut exit_code, problem) = self.verdict(&ending, &interrupts, plan.as_ref());
        if standing.is_killed.into_inner() && matches!(ending, Ending::Broken(_)) {
            exit_code = KILLED;
        }
        let mut committer = journal.finish()?;
        let mut rows = hindsight.finish();
        if let Ending::Broken(reason) = &ending {
            rows.push(
                Origin::host_now(),
                Gap {
                    kind: "lost",
                    reason,
                    source: if heard.is_forged { "wire" } else { "sensor" },
                    ..Gap::default()
                },
            );
        }
        if rows.count() > 0 {
            committer.commit(&mut rows, Milestone::None)?;
        }
        let judgement = committer.judging.finish(&mut rows);
        last_row(&ending, exit_code, problem.as_deref(), &mut rows);
        committer.commit(&mut rows, Milestone::End)?;
        let advice = missing.advice(&committer.secrets.lock());
        let mut problems: Vec<String> =
            heard.messages.into_iter().chain(advice).chain(problem).collect();
        match committer.writer.close() {
            Err(error) if error.is_disk_full() => problems.push(format!(
                "the store's disk is full; the rows are in its log, and the next command that finds room seals them\n{error}"
            )),
            closed => closed?,
        }

        interrupts.stand_down();
        for error in heard.outputs.into_iter().flatten().filter_map(|output| output.finish().err())
        {
            problems.push(format!("cannot pass on the command's output: {}", error.desc()));
            exit_code = if exit_code == 0 { FAILED } else { exit_code };
        }
        let complete =
            !heard.lost_rows && disagreements == 0 && !matches!(ending, Ending::Broken(_));
        Ok(Outcome {
            session,
            exit_code,
            runtime,
            rows: committer.rows,
            complete,
            problems,
            judgement,
        })
    }

    fn plan(&self, options: &GuestOptions, user: &User, waiter: &Waiter) -> Result<Plan, Error> {
        let request = Request {
            workspace: self.workspace.as_deref(),
            mounts: &options.mounts,
            image: options.image.as_deref(),
            user: user.clone(),
            store: self.store.root(),
            keys: &options.keys,
            cache: &options.cache,
        };
        Ok(Plan::new(request, waiter)?)
    }

    /// The exit code, as a shell would give it, and what went wrong.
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
            Ending::Broken(reason) => {
                let cancelled_by = interrupts.asked().filter(|_| !interrupts.is_forwarding());
                (cancelled_by.map_or(FAILED, |signal| 128 + signal as u8), Some(reason.clone()))
            }
        }
    }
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

fn last_row(ending: &Ending, exit_code: u8, reason: Option<&str>, rows: &mut Rows) {
    let signal =
        if let Ending::Finished(status) = ending { status.signal().map(i64::from) } else { None };
    let clean = !matches!(ending, Ending::Broken(_));
    let (exit_code, reason) = (Some(exit_code.into()), reason.filter(|_| !clean));
    let end = Lifecycle {
        event: "session_end",
        exit_code,
        signal,
        clean: Some(clean),
        reason,
        ..Lifecycle::default()
    };
    rows.push(Origin::host_now(), end);
}
