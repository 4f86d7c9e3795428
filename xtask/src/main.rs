//! Set-up, tests and benchmarks, as `cargo xtask COMMAND`.

mod accept;
mod bench;
mod eval;
mod install;
mod layers;
mod package;
mod probes;
mod reference;
mod setup;
mod test;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

const USAGE: &str = "usage: cargo xtask COMMAND
  demo           build Porthole, and take its tour
  test           everything that CI checks
  accept [AREA]  what is too long for CI: probes, guest, fidelity, differential, audit, rules, network,
                 content, meaning, replay, attach, serve, console, push, gateway, fleet, install
  evaluate DATA  the checks on public rules, logs and commands
  eval DATA [--tuning] [PART...]
                 how much the detectors and baselines find: paraphrase, injection, personal, baselines
  bench [--sigma DIR] [PART...]
                 what Porthole costs, beside its peers
  package [DIR]  make a tarball and a .deb, from a release build
  probes         rebuild probes/ebpf/probes.o
  reference      rewrite docs/tables.md, docs/commands.md, rules/outlines.jsonl and the feed's events.proto";

const COMPILER: &str = "RUSTC_WORKSPACE_WRAPPER";

fn main() -> Result<()> {
    let sh = &Shell::new()?;
    // Not the folder that it was built in: checkouts can share a target folder.
    let own = std::env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
    sh.change_dir(Path::new(&own).parent().context("xtask is in the checkout")?);
    // ring builds again whenever these differ, and DataFusion after it, so a plain `cargo` would share nothing with these tasks.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_MANIFEST_", "CARGO_PKG_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::remove_var(name) };
        }
    }
    let args: Vec<String> = std::env::args().skip(1).collect();
    // These share one build.
    if args.first().is_some_and(|task| {
        ["test", "accept", "evaluate", "eval", "reference"].contains(&task.as_str())
    }) {
        setup::linters(sh)?;
        // Clippy is its compiler, since a pass of its own would go through every dependency again.
        sh.set_var(COMPILER, "clippy-driver");
        sh.set_var("CLIPPY_ARGS", "-Dwarnings");
    }
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => {
            setup::install(sh, setup::TO_RUN)?;
            let porthole = build(sh)?;
            Ok(cmd!(sh, "{porthole} demo").quiet().run()?)
        }
        ["test"] => test::run(sh),
        ["accept"] => accept::AREAS.iter().try_for_each(|area| accept::run(sh, area)),
        ["accept", area] => accept::run(sh, area),
        ["evaluate", data] => accept::evaluate(sh, &std::path::absolute(data)?),
        ["eval", data, ref parts @ ..] => {
            setup::install(sh, setup::TO_TEST)?;
            eval::run(sh, &build(sh)?, &std::path::absolute(data)?, parts)
        }
        ["bench", "--sigma", sigma, ref parts @ ..] => {
            bench_release(sh, parts, Some(&std::path::absolute(sigma)?))
        }
        ["bench", ref parts @ ..] => bench_release(sh, parts, None),
        ["package", ref folder @ ..] if folder.len() < 2 => {
            cmd!(sh, "cargo build --locked --release --package porthole").run()?;
            let target = target_folder(sh)?;
            let folder = folder.first().map_or(Ok(target.join("package")), std::path::absolute)?;
            let made = package::make(sh, &target.join("release/porthole"), &folder)?;
            println!("{}\n{}", made.tarball.display(), made.deb.display());
            Ok(())
        }
        ["probes"] => probes::rebuild(sh),
        ["reference"] => {
            let porthole = build(sh)?;
            cmd!(sh, "{porthole} feed --proto server/feed/proto").run()?;
            let pages = reference::pages(sh, &porthole)?;
            Ok(pages.into_iter().try_for_each(|(path, text)| sh.write_file(path, text))?)
        }
        _ => bail!(USAGE),
    }
}

/// Builds everything, so that one set of features serves every command. Gives the binary.
fn build(sh: &Shell) -> Result<PathBuf> {
    cmd!(sh, "cargo build --locked --workspace --all-targets --all-features").run()?;
    Ok(target_folder(sh)?.join("debug/porthole"))
}

fn bench_release(sh: &Shell, parts: &[&str], sigma: Option<&Path>) -> Result<()> {
    bench::check(parts)?;
    setup::install(sh, setup::TO_TEST)?;
    cmd!(sh, "cargo build --locked --release --package porthole --bins --examples").run()?;
    bench::run(sh, &target_folder(sh)?.join("release/porthole"), bench::FULL, parts, sigma)
}

fn metadata(sh: &Shell) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&cmd!(sh, "cargo metadata --format-version 1 --no-deps").read()?)?)
}

fn target_folder(sh: &Shell) -> Result<PathBuf> {
    Ok(metadata(sh)?["target_directory"].as_str().context("cargo names no target folder")?.into())
}

fn stage<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("== {name}");
    let start = Instant::now();
    let result = work();
    eprintln!(
        "== {name}: {} in {:.0?}",
        if result.is_ok() { "ok" } else { "FAILED" },
        start.elapsed()
    );
    result
}
