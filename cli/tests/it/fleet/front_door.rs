//! Three collectors and one `serve` over their bucket.

use std::collections::BTreeSet;
use std::process::Stdio;

use nix::sys::signal::Signal;

use super::*;
use crate::attach::{Attached, Owned};
use crate::lab::{fail, lines, wait_until};

const RULE: &str = "-- title: A marked command\n-- severity: high\nselect seq, cmdline as key, cmdline as summary from execs where cmdline like '/bin/echo marked%'";
const SECRET: &str = "q7Zt0wXk3Rv9Lm2Pc8Hn5Bd1Yf6Gj4Sa";

fn serve(host: &Host, options: &[&str]) -> Attached {
    Attached::until_ready(host.porthole(&["serve", "--grpc", "0", "--http", "0"]).args(options))
}

struct Door {
    process: Attached,
    laptop: Lab,
    token: String,
}

impl Door {
    /// Its address for gRPC, or for HTTP.
    fn address(&self, word: usize) -> String {
        self.process
            .said()
            .lines()
            .find(|it| it.starts_with("ready"))
            .unwrap()
            .split(' ')
            .nth(word)
            .unwrap()
            .into()
    }

    /// With no store, and no credentials for the bucket.
    fn ask(&self, arguments: &[&str]) -> Command {
        let mut command = self.laptop.porthole(&["--server", &self.address(3)]);
        command.args(arguments).env("PORTHOLE_TOKEN", &self.token);
        command
    }

    fn column(&self, sql: &str) -> Vec<String> {
        first_column(&listed(&mut self.ask(&["sql", sql])))
    }

    fn await_rows(&self, sql: &str) {
        wait_until(sql, || !self.column(sql).is_empty());
    }
}

fn places(events: &str) -> Vec<String> {
    let events = events.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
    let mut all = Vec::from_iter(
        events.map(|it| format!("{} {}", it["session_id"].as_str().unwrap(), it["seq"])),
    );
    all.sort();
    all
}

