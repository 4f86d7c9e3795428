//! Merges the small files of each table and date.

use std::collections::BTreeSet;

use crate::file::partition;
use crate::rewrite::{TARGET_BYTES, groups};
use crate::state::State;
use crate::transaction::Transaction;
use crate::{DataFile, Error, Result, Store, placing, reserve};

/// A file this large is left alone, so that no row is copied again and again.
const LARGE_ENOUGH: u64 = TARGET_BYTES / 4;

#[derive(Default)]
pub struct Compaction {
    /// Files and their bytes.
    pub before: (usize, u64),
    pub after: (usize, u64),
    /// Files that were left as they are.
    pub damaged: Vec<Error>,
}

fn extent(state: &State) -> (usize, u64) {
    (state.files.len(), state.files.values().map(|file| file.bytes).sum())
}

impl Store {
    /// It also writes the catalogue anew, which mends either copy, and holds up commits meanwhile.
    pub fn compact(&self) -> Result<Compaction> {
        self.merge_and(|it| it.rewrite_catalogue())
    }

    /// For a server, which does it again and again.
    pub fn merge_small_files(&self) -> Result<Compaction> {
        self.merge_and(|_| Ok(()))
    }

    fn merge_and(&self, then: fn(&mut Transaction) -> Result<()>) -> Result<Compaction> {
        if self.fleet.is_some() {
            return self.compact_fleet();
        }
        let done = self.with_lease(|lease, catalogue| {
            let before = extent(Transaction::begin(self, catalogue)?.state());
            // Writers go on adding files, and it must not chase them.
            let partitions = BTreeSet::from_iter(
                catalogue.state.files.values().map(|it| partition(it).to_owned()),
            );
            let (mut damaged, mut skipped) = (Vec::new(), BTreeSet::new());
            for folder in partitions {
                let mut again = true;
                while std::mem::take(&mut again) {
                    let is_small = |file: &&DataFile| {
                        file.bytes < LARGE_ENOUGH && !skipped.contains(&self.root.join(&file.path))
                    };
                    let within = catalogue
                        .state
                        .files
                        .range(folder.display().to_string()..)
                        .map(|it| &**it.1);
                    let small =
                        within.take_while(|file| partition(file) == folder).filter(is_small);
                    let groups = groups(small.cloned(), |file| file.bytes);
                    let is_one_of_several = groups.len() > 1;
                    for group in groups.into_iter().filter(|group| group.len() > 1) {
                        match super::replace(lease, catalogue, group) {
                            Ok(replaced) => again |= is_one_of_several || !replaced,
                            Err(Error::Damaged { path, why }) if skipped.insert(path.clone()) => {
                                damaged.push(Error::Damaged { path, why });
                                again = true;
                            }
                            Err(error) => return Err(error),
                        }
                        placing::sweep(self, None)?;
                    }
                }
            }
            match super::purge(lease, catalogue) {
                Err(Error::Damaged { path, .. }) if skipped.contains(&path) => {}
                Err(error @ Error::Damaged { .. }) => damaged.push(error),
                other => other?,
            }
            then(&mut Transaction::begin(self, catalogue)?)?;
            match self.sweep_blobs() {
                Err(error @ Error::Refused(_)) => damaged.push(error),
                other => other?,
            }
            Ok(Compaction { before, after: extent(&catalogue.state), damaged })
        });
        done.inspect(|_| reserve::refill(self))
    }
}
