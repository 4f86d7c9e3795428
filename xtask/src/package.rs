//! `cargo xtask package`: a tarball and a Debian package of one binary.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/porthole"),
    ("zsh", "share/zsh/vendor-completions/_porthole"),
    ("fish", "share/fish/vendor_completions.d/porthole.fish"),
];
const NOTICE_NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

pub struct Packages {
    /// It unpacks to one folder, which is laid out as `/usr/local` is.
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

pub fn make(sh: &Shell, porthole: &Path, out: &Path) -> Result<Packages> {
    let (work, name) = (tempfile::tempdir()?, format!("porthole-{VERSION}-x86_64-linux"));
    let (work, packages) = (
        work.path(),
        Packages {
            tarball: out.join(format!("{name}.tar.gz")),
            deb: out.join(format!("porthole_{VERSION}_amd64.deb")),
        },
    );
    let (prefix, root, Packages { tarball, deb }) =
        (work.join(&name), work.join("root"), &packages);
    lay_out(sh, porthole, &prefix)?;
    sh.create_dir(out)?;
    sh.write_file(root.join("DEBIAN/control"), control(sh, &prefix)?)?;
    cmd!(sh, "chmod -R u=rwX,go=rX {prefix} {root}").run()?;
    cmd!(sh, "tar --create --owner=0 --group=0 --sort=name --directory {work} --file {tarball}")
        .args(["--use-compress-program", if is_quick(porthole) { "gzip -1" } else { "gzip -9" }])
        .arg(name)
        .run()?;
    std::fs::rename(&prefix, root.join("usr"))?;
    let packing = if is_quick(porthole) { "-Znone" } else { "-Zxz" };
    cmd!(sh, "dpkg-deb --root-owner-group {packing} --build {root} {deb}").run()?;
    Ok(packages)
}

/// CI packs a debug build, which is large and is thrown away.
fn is_quick(porthole: &Path) -> bool {
    porthole.ends_with("debug/porthole")
}

fn lay_out(sh: &Shell, porthole: &Path, prefix: &Path) -> Result<()> {
    let [pages, docs] = ["share/man/man1", "share/doc/porthole"].map(|it| prefix.join(it));
    cmd!(sh, "install -D --strip {porthole} {prefix}/bin/porthole").run()?;
    for (shell, path) in COMPLETIONS {
        sh.write_file(
            prefix.join(path),
            cmd!(sh, "{porthole} completions {shell}").read()? + "\n",
        )?;
    }
    cmd!(sh, "{porthole} manual {pages}").run()?;
    cmd!(sh, "gzip -9 --no-name --recursive {pages}").run()?;
    sh.write_file(docs.join("copyright"), notices(sh)?)?;
    Ok(cmd!(sh, "cp --recursive README.md LICENSE docs {docs}").run()?)
}

fn control(sh: &Shell, prefix: &Path) -> Result<String> {
    let symbols = cmd!(sh, "objdump --private-headers {prefix}/bin/porthole").read()?;
    let minors = symbols.split("GLIBC_2.").skip(1);
    let minors = minors.filter_map(|it| it.split(['.', '\n']).next()?.parse::<u32>().ok());
    let libc = minors.max().context("the binary names no version of glibc")?;
    let size = cmd!(sh, "du --summarize --apparent-size -k {prefix}").read()?;
    let size = size.split_whitespace().next().unwrap_or_default();
    Ok(format!(
        "Package: porthole
Version: {VERSION}
Architecture: amd64
Maintainer: The Porthole authors
Installed-Size: {size}
Depends: libc6 (>= 2.{libc}), libgcc-s1
Recommends: qemu-system-x86, ca-certificates
Section: admin
Priority: optional
Description: flight recorder for AI-agent sandboxes
 Porthole runs a command in a fresh guest, and records its processes, files,
 connections and content under a signed ledger, to be queried in SQL.
"
    ))
}

/// The licences of what is built in. Each text stands once, after the crates that have it.
fn notices(sh: &Shell) -> Result<String> {
    let metadata =
        "cargo metadata --locked --format-version 1 --filter-platform x86_64-unknown-linux-gnu";
    let metadata: Value =
        serde_json::from_str(&sh.cmd("cargo").args(metadata.split(' ').skip(1)).read()?)?;
    let mut by_text = BTreeMap::<String, Vec<String>>::new();
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let [name, version, licence, manifest, source] =
            ["name", "version", "license", "manifest_path", "source"]
                .map(|it| package[it].as_str());
        let Some(manifest) = manifest.filter(|_| source.is_some()) else { continue };
        let is_notice = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            path.is_file() && NOTICE_NAMES.iter().any(|it| name.starts_with(it))
        };
        let files = sh.read_dir(Path::new(manifest).with_file_name(""))?.into_iter();
        let texts = files.filter(is_notice).map(|it| sh.read_binary_file(it));
        let text = texts.collect::<Result<Vec<_>, _>>()?.join(&b'\n');
        let [name, version, licence] = [name, version, licence].map(Option::unwrap_or_default);
        let crates = by_text.entry(String::from_utf8_lossy(&text).into_owned()).or_default();
        crates.push(format!("{name} {version} ({licence})"));
    }
    let mut all = String::from(
        "Porthole is under the Apache License 2.0, in LICENSE. Its kernel programs are under MIT or GPL-2.0-only.\n\
        It is built with these crates, whose source is on crates.io.\n",
    );
    for (text, crates) in by_text {
        write!(all, "\n{}\n{}\n\n{text}", "=".repeat(79), crates.join("\n"))?;
    }
    Ok(all)
}
