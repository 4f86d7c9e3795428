//! What a guest will have, checked before anything starts.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use porthole_abi::wire::{Bounds, Machine, Mount, MountMode, Root};

use crate::image::Image;
use crate::{Error, Progress, Result, Share, WORKSPACE, skeleton};

/// Each takes a PCI slot.
const SHARES_LIMIT: usize = 26;
const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const HOSTNAME: &str = "porthole";

/// Who the workload runs as.
#[derive(Clone, Debug)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
    pub home: PathBuf,
}

pub struct Request<'a> {
    pub workspace: Option<&'a Path>,
    /// Each as `--mount` takes it.
    pub mounts: &'a [OsString],
    /// A folder to be the user's home.
    pub home: Option<&'a Path>,
    pub image: Option<&'a Path>,
    pub user: User,
    pub store: &'a Path,
    pub keys: &'a Path,
    pub cache: &'a Path,
}

pub struct Plan {
    pub(crate) image: Option<Image>,
    /// A folder image comes first. After it, outer mounts come before those inside them.
    pub(crate) shares: Vec<Share>,
    pub user: User,
}

pub(crate) fn tag(index: usize) -> String {
    format!("share{index}")
}

impl Plan {
    pub fn new(request: Request, progress: &dyn Progress) -> Result<Self> {
        let mut shares =
            request.mounts.iter().map(|text| Share::parse(text)).collect::<Result<Vec<_>>>()?;
        if let Some(workspace) = request.workspace {
            shares.push(Share::new(workspace, WORKSPACE.as_ref(), MountMode::ReadWrite)?);
        }
        if let Some(home) = request.home {
            shares.push(Share::new(home, &request.user.home, MountMode::ReadWrite)?);
        }
        let image =
            request.image.map(|path| Image::open(path, request.cache, progress)).transpose()?;
        let system = match &image {
            None => {
                skeleton::system_folders().map(|folder| Share::system(&folder, &folder)).collect()
            }
            Some(Image::Folder { path, .. }) => vec![Share::system(path, "/".as_ref())],
            Some(Image::Disk(_)) => Vec::new(),
        };
        let unreplaced: Vec<_> = system
            .into_iter()
            .filter(|it| shares.iter().all(|share| share.target != it.target))
            .collect();
        shares.extend(unreplaced);
        shares.sort_by(|a, b| a.target.cmp(&b.target));
        if let Some(pair) = shares.windows(2).find(|pair| pair[0].target == pair[1].target) {
            return Err(Error::Request(format!(
                "two shares are mounted on {}",
                pair[0].target.display()
            )));
        }
        if shares.len() > SHARES_LIMIT {
            return Err(Error::Request(format!(
                "a guest takes {SHARES_LIMIT} shares at most; share a folder that holds several"
            )));
        }
        shares.iter().try_for_each(|share| refuse_overlap(share, &request))?;
        Ok(Self { image, shares, user: request.user })
    }

    pub fn machine(&self) -> Machine {
        let bytes = |text: &OsStr| text.as_bytes().to_vec();
        let mount = |(index, share): (usize, &Share)| Mount {
            tag: tag(index),
            file: share.source.file_name().filter(|_| share.source.is_file()).map(bytes),
            target: bytes(share.target.as_os_str()),
            mode: share.mode,
        };
        Machine {
            root: match self.image {
                None => Root::Skeleton,
                Some(Image::Folder { .. }) => Root::Share(tag(0)),
                Some(Image::Disk(_)) => Root::Disk,
            },
            mounts: self
                .shares
                .iter()
                .enumerate()
                .filter(|(_, share)| share.target.parent().is_some())
                .map(mount)
                .collect(),
            home: bytes(self.user.home.as_os_str()),
            hostname: HOSTNAME.to_owned(),
            interface: None,
            bounds: Bounds::default(),
            loads_probes: true,
            gateway: None,
        }
    }

    /// Where each share is on the host.
    pub fn sources(&self) -> impl Iterator<Item = &Path> {
        self.shares.iter().map(|share| share.source.as_path())
    }

    /// What the caller has shared, and where the guest has each.
    pub fn shared(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.shares
            .iter()
            .filter(|share| !share.is_system)
            .map(|share| (&*share.source, &*share.target))
    }

    /// As `--mount` takes them, but for the workspace, and with a copy in place of each that can be written.
    pub fn mounts_to_repeat(&self, has_workspace: bool) -> impl Iterator<Item = OsString> {
        let is_workspace =
            move |share: &Share| has_workspace && share.target == Path::new(WORKSPACE);
        self.shares.iter().filter(move |share| !share.is_system && !is_workspace(share)).map(
            |share| {
                let mode = if share.mode == MountMode::ReadOnly { "ro" } else { "copy" };
                [share.source.as_os_str(), share.target.as_os_str(), mode.as_ref()]
                    .join(OsStr::new(":"))
            },
        )
    }

