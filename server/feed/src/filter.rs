//! Which rows a subscriber gets.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use porthole_schema::{Cells, Severity, Table, tables, text};
use porthole_store::View;

use crate::api::{Preset, Session, SubscribeRequest};
use crate::{Error, known};

const FINDINGS: [&str; 2] = ["findings", "gaps"];
const SECURITY: [&str; 6] = ["findings", "gaps", "lifecycle", "execs", "connections", "dns"];

pub struct Filter {
    pub tables: Vec<&'static Table>,
    /// What the subscriber may see.
    allowed: View,
    asked: View,
    sessions: BTreeSet<String>,
    severity: Severity,
    has_processes: bool,
}

fn table(name: &str) -> Result<&'static Table, Error> {
    tables::named(name).ok_or_else(|| {
        let all = Vec::from_iter(tables::ALL.iter().map(|it| it.name)).join(", ");
        Error::Request(format!("there is no table `{}`; there are {all}", text::shorten(name, 100)))
    })
}

fn admits(view: &View, session: &Session) -> bool {
    view.admits(session.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

impl Filter {
    pub fn new(request: &SubscribeRequest, allowed: View) -> Result<Self, Error> {
        let preset = known("preset", request.preset)?;
        let names = match (preset, &request.tables[..]) {
            (Preset::Findings, []) => BTreeSet::from(FINDINGS),
            (Preset::Security, []) => SECURITY.into(),
            (_, []) => tables::ALL.iter().map(|it| it.name).collect(),
            (Preset::Unspecified, named) => named.iter().map(String::as_str).collect(),
            _ => return Err(Error::Request("give a preset or tables, and not both".into())),
        };
        let severity = match request.severity.as_str() {
            "" => Severity::Info,
            name => name.parse().map_err(|why| Error::Request(format!("the severity: {why}")))?,
        };
        let is_security = preset == Preset::Security;
        Ok(Self {
            tables: names.into_iter().map(table).collect::<Result<_, _>>()?,
            allowed,
            asked: View {
                labels: request.labels.clone(),
                metadata_only: request.without_content || is_security,
            },
            sessions: request.session_ids.iter().cloned().collect(),
            severity,
            has_processes: !is_security,
        })
    }

    pub fn shown(&self, table: &Table, batch: RecordBatch) -> RecordBatch {
        if self.allowed.metadata_only || self.asked.metadata_only {
            table.without_content(&batch)
        } else {
            batch
        }
    }

    pub fn allows(&self, session: &Session) -> bool {
        admits(&self.allowed, session)
    }

    pub fn wants(&self, id: &str, session: &Session) -> bool {
        self.allows(session)
            && admits(&self.asked, session)
            && (self.sessions.is_empty() || self.sessions.contains(id))
    }

    pub fn rows<'a>(
        &self,
        table: &Table,
        batch: &'a RecordBatch,
    ) -> Box<dyn Fn(usize) -> bool + 'a> {
        match table.name {
            "findings" => {
                let (ranks, least) = (Cells(batch).ints("severity_rank"), self.severity.rank());
                Box::new(move |row| ranks(row) >= Some(least))
            }
            "lifecycle" if !self.has_processes => {
                let events = Cells(batch).texts("event");
                Box::new(move |row| !matches!(events(row), Some("process_start" | "process_end")))
            }
            _ => Box::new(|_| true),
        }
    }
}
