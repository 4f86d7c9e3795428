//! The sensors of one session, call by call.

mod calls;
mod vigil;

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use porthole_abi::wire::{self, ToHost};
use porthole_guest::{Call, Ring};
use porthole_schema::now_ns;

use super::Exchange;
use crate::attach::Attachment;
use crate::attach::news::News;
use crate::attach::session::Scene;
use crate::intake::Fault;
use crate::recorder::Ending;
use calls::Newcomer;

/// After this, a call is taken to be dead, and gives way to any other.
const SILENCE_DOUBTED: Duration = Duration::from_secs(6);
/// Different ones. A guest can cause them at will.
const TROUBLES_KEPT: usize = 16;

pub struct Link<'a, 's, 'j, 'x> {
    attachment: &'a Attachment<'a>,
    scene: &'a mut Scene<'s, 'j>,
    exchange: &'a mut Exchange<'x>,
    call: Option<Box<Call>>,
    /// A sensor that has been welcomed as new, and has yet to show that it heard.
    newcomer: Option<Newcomer>,
    sensor: Option<Sensor>,
    /// Added up in steps, so that time spent stopped or frozen does not count.
    silence: Duration,
    has_noted_silence: bool,
    leaving_since: Option<Instant>,
    troubles: HashSet<String>,
    /// During this call.
    turned_away: u32,
}

struct Sensor {
    life: u64,
    last_stamp: u64,
    has_stopped: bool,
}

impl<'a, 's, 'j, 'x> Link<'a, 's, 'j, 'x> {
    pub fn new(
        attachment: &'a Attachment,
        scene: &'a mut Scene<'s, 'j>,
        exchange: &'a mut Exchange<'x>,
    ) -> Self {
        let (call, newcomer, sensor, silence, has_noted_silence, leaving_since, troubles) =
            Default::default();
        Self {
            attachment,
            scene,
            exchange,
            call,
            newcomer,
            sensor,
            silence,
            has_noted_silence,
            leaving_since,
            troubles,
            turned_away: 0,
        }
    }

    pub fn follow(mut self) -> Result<Ending, Fault> {
        let mut next = self.exchange.waiting.take().map(|call| News::Ring(Ring::Call(call)));
        let ending = loop {
            let ending = match next {
                Some(News::Frame(_, frame)) => self.hear(frame),
                Some(News::Ring(Ring::Call(call))) => self.answer(call),
                Some(News::Ring(Ring::Trouble(why))) => {
                    self.trouble("unwatched", "guest", why).map(|()| None)
                }
                Some(News::Ring(Ring::Gone(why))) => Ok(Some(self.without_guest(&why))),
                Some(News::Signal) => Ok(None),
                None => self.wait(),
            };
            match ending
                .and_then(|it| it.map_or_else(|| self.look_around(), |it| Ok(Some(it))))
                .transpose()
            {
                Some(ending) => break ending,
                None => next = self.exchange.inbox.next(self.step()),
            }
        };
        self.hang_up();
        ending
    }

    fn trouble(
        &mut self,
        kind: &'static str,
        source: &'static str,
        why: String,
    ) -> Result<(), Fault> {
        match self.troubles.len() < TROUBLES_KEPT && self.troubles.insert(why.clone()) {
            true => self.scene.gap(kind, source, &why),
            false => Ok(()),
        }
    }

    fn hang_up(&mut self) {
        self.scene.outbox.redirect(None);
        self.exchange.inbox.forget_wire();
        (self.call, self.newcomer, self.turned_away) = (None, None, 0);
        if let Some(mut pairing) = self.scene.intake.ingest.pairing() {
            pairing.sensor_gone_at = pairing.sensor_gone_at.or(Some(pairing.running_for));
        }
    }

    fn is_owed_events(&self) -> bool {
        self.sensor.as_ref().is_some_and(|it| !it.has_stopped)
    }

    /// Whatever the guest sends, the host goes on watching.
    fn hear(&mut self, frame: Result<Vec<u8>, wire::Error>) -> Result<Option<Ending>, Fault> {
        let is_serial = matches!(self.exchange.channel, porthole_guest::Channel::Serial(_));
        match frame.map_err(Fault::from).and_then(|frame| self.take(wire::decode(&frame)?)) {
            // A serial line is hung up by a break, and stays up through a restore. The next hello tells which it was.
            Err(Fault::Wire(_) | Fault::Events(porthole_ingest::Error::OutOfOrder { .. }))
                if is_serial =>
            {
                self.hang_up()
            }
            Err(fault @ (Fault::Flood | Fault::Store)) => return Err(fault),
            Err(fault) => {
                if fault.is_forgery() {
                    self.trouble("lost", "wire", fault.to_string())?;
                }
                self.hang_up();
            }
            heard => return heard,
        }
        Ok(None)
    }

    fn take(&mut self, message: ToHost) -> Result<Option<Ending>, Fault> {
        if let Some(newcomer) = self.newcomer.take() {
            self.admit(newcomer)?;
        }
        let Some(sensor) = &mut self.sensor else { return Ok(None) };
        let intake = &mut *self.scene.intake;
        if self.leaving_since.is_none() || matches!(message, ToHost::Events { .. }) {
            (self.silence, self.has_noted_silence) = (Duration::ZERO, false);
        }
        intake.ingest.pairing().into_iter().for_each(|mut it| it.sensor_gone_at = None);
        match message {
            ToHost::Events { number, sent_at, clock, events } => {
                if number == intake.ingest.next_batch() {
                    sensor.last_stamp = sent_at;
                }
                intake.batch(number, sent_at, clock, events.0)?;
            }
            ToHost::Quiet { at, clock } => {
                intake.ingest.read_clock(at, clock, now_ns());
                intake.events(&[], Some(at), None)?;
            }
            ToHost::Living { clock, events } => {
                intake.ingest.read_clock(clock.sensor, clock, now_ns());
                intake.events(events.0, None, None)?;
            }
            ToHost::Alive => {}
            ToHost::Detached if self.leaving_since.is_some() => return Ok(Some(Ending::Left)),
            ToHost::Finished { status } if self.scene.standing.is_killed.load(SeqCst) => {
                return Ok(Some(Ending::Finished(ExitStatus::from_raw(status))));
            }
            ToHost::Stopped { is_at_shutdown } => {
                sensor.has_stopped = true;
                self.hang_up();
                match is_at_shutdown {
                    true => self.scene.gap(
                        "unwatched",
                        "guest",
                        "the guest is shutting down, and has stopped its sensor",
                    )?,
                    false => self.scene.gap(
                        "unwatched",
                        "sensor",
                        "a process in the guest has stopped the sensor",
                    )?,
                }
                self.has_noted_silence = !is_at_shutdown;
            }
            _ => return Err(Fault::Protocol("a message came out of turn")),
        }
        Ok(None)
    }
}
