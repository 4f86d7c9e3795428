//! Tells the recorder of each change to a workspace, and serves nothing more until it has looked.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Result};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, UNIX_EPOCH};

use porthole_abi::wire::FrameWriter;
use serde::{Deserialize, Serialize};
use virtiofsd::filesystem::{
    Context, Entry, Extensions, FileSystem, FsOptions, OpenOptions, SetattrValid, ZeroCopyReader,
    ZeroCopyWriter,
};
use virtiofsd::fuse::{Attr, SetattrIn};

/// Each but [`Change::Created`] is answered with a byte.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub ts: i64,
    pub change: Change,
}

/// Files and folders go by their inodes on the host.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Each with its folder. A new name comes before the old one.
    Names(Vec<(u64, Vec<u8>)>),
    /// It is open, and will be [`Change::Written`].
    Created {
        folder: u64,
        name: Vec<u8>,
        inode: u64,
    },
    Attributes {
        inode: u64,
    },
    /// No byte before `from` has changed.
    Written {
        inode: u64,
        from: u64,
    },
}

pub struct Reporting<F> {
    inner: F,
    notices: FrameWriter,
    answers: File,
    /// By the guest's inode: the time of the last write, and the lowest offset.
    unreported: Mutex<HashMap<u64, (i64, u64)>>,
}

fn now() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i64)
}

fn can_write(flags: u32) -> bool {
    flags as i32 & libc::O_ACCMODE != libc::O_RDONLY
}

impl<F: FileSystem<Inode = u64, Handle = u64>> Reporting<F> {
    pub fn new(inner: F, socket: OwnedFd) -> Result<Self> {
        let answers = File::from(socket);
        let notices = FrameWriter::new(answers.try_clone()?);
        Ok(Self { inner, notices, answers, unreported: Mutex::default() })
    }

    fn unreported(&self) -> MutexGuard<'_, HashMap<u64, (i64, u64)>> {
        self.unreported.lock().expect("no holder panics")
    }

    /// A recorder that has stopped listening says so itself.
    fn tell(&self, ts: i64, change: Change) {
        let is_answered = !matches!(change, Change::Created { .. });
        if self.notices.send(&Notice { ts, change }).is_ok() && is_answered {
            let _ = (&self.answers).read_exact(&mut [0]);
        }
    }

    fn on_host(&self, context: Context, inode: u64) -> u64 {
        self.inner.getattr(context, inode, None).map_or(0, |(attributes, _)| attributes.ino)
    }

    fn wrote(&self, inode: u64, offset: u64) {
        let mut unreported = self.unreported();
        let (ts, from) = unreported.entry(inode).or_insert((0, offset));
        (*ts, *from) = (now(), offset.min(*from));
    }

    fn report(&self, context: Context, inode: u64) {
        let written = self.unreported().remove(&inode);
        if let Some((ts, from)) = written {
            self.tell(ts, Change::Written { inode: self.on_host(context, inode), from });
        }
    }

    /// A file that is still open is reported first, while it has its name.
    fn changing<T>(
        &self,
        context: Context,
        names: &[(u64, &CStr)],
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let is_any_open = !self.unreported().is_empty();
        for &(folder, name) in names.iter().filter(|_| is_any_open) {
            if let Ok(Entry { inode, .. }) = self.inner.lookup(context, folder, name) {
                self.report(context, inode);
                self.inner.forget(context, inode, 1);
            }
        }
        let (ts, outcome) = (now(), change()?);
        let named = |&(folder, name): &(u64, &CStr)| {
            (self.on_host(context, folder), name.to_bytes().to_vec())
        };
        self.tell(ts, Change::Names(names.iter().map(named).collect()));
        Ok(outcome)
    }

    fn emptied(&self, context: Context, inode: u64, flags: u32) {
        self.wrote(inode, 0);
        if !can_write(flags) {
            self.report(context, inode);
        }
    }
}

impl<F: FileSystem<Inode = u64, Handle = u64>> FileSystem for Reporting<F> {
    type Inode = u64;
    type Handle = u64;
    type DirIter = F::DirIter;

    forward! {
        fn lookup(parent: u64, name: &CStr) -> Entry;
        fn opendir(inode: u64, flags: u32) -> (Option<u64>, OpenOptions);
        fn getattr(inode: u64, handle: Option<u64>) -> (Attr, Duration);
        fn readlink(inode: u64) -> Vec<u8>;
        fn read<W: ZeroCopyWriter>(inode: u64, handle: u64, to: W, size: u32, offset: u64, owner: Option<u64>, flags: u32) -> usize;
        fn flush(inode: u64, handle: u64, owner: u64) -> ();
        fn fsync(inode: u64, data_only: bool, handle: u64) -> ();
        fn statfs(inode: u64) -> libc::statvfs64;
        fn readdir(inode: u64, handle: u64, size: u32, offset: u64) -> F::DirIter;
        fn fsyncdir(inode: u64, data_only: bool, handle: u64) -> ();
        fn releasedir(inode: u64, flags: u32, handle: u64) -> ();
        fn access(inode: u64, mask: u32) -> ();
        fn lseek(inode: u64, handle: u64, offset: u64, whence: u32) -> u64;

        fn write<R: ZeroCopyReader>(
            inode: u64, handle: u64, from: R, size: u32, offset: u64, owner: Option<u64>, delayed: bool, kill_priv: bool, flags: u32
        ) -> usize, wrote(inode, offset);
        fn fallocate(inode: u64, handle: u64, mode: u32, offset: u64, length: u64) -> (), wrote(inode, offset);
        fn copyfilerange(
            from: u64, from_handle: u64, from_offset: u64, to: u64, to_handle: u64, to_offset: u64, length: u64, flags: u64
        ) -> usize, wrote(to, to_offset);
    }

