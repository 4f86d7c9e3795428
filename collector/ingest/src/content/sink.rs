//! Where content's rows go, and how much of their text may.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use porthole_detect::Hit;
use porthole_schema::tables::{Gap, Io};
use porthole_schema::{Keep, Origin, Row, Rows, Stream, Witness, text};

use crate::processes::Process;
use crate::rows::ROW_BYTES;
use crate::secrets::{Secrets, Seen};

/// Of a session, unless its policy says otherwise.
const TEXT_LIMIT: u64 = 4 << 30;

/// Who did something, and when.
#[derive(Clone)]
pub struct Actor {
    pub ts: i64,
    pub witness: Witness,
    /// With its pid.
    pub process: Option<(Arc<Process>, u32)>,
}

impl Actor {
    pub fn origin(&self) -> Origin<'_> {
        let Some((process, pid)) = &self.process else { return Origin::at(self.ts, self.witness) };
        Origin {
            process_id: Some(&process.id),
            pid: Some((*pid).into()),
            exe: process.exe(),
            ..Origin::at(self.ts, self.witness)
        }
    }

    /// Or 0.
    pub fn serial(&self) -> u64 {
        self.process.as_ref().map_or(0, |it| it.0.serial)
    }
}

pub struct Allowance {
    streams: BTreeMap<Stream, Keep>,
    /// `None` once it has run out.
    room: Option<u64>,
}

impl Allowance {
    /// A stream that is not listed is kept in full.
    pub fn new(streams: BTreeMap<Stream, Keep>, limit: Option<u64>) -> Self {
        Self { streams, room: Some(limit.unwrap_or(TEXT_LIMIT)) }
    }

    pub fn keep(&self, stream: Stream) -> Keep {
        self.streams.get(&stream).copied().unwrap_or_default()
    }

    pub fn reads(&self, stream: Stream) -> bool {
        self.keep(stream) != Keep::None
    }
}

pub struct Sink<'a> {
    pub rows: &'a mut Rows,
    pub secrets: &'a mut Secrets,
    pub allowance: &'a mut Allowance,
    /// About how much has been added.
    pub bytes: usize,
}

pub fn direction(is_outgoing: bool) -> &'static str {
    if is_outgoing { "out" } else { "in" }
}

impl Sink<'_> {
    pub fn push(&mut self, actor: &Actor, row: impl Row) {
        self.bytes += ROW_BYTES;
        self.rows.push(actor.origin(), row);
    }

    pub fn gap(&mut self, actor: &Actor, kind: &'static str, reason: &str, flow_id: Option<&str>) {
        self.push(actor, Gap { kind, reason, source: "io", flow_id, ..Gap::default() });
    }

    /// Bytes of a stream as a column's text, if they may be stored.
    pub fn text<'t>(
        &mut self,
        actor: &Actor,
        stream: Stream,
        bytes: &'t [u8],
    ) -> Option<Cow<'t, str>> {
        let room = self.allowance.room.filter(|_| self.allowance.keep(stream) == Keep::Full)?;
        let text = text::from_bytes(bytes);
        self.allowance.room = room.checked_sub(text.len() as u64);
        if self.allowance.room.is_none() {
            let reason = "no more text is stored: it reached its limit, which `limit` in the policy's [content] can raise";
            self.gap(actor, "cut", reason, None);
            return None;
        }
        self.bytes += text.len();
        Some(text)
    }

    pub fn io(&mut self, actor: &Actor, stream: Stream, masked: Option<&[u8]>, row: Io) {
        let text = masked.and_then(|bytes| self.text(actor, stream, bytes));
        self.bytes += row.path.map_or(0, str::len);
        self.push(actor, Io { stream: stream.name(), text: text.as_deref(), ..row });
    }

    pub(crate) fn sight(&mut self, actor: &Actor, hit: &Hit, seen: Seen, flow_id: Option<&str>) {
        let before = self.rows.count();
        self.secrets.sight(hit, seen, flow_id, actor.origin(), self.rows);
        self.bytes += ROW_BYTES * (self.rows.count() - before) as usize;
    }
}
