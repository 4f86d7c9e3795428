//! All that a session showed and was typed, in order, and the screen at any time.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use avt::ansi::Function;
use avt::{Parser, Terminal};
use porthole_schema::{Cells, text};

use super::paint;
use super::sieve::Sieve;
use crate::{Point, Recorded, Result};

/// For output that went to no terminal.
const USUAL_SIZE: (usize, usize) = (80, 24);
const LONGEST_SIDE: i64 = 1000;
const WORTH_SKIPPING: usize = if cfg!(test) { 1 } else { 100 };
/// After so much work the screen is kept, to seek back from.
const KEEP_EVERY: usize = if cfg!(test) { 500 } else { 1 << 20 };

pub(crate) struct Piece {
    pub ts: i64,
    pub seq: i64,
    pub what: What,
    /// Where the tape has what it draws, unless that is as it was stored.
    sifted: Option<Range<usize>>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum What {
    /// By its stream.
    Shown(&'static str, Range<usize>),
    Typed(Range<usize>),
    Resized(usize, usize),
}

pub struct Tape {
    /// As the column has it.
    text: String,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) size: (usize, usize),
    /// Bytes that were shown, and typed, and whose text is not stored.
    pub(crate) unkept: [i64; 2],
    terminal: Terminal,
    /// How many pieces the terminal has had.
    fed: usize,
    /// A number of pieces, and the terminal's size and state after them.
    kept: Vec<(usize, (usize, usize), String)>,
}

/// What to feed a rerun.
pub struct Input {
    /// Each with its time from the start of the command.
    pub pieces: Vec<(Duration, Vec<u8>)>,
    /// Bytes of it that were not stored.
    pub unkept: i64,
}

fn size(width: Option<i64>, height: Option<i64>) -> Option<(usize, usize)> {
    let side =
        |cells: Option<i64>| Some(cells.filter(|&it| it > 0)?.clamp(2, LONGEST_SIDE) as usize);
    side(width).zip(side(height))
}

fn as_on_a_terminal<'a>(stream: &str, text: &'a str) -> Cow<'a, str> {
    if stream == "tty" { text.into() } else { text.replace('\n', "\r\n").into() }
}

fn terminal((width, height): (usize, usize)) -> Terminal {
    Terminal::new(width, height).expect("no side is 0")
}

impl Tape {
    pub fn read(session: &Recorded) -> Result<Self> {
        let (mut text, mut pieces, mut unkept, mut first_size) =
            (String::new(), Vec::new(), [0; 2], None);
        let sizes = "select seq, ts, event, width, height from lifecycle where width is not null";
        for batch in session.engine.query(sizes)?.batches {
            let batch = batch?;
            let (cells, events) = (Cells(&batch), Cells(&batch).texts("event"));
            let [widths, heights] = ["width", "height"].map(|it| cells.ints(it));
            for (row, (&seq, &ts)) in cells.seqs().iter().zip(cells.times()).enumerate() {
                match (events(row), size(widths(row), heights(row))) {
                    (Some("resize"), Some((width, height))) => pieces.push(Piece {
                        ts,
                        seq,
                        sifted: None,
                        what: What::Resized(width, height),
                    }),
                    (_, size) => first_size = first_size.or(size),
                }
            }
        }
        let streams = "select seq, ts, stream, direction, text, bytes from io where stream in ('stdin', 'stdout', 'stderr', 'tty')";
        for batch in session.engine.query(streams)?.batches {
            let batch = batch?;
            let (cells, lengths) = (Cells(&batch), Cells(&batch).ints("bytes"));
            let [streams, directions, texts] =
                ["stream", "direction", "text"].map(|it| cells.texts(it));
            for (row, (&seq, &ts)) in cells.seqs().iter().zip(cells.times()).enumerate() {
                let (is_typed, start) = (directions(row) == Some("in"), text.len());
                let Some(own) = texts(row) else {
                    unkept[usize::from(is_typed)] =
                        lengths(row).unwrap_or(0).saturating_add(unkept[usize::from(is_typed)]);
                    continue;
                };
                text += own;
                let stream = ["stdout", "stderr"]
                    .into_iter()
                    .find(|it| streams(row) == Some(it))
                    .unwrap_or("tty");
                let what = if is_typed {
                    What::Typed(start..text.len())
                } else {
                    What::Shown(stream, start..text.len())
                };
                pieces.push(Piece { ts, seq, sifted: None, what });
            }
        }
        Ok(Self::of(text, pieces, first_size.unwrap_or(USUAL_SIZE), unkept))
    }

