//! Opens what the workload had, by a name that may be something else's by now.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;

/// Only a regular file that `is_it`: opening a FIFO or a device could wait, or do something.
pub fn regular(path: &[u8], is_it: impl Fn(&Metadata) -> bool) -> Option<(File, Metadata)> {
    let handle =
        File::options().read(true).custom_flags(libc::O_PATH).open(OsStr::from_bytes(path)).ok()?;
    let metadata = handle.metadata().ok().filter(|it| it.is_file() && is_it(it))?;
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    // A lease would make it wait too.
    Some((File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?, metadata))
}

pub fn start_of(file: &File, limit: u64) -> Option<Vec<u8>> {
    // No further than its size: the kernel's own files have none, and reading one can use it up.
    let limit = limit.min(file.metadata().ok()?.len());
    let mut bytes = Vec::with_capacity(limit as usize);
    file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}
