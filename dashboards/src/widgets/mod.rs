//! What pages are made of. Recorded text reaches a page only through [`values`].

pub mod chart;
pub mod page;
pub mod table;
pub mod values;

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Fields;

pub const SEVERITIES: [(&str, &str); 5] = [
    ("info", "Any"),
    ("low", "Low or worse"),
    ("medium", "Medium or worse"),
    ("high", "High or worse"),
    ("critical", "Critical"),
];

pub fn path(segments: &[&str]) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    format!(
        "/{}",
        Vec::from_iter(segments.iter().map(|it| utf8_percent_encode(it, ESCAPED).to_string()))
            .join("/")
    )
}

pub fn url(path: &str, fields: &[(&str, &str)]) -> String {
    fields.iter().fold(Fields::default(), |all, (name, value)| all.with(name, value)).on(path)
}

pub fn row_path(session: &str, seq: impl ToString) -> String {
    path(&["sessions", session, "rows", &seq.to_string()])
}

pub fn panel(title: &str, body: Markup) -> Markup {
    panel_with(title, html! {}, body)
}

/// `aside` stands beside its title.
pub fn panel_with(title: &str, aside: Markup, body: Markup) -> Markup {
    html! { section.panel { header { h2 { (title) } div.aside { (aside) } } (body) } }
}

/// Says what is not there, and what to do.
pub fn empty(what: &str, advice: Markup) -> Markup {
    html! { div.empty { p { strong { (what) } } p { (advice) } } }
}

/// The script puts that page's content here.
pub fn later(url: &str, what: &str) -> Markup {
    html! { div data-load=(url) { p.waiting { a href=(url) { (what) } } } }
}

pub fn select(label: &str, name: &str, choices: &[(&str, &str)], chosen: &str) -> Markup {
    html! {
        label { span { (label) } select name=(name) {
            @for (value, words) in choices { option value=(value) selected[*value == chosen] { (words) } }
        } }
    }
}

pub fn input(label: &str, name: &str, value: Option<&str>, hint: &str) -> Markup {
    html! { label.grow { span { (label) } input name=(name) value=[value] placeholder=(hint); } }
}

pub fn reason(hint: &str) -> Markup {
    html! { label.grow { span { "Reason" } input name="reason" required autocomplete="off" placeholder=(hint); } }
}

/// Those with no value are left out.
pub fn facts<const N: usize>(facts: [(&str, Option<Markup>); N]) -> Markup {
    html! { dl.facts { @for (name, value) in facts { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } } } }
}

/// A keyboard must be able to reach what scrolls.
pub fn scrolling(name: &str, body: Markup) -> Markup {
    html! { div.scroll tabindex="0" role="group" aria-label=(name) { (body) } }
}

pub fn pager(newer: Option<String>, older: Option<String>) -> Markup {
    html! {
        @if newer.is_some() || older.is_some() {
            p.pager {
                @if let Some(url) = newer { a.button href=(url) rel="prev" { "← Previous" } }
                @if let Some(url) = older { a.button href=(url) rel="next" { "Next →" } }
            }
        }
    }
}
