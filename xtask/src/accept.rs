//! `cargo xtask accept`: full counts, both kernels, and a real install.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::{build, install, probes, setup, stage, test};

pub const AREAS: [&str; 17] = [
    "probes",
    "guest",
    "fidelity",
    "differential",
    "audit",
    "rules",
    "network",
    "content",
    "meaning",
    "replay",
    "attach",
    "serve",
    "console",
    "push",
    "gateway",
    "fleet",
    "install",
];

const FULL: &str = "PORTHOLE_TEST_FULL";

/// A release, and the Debian 12 package that has it.
const KERNELS: [(&str, &str); 2] =
    [("6.1", "linux-image-cloud-amd64"), ("6.12", "linux-image-6.12-cloud-amd64")];

pub fn run(sh: &Shell, area: &str) -> Result<()> {
    setup::install(sh, setup::TO_TEST)?;
    let _full = sh.push_env(FULL, "1");
    match area {
        "probes" => stage("probes", || probes::check_reproduces(sh)),
        "install" => stage("install", || install::each_way(sh)),
        "guest" => on_each_kernel(
            sh,
            &["auto"],
            &["guest::", "images::", "faults::", "streams::", "strace::"],
        ),
        "fidelity" => {
            on_each_kernel(sh, &["auto"], &["fidelity::"])?;
            // No count depends on the hooks.
            let _small = sh.push_env(FULL, "0");
            on_each_kernel(sh, &["off"], &["fidelity::"])
        }
        "differential" => {
            stage("on this kernel", || tests_with(sh, &[], &["differential::a_local"]))?;
            on_each_kernel(sh, &["auto", "off"], &["differential::a_guests"])
        }
        "audit" => stage("audit", || {
            tests_with(sh, &[], &["audit::", "tests::bundles", "tests::crashes", "tests::store"])
        }),
        "rules" => {
            stage("engine and imports", || {
                tests_with(
                    sh,
                    &[],
                    &[
                        "batching::",
                        "sigma::",
                        "import",
                        "rules::files",
                        "rules::live",
                        "rules::triage",
                    ],
                )
            })?;
            on_each_kernel(sh, &["auto"], &["rules::pack"])
        }
        "network" => {
            stage("packets and the wire", || {
                tests_with(sh, &[], &["no_mutation_of_a_packet", "random_"])
            })?;
            on_each_kernel(sh, &["auto"], &["network::"])
        }
        "content" => {
            let on_this_kernel = [
                "a_secret_is_found",
                "no_mutation_of_a_text",
                "no_mutation_of_a_conv",
                "content::secrets",
                "content::packages",
            ];
            stage("detectors and decoders", || tests_with(sh, &[], &on_this_kernel))?;
            on_each_kernel(
                sh,
                &["auto"],
                &["content::agents::the_sdks", "content::leaks", "content::streams::a_guest"],
            )
        }
        "meaning" => {
            stage("detectors and baselines", || {
                tests_with(sh, &[], &["no_text_", "personal::", "baselines::"])
            })?;
            on_each_kernel(sh, &["auto"], &["meaning::"])
        }
        "replay" => on_each_kernel(sh, &["auto"], &["replay::"]),
        "attach" => {
            stage("on this kernel", || {
                tests_with(sh, &[], &["attach::containers", "attach::wire", "gvisor::", "config::"])
            })?;
            on_each_kernel(sh, &["auto"], &["attach::guests", "attach::parity"])
        }
        "serve" => stage("serve", || tests_with(sh, &[], &["serve::"])),
        "console" => stage("console", || tests_with(sh, &[], &["console::"])),
        "push" => stage("push", || tests_with(sh, &[], &["push::", "cef::", "any_value::"])),
        "gateway" => on_each_kernel(sh, &["auto"], &["gateway::"]),
        "fleet" => stage("fleet", || tests_with(sh, &[], &["fleet::"])),
        _ => bail!("there is no area `{area}`; there are {}", AREAS.join(", ")),
    }
}

/// The checks on public data, which is not in the repository.
pub fn evaluate(sh: &Shell, data: &Path) -> Result<()> {
    setup::install(sh, setup::TO_TEST)?;
    let _data = sh.push_env("PORTHOLE_TEST_DATA", data);
    stage("evaluation", || tests_with(sh, &[], &["--ignored", "--nocapture"]))
}

fn on_each_kernel(sh: &Shell, hook_settings: &[&str], filter: &[&str]) -> Result<()> {
    let porthole = build(sh)?;
    for (release, package) in KERNELS {
        let kernel = kernel(sh, &porthole, release, package)?;
        for hooks in hook_settings {
            let settings = [("PORTHOLE_KERNEL", kernel.as_str()), ("PORTHOLE_HOOKS", hooks)];
            stage(&format!("Linux {release}, hooks {hooks}"), || {
                tests_with(sh, &settings, filter)
            })?;
        }
    }
    Ok(())
}

fn tests_with(sh: &Shell, settings: &[(&str, &str)], filter: &[&str]) -> Result<()> {
    let tests = test::cargo_test(sh)?.envs(settings.iter().copied());
    Ok(tests.arg("--").args(filter).run()?)
}

fn kernel(sh: &Shell, porthole: &Path, release: &str, package: &str) -> Result<String> {
    let is_it = |path: &&str| path.contains(&format!("/{release}."));
    if let Some(path) = cmd!(sh, "{porthole} kernel list").read()?.lines().rfind(is_it) {
        return Ok(path.to_owned());
    }
    let path = cmd!(sh, "{porthole} kernel fetch {package}").read()?;
    ensure!(
        is_it(&path.as_str()),
        "{package} is not Linux {release} here; this check needs Debian 12's archive"
    );
    Ok(path)
}
