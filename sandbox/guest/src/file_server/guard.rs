//! Keeps a guest inside its share.
//!
//! virtiofsd counts on a mount namespace for that, which an ordinary user may not have, and takes
//! any name that the guest's kernel sends. Here a name must be a single step down. A guest also
//! cannot leave a setuid program or a device on the host.

use std::ffi::{CStr, CString};
use std::io::{Error, Result};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use virtiofsd::filesystem::{
    Context, Entry, Extensions, FileSystem, FsOptions, OpenOptions, SerializableFileSystem,
    SetattrValid, ZeroCopyReader, ZeroCopyWriter,
};
use virtiofsd::fuse::{Attr, ROOT_ID, SetattrIn};

use super::versions::Versions;

const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;

pub struct Guard<F> {
    pub inner: F,
    /// When one file is shared, its name. Nothing else in its folder can be seen or changed.
    pub only: Option<CString>,
    pub versions: Versions,
    /// How many more bytes can be written.
    pub room: AtomicU64,
}

impl<F> Guard<F> {
    fn may_find(&self, name: &CStr) -> Result<()> {
        if matches!(name.to_bytes(), b"" | b"." | b"..") || name.to_bytes().contains(&b'/') {
            return Err(Error::from_raw_os_error(libc::EINVAL));
        }
        match &self.only {
            Some(only) if only.as_c_str() != name => Err(Error::from_raw_os_error(libc::ENOENT)),
            _ => Ok(()),
        }
    }

    fn may_change(&self, name: &CStr) -> Result<()> {
        self.may_touch(ROOT_ID).and_then(|()| self.may_find(name))
    }

    fn may_write(&self, bytes: impl Into<u64> + Copy) -> Result<()> {
        let taken = self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes.into()));
        taken.map(drop).map_err(|_| Error::from_raw_os_error(libc::EDQUOT))
    }

    fn may_touch(&self, inode: u64) -> Result<()> {
        if self.only.is_some() && inode == ROOT_ID {
            Err(Error::from_raw_os_error(libc::EACCES))
        } else {
            Ok(())
        }
    }
}

impl<F: FileSystem<Inode = u64, Handle = u64>> FileSystem for Guard<F> {
    type Inode = u64;
    type Handle = u64;
    type DirIter = F::DirIter;

    forward! {
        fn lookup(parent: u64, name: &CStr) -> Entry [may_find(name)];
        fn symlink(target: &CStr, parent: u64, name: &CStr, more: Extensions) -> Entry [may_change(name)];
        fn mkdir(parent: u64, name: &CStr, mode: u32, umask: u32, more: Extensions) -> Entry [may_change(name)];
        fn unlink(parent: u64, name: &CStr) -> () [may_change(name)];
        fn rmdir(parent: u64, name: &CStr) -> () [may_change(name)];
        fn rename(from: u64, old: &CStr, to: u64, new: &CStr, flags: u32) -> () [may_change(old), may_change(new)];
        fn link(inode: u64, parent: u64, name: &CStr) -> Entry [may_change(name)];
        fn opendir(inode: u64, flags: u32) -> (Option<u64>, OpenOptions) [may_touch(inode)];

        fn getattr(inode: u64, handle: Option<u64>) -> (Attr, Duration);
        fn readlink(inode: u64) -> Vec<u8>;
        fn read<W: ZeroCopyWriter>(inode: u64, handle: u64, to: W, size: u32, offset: u64, owner: Option<u64>, flags: u32) -> usize;
        fn write<R: ZeroCopyReader>(
            inode: u64, handle: u64, from: R, size: u32, offset: u64, owner: Option<u64>, delayed: bool, kill_priv: bool, flags: u32
        ) -> usize [may_write(size)];
        fn flush(inode: u64, handle: u64, owner: u64) -> ();
        fn fsync(inode: u64, data_only: bool, handle: u64) -> ();
        fn fallocate(inode: u64, handle: u64, mode: u32, offset: u64, length: u64) -> () [may_write(length)];
        fn release(inode: u64, flags: u32, handle: u64, flush: bool, unlock: bool, owner: Option<u64>) -> ();
        fn statfs(inode: u64) -> libc::statvfs64;
        fn readdir(inode: u64, handle: u64, size: u32, offset: u64) -> F::DirIter;
        fn fsyncdir(inode: u64, data_only: bool, handle: u64) -> ();
        fn releasedir(inode: u64, flags: u32, handle: u64) -> ();
        fn access(inode: u64, mask: u32) -> ();
        fn lseek(inode: u64, handle: u64, offset: u64, whence: u32) -> u64;
    }

