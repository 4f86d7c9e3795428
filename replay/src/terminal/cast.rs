//! asciicast v2. A player writes its bytes straight to a terminal, so it has only those that draw.

use std::io::{self, Write};

use serde_json::json;

use super::paint::harmless;
use super::tape::{Tape, What};
use crate::{Recorded, Result, events};

impl Tape {
    /// Findings are markers.
    pub fn write_cast(&self, session: &Recorded, mut to: impl Write) -> Result<()> {
        let (width, height) = self.size;
        let header = json!({
            "version": 2, "width": width, "height": height, "timestamp": session.started_at / 1_000_000_000,
            "title": format!("Porthole session {}", harmless(session.id.as_str())),
        });
        writeln!(to, "{header}")?;
        let mut write = |ts: i64, code: &str, data: &str| -> io::Result<()> {
            let microseconds = ts.saturating_sub(session.started_at).max(0) / 1000;
            writeln!(to, "{}", json!([microseconds as f64 / 1e6, code, data]))
        };
        let mut findings = events::findings(&session.engine)?.into_iter().peekable();
        for piece in &self.pieces {
            while let Some(finding) = findings.next_if(|it| it.ts < piece.ts) {
                write(finding.ts, "m", &finding.line())?;
            }
            match &piece.what {
                What::Shown(..) => write(piece.ts, "o", &self.drawn(piece))?,
                What::Typed(range) => write(
                    piece.ts,
                    "i",
                    &self.stored(range).replace(
                        |it: char| it > '~' && porthole_schema::text::is_unsafe(it),
                        "\u{fffd}",
                    ),
                )?,
                What::Resized(width, height) => write(piece.ts, "r", &format!("{width}x{height}"))?,
            }
        }
        Ok(findings.try_for_each(|finding| write(finding.ts, "m", &finding.line()))?)
    }
}
