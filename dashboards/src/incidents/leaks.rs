//! What left, beside where it came from.

use maud::{Markup, html};
use serde::Deserialize;

use super::detail::Case;
use crate::Result;
use crate::search::Kind;
use crate::widgets::values::{block, code, program, searchable, text, time};
use crate::widgets::{facts, panel, row_path};

#[derive(Deserialize)]
struct Leak {
    seq: i64,
    ts: i64,
    exe: Option<String>,
    kind: Option<String>,
    fingerprint: Option<String>,
    name: Option<String>,
    source: Option<String>,
    reader_exe: Option<String>,
    source_excerpt: Option<String>,
    peer: Option<String>,
    encoding: Option<String>,
    excerpt: Option<String>,
    hint: Option<String>,
}

pub fn side_by_side(case: &Case) -> Result<Markup> {
    let leaks: Vec<Leak> = case.session.engine.rows(&format!(
        "select seq, cast(ts as bigint) as ts, exe, kind, fingerprint, name, source, reader_exe, source_excerpt, peer, encoding, excerpt, hint
        from sightings where action = 'sent' and (seq in ({0}) or row_seq in ({0})) order by seq limit 5",
        case.listed_seqs()
    ))?;
    let pair = |it: &Leak| {
        html! {
            div.leak {
                div {
                    h3 { "Source" }
                    (facts([
                        ("What", it.kind.as_deref().map(|kind| html! { (text(&kind.replace('_', " "))) @if let Some(hint) = &it.hint { " " (code(hint)) } })),
                        ("From", it.name.as_deref().or(it.source.as_deref()).map(|name| if name.starts_with('/') { searchable(Kind::Path, name) } else { code(name) })),
                        ("Read by", it.reader_exe.as_deref().map(program)),
                        ("Fingerprint", it.fingerprint.as_deref().map(|it| searchable(Kind::Fingerprint, it))),
                    ]))
                    @if let Some(words) = &it.source_excerpt { (block(words)) }
                }
                span.arrow aria-hidden="true" { "→" }
                div {
                    h3 { "Destination" }
                    (facts([
                        ("To", it.peer.as_deref().map(|peer| searchable(Kind::of_peer(peer), peer))),
                        ("Sent by", it.exe.as_deref().map(program)),
                        ("Encoded as", it.encoding.as_deref().map(text)),
                        ("When", Some(html! { a href=(row_path(case.session.id.as_str(), it.seq)) { (time(it.ts)) } })),
                    ]))
                    @if let Some(words) = &it.excerpt { (block(words)) }
                }
            }
        }
    };
    Ok(
        html! { @if !leaks.is_empty() { (panel("What left", html! { @for leak in &leaks { (pair(leak)) } })) } },
    )
}
