//! Reads the wire, and gives up when waiting for it has become pointless.

use std::io::{self, ErrorKind, Read};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use porthole_guest::Sandbox;
use porthole_schema::Origin;
use porthole_schema::tables::Gap;

use crate::helm::Standing;
use crate::journal::Journal;
use crate::signals::Interrupts;

const STEP: Duration = Duration::from_millis(250);
/// A sensor speaks every second.
const SILENCE_NOTED: Duration = Duration::from_secs(15);
const SILENCE_LIMIT: Duration = Duration::from_secs(300);
const SILENCE_LIMIT_AFTER_SIGNAL: Duration = Duration::from_secs(10);

pub struct Watchdog<'a> {
    sandbox: &'a mut Sandbox,
    interrupts: &'a Interrupts,
    standing: &'a Standing,
    /// Where a silence is noted, if the workload could be its cause.
    journal: Option<&'a Journal>,
    /// Called at each step.
    meanwhile: &'a dyn Fn() -> io::Result<()>,
    last_check: Instant,
}

impl<'a> Watchdog<'a> {
    pub fn new(
        sandbox: &'a mut Sandbox,
        interrupts: &'a Interrupts,
        standing: &'a Standing,
        journal: Option<&'a Journal>,
        meanwhile: &'a dyn Fn() -> io::Result<()>,
    ) -> io::Result<Self> {
        sandbox.wire.set_read_timeout(Some(STEP))?;
        Ok(Self { sandbox, interrupts, standing, journal, meanwhile, last_check: Instant::now() })
    }
}

impl Read for Watchdog<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Added up in steps, so that time spent stopped or suspended does not count.
        let mut silence = Duration::ZERO;
        loop {
            self.standing.fatal.get().map_or(Ok(()), |why| Err(io::Error::other(why.clone())))?;
            if self.last_check.elapsed() >= STEP {
                self.last_check = Instant::now();
                (self.meanwhile)()?;
                self.sandbox.broken_part().map_or(Ok(()), |cause| Err(io::Error::other(cause)))?;
            }
            let (asked, started) =
                (self.interrupts.asked().is_some(), self.interrupts.is_forwarding());
            if asked && !started {
                return Err(io::Error::other(porthole_guest::Error::Cancelled));
            }
            if silence >= if asked { SILENCE_LIMIT_AFTER_SIGNAL } else { SILENCE_LIMIT } {
                return Err(io::Error::other(format!(
                    "the sensor did not answer for {} seconds",
                    silence.as_secs()
                )));
            }
            match self.sandbox.wire.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if asked || !self.standing.is_frozen.load(SeqCst) {
                        silence += STEP;
                        self.journal
                            .filter(|_| started && silence == SILENCE_NOTED)
                            .into_iter()
                            .for_each(note_silence);
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => {
                    if asked {
                        self.interrupts.answered();
                    }
                    return result;
                }
            }
        }
    }
}

fn note_silence(journal: &Journal) {
    let reason = &format!("the sensor has said nothing for {} seconds", SILENCE_NOTED.as_secs());
    let gap = Gap { kind: "unwatched", reason, source: "sensor", ..Gap::default() };
    journal.add_at_once(|rows| rows.push(Origin::host_now(), gap));
}
