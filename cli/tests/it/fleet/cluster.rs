//! Two workers beside one machine.

use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::Signal;

use super::s3::Relay;
use super::*;
use crate::attach::Attached;
use crate::copies;
use crate::lab::{assert_failed, fail, scaled, wait_until};

const TOKEN: &str = "a token that is long enough";
const RULE: &str = "-- title: Listed\n-- severity: low\nselect seq, exe as key from execs where exe in (select exe from lists.watched)";
const QUERIES: [&str; 14] = [
    "select * from sessions",
    "select * from events",
    "select * from processes",
    "select * from flows",
    "select * from incidents",
    "select exe, count(*), count(distinct session_id) from files group by 1",
    "select a.seq, b.seq as other from execs as a join execs as b on a.parent_id = b.process_id",
    "select session_id, seq, lag(exe) over (partition by session_id order by seq) from execs",
    "select session_id, seq from files order by session_id, seq limit 7",
    "select count(*) from execs where session_id not in (select session_id from findings) and seq > (select min(seq) from execs)",
    "select process_id, ancestors(process_id), ancestor_exes(process_id), ancestor_cmdlines(process_id) from execs",
    "select session_id, exe, rarity(session_id, 'start', parent_exe, exe) from execs",
    "select path, credential_kind(path), owns_credential(exe, path), cidr_match(concat('10.0.0.', seq % 256), '10.0.0.0/28') from files",
    "with recursive n as (select 1 as i union all select i + 1 from n where i < 3) select i, count(*) from n, execs group by 1",
];

fn worker(host: &Host, options: &[&str], settings: &[(&str, &str)]) -> (Attached, String) {
    let mut command = host.porthole(&["cluster", "worker", "--listen", "0"]);
    let worker = Attached::until_ready(command.args(options).envs(settings.iter().copied()));
    let address = worker.said().rsplit(' ').next().unwrap().to_owned();
    (worker, address)
}

fn sorted(command: &mut Command) -> Vec<String> {
    let mut lines =
        Vec::from_iter(succeed(command.args(["--format", "jsonl"])).lines().map(str::to_owned));
    lines.sort();
    lines
}

#[test]
fn two_workers_answer_as_one_machine_does_or_say_why_not() {
    let s3 = S3::start();
    let [a, b, asker] = std::array::from_fn(|_| Host::of(&s3, "shared"));
    for host in [&a, &b] {
        host.lab.write(".ssh/id_rsa", "decoy");
        host.record(&["--profile", "p"], "sh -c 'ls /'; curl -s 127.0.0.1:9 || true");
        for _ in 0..2 {
            copies::of_last_session(
                &host.lab.path("store"),
                &host.lab.path("config"),
                scaled(6, 100) as usize,
            )
            .unwrap();
            host.run(&["fleet", "sync"]);
        }
        host.record(&["--profile", "p"], "sh -c 'cat .ssh/id_rsa'; curl -s 127.0.0.1:9 || true");
    }
    let relays = [Relay::before(&s3), Relay::before(&s3)];
    let hosts = relays
        .each_ref()
        .map(|it| Host { endpoint: it.endpoint.clone(), ..Host::of(&s3, "shared") });
    let [first, second] =
        hosts.each_ref().map(|it| worker(it, &[], &[("PORTHOLE_CLUSTER_TOKEN", TOKEN)]));
    let spread = |arguments: &[&str]| {
        let mut command = asker.porthole(arguments);
        command
            .env("PORTHOLE_WORKERS", format!("{},{}", first.1, second.1))
            .env("PORTHOLE_CLUSTER_TOKEN", TOKEN);
        command
    };
    let reads = || relays.each_ref().map(|it| it.requests.swap(0, SeqCst));

    reads();
    succeed(&mut spread(&["baseline", "learn", "--profile", "p"]));
    assert!(reads().iter().all(|it| *it > 0));
    asker.run(&["baseline", "learn", "--profile", "p"]);
    let version = |number| {
        sorted(&mut asker.porthole(&["baseline", "show", "--profile", "p", "--version", number]))
    };
    assert!(version("1") == version("2") && version("1").len() > 5);
    for query in QUERIES {
        let alone = sorted(&mut asker.porthole(&["sql", query]));
        assert!(!alone.is_empty() && sorted(&mut spread(&["sql", query])) == alone, "{query}");
        assert_eq!(
            said(&mut spread(&["sql", query])).contains("runs on this machine"),
            query.contains("recursive"),
            "{query}"
        );
    }
    assert!(
        !asker
            .column(
                "select 1 from execs where rarity(session_id, 'start', parent_exe, exe) is not null"
            )
            .is_empty()
    );
    asker.lab.write("rules/listed.sql", RULE);
    asker.lab.write("rules/watched.csv", "exe\n/usr/bin/curl\n");
    let scan = ["rules", "scan", "--rules", "rules"];
    let alone = sorted(&mut asker.porthole(&scan));
    reads();
    assert!(sorted(&mut spread(&scan)) == alone && reads().iter().all(|it| *it > 0));
    succeed(spread(&scan).arg("--commit"));
    assert_eq!(
        asker.column("select 1 from findings where rule = 'listed'").len(),
        asker.list(&["sessions"]).len()
    );
    asker.run(&["verify"]);

    // Nobody else may ask.
    let count = ["sql", "select count(*) from files"];
    fail(
        spread(&count).env("PORTHOLE_CLUSTER_TOKEN", "another token, as long"),
        1,
        "is not this worker's",
    );
    fail(spread(&count).env_remove("PORTHOLE_CLUSTER_TOKEN"), 1, "is not this worker's");
    fail(
        &mut a.porthole(&["cluster", "worker", "--listen", "0"]),
        2,
        "set PORTHOLE_CLUSTER_TOKEN, or give --client-ca",
    );
    crate::serve::make_certificates(&asker.lab);
    let certified = [
        ("PORTHOLE_CA", "ca.pem"),
        ("PORTHOLE_CLIENT_CERT", "client.pem"),
        ("PORTHOLE_CLIENT_KEY", "client.key"),
    ];
    let guarded = [(); 2].map(|()| {
        worker(
            &asker,
            &["--certificate", "server.pem", "--key", "server.key", "--client-ca", "ca.pem"],
            &certified,
        )
    });
    let by_exe = ["sql", QUERIES[5], "--workers", &format!("{},{}", guarded[0].1, guarded[1].1)];
    assert_eq!(
        sorted(asker.porthole(&by_exe).envs(certified)),
        sorted(&mut asker.porthole(&by_exe[..2]))
    );
    fail(asker.porthole(&by_exe).env("PORTHOLE_CA", "ca.pem"), 1, "no worker can be used");

    // It dies while it waits for a file that it has yet to read.
    relays[1].is_hanging.store(true, SeqCst);
    for host in [&a, &b, &a, &b] {
        host.record(&[], "true");
    }
    reads();
    let asking = spread(&count).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the second worker reads", || reads()[1] > 0);
    second.0.signal(Signal::SIGKILL);
    assert_failed(
        &asking.wait_with_output().unwrap(),
        1,
        &format!("a worker has stopped; ask again:\n  cannot use the worker {}", second.1),
    );
    assert!(said(&mut spread(&count)).contains("the others do its share"));
    assert_eq!(sorted(&mut spread(&count)), sorted(&mut asker.porthole(&count)));
    first.0.signal(Signal::SIGKILL);
    fail(&mut spread(&scan), 1, "no worker can be used");
}
