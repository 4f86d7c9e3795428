//! A sandbox that fails says why, keeps its rows, and leaves nothing behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{self, Lab, fail, succeed};
use crate::streams::GUEST_AND_LOCAL;

pub fn descendants(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let listed: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let children = listed.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// Empty once the process has ended.
pub fn command_line(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

fn sleeper(lab: &Lab, options: &[&str]) -> Child {
    let child =
        lab.shell(options, "setsid sleep 600 & wait").stderr(Stdio::piped()).spawn().unwrap();
    lab::wait_until("it sleeps", || lab.count("execs where exe like '%/sleep' and errno = 0") == 1);
    child
}

fn assert_kept_and_incomplete(lab: &Lab, reason: &str) {
    let session = lab.row("select * from sessions where not complete and ended_at is not null");
    assert!(session["end_reason"].as_str().unwrap().contains(reason), "{session}");
    assert_eq!(lab.count("execs where exe like '%/sleep' and errno = 0"), 1);
    assert_eq!(lab.count("gaps where kind = 'lost'"), 1);
}

#[test]
fn a_guest_that_never_boots_ends_with_125() {
    let lab = Lab::new();
    fs::write(lab.path("vmlinuz"), "not a kernel".repeat(2000)).unwrap();
    fail(&mut lab.shell(&["--kernel", "../vmlinuz"], "true"), 125, "did not start");
    fail(&mut lab.shell(&["--boot-timeout", "200ms"], "true"), 125, "did not boot in 200ms");
    assert_eq!(lab.count("sessions where not complete and exit_code = 125"), 2);
}

#[test]
fn a_guest_that_panics_ends_with_125() {
    let lab = Lab::new();
    let script = "sleep 0; read -r _; echo c > /proc/sysrq-trigger";
    let mut run = lab.shell(&["--user=0"], script);
    let mut child = run.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    lab::wait_until("it sleeps", || lab.count("execs where exe like '%/sleep' and errno = 0") == 1);
    drop(child.stdin.take());
    lab::assert_failed(&child.wait_with_output().unwrap(), 125, "panicked: sysrq triggered crash");
    assert_kept_and_incomplete(&lab, "panicked");
}

#[test]
fn a_guest_whose_qemu_or_file_server_is_killed_ends_with_125() {
    for (part, cause) in
        [("qemu-system", "QEMU was killed"), ("file-server", "a file server was killed")]
    {
        let lab = Lab::new();
        let child = sleeper(&lab, &[]);
        let own = descendants(child.id()).into_iter().find(|&pid| command_line(pid).contains(part));
        kill(Pid::from_raw(own.unwrap() as i32), Signal::SIGKILL).unwrap();
        lab::assert_failed(&child.wait_with_output().unwrap(), 125, cause);
        assert_kept_and_incomplete(&lab, cause);
    }
}

#[test]
fn nothing_outlives_a_killed_porthole() {
    for options in GUEST_AND_LOCAL {
        let lab = Lab::new();
        let mut child = sleeper(&lab, options);
        let started = descendants(child.id());
        assert!(started.len() >= 3, "{started:?}");
        let cgroups = started.iter().map(|&pid| lab::cgroup_of(pid));
        let made = Vec::from_iter(cgroups.filter(|it| *it != lab::cgroup_of(child.id())));
        assert!(made.iter().any(|it| it.exists()));

        child.kill().unwrap();
        child.wait().unwrap();
        lab::wait_until("its processes end", || {
            started.iter().all(|&pid| command_line(pid).is_empty())
        });
        assert!(!made.iter().any(|it| it.exists()));
        assert!(
            !fs::read_to_string("/proc/mounts").unwrap().contains(lab.path("").to_str().unwrap())
        );
        assert_kept_and_incomplete(&lab, "the recorder stopped");
    }
}

#[test]
fn a_missing_command_and_a_worktree_name_the_mounts_that_mend_them() {
    let lab = Lab::new();
    let (bin, repository) = (lab.path("home/.local/bin"), lab.path("repository"));
    fs::create_dir_all(&bin).unwrap();
    fs::write(bin.join("tool"), "#!/bin/sh\ngit status").unwrap();
    fs::set_permissions(bin.join("tool"), fs::Permissions::from_mode(0o755)).unwrap();
    let script = "git init -q repository && cd repository \
        && git -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m first \
        && git worktree add -q ../workspace";
    succeed(Command::new("sh").args(["-c", script]).current_dir(lab.path("")));
    let run = |mounts: &[&str]| {
        let mut command = lab.porthole(&["run", "--workspace", "."]);
        command.args(mounts.iter().flat_map(|mount| ["--mount", mount])).args(["--", "tool"]);
        command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
        command
    };
    let mounts = [bin.display().to_string(), format!("{}/.git:rw", repository.display())];
    let output = run(&[]).output().unwrap();
    mounts
        .iter()
        .for_each(|mount| lab::assert_failed(&output, 127, &format!("add --mount {mount}\n")));
    assert!(succeed(&mut run(&[&mounts[0], &mounts[1]])).contains("On branch workspace"));
    fail(&mut lab.porthole(&["run", "--local", "--", "no-such-tool"]), 127, "command not found");
}

#[test]
fn a_share_that_holds_the_store_or_the_keys_is_refused() {
    let lab = Lab::new();
    std::os::unix::fs::symlink(lab.path(""), lab.workspace().join("up")).unwrap();
    fail(&mut lab.shell(&["--mount", "up:/all"], "true"), 2, "could reach the store");
    fail(&mut lab.shell(&["--store", "not/yet/made"], "true"), 2, "could reach the store");
    let mut keys_inside = lab.shell(&[], "true");
    fail(
        keys_inside.env("XDG_CONFIG_HOME", lab.workspace().join(".config")),
        2,
        "could reach the keys",
    );
}

#[test]
fn doctor_passes_here_and_names_what_is_missing_elsewhere() {
    let lab = Lab::new();
    let report = succeed(&mut lab.porthole(&["doctor"]));
    for check in ["store", "QEMU", "kernel", "guest", "--local"] {
        assert!(report.contains(&format!("ok    {check} ")), "{report}");
    }
    let output = lab.porthole(&["doctor"]).env("PATH", "/nowhere").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("install the package qemu-system-x86")
    );
}
