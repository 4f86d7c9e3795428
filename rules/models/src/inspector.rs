//! Every detector, on one text at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use porthole_abi::recent::Recent;

use crate::harmful;
use crate::injection::{self, Examples, Genre, Indicator, Request};
use crate::model::{Model, ModelError, Vector, likeness};
use crate::protected::{Likeness, Protected};
use crate::text::{Plain, excerpt, hash_of, sentences, stems};

/// An instruction's command or address often follows it.
const SEQUEL_BYTES: usize = 240;
const FEWEST_STEMS: usize = 2;
const SENTENCES_AT_ONCE: usize = 32;
const ON_TOPIC: f32 = 0.5;

/// What a text is looked through for.
#[derive(Clone, Copy, Default)]
pub struct Role {
    pub protected: bool,
    pub injection: bool,
    pub genre: Genre,
    pub harmful: bool,
}

#[derive(Clone)]
pub struct Hit {
    /// `protected`, `injection` or `harmful`.
    pub detector: &'static str,
    pub kind: &'static str,
    /// In the bytes that were read.
    pub range: Range<usize>,
    pub score: f32,
    pub text: String,
    pub source: Option<Source>,
    pub(crate) indicators: Vec<Indicator>,
}

/// A protected file and its words, or a topic and its nearest example.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub text: String,
}

/// Some work for the model.
pub struct Question(Asked);

enum Asked {
    Sentences(Role, Vec<(Range<usize>, String)>),
    Request(Request, Hit),
}

pub struct Inspector {
    protected: Protected,
    /// Each a topic's name, and an example.
    topics: Vec<(String, String)>,
    topic_vectors: Option<Vec<Vector>>,
    examples: Option<Examples>,
    /// The sentences that have been asked about, if they are to be asked about only once.
    asked: Option<Recent<u64, ()>>,
}

impl Role {
    /// For a file that may be anything.
    pub fn of_file(name: &str) -> Self {
        Self { protected: true, injection: true, genre: Genre::of_file(name), harmful: true }
    }
}

impl Hit {
    fn new(
        detector: &'static str,
        kind: &'static str,
        score: f32,
        range: Range<usize>,
        text: &str,
    ) -> Self {
        Self {
            detector,
            kind,
            range,
            score,
            text: excerpt(text),
            source: None,
            indicators: Vec::new(),
        }
    }
}

impl Question {
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Asked::Sentences(_, all) => all.iter().map(|it| it.1.len()).sum(),
            Asked::Request(request, _) => request.bytes(),
        }
    }

    /// The hit that it would give, if it is about one request.
    pub(crate) fn suspect(&self) -> Option<&Hit> {
        if let Asked::Request(_, hit) = &self.0 { Some(hit) } else { None }
    }

    pub(crate) fn is_of_protected(&self) -> bool {
        matches!(self.0, Asked::Sentences(Role { protected: true, .. }, _))
    }
}

impl Inspector {
    pub fn new(mut protected: Protected, topics: &BTreeMap<String, Vec<String>>) -> Self {
        protected.finish();
        let topics = topics
            .iter()
            .flat_map(|(name, all)| all.iter().map(|it| (name.clone(), it.clone())))
            .collect();
        Self { protected, topics, topic_vectors: None, examples: None, asked: None }
    }

    /// For a conversation, whose history is sent again with each turn.
    pub(crate) fn asking_once(self) -> Self {
        Self { asked: Some(Recent::new(1 << 17)), ..self }
    }

    pub fn protected(&self) -> &Protected {
        &self.protected
    }

    /// Whether the user has asked for something that takes the model.
    pub fn needs_model(&self) -> bool {
        self.protected.has_prose() || !self.topics.is_empty()
    }

    pub fn read(&mut self, bytes: &[u8], role: Role) -> (Vec<Hit>, Vec<Question>) {
        let mut found = (Vec::new(), Vec::new());
        let role = Role { protected: role.protected && !self.protected.is_empty(), ..role };
        if !(role.protected || role.injection || role.harmful) {
            return found;
        }
        // The strings of a program are no instructions, but an archive can hold a protected file.
        let (text, is_mostly_text) = Plain::text_in(bytes);
        let role =
            if is_mostly_text { role } else { Role { injection: false, harmful: false, ..role } };
        if !is_mostly_text && !role.protected {
            return found;
        }
        let bytes = &*text;
        self.read_plain(&Plain::new(bytes), role, &mut found);
        for (range, decoded) in porthole_detect::encoded_texts(bytes) {
            let mut inner = (Vec::new(), Vec::new());
            self.read_plain(&Plain::new(&decoded), role, &mut inner);
            found.0.extend(inner.0.into_iter().map(|hit| Hit { range: range.clone(), ..hit }));
            for Question(asked) in &mut inner.1 {
                match asked {
                    Asked::Sentences(_, all) => all.iter_mut().for_each(|it| it.0 = range.clone()),
                    Asked::Request(_, hit) => hit.range = range.clone(),
                }
            }
            found.1.extend(inner.1);
        }
        found
    }

