//! Who the workload runs as.

use std::path::{Path, PathBuf};

use nix::unistd::{self, Group, Uid};
use porthole_guest::User;

use crate::Error;

pub fn caller() -> User {
    let mut user = with_ids(unistd::geteuid().as_raw(), Some(unistd::getegid().as_raw()));
    // The same path as here, so that `--mount ~/.tool` lands where the tool looks.
    user.home = std::env::var_os("HOME")
        .map(PathBuf::from)
        .filter(|home| is_usable_home(home))
        .unwrap_or(user.home);
    user
}

pub fn account_name(uid: u32) -> String {
    with_ids(uid, None).name
}

/// From `USER[:GROUP]`, each a name on this machine or a number.
pub fn named(text: &str) -> Result<User, Error> {
    let (user, group) =
        text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
    let id = |what: &str, name: &str, look_up: fn(&str) -> Option<u32>| {
        let id = name.parse().ok().or_else(|| look_up(name)).filter(|&id| id != u32::MAX);
        id.ok_or_else(|| {
            Error::Request(format!(
                "there is no {what} `{name}`; --user takes USER[:GROUP], as names or numbers"
            ))
        })
    };
    let uid = id("user", user, |name| Some(unistd::User::from_name(name).ok()??.uid.as_raw()))?;
    let gid = group
        .map(|group| id("group", group, |name| Some(Group::from_name(name).ok()??.gid.as_raw())));
    Ok(with_ids(uid, gid.transpose()?))
}

fn with_ids(uid: u32, gid: Option<u32>) -> User {
    let known = unistd::User::from_uid(Uid::from_raw(uid)).ok().flatten();
    let name = known.as_ref().map_or_else(|| format!("user{uid}"), |known| known.name.clone());
    let gid = gid.or(known.as_ref().map(|known| known.gid.as_raw())).unwrap_or(uid);
    let home = known
        .map(|known| known.dir)
        .filter(|home| is_usable_home(home))
        .unwrap_or_else(|| PathBuf::from("/home").join(&name));
    User { uid, gid, name, home }
}

/// A home must be writable, so it cannot be where a guest has its system.
fn is_usable_home(home: &Path) -> bool {
    let is_taken = ["/usr", "/bin", "/sbin", "/lib", "/proc", "/sys", "/dev"]
        .iter()
        .any(|place| home.starts_with(place));
    home.is_absolute() && home.parent().is_some() && !is_taken
}
