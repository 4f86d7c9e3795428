//! Installs what a task needs on Debian or Ubuntu, after saying what that is.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

/// Packages, each with a program that shows it is there already, or with nothing to ask dpkg.
type Packages = &'static [(&'static str, &'static str)];

pub const TO_RUN: &[Packages] =
    &[&[("qemu-system-x86", "qemu-system-x86_64"), ("gcc", "cc"), ("libc6-dev", "")]];
pub const TO_TEST: &[Packages] = &[
    TO_RUN[0],
    &[
        ("binutils", "objdump"),
        ("bpftrace", "bpftrace"),
        ("bsdutils", "script"),
        ("busybox-static", ""),
        ("ca-certificates", ""),
        ("chromium", "chromium"),
        ("cpio", "cpio"),
        ("curl", "curl"),
        ("e2fsprogs", ""),
        ("gcc-multilib", ""),
        ("git", "git"),
        ("iproute2", "ip"),
        ("libperl-critic-perl", "perlcritic"),
        ("libssl-dev", ""),
        ("make", "make"),
        ("npm", "npm"),
        ("openssl", "openssl"),
        ("procps", "top"),
        ("python3-venv", ""),
        ("rsyslog-gnutls", ""),
        ("runc", "runc"),
        ("runsc", "runsc"),
        ("shellcheck", "shellcheck"),
        ("strace", "strace"),
        ("vim-tiny", "vim.tiny"),
        ("wget", "wget"),
        ("xz-utils", "xz"),
    ],
];
/// Independent readers of the Parquet files and of bundles, the linter for their scripts, and real work and real clients to record.
const PYTHON_PACKAGES: &str = "adbc-driver-flightsql==1.13.0 anthropic==2.25.0 blake3==1.0.12 brotli==1.2.1 cryptography==51.0.1 duckdb==1.4.1 \
    grpcio==1.86.1 grpcio-tools==1.86.1 h2==4.4.1 jsonschema==4.26.0 mcp==2.4.1 ocsf-json-schema==1.2.0 \
    openai==3.76.1 opentelemetry-exporter-otlp==1.46.2 opentelemetry-sdk==1.46.2 playwright==1.66.1 pyarrow==27.0.0 pyte==0.8.2 pytest==8.4.2 ruff==0.17.8 standardwebhooks==1.4.2 websockets==17.4 zstandard==0.26.0";
/// They check the console's scripts and pages. Building it needs none.
const NODE_PACKAGES: &str = "@biomejs/biome@2.6.12 axe-core@4.14.1 typescript@7.1.2";

/// Where tools are kept that are not the system's.
pub fn tools_folder() -> Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    Ok(cache
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("HOME is not set")?
        .join("porthole-dev"))
}

pub fn is_root(sh: &Shell) -> bool {
    cmd!(sh, "id -u").read().is_ok_and(|uid| uid == "0")
}

pub fn as_root<'a>(sh: &'a Shell, program: impl AsRef<Path>) -> Cmd<'a> {
    if is_root(sh) { sh.cmd(program) } else { sh.cmd("sudo").arg(program.as_ref()) }
}

pub fn install(sh: &Shell, wanted: &[Packages]) -> Result<()> {
    let is_there = |&(package, program): &(&str, &str)| {
        let status =
            cmd!(sh, "dpkg-query --show --showformat").arg("${db:Status-Status}").arg(package);
        which::which(program).is_ok()
            || status.ignore_stderr().read().is_ok_and(|status| status.starts_with("installed"))
    };
    let missing: Vec<_> =
        wanted.concat().into_iter().filter(|it| !is_there(it)).map(|it| it.0).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt: {}", missing.join(", "));
    eprintln!("Porthole then fetches a guest kernel into its own cache, unless it finds one.");
    let apt = || {
        as_root(sh, "env").args([
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "-qq",
            "-o",
            "DPkg::Lock::Timeout=300",
        ])
    };
    // An archive that fails need not be one that has these.
    let _ = apt().arg("update").run();
    Ok(apt().args(["install", "--yes", "--no-install-recommends"]).args(missing).run()?)
}

