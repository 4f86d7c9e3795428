//! Where a stream stands. It is kept beside the store's keys, and has nothing that a workload wrote.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use porthole_store::Store;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub(crate) cursor: String,
    pub(crate) memory: Vec<String>,
    /// The first commit that it has yet to send.
    pub next_commit: i64,
    pub sent: u64,
    pub rejected: u64,
    /// Why its last try failed, if it did.
    pub trouble: Option<String>,
}

pub(crate) fn path(store: &Store, name: &str, ending: &str) -> io::Result<PathBuf> {
    Ok(store.private_folder().map_err(io::Error::other)?.join(format!("push-{name}.{ending}")))
}

impl Bookmark {
    pub fn read(store: &Store, name: &str) -> Result<Self, String> {
        let path = path(store, name, "json").map_err(|why| why.to_string())?;
        let unreadable = |why: &dyn std::fmt::Display| {
            format!("cannot read {}: {why}; remove it to start again", path.display())
        };
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => serde_json::from_slice(&bytes.map_err(|why| unreadable(&why))?)
                .map_err(|why| unreadable(&why)),
        }
    }

    pub(crate) fn write(&self, store: &Store, name: &str) -> io::Result<()> {
        let path = path(store, name, "json")?;
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(&serde_json::to_vec(self)?).and_then(|()| file.as_file().sync_all())?;
        File::open(path.with_file_name(""))
            .and_then(|folder| file.persist(&path).map(|_| folder).map_err(Into::into))?
            .sync_all()
    }
}
