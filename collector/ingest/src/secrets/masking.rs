//! The one stage that stands before the disk. It masks every text of every table, but for `io.text`,
//! which is masked as a stream, since a secret can span its rows.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, make_array};
use arrow::datatypes::{DataType, Int64Type, TimestampNanosecondType};
use porthole_detect::{Hit, Place, SHORTEST, Vault, masked};
use porthole_schema::{Batches, Origin, Rows, Witness};

use super::{Secrets, Seen};

/// Porthole makes these itself, or they are addresses.
const NEVER: &str = "access action basis call_claim call_link detector digest direction ecosystem encoding escrow event fingerprint \
    finding_id flow_id hint incident_id local_ip log_digest op parent_id parent_session_id part path_source place policy_digest \
    process_id protocol question_id reader_id remote_ip rule_version session_id sha256 source stream subject syscall tool_id turn_id turn_link verdict witness";
/// A value that the workload only called secret must not hide a program.
const PROGRAMS: [&str; 3] = ["exe", "parent_exe", "reader_exe"];
/// A secret here is news each time. Elsewhere it repeats one of these, or `io`.
const SIGHTED: [(&str, &str); 5] = [
    ("execs", "cmdline"),
    ("files", "path"),
    ("files", "new_path"),
    ("dns", "name"),
    ("logs", "text"),
];

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Text,
    Program,
    /// It is a peer's, and nobody's personal data.
    Address,
    /// Its last two labels stay.
    Domain,
}

fn treatment(table: &str, column: &str) -> Option<Treatment> {
    match (table, column) {
        ("syscalls" | "syscall_counts", "name") => None,
        ("dns", "name") | (_, "domain" | "host") => Some(Treatment::Domain),
        (_, "peer" | "answers" | "policy") => Some(Treatment::Address),
        _ if PROGRAMS.contains(&column) => Some(Treatment::Program),
        _ => (!NEVER.split(' ').any(|name| name == column)).then_some(Treatment::Text),
    }
}

fn narrow(hits: &mut Vec<Hit>, value: &str, treatment: Treatment) {
    hits.retain(|hit| {
        treatment == Treatment::Text || !hit.secret.as_ref().is_some_and(|it| it.is_personal())
    });
    match treatment {
        Treatment::Text | Treatment::Address => {}
        Treatment::Program => hits.retain(|hit| hit.secret.as_ref().is_some_and(|it| it.is_format)),
        Treatment::Domain => {
            let registered = value.rmatch_indices('.').nth(1).map_or(0, |(at, _)| at);
            let is_chosen =
                |hit: &Hit| !hit.secret.as_ref().is_some_and(|it| it.is_format || it.is_given);
            hits.retain(|hit| hit.range.start < registered || !is_chosen(hit));
            hits.iter_mut()
                .filter(|hit| is_chosen(hit))
                .for_each(|hit| hit.range.end = hit.range.end.min(registered));
        }
    }
}

/// Calls `visit` on each array of text in a column, and gives the column with those that it replaces.
fn with_texts(
    column: &ArrayRef,
    visit: &mut dyn FnMut(&StringArray) -> Option<StringArray>,
) -> Option<ArrayRef> {
    if column.data_type() == &DataType::Utf8 {
        return Some(Arc::new(visit(column.as_string())?));
    }
    let data = column.to_data();
    let children = Vec::from_iter(
        data.child_data().iter().map(|child| with_texts(&make_array(child.clone()), visit)),
    );
    children.iter().any(Option::is_some).then(|| {
        let children = children
            .into_iter()
            .zip(data.child_data())
            .map(|(new, old)| new.map_or_else(|| old.clone(), |it| it.to_data()));
        let children = children.collect();
        make_array(
            data.clone()
                .into_builder()
                .child_data(children)
                .build()
                .expect("only texts have changed"),
        )
    })
}

impl Secrets {
    /// Gives the sightings that come of it, which have yet to be masked themselves.
    pub fn mask(&mut self, batches: &mut Batches) -> Rows {
        let mut sightings = Rows::default();
        let known = self.vault.secrets().len();
        batches
            .tables
            .iter_mut()
            .for_each(|(table, batch)| self.mask_batch(table.name, batch, &mut sightings));
        // A value that one row gave away may stand in another, without its name.
        if self.vault.secrets().len() > known {
            batches
                .tables
                .iter_mut()
                .for_each(|(table, batch)| self.mask_batch(table.name, batch, &mut sightings));
        }
        sightings
    }

