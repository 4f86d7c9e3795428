//! Requests that the gateway may yet refuse. They wait for its answer, so that what it kept in is not said to have left.

use std::collections::BTreeMap;

use porthole_protocols::Side;
use porthole_protocols::http::Event;

use super::sink::Actor;
use crate::notices::BLOCKED_HEADER;

/// A request with no answer after this counts as sent.
const PATIENCE_NS: i64 = 1_000_000_000;
const BYTES_LIMIT: usize = 64 << 20;
const EVENT_BYTES: usize = 256;

/// An event that can be stored, with whether its request was blocked.
pub type Decided = (Actor, Event, bool);

#[derive(Default)]
pub struct Undecided {
    requests: BTreeMap<u64, Vec<(Actor, Event)>>,
    pub bytes: usize,
}

fn bytes(event: &Event) -> usize {
    EVENT_BYTES
        + match event {
            Event::Head(_, _, head) => 2 * head.text.len(),
            Event::Body(_, _, bytes) => bytes.len(),
            _ => 0,
        }
}

impl Undecided {
    pub fn take(&mut self, actor: &Actor, event: Event) -> Vec<Decided> {
        let request = match event {
            Event::Head(number, Side::Client, _) => Some(self.requests.entry(number).or_default()),
            Event::Body(number, Side::Client, _) | Event::End(number, Side::Client, _) => {
                self.requests.get_mut(&number)
            }
            _ => None,
        };
        if let Some(request) = request {
            self.bytes += bytes(&event);
            request.push((actor.clone(), event));
            return if self.bytes > BYTES_LIMIT { self.overdue(i64::MAX) } else { Vec::new() };
        }
        let mut decided = match &event {
            Event::Head(number, _, head) => {
                self.let_go(*number, head.field(BLOCKED_HEADER).is_some())
            }
            _ => Vec::new(),
        };
        decided.push((actor.clone(), event, false));
        decided
    }

    /// All that the gateway did before `now` has been taken.
    pub fn overdue(&mut self, now: i64) -> Vec<Decided> {
        let is_overdue = |events: &[(Actor, Event)]| events[0].0.ts < now - PATIENCE_NS;
        let numbers = self.requests.iter().filter(|it| is_overdue(it.1)).map(|it| *it.0);
        Vec::from_iter(numbers).into_iter().flat_map(|it| self.let_go(it, false)).collect()
    }

    fn let_go(&mut self, number: u64, is_blocked: bool) -> Vec<Decided> {
        let events = self.requests.remove(&number).unwrap_or_default();
        self.bytes -= events.iter().map(|it| bytes(&it.1)).sum::<usize>();
        events.into_iter().map(|(actor, event)| (actor, event, is_blocked)).collect()
    }
}
