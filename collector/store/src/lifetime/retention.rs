//! Expiry by age. A table's rows go a seal at a time, and a session goes with its last rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use porthole_ledger::Kind;
use porthole_schema::{SessionId, now_ns, tables};
use serde::{Deserialize, Serialize};

use super::erase::{being_recorded, forget, remove_every_trace};
use crate::file::Part;
use crate::keeper::Deed;
use crate::state::{Passing, State, Step};
use crate::transaction::Transaction;
use crate::{DataFile, Error, Keeper, Result, Store, Trusted, Verdict};

/// Without these the rest of a session could not be found, trusted or understood.
const KEPT_WITH_THE_SESSION: [&str; 4] = ["lifecycle", "gaps", "decisions", "assignments"];

/// How long rows are kept. `None` is for ever.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub default: Option<Duration>,
    pub tables: BTreeMap<String, Option<Duration>>,
}

/// What is past its age in one session.
pub struct Expiry {
    pub session: SessionId,
    /// If so, nothing of it goes.
    pub held: bool,
    pub whole: bool,
    /// The number of rows, and the `seq` that they reach to.
    pub tables: BTreeMap<String, (u64, i64)>,
    /// The last commit that has any of them.
    pub(crate) positions: BTreeMap<String, i64>,
}

impl Expiry {
    /// The `seq` up to which each table's rows go.
    pub(crate) fn reach(&self) -> BTreeMap<String, i64> {
        self.tables.iter().map(|(table, it)| (table.clone(), it.1)).collect()
    }

    pub(crate) fn in_words(reach: &BTreeMap<String, i64>, whole: bool) -> String {
        let ranges =
            Vec::from_iter(reach.iter().map(|(table, seq)| format!("{table} up to seq {seq}")));
        if whole { "the whole session".into() } else { ranges.join(", ") }
    }

    pub fn rows(&self) -> u64 {
        self.tables.values().map(|(rows, _)| rows).sum()
    }
}

impl Retention {
    fn is_past(&self, table: &str, recorded_at: i64, now: i64) -> bool {
        let age = self.tables.get(table).copied().unwrap_or(self.default);
        age.is_some_and(|age| i128::from(now) - i128::from(recorded_at) >= age.as_nanos() as i128)
    }

    /// The caller holds the lock.
    fn due_in(&self, store: &Store, state: &State, now: i64) -> Vec<Expiry> {
        self.due(state, state.files.values().map(|it| &**it), &being_recorded(store, state), now)
    }

    pub(crate) fn due<'a>(
        &self,
        state: &'a State,
        files: impl Iterator<Item = &'a DataFile>,
        running: &BTreeSet<SessionId>,
        now: i64,
    ) -> Vec<Expiry> {
        // A commit that is still in a log stands as a part with no seal. So do rows that another host added: they go with the session.
        let mut parts = BTreeMap::<&SessionId, BTreeMap<&str, Vec<(Part, bool)>>>::new();
        let mut add =
            |id, table, part| parts.entry(id).or_default().entry(table).or_default().push(part);
        for file in files {
            let present = file.parts.iter().filter(|part| !state.has_removed(&file.table, part));
            present.for_each(|part| {
                add(&part.session, &file.table, (part.clone(), part.shift.seq == 0))
            });
        }
        for commit in state.logged() {
            for section in &commit.sections {
                add(&commit.session, &section.table, (commit.part(section), false));
            }
        }
        let mut due = Vec::new();
        for (id, mut by_table) in parts {
            let Some(session) = state.sessions.get(id) else { continue };
            let whole = !running.contains(id)
                && self.is_past("lifecycle", session.last_recorded_at, now)
                && by_table.iter().all(|(table, parts)| {
                    parts.iter().all(|it| self.is_past(table, it.0.recorded_until, now))
                });
            by_table.retain(|table, _| whole || !KEPT_WITH_THE_SESSION.contains(table));
            let (mut tables, mut positions) = (BTreeMap::new(), BTreeMap::new());
            for (table, mut parts) in by_table {
                parts.sort_by_key(|(part, _)| part.first_seq);
                let goes = |(part, sealed): &&(Part, bool)| {
                    whole || (*sealed && self.is_past(table, part.recorded_until, now))
                };
                let gone = Vec::from_iter(parts.iter().take_while(goes).map(|it| &it.0));
                let Some(last) = gone.last() else { continue };
                tables
                    .insert(table.to_owned(), (gone.iter().map(|it| it.rows).sum(), last.last_seq));
                positions.insert(table.to_owned(), last.positions.last);
            }
            if !tables.is_empty() {
                due.push(Expiry {
                    session: id.clone(),
                    held: session.held,
                    whole,
                    tables,
                    positions,
                });
            }
        }
        due
    }

    fn check(&self) -> Result<()> {
        let settable = tables::ALL.iter().map(|table| table.name);
        let settable = BTreeSet::from_iter(
            settable.filter(|it| *it != "actions" && !KEPT_WITH_THE_SESSION.contains(it)),
        );
        match self.tables.keys().find(|name| !settable.contains(name.as_str())) {
            Some(name) => Err(Error::Request(format!(
                "`{name}` cannot have an age of its own; these can: {}",
                Vec::from_iter(settable).join(", ")
            ))),
            None => Ok(()),
        }
    }
}