pub fn linters(sh: &Shell) -> Result<()> {
    if ["fmt", "clippy"]
        .iter()
        .any(|tool| cmd!(sh, "cargo {tool} --version").ignore_stderr().read().is_err())
    {
        eprintln!("Installing with rustup: rustfmt, clippy");
        cmd!(sh, "rustup component add rustfmt clippy").run()?;
    }
    Ok(())
}

/// It gives QEMU the socket convention of Firecracker.
pub fn vsock_device(sh: &Shell) -> Result<PathBuf> {
    let root = tools_folder()?.join("vsock");
    let program = root.join("bin/vhost-device-vsock");
    if !program.exists() {
        eprintln!("Installing with cargo, into {}: vhost-device-vsock", root.display());
        let install = cmd!(
            sh,
            "cargo install --quiet --locked --debug vhost-device-vsock@0.3.0 --root {root}"
        );
        install
            .env_remove(crate::COMPILER)
            .env_remove("CARGO_TARGET_DIR")
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .run()?;
    }
    Ok(program)
}

/// `package` is its name, or that and `=` and a version.
pub fn from_conda(sh: &Shell, package: &str) -> Result<PathBuf> {
    program_from_conda(sh, package, package.split('=').next().unwrap_or(package))
}

/// An S3 server.
pub fn weed(sh: &Shell) -> Result<PathBuf> {
    program_from_conda(sh, "seaweedfs", "weed")
}

fn program_from_conda(sh: &Shell, package: &str, name: &str) -> Result<PathBuf> {
    let root = tools_folder()?.join(package.split('=').next().unwrap_or(package));
    let program = which::which(name).unwrap_or(root.join("bin").join(name));
    if !program.exists() {
        which::which("micromamba")
            .with_context(|| format!("the tests need {name}, or micromamba to install it with"))?;
        eprintln!("Installing with micromamba, into {}: {package}", root.display());
        cmd!(sh, "micromamba create --quiet --yes --prefix {root} --channel conda-forge {package}")
            .run()?;
    }
    Ok(program)
}

/// Gives their `node_modules`.
pub fn node_packages(sh: &Shell) -> Result<PathBuf> {
    let folder = tools_folder()?.join("node");
    let installed = folder.join("installed");
    if sh.read_file(&installed).ok().as_deref() != Some(NODE_PACKAGES) {
        eprintln!("Installing with npm, into {}: {NODE_PACKAGES}", folder.display());
        let install = cmd!(
            sh,
            "npm install --silent --ignore-scripts --no-audit --no-fund --prefix {folder}"
        );
        install.args(NODE_PACKAGES.split(' ')).run()?;
        sh.write_file(installed, NODE_PACKAGES)?;
    }
    Ok(folder.join("node_modules"))
}

/// `package` is its name, `==` and a version. Its program is the static one, if it has such a wheel.
pub fn from_wheel(sh: &Shell, package: &str) -> Result<PathBuf> {
    let name = package.split('=').next().unwrap_or(package);
    let root = tools_folder()?.join(name);
    let program = root.join("bin").join(name);
    if !program.exists() {
        eprintln!("Installing with pip, into {}: {package}", root.display());
        let python = python(sh)?;
        let install = cmd!(sh, "{python} -m pip install --quiet --disable-pip-version-check");
        let wheels = ["--platform", "musllinux_1_1_x86_64", "--only-binary", ":all:"];
        install.args(wheels).arg("--target").arg(&root).arg(package).run()?;
    }
    Ok(program)
}

pub fn python(sh: &Shell) -> Result<PathBuf> {
    let folder = tools_folder()?.join("python");
    let (python, installed) = (folder.join("bin/python"), folder.join("installed"));
    if sh.read_file(&installed).ok().as_deref() != Some(PYTHON_PACKAGES) || !python.exists() {
        eprintln!("Installing with pip, into {}: {PYTHON_PACKAGES}", folder.display());
        cmd!(sh, "python3 -m venv --clear {folder}").run()?;
        let install = cmd!(sh, "{python} -m pip install --quiet --disable-pip-version-check");
        install.args(PYTHON_PACKAGES.split(' ')).run()?;
        sh.write_file(installed, PYTHON_PACKAGES)?;
    }
    Ok(python)
}
