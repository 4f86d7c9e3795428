//! What the server asks of the console, and what it gets back.

use std::path::PathBuf;

use porthole_rules::Rule;
use porthole_store::View;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub path: String,
    /// Those of its query, or of its form.
    pub fields: Fields,
    pub is_post: bool,
    /// Another site led the browser here, so it may not be what the caller wants run.
    pub is_from_elsewhere: bool,
    pub caller: Caller,
    /// What the caller's last order said.
    pub notice: Option<String>,
    /// `None` for a caller who is limited to labels.
    pub health: Option<Health>,
    /// Those that run. `None` if they are as before.
    pub rules: Option<Vec<RuleCard>>,
    pub rule_folders: Vec<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    pub token_id: String,
    pub name: String,
    pub role: String,
    pub view: View,
    /// Those that the token may run.
    pub commands: Vec<String>,
    /// Each form sends it back.
    pub csrf: String,
}

#[derive(Serialize, Deserialize)]
pub struct Health {
    pub lag_ms: i64,
    pub commits_unjudged: i64,
    pub waiting_for_disk: i64,
    pub subscribers: Vec<Subscriber>,
}

#[derive(Serialize, Deserialize)]
pub struct Subscriber {
    pub name: String,
    pub commits_behind: i64,
}

#[derive(Serialize, Deserialize)]
pub struct RuleCard {
    pub(crate) id: String,
    pub(crate) title: String,
    pub(crate) severity: String,
    pub(crate) shadow: bool,
    pub(crate) why: Option<String>,
    pub(crate) response: Option<String>,
    pub(crate) false_alarms: Option<String>,
    pub(crate) techniques: Vec<String>,
    pub(crate) sql: String,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Page {
        status: u16,
        html: String,
    },
    Csv(String),
    /// A path of the console's.
    Elsewhere(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fields(Vec<(String, String)>);

impl Caller {
    pub(crate) fn may(&self, command: &str) -> bool {
        self.commands.iter().any(|it| it == command)
    }
}

impl From<&Rule> for RuleCard {
    fn from(rule: &Rule) -> Self {
        let Rule {
            id,
            title,
            severity,
            shadow,
            why,
            response,
            false_alarms,
            attack,
            atlas,
            sql,
            ..
        } = rule.clone();
        let (severity, techniques) = (severity.name().to_owned(), [attack, atlas].concat());
        Self { id, title, severity, shadow, why, response, false_alarms, techniques, sql }
    }
}

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// A form sends its empty fields too, and they count as absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .rfind(|it| it.0 == name)
            .map(|it| it.1.as_str())
            .filter(|it| !it.trim().is_empty())
    }

    /// An empty value removes it.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let all = self
            .0
            .iter()
            .filter(|it| it.0 != name)
            .cloned()
            .chain([(name.to_owned(), value.to_string())]);
        Self(all.filter(|it| !it.1.is_empty()).collect())
    }

    /// As the query of a path.
    pub fn on(&self, path: &str) -> String {
        match form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.0)
            .finish()
            .as_str()
        {
            "" => path.to_owned(),
            query => format!("{path}?{query}"),
        }
    }
}