    fn of(
        mut text: String,
        mut pieces: Vec<Piece>,
        size: (usize, usize),
        unkept: [i64; 2],
    ) -> Self {
        // A word that was held back to be masked has a later `seq`, and its own time.
        pieces.sort_by_key(|piece| (piece.ts, piece.seq));
        let mut sieve = Sieve::default();
        for piece in &mut pieces {
            if let What::Shown(stream, range) = &piece.what
                && !sieve.passes(&text[range.clone()])
            {
                let (bytes, start) = (text::to_bytes(&text[range.clone()]), text.len());
                text += &sieve.sift(&as_on_a_terminal(stream, &String::from_utf8_lossy(&bytes)));
                piece.sifted = Some(start..text.len());
            }
        }
        Self { text, pieces, size, unkept, terminal: terminal(size), fed: 0, kept: Vec::new() }
    }

    pub(crate) fn stored(&self, range: &Range<usize>) -> &str {
        &self.text[range.clone()]
    }

    /// It can do nothing but draw.
    pub(crate) fn drawn(&self, piece: &Piece) -> Cow<'_, str> {
        match (&piece.sifted, &piece.what) {
            (Some(range), _) => self.stored(range).into(),
            (None, What::Shown(stream, range)) => as_on_a_terminal(stream, self.stored(range)),
            (None, _) => "".into(),
        }
    }

    /// How many pieces had come by then.
    pub(crate) fn count_at(&self, ts: i64) -> usize {
        self.pieces.partition_point(|piece| piece.ts <= ts)
    }

    /// When the screen may next change.
    pub fn next_change(&self, ts: i64) -> Option<i64> {
        self.pieces[self.count_at(ts)..]
            .iter()
            .find(|it| !matches!(it.what, What::Typed(_)))
            .map(|it| it.ts)
    }

    /// Its cells may hold any character.
    pub fn terminal_at(&mut self, ts: i64) -> &Terminal {
        let wanted = self.count_at(ts);
        let kept = self.kept[..self.kept.partition_point(|it| it.0 <= wanted)].last();
        if wanted < self.fed || kept.is_some_and(|it| it.0 > self.fed) {
            (self.fed, self.terminal) =
                (kept.map_or(0, |it| it.0), terminal(kept.map_or(self.size, |it| it.1)));
            self.terminal.feed(kept.map_or("", |it| it.2.as_str()));
        }
        let (mut work, mut plain_until) = (0, 0);
        while self.fed < wanted {
            if self.fed >= plain_until {
                (self.fed, plain_until) = self.still_in_sight(wanted);
            }
            match &self.pieces[self.fed].what {
                What::Shown(..) => {
                    let drawn = self.drawn(&self.pieces[self.fed]).into_owned();
                    work += drawn.len();
                    self.terminal.feed(drawn.as_str());
                }
                &What::Resized(width, height) => self.terminal.resize(width, height),
                What::Typed(_) => {}
            }
            self.fed += 1;
            // After a skip, the screen is right only at the end of the run.
            let is_right = self.fed >= plain_until;
            if is_right && work > KEEP_EVERY && self.kept.last().is_none_or(|it| it.0 < self.fed) {
                self.kept.push((self.fed, self.terminal.size(), self.terminal.dump()));
                work = 0;
            }
        }
        &self.terminal
    }

    /// Plain lines that others have scrolled away leave no trace, so a long log is not fed at all.
    /// Gives the first piece to feed, and the end of the run of plain ones that it is in.
    fn still_in_sight(&self, wanted: usize) -> (usize, usize) {
        let is_plain = |piece: &&Piece| {
            let commands = |range| self.stored(range).contains(['\x0e', '\x0f', '\x1b']);
            !matches!(piece.what, What::Resized(..)) && !piece.sifted.as_ref().is_some_and(commands)
        };
        let end = self.fed + self.pieces[self.fed..wanted].iter().take_while(is_plain).count();
        let lines = |piece: &Piece| self.drawn(piece).matches("\r\n").count();
        let (mut first, mut after) = (end, 0);
        while first > self.fed && after <= 2 * self.terminal.size().1 {
            first -= 1;
            after += lines(&self.pieces[first]);
        }
        (
            if first > self.fed + WORTH_SKIPPING && self.scrolls_whole() {
                first
            } else {
                self.fed
            },
            end,
        )
    }

    /// Whether it has no margins. Only its dump tells.
    fn scrolls_whole(&self) -> bool {
        !Parser::new().feed(&self.terminal.dump()).any(|it| matches!(it, Function::Decstbm(..)))
    }

    /// The screen as lines of plain text. It is safe to print.
    pub fn screen(&mut self, session: &Recorded, point: Point) -> Result<String> {
        let rows = self.terminal_at(session.time_of(point)?).screen().visible_rows();
        Ok(rows.map(|row| format!("{}\n", paint::harmless(&row.text()).trim_end())).collect())
    }

    /// What came after `point`.
    pub fn input(&self, session: &Recorded, point: Point) -> Result<Input> {
        #[derive(serde::Deserialize)]
        struct Start {
            ts: Option<i64>,
        }
        let sql = "select cast(min(ts) as bigint) as ts from lifecycle where event = 'sensor_start' and witness = 'guest'";
        let began = session
            .engine
            .rows::<Start>(sql)?
            .pop()
            .and_then(|it| it.ts)
            .unwrap_or(session.started_at);
        let from = session.time_of(point)?;
        let typed =
            self.pieces[self.count_at(from)..].iter().filter_map(|piece| match &piece.what {
                What::Typed(range) => {
                    let after = Duration::from_nanos(
                        piece.ts.saturating_sub(began.max(from)).max(0) as u64,
                    );
                    Some((after, text::to_bytes(self.stored(range))))
                }
                _ => None,
            });
        Ok(Input { pieces: typed.collect(), unkept: self.unkept[1] })
    }

    /// What a replay lacks.
    pub fn caveats(&self, session: &Recorded) -> Result<Vec<String>> {
        let mut caveats = session.caveats(&["io"])?;
        if self.unkept[0] > 0 {
            caveats.push(format!("the text of {} bytes of output is not stored", self.unkept[0]));
        } else if !session.is_imported
            && !self.pieces.iter().any(|it| matches!(it.what, What::Shown(..)))
        {
            caveats.push("no output was recorded".into());
        }
        Ok(caveats)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seek_shows_what_feeding_everything_shows() {
        let words = [
            "line\r\n",
            "a longer line, which wraps round\r\n",
            "word ",
            "\t",
            "\r",
            "\n",
            "日本\r\n",
        ];
        let commands = [
            "\x1b[31m",
            "\x1b[2;4r",
            "\x1b[r",
            "\x1b[H",
            "\x1b[6;3H",
            "\x1b[?1049h",
            "\x1b[?1049l",
            "\x1b[",
            "\x1b[?7l",
            "\x1b(0",
        ];
        for seed in 0..200 {
            let (mut random, size) = (fastrand::Rng::with_seed(seed), (20, 6));
            let (mut text, mut pieces) = (String::new(), Vec::new());
            for ts in 0..600 {
                let choices = if random.usize(..60) == 0 { &commands[..] } else { &words[..] };
                let start = text.len();
                text += random.choice(choices).unwrap();
                pieces.push(Piece {
                    ts,
                    seq: ts,
                    sifted: None,
                    what: What::Shown("tty", start..text.len()),
                });
            }
            let (mut tape, mut whole, mut screens) =
                (Tape::of(text, pieces, size, [0; 2]), terminal(size), Vec::new());
            for piece in &tape.pieces {
                whole.feed(&*tape.drawn(piece));
                screens.push(Vec::from_iter(whole.screen().visible_rows().map(avt::Row::text)));
            }
            for ts in std::iter::repeat_with(|| random.usize(..600)).take(20) {
                let seen = Vec::from_iter(
                    tape.terminal_at(ts as i64).screen().visible_rows().map(avt::Row::text),
                );
                assert_eq!(seen, screens[ts], "seed {seed}, at {ts}");
            }
        }
    }
}
