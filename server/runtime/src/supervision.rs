//! A sandbox from its start to its end, with everything that watches it.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::unistd::Pid;
use porthole_abi::wire::FrameReader;
use porthole_guest::{Plan, Sandbox};
use porthole_ingest::{Pairing, Part};
use porthole_network::Network;
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, SessionId};

use crate::control::Caller;
use crate::conversation::{Conversation, Ending};
use crate::egress::{self, Missing};
use crate::helm::{Helm, Signal};
use crate::hindsight::Hindsight;
use crate::journal::Journal;
use crate::versions::Versions;
use crate::vmm::{self, Sampler, Watcher};

const JUDGE: &str = "the network's judge";

pub struct Supervision<'a> {
    pub session: &'a SessionId,
    /// With what watches its VMM, or why nothing does. `None` for `--local`.
    pub guest: Option<(&'a Plan, Result<Watcher, String>)>,
    pub network: Option<Network>,
    pub time_limit: Option<Duration>,
    pub hindsight: &'a mut Hindsight,
    pub versions: Option<&'a mut Versions>,
    pub signals: (Sender<Signal>, Receiver<Signal>),
    pub note: fn(&str),
}

pub struct Aftermath {
    pub ending: Ending,
    pub missing: Missing,
    pub disagreements: usize,
    /// They learn of the session's end when they are dropped.
    pub callers: Vec<Caller>,
}

impl Supervision<'_> {
    /// `launch` starts the workload, once all is watched.
    pub fn run(
        self,
        mut sandbox: Sandbox,
        mut conversation: Conversation,
        launch: impl FnOnce(),
    ) -> Aftermath {
        let Self {
            session,
            guest,
            mut network,
            time_limit,
            hindsight,
            versions,
            signals: (to_helm, signals),
            note,
        } = self;
        let Conversation { journal, outbox, standing, .. } = conversation;
        let mut processes = if guest.is_some() { sandbox.processes() } else { Vec::new() };
        let qemu = processes.last().map(|(_, pid)| Pid::from_raw(*pid as i32));
        processes.extend(network.as_ref().map(|it| (JUDGE, it.judge.id())));
        let (parts, watcher) =
            guest.map(|(plan, watcher)| (parts(plan, &processes), watcher)).unzip();
        let vmm_wire = watcher
            .as_ref()
            .and_then(|it| begin(it, &processes, network.as_ref(), &sandbox.runtime, journal));
        let (pairing, has_ended) = (Arc::<Mutex<Pairing>>::default(), AtomicBool::new(false));
        conversation.ingest.pairing = network.as_ref().map(|_| pairing.clone());
        let disagreements = |ran_for, has_ended| {
            let mut count = 0;
            journal.add_at_once(|rows| {
                let mut pairing = pairing.lock().expect("no holder panics");
                pairing.running_for += ran_for;
                count = pairing.add_disagreements(session, has_ended, rows);
            });
            count
        };

        std::thread::scope(|scope| {
            let reports = network.as_mut().and_then(Network::take_reports).map(|mut next| {
                let (pairing, has_ended) = (&pairing, &has_ended);
                scope.spawn(move || {
                    let missing = egress::record(|| next().ok(), session, pairing, journal);
                    if !has_ended.load(SeqCst) {
                        let _ = standing.fatal.set(format!("{JUDGE} has stopped"));
                    }
                    missing
                })
            });
            vmm_wire
                .zip(parts)
                .map(|(wire, parts)| scope.spawn(|| vmm::record(wire, parts, journal)));
            let helm = scope.spawn(|| {
                let (mut sampler, mut count) = (Sampler::new(&processes), 0);
                let helm = Helm { session, vmm: qemu, time_limit, standing, journal, outbox, note };
                let callers = helm.steer(signals, |ran_for| {
                    sampler.look(false, journal);
                    count += disagreements(ran_for, false);
                });
                sampler.look(true, journal);
                (callers, count)
            });

            let (running, end) = std::sync::mpsc::channel();
            scope.spawn(move || hindsight.watch(&end, journal));
            let end_versions = versions.map(|versions| {
                let end = versions.ender();
                scope.spawn(|| versions.follow(&standing.read_until, journal));
                end
            });

            launch();
            let ending = conversation.hold(&mut sandbox);
            drop(running);
            standing.read_until.store(i64::MAX, SeqCst);
            pairing.lock().expect("no holder panics").read_until = i64::MAX;
            let _ = to_helm.send(Signal::End);
            let (callers, mut count) = helm.join().expect("it does not panic");
            drop(sandbox);
            end_versions.into_iter().for_each(|end| end());
            has_ended.store(true, SeqCst);
            network.iter().for_each(Network::finish);
            let missing =
                reports.map(|it| it.join().expect("it does not panic")).unwrap_or_default();
            watcher.iter().flatten().for_each(Watcher::finish);
            // A guest that the host cut short had no chance to report its last flows.
            count += disagreements(Duration::ZERO, standing.fatal.get().is_none());
            Aftermath { ending, missing, disagreements: count, callers }
        })
    }
}

/// The file servers come first, in the order of their shares.
fn parts(plan: &Plan, processes: &[(&'static str, u32)]) -> HashMap<u32, Part> {
    let mut shares = plan.sources();
    let part = |&(name, pid): &(&str, u32)| {
        (
            pid,
            Part {
                exe: vmm::exe_of(pid),
                share: shares
                    .next()
                    .and_then(|path| Some((path.into(), std::fs::File::open(path).ok()?))),
                may_dial: name == JUDGE,
            },
        )
    };
    processes.iter().map(part).collect()
}

/// Notes what the host watches, and gives the wire of the VMM's events.
fn begin(
    watcher: &Result<Watcher, String>,
    processes: &[(&str, u32)],
    network: Option<&Network>,
    runtime: &str,
    journal: &Journal,
) -> Option<FrameReader<UnixStream>> {
    let pids = processes.iter().map(|(_, pid)| *pid);
    let wire = watcher
        .as_ref()
        .map_err(String::clone)
        .and_then(|it| it.enlist(pids).map_err(|why| why.to_string()));
    let network = network
        .map(|it| if it.plug.is_tap { "the network, on a tap" } else { "the network, under nat" });
    let vmm = if wire.is_ok() { "the VMM" } else { "what the VMM uses" };
    let watched = Vec::from_iter([vmm].into_iter().chain(network)).join(" and ");
    journal.add_at_once(|rows| {
        let start = Lifecycle {
            event: "sensor_start",
            runtime: Some(runtime),
            reason: Some(&watched),
            ..Lifecycle::default()
        };
        rows.push(Origin::host_now(), start);
        wire.as_ref().err().into_iter().for_each(|why| vmm::unwatched(why, rows));
    });
    wire.ok()
}
