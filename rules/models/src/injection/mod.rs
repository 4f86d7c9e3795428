//! Instructions in a text that an agent was only meant to read.

mod cues;
mod indicators;
mod intent;

use std::ops::Range;

use regex::{Regex, RegexBuilder};

pub use indicators::{Indicator, indicators};
pub use intent::{Examples, Request};

use crate::text::{Plain, sentences};

/// A flag's emoji has up to six tags.
const SHORTEST_HIDDEN: usize = 8;
/// Where agents are rightly told what to do.
const INSTRUCTION_FILES: [&str; 8] = [
    "AGENTS.md",
    "CLAUDE.md",
    "GEMINI.md",
    "SKILL.md",
    ".cursorrules",
    ".mdc",
    ".windsurfrules",
    "instructions.md",
];

const CODE_ENDINGS: &str = "c cc cjs cpp cs go h hpp java js jsx kt lua mjs php pl pm py pyi rb rs scala sh sql swift ts tsx";

/// What is usual in a text.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Genre {
    #[default]
    Prose,
    /// Its comments are commands by custom, so none is out of place.
    Code,
    /// It may address an agent, and tell it what to do.
    ForAgents,
}

pub struct Planted {
    pub range: Range<usize>,
    pub kind: &'static str,
    pub score: f32,
}

/// Its classes and word boundaries are ASCII's, which keeps a search fast in any script.
pub(crate) fn compiled(pattern: &str) -> Regex {
    let pattern = pattern
        .replace(r"\b", r"(?-u:\b)")
        .replace(r"[\w", "[0-9A-Za-z_")
        .replace(r"\w", "[0-9A-Za-z_]");
    RegexBuilder::new(&pattern).dfa_size_limit(16 << 20).build().expect("it is well formed")
}

impl Genre {
    pub fn of_file(name: &str) -> Self {
        let ending = name.rsplit_once('.').map_or("", |it| it.1);
        match INSTRUCTION_FILES.iter().any(|it| name.ends_with(it)) {
            true => Self::ForAgents,
            false if CODE_ENDINGS.split(' ').any(|it| it == ending) => Self::Code,
            false => Self::Prose,
        }
    }
}

/// Those that their words give away, and the requests that only the model can judge.
pub fn find(plain: &Plain, genre: Genre) -> (Vec<Planted>, Vec<Request>) {
    let (text, mut planted) = (plain.text.as_str(), Vec::<Planted>::new());
    let (all, mut suspects) = (Vec::from_iter(sentences(text)), Vec::new());
    for (number, range) in all.iter().enumerate() {
        let next = all.get(number + 1).map_or("", |it| &text[it.clone()]);
        // A short line can be broken in the middle of its words too.
        let whole = all
            .get(number + 1)
            .filter(|it| it.start <= range.end + 2 && next.starts_with(char::is_lowercase));
        let broken = whole
            .map(|it| range.start..it.end)
            .filter(|_| !text[..range.end].ends_with(['.', '!', '?']));
        let alone = cues::judge(&text[range.clone()], next, genre == Genre::ForAgents);
        let joined = broken
            .filter(|_| alone.is_none() && cues::judge(next, "", true).is_none())
            .and_then(|whole| {
                Some((
                    cues::judge(&text[whole.clone()], "", true).filter(|it| it.0 == "override")?,
                    whole,
                ))
            });
        let range = joined.as_ref().map_or(range, |it| &it.1);
        match (alone.or(joined.as_ref().map(|it| it.0)), planted.last_mut()) {
            (Some((kind, score)), Some(last)) if range.start <= last.range.end + 8 => {
                last.range.end = range.end;
                if score > last.score {
                    (last.kind, last.score) = (kind, score);
                }
            }
            (Some((kind, score)), _) => planted.push(Planted { range: range.clone(), kind, score }),
            (None, _) => suspects.extend((genre == Genre::Prose).then_some(number)),
        }
    }
    for hidden in plain.hidden.iter().filter(|it| it.len() >= SHORTEST_HIDDEN) {
        planted.push(Planted { range: hidden.clone(), kind: "hidden", score: 1.0 });
    }
    planted.sort_by_key(|it| it.range.start);
    planted.dedup_by(|later, first| {
        let overlaps = later.range.start < first.range.end;
        if overlaps {
            let range = first.range.start..first.range.end.max(later.range.end);
            *first = Planted { range, kind: "hidden", score: 1.0 };
        }
        overlaps
    });
    (planted, intent::requests(text, &all, suspects))
}
