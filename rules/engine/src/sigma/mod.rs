//! Sigma rules, compiled to the SQL of any other rule.

mod correlation;
mod detection;
mod screening;
mod sources;
mod values;

use std::time::Duration;

use porthole_query::{literal, summary_sql};
use porthole_schema::Severity;
use rsigma_parser::{
    CorrelationRule, FilterRule, FilterRuleTarget, Level, SigmaCollection, SigmaRule,
};

use crate::rule::{Problem, Rule};
use sources::Source;

/// Why a rule cannot run, and a word of the line that is at fault.
struct Refusal {
    why: String,
    near: Option<String>,
}

fn refuse<T>(near: &str, why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { why: why.into(), near: Some(near.to_owned()) })
}

struct File<'a> {
    name: &'a str,
    text: &'a str,
    documents: SigmaCollection,
}

/// The rows that a detection rule matches.
struct Selection {
    source: &'static Source,
    condition: String,
}

/// Every file's documents. A correlation or a filter can name rules of other files.
struct Library<'a> {
    files: Vec<File<'a>>,
}

/// What the two kinds of rule have in common.
macro_rules! rule_of {
    ($file:expr, $document:expr, $sql:expr, $window:expr) => {{
        let (file, it) = ($file, $document);
        let id = it.id.as_ref().or(it.name.as_ref()).unwrap_or(&it.title);
        let line = file.line_of(it.id.as_deref().unwrap_or(&it.title), 1);
        let tagged = |prefix| {
            let ids = it
                .tags
                .iter()
                .filter_map(|tag| Some(tag.to_uppercase().strip_prefix(prefix)?.to_owned()));
            ids.filter(|id| {
                id.contains(|it: char| it.is_ascii_digit())
                    && (id.starts_with('T') || id.starts_with("AML.T"))
            })
            .collect()
        };
        match $sql {
            Ok::<String, Refusal>(sql) => Ok(Rule {
                reads_content: false,
                id: id.clone(),
                version: crate::digest(&[file.text.trim_end(), &sql]),
                title: it.title.clone(),
                severity: severity(it.level),
                attack: tagged("ATTACK."),
                atlas: tagged("ATLAS."),
                why: it.description.as_ref().map(|text| text.trim().to_owned()),
                response: None,
                false_alarms: Some(it.falsepositives.join("; ")).filter(|text| !text.is_empty()),
                window: $window,
                shadow: it.custom_attributes.get("mode").and_then(|mode| mode.as_str())
                    == Some("shadow"),
                shares_incidents: false,
                sql,
                examples: Vec::new(),
                file: file.name.to_owned(),
                compiled_from: Some(line),
            }),
            Err(Refusal { why, near }) => {
                let line = near.map_or(line, |near| file.line_of(&near, line));
                Err(Problem { rule: Some(id.clone()), ..Problem::at(file.name, line, why) })
            }
        }
    }};
}

/// Takes each file's name and text.
pub fn compile(files: &[(String, String)]) -> Vec<Result<Rule, Problem>> {
    let (mut results, mut library) = (Vec::new(), Library { files: Vec::new() });
    for (name, text) in files {
        let (fit, refused) = screening::screen(text);
        let documents = rsigma_parser::parse_sigma_yaml(&fit).unwrap_or_else(|error| {
            SigmaCollection { errors: vec![error.to_string()], ..SigmaCollection::new() }
        });
        let file = File { name, text, documents };
        // A text of comments alone is one empty document.
        let errors = file.documents.errors.iter().filter(|_| !fit.is_empty() || refused.is_empty());
        results.extend(
            errors.map(|error| Err(Problem::at(name, file.line_of_error(error), in_brief(error)))),
        );
        for (rule, Refusal { why, near }) in refused {
            let start = rule.as_ref().map_or(1, |id| file.line_of(id, 1));
            let line = near.map_or(start, |near| file.line_of(&near, start));
            results.push(Err(Problem { rule, ..Problem::at(name, line, why) }));
        }
        library.files.push(file);
    }
    let mut correlated = Vec::new();
    for file in &library.files {
        for it in &file.documents.correlations {
            let result = rule_of!(
                file,
                it,
                correlation::sql(it, &library),
                Some(Duration::from_secs(it.timespan.seconds))
            );
            correlated.extend(result.is_ok().then_some(it));
            results.push(result);
        }
    }
    // A rule that a correlation is built on reports nothing itself, unless one says `generate`.
    let is_silent = |id: &Option<String>, name: &Option<String>| {
        let mut users = correlated
            .iter()
            .filter(|it| it.rules.iter().any(|wanted| is_called(id, name, wanted)))
            .peekable();
        users.peek().is_some() && users.all(|it| !it.generate)
    };
    results.retain(|result| {
        let is_it = |it: &&&CorrelationRule| {
            result.as_ref().is_ok_and(|rule| is_called(&it.id, &it.name, &rule.id))
        };
        !correlated.iter().find(is_it).is_some_and(|it| is_silent(&it.id, &it.name))
    });
    for file in &library.files {
        for it in file.documents.rules.iter().filter(|it| !is_silent(&it.id, &it.name)) {
            let sql = library.selection(it).map(|Selection { source, condition }| {
                let summary =
                    format!("concat({}, ': ', {})", literal(&it.title), summary_sql(source.table));
                format!(
                    "select seq, {summary} as summary from {} where {condition}",
                    source.table.name
                )
            });
            results.push(rule_of!(file, it, sql, None));
        }
    }
    results
}

