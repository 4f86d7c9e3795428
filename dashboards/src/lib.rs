//! The console's pages, given a caller who has signed in. `docs/console.md` is the manual.

mod assets;
mod audit;
mod baselines;
mod hunt;
mod incidents;
mod orders;
mod overview;
mod questions;
mod request;
mod rules;
mod search;
mod session;
mod sessions;
mod visit;
mod widgets;

use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::{Entry, HashMap};
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use porthole_query::Engine;
use porthole_store::Store;

pub use assets::{POLICY, asset};
pub use orders::Order;
pub use request::{Caller, Fields, Health, Reply, Request, RuleCard, Subscriber};
use visit::Visit;
pub use widgets::page::{problem_page, sign_in_page};

/// The first segment of each page's path.
pub const SECTIONS: [&str; 8] =
    ["", "incidents", "sessions", "hunt", "search", "rules", "baselines", "audit"];
/// A page that updates itself would otherwise fill the access log.
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Mistake(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Failed(String),
}

type Result<T, E = Problem> = std::result::Result<T, E>;

/// Adds a row to the access log, with an action and its detail.
pub type Log<'a> = &'a dyn Fn(&'static str, &str) -> Result<()>;

/// It answers one request after another, and keeps what makes the next one quick.
pub struct Console {
    store: Store,
    memory: usize,
    rules: Vec<RuleCard>,
    /// By token and page.
    logged: HashMap<(String, String), Instant>,
    schema: OnceCell<maud::Markup>,
    tape: RefCell<Option<session::KeptTape>>,
}

/// Whether this address would, unless it also has `unrun`.
pub fn runs_a_query(address: &str) -> bool {
    let section = |path: &str| {
        path.split('/')
            .find(|it| !it.is_empty())
            .map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned())
    };
    address
        .split_once('?')
        .and_then(|it| section(it.0))
        .is_some_and(|it| it == "hunt" || it == "search")
}

impl Problem {
    pub fn status(&self) -> u16 {
        match self {
            Self::Mistake(_) => 400,
            Self::Denied(_) => 403,
            Self::Missing(_) => 404,
            Self::Failed(_) => 500,
        }
    }
}

impl From<porthole_query::Error> for Problem {
    fn from(error: porthole_query::Error) -> Self {
        use porthole_query::Error::*;
        match error {
            Store(_) | Unreadable(_) => Self::Failed(error.to_string()),
            NoSessions | NoSuchSession(_) | Erased(_) => Self::Missing(error.to_string()),
            _ => Self::Mistake(error.to_string()),
        }
    }
}

impl From<porthole_replay::Error> for Problem {
    fn from(error: porthole_replay::Error) -> Self {
        match error {
            porthole_replay::Error::Query(error) => error.into(),
            porthole_replay::Error::Request(why) => Self::Missing(why),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<porthole_rules::Error> for Problem {
    fn from(error: porthole_rules::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<porthole_store::Error> for Problem {
    fn from(error: porthole_store::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Console {
    /// A hunt's sorts, joins and groups may take `memory` bytes.
    pub fn new(store: Store, memory: usize) -> Self {
        let (rules, logged, schema, tape) = Default::default();
        Self { store, memory, rules, logged, schema, tape }
    }

    pub fn answer(&mut self, mut request: Request, log: Log) -> Reply {
        if let Some(rules) = request.rules.take() {
            self.rules = rules;
        }
        let decode = |it| percent_decode_str(it).decode_utf8_lossy().into_owned();
        let path = Vec::from_iter(request.path.split('/').filter(|it| !it.is_empty()).map(decode));
        let path = Vec::from_iter(path.iter().map(String::as_str));
        self.route(&request, &path, log).unwrap_or_else(|problem| Reply::Page {
            status: problem.status(),
            html: problem_page(Some(&request.caller), &problem),
        })
    }

    fn route(&mut self, request: &Request, path: &[&str], log: Log) -> Result<Reply> {
        let store = self.store.clone().through(request.caller.view.clone());
        let engine = Engine::open(&store)?;
        // A name would outlive its session's erasure in the log, and can come to mean another session.
        if let ["sessions", name, rest @ ..] = path {
            let id = engine.find_kept_session(name)?;
            if id.as_str() != *name {
                let path = widgets::path(&[&["sessions", id.as_str()], rest].concat());
                return Ok(Reply::Elsewhere(request.fields.on(&path)));
            }
        }
        self.note_view(&request.caller, path, log)?;
        let visit = &Visit { console: self, request, store, engine, log };
        let page = match (request.is_post, path) {
            (true, ["hunt", "save"]) => return hunt::save(visit),
            (true, ["hunt", "forget"]) => return hunt::forget(visit),
            (true, _) => Err(Problem::Mistake("this page takes no form".into())),
            (_, []) => overview::page(visit),
            (_, ["incidents"]) => incidents::queue(visit),
            (_, ["incidents", id]) => incidents::page(visit, id),
            (_, ["incidents", id, "elsewhere"]) => incidents::elsewhere(visit, id),
            (_, ["sessions"]) => sessions::page(visit),
            (_, ["sessions", id]) => session::page(visit, id),
            (_, ["sessions", id, "frames"]) => session::frames(visit, id),
            (_, ["sessions", id, "rows", seq]) => session::row(visit, id, seq),
            (_, ["sessions", id, "rows", seq, "causes"]) => session::causes(visit, id, seq),
            (_, ["hunt"]) => hunt::page(visit),
            (_, ["hunt", "csv"]) => return hunt::csv(visit),
            (_, ["hunt", "backtest"]) => hunt::backtest(visit),
            (_, ["search"]) => search::page(visit),
            (_, ["rules"]) => rules::list(visit),
            (_, ["rules", id]) => rules::page(visit, id),
            (_, ["baselines"]) => baselines::page(visit),
            (_, ["audit"]) => audit::page(visit),
            _ => Err(Problem::Missing("there is no such page".into())),
        };
        Ok(Reply::Page { status: 200, html: page?.around(request) })
    }

    /// Hunts and searches log what they run.
    fn note_view(&mut self, caller: &Caller, path: &[&str], log: Log) -> Result<()> {
        let page = match path {
            ["hunt" | "search", ..] => return Ok(()),
            _ => widgets::path(&path[..path.len().min(2)]),
        };
        self.logged.retain(|_, at| at.elapsed() < LOG_AGAIN_AFTER);
        if let Entry::Vacant(place) = self.logged.entry((caller.token_id.clone(), page)) {
            log("view", &porthole_schema::text::shorten(&place.key().1, 200))?;
            place.insert(Instant::now());
        }
        Ok(())
    }
}
