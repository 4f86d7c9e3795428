//! What every host records and judges by: rules, exceptions, baselines, retention and the key that
//! makes fingerprints. A host keeps a copy, so that it goes on through an outage.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use porthole_ledger::Digest;
use porthole_schema::{SessionId, now_ns};
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::membership::{self, recall};
use super::objects::ObjectId;
use super::signed::{Statement, Voice};
use super::{ATTEMPTS, Fleet};
use crate::error::At;
use crate::state::State;
use crate::{Error, Result, Retention, Snapshot, Store, StoredBaseline, baselines, disk};

pub const FOLDER: &str = "shared";
const COPY: &str = "directives";
const RULES: &str = "rules";
const FINGERPRINT_KEY: &str = "fingerprint.key";
/// Among the keys. If it is there it is used, and the bucket gets only its hash.
const OWN_FINGERPRINT_KEY: &str = "fleet-fingerprint.key";

/// Each file's name and text.
pub type RuleFiles = Vec<(String, String)>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Directives {
    pub version: u64,
    pub retention: Retention,
    rules: Option<Shared>,
    exceptions: Vec<SharedException>,
    /// Each with its name, and when it was learned.
    baselines: Vec<(String, i64, Shared)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Shared {
    id: ObjectId,
    digest: Digest,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedException {
    pub exception_id: i64,
    pub rule: String,
    pub scope: std::collections::BTreeMap<String, String>,
    pub until: i64,
}

impl Statement for Directives {
    const KIND: &str = "directives";
}

impl Directives {
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.rules.iter().chain(self.baselines.iter().map(|it| &it.2)).map(|it| it.id)
    }

    /// A host fetches only the newest version of each profile's.
    fn newest_baselines(&self) -> impl Iterator<Item = &(String, i64, Shared)> {
        let mut profiles = BTreeSet::new();
        self.baselines.iter().rev().filter(move |it| profiles.insert(it.0.split('-').next()))
    }
}

fn rule_files(bytes: &[u8], path: &Path) -> Result<RuleFiles> {
    serde_json::from_slice(bytes).map_err(|why| Error::damaged(path, why))
}

impl Fleet {
    /// `None` if somebody else than the front door has signed them.
    fn binding_directives(&self, manifest: &Manifest) -> Option<Directives> {
        let Some(signed) = &manifest.directives else { return Some(Directives::default()) };
        signed.binding(&manifest.fleet, &manifest.roster, self.door.as_ref())
    }

    pub(super) fn directives(&self, manifest: &Manifest) -> Directives {
        self.binding_directives(manifest).unwrap_or_default()
    }

    pub fn shared(&self, name: &str, digest: &Digest) -> Result<Vec<u8>> {
        let bytes = self.bucket.get(name)?.ok_or_else(|| self.damaged(name, "it is missing"))?;
        let is_whole = Digest::blake3(&bytes) == *digest;
        if is_whole {
            Ok(bytes.into())
        } else {
            Err(self.damaged(name, "its bytes are not those that were signed"))
        }
    }

    fn share(&self, bytes: Vec<u8>, began: i64) -> Result<Shared> {
        let shared = Shared { id: ObjectId::new(began), digest: Digest::blake3(&bytes) };
        Ok(self.bucket.put(&shared.id.name_in(FOLDER), bytes.into()).map(|()| shared)?)
    }

    /// For a host that looks again and again.
    pub(super) fn warn_once(&self, store: &Store, words: String) {
        if self.warned.lock().expect("no holder panics").insert(words.clone()) {
            (store.warn)(&words);
        }
    }
}

impl Store {
    pub(super) fn forget_directives(&self) -> Result<()> {
        let copies = [COPY, RULES].map(|it| self.fleet_file(it));
        copies
            .into_iter()
            .chain(self.files_in("fleet/baselines"))
            .try_for_each(|it| self.remove(&it))
    }

    /// Gives the version that it now has. The caller has the turn.
    pub(super) fn take_directives(&self, manifest: &Manifest) -> Result<u64> {
        let (fleet, old) = (self.fleet()?, self.recall::<Directives>(COPY)?.unwrap_or_default());
        let taken = self.take_fingerprint_key(manifest).and_then(|_| {
            match fleet.binding_directives(manifest) {
                None => Err(Error::Refused("the front door has not signed them".into())),
                Some(new) if new == old && self.fleet_file(COPY).exists() => Ok(old.version),
                Some(new) => self.copy_directives(&old, &new).map(|()| new.version),
            }
        });
        match taken {
            Err(why @ (Error::Refused(_) | Error::Damaged { .. })) => {
                fleet.warn_once(self, format!("this host keeps the rules, exceptions, baselines and keys that it has: {why}"));
                Ok(old.version)
            }
            other => other,
        }
    }

    fn copy_directives(&self, old: &Directives, new: &Directives) -> Result<()> {
        let fleet = self.fleet()?;
        let copy = |name: &str, it: &Shared| {
            self.keep(name, &fleet.shared(&it.id.name_in(FOLDER), &it.digest)?)
        };
        new.rules.iter().filter(|_| new.rules != old.rules).try_for_each(|it| copy(RULES, it))?;
        let mut kept = BTreeSet::new();
        for (_, _, shared) in new.newest_baselines() {
            let name = format!("baselines/{}", shared.digest);
            if !self.fleet_file(&name).exists() {
                copy(&name, shared)?;
            }
            kept.insert(self.fleet_file(&name));
        }
        self.keep(COPY, &serde_json::to_vec(new).expect("it is plain data"))?;
        self.files_in("fleet/baselines")
            .filter(|it| !kept.contains(it))
            .try_for_each(|it| self.remove(&it))
    }

    fn fingerprint_key_of(&self, fleet: &str) -> PathBuf {
        let own = self.keys.join(OWN_FINGERPRINT_KEY);
        if own.exists() {
            own
        } else {
            self.keys
                .join(format!("fleet-{:.32}.key", Digest::blake3(fleet.as_bytes()).to_string()))
        }
    }

    /// The first host makes it.
    fn take_fingerprint_key(&self, manifest: &Manifest) -> Result<PathBuf> {
        let (fleet, path) = (self.fleet()?, self.fingerprint_key_of(&manifest.fleet));
        let hash = |key: &[u8]| Digest::sha256(&[b"porthole fingerprints\n", key.trim_ascii()]);
        let key = match std::fs::read(&path) {
            Ok(key) => key,
            Err(_) => {
                if manifest.fingerprints.is_none() {
                    fleet.bucket.put_if(
                        FINGERPRINT_KEY,
                        None,
                        format!("{}\n", Digest::random()).into(),
                    )?;
                }
                let why = format!(
                    "the key that makes fingerprints is not in the bucket; put it in {}",
                    self.keys.join(OWN_FINGERPRINT_KEY).display()
                );
                fleet.bucket.get(FINGERPRINT_KEY)?.ok_or(Error::Refused(why))?.into()
            }
        };
        let mut known = manifest.fingerprints;
        if known.is_none() {
            fleet.change(|now| {
                known = now.fingerprints;
                now.fingerprints.replace(hash(&key)).is_none()
            })?;
        }
        if known.is_some_and(|it| it != hash(&key)) {
            let place = if path.exists() { path } else { fleet.path(FINGERPRINT_KEY) };
            return Err(Error::damaged(
                &place,
                "it is not the key that the fleet makes fingerprints with",
            ));
        }
        let save = || {
            disk::make_folders(&self.keys, DirBuilder::new().mode(0o700))?;
            let mut file = tempfile::NamedTempFile::new_in(&self.keys)?;
            file.write_all(&key).and_then(|()| file.as_file().sync_all())?;
            disk::inherit_owner(file.path())?;
            Ok(file.persist(&path).map(drop)?)
        };
        if path.exists() { Ok(path) } else { save().at("write", &path).map(|()| path) }
    }

    /// The file with the key that this store's fleet makes fingerprints with, if it has one.
    pub fn fleet_fingerprint_key(&self) -> Result<Option<PathBuf>> {
        if self.fleet.is_some() && !self.is_collector()? {
            let manifest = self.checked_manifest()?;
            return manifest.fingerprints.map(|_| self.take_fingerprint_key(&manifest)).transpose();
        }
        let place = self.membership()?.and_then(|it| it.place);
        Ok(place.map(|it| self.fingerprint_key_of(&it.0)).filter(|it| it.exists()))
    }

    /// The front door's rules. A recorder has them from its own copy.
    pub fn fleet_rules(&self) -> Result<RuleFiles> {
        let Some(fleet) = &self.fleet else { return Ok(self.recall(RULES)?.unwrap_or_default()) };
        let Some(Shared { id, digest }) = fleet.directives(&self.checked_manifest()?).rules else {
            return Ok(Vec::new());
        };
        rule_files(&fleet.shared(&id.name_in(FOLDER), &digest)?, &fleet.path(&id.name_in(FOLDER)))
    }

    /// It changes whenever the copy of the rules does.
    pub fn fleet_rules_digest(&self) -> Result<Option<Digest>> {
        Ok(self.recall::<Directives>(COPY)?.and_then(|it| it.rules).map(|it| it.digest))
    }

    /// It is up to date with the bucket on return.
    pub(super) fn voice_of_authority(&self) -> Result<Voice> {
        let (manifest, voice) = self.sync_as()?;
        let own = &manifest.roster[voice.host].keys;
        match &self.fleet()?.door {
            Some(door) if !own.vouching().is_ok_and(|it| it.contains(&door)) => {
                Err(Error::Refused(
                    "PORTHOLE_DOOR_KEY names another store, and only that one may do this".into(),
                ))
            }
            _ => Ok(voice),
        }
    }

    /// `edit` is given the time for the names of its objects, and is called again if somebody else edits meanwhile.
    fn direct<T, E: From<Error>>(
        &self,
        edit: impl Fn(&mut Directives, i64) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let fleet = self.fleet()?;
        for _ in 0..ATTEMPTS {
            let (voice, manifest) = (self.voice_of_authority()?, self.checked_manifest()?);
            let (old, began) = (fleet.directives(&manifest), manifest.beginning());
            let mut new = old.clone();
            let outcome = edit(&mut new, began)?;
            if new == old {
                return Ok(outcome);
            }
            new.version = manifest.version;
            let changed = fleet.change(|now| {
                let is_current = now.directives == manifest.directives
                    && now.decrees == manifest.decrees
                    && began >= now.fence;
                now.directives = Some(voice.sign(&new));
                is_current && now.fleet == voice.fleet
            })?;
            if changed.is_some() {
                return Ok(outcome);
            }
        }
        Err(fleet.overtaken().into())
    }

    pub fn share_rules(&self, files: &RuleFiles) -> Result<()> {
        let bytes = serde_json::to_vec(files).expect("it is plain data");
        self.direct(|it, began| {
            if it.rules.map_or(!files.is_empty(), |it| it.digest != Digest::blake3(&bytes)) {
                it.rules = Some(self.fleet()?.share(bytes.clone(), began)?);
            }
            Ok(())
        })
    }

    /// `active` reads them from the fleet's rows.
    pub fn share_exceptions<E: From<Error>>(
        &self,
        active: impl Fn() -> std::result::Result<Vec<SharedException>, E>,
    ) -> std::result::Result<(), E> {
        self.direct(|it, _| active().map(|all| it.exceptions = all))
    }

    /// Fails unless the bucket is there, and this store may direct the others.
    pub fn check_authority(&self) -> Result<()> {
        self.voice_of_authority().map(drop)
    }

    pub(crate) fn share_retention(&self, retention: &Retention) -> Result<()> {
        self.direct(|it, _| {
            it.retention = retention.clone();
            Ok(())
        })
    }

    /// Gives its name and its version.
    pub(crate) fn share_baseline(
        &self,
        prefix: &str,
        learned_from: &[SessionId],
        bytes: &[u8],
    ) -> Result<(String, u32)> {
        self.direct(|it, began| {
            let known = self.sight(Some(&learned_from.iter().cloned().collect()))?.state();
            baselines::refuse_erased(&known, learned_from)?;
            let versions =
                it.baselines.iter().filter_map(|it| it.0.strip_prefix(prefix)?.parse::<u32>().ok());
            let version = versions.max().unwrap_or(0).saturating_add(1);
            let name = format!("{prefix}{version}");
            it.baselines.push((
                name.clone(),
                now_ns(),
                self.fleet()?.share(bytes.to_vec(), began)?,
            ));
            Ok((name, version))
        })
    }

    /// Drops every version that has learned from an erased session.
    pub(super) fn forget_baselines(&self, state: &State) -> Result<()> {
        let fleet = self.fleet()?;
        let is_erased = |id: &str| state.sessions.get(id).is_some_and(|it| it.is_erased());
        let check = |(_, _, it): &(String, i64, Shared)| match fleet
            .shared(&it.id.name_in(FOLDER), &it.digest)
        {
            Ok(bytes) => Ok(baselines::has_learned_from(&bytes[..], is_erased).then_some(it.id)),
            Err(Error::Damaged { .. }) => Ok(Some(it.id)),
            Err(error) => Err(error),
        };
        let tainted =
            porthole_bucket::each(&fleet.directives(&fleet.manifest()?).baselines, check)?;
        let tainted = Vec::from_iter(tainted.into_iter().flatten());
        if !tainted.is_empty() {
            self.direct(|it, _| {
                it.baselines.retain(|it| !tainted.contains(&it.2.id));
                Ok::<_, Error>(())
            })?;
            fleet.bucket.remove(tainted.iter().map(|it| it.name_in(FOLDER)))?;
            baselines::tell_of_forgetting(self, tainted.len());
            self.sync()?;
        }
        Ok(())
    }
}

impl Snapshot {
    fn copied_directives(&self) -> Result<Option<(Directives, PathBuf)>> {
        let Some(folder) = self.root.as_ref().map(|it| it.join(membership::FOLDER)) else {
            return Ok(None);
        };
        Ok(recall(folder.join(COPY))?.map(|it| (it, folder)))
    }

    /// For a recorder, which reads only its own store: the fleet's, if it has joined one.
    pub fn shared_exceptions(&self) -> Result<Option<Vec<SharedException>>> {
        let all = self.copied_directives()?.map(|it| it.0.exceptions);
        Ok(all.map(|all| all.into_iter().filter(|it| it.until > now_ns()).collect()))
    }

    /// The fleet's versions whose names begin with `prefix`.
    pub(crate) fn shared_baselines(&self, prefix: &str) -> Result<Vec<StoredBaseline>> {
        let stored = |(name, learned_at, it): &(String, i64, Shared), path: PathBuf| {
            let (version, fleet) = (
                name.strip_prefix(prefix)?.parse().ok()?,
                self.fleet.as_ref().map(|it| it.0.clone()),
            );
            Some(StoredBaseline {
                version,
                learned_at: *learned_at,
                path,
                digest: it.digest.to_string(),
                fleet,
            })
        };
        Ok(match (&self.fleet, self.copied_directives()?) {
            (Some((fleet, manifest)), _) => fleet
                .directives(manifest)
                .baselines
                .iter()
                .filter_map(|it| stored(it, it.2.id.name_in(FOLDER).into()))
                .collect(),
            (None, Some((copy, folder))) => copy
                .newest_baselines()
                .filter_map(|it| stored(it, folder.join(format!("baselines/{}", it.2.digest))))
                .collect(),
            (None, None) => Vec::new(),
        })
    }
}
