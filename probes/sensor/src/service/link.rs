//! One host after another: the hello, batches out, and receipts and orders in.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::reboot::{RebootMode, reboot};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use porthole_abi::wire::{self, Bytes, FrameWriter, Hello, Receipt, ToHost, ToSensor, Welcome};

use super::Service;
use super::backlog::Due;
use super::transport::{Line, Ways};
use crate::census;
use crate::freezer::Holder;
use crate::pump::Errand;

const KILL_PATIENCE: Duration = Duration::from_secs(2);
/// A backlog can be large, and a host slow.
const DETACH_PATIENCE: Duration = Duration::from_secs(60);

pub fn serve(service: &'static Service, mut ways: Ways) -> Result<()> {
    loop {
        let mut line = ways.await_host();
        let _ = converse(service, &mut line);
        // A freeze holds, since the workload may be what broke the line. The next host says whether it still should.
        service.controls.disk_full.store(false, Ordering::Relaxed);
        ways.take_back(line);
    }
}

fn converse(service: &'static Service, line: &mut Line) -> Result<()> {
    let host = line.begin()?;
    let (kernel, probes) = (nix::sys::utsname::uname()?, service.probes.wait().as_ref());
    host.send(&ToHost::Hello(Box::new(service.backlog.with(|held| Hello {
        kernel: kernel.release().to_string_lossy().into(),
        probes: probes.map(|it| it.description.clone()).map_err(String::clone),
        life: service.life,
        token: held.token.clone(),
        first: held.first,
        stamps: held.stamps(),
    }))))?;
    let welcome = loop {
        match line.reader.receive()? {
            ToSensor::Clock(now) => service.controls.set_clock(now),
            ToSensor::Welcome(welcome) => break welcome,
            _ => {}
        }
    };
    let Welcome { next, token, all_syscalls, overflow, capture } = *welcome;
    probes.iter().try_for_each(|probes| probes.tune(all_syscalls, &capture))?;
    service.freezer().set_overflow(overflow);
    let has_environments = capture.environments;
    service.errands.give(Errand::Retune(capture));
    let roll = service.backlog.with(|held| {
        held.connect(Some(next));
        token.map(|token| held.settle(next, token)).map(|()| held.roll.clone())
    });
    thread::scope(|scope| {
        scope.spawn(|| {
            let living = roll.map(|it| it.call(has_environments));
            let clock = *service.controls.clock.lock().expect("no holder panics");
            let mut pieces = living.iter().flat_map(|it| it.pieces());
            let _ = pieces
                .try_for_each(|it| host.send(&ToHost::Living { clock, events: Bytes(it) }))
                .and_then(|()| send_all(service, &host));
        });
        while let Ok(message) = line.reader.receive() {
            obey(service, message);
        }
        service.backlog.with(|held| held.connect(None));
        line.abandon();
    });
    Ok(())
}

fn send_all(service: &Service, host: &FrameWriter) -> Result<(), wire::Error> {
    while let Some(due) = service.backlog.next_due() {
        let clock = *service.controls.clock.lock().expect("no holder panics");
        match due {
            Due::Batch { number, made_at: sent_at, events } => {
                host.send(&ToHost::Events { number, sent_at, clock, events: Bytes(&events) })?;
            }
            Due::Quiet(at) => host.send(&ToHost::Quiet { at, clock })?,
            Due::Word(word) => host.send(&word)?,
        }
    }
    Ok(())
}

/// All but init. Returns once they have ended, so that their ends are recorded.
fn kill_all() {
    let (mut living, start) = (census::take(census::of_machine()), Instant::now());
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    while !living.is_empty() && start.elapsed() < KILL_PATIENCE {
        thread::sleep(Duration::from_millis(10));
        let is_running = |status: String| {
            census::status_field(&status, "State").is_some_and(|it| !it.starts_with('Z'))
        };
        living
            .retain(|it| it.pid != 1 && census::text_of(it.pid, "status").is_some_and(is_running));
    }
}

fn obey(service: &'static Service, message: ToSensor) {
    match message {
        ToSensor::Clock(now) => service.controls.set_clock(now),
        ToSensor::Receipt(receipt) if receipt.life == service.life => {
            let Receipt { next, token, .. } = *receipt;
            service.backlog.with(|held| held.settle(next, token));
        }
        ToSensor::DiskFull(is_full) => service.controls.disk_full.store(is_full, Ordering::Relaxed),
        ToSensor::Freeze(holds) => drop(service.freezer().hold(Holder::Host, holds)),
        ToSensor::Detach => {
            service.freezer().let_go();
            thread::spawn(|| service.say_last(ToHost::Detached, DETACH_PATIENCE));
        }
        ToSensor::Kill => {
            thread::spawn(|| {
                kill_all();
                service.stop(ToHost::Finished { status: Signal::SIGKILL as i32 });
                let _ = reboot(RebootMode::RB_POWER_OFF);
            });
        }
        _ => {}
    }
}
