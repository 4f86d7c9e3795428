//! The versions of each profile's baseline. Each is a file, which counts once a row of `actions` has its digest.
//!
//! Under zstd, the file has a line with the sessions that it was learned from, and then the baseline.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use porthole_ledger::Kind;
use porthole_schema::tables::Action;
use porthole_schema::{Cells, Row, SessionId};

use crate::error::At;
use crate::keeper::Deed;
use crate::transaction::Transaction;
use crate::{Error, Keeper, Result, Snapshot, Store, Verdict};

pub(crate) const FOLDER: &str = "baselines";
const ACTION: &str = "baseline";

pub struct StoredBaseline {
    pub version: u32,
    pub learned_at: i64,
    path: PathBuf,
    digest: String,
}

/// The access log is kept for ever, so it does not name the profile.
fn prefix(profile: &str) -> String {
    format!("{:.16}-", blake3::hash(profile.as_bytes()).to_hex().as_str())
}

impl StoredBaseline {
    pub fn read(&self) -> Result<Vec<u8>> {
        let bytes = std::fs::read(&self.path).at("read", &self.path)?;
        if blake3::hash(&bytes).to_hex().as_str() != self.digest {
            return Err(self
                .damaged("its digest is not the one in the access log; learn the baseline again"));
        }
        let whole = zstd::decode_all(&bytes[..]).map_err(|why| self.damaged(why))?;
        Ok(whole.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default().to_vec())
    }

    pub fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::damaged(&self.path, why.to_string())
    }
}

impl Snapshot {
    /// The oldest first. A bundle has none.
    pub fn baselines(&self, profile: &str) -> Result<Vec<StoredBaseline>> {
        Ok(self
            .logged_baselines(&prefix(profile))?
            .into_iter()
            .filter(|it| it.path.exists())
            .collect())
    }

    /// One that is gone is no fault, since erasure removes them. One that has no row is never used.
    pub(crate) fn check_baselines(&self, verdict: &mut Verdict) {
        let present = self.logged_baselines("").into_iter().flatten().filter(|it| it.path.exists());
        present.filter_map(|it| it.read().err()).for_each(|fault| verdict.fault(fault));
    }

    fn logged_baselines(&self, prefix: &str) -> Result<Vec<StoredBaseline>> {
        let Some(folder) = self.root.as_ref().map(|it| it.join(FOLDER)).filter(|it| it.exists())
        else {
            return Ok(Vec::new());
        };
        let mut all = Vec::new();
        self.read(Action::TABLE, &|_| true, &["ts", "action", "target", "detail"], |batch| {
            let [actions, names, digests] =
                ["action", "target", "detail"].map(|it| Cells(batch).texts(it));
            all.extend(
                (0..batch.num_rows()).filter(|&row| actions(row) == Some(ACTION)).filter_map(
                    |row| {
                        let (name, digest) = (names(row)?, digests(row)?.to_owned());
                        let version =
                            name.strip_prefix(prefix)?.rsplit('-').next()?.parse().ok()?;
                        Some(StoredBaseline {
                            version,
                            learned_at: Cells(batch).times()[row],
                            path: folder.join(name),
                            digest,
                        })
                    },
                ),
            );
        })?;
        all.sort_by_key(|it| it.version);
        Ok(all)
    }
}

impl Keeper<'_> {
    /// Gives its version.
    pub fn add_baseline(
        &self,
        profile: &str,
        learned_from: &[SessionId],
        baseline: &[u8],
    ) -> Result<u32> {
        let (store, _turn) = (self.store, self.store.take_turn()?);
        let version = store
            .snapshot()?
            .logged_baselines(&prefix(profile))?
            .last()
            .map_or(1, |it| it.version + 1);
        let name = format!("{}{version}", prefix(profile));
        let (path, ids) = (
            store.root.join(FOLDER).join(&name),
            Vec::from_iter(learned_from.iter().map(SessionId::as_str)),
        );
        let bytes = zstd::encode_all(&[ids.join(" ").as_bytes(), b"\n", baseline].concat()[..], 0)
            .at("write", &path)?;
        store.even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(store, catalogue)?;
            let is_erased = |id: &&SessionId| {
                transaction.state().sessions.get(*id).is_some_and(|it| it.is_erased())
            };
            if let Some(id) = learned_from.iter().find(is_erased) {
                return Err(Error::Refused(format!(
                    "session {id} was erased meanwhile; learn the baseline again"
                )));
            }
            store.write_durably(&path, &bytes)?;
            store.sync_folder(&store.root.join(FOLDER))?;
            let (target, detail) =
                (Some(name.clone()), Some(blake3::hash(&bytes).to_hex().to_string()));
            self.record(
                lease,
                &mut transaction,
                None,
                vec![Deed { target, detail, ..Deed::new(Kind::Note, ACTION, None) }],
            )?;
            transaction.commit()
        })?;
        Ok(version)
    }
}

/// Removes every version that may hold something of these sessions. The caller holds the lock.
pub(crate) fn forget(store: &Store, erased: &BTreeSet<SessionId>) -> Result<()> {
    let sources = |path: &Path| {
        BufReader::new(zstd::Decoder::new(std::fs::File::open(path).ok()?).ok()?)
            .lines()
            .next()?
            .ok()
    };
    let is_tainted = |path: &PathBuf| {
        sources(path).is_none_or(|line| line.split(' ').any(|id| erased.contains(id)))
    };
    let tainted = Vec::from_iter(
        store.files_in(FOLDER).filter(|path| !erased.is_empty() && is_tainted(path)),
    );
    if !tainted.is_empty() {
        tainted.iter().try_for_each(|path| store.remove(path))?;
        store.sync_folder(&store.root.join(FOLDER))?;
        (store.warn)(&format!(
            "baselines that had learned from it are removed too: {}; `porthole baseline learn` makes a new one",
            tainted.len()
        ));
    }
    Ok(())
}
