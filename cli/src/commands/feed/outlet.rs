//! Where the feed's lines go, and the cursor that is kept with them.
//!
//! The cursor's file tells of each write before it is made. If a new start finds one there, those
//! lines have no cursor after them, so they are cut off before they come again.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write, stdout};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::places::Places;
use crate::say;
use crate::values::{self, Usage};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Kept {
    cursor: String,
    writing: Option<Writing>,
}

#[derive(Serialize, Deserialize)]
struct Writing {
    inode: u64,
    start: u64,
    end: u64,
}

/// Each file comes with a lock, since two feeds that shared one would lose events.
pub struct Outlet {
    output: Option<(PathBuf, File)>,
    cursor_file: Option<(PathBuf, File)>,
    cursor: String,
}

fn locked(file: File) -> io::Result<File> {
    file.try_lock().map(|()| file).map_err(|_| io::Error::other("another `feed` is using it"))
}

fn sync_name(path: &Path) -> io::Result<()> {
    File::open(path.with_file_name(""))?.sync_all()
}

fn append_to(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    if file.metadata()?.is_file() { sync_name(path).and(locked(file)) } else { Ok(file) }
}

fn read(path: &Path) -> Result<Kept, Usage> {
    if path.metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound) {
        return Ok(Kept::default());
    }
    match values::text_file(path)?.trim() {
        json if json.starts_with('{') => serde_json::from_str(json)
            .map_err(|why| Usage(format!("{} has no cursor: {why}", path.display()))),
        cursor => Ok(Kept { cursor: cursor.into(), writing: None }),
    }
}

impl Writing {
    /// The file may have been rotated since. One that another has written to is left alone.
    fn undo(&self, output: Option<&Path>) -> io::Result<()> {
        let beside = output
            .and_then(|it| it.with_file_name("").read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        let is_it = |path: PathBuf| {
            Some((path.metadata().ok().filter(|it| it.ino() == self.inode)?.len(), path))
        };
        match beside.map(|it| it.path()).find_map(is_it) {
            Some((length, _)) if length == self.start => {}
            Some((length, path)) if (self.start..=self.end).contains(&length) => {
                File::options()
                    .write(true)
                    .open(&path)
                    .and_then(|it| it.set_len(self.start).and(it.sync_all()))?;
                say(&format!(
                    "the last {} bytes of {} had no cursor, so they are cut off and come again",
                    length - self.start,
                    path.display()
                ));
            }
            _ => say(
                "the last run ended in a write to a file that has since gone or changed, so a few events may come twice",
            ),
        }
        Ok(())
    }
}

impl Outlet {
    pub fn open(places: &Places, output: Option<&Path>, cursor: Option<&Path>) -> Result<Self> {
        let open = |path: &Path, open: fn(&Path) -> io::Result<File>| {
            let opened =
                std::path::absolute(path).and_then(|whole| match places.store.contains(&whole) {
                    true => Err(io::Error::other("it is inside the store, or among its keys")),
                    false => open(&whole).map(|file| (whole, file)),
                });
            opened.map_err(|why| Usage(format!("cannot use {}: {why}", path.display())))
        };
        let lock = |path: &Path| File::create(path.with_added_extension("lock")).and_then(locked);
        let cursor_file = cursor.map(|path| open(path, lock)).transpose()?;
        let output = output
            .filter(|it| *it != Path::new("-"))
            .map(|path| open(path, append_to))
            .transpose()?;
        let output_path = output.as_ref().map(|it| it.0.as_path());
        let resolved = |path: Option<&Path>| path?.canonicalize().ok();
        if resolved(cursor).is_some_and(|it| Some(it) == resolved(output_path)) {
            return Err(Usage("the output and the cursor need a file each".into()).into());
        }
        let Kept { cursor, writing } = cursor.map(read).transpose()?.unwrap_or_default();
        writing
            .iter()
            .try_for_each(|it| it.undo(output_path))
            .context("cannot cut off an unfinished write")?;
        let outlet = Self { output, cursor_file, cursor };
        writing.map_or(Ok(()), |_| outlet.keep(None)).map(|()| outlet)
    }

    pub fn cursor(&self) -> &str {
        &self.cursor
    }

    pub fn put(&mut self, lines: &[u8], cursor: String) -> Result<()> {
        match &mut self.output {
            _ if lines.is_empty() => {}
            None => stdout().write_all(lines).and_then(|()| stdout().flush())?,
            Some((path, file)) => {
                let words = format!("cannot write {}", path.display());
                // The log has been rotated.
                if path.metadata().ok().map(|it| it.ino()) != Some(file.metadata()?.ino()) {
                    *file = append_to(path).context(words.clone())?;
                }
                let (about, mut file) = (file.metadata()?, file.try_clone()?);
                let is_guarded = self.cursor_file.is_some() && about.is_file();
                if is_guarded {
                    self.keep(Some(Writing {
                        inode: about.ino(),
                        start: about.len(),
                        end: about.len() + lines.len() as u64,
                    }))?;
                }
                file.write_all(lines)
                    .and_then(|()| if is_guarded { file.sync_data() } else { Ok(()) })
                    .context(words)?;
            }
        }
        self.cursor = cursor;
        self.keep(None)
    }

    fn keep(&self, writing: Option<Writing>) -> Result<()> {
        let Some((path, _)) = &self.cursor_file else { return Ok(()) };
        let (draft, json) = (
            path.with_added_extension("new"),
            serde_json::to_string(&Kept { cursor: self.cursor.clone(), writing })?,
        );
        let written = File::create(&draft)
            .and_then(|mut file| writeln!(file, "{json}").and_then(|()| file.sync_all()));
        let placed = written.and_then(|()| fs::rename(&draft, path)).and_then(|()| sync_name(path));
        placed.with_context(|| format!("cannot write {}", path.display()))
    }
}
