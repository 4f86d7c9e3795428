//! One row as an `Event`, in any format.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::DataType;
use porthole_schema::{Cells, SessionId, Stamped, Table, text};
use porthole_store::Front;
use prost::Message;

use crate::api::{Format, Session};
use crate::protobuf::{self, put_bytes};
use crate::{json, ocsf};

/// With a page's other events, it stays within the 4 MiB that gRPC's clients take.
const EVENT_BYTES: usize = 2 << 20;
/// The most characters of a text, or of a list of them, in an event that is cut and in its evidence.
const CUT_TO: [usize; 2] = [16 << 10, 512];

/// What each of a session's events says of it.
pub struct Header {
    pub session: Session,
    /// These are empty for rows about the store.
    pub protobuf: Vec<u8>,
    pub json: Vec<u8>,
}

/// How one subscriber's events are written.
pub struct Form {
    format: Format,
    limit: usize,
    /// Stands for `store` in an event's id, which no other store may give.
    store: String,
}

/// A batch, ready to be written row by row.
pub struct Source<'a> {
    pub table: &'static Table,
    pub batch: &'a RecordBatch,
    ids: &'a StringArray,
    seqs: &'a [i64],
    columns: Columns<'a>,
    id: String,
}

enum Columns<'a> {
    Protobuf(protobuf::Columns<'a>),
    Json(json::Columns<'a>),
}

/// What an event has besides its row.
pub struct Extras<'a> {
    pub id: &'a str,
    pub header: Option<&'a Header>,
    /// Each is encoded already.
    pub evidence: &'a [Vec<u8>],
    pub is_cut: bool,
}

impl Header {
    pub fn new(session: Option<Session>) -> Self {
        let (mut protobuf, mut json) = Default::default();
        if let Some(session @ Session { name, host, owner, profile, labels, traceparent }) =
            &session
        {
            put_bytes(protobuf::SESSION, &session.encode_to_vec(), &mut protobuf);
            let mut object = serde_json::json!({ "name": name, "host": host, "owner": owner, "profile": profile, "labels": labels, "traceparent": traceparent });
            json::prune(&mut object);
            json = object.to_string().into_bytes();
        }
        Self { session: session.unwrap_or_default(), protobuf, json }
    }
}

impl<'a> Source<'a> {
    pub fn new(table: &'static Table, batch: &'a RecordBatch, form: &Form) -> Self {
        let columns = match form.format {
            Format::Protobuf => Columns::Protobuf(protobuf::Columns::new(table, batch)),
            Format::Json | Format::Ocsf => Columns::Json(json::Columns::new(table, batch)),
        };
        let (ids, seqs) = (batch["session_id"].as_string(), Cells(batch).seqs());
        Self { table, batch, ids, seqs, columns, id: String::new() }
    }

    fn write(&mut self, form: &Form, row: usize, extras: Extras, out: &mut Vec<u8>) {
        use std::fmt::Write;
        let session = self.ids.value(row);
        self.id.clear();
        let _ = write!(
            self.id,
            "{}:{}",
            if session == SessionId::STORE { &form.store } else { session },
            self.seqs[row]
        );
        let extras = &Extras { id: &self.id, ..extras };
        match &mut self.columns {
            Columns::Protobuf(columns) => columns.write(row, extras, out),
            Columns::Json(columns) => columns.write(row, extras, out),
        }
    }
}

impl Form {
    pub fn new(format: Format, is_uncut: bool, front: &Front) -> Self {
        Self {
            format,
            limit: if is_uncut { usize::MAX } else { EVENT_BYTES },
            store: front.origin.replace('/', "-"),
        }
    }

    pub fn rename(&mut self, front: &Front) {
        *self = Self::new(self.format, self.limit == usize::MAX, front);
    }

    pub fn encode(
        &self,
        source: &mut Source,
        row: usize,
        header: &Header,
        evidence: &Stamped,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        self.write(source, row, header, evidence, false, out);
        if out.len() - start > self.limit {
            out.truncate(start);
            let batch = cut(&source.batch.slice(row, 1), CUT_TO[0]);
            let evidence =
                evidence.iter().map(|(table, it)| (*table, cut(it, CUT_TO[1]))).collect();
            self.write(
                &mut Source::new(source.table, &batch, self),
                0,
                header,
                &evidence,
                true,
                out,
            );
        }
    }

    fn write(
        &self,
        source: &mut Source,
        row: usize,
        header: &Header,
        evidence: &Stamped,
        is_cut: bool,
        out: &mut Vec<u8>,
    ) {
        let encoded = |(table, batch): &(&'static Table, RecordBatch)| {
            let (mut bytes, bare) =
                (Vec::new(), Extras { id: "", header: None, evidence: &[], is_cut: false });
            Source::new(table, batch, self).write(self, 0, bare, &mut bytes);
            bytes
        };
        let extras = Extras {
            id: "",
            header: Some(header),
            evidence: &Vec::from_iter(evidence.iter().map(encoded)),
            is_cut,
        };
        if self.format == Format::Protobuf {
            return source.write(self, row, extras, out);
        }
        let mut json = Vec::with_capacity(1024);
        source.write(self, row, extras, &mut json);
        if self.format == Format::Ocsf {
            json = ocsf::translate(serde_json::from_slice(&json).expect("it was just written"));
        }
        protobuf::put_json(
            &source.id,
            source.ids.value(row),
            source.seqs[row],
            source.table,
            &json,
            out,
        );
    }
}

fn cut(row: &RecordBatch, limit: usize) -> RecordBatch {
    let shortened = |column: &ArrayRef| -> ArrayRef {
        match column.data_type() {
            DataType::Utf8 => {
                let texts = column.as_string::<i32>().iter();
                Arc::new(StringArray::from_iter(
                    texts.map(|it| it.map(|it| text::shorten(it, limit))),
                ))
            }
            DataType::List(item) if *item.data_type() == DataType::Utf8 => {
                let (mut list, mut room) = (ListBuilder::new(StringBuilder::new()), limit);
                for item in column.as_list::<i32>().value(0).as_string::<i32>().iter().flatten() {
                    list.values().append_value(text::shorten(item, room));
                    room = room.saturating_sub(item.len() + 1);
                    if room == 0 {
                        break;
                    }
                }
                list.append(true);
                Arc::new(list.finish())
            }
            _ => column.clone(),
        }
    };
    RecordBatch::try_new(row.schema(), row.columns().iter().map(shortened).collect())
        .expect("each column keeps its type")
}
