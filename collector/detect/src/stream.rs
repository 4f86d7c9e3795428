//! Masks a stream that comes in pieces. Its end is held back while it could be the start of a secret.

use crate::formats::PRIVATE_KEY_START;
use crate::personal;
use crate::runs::{is_token_byte, is_wrapped};
use crate::scan::{Found, Place};
use crate::vault::{Hit, Vault, masked};

/// What is kept of released bytes, since a name there can make the next value a secret.
const CONTEXT: usize = 512;
const LONGEST_WORD: usize = 4 << 10;
const LONGEST_KEY: usize = 16 << 10;
/// Of base64 or gzip that has not ended.
const HELD_LIMIT: usize = 8 << 20;

/// `Tag` says who moved a piece, and when.
pub struct Stream<Tag> {
    /// The context, and then what is held.
    bytes: Vec<u8>,
    context: usize,
    /// Each with its end in `bytes`.
    pieces: Vec<(Tag, usize)>,
    /// How many bytes were held after the last look.
    held: usize,
    is_withheld: bool,
}

pub struct Piece<Tag> {
    pub tag: Tag,
    /// `None` after compressed bytes that could not be looked through, since the rest may continue them.
    pub masked: Option<Vec<u8>>,
    /// Before masking.
    pub length: usize,
    pub hits: Vec<Hit>,
}

pub type Released<Tag> = Vec<Piece<Tag>>;

impl<Tag> Default for Stream<Tag> {
    fn default() -> Self {
        Self { bytes: Vec::new(), context: 0, pieces: Vec::new(), held: 0, is_withheld: false }
    }
}

impl<Tag: Clone> Stream<Tag> {
    /// `continues` says whether it can be one piece with the last.
    pub fn push(&mut self, tag: Tag, bytes: &[u8], continues: impl FnOnce(&Tag) -> bool) {
        self.bytes.extend(bytes);
        match self.pieces.last_mut() {
            Some((last, end)) if continues(last) => *end = self.bytes.len(),
            _ => self.pieces.push((tag, self.bytes.len())),
        }
    }

    pub fn bytes_held(&self) -> usize {
        self.bytes.len() - self.context + size_of_val(&self.pieces[..])
    }

    /// Gives what can be stored now, which is everything once the stream `has_ended`.
    pub fn release(&mut self, vault: &mut Vault, has_ended: bool) -> Released<Tag> {
        let waiting = self.bytes.len() - self.context;
        // Much that is held is looked through again only once it has grown by much.
        if waiting == 0
            || (!has_ended && waiting <= self.held + self.held.saturating_sub(LONGEST_KEY) / 2)
        {
            return Vec::new();
        }
        let is_forced = waiting > HELD_LIMIT;
        let mut matches = vault.scan(&self.bytes, Place::Text);
        let mut cut = match has_ended {
            true => self.bytes.len(),
            false => self.context + safe_length(&self.bytes[self.context..], is_forced),
        };
        if !has_ended && !vault.personal.is_empty() {
            cut = cut.min(self.bytes.len() - unfinished_number(&self.bytes[self.context..]));
        }
        for found in matches.iter_mut().rev().filter(|_| !has_ended) {
            let is_open =
                matches!(found.found, Found::Unfinished) && found.range.end + 8 >= self.bytes.len();
            if is_open && is_forced {
                (found.found, cut) = (Found::Unread, self.bytes.len());
            } else if !is_forced && found.range.start < cut && (is_open || found.range.end > cut) {
                cut = found.range.start.max(self.context);
            } else if found.range.start < cut {
                cut = cut.max(found.range.end);
            }
        }
        let mut hits = vault.admit(&self.bytes, Place::Text, matches, cut);
        hits.retain(|hit| hit.range.end > self.context);
        let released = self.take(cut, hits);
        let dropped = cut.saturating_sub(CONTEXT);
        self.bytes.drain(..dropped);
        self.bytes.shrink_to(2 * self.bytes.len());
        self.pieces.retain(|(_, end)| *end > cut);
        self.pieces.iter_mut().for_each(|(_, end)| *end -= dropped);
        (self.context, self.held) = (cut - dropped, self.bytes.len() + dropped - cut);
        released
    }

