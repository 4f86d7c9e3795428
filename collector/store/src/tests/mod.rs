mod bundles;
mod crashes;
mod faulty_disk;
mod shelf;
mod store;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use porthole_schema::tables::{Lifecycle, Traffic};
use porthole_schema::{Batches, Origin, Row, Rows, SessionId};
use tempfile::TempDir;

use crate::{Keeper, Milestone, Result, Store, Trusted};

const ROWS: i64 = 20;

/// More cases under `cargo xtask accept`.
fn scaled(small: usize, full: usize) -> usize {
    if std::env::var("PORTHOLE_TEST_FULL").is_ok_and(|it| it == "1") { full } else { small }
}

fn new_store() -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::at(folder.path().join("store"), folder.path().join("keys"), |_| {});
    (folder, store)
}

fn keeper(store: &Store) -> Keeper<'_> {
    Keeper { store, actor: "tester".into() }
}

/// The rows of a session's commit. Their `bytes_out` counts on from 0.
fn traffic(commit: i64) -> Batches {
    let mut rows = Rows::default();
    if commit == 0 {
        rows.push(Origin::host_now(), Lifecycle { event: "session_start", ..Lifecycle::default() });
    }
    for bytes_out in commit * ROWS..(commit + 1) * ROWS {
        rows.push(Origin::host_now(), Traffic { bytes_out, ..Traffic::default() });
    }
    rows.finish()
}

fn milestone(commit: i64, commits: i64) -> Milestone {
    match commit {
        0 => Milestone::Start,
        _ if commit == commits - 1 => Milestone::End,
        _ => Milestone::None,
    }
}

fn record(store: &Store, commits: i64) -> SessionId {
    let (mut writer, session) = (store.writer().unwrap(), SessionId::random().unwrap());
    for commit in 0..commits {
        writer.commit_durably(&session, &traffic(commit), milestone(commit, commits)).unwrap();
    }
    writer.close().unwrap();
    session
}

/// A session's values of `bytes_out`, in order.
fn recorded(snapshot: &crate::Snapshot, session: &SessionId) -> Result<Vec<i64>> {
    let mut values = Vec::new();
    snapshot.read(
        Traffic::TABLE,
        &|id| id == session.as_str(),
        &["session_id", "bytes_out"],
        |batch| {
            let rows = batch["session_id"]
                .as_string::<i32>()
                .iter()
                .zip(batch["bytes_out"].as_primitive::<Int64Type>());
            values
                .extend(rows.filter(|row| row.0 == Some(session.as_str())).filter_map(|row| row.1));
        },
    )?;
    values.sort_unstable();
    Ok(values)
}

fn files_under(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect()
}

/// As a reader that knows nothing of the catalogue would count them.
fn rows_in_folder(folder: &Path) -> i64 {
    let rows = |path| {
        let reader = parquet::file::metadata::ParquetMetaDataReader::new();
        reader.parse_and_finish(&File::open(path).unwrap()).unwrap().file_metadata().num_rows()
    };
    files_under(folder).into_iter().map(rows).sum()
}

fn faults(store: &Store) -> String {
    store.verify(&Trusted::default()).unwrap().faults.join("\n")
}

fn flip(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 0x10;
    fs::write(path, bytes).unwrap();
}
