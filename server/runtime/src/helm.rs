//! Freezes, thaws and kills a session, on a person's order or the policy's. It never waits for the
//! guest or the disk.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal::SIGCONT, Signal::SIGSTOP};
use nix::unistd::Pid;
use porthole_abi::wire::ToSensor;
use porthole_gateway::{Answer, Questions};
use porthole_rules::Judgement;
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, SessionId};

use crate::control::{Caller, Order, Reply, Response};
use crate::journal::Journal;
use crate::outbox::Outbox;

pub const TICK: Duration = Duration::from_millis(500);
/// How long the sensor gets to kill the workload and report the rest, before the guest itself is stopped.
const KILL_GRACE: Duration = Duration::from_secs(3);

pub enum Signal {
    Order(Order, Option<Caller>),
    Reply(Reply, Caller),
    End,
}

/// What the rest of a session needs to know of the helm.
#[derive(Default)]
pub struct Standing {
    /// When the command did.
    pub started: OnceLock<Instant>,
    pub is_frozen: AtomicBool,
    pub is_killed: AtomicBool,
    /// Why the sandbox must go now, whatever its sensor has yet to say.
    pub fatal: OnceLock<String>,
    /// Every event before this time has been read.
    pub read_until: AtomicI64,
    /// If it has a gateway.
    pub questions: Option<Arc<Questions>>,
}

/// What an order acts on.
#[derive(Clone, Copy)]
pub enum Lever {
    Vmm(Pid),
    /// It is trusted to do as it is told.
    Sensor,
    /// With the reason.
    Nothing(&'static str),
}

pub struct Helm<'a> {
    pub session: &'a SessionId,
    pub lever: Lever,
    /// Between ticks, unless an end is awaited.
    pub pace: Duration,
    pub time_limit: Option<Duration>,
    pub standing: &'a Standing,
    pub journal: &'a Journal,
    pub outbox: &'a Outbox,
    pub note: fn(&str),
}

/// Gives the orders that a policy asks for.
pub fn responder(policy: porthole_policy::Response, helm: Sender<Signal>) -> impl Fn(&Judgement) {
    move |judgement| {
        let Some(worst) = judgement.active().max_by_key(|finding| finding.rule().severity) else {
            return;
        };
        let steps = [(Response::Kill, policy.kill), (Response::Freeze, policy.freeze)];
        if let Some((response, _)) =
            steps.into_iter().find(|(_, least)| least.is_some_and(|it| worst.rule().severity >= it))
        {
            let reason = format!(
                "finding {} of the rule {} is {}",
                worst.id,
                worst.rule().id,
                worst.rule().severity.name()
            );
            let _ = helm
                .send(Signal::Order(Order { response, actor: None, reason: Some(reason) }, None));
        }
    }
}

impl Helm<'_> {
    /// `tick` is told how long the workload has run since its last call. Gives those who wait for the session's end.
    pub fn steer(&self, signals: Receiver<Signal>, mut tick: impl FnMut(Duration)) -> Vec<Caller> {
        let (mut last_tick, mut killed, mut waiting) = (Instant::now(), None, Vec::new());
        let mut has_refused = false;
        loop {
            let pace = if killed.is_some() || self.time_limit.is_some() { TICK } else { self.pace };
            let (order, mut caller) = match signals.recv_timeout(pace) {
                Ok(Signal::End) => return waiting,
                Ok(Signal::Order(order, caller)) => (Some(order), caller),
                Ok(Signal::Reply(Reply { question, is_allowed, actor, reason }, mut caller)) => {
                    let questions = self.standing.questions.clone().unwrap_or_default();
                    let answered = questions.answer(question, Answer { is_allowed, actor, reason });
                    caller.tell(serde_json::json!(answered.map(|it| (it.id, it.tool))));
                    (None, None)
                }
                Err(_) => {
                    let reason = |limit| {
                        format!(
                            "it reached its time limit of {}",
                            humantime::format_duration(limit)
                        )
                    };
                    let limit = self.time_limit.filter(|limit| {
                        self.standing.started.get().is_some_and(|it| it.elapsed() >= *limit)
                    });
                    (
                        limit.map(|it| Order {
                            response: Response::Kill,
                            actor: None,
                            reason: Some(reason(it)),
                        }),
                        None,
                    )
                }
            };
            if let (Some(order), Lever::Nothing(why)) = (&order, self.lever) {
                let refusal =
                    format!("the session cannot be {}: {why}", order.response.participle());
                match caller {
                    Some(mut caller) => caller.tell(refusal),
                    None if !std::mem::replace(&mut has_refused, true) => (self.note)(&refusal),
                    None => {}
                }
            } else if let Some(order) = order {
                let told = self.obey(&order);
                caller.iter_mut().for_each(|caller| caller.tell(told.is_some()));
                if order.response == Response::Kill {
                    killed = killed.or(told.map(|told| (Instant::now(), told)));
                    waiting.extend(caller);
                }
            }
            // A frozen guest is not woken to be asked.
            if let (Lever::Vmm(vmm), Some((since, told))) = (self.lever, &killed)
                && (since.elapsed() >= KILL_GRACE || self.standing.is_frozen.load(SeqCst))
                && self.standing.fatal.get().is_none()
            {
                let _ = nix::sys::signal::kill(vmm, SIGSTOP);
                let _ = self.standing.fatal.set(format!(
                    "the guest was stopped before it had reported everything: it was {told}"
                ));
            }
            // At most a tick, so that time spent suspended does not count.
            let ran = std::mem::replace(&mut last_tick, Instant::now()).elapsed().min(2 * pace);
            tick(if self.standing.is_frozen.load(SeqCst) { Duration::ZERO } else { ran });
        }
    }

    /// Says what was done, if anything.
    fn obey(&self, Order { response, actor, reason }: &Order) -> Option<String> {
        let (Standing { is_frozen, is_killed, .. }, freezes) =
            (self.standing, *response == Response::Freeze);
        match (response, self.lever) {
            _ if is_killed.load(SeqCst) => return None,
            (Response::Kill, _) => {
                is_killed.store(true, SeqCst);
                self.outbox.send(ToSensor::Kill);
            }
            _ if is_frozen.swap(freezes, SeqCst) == freezes => return None,
            (_, Lever::Vmm(vmm)) => {
                nix::sys::signal::kill(vmm, if freezes { SIGSTOP } else { SIGCONT }).ok()?
            }
            _ => self.outbox.send(ToSensor::Freeze(freezes)),
        }
        let row = Lifecycle {
            event: response.name(),
            owner: actor.as_deref(),
            reason: reason.as_deref(),
            ..Lifecycle::default()
        };
        self.journal.add_at_once(|rows| rows.push(Origin::host_now(), row));
        let because = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let told = format!(
            "{} by {}{because}",
            response.participle(),
            actor.as_deref().unwrap_or("the policy")
        );
        let id = self.session.as_str();
        let next = if freezes {
            format!("; next, `porthole thaw {id:.8}` or `porthole kill {id:.8}`")
        } else {
            String::new()
        };
        (self.note)(&format!("the session is {told}{next}"));
        Some(told)
    }
}
