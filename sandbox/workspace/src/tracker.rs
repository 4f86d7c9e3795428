//! Knows what each path was when it was last looked at, and reads those that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use porthole_policy::Workspace;
use porthole_schema::{now_ns, text};
use porthole_store::{Entry, EntryKind, Tree};
use rustix::fs::{Dir, OFlags};

use crate::beneath::{Beneath, join};
use crate::reading::{Content, Trust, by_descriptor};
use crate::watching::Watch;

const PATHS_LIMIT: usize = 4_000_000;
/// A file can change again within one tick of its file system's clock, and keep its times.
const CLOCK_TICK_NS: i64 = 20_000_000;
const SECOND_NS: i64 = 1_000_000_000;

/// What is kept.
pub struct Scope {
    pub settings: Workspace,
    pub keeps_bytes: bool,
    /// Porthole's own folders, which a local workspace may hold.
    pub own: Vec<PathBuf>,
}

pub enum Report {
    Is { ts: i64, path: Vec<u8>, entry: Entry, content: Content },
    Removed { ts: i64, path: Vec<u8> },
    Gap { kind: &'static str, path: Vec<u8>, why: String },
}

impl Report {
    pub fn path(&self) -> &[u8] {
        let (Self::Is { path, .. } | Self::Removed { path, .. } | Self::Gap { path, .. }) = self;
        path
    }
}

pub(crate) struct Seen {
    pub entry: Entry,
    changed_at: i64,
    ts: i64,
}

pub struct Tracker {
    root: Beneath,
    pub(crate) scope: Scope,
    /// The device and inode of each of the scope's own folders.
    own: Vec<(u64, u64)>,
    pub(crate) seen: BTreeMap<Vec<u8>, Seen>,
    /// Also of files that are new, and not yet closed.
    pub(crate) names: BTreeSet<(u64, Vec<u8>)>,
    /// An earlier session's files, during the first look.
    pub(crate) earlier: Tree,
    pub(crate) watch: Option<Watch>,
}

pub(crate) type Tell<'a> = &'a mut dyn FnMut(Report);

impl Tracker {
    pub fn new(folder: &Path, scope: Scope, watch: Option<Watch>) -> io::Result<Self> {
        let own = scope.own.iter().filter_map(|it| it.metadata().ok());
        let (own, (seen, mut names, earlier)) =
            (own.map(|it| (it.dev(), it.ino())).collect(), <(_, BTreeSet<_>, _)>::default());
        names.insert((folder.metadata()?.ino(), Vec::new()));
        Ok(Self { root: Beneath::new(folder)?, scope, own, seen, names, earlier, watch })
    }

    /// Reports every path. A file that `earlier` has, with the same times, is not read again.
    pub fn start(&mut self, earlier: Tree, is_cancelled: impl Fn() -> bool, tell: Tell) {
        self.earlier = earlier;
        self.walk(Vec::new(), now_ns(), Trust::Times, &is_cancelled, tell);
        self.earlier = Tree::default();
    }

    /// Reports whatever has changed unnoticed.
    pub fn look_at_all(&mut self, tell: Tell) {
        self.walk(Vec::new(), now_ns(), Trust::Times, &|| false, tell);
    }

    /// With all that is in it, if it is a folder that was not there before.
    pub(crate) fn look(&mut self, path: Vec<u8>, ts: i64, trust: Trust, tell: Tell) {
        let before = self.seen.get(&path).map(|it| (it.entry.kind, it.entry.inode));
        if self.look_at_one(&path, ts, trust, tell)
            && before != Some((EntryKind::Folder, self.seen[&path].entry.inode))
        {
            self.walk(path, ts, Trust::Renamed, &|| false, tell);
        }
    }

    pub(crate) fn paths_of(&self, inode: u64) -> Vec<Vec<u8>> {
        let from = self.names.range((inode, Vec::new())..);
        from.take_while(|it| it.0 == inode).map(|it| it.1.clone()).collect()
    }

