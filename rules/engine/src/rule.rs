//! A rule as its file gives it, whichever the language.

use std::fmt;
use std::time::Duration;

use porthole_schema::Severity;

#[derive(Clone)]
pub struct Rule {
    pub id: String,
    /// A digest of its file.
    pub version: String,
    pub title: String,
    pub severity: Severity,
    pub attack: Vec<String>,
    pub atlas: Vec<String>,
    pub why: Option<String>,
    pub response: Option<String>,
    pub false_alarms: Option<String>,
    pub window: Option<Duration>,
    /// Its findings are kept, and raise nothing.
    pub shadow: bool,
    /// Whether its findings with one key are one incident, in any session, and with those of other such rules.
    pub shares_incidents: bool,
    /// Known once it is planned.
    pub reads_content: bool,
    pub sql: String,
    pub examples: Vec<Example>,
    pub file: String,
    /// Where it starts, if `sql` was made from the file and is not the file itself.
    pub compiled_from: Option<usize>,
}

#[derive(Clone)]
pub struct Example {
    pub name: String,
    pub must_match: bool,
    pub line: usize,
    /// Each with its line.
    pub rows: Vec<(usize, String)>,
}

/// Why a file, or a rule in it, cannot run.
#[derive(Clone, Debug)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    pub rule: Option<String>,
    pub why: String,
}

impl Rule {
    /// One whose findings come from no query.
    pub(crate) fn native(id: &str, title: &str, severity: Severity, version: String) -> Self {
        let (
            attack,
            atlas,
            why,
            response,
            false_alarms,
            window,
            sql,
            examples,
            file,
            compiled_from,
        ) = Default::default();
        let (id, title, shadow, shares_incidents) = (id.to_owned(), title.to_owned(), false, false);
        Self {
            id,
            version,
            title,
            severity,
            attack,
            atlas,
            why,
            response,
            false_alarms,
            window,
            shadow,
            shares_incidents,
            reads_content: false,
            sql,
            examples,
            file,
            compiled_from,
        }
    }
}

impl Problem {
    pub(crate) fn at(file: &str, line: usize, why: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), line, rule: None, why: why.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: ", self.file, self.line)?;
        self.rule.iter().try_for_each(|rule| write!(f, "rule {rule}: "))?;
        f.write_str(&self.why)
    }
}
