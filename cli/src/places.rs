//! Where Porthole keeps things.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use porthole_daemon::worker::Job;
use porthole_query::Engine;
use porthole_rules::Sources;
use porthole_store::{Bundle, Keeper, Store, Trusted};

use crate::say;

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
        let store = Store::at(root, config.join("keys"), say);
        Ok(Self {
            store,
            config,
            cache: xdg.cache_dir().join("porthole"),
            homes: xdg.data_dir().join("porthole-homes"),
            job: None,
        })
    }

    pub fn server_settings(&self) -> Option<PathBuf> {
        Some(self.config.join("serve.toml")).filter(|it| it.exists())
    }

    pub fn bundle(&self) -> Option<&Path> {
        Some(self.store.root()).filter(|root| root.is_file())
    }

    pub fn engine(&self) -> Result<Engine> {
        if let Some(bundle) = self.bundle() {
            return open_bundle(bundle);
        }
        if !self.store.exists()? {
            say(&format!("nothing has been recorded in {}", self.store.root().display()));
        }
        Ok(Engine::open(&self.store)?)
    }

    pub fn keeper(&self) -> Keeper<'_> {
        let holder = self.job.as_ref().map(|it| it.token.terms.holder.clone());
        Keeper {
            store: &self.store,
            actor: holder.unwrap_or_else(|| porthole_runtime::caller().name),
        }
    }

    /// A server's own come too.
    pub fn rules(&self, folders: &[PathBuf]) -> Result<Sources> {
        let served = self.job.iter().flat_map(|it| &it.rules);
        Ok(Sources::read(&Vec::from_iter(served.chain(folders).cloned()))?)
    }
}

pub fn open_bundle(path: &Path) -> Result<Engine> {
    match Bundle::open(path, &Trusted::default())? {
        (_, Some(snapshot)) => Ok(Engine::of(snapshot)?),
        (verdict, None) => bail!("{} does not verify: {}", path.display(), verdict.faults[0]),
    }
}
