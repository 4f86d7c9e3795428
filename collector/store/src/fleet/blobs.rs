//! Workspaces' files in the bucket. All hosts share them, so a sweep locks uploads out.

use std::collections::{BTreeSet, HashSet};
use std::io::Write;

use porthole_ledger::Digest;
use porthole_schema::now_ns;

use super::manifest::Manifest;
use super::{ATTEMPTS, Fleet};
use crate::blobs::{Roots, is_list};
use crate::error::At;
use crate::state::State;
use crate::{Error, Result, Snapshot, Store, Stored};

/// A sweep must follow every list, and need not open any chunk.
const CHUNKS: &str = "blobs/chunks";
const LISTS: &str = "blobs/lists";
const LOCK_NS: i64 = 120 * 1_000_000_000;
const REMOVED_AT_ONCE: usize = 1000;
/// Of the file with the digests that the bucket is known to have. Past this it starts again.
const KNOWN_BYTES: u64 = 32 << 20;

impl Fleet {
    pub fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let mut tries =
            [CHUNKS, LISTS].into_iter().map(|it| self.bucket.get(&format!("{it}/{digest}")));
        Ok(tries.find_map(std::result::Result::transpose).transpose()?.map(Vec::from))
    }
}

impl Store {
    /// What was known before a sweep is not known after it.
    fn known_blobs(&self, manifest: &Manifest) -> std::path::PathBuf {
        self.fleet_file(&format!("blobs/{}", manifest.blobs.sweeps))
    }

    pub(super) fn forget_blobs(&self) -> Result<()> {
        self.files_in("fleet/blobs").try_for_each(|it| self.remove(&it))
    }

    /// Gives `None` while a sweep is on, and `Some(None)` if the rows name no blob. Otherwise it gives those that were new.
    pub(super) fn upload_blobs(
        &self,
        snapshot: &Snapshot,
        versions: Vec<Stored>,
        manifest: &Manifest,
    ) -> Result<Option<Option<Vec<Digest>>>> {
        let reach = Snapshot::of_files(State::default(), versions).reach(&snapshot.blobs)?;
        if reach.objects.is_empty() {
            return Ok(Some(None));
        } else if manifest.blobs.locked_until > now_ns() {
            return Ok(None);
        }
        let known = std::fs::read(self.known_blobs(manifest)).unwrap_or_default();
        let known = HashSet::<&[u8; 32]>::from_iter(known.as_chunks().0);
        let (new, bucket) = (
            Vec::from_iter(reach.objects.into_iter().filter(|it| !known.contains(&it.0))),
            &self.fleet()?.bucket,
        );
        let send = |digest: &Digest| {
            let stored = match snapshot.blobs.checked(digest) {
                // It must not hold back every later row. `verify` fails on it.
                Err(damage @ Error::Damaged { .. }) => {
                    (self.warn)(&format!("one file's bytes are not uploaded: {damage}"));
                    return Ok(None);
                }
                stored => stored?,
            };
            let name = format!("{}/{digest}", if is_list(&stored) { LISTS } else { CHUNKS });
            if !bucket.has(&name)? {
                bucket.put(&name, stored.into())?;
            }
            Ok::<_, Error>(Some(*digest))
        };
        Ok(Some(Some(porthole_bucket::each(&new, send)?.into_iter().flatten().collect())))
    }

    pub(super) fn remember_blobs(&self, manifest: &Manifest, new: Vec<Digest>) -> Result<()> {
        let path = self.known_blobs(manifest);
        if new.is_empty() {
            return Ok(());
        }
        if !path.metadata().is_ok_and(|it| it.len() < KNOWN_BYTES && it.len() % 32 == 0) {
            self.forget_blobs()?;
            self.disk.create(&path).at("make", &path)?;
        }
        let bytes = Vec::from_iter(new.into_iter().flat_map(|it| it.0));
        std::fs::File::options()
            .append(true)
            .open(&path)
            .and_then(|mut it| it.write_all(&bytes))
            .at("write", &path)
    }

    /// Removes every blob that no row needs.
    pub(super) fn sweep_fleet_blobs(&self) -> Result<()> {
        let fleet = self.fleet()?;
        let listed = fleet.bucket.list("blobs")?.into_iter();
        let mut doomed =
            Vec::from_iter(listed.filter_map(|it| {
                Some((it.name.rsplit('/').next()?.parse::<Digest>().ok()?, it.name))
            }));
        let chunks = HashSet::<Digest>::from_iter(
            doomed.iter().filter(|it| it.1.starts_with(CHUNKS)).map(|it| it.0),
        );
        let (mut read, mut followed) = (BTreeSet::new(), Roots::new());
        for _ in 0..ATTEMPTS {
            let sight = self.sight(None)?;
            let (mut snapshot, seen) = (sight.snapshot(), &sight.manifest);
            snapshot
                .files
                .retain(|it| it.file.table == "versions" && read.insert(it.file.path.clone()));
            let roots =
                Vec::from_iter(snapshot.roots()?.into_iter().filter(|it| followed.insert(*it)));
            let follow = |some: &&[(Digest, bool)]| {
                let reach =
                    snapshot.blobs.reach(some.iter().copied().collect(), |it| chunks.contains(it));
                reach.faults.into_iter().next().map_or(Ok(reach.objects), Err)
            };
            let needed = porthole_bucket::each(&Vec::from_iter(roots.chunks(16)), follow)?;
            let needed = HashSet::<Digest>::from_iter(needed.into_iter().flatten());
            doomed.retain(|it| !needed.contains(&it.0));
            let locked = fleet.change(|now| {
                let is_alone =
                    now.blobs.uploads == seen.blobs.uploads && now.blobs.locked_until <= now_ns();
                (now.blobs.sweeps, now.blobs.locked_until) =
                    (now.blobs.sweeps + 1, now_ns() + LOCK_NS);
                is_alone
            })?;
            let Some(sweep) = locked.map(|it| it.blobs.sweeps) else { continue };
            let lock_until = |until: i64, is_done: bool| {
                let renewed = fleet.change(|now| {
                    let is_own = now.blobs.sweeps == sweep && now.blobs.locked_until > now_ns();
                    now.blobs.locked_until = until;
                    now.blobs.is_sweep_due &= !is_done || now.decrees != seen.decrees;
                    is_own
                });
                renewed?.map(drop).ok_or_else(|| fleet.overtaken())
            };
            for some in doomed.chunks(REMOVED_AT_ONCE) {
                lock_until(now_ns() + LOCK_NS, false)?;
                fleet.bucket.remove(some.iter().map(|it| it.1.clone()))?;
            }
            return lock_until(0, true);
        }
        Err(fleet.overtaken())
    }
}
