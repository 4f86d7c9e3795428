//! The examples and the schema, beside the editor.

use maud::{Markup, html};
use serde::Deserialize;

use crate::Result;
use crate::visit::Visit;
use crate::widgets::{panel, url};

struct Example {
    group: &'static str,
    title: &'static str,
    /// With the comment that explains it.
    sql: &'static str,
}

#[derive(Deserialize)]
struct Described {
    #[serde(alias = "column_name")]
    name: String,
    #[serde(alias = "data_type")]
    kind: String,
    description: String,
}

fn example(entry: &'static str) -> Example {
    let (heading, sql) = entry.trim().split_once('\n').expect("it has a heading");
    let (group, title) =
        heading.trim_start_matches("-- ").split_once(": ").expect("that has a group");
    Example { group, title, sql }
}

pub fn examples() -> Markup {
    let all = Vec::from_iter(include_str!("examples.sql").split("\n\n").map(example));
    panel(
        "Examples",
        html! { div #examples { @for group in all.chunk_by(|a, b| a.group == b.group) {
            details.group open[group[0].group == all[0].group] { summary { (group[0].group) } ul { @for it in group { li { a href=(url("/hunt", &[("sql", it.sql)])) { (it.title) } } } } }
        } } },
    )
}

/// The script takes its completions from here.
pub fn schema(visit: &Visit) -> Result<Markup> {
    if let Some(known) = visit.console.schema.get() {
        return Ok(known.clone());
    }
    let engine = porthole_query::Engine::of(Default::default())?;
    let (functions, mut tables): (Vec<Described>, Vec<_>) =
        engine.rows("describe")?.into_iter().partition(|it: &Described| it.kind == "function");
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    let listing = html! { div #schema {
        @for table in &tables { details.group data-table=(table.name) {
            summary { code { (table.name) } }
            p.muted { (table.description) }
            dl { @for column in engine.rows::<Described>(&format!("describe {}", table.name))? {
                dt data-word=(column.name) { code { (column.name) } " " span.muted { (column.kind) } } dd { (column.description) }
            } }
        } }
        details.group { summary { "Functions" } dl { @for it in &functions {
            dt data-word=[it.name.split('(').next()] { code { (it.name) } } dd { (it.description) }
        } } }
    } };
    Ok(visit.console.schema.get_or_init(|| panel("Tables", listing)).clone())
}