    fn symlink(
        &self,
        context: Context,
        target: &CStr,
        parent: u64,
        name: &CStr,
        more: Extensions,
    ) -> Result<Entry> {
        self.changing(context, &[(parent, name)], || {
            self.inner.symlink(context, target, parent, name, more)
        })
    }

    fn mkdir(
        &self,
        context: Context,
        parent: u64,
        name: &CStr,
        mode: u32,
        umask: u32,
        more: Extensions,
    ) -> Result<Entry> {
        self.changing(context, &[(parent, name)], || {
            self.inner.mkdir(context, parent, name, mode, umask, more)
        })
    }

    fn mknod(
        &self,
        context: Context,
        parent: u64,
        name: &CStr,
        mode: u32,
        device: u32,
        umask: u32,
        more: Extensions,
    ) -> Result<Entry> {
        self.changing(context, &[(parent, name)], || {
            self.inner.mknod(context, parent, name, mode, device, umask, more)
        })
    }

    fn unlink(&self, context: Context, parent: u64, name: &CStr) -> Result<()> {
        self.changing(context, &[(parent, name)], || self.inner.unlink(context, parent, name))
    }

    fn rmdir(&self, context: Context, parent: u64, name: &CStr) -> Result<()> {
        self.changing(context, &[(parent, name)], || self.inner.rmdir(context, parent, name))
    }

    fn rename(
        &self,
        context: Context,
        from: u64,
        old: &CStr,
        to: u64,
        new: &CStr,
        flags: u32,
    ) -> Result<()> {
        self.changing(context, &[(to, new), (from, old)], || {
            self.inner.rename(context, from, old, to, new, flags)
        })
    }

    fn link(&self, context: Context, inode: u64, parent: u64, name: &CStr) -> Result<Entry> {
        self.report(context, inode);
        self.changing(context, &[(parent, name)], || self.inner.link(context, inode, parent, name))
    }

    fn create(
        &self,
        context: Context,
        parent: u64,
        name: &CStr,
        mode: u32,
        kill_priv: bool,
        flags: u32,
        umask: u32,
        more: Extensions,
    ) -> Result<(Entry, Option<u64>, OpenOptions)> {
        let made = self.inner.create(context, parent, name, mode, kill_priv, flags, umask, more)?;
        let (folder, name) = (self.on_host(context, parent), name.to_bytes().to_vec());
        self.tell(now(), Change::Created { folder, name, inode: made.0.attr.ino });
        self.emptied(context, made.0.inode, flags);
        Ok(made)
    }

    fn open(
        &self,
        context: Context,
        inode: u64,
        kill_priv: bool,
        flags: u32,
    ) -> Result<(Option<u64>, OpenOptions)> {
        let opened = self.inner.open(context, inode, kill_priv, flags)?;
        if flags as i32 & libc::O_TRUNC != 0 {
            self.emptied(context, inode, flags);
        }
        Ok(opened)
    }

    fn setattr(
        &self,
        context: Context,
        inode: u64,
        attr: SetattrIn,
        handle: Option<u64>,
        valid: SetattrValid,
    ) -> Result<(Attr, Duration)> {
        let (ts, is_open) = (now(), self.unreported().contains_key(&inode));
        let (is_resized, size) = (valid.contains(SetattrValid::SIZE), attr.size);
        let changed = self.inner.setattr(context, inode, attr, handle, valid)?;
        match (is_open || (is_resized && handle.is_some()), is_resized) {
            (true, _) => self.wrote(inode, if is_resized { size } else { u64::MAX }),
            (false, true) => self.tell(ts, Change::Written { inode: changed.0.ino, from: size }),
            (false, false) => self.tell(ts, Change::Attributes { inode: changed.0.ino }),
        }
        Ok(changed)
    }

    fn release(
        &self,
        context: Context,
        inode: u64,
        flags: u32,
        handle: u64,
        flush: bool,
        unlock: bool,
        owner: Option<u64>,
    ) -> Result<()> {
        if can_write(flags) {
            self.report(context, inode);
        }
        self.inner.release(context, inode, flags, handle, flush, unlock, owner)
    }

    fn init(&self, capable: FsOptions) -> Result<FsOptions> {
        self.inner.init(capable)
    }

    fn destroy(&self) {
        self.inner.destroy();
    }

    fn forget(&self, context: Context, inode: u64, count: u64) {
        self.inner.forget(context, inode, count);
    }
}
