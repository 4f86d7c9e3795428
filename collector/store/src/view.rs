//! As much of a store as one reader may see.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use porthole_schema::tables::Lifecycle;
use porthole_schema::{Cells, Row, SessionId};
use serde::{Deserialize, Serialize};

use crate::{Result, Snapshot, Store, Tail};

/// By default, all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// A session must have them all. With any, rows about the store are hidden too.
    pub labels: BTreeMap<String, String>,
    pub metadata_only: bool,
}

impl View {
    pub fn admits<'a>(&self, labels: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        let labels = BTreeMap::from_iter(labels);
        self.labels.iter().all(|(key, value)| labels.get(key.as_str()) == Some(&value.as_str()))
    }
}

impl Store {
    /// Its snapshots show no more than this.
    pub fn through(self, view: View) -> Self {
        Self { view, ..self }
    }

    pub fn view(&self) -> &View {
        &self.view
    }
}

impl Snapshot {
    pub(crate) fn through(mut self, view: &View) -> Result<Self> {
        if !view.labels.is_empty() {
            let starts = self.state.sessions.keys().map(|id| (id.clone(), [1].into())).collect();
            let mut shown = BTreeSet::<SessionId>::new();
            for (_, batch) in
                Tail::from(self.clone()).rows_at(&starts, Some(Lifecycle::TABLE), i64::MAX)?
            {
                let admitted = (0..batch.num_rows())
                    .filter(|&row| view.admits(Cells(&batch).labels("labels", row)));
                shown.extend(
                    admitted.filter_map(Cells(&batch).texts("session_id")).map(SessionId::from),
                );
            }
            Arc::make_mut(&mut self.state).sessions.retain(|id, _| shown.contains(id));
        }
        Ok(Self { view: view.clone(), ..self })
    }

    /// If so, only [`Self::scan`] and [`Self::read`] give just what may be seen.
    pub fn is_limited(&self) -> bool {
        self.view != View::default()
    }
}
