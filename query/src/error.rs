//! What went wrong with a query, and where in its text.

use std::fmt;

use datafusion::common::{Location, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use porthole_schema::text;

/// How much of a long line is shown on each side of a mistake.
const CONTEXT: usize = 60;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] porthole_store::Error),
    #[error("{0}")]
    Mistake(Mistake),
    #[error("the query failed: {0}")]
    Failed(String),
    #[error("cannot read the store: {0}")]
    Unreadable(String),
    #[error("{0}")]
    Cluster(String),
    #[error("there is no session yet; record one with `porthole run`")]
    NoSessions,
    #[error("no session has the id, prefix or name `{0}`; `porthole sessions` lists them")]
    NoSuchSession(String),
    #[error("session {0} is erased; `access_log` says by whom, and why")]
    Erased(String),
    #[error("`{0}` begins several sessions' ids: {1}")]
    AmbiguousSession(String, String),
}

impl Error {
    pub(crate) fn failed(error: DataFusionError) -> Self {
        use DataFusionError::{External, IoError, ObjectStore, ParquetError};
        let mut causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        if let Some(porthole_store::Error::Damaged { path, why }) =
            causes.find_map(|it| it.downcast_ref())
        {
            return Self::Store(porthole_store::Error::Damaged {
                path: path.clone(),
                why: why.clone(),
            });
        }
        let mut causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        if let Some(porthole_store::Error::Bucket(cause)) = causes.find_map(|it| it.downcast_ref())
        {
            return Self::Store(cause.clone().into());
        }
        match error.find_root() {
            External(_) | IoError(_) | ObjectStore(_) | ParquetError(_) => {
                Self::Unreadable(error.strip_backtrace())
            }
            _ => Self::Failed(error.strip_backtrace()),
        }
    }
}

#[derive(Debug)]
pub struct Mistake {
    pub message: String,
    /// The place, counted from 1, and the line that it is on.
    place: Option<(Location, String)>,
}

impl Mistake {
    pub fn in_query(sql: &str, error: &DataFusionError) -> Self {
        let error = error.iter().next().unwrap_or(error);
        let mut location = error.diagnostic().and_then(|it| it.span).map(|span| span.start);
        let message = match error.find_root() {
            DataFusionError::SchemaError(cause, _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
            {
                location = location.or_else(|| find(sql, &field.name));
                let nearest =
                    nearest(&field.name, valid_fields.iter().map(|column| column.name.as_str()));
                match valid_fields.iter().find(|column| Some(column.name.as_str()) == nearest) {
                    Some(same) if same.name == field.name => {
                        format!("there is no column `{field}`; the nearest is `{same}`")
                    }
                    Some(other) => {
                        format!("there is no column `{field}`; the nearest is `{}`", other.name)
                    }
                    None => format!("there is no column `{field}` here"),
                }
            }
            DataFusionError::SQL(cause, _) => {
                let text = match &**cause {
                    ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                        text.as_str()
                    }
                    ParserError::RecursionLimitExceeded => "the query is nested too deeply",
                };
                let (text, place) = text.split_once(" at Line: ").unwrap_or((text, ""));
                let parsed = || {
                    let (line, column) = place.split_once(", Column: ")?;
                    Some(Location { line: line.parse().ok()?, column: column.parse().ok()? })
                };
                location =
                    parsed().or(location).or_else(|| Some(at_offset(sql, sql.trim_end().len())));
                text.to_owned()
            }
            root => match missing_table(&root.message()) {
                Some(name) => {
                    location = location.or_else(|| find(sql, name));
                    no_such_table(name)
                }
                None => root.message().into_owned(),
            },
        };
        let line = |location: Location| sql.lines().nth((location.line as usize).checked_sub(1)?);
        Self {
            message,
            place: location.and_then(|location| Some((location, line(location)?.to_owned()))),
        }
    }

    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|(location, _)| location.line as usize)
    }

    pub(crate) fn plain(message: String) -> Self {
        Self { message, place: None }
    }
}

pub(crate) fn no_such_table(name: &str) -> String {
    if let Some(list) = name.strip_prefix("datafusion.lists.") {
        return format!("there is no list `{list}`; a list is a CSV file among the rules");
    }
    let nearest = nearest(name, crate::catalog::names()).unwrap_or_default();
    format!("there is no table `{name}`; the nearest is `{nearest}`, and `describe` lists them all")
}

fn missing_table(message: &str) -> Option<&str> {
    let name = message.strip_prefix("table '")?.strip_suffix("' not found")?;
    Some(name.trim_start_matches("datafusion.public."))
}

fn nearest<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = text::shorten(name, 100).to_lowercase();
    let likeness = |candidate: &str| {
        strsim::jaro_winkler(&name, candidate)
            + strsim::normalized_damerau_levenshtein(&name, candidate)
    };
    candidates.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Where a name first stands as a whole word.
fn find(sql: &str, name: &str) -> Option<Location> {
    let in_word = |character: char| character.is_alphanumeric() || character == '_';
    let (lower, name) = (sql.to_ascii_lowercase(), name.to_ascii_lowercase());
    let whole = |at: &usize| {
        !lower[..*at].ends_with(in_word) && !lower[at + name.len()..].starts_with(in_word)
    };
    lower.match_indices(&name).map(|(at, _)| at).find(whole).map(|at| at_offset(sql, at))
}

fn at_offset(sql: &str, offset: usize) -> Location {
    let lines: Vec<&str> = sql[..offset].split('\n').collect();
    Location { line: lines.len() as u64, column: lines[lines.len() - 1].chars().count() as u64 + 1 }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((Location { line, column }, source)) = &self.place else {
            return f.write_str(&self.message);
        };
        let index = (*column as usize).saturating_sub(1);
        let characters =
            || source.chars().map(|character| if character == '\t' { ' ' } else { character });
        let before: String = characters().take(index).skip(index.saturating_sub(CONTEXT)).collect();
        let after: String = characters().skip(index).take(CONTEXT).collect();
        let indent = text::printable(&before).chars().count();
        write!(
            f,
            "line {line}, column {column}: {}\n  {before}{after}\n  {:indent$}^",
            self.message, ""
        )
    }
}
