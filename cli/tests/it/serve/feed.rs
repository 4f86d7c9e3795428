use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::{Served, guest, json_lines, token};
use crate::attach::{Owned, await_rows};
use crate::lab::{self, Lab, fail, lines, succeed, wait_until};

#[test]
fn through_kills_of_the_server_and_the_subscriber_each_event_comes_once_and_in_order() {
    let (lab, mut random) = (Lab::new(), fastrand::Rng::with_seed(11));
    lab.write(
        "serve.toml",
        "[guests]\nfolder = 'guests'\n[upkeep]\ncompact_every = '700ms'\nsign_every = '500ms'",
    );
    let sensors = ["a", "b", "c"].map(|name| guest(&lab, &format!("guests/{name}.sock")));
    // An address of its own, so that no other test takes the port while the server is away.
    let address =
        format!("127.{}.{}.11:7870", 1 + std::process::id() % 250, std::process::id() / 250 % 250);
    let (start, token) =
        (|| Served::on(&lab, &address, &["--config", "serve.toml"]), token(&lab, "--role feed"));
    let mut server = Some(start());
    let mut subscribe = server
        .as_ref()
        .unwrap()
        .ask(&token, &["feed", "--follow", "--cursor", "cursor", "-o", "events"]);
    let (mut subscriber, is_done) = (Owned(subscribe.spawn().unwrap()), AtomicBool::new(false));
    let made = std::thread::scope(|scope| {
        let load = sensors.map(|mut sensor| {
            let is_done = &is_done;
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    if sensor.dial() && sensor.unreceipted() < 20 {
                        sensor.work(20);
                        sensor.run(&format!("/memfd:{}", sensor.made / 2000), true);
                    }
                    std::thread::sleep(Duration::from_millis(40));
                }
                sensor.settle();
                sensor.made
            })
        });
        for round in 0..lab::scaled(6, 100) {
            std::thread::sleep(Duration::from_millis(random.u64(50..1500)));
            if round % 2 == 0 {
                drop(server.take());
                server = Some(start());
            } else {
                subscriber.0.kill().and_then(|()| subscriber.0.wait()).unwrap();
                subscriber = Owned(subscribe.spawn().unwrap());
            }
        }
        is_done.store(true, SeqCst);
        load.map(|it| it.join().unwrap())
    });
    // The rules finish what each kill cut short.
    let unjudged = "execs where fileless and session_id || exe not in (select session_id || exe from findings)";
    wait_until("every finding is there", || lab.count(unjudged) == 0);
    server.unwrap().stop();
    drop(subscriber);
    succeed(&mut lab.porthole(&["feed", "--cursor", "cursor", "-o", "events"]));

    let events = json_lines(&std::fs::read_to_string(lab.workspace().join("events")).unwrap());
    let got = Vec::from_iter(
        events.iter().map(|it| format!("{} {}", it["session_id"].as_str().unwrap(), it["seq"])),
    );
    assert!(got == lines(&lab, "select session_id, seq from events order by position, seq"));
    for (name, made) in ["a", "b", "c"].into_iter().zip(made) {
        let own = events.iter().filter(|it| it["session"]["name"] == name);
        let texts =
            own.filter_map(|it| it["files"]["path"].as_str().or(it["execs"]["cmdline"].as_str()));
        let numbers =
            Vec::from_iter(texts.filter_map(|it| it.rsplit('/').next()?.parse::<u64>().ok()));
        assert!(
            made > 0 && numbers == Vec::from_iter(0..made),
            "{name} made {made}, and {} came",
            numbers.len()
        );
    }
    succeed(&mut lab.porthole(&["verify"]));
}

#[test]
fn it_serves_what_others_write_by_preset_and_from_any_start() {
    let lab = Lab::new();
    let (server, token) = (Served::start(&lab, &[]), token(&lab, "--role feed --name siem"));
    let feed = |options: &str| {
        json_lines(&succeed(server.ask(&token, &["feed"]).args(options.split_whitespace())))
    };
    assert!(feed("--since now --cursor now").is_empty());
    lab.record(
        &["--local", "--name=build", "--owner=ada", "--label=team=red"],
        "echo confidential; echo x >> .bashrc",
    );
    let between = chrono::Utc::now().to_rfc3339();
    succeed(lab.porthole(&["import", "--from", "auditd"]).arg(lab::fixture("logs/auditd-raw.log")));

    let (stored, all) = (lab.count("events"), feed(""));
    assert_eq!(all.len() as i64, stored);
    assert_eq!(
        feed("--cursor now").iter().filter(|it| it["table"] != "actions").count() as i64,
        lab.count("events where table_name != 'actions'")
    );
    assert!(feed(&format!("--since {between} --label team=red")).is_empty());
    assert_eq!(
        feed(&format!("--since {between} --table execs")).len() as i64,
        lab.count("execs where witness = 'import'")
    );
    let finding = feed("--preset findings --label team=red")
        .into_iter()
        .find(|it| it["table"] == "findings")
        .unwrap();
    assert_eq!(
        (&finding["session"]["owner"], &finding["session"]["labels"]["team"]),
        (&"ada".into(), &"red".into())
    );
    assert!(
        finding["evidence"][0]["files"]["path"].as_str().unwrap().ends_with("/.bashrc"),
        "{finding}"
    );
    let security = "events where table_name in ('findings', 'gaps', 'execs', 'connections', 'dns') or (table_name = 'lifecycle' and summary not like 'process_%')";
    assert_eq!(feed("--preset security").len() as i64, lab.count(security));
    let has_output =
        |events: &[serde_json::Value]| events.iter().any(|it| it["io"]["text"] == "confidential\n");
    assert!(has_output(&all) && !has_output(&feed("--no-content")));

    let estimate = succeed(&mut server.ask(&token, &["feed", "--estimate"]));
    let volumes = Vec::from_iter(
        estimate
            .lines()
            .skip(2)
            .map(|it| it.split_whitespace().last().unwrap().parse::<f64>().unwrap()),
    );
    assert!(0.0 < volumes[0] && volumes[0] < volumes[1] && volumes[1] < volumes[2], "{estimate}");
    assert!(
        lab.count(
            "access_log where actor = 'siem' and action = 'subscribe' and detail like 'security%'"
        ) == 1
    );
}

