//! What the sensor says, from its first byte to its last word.

use std::cell::RefCell;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;

use porthole_abi::wire::{self, FrameReader, Limit, Stream, ToHost};
use porthole_guest::Sandbox;
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, Witness, now_ns, text};

use crate::final_output::FinalOutput;
use crate::helm::Standing;
use crate::input::{Feed, Input};
use crate::intake::{Fault, Intake, MESSAGE_LIMIT};
use crate::outbox::Outbox;
use crate::output::Output;
use crate::recorder::Ending;
use crate::signals::Interrupts;
use crate::terminal::{self, RawMode};
use crate::watchdog::Watchdog;

/// Of a sensor's own.
const MESSAGES_KEPT: usize = 10;

pub struct Conversation<'a, 'j> {
    /// Shared with the wait for the sensor's next word.
    pub intake: &'a RefCell<&'a mut Intake<'j>>,
    pub final_output: Option<FinalOutput>,
    pub outbox: &'a Outbox,
    pub interrupts: &'a Interrupts,
    /// Whether the workload's standard input is its terminal.
    pub interactive: bool,
    pub feed: Option<Feed>,
    pub is_guest: bool,
    pub standing: &'a Standing,
    pub heard: &'a mut Heard,
}

/// What is left of a conversation for its caller to deal with.
#[derive(Default)]
pub struct Heard {
    /// By `Stream`.
    pub outputs: [Option<Output>; 3],
    pub raw_mode: Option<RawMode>,
    pub messages: Vec<String>,
}

impl Conversation<'_, '_> {
    pub fn hold(&mut self, sandbox: &mut Sandbox) -> Ending {
        let ending = self.listen(sandbox);
        if let Some(ruling) = self.final_output.take().map(FinalOutput::ruling) {
            let _ = self
                .intake
                .borrow_mut()
                .with_rows(|ingest, rows| Ok(ingest.content.add_ruling(&ruling, rows)));
        }
        match ending {
            Ok(ending) => ending,
            Err(Fault::Wire(wire::Error::Closed | wire::Error::CutShort)) => {
                Ending::Broken(sandbox.cause_of_death())
            }
            Err(fault) => fault.into(),
        }
    }

