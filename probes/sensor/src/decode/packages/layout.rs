//! Where each ecosystem keeps a package, and how its metadata names it.

use std::collections::HashMap;

use porthole_abi::recent::Recent;
use porthole_abi::wire::Ecosystem::{self, Cargo, Npm, Python};

use crate::decode::reopen;

const METADATA_LIMIT: u64 = 256 << 10;
const RECORD_LIMIT: u64 = 2 << 20;
const NAME_LIMIT: usize = 256;
const PACKAGES_PER_SITE: usize = 4096;
/// Each has a folder for every registry, or for every archive, in which the packages are.
const CARGO_CACHE: &str = "/registry/src/";
const UV_CACHE: &str = "/archive-v0/";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Root {
    pub ecosystem: Ecosystem,
    /// The one that has its metadata.
    pub folder: String,
}

pub struct Identity {
    pub name: String,
    pub version: String,
}

pub fn may_be_in_one(path: &str) -> bool {
    ["/node_modules/", "-packages/", "-info", CARGO_CACHE, UV_CACHE, "/vendor/"]
        .iter()
        .any(|mark| path.contains(mark))
}

/// The path as far as `count` names past the last `mark`.
fn up_to<'a>(path: &'a str, mark: &str, count: usize) -> Option<&'a str> {
    let start = path.rfind(mark)? + mark.len();
    let names = Vec::from_iter(path[start..].split('/').take(count));
    (names.len() == count)
        .then(|| &path[..start + names.iter().map(|it| it.len() + 1).sum::<usize>() - 1])
}

fn text(path: &str, limit: u64) -> Option<String> {
    let bytes = reopen::start_of(&reopen::regular(path.as_bytes(), |_| true)?.0, limit)?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

impl Root {
    fn around(ecosystem: Ecosystem, path: &str) -> Option<Self> {
        let folder = match ecosystem {
            Npm => match up_to(path, "/node_modules/", 1)? {
                // npm sets a package aside under such a name.
                folder if folder.rsplit('/').next()?.starts_with('.') => return None,
                folder if folder.rsplit('/').next()?.starts_with('@') => {
                    up_to(path, "/node_modules/", 2)?
                }
                folder => folder,
            },
            Python => [".dist-info", ".egg-info"]
                .iter()
                .find_map(|end| Some(&path[..path.rfind(end)? + end.len()]))?,
            Cargo => up_to(path, CARGO_CACHE, 2).or_else(|| up_to(path, "/vendor/", 1))?,
        };
        Some(Self { ecosystem, folder: folder.to_owned() })
    }

    fn metadata_name(&self) -> &'static str {
        match self.ecosystem {
            Npm => "/package.json",
            Python if self.folder.ends_with(".egg-info") => "/PKG-INFO",
            Python => "/METADATA",
            Cargo => "/Cargo.toml",
        }
    }

    /// The package whose metadata, or whole folder, is at `path`.
    pub fn of_metadata(path: &str) -> Option<Self> {
        let is_its_own = |root: &Self| {
            let rest = &path[root.folder.len()..];
            // A build makes metadata too, in folders that nothing loads from.
            let is_placed = root.ecosystem != Python
                || root.folder.contains("-packages/")
                || root.folder.ends_with(".dist-info");
            is_placed
                && (rest == root.metadata_name() || (rest.is_empty() && root.ecosystem != Cargo))
        };
        [Npm, Python, Cargo].into_iter().filter_map(|it| Self::around(it, path)).find(is_its_own)
    }

    pub fn identity(&self) -> Option<Identity> {
        let text = text(&format!("{}{}", self.folder, self.metadata_name()), METADATA_LIMIT)?;
        let [name, version] = match self.ecosystem {
            Npm => {
                let json: serde_json::Value = serde_json::from_str(&text).ok()?;
                ["name", "version"].map(|key| json[key].as_str().map(str::to_owned))
            }
            Python => ["Name", "Version"].map(|key| value(&text, key, ':')),
            Cargo => {
                ["name", "version"].map(|key| value(text.split_once("[package]")?.1, key, '='))
            }
        };
        let is_short = |text: &String| text.len() <= NAME_LIMIT;
        Some(Identity { name: name.filter(is_short)?, version: version.filter(is_short)? })
    }
}

fn value(text: &str, key: &str, sign: char) -> Option<String> {
    let mut pairs = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .filter_map(|line| line.split_once(sign));
    pairs
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().trim_matches('"').to_owned())
}

/// For each folder that Python loads from, the packages that own each name in it.
pub struct Sites(Recent<String, HashMap<String, Vec<Root>>>);

impl Sites {
    pub fn new() -> Self {
        Self(Recent::new(16))
    }

    pub fn forget(&mut self) {
        *self = Self::new();
    }

    pub fn roots_of_code(&mut self, path: &str) -> Vec<Root> {
        match path.rsplit('.').next().unwrap_or_default() {
            "js" | "cjs" | "mjs" | "node" => Vec::from_iter(Root::around(Npm, path)),
            "rs" | "toml" => Vec::from_iter(Root::around(Cargo, path)),
            "py" | "pyc" | "so" | "pth" => self.owners(path).unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    fn owners(&mut self, path: &str) -> Option<Vec<Root>> {
        let site = path
            .rfind("-packages/")
            .map(|at| &path[..at + "-packages".len()])
            .or_else(|| up_to(path, UV_CACHE, 1))?;
        if self.0.get(&site.to_owned()).is_none() {
            self.0.insert(site.to_owned(), owners_in(site));
        }
        let (owners, module) =
            (self.0.get(&site.to_owned())?, module_of(path.get(site.len() + 1..)?));
        // The longest name first, since the packages of one namespace share a folder.
        let folders = module.rmatch_indices('/').map(|(at, _)| &module[..at]);
        [module.as_str()].into_iter().chain(folders).find_map(|name| owners.get(name)).cloned()
    }
}

/// The first three names of a path in a site, the same for a source and for what is compiled from it.
fn module_of(path: &str) -> String {
    let names = path.split('/').filter(|name| *name != "__pycache__").take(3);
    Vec::from_iter(names.map(|name| name.split('.').next().unwrap_or_default())).join("/")
}

fn owners_in(site: &str) -> HashMap<String, Vec<Root>> {
    let mut owners = HashMap::<_, Vec<Root>>::new();
    let folders =
        reopen::names_in(site).map(|name| format!("{}/{name}", site.trim_end_matches('/')));
    for root in folders
        .filter(|it| it.ends_with("-info"))
        .filter_map(|it| Root::around(Python, &it))
        .take(PACKAGES_PER_SITE)
    {
        let listed = ["RECORD", "top_level.txt"]
            .iter()
            .find_map(|name| text(&format!("{}/{name}", root.folder), RECORD_LIMIT));
        let own_name = root
            .folder
            .rsplit('/')
            .next()
            .and_then(|it| it.split('-').next())
            .unwrap_or_default()
            .to_lowercase();
        for line in listed.unwrap_or(own_name).lines() {
            let module = module_of(line.split(',').next().unwrap_or_default());
            let folder = module.rsplit_once('/').map_or(&*module, |it| it.0);
            let known = owners.entry(folder.to_owned()).or_default();
            known.extend((known.last() != Some(&root)).then(|| root.clone()));
        }
    }
    owners
}
