//! `cargo xtask test`: a small case of every check.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{bench, build, install, layers, probes, reference, setup, stage};

pub fn run(sh: &Shell) -> Result<()> {
    stage("set-up", || setup::install(sh, setup::TO_TEST))?;
    stage("format and scripts", || {
        cmd!(sh, "cargo fmt --all --check").run()?;
        cmd!(sh, "cargo fmt --check --manifest-path probes/ebpf/Cargo.toml").run()?;
        let scripts = cmd!(sh, "git ls-files .ci/run *.sh *.bash").read()?;
        cmd!(sh, "shellcheck").args(scripts.lines()).run()?;
        let python = setup::python(sh)?;
        cmd!(sh, "{python} -m ruff check --no-cache cli/tests/programs").run()?;
        let node = setup::node_packages(sh)?.join(".bin");
        let console = sh.push_dir("dashboards");
        cmd!(sh, "{node}/biome ci --error-on-warnings assets").run()?;
        cmd!(sh, "{node}/tsc").run()?;
        drop(console);
        Ok(cmd!(sh, "perlcritic --quiet")
            .args(cmd!(sh, "git ls-files *.pl").read()?.lines())
            .run()?)
    })?;
    stage("order of the crates", || layers::check(sh))?;
    stage("licences", || {
        let deny = setup::from_conda(sh, "cargo-deny")?;
        Ok(cmd!(sh, "{deny} --locked check licenses sources").run()?)
    })?;
    stage("probes", || probes::check_fresh(sh).and_then(|()| probes::lint(sh)))?;
    let porthole = stage("build, with clippy", || build(sh))?;
    stage("reference pages", || {
        for (path, text) in reference::pages(sh, &porthole)? {
            ensure!(
                sh.read_file(path)? == text,
                "{path} is out of date; run `cargo xtask reference`"
            );
        }
        Ok(())
    })?;
    let kernel = stage("guest kernel", || {
        if cmd!(sh, "{porthole} kernel list").read()?.is_empty() {
            cmd!(sh, "{porthole} kernel fetch").run()?;
        }
        Ok(PathBuf::from(
            cmd!(sh, "{porthole} kernel list").read()?.lines().last().unwrap_or_default(),
        ))
    })?;
    stage("model", || Ok(cmd!(sh, "{porthole} model fetch").run()?))?;
    stage("tests", || Ok(cargo_test(sh)?.env("PORTHOLE_KERNEL", kernel).run()?))?;
    stage("packages", || install::briefly(sh, &porthole))?;
    stage("benchmark, briefly", || bench::run(sh, &porthole, bench::BRIEF, &[], None))
}

/// The tests load probes into this kernel, so they run as root.
pub fn cargo_test(sh: &Shell) -> Result<Cmd<'_>> {
    let command =
        cmd!(sh, "cargo test --locked --workspace --all-targets --all-features --no-fail-fast");
    let command = command
        .env("PORTHOLE_TEST_PYTHON", setup::python(sh)?)
        .env("PORTHOLE_TEST_GRPCURL", setup::from_conda(sh, "grpcurl")?)
        .env("PORTHOLE_TEST_PROMETHEUS", setup::from_conda(sh, "prometheus=2.34.0")?)
        .env("PORTHOLE_TEST_WEED", setup::weed(sh)?)
        .env("PORTHOLE_TEST_UV", setup::from_wheel(sh, "uv==0.13.8")?)
        .env("PORTHOLE_TEST_PIPX", setup::from_wheel(sh, "pipx==1.18.4")?)
        .env("PORTHOLE_TEST_AXE", setup::node_packages(sh)?.join("axe-core/axe.min.js"))
        .env("PORTHOLE_TEST_VSOCK", setup::vsock_device(sh)?);
    let runner = "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER";
    Ok(if setup::is_root(sh) { command } else { command.env(runner, "sudo --preserve-env") })
}
