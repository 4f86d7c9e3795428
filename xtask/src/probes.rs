//! The compiled probes are committed, so that installing needs only stable Rust. A stamp beside
//! them ties the object to the source that it was built from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;
use xshell::{Cmd, Shell, cmd};

use crate::{setup, target_folder};

/// Each is `probes/ebpf/NAME.o`.
const OBJECTS: [&str; 2] = ["probes", "tap"];
const STAMP: &str = "probes/ebpf/probes.stamp";
const SOURCES: [&str; 6] = [
    "probes/abi/src/kernel",
    "probes/abi/src/lib.rs",
    "probes/abi/src/slot.rs",
    "probes/ebpf/Cargo.lock",
    "probes/ebpf/Cargo.toml",
    "probes/ebpf/src",
];
const FOR_X86_64: &str = "--cfg=bpf_target_arch=\"x86_64\"";
const LINKER_VERSION: &str = "0.13.0";

fn stamp(sh: &Shell) -> Result<String> {
    let (root, mut source) = (sh.current_dir(), blake3::Hasher::new());
    for entry in SOURCES.iter().flat_map(|path| WalkDir::new(root.join(path)).sort_by_file_name()) {
        let path = entry?.into_path();
        if path.is_file() {
            source.update(path.strip_prefix(&root)?.as_os_str().as_encoded_bytes());
            source.update(blake3::hash(&sh.read_binary_file(path)?).as_bytes());
        }
    }
    let mut stamp = format!("source {}\n", source.finalize());
    for name in OBJECTS {
        stamp += &format!("{name} {}\n", blake3::hash(&sh.read_binary_file(committed(name))?));
    }
    Ok(stamp)
}

fn committed(name: &str) -> PathBuf {
    format!("probes/ebpf/{name}.o").into()
}

pub fn check_fresh(sh: &Shell) -> Result<()> {
    ensure!(
        sh.read_file(STAMP)? == stamp(sh)?,
        "the objects in probes/ebpf were built from other source; run `cargo xtask probes`"
    );
    Ok(())
}

/// As a program for this machine, which is all that clippy needs, and takes no eBPF toolchain.
pub fn lint(sh: &Shell) -> Result<()> {
    Ok(cargo(sh, "clippy", &[])?
        .args(["--target", "x86_64-unknown-linux-gnu", "--", "-D", "warnings"])
        .run()?)
}

pub fn rebuild(sh: &Shell) -> Result<()> {
    let built = compile(sh)?;
    for name in OBJECTS {
        sh.write_file(committed(name), sh.read_binary_file(built.join(name))?)?;
    }
    Ok(sh.write_file(STAMP, stamp(sh)?)?)
}

/// Names and debug data depend on the checkout's path, so this compares the size of the code.
pub fn check_reproduces(sh: &Shell) -> Result<()> {
    let built = compile(sh)?;
    let code = |object: &Path| -> Result<Vec<String>> {
        let headers = cmd!(sh, "readelf --section-headers --wide {object}").read()?;
        let executable = headers.lines().filter(|line| line.contains(" AX "));
        Ok(executable
            .filter_map(|line| line.split_whitespace().rev().nth(5).map(str::to_owned))
            .collect())
    };
    for name in OBJECTS {
        let sizes = code(&committed(name))?;
        ensure!(
            !sizes.is_empty() && sizes == code(&built.join(name))?,
            "the source does not compile to {name}.o"
        );
    }
    Ok(())
}

fn cargo<'a>(sh: &'a Shell, verb: &str, flags: &[String]) -> Result<Cmd<'a>> {
    let target = target_folder(sh)?.join("ebpf");
    let command = cmd!(
        sh,
        "cargo {verb} --locked --manifest-path probes/ebpf/Cargo.toml --target-dir {target}"
    );
    let flags = [&[FOR_X86_64.to_owned()], flags].concat().join("\x1f");
    Ok(command
        .env_remove(crate::COMPILER)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags))
}

/// Gives the folder of the objects.
fn compile(sh: &Shell) -> Result<PathBuf> {
    let sysroot = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?);
    let (library, linker) = (library_source(sh, &sysroot)?, linker(sh, &sysroot)?);
    let home = std::env::home_dir().context("HOME is not set")?;
    let cargo_home =
        std::env::var_os("CARGO_HOME").map_or_else(|| home.join(".cargo"), PathBuf::from);
    let mut hidden = vec![
        (home, "home"),
        (sh.current_dir(), "."),
        (library.clone(), "library"),
        (target_folder(sh)?, "target"),
    ];
    hidden.extend(
        sh.read_dir(cargo_home.join("registry/src"))?
            .into_iter()
            .map(|registry| (registry, "crates")),
    );
    let mut flags = vec!["-Clink-arg=--btf".to_owned(), "-Ctarget-cpu=v3".to_owned()];
    flags.extend(
        hidden.iter().map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display())),
    );

    let path = std::env::join_paths(
        [linker].into_iter().chain(std::env::split_paths(&sh.var_os("PATH").unwrap_or_default())),
    )?;
    let build =
        cargo(sh, "build", &flags)?.args(["--target", "bpfel-unknown-none", "-Zbuild-std=core"]);
    build.env("PATH", path).env("__CARGO_TESTS_ONLY_SRC_ROOT", library).run()?;
    Ok(target_folder(sh)?.join("ebpf/bpfel-unknown-none/debug"))
}

/// The source of `core`, which has no build for eBPF.
fn library_source(sh: &Shell, sysroot: &Path) -> Result<PathBuf> {
    let fallback = setup::tools_folder()?.join("rust-src");
    let find = || {
        [sysroot, &fallback]
            .into_iter()
            .map(|root| root.join("lib/rustlib/src/rust/library"))
            .find(|it| it.exists())
    };
    if find().is_none() {
        eprintln!("Installing the eBPF toolchain: rust-src, with rustup or else from conda-forge");
        if cmd!(sh, "rustup component add rust-src").run().is_err() {
            let version = cmd!(sh, "rustc --version").read()?;
            let package = format!("rust-src={}", version.split(' ').nth(1).unwrap_or_default());
            cmd!(sh, "micromamba create --yes --prefix {fallback} --channel conda-forge --no-deps {package}").run()?;
        }
    }
    find().context("rust-src was installed, but is not there")
}

/// The folder of a bpf-linker that uses rustc's own LLVM.
fn linker(sh: &Shell, sysroot: &Path) -> Result<PathBuf> {
    let (root, prefix) =
        (setup::tools_folder()?.join("bpf-linker"), setup::tools_folder()?.join("llvm"));
    if !root.join("bin/bpf-linker").exists() {
        eprintln!(
            "Installing the eBPF toolchain: bpf-linker {LINKER_VERSION}, into {}",
            root.display()
        );
        let is_llvm = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libLLVM.so.22"))
        };
        let llvm = sh
            .read_dir(sysroot.join("lib"))?
            .into_iter()
            .find(is_llvm)
            .context("the probes need a Rust with LLVM 22, such as 1.95")?;
        sh.remove_path(&prefix)?;
        let folder = sh.create_dir(prefix.join("lib"))?;
        for name in [llvm.file_name().unwrap_or_default(), "libLLVM.so".as_ref()] {
            std::os::unix::fs::symlink(&llvm, folder.join(name))?;
        }
        let install =
            cmd!(sh, "cargo install bpf-linker --version {LINKER_VERSION} --locked --root {root}");
        install
            .args(["--no-default-features", "--features", "llvm-22"])
            .env("LLVM_PREFIX", prefix)
            .run()?;
    }
    Ok(root.join("bin"))
}
