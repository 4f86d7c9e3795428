//! What a kernel's config lacks for the sensor.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::OLDEST;
use crate::error::Doing;
use crate::{Error, Result, compressed};

/// After decompression. A distribution's config is under 300 KiB.
const LIMIT: u64 = 4 << 20;

#[derive(Debug)]
pub struct Need {
    pub purpose: &'static str,
    pub is_required: bool,
    /// Each is `CONFIG_A`, or `CONFIG_A or CONFIG_B`. With none, the need is met.
    pub missing: Vec<&'static str>,
    /// What does not work without it.
    pub cost: &'static str,
}

#[derive(Debug)]
pub struct Checked {
    /// From the header comment, which a fragment lacks.
    pub release: Option<String>,
    pub is_too_old: bool,
    /// Only if it is not x86-64.
    pub architecture: Option<String>,
    /// All of them, met or not.
    pub needs: Vec<Need>,
}

struct Wanted {
    purpose: &'static str,
    is_required: bool,
    takes_modules: bool,
    options: &'static [&'static str],
    cost: &'static str,
}

/// `export/kernel.config` gives the reasons, and what these options depend on.
const WANTED: &[Wanted] = &[
    Wanted {
        purpose: "probes",
        is_required: true,
        takes_modules: false,
        options: &[
            "CONFIG_BPF_SYSCALL",
            "CONFIG_BPF_JIT",
            "CONFIG_BPF_EVENTS",
            "CONFIG_DEBUG_INFO_BTF",
            "CONFIG_INET",
            "CONFIG_UNIX",
            "CONFIG_CGROUPS",
            "CONFIG_PROC_FS",
            "CONFIG_SYSFS",
            "CONFIG_EPOLL",
            "CONFIG_EVENTFD",
        ],
        cost: "the sensor cannot start",
    },
    Wanted {
        purpose: "transport",
        is_required: true,
        takes_modules: true,
        options: &["CONFIG_VIRTIO_VSOCKETS or CONFIG_VIRTIO_CONSOLE"],
        cost: "the sensor has no virtio device to reach the host by",
    },
    Wanted {
        purpose: "vsock",
        is_required: false,
        takes_modules: true,
        options: &["CONFIG_VIRTIO_VSOCKETS"],
        cost: "--vsock and --vsock-cid cannot reach the sensor",
    },
    Wanted {
        purpose: "hooks",
        is_required: false,
        takes_modules: false,
        options: &[
            "CONFIG_FUNCTION_TRACER",
            "CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS",
            "CONFIG_SECURITY_PATH",
        ],
        cost: "paths of renames, unlinks and the like are looked up afterwards, and have no inode",
    },
    Wanted {
        purpose: "TLS",
        is_required: false,
        takes_modules: false,
        options: &["CONFIG_UPROBE_EVENTS"],
        cost: "the plaintext of TLS connections is not recorded",
    },
];

/// Reads a config, which may be compressed or come through a pipe.
pub fn check(path: &Path) -> Result<Checked> {
    let named = format!("the kernel config {}", path.display());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(compressed::contents)
        .and_then(|contents| contents.take(LIMIT + 1).read_to_end(&mut bytes))
        .given(&named)?;
    let refusal = |cause: &str| Error::Request(format!("cannot use {named}: {cause}"));
    if bytes.is_empty() {
        return Err(refusal("it is empty"));
    }
    if bytes.contains(&0) {
        return Err(refusal(
            "it is not UTF-8 text. For a kernel image, give the .config that it was built from",
        ));
    }
    if bytes.len() as u64 > LIMIT {
        return Err(refusal(&format!("it is larger than {} MiB", LIMIT >> 20)));
    }
    judge(&String::from_utf8_lossy(&bytes))
        .ok_or_else(|| refusal("it has no Linux options, such as CONFIG_BPF_SYSCALL=y"))
}

