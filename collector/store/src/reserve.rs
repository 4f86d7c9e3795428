//! Space that is kept back from recording, so that rows can be erased on a full disk.

use std::fs::File;
use std::io::ErrorKind;

use crate::catalogue::Catalogue;
use crate::error::At;
use crate::{Result, Store};

/// For the tombstones of a few hundred sessions.
const FLOOR: u64 = if cfg!(test) { 64 << 10 } else { 512 << 10 };

/// An erasure writes the catalogue and its copy again, and one shared file at a time.
pub fn needed(catalogue: &Catalogue) -> u64 {
    let shared = catalogue
        .state
        .files
        .values()
        .filter(|file| file.parts.len() > 1 || !file.shelved.is_empty());
    let bytes = 2 * catalogue.bytes() + shared.map(|file| file.bytes).max().unwrap_or(0);
    (FLOOR + bytes) / (FLOOR / 2) * (FLOOR / 2)
}

fn open(store: &Store) -> std::io::Result<File> {
    let path = store.root.join("reserve");
    if path.exists() { File::options().write(true).open(path) } else { store.disk.create(&path) }
}

/// It fails as a full disk does if the space is not there, or is lent out.
pub fn require(store: &Store, bytes: u64) -> Result<()> {
    keep(store, bytes, bytes)
}

fn keep(store: &Store, bytes: u64, needed: u64) -> Result<()> {
    let path = store.root.join("reserve");
    if path.metadata().is_ok_and(|it| (bytes..=4 * needed).contains(&it.len())) {
        return Ok(());
    }
    let resize = |file: File| {
        file.try_lock_shared().map_err(|_| ErrorKind::StorageFull)?;
        store.disk.resize(&file, bytes)
    };
    open(store).and_then(resize).at("keep space in", &path)
}

/// Takes back as much as there is, before another program does. Writers wait while it is short.
pub fn refill(store: &Store) {
    let mut catalogue = Catalogue::outline();
    let Ok(()) = store.lock().and_then(|_lock| catalogue.catch_up(store)) else { return };
    let (needed, mut kept) = (needed(&catalogue), 0);
    let mut step = needed;
    while kept < needed && step >= 4096 {
        match keep(store, needed.min(kept + step), needed) {
            Ok(()) => kept += step,
            Err(_) => step /= 2,
        }
    }
}

/// Frees the space. No writer takes it back until the result is dropped.
pub fn borrow(store: &Store) -> Result<File> {
    let free = |file: File| file.lock().and_then(|()| store.disk.resize(&file, 0)).map(|()| file);
    open(store).and_then(free).at("free", &store.root.join("reserve"))
}
