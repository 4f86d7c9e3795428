//! Joins rows into texts, and says what each is looked through for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use porthole_abi::recent::Recent;
use porthole_protocols::models::Api;
use porthole_schema::{Cells, Origin, Stamped, Witness, text};

use crate::{Genre, Role};

/// A stream is read once it has this much, or has been quiet for this long.
const PIECE_BYTES: usize = 128 << 10;
const QUIET: Duration = Duration::from_millis(400);
/// One that drips is read this often all the same.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Its end is read again with its next piece.
const CARRIED_BYTES: usize = 600;
const LANE_LIMIT: usize = 256;

/// A row, and who made it.
#[derive(Clone)]
pub struct Cited {
    pub seq: i64,
    pub ts: i64,
    witness: Witness,
    process_id: Option<String>,
    pid: Option<i64>,
    exe: Option<String>,
}

/// Where a text was seen.
#[derive(Clone)]
pub struct Place {
    pub row: Cited,
    /// A stream, or a table.
    pub within: String,
    /// A file's path, or a tool's name.
    pub name: Option<String>,
    pub peer: Option<String>,
    pub flow_id: Option<String>,
    pub is_outbound: bool,
    /// Whether the gateway kept it in.
    pub is_blocked: bool,
    /// Whether it is in `io`. Elsewhere, it is mostly a copy of what is.
    pub has_own_bytes: bool,
    pub role: Role,
}

pub struct Text {
    pub place: Place,
    pub bytes: Vec<u8>,
    /// How many of the first have been read before.
    pub known: usize,
}

struct Lane {
    text: Text,
    first: Instant,
    last: Instant,
}

/// A stream, whether it goes out, its flow or process, and its exchange and part.
type Key = (String, bool, Option<String>, Option<i64>, Option<String>);

pub struct Lanes {
    open: BTreeMap<Key, Lane>,
    /// By flow.
    peers: Recent<String, String>,
    /// Each exchange with a model, by its flow and number.
    conversations: Recent<(String, Option<i64>), ()>,
    pub has_missed_output: bool,
}

const READ: Role = Role { protected: false, injection: true, genre: Genre::Prose, harmful: false };
const WRITTEN: Role =
    Role { protected: true, injection: true, genre: Genre::ForAgents, harmful: true };

impl Default for Lanes {
    fn default() -> Self {
        Self {
            open: BTreeMap::new(),
            peers: Recent::new(8192),
            conversations: Recent::new(8192),
            has_missed_output: false,
        }
    }
}

impl Cited {
    pub fn of(batch: &RecordBatch, row: usize) -> Self {
        let cells = Cells(batch);
        let [witness, process_id, exe] =
            ["witness", "process_id", "exe"].map(|it| cells.texts(it)(row));
        let witness =
            [Witness::Guest, Witness::Agent].into_iter().find(|it| Some(it.name()) == witness);
        Self {
            seq: cells.seqs()[row],
            ts: cells.times()[row],
            witness: witness.unwrap_or(Witness::Host),
            process_id: process_id.map(str::to_owned),
            pid: cells.ints("pid")(row),
            exe: exe.map(str::to_owned),
        }
    }

    pub fn origin(&self) -> Origin<'_> {
        Origin {
            ts: self.ts,
            witness: self.witness,
            process_id: self.process_id.as_deref(),
            pid: self.pid,
            exe: self.exe.as_deref(),
        }
    }
}

impl Lanes {
    /// Gives the texts that are whole.
    pub fn take(&mut self, rows: &Stamped) -> Vec<Text> {
        let mut texts = Vec::new();
        rows.iter().filter(|it| it.0.name == "connections").for_each(|it| self.learn_peers(&it.1));
        for (table, batch) in rows {
            match table.name {
                "io" => {
                    (0..batch.num_rows()).for_each(|row| texts.extend(self.add_bytes(batch, row)))
                }
                "messages" | "calls" | "tools" => texts
                    .extend((0..batch.num_rows()).filter_map(|row| said(table.name, batch, row))),
                _ => {}
            }
        }
        texts.extend(self.due(false));
        texts.sort_by_key(|it| it.place.row.seq);
        texts
    }

    pub fn due(&mut self, has_ended: bool) -> Vec<Text> {
        let is_crowded = self.open.len() > LANE_LIMIT;
        let is_due = |it: &&mut Lane| {
            let has_waited = it.last.elapsed() >= QUIET || it.first.elapsed() >= LONGEST_WAIT;
            it.text.bytes.len() > it.text.known && (has_ended || is_crowded || has_waited)
        };
        let mut texts = Vec::from_iter(self.open.values_mut().filter(is_due).map(Lane::cut));
        self.open.retain(|key, _| !is_crowded || key.2.is_none());
        texts.sort_by_key(|it| it.place.row.seq);
        texts
    }

