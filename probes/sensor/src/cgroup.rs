//! The workload's cgroup: where watching starts, and what is frozen and killed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Clone)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Makes the cgroup, and gives its id.
    pub fn create(&self) -> io::Result<u64> {
        fs::create_dir(&self.0)?;
        Ok(fs::metadata(&self.0)?.ino())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn control(&self, name: &str) -> io::Result<File> {
        File::options().write(true).open(self.0.join(name))
    }

    /// The cgroups directly below it.
    pub fn children(&self) -> impl Iterator<Item = Self> + use<> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| Self(it.path()))
    }

    /// Its own, and not those of the cgroups below it.
    pub fn members(&self) -> Vec<u32> {
        let listed = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        listed.lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    pub fn kill(&self) -> io::Result<()> {
        fs::write(self.0.join("cgroup.kill"), "1")
    }

    /// Kills what is in it, and removes it with any cgroups that the workload made inside.
    pub fn destroy(&self) -> io::Result<()> {
        let mut tries = 0;
        loop {
            match self.kill().and_then(|()| remove_tree(&self.0)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !self.0.exists() => {
                    return Ok(());
                }
                // A killed process takes a moment to leave.
                Err(_) if tries < 1000 => std::thread::sleep(Duration::from_millis(10)),
                result => return result,
            }
            tries += 1;
        }
    }
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup)
}
