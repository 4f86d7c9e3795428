//! Frees a host's disk of its older rows, each only after it has been read back from the bucket.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use porthole_ledger::Kind;
use porthole_schema::{SessionId, now_ns};

use crate::keeper::Deed;
use crate::state::{State, Step};
use crate::transaction::Transaction;
use crate::{Error, Keeper, Result, Snapshot, Stored, placing};

impl Keeper<'_> {
    /// Gives how many files have left the disk, and their bytes.
    pub fn offload(&self, age: Duration) -> Result<(usize, u64)> {
        let (store, host) = (self.store, self.store.sync_as()?.1.host);
        let local = Snapshot::take(store)?.0;
        let before = i128::from(now_ns()) - age.as_nanos() as i128;
        let has_ended =
            |id: &SessionId| local.state.sessions.get(id).is_some_and(|it| it.has_ended());
        // The access log has no session that ends, so it stays. So does `lifecycle`, by which `import` knows a log again.
        let is_old = |it: &&Stored| {
            it.file
                .parts
                .iter()
                .all(|it| i128::from(it.recorded_until) <= before && has_ended(&it.session))
        };
        let mut old = Vec::from_iter(
            local.files.iter().filter(|it| it.file.table != "lifecycle").filter(is_old).cloned(),
        );
        if old.is_empty() {
            return Ok((0, 0));
        }
        let sight = store.sight(Some(&BTreeSet::from_iter(
            old.iter().flat_map(|it| it.file.sessions()).cloned(),
        )))?;
        let own =
            sight.files(false).into_iter().filter(|it| sight.index.objects[&it.0].host == host);
        let copies = Vec::from_iter(own.map(|it| it.1));
        porthole_bucket::each(&copies, |it| it.open().map(drop))?;
        let parts = |it: &'_ Stored| {
            Vec::from_iter(it.file.parts.iter().map(|part| {
                (it.file.table.clone(), part.session.clone(), part.first_seq, part.rows)
            }))
        };
        let there = HashSet::<_>::from_iter(copies.iter().flat_map(parts));
        old.retain(|it| parts(it).iter().all(|it| there.contains(it)));
        let blobs = crate::Blobs::of_fleet(sight.fleet.clone());
        let needed = Snapshot::of_files(State::default(), old.clone()).reach(&local.blobs)?.objects;
        porthole_bucket::each(&Vec::from_iter(needed), |it| blobs.checked(it).map(drop))?;
        drop(local);

        let turn = store.fleet_turn()?;
        store.amend_membership(|it| {
            it.offloaded_through =
                old.iter().map(|it| it.file.positions.last).fold(it.offloaded_through, i64::max)
        })?;
        drop(turn);
        let gone = store.even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(store, catalogue)?;
            let gone = Vec::from_iter(
                old.iter()
                    .map(|it| &it.file)
                    .filter(|it| transaction.state().files.contains_key(&it.path)),
            );
            gone.iter().for_each(|it| transaction.apply(Step::Retired(it.path.clone())));
            let (target, detail) = (Some("store".into()), Some(format!("{} files", gone.len())));
            self.record(
                lease,
                &mut transaction,
                None,
                vec![Deed { target, detail, ..Deed::new(Kind::Note, "offload", None) }],
            )?;
            transaction.commit()?;
            Ok::<_, Error>((gone.len(), gone.iter().map(|it| it.bytes).sum()))
        })?;
        placing::sweep(store, None)?;
        store.sweep_blobs().map(|()| gone)
    }
}
