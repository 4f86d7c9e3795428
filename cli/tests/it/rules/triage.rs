//! What people do with findings.

use super::{column, write_rule};
use crate::lab::{self, Lab, succeed};

const MARKER: &str =
    "select seq, path as key, path as summary from files where created and path like '%/marker-%'";

#[test]
fn a_decision_is_sealed_with_its_author_and_closes_the_incident() {
    let lab = Lab::new();
    write_rule(&lab, "marker", "", MARKER);
    lab.record(&["--local", "--rules", "rules"], ": > marker-1; : > marker-2");
    let findings = lab.list(&["findings"]);
    let (first, incident) =
        (column(&findings, "finding_id")[0], column(&findings, "incident_id")[1]);
    let decide = |id: &str, decision| {
        lab.porthole(&["triage", id, "--as", decision, "--reason", "it's \x1b[2Jfine"])
    };
    let status = || lab.list(&["incidents"])[0]["status"].clone();

    succeed(&mut decide(&first[..8], "false-positive"));
    assert_eq!(
        (status(), column(&lab.list(&["findings"]), "decision")),
        ("open".into(), vec!["false-positive", "NULL"])
    );
    assert_eq!(succeed(&mut decide(incident, "benign")).lines().count(), 2);
    assert_eq!(status(), "benign");
    succeed(&mut decide(first, "true-positive"));
    assert_eq!(status(), "true-positive");
    lab::fail(&mut decide("zz", "benign"), 2, "no finding or incident has");
    lab::fail(&mut decide(first, "maybe"), 2, "true-positive");

    let log = lab.sql("select * from access_log where action = 'triage' order by ts");
    assert_eq!(
        (log.len(), &log[0]["target"], &log[0]["actor"], &log[0]["reason"]),
        (4, &first.into(), &"root".into(), &"it's \x1b[2Jfine".into())
    );
    succeed(&mut lab.porthole(&["export", "last", "--format", "bundle", "-o", "trail"]));
    assert!(
        succeed(&mut lab.porthole(&["--store", "trail", "incidents"])).contains("true-positive")
    );
    let file = walkdir::WalkDir::new(lab.path("store/tables/decisions"))
        .into_iter()
        .flatten()
        .find(|it| it.file_type().is_file());
    succeed(&mut lab.porthole(&["verify"]));
    std::fs::remove_file(file.unwrap().path()).unwrap();
    assert_eq!(lab.porthole(&["verify"]).output().unwrap().status.code(), Some(1));
}

#[test]
fn exceptions_and_shadow_keep_findings_from_the_gate_and_not_from_the_record() {
    let lab = Lab::new();
    write_rule(&lab, "marker", "", MARKER);
    write_rule(&lab, "on_trial", "-- mode: shadow", MARKER);
    let run = |options: &[&str], script: &str| {
        let output = lab
            .shell(
                &[&["--local", "--rules", "rules", "--fail-on", "high"], options].concat(),
                &format!("rm -f marker-*; {script}"),
            )
            .output();
        output.unwrap().status.code().unwrap()
    };
    let except = |options: &[&str]| {
        succeed(lab.porthole(&["exception", "add", "marker", "--reason", "a test"]).args(options))
    };
    assert_eq!(except(&["--expires", "1ms"]), "1\n");
    assert_eq!(
        except(&["--expires", "1d", "--summary", "*/marker-ok", "--label", "team=a*"]),
        "2\n"
    );

    assert_eq!(run(&["--label", "team=alpha"], ": > marker-ok"), 0);
    assert!(lab.list(&["findings"]).is_empty() && lab.count("incidents") == 0);
    let all = lab.list(&["findings", "--all"]);
    assert_eq!(
        (column(&all, "status"), &all[0]["exception_id"]),
        (vec!["suppressed", "shadow"], &2.into())
    );
    assert_eq!(run(&["--label", "team=alpha"], ": > marker-okay"), 1);
    assert_eq!(run(&["--label", "team=beta"], ": > marker-ok; exit 7"), 7);
    assert_eq!(lab.list(&["findings", "last"]).len(), 1);

    succeed(&mut lab.porthole(&["exception", "revoke", "2", "--reason", "done"]));
    assert_eq!(run(&["--label", "team=alpha"], ": > marker-ok"), 1);
    assert_eq!(column(&lab.list(&["exception", "list"]), "status"), ["expired", "revoked"]);
    lab::fail(
        &mut lab.porthole(&[
            "exception",
            "add",
            "marker",
            "--reason",
            "r",
            "--expires",
            "2001-01-01",
        ]),
        2,
        "a date to come",
    );
    lab::fail(
        &mut lab.porthole(&["exception", "revoke", "9", "--reason", "r"]),
        2,
        "no exception 9",
    );
    succeed(&mut lab.porthole(&["verify"]));
}

#[test]
fn a_rule_that_was_stopped_fails_the_gate() {
    let lab = Lab::new();
    write_rule(&lab, "dividing", "", "select seq from execs where pid / (errno - errno) > 0");
    lab::fail(
        &mut lab.shell(&["--local", "--rules", "rules", "--fail-on", "high"], "true"),
        1,
        "a rule was stopped",
    );
    succeed(&mut lab.porthole(&["rules", "scan", "--rules", "rules", "--fail-on", "critical"]));
}
