//! Where Porthole keeps things.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use porthole_daemon::worker::Job;
use porthole_detect::Keys;
use porthole_query::Engine;
use porthole_rules::Sources;
use porthole_store::{Address, Bundle, Keeper, Store, Trusted};

use crate::say;
use crate::values::{self, Usage};

pub struct Places {
    /// Its root may be a bundle, for a command that only reads.
    pub store: Store,
    pub config: PathBuf,
    pub cache: PathBuf,
    pub homes: PathBuf,
    /// In a server's worker: who asked, and the server's rules.
    pub job: Option<Job>,
}

impl Places {
    pub fn new(store: Option<PathBuf>) -> Result<Self> {
        let xdg = Xdg::new().context("cannot find a home folder; set HOME")?;
        let root = std::path::absolute(store.unwrap_or_else(|| xdg.data_dir().join("porthole")))?;
        let config = xdg.config_dir().join("porthole");
        let door = std::env::var("PORTHOLE_DOOR_KEY").ok().filter(|it| !it.trim().is_empty());
        let door = door.map(|it| {
            values::public_key(&it).map_err(|why| Usage(format!("PORTHOLE_DOOR_KEY: {why}")))
        });
        let store = Store::at(root, config.join("keys"), say).obeying(door.transpose()?);
        Ok(Self {
            store,
            config,
            cache: xdg.cache_dir().join("porthole"),
            homes: xdg.data_dir().join("porthole-homes"),
            job: None,
        })
    }

    pub fn in_fleet(self, address: Address) -> Self {
        Self { store: self.store.in_fleet(address), ..self }
    }

    pub fn server_settings(&self) -> Option<PathBuf> {
        Some(self.config.join("serve.toml")).filter(|it| it.exists())
    }

    pub fn bundle(&self) -> Option<&Path> {
        Some(self.store.root()).filter(|root| root.is_file())
    }

    pub fn engine(&self) -> Result<Engine> {
        match self.bundle() {
            Some(bundle) => open_bundle(bundle),
            None => Ok(Engine::open(&self.store).inspect(|it| self.say_if_empty(it))?),
        }
    }

    /// On a fleet it reads only as much of the index as the queries need.
    pub fn engine_for(&self, queries: &[impl AsRef<str>]) -> Result<Engine> {
        match self.bundle() {
            Some(bundle) => open_bundle(bundle),
            None => Ok(Engine::open_for(&self.store, queries).inspect(|it| self.say_if_empty(it))?),
        }
    }

    pub fn has_record(&self) -> Result<bool> {
        Ok(self.store.remote().is_some() || self.store.exists()?)
    }

    fn say_if_empty(&self, engine: &Engine) {
        match self.store.remote() {
            Some(bucket) if engine.snapshot().signed_at().is_none() => {
                say(&format!("nothing has been recorded in {bucket}"))
            }
            None if matches!(self.store.exists(), Ok(false)) => {
                say(&format!("nothing has been recorded in {}", self.store.root().display()))
            }
            _ => {}
        }
    }

    /// It makes no key of its own.
    pub fn fingerprint_keys(&self) -> Result<Keys> {
        Ok(match self.store.fleet_fingerprint_key()? {
            Some(shared) => Keys::shared(self.store.keys(), &shared)?,
            None => Keys::read(self.store.keys())?,
        })
    }

    pub fn keeper(&self) -> Keeper<'_> {
        let holder = self.job.as_ref().map(|it| it.token.terms.holder.clone());
        Keeper {
            store: &self.store,
            actor: holder.unwrap_or_else(|| porthole_runtime::caller().name),
        }
    }

    /// A server's own come too, and a fleet's.
    pub fn rules(&self, folders: &[PathBuf]) -> Result<Sources> {
        let served = self.job.iter().flat_map(|it| &it.rules);
        Ok(Sources::read_for(&self.store, &Vec::from_iter(served.chain(folders).cloned()))?)
    }
}

pub fn open_bundle(path: &Path) -> Result<Engine> {
    match Bundle::open(path, &Trusted::default())? {
        (_, Some(snapshot)) => Ok(Engine::of(snapshot)?),
        (verdict, None) => bail!("{} does not verify: {}", path.display(), verdict.faults[0]),
    }
}
