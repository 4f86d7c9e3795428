//! asciicast v2. A player writes its bytes straight to a terminal, so they are parsed, and only
//! what draws is spelled out again: no title, clipboard, link, query or window command.

use std::io::{self, Write};

use avt::ansi::{CtcOp, DecMode, EdScope, ElScope, Function, SgrOp, TbcScope};
use avt::{Charset, Parser};
use serde_json::json;

use super::paint::{colour, harmless};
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
        let (mut parser, mut findings) =
            (Parser::new(), events::findings(&session.engine)?.into_iter().peekable());
        for piece in &self.pieces {
            while let Some(finding) = findings.next_if(|it| it.ts < piece.ts) {
                write(finding.ts, "m", &finding.line())?;
            }
            match &piece.what {
                What::Shown(stream, range) => write(
                    piece.ts,
                    "o",
                    &String::from_iter(parser.feed(&self.shown(stream, range)).map(spelled)),
                )?,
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

fn spelled(function: Function) -> String {
    use Function::*;
    let command = |number: u16, letter: char| match number {
        0 => format!("\x1b[{letter}"),
        _ => format!("\x1b[{number}{letter}"),
    };
    let modes = |modes: &[DecMode], letter: char| {
        let drawing =
            modes.iter().filter(|it| !matches!(it, DecMode::CursorKeys | DecMode::BracketedPaste));
        String::from_iter(drawing.map(|&mode| format!("\x1b[?{}{letter}", mode as u16)))
    };
    let charset =
        |slot: char, set| format!("\x1b{slot}{}", if set == Charset::Drawing { '0' } else { 'B' });
    match function {
        Print(text) => harmless(&text),
        Bs => "\x08".into(),
        Ht => "\t".into(),
        Lf => "\n".into(),
        Cr => "\r".into(),
        So => "\x0e".into(),
        Si => "\x0f".into(),
        Nel => "\x1bE".into(),
        Hts | Ctc(CtcOp::Set) => "\x1bH".into(),
        Ri => "\x1bM".into(),
        Decsc | Scosc => "\x1b7".into(),
        Decrc | Scorc => "\x1b8".into(),
        Decaln => "\x1b#8".into(),
        Decstr => "\x1b[!p".into(),
        // A full reset would take the viewer's scrollback.
        Ris => "\x1b[!p\x1b[0m\x1b[H\x1b[2J".into(),
        Gzd4(set) => charset('(', set),
        G1d4(set) => charset(')', set),
        Ich(count) => command(count, '@'),
        Cuu(count) => command(count, 'A'),
        Cud(count) | Vpr(count) => command(count, 'B'),
        Cuf(count) => command(count, 'C'),
        Cub(count) => command(count, 'D'),
        Cnl(count) => command(count, 'E'),
        Cpl(count) => command(count, 'F'),
        Cha(column) => command(column, 'G'),
        Cht(count) => command(count, 'I'),
        Il(count) => command(count, 'L'),
        Dl(count) => command(count, 'M'),
        Dch(count) => command(count, 'P'),
        Su(count) => command(count, 'S'),
        Sd(count) => command(count, 'T'),
        Ech(count) => command(count, 'X'),
        Cbt(count) => command(count, 'Z'),
        Rep(count) => command(count, 'b'),
        Vpa(row) => command(row, 'd'),
        Cup(row, column) => format!("\x1b[{};{}H", row.max(1), column.max(1)),
        Decstbm(top, 0) => command(top, 'r'),
        Decstbm(top, bottom) => format!("\x1b[{};{bottom}r", top.max(1)),
        Ed(EdScope::Below) => command(0, 'J'),
        Ed(EdScope::Above) => command(1, 'J'),
        Ed(EdScope::All) => command(2, 'J'),
        El(ElScope::ToRight) => command(0, 'K'),
        El(ElScope::ToLeft) => command(1, 'K'),
        El(ElScope::All) => command(2, 'K'),
        Tbc(TbcScope::CurrentColumn) | Ctc(CtcOp::ClearCurrentColumn) => command(0, 'g'),
        Tbc(TbcScope::All) | Ctc(CtcOp::ClearAll) => command(3, 'g'),
        Sm(set) => set.as_slice().iter().map(|&mode| command(mode as u16, 'h')).collect(),
        Rm(set) => set.as_slice().iter().map(|&mode| command(mode as u16, 'l')).collect(),
        Decset(set) => modes(set.as_slice(), 'h'),
        Decrst(set) => modes(set.as_slice(), 'l'),
        Sgr(styles) => styles.as_slice().iter().map(|&it| format!("\x1b[{}m", style(it))).collect(),
        Ed(_) | Decrsps(_) | Decst8c | Osc(_) | Xtwinops(_) => String::new(),
    }
}

fn style(style: SgrOp) -> String {
    use SgrOp::*;
    let number = match style {
        SetForegroundColor(it) => return colour(it, 30),
        SetBackgroundColor(it) => return colour(it, 40),
        Reset => 0,
        SetBoldIntensity => 1,
        SetFaintIntensity => 2,
        SetItalic => 3,
        SetUnderline => 4,
        SetBlink => 5,
        SetInverse => 7,
        SetStrikethrough => 9,
        ResetIntensity => 22,
        ResetItalic => 23,
        ResetUnderline => 24,
        ResetBlink => 25,
        ResetInverse => 27,
        ResetStrikethrough => 29,
        ResetForegroundColor => 39,
        ResetBackgroundColor => 49,
    };
    number.to_string()
}
