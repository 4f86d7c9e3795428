//! The same rule live and in a back-test.

use std::io::Write;
use std::process::Stdio;

use super::{column, essence, write_rule};
use crate::lab::{self, Lab, succeed};

const MADE: &str = "select seq, path as key, concat('made ', path) as summary from files where created and path like '%/marker-%'";
const THEN_REMOVED: &str = "select made.path as key, [made.seq, gone.seq] as evidence
    from files made join files gone on gone.path = made.path and gone.seq > made.seq
    where made.created and made.path like '%/marker-%' and gone.op = 'unlink'";

fn digest_of_store(lab: &Lab) -> String {
    succeed(
        std::process::Command::new("sh")
            .args(["-c", "find . -type f | sort | xargs sha256sum"])
            .current_dir(lab.path("store")),
    )
}

#[test]
fn a_finding_is_stored_while_the_session_runs_and_a_scan_finds_the_same() {
    let lab = Lab::new();
    write_rule(&lab, "made", "", MADE);
    write_rule(&lab, "removed", "-- window: 1h", THEN_REMOVED);
    write_rule(
        &lab,
        "counted",
        "",
        "select max(seq) as seq, count(*) as summary from files where path like '%/marker-%'",
    );
    write_rule(
        &lab,
        "below",
        "",
        "select seq from execs where exe like '%/rm' and ancestor_cmdlines(process_id)[1] like 'sh -c %'",
    );
    let mut run =
        lab.shell(&["--local", "--rules", "rules"], ": > marker-1; read -r _; rm marker-1; true");
    let mut run = run.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    lab::wait_until("the first finding is stored", || lab.count("findings") == 1);
    lab::fail(
        &mut lab.porthole(&["rules", "scan", "--commit", "--rules", "rules"]),
        0,
        "is still running",
    );
    run.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(run.wait().unwrap().success());

    let stored = lab.sql("select * from findings order by rule");
    assert_eq!(column(&stored, "rule"), ["below", "counted", "made", "removed"]);
    assert_eq!(lab.count("incidents"), 1);
    let before = digest_of_store(&lab);
    assert_eq!(essence(lab.list(&["rules", "scan", "--rules", "rules"])), essence(stored));
    assert_eq!(digest_of_store(&lab), before);
    lab::fail(
        &mut lab.porthole(&["rules", "scan", "--commit", "--rules", "rules"]),
        0,
        "no findings added",
    );
}

#[test]
fn a_back_test_writes_nothing_and_commits_once_even_side_by_side() {
    let lab = Lab::new();
    for name in ["one", "two"] {
        lab.record(
            &["--local", "--name", name, "--label", &format!("n={name}")],
            ": > marker-a; : > marker-b; rm marker-*",
        );
    }
    write_rule(&lab, "removed", "-- window: 1min", THEN_REMOVED);
    let scan = ["rules", "scan", "--rules", "rules"];
    let (before, tested) = (digest_of_store(&lab), lab.list(&scan));
    assert_eq!((tested.len(), digest_of_store(&lab)), (4, before));
    assert_eq!(lab.list(&[&scan[..], &["one"]].concat()), tested[..2]);
    assert_eq!(lab.list(&[&scan[..], &["--label", "n=two"]].concat()), tested[2..]);
    assert!(lab.list(&[&scan[..], &["--severity", "critical"]].concat()).is_empty());
    lab::fail(lab.porthole(&scan).args(["--fail-on", "high"]), 1, "4 findings of that severity");

    let commit = || {
        lab.porthole(&scan)
            .arg("--commit")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    assert!([commit(), commit(), commit()].iter_mut().all(|child| child.wait().unwrap().success()));
    assert_eq!(essence(lab.list(&["findings"])), essence(tested));
    succeed(&mut lab.porthole(&["verify"]));
}

#[test]
fn a_sequence_that_a_killed_recorder_never_judged_is_found_afterwards() {
    let lab = Lab::new();
    write_rule(&lab, "made", "", MADE);
    let mut run = lab
        .shell(
            &["--local", "--rules", "rules"],
            ": > marker-1; sleep 0.3; rm marker-1; exec sleep 600",
        )
        .spawn()
        .unwrap();
    lab::wait_until("the removal is stored", || {
        lab.count("files where op = 'unlink'") + lab.count("findings") == 2
    });
    run.kill().unwrap();
    run.wait().unwrap();
    write_rule(&lab, "removed", "-- window: 1h", THEN_REMOVED);
    lab::fail(
        &mut lab.porthole(&["rules", "scan", "--commit", "--rules", "rules"]),
        0,
        "1 finding added",
    );
    assert_eq!(lab.row("select findings from incidents")["findings"], 2);
}

#[test]
fn a_slow_a_huge_and_a_broken_rule_leave_gaps_and_the_others_run() {
    let lab = Lab::new();
    write_rule(&lab, "made", "", MADE);
    let numbers = "generate_series(1, 9000000000000)";
    write_rule(
        &lab,
        "slow",
        "",
        &format!("select seq from execs, {numbers} where value % 7 = seq + 8"),
    );
    write_rule(
        &lab,
        "huge",
        "",
        &format!(
            "select max(seq) as seq, cardinality(array_agg(concat(value, '{}'))) as key from execs, {numbers}",
            "x".repeat(20_000)
        ),
    );
    write_rule(&lab, "dividing", "", "select seq from execs where pid / (errno - errno) > 0");
    write_rule(&lab, "broken", "", "select seq from execs\nwhere exee = 'x'");
    let output = lab.shell(&["--local", "--rules", "rules"], ": > marker-1").output().unwrap();
    lab::assert_failed(
        &output,
        0,
        "rules/broken.sql:5: rule broken: there is no column `exee`; the nearest is `exe`",
    );
    assert_eq!(column(&lab.list(&["findings"]), "rule"), ["made"]);
    let gaps = lab
        .sql("select reason from gaps where source = 'findings' and kind = 'unwatched' order by 1");
    let expected = [
        "a rule could not run: rules/broken.sql:5",
        "dividing was stopped: Divide by zero",
        "huge was stopped: it needed more than 256 MiB",
        "slow was stopped: it ran out of time",
    ];
    let gaps = column(&gaps, "reason");
    assert!(
        gaps.len() == 4 && gaps.iter().zip(expected).all(|(gap, words)| gap.contains(words)),
        "{gaps:#?}"
    );
}
