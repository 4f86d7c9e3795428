//! Every change to a store goes through [`Disk`], so that tests can make any one fail.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;

/// Bytes are durable after [`Self::sync`], and names after [`Self::sync_folder`]. Folders are made
/// as they are needed, durably.
pub trait Disk: Send + Sync {
    fn create(&self, path: &Path) -> io::Result<File>;
    fn write(&self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Growing takes the space at once.
    fn resize(&self, file: &File, length: u64) -> io::Result<()>;
    fn sync(&self, file: &File) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// A file that is already gone is no error.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Nor is a folder that was never made.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Makes the bytes of files durable, and the names in folders. They are on one file system.
    fn sync_many(&self, paths: &[PathBuf]) -> io::Result<()> {
        paths.iter().try_for_each(|path| match path.is_dir() {
            true => self.sync_folder(path),
            false => self.sync(&File::open(path)?),
        })
    }
}

pub struct RealDisk;

pub fn make_folders(folder: &Path, builder: &mut DirBuilder) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    builder.recursive(true).create(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|changed| File::open(changed)?.sync_all())
}

pub fn make_parent(path: &Path) -> io::Result<()> {
    let folder = path.parent().expect("a file in the store has a folder");
    let missing = Vec::from_iter(folder.ancestors().take_while(|folder| !folder.exists()));
    make_folders(folder, &mut DirBuilder::new())?;
    missing.into_iter().rev().try_for_each(inherit_owner)
}

/// `--local` takes root, and what root adds to a user's store must stay that user's.
pub fn inherit_owner(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path).metadata()?;
    if rustix::process::geteuid().is_root() && folder.uid() != 0 {
        std::os::unix::fs::lchown(path, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

impl Disk for RealDisk {
    fn create(&self, path: &Path) -> io::Result<File> {
        let file = make_parent(path).and_then(|()| File::create(path))?;
        inherit_owner(path).map(|()| file)
    }

    fn write(&self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    fn resize(&self, file: &File, length: u64) -> io::Result<()> {
        if length <= file.metadata()?.len() {
            return file.set_len(length);
        }
        match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, length) {
            Err(rustix::io::Errno::OPNOTSUPP) => file.write_all_at(&vec![0; length as usize], 0),
            other => Ok(other?),
        }
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_data()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        make_parent(to).and_then(|()| fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        unless_missing(fs::remove_file(path))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        unless_missing(File::open(folder).and_then(|folder| folder.sync_all()))
    }

    fn sync_many(&self, paths: &[PathBuf]) -> io::Result<()> {
        /// Up to this many are quicker one by one than with all else that waits to be written.
        const FEW: usize = 32;
        match paths.get(FEW) {
            Some(path) => Ok(rustix::fs::syncfs(File::open(path)?)?),
            None => paths.iter().try_for_each(|path| File::open(path)?.sync_all()),
        }
    }
}
