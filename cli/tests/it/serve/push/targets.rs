//! Whatever a target does, it gets every event that it will have, and is told of nothing twice for no reason.

use std::collections::BTreeSet;
use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::super::{Served, guest, make_certificates, token};
use super::{Receivers, feed, received, texts};
use crate::lab::{Lab, fail, lines, scaled, succeed, wait_until};

const FORGERY: &str = "/bin/x\"}}\n{\"event\":{\"event_id\":\"forged\"}}";

#[test]
fn each_target_ends_up_with_every_event_through_failures_stalls_and_kills() {
    let lab = Lab::new();
    let (receivers, silent) =
        (Receivers::start(&lab, &["moody"]), TcpListener::bind("127.0.0.1:0").unwrap());
    let otlp = ["http", "json", "grpc"]
        .map(|it| receivers.target(it, "timeout = '2s'\nsignals = ['logs']"))
        .concat();
    let others = receivers.target("hec", "timeout = '2s'\nack_timeout = '4s'")
        + &receivers.target("hook", "timeout = '2s'\nsince = 'beginning'");
    let dead = format!(
        "[push.dead]\nkind = 'otlp'\nurl = 'http://{}'\nsignals = ['logs']\ntimeout = '1h'",
        silent.local_addr().unwrap()
    );
    lab.write("serve.toml", format!("guests.folder = 'guests'\nconsole.url = 'https://console.example'\n{otlp}{others}{dead}"));
    let (mut sensor, admin) = (guest(&lab, "guests/a.sock"), token(&lab, "--role admin"));
    let mut server = Served::start(&lab, &["--config", "serve.toml"]);
    for round in 0..scaled(2, 8) {
        sensor.work(scaled(300, 5000));
        sensor.run(&format!("/tmp/hidden{round}"), true);
        sensor.settle();
        wait_until("its incident is told of", || received(&lab, "hook").len() as u64 > round);
        if round % 2 == 0 {
            server.process.signal(Signal::SIGKILL);
            drop(server);
            server = Served::start(&lab, &["--config", "serve.toml"]);
        }
    }
    for (exe, is_fileless) in
        [("/bin/poison", true), ("/bin/partial", false), (FORGERY, false), ("/tmp/last", true)]
    {
        sensor.run(exe, is_fileless);
    }
    sensor.settle();
    wait_until("the last is found", || lab.count("findings where exe = '/tmp/last'") > 0);

    let events = feed(&lab, "security");
    let without = |words: &[&str]| {
        Vec::from_iter(
            events
                .iter()
                .filter(|it| !words.iter().any(|word| it.to_string().contains(word)))
                .cloned(),
        )
    };
    let (of_otlp, of_hec) = (without(&["/bin/poison", "/bin/partial"]), without(&["/bin/poison"]));
    for (file, pointer, wanted) in [
        ("http.logs", "/body", &of_otlp),
        ("json.logs", "/body", &of_otlp),
        ("grpc.logs", "/body", &of_otlp),
        ("hec", "/event", &of_hec),
    ] {
        let ids = || texts(&received(&lab, file), &format!("{pointer}/event_id"));
        wait_until(file, || ids().is_superset(&texts(wanted, "/event_id")));
        assert!(
            !ids().contains("forged")
                && texts(&received(&lab, file), &format!("{pointer}/exe")).contains(FORGERY)
        );
        let rejected = format!("push_rejected_total{{target=\"{file}\"}}");
        wait_until(&rejected, || {
            server.metric(&admin, &rejected) as usize >= events.len() - wanted.len()
        });
    }
    let indexed = received(&lab, "hec")
        .into_iter()
        .find(|it| it["event"]["exe"] == "/tmp/last" && it["sourcetype"] == "porthole:execs")
        .unwrap();
    let ms = lines(&lab, "select cast(ts as bigint) / 1000000 from execs where exe = '/tmp/last'")
        .remove(0);
    assert_eq!((indexed["time"].as_f64().unwrap() * 1e3).round().to_string(), ms);

    let incidents = BTreeSet::from_iter(lines(
        &lab,
        "select incident_id from findings where status = 'active' and coalesce(exe, '') != '/bin/poison'",
    ));
    wait_until("each incident is told of", || texts(&received(&lab, "hook"), "/id") == incidents);
    let told = received(&lab, "hook").pop().unwrap();
    assert_eq!(
        told["data"]["url"],
        format!("https://console.example/incidents/{}", told["id"].as_str().unwrap())
    );
    assert!(server.metric(&admin, "push_lag_commits{target=\"dead.logs\"}") > 0.0);
    assert!(server.stop().contains("push to hook: it rejected incident"));
}

