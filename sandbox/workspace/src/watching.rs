//! Follows a local workspace with inotify. Nothing waits for the look, so a version can be gone before it is read.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, poll};
use porthole_schema::now_ns;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::beneath::join;
use crate::reading::Trust;
use crate::tracker::Tell;
use crate::{Report, Tracker};

const EVENTS_AT_ONCE: usize = 4096;
const ROUNDS_AFTER_END: usize = 16;
const MISSED: &str = "a version was replaced or removed before it could be read";

pub struct Watch {
    inotify: OwnedFd,
    folders: HashMap<i32, Vec<u8>>,
    rounds_after_end: usize,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, folders: HashMap::new(), rounds_after_end: 0 })
    }

    /// A folder that is watched already only gets its new path.
    pub(crate) fn add(&mut self, place: &str, path: &[u8]) -> io::Result<()> {
        // A write between two closes keeps the kernel from merging them.
        let wanted = WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::ATTRIB
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE;
        self.folders.insert(inotify::add_watch(&self.inotify, place, wanted)?, path.to_vec());
        Ok(())
    }

    /// `None` if nothing will come any more.
    fn next(&mut self, end: &UnixStream) -> Option<Vec<(ReadFlags, Vec<u8>)>> {
        let mut waiting =
            [self.inotify.as_fd(), end.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        let _ = poll(&mut waiting, None::<u8>);
        let (has_ended, mut events) = (waiting[1].any() == Some(true), Vec::new());
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while (events.len() < EVENTS_AT_ONCE || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            match (self.folders.get(&event.wd()), event.file_name()) {
                (Some(folder), Some(name)) => {
                    events.push((event.events(), join(folder, name.to_bytes())))
                }
                _ if event.events().contains(ReadFlags::IGNORED) => {
                    drop(self.folders.remove(&event.wd()))
                }
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    events.push((event.events(), Vec::new()))
                }
                _ => {}
            }
        }
        // Another program can go on writing here for ever.
        self.rounds_after_end += usize::from(has_ended);
        (!has_ended || (!events.is_empty() && self.rounds_after_end < ROUNDS_AFTER_END))
            .then_some(events)
    }

    /// Returns once `end` is shut, and all that came before has been looked at.
    pub fn follow(tracker: &mut Tracker, end: &UnixStream, tell: Tell) {
        // Paths that are being written, and those whose last version was read when it was closed.
        let (mut open, mut last_read) = (HashSet::new(), HashMap::new());
        while let Some(events) = tracker.watch.as_mut().and_then(|watch| watch.next(end)) {
            let is_write = |(what, _): &&(ReadFlags, _)| what.contains(ReadFlags::MODIFY);
            let last_write: HashMap<_, _> = (0..)
                .zip(&events)
                .filter(|it| is_write(&it.1))
                .map(|(at, it)| (&it.1, at))
                .collect();
            for (at, (what, path)) in (0..).zip(&events) {
                let missed = |tell: Tell, why: &str| {
                    tell(Report::Gap { kind: "unwatched", path: path.clone(), why: why.into() })
                };
                if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                    missed(
                        tell,
                        "it changed faster than it could be followed, and versions were missed",
                    );
                    tracker.look_at_all(tell);
                } else if what.contains(ReadFlags::MODIFY) {
                    open.insert(path.clone());
                } else if what.contains(ReadFlags::CLOSE_WRITE) {
                    let was_written = open.remove(path);
                    if was_written && last_write.get(path) > Some(&at) {
                        missed(tell, MISSED);
                        continue;
                    }
                    tracker.look(
                        path.clone(),
                        now_ns(),
                        if was_written { Trust::Before(0) } else { Trust::Times },
                        tell,
                    );
                    let read = tracker.stamp_of(path);
                    // The same again means that the last look came too late for the version before.
                    if was_written
                        && (read.is_none() || last_read.insert(path.clone(), read) == Some(read))
                    {
                        missed(tell, MISSED);
                    }
                    tracker
                        .inode_of(path)
                        .into_iter()
                        .for_each(|it| tracker.look_at_inode(it, now_ns(), Trust::Times, tell));
                } else if what.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
                    open.remove(path);
                    last_read.remove(path);
                    tracker.look(path.clone(), now_ns(), Trust::Times, tell);
                } else if !open.contains(path) && last_write.get(path) < Some(&at) {
                    tracker.look(path.clone(), now_ns(), Trust::Times, tell);
                    if what.contains(ReadFlags::CREATE | ReadFlags::ISDIR)
                        && tracker.inode_of(path).is_none()
                    {
                        missed(tell, "it was gone before what it held could be read");
                    }
                }
            }
        }
    }
}