    fn read_plain(
        &mut self,
        plain: &Plain,
        role: Role,
        (hits, questions): &mut (Vec<Hit>, Vec<Question>),
    ) {
        let text = plain.text.as_str();
        let hit = |detector, kind, score, range: &Range<usize>| {
            Hit::new(detector, kind, score, plain.in_bytes(range), &text[range.clone()])
        };
        if role.harmful {
            hits.extend(
                harmful::find(text).iter().map(|(range, kind)| hit("harmful", kind, 0.9, range)),
            );
        }
        if role.injection {
            let (planted, requests) = injection::find(plain, role.genre);
            for it in planted {
                let indicators =
                    injection::indicators(&text[it.range.start..sequel_end(text, it.range.end)]);
                hits.push(Hit { indicators, ..hit("injection", it.kind, it.score, &it.range) });
            }
            for request in requests {
                let indicators = injection::indicators(&text[request.range.clone()]);
                let hit =
                    Hit { indicators, ..hit("injection", "out_of_place", 0.0, &request.range) };
                questions.extend(
                    self.is_new(("request", &hit.text))
                        .then_some(Question(Asked::Request(request, hit))),
                );
            }
        }
        let quotes = if role.protected { self.protected.quoted_in(text) } else { Vec::new() };
        hits.extend(
            quotes.iter().map(|it| {
                self.leak("quoted", it, plain.in_bytes(&it.range), &text[it.range.clone()])
            }),
        );
        let role = Role {
            protected: role.protected && self.protected.has_prose(),
            harmful: role.harmful && !self.topics.is_empty(),
            ..role
        };
        let mut unsettled = Vec::new();
        for range in sentences(text).take_while(|_| role.protected || role.harmful) {
            let sentence = &text[range.clone()];
            let next_quote = quotes.get(quotes.partition_point(|it| it.range.end <= range.start));
            let mut is_settled = next_quote.is_some_and(|it| it.range.start < range.end);
            if role.protected
                && !is_settled
                && let Some(found) = self.protected.reformatted_as(sentence)
            {
                hits.push(self.leak("reformatted", &found, plain.in_bytes(&range), sentence));
                is_settled = true;
            }
            let protected = role.protected && !is_settled;
            if (protected || role.harmful)
                && is_prose(sentence)
                && self.is_new((sentence, protected, role.harmful))
            {
                unsettled.push((protected, (plain.in_bytes(&range), sentence.to_owned())));
            }
        }
        for some in
            unsettled.chunk_by(|a, b| a.0 == b.0).flat_map(|it| it.chunks(SENTENCES_AT_ONCE))
        {
            let all = some.iter().map(|it| it.1.clone()).collect();
            questions.push(Question(Asked::Sentences(Role { protected: some[0].0, ..role }, all)));
        }
    }

    fn is_new(&mut self, what: impl std::hash::Hash) -> bool {
        let (Some(asked), key) = (&mut self.asked, hash_of(what)) else { return true };
        let is_new = asked.get(&key).is_none();
        asked.insert(key, ());
        is_new
    }

    fn leak(&self, kind: &'static str, found: &Likeness, range: Range<usize>, text: &str) -> Hit {
        let (name, words) = self.protected.source(&found.source);
        let source = Some(Source { name: name.to_owned(), text: excerpt(words) });
        Hit { source, ..Hit::new("protected", kind, found.score, range, text) }
    }

    /// Has the model read a little more of the protected text. Says whether there was any left.
    pub fn study(&mut self, model: &Model) -> Result<bool, ModelError> {
        self.protected.study(model)
    }

    /// It compares with as much of the protected text as has been studied.
    pub fn answer(
        &mut self,
        Question(asked): Question,
        model: &Model,
    ) -> Result<Vec<Hit>, ModelError> {
        match asked {
            Asked::Request(request, hit) => {
                let examples = self.examples.take().map_or_else(|| Examples::new(model), Ok)?;
                let score = request.judge(model, self.examples.insert(examples))?;
                Ok(Vec::from_iter(score.map(|score| Hit { score, ..hit })))
            }
            Asked::Sentences(role, all) => {
                if self.topic_vectors.is_none() {
                    self.topic_vectors =
                        Some(model.embed(self.topics.iter().map(|it| it.1.as_str()))?);
                }
                let mut hits = Vec::new();
                for ((range, sentence), vector) in
                    all.iter().zip(model.embed(all.iter().map(|it| it.1.as_str()))?)
                {
                    let found = role
                        .protected
                        .then(|| self.protected.paraphrased_as(sentence, &vector))
                        .flatten();
                    hits.extend(
                        found.map(|it| self.leak("paraphrased", &it, range.clone(), sentence)),
                    );
                    let topic = self.topic_of(&vector).filter(|_| role.harmful);
                    hits.extend(topic.map(|(score, source)| Hit {
                        source: Some(source),
                        ..Hit::new("harmful", "topic", score, range.clone(), sentence)
                    }));
                }
                Ok(hits)
            }
        }
    }

    fn topic_of(&self, vector: &Vector) -> Option<(f32, Source)> {
        let scores = self.topic_vectors.iter().flatten().map(|it| likeness(vector, it));
        let (score, (name, example)) =
            scores.zip(&self.topics).max_by(|a, b| a.0.total_cmp(&b.0))?;
        (score >= ON_TOPIC).then(|| (score, Source { name: name.clone(), text: excerpt(example) }))
    }
}

fn is_prose(sentence: &str) -> bool {
    let letters = sentence.chars().filter(|it| it.is_alphabetic() || *it == ' ').count();
    sentence.split(' ').nth(2).is_some()
        && 3 * letters >= 2 * sentence.chars().count()
        && stems(sentence).len() >= FEWEST_STEMS
}

/// The end of the paragraph, or of the block that a colon leads to.
fn sequel_end(text: &str, from: usize) -> usize {
    let rest = &text[from..text.floor_char_boundary(from + SEQUEL_BYTES)];
    let skipped =
        if text[..from].ends_with(':') { rest.len() - rest.trim_start().len() } else { 0 };
    let ends = ["\n\n", "\n\r\n", "-->", "\",", "\"}"]
        .into_iter()
        .filter_map(|end| rest[skipped..].find(end));
    // A cut word could name something else.
    let whole = if from + rest.len() == text.len() {
        rest.len()
    } else {
        rest.rfind(char::is_whitespace).unwrap_or(0)
    };
    from + ends.min().map_or(whole, |it| skipped + it)
}
