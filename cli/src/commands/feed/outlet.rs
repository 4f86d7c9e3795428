//! Where the feed's lines go, and the cursor that is kept with them.
//!
//! The cursor's file also has the output's length. Lines past that were written by a run that did
//! not live to keep its cursor, so they are cut off before they come again.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write, stdout};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::places::Places;
use crate::values::{self, Usage};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Kept {
    cursor: String,
    output: Option<Extent>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Extent {
    inode: u64,
    bytes: u64,
}

pub struct Outlet {
    output: Option<(PathBuf, File)>,
    /// With a lock, since two that shared it would each miss events.
    file: Option<(PathBuf, File)>,
    kept: Kept,
}

fn append_to(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    if file.metadata()?.is_file() {
        File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()?;
    }
    Ok(file)
}

/// `None` for what is no regular file.
fn extent(file: &File) -> io::Result<Option<Extent>> {
    Ok(Some(file.metadata()?)
        .filter(fs::Metadata::is_file)
        .map(|it| Extent { inode: it.ino(), bytes: it.len() }))
}

fn read(path: &Path) -> Result<Kept, Usage> {
    if path.metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound) {
        return Ok(Kept::default());
    }
    match values::text_file(path)?.trim() {
        json if json.starts_with('{') => serde_json::from_str(json)
            .map_err(|why| Usage(format!("{} has no cursor: {why}", path.display()))),
        cursor => Ok(Kept { cursor: cursor.into(), output: None }),
    }
}

impl Outlet {
    pub fn open(places: &Places, output: Option<&Path>, cursor: Option<&Path>) -> Result<Self> {
        let output = output.filter(|it| *it != Path::new("-"));
        let open = |path: &Path, open: &dyn Fn() -> io::Result<File>| {
            let opened =
                std::path::absolute(path).and_then(|whole| match places.store.contains(&whole) {
                    true => Err(io::Error::other("it is inside the store, or among its keys")),
                    false if output == cursor => {
                        Err(io::Error::other("the output and the cursor need a file each"))
                    }
                    false => open().map(|file| (whole, file)),
                });
            opened.map_err(|why| Usage(format!("cannot use {}: {why}", path.display())))
        };
        let lock = |path: &Path| {
            let file = File::create(path.with_added_extension("lock"))?;
            file.try_lock()
                .map(|()| file)
                .map_err(|_| io::Error::other("another `feed` is using it"))
        };
        let file = cursor.map(|path| open(path, &|| lock(path))).transpose()?;
        let kept = cursor.map(read).transpose()?.unwrap_or_default();
        let output = output.map(|path| open(path, &|| append_to(path))).transpose()?;
        if let Some(((_, file), then)) = output.as_ref().zip(kept.output)
            && extent(file)?.is_some_and(|now| now.inode == then.inode && now.bytes > then.bytes)
        {
            file.set_len(then.bytes)?;
        }
        Ok(Self { output, file, kept })
    }

    pub fn cursor(&self) -> &str {
        &self.kept.cursor
    }

    pub fn put(&mut self, lines: &[u8], cursor: String) -> Result<()> {
        let Some((path, file)) = &mut self.output else {
            stdout().write_all(lines).and_then(|()| stdout().flush())?;
            return self.keep(Kept { cursor, output: None });
        };
        let words = format!("cannot write {}", path.display());
        // The log has been rotated.
        if path.metadata().ok().map(|it| it.ino()) != Some(file.metadata()?.ino()) {
            *file = append_to(path).context(words.clone())?;
        }
        let (mut file, before) = (file.try_clone()?, extent(file)?);
        self.keep(Kept { output: before, ..self.kept.clone() })?;
        file.write_all(lines).context(words.clone())?;
        if self.file.is_some() && before.is_some() {
            file.sync_data().context(words)?;
        }
        self.keep(Kept { cursor, output: extent(&file)? })
    }

    fn keep(&mut self, kept: Kept) -> Result<()> {
        if let Some((path, _)) = self.file.as_ref().filter(|_| kept != self.kept) {
            let (draft, json) = (path.with_added_extension("new"), serde_json::to_string(&kept)?);
            let written = File::create(&draft)
                .and_then(|mut file| writeln!(file, "{json}").and_then(|()| file.sync_all()));
            written
                .and_then(|()| fs::rename(&draft, path))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.kept = kept;
        Ok(())
    }
}
