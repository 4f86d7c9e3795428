//! `porthole import`. The ways of saving a log are tried in the ingest crate too, at greater length.

use std::path::Path;

use serde_json::{Value, json};

use crate::lab::{self, Lab, succeed};

/// In the form of the independent reader's answer.
fn imported(lab: &Lab, format: &str, file: &Path) -> Value {
    let sessions = succeed(lab.porthole(&["import", "--again", "--from", format]).arg(file));
    let own = format!("session_id in ('{}')", Vec::from_iter(sessions.lines()).join("', '"));
    let mut execs = Vec::from_iter(
        lab.sql(&format!("select argv from execs where {own}"))
            .into_iter()
            .map(|row| serde_json::from_value::<Vec<String>>(row["argv"].clone()).unwrap()),
    );
    execs.sort();
    let peers = lab.sql(&format!("select remote_ip, remote_port from connections where {own} and remote_ip is not null and op in ('connect', 'accept') order by 1, 2"));
    let peers =
        Vec::from_iter(peers.iter().map(|row| json!([row["remote_ip"], row["remote_port"]])));
    json!({"execs": execs, "connections": peers, "exits": lab.count(&format!("lifecycle where {own} and event = 'process_end'"))})
}

fn independently(format: &str, file: &Path) -> Value {
    serde_json::from_str(&succeed(
        lab::python().arg(lab::fixture("programs/read_log.py")).arg(format).arg(file),
    ))
    .unwrap()
}

#[test]
fn an_import_is_exported_by_when_it_was_stored_and_its_bundle_can_be_scanned() {
    let lab = Lab::new();
    succeed(lab.porthole(&["import", "--from=auditd"]).arg(lab::fixture("logs/auditd-raw.log")));
    let day = lab.row("select cast(cast(max(ended_at) as date) + interval '1 day' as varchar) as day from sessions");
    let until = ["export", "-o", "then", "--until", day["day"].as_str().unwrap()];
    lab::fail(&mut lab.porthole(&until), 0, "were imported after it are left out");

    succeed(&mut lab.porthole(&["export", "--since", "1h", "-o", "now"]));
    let found = lab.list(&["rules", "scan"]);
    assert!(!found.is_empty());
    assert_eq!(lab.list(&["--store", "now", "rules", "scan"]), found);
}

#[test]
fn each_format_gives_what_an_independent_reader_does() {
    let (lab, log) = (Lab::new(), |name| lab::fixture("logs").join(name));
    let forms: [(&str, &[&str]); 3] = [
        (
            "auditd",
            &[
                "auditd-raw.log",
                "auditd-enriched.log",
                "auditd-ausearch.log",
                "auditd-ausearch-i.log",
            ],
        ),
        ("tetragon", &["tetragon.jsonl"]),
        ("falco", &["falco.jsonl", "falco.txt"]),
    ];
    for (format, files) in forms {
        let expected = independently(format, &log(files[0]));
        assert!(expected["execs"].as_array().unwrap().len() >= 3);
        files
            .iter()
            .for_each(|file| assert_eq!(imported(&lab, format, &log(file)), expected, "{file}"));
    }
    assert_eq!(lab.count("events where witness != 'import' and table_name != 'findings'"), 0);
    assert_eq!(lab.count("findings where rule = 'credential_read' and session_id in (select session_id from sessions where runtime = 'auditd')"), 4);
    succeed(&mut lab.porthole(&["verify"]));
}

#[test]
#[ignore = "`cargo xtask evaluate` gives it the public logs"]
fn the_public_logs_give_what_an_independent_reader_does() {
    for format in ["auditd", "tetragon"] {
        let files =
            std::fs::read_dir(lab::public_data(format)).unwrap().map(|entry| entry.unwrap().path());
        let files =
            Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it != "txt")));
        for file in &files {
            assert_eq!(
                imported(&Lab::new(), format, file),
                independently(format, file),
                "{}",
                file.display()
            );
        }
        println!("{} public logs of {format} agree with the independent reader", files.len());
        assert!(!files.is_empty());
    }
}

#[test]
fn what_is_skipped_assumed_or_repeated_is_said() {
    let lab = Lab::new();
    let import = |args: &[&str]| lab.porthole(&[&["import", "--from", "auditd"], args].concat());
    let exec = |node: &str, word: &str| {
        format!(
            "node={node} type=EXECVE msg=audit(04/12/2017 10:00:00.500:7) : argc=2 a0=echo a1={word} \n"
        )
    };
    let log = format!(
        "starting up\n{}{}type=SYSCALL msg=aud",
        exec("a", "two words"),
        exec("b", "other")
    );
    lab.write("a.log", &log);
    let output = import(&["--name", "old", "a.log"]).output().unwrap();
    for words in [
        "UTC was assumed",
        "month first was assumed",
        "a.log, line 1: skipped",
        "a.log, line 4: skipped",
    ] {
        lab::assert_failed(&output, 0, words);
    }
    let execs =
        "select host, argv, ts from execs join sessions using (session_id) order by position";
    assert_eq!(
        lab.sql(execs),
        [
            json!({"host": "a", "argv": ["echo", "two words"], "ts": "2017-04-12T10:00:00.500Z"}),
            json!({"host": "b", "argv": ["echo", "other"], "ts": "2017-04-12T10:00:00.500Z"}),
        ]
    );
    assert_eq!(
        lab.sql("select kind, lost from gaps order by seq"),
        [json!({"kind": "unwatched", "lost": 1}), json!({"kind": "lost", "lost": 1})]
    );

    lab.write("copy.log", log.replace('\n', "\r\n"));
    lab::fail(&mut import(&["copy.log"]), 0, "copy.log was already imported, as a.log");
    assert_eq!(lab.count("sessions"), 2);
    succeed(&mut import(&[
        "copy.log",
        "--again",
        "--timezone",
        "Europe/Berlin",
        "--dates",
        "day-first",
    ]));
    assert_eq!(lab.sql(execs)[3]["ts"], "2017-12-04T09:00:00.500Z");

    lab.write("empty.log", "");
    lab.write("prose.log", "nothing to see\n");
    lab.write("new.log", exec("c", "new"));
    lab::fail(&mut import(&["new.log", "empty.log"]), 2, "empty.log: it is empty");
    lab::fail(&mut import(&["prose.log"]), 2, "it has no entry of auditd");
    lab::fail(&mut import(&["missing.log"]), 2, "cannot import missing.log");
    lab::fail(import(&[]).arg(lab::fixture("logs/falco.jsonl")), 2, "try `--from falco`");
    assert_eq!(lab.count("sessions"), 4);
}
