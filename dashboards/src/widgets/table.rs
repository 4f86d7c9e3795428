//! Any query's answer as a table, with each value a link to where it leads.

use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use arrow::datatypes::{DataType, Field, SchemaRef};
use maud::{Markup, html};
use porthole_query::{Answer, Engine, text_rows};
use porthole_schema::text::shorten;

use super::values::{self, bare_time, chip, code, searchable, severity, short_id, text, zone};
use super::{path, row_path, scrolling};
use crate::Result;
use crate::search::Kind;

/// More than a cell shows, and than a link takes.
const KEPT_CHARACTERS: usize = 5000;

pub struct Table {
    pub schema: SchemaRef,
    pub rows: Vec<Vec<String>>,
    /// Whether the answer goes on.
    pub has_more: bool,
}

pub fn time_in(field: &Field, cell: &str) -> Option<i64> {
    let is_time =
        matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32 | DataType::Date64);
    is_time.then(|| string_to_timestamp_nanos(cell).ok()).flatten()
}

/// A column's name says what its values are. `session` is that of the row.
pub fn value(field: &Field, cell: &str, session: Option<&str>) -> Markup {
    // A date is the same in every zone.
    if let Some(ts) =
        time_in(field, cell).filter(|_| matches!(field.data_type(), DataType::Timestamp(..)))
    {
        return if ts % 1_000_000_000 == 0 { bare_time(ts) } else { values::bare_exact_time(ts) };
    }
    match (field.name().as_str(), session) {
        _ if cell.is_empty() => html! {},
        ("seq" | "row_seq", Some(session)) if field.data_type().is_integer() => {
            html! { a href=(row_path(session, cell)) { "#" (cell) } }
        }
        _ if field.data_type().is_numeric() => html! { (cell) },
        _ if cell.chars().count() > values::LINE_LIMIT => {
            html! { details { summary { (text(&shorten(cell, 100))) } (values::block(cell)) } }
        }
        _ if cell.contains("://") => text(cell),
        ("session_id" | "parent_session_id", _) if cell != porthole_schema::SessionId::STORE => {
            values::session(cell, None)
        }
        ("incident_id", _) => {
            html! { a href=(path(&["incidents", cell])) { (code(&short_id(cell))) } }
        }
        ("rule", _) => values::rule(cell),
        ("severity", _) => severity(cell),
        ("status" | "decision" | "verdict", _) => chip(cell),
        (name, _) => match Kind::of_value(name, cell) {
            Some(kind) => searchable(kind, cell),
            None if matches!(name, "cmdline" | "command" | "argv" | "detail")
                || name.ends_with("_id") =>
            {
                code(cell)
            }
            None => text(cell),
        },
    }
}

impl Table {
    pub fn of(engine: &Engine, sql: &str, limit: usize) -> Result<Self> {
        let Answer { schema, batches } = engine.query(sql)?;
        let mut rows = Vec::new();
        for batch in batches {
            for row in text_rows(&batch?)? {
                if rows.len() == limit {
                    return Ok(Self { schema, rows, has_more: true });
                }
                rows.push(
                    row?.iter().map(|it| shorten(it, KEPT_CHARACTERS).into_owned()).collect(),
                );
            }
        }
        Ok(Self { schema, rows, has_more: false })
    }

    /// With its columns' names as they are.
    pub fn raw(&self, name: &str) -> Markup {
        self.html(name, None, &str::to_owned)
    }

    /// `otherwise` is for no rows. `session` is that of them all, if they are of one.
    pub fn titled(&self, name: &str, session: Option<&str>, otherwise: Markup) -> Markup {
        let heading = |column: &str| {
            let words = match column {
                "ts" => "time",
                "seq" => "row",
                "exe" => "program",
                other => other.trim_end_matches("_id"),
            };
            words[..1].to_uppercase() + &words[1..].replace('_', " ")
        };
        if self.rows.is_empty() { otherwise } else { self.html(name, session, &heading) }
    }

    fn html(&self, name: &str, session: Option<&str>, heading: &dyn Fn(&str) -> String) -> Markup {
        let (fields, session_column) =
            (self.schema.fields(), self.schema.index_of("session_id").ok());
        let table = html! {
            table {
                thead { tr { @for field in fields {
                    th.number[field.data_type().is_numeric()] scope="col" {
                        (text(&heading(field.name()))) @if matches!(field.data_type(), DataType::Timestamp(..)) { " " (zone()) }
                    }
                } } }
                tbody { @for row in &self.rows {
                    @let session = session_column.map(|it| row[it].as_str()).filter(|it| !it.is_empty()).or(session);
                    tr { @for (field, cell) in fields.iter().zip(row) {
                        td.number[field.data_type().is_numeric()].long[cell.len() > 48] { (value(field, cell, session)) }
                    } }
                } }
            }
        };
        scrolling(name, table)
    }
}
