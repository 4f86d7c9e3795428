use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use porthole_daemon::Client;
use porthole_feed::api::Guest;

use super::{Sensor, Served, guest, token};
use crate::attach::await_rows;
use crate::attach::image::serial;
use crate::attach::machine::{Machine, build_image};
use crate::lab::{self, Lab, fail, lines, succeed, wait_until};

#[test]
fn a_real_guest_is_found_in_the_folder_judged_live_and_ends_with_its_vmm() {
    let lab = Lab::new();
    build_image(&lab, &["virtio_console"]);
    let mut machine = Machine::start(&lab, "vm", &serial("line"));
    lab.write(
        "guests/vm.toml",
        format!("name = 'real'\nserial = true\npid = {}\nlabels.team = 'red'", machine.pid()),
    );
    let (server, admin) =
        (Served::start(&lab, &["--watch", "guests"]), token(&lab, "--role admin"));
    std::os::unix::fs::symlink("../line", lab.workspace().join("guests/vm.sock")).unwrap();
    machine.await_prompt();
    machine.run("mkdir -p /root; echo x >> /root/.bashrc");
    await_rows(&lab, "findings where rule = 'startup_file_changed'");
    assert_eq!(server.list(&admin, &["guests", "list"])[0]["state"], "recording");
    succeed(&mut server.ask(&admin, &["kill", "real"]));
    machine.vmm.0.wait().unwrap();
    assert_eq!(
        lines(&lab, "select labels['team'], witnesses, ended_at is not null from sessions"),
        [r#"red ["guest","host"] true"#]
    );
    server.stop();
}

#[test]
fn guests_come_and_go_by_the_api_and_the_folder_and_outlast_a_restart() {
    let lab = Lab::new();
    lab.write("guests/odd.toml", "name = 'odd'\nlables = {}");
    lab.write("guests/tapped.toml", "tap = 'absent0'");
    lab.write("guests/stale.toml", "pid = 4194304");
    let mut found =
        ["plain", "odd", "tapped"].map(|name| guest(&lab, &format!("guests/{name}.sock")));
    let (_stale, mut added) = (guest(&lab, "guests/stale.sock"), guest(&lab, "added.sock"));
    let (ingest, other) = (
        token(&lab, "--role ingest --name scheduler --label team=red"),
        token(&lab, "--role ingest --label team=blue"),
    );
    let (server, socket) = (
        Served::start(&lab, &["--watch", "guests"]),
        format!("--vsock={}/added.sock", lab.workspace().display()),
    );
    succeed(&mut server.ask(&ingest, &["guests", "add", "job", &socket]));
    for (words, cause) in [
        (&["add", "job", &socket][..], "is called `job` already"),
        (&["add", "again", &socket], "it is taken"),
        (&["add", "x", "--vsock=relative"], "not an absolute path"),
        (&["add", "x", &socket, "--label=team=blue"], "limited to the label team=red"),
        (&["add", "x", &socket, "--policy=absent"], "have no `absent`"),
    ] {
        fail(server.ask(&ingest, &["guests"]).args(words), 2, cause);
    }
    fail(&mut server.ask(&other, &["guests", "remove", "job"]), 2, "no guest of that name");
    assert_eq!(server.list(&ingest, &["guests", "list"]).len(), 1);
    for sensor in found.iter_mut().chain([&mut added]) {
        sensor.work(10);
        sensor.settle();
    }
    std::fs::remove_file(lab.workspace().join("guests/plain.sock")).unwrap();
    await_rows(&lab, "sessions where name = 'plain' and complete");
    // Its rows are still in the server's log.
    succeed(&mut lab.porthole(&["erase", "plain", "--reason=asked"]));
    assert!(server.stop().contains("stale.sock is left over"));
    assert_eq!(
        lines(&lab, "select name, complete from sessions order by 1"),
        ["job true", "odd true", "tapped true"]
    );
    assert_eq!(lab.count("gaps where reason like '%odd.toml:2: unknown key%' or reason like '%no interface absent0%'"), 2);

    let server = Served::start(&lab, &[]);
    added.work(10);
    added.settle();
    succeed(&mut server.ask(&ingest, &["guests", "remove", "job"]));
    let child =
        "select owner, labels['team'], complete from sessions where parent_session_id is not null";
    assert_eq!(lines(&lab, child), ["scheduler red true"]);
    server.stop();
    assert!(Served::start(&lab, &[]).list(&ingest, &["guests", "list"]).is_empty());
    succeed(&mut lab.porthole(&["verify"]));
}

#[test]
fn a_guest_that_floods_the_rules_holds_up_no_others_findings() {
    let lab = Lab::new();
    let slow = "-- title: Slow\n-- severity: info\nselect seq, 'k' as key from files where sha512(repeat(path, 40)) = sha512(path)";
    lab.write("rules/slow.sql", slow);
    let ([mut flooder, quiet], admin) = (
        ["flooder", "quiet"].map(|it| guest(&lab, &format!("guests/{it}.sock"))),
        token(&lab, "--role admin"),
    );
    let (server, is_done) =
        (Served::start(&lab, &["--watch", "guests", "--rules", "rules"]), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                if flooder.dial() && flooder.unreceipted() < 8 {
                    flooder.work(2000)
                } else {
                    std::thread::sleep(Duration::from_millis(2))
                }
            }
        });
        wait_until("the rules are behind", || server.metric(&admin, "rules_queue_commits") > 3.0);
        for found in 1..=3 {
            quiet.run(&format!("/memfd:{found}"), true);
            quiet.settle();
            wait_until("it is found", || {
                server.metric(&admin, "findings_total{severity=\"high\"}") == f64::from(found)
            });
        }
        let waiting = server.metric(&admin, "rules_queue_commits");
        is_done.store(true, SeqCst);
        assert!(waiting > 0.0);
    });
}

