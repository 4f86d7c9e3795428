//! One reader's way through the store. It holds nothing of the store between pages, so it can be as slow as it likes.

use std::collections::BTreeSet;
use std::sync::Arc;

use porthole_store::{Front, Positions, Tail, View};

use crate::api::SubscribeRequest;
use crate::api::subscribe_request::Start;
use crate::cursor::Cursor;
use crate::event::Form;
use crate::filter::Filter;
use crate::window::{Sessions, Window};
use crate::{Error, Page, known, nanoseconds};

const WINDOW_BYTES: usize = if cfg!(test) { 16 << 10 } else { 64 << 20 };

pub struct Subscription {
    tail: Arc<Tail>,
    filter: Filter,
    form: Form,
    sessions: Sessions,
    cursor: Cursor,
    /// The last commit to give.
    end: i64,
    /// With its last commit.
    window: Option<(Window, i64)>,
    /// How many commits the next window may have.
    span: i64,
    /// If it may skip what has expired: the tables in which it has, since its last page.
    skipped: Option<BTreeSet<String>>,
}

impl Subscription {
    pub fn open(tail: Arc<Tail>, request: &SubscribeRequest, allowed: View) -> Result<Self, Error> {
        tail.catch_up()?;
        let (filter, front) = (Filter::new(request, allowed)?, tail.front()?);
        let cursor = match (request.cursor.trim(), request.start) {
            ("", None | Some(Start::FromNow(false))) => Cursor::after_commit(0, &front),
            ("", Some(Start::FromNow(true))) => Cursor::after_commit(front.position, &front),
            ("", Some(Start::Since(time))) => {
                let first = tail.first_since(nanoseconds(time))?;
                Cursor::after_commit(
                    first.map_or(front.position, |it| front.position.min(it.0 - 1)),
                    &front,
                )
            }
            (text, _) => Cursor::parse(text, &front)?,
        };
        let mut subscription = Self {
            form: Form::new(known("format", request.format)?, request.uncut, &front),
            end: if request.follow { i64::MAX } else { front.position },
            tail,
            filter,
            sessions: Sessions::default(),
            cursor,
            window: None,
            span: 1024,
            skipped: request.skip_expired.then(BTreeSet::new),
        };
        subscription.check_retention(&front).map(|()| subscription)
    }

    fn check_retention(&mut self, front: &Front) -> Result<(), Error> {
        if self.cursor.next_commit() <= self.tail.offloaded_through()? {
            return Err(Error::Request(
                "some of these events are now only in the fleet's bucket; read the feed with --remote or at the front door, or from a later time".into(),
            ));
        }
        for table in self.cursor.overtaken_in(front, &self.filter) {
            self.skipped
                .as_mut()
                .ok_or_else(|| Error::Expired(table.clone()))?
                .insert(table.clone());
        }
        self.cursor.seen = front.position;
        Ok(())
    }

    /// Where it stands, with no event. It is a subscriber's first.
    pub fn empty_page(&mut self) -> Page {
        let skipped = self.skipped.iter_mut().flat_map(std::mem::take).collect();
        Page { cursor: self.cursor.text(), events: Vec::new(), skipped }
    }

    /// The first commit that it has yet to give.
    pub fn next_commit(&self) -> i64 {
        self.cursor.next_commit()
    }

    /// `None` when it has given all that there is so far. A page may have no event, and only move the cursor.
    pub fn next_page(&mut self) -> Result<Option<Page>, Error> {
        if self.window.is_none() {
            self.window = match self.read() {
                // A fleet's file may have been replaced since the last look.
                Err(Error::Store(porthole_store::Error::Damaged { .. })) => {
                    self.tail.catch_up().map(|()| self.read())??
                }
                Err(Error::Store(away)) if away.is_outage() && self.end == i64::MAX => None,
                window => window?,
            };
        }
        let Some((window, last)) = &mut self.window else { return Ok(None) };
        let (events, stopped_at) = window.take_page(&self.form);
        self.cursor.after = stopped_at.unwrap_or((*last, i64::MAX));
        self.window.take_if(|_| stopped_at.is_none());
        Ok(Some(Page { events, ..self.empty_page() }))
    }

    fn read(&mut self) -> Result<Option<(Window, i64)>, Error> {
        let front = self.tail.front()?;
        // A fleet has no name until its first host joins.
        if self.cursor.next_commit() == 1 && self.cursor.after.1 == i64::MAX {
            self.cursor.rename(&front);
            self.form.rename(&front);
        }
        let (first, end) = (self.cursor.next_commit(), self.end.min(front.position));
        if first > end {
            return Ok(None);
        }
        loop {
            let last = end.min(first + self.span - 1);
            let Some((rows, bytes)) =
                self.tail.rows(Positions { first, last }, &self.filter.tables, WINDOW_BYTES)?
            else {
                self.span = ((last - first + 1) / 3).max(1);
                continue;
            };
            if last < end && bytes < WINDOW_BYTES / 3 {
                self.span *= if bytes < WINDOW_BYTES / 32 { 8 } else { 2 };
            }
            let window = Window::new(
                &self.tail,
                rows,
                &self.filter,
                &mut self.sessions,
                self.cursor.after,
                last,
            )?;
            // After the rows are read, so that none can have gone unnoticed.
            self.check_retention(&self.tail.front()?)?;
            return Ok(Some((window, last)));
        }
    }
}
