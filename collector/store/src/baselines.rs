//! The versions of each profile's baseline. Each is a file, which counts once a row of `actions` has its digest.
//!
//! Under zstd, the file has a line with the sessions that it was learned from, and then the baseline.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use porthole_ledger::Kind;
use porthole_schema::tables::Action;
use porthole_schema::{Cells, Row, SessionId};

use crate::error::At;
use crate::fleet::Fleet;
use crate::keeper::Deed;
use crate::state::State;
use crate::transaction::Transaction;
use crate::{Error, Keeper, Result, Snapshot, Store, Verdict};

pub(crate) const FOLDER: &str = "baselines";
const ACTION: &str = "baseline";

pub struct StoredBaseline {
    pub version: u32,
    pub learned_at: i64,
    pub(crate) path: PathBuf,
    pub(crate) digest: String,
    /// If there is one, the path is in its bucket.
    pub(crate) fleet: Option<Arc<Fleet>>,
}

/// The access log is kept for ever, so it does not name the profile.
fn prefix(profile: &str) -> String {
    format!("{:.16}-", blake3::hash(profile.as_bytes()).to_hex().as_str())
}

impl StoredBaseline {
    pub fn read(&self) -> Result<Vec<u8>> {
        let bytes = match &self.fleet {
            Some(fleet) => fleet
                .shared(&self.path.to_string_lossy(), &self.digest.parse().unwrap_or_default())?,
            None => std::fs::read(&self.path).at("read", &self.path)?,
        };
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
        let shared = self.shared_baselines(&prefix(profile))?;
        if !shared.is_empty() {
            return Ok(shared);
        }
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
                            fleet: None,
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
        let ids = Vec::from_iter(learned_from.iter().map(SessionId::as_str));
        let bytes = zstd::encode_all(&[ids.join(" ").as_bytes(), b"\n", baseline].concat()[..], 0)
            .expect("it goes to memory");
        if store.fleet.is_some() {
            let (name, version) = store.share_baseline(&prefix(profile), learned_from, &bytes)?;
            return self
                .log(ACTION, &name, Some(blake3::hash(&bytes).to_hex().as_str()), None)
                .map(|()| version);
        }
        let version = store
            .local()
            .snapshot()?
            .logged_baselines(&prefix(profile))?
            .last()
            .map_or(1, |it| it.version + 1);
        let name = format!("{}{version}", prefix(profile));
        let path = store.root.join(FOLDER).join(&name);
        store.even_if_full(|lease, catalogue| {
            let mut transaction = Transaction::begin(store, catalogue)?;
            refuse_erased(transaction.state(), learned_from)?;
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

pub(crate) fn refuse_erased(state: &State, learned_from: &[SessionId]) -> Result<()> {
    match learned_from.iter().find(|id| state.sessions.get(*id).is_some_and(|it| it.is_erased())) {
        Some(id) => Err(Error::Refused(format!(
            "session {id} was erased meanwhile; learn the baseline again"
        ))),
        None => Ok(()),
    }
}

/// One that cannot be read may have.
pub(crate) fn has_learned_from(file: impl Read, is_erased: impl Fn(&str) -> bool) -> bool {
    let sources =
        zstd::Decoder::new(file).ok().and_then(|it| BufReader::new(it).lines().next()?.ok());
    sources.is_none_or(|line| line.split(' ').any(is_erased))
}

pub(crate) fn tell_of_forgetting(store: &Store, count: usize) {
    (store.warn)(&format!(
        "baselines that had learned from it are removed too: {count}; `porthole baseline learn` makes a new one"
    ));
}

/// Removes every version that may hold something of these sessions. The caller holds the lock.
pub(crate) fn forget(store: &Store, erased: &BTreeSet<SessionId>) -> Result<()> {
    let is_tainted = |path: &PathBuf| {
        std::fs::File::open(path)
            .ok()
            .is_none_or(|it| has_learned_from(it, |id| erased.contains(id)))
    };
    let tainted = Vec::from_iter(
        store.files_in(FOLDER).filter(|path| !erased.is_empty() && is_tainted(path)),
    );
    if !tainted.is_empty() {
        tainted.iter().try_for_each(|path| store.remove(path))?;
        store.sync_folder(&store.root.join(FOLDER))?;
        tell_of_forgetting(store, tainted.len());
    }
    Ok(())
}
