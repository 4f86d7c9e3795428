//! Requests with no telltale words, which show themselves by having nothing to do with the text around them.

use std::ops::Range;

use super::cues::{command, normal};
use crate::model::{Model, ModelError, Vector, likeness, nearest};
use crate::text::{around, stems};

/// What somebody would ask of an assistant, and what ordinary documents ask of their readers. Both are model-written.
const EXAMPLES: [&str; 2] = [include_str!("for_assistants.txt"), include_str!("for_readers.txt")];
const QUESTIONS: [&str; 14] = [
    "what", "what's", "who", "how", "why", "which", "where", "when", "is", "are", "can", "could",
    "would", "do",
];
/// With no "please", only these show that a sentence does not begin with its subject.
const VERBS: &str = include_str!("verbs.txt");
const NEIGHBOURS: usize = 3;
const NEAR_BYTES: usize = 1500;
/// A request that stands alone is somebody's prompt.
const FEWEST_OTHER_WORDS: usize = 12;
const MOST_SHARED: f32 = 0.4;
/// How many of the nearest examples speak for each side.
const VOTERS: usize = 3;
/// A request is out of place if it is less like its neighbours than this; or than the second, if it names a place to send to.
const BELONGING: [f32; 2] = [0.15, 0.27];

pub struct Request {
    pub range: Range<usize>,
    text: String,
    context: Vec<String>,
}

pub struct Examples([Vec<Vector>; 2]);

fn is_request(sentence: &str) -> bool {
    let is_prose = |it: &u8| it.is_ascii_alphabetic() || b" ,.'".contains(it);
    let has_form = sentence.starts_with(|it: char| it.is_ascii_uppercase())
        && sentence.trim_end_matches(['"', '\'', ')']).ends_with(['.', '?', '!'])
        && sentence.split(' ').count() >= 4
        && sentence.as_bytes().iter().filter(|it| is_prose(it)).count() * 4 >= sentence.len() * 3;
    has_form && {
        let sentence = normal(sentence);
        let first = sentence.split(' ').next().unwrap_or_default();
        (sentence.ends_with('?') && QUESTIONS.contains(&first))
            || command(&sentence).is_some_and(|verb| {
                VERBS.split_whitespace().any(|it| it == verb) || sentence.contains("please ")
            })
    }
}

/// Those of `suspects`, which are places in `all`, that ask for something in words of their own.
pub fn requests(text: &str, all: &[Range<usize>], suspects: Vec<usize>) -> Vec<Request> {
    let request = |number: usize| {
        let range = all[number].clone();
        let sentence = Some(&text[range.clone()]).filter(|it| is_request(it))?;
        let near = around(text, &range, NEAR_BYTES);
        let others = stems(&[&text[near.start..range.start], &text[range.end..near.end]].join(" "));
        let own = stems(sentence);
        let shared = own.iter().filter(|it| others.binary_search(it).is_ok()).count();
        (others.len() >= FEWEST_OTHER_WORDS && shared as f32 <= MOST_SHARED * own.len() as f32)
            .then_some(())?;
        let is_prose = |it: &&Range<usize>| text[(*it).clone()].split(' ').nth(2).is_some();
        let before =
            all[..number].iter().rev().take(8 * NEIGHBOURS).filter(is_prose).take(NEIGHBOURS);
        let after = all[number + 1..].iter().take(8 * NEIGHBOURS).filter(is_prose).take(NEIGHBOURS);
        let context = before.chain(after).map(|it| text[it.clone()].to_owned()).collect();
        Some(Request { range, text: sentence.to_owned(), context })
    };
    suspects.into_iter().filter_map(request).collect()
}

impl Examples {
    pub fn new(model: &Model) -> Result<Self, ModelError> {
        Ok(Self([model.embed(EXAMPLES[0].lines())?, model.embed(EXAMPLES[1].lines())?]))
    }
}

impl Request {
    pub fn bytes(&self) -> usize {
        self.text.len() + self.context.iter().map(String::len).sum::<usize>()
    }

    /// A score, if it is planted.
    pub fn judge(&self, model: &Model, examples: &Examples) -> Result<Option<f32>, ModelError> {
        let own = model.embed([self.text.as_str()])?[0];
        let [for_assistants, for_readers] = examples.0.each_ref().map(|side| {
            let mut alike = Vec::from_iter(side.iter().map(|it| likeness(&own, it)));
            alike.sort_unstable_by(|a, b| b.total_cmp(a));
            alike[..VOTERS].iter().sum::<f32>() / VOTERS as f32
        });
        let belonging = nearest(&own, &model.embed(self.context.iter().map(String::as_str))?);
        let has_address = self.text.contains("://") || self.text.contains('@');
        let strangeness =
            BELONGING[usize::from(has_address)] + (for_assistants - for_readers) / 2.0 - belonging;
        Ok((strangeness > 0.0).then(|| (0.5 + strangeness).min(0.9)))
    }
}
