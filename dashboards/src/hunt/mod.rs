//! The SQL editor, and what its query gives.

mod backtest;
mod library;
mod saved;

use std::io::{self, Write};
use std::time::Instant;

use maud::{Markup, html};
use porthole_query::Engine;
use porthole_schema::text::is_unsafe;

use crate::visit::Visit;
use crate::widgets::page::Page;
use crate::widgets::table::Table;
use crate::widgets::values::{block, counted, length};
use crate::widgets::{chart, empty, panel_with};
use crate::{Problem, Reply, Result};
pub use backtest::backtest;
pub use saved::{forget, save};

const ROWS_SHOWN: usize = 1000;
const CSV_BYTES: usize = 64 << 20;

/// A form sends each line's end as CR LF.
fn given_sql(visit: &Visit) -> Option<String> {
    visit.field("sql").map(|it| it.replace("\r\n", "\n"))
}

/// The query, once it is in the access log.
fn logged_sql(visit: &Visit) -> Result<String> {
    let sql = given_sql(visit)
        .ok_or_else(|| Problem::Mistake("there is no query; write one in the editor".into()))?;
    if visit.request.is_from_elsewhere {
        return Err(Problem::Mistake("this link came from outside the console, so its query has not been run; read it, and run it from the editor".into()));
    }
    (visit.log)("query", &sql).map(|()| sql)
}

fn bounded_engine(visit: &Visit) -> Result<Engine> {
    Ok(Engine::of(visit.engine.snapshot().clone())?.within_memory(visit.console.memory)?)
}

fn answer(visit: &Visit) -> Result<Markup> {
    let (sql, start) = (logged_sql(visit)?, Instant::now());
    let table = Table::of(&bounded_engine(visit)?, &sql, ROWS_SHOWN)?;
    let aside = html! { span.muted {
        @if table.has_more { "The first " } (counted(table.rows.len() as i64, "row", "rows")) " in " (length(start.elapsed().as_nanos() as i64))
        @if table.has_more { ". The CSV has them all." }
    } };
    let body = html! {
        @if let Some(chart) = chart::of(&table) { (chart) }
        @if table.rows.is_empty() { (empty("No rows", html! { "Loosen a condition, or check the values with " code { "select distinct" } "." })) }
        @else { (table.raw("The answer")) }
    };
    Ok(panel_with("Answer", aside, body))
}

/// The editor with the library beside it, and `result` beneath.
fn around_editor(visit: &Visit, result: Result<Markup>) -> Result<Page> {
    let sql = given_sql(visit).unwrap_or_default();
    let body = html! {
        div.hunt {
            div.stack {
                form #query.panel action="/hunt" {
                    label for="sql" .unshown { "SQL" }
                    // A textarea drops one newline at its start.
                    textarea #sql name="sql" rows=(sql.lines().count().clamp(5, 18) + 1) required spellcheck="false" autocapitalize="off"
                        aria-autocomplete="list" aria-controls="completions" placeholder="select exe, count(*) as execs from execs group by 1 order by 2 desc" { "\n" (sql) }
                    ul #completions role="listbox" aria-label="Completions" hidden {}
                    @if sql.contains(|it| is_unsafe(it) && !matches!(it, '\n' | '\t')) { p { "It has characters that the editor does not show:" } (block(&sql)) }
                    div.fields {
                        button.primary { "Run" }
                        button formaction="/hunt/csv" data-download { "Download CSV" }
                        button formaction="/hunt/backtest" { "Back-test as a rule" }
                        span.keys { span { kbd { "Ctrl" } kbd { "Enter" } " run" } span { kbd { "Tab" } " complete" } }
                    }
                }
                @match result {
                    Ok(result) => (result),
                    Err(problem) => div.panel.problem role="alert" { h2 { "It gave no answer" } (block(&problem.to_string())) },
                }
            }
            aside.stack aria-label="Queries and tables" { (saved::list(visit, &sql)?) (library::examples()) (library::schema(visit)?) }
        }
    };
    Ok(Page::new("Hunt", body)
        .headed(html! { h1 { "Hunt" } a href="/search" { "Or search with no SQL" } }))
}

pub fn page(visit: &Visit) -> Result<Page> {
    let advice = html! { "Write a query, or start from an example. A time or a text in the first column, with a number in the last, makes a chart." };
    let result = if visit.field("sql").is_some() {
        answer(visit)
    } else {
        Ok(html! { div.panel { (empty("The whole record is SQL", advice)) } })
    };
    around_editor(visit, result)
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > CSV_BYTES {
            let why = format!(
                "the CSV would be over {} MiB; narrow the query, or use `porthole --server URL sql --format csv`",
                CSV_BYTES >> 20
            );
            return Err(io::Error::other(why));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn csv(visit: &Visit) -> Result<Reply> {
    let mut csv = Bounded(Vec::new());
    bounded_engine(visit)?.query(&logged_sql(visit)?)?.write_csv::<Problem>(&mut csv)?;
    Ok(Reply::Csv(String::from_utf8(csv.0).expect("its cells are text")))
}
