//! Downloads a kernel with apt, from the archives that this machine already trusts. It needs no
//! root: apt keeps its lists in a folder of ours, and the packages are only unpacked.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Kernel, entries};
use crate::error::Doing;
use crate::{Error, Progress, Result};

/// The first that the archives have is taken: Debian 12, later Debians, Ubuntu 22.04, later Ubuntus.
const PACKAGES: [&str; 4] = [
    "linux-image-6.12-cloud-amd64",
    "linux-image-cloud-amd64",
    "linux-image-virtual-hwe-22.04",
    "linux-image-virtual",
];
const UNFINISHED: &str = "unfinished";

pub fn is_unfinished(name: &OsStr) -> bool {
    name == UNFINISHED
}

/// Waits for any other fetch, which is likely after the same kernel.
pub fn take_turn(cache: &Path) -> Result<File> {
    let folder = cache.join("kernels");
    let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
    lock.and_then(|lock| lock.lock().map(|()| lock)).doing(format!("use {}", folder.display()))
}

pub fn fetch(package: Option<&str>, cache: &Path, progress: &dyn Progress) -> Result<Kernel> {
    if which::which("apt-get").is_err() {
        let advice = "give one with --kernel: Linux 6.1 or later, with BTF and virtio-fs";
        return Err(Error::Missing(format!(
            "there is no guest kernel, and no apt to fetch one with; {advice}"
        )));
    }
    let kernels = cache.join("kernels").canonicalize().doing("find the cache")?;
    progress.note(&format!("fetching a guest kernel with apt, into {}", kernels.display()));
    let _stage = porthole_progress::stage("downloading", porthole_progress::Total::Unknown);
    let work = kernels.join(UNFINISHED);
    let _ = fs::remove_dir_all(&work);
    let fetched =
        download(package, &work, progress).and_then(|()| keep(&work.join("root"), &kernels));
    let _ = fs::remove_dir_all(&work);
    if progress.cancelled() { Err(Error::Cancelled) } else { fetched }
}

fn download(package: Option<&str>, work: &Path, progress: &dyn Progress) -> Result<()> {
    fs::create_dir_all(work.join("lists/partial")).doing(format!("make {}", work.display()))?;
    let apt = |program: &str, args: &[&str]| {
        let mut command = Command::new(program);
        for (option, place) in [("Dir::State::Lists", "lists"), ("Dir::Cache", ".")] {
            command.arg("-o").arg(format!("{option}={}", work.join(place).display()));
        }
        output(
            command
                .args(["-o", "Acquire::Languages=none", "-o", "Acquire::Retries=3"])
                .args(args)
                .current_dir(work),
        )
    };
    // One archive that fails need not be the one with the kernel.
    let updated = apt("apt-get", &["update"]);
    let parts_of = |package: &str| {
        let needed =
            apt("apt-cache", &["depends", "--recurse", "--important", "--", package]).ok()?;
        let is_part = |name: &&str| {
            let rest = ["linux-image-", "linux-modules-", "linux-binary-"]
                .iter()
                .find_map(|prefix| name.strip_prefix(prefix));
            rest.is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
        };
        Some(needed.lines().filter(is_part).map(str::to_owned).collect::<Vec<_>>())
            .filter(|parts| !parts.is_empty())
    };
    let candidates = package.map_or(PACKAGES.to_vec(), |package| vec![package]);
    let Some(parts) = candidates.iter().find_map(|package| parts_of(package)) else {
        updated?;
        return Err(Error::Missing(format!(
            "apt has no kernel package named {}; give a kernel with --kernel",
            candidates.join(" or ")
        )));
    };
    for part in &parts {
        if progress.cancelled() {
            return Err(Error::Cancelled);
        }
        apt("apt-get", &["download", part])?;
    }
    for archive in entries(work).filter(|path| path.extension().is_some_and(|it| it == "deb")) {
        output(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(work.join("root")))?;
    }
    Ok(())
}

/// Moves the image and its modules from unpacked packages to `kernels/RELEASE`.
fn keep(root: &Path, kernels: &Path) -> Result<Kernel> {
    let files = walkdir::WalkDir::new(root)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    let mut images =
        files.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"vmlinuz"));
    let image =
        images.next().ok_or_else(|| Error::Missing("the package has no kernel in it".into()))?;
    let release = Kernel::at(image.path())?.release.unwrap_or_default();
    let (ready, home) = (root.join("ready"), kernels.join(&release));
    if !home.join("vmlinuz").exists() {
        let modules =
            ["usr/lib/modules", "lib/modules"].map(|place| root.join(place).join(&release));
        fs::create_dir(&ready)
            .and_then(|()| fs::rename(image.path(), ready.join("vmlinuz")))
            .and_then(|()| {
                fs::rename(&modules[usize::from(!modules[0].is_dir())], ready.join("modules"))
            })
            .and_then(|()| fs::rename(&ready, &home))
            .doing(format!("make {}", home.display()))?;
    }
    Kernel::at(&home.join("vmlinuz"))
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .output()
        .doing(format!("start {program}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::Missing(format!(
            "cannot fetch a guest kernel; {program} said:\n{}",
            said.trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
