//! Wrong settings, damage, hosts that go missing, and answers that get lost.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use super::s3::Relay;
use super::*;
use crate::lab::{fail, scaled};

fn hook(host: &Host, name: &str) -> Command {
    host.lab.write(name, format!(r#"{{"session_id": "{name}", "hook_event_name": "UserPromptSubmit", "prompt": "hello {name}"}}"#));
    let mut hook = host.porthole(&["hook"]);
    hook.stdin(std::fs::File::open(host.lab.workspace().join(name)).unwrap());
    hook
}

/// Makes a session that needs no probes, and gives the command that uploads it.
fn claim(host: &Host, name: &str) -> Command {
    succeed(hook(host, name).env_remove("PORTHOLE_REMOTE"));
    host.porthole(&["fleet", "sync"])
}

type Copy = BTreeMap<String, Vec<u8>>;

fn copy(s3: &S3, prefix: &str) -> Copy {
    s3.list(prefix).into_keys().map(|it| (it.clone(), s3.get(&it))).collect()
}

fn put_back(s3: &S3, prefix: &str, copy: &Copy) {
    s3.list(prefix).keys().filter(|it| !copy.contains_key(*it)).for_each(|it| s3.set(it, None));
    copy.iter().for_each(|(name, bytes)| s3.set(name, Some(bytes)));
}

fn wrong_settings_name_their_cause_and_lose_nothing(s3: &S3) {
    let host = Host::of(s3, "settings");
    let cases = [
        ("AWS_SECRET_ACCESS_KEY", "other", "the credentials are wrong"),
        ("AWS_ACCESS_KEY_ID", "nobody", "the credentials are wrong"),
        ("AWS_ACCESS_KEY_ID", "", "there are no credentials"),
        ("AWS_ACCESS_KEY_ID", "writer\r", "AWS_ACCESS_KEY_ID has a space or a line break"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:1", "AWS_ENDPOINT_URL is not a URL"),
        ("PORTHOLE_REMOTE", "s3://absent/settings", "the bucket `absent` does not exist"),
    ];
    for (number, (variable, value, cause)) in cases.into_iter().enumerate() {
        fail(host.porthole(&["sessions"]).env(variable, value), 2, cause);
        fail(claim(&host, &format!("s{number}")).env(variable, value), 2, cause);
    }
    fail(
        &mut host.porthole(&["--remote", "records/settings", "sessions"]),
        2,
        "expected s3://BUCKET/PREFIX",
    );
    fail(&mut Lab::new().porthole(&["fleet", "list"]), 2, "add --remote");
    assert!(
        said(&mut Host::of(s3, "settings").porthole(&["sessions"]))
            .contains("nothing has been recorded in s3://records/settings")
    );
    host.run(&["fleet", "sync"]);
    fail(
        &mut host.porthole(&["--remote", "s3://records/other", "fleet", "sync"]),
        2,
        "this store has joined s3://records/settings",
    );

    let auditor = Host::of(s3, "settings");
    let reading = |arguments: &[&str]| {
        let mut command = auditor.porthole(arguments);
        s3::credentials(&mut command, &s3.endpoint(), "reader");
        command
    };
    assert_eq!(first_column(&listed(&mut reading(&["sql", ROWS]))), own_rows(&[&host]));
    assert!(
        said(&mut reading(&["export", "-o", "all.tgz"])).contains("the export is logged only in")
    );
    assert!(succeed(&mut reading(&["verify", "all.tgz"])).contains("every session: 6 in all"));
    fail(&mut reading(&["erase", "s0", "--reason", "no"]), 2, "denied access");
}

fn racing_writers_and_lost_answers_leave_each_row_once(s3: &S3) {
    let relay = Relay::before(s3);
    let hosts: [_; 4] =
        std::array::from_fn(|_| Host { endpoint: relay.endpoint.clone(), ..Host::of(s3, "race") });
    relay.answers_to_lose.store(scaled(10, 60), SeqCst);
    std::thread::scope(|scope| {
        for (number, host) in hosts.iter().enumerate() {
            scope.spawn(move || {
                for round in 0..scaled(3, 25) {
                    succeed(&mut claim(host, &format!("h{number}-{round}")));
                    if number == 0 {
                        host.run(&["compact"]);
                    }
                }
            });
        }
    });
    assert_eq!(relay.answers_to_lose.load(SeqCst), 0);
    let reader = Host::of(s3, "race");
    assert_eq!(reader.column(ROWS), own_rows(&hosts.each_ref()));
    assert!(reader.run(&["verify"]).contains("the roster has 4 hosts"));
}

fn damage_and_missing_hosts_fail_verify(s3: &S3) {
    let [a, b, c, reader] = std::array::from_fn(|_| Host::of(s3, "damage"));
    said(&mut claim(&a, "a1"));
    said(&mut claim(&b, "b1"));
    let (before_c, backup) = (copy(s3, "damage"), b.lab.path("backup"));
    succeed(Command::new("cp").arg("-a").arg(b.lab.path("store")).arg(&backup));
    said(&mut claim(&c, "c1"));
    let before_b2 = copy(s3, "damage");
    said(&mut claim(&b, "b2"));
    a.run(&["fleet", "sync"]);
    reader.lab.write("kept", reader.run(&["checkpoint"]));
    let whole = copy(s3, "damage");
    let verify = || reader.porthole(&["verify"]);

    for (name, bytes) in whole.iter().filter(|it| !it.0.ends_with(".key")) {
        let mut flipped = bytes.clone();
        flipped[bytes.len() / 2] ^= 1;
        for wrong in [Some(&flipped[..]), None]
            .into_iter()
            .filter(|it| it.is_some() || !name.contains("/hosts/"))
        {
            s3.set(name, wrong);
            let is_named = !name.contains("/ledgers/") && !name.contains("/hosts/");
            faulted(&mut verify(), if is_named { name } else { "the collector" });
            if name.contains("/lifecycle/") || name.ends_with("manifest") {
                fail(
                    &mut reader.porthole(&["sql", "select count(*) from sessions"]),
                    1,
                    &format!("{name} is damaged"),
                );
            }
        }
        s3.set(name, Some(bytes));
    }
    succeed(&mut verify());

    // An older manifest is told by the checkpoints that the hosts have sent since.
    s3.set("damage/manifest", Some(&before_b2["damage/manifest"]));
    faulted(&mut verify(), "it was rolled back: it had uploaded");
    s3.set("damage/manifest", Some(&before_c["damage/manifest"]));
    faulted(&mut verify(), "is missing: it has sent checkpoints");
    // A whole older bucket is told by a kept checkpoint, and by any host that saw the newer one.
    put_back(s3, "damage", &before_c);
    assert!(succeed(&mut verify()).contains("that the whole fleet was not rolled back together"));
    faulted(verify().args(["--checkpoint", "kept"]), "is missing: the given checkpoint has it");
    faulted(verify().args(["--checkpoint", "kept"]), "it was rolled back, or is an older copy");
    faulted(&mut a.porthole(&["verify"]), "it was rolled back since this store last saw it");
    fail(&mut a.porthole(&["sessions"]), 1, "rolled back");
    [&a, &b, &c].iter().for_each(|it| drop(it.run(&["fleet", "sync", "--anew"])));
    succeed(verify().args(["--checkpoint", "kept"]));
    assert_eq!(reader.column(ROWS), own_rows(&[&a, &b, &c]));

    // A collector that is put back from a backup uploads nothing, and fails `verify` until it is retired.
    fail(
        b.porthole(&["fleet", "sync"]).env("PORTHOLE_STORE", &backup),
        1,
        "this store was rolled back",
    );
    faulted(&mut verify(), "it was rolled back: its store lacks");
    assert_eq!(reader.column("select name from sessions"), ["a1", "b1", "b2", "c1"]);
    let id = reader
        .list(&["fleet", "list"])
        .into_iter()
        .find(|it| it["status"] == "rolled back")
        .unwrap()["id"]
        .clone();
    a.run(&["fleet", "retire", id.as_str().unwrap(), "--reason", "restored"]);
    assert!(succeed(&mut verify()).contains("retired at"));
    faulted(
        verify().args(["--public-key", succeed(&mut Lab::new().porthole(&["key", "show"])).trim()]),
        "no host in the roster",
    );
}

fn a_pinned_host_obeys_only_its_front_door(s3: &S3) {
    let [front, host, other] = std::array::from_fn(|_| Host::of(s3, "pinned"));
    let key = front.run(&["key", "show"]);
    let pinned = |mut command: Command| said(command.env("PORTHOLE_DOOR_KEY", key.trim()));
    pinned(claim(&host, "first"));
    pinned(claim(&host, "second"));
    other.run(&["erase", "first", "--reason", "mischief"]);
    assert!(
        pinned(host.porthole(&["fleet", "sync"])).contains("it is not signed by the front door")
    );
    front.run(&["key", "rotate"]);
    pinned(front.porthole(&["erase", "second", "--reason", "asked"]));
    pinned(host.porthole(&["fleet", "sync"]));
    assert!(disk_has(&host, "hello first") && !disk_has(&host, "hello second"));
    fail(
        host.porthole(&["retention", "set", "1s"]).env("PORTHOLE_DOOR_KEY", key.trim()),
        1,
        "only that one may do this",
    );
}

fn a_hook_never_waits_long_and_an_old_exception_never_spreads(s3: &S3) {
    let relay = Relay::before(s3);
    let host = Host { endpoint: relay.endpoint.clone(), ..Host::of(s3, "hooks") };
    succeed(&mut host.lab.porthole(&[
        "exception",
        "add",
        "miner",
        "--expires",
        "1d",
        "--reason",
        "old",
    ]));
    assert!(said(&mut host.porthole(&["fleet", "sync"])).contains("exceptions no longer apply"));
    host.run(&["exception", "add", "port_scan", "--expires", "1d", "--reason", "new"]);
    assert_eq!(
        host.column("select concat(rule, ' ', status) from exceptions"),
        ["miner superseded", "port_scan active"]
    );
    relay.is_hanging.store(true, SeqCst);
    assert!(said(&mut hook(&host, "first")).contains("the bucket is slow to answer"));
    relay.requests.store(0, SeqCst);
    assert_eq!((said(&mut hook(&host, "second")), relay.requests.load(SeqCst)), (String::new(), 0));
    relay.is_hanging.store(false, SeqCst);
    assert_eq!(host.column("select name from sessions"), ["first", "second"]);

    let keys = std::fs::read_dir(host.lab.path("config/porthole/keys")).unwrap().flatten();
    keys.filter(|it| it.file_name().len() == 32 + ".key".len())
        .for_each(|it| std::fs::remove_file(it.path()).unwrap());
    succeed(&mut host.lab.porthole(&["key", "rotate", "--lost"]));
    host.run(&["fleet", "sync"]);
    assert!(Host::of(s3, "hooks").run(&["verify"]).contains("one was replaced as lost"));
}

#[test]
fn no_fault_of_the_bucket_or_of_a_host_passes_in_silence() {
    let s3 = S3::start();
    wrong_settings_name_their_cause_and_lose_nothing(&s3);
    racing_writers_and_lost_answers_leave_each_row_once(&s3);
    damage_and_missing_hosts_fail_verify(&s3);
    a_pinned_host_obeys_only_its_front_door(&s3);
    a_hook_never_waits_long_and_an_old_exception_never_spreads(&s3);
}
