//! The kernel that a guest boots: one that is given, cached, installed here, or else fetched.

pub mod config;
mod fetch;
mod modules;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::{Error, Progress, Result};

const OLDEST: [u32; 2] = [6, 1];

pub struct Kernel {
    pub image: PathBuf,
    /// As `uname -r` gives it. An uncompressed image does not say.
    pub release: Option<String>,
}

impl Kernel {
    /// A file, or the start of the release of a cached kernel, such as `6.1`.
    pub fn given(name: &Path, cache: &Path) -> Result<Self> {
        let starts = |kernel: &Self| {
            let rest = kernel
                .release
                .as_deref()
                .zip(name.to_str())
                .and_then(|(release, name)| release.strip_prefix(name));
            rest.is_some_and(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
        };
        match Self::cached(cache).into_iter().rfind(starts) {
            Some(kernel) if !name.exists() => Ok(kernel),
            _ => Self::at(name),
        }
    }

    fn at(path: &Path) -> Result<Self> {
        let named = format!("the kernel {}", path.display());
        let image = path.canonicalize().given(&named)?;
        let mut head = Vec::new();
        File::open(&image)
            .and_then(|file| file.take(128 << 10).read_to_end(&mut head))
            .given(&named)?;
        let kernel = Self { image, release: release_of(&head) };
        match &kernel.release {
            Some(release) if kernel.version()[..] < OLDEST[..] => Err(Error::Request(format!(
                "{named} is Linux {release}, and Porthole needs 6.1 or later"
            ))),
            _ => Ok(kernel),
        }
    }

    /// The kernels that have been fetched, the oldest first.
    pub fn cached(cache: &Path) -> Vec<Self> {
        let folders = entries(&cache.join("kernels"))
            .filter(|folder| !folder.file_name().is_some_and(fetch::is_unfinished));
        sorted(folders.filter_map(|folder| Self::at(&folder.join("vmlinuz")).ok()))
    }

    /// The newest that is cached, or else the newest in `/boot` that can run the probes.
    pub fn find(cache: &Path) -> Option<Self> {
        let has_btf = |kernel: &Self| {
            let config = format!("/boot/config-{}", kernel.release.as_deref().unwrap_or_default());
            fs::read_to_string(config)
                .is_ok_and(|config| config.contains("\nCONFIG_DEBUG_INFO_BTF=y"))
        };
        let installed = entries("/boot".as_ref()).filter_map(|path| Self::at(&path).ok());
        let usable = installed.filter(|kernel| has_btf(kernel) && kernel.module_folder().is_some());
        Self::cached(cache).pop().or_else(|| sorted(usable).pop())
    }

    pub fn find_or_fetch(cache: &Path, progress: &dyn Progress) -> Result<Self> {
        if let Some(kernel) = Self::find(cache) {
            return Ok(kernel);
        }
        let _turn = fetch::take_turn(cache)?;
        Self::find(cache).map_or_else(|| fetch::fetch(None, cache, progress), Ok)
    }

    /// Downloads the distribution's kernel for guests, or `package`, and installs nothing.
    pub fn fetch(package: Option<&str>, cache: &Path, progress: &dyn Progress) -> Result<Self> {
        let _turn = fetch::take_turn(cache)?;
        fetch::fetch(package, cache, progress)
    }

    fn version(&self) -> Vec<u32> {
        let numbers = self.release.as_deref().unwrap_or_default().split(['.', '-', '+']);
        numbers.map_while(|number| number.parse().ok()).collect()
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn sorted(kernels: impl Iterator<Item = Kernel>) -> Vec<Kernel> {
    let mut kernels: Vec<_> = kernels.collect();
    kernels.sort_by_key(Kernel::version);
    kernels
}

/// From the header of the x86 boot protocol.
fn release_of(head: &[u8]) -> Option<String> {
    head.get(0x202..0x206).filter(|magic| magic == b"HdrS")?;
    let offset = usize::from(u16::from_le_bytes(*head.get(0x20e..)?.first_chunk()?)) + 0x200;
    let word = head.get(offset..)?.split(|&byte| byte == b' ' || byte == 0).next()?;
    str::from_utf8(word)
        .ok()
        .filter(|word| !word.is_empty() && !word.contains('/'))
        .map(str::to_owned)
}
