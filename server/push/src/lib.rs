//! Sends the feed to those that do not come for it. `docs/pushing.md` is the manual.

mod bookmark;
mod delivery;
mod event;
mod hec;
mod http;
mod otlp;
mod pump;
mod reader;
mod syslog;
mod target;
mod trust;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use porthole_feed::api::SubscribeRequest;
use porthole_store::{Store, Tail};

pub use bookmark::Bookmark;
use event::Event;
pub use otlp::{RpcStatus, SCOPE};
pub use pump::Progress;
pub use target::Target;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What one target is sent under one cursor. OTLP has one for each signal.
#[derive(Clone, PartialEq)]
pub struct Stream {
    /// Its target's, and then a dot and its signal, if it has one.
    pub name: String,
    request: SubscribeRequest,
    destination: Destination,
}

#[derive(Clone, PartialEq)]
enum Destination {
    Hec(hec::Settings),
    Syslog(syslog::Settings),
    Webhook(webhook::Settings),
    Otlp(otlp::Settings),
}

pub struct Surroundings<'a> {
    pub store: &'a Store,
    pub tail: Arc<Tail>,
    /// Its URL.
    pub console: &'a dyn Fn() -> String,
    /// As Prometheus gets them.
    pub metrics: &'a dyn Fn() -> Option<String>,
    pub note: fn(&str),
}

#[derive(Debug)]
enum Failure {
    /// It says nothing of the events, so they wait: at least so long, if the target has said.
    Later(String, Option<Duration>),
    /// One of them, or their size, is at fault: that at this place, if the target has said.
    Refused(String, Option<usize>),
}

impl Failure {
    fn later(why: impl ToString) -> Self {
        Self::Later(why.to_string(), None)
    }

    fn into_words(self) -> String {
        let (Self::Later(words, _) | Self::Refused(words, _)) = self;
        words
    }
}

/// A kind of target.
trait Sink {
    type Item: Send;
    /// Each of its items may wake somebody. So its memory is only of what has arrived, and is saved at once;
    /// and a refusal is blamed on an item only once a later one is taken, as a wrong secret gets the same answer.
    const PAGES_PEOPLE: bool = false;
    /// It does so itself with what it could not confirm.
    const RESENDS: bool = false;

    /// The most items in one request, and about the most bytes.
    fn limits(&self) -> (usize, usize);

    /// The one item of an event, if that needs nothing but the event, and so can be made ahead. `event` is JSON.
    fn make(_event: &Event) -> Option<Parcel<Self::Item>> {
        None
    }

    /// For any other event. It may make no item, or several.
    fn take(&mut self, event: &Event, items: &mut Vec<Parcel<Self::Item>>) {
        items.extend(Self::make(event));
    }

    /// It may have taken all but some, and then says how many and why.
    fn send(&mut self, items: &[Parcel<Self::Item>]) -> Result<Option<(u64, String)>, Failure>;

    /// Returns once all that was sent is safe with the target.
    fn confirm(&mut self, _is_stopped: &dyn Fn() -> bool) -> Result<(), Failure> {
        Ok(())
    }

    /// Called often while there is nothing to send.
    fn rest(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// What it must still know after a restart, kept with the cursor: rows of the store, or ids.
    fn memory(&self) -> Vec<String> {
        Vec::new()
    }

    fn recall(&mut self, _memory: &[String], _tail: &Tail) -> Result<(), Failure> {
        Ok(())
    }

    /// What a test should say besides.
    fn remark(&self) -> Option<&'static str> {
        None
    }
}

struct Parcel<T> {
    /// Names it in a message.
    id: String,
    bytes: usize,
    item: T,
}

/// Runs `$work` with `$sink` as the stream's own kind of sink.
macro_rules! with_sink {
    ($stream:expr, $console:expr, |$sink:ident| $work:expr, metrics: |$metrics:ident| $of_metrics:expr) => {
        match &$stream.destination {
            Destination::Hec(it) => {
                let $sink = hec::Hec::new(it);
                $work
            }
            Destination::Syslog(it) => {
                let $sink = syslog::Syslog::new(it, $console);
                $work
            }
            Destination::Webhook(it) => {
                let $sink = webhook::Webhook::new(it, $console);
                $work
            }
            Destination::Otlp(it) => match it.signal {
                otlp::Signal::Logs => {
                    let $sink = otlp::Logs::new(it);
                    $work
                }
                otlp::Signal::Traces => {
                    let $sink = otlp::Traces::new(it, !$stream.request.without_content);
                    $work
                }
                otlp::Signal::Metrics => {
                    let $metrics = otlp::Metrics::new(it);
                    $of_metrics
                }
            },
        }
    };
}

impl Stream {
    pub fn target(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub fn kind(&self) -> &'static str {
        match self.destination {
            Destination::Hec(_) => "hec",
            Destination::Syslog(_) => "syslog",
            Destination::Webhook(_) => "webhook",
            Destination::Otlp(_) => "otlp",
        }
    }

    /// Goes on until `progress` says otherwise, and waits out every failure. Says whether it had sent all by then.
    pub fn follow(&self, surroundings: &Surroundings, progress: &Progress) -> bool {
        let pump = pump::Pump { stream: self, surroundings, progress };
        with_sink!(self, surroundings.console, |sink| pump.run(sink), metrics: |metrics| pump.run_metrics(metrics))
    }

    /// Sends an event that is in no store, once. Either way it says what came of it.
    pub fn test(&self, console: &dyn Fn() -> String) -> Result<&'static str, String> {
        with_sink!(self, console, |sink| delivery::test(sink), metrics: |metrics| delivery::test(metrics)).map_err(Failure::into_words)
    }
}
