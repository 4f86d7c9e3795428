//! Installs Porthole in each way, and runs it as an ordinary user outside the checkout.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::package::{self, Packages};
use crate::{layers, setup, target_folder};

const NOBODY: &str = "65534";

/// From the last commit.
pub fn each_way(sh: &Shell) -> Result<()> {
    let (folder, target) = (tempfile::tempdir()?, target_folder(sh)?);
    let (root, url) = (folder.path(), format!("file://{}", sh.current_dir().display()));
    // Cargo would take the checkout's builds for those of the commit. Dependencies are kept.
    let own = layers::ORDER.iter().filter(|name| name.starts_with("porthole"));
    cmd!(sh, "cargo clean --release").args(own.flat_map(|name| ["--package", name])).run()?;
    cmd!(sh, "cargo install --locked --git {url} porthole --root {root} --target-dir {target}")
        .env_remove(crate::COMPILER)
        .run()?;
    let porthole = root.join("bin/porthole");
    unpack(sh, &porthole, root)?;
    cmd!(sh, "chmod a+rx {root}").run()?;
    // It starts empty, so the first tour fetches a kernel and the model.
    let home = root.join("home");
    sh.create_dir(&home)?;
    let toured = ["bin/porthole", "tarball/bin/porthole", "deb/usr/bin/porthole"]
        .into_iter()
        .try_for_each(|it| take_the_tour(sh, &root.join(it), &home));
    setup::as_root(sh, "rm").arg("-rf").arg(home).run()?;
    toured
}

/// Only that the packages can be made, and have what they should.
pub fn briefly(sh: &Shell, porthole: &Path) -> Result<()> {
    unpack(sh, porthole, tempfile::tempdir()?.path())
}

fn unpack(sh: &Shell, porthole: &Path, root: &Path) -> Result<()> {
    let Packages { tarball, deb } = package::make(sh, porthole, root)?;
    cmd!(sh, "tar --extract --file {tarball} --directory {root} --one-top-level=tarball --strip-components=1").run()?;
    cmd!(sh, "apt-get install --simulate --no-install-recommends -qq {deb}").run()?;
    cmd!(sh, "dpkg-deb --extract {deb} {root}/deb").run()?;
    for prefix in ["tarball", "deb/usr"].map(|it| root.join(it)) {
        cmd!(sh, "{prefix}/bin/porthole --version").run()?;
        let page = cmd!(sh, "zcat {prefix}/share/man/man1/porthole-run.1.gz").read()?;
        ensure!(page.contains("workspace"), "the page of `run` lacks its options");
        let complete = "source $0; COMP_WORDS=(porthole run --sec); COMP_CWORD=2; _porthole porthole --sec run; echo $COMPREPLY";
        let script = prefix.join("share/bash-completion/completions/porthole");
        let word = cmd!(sh, "bash -c {complete} {script}").read()?;
        ensure!(word == "--secret", "bash completes `--sec` as `{word}`");
    }
    Ok(())
}

fn take_the_tour(sh: &Shell, porthole: &Path, home: &Path) -> Result<()> {
    setup::as_root(sh, "chown").arg(NOBODY).arg(home).run()?;
    let store = home.join(blake3::hash(porthole.as_os_str().as_encoded_bytes()).to_hex().as_str());
    let as_nobody = || {
        let ids = ["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"];
        let unset = ["CACHE", "CONFIG", "DATA"].map(|it| format!("--unset=XDG_{it}_HOME"));
        let command = setup::as_root(sh, "setpriv").args(ids).arg("env").args(unset);
        let command = command.arg("--chdir").arg(home).arg(format!("HOME={}", home.display()));
        command.arg(porthole).arg("--store").arg(&store)
    };
    as_nobody().arg("demo").run()?;
    let findings = as_nobody().args(["findings", "--severity=high", "--format=jsonl"]).read()?;
    ensure!(
        findings.contains("credential_then_connection"),
        "{} missed the demo's leak",
        porthole.display()
    );
    Ok(())
}
