//! A rule's `.sql` file: a header of comments, a query, and examples in comments.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use porthole_schema::Severity;

use crate::rule::{Example, Problem, Rule};

const KEYS: [&str; 11] = [
    "id",
    "title",
    "severity",
    "attack",
    "atlas",
    "why",
    "response",
    "false alarms",
    "window",
    "mode",
    "incident",
];

/// Each key's line and value.
struct Header<'a> {
    file: &'a str,
    values: BTreeMap<&'static str, (usize, String)>,
}

pub fn parse(file: &str, text: &str) -> Result<Rule, Problem> {
    let header = Header::parse(file, text)?;
    let required = |key| Problem::at(file, 1, format!("the header needs a line `-- {key}: ...`"));
    let stem = || Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mode = |mode: &str| match mode {
        "shadow" | "active" => Ok(mode == "shadow"),
        _ => Err("expected active or shadow".to_owned()),
    };
    let incident = |by: &str| match by {
        "key" | "kinship" => Ok(by == "key"),
        _ => Err("expected kinship or key".to_owned()),
    };
    let ids = |key| {
        let text = header.text(key).unwrap_or_default();
        text.split([',', ' ']).filter(|id| !id.is_empty()).map(str::to_owned).collect()
    };
    Ok(Rule {
        id: header.text("id").unwrap_or_else(stem),
        version: crate::digest(&[text.trim_end()]),
        title: header.text("title").ok_or_else(|| required("title"))?,
        severity: header.value("severity", str::parse)?.ok_or_else(|| required("severity"))?,
        attack: ids("attack"),
        atlas: ids("atlas"),
        why: header.text("why"),
        response: header.text("response"),
        false_alarms: header.text("false alarms"),
        window: header.value("window", window)?,
        shadow: header.value("mode", mode)?.unwrap_or(false),
        shares_incidents: header.value("incident", incident)?.unwrap_or(false),
        sql: text.to_owned(),
        examples: examples(text),
        file: file.to_owned(),
        compiled_from: None,
        reads_content: false,
    })
}

fn window(text: &str) -> Result<Duration, String> {
    let window = humantime::parse_duration(text).ok().filter(|window| !window.is_zero());
    window.ok_or_else(|| "expected a time above zero, such as 60s or 10min".to_owned())
}

fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines())
}

fn comment(line: &str) -> Option<&str> {
    Some(line.trim_start().strip_prefix("--")?.trim_end())
}

fn is_continuation(comment: &str) -> bool {
    comment.starts_with("  ") || comment.trim_start_matches(' ').starts_with('\t')
}

/// The key of a comment that can only be meant to change how the rule runs.
fn setting(comment: &str) -> Option<&'static str> {
    let (key, value) = comment.split_once(':')?;
    match (key.trim().to_lowercase().as_str(), value.trim()) {
        ("mode", "shadow" | "active") => Some("mode"),
        ("window", value) if window(value).is_ok() => Some("window"),
        ("severity", value) if value.parse::<Severity>().is_ok() => Some("severity"),
        _ => None,
    }
}

/// The example that a comment begins: whether it must match, and its name.
fn example_start(comment: &str) -> Option<(bool, &str)> {
    let (key, name) = comment.split_once(':')?;
    let must_match = key.trim().eq_ignore_ascii_case("match");
    (must_match || key.trim().eq_ignore_ascii_case("no match")).then(|| (must_match, name.trim()))
}

impl<'a> Header<'a> {
    fn parse(file: &'a str, text: &str) -> Result<Self, Problem> {
        let (mut values, mut last) = (BTreeMap::<_, (usize, String)>::new(), None);
        let lines = numbered(text).filter(|(_, line)| !line.trim().is_empty());
        let mut next_line = None;
        for (line, comment) in lines.map_while(|(number, line)| Some((number, comment(line)?))) {
            // After an empty line, comments may say anything.
            let is_first_block = *next_line.get_or_insert(line) == line;
            next_line = next_line.map(|next| next + usize::from(is_first_block));
            if is_continuation(comment)
                && setting(comment).is_none()
                && let Some((_, value)) = last.and_then(|key| values.get_mut(key))
            {
                *value = format!("{value} {}", comment.trim()).trim().to_owned();
                continue;
            }
            last = None;
            let Some((key, value)) = comment.split_once(':') else { continue };
            let key = key.trim().to_lowercase().replace('_', " ");
            last = KEYS.into_iter().find(|known| *known == key);
            match last {
                Some(key) if values.insert(key, (line, value.trim().to_owned())).is_some() => {
                    return Err(Problem::at(file, line, format!("`{key}` is given twice")));
                }
                None if is_first_block
                    && !key.contains(' ')
                    && example_start(comment).is_none() =>
                {
                    let why = format!("a header has no `{key}`; it has {}", KEYS.join(", "));
                    return Err(Problem::at(file, line, why));
                }
                _ => {}
            }
        }
        let is_read = |line, key: &str| values.get(key).is_some_and(|(read, _)| *read == line);
        for (line, text) in numbered(text) {
            if let Some(key) = comment(text).and_then(setting).filter(|key| !is_read(line, key)) {
                return Err(Problem::at(file, line, format!("`{key}` belongs above the query")));
            }
        }
        Ok(Self { file, values })
    }

    fn text(&self, key: &str) -> Option<String> {
        self.values.get(key).map(|(_, value)| value.clone()).filter(|value| !value.is_empty())
    }

    fn value<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let parse = |(line, text): &(usize, String)| {
            parse(text)
                .map_err(|why| Problem::at(self.file, *line, format!("{key} `{text}`: {why}")))
        };
        self.values.get(key).map(parse).transpose()
    }
}

fn examples(text: &str) -> Vec<Example> {
    let (mut examples, mut is_open) = (Vec::<Example>::new(), false);
    for (line, text) in numbered(text) {
        let comment = comment(text).unwrap_or_default();
        if let Some((must_match, name)) = example_start(comment) {
            examples.push(Example { name: name.to_owned(), must_match, line, rows: Vec::new() });
            is_open = true;
        } else if let Some(example) =
            examples.last_mut().filter(|_| is_open && comment.contains('{'))
        {
            example.rows.push((line, comment.trim().to_owned()));
        } else {
            is_open &= is_continuation(comment);
        }
    }
    examples
}
