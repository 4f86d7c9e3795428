//! Paths, from the kernel's walk or else from a name and the folder that it is relative to.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use porthole_abi::wire::{Bytes, PathSource};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::record::Value;

/// As in the kernel.
const LINK_LIMIT: usize = 40;
const CUT_MARK: &[u8] = "…".as_bytes();

/// Bounds [`Linkless`].
const REMEMBERED_BYTES: usize = 256 << 10;

/// Paths that were just seen to have no link in them. Compilers and interpreters try the same
/// missing files over and over, and looking at each again was most of the sensor's work.
#[derive(Default)]
pub struct Linkless {
    paths: HashSet<Vec<u8>>,
    bytes: usize,
}

impl Linkless {
    /// For whenever a link may have appeared.
    pub fn forget(&mut self) {
        self.paths.clear();
        self.bytes = 0;
    }

    fn holds_for(&mut self, path: &[u8], follow_last: bool) -> bool {
        if self.paths.contains(path) {
            return true;
        }
        let flags = OFlags::PATH
            | OFlags::CLOEXEC
            | if follow_last { OFlags::empty() } else { OFlags::NOFOLLOW };
        let error = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).err();
        if error == Some(Errno::NOENT) && self.bytes < REMEMBERED_BYTES {
            self.bytes += path.len();
            self.paths.insert(path.to_vec());
        }
        error != Some(Errno::LOOP)
    }
}

pub struct Located {
    pub path: Option<Vec<u8>>,
    pub source: PathSource,
    pub inode: Option<u64>,
    pub cut: bool,
}

impl Located {
    pub const UNREADABLE: Self =
        Self { path: None, source: PathSource::Unreadable, inode: None, cut: false };

    pub fn bytes(&self) -> Option<Bytes<'_>> {
        self.path.as_deref().map(Bytes)
    }

    /// The file that the kernel walked.
    pub fn walked(walk: Value) -> Self {
        let parts = || {
            walk.bytes.split_inclusive(|&byte| byte == 0).rev().map(|part| &part[..part.len() - 1])
        };
        let inode = walk.head.inode;
        // A pipe, or a file opened by its handle, hangs from no folder.
        let adrift = matches!(parts().next(), Some(b"" | b"/"));
        let cut = walk.is_cut() || (adrift && parts().count() > 1);
        let mut path = Vec::with_capacity(walk.bytes.len() + CUT_MARK.len());
        if cut {
            path.extend(CUT_MARK);
        } else if adrift {
            let kind = match u32::from(walk.head.mode) & libc::S_IFMT {
                libc::S_IFIFO => "pipe",
                libc::S_IFSOCK => "socket",
                _ => "anonymous",
            };
            path.extend(format!("{kind}:[{inode}]").bytes());
        }
        parts().skip(adrift.into()).for_each(|part| push(&mut path, part));
        Self {
            path: Some(or_root(path)),
            source: PathSource::Kernel,
            inode: (inode != 0).then_some(inode),
            cut,
        }
    }

    /// The file that a call named, where the kernel gave no walk of it.
    pub fn named(
        name: Option<Value>,
        base: Option<Value>,
        errno: Option<u32>,
        follow_last: bool,
        linkless: &mut Linkless,
    ) -> Self {
        let Some(base) = base else { return Self::UNREADABLE };
        let errno = errno.map(|errno| errno as i32);
        let text = match name.map(|name| name.text()) {
            None if errno == Some(libc::EFAULT) => return Self::UNREADABLE,
            Some(None) => return Self::UNREADABLE,
            // With no name, the descriptor is the file.
            None => return Self::walked(base),
            Some(Some(b"")) if errno != Some(libc::ENOENT) => return Self::walked(base),
            Some(Some(text)) => text,
        };
        let folder = Self::walked(base);
        let cut = folder.cut || name.is_some_and(|name| name.is_cut());
        let folder = folder.path.unwrap_or_default();
        let can_look = base.head.sensors_root != 0 && !cut && folder.starts_with(b"/");
        let (path, source) =
            match can_look.then(|| look_up(&folder, text, follow_last, linkless)).flatten() {
                Some(found) => found,
                None => (join(&folder, text), PathSource::Joined),
            };
        Self { path: Some(path), source, inode: None, cut }
    }
}

