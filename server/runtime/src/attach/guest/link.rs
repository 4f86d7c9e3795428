//! The sensors of one session, call by call.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use porthole_abi::wire::{self, FrameWriter, Hello, ToHost, ToSensor, Welcome};
use porthole_guest::{Call, Ring, program_of_process};
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Witness, now_ns, text};

use super::{Exchange, REPORT_LAG_NS};
use crate::attach::Attachment;
use crate::attach::news::{LONG_STEP, News, STEP};
use crate::attach::session::Scene;
use crate::intake::{Fault, MESSAGE_LIMIT};
use crate::receipts::Token;
use crate::recorder::Ending;

/// A sensor speaks at least every 4 seconds.
const SILENCE_NOTED: Duration = Duration::from_secs(15);
const FIRST_SILENCE_NOTED: Duration = Duration::from_secs(10);
const REBOOT: Duration = Duration::from_secs(120);
/// After this, a call is taken to be dead, and gives way to any other.
const SILENCE_DOUBTED: Duration = Duration::from_secs(6);
const DETACH_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_DETACH: Duration = Duration::from_secs(30);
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

struct Newcomer {
    hello: Hello,
    parent: Option<Token>,
    next: u64,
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

    /// A sensor that goes closes its wire, so all is well for as long as that is open.
    fn step(&self) -> Duration {
        let is_calm = self.call.is_some() && self.silence.is_zero() && self.leaving_since.is_none();
        if is_calm && !self.scene.standing.is_killed.load(SeqCst) { LONG_STEP } else { STEP }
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

    fn without_guest(&mut self, why: &str) -> Ending {
        if self.is_owed_events() {
            // Unless the sensor went first, its last moments went with the guest.
            self.scene.reported_until = if self.silence < SILENCE_DOUBTED {
                now_ns() - SILENCE_DOUBTED.as_nanos() as i64 - REPORT_LAG_NS
            } else {
                i64::MAX
            };
            return Ending::Broken(format!("{why}, and its sensor had not stopped"));
        }
        (self.attachment.note)(why);
        Ending::Left
    }

    /// Only after a step with no news, so that all that the guest sent has been read.
    fn wait(&mut self) -> Result<Option<Ending>, Fault> {
        if self.exchange.has_vmm_exited() {
            return Ok(Some(self.without_guest("the VMM has exited")));
        }
        if self.call.is_none() && self.exchange.switchboard.has_lost_its_socket() {
            let why = format!(
                "the socket {} has been removed, so no sensor can call",
                self.exchange.channel
            );
            self.trouble("unwatched", "guest", why)?;
        }
        let is_stopped = self.scene.standing.is_frozen.load(SeqCst) && self.exchange.vmm.is_some();
        self.silence +=
            if is_stopped && self.leaving_since.is_none() { Duration::ZERO } else { self.step() };
        let limit = self
            .sensor
            .as_ref()
            .map_or(FIRST_SILENCE_NOTED, |it| if it.has_stopped { REBOOT } else { SILENCE_NOTED });
        if self.silence >= limit && !std::mem::replace(&mut self.has_noted_silence, true) {
            match &self.sensor {
                None => (self.attachment.note)(&self.exchange.channel.why_silent()),
                // A guest that is shutting down stops its sensor too.
                Some(sensor) if sensor.has_stopped && self.exchange.vmm.is_none() => {}
                Some(_) => self.note_silence()?,
            }
        }
        Ok(None)
    }

    fn note_silence(&mut self) -> Result<(), Fault> {
        let how = if self.call.is_some() {
            "has said nothing"
        } else {
            "has hung up, and has not called"
        };
        self.scene.gap(
            "unwatched",
            "sensor",
            &format!("the sensor {how} for {} seconds", self.silence.as_secs()),
        )
    }

    fn look_around(&mut self) -> Result<Option<Ending>, Fault> {
        self.scene.look_around()?;
        if !self.attachment.is_asked_to_end() {
            return Ok(None);
        }
        let since = match self.leaving_since {
            Some(since) => since,
            None => {
                if self.call.is_some() {
                    self.silence = Duration::ZERO;
                }
                self.ask_to_detach();
                *self.leaving_since.insert(Instant::now())
            }
        };
        let is_awaited = self.call.is_some() || self.is_owed_events();
        if is_awaited && self.silence < DETACH_PATIENCE && since.elapsed() < LONGEST_DETACH {
            return Ok(None);
        }
        if self.sensor.is_none() {
            self.scene.intake.gap("unwatched", "guest", &self.exchange.channel.why_silent())?;
        }
        if !self.is_owed_events() {
            return Ok(Some(Ending::Left));
        }
        if self.call.is_some() {
            self.scene.reported_until = i64::MIN;
            return Ok(Some(Ending::Broken(
                "the sensor had not sent all that it holds; the next `attach` gets the rest".into(),
            )));
        }
        if !self.has_noted_silence {
            self.note_silence()?;
        }
        Ok(Some(Ending::Broken("the sensor had gone, and what it held with it".into())))
    }

    fn ask_to_detach(&mut self) {
        if let Some(vmm) =
            self.attachment.options.vmm.filter(|_| self.scene.standing.is_frozen.load(SeqCst))
        {
            let _ = nix::sys::signal::kill(
                nix::unistd::Pid::from_raw(vmm as i32),
                nix::sys::signal::SIGCONT,
            );
        }
        if self.call.is_some() {
            self.scene.reported_until = now_ns() - REPORT_LAG_NS;
            self.scene.outbox.send(ToSensor::Detach);
        }
    }

    fn answer(&mut self, mut call: Box<Call>) -> Result<Option<Ending>, Fault> {
        let (hello, token) = (&call.hello, Token::of(&call.hello, &self.scene.keys));
        let is_ours = token.as_ref().is_some_and(|it| it.session == *self.scene.session);
        if self.call.is_some() && self.silence < SILENCE_DOUBTED && !is_ours {
            // A sensor that has just started again can overtake the end of the last one's call.
            self.turned_away += 1;
            if self.turned_away > 2 {
                self.trouble(
                    "unwatched",
                    "wire",
                    "a second sensor called while the first was speaking, and was turned away"
                        .into(),
                )?;
            }
            return Ok(None);
        }
        let next = self.scene.intake.ingest.next_batch();
        let goes_on =
            |it: &Sensor| is_ours && it.life == hello.life && hello.follows_on(next, it.last_stamp);
        let newcomer = match &self.sensor {
            Some(sensor) if goes_on(sensor) => None,
            Some(_)
                if token.is_some()
                    && (self.sensor.as_ref().is_some_and(|it| it.life == hello.life)
                        || !is_ours) =>
            {
                self.exchange.waiting = Some(call);
                self.scene.reported_until = i64::MIN;
                return Ok(Some(Ending::Broken(
                    "the guest was restored from a snapshot, and goes on as a new session".into(),
                )));
            }
            _ => {
                let store = &self.attachment.options.store;
                let parent = token
                    .filter(|_| !is_ours)
                    .map(|it| it.advanced(hello, store))
                    .transpose()
                    .map_err(std::io::Error::other)?;
                Some(Newcomer {
                    next: parent.as_ref().map_or(hello.first, |it| it.next),
                    hello: hello.clone(),
                    parent,
                })
            }
        };
        self.hang_up();
        let (reader, socket) = call.pick_up()?;
        self.scene.runtime =
            self.scene.runtime.take().or_else(|| call.peer.and_then(program_of_process));
        let next = newcomer.as_ref().map_or(next, |it| it.next);
        let token = newcomer.as_ref().map(|_| {
            Token { session: self.scene.session.clone(), seq: 0, next }.signed(&self.scene.keys)
        });
        let (recording, capture) = (self.attachment.options.recording, self.scene.capture.clone());
        let welcome = Welcome {
            next,
            token,
            all_syscalls: recording.all_syscalls,
            overflow: recording.overflow,
            capture,
        };
        let (outbox, standing) = (self.scene.outbox, self.scene.standing);
        outbox.redirect(Some(FrameWriter::new(socket)));
        outbox.send(ToSensor::Welcome(Box::new(welcome)));
        if standing.is_killed.load(SeqCst) {
            outbox.send(ToSensor::Kill);
        } else {
            outbox.send(ToSensor::Freeze(
                standing.is_frozen.load(SeqCst) && self.exchange.vmm.is_none(),
            ));
        }
        self.exchange.inbox.listen_to(reader);
        (self.call, self.newcomer, self.silence) = (Some(call), newcomer, Duration::ZERO);
        if self.leaving_since.is_some() {
            self.ask_to_detach();
        }
        Ok(None)
    }

    fn admit(&mut self, Newcomer { hello, parent, next }: Newcomer) -> Result<(), Fault> {
        if self.is_owed_events() {
            self.scene.gap(
                "unwatched",
                "sensor",
                "the sensor ended with no word, and has started again",
            )?;
            self.scene.intake.gap(
                "lost",
                "sensor",
                "what the last sensor held, and what happened before this one started",
            )?;
        }
        let (intake, runtime) = (&mut *self.scene.intake, self.scene.runtime.as_deref());
        intake.ingest.meet_sensor(next, self.sensor.is_some());
        intake.life = Some(hello.life);
        let [kernel, words] = [&hello.kernel, hello.probes.as_ref().unwrap_or_else(|why| why)]
            .map(|it| text::shorten(it, MESSAGE_LIMIT));
        if hello.probes.is_ok() {
            let start = Lifecycle {
                event: "sensor_start",
                kernel: Some(&kernel),
                runtime,
                reason: Some(&words),
                parent_session_id: parent.as_ref().map(|it| it.session.as_str()),
                parent_seq: parent.as_ref().map(|it| it.seq),
                ..Lifecycle::default()
            };
            intake.add(Witness::Guest, start)?;
            intake.ingest.pairing().into_iter().for_each(|mut it| it.reported_until = Some(0));
            let past = parent
                .as_ref()
                .map(|it| format!(", and goes on from session {}", it.session))
                .unwrap_or_default();
            (self.attachment.note)(&format!("the sensor has answered from Linux {kernel}{past}"));
        } else {
            self.scene.gap(
                "unwatched",
                "guest",
                &format!("only the host watches this guest, on Linux {kernel}: {words}"),
            )?;
        }
        if hello.token.is_some() && hello.first > 0 && parent.is_none() {
            self.scene.gap("unwatched", "guest", "the guest's past is in a session that was recorded with other keys, so no parent is named")?;
        }
        self.scene.standing.started.get_or_init(Instant::now);
        self.sensor = Some(Sensor { life: hello.life, last_stamp: 0, has_stopped: false });
        Ok(())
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
