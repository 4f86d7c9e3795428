//! Writes a tree into an empty folder. Anybody may have made the tree.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use porthole_schema::text;
use porthole_store::{Blobs, Entry, EntryKind, Tree};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, chmodat, linkat, mkdirat, mknodat, symlinkat};

use crate::beneath::Beneath;

/// Without setuid and setgid, which would now be the analyst's.
const FILE_MODES: u32 = 0o1777;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("{0} is not empty; name a new folder, or an empty one")]
    NotEmpty(PathBuf),
    #[error("cannot use {0} as a folder to write in: {1}")]
    Unusable(PathBuf, io::Error),
}

#[derive(Default)]
pub struct Restored {
    pub written: usize,
    /// Files in which a marker stands for a secret.
    pub masked: Vec<String>,
    /// Paths that the record has no bytes for, each with the reason.
    pub left_out: Vec<(String, String)>,
    /// Paths that should have been written, each with the reason.
    pub failed: Vec<(String, String)>,
}

/// The folder is made, for its owner alone, unless it is there.
pub fn restore(tree: &Tree, blobs: &Blobs, folder: &Path) -> Result<Restored, RestoreError> {
    use std::os::unix::fs::DirBuilderExt;
    let unusable = |why| RestoreError::Unusable(folder.to_owned(), why);
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
    if folder.read_dir().map_err(unusable)?.next().is_some() {
        return Err(RestoreError::NotEmpty(folder.to_owned()));
    }
    let mut writer =
        Writer { root: Beneath::new(folder).map_err(unusable)?, blobs, files: HashMap::new() };
    let mut restored = Restored::default();
    for (path, entry) in &tree.0 {
        if entry.kind == EntryKind::File && entry.digest.is_none() {
            restored.left_out.push((path.clone(), entry.left_out.clone().unwrap_or_default()));
        } else if let Err(why) = writer.write(text::to_bytes(path), entry) {
            restored.failed.push((path.clone(), why.to_string()));
        } else {
            restored.written += 1;
            restored.masked.extend(entry.masked.then(|| path.clone()));
        }
    }
    // Last and innermost first, since a mode may forbid writing or entering.
    for (path, entry) in tree.0.iter().rev().filter(|it| it.1.kind == EntryKind::Folder) {
        if let Ok(folder) = writer.root.open(&text::to_bytes(path), OFlags::DIRECTORY)
            && let Err(why) =
                File::from(folder).set_permissions(Permissions::from_mode(entry.mode & 0o7777))
        {
            restored.failed.push((path.clone(), why.to_string()));
        }
    }
    Ok(restored)
}

struct Writer<'a> {
    root: Beneath,
    blobs: &'a Blobs,
    /// The first path of each inode.
    files: HashMap<u64, (Vec<u8>, &'a Entry)>,
}

impl<'a> Writer<'a> {
    fn write(&mut self, path: Vec<u8>, entry: &'a Entry) -> io::Result<()> {
        let (folder, name) = self.root.parent(&path)?;
        let mode = Mode::from_raw_mode(entry.mode & FILE_MODES);
        let special = |kind| {
            mknodat(&folder, name, kind, mode, 0)?;
            chmodat(&folder, name, mode, AtFlags::empty())
        };
        let alike = |it: &Entry| (it.digest, it.mode, it.modified_at);
        let twin = self.files.get(&entry.inode).filter(|(_, first)| alike(first) == alike(entry));
        match (entry.kind, twin) {
            (EntryKind::Folder, _) => mkdirat(&folder, name, Mode::RWXU)?,
            (EntryKind::Link, _) => symlinkat(
                text::to_bytes(entry.target.as_deref().unwrap_or_default()),
                &folder,
                name,
            )?,
            (EntryKind::Fifo, _) => special(FileType::Fifo)?,
            (EntryKind::Socket, _) => special(FileType::Socket)?,
            (EntryKind::File, Some((first, _))) => {
                let (from, first) = self.root.parent(first)?;
                linkat(from, first, &folder, name, AtFlags::empty())?;
            }
            (EntryKind::File, None) => {
                let bytes =
                    self.blobs.read(&entry.digest.unwrap_or_default()).map_err(io::Error::other)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let mut file = File::from(self.root.open(&path, flags)?);
                file.write_all(&bytes)?;
                file.set_permissions(Permissions::from_mode(mode.as_raw_mode()))?;
                let age = Duration::from_nanos(entry.modified_at.unsigned_abs());
                file.set_modified(if entry.modified_at < 0 {
                    UNIX_EPOCH - age
                } else {
                    UNIX_EPOCH + age
                })?;
                self.files.insert(entry.inode, (path, entry));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forged_tree_writes_nothing_outside() {
        let home = tempfile::tempdir().unwrap();
        let outside = home.path().join("outside");
        std::fs::create_dir(&outside).unwrap();
        let mode = || outside.metadata().unwrap().permissions().mode();
        let (before, place) = (mode(), outside.to_str().unwrap());
        let of = |kind| Entry { kind, target: Some(place.into()), ..Entry::default() };
        let (absolute, folder) = (format!("{place}/absolute"), of(EntryKind::Folder));
        let escapes = ["link/in", "../outside/up", "..", "link/", "link/.", &absolute, "a\0b", ""];
        let entries = escapes.map(|path| (path.to_owned(), folder.clone()));
        let tree =
            Tree(entries.into_iter().chain([("link".into(), of(EntryKind::Link))]).collect());

        let inside = home.path().join("inside");
        let restored = restore(&tree, &Blobs::default(), &inside).unwrap();
        assert_eq!((restored.written, restored.failed.len()), (1, escapes.len()));
        assert_eq!((outside.read_dir().unwrap().count(), mode()), (0, before));
        assert!(matches!(
            restore(&tree, &Blobs::default(), &inside),
            Err(RestoreError::NotEmpty(_))
        ));
    }
}