    fn mask_batch(&mut self, table: &'static str, batch: &mut RecordBatch, sightings: &mut Rows) {
        let (schema, mut columns) = (batch.schema(), batch.columns().to_vec());
        let mut found = Vec::new();
        for (field, column) in schema.fields().iter().zip(&mut columns) {
            let name = field.name().as_str();
            let Some(treatment) =
                treatment(table, name).filter(|_| (table, name) != ("io", "text"))
            else {
                continue;
            };
            let is_flat = column.data_type() == &DataType::Utf8;
            let mut visit = |values: &StringArray| {
                self.mask_values(values, treatment, |row, hit| {
                    found.push((is_flat.then_some(row), SIGHTED.contains(&(table, name)), hit))
                })
            };
            *column = with_texts(column, &mut visit).unwrap_or_else(|| column.clone());
        }
        if found.is_empty() && self.names.is_empty() {
            return;
        }
        *batch = RecordBatch::try_new(schema, columns).expect("only texts have changed");
        found.sort_by_key(|(_, is_sighted, _)| !is_sighted);
        for (row, is_sighted, hit) in found {
            let has_row =
                |it: &str| self.trails.get(&it.to_owned()).is_some_and(|trail| trail.has_row);
            if is_sighted || !hit.fingerprint().is_some_and(has_row) {
                let (action, peer) =
                    if table == "dns" { ("sent", Some("dns")) } else { ("present", None) };
                let origin = row.map_or_else(Origin::host_now, |row| origin_of(batch, row));
                self.sight(
                    &hit,
                    Seen { action, place: table, peer, ..Seen::default() },
                    None,
                    origin,
                    sightings,
                );
            }
        }
    }

    fn mask_values(
        &mut self,
        values: &StringArray,
        treatment: Treatment,
        mut take: impl FnMut(usize, Hit),
    ) -> Option<StringArray> {
        let (mut last, mut replaced) = ("", Vec::new());
        for (row, value) in values.iter().enumerate() {
            let Some(value) = value.filter(|it| it.len() >= SHORTEST && *it != last) else {
                continue;
            };
            let text = value.as_bytes();
            let mut hits = self.unless_clean(("", text), |it| it.vault.find(text, Place::Text));
            narrow(&mut hits, value, treatment);
            let of_guest = self.names.get(value).filter(|_| hits.is_empty());
            match of_guest {
                Some(name) => replaced.push((row, name.clone())),
                None if hits.is_empty() => last = value,
                None => replaced.push((
                    row,
                    String::from_utf8_lossy(&masked(value.as_bytes(), &hits)).into_owned(),
                )),
            }
            hits.into_iter().for_each(|hit| take(row, hit));
        }
        let mut replaced = replaced.into_iter().peekable();
        replaced.peek()?;
        let value = |(row, old): (usize, Option<_>)| {
            replaced.next_if(|it| it.0 == row).map(|it| Cow::Owned(it.1)).or(old.map(Cow::Borrowed))
        };
        Some(values.iter().enumerate().map(value).collect())
    }
}

fn origin_of(batch: &RecordBatch, row: usize) -> Origin<'_> {
    let text = |name: &str| {
        Some(batch[name].as_string::<i32>()).filter(|it| it.is_valid(row)).map(|it| it.value(row))
    };
    let witnesses = [Witness::Guest, Witness::Agent, Witness::Import];
    Origin {
        ts: batch["ts"].as_primitive::<TimestampNanosecondType>().value(row),
        witness: witnesses
            .into_iter()
            .find(|it| Some(it.name()) == text("witness"))
            .unwrap_or(Witness::Host),
        process_id: text("process_id"),
        pid: Some(batch["pid"].as_primitive::<Int64Type>())
            .filter(|it| it.is_valid(row))
            .map(|it| it.value(row)),
        exe: text("exe"),
    }
}

/// Tells `take` of the stored rows that have a secret which `vault` knows, each by its `seq`.
pub fn find_unmasked(
    vault: &Vault,
    table: &str,
    batch: &RecordBatch,
    mut take: impl FnMut(i64, Hit),
) {
    let seqs = batch["seq"].as_primitive::<Int64Type>();
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        let (Some(treatment), Some(values)) =
            (treatment(table, field.name()), column.as_string_opt::<i32>())
        else {
            continue;
        };
        let mut seen = HashSet::new();
        for (seq, value) in
            seqs.values().iter().zip(values).filter_map(|(seq, value)| Some((*seq, value?)))
        {
            if value.len() >= SHORTEST && seen.insert(value) {
                let mut hits = vault.find_known(value.as_bytes());
                narrow(&mut hits, value, treatment);
                hits.into_iter().filter(Hit::is_masked).for_each(|hit| take(seq, hit));
            }
        }
    }
}
