//! Writers, compaction and erasure fail at random steps, against a model of what they promised.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use porthole_ledger::{Checkpoint, Digest};
use porthole_schema::tables::Gap;

use super::faulty_disk::{Fault, FaultyDisk};
use super::*;
use crate::Retention;

const FAULTS_PER_STORE: usize = 10;

/// What was acknowledged, and what may have been done without that.
#[derive(Debug)]
struct Promise {
    commits: RangeInclusive<i64>,
    planned: i64,
    erased: RangeInclusive<bool>,
    expired: RangeInclusive<bool>,
    salt: Option<Digest>,
}

struct World {
    store: Store,
    random: fastrand::Rng,
    sessions: BTreeMap<SessionId, Promise>,
    /// Oldest first, since ids are random and a seed must choose the same ones.
    order: Vec<SessionId>,
    checkpoint: Option<String>,
}

/// As `run` does.
fn when_there_is_room(mut work: impl FnMut() -> Result<()>) -> Result<()> {
    std::iter::repeat_with(&mut work)
        .find(|it| !it.as_ref().is_err_and(crate::Error::is_disk_full))
        .unwrap()
}

impl World {
    fn record(&mut self) -> Result<()> {
        let (id, planned) = (SessionId::random().unwrap(), self.random.i64(2..8));
        let mut writer = self.store.writer()?;
        self.order.push(id.clone());
        let promise = Promise {
            commits: 0..=0,
            planned,
            erased: false..=false,
            expired: false..=false,
            salt: None,
        };
        let promise = self.sessions.entry(id.clone()).or_insert(promise);
        for commit in 0..planned {
            promise.commits = commit..=commit + 1;
            when_there_is_room(|| {
                writer.commit_durably(&id, &traffic(commit), milestone(commit, planned)).map(drop)
            })?;
            promise.commits = commit + 1..=commit + 1;
            if self.random.u8(..8) == 0 {
                self.checkpoint = Some(self.store.checkpoint()?);
            }
        }
        writer.close()
    }

    fn erase(&mut self) -> Result<()> {
        let started =
            Vec::from_iter(self.order.iter().filter(|id| *self.sessions[*id].commits.start() > 0));
        let Some(id) = self.random.choice(started) else { return Ok(()) };
        let promise = self.sessions.get_mut(id).unwrap();
        promise.erased = *promise.erased.start()..=true;
        assert_eq!(keeper(&self.store).erase(&[id.clone()].into(), "asked")?.erased.len(), 1);
        promise.erased = true..=true;
        Ok(())
    }

    fn expire(&mut self) -> Result<()> {
        let tables = [("traffic".to_owned(), Some(Duration::from_nanos(1)))].into();
        keeper(&self.store).set_retention(&Retention { default: None, tables }, None)?;
        let is_sealed = self.store.writers().is_empty();
        self.sessions.values_mut().for_each(|it| it.expired = *it.expired.start()..=true);
        keeper(&self.store).expire()?;
        self.sessions.values_mut().filter(|_| is_sealed).for_each(|it| it.expired = true..=true);
        Ok(())
    }

    fn act(&mut self) -> Result<()> {
        match self.random.u8(..20) {
            _ if self.order.len() < 2 => self.record(),
            0..8 => self.record(),
            8..12 => self.store.compact().map(|done| assert!(done.damaged.is_empty())),
            12..17 => self.erase(),
            17 => self.expire(),
            18 => keeper(&self.store).rotate_key(false, None).map(drop),
            _ => self.store.snapshot().map(drop),
        }
    }

