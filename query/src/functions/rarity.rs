//! How unusual a step is for the profile of the session that took it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use datafusion::arrow::array::{ArrayRef, Float64Array, StringArray};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use porthole_baseline::{Baseline, Kind};
use porthole_schema::tables::{Exec, Lifecycle};
use porthole_schema::{Cells, Row};
use porthole_store::{Snapshot, Store};

use crate::scan::external;

/// With neither a snapshot nor a store, it knows no baseline.
#[derive(Default)]
pub struct Rarities {
    snapshot: Option<super::Source>,
    /// For rules, which are planned before their sessions have rows.
    pub store: OnceLock<Store>,
    known: Mutex<Known>,
}

/// A session's baseline, and the folder that it began in.
type Context = (Arc<Baseline>, Option<String>);

#[derive(Default)]
struct Known {
    /// The newest version that any session has had.
    by_profile: HashMap<String, Arc<Baseline>>,
    by_session: HashMap<String, Option<Context>>,
}

impl Rarities {
    pub(crate) fn stored_in(snapshot: super::Source) -> Self {
        Self { snapshot: Some(snapshot), ..Self::default() }
    }

    pub(crate) fn of(
        &self,
        [sessions, kinds, exes, objects]: [&StringArray; 4],
    ) -> Result<ArrayRef> {
        let (mut known, mut shares) =
            (self.known.lock().unwrap_or_else(PoisonError::into_inner), Vec::new());
        for (((session, kind), exe), object) in sessions.iter().zip(kinds).zip(exes).zip(objects) {
            let unknown = |name| {
                exec_datafusion_err!(
                    "`{name}` is no kind of step; there are {}",
                    Kind::names().join(", ")
                )
            };
            let kind =
                kind.map(|name| Kind::named(name).ok_or_else(|| unknown(name))).transpose()?;
            let session = session.unwrap_or_default();
            if !known.by_session.contains_key(session) {
                let found = self.look_up(session, &mut known).map_err(external)?;
                known.by_session.insert(session.to_owned(), found);
            }
            shares.push(known.by_session[session].as_ref().and_then(|(baseline, workspace)| {
                baseline.share_without(
                    kind?,
                    exe.unwrap_or_default(),
                    object?,
                    workspace.as_deref(),
                )
            }));
        }
        Ok(Arc::new(Float64Array::from(shares)))
    }

    fn look_up(&self, session: &str, known: &mut Known) -> porthole_store::Result<Option<Context>> {
        let fresh = self.store.get().map(Store::snapshot).transpose()?;
        let fixed = self.snapshot.as_ref().map(|it| it()).transpose()?;
        let Some(snapshot) = fixed.as_deref().or(fresh.as_ref()) else { return Ok(None) };
        let first = |table, column| {
            let mut first = None::<(i64, String)>;
            let read = snapshot.read(
                table,
                &|id| id == session,
                &["session_id", "seq", column],
                |batch| {
                    let [sessions, values] =
                        ["session_id", column].map(|it| Cells(batch).texts(it));
                    let own = Cells(batch)
                        .seqs()
                        .iter()
                        .enumerate()
                        .filter(|it| sessions(it.0) == Some(session));
                    let least = own.filter_map(|(row, seq)| Some((*seq, values(row)?))).min();
                    first = first
                        .take()
                        .into_iter()
                        .chain(least.map(|it| (it.0, it.1.to_owned())))
                        .min();
                },
            );
            read.map(|()| first.map(|it| it.1))
        };
        let Some(profile) = first(Lifecycle::TABLE, "profile")? else { return Ok(None) };
        let baseline = match self.snapshot.as_ref().and(known.by_profile.get(&profile)) {
            Some(unchanging) => Some(unchanging.clone()),
            None => known.newest(snapshot, &profile)?,
        };
        baseline.map(|baseline| Ok((baseline, first(Exec::TABLE, "cwd")?))).transpose()
    }

    /// A profile's newest baseline, which its sessions share.
    pub fn newest(
        &self,
        snapshot: &Snapshot,
        profile: &str,
    ) -> porthole_store::Result<Option<Arc<Baseline>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).newest(snapshot, profile)
    }

    pub fn forget(&self, session: &str) {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).by_session.remove(session);
    }
}

impl Known {
    fn newest(
        &mut self,
        snapshot: &Snapshot,
        profile: &str,
    ) -> porthole_store::Result<Option<Arc<Baseline>>> {
        let version = snapshot.baselines(profile)?.last().map(|it| it.version);
        let newest = match self.by_profile.remove(profile).filter(|it| Some(it.version) == version)
        {
            None if version.is_some() => Baseline::load(snapshot, profile, version)?.map(Arc::new),
            known => known,
        };
        self.by_profile.extend(newest.clone().map(|it| (profile.to_owned(), it)));
        Ok(newest)
    }
}
