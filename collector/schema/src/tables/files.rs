use crate::column::{Flag, Int, Maybe, Text, Time, Unsigned};
use crate::table::table;

table! {
    /// An operation on a file or folder, failed ones too.
    files: FileOperation {
        /// `open`, `mkdir`, `mknod`, `symlink`, `link`, `rename`, `unlink`, `rmdir`, `truncate`, `fallocate`, `chmod`, `chown`, `utime`, `setxattr`, `removexattr`, `setattr`, `chdir`, `chroot`, `mount` or `umount`; `unknown` where an imported log does not say.
        op: Text,
        /// The file, resolved, from the root of the process's mount namespace. For `symlink`, the link.
        path: Maybe<Text>,
        /// `rename` and `link`: the new name, resolved.
        new_path: Maybe<Text>,
        /// The path that the caller gave. NULL when it gave a descriptor, or nothing readable.
        requested_path: Maybe<Text>,
        /// How `path` is known: `kernel` (from the file itself), `lookup` (links followed just afterwards), `joined` (put after its folder's path; links not followed), `log` (as an imported log has it) or `unreadable`.
        path_source: Text,
        /// `open`: `r`, `w` or `rw`. NULL for `O_PATH`, which gives no access.
        access: Maybe<Text>,
        /// The file's inode, as `stat` gives it, when `path_source` is `kernel`.
        inode: Maybe<Unsigned>,
        /// 0 on success. NULL for an io_uring request whose result no probe saw.
        errno: Maybe<Int>,
        /// `open`: whether this made the file.
        created: Flag,
        /// The call's flags.
        flags: Maybe<Int>,
        /// The mode that was asked for.
        mode: Maybe<Int>,
        /// `symlink`: what it points to. `chown`: `UID:GID`. `truncate`: the length. `setxattr`, `removexattr`: the name. `mount`: the source. Otherwise `denied by the policy`, if it was.
        detail: Maybe<Text>,
        /// The system call, or `io_uring`.
        syscall: Text,
        /// Whether a path is cut. A path that lost its start begins with `…/`.
        truncated: Flag,
        /// The process that forked this one.
        parent_id: Maybe<Text>,
        /// That process's program, when it forked.
        parent_exe: Maybe<Text>,
        /// The tool call that caused it.
        call_id: Maybe<Text>,
        /// How that is known: `command`, `argument`, `server`, `parent` or `only_call`.
        call_link: Maybe<Text>,
        /// All that the call claimed to do, if it said: `read` files, `edit` them, or `fetch` and change nothing.
        call_claim: Maybe<Text>,
    }
}

table! {
    /// What a path in the workspace was from then on, as the host read it. Its `ts` is that of the last write.
    versions: Version {
        /// `file`, `folder`, `link`, `fifo`, `socket` or `removed`; `start` or `end` for the whole workspace.
        kind: Text,
        /// The path. A folder that is `removed` takes all in it along.
        path: Text,
        /// The blob of a file's masked bytes, or of the list of every path. Up to 128 KiB, it is their BLAKE3.
        digest: Maybe<Text>,
        /// A file's length, before masking.
        size: Maybe<Unsigned>,
        /// The permissions.
        mode: Maybe<Int>,
        /// A file's time of modification.
        modified_at: Maybe<Time>,
        /// A file's inode on the host, which its hard links share.
        inode: Maybe<Unsigned>,
        /// What a link points to.
        target: Maybe<Text>,
        /// Whether a secret is masked in its bytes, its name or its target.
        masked: Flag,
        /// Why a file has no `digest`.
        left_out: Maybe<Text>,
        /// `start`, `end`: a digest of the folder's place and of what was masked. A session with the same one reads only what has changed.
        basis: Maybe<Text>,
    }
}