    /// Cuts where the pieces ended, but not inside a hit or a character.
    fn take(&mut self, cut: usize, hits: Vec<Hit>) -> Released<Tag> {
        let (mut released, mut start, mut hits) =
            (Vec::new(), self.context, hits.into_iter().peekable());
        for (tag, end) in &self.pieces {
            let (mut end, mut own) = (cut.min(*end), Vec::new());
            if end <= start {
                continue;
            }
            end +=
                self.bytes[end..cut].iter().take(3).take_while(|&&it| is_continuation(it)).count();
            // Joined rows would read as the escape of a byte that is no text.
            while end < cut && self.bytes[start.max(end.saturating_sub(3))..end].contains(&b'\\') {
                end += 1 + self.bytes[end + 1..cut]
                    .iter()
                    .take(3)
                    .take_while(|&&it| is_continuation(it))
                    .count();
            }
            while let Some(hit) = hits.next_if(|hit| hit.range.start < end) {
                end = end.max(hit.range.end);
                own.push(Hit {
                    range: hit.range.start.saturating_sub(start)..hit.range.end - start,
                    ..hit
                });
            }
            let masked =
                (!self.is_withheld).then(|| masked(&self.bytes[start..end], &own).into_owned());
            self.is_withheld |= own.iter().any(|hit| hit.secret.is_none());
            released.push(Piece { tag: tag.clone(), masked, length: end - start, hits: own });
            start = end;
        }
        released
    }
}

/// The length of the last words, while they could be the first groups of a card, an IBAN or a phone number.
fn unfinished_number(bytes: &[u8]) -> usize {
    let is_group = |word: &&[u8]| {
        word.iter().all(|it| it.is_ascii_uppercase() || b"0123456789()+.-".contains(it))
    };
    let last = &bytes[bytes.len().saturating_sub(personal::LONGEST)..];
    let length =
        last.rsplit(|&it| it == b' ').take_while(is_group).map(|it| it.len() + 1).sum::<usize>();
    // The first group may have a name or a quote before it.
    let rest = &last[..last.len().saturating_sub(length)];
    (length + rest.iter().rev().take_while(|it| it.is_ascii_graphic()).count()).min(last.len())
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// Leaves out a last word, wrapped lines that may go on, and a private key that has not ended.
fn safe_length(bytes: &[u8], is_forced: bool) -> usize {
    let is_in_word = |byte: &&u8| **byte > b' ' || **byte == 0x1f;
    let mut length =
        bytes.len() - bytes.iter().rev().take(LONGEST_WORD).take_while(is_in_word).count();
    length -= bytes[..(length + 1).min(bytes.len())]
        .iter()
        .rev()
        .take(length.min(3))
        .take_while(|&&it| length < bytes.len() && is_continuation(it))
        .count();
    if is_forced {
        return length;
    }
    let run_before =
        |end: usize| bytes[..end].iter().rev().take_while(|&&it| is_token_byte(it)).count();
    length = length.min(bytes.len() - run_before(bytes.len()));
    loop {
        let line = &bytes[..length];
        let Some(line) =
            ["\r\n", "\n\r", "\n", "\r"].iter().find_map(|end| line.strip_suffix(end.as_bytes()))
        else {
            break;
        };
        match run_before(line.len()) {
            run if is_wrapped(run) => {
                length = line[..line.len() - run]
                    .iter()
                    .rposition(|&it| it != b' ')
                    .filter(|&at| line[at] == b'\n')
                    .map_or(line.len() - run, |at| at + 1)
            }
            _ => break,
        }
    }
    let tail = bytes.len().saturating_sub(LONGEST_KEY);
    let begun =
        memchr::memmem::rfind(&bytes[tail..], PRIVATE_KEY_START.as_bytes()).map(|at| tail + at);
    let has_ended = |start: usize| {
        memchr::memmem::find_iter(&bytes[start..length.max(start)], b"-----").nth(3).is_some()
    };
    begun.filter(|&start| !has_ended(start)).map_or(length, |start| start.min(length))
}
