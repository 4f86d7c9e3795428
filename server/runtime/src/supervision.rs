//! A sandbox from its start to its end, with everything that watches it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use porthole_gateway::Gateway;
use porthole_ingest::{Content, Ingest, Pairing};
use porthole_network::Network;
use porthole_schema::Origin;
use porthole_schema::tables::Lifecycle;

use crate::control::Caller;
use crate::egress::{self, Missing};
use crate::helm::{Helm, Lever, Signal, Standing};
use crate::intake::Intake;
use crate::recorder::{Ending, Recorder, Settings};
use crate::sampler::Sampler;
use crate::versions::Versions;
use crate::vmm::{self, WatchedVmm};

pub const JUDGE: &str = "the network's judge";
/// Before compression: about 200 million ordinary rows.
const RECORD_BYTES: u64 = 64 << 30;

pub struct Supervision<'a> {
    pub settings: &'a Settings<'a>,
    pub recorder: &'a mut Recorder,
    pub standing: &'a Standing,
    pub content: Content,
    /// No row is dated before it.
    pub earliest: i64,
    pub vmm: Option<WatchedVmm>,
    pub lever: Lever,
    /// How often the host looks for a tracer, and for flows that are overdue.
    pub pace: Duration,
    pub network: Option<&'a mut Network>,
    pub gateway: Option<Gateway>,
    pub versions: Option<&'a mut Versions>,
}

/// How a conversation with a sensor ended.
pub struct Parting<S> {
    pub ending: Ending,
    /// The guest should have reported every flow before this time.
    pub reported_until: i64,
    /// It is dropped once its processes have had their last sample.
    pub sandbox: S,
}

pub struct Aftermath {
    pub ending: Ending,
    pub missing: Missing,
    pub has_lost_rows: bool,
    /// They learn of the session's end when they are dropped.
    pub callers: Vec<Caller>,
}

impl From<Ending> for Aftermath {
    fn from(ending: Ending) -> Self {
        Self { ending, missing: Missing::default(), has_lost_rows: false, callers: Vec::new() }
    }
}

impl Supervision<'_> {
    /// `converse` is called once all is watched.
    pub fn run<S>(
        self,
        converse: impl FnOnce(&mut Intake, Option<&Network>) -> Parting<S>,
    ) -> Aftermath {
        let Self {
            settings,
            recorder,
            standing,
            content,
            earliest,
            vmm,
            lever,
            pace,
            mut network,
            gateway,
            versions,
        } = self;
        let Recorder { session, journal, hindsight, to_helm, orders, .. } = recorder;
        let (session, journal, orders) =
            (&*session, &*journal, orders.take().expect("it is supervised once"));
        let (pairing, has_ended) = (Arc::<Mutex<Pairing>>::default(), AtomicBool::new(false));
        let mut ingest = Ingest::new(session.clone(), earliest, content);
        ingest.pairing = network.as_ref().map(|_| pairing.clone());
        if let Some(gateway) = &gateway {
            ingest.content.hear_gateway(session.clone(), gateway.notices(), pairing.clone());
        }
        let room = settings.policy.limits.record.unwrap_or(RECORD_BYTES);
        let mut intake = Intake { ingest, journal, room, has_lost_rows: false, life: None };
        let disagreements = |ran_for, ended_at| {
            let mut count = 0;
            journal.add_at_once(|rows| {
                let mut pairing = pairing.lock().expect("no holder panics");
                pairing.running_for += ran_for;
                count = pairing.add_disagreements(session, ended_at, rows);
            });
            count
        };
        let reports = network.as_mut().and_then(|it| it.take_reports());
        let network = network.as_deref();
        let vmm_wire = vmm.as_ref().and_then(|it| it.enlist(journal));
        let watched = Vec::from_iter(
            vmm.as_ref()
                .map(|_| if vmm_wire.is_some() { "the VMM" } else { "what the VMM uses" })
                .into_iter()
                .chain(network.map(|it| match it.plug.is_tap {
                    _ if it.is_passive => "the network, on a tap, with no policy",
                    true => "the network, on a tap",
                    false if gateway.is_some() => "the network, under nat, with the gateway",
                    false => "the network, under nat",
                })),
        );
        if !watched.is_empty() {
            let (runtime, reason) =
                (vmm.as_ref().and_then(|it| it.runtime.as_deref()), watched.join(" and "));
            let start = Lifecycle {
                event: "sensor_start",
                runtime,
                reason: Some(&reason),
                ..Lifecycle::default()
            };
            journal.add_at_once(|rows| rows.push(Origin::host_now(), start));
        }
        let (sampler, watcher, parts) = match vmm {
            Some(it) => (
                Some(Sampler::new(&it.processes, it.sample_every)),
                it.watcher.and_then(Result::ok),
                it.parts,
            ),
            None => Default::default(),
        };
        let helm = Helm {
            session,
            lever,
            pace,
            time_limit: settings.policy.limits.time,
            standing,
            journal,
            outbox: &settings.outbox,
            note: settings.note,
        };

        std::thread::scope(|scope| {
            let reports = reports.map(|mut next| {
                let (pairing, has_ended) = (&pairing, &has_ended);
                scope.spawn(move || {
                    let missing = egress::record(|| next().ok(), session, pairing, journal);
                    if !has_ended.load(SeqCst) {
                        let _ = standing.fatal.set(format!("{JUDGE} has stopped"));
                    }
                    missing
                })
            });
            vmm_wire.map(|wire| scope.spawn(|| vmm::record(wire, parts, standing, journal)));
            let helm = scope.spawn(|| {
                let (mut sampler, mut count) = (sampler, 0);
                let callers = helm.steer(orders, |ran_for| {
                    sampler.iter_mut().for_each(|it| it.look(false, journal));
                    count += disagreements(ran_for, i64::MIN);
                });
                sampler.iter_mut().for_each(|it| it.look(true, journal));
                (callers, count)
            });

            let (running, end) = std::sync::mpsc::channel();
            scope.spawn(move || hindsight.watch(&end, journal));
            let end_versions = versions.map(|versions| {
                let end = versions.ender();
                scope.spawn(|| versions.follow(&standing.read_until, journal));
                end
            });

            let Parting { ending, reported_until, sandbox } = converse(&mut intake, network);
            intake.finish();
            drop(running);
            standing.read_until.store(i64::MAX, SeqCst);
            pairing.lock().expect("no holder panics").read_until = i64::MAX;
            let _ = to_helm.send(Signal::End);
            let (callers, mut count) = helm.join().expect("it does not panic");
            drop(sandbox);
            end_versions.into_iter().for_each(|end| end());
            has_ended.store(true, SeqCst);
            network.into_iter().for_each(Network::finish);
            let mut missing =
                reports.map(|it| it.join().expect("it does not panic")).unwrap_or_default();
            if let Some(gateway) = gateway {
                gateway.finish();
                intake.finish();
            }
            if network.is_some_and(|it| !it.plug.is_tap) {
                missing.note_unread(intake.ingest.unread_servers());
            }
            watcher.iter().for_each(vmm::Watcher::finish);
            // A guest that the host cut short had no chance to report its last flows.
            count += disagreements(
                Duration::ZERO,
                standing.fatal.get().map_or(reported_until, |_| i64::MIN),
            );
            Aftermath { ending, missing, has_lost_rows: intake.has_lost_rows || count > 0, callers }
        })
    }
}