/// Gives nothing for a text that names no wanted option: other projects write `CONFIG_` lines too.
fn judge(text: &str) -> Option<Checked> {
    let lines = || text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim);
    let values: HashMap<&str, char> = lines().filter_map(setting).collect();
    let options = WANTED.iter().flat_map(|wanted| wanted.options);
    options.flat_map(|option| option.split(" or ")).find(|name| values.contains_key(name))?;

    let has = |name: &str, value: char| values.get(name) == Some(&value);
    let need = |wanted: &Wanted| {
        let serves = |name: &str| has(name, 'y') || (wanted.takes_modules && has(name, 'm'));
        let options = wanted.options.iter().copied();
        Need {
            purpose: wanted.purpose,
            is_required: wanted.is_required,
            missing: options.filter(|option| !option.split(" or ").any(serves)).collect(),
            cost: wanted.cost,
        }
    };
    let (architecture, release) = lines().find_map(header).unzip();
    // The header says `x86` for both widths.
    let architecture = match architecture {
        _ if has("CONFIG_X86_64", 'y') => None,
        _ if has("CONFIG_X86_32", 'y') => Some("i386"),
        _ if has("CONFIG_ARM64", 'y') => Some("arm64"),
        named => named.filter(|name| !matches!(*name, "x86" | "x86_64")),
    };
    Some(Checked {
        release: release.map(str::to_owned),
        is_too_old: release.and_then(version).is_some_and(|version| version < OLDEST),
        architecture: architecture.map(str::to_owned),
        needs: WANTED.iter().map(need).collect(),
    })
}

/// An option, and the first letter of its value, which is all that Kconfig reads of a switch.
fn setting(line: &str) -> Option<(&str, char)> {
    match line.strip_prefix("# ") {
        Some(comment) => Some((comment.strip_suffix(" is not set")?, 'n')),
        None => line.split_once('=').and_then(|(name, value)| Some((name, value.chars().next()?))),
    }
}

/// The architecture and the release in `# Linux/x86 6.1.0 Kernel Configuration`.
fn header(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix("# Linux/")?.strip_suffix(" Kernel Configuration")?.split_once(' ')
}