/// Case 31.
#[test]
fn thousands_of_brief_sessions_each_have_their_own_events_and_leave_nothing_behind() {
    let (lab, each_round) = (Lab::new(), lab::scaled(40, 1000));
    let (server, ingest) = (Served::start(&lab, &[]), token(&lab, "--role ingest"));
    let (client, started) =
        (Client::new(&server.grpc, &ingest, |_| {}).unwrap(), AtomicU64::new(0));
    let live_briefly = || {
        let name = started.fetch_add(1, SeqCst).to_string();
        let vsock = lab.path(&name);
        client
            .add_guest(Guest {
                name: name.clone(),
                vsock: vsock.display().to_string(),
                ..Guest::default()
            })
            .unwrap();
        let sensor = Sensor::new(&vsock);
        assert!(sensor.dial());
        sensor.run(&format!("/bin/first-of-{name}"), false);
        std::thread::sleep(Duration::from_millis(10));
        client.remove_guest(name).unwrap();
    };
    let own = format!("/proc/{}", server.process.process.0.id());
    let count = |what: &str| std::fs::read_dir(format!("{own}/{what}")).unwrap().count();
    let (threads, descriptors) = (count("task"), count("fd"));
    let memory = [(); 5].map(|()| {
        std::thread::scope(|scope| {
            (0..8).for_each(|_| {
                drop(scope.spawn(|| (0..each_round / 8).for_each(|_| live_briefly())))
            })
        });
        let status = std::fs::read_to_string(format!("{own}/status")).unwrap();
        status
            .split("RssAnon:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            >> 10
    });
    wait_until("their threads and descriptors have gone", || {
        count("task") < threads + 12 && count("fd") < descriptors + 8
    });
    eprintln!("MiB after each round of {each_round} sessions: {memory:?}");
    assert!(memory[4] < memory[1] + 64, "{memory:?}");
    server.stop();
    let own_first =
        "sessions join execs using (session_id) where complete and exe = '/bin/first-of-' || name";
    assert_eq!(
        [lab.count(own_first), lab.count("execs"), lab.count("sessions")],
        [5 * each_round as i64; 3]
    );
}

#[test]
fn a_guest_outlasts_a_change_of_the_watched_folder_and_not_its_removal() {
    let lab = Lab::new();
    let ([mut old, new], admin) =
        (["old/a.sock", "new/b.sock"].map(|it| guest(&lab, it)), token(&lab, "--role admin"));
    lab.write("serve.toml", "guests.folder = 'old'");
    let server = Served::start(&lab, &["--config", "serve.toml"]);
    old.settle();
    lab.write("serve.toml", "guests.folder = 'new'");
    succeed(&mut server.ask(&admin, &["reload"]));
    new.settle();
    std::fs::remove_dir_all(lab.workspace().join("new")).unwrap();
    await_rows(&lab, "sessions where name = 'b' and complete");
    old.work(1);
    old.settle();
    assert_eq!(lab.count("sessions where name = 'a' and ended_at is null"), 1);
}

#[test]
fn a_baseline_that_is_learned_while_it_runs_scores_the_next_session() {
    let lab = Lab::new();
    let (server, admin) = (Served::start(&lab, &[]), token(&lab, "--role admin"));
    let client = Client::new(&server.grpc, &admin, |_| {}).unwrap();
    let live = |name: String, programs: &[&str], reads: &[&str]| {
        let vsock = lab.path(&name);
        client
            .add_guest(Guest {
                name: name.clone(),
                vsock: vsock.display().to_string(),
                profile: "ci".into(),
                ..Guest::default()
            })
            .unwrap();
        let sensor = Sensor::new(&vsock);
        sensor.run_in_turn(programs, false, reads);
        sensor.settle();
        client.remove_guest(name).unwrap();
    };
    let usual = ["/usr/bin/make", "/usr/bin/cc"];
    (0..30).for_each(|number| live(format!("usual{number}"), &usual, &[]));
    succeed(&mut server.ask(&admin, &["baseline", "learn", "--profile=ci"]));
    live("same".into(), &usual, &[]);
    let private = ["/home/ada/Documents/plan.txt", "/home/ada/Mail/inbox", "/home/ada/notes.md"];
    live("odd".into(), &["/usr/bin/make", "/usr/bin/find", "/usr/bin/tar"], &private);
    assert_eq!(
        lines(&lab, "select distinct name, rule from findings join sessions using (session_id)"),
        ["odd baseline_anomaly"]
    );
}
