//! The exceptions that are in force for a session.

use std::collections::BTreeMap;

use porthole_query::{Engine, Error};
use porthole_schema::tables::Action;
use porthole_schema::{Row, SessionId};
use porthole_store::{SharedException as Exception, Store};
use serde::Deserialize;

const ACTIVE: &str = "select exception_id, rule, scope, arrow_cast(expires_at, 'Int64') as until from exceptions where status = 'active' order by 1";

/// Tells every host of a fleet which are in force. The bucket has the row that changed that.
pub fn share_exceptions(store: &Store) -> Result<(), Error> {
    store.share_exceptions(|| Engine::open_for(store, &[ACTIVE])?.rows(ACTIVE))
}

#[derive(Default, Deserialize)]
struct Naming {
    name: Option<String>,
    profile: Option<String>,
    labels: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Exceptions {
    active: Vec<Exception>,
    session: Naming,
}

impl Exceptions {
    pub fn read(engine: &Engine, session: &SessionId) -> Result<Self, Error> {
        let active: Vec<Exception> = match engine.snapshot().shared_exceptions()? {
            Some(of_fleet) => of_fleet,
            None if engine.snapshot().files(Action::TABLE, &|_| true).is_empty() => Vec::new(),
            None => engine.rows(ACTIVE)?,
        };
        let is_of_session = |key: &String| !matches!(key.as_str(), "exe" | "summary");
        let session = match active.iter().any(|it| it.scope.keys().any(is_of_session)) {
            true => engine
                .only(session.as_str())?
                .rows("select name, profile, labels from lifecycle where event = 'session_start'")?
                .pop(),
            false => None,
        };
        Ok(Self { active, session: session.unwrap_or_default() })
    }

    /// The id of the oldest exception that covers a finding.
    pub fn covering(&self, rule: &str, exe: Option<&str>, summary: &str) -> Option<i64> {
        let value = |key: &str| match key {
            "exe" => exe,
            "summary" => Some(summary),
            "name" => self.session.name.as_deref(),
            "profile" => self.session.profile.as_deref(),
            _ => self.session.labels.get(key.strip_prefix("label:")?).map(String::as_str),
        };
        let covers = |it: &&Exception| {
            it.rule == rule
                && it
                    .scope
                    .iter()
                    .all(|(key, pattern)| value(key).is_some_and(|value| fits(pattern, value)))
        };
        self.active.iter().find(covers).map(|it| it.exception_id)
    }
}

/// `*` stands for any text.
fn fits(pattern: &str, value: &str) -> bool {
    let pieces = Vec::from_iter(pattern.split('*').map(regex::escape));
    regex::Regex::new(&format!("(?s)^{}$", pieces.join(".*")))
        .is_ok_and(|regex| regex.is_match(value))
}
