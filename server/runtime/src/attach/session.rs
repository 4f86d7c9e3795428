//! One session of an attachment.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use porthole_abi::wire::Capture;
use porthole_detect::Keys;
use porthole_guest::Channel;
use porthole_network::Network;
use porthole_schema::tables::{Gap, Lifecycle};
use porthole_schema::{Origin, Rows, SessionId, text};

use super::{Attach, Attachment, Target};
use crate::helm::{Lever, Standing};
use crate::intake::{Fault, Intake};
use crate::outbox::{self, Outbox};
use crate::protection::Shared;
use crate::recorder::{Ending, Recorder, Settings};
use crate::signals::Waiter;
use crate::supervision::{Parting, Supervision};
use crate::versions::Versions;
use crate::vmm::WatchedVmm;
use crate::{Error, Outcome, content, launch};

/// How long before its session a sensor may have seen what it reports.
const BACKLOG_NS: i64 = 30 * 86_400 * 1_000_000_000;
/// Each wake-up counts, where a host has thousands of idle sandboxes.
const PACE: Duration = Duration::from_secs(4);

/// What the source of a session's events works with.
pub struct Scene<'a, 'j> {
    pub session: &'a SessionId,
    pub intake: &'a mut Intake<'j>,
    pub outbox: &'a Outbox,
    pub standing: &'a Standing,
    pub capture: Capture,
    pub keys: Arc<Keys>,
    pub runtime: Option<String>,
    /// The sandbox should have reported every flow before this time.
    pub reported_until: i64,
    network: Option<&'a Network>,
    note: fn(&str),
}

/// What watches a sandbox from outside.
#[derive(Default)]
pub struct Outside<'a> {
    pub network: Option<&'a mut Network>,
    pub vmm: Option<WatchedVmm>,
    pub lever: Option<Lever>,
    /// Its runtime's name for it, which becomes a label.
    pub container: Option<String>,
}

impl Scene<'_, '_> {
    /// Tells the user too.
    pub fn gap(
        &mut self,
        kind: &'static str,
        source: &'static str,
        reason: &str,
    ) -> Result<(), Fault> {
        (self.note)(reason);
        self.intake.gap(kind, source, reason)
    }

    /// Call it often.
    pub fn look_around(&mut self) -> Result<(), Fault> {
        self.standing.read_until.store(self.intake.ingest.whole_until(), SeqCst);
        if self.network.take_if(|it| it.has_lost_its_tap()).is_some() {
            self.gap(
                "unwatched",
                "network",
                "the tap has vanished, so the host no longer sees the sandbox's traffic",
            )?;
        }
        match self.standing.fatal.get() {
            _ if self.intake.journal.has_failed() => Err(Fault::Store),
            Some(why) => Err(std::io::Error::other(why.clone()).into()),
            None => Ok(()),
        }
    }
}

impl Attach {
    fn first_row(&self, container: Option<String>) -> Rows {
        let (option, value) = match &self.target {
            Target::Guest(Channel::Vsock(path)) => ("--vsock", path.clone()),
            Target::Guest(Channel::VsockCid(cid)) => ("--vsock-cid", cid.to_string().into()),
            Target::Guest(Channel::Serial(path)) => ("--serial", path.clone()),
            Target::Cgroup(path) => ("--cgroup", path.clone()),
            Target::Gvisor(path) => ("--gvisor", path.clone()),
        };
        let value = text::from_bytes(value.as_os_str().as_bytes());
        let command = shlex::try_join(["porthole", "attach", option, &value]).unwrap_or_default();
        let host = nix::unistd::gethostname().unwrap_or_default();
        let (policy, digest) = self.policy.as_ref().map(|it| (it.to_toml(), it.digest())).unzip();
        let host = text::from_bytes(host.as_bytes());
        let start = Lifecycle {
            policy: policy.as_deref(),
            policy_digest: digest.as_deref(),
            host: Some(&host),
            command: Some(&command),
            ..Lifecycle::default()
        };
        let mut rows = Rows::default();
        let mut naming = self.naming.clone();
        let is_free = naming.labels.iter().all(|(key, _)| key != "container");
        naming
            .labels
            .extend(container.filter(|_| is_free).map(|name| ("container".to_owned(), name)));
        naming.start(Origin::host_now(), start, &mut rows);
        if let Some(reason) = &self.shortfall {
            rows.push(
                Origin::host_now(),
                Gap { kind: "unwatched", reason, source: "recorder", ..Gap::default() },
            );
        }
        rows
    }
}

