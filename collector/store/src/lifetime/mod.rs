//! How long rows stay, and in what files.

mod compact;
mod confirm;
mod erase;
mod retention;

pub use compact::Compaction;
pub use erase::{Erasure, purge};
pub use retention::{Expiry, Retention};

use crate::catalogue::Catalogue;
use crate::file::Place;
use crate::lease::Lease;
use crate::state::Step;
use crate::transaction::Transaction;
use crate::{DataFile, Result, Stored, rewrite};

/// Replaces files of one partition by one, which leaves out what a tombstone covers. Does nothing
/// if another command has replaced any of them.
fn replace(lease: &Lease, catalogue: &mut Catalogue, files: Vec<DataFile>) -> Result<bool> {
    let place = Place::Store(lease.store.clone().into());
    let inputs = Vec::from_iter(
        files.into_iter().map(|file| Stored { file: file.into(), place: place.clone() }),
    );
    let first = &inputs[0];
    let date = first.date()?;
    let keep = |part: &_| !catalogue.state.has_removed(&first.file.table, part);
    let staged = rewrite::merge(&Vec::from_iter(&inputs), keep).and_then(|merged| {
        merged.map(|(table, encoded)| lease.stage(table, date, encoded)).transpose()
    });

    let mut transaction = Transaction::begin(&lease.store, catalogue)?;
    if !inputs.iter().all(|input| transaction.state().files.contains_key(&input.file.path)) {
        return Ok(false);
    }
    staged?.into_iter().for_each(|staged| transaction.add(staged));
    inputs.iter().for_each(|input| transaction.apply(Step::Retired(input.file.path.clone())));
    transaction.commit().map(|()| true)
}
