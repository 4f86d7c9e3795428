//! The text under `--protect`, and the ways to find it again.

mod passages;
mod quotes;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use porthole_schema::text;

use passages::Passages;
use quotes::Quotes;

use crate::model::{Model, ModelError, Vector};
use crate::text::Plain;

/// Of all text that is searched for quotes.
const QUOTES_LIMIT: u64 = 1 << 30;
/// Of the first that is searched in other ways.
const PASSAGES_LIMIT: usize = 4 << 20;

#[derive(Clone, Default)]
pub struct Protected {
    /// Every file's, end to end.
    text: String,
    /// Each with its start in `text`.
    files: Vec<(usize, String)>,
    /// Those that have no text to read.
    passed_over: Vec<String>,
    quotes: Quotes,
    passages: Passages,
}

/// Part of a text, and the protected words that it comes from.
pub struct Likeness {
    pub range: Range<usize>,
    pub source: Range<usize>,
    pub score: f32,
}

impl Protected {
    /// Says whether there was room. What is not text is passed over, and so is a file of keys, which has only secrets.
    pub fn add_file(&mut self, path: &Path, name: &Path) -> io::Result<bool> {
        let (file, mut bytes, name) =
            (File::open(path)?, Vec::new(), text::from_bytes(name.as_os_str().as_bytes()));
        (&file).take(Plain::SAMPLE_BYTES as u64).read_to_end(&mut bytes)?;
        if porthole_detect::credentials::holds_keys(&name) {
            return Ok(true);
        }
        if Plain::is_binary(&bytes) || bytes.starts_with(b"%PDF-") {
            self.passed_over.push(name.into());
            return Ok(true);
        }
        let has_room = self.text.len() as u64 + file.metadata()?.len() <= QUOTES_LIMIT;
        if has_room {
            file.take(QUOTES_LIMIT).read_to_end(&mut bytes)?;
            self.add(&name, &bytes);
        }
        Ok(has_room)
    }

    pub fn pass_over(&mut self, name: &Path) {
        self.passed_over.push(text::from_bytes(name.as_os_str().as_bytes()).into());
    }

    pub(crate) fn add(&mut self, name: &str, bytes: &[u8]) {
        let start = self.text.len();
        self.files.push((start, name.to_owned()));
        self.text.push_str(&Plain::new(bytes).text);
        self.text.push('\0');
        self.quotes.add(&self.text, start);
        self.passages.add(&self.text[..self.text.floor_char_boundary(PASSAGES_LIMIT)], start);
    }

    pub(crate) fn finish(&mut self) {
        self.quotes.finish();
    }

    pub fn has_prose(&self) -> bool {
        !self.passages.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.quotes.is_empty() && !self.has_prose()
    }

    /// Why some of it is found only when it is quoted, or not at all.
    pub fn shortfall(&self) -> Vec<String> {
        let long = "past its first 4 MiB, protected text is found only where it is quoted";
        let more = match self.passed_over.len() {
            0 | 1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        let unread = self.passed_over.first().map(|name| format!("the text of a link or a binary file, PDF and Office ones too, is not protected: {name}{more}"));
        unread.into_iter().chain((self.text.len() > PASSAGES_LIMIT).then(|| long.into())).collect()
    }

    /// The file's name, and the words.
    pub(crate) fn source(&self, range: &Range<usize>) -> (&str, &str) {
        let file = self.files.partition_point(|it| it.0 <= range.start) - 1;
        (&self.files[file].1, &self.text[range.clone()])
    }

    pub(crate) fn quoted_in(&self, text: &str) -> Vec<Likeness> {
        self.quotes.find(&self.text, text)
    }

    /// The passage whose words a sentence has, in another order or form.
    pub(crate) fn reformatted_as(&self, sentence: &str) -> Option<Likeness> {
        self.passages.by_words(&self.text, sentence)
    }

    pub(crate) fn paraphrased_as(&self, sentence: &str, vector: &Vector) -> Option<Likeness> {
        self.passages.by_meaning(&self.text, sentence, vector)
    }

    /// Has the model read a little more of it. Says whether there was any left.
    pub(crate) fn study(&mut self, model: &Model) -> Result<bool, ModelError> {
        self.passages.study(&self.text, model)
    }

    pub(crate) fn is_studied(&self) -> bool {
        self.passages.is_studied()
    }
}
