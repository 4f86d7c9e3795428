use std::process::Command;

use nix::sys::signal::Signal;

use super::{Served, guest, token};
use crate::attach::await_rows;
use crate::lab::{Lab, fail, lines, succeed, wait_until};

#[test]
fn a_mistyped_setting_is_an_error_with_its_line() {
    let lab = Lab::new();
    lab.write("wrong.toml", "[egress]\nalow = []");
    for (text, cause) in [
        ("[listen]\ngprc = 'x'", "serve.toml:2: unknown key `gprc`"),
        (
            "\u{feff}# Notes\r\n\r\n[upkeep]\r\nsign_every = 'often'\r\n",
            "serve.toml:4: expected a length of time",
        ),
        ("[queries]\n\nat_once = 0", "serve.toml:3: expected from 1"),
        ("[queries]\nmemory = 5", "serve.toml:2: invalid type"),
        ("[guests]\nfolder = 'absent'", "serve.toml:2: cannot use the folder"),
        ("\n[tls]\ncertificate = 'wrong.toml'", "serve.toml:3: wrong.toml has no certificate"),
        ("\n[tls]", "serve.toml:2: [tls] needs"),
        ("[policies]\ndefault = 'wrong.toml'", "wrong.toml:2: unknown key `alow`"),
        ("[listen]\nhttp = '0.0.0.0:0'", "is not on loopback"),
    ] {
        lab.write("serve.toml", text);
        fail(&mut lab.porthole(&["serve", "--config", "serve.toml"]), 2, cause);
    }
    assert!(!lab.path("store").exists());
    let server = Served::start(&lab, &[]);
    fail(&mut lab.porthole(&["serve", "--grpc=0", "--http=0"]), 2, "another `serve` has");
    fail(&mut Lab::new().porthole(&["serve", "--grpc", server.address()]), 2, "cannot listen on");
}

#[test]
fn rules_reload_into_running_sessions_and_a_failed_reload_keeps_the_old() {
    let (lab, header) = (Lab::new(), "-- title: Seen\n-- severity: low\n");
    let twice = format!(
        "{header}-- window: 1h\nselect 'k' as key, array_agg(seq) as evidence from execs where exe = '/bin/twice' having count(*) >= 2"
    );
    lab.write("rules/twice.sql", twice);
    lab.write("serve.toml", "rules.folders = ['rules']\nguests.folder = 'guests'");
    let (sensor, admin) = (guest(&lab, "guests/a.sock"), token(&lab, "--role admin --name boss"));
    let server = Served::start(&lab, &["--config", "serve.toml"]);
    let run = |exe| {
        sensor.run(exe, false);
        sensor.settle();
    };
    run("/bin/twice");
    lab.write(
        "rules/new.sql",
        format!("{header}select seq, exe as key from execs where exe like '/bin/new%'"),
    );
    server.process.await_words("rules: added new");
    run("/bin/new1");
    await_rows(&lab, "findings where rule = 'new'");

    lab.write("rules/new.sql", format!("{header}select seq, exe as key from exces"));
    server.process.await_words("the old settings and rules stay");
    fail(&mut server.ask(&admin, &["reload"]), 2, "new.sql:3");
    lab.write("serve.toml", "rules.folder = ['rules']");
    server.process.signal(Signal::SIGHUP);
    server.process.await_words("serve.toml:1: unknown key");
    run("/bin/new2");
    run("/bin/twice");
    wait_until("both have fired", || lab.count("findings") == 3);

    lab.write("serve.toml", "guests.folder = 'guests'");
    succeed(&mut server.ask(&admin, &["reload"]));
    let changes = lines(
        &lab,
        "select actor, regexp_replace(detail, ' [0-9a-f]{8,}', '') from access_log where action = 'rules' order by seq",
    );
    assert_eq!(changes, ["root added twice", "root added new", "boss removed new, removed twice"]);
    assert_eq!(server.metric(&admin, "failures_total{of=\"reload\"}"), 3.0);
}

#[test]
fn tls_protects_both_ports_and_can_ask_for_a_clients_certificate() {
    let lab = Lab::new();
    super::make_certificates(&lab);
    let settings = "[tls]\ncertificate = 'server.pem'\nkey = 'server.key'\n";
    lab.write("serve.toml", settings);
    let (server, admin) =
        (Served::start(&lab, &["--config", "serve.toml"]), token(&lab, "--role admin"));
    fail(&mut server.ask(&admin, &["sessions"]), 1, "UnknownIssuer");
    let mut curl = Command::new("curl");
    curl.args([
        "-sf",
        "--noproxy",
        "*",
        "--http1.1",
        "--cacert",
        "ca.pem",
        &format!("{}/readyz", server.http),
    ]);
    assert_eq!(succeed(curl.current_dir(lab.workspace())), "ok\n");

    lab.write("serve.toml", format!("{settings}client_ca = 'ca.pem'"));
    let mut trusting = server.ask(&admin, &["reload"]);
    succeed(trusting.env("PORTHOLE_CA", "ca.pem"));
    fail(&mut trusting, 1, "cannot reach");
    succeed(
        trusting.env("PORTHOLE_CLIENT_CERT", "client.pem").env("PORTHOLE_CLIENT_KEY", "client.key"),
    );
}

#[test]
fn idle_time_is_signed_so_that_a_tail_that_is_cut_off_shows() {
    let lab = Lab::new();
    lab.write("serve.toml", "upkeep.sign_every = '100ms'");
    let (verify, start) = (
        || succeed(&mut lab.porthole(&["verify"])),
        || Served::start(&lab, &["--config", "serve.toml"]),
    );
    let server = start();
    wait_until("it has signed", || {
        std::fs::read_to_string(lab.path("store/ledger"))
            .is_ok_and(|it| it.matches("pulse").count() > 3)
    });
    succeed(&mut lab.porthole(&["verify", "--max-age=10m"]));
    drop(server);
    wait_until("its promise is broken", || verify().contains("the tail was cut off"));
    let stale = lab.porthole(&["verify", "--max-age=2s"]).output().unwrap();
    assert!(
        stale.status.code() == Some(1)
            && String::from_utf8_lossy(&stale.stdout).contains("nothing was signed in the last 2s")
    );
    start().stop();
    let verdict = verify();
    assert!(
        verdict.contains("fell silent without stopping")
            && !verdict.contains("cut off")
            && !verdict.contains("half done"),
        "{verdict}"
    );
}

#[test]
fn it_tells_systemd_when_it_is_ready_and_when_it_stops() {
    let lab = Lab::new();
    assert!(succeed(&mut lab.porthole(&["serve", "--print-unit"])).contains("Type=notify"));
    let systemd = std::os::unix::net::UnixDatagram::bind(lab.path("notify")).unwrap();
    crate::attach::Attached::until_ready(
        lab.porthole(&["serve", "--grpc=0", "--http=0"]).env("NOTIFY_SOCKET", lab.path("notify")),
    )
    .detach();
    for wanted in ["READY=1\n", "STOPPING=1\n"] {
        let mut said = [0; 64];
        let length = systemd.recv(&mut said).unwrap();
        assert_eq!(&said[..length], wanted.as_bytes());
    }
}
