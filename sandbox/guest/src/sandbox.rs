//! A running sensor, and the processes that it takes. None of them outlives this one.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;

use crate::error::Doing;
use crate::{Error, Progress, Result};

const TAIL_BYTES: usize = 64 << 10;
const TAIL_LINES: usize = 6;

type WindDown = Box<dyn FnOnce(&mut Child)>;

pub struct Sandbox {
    pub wire: UnixStream,
    /// What runs the workload's kernel, with its version.
    pub runtime: String,
    /// The one that holds the other end of the wire comes last.
    pub(crate) processes: Vec<(&'static str, Child)>,
    pub(crate) messages: Option<JoinHandle<Vec<u8>>>,
    /// What to do in place of killing the last process.
    pub(crate) wind_down: Option<WindDown>,
}

impl Sandbox {
    /// Also gives the other end of the wire, and where its processes should write their messages.
    pub(crate) fn new(runtime: String) -> Result<(Self, OwnedFd, OwnedFd)> {
        let pair = || UnixStream::pair().doing("make a socket");
        let ((wire, far_end), (messages, sink)) = (pair()?, pair()?);
        let messages = Some(std::thread::spawn(move || keep_tail(messages)));
        Ok((
            Self { wire, runtime, processes: Vec::new(), messages, wind_down: None },
            far_end.into(),
            sink.into(),
        ))
    }

    /// The kernel kills it when the calling thread ends.
    pub(crate) fn spawn_bound(&mut self, name: &'static str, command: Command) -> Result<()> {
        let child = porthole_confine::spawn_bound(command).doing(format!("start {name}"))?;
        self.processes.push((name, child));
        Ok(())
    }

    /// Each one's name and `pid`. For a guest: a file server for each share of its plan, and then QEMU.
    pub fn processes(&self) -> Vec<(&'static str, u32)> {
        self.processes.iter().map(|(name, child)| (*name, child.id())).collect()
    }

    /// Waits for the sensor's first byte, and leaves it unread.
    pub(crate) fn await_sensor(
        mut self,
        patience: Duration,
        progress: &dyn Progress,
    ) -> Result<Self> {
        const STEP_MS: u8 = 100;
        // Counted in steps, so that time spent stopped or suspended does not count.
        for _ in 0..patience.as_millis() / u128::from(STEP_MS) {
            if progress.cancelled() {
                return Err(Error::Cancelled);
            }
            let mut wire = [PollFd::new(self.wire.as_fd(), PollFlags::POLLIN)];
            if poll(&mut wire, STEP_MS) == Ok(1) {
                if wire[0].revents() == Some(PollFlags::POLLIN) {
                    return Ok(self);
                }
                return Err(Error::NeverStarted(format!(
                    "the sandbox did not start: {}",
                    self.cause_of_death()
                )));
            }
        }
        let said = last_words(&self.stop());
        Err(Error::NeverStarted(format!("the guest did not boot in {patience:?}{said}")))
    }

    /// Why the wire has closed. It ends whatever still runs.
    pub fn cause_of_death(&mut self) -> String {
        let deadline = Instant::now() + Duration::from_secs(2);
        while Instant::now() < deadline
            && self.processes.last_mut().is_some_and(|last| matches!(last.1.try_wait(), Ok(None)))
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        let last = self.ended().last();
        let messages = self.stop();
        match (
            messages.lines().find_map(|line| line.split_once("Kernel panic - not syncing: ")),
            last,
        ) {
            (Some((_, reason)), _) => {
                let by_init = messages.lines().find(|line| line.starts_with("Error: "));
                let is_clue = |line: &&str| {
                    ["BUG: ", " [#1] ", "] RIP: 0010:"].iter().any(|it| line.contains(it))
                };
                let clues: Vec<&str> = messages.lines().filter(is_clue).take(TAIL_LINES).collect();
                format!(
                    "the guest's kernel panicked: {}{}",
                    by_init.map_or(reason.trim(), |line| line[7..].trim()),
                    last_words(&clues.join("\n"))
                )
            }
            (None, Some((_, status))) if status.success() => {
                format!("the guest shut down or reset{}", last_words(&messages))
            }
            (None, Some((name, status))) => {
                format!("{}{}", describe(name, status), last_words(&messages))
            }
            (None, None) => format!("the sensor hung up{}", last_words(&messages)),
        }
    }

    /// A process besides the sensor's that has ended. The guest would wait for it for ever.
    pub fn broken_part(&mut self) -> Option<String> {
        let ended: Vec<_> = self.ended().collect();
        let is_last = |name: &str| self.processes.last().is_some_and(|last| last.0 == name);
        ended
            .iter()
            .find(|(name, status)| !is_last(name) && !status.success())
            .map(|(name, status)| describe(name, *status))
    }

    fn ended(&mut self) -> impl Iterator<Item = (&'static str, ExitStatus)> {
        self.processes.iter_mut().filter_map(|(name, child)| Some((*name, child.try_wait().ok()??)))
    }

    /// Ends every process, and gives the end of what they wrote.
    fn stop(&mut self) -> String {
        let _ = self.wire.shutdown(std::net::Shutdown::Both);
        if let (Some(wind_down), Some((_, last))) =
            (self.wind_down.take(), self.processes.last_mut())
        {
            wind_down(last);
        }
        for (_, child) in self.processes.iter_mut().rev() {
            let _ = child.kill();
        }
        for (_, mut child) in self.processes.drain(..) {
            let _ = child.wait();
        }
        let messages =
            self.messages.take().and_then(|thread| thread.join().ok()).unwrap_or_default();
        String::from_utf8_lossy(&messages).into_owned()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // If starting failed, this process still holds the other end, and the thread would not end.
        self.messages = None;
        self.stop();
    }
}

fn describe(name: &str, status: ExitStatus) -> String {
    match status.signal().map(Signal::try_from) {
        Some(Ok(signal)) => format!("{name} was killed by {signal}"),
        _ => format!("{name} ended with {status}"),
    }
}

fn last_words(messages: &str) -> String {
    let lines: Vec<&str> =
        messages.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..]
        .iter()
        .map(|line| format!("\n  {line:.300}"))
        .collect()
}

fn keep_tail(mut source: UnixStream) -> Vec<u8> {
    let (mut tail, mut buffer) = (VecDeque::new(), [0; 4096]);
    while let Ok(length @ 1..) = source.read(&mut buffer) {
        tail.extend(&buffer[..length]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    tail.into()
}

/// A file in memory, which leaves nothing behind however this process ends.
pub(crate) fn memory_file(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(bytes).map(|()| file)
}
