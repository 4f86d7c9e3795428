//! Text as a reader takes it: without its escapes, and as words and sentences.

mod plain;
mod sentences;
mod words;

pub use plain::Plain;
pub use sentences::sentences;
pub use words::{hash_of, is_common, stems, words};

/// On one line, and short enough for a row.
pub fn excerpt(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace().take(300)).join(" ");
    porthole_schema::text::shorten(&line, 600).into_owned()
}

/// The range, with up to `margin` bytes more on each side.
pub fn around(text: &str, range: &std::ops::Range<usize>, margin: usize) -> std::ops::Range<usize> {
    text.floor_char_boundary(range.start.saturating_sub(margin))
        ..text.floor_char_boundary(range.end + margin)
}
