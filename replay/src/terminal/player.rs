//! Plays a tape on the caller's terminal.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use crossterm::{cursor, execute, terminal};
use porthole_schema::text::printable;

use super::tape::Tape;
use super::timeline::Timeline;
use super::view::Frame;
use crate::{Point, Recorded, Result, events};

const FRAME: Duration = Duration::from_millis(33);
const SECOND_NS: i64 = 1_000_000_000;
/// With idle time skipped, no wait is longer.
const LONGEST_WAIT_NS: i64 = SECOND_NS;
const SPEEDS: std::ops::RangeInclusive<f64> = 1.0 / 64.0..=4096.0;
const KEYS: &str = "space pause  , . step  ←→↓↑ 0-9 seek  +- speed  n N finding  i idle  q quit";

pub struct Controls {
    pub from: Point,
    pub speed: f64,
    pub is_paused: bool,
    pub skips_idle: bool,
}

struct Player<'a> {
    tape: Tape,
    timeline: Timeline<'a>,
    controls: Controls,
    findings: Vec<i64>,
    start: i64,
    end: i64,
    now: i64,
}

/// While it lives, the screen is the player's.
struct Takeover;

impl Takeover {
    fn begin() -> std::io::Result<Self> {
        terminal::enable_raw_mode()?;
        execute!(stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)
            .map(|()| Self)
    }
}

impl Drop for Takeover {
    fn drop(&mut self) {
        let _ = execute!(
            stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}

/// Returns when the viewer quits. The first of `caveats` is shown at the end.
pub fn play(session: &Recorded, tape: Tape, controls: Controls, caveats: &[String]) -> Result<()> {
    let findings = Vec::from_iter(events::findings(&session.engine)?.iter().map(|it| it.ts));
    let last = tape.pieces.last().map(|it| it.ts).max(findings.last().copied());
    let (start, end) = (session.started_at, session.last_time().max(last.unwrap_or(0)));
    let now = session.time_of(controls.from)?.clamp(start, end);
    let mut player =
        Player { tape, timeline: Timeline::new(session), controls, findings, start, end, now };
    let (_takeover, mut drawn) = (Takeover::begin()?, String::new());
    loop {
        let (width, height) =
            terminal::size().ok().filter(|it| it.0 > 0 && it.1 > 0).unwrap_or((80, 24));
        let help = caveats
            .first()
            .filter(|_| player.now == end)
            .map_or(KEYS.into(), |it| format!("q quit; {}", printable(it)));
        let status = [player.status(session), help];
        let (events, next_event) = player.timeline.around(player.now)?;
        let frame = Frame { terminal: player.tape.terminal_at(player.now), events, status };
        let frame = frame.draw((width.into(), height.into()));
        if frame != drawn {
            stdout().write_all(frame.as_bytes()).and_then(|()| stdout().flush())?;
            drawn = frame;
        }
        let next = player.tape.pieces.get(player.tape.count_at(player.now)).map(|it| it.ts);
        let next = next.into_iter().chain(next_event).min().unwrap_or(end).min(end);
        let (is_still, since) = (player.controls.is_paused || player.now == end, Instant::now());
        let pressed = (is_still || event::poll(FRAME)?).then(event::read).transpose()?;
        if !is_still {
            player.advance(since.elapsed(), next);
        }
        match pressed {
            Some(event::Event::Key(key)) if !player.obey(key, next)? => return Ok(()),
            Some(event::Event::Resize(..)) => drawn.clear(),
            _ => {}
        }
    }
}

impl Player<'_> {
    fn advance(&mut self, elapsed: Duration, next: i64) {
        self.now = self
            .now
            .saturating_add((elapsed.as_nanos() as f64 * self.controls.speed) as i64)
            .min(self.end);
        if self.controls.skips_idle {
            self.now = self.now.max(next.saturating_sub(LONGEST_WAIT_NS));
        }
    }

    /// False to quit. `next` is the time of the next output or event.
    fn obey(&mut self, key: KeyEvent, next: i64) -> Result<bool> {
        let (controls, now) = (&mut self.controls, self.now);
        let (mut seek, mut stops) = (now, false);
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return Ok(false),
            KeyCode::Char('c' | 'd') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Ok(false);
            }
            KeyCode::Char(' ') => controls.is_paused ^= true,
            KeyCode::Char('i') => controls.skips_idle ^= true,
            KeyCode::Char('+' | '=') => controls.speed = (controls.speed * 2.0).min(*SPEEDS.end()),
            KeyCode::Char('-') => controls.speed = (controls.speed / 2.0).max(*SPEEDS.start()),
            KeyCode::Char('.') => (seek, stops) = (next, true),
            KeyCode::Char(',') => {
                let piece = self.tape.pieces[..self.tape.count_at(now.saturating_sub(1))]
                    .last()
                    .map(|it| it.ts);
                let event = self.timeline.around(now.saturating_sub(1))?.0.last().map(|it| it.ts);
                (seek, stops) = (piece.max(event).unwrap_or(self.start), true);
            }
            KeyCode::Char('n') => {
                (seek, stops) =
                    (self.findings.iter().copied().find(|&ts| ts > now).unwrap_or(now), true)
            }
            KeyCode::Char('N') => {
                (seek, stops) =
                    (self.findings.iter().copied().rfind(|&ts| ts < now).unwrap_or(now), true)
            }
            KeyCode::Right => seek = now.saturating_add(5 * SECOND_NS),
            KeyCode::Left => seek = now.saturating_sub(5 * SECOND_NS),
            KeyCode::Up | KeyCode::PageDown => seek = now.saturating_add(60 * SECOND_NS),
            KeyCode::Down | KeyCode::PageUp => seek = now.saturating_sub(60 * SECOND_NS),
            KeyCode::Home | KeyCode::Char('g') => seek = self.start,
            KeyCode::End | KeyCode::Char('G') => seek = self.end,
            KeyCode::Char(digit @ '0'..='9') => {
                seek = self.start
                    + self.end.saturating_sub(self.start) / 10 * i64::from(digit as u8 - b'0')
            }
            _ => {}
        }
        self.controls.is_paused |= stops;
        self.now = seek.clamp(self.start, self.end);
        Ok(true)
    }

    fn status(&self, session: &Recorded) -> String {
        let time = |ts: i64| {
            let tenths = ts.saturating_sub(self.start) / (SECOND_NS / 10);
            format!(
                "{}:{:02}:{:02}.{}",
                tenths / 36_000,
                tenths / 600 % 60,
                tenths / 10 % 60,
                tenths % 10
            )
        };
        let Controls { speed, is_paused, skips_idle, .. } = self.controls;
        let state = if self.now == self.end {
            "ended"
        } else if is_paused {
            "paused"
        } else {
            "playing"
        };
        let passed = self.findings.partition_point(|&ts| ts <= self.now);
        format!(
            " {:.8} {state} {} / {}  x{speed}{}  findings {passed}/{}",
            printable(session.id.as_str()),
            time(self.now),
            time(self.end),
            if skips_idle { "  skipping idle" } else { "" },
            self.findings.len()
        )
    }
}
