//! Whether a caller is the session's sensor, a new one, or the same one from a snapshot.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use porthole_abi::wire::{FrameWriter, Hello, ToSensor, Welcome};
use porthole_guest::{Call, program_of_process};
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Witness, text};

use super::{Link, SILENCE_DOUBTED, Sensor};
use crate::intake::{Fault, MESSAGE_LIMIT};
use crate::receipts::Token;
use crate::recorder::Ending;

pub struct Newcomer {
    hello: Hello,
    parent: Option<Token>,
    next: u64,
}

impl Link<'_, '_, '_, '_> {
    pub(super) fn answer(&mut self, mut call: Box<Call>) -> Result<Option<Ending>, Fault> {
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
            Some(sensor) if token.is_some() && (sensor.life == hello.life || !is_ours) => {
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

    pub(super) fn admit(
        &mut self,
        Newcomer { hello, parent, next }: Newcomer,
    ) -> Result<(), Fault> {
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
}