    pub(crate) fn inode_of(&self, path: &[u8]) -> Option<u64> {
        Some(self.seen.get(path)?.entry.inode)
    }

    /// It differs from one version of a file to the next.
    pub(crate) fn stamp_of(&self, path: &[u8]) -> Option<(u64, u64, i64)> {
        self.seen.get(path).map(|it| (it.entry.inode, it.entry.size, it.changed_at))
    }

    pub(crate) fn expect(&mut self, inode: u64, path: Vec<u8>) {
        if self.names.len() < 2 * PATHS_LIMIT {
            self.names.insert((inode, path));
        }
    }

    /// Looks at each of an inode's names. One that was only expected is then known, or else forgotten.
    pub(crate) fn look_at_inode(&mut self, inode: u64, ts: i64, trust: Trust, tell: Tell) {
        for path in self.paths_of(inode).into_iter().filter(|path| !path.is_empty()) {
            self.look(path.clone(), ts, trust, tell);
            if self.inode_of(&path) != Some(inode) {
                self.names.remove(&(inode, path));
            }
        }
    }

    fn walk(
        &mut self,
        top: Vec<u8>,
        ts: i64,
        trust: Trust,
        is_cancelled: &dyn Fn() -> bool,
        tell: Tell,
    ) {
        let mut folders = vec![top];
        while let Some(folder) = folders.pop() {
            let mut paths = match self.list(&folder, tell) {
                Ok(paths) => paths,
                Err(why) => {
                    tell(Report::Gap {
                        kind: "cut",
                        path: folder,
                        why: format!("what is in it could not be listed: {why}"),
                    });
                    continue;
                }
            };
            paths.extend(self.children(&folder));
            for path in paths {
                if is_cancelled() {
                    return;
                }
                if self.look_at_one(&path, ts, trust, tell) {
                    folders.push(path);
                }
            }
        }
    }