#[test]
fn three_collectors_make_one_record_through_an_outage_and_a_kill() {
    let mut s3 = S3::start();
    let [a, b, c, front, reader] = std::array::from_fn(|_| Host::of(&s3, "fleet"));
    std::fs::create_dir(front.lab.workspace().join("rules")).unwrap();
    let token = front.run(&["token", "create", "--role", "admin", "--name", "ada"]).trim().into();
    let door = Door { process: serve(&front, &["--rules", "rules"]), laptop: Lab::new(), token };
    let served = serve(&a, &["--collector"]);
    front.lab.write("rules/marked.sql", RULE);
    served.await_words("rules: added marked");

    // The door's rule runs on every host, and a secret has one fingerprint.
    let secret = format!("API_TOKEN={SECRET}");
    for (host, name) in [(&a, "a1"), (&b, "b1"), (&c, "c1")] {
        let said =
            host.record(&["--name", name, "--env", &secret], &format!("/bin/echo marked {name}"));
        assert!(said.contains(&format!("/bin/echo marked {name}")), "{said}");
    }
    assert_eq!(reader.column("select name from sessions"), ["a1", "b1", "c1"]);
    let seen = "select concat(count(distinct fingerprint), ' in ', count(distinct session_id)) from sightings where name = 'API_TOKEN'";
    assert_eq!(door.column(seen), ["1 in 3"]);
    reader.lab.write("secret", SECRET);
    assert_eq!(
        reader.list(&["sightings", "--secret-file", "secret"]).len(),
        reader.column("select 1 from sightings where name = 'API_TOKEN'").len()
    );
    assert!(!reader.lab.path("store").exists());
    let feed = || succeed(&mut door.ask(&["feed", "--cursor", "cursor"]));
    let mut fed = feed();

    // One queue: the door decides on a finding of another host's, and its exception holds on a third.
    let finding = door.column("select finding_id from findings where summary like '%b1'").remove(0);
    for decision in ["benign", "true-positive"] {
        succeed(&mut door.ask(&["triage", &finding, "--as", decision, "--reason", "seen"]));
    }
    assert_eq!(
        reader
            .list(&["findings", &reader.id_of("b1")])
            .iter()
            .find(|it| it["rule"] == "marked")
            .unwrap()["decision"],
        "true-positive"
    );
    let add = [
        "exception",
        "add",
        "marked",
        "--summary",
        "*quiet*",
        "--expires",
        "1d",
        "--reason",
        "known",
    ];
    let exception = succeed(&mut door.ask(&add));
    c.record(&["--name", "c2"], "/bin/echo marked quiet");
    assert_eq!(
        reader.column("select exception_id from findings where status = 'suppressed'"),
        [exception.trim()]
    );
    succeed(&mut door.ask(&["exception", "revoke", exception.trim(), "--reason", "over"]));

    // Orders reach a session on another host, and are confirmed.
    let start = |host: &Host, name| {
        let running = Owned(
            host.shell(&["--name", name], "sleep 600").stderr(Stdio::null()).spawn().unwrap(),
        );
        door.await_rows(&format!("select 1 from execs join sessions using (session_id) where name = '{name}' and cmdline = 'sleep 600'"));
        running
    };
    let mut ordered = start(&c, "c3");
    fail(&mut door.ask(&["erase", "c3", "--reason", "early"]), 1, "still being recorded");
    assert!(said(&mut door.ask(&["freeze", "c3"])).contains("is frozen"));
    assert!(said(&mut door.ask(&["freeze", "c3"])).contains("was frozen already"));
    assert!(said(&mut door.ask(&["kill", "c3", "--reason", "enough"])).contains("is killed"));
    assert!(!ordered.0.wait().unwrap().success());
    assert_eq!(
        door.column(
            "select action from access_log where actor = 'ada' and action in ('freeze', 'kill')"
        ),
        ["freeze", "kill"]
    );

    // The bucket dies. Recording goes on, by the rules that each host has, and no reader gets a short answer.
    let doomed = start(&b, "b2");
    s3.kill();
    for (host, name) in [(&a, "a2"), (&c, "c4")] {
        let said = host.record(&["--name", name], "/bin/echo marked quiet; echo forget-me-$((6 * 7)) > kept.txt; cat kept.txt; rm kept.txt");
        assert!(
            said.contains("cannot reach s3://records/fleet") && said.contains("marked quiet"),
            "{said}"
        );
    }
    fail(&mut reader.porthole(&["sessions"]), 1, "cannot reach s3://records/fleet");
    for asked in [&["sql", "select count(*) from sessions"][..], &["feed"]] {
        let output = door.ask(asked).output().unwrap();
        assert!(
            !output.status.success()
                && output.stdout.is_empty()
                && stderr(&output).contains("cannot reach"),
            "{}",
            stderr(&output)
        );
    }
    s3.resume();
    door.await_rows("select 1 from sessions where name = 'a2' and complete");
    c.run(&["fleet", "sync"]);

    // A collector is killed. It and the killed `run` fall silent, and nobody else does.
    let heard = || reader.list(&["fleet", "list"]).into_iter().map(|it| it["last_heard"].clone());
    let before = Vec::from_iter(heard());
    wait_until("both are heard again", || {
        heard().zip(&before).skip(1).take(2).all(|(now, then)| now != *then)
    });
    served.signal(Signal::SIGKILL);
    drop(doomed);
    let silent = "select summary from findings where rule = 'collector_silent'";
    wait_until("two silences", || door.column(silent).len() >= 2);
    let roster = listed(&mut door.ask(&["fleet", "list"]));
    assert_eq!(
        Vec::from_iter(roster.iter().map(|it| it["status"].as_str().unwrap())),
        ["recording", "silent", "silent", "idle"]
    );
    let findings = door.column(silent).concat();
    assert!(
        roster[1..3].iter().all(|it| findings.contains(&it["id"].as_str().unwrap()[..8])),
        "{findings}"
    );
    serve(&a, &["--collector"]).detach();
    b.run(&["fleet", "sync"]);
    assert_eq!(
        door.column("select name from sessions where not complete and name != 'c3'"),
        ["b2"]
    );

    // One query, one feed and one bundle have every row, once.
    let without_added = format!("{ROWS} and table_name != 'decisions'");
    let mut recorded = own_rows(&[&a, &b, &c, &front]);
    recorded.retain(|it| !it.contains(" decisions "));
    assert_eq!(door.column(&without_added), recorded);
    assert_eq!(reader.column(&without_added), recorded);
    fed += &feed();
    let ids = BTreeSet::from_iter(
        fed.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()["event_id"].to_string()),
    );
    assert_eq!(ids.len(), fed.lines().count());
    let mut fed = places(&fed);
    fed.retain(|it| !it.starts_with("store"));
    assert_eq!(
        fed,
        reader
            .column("select concat(session_id, ' ', seq) from events where session_id != 'store'")
    );
    door.laptop.write("kept", succeed(&mut door.ask(&["checkpoint"])));
    let key = succeed(&mut door.ask(&["key", "show"]));
    succeed(&mut door.ask(&["export", "--since", "1h", "-o", "all.tgz"]));
    let proof = ["--public-key", key.trim(), "--checkpoint", "kept"];
    let verdict = succeed(door.laptop.porthole(&["verify", "all.tgz"]).args(proof));
    for words in [
        "the roster has 4 hosts",
        "`serve` died or fell silent",
        "`serve` was stopped",
        &format!("the recorder of session {} died", reader.id_of("b2")),
    ] {
        assert!(verdict.contains(words), "{words}: {verdict}");
    }
    assert_eq!(
        first_column(&door.laptop.list(&["--store", "all.tgz", "sql", ROWS])),
        reader.column(ROWS)
    );
    assert!(
        succeed(door.ask(&["verify"]).args(proof))
            .contains("the pinned key signed for the first 4")
    );
    let mut curl = Command::new("curl");
    let page = succeed(curl.args([
        "-sf",
        "--noproxy",
        "*",
        "--oauth2-bearer",
        &door.token,
        &format!("{}/sessions", door.address(7)),
    ]));
    assert!(["a1", "b1", "c1"].iter().all(|it| page.contains(it)), "{page}");

    // A hold from the door binds the collector. An erasure reaches the bucket at once, and each disk when its host next calls.
    succeed(&mut door.ask(&["hold", "add", "c4", "--reason", "case 7"]));
    let mut unjoined = c.porthole(&["erase", "c4", "--reason", "asked"]);
    fail(unjoined.env_remove("PORTHOLE_REMOTE"), 1, "is on hold");
    assert_eq!(c.lab.list(&["hold", "list"])[0]["reason"], "case 7");
    succeed(&mut door.ask(&["hold", "release", "c4", "--reason", "closed"]));
    let served = serve(&a, &["--collector"]);
    assert!(
        bucket_has(&s3, "fleet", "forget-me-42")
            && disk_has(&a, "forget-me-42")
            && disk_has(&c, "forget-me-42")
    );
    succeed(&mut door.ask(&["erase", "a2", "--reason", "asked"]));
    assert!(
        said(&mut door.ask(&["erase", "c4", "--reason", "asked"]))
            .contains("erases its own copy when it next syncs")
    );
    assert!(!bucket_has(&s3, "fleet", "forget-me-42") && disk_has(&c, "forget-me-42"));
    c.run(&["sessions"]);
    wait_until("all have confirmed", || {
        reader.list(&["fleet", "list"]).iter().all(|it| it["unconfirmed"] == 0)
    });
    assert!(!disk_has(&a, "forget-me-42") && !disk_has(&c, "forget-me-42"));
    assert_eq!(
        lines(&c.lab, "select detail from access_log where action = 'confirm' order by seq"),
        ["hold", "release", "erase"]
    );
    // Its rows go to the bucket. It still serves them all, and no other host's.
    let own = Door {
        token: a.run(&["token", "create", "--role", "admin"]).trim().into(),
        process: served,
        laptop: Lab::new(),
    };
    let rows = own.column(ROWS);
    assert!(!a.run(&["fleet", "offload", "--keep", "0s"]).contains(" 0 more"));
    assert_eq!(own.column(ROWS), rows);
    for asked in [&["show", "b1"][..], &["erase", "b1", "--reason", "not its own"]] {
        fail(&mut own.ask(asked), 2, "no session has the id");
    }
    fail(&mut own.ask(&["retention", "set", "1s"]), 2, "ask its front door");
    fail(&mut own.ask(&["feed"]), 2, "only in the fleet's bucket");
    succeed(&mut own.ask(&["export", "-o", "own.tgz"]));
    assert_eq!(first_column(&own.laptop.list(&["--store", "own.tgz", "sql", ROWS])), rows);
    own.process.detach();
    door.process.detach();
    for host in [&a, &b, &c, &front, &reader] {
        assert!(host.run(&["verify"]).contains("2 sessions: erased"));
    }
}
