//! The views. Each is a file in `views/`, whose comments are what `describe` says of it.

use std::borrow::Cow;

use porthole_schema::{Table, tables};

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../views/", $name, ".sql")))),*] };
}

const FILES: &[(&str, &str)] = files![
    "sessions",
    "processes",
    "flows",
    "http",
    "tool_calls",
    "questions",
    "incidents",
    "exceptions",
    "access_log"
];

/// The `summary` of each table's rows in `events`.
const SUMMARIES: &[(&str, &str)] = &[
    (
        "lifecycle",
        "concat_ws(' ', event, command, 'exit ' || exit_code, 'signal ' || signal, width || 'x' || height, reason)",
    ),
    ("execs", "concat_ws(' ', cmdline, 'errno ' || nullif(errno, 0))"),
    ("files", "concat_ws(' ', op, access, path, '-> ' || new_path, 'errno ' || nullif(errno, 0))"),
    (
        "versions",
        "concat_ws(' ', kind, path, size || ' bytes', '-> ' || target, '(' || left_out || ')')",
    ),
    (
        "connections",
        "concat_ws(' ', nullif(verdict, 'allowed'), op, protocol, domain, remote_ip, 'port ' || remote_port, socket_path, 'errno ' || nullif(errno, 0))",
    ),
    (
        "traffic",
        "concat(bytes_out, ' bytes out, ', bytes_in, ' in', case when closed then ', closed' end)",
    ),
    ("dns", "concat_ws(' ', type, name, outcome, array_to_string(answers, ' '))"),
    ("syscalls", "concat_ws(' ', name, detail, '= ' || ret)"),
    ("syscall_counts", "concat(name, ' x ', count)"),
    (
        "io",
        "concat_ws(' ', stream, direction, case stream when 'file' then path end, coalesce(left(text, 200), bytes || ' bytes'))",
    ),
    ("messages", "concat(role, ': ', left(text, 200))"),
    ("calls", "concat_ws(' ', event, tool, left(text, 200))"),
    ("tools", "concat(name, ': ', left(description, 200))"),
    ("packages", "concat_ws(' ', action, ecosystem, name, version)"),
    ("sightings", "concat_ws(' ', action, kind, name, peer)"),
    ("vmm", "concat_ws(' ', op, detail)"),
    ("logs", "concat(kind, ': ', left(text, 200))"),
    ("gaps", "concat_ws(' ', kind, lost, source || ':', reason)"),
    ("findings", "concat(severity, ': ', summary)"),
    ("decisions", "concat(actor, ': ', finding_id, ' is ', decision, ' (', reason, ')')"),
    ("actions", "concat_ws(' ', actor || ':', action, target, detail, '(' || reason || ')')"),
    ("assignments", "concat(actor, ': ', incident_id, ' goes to ', coalesce(assignee, 'nobody'))"),
    (
        "rulings",
        "concat_ws(' ', subject, name, verdict, 'by ' || actor, url, '(' || reason || ')')",
    ),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(name, _)| *name).chain(["events"])
}

pub fn sql(name: &str) -> Option<Cow<'static, str>> {
    view_sql(name, |_| true)
}

/// In which `events` has only the tables that are `wanted`.
pub fn view_sql(name: &str, wanted: fn(&Table) -> bool) -> Option<Cow<'static, str>> {
    if name == "events" {
        return Some(events(wanted).into());
    }
    FILES.iter().find(|file| file.0 == name).map(|file| file.1.into())
}

/// An expression that gives a table's row in a few words.
pub fn summary_sql(table: &Table) -> &'static str {
    SUMMARIES.iter().find(|it| it.0 == table.name).expect("a test checks each").1
}

fn events(wanted: fn(&Table) -> bool) -> String {
    let common: Vec<_> = Table::common_columns().iter().map(|column| column.name).collect();
    let common = common.join(", ");
    let select = |table: &&Table| {
        let (name, summary) = (table.name, summary_sql(table));
        format!(
            "select {common},
                '{name}' as table_name, -- The table that has the whole row.
                {summary} as summary -- The row in a few words.
            from {name}"
        )
    };
    let selects: Vec<_> = tables::ALL.iter().filter(|table| wanted(table)).map(select).collect();
    format!("-- Any table's row.\n{}", selects.join("\nunion all\n"))
}

/// What a row of the view is.
pub fn about(sql: &str) -> &str {
    sql.lines().next().unwrap_or_default().trim_start_matches("-- ")
}

/// The comment on the line that ends with `column`.
pub fn about_column<'a>(sql: &'a str, column: &str) -> Option<&'a str> {
    sql.lines().find_map(|line| {
        let (code, comment) = line.split_once(" -- ")?;
        (code.trim_end_matches(',').rsplit([' ', '.']).next() == Some(column)).then_some(comment)
    })
}
