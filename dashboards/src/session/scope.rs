//! The stretch of a session that its page shows. In an address, a time is seconds from the session's start.

use maud::{Markup, html};
use porthole_query::Engine;
use porthole_replay::Recorded;

use crate::visit::Visit;
use crate::widgets::chart::Stretch;
use crate::widgets::{empty, path, url};
use crate::{Problem, Result};

const SHORTEST_NS: i64 = 1_000_000;

pub struct Scope<'a> {
    pub visit: &'a Visit<'a>,
    pub session: Recorded,
    /// It has only the stretch's rows.
    pub engine: Engine,
    pub whole: Stretch,
    pub shown: Stretch,
    /// At the session's own start or end there is no bound, since a guest can date a row outside them.
    pub bounds: (Option<i64>, Option<i64>),
    /// The playhead.
    pub at: Option<i64>,
}

/// Rounded up, so that a row has happened by its own time.
pub fn offset(session: &Recorded, ts: i64) -> String {
    let micros = (ts.saturating_sub(session.started_at).max(0) as u64).div_ceil(1000);
    format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000)
}

/// A session's page, with the playhead at a time.
pub fn moment(session: &Recorded, ts: i64, tab: &str) -> String {
    url(&path(&["sessions", session.id.as_str()]), &[("tab", tab), ("at", &offset(session, ts))])
}

impl<'a> Scope<'a> {
    pub fn open(visit: &'a Visit, id: &str) -> Result<Self> {
        let session = visit.recorded(id)?;
        let start = session.started_at;
        let whole =
            Stretch { from: start, to: session.last_time().max(start.saturating_add(SHORTEST_NS)) };
        let time = |name| match visit.parsed::<f64>(name)? {
            Some(seconds) if !seconds.is_finite() => Err(Problem::Mistake(format!(
                "`{name}` in the address must be a number of seconds"
            ))),
            seconds => Ok(seconds.map(|it| {
                start.saturating_add((it * 1e9).round() as i64).clamp(whole.from, whole.to)
            })),
        };
        let from = time("from")?.unwrap_or(start).min(whole.to - SHORTEST_NS).max(start);
        let shown = Stretch {
            from,
            to: time("to")?.unwrap_or(whole.to).max(from.saturating_add(SHORTEST_NS)),
        };
        let bounds = (
            (shown.from > whole.from).then_some(shown.from),
            (shown.to < whole.to).then_some(shown.to),
        );
        Ok(Self {
            engine: session.between(bounds.0, bounds.1)?,
            at: time("at")?,
            visit,
            session,
            whole,
            shown,
            bounds,
        })
    }

    pub fn id(&self) -> &str {
        self.session.id.as_str()
    }

    pub fn is_zoomed(&self) -> bool {
        self.shown != self.whole
    }

    pub fn offset(&self, ts: i64) -> String {
        offset(&self.session, ts)
    }

    /// This page, with these fields changed.
    pub fn link(&self, changes: &[(&str, String)]) -> String {
        let fields = self.visit.request.fields.with("after", "");
        changes
            .iter()
            .fold(fields, |all, (name, value)| all.with(name, value))
            .on(&path(&["sessions", self.id()]))
    }

    pub fn zoomed(&self, Stretch { from, to }: Stretch) -> [(&'static str, String); 2] {
        let unless = |is_edge: bool, ts| if is_edge { String::new() } else { self.offset(ts) };
        [("from", unless(from <= self.whole.from, from)), ("to", unless(to >= self.whole.to, to))]
    }

    /// A link to the events of something that lasted so long, with a little room around it.
    pub fn link_around(&self, from: i64, to: Option<i64>) -> String {
        let to = to.unwrap_or(self.whole.to);
        let room = to.saturating_sub(from) / 20 + SHORTEST_NS;
        let [from, to] =
            self.zoomed(Stretch { from: from.saturating_sub(room), to: to.saturating_add(room) });
        self.link(&[from, to, ("at", String::new()), ("tab", "events".into())])
    }

    pub fn nothing(&self, what: &str) -> Markup {
        match self.is_zoomed() {
            true => empty(
                &format!("{what} in this stretch"),
                html! { a href=(self.link(&self.zoomed(self.whole))) data-swap { "Show the whole session" } "." },
            ),
            false => empty(
                &format!("{what} in this session"),
                html! { "Gaps lists whatever could not be recorded. The other tabs have the rest." },
            ),
        }
    }
}
