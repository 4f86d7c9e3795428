//! The limits and denials that are set in the guest.

use std::os::unix::fs::FileTypeExt;

use super::{fired, lines};
use crate::lab::{Lab, fail, succeed};

const POLICY: &str = "[limits]\ncpus = 0.9\nmemory = '128MiB'\nprocesses = 12\ndisk = '4MiB'
[deny]\nsyscalls = ['uname']\npaths = ['/workspace/.env', '/workspace/private', '~/.aws']\nwrites = ['/workspace/hooks']";

const SCRIPT: &str = r#"
try() { name=$1; shift; if "$@" > /dev/null 2>&1; then echo "$name works"; else echo "$name fails"; fi; }
try uname uname
try file cat .env
try link cat link
try folder cat private/key
try home mkdir ~/.aws/config
try rename mv .env moved
try unmount umount .env
try remount mount -t virtiofs share2 /mnt
try hook cp /bin/true hooks/new
try read_hook cat hooks/old
try beside cp hooks/old beside
try small dd if=/dev/zero of=/tmp/small bs=1M count=1
for place in /tmp ~ /workspace; do try large dd if=/dev/zero of=$place/large bs=1M count=5; rm $place/large; done
try memory dd if=/dev/zero of=/dev/null bs=200M count=1
echo "cpus $(nproc) $(cat /sys/fs/cgroup/workload/cpu.max)"
try forks sh -c 'for n in $(seq 20); do sleep 9 & done'
"#;

#[test]
fn root_in_a_guest_meets_each_limit_and_denial() {
    let lab = Lab::new();
    lab.write("policy.toml", POLICY);
    [".env", "private/key", "hooks/old"].iter().for_each(|name| lab.write(name, "decoy"));
    std::os::unix::fs::symlink(".env", lab.workspace().join("link")).unwrap();
    let printed = lab.record(&["--policy", "policy.toml", "--user=0"], SCRIPT);
    let working = Vec::from_iter(printed.lines().filter(|line| !line.ends_with(" fails")));
    assert_eq!(
        (working, printed.lines().count()),
        (vec!["read_hook works", "beside works", "small works", "cpus 1 90000 100000"], 18)
    );

    assert_eq!(
        lines(
            &lab,
            "select distinct op, path from files where detail = 'denied by the policy' and path != '/root/.aws' order by 2, 1"
        ),
        [
            "mkdir /root/.aws/config",
            "open /workspace/.env",
            "rename /workspace/.env",
            "open /workspace/hooks/new",
            "open /workspace/private/key"
        ]
    );
    assert!(
        lab.count(
            "syscalls where name = 'uname' and errno = 1 and detail like 'denied by seccomp%'"
        ) > 0
    );
    assert_eq!(
        lines(
            &lab,
            "select split_part(reason, ':', 1) from lifecycle where event = 'limit' order by seq"
        ),
        ["memory", "processes"]
    );
    assert!(
        ["path_denied", "seccomp_denial"]
            .iter()
            .all(|rule| fired(&lab).contains(&(*rule).to_owned()))
    );
}

#[test]
fn a_session_is_killed_at_its_time_limit() {
    let lab = Lab::new();
    lab.write("policy.toml", "[limits]\ntime = '1s'");
    fail(
        &mut lab.shell(&["--policy", "policy.toml", "--local"], "sleep 600"),
        137,
        "it reached its time limit of 1s",
    );
    assert_eq!(lines(&lab, "select exit_code, complete from sessions"), ["137 true"]);
}

#[test]
fn a_kill_that_comes_while_the_probes_load_still_ends_the_command() {
    let lab = Lab::new();
    let mut run =
        lab.shell(&["--local"], "sleep 60").stderr(std::process::Stdio::null()).spawn().unwrap();
    let sockets = || {
        walkdir::WalkDir::new(lab.path("store"))
            .into_iter()
            .flatten()
            .any(|it| it.file_type().is_socket())
    };
    while !sockets() {
        assert!(run.try_wait().unwrap().is_none());
    }
    succeed(&mut lab.porthole(&["kill", "last"]));
    assert_eq!(run.wait().unwrap().code(), Some(137));
}

#[test]
fn a_flood_of_rows_ends_its_session_at_the_limit() {
    let lab = Lab::new();
    lab.write("policy.toml", "[limits]\nrecord = '1MiB'");
    let mut run = lab.shell(
        &["--policy", "policy.toml", "--local"],
        "for n in $(seq 200000); do : < policy.toml; done",
    );
    fail(&mut run, 125, "its rows passed their limit");
    assert!(lab.count("events") < 5000);
    assert_eq!(fired(&lab), ["sensor_stream_broken"]);
}
