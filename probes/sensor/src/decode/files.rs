//! File operations, whether a syscall or io_uring did them.

use porthole_abi::kernel::{Call, Resolved, tag};
use porthole_abi::wire::{Bytes, File, What};
use porthole_abi::{FileOp, kernel::Header};

use super::paths::{Linkless, Located};
use super::record::{Fields, Value};
use super::{Batch, errno_of};
use crate::load::calls::{FileCall, Role, hooked_as};

const FMODE_READ: u32 = 1;
const FMODE_WRITE: u32 = 2;
const FMODE_CREATED: u32 = 1 << 20;

/// What a hook saw, kept until its thread's call returns.
pub struct Hint {
    pub resolved: Resolved,
    pub drops: u32,
    pub fields: Vec<u8>,
}

/// A file that an operation opened, or gave a new name.
pub struct Touched {
    pub path: Vec<u8>,
    pub inode: Option<u64>,
    /// If it was opened for reading and is a regular file, its bucket in `WRITES` then.
    pub read_version: Option<u32>,
    pub is_written: bool,
}

pub struct Operation<'a> {
    pub op: FileOp,
    pub slot: Option<u32>,
    pub errno: Option<u32>,
    pub flags: Option<u32>,
    pub mode: Option<u32>,
    pub detail: Option<&'a [u8]>,
    /// What the caller asked for.
    pub asked: Fields<'a>,
    /// What the kernel had when it finished.
    pub found: Fields<'a>,
    /// As in [`Call`].
    pub outcome: u64,
    /// Whether it is a call such as `lchown`, which never follows a link at the end.
    pub on_link_itself: bool,
}

