//! Acts on what the host sends during a session. It never waits for anything but the host.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, OnceLock};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use porthole_abi::wire::{ClockPair, FrameReader, ToSensor};

use crate::freezer::{Freezer, Holder};
use crate::streams::Window;
use crate::{monotonic_ns, workload};

/// What the host's messages act on.
#[derive(Default)]
pub struct Controls {
    pub clock: Mutex<ClockPair>,
    /// By `Stream`.
    pub windows: [Window; 3],
    pub terminal: OnceLock<File>,
    /// While the command runs.
    pub command: Mutex<Option<Pid>>,
    pub disk_full: AtomicBool,
    pub freezer: OnceLock<Freezer>,
    orders: Mutex<Orders>,
}

/// They can come before there is a command to act on, and a freeze then would stop its start.
#[derive(Default)]
struct Orders {
    has_started: bool,
    is_frozen: bool,
    is_killed: bool,
}

impl Controls {
    pub fn set_clock(&self, host: i64) {
        *self.clock.lock().expect("no holder panics") = ClockPair { host, sensor: monotonic_ns() };
    }

    /// Returns when the host has gone.
    pub fn obey(
        &self,
        mut host: FrameReader<File>,
        input: Sender<Vec<u8>>,
        kill: impl Fn(),
        detach: impl Fn(),
    ) {
        let mut input = Some(input);
        while let Ok(message) = host.receive() {
            match message {
                ToSensor::Launch(_)
                | ToSensor::Watch(_)
                | ToSensor::Follow(_)
                | ToSensor::Welcome(_)
                | ToSensor::Receipt(_) => {}
                ToSensor::Detach => detach(),
                ToSensor::Freeze(holds) => self.order(|it| it.is_frozen = holds, &kill),
                ToSensor::Kill => self.order(|it| it.is_killed = true, &kill),
                ToSensor::Clock(now) => self.set_clock(now),
                ToSensor::Input(bytes) => {
                    drop(input.as_ref().map(|input| input.send(bytes.0.to_vec())))
                }
                ToSensor::InputEnded => input = None,
                ToSensor::OutputConsumed(stream, bytes) => {
                    self.windows[stream as usize].widen(bytes as usize)
                }
                ToSensor::OutputClosed(stream) => self.windows[stream as usize].close(),
                ToSensor::Resize(size) => {
                    drop(self.terminal.get().map(|it| workload::resize(it, size)))
                }
                ToSensor::Signal(number) => self.signal(number),
                ToSensor::DiskFull(full) => self.disk_full.store(full, Ordering::Relaxed),
            }
        }
    }

    /// Call it once the command has started.
    pub fn catch_up(&self, kill: impl Fn()) {
        self.order(|orders| orders.has_started = true, kill);
    }

    fn order(&self, change: impl FnOnce(&mut Orders), kill: impl Fn()) {
        let mut orders = self.orders.lock().expect("no holder panics");
        change(&mut orders);
        if let Some(freezer) = self.freezer.get().filter(|_| orders.has_started) {
            let _ = freezer.hold(Holder::Host, orders.is_frozen);
        }
        if orders.is_killed {
            kill();
        }
    }

    fn signal(&self, number: i32) {
        let command = self.command.lock().expect("no holder panics");
        if let (Some(command), Ok(signal)) = (*command, Signal::try_from(number)) {
            // A terminal sends these to the whole foreground job.
            let to_group = matches!(signal, Signal::SIGINT | Signal::SIGQUIT | Signal::SIGHUP);
            let _ = if to_group { killpg(command, signal) } else { kill(command, signal) };
        }
    }
}
