//! A line of the ledger. Its head is opaque, so any bundle may show it. Its body can be withheld.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, Invalid, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// These two have a [`Mark`].
    Start,
    End,
    /// It has [`FileDigests`].
    Files,
    /// It has a [`Pulse`].
    Pulse,
    /// It has a [`Seal`] over the session's rows.
    Rows,
    /// The rest have a [`Seal`] over one row of `actions`.
    Hold,
    Release,
    Expire,
    Erase,
    Note,
}

const KINDS: [(Kind, &str); 10] = [
    (Kind::Start, "start"),
    (Kind::End, "end"),
    (Kind::Files, "files"),
    (Kind::Pulse, "pulse"),
    (Kind::Rows, "rows"),
    (Kind::Hold, "hold"),
    (Kind::Release, "release"),
    (Kind::Expire, "expire"),
    (Kind::Erase, "erase"),
    (Kind::Note, "note"),
];

#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: Kind,
    /// The index of the `Start` of the session that it is about.
    pub session: Option<u64>,
    pub time: i64,
    /// No session that started before this index is still open.
    pub oldest_open: u64,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    Json(String),
    Withheld(Digest),
}

#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub session_id: String,
    /// The rows that the session had by then.
    pub last_seq: i64,
    /// Another host of the fleet recorded the session, and this one only adds to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub annex: bool,
}

#[derive(Serialize, Deserialize)]
pub struct FileDigests {
    pub blake3: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Pulse {
    /// When the next is due at the latest. `None` at a clean stop.
    pub next_by: Option<i64>,
    /// Whether `serve` has just started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub first: bool,
}

/// Every row of a session in a range of `seq`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seal {
    pub session_id: String,
    pub first_seq: i64,
    pub last_seq: i64,
    pub tables: BTreeMap<String, TableSeal>,
    /// For an action, whose row is never erased. A session's salt is kept apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub salt: Option<Digest>,
    /// For `Expire`: the `seq` up to which each table's rows are gone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub expired: BTreeMap<String, i64>,
    /// For a change of retention: the new setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<String>,
    /// The log that these rows were in, if it was damaged before they could be sealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_in: Option<String>,
    /// For an action: the session of another host that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSeal {
    pub rows: u64,
    pub digest: Digest,
}

impl Body {
    pub fn of(value: &impl Serialize) -> Self {
        Self::Json(serde_json::to_string(value).expect("a body is plain data"))
    }

    fn digest(&self) -> Digest {
        match self {
            Self::Json(text) => Digest::sha256(&[text.as_bytes()]),
            Self::Withheld(digest) => *digest,
        }
    }
}

impl Entry {
    /// `line` has its newline.
    pub fn parse(line: &[u8]) -> Result<Self> {
        let parse = || {
            let line = str::from_utf8(line).ok()?.strip_suffix('\n')?;
            let [kind, session, time, oldest_open, body] =
                line.splitn(5, ' ').collect::<Vec<_>>().try_into().ok()?;
            let entry = Self {
                kind: KINDS.iter().find(|known| known.1 == kind)?.0,
                session: session.parse().ok(),
                time: time.parse().ok()?,
                oldest_open: oldest_open.parse().ok()?,
                body: body.parse().map_or_else(|_| Body::Json(body.to_owned()), Body::Withheld),
            };
            // A number has one spelling, so no byte of a line is outside its leaf.
            (entry.to_string() == line).then_some(entry)
        };
        parse().ok_or_else(|| Invalid("it is not in the form of an entry".into()))
    }

    pub fn withheld(&self) -> Self {
        Self { body: Body::Withheld(self.body.digest()), ..*self }
    }

    pub fn leaf(&self) -> Vec<u8> {
        self.withheld().to_string().into_bytes()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = KINDS.iter().find(|known| known.0 == self.kind).expect("each has a name").1;
        let session = self.session.map_or("-".to_owned(), |index| index.to_string());
        write!(f, "{kind} {session} {} {} ", self.time, self.oldest_open)?;
        match &self.body {
            Body::Json(text) => f.write_str(text),
            Body::Withheld(digest) => digest.fmt(f),
        }
    }
}