pub fn syscall(
    header: &Header,
    call: &Call,
    fields: Fields,
    hint: Option<Hint>,
    linkless: &mut Linkless,
    batch: &mut Batch,
) -> Option<Touched> {
    let known = FileCall::of(call.slot)?;
    let arg = |role| known.index(role).map(|index| call.args[index]);
    let id = |id: u64| if id as u32 == u32::MAX { -1 } else { i64::from(id as u32) };
    let numbers = match (arg(Role::Uid), arg(Role::Gid), arg(Role::Length)) {
        (Some(uid), Some(gid), _) => Some(format!("{}:{}", id(uid), id(gid))),
        (_, _, Some(low)) => {
            Some(((low | arg(Role::LengthHigh).unwrap_or(0) << 32) as i64).to_string())
        }
        _ => None,
    };
    let operation = Operation {
        op: known.op,
        slot: Some(call.slot),
        errno: Some(errno_of(call.result)),
        flags: match known.name {
            "creat" => Some((libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u32),
            _ => arg(Role::Flags).map(|flags| flags as u32),
        },
        mode: arg(Role::Mode).map(|mode| mode as u16 as u32),
        detail: numbers.as_deref().map(str::as_bytes).or(fields.text(tag::TEXT)),
        asked: fields,
        found: fields,
        outcome: call.outcome,
        on_link_itself: known.name.starts_with('l'),
    };
    operation.report(header, hint, linkless, batch)
}

impl Operation<'_> {
    fn has(&self, flag: i32) -> bool {
        self.flags.unwrap_or(0) & flag as u32 == flag as u32
    }

    fn follows_last_link(&self) -> bool {
        use FileOp::*;
        match self.op {
            Open => !self.has(libc::O_NOFOLLOW) && !self.has(libc::O_CREAT | libc::O_EXCL),
            Mkdir | Mknod | Symlink | Rename | Unlink | Rmdir => false,
            Link => self.has(libc::AT_SYMLINK_FOLLOW),
            Umount => !self.has(libc::UMOUNT_NOFOLLOW),
            Mount => true,
            _ => !self.on_link_itself && !self.has(libc::AT_SYMLINK_NOFOLLOW),
        }
    }

    pub fn report(
        &self,
        header: &Header,
        hint: Option<Hint>,
        linkless: &mut Linkless,
        batch: &mut Batch,
    ) -> Option<Touched> {
        use FileOp::{Link, Mount, Rename, Symlink, Umount};
        if matches!(self.op, Symlink | Link | Rename | Mount | Umount) {
            linkless.forget();
        }
        let (is_open, succeeded) = (self.op == FileOp::Open, self.errno == Some(0));
        // After a drop, the hint may belong to a call whose own record was lost.
        let hint = hint.filter(|hint| {
            hint.resolved.op == hooked_as(self.op) as u32
                && hint.drops == header.drops
                && (succeeded || !is_open)
        });
        let hooked = hint.as_ref().map_or_else(Fields::default, |hint| Fields::parse(&hint.fields));
        let (name, second_name) = (self.asked.get(tag::NAME), self.asked.get(tag::SECOND_NAME));

        // The folder as it was before the call, where that is known.
        let base = |tag, name: Option<Value>| {
            let is_relative = name.is_some_and(|name| !name.bytes.starts_with(b"/"));
            hooked.get(tag).filter(|_| is_relative).or(self.asked.get(tag))
        };
        let target = hooked.get(tag::TARGET).or(self.found.get(tag::TARGET));
        let mut file = match target {
            Some(target) => Located::walked(target),
            // A handle names no path, and its descriptor is only some folder on the same mount.
            None if is_open && name.is_none() => Located::UNREADABLE,
            None => Located::named(
                name,
                base(tag::BASE, name),
                self.errno,
                self.follows_last_link(),
                linkless,
            ),
        };
        if succeeded
            && hint.is_some()
            && matches!(self.op, FileOp::Mkdir | FileOp::Mknod | FileOp::Symlink)
        {
            file.inode = Some(self.outcome).filter(|&inode| inode != 0);
        }
        let second = match hooked.get(tag::SECOND_TARGET) {
            Some(target) => Located::walked(target),
            None if second_name.is_none() => Located::UNREADABLE,
            None => Located::named(
                second_name,
                base(tag::SECOND_BASE, second_name),
                self.errno,
                false,
                linkless,
            ),
        };

        let file_mode = match &hint {
            _ if !is_open => 0,
            Some(hint) => hint.resolved.file_mode,
            None if target.is_some() => self.outcome as u32,
            None if self.has(libc::O_PATH) => 0,
            // The kernel derives its two bits from the access mode in the same way.
            None => self.flags.unwrap_or(0).wrapping_add(1) & (FMODE_READ | FMODE_WRITE),
        };
        let takes_mode = !is_open || self.has(libc::O_CREAT) || self.has(libc::O_TMPFILE);
        let event = File {
            op: match self.op {
                FileOp::Unlink if self.has(libc::AT_REMOVEDIR) => FileOp::Rmdir,
                op => op,
            },
            slot: self.slot,
            path: file.bytes(),
            source: file.source,
            new_path: second.bytes(),
            requested: self.asked.text(tag::NAME).map(Bytes),
            inode: file.inode,
            errno: self.errno,
            reads: file_mode & FMODE_READ != 0,
            writes: file_mode & FMODE_WRITE != 0,
            created: file_mode & FMODE_CREATED != 0
                || (is_open && succeeded && self.has(libc::O_TMPFILE)),
            flags: self.flags,
            mode: self.mode.filter(|_| takes_mode),
            detail: self.detail.map(Bytes),
            cut: file.cut || second.cut || name.is_some_and(|name| name.is_cut()),
        };
        let is_regular =
            target.is_some_and(|it| u32::from(it.head.mode) & libc::S_IFMT == libc::S_IFREG);
        let (is_read, is_written) =
            (event.reads && is_regular && !event.created, event.writes || !is_open);
        batch.push(header, What::File(event));
        let path = match self.op {
            FileOp::Open if succeeded && !file.cut => file.path?,
            Link | Rename if succeeded => second.path?,
            _ => return None,
        };
        let read_version = is_read.then_some((self.outcome >> 32) as u32);
        Some(Touched { path, inode: file.inode, read_version, is_written })
    }
}