    fn copyfilerange(
        &self,
        context: Context,
        from: u64,
        from_handle: u64,
        from_offset: u64,
        to: u64,
        to_handle: u64,
        to_offset: u64,
        length: u64,
        flags: u64,
    ) -> Result<usize> {
        // Callers ask for far more than there is.
        let length = length.min(self.room.load(Relaxed).saturating_add(1));
        let copied = self.inner.copyfilerange(
            context,
            from,
            from_handle,
            from_offset,
            to,
            to_handle,
            to_offset,
            length,
            flags,
        )?;
        self.may_write(copied as u64).inspect_err(|_| self.room.store(0, Relaxed)).map(|()| copied)
    }

    fn open(
        &self,
        context: Context,
        inode: u64,
        kill_priv: bool,
        flags: u32,
    ) -> Result<(Option<u64>, OpenOptions)> {
        self.may_touch(inode)?;
        let (handle, mut options) = self.inner.open(context, inode, kill_priv, flags)?;
        if self
            .inner
            .getattr(context, inode, handle)
            .is_ok_and(|(now, _)| self.versions.is_unchanged(inode, &now))
        {
            options |= OpenOptions::KEEP_CACHE;
        }
        Ok((handle, options))
    }

    fn init(&self, capable: FsOptions) -> Result<FsOptions> {
        // Extra groups would take a privilege, and every write is the caller's anyway.
        self.inner.init(capable - FsOptions::CREATE_SUPP_GROUP)
    }

    fn destroy(&self) {
        self.inner.destroy();
    }

    fn forget(&self, context: Context, inode: u64, count: u64) {
        self.inner.forget(context, inode, count);
    }

    fn setattr(
        &self,
        context: Context,
        inode: u64,
        mut attr: SetattrIn,
        handle: Option<u64>,
        valid: SetattrValid,
    ) -> Result<(Attr, Duration)> {
        self.may_touch(inode)?;
        // Through a handle, the change could land on another file than `inode`.
        if attr.mode & SET_ID != 0
            && (handle.is_some()
                || self.inner.getattr(context, inode, None)?.0.mode & libc::S_IFMT != libc::S_IFDIR)
        {
            attr.mode &= !SET_ID;
        }
        self.inner.setattr(context, inode, attr, handle, valid)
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
        self.may_change(name)?;
        if matches!(mode & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK) {
            return Err(Error::from_raw_os_error(libc::EPERM));
        }
        self.inner.mknod(context, parent, name, mode & !SET_ID, device, umask, more)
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
        self.may_change(name)?;
        self.inner.create(context, parent, name, mode & !SET_ID, kill_priv, flags, umask, more)
    }
}

impl<F> SerializableFileSystem for Guard<F> {}

#[cfg(test)]
mod tests {
    use virtiofsd::passthrough::{Config, PassthroughFs};

    use super::*;

    #[test]
    fn a_name_that_leaves_the_share_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let share = folder.path().join("share");
        std::fs::create_dir(&share).unwrap();
        for file in ["outside", "share/one", "share/other"] {
            std::fs::write(folder.path().join(file), "").unwrap();
        }
        let guard = |only: Option<&CStr>| {
            let config =
                Config { root_dir: share.to_str().unwrap().to_owned(), ..Config::default() };
            let guard = Guard {
                versions: Versions::default(),
                room: 0.into(),
                inner: PassthroughFs::new(config).unwrap(),
                only: only.map(CStr::to_owned),
            };
            guard.init(FsOptions::empty()).unwrap();
            guard
        };
        let context = Context { uid: 0.into(), gid: 0.into(), pid: 1 };

        let whole = guard(None);
        assert!(whole.lookup(context, ROOT_ID, c"other").is_ok());
        for name in [c"..", c"../outside", c"/etc"] {
            assert!(whole.lookup(context, ROOT_ID, name).is_err(), "{name:?}");
            assert!(whole.rename(context, ROOT_ID, c"one", ROOT_ID, name, 0).is_err(), "{name:?}");
        }
        let single = guard(Some(c"one"));
        assert!(single.lookup(context, ROOT_ID, c"one").is_ok());
        assert!(single.lookup(context, ROOT_ID, c"other").is_err());
        assert!(single.opendir(context, ROOT_ID, 0).is_err());
        assert!(single.unlink(context, ROOT_ID, c"one").is_err());
    }
}