    /// The workload's variables, before `--env`. A later one replaces an earlier one.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let of_image = match &self.image {
            Some(Image::Folder { environment, .. }) => &environment[..],
            _ => &[],
        };
        let pair = |key: &str, value: &dyn AsRef<OsStr>| (key.into(), value.as_ref().to_owned());
        let mut environment = vec![pair("LANG", &"C.UTF-8")];
        environment.extend(["USER", "LOGNAME"].map(|key| pair(key, &self.user.name)));
        environment.extend(of_image.iter().map(|(key, value)| pair(key, value)));
        environment.push(pair("HOME", &self.user.home));

        // The caller's own folders come first, where a mount has brought them in.
        let host_path = std::env::var_os("PATH").unwrap_or_default();
        let brought = std::env::split_paths(&host_path)
            .filter(|folder| folder.is_absolute())
            .filter_map(|folder| {
                let folder = folder.canonicalize().ok()?;
                self.shares
                    .iter()
                    .filter(|share| !share.is_system)
                    .find_map(|share| share.in_guest(&folder))
            });
        let standard =
            of_image.iter().find(|(key, _)| key == "PATH").map_or(STANDARD_PATH, |(_, path)| path);
        let path = std::env::join_paths(
            brought
                .chain(std::env::split_paths(standard))
                .chain([porthole_abi::wire::claim::GUEST_FOLDER.into()]),
        );
        environment.push(pair("PATH", &path.unwrap_or_else(|_| standard.into())));
        environment
    }

    /// What to add, when the host has a command that the guest could not find.
    pub fn hint_for_command(&self, command: &OsStr) -> Option<String> {
        let found = std::path::absolute(which::which(command).ok()?).ok()?;
        let resolved = found.canonicalize().ok()?;
        let mut unseen: Vec<&Path> =
            [&found, &resolved].into_iter().filter_map(|file| file.parent()).collect();
        unseen.retain(|folder| {
            !folder
                .canonicalize()
                .is_ok_and(|it| self.shares.iter().any(|share| share.in_guest(&it).is_some()))
        });
        unseen.dedup();
        if self.image.is_some() && resolved.starts_with("/usr") {
            return None;
        }
        if command.as_bytes().contains(&b'/') && Path::new(command).is_relative() {
            return (!unseen.is_empty())
                .then(|| "the guest does not see this folder; add --workspace .".to_owned());
        }
        let options: Vec<String> =
            unseen.iter().map(|folder| format!("--mount {}", folder.display())).collect();
        (!options.is_empty()).then(|| {
            format!("the guest does not see {}; add {}", found.display(), options.join(" "))
        })
    }

    /// What to add, when the workspace is a git worktree whose metadata the guest cannot see.
    pub fn hint_for_git(&self) -> Option<String> {
        let workspace = self.shares.iter().find(|share| share.target == Path::new(WORKSPACE))?;
        let named =
            PathBuf::from(read_small(&workspace.source.join(".git"))?.strip_prefix("gitdir: ")?);
        let own = workspace.source.join(&named).canonicalize().ok()?;
        let wanted_at = normalise(&Path::new(WORKSPACE).join(&named));
        if !own.join("HEAD").is_file()
            || self.shares.iter().any(|share| share.in_guest(&own).as_ref() == Some(&wanted_at))
        {
            return None;
        }
        // A worktree's own metadata lies two folders down in its repository's.
        let up = if own.join("commondir").is_file() { 2 } else { 0 };
        let (source, target) = (own.ancestors().nth(up)?, wanted_at.ancestors().nth(up)?);
        let place = if source == target { String::new() } else { format!(":{}", target.display()) };
        Some(format!(
            "git's metadata for this workspace is outside it; for git to work, add --mount {}{place}:rw",
            source.display()
        ))
    }
}

fn refuse_overlap(share: &Share, request: &Request) -> Result<()> {
    let guarded = [
        Some((request.store, "the store", "--store")),
        Some((request.keys, "the keys", "XDG_CONFIG_HOME")),
        // A guest could replace the kernel that later guests boot.
        (share.mode == MountMode::ReadWrite).then_some((
            request.cache,
            "the guest kernels",
            "XDG_CACHE_HOME",
        )),
    ];
    match guarded.into_iter().flatten().find(|(path, ..)| share.overlaps(path)) {
        Some((path, what, setting)) => Err(Error::Request(format!(
            "refusing to share {}: the guest could reach {what} at {}; share a narrower folder, or set {setting} to another place",
            share.source.display(),
            path.display()
        ))),
        None => Ok(()),
    }
}

/// The workspace is the workload's, so this name may be anything's.
fn read_small(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(|it| it.is_file() && it.len() < 4096)?;
    Some(std::fs::read_to_string(path).ok()?.trim_end().to_owned())
}

fn normalise(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            std::path::Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}
