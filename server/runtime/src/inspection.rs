//! Every content detector, on files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use porthole_abi::wire::KEYS_READ_LIMIT;
use porthole_detect::{Keys, Place, Stream, Vault, credentials, masked, personal};
use porthole_models::{Inspector, Model, ModelFiles, Plain, Protected, Question, Role};

use crate::Error;
use crate::content::{MODEL_TIME, model_for};

const PIECE: u64 = 8 << 20;
/// Of each piece, this much is read again with the next.
const OVERLAP: usize = 4096;
/// A format says what a value is. A name and a shape only suggest it.
const SECRET_SCORES: [f32; 2] = [0.7, 1.0];

pub struct Inspection {
    vault: Vault,
    has_fingerprints: bool,
    protected: Vec<PathBuf>,
    inspector: Inspector,
    /// Until the model is first needed.
    files: Option<ModelFiles>,
    model: Option<Arc<Model>>,
    model_time: Duration,
    note: fn(&str),
    /// Whether something could not be looked through, and `note` has said so.
    pub is_incomplete: bool,
}

#[derive(Default)]
pub struct Found {
    pub detector: &'static str,
    pub kind: &'static str,
    pub range: Range<usize>,
    pub score: f32,
    /// A secret's name, a protected file, or a topic.
    pub name: Option<String>,
    pub encoding: Option<String>,
    pub fingerprint: Option<String>,
    pub excerpt: Option<String>,
    pub source_excerpt: Option<String>,
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |why| Error::Request(format!("cannot read {}: {why}", path.display()))
}

impl Inspection {
    /// `protected` has only files.
    pub fn new(
        keys: Option<Keys>,
        protected: &[PathBuf],
        topics: &BTreeMap<String, Vec<String>>,
        files: ModelFiles,
        model_time: Option<Duration>,
        note: fn(&str),
    ) -> Result<Self, Error> {
        let (has_fingerprints, mut texts) = (keys.is_some(), Protected::default());
        let mut vault = Vault::new(Arc::new(keys.unwrap_or_else(Keys::fleeting)));
        for path in protected {
            let mut start = Vec::new();
            // A pipe can be read only once.
            if path.is_file() {
                File::open(path)
                    .and_then(|it| it.take(KEYS_READ_LIMIT).read_to_end(&mut start))
                    .map_err(unreadable(path))?;
            }
            vault.find(&start, Place::Keys);
            if !texts.add_file(path, path).map_err(unreadable(path))? {
                return Err(Error::Request(format!(
                    "with {}, more than 1 GiB is protected",
                    path.display()
                )));
            }
        }
        texts.shortfall().iter().for_each(|it| note(it));
        let (model, protected) = (
            model_for(&files, false, note)?,
            protected.iter().flat_map(|it| it.canonicalize()).collect(),
        );
        let (inspector, files, model_time) = (
            Inspector::new(texts, topics),
            model.is_none().then_some(files),
            model_time.unwrap_or(MODEL_TIME),
        );
        Ok(Self {
            vault,
            has_fingerprints,
            protected,
            inspector,
            files,
            model,
            model_time,
            note,
            is_incomplete: false,
        })
    }

