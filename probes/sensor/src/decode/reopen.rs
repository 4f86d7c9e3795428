//! Opens what the workload had, by a name that may be something else's by now.

use std::cell::RefCell;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::rc::Rc;

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};

/// The root of a process that has other mounts than the sensor.
pub type Root = Option<Rc<OwnedFd>>;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

thread_local! {
    static ROOT: RefCell<Root> = const { RefCell::new(None) };
}

/// From now on, no path leads out of this root.
pub fn look_within(root: &Root) {
    ROOT.with_borrow_mut(|current| current.clone_from(root));
}

fn handle(path: &[u8]) -> Option<OwnedFd> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    ROOT.with_borrow(|root| match root {
        Some(root) => openat2(root, path, HANDLE, Mode::empty(), confined).ok(),
        None => open(path, HANDLE, Mode::empty()).ok(),
    })
}

fn name_of(handle: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

/// Only a regular file that `is_it`: opening a FIFO or a device could wait, or do something.
fn through(handle: OwnedFd, is_it: impl Fn(&Metadata) -> bool) -> Option<(File, Metadata)> {
    let handle = File::from(handle);
    let metadata = handle.metadata().ok().filter(|it| it.is_file() && is_it(it))?;
    // A lease would make it wait too.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(name_of(&handle));
    Some((file.ok()?, metadata))
}

pub fn regular(path: &[u8], is_it: impl Fn(&Metadata) -> bool) -> Option<(File, Metadata)> {
    through(handle(path)?, is_it)
}

/// One of the links in a process's folder of `/proc`, such as `exe`.
pub fn of_process(
    pid: u32,
    link: &str,
    is_it: impl Fn(&Metadata) -> bool,
) -> Option<(File, Metadata)> {
    through(open(format!("/proc/{pid}/{link}"), HANDLE, Mode::empty()).ok()?, is_it)
}

pub fn names_in(folder: &str) -> impl Iterator<Item = String> {
    let entries = handle(folder.as_bytes()).and_then(|it| std::fs::read_dir(name_of(&it)).ok());
    entries.into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok())
}

pub fn start_of(file: &File, limit: u64) -> Option<Vec<u8>> {
    // No further than its size: the kernel's own files have none, and reading one can use it up.
    let limit = limit.min(file.metadata().ok()?.len());
    let mut bytes = Vec::with_capacity(limit as usize);
    file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}
