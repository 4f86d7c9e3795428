//! A recorded value on a page. It stays text, and all of its characters can be seen.

use bytesize::ByteSize;
use chrono::{DateTime, SecondsFormat};
use maud::{Markup, html};
use porthole_schema::Severity;
use porthole_schema::text::{is_unsafe, shorten};

use super::path;
use crate::search::Kind;

pub const LINE_LIMIT: usize = 400;
const BLOCK_LIMIT: usize = 200_000;
/// A longer link might not fit a request.
const LINKED_BYTES: usize = 4096;

fn spelled_out(text: &str, is_hidden: impl Fn(char) -> bool + Copy) -> Markup {
    html! {
        @for piece in text.split_inclusive(is_hidden) {
            @match piece.chars().next_back().filter(|it| is_hidden(*it)) {
                Some(last) => { (&piece[..piece.len() - last.len_utf8()]) span.unseen { (last.escape_default()) } }
                None => (piece),
            }
        }
    }
}

/// On one line. Right-to-left letters in it move nothing around it.
pub fn text(text: &str) -> Markup {
    html! { bdi dir="ltr" { (spelled_out(&shorten(text, LINE_LIMIT), is_unsafe)) } }
}

pub fn code(words: &str) -> Markup {
    html! { code { (text(words)) } }
}

/// With its lines.
pub fn lines(text: &str) -> Markup {
    spelled_out(&shorten(text, BLOCK_LIMIT), |it| is_unsafe(it) && !matches!(it, '\n' | '\t'))
}

pub fn block(text: &str) -> Markup {
    html! { pre.block { (lines(text)) } }
}

/// A link to the search for it. What looks like a URL is never a link, wherever that would lead.
pub fn searchable(kind: Kind, value: &str) -> Markup {
    match value.contains("://") || value.trim().is_empty() || value.len() > LINKED_BYTES {
        true => code(value),
        false => html! { a.value href=(kind.search_for(value)) { (code(value)) } },
    }
}

pub fn program(exe: &str) -> Markup {
    searchable(Kind::Program, exe)
}

pub fn short_id(id: &str) -> String {
    id.chars().take(8).collect()
}

pub fn session(id: &str, name: Option<&str>) -> Markup {
    html! {
        a.session href=(path(&["sessions", id])) {
            @match name { Some(name) => (text(&shorten(name, 60))), None => (code(&short_id(id))) }
        }
    }
}

pub fn rule(id: &str) -> Markup {
    html! { a href=(path(&["rules", id])) { (code(id)) } }
}

/// Its word and its bars say what its colour does.
pub fn severity(name: &str) -> Markup {
    let Ok(severity) = name.parse::<Severity>() else { return text(name) };
    html! {
        span class={ "severity " (severity.name()) } {
            span.bars aria-hidden="true" { @for bar in 0..4 { i.on[bar < severity.rank()] {} } }
            (severity.name())
        }
    }
}

pub fn chip(words: &str) -> Markup {
    html! { span.chip { (text(words)) } }
}

pub fn warning(words: &str) -> Markup {
    html! { span.chip.bad { (text(words)) } }
}

pub fn iso(ts: i64) -> String {
    DateTime::from_timestamp_nanos(ts).to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// The script knows these patterns too.
pub fn formatted(ts: i64, pattern: &str) -> String {
    DateTime::from_timestamp_nanos(ts).format(pattern).to_string()
}

fn time_as(ts: i64, pattern: &str) -> Markup {
    html! { time datetime=(iso(ts)) data-time=(iso(ts)) data-pattern=(pattern) { (formatted(ts, pattern)) } }
}

/// UTC, until the script makes it local.
pub fn zone() -> Markup {
    html! { span.zone { "UTC" } }
}

pub fn time(ts: i64) -> Markup {
    html! { span.when { (time_as(ts, "%F %T")) " " (zone()) } }
}

pub fn exact_time(ts: i64) -> Markup {
    html! { span.when { (bare_exact_time(ts)) " " (zone()) } }
}

/// For a column whose heading has the [`zone`].
pub fn bare_time(ts: i64) -> Markup {
    time_as(ts, "%F %T")
}

pub fn bare_exact_time(ts: i64) -> Markup {
    time_as(ts, "%F %T%.3f")
}

/// As [`bare_time`], within a session.
pub fn clock(ts: i64) -> Markup {
    time_as(ts, "%T%.3f")
}

/// In its two largest units.
pub fn length(ns: i64) -> String {
    match ns.max(0) / 1_000_000 {
        0 => format!("{} µs", ns.max(0) / 1000),
        ms @ ..1000 => format!("{ms} ms"),
        ms @ ..60_000 => format!("{:.1} s", ms as f64 / 1e3),
        ms @ ..3_600_000 => format!("{} min {} s", ms / 60_000, ms / 1000 % 60),
        ms @ ..86_400_000 => format!("{} h {} min", ms / 3_600_000, ms / 60_000 % 60),
        ms => format!("{} d {} h", ms / 86_400_000, ms / 3_600_000 % 24),
    }
}

pub fn ago(ts: i64) -> String {
    match porthole_schema::now_ns().saturating_sub(ts) / 1_000_000_000 {
        ..2 => "just now".into(),
        seconds @ ..60 => format!("{seconds} s ago"),
        seconds => format!("{} ago", length(seconds * 1_000_000_000)),
    }
}

pub fn count(count: i64) -> String {
    porthole_replay::number(count.max(0) as usize)
}

pub fn counted(count: i64, one: &str, many: &str) -> String {
    porthole_replay::counted(count.max(0) as usize, one, many)
}

pub fn bytes(count: i64) -> String {
    ByteSize(count.max(0) as u64).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_hidden_characters_are_spelled_out() {
        assert_eq!(
            text("<b>a\u{202e}\n").0,
            r#"<bdi dir="ltr">&lt;b&gt;a<span class="unseen">\u{202e}</span><span class="unseen">\n</span></bdi>"#
        );
        assert!(!searchable(Kind::Path, "https://example.org/").0.contains("href"));
    }
}
