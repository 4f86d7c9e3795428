use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::json;

use super::bundle::Bundle;
use super::{Attached, Owned, await_rows};
use crate::lab::{self, Lab, lines, succeed, wait_until};
use crate::network::world;

fn is_frozen(cgroup: &Path) -> bool {
    std::fs::read_to_string(cgroup.join("cgroup.freeze")).unwrap() == "1\n"
}

fn run_detached(bundle: &Bundle) {
    let mut command = bundle.command(&["runc"], &["run", "--detach"]);
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
}

#[test]
fn each_careless_start_is_a_finding_whether_it_was_seen_or_came_before() {
    let lab = Lab::new();
    let (_engine, socket) =
        (UnixListener::bind(lab.path("docker.sock")).unwrap(), lab.path("docker.sock"));
    let faults = [
        "",
        "container_privileged",
        "container_unfiltered",
        "container_given_engine",
        "container_given_host_root",
    ];
    for (fault, is_late) in faults.iter().flat_map(|fault| [(*fault, false), (*fault, true)]) {
        let name = format!("case-{fault}-{is_late}");
        let mut bundle =
            Bundle::new(&lab, &name, if is_late { &["/bin/sleep", "600"] } else { &["/bin/true"] });
        match fault {
            "container_privileged" => {
                bundle.config["process"]["capabilities"]["bounding"] = json!(["CAP_SYS_ADMIN"])
            }
            "container_unfiltered" => bundle.config["linux"]["seccomp"] = json!(null),
            "container_given_engine" => bundle.mount(&socket, "/run/engine", &["bind"]),
            "container_given_host_root" => bundle.mount("/".as_ref(), "/host", &["bind", "ro"]),
            _ => {}
        }
        if is_late {
            run_detached(&bundle);
            Attached::start(&lab, &[&bundle.option(), "--name", &name]).detach();
        } else {
            let attached = Attached::start(&lab, &[&bundle.option(), "--name", &name]);
            succeed(&mut bundle.command(&["runc"], &["run"]));
            attached.await_end();
        }
        let found = lines(
            &lab,
            &format!(
                "select rule from findings join sessions using (session_id) where name = '{name}'"
            ),
        );
        assert_eq!(found, Vec::from_iter(Some(fault).filter(|it| !it.is_empty())), "{name}");
    }
    assert_eq!(
        lab.count(
            "processes where was_running and cmdline = '/bin/sleep 600' and exe = '/bin/busybox'"
        ),
        5
    );
}

#[test]
fn a_running_container_has_its_files_secrets_and_entrants_recorded_and_is_left_as_it_was() {
    let (lab, secret) = (Lab::new(), "q8Zr2LmT5vXw9KpB3nHs7YdC");
    let mut bundle = Bundle::new(&lab, "box", &["/bin/sleep", "600"]);
    bundle.config["process"]["env"]
        .as_array_mut()
        .unwrap()
        .push(json!(format!("API_TOKEN={secret}")));
    bundle.mount(&lab.workspace(), "/shared", &["bind"]);
    lab.write("notes", "from the host");
    run_detached(&bundle);
    let exec = |script: &str| {
        let mut command = bundle.command(&["runc"], &["exec"]);
        command.args(["/bin/sh", "-c", script]);
        command
    };
    let attached = Attached::start(
        &lab,
        &[
            &bundle.option(),
            "--workspace",
            ".:/shared",
            "--ring-size",
            "1MiB",
            "--max-pause",
            "10m",
        ],
    );
    succeed(&mut exec(
        "/bin/cat /shared/notes; echo made > /shared/new; /bin/echo $API_TOKEN; /bin/sleep 1",
    ));
    succeed(Command::new("/bin/true").arg("outside"));
    await_rows(&lab, "io where stream = 'file' and text = 'from the host'");
    await_rows(&lab, "execs where cmdline like '/bin/echo [masked%' and sha256 is not null");
    succeed(&mut lab.porthole(&["freeze", "last"]));
    wait_until("it is frozen", || is_frozen(&bundle.cgroup));
    attached.detach();
    assert!(!is_frozen(&bundle.cgroup));
    assert_eq!(
        lab.count(&format!("events where summary like '%{secret}%' or summary like '%outside%'")),
        0
    );
    assert_eq!(lab.count("findings"), 0);
    assert!(
        succeed(&mut lab.porthole(&["show", "last"])).contains("(already running) /bin/sleep 600")
    );
    succeed(&mut lab.porthole(&["checkout", "last", "--at", "end", "../copy"]));
    assert_eq!(std::fs::read_to_string(lab.path("copy/new")).unwrap(), "made\n");

    // A recorder that dies while the container waits for it.
    let attached =
        Attached::start(&lab, &[&bundle.option(), "--ring-size", "1MiB", "--max-pause", "10m"]);
    attached.signal(Signal::SIGSTOP);
    let mut flood = Owned(
        exec("n=0; while [ $n -lt 100000 ]; do : < /shared/notes; n=$((n + 1)); done")
            .spawn()
            .unwrap(),
    );
    wait_until("it is paused", || is_frozen(&bundle.cgroup));
    drop(attached);
    assert!(flood.0.wait().unwrap().success());

    let attached = Attached::start(&lab, &[&bundle.option()]);
    succeed(&mut lab.porthole(&["kill", "last"]));
    attached.await_end();
    assert_eq!(
        lines(
            &lab,
            "select signal from processes where cmdline = '/bin/sleep 600' and signal is not null"
        ),
        ["9"]
    );
}

