//! Holds the one-way order of the crates.

use anyhow::{Context, Result, ensure};
use xshell::Shell;

/// A crate uses only those before it.
pub const ORDER: [&str; 29] = [
    "capng",
    "porthole-abi",
    "porthole-sensor",
    "porthole-progress",
    "porthole-schema",
    "porthole-detect",
    "porthole-protocols",
    "porthole-ledger",
    "porthole-bucket",
    "porthole-store",
    "porthole-ingest",
    "porthole-confine",
    "porthole-policy",
    "porthole-network",
    "porthole-gateway",
    "porthole-guest",
    "porthole-workspace",
    "porthole-baseline",
    "porthole-models",
    "porthole-query",
    "porthole-rules",
    "porthole-replay",
    "porthole-console",
    "porthole-feed",
    "porthole-push",
    "porthole-runtime",
    "porthole-daemon",
    "porthole",
    "xtask",
];

pub fn check(sh: &Shell) -> Result<()> {
    let place = |name: &str| ORDER.iter().position(|known| *known == name);
    for package in crate::metadata(sh)?["packages"].as_array().context("cargo lists no packages")? {
        let name = package["name"].as_str().unwrap_or_default();
        ensure!(place(name).is_some(), "{name} has no place in the order of the crates");
        for used in package["dependencies"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["name"].as_str())
        {
            ensure!(place(used) < place(name), "{name} uses {used}, which comes after it");
            // It takes minutes to build and seconds to link.
            ensure!(
                used != "datafusion" || ["porthole-query", "porthole-rules"].contains(&name),
                "{name} uses DataFusion directly"
            );
        }
    }
    Ok(())
}