fn version(release: &str) -> Option<[u32; 2]> {
    let mut numbers = release.split(['.', '-', '+']).map(|number| number.parse::<u32>().ok());
    Some([numbers.next()??, numbers.next()??])
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{self, Write};
    use std::os::fd::AsRawFd;

    use super::*;

    const FRAGMENT: &str = include_str!("../../export/kernel.config");

    fn check_bytes(bytes: &[u8]) -> Result<Checked> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(file.path(), bytes).unwrap();
        check(file.path())
    }

    fn headed(header: &str, last_lines: &str) -> String {
        format!("# Linux/{header} Kernel Configuration\n{FRAGMENT}{last_lines}")
    }

    fn missing(checked: &Checked) -> Vec<(&'static str, &'static str)> {
        let of = |need: &Need| -> Vec<_> {
            need.missing.iter().map(|&option| (need.purpose, option)).collect()
        };
        checked.needs.iter().flat_map(of).collect()
    }

    fn missing_after(last_lines: &str) -> Vec<(&'static str, &'static str)> {
        missing(&judge(&headed("x86 6.1.0", last_lines)).unwrap())
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[track_caller]
    fn assert_refused(result: Result<Checked>, cause: &str) {
        match result {
            Err(Error::Request(message)) => assert!(message.contains(cause), "{message}"),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_shipped_fragment_meets_every_need() {
        let checked = check_bytes(FRAGMENT.as_bytes()).unwrap();
        assert!(missing(&checked).is_empty(), "{checked:?}");
        assert_eq!(checked.needs.len(), WANTED.len());
        assert_eq!((checked.release, checked.architecture), (None, None));
        assert!(!checked.is_too_old);
    }

    #[test]
    fn a_later_line_overrides_an_earlier_one() {
        let btf = [("probes", "CONFIG_DEBUG_INFO_BTF")];
        assert_eq!(missing_after("# CONFIG_DEBUG_INFO_BTF is not set\n"), btf);
        assert_eq!(missing_after("CONFIG_DEBUG_INFO_BTF=n\n# CONFIG_DEBUG_INFO_BTF=y\n"), btf);
        assert!(missing_after("CONFIG_UPROBE_EVENTS=n\nCONFIG_UPROBE_EVENTS=y # TLS").is_empty());
    }

    #[test]
    fn only_a_transport_may_be_a_module() {
        assert!(missing_after("CONFIG_VIRTIO_VSOCKETS=m\nCONFIG_VIRTIO_CONSOLE=m\n").is_empty());
        assert_eq!(missing_after("CONFIG_UNIX=m\n"), [("probes", "CONFIG_UNIX")]);
    }

    #[test]
    fn either_transport_serves() {
        let vsock = ("vsock", "CONFIG_VIRTIO_VSOCKETS");
        assert!(missing_after("CONFIG_VIRTIO_CONSOLE=n\n").is_empty());
        assert_eq!(missing_after("CONFIG_VIRTIO_VSOCKETS=n\n"), [vsock]);
        assert_eq!(
            missing_after("CONFIG_VIRTIO_VSOCKETS=n\nCONFIG_VIRTIO_CONSOLE=n\n"),
            [("transport", "CONFIG_VIRTIO_VSOCKETS or CONFIG_VIRTIO_CONSOLE"), vsock]
        );
    }

    #[test]
    fn releases_are_compared_as_numbers() {
        for (release, is_too_old) in [
            ("5.15.0-91-generic", true),
            ("6.0.19", true),
            ("6.1.0-rc1", false),
            ("6.12.9", false),
            ("10.0.0", false),
        ] {
            let checked = judge(&headed(&format!("x86_64 {release}"), "")).unwrap();
            assert_eq!(checked.release.as_deref(), Some(release));
            assert_eq!(checked.is_too_old, is_too_old, "{release}");
        }
    }

    #[test]
    fn another_architecture_is_named() {
        let of = |text: &str| judge(text).unwrap().architecture;
        assert_eq!(of(&headed("x86 6.1.0", "CONFIG_X86_64=y\n")), None);
        assert_eq!(of(&headed("x86 6.1.0", "CONFIG_X86_32=y\n")).as_deref(), Some("i386"));
        assert_eq!(of(&headed("riscv 6.1.0", "")).as_deref(), Some("riscv"));
        assert_eq!(of("CONFIG_ARM64=y\nCONFIG_INET=y\n").as_deref(), Some("arm64"));
    }

    #[test]
    fn a_config_reads_the_same_however_it_was_saved() {
        let text = headed("x86 6.12.9", "# CONFIG_SECURITY_PATH is not set\n");
        for bytes in [
            gzip(text.as_bytes()),
            zstd::encode_all(text.as_bytes(), 1).unwrap(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
            text.replace('\n', " \n  ").into_bytes(),
            [text.as_bytes(), &b"# caf\xe9"[..]].concat(),
        ] {
            let checked = check_bytes(&bytes).unwrap();
            assert_eq!(checked.release.as_deref(), Some("6.12.9"));
            assert_eq!(missing(&checked), [("hooks", "CONFIG_SECURITY_PATH")]);
        }
    }

    #[test]
    fn a_pipe_serves_as_a_file() {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(FRAGMENT.as_bytes()).unwrap();
        drop(writer);
        let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
        assert!(missing(&check(Path::new(&path)).unwrap()).is_empty());
    }

    #[test]
    fn what_is_no_config_is_refused_with_the_cause() {
        let folder = tempfile::tempdir().unwrap();
        assert_refused(check(&folder.path().join("absent")), "No such file");
        assert_refused(check(folder.path()), "Is a directory");
        assert_refused(check_bytes(b""), "is empty");
        assert_refused(check_bytes(b"\x7fELF\x02\x01\x01\0CONFIG_INET=y\n"), "kernel image");
        assert_refused(check(Path::new("/dev/zero")), "not UTF-8 text");
        assert_refused(check_bytes(b"CONFIG_HAVE_DOT_CONFIG=y\nname=value\n"), "no Linux options");
        assert_refused(check_bytes(&gzip(FRAGMENT.as_bytes())[..100]), "cannot use");
        assert_refused(check_bytes(&gzip(&vec![b'#'; 5 << 20])), "larger than 4 MiB");
    }
}
