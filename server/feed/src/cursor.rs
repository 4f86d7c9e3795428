//! A place in a store's order.

use data_encoding::BASE64URL_NOPAD;
use porthole_store::Front;

use crate::Error;
use crate::filter::Filter;

const VERSION: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    store: u64,
    /// The position and `seq` of the last row that is behind it.
    pub after: (i64, i64),
    /// How far the store had come when it was read. What had expired by then was never to be sent.
    pub seen: i64,
}

fn digest(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*blake3::hash(bytes).as_bytes().first_chunk().expect("a digest is longer"))
}

impl Cursor {
    pub fn after_commit(position: i64, front: &Front) -> Self {
        Self {
            store: digest(front.origin.as_bytes()),
            after: (position, i64::MAX),
            seen: front.position,
        }
    }

    pub fn rename(&mut self, front: &Front) {
        self.store = digest(front.origin.as_bytes());
    }

    pub fn parse(text: &str, front: &Front) -> Result<Self, Error> {
        let read = || {
            let bytes = BASE64URL_NOPAD.decode(text.trim().as_bytes()).ok()?;
            let words: [[u8; 8]; 5] = bytes.as_chunks().0.try_into().ok()?;
            let [store, position, seq, seen, _] = words.map(i64::from_le_bytes);
            let cursor = Self { store: store as u64, after: (position, seq), seen };
            (cursor.text() == text.trim() && (0..=seen).contains(&position)).then_some(cursor)
        };
        match read() {
            None => Err(Error::Request(
                "the cursor is not one that a feed gave, or has been cut or changed".into(),
            )),
            Some(cursor) if (cursor.store, cursor.after.0) == (digest(b""), 0) => {
                Ok(Self::after_commit(0, front))
            }
            Some(cursor) if cursor.store != digest(front.origin.as_bytes()) => {
                Err(Error::OtherStore)
            }
            Some(cursor) if cursor.seen > front.position => Err(Error::RolledBack),
            Some(cursor) => Ok(cursor),
        }
    }

    pub fn text(self) -> String {
        let words =
            [self.store as i64, self.after.0, self.after.1, self.seen].map(i64::to_le_bytes);
        let check = digest(words.as_flattened()) ^ VERSION;
        BASE64URL_NOPAD.encode(&[words.as_flattened(), &check.to_le_bytes()].concat())
    }

    /// The first commit that it has not wholly passed.
    pub fn next_commit(self) -> i64 {
        self.after.0 + i64::from(self.after.1 == i64::MAX)
    }

    /// The wanted tables in which retention has removed rows that were still to come.
    pub fn overtaken_in<'a>(
        self,
        front: &'a Front,
        filter: &'a Filter,
    ) -> impl Iterator<Item = &'a String> {
        let passings = front
            .passings
            .iter()
            .filter(move |it| it.at > self.seen && it.through >= self.next_commit());
        passings
            .map(|it| &it.table)
            .filter(|name| filter.tables.iter().any(|table| table.name == *name))
    }
}
