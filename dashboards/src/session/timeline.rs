//! The timeline. The server counts the rows into bins, so a browser draws the same few shapes for any session.

use maud::{Markup, html};
use porthole_schema::text::{printable, shorten};
use serde::Deserialize;

use super::scope::Scope;
use crate::Result;
use crate::widgets::chart::Stretch;
use crate::widgets::values::{count, length, time, zone};

const BINS: usize = 400;
const WIDTH: f64 = 1000.0;
const LANE_HEIGHT: usize = 20;
/// Each with its tables. Findings are above them, and gaps below.
const LANES: [(&str, &[&str]); 6] = [
    ("Conversation", &["messages", "calls"]),
    ("Programs", &["execs"]),
    ("Files", &["files", "versions"]),
    ("Network", &["connections", "dns"]),
    ("Streams", &["io"]),
    ("Syscalls", &["syscalls"]),
];
/// What was not watched stays so, unless it was one file or one flow.
const LASTING: &str = "kind = 'unwatched' and source != 'versions' and flow_id is null";
const HEIGHT: usize = LANE_HEIGHT * (LANES.len() + 2);

#[derive(Deserialize)]
struct Bin {
    lane: usize,
    bin: usize,
    rows: i64,
}

/// The findings or the gaps of one bin.
#[derive(Deserialize)]
struct Mark {
    ts: i64,
    until: Option<i64>,
    class: String,
    words: String,
    rows: i64,
}

/// Heights go by the logarithm, so that one row shows beside a thousand.
fn outline(bins: &[&Bin], lane: usize) -> String {
    let (most, width) =
        (bins.iter().map(|it| it.rows).max().unwrap_or(1) as f64, WIDTH / BINS as f64);
    let column = |it: &&Bin| {
        let height = 5.0 + 12.0 * (it.rows as f64).ln() / most.ln().max(1.0);
        format!(
            "M{} {}v-{height:.1}h{width}v{height:.1}z",
            it.bin as f64 * width,
            (lane + 2) * LANE_HEIGHT - 1
        )
    };
    bins.iter().map(column).collect()
}

fn controls(scope: &Scope) -> Markup {
    let (Stretch { from, to }, length) = (scope.shown, scope.shown.length());
    let centre = scope.at.filter(|it| (from..=to).contains(it)).unwrap_or(from + length / 2);
    let window = |start: i64, length: i64| {
        let from = start.min(scope.whole.to.saturating_sub(length)).max(scope.whole.from);
        Stretch { from, to: from.saturating_add(length) }
    };
    let moves = [
        ("earlier", "←", "Earlier", "[", window(from.saturating_sub(length / 2), length)),
        ("later", "→", "Later", "]", window(from.saturating_add(length / 2), length)),
        ("zoom-in", "+", "Zoom in", "+", window(centre - length / 4, length / 2)),
        (
            "zoom-out",
            "−",
            "Zoom out",
            "-",
            window(centre.saturating_sub(length), length.saturating_mul(2)),
        ),
        ("whole", "All", "All of the session", "0", scope.whole),
    ];
    html! { nav.segments aria-label="Zoom" { @for (id, sign, words, key, stretch) in moves {
        a id=(id) href=(scope.link(&scope.zoomed(stretch))) data-swap data-key=(key) aria-label=(words) title={ (words) " (" (key) ")" } { (sign) }
    } } }
}

pub fn draw(scope: &Scope) -> Result<Markup> {
    let (shown, bin) = (scope.shown, scope.shown.bin_sql(BINS));
    let tables = LANES.iter().enumerate().flat_map(|(lane, it)| {
        it.1.iter().map(move |table| format!("select {lane} as lane, ts from {table}"))
    });
    let bins: Vec<Bin> = scope.engine.rows(&format!(
        "select lane, {bin} as bin, count(*) as rows from ({}) group by 1, 2",
        Vec::from_iter(tables).join(" union all ")
    ))?;
    let findings: Vec<Mark> = scope.engine.rows(&format!(
        "select cast(min(ts) as bigint) as ts, null as until, severity as class, min(title) as words, count(*) as rows
        from findings where status = 'active' group by {bin}, severity, severity_rank order by severity_rank"
    ))?;
    let gaps: Vec<Mark> = scope.engine.rows(&format!(
        "select cast(min(ts) as bigint) as ts, max(coalesce(cast(until as bigint), case when {LASTING} then {} end)) as until, kind as class, min(reason) as words, count(*) as rows
        from gaps group by {bin}, kind",
        shown.to
    ))?;
    let x = |ts| format!("{:.2}", WIDTH * shown.share(ts).clamp(0.0, 1.0));
    let title = |it: &Mark| html! { title { (printable(&it.class)) ": " (printable(&shorten(&it.words, 200))) @if it.rows > 1 { ", and " (it.rows - 1) " more" } } };
    let own = |lane| Vec::from_iter(bins.iter().filter(|it| it.lane == lane));
    let total = |marks: &[Mark]| marks.iter().map(|it| it.rows).sum::<i64>();
    let lanes =
        LANES.iter().enumerate().map(|(lane, it)| (it.0, own(lane).iter().map(|it| it.rows).sum()));
    let lanes =
        [("Findings", total(&findings))].into_iter().chain(lanes).chain([("Gaps", total(&gaps))]);
    Ok(html! {
        section.panel.timeline aria-label="Timeline" {
            header {
                span { strong { (length(shown.length())) } " from " (time(shown.from)) }
                div.aside { span.muted.hint { "Scroll to zoom, drag to choose a stretch, click to place the playhead" } (controls(scope)) }
            }
            div.plot {
                dl { @for (name, rows) in lanes { div.none[rows == 0] { dt { (name) } dd { (count(rows)) } } } }
                svg #plot viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true"
                    data-from=(scope.offset(shown.from)) data-to=(scope.offset(shown.to)) data-end=(scope.offset(scope.whole.to)) {
                    @for gap in &gaps {
                        @let end = gap.until.unwrap_or(gap.ts);
                        @let width = (WIDTH * (shown.share(end).min(1.0) - shown.share(gap.ts).max(0.0))).max(3.0);
                        @let top = if gap.class == "lost" { 0 } else { HEIGHT - LANE_HEIGHT + 4 };
                        rect.gap.lost[gap.class == "lost"] x=(x(gap.ts)) width=(format!("{width:.2}")) y=(top) height=(HEIGHT - top - 3) { (title(gap)) }
                    }
                    @for lane in 0..LANES.len() { path.rows d=(outline(&own(lane), lane)) {} }
                    @for it in &findings { line class={ "mark " (printable(&it.class)) } x1=(x(it.ts)) x2=(x(it.ts)) y1="6" y2="14" { (title(it)) } }
                    rect #brush width="0" height=(HEIGHT) {}
                    @let at = scope.at.filter(|it| (shown.from..=shown.to).contains(it)).map_or("-1e6".into(), x);
                    line #playhead x1=(at) x2=(at) y1="0" y2=(HEIGHT) {}
                }
                (zone()) (shown.axis())
            }
        }
    })
}
