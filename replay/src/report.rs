//! An audit trail as one page, which runs no script and loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use porthole_query::{Engine, Filter};
use porthole_schema::text::{printable, shorten};
use serde_json::{Map, Value};

use crate::{Focus, Result};

/// A browser gives up on far longer tables, and a story takes several queries.
const ROWS_LIMIT: usize = 5000;
const STORIES_LIMIT: usize = 50;
const CELL_LIMIT: usize = 500;

/// Where a trail came from.
pub struct Report<'a> {
    pub selection: &'a str,
    pub public_key: &'a str,
    pub checkpoint: &'a str,
    /// Whether the page comes with its proofs.
    pub in_bundle: bool,
    /// Of a fleet: how each host stands, and when it was down.
    pub hosts: &'a [String],
}

type Row = Map<String, Value>;

impl Report<'_> {
    /// `engine` has the trail's rows, and no others.
    pub fn html(&self, engine: &Engine) -> Result<String> {
        let time = |column: &str| format!("to_char({column}, '%F %T')");
        let sessions = Filter::default().sessions(&format!(
            "session_id as session, name, owner, {} as started, {} as ended, exit_code as exit,
            case when complete then 'yes' else 'NO' end as complete, findings, command",
            time("started_at"),
            time("ended_at")
        ));
        let ts = time("ts");
        let tables = [
            ("Sessions", sessions),
            ("Findings", format!("select severity, {ts} as time, session_id as session, rule, status, summary from findings order by severity_rank desc, ts")),
            ("Gaps in the record", "select session_id as session, kind, source, reason, count(*) as times, sum(lost) as lost from gaps group by 1, 2, 3, 4 order by kind != 'lost', 1, 3, 4".into()),
            ("Done to the record", format!("select {ts} as time, actor, action, target as session, reason, detail from access_log order by ts, seq")),
        ];
        let mut sections = Vec::new();
        for (title, sql) in tables {
            sections.push((title, engine.rows::<Row>(&format!("{sql} limit {}", ROWS_LIMIT + 1))?));
        }
        // Those that an auditor would open first.
        let mut told = Vec::from_iter(&sections[0].1);
        told.sort_by_key(|row| (row["findings"] == 0, row["complete"] == "yes"));
        let mut stories = Vec::new();
        for row in told.iter().take(STORIES_LIMIT) {
            let id = row["session"].as_str().unwrap_or_default();
            stories.push((id, text(&row["name"]), crate::story(engine, id, &Focus::default())?));
        }
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "Porthole audit trail" }
                    style { (PreEscaped(include_str!("report.css"))) }
                }
                body {
                    h1 { "Audit trail" }
                    p { "It holds " (printable(self.selection)) ". Times are UTC." }
                    @if !self.hosts.is_empty() {
                        h2 { "Collectors" }
                        ul { @for line in self.hosts { li { (printable(line)) } } }
                    }
                    @for (title, rows) in &sections { h2 { (title) } (table(rows)) }
                    h2 { "What each session did" }
                    @if told.len() > stories.len() {
                        p { "These are " (stories.len()) " of them, those with findings first. " code { "porthole show" } " tells the others." }
                    }
                    @for (id, name, story) in &stories {
                        details open[stories.len() <= 3] { summary { code { (id) } " " (name) } pre { (story) } }
                    }
                    (self.proof())
                }
            }
        };
        Ok(page.into_string())
    }

    fn proof(&self) -> Markup {
        html! {
            h2 { "Checking it" }
            @if self.in_bundle {
                p { "This page is the exporter's summary of the bundle's rows. To check those, with a key that you got from the operator beforehand:" }
                pre { "porthole verify BUNDLE --public-key KEY\nporthole --store BUNDLE sql" }
            } @else {
                p { "This page proves nothing by itself. A bundle does: ask for " code { "porthole export --format bundle" } "." }
            }
            p { "The store's key, and the checkpoint that this trail is as of:" }
            pre { (self.public_key) "\n\n" (self.checkpoint) }
        }
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(&shorten(text, CELL_LIMIT)).into_owned(),
        other => other.to_string(),
    }
}

fn table(rows: &[Row]) -> Markup {
    let Some(first) = rows.first() else { return html! { p { "None." } } };
    let is_alarming = |column: &str, value: &Value| {
        matches!(
            (column, value.as_str()),
            ("severity", Some("high" | "critical"))
                | ("complete", Some("NO"))
                | ("kind", Some("lost"))
        )
    };
    html! {
        table {
            thead { tr { @for column in first.keys() { th scope="col" { (column) } } } }
            tbody {
                @for row in rows.iter().take(ROWS_LIMIT) {
                    tr { @for (column, value) in row { td.(column).alarming[is_alarming(column, value)] { (text(value)) } } }
                }
            }
        }
        @if rows.len() > ROWS_LIMIT { p { "Only the first " (ROWS_LIMIT) " are shown. The bundle's tables have them all." } }
    }
}
