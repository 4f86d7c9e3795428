//! Takes up changed settings and rules. Whatever fails leaves the old ones in force.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use porthole_rules::{Pack, Sources};
use porthole_runtime::account_name;
use porthole_store::{Keeper, Store};

use crate::Error;
use crate::server::Server;
use crate::settings::Settings;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const PROBLEMS_NAMED: usize = 10;

/// For each file: when it last changed, and its owner.
type Look = BTreeMap<PathBuf, ((i64, i64), u32)>;

/// A folder may be waiting for its first rule.
pub fn filled(folders: &[PathBuf]) -> Vec<PathBuf> {
    let is_empty =
        |folder: &PathBuf| porthole_rules::files_of(folder).is_ok_and(|it| it.is_empty());
    folders.iter().filter(|it| !is_empty(it)).cloned().collect()
}

/// Whether these are the rules of the whole fleet.
pub fn shares(folders: &[PathBuf], record: &Store) -> bool {
    record.remote().is_some() && !folders.is_empty()
}

pub fn sources(folders: &[PathBuf], store: &Store, record: &Store) -> Result<Sources, Error> {
    let read = if shares(folders, record) {
        Sources::read(&filled(folders))
    } else {
        Sources::read_for(store, &filled(folders))
    };
    read.map_err(|why| Error::Request(why.to_string()))
}

fn look(folders: &[PathBuf]) -> Look {
    let about = |path: PathBuf| {
        let about = path.metadata().ok()?;
        Some((path, ((about.ctime(), about.ctime_nsec()), about.uid())))
    };
    folders
        .iter()
        .flat_map(|it| porthole_rules::files_of(it).unwrap_or_default())
        .filter_map(about)
        .collect()
}

/// The version of each rule and list that is not built in.
fn versions(pack: &Pack) -> BTreeMap<String, String> {
    let own = pack
        .rules()
        .filter(|it| !it.0.is_built_in())
        .map(|(rule, _)| (rule.id.clone(), rule.version.clone()));
    own.chain(
        pack.list_versions.iter().map(|(name, version)| (format!("lists.{name}"), version.clone())),
    )
    .collect()
}

impl Server {
    /// Says in the access log how these differ from the last rules that were served.
    pub fn log_rules(&self, pack: &Pack, actor: String) -> Result<Option<String>, Error> {
        let (path, new) = (self.private.join("rules.json"), versions(pack));
        let old: BTreeMap<String, String> = std::fs::read(&path)
            .ok()
            .and_then(|it| serde_json::from_slice(&it).ok())
            .unwrap_or_default();
        let change = |id: &String| match (old.get(id), new.get(id)) {
            (None, Some(version)) => Some(format!("added {id} {version}")),
            (Some(_), None) => Some(format!("removed {id}")),
            (before, after) => after
                .filter(|_| before != after)
                .map(|version| format!("changed {id} to {version}")),
        };
        let changes = Vec::from_iter(
            BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(change),
        )
        .join(", ");
        if changes.is_empty() {
            return Ok(None);
        }
        Keeper { store: &self.store, actor }.log("rules", "store", Some(&changes), None)?;
        crate::save(&path, &serde_json::to_vec(&new).expect("it is plain data"))
            .map(|()| Some(changes))
    }

    /// Says what has changed.
    pub fn reload(self: &std::sync::Arc<Self>, actor: String) -> Result<String, Error> {
        self.tell_of_reload(|| {
            let (old, new) = (self.settings(), self.overrides.settings()?);
            let fixed = |it: &Settings| (it.grpc, it.http, it.tls.is_some(), it.queries_at_once);
            if fixed(&old) != fixed(&new) {
                return Err(Error::Request("the addresses, `at_once`, and whether there is [tls] change only with a restart".into()));
            }
            let changes = self.take_up_rules(&new.rules, actor)?;
            self.set_settings(new);
            self.take_up_targets()?;
            Ok(format!("the settings are reloaded; {changes}"))
        })
    }

    fn tell_of_reload(
        &self,
        reload: impl FnOnce() -> Result<String, Error>,
    ) -> Result<String, Error> {
        let _turn = self.reloading.lock();
        reload().inspect(|summary| (self.note)(summary)).map_err(|error| {
            let words = format!("the old settings and rules stay: {error}");
            self.tell_of_failure("reload", &words);
            if error.is_usage() { Error::Request(words) } else { Error::Failed(words) }
        })
    }

    fn take_up_rules(&self, folders: &[PathBuf], actor: String) -> Result<String, Error> {
        let old = self.commons.rules();
        let sources = sources(folders, &self.store, &self.record)?;
        let shared = shares(folders, &self.record).then(|| sources.texts.clone());
        let (new, known) = (
            sources.plan_after(&old),
            BTreeSet::from_iter(old.problems.iter().map(ToString::to_string)),
        );
        let problems = Vec::from_iter(
            new.problems
                .iter()
                .map(ToString::to_string)
                .filter(|it| !known.contains(it))
                .take(PROBLEMS_NAMED),
        );
        if !problems.is_empty() {
            return Err(Error::Request(problems.join("\n")));
        }
        let changes = self.log_rules(&new, actor)?;
        self.commons.set_rules(new);
        shared.into_iter().for_each(|it| self.door.share_later(it));
        Ok(changes.map_or("no rule has changed".into(), |it| format!("rules: {it}")))
    }

    /// Reloads the rules once their files have changed and then held still.
    pub fn watch_rules(&self, (mut loaded, mut of_fleet): (Look, Option<String>)) {
        let mut last = loaded.clone();
        while self.rest(LOOK_EVERY) {
            let folders = self.settings().rules.clone();
            let now = look(&folders);
            if now != loaded && now == last {
                let actor = author(&loaded, &now, &folders);
                let _ = self.tell_of_reload(|| self.take_up_rules(&self.settings().rules, actor));
                loaded = now.clone();
            }
            last = now;
            let fetched = fleet_version(&self.store);
            if std::mem::replace(&mut of_fleet, fetched) != of_fleet
                && !shares(&folders, &self.record)
            {
                let _ = self.tell_of_reload(|| self.take_up_rules(&folders, "fleet".into()));
            }
        }
    }
}

fn fleet_version(store: &Store) -> Option<String> {
    Some(store.fleet_rules_digest().ok()??.to_string())
}

pub fn first_look(settings: &Settings, store: &Store) -> (Look, Option<String>) {
    (look(&settings.rules), fleet_version(store))
}

/// No system says who changed a file. The owner of the newest that differs is the nearest thing, or else that of its folder.
fn author(old: &Look, new: &Look, folders: &[PathBuf]) -> String {
    let newest = new.iter().filter(|(path, it)| old.get(*path) != Some(it)).map(|it| *it.1).max();
    let owner = newest.map(|it| it.1).or_else(|| Some(folders.first()?.metadata().ok()?.uid()));
    owner.map_or_else(|| porthole_runtime::caller().name, account_name)
}