    fn listen(&mut self, sandbox: &mut Sandbox) -> Result<Ending, Fault> {
        let runtime = sandbox.runtime.clone();
        let (cell, journal) = (self.intake, self.intake.borrow().journal);
        // The host's own account does not wait for a guest that is silent.
        let meanwhile = || cell.borrow_mut().hear_gateway(i64::MIN).map_err(std::io::Error::other);
        let journal = self.is_guest.then_some(journal);
        let mut wire = FrameReader::new(Watchdog::new(
            sandbox,
            self.interrupts,
            self.standing,
            journal,
            &meanwhile,
        )?);
        wire.expect_preamble()?;
        let (mut input, mut has_probes) = (None::<Input>, false);
        loop {
            let message = wire.receive()?;
            let intake = &mut **cell.borrow_mut();
            for (ts, piece) in input.iter().flat_map(|input| input.sent.try_iter()) {
                let stream = if self.interactive {
                    porthole_schema::Stream::Tty
                } else {
                    porthole_schema::Stream::Stdin
                };
                intake.ingest.content.pass(ts, stream, false, piece);
            }
            for (ts, size) in self.interrupts.take_resizes() {
                let (width, height) = (Some(size.columns.into()), Some(size.rows.into()));
                intake.with_rows(|_, rows| {
                    rows.push(
                        Origin::at(ts, Witness::Host),
                        Lifecycle { event: "resize", width, height, ..Lifecycle::default() },
                    );
                    Ok(0)
                })?;
            }
            // Without probes there are no events to wait for.
            let until = if has_probes { i64::MIN } else { i64::MAX };
            intake.with_rows(|ingest, rows| Ok(ingest.content.catch_up(until, rows)))?;
            if !has_probes {
                intake.hear_gateway(until)?;
            }
            if input.is_some() {
                self.standing.read_until.store(intake.ingest.whole_until().max(until), SeqCst);
            }
            match (message, &input) {
                (ToHost::Failed(reason), _) => {
                    return Err(Fault::Sensor(text::shorten(reason, MESSAGE_LIMIT).into_owned()));
                }
                (ToHost::Log(message), _) if self.heard.messages.len() < MESSAGES_KEPT => {
                    self.heard.messages.push(text::shorten(message, MESSAGE_LIMIT).into_owned());
                }
                (ToHost::Log(_), _) => {}
                (ToHost::Ready { kernel, probes }, None) => {
                    (input, has_probes) =
                        (Some(self.begin(intake, kernel, probes, &runtime)?), probes.is_ok())
                }
                (
                    ToHost::Ready { .. }
                    | ToHost::Hello(_)
                    | ToHost::Living { .. }
                    | ToHost::Quiet { .. },
                    _,
                )
                | (ToHost::Detached | ToHost::Stopped { .. }, _)
                | (_, None) => {
                    return Err(Fault::Protocol("a message came out of turn"));
                }
                _ if intake.journal.has_failed() => return Err(Fault::Store),
                (ToHost::Events { number, sent_at, clock, events }, _) => {
                    intake.batch(number, sent_at, clock, events.0)?;
                }
                (ToHost::Alive, _) => {}
                (ToHost::Limited { limit, times }, _) => {
                    let reason = &match limit {
                        Limit::Memory => format!("memory: processes that were killed: {times}"),
                        Limit::Processes => format!("processes: forks that were refused: {times}"),
                    };
                    intake.add(
                        Witness::Guest,
                        Lifecycle { event: "limit", reason: Some(reason), ..Lifecycle::default() },
                    )?;
                }
                (ToHost::Output(stream, bytes), _) => {
                    if !self.heard.outputs[stream as usize]
                        .as_ref()
                        .is_some_and(|output| output.queue(bytes.0))
                    {
                        return Err(Fault::Protocol("it sent output that there was no room for"));
                    }
                    let recorded_as = match stream {
                        Stream::Stdout => porthole_schema::Stream::Stdout,
                        Stream::Stderr => porthole_schema::Stream::Stderr,
                        Stream::Terminal => porthole_schema::Stream::Tty,
                    };
                    let checked = self.final_output.as_mut().filter(|_| stream != Stream::Stderr);
                    checked.into_iter().for_each(|it| it.add(bytes.0));
                    intake.ingest.content.pass(now_ns(), recorded_as, true, bytes.0.to_vec());
                }
                (ToHost::InputConsumed(_), Some(input)) => input.piece_consumed(),
                (ToHost::NotStarted { errno }, _) => {
                    return Ok(Ending::NotStarted(std::io::Error::from_raw_os_error(errno)));
                }
                (ToHost::Finished { status }, _) => {
                    return Ok(Ending::Finished(ExitStatus::from_raw(status)));
                }
            }
        }
    }

    fn begin(
        &mut self,
        intake: &mut Intake,
        kernel: &str,
        probes: Result<&str, &str>,
        runtime: &str,
    ) -> Result<Input, Fault> {
        let [kernel, words] = [kernel, probes.unwrap_or_else(|why| why)]
            .map(|claim| text::shorten(claim, MESSAGE_LIMIT));
        if probes.is_ok() {
            let (kernel, runtime, reason) = (Some(&*kernel), Some(runtime), Some(&*words));
            intake.add(
                Witness::Guest,
                Lifecycle {
                    event: "sensor_start",
                    kernel,
                    runtime,
                    reason,
                    ..Lifecycle::default()
                },
            )?;
            intake.ingest.pairing().into_iter().for_each(|mut it| it.reported_until = Some(0));
        } else {
            let reason = format!("only the host watches this guest, on Linux {kernel}: {words}");
            intake.gap("unwatched", "guest", &reason)?;
            self.heard.messages.push(reason);
        }

        self.standing.started.get_or_init(std::time::Instant::now);
        if self.interactive && self.feed.is_none() {
            self.heard.raw_mode = Some(RawMode::enter()?);
        }
        let sinks = [
            (Stream::Stdout, Some(terminal::standard(1))),
            (Stream::Stderr, Some(terminal::standard(2))),
            (
                Stream::Terminal,
                self.feed.as_ref().map(|_| terminal::standard(1)).or_else(terminal::screen),
            ),
        ];
        self.heard.outputs =
            sinks.map(|(stream, sink)| Some(Output::start(stream, sink?, self.outbox.clone())));
        self.interrupts.forward(self.outbox);
        if self.feed.is_none() {
            // The window may have changed while the guest booted.
            self.interrupts.resize(self.outbox);
        }
        Ok(Input::start(self.outbox.clone(), self.feed.take()))
    }
}
