//! gVisor's remote trace sink. Each sandbox dials once, and is a session of its own.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use porthole_abi::wire::ClockPair;
use porthole_guest::{Listener, peer_of, program_of_process};
use porthole_ingest::gvisor::{self, PACKET_LIMIT, Trace};
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Witness, now_ns};
use procfs::process::Process;
use socket2::{Socket, Type};

use super::Attachment;
use super::news::STEP;
use super::session::{Outside, Scene};
use crate::Error;
use crate::helm::Lever;
use crate::intake::Fault;
use crate::recorder::Ending;

const SANDBOXES_AT_ONCE: usize = 256;
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const BATCH_BYTES: usize = 128 << 10;
const BATCH_AGE: Duration = Duration::from_millis(40);
/// They wait while the session opens. Past this, gVisor waits, and then drops and counts.
const BATCHES_WAITING: usize = 64;
const SILENCE_NOTED: Duration = Duration::from_secs(10);

enum Traced {
    Events(Vec<u8>),
    Unreadable(gvisor::Error),
    /// The trace has closed before the sandbox's first process ended.
    CutShort,
}

impl Attachment<'_> {
    pub fn follow_sandboxes(&self, path: &Path) -> Result<(), Error> {
        let listener = Listener::at(path, Type::SEQPACKET, None)?;
        listener.socket.set_read_timeout(Some(STEP))?;
        self.options.store.writer()?.close()?;
        (self.ready)(&format!(
            "listening on {} for gVisor's trace; each sandbox is a session",
            path.display()
        ));
        let (mut silence_at, mut is_nameless) = (Some(Instant::now() + SILENCE_NOTED), false);
        std::thread::scope(|scope| {
            let (mut sandboxes, mut outcome) = (Vec::new(), Ok(()));
            while !self.is_asked_to_end() {
                let ended = sandboxes
                    .extract_if(.., |it: &mut std::thread::ScopedJoinHandle<Result<(), Error>>| {
                        it.is_finished()
                    });
                for error in ended.filter_map(|it| it.join().expect("it does not panic").err()) {
                    (self.note)(&format!("a sandbox is not recorded: {error}"));
                    outcome = Err(error);
                }
                match listener.socket.accept() {
                    Ok(_) if sandboxes.len() == SANDBOXES_AT_ONCE => (self.note)(&format!(
                        "a sandbox is not recorded: {SANDBOXES_AT_ONCE} are already"
                    )),
                    Ok((socket, _)) => {
                        silence_at = None;
                        sandboxes.push(scope.spawn(move || self.follow_sandbox(&socket, path)));
                    }
                    Err(_) if silence_at.take_if(|at| Instant::now() > *at).is_some() => {
                        (self.note)(&format!(
                            "{} is silent: no sandbox has dialled; runsc needs --pod-init-config, with the gvisor.json of `porthole sensor export --gvisor {0}`",
                            path.display()
                        ));
                    }
                    Err(_)
                        if listener.has_lost_its_name()
                            && !std::mem::replace(&mut is_nameless, true) =>
                    {
                        (self.note)(&format!(
                            "the socket {} has been removed, so no new sandbox can dial",
                            path.display()
                        ));
                    }
                    Err(_) => {}
                }
            }
            sandboxes
                .into_iter()
                .map(|it| it.join().expect("it does not panic"))
                .fold(outcome, Result::and)
        })
    }

    fn follow_sandbox(&self, mut socket: &Socket, path: &Path) -> Result<(), Error> {
        socket.set_read_timeout(Some(GREETING_PATIENCE))?;
        let mut packet = vec![0; PACKET_LIMIT];
        let greeted = match socket.read(&mut packet) {
            Ok(0) => return Ok(()),
            Ok(length) => gvisor::handshake(&packet[..length])
                .map_err(|why| format!("was turned away: {why}")),
            Err(_) => Err(format!("was silent for {} seconds", GREETING_PATIENCE.as_secs())),
        };
        let Ok(answer) =
            greeted.inspect_err(|why| (self.note)(&format!("a peer on {} {why}", path.display())))
        else {
            return Ok(());
        };
        // It may exit once it has its answer.
        let runtime = peer_of(socket).and_then(program_of_process);
        let container = peer_of(socket)
            .filter(|_| runtime.is_some())
            .and_then(|pid| Process::new(pid as i32).ok()?.cmdline().ok()?.pop());
        if socket.send(&answer).is_err() {
            return Ok(());
        }
        let (sender, traced) = sync_channel(BATCHES_WAITING);
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || translate(socket, packet, &sender));
            let lever = Some(Lever::Nothing(
                "gVisor's trace takes no orders; use `runsc pause` or `runsc kill`",
            ));
            let outcome =
                self.session(Outside { lever, container, ..Outside::default() }, |scene| {
                    scene.runtime = runtime;
                    self.hear_trace(scene, socket, traced)
                });
            let _ = socket.shutdown(std::net::Shutdown::Both);
            outcome
        });
        outcome.map(self.report)
    }

    fn hear_trace(
        &self,
        scene: &mut Scene,
        socket: &Socket,
        traced: Receiver<Traced>,
    ) -> Result<Ending, Fault> {
        let runtime = scene.runtime.as_deref().unwrap_or("runsc (version unknown)");
        let (kernel, reason) =
            (runtime.replacen("runsc", "gVisor", 1), Some("gVisor's trace points"));
        let start = Lifecycle {
            event: "sensor_start",
            kernel: Some(&kernel),
            runtime: Some(runtime),
            reason,
            ..Lifecycle::default()
        };
        scene.intake.add(Witness::Guest, start)?;
        scene.standing.started.get_or_init(Instant::now);
        for news in traced {
            scene.look_around()?;
            if self.is_asked_to_end() {
                // What it has sent is still read.
                let _ = socket.shutdown(std::net::Shutdown::Read);
            }
            let (now, number) = (now_ns(), scene.intake.ingest.next_batch());
            match news {
                Traced::Events(events) => scene.intake.batch(
                    number,
                    now as u64,
                    ClockPair { host: now, sensor: now as u64 },
                    &events,
                )?,
                Traced::CutShort if self.is_asked_to_end() => {}
                Traced::CutShort => scene.gap("lost", "gvisor", "the trace closed before the sandbox's first process ended, so its last messages may have been dropped")?,
                Traced::Unreadable(why) => scene.gap(
                    "lost",
                    "sensor",
                    &format!("messages of gVisor's could not be read, the first of them as {why}"),
                )?,
            }
        }
        Ok(Ending::Left)
    }
}