#[test]
fn otlp_repeats_no_refused_request_and_waits_out_a_receiver_that_takes_none() {
    let lab = Lab::new();
    let receivers = Receivers::start(&lab, &["steady"]);
    let targets = ["http", "grpc"].map(|it| receivers.target(it, "signals = ['logs']")).concat();
    lab.write("serve.toml", format!("guests.folder = 'guests'\n{targets}"));
    lab.write("locked", "");
    let sensor = guest(&lab, "guests/a.sock");
    let server = Served::start(&lab, &["--config", "serve.toml"]);
    ["/bin/before", "/bin/crash", "/bin/after"].into_iter().for_each(|exe| sensor.run(exe, false));
    sensor.settle();
    for name in ["http", "grpc"] {
        let tries = || received(&lab, "locked").into_iter().filter(|it| it["name"] == name);
        wait_until("it has been tried often", || tries().count() > 3);
        assert_eq!(tries().filter(|it| it["bytes"] != 0).count(), 1, "{name}");
    }
    std::fs::remove_file(lab.workspace().join("locked")).unwrap();
    for file in ["http.logs", "grpc.logs"] {
        let programs = || texts(&received(&lab, file), "/body/exe");
        wait_until(file, || programs().contains("/bin/after"));
        assert!(programs().contains("/bin/before") && !programs().contains("/bin/crash"));
    }
    assert!(server.stop().contains("it rejected"));
    let crashed = received(&lab, "crashed");
    assert_eq!(texts(&crashed, "/request").len(), crashed.len());
}

#[test]
fn send_goes_on_from_its_cursor_and_an_incident_is_told_of_once() {
    let lab = Lab::new();
    let receivers = Receivers::start(&lab, &["steady"]);
    lab.write(
        "serve.toml",
        receivers.target("hook", "")
            + &receivers.target("hec", "preset = 'findings'\nformat = 'ocsf'\nlabels.team = 'a'"),
    );
    let send = || succeed(&mut lab.porthole(&["push", "send", "--config", "serve.toml"]));
    let work = "echo a >> .bashrc; echo b >> .profile";
    lab.record(&["--local"], work);
    send();
    lab.record(&["--local", "--label=team=a"], work);
    assert_eq!((lab.count("findings"), lab.count("incidents")), (4, 2));
    let settings = std::fs::read_to_string(lab.workspace().join("serve.toml")).unwrap();
    lab.write("wrong", "a-secret-that-nobody-else-has");
    lab.write("wrong.toml", settings.replace("hook.secret", "wrong"));
    fail(
        &mut lab.porthole(&["push", "send", "--config", "wrong.toml"]),
        1,
        "HTTP 400; the events wait",
    );
    assert!(send().contains("OK: hook: 1 sent") && send().contains("OK: hec: 0 sent"));
    let classes = Vec::from_iter(
        received(&lab, "hec")
            .iter()
            .map(|it| it["event"]["class_uid"].clone())
            .filter(|it| it == 2004),
    );
    assert_eq!((classes.len(), received(&lab, "hook").len()), (2, 1));
    let listed = lab.list(&["push", "list", "hook", "--config", "serve.toml"]).remove(0);
    assert_eq!([&listed["sent"], &listed["trouble"]], [&Value::from(1), &Value::Null]);
}

#[test]
fn a_test_says_what_went_wrong() {
    let lab = Lab::new();
    make_certificates(&lab);
    let receivers = Receivers::start(&lab, &["steady", "server.pem", "server.key"]);
    let test = |settings: &str| {
        lab.write("serve.toml", settings);
        lab.porthole(&["push", "test", "--config", "serve.toml"])
    };
    let trusting = |name| receivers.target(name, "ca = 'ca.pem'");
    let said = succeed(&mut test(&["http", "grpc", "hec", "hook"].map(trusting).concat()));
    assert!(
        said.matches("OK: ").count() == 8 && said.contains("its indexer acknowledged it"),
        "{said}"
    );

    lab.write("wrong", "a-secret-that-nobody-else-has");
    let closed =
        format!("https://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    for (settings, cause) in [
        (receivers.target("hook", ""), "UnknownIssuer"),
        (receivers.target("grpc", ""), "UnknownIssuer"),
        (
            trusting("hec").replace("hec.token", "wrong"),
            "HTTP 403, so check the secret: Invalid token in Splunk *****",
        ),
        (trusting("hec") + "index = 'other'", "Incorrect index"),
        (trusting("hook").replace("hook.secret", "wrong"), "HTTP 400"),
        (trusting("hook").replace("/hook", "/other"), "check the URL's path"),
        (trusting("http").replace(&receivers.http, &closed), "onnection refused"),
    ] {
        let output = test(&settings).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.code() == Some(1) && said.starts_with("FAILED") && said.contains(cause),
            "{cause}: {said}"
        );
    }
    for (settings, cause) in [
        (
            "\n[push.a]\nurl = 'tcp://127.0.0.1:1'".to_owned(),
            "serve.toml:2: the target a: it needs a `kind`",
        ),
        ("[push.a]\nkind = 'syslog'\nurl = 'udp://127.0.0.1:1'".into(), "like tls://HOST:PORT"),
        ("[push.a]\nkind = 'syslog'\nurl = 'tcp://127.0.0.1:99999'".into(), "like tls://HOST:PORT"),
        ("[push.'../a']\nkind = 'otlp'".into(), "only letters"),
        (trusting("hook") + "index = 'x'", "`index` is not for this kind"),
        (trusting("http") + "tables = ['exec']", "no table `exec`"),
        (trusting("hec").replace("hec.token", "absent"), "absent"),
        (trusting("hec") + "tokn = 'x'", "unknown key `tokn`"),
    ] {
        fail(&mut test(&settings), 2, cause);
    }
}
