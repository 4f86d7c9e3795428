//! A sensor on this kernel: for `--local`, a container, or to watch a VMM.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use rustix::thread::{CapabilitySet, capabilities};

use crate::error::Doing;
use crate::sandbox::memory_file;
use crate::{Error, Progress, Result, SENSOR, Sandbox};

const PATIENCE: Duration = Duration::from_secs(60);

/// Why `--local` cannot work here, if it cannot.
pub fn local_obstacle() -> Option<Error> {
    let is_privileged = capabilities(None).is_ok_and(|held| {
        held.effective.contains(CapabilitySet::SYS_ADMIN)
            || held.effective.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    });
    if !is_privileged {
        return Some(Error::Missing(
            "--local loads probes into this kernel, which takes root; a guest needs none".into(),
        ));
    }
    if !Path::new("/sys/kernel/btf/vmlinux").exists() {
        return Some(Error::Missing(
            "--local needs a kernel built with BTF, and this one has none".into(),
        ));
    }
    own_cgroup().err()
}

/// The folder of a cgroup that somebody else made, if it can be recorded.
pub fn container_cgroup(given: &Path) -> Result<PathBuf> {
    let named = format!("the cgroup {}", given.display());
    let folder = given.canonicalize().given(&named)?;
    let refuse = |why: &str| Err(Error::Request(format!("cannot use {named}: {why}")));
    if !statfs(&folder).is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC)
        || !folder.is_dir()
    {
        return refuse(
            "it is not a folder of cgroup v2; the line `0::` in /proc/PID/cgroup names a process's, under the mount that `findmnt -t cgroup2` gives",
        );
    }
    if own_cgroup()?.starts_with(&folder) {
        return refuse("Porthole itself runs in it, and would record its own recording");
    }
    local_obstacle().map_or(Ok(folder), |why| {
        Err(Error::Missing(
            why.to_string().replace("--local", "--cgroup").replace("; a guest needs none", ""),
        ))
    })
}

/// Also gives the cgroup that it will make and watch.
pub fn start_local(progress: &dyn Progress) -> Result<(Sandbox, PathBuf)> {
    if let Some(obstacle) = local_obstacle() {
        return Err(obstacle);
    }
    let started = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let cgroup = own_cgroup()?.join(format!("porthole-{}-{started}", std::process::id()));
    let program = memory_file("porthole-sensor", SENSOR).doing("unpack the sensor")?;
    let (mut sandbox, wire, messages) =
        Sandbox::new(format!("local (porthole {})", env!("CARGO_PKG_VERSION")))?;

    let mut command = sensor(&program, "record", &cgroup);
    command.stdin(wire).stderr(messages);
    // The sensor must survive whatever kills this process, to clean up when the wire closes.
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    sandbox.processes.push(("the sensor", command.spawn().doing("start the sensor")?));
    drop(command);
    let watched = cgroup.clone();
    sandbox.wind_down = Some(Box::new(move |child: &mut Child| {
        let deadline = Instant::now() + Duration::from_secs(10);
        while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        if cgroup.exists() {
            let _ = sensor(&program, "clean", &cgroup).status();
        }
    }));
    Ok((sandbox.await_sensor(PATIENCE, progress)?, watched))
}

fn sensor(program: &File, verb: &str, cgroup: &Path) -> Command {
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command
        .arg0("porthole-sensor")
        .arg(verb)
        .arg(cgroup)
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    command
}

/// The folder of this process's cgroup, so that its limits hold for the workload too.
fn own_cgroup() -> Result<PathBuf> {
    let read = |path| {
        std::fs::read(path)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .doing(format!("read {path}"))
    };
    let (cgroups, mounts) = (read("/proc/self/cgroup")?, read("/proc/self/mountinfo")?);
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::"));
    let mut cgroup_mounts = mounts.lines().filter(|line| line.contains(" - cgroup2 "));
    let folder = cgroup_mounts.find_map(|line| {
        let mut fields = line.split(' ').skip(3);
        let (root, mount_point) = (fields.next()?, fields.next()?);
        Some(Path::new(mount_point).join(Path::new(own?).strip_prefix(root).ok()?))
    });
    folder.ok_or_else(|| Error::Missing("--local needs cgroup v2, which is not mounted".into()))
}
