//! Fills and compacts a store for the benchmarks, unless it is there: `made_up_store FOLDER SESSIONS`.

#[path = "shared/fleet.rs"]
mod fleet;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use porthole_store::Store;

fn main() -> Result<()> {
    let [folder, sessions] = Vec::from_iter(std::env::args().skip(1))
        .try_into()
        .ok()
        .context("usage: made_up_store FOLDER SESSIONS")?;
    let (folder, sessions) = (Path::new(&folder), sessions.parse()?);
    let store = Store::at(folder.join("store"), folder.join("porthole/keys"), |_| {});
    if !store.exists()? {
        fleet::writing(&store, |writer| fleet::fill(writer, sessions))?;
        store.compact()?;
        // The writers outrun flushing, and must be held back.
        for file in walkdir::WalkDir::new(store.root().join("tables")) {
            let file = file?;
            ensure!(file.metadata()?.len() < 128 << 20, "{} is too large", file.path().display());
        }
    }
    Ok(())
}
