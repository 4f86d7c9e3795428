//! A folder in which each socket is a guest's, for as long as it is there.

use std::collections::{BTreeMap, btree_map};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use porthole_abi::wire::VSOCK_PORT;
use porthole_feed::api::Guest;
use porthole_policy::{Mistake, sections, text_file};
use serde::Deserialize;

use super::{Entry, Key, plan, ran_before, start};
use crate::server::Server;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A link's target can come or go with no change to the folder.
const LIST_EVERY: Duration = Duration::from_secs(2);

sections! {
    Sidecar {
        name: Option<String>, owner: String, profile: String, labels: BTreeMap<String, String>,
        tap: String, netns: String, pid: u32, policy: String, serial: bool, traceparent: String,
    }
}

/// An inode's number is soon given again, so its time tells a new socket from the last.
type Identity = (u64, i64, i64);

fn identity(path: &Path) -> Option<Identity> {
    let about = path.metadata().ok().filter(|it| it.file_type().is_socket() || it.is_dir())?;
    Some((about.ino(), about.mtime(), about.mtime_nsec()))
}

/// Without those that a guest reaches by dialling a port.
fn sockets(folder: &Path) -> std::io::Result<BTreeMap<PathBuf, Identity>> {
    let is_port = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.rsplit_once('_').is_some_and(|(own, port)| {
            port.parse().is_ok_and(|it: u32| it == VSOCK_PORT || path.with_file_name(own).exists())
        })
    };
    let entries = folder
        .read_dir()?
        .flatten()
        .filter(|it| it.file_type().is_ok_and(|it| it.is_socket() || it.is_symlink()));
    let paths = entries.map(|it| it.path()).filter(|path| !is_port(path) && !path.is_dir());
    Ok(paths.filter_map(|path| Some((path.clone(), identity(&path)?))).collect())
}

/// With what is wrong with its file, if anything. `None` if its VMM has gone, and left the socket.
fn describe(server: &Server, socket: &Path) -> Option<(Guest, Option<String>)> {
    let (file, path) =
        (socket.with_extension("toml"), socket.canonicalize().ok()?.to_string_lossy().into_owned());
    let stem = socket.file_stem()?.to_string_lossy().into_owned();
    let bare = Guest { name: stem.clone(), vsock: path.clone(), ..Guest::default() };
    if !file.is_file() {
        return Some((bare, None));
    }
    let read = text_file(&file).and_then(|text| {
        toml::from_str(&text).map_err(|it| Mistake::of_toml(&text, &it).in_file(&file))
    });
    let Sidecar { name, owner, profile, labels, tap, netns, pid, policy, serial, traceparent } =
        match read {
            Ok(sidecar) => sidecar,
            Err(why) => return Some((bare, Some(format!("its file is not used: {why}")))),
        };
    if pid != 0 && !ran_before(pid, &file) {
        (server.note)(&format!(
            "{} is left over: process {pid}, which {} names, has gone",
            socket.display(),
            file.display()
        ));
        return None;
    }
    let (vsock, serial) = if serial { (String::new(), path) } else { (path, String::new()) };
    let bare = Guest { vsock, serial, ..bare };
    let guest = Guest {
        name: name.unwrap_or(stem),
        owner,
        profile,
        labels,
        tap,
        netns,
        pid,
        policy,
        traceparent,
        ..bare.clone()
    };
    Some(match plan(server, &guest) {
        Ok(_) => (guest, None),
        Err(why) => (bare, Some(format!("its file is not used: {}: {why}", file.display()))),
    })
}

fn record(server: &Arc<Server>, socket: &Path) -> Result<Option<Arc<Entry>>, tonic::Status> {
    let Some((guest, shortfall)) = describe(server, socket) else { return Ok(None) };
    shortfall
        .iter()
        .for_each(|why| server.tell_of_failure("guest", &format!("{}: {why}", guest.name)));
    start(server, Key::Found(socket.to_owned()), guest, shortfall).map(Some)
}

pub fn watch(server: &Arc<Server>) {
    let mut known = BTreeMap::<PathBuf, (Identity, Option<Arc<Entry>>)>::new();
    let (mut listed, mut last_list, mut last_trouble) = (None, Instant::now(), String::new());
    let mut complain = |words: String| {
        if std::mem::replace(&mut last_trouble, words.clone()) != words {
            server.tell_of_failure("guest", &words);
        }
    };
    while server.rest(LOOK_EVERY) {
        let folder = server.settings().folder.clone();
        let look = Some(folder.as_deref().and_then(identity));
        if listed == look && last_list.elapsed() < LIST_EVERY {
            continue;
        }
        (listed, last_list) = (look, Instant::now());
        let list = |folder: &Path| {
            sockets(folder)
                .inspect_err(|why| complain(format!("cannot watch {}: {why}", folder.display())))
                .ok()
        };
        let present = folder.as_deref().and_then(list).unwrap_or_default();
        known.retain(|path, (known, entry)| {
            // It may be of a folder that the settings no longer name.
            let is_there = present.get(path).copied().or_else(|| identity(path)) == Some(*known);
            let Some(entry) = entry.as_ref().filter(|_| !is_there) else { return is_there };
            entry.leash.release();
            let is_over = entry.state.borrow().is_over();
            if is_over {
                server.guests.forget(entry)
            } else {
                listed = None
            }
            !is_over
        });
        for (path, identity) in present {
            let btree_map::Entry::Vacant(place) = known.entry(path) else { continue };
            match record(server, place.key()) {
                Ok(entry) => drop(place.insert((identity, entry))),
                Err(why) => {
                    complain(format!("a guest of the folder is not recorded: {}", why.message()))
                }
            }
        }
    }
}
