//! A guest's home that lasts from one run to the next.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::Error;

/// No other run has it while this lives.
pub struct Home {
    pub name: String,
    pub folder: PathBuf,
    _lock: File,
}

impl Home {
    pub fn open(homes: &Path, name: &str) -> Result<Self, Error> {
        let is_plain = name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it));
        if !is_plain || !(1..=100).contains(&name.len()) || name.starts_with('.') {
            return Err(Error::Request(
                "--home takes a name of letters, digits, `-`, `_` and `.`, and not a path".into(),
            ));
        }
        let folder = homes.join(name);
        let unusable =
            |why| Error::Request(format!("cannot use {} as a home: {why}", folder.display()));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(unusable)?;
        // Beside it, where no guest can reach.
        let lock = File::create(homes.join(format!(".{name}.lock"))).map_err(unusable)?;
        // One guest's locks on its files do not hold in another.
        lock.try_lock()
            .map_err(|_| Error::Request(format!("another run has the home `{name}` now")))?;
        Ok(Self { name: name.to_owned(), folder, _lock: lock })
    }
}