/// Sends a batch at least every step, until the socket closes or nobody listens.
fn translate(mut socket: &Socket, mut packet: Vec<u8>, sender: &SyncSender<Traced>) -> Option<()> {
    let (mut trace, mut batch, mut last_sent, mut has_failed) =
        (Trace::default(), Vec::new(), Instant::now(), false);
    let mut is_idle = None;
    loop {
        if is_idle.replace(batch.is_empty()) != Some(batch.is_empty()) {
            socket.set_read_timeout(Some(if batch.is_empty() { STEP } else { BATCH_AGE })).ok()?;
        }
        let (read, now) = (socket.read(&mut packet), now_ns() as u64);
        match read.map_err(|why| why.kind()) {
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => trace.tick(now, &mut batch),
            Ok(0) | Err(_) => {
                if !trace.has_seen_the_end() {
                    sender.send(Traced::CutShort).ok()?;
                }
                trace.finish(now, &mut batch);
                return sender.send(Traced::Events(batch)).ok();
            }
            Ok(length) => match trace.read(&packet[..length], now, &mut batch) {
                Err(why) if !std::mem::replace(&mut has_failed, true) => {
                    sender.send(Traced::Unreadable(why)).ok()?
                }
                _ => {}
            },
        }
        if batch.len() >= BATCH_BYTES || last_sent.elapsed() >= BATCH_AGE {
            last_sent = Instant::now();
            sender.send(Traced::Events(std::mem::take(&mut batch))).ok()?;
        }
    }
}
