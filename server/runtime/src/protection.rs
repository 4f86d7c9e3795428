//! The protected files, and the files of keys, that a workload is given. What they hold is known before it starts.

use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use porthole_abi::wire::KEYS_READ_LIMIT;
use porthole_detect::credentials;
use porthole_ingest::Secrets;
use porthole_models::Protected;
use porthole_policy::Ignore;
use walkdir::WalkDir;

use crate::Error;

const PROTECTED_LIMIT: u64 = 1 << 30;

/// Folders and files of the host, and where the workload has each.
pub struct Shared(pub Vec<(PathBuf, PathBuf)>);

fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.join(path.strip_prefix(from).ok()?).components().collect())
}

impl Shared {
    fn places_of(&self, path: &Path) -> Vec<PathBuf> {
        self.0.iter().filter_map(|(source, target)| moved(path, source, target)).collect()
    }

    fn name_of(&self, path: &Path) -> PathBuf {
        self.places_of(path).pop().unwrap_or_else(|| path.to_owned())
    }

    /// Each of `protected` is a path on the host, or else in the guest. Gives the workload's names for them.
    pub fn learn(
        &self,
        protected: &[PathBuf],
        workspace: Option<(&Path, &[Ignore])>,
        secrets: &mut Secrets,
        texts: &mut Protected,
        note: fn(&str),
    ) -> Result<Vec<Vec<u8>>, Error> {
        let (mut names, mut room) = (Vec::new(), PROTECTED_LIMIT);
        for given in protected {
            let unusable = |why: &dyn std::fmt::Display| {
                Error::Request(format!("cannot protect {}: {why}", given.display()))
            };
            let on_host = || {
                self.0
                    .iter()
                    .rev()
                    .find_map(|(source, target)| moved(given, target, source)?.canonicalize().ok())
            };
            let root = given
                .canonicalize()
                .or_else(|error| on_host().ok_or(error))
                .map_err(|why| unusable(&why))?;
            if root.read_dir().is_ok_and(|mut it| it.next().is_none()) {
                note(&format!("{} is empty, so no text is protected by it", given.display()));
            }
            for entry in WalkDir::new(&root).sort_by_file_name() {
                let entry = entry.map_err(|why| unusable(&why))?;
                if entry.file_type().is_symlink() {
                    texts.pass_over(&self.name_of(entry.path()));
                } else if entry.file_type().is_file() {
                    let unreadable =
                        |why| unusable(&format_args!("{}: {why}", entry.path().display()));
                    let length = self.learn_file(entry.path(), secrets).map_err(unreadable)?;
                    let has_room = texts
                        .add_file(entry.path(), &self.name_of(entry.path()))
                        .map_err(unreadable)?;
                    room = room
                        .checked_sub(length)
                        .filter(|_| has_room)
                        .ok_or_else(|| unusable(&"more than 1 GiB is protected"))?;
                }
            }
            let within = self
                .0
                .iter()
                .filter(|(source, _)| source.starts_with(&root))
                .map(|(_, target)| target.clone());
            names.extend(
                self.places_of(&root)
                    .into_iter()
                    .chain(within)
                    .map(|it| it.into_os_string().into_vec()),
            );
        }
        for (source, target) in self.0.iter().filter(|(source, _)| source.parent().is_some()) {
            // All of a workspace is about to be stored, so its keys are looked for at any depth.
            let ignored = workspace.filter(|it| it.0 == source).map(|it| it.1);
            let is_kept = |it: &walkdir::DirEntry| {
                let name = it.path().strip_prefix(source).unwrap_or(it.path());
                !it.file_type().is_dir()
                    || !ignored.into_iter().flatten().any(|it| it.covers(name, true))
            };
            let files = WalkDir::new(source)
                .max_depth(if ignored.is_some() { usize::MAX } else { 1 })
                .into_iter()
                .filter_entry(is_kept)
                .flatten()
                .filter(|it| it.file_type().is_file());
            let holds_keys = |path: &Path| {
                moved(path, source, target)
                    .is_some_and(|it| credentials::holds_keys(&it.to_string_lossy()))
            };
            // If the workload can read one that we cannot, the sensor sends it then.
            files
                .filter(|it| holds_keys(it.path()))
                .for_each(|it| drop(self.learn_file(it.path(), secrets)));
        }
        Ok(names)
    }

    fn learn_file(&self, path: &Path, secrets: &mut Secrets) -> std::io::Result<u64> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(KEYS_READ_LIMIT).read_to_end(&mut bytes)?;
        secrets.learn_file(self.name_of(path).as_os_str().as_bytes(), &bytes);
        Ok(bytes.len() as u64)
    }
}