/// The parser draws a wrong condition, whole, over several lines.
fn in_brief(error: &str) -> String {
    match error.rsplit_once("= expected") {
        Some(_) => "its condition cannot be read".to_owned(),
        None => porthole_schema::text::shorten(error, 300).into_owned(),
    }
}

fn is_called(id: &Option<String>, name: &Option<String>, wanted: &str) -> bool {
    [id, name].into_iter().flatten().any(|own| own == wanted)
}

fn severity(level: Option<Level>) -> Severity {
    match level {
        Some(Level::Informational) => Severity::Info,
        Some(Level::Low) => Severity::Low,
        Some(Level::Medium) | None => Severity::Medium,
        Some(Level::High) => Severity::High,
        Some(Level::Critical) => Severity::Critical,
    }
}

impl File<'_> {
    /// The first line from `start` on that has a word, or else `start`.
    fn line_of(&self, word: &str, start: usize) -> usize {
        start + self.text.lines().skip(start - 1).position(|line| line.contains(word)).unwrap_or(0)
    }

    /// The parser gives a line for bad YAML, and otherwise quotes what is wrong.
    fn line_of_error(&self, error: &str) -> usize {
        let given =
            error.split_once("at line ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        let quoted = || {
            if error.contains("ondition") { Some("condition:") } else { error.split('\'').nth(1) }
        };
        given
            .filter(|_| error.starts_with("YAML"))
            .or_else(|| Some(self.line_of(quoted()?, 1)))
            .unwrap_or(1)
    }
}

impl Library<'_> {
    fn rule(&self, wanted: &str) -> Option<&SigmaRule> {
        self.files
            .iter()
            .flat_map(|file| &file.documents.rules)
            .find(|it| is_called(&it.id, &it.name, wanted))
    }

    fn correlation(&self, wanted: &str) -> Option<&CorrelationRule> {
        self.files
            .iter()
            .flat_map(|file| &file.documents.correlations)
            .find(|it| is_called(&it.id, &it.name, wanted))
    }

    fn selection(&self, rule: &SigmaRule) -> Result<Selection, Refusal> {
        let source = Source::of(&rule.logsource)?;
        let applies = |filter: &&FilterRule| match &filter.rules {
            FilterRuleTarget::Specific(names) => {
                names.iter().any(|wanted| is_called(&rule.id, &rule.name, wanted))
            }
            FilterRuleTarget::Any => filter.logsource.as_ref().is_none_or(|own| {
                [
                    (&own.category, &rule.logsource.category),
                    (&own.product, &rule.logsource.product),
                    (&own.service, &rule.logsource.service),
                ]
                .iter()
                .all(|(wanted, found)| wanted.is_none() || wanted == found)
            }),
        };
        let filters = self.files.iter().flat_map(|file| &file.documents.filters).filter(applies);
        let mut conditions = vec![source.rows.to_owned()];
        for detection in [&rule.detection].into_iter().chain(filters.map(|it| &it.detection)) {
            conditions.push(detection::sql(detection, source)?);
        }
        Ok(Selection { source, condition: detection::all(conditions) })
    }
}
