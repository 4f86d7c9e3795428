//! A process's ancestors, from a session's rows: all that are stored, or each as it is committed.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListBuilder, RecordBatch, StringArray, StringBuilder,
};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::ScalarUDF;
use porthole_schema::tables::{Exec, Lifecycle};
use porthole_schema::{Row, Stamped, Table, text};
use porthole_store::Snapshot;

use crate::scan::external;

/// A chain of forks would otherwise cost the square of its length.
const DEPTH_LIMIT: usize = 1024;
const CMDLINE_LIMIT: usize = 4096;
/// A row can come after its process has ended.
const ENDED_KEPT: usize = 20_000;

/// A process, as it was when it forked.
#[derive(Clone)]
struct Ancestor {
    id: Arc<str>,
    exe: Option<Arc<str>>,
    cmdline: Option<Arc<str>>,
    parent: Option<Arc<Ancestor>>,
    depth: usize,
}

#[derive(Default)]
struct Member {
    cmdline: Option<Arc<str>>,
    parent: Option<Arc<Ancestor>>,
}

#[derive(Default)]
struct Family {
    members: HashMap<Arc<str>, Member>,
    ended: VecDeque<Arc<str>>,
}

/// By default it knows only what it is told.
#[derive(Default)]
pub struct Families {
    snapshot: Option<super::Source>,
    by_session: Mutex<HashMap<String, Family>>,
}

pub fn functions(families: &Arc<Families>) -> [ScalarUDF; 3] {
    let function = |name, part: fn(&Ancestor) -> Option<&str>| {
        let families = families.clone();
        super::of_texts(name, DataType::new_list(DataType::Utf8, true), move |[ids]| {
            families.list(ids, part)
        })
    };
    [
        function("ancestors", |it| Some(&it.id)),
        function("ancestor_exes", |it| it.exe.as_deref()),
        function("ancestor_cmdlines", |it| it.cmdline.as_deref()),
    ]
}

impl Families {
    /// A session is read when one of its processes is first asked about.
    pub(crate) fn stored_in(snapshot: super::Source) -> Self {
        Self { snapshot: Some(snapshot), ..Self::default() }
    }

    /// Takes a session's next rows, and forgets processes that ended long before them.
    pub fn observe(&self, session: &str, rows: &Stamped) {
        let mut families = self.lock();
        let family = families.entry(session.to_owned()).or_default();
        for id in family.ended.drain(..family.ended.len().saturating_sub(ENDED_KEPT)) {
            family.members.remove(&id);
        }
        family.observe(rows);
    }

    pub fn forget(&self, session: &str) {
        self.lock().remove(session);
    }

