//! Follows a guest's workspace by what its file server says. That is exact, since the server waits for each look.

use std::io::Write;
use std::os::unix::net::UnixStream;

use porthole_abi::wire::FrameReader;
use porthole_guest::file_server::{Change, Notice};
use porthole_schema::now_ns;

use crate::Tracker;
use crate::beneath::{is_name, join};
use crate::reading::Trust;
use crate::tracker::Tell;

/// Returns once the socket is shut. The server parses a guest's bytes, so it only says where to look.
pub fn hear(tracker: &mut Tracker, mut socket: &UnixStream, tell: Tell) {
    let (mut notices, started_at) = (FrameReader::new(socket), now_ns());
    while let Ok(Notice { ts, change }) = notices.receive() {
        let ts = ts.min(now_ns()).max(started_at);
        let paths = |tracker: &Tracker, folder, name: &[u8]| {
            let folders = tracker.paths_of(folder).into_iter().filter(|_| is_name(name));
            Vec::from_iter(folders.map(|folder| join(&folder, name)))
        };
        match change {
            Change::Created { folder, name, inode } => {
                paths(tracker, folder, &name).into_iter().for_each(|it| tracker.expect(inode, it));
                continue;
            }
            Change::Names(names) => {
                let named = names.iter().flat_map(|(folder, name)| paths(tracker, *folder, name));
                Vec::from_iter(named)
                    .into_iter()
                    .for_each(|it| tracker.look(it, ts, Trust::Renamed, tell));
            }
            Change::Attributes { inode } => tracker.look_at_inode(inode, ts, Trust::Renamed, tell),
            Change::Written { inode, from } => {
                tracker.look_at_inode(inode, ts, Trust::Before(from), tell)
            }
        }
        if socket.write_all(&[0]).is_err() {
            break;
        }
    }
    let _ = socket.shutdown(std::net::Shutdown::Both);
}