fn push(path: &mut Vec<u8>, part: &[u8]) {
    path.push(b'/');
    path.extend(part);
}

fn pop(path: &mut Vec<u8>, floor: usize) {
    let last_slash = path.iter().rposition(|&byte| byte == b'/');
    path.truncate(last_slash.unwrap_or(path.len()).max(floor));
}

fn or_root(path: Vec<u8>) -> Vec<u8> {
    if path.is_empty() { b"/".to_vec() } else { path }
}

fn parts(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    name.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"."))
}

/// `name` after `folder`, by text alone. For an absolute name, `folder` is the process's root.
fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    let mut path = folder.strip_suffix(b"/").unwrap_or(folder).to_vec();
    let floor = if name.starts_with(b"/") { path.len() } else { 0 };
    for part in parts(name) {
        if part == b".." { pop(&mut path, floor) } else { push(&mut path, part) }
    }
    or_root(path)
}

/// Like [`join`], but through the links that are there now. `None` if they go round in a circle.
fn look_up(
    folder: &[u8],
    name: &[u8],
    follow_last: bool,
    linkless: &mut Linkless,
) -> Option<(Vec<u8>, PathSource)> {
    if !name.windows(2).any(|pair| pair == b"..") {
        let joined = join(folder, name);
        // One call shows that most paths have no link in them.
        if linkless.holds_for(&joined, follow_last) {
            return Some((joined, PathSource::Lookup));
        }
    }
    let mut path = folder.strip_suffix(b"/").unwrap_or(folder).to_vec();
    let mut ahead: Vec<Vec<u8>> = parts(name).rev().map(<[u8]>::to_vec).collect();
    let (mut links, mut source) = (0, PathSource::Lookup);
    while let Some(part) = ahead.pop() {
        if part == b".." {
            pop(&mut path, 0);
            continue;
        }
        push(&mut path, &part);
        if ahead.is_empty() && !follow_last {
            break;
        }
        if matches!(&path[..], b"/proc/self/root" | b"/proc/thread-self/root") {
            path.clear();
            source = PathSource::Lookup;
        } else if path.starts_with(b"/proc/") {
            // Its links would lead to the sensor's files, or to descriptors that have been reused.
            source = PathSource::Joined;
        } else if let Ok(target) = std::fs::read_link(OsStr::from_bytes(&path)) {
            links += 1;
            if links > LINK_LIMIT {
                return None;
            }
            let target = target.into_os_string().into_vec();
            if target.starts_with(b"/") {
                path.clear()
            } else {
                pop(&mut path, 0)
            }
            ahead.extend(parts(&target).rev().map(<[u8]>::to_vec));
        }
    }
    Some((or_root(path), source))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_are_removed_and_stop_at_the_root() {
        let joined = |folder: &str, name: &str| {
            String::from_utf8(join(folder.as_bytes(), name.as_bytes())).unwrap()
        };
        assert_eq!(joined("/a/b", "./c//../../d/"), "/a/d");
        assert_eq!(joined("/a", "../../.."), "/");
        assert_eq!(joined("/jail", "/../x/../../y"), "/jail/y");
        assert_eq!(joined("…/a", "../../b"), "…/b");
    }

    #[test]
    fn only_the_root_link_of_proc_is_followed() {
        let through_root =
            look_up(b"/", b"/proc/self/root/no-such/file", true, &mut Linkless::default());
        assert_eq!(through_root, Some((b"/no-such/file".to_vec(), PathSource::Lookup)));
        let descriptor = look_up(b"/", b"/proc/self/fd/1", true, &mut Linkless::default());
        assert_eq!(descriptor, Some((b"/proc/self/fd/1".to_vec(), PathSource::Joined)));
    }
}