#[test]
fn traffic_is_cut_only_by_a_policy_and_a_tap_that_vanishes_is_named() {
    world::within(|world| {
        let lab = Lab::new();
        let bundle = Bundle::new(&lab, "box", &["/bin/sleep", "600"]);
        run_detached(&bundle);
        let pid =
            std::fs::read_to_string(bundle.cgroup.join("cgroup.procs")).unwrap().trim().to_owned();
        let set_up = format!(
            "ip link add veth0 type veth peer name eth0 netns {pid}; ip address add 10.8.0.1/24 dev veth0; ip link set veth0 up
            nsenter -n -t {pid} sh -ec 'ip address add 10.8.0.2/24 dev eth0; ip link set eth0 up; ip route add default via 10.8.0.1'"
        );
        succeed(Command::new("sh").args(["-ec", &set_up]));
        let dial = |words: &str| {
            let script =
                format!("echo {words} | nc 192.0.2.10 80; echo {words} | nc 192.0.2.11 80; true");
            succeed(bundle.command(&["runc"], &["exec"]).args(["/bin/sh", "-c", &script]));
        };
        let namespace =
            format!("--netns=/proc/{}/task/{}/ns/net", std::process::id(), nix::unistd::gettid());
        // From another namespace than the tap's.
        let attach = |more: &[&str]| {
            let options =
                [&[&*bundle.option(), "--tap=veth0", &namespace], more].concat().join("\n");
            let elsewhere = || {
                nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
                Attached::start(&lab, &Vec::from_iter(options.lines()))
            };
            std::thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())
        };
        let attached = attach(&["--allow=192.0.2.10:80", "--name=strict"]);
        dial("a");
        attached.detach();
        dial("bb");
        let attached = attach(&["--name=open"]);
        dial("ccc");
        await_rows(&lab, "flows where remote_ip = '192.0.2.11' and bytes_out = 4 and bytes_in = 8");
        succeed(Command::new("ip").args(["link", "delete", "veth0"]));
        attached.await_words("the tap has vanished");
        attached.detach();
        assert_eq!(Vec::from_iter(world.arrivals().iter().map(|it| it.bytes)), [2, 3, 3, 4, 4]);
        let flows = "select name, remote_ip, verdict, cardinality(f.witnesses) from flows f join sessions using (session_id) order by 1, 2";
        assert_eq!(
            lines(&lab, flows),
            [
                "open 192.0.2.10 allowed 2",
                "open 192.0.2.11 allowed 2",
                "strict 192.0.2.10 allowed 2",
                "strict 192.0.2.11 denied 2"
            ]
        );
        assert_eq!(lab::fired(&lab), ["egress_denied"]);
    });
}

#[test]
fn under_one_cgroup_each_container_is_judged_by_itself_and_a_plain_process_not_at_all() {
    let lab = Lab::new();
    let parent = Bundle::new(&lab, "parent", &[]);
    let attached = Attached::start(&lab, &[&parent.option()]);
    for name in ["rooted", "first", "second"] {
        let mut bundle = Bundle::new(&lab, name, &["/bin/true"]);
        bundle.config["linux"]["cgroupsPath"] =
            json!(format!("{}/{name}", parent.config["linux"]["cgroupsPath"].as_str().unwrap()));
        match name {
            "rooted" => bundle.mount("/".as_ref(), "/host", &["bind", "ro"]),
            _ => bundle.config["linux"]["seccomp"] = json!(null),
        }
        succeed(&mut bundle.command(&["runc"], &["run"]));
    }
    let join = format!(
        "echo $$ > {}/cgroup.procs; exec unshare --mount sleep 0.5",
        parent.cgroup.display()
    );
    succeed(Command::new("sh").args(["-ec", &join]));
    attached.detach();
    assert_eq!(
        lines(&lab, "select rule from findings where process_id is not null order by 1"),
        ["container_given_host_root", "container_unfiltered", "container_unfiltered"]
    );
    assert_eq!(lab.count("execs where cmdline = 'sleep 0.5' and errno = 0"), 1);
}
