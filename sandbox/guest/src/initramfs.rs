//! A guest's initramfs: the sensor as init, the modules that it loads, and the skeleton.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::image::Image;
use crate::sandbox::memory_file;
use crate::{Kernel, Plan, Result, SENSOR, skeleton};

pub fn build(kernel: &Kernel, plan: &Plan, has_network: bool) -> Result<File> {
    let mut wanted = vec!["virtio_pci", "virtio_console", "virtiofs", "overlay"];
    if matches!(plan.image, Some(Image::Disk(_))) {
        wanted.extend(["virtio_blk", "crc32c_generic", "ext4"]);
    }
    wanted.extend(has_network.then_some("virtio_net"));
    let modules = kernel.modules(&wanted)?;
    let pack = || {
        let mut archive = Archive::default();
        archive.file("init".as_ref(), 0o755, SENSOR)?;
        archive.folder("modules".as_ref(), 0o755)?;
        for (index, (name, bytes)) in modules.iter().enumerate() {
            archive.file(format!("modules/{index:02}-{name}.ko").as_ref(), 0o644, bytes)?;
        }
        if plan.image.is_none() {
            skeleton::add_to(&mut archive, &plan.user)?;
        }
        memory_file("initramfs", &cpio::newc::trailer(archive.bytes)?)
    };
    pack().doing("build the guest's initramfs")
}

/// A cpio archive. It adds the folders above each entry, which the kernel would not.
#[derive(Default)]
pub struct Archive {
    bytes: Vec<u8>,
    folders: HashSet<PathBuf>,
}

impl Archive {
    pub fn file(&mut self, path: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
        self.add(path, libc::S_IFREG | mode, bytes)
    }

    pub fn link(&mut self, path: &Path, target: &[u8]) -> io::Result<()> {
        self.add(path, libc::S_IFLNK | 0o777, target)
    }

    pub fn folder(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        if path.as_os_str().is_empty() || !self.folders.insert(path.to_owned()) {
            return Ok(());
        }
        self.add(path, libc::S_IFDIR | mode, &[])
    }

    fn add(&mut self, path: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
        self.folder(path.parent().unwrap_or(path), 0o755)?;
        let header = cpio::NewcBuilder::new(&path.to_string_lossy()).mode(mode);
        let mut entry =
            header.write(&mut self.bytes, bytes.len().try_into().map_err(io::Error::other)?);
        entry.write_all(bytes)?;
        entry.finish().map(drop)
    }
}