    /// The ids of a process's ancestors, the nearest first.
    pub fn line_of(&self, session: &str, process_id: &str) -> Vec<Arc<str>> {
        let families = self.lock();
        let line = families.get(session).into_iter().flat_map(|family| family.line(process_id));
        line.map(|ancestor| ancestor.id.clone()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Family>> {
        self.by_session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn list(&self, ids: &StringArray, part: fn(&Ancestor) -> Option<&str>) -> Result<ArrayRef> {
        let (mut lists, mut families) = (ListBuilder::new(StringBuilder::new()), self.lock());
        for id in ids {
            let Some((id, (session, _))) = id.zip(id.and_then(|id| id.rsplit_once('-'))) else {
                lists.append_null();
                continue;
            };
            if let Some(snapshot) =
                self.snapshot.as_ref().filter(|_| !families.contains_key(session))
            {
                families.insert(
                    session.to_owned(),
                    Family::read(&*snapshot().map_err(external)?, session)?,
                );
            }
            lists.append_value(
                families.get(session).into_iter().flat_map(|it| it.line(id)).map(part),
            );
            if lists.values().values_slice().len() > 1 << 30 {
                return datafusion::common::exec_err!("these processes' ancestors take over 1 GiB");
            }
        }
        Ok(Arc::new(lists.finish()))
    }
}

fn line(first: Option<&Ancestor>) -> impl Iterator<Item = &Ancestor> {
    std::iter::successors(first, |it| it.parent.as_deref()).take(DEPTH_LIMIT)
}

impl Family {
    fn read(snapshot: &Snapshot, session: &str) -> Result<Self> {
        let columns =
            ["session_id", "seq", "event", "process_id", "parent_id", "exe", "cmdline", "errno"];
        let mut rows = Stamped::new();
        for table in [Lifecycle::TABLE, Exec::TABLE] {
            let take = |batch: &RecordBatch| rows.push((table, batch.clone()));
            snapshot.read(table, &|id| id == session, &columns, take).map_err(external)?;
        }
        let own = StringArray::new_scalar(session);
        for (_, batch) in &mut rows {
            let is_own = datafusion::arrow::compute::kernels::cmp::eq(&batch["session_id"], &own)?;
            *batch = datafusion::arrow::compute::filter_record_batch(batch, &is_own)?;
        }
        let mut family = Self::default();
        family.observe(&rows);
        Ok(family)
    }

    fn line(&self, id: &str) -> impl Iterator<Item = &Ancestor> {
        line(self.members.get(id).and_then(|member| member.parent.as_deref()))
    }

    fn observe(&mut self, rows: &Stamped) {
        let is_exec = |table: &Table| table.name == Exec::TABLE.name;
        let mut in_order = Vec::new();
        for (table, batch) in
            rows.iter().filter(|it| is_exec(it.0) || it.0.name == Lifecycle::TABLE.name)
        {
            let texts = |name| batch[name].as_string::<i32>();
            let [ids, parents, exes] = ["process_id", "parent_id", "exe"].map(texts);
            let what = texts(if is_exec(table) { "cmdline" } else { "event" });
            let errnos = batch.column_by_name("errno").map(AsArray::as_primitive::<Int64Type>);
            for (row, &seq) in batch["seq"].as_primitive::<Int64Type>().values().iter().enumerate()
            {
                if ids.is_valid(row) && errnos.is_none_or(|errnos| errnos.value(row) == 0) {
                    let [parent, exe] =
                        [parents, exes].map(|it| it.is_valid(row).then(|| it.value(row)));
                    in_order.push((
                        seq,
                        is_exec(table),
                        what.value(row),
                        ids.value(row),
                        parent,
                        exe,
                    ));
                }
            }
        }
        in_order.sort_unstable_by_key(|row| row.0);
        for (_, is_exec, what, id, parent, exe) in in_order {
            match (is_exec, what, parent) {
                (true, cmdline, _) => {
                    let cmdline = text::shorten(cmdline, CMDLINE_LIMIT).as_ref().into();
                    self.members.entry(id.into()).or_default().cmdline = Some(cmdline);
                }
                // A process starts with its parent's program.
                (_, "process_start", Some(parent)) => self.fork(parent, exe, id),
                (_, "process_end", _) => self.ended.push_back(id.into()),
                _ => {}
            }
        }
    }

    fn fork(&mut self, parent_id: &str, exe: Option<&str>, child: &str) {
        let mut unknown = Member::default();
        let parent = self.members.get_mut(parent_id).unwrap_or(&mut unknown);
        if parent.parent.as_ref().is_some_and(|it| it.depth >= 2 * DEPTH_LIMIT) {
            // Lets go of the far end of the chain.
            let nearest = Vec::from_iter(line(parent.parent.as_deref()).cloned());
            parent.parent = (1..)
                .zip(nearest.into_iter().rev())
                .fold(None, |parent, (depth, it)| Some(Arc::new(Ancestor { parent, depth, ..it })));
        }
        let cmdline = parent.cmdline.clone();
        let ancestor = Ancestor {
            id: parent_id.into(),
            exe: exe.map(Arc::from),
            cmdline: cmdline.clone(),
            depth: parent.parent.as_ref().map_or(1, |it| it.depth + 1),
            parent: parent.parent.clone(),
        };
        self.members.insert(child.into(), Member { cmdline, parent: Some(Arc::new(ancestor)) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_chain_of_forks_keeps_its_nearest_ancestors_and_no_more() {
        let mut family = Family::default();
        (0..50_000).for_each(|n| family.fork(&n.to_string(), None, &(n + 1).to_string()));
        let ids = Vec::from_iter(family.line("50000").map(|it| it.id.parse::<usize>().unwrap()));
        assert_eq!(ids, Vec::from_iter((50_000 - DEPTH_LIMIT..50_000).rev()));
        assert!(family.line("50000").next().unwrap().depth <= 2 * DEPTH_LIMIT);
    }
}