#[test]
fn a_cursor_that_retention_has_passed_or_of_another_store_is_refused() {
    let (lab, other) = (Lab::new(), Lab::new());
    lab.write("serve.toml", "upkeep.retention_every = '200ms'");
    let (server, token) =
        (Served::start(&lab, &["--config", "serve.toml"]), token(&lab, "--role admin"));
    succeed(&mut server.ask(&token, &["feed", "--cursor", "early"]));
    succeed(other.porthole(&["feed", "--cursor"]).arg(lab.workspace().join("foreign")));
    succeed(lab.porthole(&["import", "--from", "auditd"]).arg(lab::fixture("logs/auditd-raw.log")));
    succeed(&mut server.ask(&token, &["retention", "set", "execs=1ms"]));
    await_rows(&lab, "access_log where action = 'expire'");
    lab.write("garbled", "not a cursor");
    for (file, cause) in [
        ("early", "retention has removed events of `execs`"),
        ("foreign", "of another store"),
        ("garbled", "not one that a feed gave"),
    ] {
        fail(&mut server.ask(&token, &["feed", "--follow", "--cursor", file]), 2, cause);
    }
    fail(
        &mut server.ask(&token, &["feed", "--cursor", "early", "--skip-expired"]),
        0,
        "retention removed some of execs",
    );
    succeed(&mut server.ask(&token, &["feed", "--cursor", "early"]));
}

#[test]
fn an_unfinished_write_is_cut_off_even_after_a_rotation_and_no_other_line_is() {
    let lab = Lab::new();
    succeed(lab.porthole(&["import", "--from", "auditd"]).arg(lab::fixture("logs/auditd-raw.log")));
    let count =
        |name| std::fs::read_to_string(lab.workspace().join(name)).unwrap().lines().count() as i64;
    for table in ["execs", "files", "execs", "files"] {
        succeed(&mut lab.porthole(&["feed", "--table", table, "--cursor", table, "-o", "both"]));
    }
    assert_eq!(count("both"), lab.count("execs") + lab.count("files"));

    let script = "(ulimit -f 8; $0 feed --cursor at -o log); test -s log; mv log log.1; $0 feed --cursor at -o log";
    succeed(
        &mut lab.with_settings(std::process::Command::new("sh"), &["-c", script, lab::PORTHOLE]),
    );
    assert_eq!([count("log.1"), count("log")], [0, lab.count("events")]);
    fail(&mut lab.porthole(&["feed", "--cursor", "./same", "-o", "same"]), 2, "a file each");
    fail(&mut lab.porthole(&["feed", "--label=team=a", "--label=team=b"]), 2, "two values");
}

#[test]
fn a_subscriber_that_does_not_read_holds_up_nobody_and_shows_as_lag() {
    let lab = Lab::new();
    let (mut sensor, secret) = (guest(&lab, "guests/a.sock"), token(&lab, "--role admin"));
    let server = Served::start(&lab, &["--watch", "guests"]);
    let _stuck = Owned(
        server
            .ask(&secret, &["feed", "--follow"])
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap(),
    );
    wait_until("it has subscribed", || server.metric(&secret, "feed_subscribers") == 1.0);
    for _ in 0..8 {
        sensor.work(5000);
        sensor.settle();
    }
    assert_eq!(
        succeed(&mut server.ask(&secret, &["feed", "--table", "execs"])).lines().count(),
        800
    );
    assert!(
        server.metric(&secret, &format!("feed_lag_commits{{token=\"{}\"}}", &secret[4..12])) > 0.0
    );
    assert_eq!(server.metric(&secret, "events_total{table=\"execs\"}"), 800.0);
    let other = token(&lab, "--role feed");
    succeed(&mut lab.porthole(&["token", "revoke", &secret]));
    wait_until("its place is free", || server.metric(&other, "feed_subscribers") == 0.0);
    server.stop();
}
