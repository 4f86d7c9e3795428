//! A stream's pages. While it catches up, the next are read as the last are sent.

use std::collections::VecDeque;

use porthole_feed::Subscription;
use prost::Message;
use prost::bytes::Bytes;

use crate::event::Event;
use crate::{Failure, Parcel, Sink};

const WORTH_A_THREAD: usize = 256 << 10;

pub enum Entry<T> {
    Made(Parcel<T>),
    /// For the sink to take.
    Unmade(Event),
}

pub struct Page<T> {
    pub entries: Vec<Entry<T>>,
    pub bytes: usize,
    pub skipped: Vec<String>,
    /// With the first commit after it.
    pub cursor: (String, i64),
}

pub struct Reader<T> {
    subscription: Subscription,
    make: fn(&Event) -> Option<Parcel<T>>,
    ahead: VecDeque<Page<T>>,
}

impl<T: Send> Reader<T> {
    pub fn new<S: Sink<Item = T>>(subscription: Subscription) -> Self {
        Self { subscription, make: S::make, ahead: VecDeque::new() }
    }

    fn read(&mut self) -> Result<Option<Page<T>>, Failure> {
        let Some(page) = self.subscription.next_page().map_err(Failure::later)? else {
            return Ok(None);
        };
        let bytes = page.events.iter().map(|it| it.len()).sum();
        let make = self.make;
        let entry = |bytes: &Bytes| {
            let event = Event::decode(&bytes[..]).expect("the feed has just written it");
            make(&event).map_or(Entry::Unmade(event), Entry::Made)
        };
        let entries = |events: &[Bytes]| Vec::from_iter(events.iter().map(entry));
        // Making costs more than reading and sending together.
        let entries = match page.events.split_at(page.events.len() / 2) {
            (first, rest) if bytes > WORTH_A_THREAD => std::thread::scope(|scope| {
                let rest = scope.spawn(|| entries(rest));
                let first = entries(first);
                first.into_iter().chain(rest.join().expect("it does not panic")).collect()
            }),
            _ => entries(&page.events),
        };
        Ok(Some(Page {
            entries,
            bytes,
            skipped: page.skipped,
            cursor: (page.cursor, self.subscription.next_commit()),
        }))
    }

    pub fn next(&mut self) -> Result<Option<Page<T>>, Failure> {
        self.ahead.pop_front().map_or_else(|| self.read(), |it| Ok(Some(it)))
    }

    /// Reads on during `work`, until it holds so many bytes. A failure to read comes again in its turn.
    pub fn read_during<U>(&mut self, bytes: usize, work: impl FnOnce() -> U) -> U {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while self.ahead.iter().map(|it| it.bytes).sum::<usize>() < bytes
                    && let Ok(Some(page)) = self.read()
                {
                    self.ahead.push_back(page);
                }
            });
            work()
        })
    }
}
