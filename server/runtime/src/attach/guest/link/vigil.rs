//! What a silence means, and how a session ends.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use porthole_abi::wire::ToSensor;
use porthole_schema::now_ns;

use super::{Link, SILENCE_DOUBTED};
use crate::attach::guest::REPORT_LAG_NS;
use crate::attach::news::{LONG_STEP, STEP};
use crate::intake::Fault;
use crate::recorder::Ending;

/// A sensor speaks at least every 4 seconds.
const SILENCE_NOTED: Duration = Duration::from_secs(15);
const FIRST_SILENCE_NOTED: Duration = Duration::from_secs(10);
const REBOOT: Duration = Duration::from_secs(120);
const DETACH_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_DETACH: Duration = Duration::from_secs(30);

impl Link<'_, '_, '_, '_> {
    /// A sensor that goes closes its wire, so all is well for as long as that is open.
    pub(super) fn step(&self) -> Duration {
        let is_calm = self.call.is_some() && self.silence.is_zero() && self.leaving_since.is_none();
        if is_calm && !self.scene.standing.is_killed.load(SeqCst) { LONG_STEP } else { STEP }
    }

    pub(super) fn without_guest(&mut self, why: &str) -> Ending {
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
    pub(super) fn wait(&mut self) -> Result<Option<Ending>, Fault> {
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

    pub(super) fn look_around(&mut self) -> Result<Option<Ending>, Fault> {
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

    pub(super) fn ask_to_detach(&mut self) {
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
}