impl Attachment<'_> {
    pub fn waiter(&self) -> Waiter<'_> {
        Waiter { note: self.note, interrupts: &self.interrupts }
    }

    pub fn is_asked_to_end(&self) -> bool {
        self.interrupts.asked().is_some()
    }

    pub fn session(
        &self,
        outside: Outside,
        follow: impl FnOnce(&mut Scene) -> Result<Ending, Fault>,
    ) -> Result<Outcome, Error> {
        let (options, (outbox, letters)) = (self.options, Outbox::new());
        let folder =
            options.workspace.as_ref().map(|it| launch::folder(&it.on_host)).transpose()?;
        let inside = options.workspace.as_ref().map(|it| it.inside.as_os_str().as_bytes());
        let settings = &Settings {
            store: &options.store,
            commons: self.server.map(|it| it.0),
            naming: &options.naming,
            policy: options.policy.clone().unwrap_or_default(),
            recording: options.recording,
            protected: &options.protected,
            model: &options.model,
            workspace: folder.as_deref(),
            interrupts: self.interrupts.clone(),
            outbox,
            note: self.note,
        };
        let workspace = folder.clone().zip(options.workspace.as_ref().map(|it| it.inside.clone()));
        let shared =
            Shared([(PathBuf::from("/"), "/".into())].into_iter().chain(workspace).collect());
        let (session, mut capture) =
            (SessionId::random()?, content::capture(&settings.policy, inside));
        let content::Prepared { content, secrets, reader, .. } =
            content::prepare(settings, &session, &shared, &[], &mut capture)?;
        let rules = self.rules.clone();
        let mut recorder = Recorder::open(
            settings,
            session.clone(),
            &secrets,
            || options.first_row(outside.container),
            move || rules(),
            reader,
        )?;
        self.server
            .iter()
            .for_each(|it| *it.1.session.lock().expect("no holder panics") = Some(session.clone()));
        let mut versions = Versions::start(
            settings,
            true,
            &session,
            inside.unwrap_or_default(),
            &secrets,
            &self.waiter(),
            &recorder.journal,
        )?;
        std::thread::spawn(move || outbox::deliver(&letters, None, PACE));

        let (standing, vmm) =
            (&Standing::default(), options.vmm.map(|pid| Pid::from_raw(pid as i32)));
        let (keys, mut runtime) =
            (secrets.lock().vault.keys(), outside.vmm.as_ref().and_then(|it| it.runtime.clone()));
        let supervision = Supervision {
            gateway: None,
            settings,
            earliest: recorder.started_at - BACKLOG_NS,
            recorder: &mut recorder,
            standing,
            content,
            vmm: outside.vmm,
            lever: vmm.map(Lever::Vmm).or(outside.lever).unwrap_or(Lever::Sensor),
            pace: PACE,
            network: outside.network,
            versions: versions.as_mut(),
        };
        let aftermath = supervision.run(|intake, network| {
            intake.ingest.pairing().into_iter().for_each(|mut it| it.was_running = true);
            let (session, outbox, note) = (&session, &settings.outbox, self.note);
            let mut scene = Scene {
                session,
                intake,
                outbox,
                standing,
                capture,
                keys,
                runtime: runtime.take(),
                reported_until: i64::MAX,
                network,
                note,
            };
            let ending = follow(&mut scene).unwrap_or_else(Ending::from);
            runtime = scene.runtime;
            Parting { ending, reported_until: scene.reported_until, sandbox: () }
        });
        match vmm {
            Some(vmm) if standing.is_killed.load(SeqCst) => _ = kill(vmm, Signal::SIGKILL),
            Some(vmm) if standing.is_frozen.load(SeqCst) => _ = kill(vmm, Signal::SIGCONT),
            _ => {}
        }
        Ok(Outcome { runtime, ..recorder.close(aftermath, None)? })
    }
}