    /// In order, of the detectors that are `wanted`.
    pub fn look(
        &mut self,
        path: &Path,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Found>, Error> {
        let (file, whole) =
            (File::open(path).map_err(unreadable(path))?, path.canonicalize().unwrap_or_default());
        let has_keys =
            credentials::holds_keys(&whole.to_string_lossy()) || self.protected.contains(&whole);
        let (mut found, mut stream, mut released, mut bytes, mut offset) =
            (Vec::new(), Stream::default(), 0, Vec::new(), 0);
        loop {
            let known = bytes.len();
            let has_ended =
                ((&file).take(PIECE).read_to_end(&mut bytes).map_err(unreadable(path))? as u64)
                    < PIECE;
            if has_ended && known == 0 {
                let place = if has_keys && bytes.len() as u64 <= KEYS_READ_LIMIT {
                    Place::Keys
                } else {
                    Place::Text
                };
                let hits = self.vault.find(&bytes, place);
                self.add_secrets(path, hits, 0, &mut found);
            } else {
                stream.push((), &bytes[known..], |()| true);
                for piece in stream.release(&mut self.vault, has_ended) {
                    self.add_secrets(path, piece.hits, released, &mut found);
                    released += piece.length;
                }
            }
            // What touches a piece's end may be cut, and is whole in the next.
            let own = known.saturating_sub(OVERLAP / 2)
                ..bytes.len() - if has_ended { 0 } else { OVERLAP / 2 };
            let others = self
                .read(path, &bytes, &wanted)?
                .into_iter()
                .filter(|it| own.contains(&it.range.start));
            found.extend(
                others.map(|it| Found {
                    range: offset + it.range.start..offset + it.range.end,
                    ..it
                }),
            );
            if has_ended {
                found.retain(|it| wanted(it.detector));
                found.sort_by_key(|it| it.range.start);
                return Ok(found);
            }
            offset += bytes.drain(..bytes.len() - OVERLAP).len();
        }
    }

    fn add_secrets(
        &mut self,
        path: &Path,
        hits: Vec<porthole_detect::Hit>,
        offset: usize,
        found: &mut Vec<Found>,
    ) {
        for porthole_detect::Hit { range, secret, name, encoding } in hits {
            let range = offset + range.start..offset + range.end;
            let Some(secret) = secret else {
                self.lack(&format!(
                    "{}: bytes {} to {} expand to too much to look through",
                    path.display(),
                    range.start,
                    range.end
                ));
                continue;
            };
            let (score, fingerprint) = (
                SECRET_SCORES[usize::from(secret.is_format)],
                self.has_fingerprints.then(|| secret.fingerprint.clone()),
            );
            found.push(Found {
                detector: "secret",
                kind: secret.kind,
                range,
                score,
                name,
                encoding: Some(encoding),
                fingerprint,
                ..Found::default()
            });
        }
    }

    fn lack(&mut self, why: &str) {
        (self.note)(why);
        self.is_incomplete = true;
    }

    fn read(
        &mut self,
        path: &Path,
        bytes: &[u8],
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Found>, Error> {
        let [protected, injection, harmful] = ["protected", "injection", "harmful"].map(&wanted);
        let role = Role { protected, injection, harmful, ..Role::of_file(&path.to_string_lossy()) };
        let (mut hits, questions) = self.inspector.read(bytes, role);
        for question in questions {
            hits.extend(self.answer(question)?);
        }
        let keys = self.vault.keys();
        let people = Plain::personal_data(if wanted("pii") { bytes } else { &[] }).into_iter().map(
            |personal::Datum { range, kind, value }| {
                let fingerprint = self.has_fingerprints.then(|| keys.fingerprint(value.as_bytes()));
                Found { detector: "pii", kind, range, score: 1.0, fingerprint, ..Found::default() }
            },
        );
        let mut found = Vec::from_iter(people);
        let mut safe = |text: String| {
            String::from_utf8_lossy(&masked(
                text.as_bytes(),
                &self.vault.find(text.as_bytes(), Place::Text),
            ))
            .into_owned()
        };
        for porthole_models::Hit { detector, kind, range, score, text, source, .. } in hits {
            let (name, source_excerpt) = source.map(|it| (it.name, safe(it.text))).unzip();
            found.push(Found {
                detector,
                kind,
                range,
                score,
                name,
                excerpt: Some(safe(text)),
                source_excerpt,
                ..Found::default()
            });
        }
        Ok(found)
    }

    fn answer(&mut self, question: Question) -> Result<Vec<porthole_models::Hit>, Error> {
        if let Some(files) = self.files.take() {
            self.model = model_for(&files, true, self.note)?;
        }
        let (Some(model), start) = (&self.model, Instant::now()) else { return Ok(Vec::new()) };
        while start.elapsed() < self.model_time && self.inspector.study(model)? {}
        let hits = self.inspector.answer(question, model)?;
        self.model_time = self.model_time.saturating_sub(start.elapsed());
        if self.model_time.is_zero() {
            self.model = None;
            self.lack("the model's time is up, and the rest is read by its words alone; `model_time` in the policy's [content] gives it more");
        }
        Ok(hits)
    }
}
