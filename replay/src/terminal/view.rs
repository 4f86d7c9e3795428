//! One frame of a replay: the recorded screen, the events beside it or below it, and two lines of status.

use std::fmt::Write;

use avt::Terminal;

use super::paint::{self, PLAIN};
use crate::events::Event;

/// Events go beside the screen if this much is left there.
const NARROWEST_PANEL: usize = 36;
const FEWEST_EVENTS: usize = 5;
const STATUS_LINES: usize = 2;

pub struct Frame<'a> {
    pub terminal: &'a Terminal,
    pub events: &'a [Event],
    /// Each is safe to print.
    pub status: [String; STATUS_LINES],
}

impl Frame<'_> {
    /// Lines do not wrap while it is shown, so one that is too long is cut.
    pub fn draw(&self, (width, height): (usize, usize)) -> String {
        let ((own_width, own_height), room) =
            (self.terminal.size(), height.saturating_sub(STATUS_LINES));
        let is_beside = width >= own_width + NARROWEST_PANEL;
        let shown =
            own_height.min(if is_beside { room } else { room.saturating_sub(FEWEST_EVENTS + 1) });
        let hidden = (self.terminal.cursor().row + 1).saturating_sub(shown);
        let mut lines = vec![String::new(); room];
        for (line, row) in
            lines.iter_mut().zip(self.terminal.screen().visible_rows().skip(hidden).take(shown))
        {
            *line = paint::row(row, width);
        }
        let (first, left) = if is_beside { (0, own_width + 1) } else { ((shown + 1).min(room), 1) };
        if !is_beside && shown < room {
            lines[shown] = "─".repeat(width);
        }
        let mut events = self.events[self.events.len().saturating_sub(room - first)..].iter();
        for line in &mut lines[first..] {
            let _ = write!(line, "\x1b[{left}G{}", if is_beside { "│" } else { "" });
            if let Some(event) = events.next() {
                let text = String::from_iter(event.line().chars().take(width.saturating_sub(left)));
                let _ = write!(
                    line,
                    "{}{text}{PLAIN}",
                    if event.is_finding() { "\x1b[1;31m" } else { "" }
                );
            }
        }
        let [state, keys] = &self.status;
        lines.extend([format!("\x1b[7m{state:width$.width$}{PLAIN}"), format!("{keys:.width$}")]);
        (1..).zip(lines).map(|(row, line)| format!("\x1b[{row};1H\x1b[2K{line}")).collect()
    }
}
