//! The guest's tree of mounts.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, chroot, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, umount2};
use porthole_abi::wire::{Machine, Mount, MountMode, Root, claim};

const NEW_ROOT: &str = "/new-root";
/// Where a share waits before it is bound or overlaid. It is gone when the workload starts.
const STAGE: &str = "/dev/.stage";

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn mount(
    kind: &str,
    source: &str,
    target: impl AsRef<Path>,
    flags: MsFlags,
    options: &str,
) -> Result<()> {
    let target = target.as_ref();
    fs::create_dir_all(target)
        .and_then(|()| {
            Ok(nix::mount::mount(Some(source), target, Some(kind), flags, Some(options))?)
        })
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

fn attach(source: impl AsRef<Path>, target: impl AsRef<Path>, how: MsFlags) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    nix::mount::mount(Some(source), target, None::<&str>, how, None::<&str>)
        .with_context(|| format!("cannot attach a mount to {}", target.display()))
}

pub fn kernel_file_systems() -> Result<()> {
    mount("proc", "proc", "/proc", MsFlags::MS_NOSUID, "")?;
    mount("sysfs", "sysfs", "/sys", MsFlags::MS_NOSUID, "")?;
    mount("devtmpfs", "devtmpfs", "/dev", MsFlags::MS_NOSUID, "mode=755")
}

pub fn build(machine: &Machine, ids: Option<(u32, u32)>) -> Result<()> {
    let size = machine.bounds.disk.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
    switch_root(&machine.root, &size)?;
    if let (Root::Skeleton, Some(bytes)) = (&machine.root, machine.bounds.disk) {
        let now = nix::sys::statvfs::statvfs("/")?;
        let used = (now.blocks() - now.blocks_free()) * now.block_size();
        mount("tmpfs", "tmpfs", "/", MsFlags::MS_REMOUNT, &format!("size={}", used + bytes))?;
    }
    kernel_file_systems()?;
    if let Some(interface) = &machine.interface {
        super::network::connect(interface).context("cannot set up the network")?;
    }
    let plain = MsFlags::empty();
    mount("cgroup2", "cgroup2", "/sys/fs/cgroup", plain, "")?;
    mount("devpts", "devpts", "/dev/pts", plain, "mode=620,ptmxmode=666")?;
    for (folder, mode) in [("/dev/shm", "mode=1777"), ("/tmp", "mode=1777"), ("/run", "mode=755")] {
        mount("tmpfs", "tmpfs", folder, plain, &format!("{mode}{size}"))?;
    }
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }

    let hook = Path::new(claim::GUEST_FOLDER).join("porthole");
    fs::create_dir(claim::GUEST_FOLDER)?;
    fs::File::create(&hook)?;
    attach("/proc/self/exe", hook, MsFlags::MS_BIND)?;
    machine.gateway.iter().try_for_each(super::gateway::furnish)?;

    let home = path(&machine.home);
    let (uid, gid) = ids.unzip();
    fs::create_dir_all(home).with_context(|| format!("cannot make the home {}", home.display()))?;
    chown(home, uid, gid)?;
    for share in &machine.mounts {
        let target = path(&share.target);
        // The folders on the way to a share in the home are the user's, like the home itself.
        let missing = target
            .ancestors()
            .skip(1)
            .filter(|folder| folder.starts_with(home) && !folder.exists());
        let missing: Vec<&Path> = missing.collect();
        add_share(share, &size).with_context(|| format!("cannot mount {}", target.display()))?;
        missing.into_iter().try_for_each(|folder| chown(folder, uid, gid))?;
    }
    Ok(())
}

fn switch_root(root: &Root, size: &str) -> Result<()> {
    fs::create_dir(NEW_ROOT)?;
    match root {
        Root::Skeleton => attach("/skeleton", NEW_ROOT, MsFlags::MS_BIND)?,
        Root::Share(tag) => overlay("virtiofs", tag, "", NEW_ROOT.as_ref(), size)?,
        // The disk is read-only, so its journal cannot be replayed.
        Root::Disk => overlay("ext4", "/dev/vda", "noload", NEW_ROOT.as_ref(), size)?,
    }
    std::env::set_current_dir(NEW_ROOT)?;
    attach(".", "/", MsFlags::MS_MOVE)?;
    chroot(".")?;
    Ok(std::env::set_current_dir("/")?)
}

fn add_share(share: &Mount, size: &str) -> Result<()> {
    let target = path(&share.target);
    let flags = match share.mode {
        MountMode::ReadWrite => MsFlags::empty(),
        MountMode::ReadOnly | MountMode::Copy => MsFlags::MS_RDONLY,
    };
    let Some(file) = &share.file else {
        return match share.mode {
            MountMode::Copy => overlay("virtiofs", &share.tag, "", target, size),
            _ => mount("virtiofs", &share.tag, target, flags, ""),
        };
    };
    mount("virtiofs", &share.tag, STAGE, flags, "")?;
    let source = Path::new(STAGE).join(path(file));
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    if !target.exists() {
        fs::File::create(target)?;
    }
    if share.mode == MountMode::Copy {
        // Bound over the target, which may itself be on a share that must not change.
        let copy = Path::new("/run/.copy");
        fs::copy(&source, copy)?;
        take_ownership_from(&source, copy)?;
        attach(copy, target, MsFlags::MS_BIND)?;
        fs::remove_file(copy)?;
    } else {
        attach(source, target, MsFlags::MS_BIND)?;
    }
    clear_stage()
}

/// Mounts a file system read-only, under a writable layer in memory. `size` is that layer's option, if any.
fn overlay(kind: &str, source: &str, options: &str, target: &Path, size: &str) -> Result<()> {
    mount("tmpfs", "tmpfs", STAGE, MsFlags::empty(), size.trim_start_matches(','))?;
    let [lower, upper, work] = ["lower", "upper", "work"].map(|name| format!("{STAGE}/{name}"));
    mount(kind, source, &lower, MsFlags::MS_RDONLY, options)?;
    fs::create_dir(&upper)?;
    fs::create_dir(&work)?;
    take_ownership_from(lower.as_ref(), upper.as_ref())?;
    let layers = format!("lowerdir={lower},upperdir={upper},workdir={work},redirect_dir=on");
    mount("overlay", "overlay", target, MsFlags::empty(), &layers)?;
    clear_stage()
}

fn take_ownership_from(model: &Path, target: &Path) -> Result<()> {
    let model = fs::metadata(model)?;
    chown(target, Some(model.uid()), Some(model.gid()))?;
    Ok(fs::set_permissions(target, fs::Permissions::from_mode(model.mode()))?)
}

fn clear_stage() -> Result<()> {
    umount2(STAGE, MntFlags::MNT_DETACH)?;
    Ok(fs::remove_dir(STAGE)?)
}
