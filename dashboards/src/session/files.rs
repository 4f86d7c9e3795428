//! How the workspace differs between the two ends of the stretch, and every change to a file in it.

use maud::{Markup, html};
use porthole_replay::{IS_CHANGE, Point, changed};

use super::scope::Scope;
use super::{ROWS_SHOWN, listing, zoom_in_for_more};
use crate::Result;
use crate::search::Kind;
use crate::widgets::values::{code, lines, searchable, text};

/// The rest are opened one by one.
const PATCHES_AT_ONCE: usize = 10;
const PATCH_LINES: usize = 2000;

fn patch(patch: &str) -> Markup {
    let mut all = patch.trim_start().lines().skip(if patch.starts_with("\n---") { 2 } else { 0 });
    html! {
        pre.block.patch { @for line in all.by_ref().take(PATCH_LINES) {
            span.added[line.starts_with('+')].removed[line.starts_with('-')].muted[line.starts_with('@')] { (lines(&porthole_schema::text::shorten(line, 1000))) "\n" }
        } }
        @if all.next().is_some() { p.muted { "It goes on; " code { "porthole diff --patch" } " prints all of it." } }
    }
}

fn workspace(scope: &Scope) -> Result<Markup> {
    scope.visit.require("diff")?;
    let ends = (
        scope.bounds.0.map_or(Point::Start, Point::Time),
        scope.bounds.1.map_or(Point::End, Point::Time),
    );
    let Some((before, after)) = scope.session.files(ends.0)?.zip(scope.session.files(ends.1)?)
    else {
        return Ok(
            html! { p.muted { "This session has no workspace, so no file's bytes are kept. " code { "run --workspace" } " keeps them." } },
        );
    };
    let (changes, chosen) = (changed(&before.tree, &after.tree), scope.visit.field("file"));
    Ok(html! {
        @if changes.is_empty() { p.muted { "It is the same at both ends of this stretch." } }
        @for (place, change) in changes.iter().take(ROWS_SHOWN).enumerate() { div.change {
            @let is_open = chosen.map_or(place < PATCHES_AT_ONCE, |it| it == change.path);
            div.spread {
                (code(&change.line()))
                span {
                    @if !is_open { a href=(scope.link(&[("file", change.path.into())])) data-swap { "Show the change" } " " }
                    (searchable(Kind::Path, &format!("{}/{}", after.root.trim_end_matches('/'), change.path)))
                }
            }
            @if is_open { @let words = change.patch(&before.blobs, &after.blobs)?; @if !words.is_empty() { (patch(&words)) } }
        } }
        (zoom_in_for_more(changes.len() > ROWS_SHOWN))
    })
}

pub fn tab(scope: &Scope) -> Result<Markup> {
    let changes = format!(
        "select seq, ts, exe, op, path, new_path from files where {IS_CHANGE} order by ts, seq"
    );
    Ok(html! {
        div.padded {
            h2 { "The workspace, from the start of this stretch to its end" }
            (workspace(scope).unwrap_or_else(|problem| html! { p.muted { "It cannot be shown: " (text(&problem.to_string())) "." } }))
            h2 { "Every change to a file, in the workspace or not" }
        }
        (listing(scope, "Changes to files", &changes, scope.nothing("No change to a file"))?)
    })
}