    fn list(&mut self, folder: &[u8], tell: Tell) -> io::Result<BTreeSet<Vec<u8>>> {
        let opened = self.root.open(folder, OFlags::DIRECTORY)?;
        if let Some(Err(why)) =
            self.watch.as_mut().map(|it| it.add(&by_descriptor(&opened), folder))
        {
            tell(Report::Gap {
                kind: "unwatched",
                path: folder.to_vec(),
                why: format!("it cannot be watched, so it is read only at the end: {why}"),
            });
        }
        let mut paths = BTreeSet::new();
        for entry in Dir::new(opened)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => drop(paths.insert(join(folder, name))),
            }
        }
        Ok(paths)
    }

    /// It steps over what lies deeper.
    fn children(&self, folder: &[u8]) -> Vec<Vec<u8>> {
        let (prefix, mut children) = (join(folder, b""), Vec::new());
        let mut from = prefix.clone();
        while let Some((path, _)) = self.seen.range(from..).next()
            && let Some(rest) = path.strip_prefix(&prefix[..])
        {
            from = match rest.iter().position(|&byte| byte == b'/') {
                Some(slash) => [&path[..prefix.len() + slash], b"0"].concat(),
                None => {
                    children.push(path.clone());
                    [path, &b"\0"[..]].concat()
                }
            };
        }
        children
    }

    /// Gives whether it is a folder.
    fn look_at_one(&mut self, path: &[u8], ts: i64, trust: Trust, tell: Tell) -> bool {
        let mut gap = |kind, why: String| tell(Report::Gap { kind, path: path.to_vec(), why });
        let found = self.root.open(path, OFlags::PATH).map(File::from);
        let found = match found.and_then(|file| Ok((file.metadata()?, file))) {
            Err(why)
                if matches!(why.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                    || why.raw_os_error() == Some(nix::libc::ELOOP) =>
            {
                None
            }
            Err(why) => {
                gap("cut", format!("it could not be looked at: {why}"));
                return false;
            }
            Ok((about, file)) => match self.entry(path, &about, &file) {
                Ok(entry) => Some((entry, about, file)),
                Err(why) => {
                    gap("unwatched", why);
                    None
                }
            },
        };
        let (old, new) = (self.seen.get(path), found.as_ref().map(|it| &it.0));
        let is_replaced = |old: &Seen| {
            new.is_none_or(|new| {
                new.kind != old.entry.kind
                    || (new.kind == EntryKind::Folder && new.inode != old.entry.inode)
            })
        };
        if old.is_some_and(is_replaced) {
            self.forget(path);
            tell(Report::Removed { ts, path: path.to_vec() });
        }
        let Some((mut entry, about, file)) = found else { return false };
        let (is_file, is_folder) = (entry.kind == EntryKind::File, entry.kind == EntryKind::Folder);
        let changed_at = if is_file { nanoseconds(about.ctime(), about.ctime_nsec()) } else { 0 };
        let old = self.seen.get(path);
        if !matches!(trust, Trust::Before(_))
            && old.is_some_and(|old| old.entry == entry && old.changed_at == changed_at)
        {
            return is_folder;
        }
        // A write is dated back to when it was made, but not to before the path's last row.
        let ts = old.map_or(ts, |old| old.ts.max(ts));
        let seen = Seen { entry: entry.clone(), changed_at, ts };
        let tick = if about.ctime_nsec() == 0 { 2 * SECOND_NS } else { CLOCK_TICK_NS };
        entry.changed_at = if now_ns().saturating_sub(changed_at) > tick { changed_at } else { 0 };
        let content = if is_file {
            self.content(path, &mut entry, &file.into(), trust)
        } else {
            Content::Known
        };
        self.names.insert((entry.inode, path.to_vec()));
        if let Some(old) =
            self.seen.insert(path.to_vec(), seen).filter(|old| old.entry.inode != entry.inode)
        {
            self.names.remove(&(old.entry.inode, path.to_vec()));
        }
        tell(Report::Is { ts, path: path.to_vec(), entry, content });
        is_folder
    }

    /// Or why it is not kept.
    fn entry(&self, path: &[u8], about: &Metadata, file: &File) -> Result<Entry, String> {
        let name = Path::new(OsStr::from_bytes(path));
        if let Some(ignore) =
            self.scope.settings.ignore.iter().find(|it| it.covers(name, about.is_dir()))
        {
            return Err(format!("it is ignored, as `{}`", ignore.as_str()));
        }
        if self.own.contains(&(about.dev(), about.ino())) {
            return Err("it is Porthole's own".into());
        }
        if self.seen.len() >= PATHS_LIMIT && !self.seen.contains_key(path) {
            return Err(format!("the workspace has more than {PATHS_LIMIT} paths"));
        }
        let entry = Entry { mode: about.mode() & 0o7777, inode: about.ino(), ..Entry::default() };
        Ok(match about.file_type() {
            it if it.is_file() => Entry {
                size: about.len(),
                modified_at: nanoseconds(about.mtime(), about.mtime_nsec()),
                ..entry
            },
            it if it.is_dir() => Entry { kind: EntryKind::Folder, ..entry },
            it if it.is_fifo() => Entry { kind: EntryKind::Fifo, ..entry },
            it if it.is_socket() => Entry { kind: EntryKind::Socket, ..entry },
            it if it.is_symlink() => {
                let target =
                    rustix::fs::readlinkat(file, "", Vec::new()).map_err(|why| why.to_string())?;
                Entry {
                    kind: EntryKind::Link,
                    target: Some(text::from_bytes(target.as_bytes()).into()),
                    ..entry
                }
            }
            _ => return Err("it is a device".into()),
        })
    }

    fn forget(&mut self, path: &[u8]) {
        let within = [path, b"/"].concat()..[path, b"0"].concat();
        let own = self.seen.remove_entry(path);
        for (path, seen) in self.seen.extract_if(within, |_, _| true).chain(own) {
            self.names.remove(&(seen.entry.inode, path));
        }
    }
}

fn nanoseconds(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(SECOND_NS).saturating_add(rest)
}
