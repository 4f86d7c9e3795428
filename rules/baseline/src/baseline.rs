//! A baseline, as it is stored and asked.

use std::collections::BTreeMap;

use porthole_store::Snapshot;
use serde::{Deserialize, Serialize};

use crate::general;
use crate::rarity::{self, Tally};
use crate::step::{BY_EXE, Kind, Step};

/// With fewer, everything would be rare.
pub const FEWEST_SESSIONS: u32 = 20;

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    #[serde(skip)]
    pub profile: String,
    /// It counts from 1, once it is stored.
    #[serde(skip)]
    pub version: u32,
    pub sessions: u32,
    /// The share of harmless sessions that may be flagged.
    pub budget: f64,
    /// `None` with too little history.
    pub threshold: Option<f32>,
    pub(crate) tallies: BTreeMap<String, Tally>,
    /// By name, the median session's and the most.
    pub(crate) volumes: BTreeMap<String, [u64; 2]>,
}

/// A line of `baseline show`.
pub struct Usual<'a> {
    pub kind: &'static str,
    pub subject: Option<&'a str>,
    pub object: &'a str,
    pub sessions: Option<u32>,
    pub median_and_most: Option<[u64; 2]>,
}

impl Baseline {
    /// The newest, unless a version is given.
    pub fn load(
        snapshot: &Snapshot,
        profile: &str,
        version: Option<u32>,
    ) -> porthole_store::Result<Option<Self>> {
        let versions = snapshot.baselines(profile)?;
        let Some(stored) =
            versions.iter().rfind(|it| version.is_none_or(|version| it.version == version))
        else {
            return Ok(None);
        };
        let baseline: Self =
            serde_json::from_slice(&stored.read()?).map_err(|why| stored.damaged(why))?;
        Ok(Some(Self { profile: profile.to_owned(), version: stored.version, ..baseline }))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("JSON has all of its types")
    }

    /// Why it flags nothing, if it does not.
    pub fn silence(&self) -> Option<String> {
        let Self { profile, sessions, .. } = self;
        self.threshold.is_none().then(|| {
            format!("the baseline of `{profile}` has too little history to flag anything: it knows {sessions} of the {FEWEST_SESSIONS} sessions that it needs")
        })
    }

    pub fn usual(&self) -> impl Iterator<Item = Usual<'_>> {
        let steps = self.tallies.iter().filter_map(|(key, tally)| {
            let Step { kind, subject, object } = Step::of_key(key)?;
            Some(Usual {
                kind: kind.name(),
                subject: Some(subject),
                object,
                sessions: Some(tally.sessions),
                median_and_most: None,
            })
        });
        steps.chain(self.volumes.iter().map(|(name, amounts)| Usual {
            kind: "volume",
            subject: None,
            object: name,
            sessions: None,
            median_and_most: Some(*amounts),
        }))
    }

    /// The share of its sessions in which `exe` did not do this. `object` is as a row has it.
    pub fn share_without(
        &self,
        kind: Kind,
        exe: &str,
        object: &str,
        workspace: Option<&str>,
    ) -> Option<f64> {
        let workspace = workspace.filter(|it| general::is_workspace(it));
        let object = &match (kind, object.rsplit_once(':')) {
            (Kind::Start, _) => general::program(object, workspace),
            (Kind::Connect, Some((host, port))) if !object.starts_with('/') => {
                general::peer(host, port.parse().ok())
            }
            (Kind::Read | Kind::Write | Kind::Connect, _) => {
                general::path(general::rooted(object, workspace))
            }
            _ => object.to_owned(),
        };
        let subject = if kind == Kind::Tool || exe.is_empty() {
            "the session".to_owned()
        } else {
            general::program(exe, workspace)
        };
        let sessions = self
            .tally(&Step { kind, subject: &format!("{BY_EXE}{subject}"), object }.key())
            .sessions;
        self.threshold.map(|_| 1.0 - f64::from(sessions) / f64::from(self.sessions))
    }

    pub(crate) fn tally(&self, key: &str) -> Tally {
        self.tallies.get(key).copied().unwrap_or_default()
    }

    pub(crate) fn rarity(&self, step: Step) -> f32 {
        let [own, anybodys] = [step, step.by_anybody()]
            .map(|it| Vec::from_iter(it.lineage().iter().map(|key| self.tally(key))));
        rarity::of_step(step.kind, [&own, &anybodys], self.sessions)
    }
}
