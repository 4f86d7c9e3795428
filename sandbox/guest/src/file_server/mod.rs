//! Serves one share to one guest, over virtio-fs.
//!
//! It parses what the guest sends, so it is a process of its own, which holds no key and can reach
//! only its share. Read-only is enforced here, where root in the guest has no say.

/// Passes calls on, after any checks in brackets, and any note after a comma.
macro_rules! forward {
    ($(fn $name:ident$(<$generic:ident: $bound:ident>)?($($arg:ident: $kind:ty),*) -> $returns:ty $([$($check:ident($checked:ident)),*])? $(, $note:ident($($noted:ident),*))?;)*) => {$(
        fn $name$(<$generic: $bound>)?(&self, context: Context, $($arg: $kind),*) -> Result<$returns> {
            $($(self.$check($checked)?;)*)?
            $(self.$note($($noted),*);)?
            self.inner.$name(context, $($arg),*)
        }
    )*};
}

mod confine;
mod guard;
mod reporting;
mod versions;

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{getegid, geteuid};
use porthole_abi::wire::MountMode;
use serde::{Deserialize, Serialize};
use vhost::vhost_user::Listener;
use vhost_user_backend::VhostUserDaemon;
use virtiofsd::filesystem::FileSystem;
use virtiofsd::passthrough::read_only::PassthroughFsRo;
use virtiofsd::passthrough::{CachePolicy, Config, PassthroughFs};
use virtiofsd::soft_idmap::cmdline::IdMap;
use virtiofsd::vhost_user::VhostUserFsBackendBuilder;
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use crate::{Plan, Share};
use guard::Guard;
use reporting::Reporting;
pub use reporting::{Change, Notice};

/// The hidden subcommand by which `porthole` must call [`serve`].
pub const SUBCOMMAND: &str = "file-server";
/// For the server's own use. The rest stand for the files that the guest knows.
const RESERVED_DESCRIPTORS: u64 = 256;

#[derive(Serialize, Deserialize)]
struct Settings {
    writable: bool,
    /// Whether the guest may cache for good.
    unchanging: bool,
    /// Whose the caller's files are in the guest.
    owner: (u32, u32),
    /// How many bytes can be written.
    room: u64,
    /// Whether standard output is a socket that takes a [`Notice`] of each change.
    reports: bool,
}

/// The server's command, and a socket that is connected to it.
pub(crate) fn command(
    share: &Share,
    plan: &Plan,
    room: Option<u64>,
    notices: Option<&OwnedFd>,
) -> io::Result<(Command, OwnedFd)> {
    // The socket has a name only for a moment, and a short one however long the folder's is.
    let folder = tempfile::tempdir()?;
    let handle = std::fs::File::open(folder.path())?;
    let name = format!("/proc/self/fd/{}/socket", handle.as_raw_fd());
    let (listener, socket) = (UnixListener::bind(&name)?, UnixStream::connect(&name)?);

    let settings = Settings {
        writable: share.mode == MountMode::ReadWrite,
        unchanging: share.is_system,
        room: room.unwrap_or(u64::MAX),
        reports: notices.is_some(),
        owner: if share.is_system { (0, 0) } else { (plan.user.uid, plan.user.gid) },
    };
    let mut command = porthole_confine::helper(SUBCOMMAND);
    command
        .arg(serde_json::to_string(&settings)?)
        .arg(&share.source)
        .stdin(OwnedFd::from(listener));
    if let Some(notices) = notices {
        command.stdout(notices.try_clone()?);
    }
    Ok((command, socket.into()))
}

/// Serves the connection that waits on standard input, until QEMU hangs up.
pub fn serve(settings: &str, source: OsString) -> io::Result<()> {
    let Settings { writable, unchanging, owner, room, reports } = serde_json::from_str(settings)?;
    let source = PathBuf::from(source);
    let (folder, only) = match (source.parent(), source.file_name()) {
        (Some(folder), Some(name)) if source.is_file() => {
            (folder, Some(CString::new(name.as_bytes())?))
        }
        _ => (Path::new(&source), None),
    };
    nix::sys::prctl::set_name(c"porthole-files")?;
    std::env::set_current_dir(folder)?;
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;

    // Whoever the guest says is writing, on the host it is the caller.
    let map = |caller: u32, in_guest: u32| {
        let outward = IdMap::SquashGuest { from_guest: 0, to_host: caller, count: u32::MAX };
        Some(vec![outward, IdMap::Host { from_host: caller, to_guest: in_guest, count: 1 }])
    };
    let timeout = Duration::from_secs(if unchanging { 86_400 } else { 1 });
    let config = Config {
        root_dir: ".".to_owned(),
        cache_policy: if unchanging { CachePolicy::Always } else { CachePolicy::Auto },
        entry_timeout: timeout,
        attr_timeout: timeout,
        announce_submounts: true,
        uid_map: map(geteuid().as_raw(), owner.0),
        gid_map: map(getegid().as_raw(), owner.1),
        guest_fd_limit: descriptors.saturating_sub(RESERVED_DESCRIPTORS),
        ..Config::default()
    };
    let guarding = (only, room, &*source, writable);
    match (writable, reports) {
        (true, true) => {
            let socket = io::stdout().as_fd().try_clone_to_owned()?;
            run(Reporting::new(PassthroughFs::new(config)?, socket)?, guarding)
        }
        (true, false) => run(PassthroughFs::new(config)?, guarding),
        (false, _) => run(PassthroughFsRo::new(config)?, guarding),
    }
}

fn run<F: FileSystem<Inode = u64, Handle = u64> + Send + Sync + 'static>(
    inner: F,
    (only, room, source, writable): (Option<CString>, u64, &Path, bool),
) -> io::Result<()> {
    let files = Guard { inner, only, versions: Default::default(), room: room.into() };
    let failed = |error: &dyn std::fmt::Display| io::Error::other(error.to_string());
    let mut listener =
        Listener::from(UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?));
    confine::confine(source, writable)?;
    let backend =
        VhostUserFsBackendBuilder::default().build(files).map_err(|error| failed(&error))?;
    let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
    let mut daemon = VhostUserDaemon::new("porthole-files".to_owned(), Arc::new(backend), memory)
        .map_err(|error| failed(&error))?;
    daemon.start(&mut listener).map_err(|error| failed(&error))?;
    match daemon.wait() {
        Ok(())
        | Err(vhost_user_backend::Error::HandleRequest(vhost::vhost_user::Error::Disconnected)) => {
            std::process::exit(0)
        }
        Err(error) => Err(failed(&error)),
    }
}