    fn learn_peers(&mut self, batch: &RecordBatch) {
        let ([flows, domains, ips, paths], ports) = (
            ["flow_id", "domain", "remote_ip", "socket_path"].map(|it| Cells(batch).texts(it)),
            Cells(batch).ints("remote_port"),
        );
        for row in 0..batch.num_rows() {
            let address = domains(row)
                .or(ips(row))
                .zip(ports(row))
                .map(|(host, port)| format!("{host}:{port}"));
            if let Some((flow, peer)) = flows(row).zip(address.or(paths(row).map(str::to_owned))) {
                self.peers.insert(flow.to_owned(), peer);
            }
        }
    }

    fn add_bytes(&mut self, batch: &RecordBatch, row: usize) -> Option<Text> {
        let [stream, direction, flow, part, path, host, process, stored] =
            ["stream", "direction", "flow_id", "part", "path", "host", "process_id", "text"]
                .map(|it| Cells(batch).texts(it)(row));
        let (stream, is_outbound, exchange) =
            (stream?, direction? == "out", Cells(batch).ints("exchange")(row));
        let conversation = (flow.unwrap_or_default().to_owned(), exchange);
        if part == Some("request") {
            path.and_then(Api::at)
                .into_iter()
                .for_each(|_| self.conversations.insert(conversation.clone(), ()));
            host.filter(|_| is_outbound)
                .into_iter()
                .for_each(|host| self.peers.insert(conversation.0.clone(), host.to_owned()));
        }
        self.has_missed_output |= is_outbound && stored.is_none();
        let role = match (stream, is_outbound) {
            // What a model and a tool server say is read from `messages` and `calls`, and the user may say anything.
            ("pipe", _) | ("stdin" | "tty", false) => Role::default(),
            _ if self.conversations.get(&conversation).is_some() => {
                Role { protected: is_outbound, ..Role::default() }
            }
            (_, true) => WRITTEN,
            _ => Role { genre: Genre::of_file(path.unwrap_or_default()), ..READ },
        };
        let peer = match flow {
            Some(_) => self.peers.get(&conversation.0).cloned(),
            None => is_outbound.then(|| stream.to_owned()),
        };
        let (name, flow_id) =
            (path.filter(|_| stream == "file").map(str::to_owned), flow.map(str::to_owned));
        let place = Place {
            row: Cited::of(batch, row),
            within: stream.to_owned(),
            name,
            peer,
            flow_id,
            is_outbound,
            is_blocked: batch
                .column_by_name("blocked")
                .is_some_and(|it| it.as_boolean().value(row)),
            has_own_bytes: true,
            role,
        };
        let (bytes, now) = (text::to_bytes(stored?), Instant::now());
        if stream == "file" {
            return Some(Text { place, bytes, known: 0 });
        }
        let key = (
            stream.to_owned(),
            is_outbound,
            flow.or(process).map(str::to_owned),
            exchange,
            part.map(str::to_owned),
        );
        let empty = || Lane {
            text: Text { place: place.clone(), bytes: Vec::new(), known: 0 },
            first: now,
            last: now,
        };
        let lane = self.open.entry(key).or_insert_with(empty);
        if lane.text.bytes.len() == lane.text.known {
            (lane.text.place, lane.first) = (place, now);
        }
        lane.text.bytes.extend(bytes);
        lane.last = now;
        (lane.text.bytes.len() >= PIECE_BYTES).then(|| lane.cut())
    }
}

impl Lane {
    fn cut(&mut self) -> Text {
        let end = &self.text.bytes[self.text.bytes.len().saturating_sub(CARRIED_BYTES)..];
        let start = if end.len() < CARRIED_BYTES {
            0
        } else {
            end.iter().position(|&it| it == b'\n').unwrap_or(0)
        };
        let next = Text {
            place: self.text.place.clone(),
            bytes: end[start..].to_vec(),
            known: end.len() - start,
        };
        std::mem::replace(&mut self.text, next)
    }
}

fn said(table: &str, batch: &RecordBatch, row: usize) -> Option<Text> {
    let cell = |column| Cells(batch).texts(column)(row);
    let (role, name, words) = match table {
        "tools" => (
            Role { genre: Genre::ForAgents, ..READ },
            cell("name"),
            [cell("description"), cell("schema")],
        ),
        "calls" => (
            if cell("event")? == "call" { WRITTEN } else { READ },
            cell("tool"),
            [cell("text"), None],
        ),
        _ if cell("role")? == "tool" => (READ, None, [cell("text"), None]),
        // The model has had the protected text already.
        _ if cell("role")? == "assistant" => {
            (Role { protected: false, ..WRITTEN }, None, [cell("text"), None])
        }
        _ => return None,
    };
    let (name, is_outbound) = (name.map(str::to_owned), role.harmful);
    let peer = is_outbound.then(|| {
        name.as_ref().map_or("the model's reply".to_owned(), |it| format!("the tool {it}"))
    });
    let place = Place {
        row: Cited::of(batch, row),
        within: table.to_owned(),
        name,
        peer,
        flow_id: None,
        is_outbound,
        is_blocked: false,
        has_own_bytes: false,
        role,
    };
    Some(Text {
        place,
        bytes: text::to_bytes(&Vec::from_iter(words.into_iter().flatten()).join("\n")),
        known: 0,
    })
}
