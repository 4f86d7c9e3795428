//! One session of a snapshot, and points in its time.

use std::fmt;
use std::time::Duration;

use chrono::DateTime;
use porthole_query::{Engine, Narrowing};
use porthole_schema::text::shorten;
use porthole_schema::{SessionId, now_ns};
use serde::Deserialize;

use crate::words::WIDTH;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Point {
    Start,
    End,
    /// Just after this row.
    Seq(i64),
    /// From the start.
    After(Duration),
    Time(i64),
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Start => f.write_str("start"),
            Self::End => f.write_str("end"),
            Self::Seq(seq) => seq.fmt(f),
            Self::After(time) => write!(f, "+{}", humantime::format_duration(time)),
            Self::Time(ts) => DateTime::from_timestamp_nanos(ts).to_rfc3339().fmt(f),
        }
    }
}

pub struct Recorded {
    pub id: SessionId,
    /// It has only this session.
    pub engine: Engine,
    pub started_at: i64,
    /// `None` while it runs.
    pub ended_at: Option<i64>,
    pub(crate) is_clean: bool,
    pub is_imported: bool,
    /// Whether a sensor in its kernel has started.
    pub(crate) is_probed: bool,
    pub(crate) exit_code: Option<i64>,
    /// The tables that retention has taken rows from.
    pub(crate) expired: Vec<String>,
}

#[derive(Deserialize)]
struct Edge {
    ts: i64,
    event: String,
    witness: String,
    clean: Option<bool>,
    exit_code: Option<i64>,
}

impl Recorded {
    pub fn open(engine: &Engine, id: SessionId) -> Result<Self> {
        let engine = engine.only(id.as_str())?;
        let edges: Vec<Edge> = engine.rows(
            "select cast(ts as bigint) as ts, event, witness, clean, exit_code from lifecycle
            where event in ('session_start', 'session_end', 'sensor_start', 'import')",
        )?;
        let edge = |event| edges.iter().find(|edge| edge.event == event);
        let start = edge("session_start")
            .ok_or_else(|| Error::Request(format!("session {id} has no start")))?;
        Ok(Self {
            started_at: start.ts,
            ended_at: edge("session_end").map(|it| it.ts.max(start.ts)),
            is_clean: edge("session_end").is_some_and(|it| it.clean == Some(true)),
            is_imported: edges.iter().any(|it| it.witness == "import"),
            is_probed: edges.iter().any(|it| it.event == "sensor_start" && it.witness != "host"),
            exit_code: edge("session_end").and_then(|it| it.exit_code),
            expired: engine
                .snapshot()
                .session(id.as_str())?
                .into_iter()
                .flat_map(|it| it.expired.into_keys())
                .collect(),
            id,
            engine,
        })
    }

    pub fn into_id(self) -> SessionId {
        self.id
    }

    /// Rows go by their times and not by their `seq`, since a guest's rows come later than the host's.
    pub(crate) fn time_of(&self, point: Point) -> Result<i64> {
        Ok(match point {
            Point::Start => self.started_at,
            Point::End => i64::MAX,
            Point::After(time) => {
                self.started_at.saturating_add(time.as_nanos().try_into().unwrap_or(i64::MAX))
            }
            Point::Time(ts) if ts < self.started_at => {
                let start = Point::Time(self.started_at);
                return Err(Error::Request(format!("session {} began only at {start}", self.id)));
            }
            Point::Time(ts) => ts,
            Point::Seq(seq) => self.event(seq)?.ts,
        })
    }

    pub(crate) fn is_host_only(&self) -> bool {
        !self.is_probed && !self.is_imported
    }

    pub fn last_time(&self) -> i64 {
        self.ended_at.unwrap_or_else(now_ns).max(self.started_at)
    }

    pub fn between(&self, since: Option<i64>, until: Option<i64>) -> Result<Engine> {
        Ok(self.engine.narrowed(Narrowing { since, until, ..Narrowing::default() })?)
    }

    pub(crate) fn has_expired(&self, table: &str) -> bool {
        self.expired.iter().any(|it| it == table)
    }

    /// What the record lacks of `tables`, a sentence for each cause.
    pub fn caveats(&self, tables: &[&str]) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Missing {
            reason: String,
        }
        const NAMED: usize = 5;
        let sources = [tables, &["guest", "sensor", "wire", "recorder"]].concat().join("', '");
        let gaps: Vec<Missing> = self.engine.rows(&format!(
            "select reason from gaps where source in ('{sources}') and flow_id is null
            group by reason order by min(seq) limit {}",
            NAMED + 1
        ))?;
        let mut caveats = Vec::from_iter(match self.ended_at {
            _ if self.is_imported => {
                Some("it was imported from a log, which has no terminal and no files".to_owned())
            }
            None => Some("it is still running; this is as far as it has come".to_owned()),
            Some(_) => (!self.is_clean)
                .then(|| "it did not end cleanly, so its record stops short".to_owned()),
        });
        let expired = tables.iter().filter(|table| self.has_expired(table));
        caveats.extend(expired.map(|table| format!("rows of `{table}` have expired")));
        caveats.extend(
            gaps.iter()
                .take(NAMED)
                .map(|gap| format!("not recorded: {}", shorten(&gap.reason, 4 * WIDTH))),
        );
        caveats.extend((gaps.len() > NAMED).then(|| "the table `gaps` has more".to_owned()));
        Ok(caveats)
    }
}