/// As `retention set` takes it.
impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DAY: u64 = 86_400;
        let spelled = |age: &Option<Duration>| match age {
            None => "forever".to_owned(),
            Some(age) if age.subsec_nanos() == 0 && age.as_secs() % DAY == 0 => {
                format!("{}d", age.as_secs() / DAY)
            }
            Some(age) => match humantime::format_duration(*age).to_string().replace(' ', "") {
                minutes if minutes.ends_with('m') => minutes + "in",
                other => other,
            },
        };
        f.write_str(&spelled(&self.default))?;
        self.tables.iter().try_for_each(|(table, age)| write!(f, " {table}={}", spelled(age)))
    }
}

impl Store {
    /// The setting, and what [`Keeper::expire`] would do now.
    pub fn retention(&self) -> Result<(Retention, Vec<Expiry>)> {
        if self.fleet.is_some() {
            return self.fleet_retention();
        }
        if !self.exists()? {
            return Ok(Default::default());
        }
        self.recover()?;
        let _lock = self.lock()?;
        let state = crate::catalogue::Catalogue::read(self)?.state;
        Ok((state.retention.clone(), state.retention.due_in(self, &state, now_ns())))
    }
}

impl Keeper<'_> {
    pub fn set_retention(&self, retention: &Retention, reason: Option<&str>) -> Result<()> {
        retention.check()?;
        match self.store.fleet {
            Some(_) => self.store.share_retention(retention)?,
            None => self.store.refuse_if_joined()?,
        }
        self.store.create_and_say()?;
        self.store.even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(self.store, catalogue)?;
            let (target, detail) = (Some("store".to_owned()), Some(retention.to_string()));
            transaction.apply(Step::RetentionSet(retention.clone()));
            let deed = Deed { target, detail, ..Deed::new(Kind::Note, "retention", None) };
            self.record(lease, &mut transaction, reason, vec![deed])?;
            transaction.commit()
        })
    }

    /// Removes what is past its age, and gives that with what holds kept back.
    pub fn expire(&self) -> Result<Vec<Expiry>> {
        // A few at a time, so that their tombstones fit in the reserve.
        const SESSIONS_AT_ONCE: usize = 200;
        if self.store.fleet.is_some() {
            return self.expire_in_fleet();
        }
        self.store.refuse_if_joined()?;
        // Or whoever can edit the catalogue could have the key's holder sign tombstones for them.
        let (checked, mut verdict) = (self.store.state()?, Verdict::default());
        self.store.history(&checked, &Trusted::default(), &mut verdict)?;
        if let Some(fault) = verdict.faults.first() {
            return Err(Error::Refused(format!("nothing expires while this is so: {fault}")));
        }
        let (mut done, mut at_once, now) = (Vec::new(), usize::MAX, now_ns());
        self.store.even_if_full(|lease, catalogue| {
            loop {
                let mut transaction = Transaction::begin(self.store, catalogue)?;
                let state = transaction.state();
                let reason = format!("retention: {}", checked.retention);
                let (held, mut due): (Vec<_>, Vec<_>) = checked
                    .retention
                    .due_in(self.store, state, now)
                    .into_iter()
                    .partition(|it| it.held);
                let is_last = due.len() <= at_once;
                due.truncate(at_once);
                let deeds = due.iter().map(|expiry| tombstone(&mut transaction, expiry)).collect();
                let committed = self.record(lease, &mut transaction, Some(&reason), deeds);
                committed
                    .and_then(|()| transaction.commit())
                    .inspect_err(|_| at_once = SESSIONS_AT_ONCE)?;
                done.extend(due);
                remove_every_trace(lease, catalogue)?;
                if is_last {
                    self.store.sweep_blobs()?;
                    return Ok(std::mem::take(&mut done).into_iter().chain(held).collect());
                }
            }
        })
    }
}

pub fn tombstone(transaction: &mut Transaction, expiry: &Expiry) -> Deed {
    let (Expiry { session, whole, positions, .. }, expired) = (expiry, expiry.reach());
    let detail = Some(Expiry::in_words(&expired, *whole));
    let at = transaction.state().last_position + 1;
    for (table, &through) in positions {
        let covers = |it: &Passing| it.at == at && it.table == *table && it.through >= through;
        if !transaction.state().passings.iter().any(covers) {
            transaction.apply(Step::Passed(Passing { table: table.clone(), through, at }));
        }
    }
    if *whole {
        forget(transaction, session);
        return Deed { detail, ..Deed::new(Kind::Erase, "expire", Some(session)) };
    }
    transaction.apply(Step::Expired(session.clone(), expired.clone()));
    Deed { detail, expired, ..Deed::new(Kind::Expire, "expire", Some(session)) }
}
