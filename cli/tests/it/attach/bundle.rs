//! An OCI bundle, and a cgroup for it, that go when the test does.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::image::busybox_root;
use crate::lab::{self, Lab};

pub struct Bundle {
    pub folder: PathBuf,
    pub name: String,
    pub cgroup: PathBuf,
    pub config: Value,
}

impl Bundle {
    /// Confined as an engine would have it.
    pub fn new(lab: &Lab, name: &str, argv: &[&str]) -> Self {
        let folder = lab.path(name);
        busybox_root(&folder.join("rootfs"));
        let name = format!("{}-{name}", lab.path("").file_name().unwrap().display());
        let listed = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let path =
            Path::new(listed.lines().find_map(|it| it.strip_prefix("0::")).unwrap()).join(&name);
        let cgroup = lab::cgroup_of(std::process::id()).join(&name);
        std::fs::create_dir(&cgroup).unwrap();
        let (few, namespaces) =
            (["CAP_KILL"], ["pid", "network", "ipc", "uts", "mount"].map(|it| json!({"type": it})));
        let config = json!({
            "ociVersion": "1.0.2",
            "process": {"user": {"uid": 0, "gid": 0}, "args": argv, "env": ["PATH=/bin", "HOME=/root"], "cwd": "/",
                "capabilities": {"bounding": few, "effective": few, "permitted": few}},
            "root": {"path": "rootfs"},
            "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}, {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}],
            "linux": {"namespaces": namespaces, "cgroupsPath": path,
                "seccomp": {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["kexec_load"], "action": "SCMP_ACT_ERRNO"}]}},
        });
        Self { folder, name, cgroup, config }
    }

    pub fn option(&self) -> String {
        format!("--cgroup={}", self.cgroup.display())
    }

    pub fn mount(&mut self, source: &Path, destination: &str, options: &[&str]) {
        let mount = json!({"destination": destination, "type": "bind", "source": source, "options": options});
        self.config["mounts"].as_array_mut().unwrap().push(mount);
    }

    /// `program` with its options, and then `words` and the container's name.
    pub fn command(&self, program: &[&str], words: &[&str]) -> Command {
        std::fs::write(self.folder.join("config.json"), self.config.to_string()).unwrap();
        let mut command = Command::new(program[0]);
        command
            .current_dir(&self.folder)
            .args(["--root", "state"])
            .args(&program[1..])
            .args(words)
            .arg(&self.name);
        command.stdin(Stdio::null());
        command
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        let _ = self.command(&["runc"], &["delete", "--force"]).output();
        let _ = std::fs::remove_dir(&self.cgroup);
    }
}
