//! What the sensor says, from its first byte to its last word.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;

use porthole_abi::wire::{self, Events, FrameReader, GapKind, Limit, Stream, ToHost, What};
use porthole_guest::Sandbox;
use porthole_ingest::Ingest;
use porthole_schema::tables::{Gap, Lifecycle};
use porthole_schema::{Origin, Row, Rows, Witness, now_ns, text};

use crate::helm::Standing;
use crate::input::{Feed, Input};
use crate::journal::Journal;
use crate::outbox::Outbox;
use crate::output::Output;
use crate::signals::Interrupts;
use crate::terminal::{self, RawMode};
use crate::watchdog::Watchdog;

/// A sensor's own messages are cut to this, and only so many are kept.
const MESSAGE_LIMIT: usize = 2000;
const MESSAGES_KEPT: usize = 10;

pub enum Ending {
    Finished(ExitStatus),
    NotStarted(std::io::Error),
    /// The record stops short, for this reason.
    Broken(String),
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Wire(#[from] wire::Error),
    #[error("the sensor broke the protocol: {0}")]
    Events(#[from] porthole_ingest::Error),
    #[error("the sensor broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("the sensor failed: {0}")]
    Sensor(String),
    #[error("its rows passed their limit, which `record` in the policy's [limits] can raise")]
    Flood,
    #[error("rows could not be committed")]
    Store,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub struct Conversation<'a> {
    pub ingest: Ingest,
    pub journal: &'a Journal,
    pub outbox: &'a Outbox,
    pub interrupts: &'a Interrupts,
    /// Whether the workload's standard input is its terminal.
    pub interactive: bool,
    pub feed: Option<Feed>,
    pub is_guest: bool,
    /// How many more bytes of rows the sensor can send.
    pub room: u64,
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
    pub lost_rows: bool,
    /// Whether the wire carried something that no sensor sends, or more than it may.
    pub is_forged: bool,
}

impl Conversation<'_> {
    pub fn hold(mut self, sandbox: &mut Sandbox) -> Ending {
        let outcome = self.listen(sandbox);
        self.journal.add(|rows| Ok::<_, Fault>(self.ingest.content.finish(rows)));
        outcome.unwrap_or_else(|fault| {
            self.heard.is_forged = matches!(
                fault,
                Fault::Flood
                    | Fault::Events(_)
                    | Fault::Protocol(_)
                    | Fault::Wire(wire::Error::TooLarge(_) | wire::Error::Malformed(_))
            );
            Ending::Broken(match fault {
                Fault::Wire(wire::Error::Closed | wire::Error::CutShort) => {
                    sandbox.cause_of_death()
                }
                other => other.to_string(),
            })
        })
    }

    fn listen(&mut self, sandbox: &mut Sandbox) -> Result<Ending, Fault> {
        let runtime = sandbox.runtime.clone();
        let mut wire = FrameReader::new(Watchdog::new(
            sandbox,
            self.interrupts,
            self.standing,
            self.is_guest.then_some(self.journal),
        )?);
        wire.expect_preamble()?;
        let (mut input, mut has_probes) = (None::<Input>, false);
        loop {
            let message = wire.receive()?;
            for (ts, piece) in input.iter().flat_map(|input| input.sent.try_iter()) {
                let stream = if self.interactive {
                    porthole_schema::Stream::Tty
                } else {
                    porthole_schema::Stream::Stdin
                };
                self.ingest.content.pass(ts, stream, false, piece);
            }
            for (ts, size) in self.interrupts.take_resizes() {
                let (width, height) = (Some(size.columns.into()), Some(size.rows.into()));
                self.with_rows(|_, rows| {
                    rows.push(
                        Origin::at(ts, Witness::Host),
                        Lifecycle { event: "resize", width, height, ..Lifecycle::default() },
                    );
                    Ok(0)
                })?;
            }
            // Without probes there are no events to wait for.
            let until = if has_probes { i64::MIN } else { i64::MAX };
            self.with_rows(|ingest, rows| Ok(ingest.content.catch_up(until, rows)))?;
            if input.is_some() {
                self.standing.read_until.store(self.ingest.whole_until().max(until), SeqCst);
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
                        (Some(self.begin(kernel, probes, &runtime)?), probes.is_ok())
                }
                (ToHost::Ready { .. }, Some(_)) | (_, None) => {
                    return Err(Fault::Protocol("a message came out of turn"));
                }
                _ if self.journal.has_failed() => return Err(Fault::Store),
                (ToHost::Events { number, sent_at, clock, events }, _) => {
                    self.ingest.begin_batch(number, sent_at, clock, now_ns())?;
                    let mut oldest = None;
                    for event in Events::new(events.0) {
                        let event = event?;
                        oldest = Some(event.ts.min(oldest.unwrap_or(u64::MAX)));
                        self.heard.lost_rows |=
                            matches!(event.what, What::Gap { kind: GapKind::Lost, .. });
                        self.with_rows(|ingest, rows| Ok(ingest.add(&event, rows)?))?;
                    }
                    self.with_rows(|ingest, rows| Ok(ingest.end_batch(oldest, sent_at, rows)))?;
                }
                (ToHost::Alive, _) => {}
                (ToHost::Limited { limit, times }, _) => {
                    let reason = &match limit {
                        Limit::Memory => format!("memory: processes that were killed: {times}"),
                        Limit::Processes => format!("processes: forks that were refused: {times}"),
                    };
                    self.add(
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
                    self.ingest.content.pass(now_ns(), recorded_as, true, bytes.0.to_vec());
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

    /// `push` says how many bytes its rows take.
    fn with_rows(
        &mut self,
        push: impl FnOnce(&mut Ingest, &mut Rows) -> Result<usize, Fault>,
    ) -> Result<(), Fault> {
        let mut bytes = 0;
        self.journal
            .add(|rows| push(&mut self.ingest, rows).inspect(|added| bytes = *added))
            .ok_or(Fault::Store)??;
        self.room = self.room.checked_sub(bytes as u64).ok_or(Fault::Flood)?;
        Ok(())
    }

    fn add(&mut self, witness: Witness, row: impl Row) -> Result<(), Fault> {
        self.with_rows(|_, rows| {
            rows.push(Origin::at(now_ns(), witness), row);
            Ok(MESSAGE_LIMIT)
        })
    }

    fn begin(
        &mut self,
        kernel: &str,
        probes: Result<&str, &str>,
        runtime: &str,
    ) -> Result<Input, Fault> {
        let [kernel, words] = [kernel, probes.unwrap_or_else(|why| why)]
            .map(|claim| text::shorten(claim, MESSAGE_LIMIT));
        if probes.is_ok() {
            let (kernel, runtime, reason) = (Some(&*kernel), Some(runtime), Some(&*words));
            self.add(
                Witness::Guest,
                Lifecycle {
                    event: "sensor_start",
                    kernel,
                    runtime,
                    reason,
                    ..Lifecycle::default()
                },
            )?;
            self.ingest.pairing().into_iter().for_each(|mut it| it.reported_until = Some(0));
        } else {
            let reason = format!("only the host watches this guest, on Linux {kernel}: {words}");
            self.add(
                Witness::Host,
                Gap { kind: "unwatched", reason: &reason, source: "guest", ..Gap::default() },
            )?;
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
