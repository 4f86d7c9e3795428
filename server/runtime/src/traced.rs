//! Sessions that are known only from an agent framework's spans.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use porthole_abi::recent::Recent;
use porthole_ingest::{Content, SharedSecrets};
pub use porthole_protocols::genai::Span;
pub use porthole_protocols::parse_json;
use porthole_rules::Judge;
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, Rows, SessionId, Witness};
use porthole_store::{Milestone, Store};

use crate::committer::masked;
use crate::commons::Pen;
use crate::hook::content_of_claims;
use crate::{Commons, Error, Naming};

/// The one that has been silent longest then ends.
pub const OPEN_AT_ONCE: usize = 2000;
const TRACES_KNOWN: usize = 1 << 16;
const SPANS_KNOWN: usize = 1 << 14;

/// Some spans of one trace.
pub struct Trace {
    /// No sender's spans reach another's sessions.
    pub sender: String,
    /// The framework's own id for its session, if one of these has it.
    pub conversation: Option<String>,
    pub naming: Naming,
    pub host: Option<String>,
    pub spans: Vec<Span>,
}

struct Session {
    id: SessionId,
    secrets: SharedSecrets,
    content: Content,
    judge: Judge,
    /// A sender that got no answer sends again.
    spans: Recent<[String; 3], ()>,
    last_ts: i64,
}

/// It is empty before its first span, and after its end.
type Place = Arc<Mutex<Option<Session>>>;
/// A sender, and a conversation or a trace.
type Key = (String, String);

struct Open {
    sessions: HashMap<Key, (Place, Instant)>,
    by_trace: Recent<Key, Key>,
}

pub struct Traced {
    store: Store,
    commons: Arc<Commons>,
    /// `None` once all have ended for good.
    open: Mutex<Option<Open>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Traced {
    pub fn new(store: Store, commons: Arc<Commons>) -> Self {
        Self {
            store,
            commons,
            open: Mutex::new(Some(Open {
                sessions: HashMap::new(),
                by_trace: Recent::new(TRACES_KNOWN),
            })),
        }
    }

    fn commit(
        &self,
        session: &mut Session,
        rows: &mut Rows,
        milestone: Milestone,
    ) -> Result<(), Error> {
        for (batches, milestone) in masked(&session.secrets, rows, milestone) {
            let stamp =
                Pen::Shared(self.commons.clone()).commit(&session.id, &batches, milestone)?;
            session.judge.observe(&batches.stamped(&stamp));
        }
        Ok(())
    }

    fn add_findings(&self, session: &mut Session, rows: &mut Rows) {
        session.judge.take(|| self.commons.engine(&self.store, &session.id)).push_to(rows);
    }

    fn start(&self, trace: &Trace) -> Result<Session, Error> {
        let (id, secrets) =
            (SessionId::random()?, SharedSecrets::new(crate::keys_of(&self.store)?));
        let first_ts = trace.spans.iter().map(|it| it.start).min().unwrap_or_default();
        let (origin, mut rows) = (Origin::at(first_ts, Witness::Agent), Rows::default());
        trace.naming.start(
            origin,
            Lifecycle {
                host: trace.host.as_deref(),
                command: Some("otlp"),
                ..Lifecycle::default()
            },
            &mut rows,
        );
        rows.push(
            origin,
            Lifecycle { event: "sensor_start", runtime: Some("otlp"), ..Lifecycle::default() },
        );
        let content = content_of_claims(&id, &secrets);
        let judge = Judge::new(self.commons.rules(), id.clone());
        let mut session = Session {
            id,
            secrets,
            content,
            judge,
            spans: Recent::new(SPANS_KNOWN),
            last_ts: first_ts,
        };
        self.commit(&mut session, &mut rows, Milestone::Start).map(|()| session)
    }

    fn end(&self, place: &Place) -> Result<(), Error> {
        let Some(mut session) = lock(place).take() else { return Ok(()) };
        let mut rows = Rows::default();
        session.judge.finish();
        self.add_findings(&mut session, &mut rows);
        rows.push(
            Origin::at(session.last_ts, Witness::Agent),
            Lifecycle { event: "session_end", clean: Some(true), ..Lifecycle::default() },
        );
        self.commit(&mut session, &mut rows, Milestone::End)
    }

    /// Returns once its rows are durable.
    pub fn add(&self, mut trace: Trace) -> Result<(), Error> {
        let Some(first) = trace.spans.first() else { return Ok(()) };
        let own = (trace.sender.clone(), first.ids[0].clone());
        let mut all = lock(&self.open);
        let Open { sessions, by_trace } =
            all.as_mut().ok_or_else(|| std::io::Error::other("the server is stopping"))?;
        let named = trace
            .conversation
            .as_ref()
            .map(|it| (trace.sender.clone(), format!("conversation {it}")));
        let key = by_trace.get(&own).cloned().or(named).unwrap_or(own.clone());
        by_trace.insert(own, key.clone());
        let (place, heard_at) =
            sessions.entry(key).or_insert_with(|| (Place::default(), Instant::now()));
        *heard_at = Instant::now();
        // While it is shared, nothing takes it to be ended.
        let place = place.clone();
        drop(all);

        let mut held = lock(&place);
        let session = match held.take() {
            Some(session) => held.insert(session),
            None => held.insert(self.start(&trace)?),
        };
        // A call is asked for in one span, run in the next, and answered in a third.
        trace.spans.sort_by_key(|it| it.end);
        let mut rows = Rows::default();
        for span in &trace.spans {
            if session.spans.get(&span.ids).is_none() {
                session.spans.insert(span.ids.clone(), ());
                session.content.span(span, &mut rows);
                session.last_ts = session.last_ts.max(span.end);
            }
        }
        if rows.count() == 0 {
            return Ok(());
        }
        session.judge.switch_to(self.commons.rules());
        if let Err(error) = self.commit(session, &mut rows, Milestone::None) {
            // They will come again, and none of their words may then pass for known.
            session.spans = Recent::new(SPANS_KNOWN);
            session.content = content_of_claims(&session.id, &session.secrets);
            return Err(error);
        }
        self.add_findings(session, &mut rows);
        if rows.count() > 0 { self.commit(session, &mut rows, Milestone::None) } else { Ok(()) }
    }

    /// Ends those that have been silent for so long, and any that are too many.
    pub fn end_silent(&self, silence: Duration) -> Result<(), Error> {
        let mut all = lock(&self.open);
        let Some(Open { sessions, .. }) = all.as_mut() else { return Ok(()) };
        let mut times = Vec::from_iter(sessions.values().map(|it| std::cmp::Reverse(it.1)));
        let too_old =
            (times.len() > OPEN_AT_ONCE).then(|| times.select_nth_unstable(OPEN_AT_ONCE).1.0);
        let is_over = |_: &Key, (place, at): &mut (Place, Instant)| {
            Arc::strong_count(place) == 1 && (at.elapsed() >= silence || Some(*at) <= too_old)
        };
        let over = Vec::from_iter(sessions.extract_if(is_over).map(|it| it.1.0));
        drop(all);
        Vec::from_iter(over.iter().map(|place| self.end(place))).into_iter().collect()
    }

    /// It takes no span afterwards.
    pub fn end_all(&self) -> Result<(), Error> {
        let open = lock(&self.open).take();
        Vec::from_iter(open.iter().flat_map(|it| it.sessions.values()).map(|it| self.end(&it.0)))
            .into_iter()
            .collect()
    }
}
