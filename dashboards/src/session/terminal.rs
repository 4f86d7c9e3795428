//! The terminal's player. The emulator runs here, and a browser gets only its cells.

use avt::{Color, Pen, Terminal};
use maud::{Markup, html};
use porthole_replay::Tape;
use porthole_schema::text::is_unsafe;
use porthole_store::View;

use super::scope::Scope;
use crate::Result;
use crate::visit::Visit;
use crate::widgets::page::Page;
use crate::widgets::values::{length, text};
use crate::widgets::{path, scrolling, select};

const SPEEDS: [(&str, &str); 5] =
    [("0.5", "½×"), ("1", "1×"), ("2", "2×"), ("8", "8×"), ("32", "32×")];
/// Changes that come sooner after one another share a frame.
const FRAME_NS: f64 = 40e6;
const FRAMES_AT_ONCE: usize = 100;
const BYTES_AT_ONCE: usize = 1 << 20;

/// The last one that was played, with what it was read from: its session, that one's last row and expiry, and the view.
pub struct KeptTape((String, i64, Option<i64>, View), Tape);

fn with_tape<T>(scope: &Scope, work: impl FnOnce(&mut Tape) -> Result<T>) -> Result<T> {
    scope.visit.require("export")?;
    let session = scope.session.engine.snapshot().session(scope.id())?.unwrap_or_default();
    let source = (
        scope.id().to_owned(),
        session.last_seq,
        session.expired.get("io").copied(),
        scope.visit.caller().view.clone(),
    );
    let kept = scope.visit.console.tape.take().filter(|it| it.0 == source);
    let mut tape = kept.map_or_else(|| Tape::read(&scope.session), |it| Ok(it.1))?;
    let done = work(&mut tape);
    scope.visit.console.tape.replace(Some(KeptTape(source, tape)));
    done
}

/// The nearest of the sixteen that the style has.
fn palette(colour: Color) -> u8 {
    let [red, green, blue] = match colour {
        Color::Indexed(index @ ..16) => return index,
        Color::Indexed(index @ ..232) => [36, 6, 1].map(|it| (index - 16) / it % 6 * 51),
        Color::Indexed(index) => [8 + 10 * (index - 232); 3],
        Color::RGB(it) => [it.r, it.g, it.b],
    };
    let most = red.max(green).max(blue);
    let hue =
        u8::from(red > most / 2) + 2 * u8::from(green > most / 2) + 4 * u8::from(blue > most / 2);
    match (most, hue) {
        (..48, _) => 0,
        (..150, 7) => 8,
        (220.., _) => hue + 8,
        _ => hue,
    }
}

/// Text is never drawn in the colour behind it.
fn classes(pen: &Pen) -> String {
    let (mut front, mut back) =
        (pen.foreground().map_or(7, palette), pen.background().map_or(0, palette));
    if pen.is_inverse() {
        (front, back) = (back, front);
    }
    let colour = if back == 0 { format!("c{front}") } else { format!("c{back} inverse") };
    let styles = [
        (pen.is_bold(), " bold"),
        (pen.is_italic(), " italic"),
        (pen.is_underline(), " underline"),
    ];
    colour + &String::from_iter(styles.iter().filter(|it| it.0).map(|it| it.1))
}

fn screen(terminal: &Terminal) -> Markup {
    let letter = |cell: &avt::Cell| if is_unsafe(cell.char()) { '\u{fffd}' } else { cell.char() };
    html! { @for row in terminal.screen().visible_rows() {
        @for run in row.cells().chunk_by(|a, b| a.pen() == b.pen()) {
            @let words = String::from_iter(run.iter().filter(|it| it.width() > 0).map(letter));
            @if run[0].pen().is_default() { (words) } @else { span class=(classes(run[0].pen())) { (words) } }
        }
        "\n"
    } }
}

pub fn tab(scope: &Scope) -> Result<Markup> {
    let at = scope.at.unwrap_or(scope.shown.to);
    let (screen, caveats) =
        with_tape(scope, |tape| Ok((screen(tape.terminal_at(at)), tape.caveats(&scope.session)?)))?;
    Ok(html! {
        div #player data-frames=(path(&["sessions", scope.id(), "frames"])) data-at=(scope.offset(at)) {
            div.fields.toolbar {
                button #play.primary type="button" data-key="p" { "Play" }
                button #step type="button" data-key="." { "Step" }
                label.grow.inline { span.unshown { "Playhead" }
                    input #seek type="range" min=(scope.offset(scope.shown.from)) max=(scope.offset(scope.shown.to)) step="any" value=(scope.offset(at)); }
                output #position { (length(at.saturating_sub(scope.whole.from))) }
                div.inline { (select("Speed", "speed", &SPEEDS, "1")) }
                label.inline { input type="checkbox" name="skip" checked; span { "Skip idle time" } }
            }
            (scrolling("The terminal's screen", html! { pre #screen.screen { (screen) } }))
        }
        @for caveat in &caveats { p.muted.more { "Note: " (text(caveat)) "." } }
    })
}

/// The screens that follow `at`, for the script.
pub fn frames(visit: &Visit, id: &str) -> Result<Page> {
    let (scope, speed) =
        (Scope::open(visit, id)?, visit.parsed::<f64>("speed")?.unwrap_or(1.0).clamp(0.0, 1000.0));
    let (mut at, mut frames, mut bytes) = (scope.at.unwrap_or(scope.shown.from), Vec::new(), 0);
    let has_more = with_tape(&scope, |tape| {
        while let Some(next) = tape.next_change(at).filter(|_| at < scope.shown.to) {
            if frames.len() == FRAMES_AT_ONCE || bytes > BYTES_AT_ONCE {
                return Ok(true);
            }
            at = next.saturating_add((FRAME_NS * speed) as i64).min(scope.shown.to);
            let screen = screen(tape.terminal_at(at));
            bytes += screen.0.len();
            frames.push(html! { pre.screen data-at=(scope.offset(at)) { (screen) } });
        }
        Ok(false)
    })?;
    Ok(Page::new(
        "Frames",
        html! { div #frames data-more[has_more] { @for frame in frames { (frame) } } },
    ))
}
