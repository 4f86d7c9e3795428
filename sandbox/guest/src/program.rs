//! Names a VMM or a container's runtime, with its version.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// How the names begin of the programs that are asked for their version.
const KNOWN: [&str; 9] = [
    "cloud-hypervisor",
    "crun",
    "docker-runc",
    "firecracker",
    "qemu-kvm",
    "qemu-system-",
    "runc",
    "runsc",
    "youki",
];
const NOBODY: u32 = 65534;
const PATIENCE: Duration = Duration::from_secs(2);

/// `None` unless it is a VMM or a runtime. The version is that of the file which it runs, even if that has been replaced.
pub fn program_of_process(pid: u32) -> Option<String> {
    let link = format!("/proc/{pid}/exe");
    described(&std::fs::read_link(&link).ok()?, link.as_ref())
}

/// For a path, or a name on `PATH`.
pub fn with_version(program: &str) -> Option<String> {
    described(program.as_ref(), &which::which(program).unwrap_or_default())
}

fn described(named: &Path, file: &Path) -> Option<String> {
    let name = named.file_name()?.to_str()?.trim_end_matches(" (deleted)");
    let known = KNOWN.iter().find(|it| name.starts_with(*it))?;
    let name = if known.starts_with("qemu") { "qemu" } else { known };
    Some(format!("{name} {}", version(file).as_deref().unwrap_or("(version unknown)")))
}

/// Whoever chose the file must gain nothing by its being run.
fn version(path: &Path) -> Option<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let (about, own) = (file.metadata().ok()?, nix::unistd::geteuid().as_raw());
    let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    match own {
        0 => _ = command.uid(NOBODY).gid(NOBODY),
        _ if ![0, own].contains(&about.uid()) => return None,
        _ => {}
    }
    let (ours, theirs) = UnixStream::pair().ok()?;
    ours.set_read_timeout(Some(PATIENCE)).ok()?;
    command
        .arg("--version")
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    let mut child = command.stdout(OwnedFd::from(theirs)).spawn().ok()?;
    drop(command);
    let mut banner = String::new();
    let _ = ours.take(256).read_to_string(&mut banner);
    let _ = child.kill().and_then(|()| child.wait());
    version_in(&banner).map(str::to_owned)
}

fn version_in(banner: &str) -> Option<&str> {
    let words = banner.lines().next()?.split_whitespace().skip(1);
    words.map(|word| word.trim_start_matches('v')).find(|word| {
        word.trim_start_matches("release-").starts_with(|it: char| it.is_ascii_digit())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_is_found_in_each_programs_banner() {
        for (banner, version) in [
            ("Firecracker v1.13.1\n\nSupported snapshot data format versions: 8", Some("1.13.1")),
            ("cloud-hypervisor v48.0", Some("48.0")),
            ("QEMU emulator version 7.2.19 (Debian 1:7.2)", Some("7.2.19")),
            ("runc version 1.1.5+ds1\ncommit: 1", Some("1.1.5+ds1")),
            ("runsc version release-20250101.0", Some("release-20250101.0")),
            ("usage: runc", None),
        ] {
            assert_eq!(super::version_in(banner), version);
        }
    }
}
