//! A replay for a pipe or a file: the output as plain lines, with the events between them.

use std::io::Write;

use avt::Parser;
use avt::ansi::Function;

use super::tape::Tape;
use crate::events::notable;
use crate::{Point, Recorded, Result};

const PAGE: usize = 100_000;

impl Tape {
    /// From `point` on. Output has a bar before it, so that it cannot pass for an event.
    pub fn write_transcript(
        &self,
        session: &Recorded,
        point: Point,
        mut to: impl Write,
    ) -> Result<()> {
        let mut since = (point != Point::Start).then(|| session.time_of(point)).transpose()?;
        let first = since.map_or(0, |since| self.count_at(since.saturating_sub(1)));
        let (mut pieces, mut parser, mut line) =
            (self.pieces[first..].iter().peekable(), Parser::new(), String::new());
        let mut output_until = |ts: i64, to: &mut dyn Write| {
            while let Some(piece) = pieces.next_if(|it| it.ts <= ts) {
                for function in parser.feed(&self.drawn(piece)) {
                    match function {
                        Function::Print(text) => line += &text,
                        Function::Ht => line.push('\t'),
                        Function::Cuf(_) | Function::Cr if !line.is_empty() => line.push(' '),
                        Function::Lf | Function::Nel => {
                            writeln!(to, "| {}", std::mem::take(&mut line).trim_end())?
                        }
                        Function::Cup(..) | Function::Vpa(_) if !line.trim().is_empty() => {
                            writeln!(to, "| {}", std::mem::take(&mut line).trim_end())?
                        }
                        _ => {}
                    }
                }
            }
            if ts == i64::MAX && !line.is_empty() { writeln!(to, "| {line}") } else { Ok(()) }
        };
        let mut last = None;
        loop {
            let mut page = notable(session, (since, None), "ts, seq", PAGE)?;
            page.retain(|it| Some((it.ts, it.seq)) > last && Some(it.ts) >= since);
            for event in &page {
                output_until(event.ts.min(i64::MAX - 1), &mut to)?;
                writeln!(to, "{}", event.line())?;
            }
            let Some(event) = page.last() else { return Ok(output_until(i64::MAX, &mut to)?) };
            (since, last) = (Some(event.ts), Some((event.ts, event.seq)));
        }
    }
}