    /// Whatever was in doubt is settled from now on.
    fn check(&mut self) {
        if self.store.exists().unwrap() {
            assert_eq!(faults(&self.store), "", "before recovery");
        }
        let (snapshot, root) = (self.store.snapshot().unwrap(), &self.store.root);
        if !self.store.exists().unwrap() {
            return assert!(self.sessions.is_empty());
        }
        let catalogues =
            crate::catalogue::NAMES.map(|name| fs::read(root.join(name)).unwrap()).concat();
        let mut total = 0;
        for (id, promise) in &mut self.sessions {
            let (rows, session) =
                (recorded(&snapshot, id).unwrap(), snapshot.session(id.as_str()).unwrap());
            let (erased, expired) = session
                .as_ref()
                .map_or((false, false), |it| (it.is_erased(), !it.expired.is_empty()));
            assert!(promise.erased.contains(&erased), "{promise:?}");
            let commits = rows.len() as i64 / ROWS;
            if erased || expired {
                assert!(
                    rows.is_empty() && (erased || *promise.expired.end()),
                    "{promise:?}: {rows:?}"
                );
            } else {
                assert_eq!(rows, Vec::from_iter(0..commits * ROWS));
                assert!(
                    promise.commits.contains(&commits)
                        && (commits == 0 || !promise.expired.start()),
                    "{promise:?}: {commits}"
                );
                let mut gaps = 0;
                snapshot
                    .read(Gap::TABLE, &|it| it == id.as_str(), &["session_id"], |batch| {
                        gaps += batch["session_id"]
                            .as_string::<i32>()
                            .iter()
                            .filter(|it| *it == Some(id.as_str()))
                            .count();
                    })
                    .unwrap();
                assert_eq!(
                    gaps,
                    usize::from((1..promise.planned).contains(&commits)),
                    "{promise:?}"
                );
                promise.commits = commits..=commits;
            }
            let is_kept = |salt: Digest| catalogues.windows(32).any(|bytes| bytes == salt.0);
            assert!(promise.salt.is_none_or(|salt| is_kept(salt) != erased));
            (promise.erased, promise.expired) = (erased..=erased, expired..=expired);
            promise.salt = promise.salt.or(session.and_then(|it| it.salt));
            total += rows.len() as i64;
        }
        drop(snapshot);
        let checkpoint = self.checkpoint.as_deref().map(|note| Checkpoint::parse(note).unwrap());
        let verdict = self.store.verify(&Trusted { checkpoint, ..Trusted::default() }).unwrap();
        assert!(verdict.faults.is_empty(), "{verdict:#?}");
        assert_eq!(rows_in_folder(&root.join("tables/traffic")), total);
        let mut left = BTreeSet::from_iter(
            ["wal", "staging", "retired"].iter().flat_map(|it| self.store.files_in(it)),
        );
        left.remove(&root.join("staging/replacement"));
        assert_eq!(left, BTreeSet::new());
    }
}

#[test]
fn faults_at_500_random_points_lose_nothing_and_double_nothing() {
    for seed in 0..scaled(500, 1500) / FAULTS_PER_STORE {
        let ((_folder, store), disk) = (new_store(), Arc::new(FaultyDisk::default()));
        let (store, random) =
            (Store { disk: disk.clone(), ..store }, fastrand::Rng::with_seed(seed as u64));
        let mut world =
            World { store, random, sessions: BTreeMap::new(), order: Vec::new(), checkpoint: None };
        let mut kills = 0;
        while kills < FAULTS_PER_STORE {
            let fault = match world.random.u8(..4) {
                0 => [Fault::Glitch, Fault::Full(world.random.u32(..6))][world.random.usize(..2)],
                _ => Fault::Kill,
            };
            let reach = [25, 70, 200][world.random.usize(..3)];
            let steps = world.random.u32(..reach);
            disk.fail_after(steps, fault);
            let outcome = world.act();
            let has_fired = disk.mend();
            println!("seed {seed}: {fault:?} after {steps} steps gave {outcome:?}");
            assert!(outcome.is_ok() || has_fired);
            kills += usize::from(has_fired && fault == Fault::Kill);
            if world.random.bool() {
                println!("the power is cut");
                disk.cut_power(&world.store.root, &mut world.random);
            }
            // Otherwise the next fault may strike recovery itself.
            if world.random.bool() || kills == FAULTS_PER_STORE {
                world.check();
            }
        }
    }
}
