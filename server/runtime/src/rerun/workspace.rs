//! The copy of the workspace that a rerun works in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use porthole_guest::WORKSPACE;
use porthole_replay::{Recorded, Setup};
use porthole_schema::text;
use porthole_store::EntryKind;
use porthole_workspace::restore;

use super::{Changes, Rerun, from_text, some};
use crate::{Error, Run};

impl Rerun {
    pub(super) fn workspace(
        &mut self,
        session: &Recorded,
        setup: &Setup,
        changes: &Changes,
        run: &mut Run,
    ) -> Result<(), Error> {
        let Some(mut files) = session.files(changes.at)? else {
            if setup.workspace.is_some() || !changes.files.is_empty() || changes.keep.is_some() {
                return Err(Error::Request(format!(
                    "session {} has no workspace in its record",
                    session.id
                )));
            }
            self.protect(setup, None, run);
            return Ok(());
        };
        let mut replacements = Vec::new();
        for (path, source) in &changes.files {
            let unusable = |why: &dyn std::fmt::Display| {
                Error::Request(format!(
                    "cannot put {} at {}: {why}",
                    source.display(),
                    path.display()
                ))
            };
            let name = path.strip_prefix(WORKSPACE).or(path.strip_prefix(".")).unwrap_or(path);
            let key = text::from_bytes(name.as_os_str().as_bytes()).into_owned();
            let folder = key.rsplit_once('/').map(|it| files.tree.0.get(it.0).map(|it| it.kind));
            if name.file_name().is_none() || folder.is_some_and(|it| it != Some(EntryKind::Folder))
            {
                return Err(unusable(&"the workspace has no such folder"));
            }
            let old = files.tree.0.get(&key).filter(|it| it.kind == EntryKind::File).cloned();
            files.tree.remove(&key);
            replacements.push((
                name,
                std::fs::read(source).map_err(|why| unusable(&why))?,
                old.map_or(0o644, |it| it.mode),
            ));
        }
        let folder = match &changes.keep {
            Some(folder) => folder.clone(),
            None => self
                .copy
                .insert(tempfile::Builder::new().prefix("porthole-rerun-").tempdir()?)
                .path()
                .join("workspace"),
        };
        let restored = restore(&files.tree, &files.blobs, &folder)?;
        if let Some((path, why)) = restored.failed.first() {
            return Err(std::io::Error::other(format!("cannot restore {path}: {why}")).into());
        }
        for (name, bytes, mode) in replacements {
            std::fs::write(folder.join(name), bytes)?;
            std::fs::set_permissions(
                folder.join(name),
                std::fs::Permissions::from_mode(mode & 0o777),
            )?;
        }
        if let Some(names) = some(restored.masked.iter().map(String::as_str)) {
            self.note(format!(
                "a marker stands for a secret in {names}; supply a file again with --file PATH=FILE"
            ));
        }
        let left_out = some(restored.left_out.iter().map(|it| it.0.as_str()));
        self.notes.extend(
            left_out.map(|names| {
                format!("the record has no bytes for {names}, so the copy lacks that")
            }),
        );
        self.notes.extend(session.caveats(&["versions"])?);
        run.workspace = Some(folder.clone());
        self.protect(setup, Some(&folder), run);
        Ok(())
    }

    /// What was protected in the workspace is now in the copy.
    fn protect(&mut self, setup: &Setup, copy: Option<&Path>, run: &mut Run) {
        let original = setup.workspace.as_deref().map(from_text).unwrap_or_default();
        let of_policy = Vec::from_iter(run.policy.iter().flat_map(|it| it.content.protect.clone()));
        for path in setup.protected.iter().map(|it| PathBuf::from(from_text(it))).chain(of_policy) {
            let within = [OsStr::new(WORKSPACE), &original]
                .into_iter()
                .filter(|it| !it.is_empty())
                .find_map(|root| path.strip_prefix(root).ok());
            let moved = copy
                .and_then(|copy| Some(copy.join(within.or(path.is_relative().then_some(&path))?)));
            // A link that the workload made must not have the host read what it points to.
            let moved = moved.map(|it| {
                it.canonicalize().ok().filter(|it| {
                    copy.and_then(|copy| copy.canonicalize().ok())
                        .is_some_and(|copy| it.starts_with(copy))
                })
            });
            match moved.unwrap_or_else(|| path.exists().then(|| path.clone())) {
                Some(path) => run.protected.push(path),
                None => self.note(format!("{} is gone, so it is not protected", path.display())),
            }
        }
        run.policy.iter_mut().for_each(|it| it.content.protect.clear());
    }
}

impl Drop for Rerun {
    /// A folder that cannot be written cannot be emptied.
    fn drop(&mut self) {
        let mut folders = Vec::from_iter(self.copy.iter().map(|it| it.path().to_owned()));
        while let Some(folder) = folders.pop() {
            let _ = std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o700));
            let within = folder.read_dir().into_iter().flatten().flatten();
            folders.extend(
                within.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()),
            );
        }
    }
}
