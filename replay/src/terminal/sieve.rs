//! Parses output, and spells out again only what draws: no title, clipboard, link, query or window command.

use avt::ansi::{CtcOp, DecMode, EdScope, ElScope, Function, SgrOp, TbcScope};
use avt::{Charset, Parser};

use super::paint::{colour, harmless};

/// Or eight bytes could stand for 65,535 cells.
const MOST_REPEATS: u16 = 500;

#[derive(Default)]
pub struct Sieve {
    parser: Parser,
    /// Whether a sequence may have begun and not ended.
    is_unsure: bool,
}

impl Sieve {
    /// Whether stored text draws as it stands, and need not be sifted.
    pub fn passes(&self, stored: &str) -> bool {
        !self.is_unsure
            && stored
                .bytes()
                .all(|it| matches!(it, b' '..=b'[' | b']'..=b'~' | b'\t' | b'\n' | b'\r'))
    }

    /// What it gives has only whole sequences.
    pub fn sift(&mut self, text: &str) -> String {
        let mut drawn = String::new();
        for line in text.split_inclusive('\n') {
            let (mut has_printed, mut has_fed) = (false, false);
            for function in self.parser.feed(line) {
                has_printed |= matches!(function, Function::Print(_));
                has_fed |= function == Function::Lf;
                drawn += &spelled(function);
            }
            // A string that was never ended would hide all that follows, so it ends with its line.
            if line.ends_with('\n') && !has_fed {
                (self.parser, has_printed) = (Parser::new(), true);
                drawn += "\r\n";
            }
            let may_begin = |it: char| it == '\x1b' || ('\u{80}'..='\u{9f}').contains(&it);
            self.is_unsure = line.contains(may_begin) || (self.is_unsure && !has_printed);
        }
        drawn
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
        Rep(count) => command(count.min(MOST_REPEATS), 'b'),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_hides_the_rest_or_multiplies_it() {
        let mut sieve = Sieve::default();
        assert_eq!(sieve.sift("a\x1b]0;never ended"), "a");
        assert!(!sieve.passes("more"));
        assert_eq!(sieve.sift("more\r\nseen\x07\x1b[65535b\x1b["), "\r\nseen\x1b[500b");
        assert_eq!(sieve.sift("31mred"), "\x1b[31mred");
        assert!(sieve.passes("plain\r\n"));
    }
}
