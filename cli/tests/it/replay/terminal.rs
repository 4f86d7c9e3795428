//! The terminal, beside an independent emulator.

use super::{assert_in_order, print};
use crate::lab::{Lab, PORTHOLE, fail, fixture, python, stderr, succeed, wait_until};

#[test]
fn vi_and_top_replay_as_pyte_draws_them_live() {
    let (lab, script) = (Lab::new(), fixture("programs/replay/screens.py"));
    succeed(&mut lab.with_settings(python(), &[script.to_str().unwrap(), PORTHOLE]));
}

#[test]
fn a_crashed_or_imported_session_plays_as_far_as_it_goes() {
    let lab = Lab::new();
    let mut run =
        lab.shell(&["--local"], "echo so far; echo kept > file; sleep 600").spawn().unwrap();
    wait_until("its rows are there", || {
        lab.count("io") > 0 && lab.count("versions where size > 0") > 0
    });
    run.kill().and_then(|()| run.wait()).unwrap();
    let played = lab.porthole(&["replay", "last"]).output().unwrap();
    assert_in_order(&String::from_utf8_lossy(&played.stdout), &["exec sh -c", "| so far"]);
    assert!(played.status.success() && stderr(&played).contains("did not end cleanly"));
    print(&lab, &["checkout", "last", "../out"]);
    assert_eq!(std::fs::read_to_string(lab.path("out/file")).unwrap(), "kept\n");

    print(&lab, &["import", "--from", "auditd", fixture("logs/auditd-raw.log").to_str().unwrap()]);
    let played = lab.porthole(&["replay", "last"]).output().unwrap();
    assert!(String::from_utf8_lossy(&played.stdout).contains(" exec "));
    assert!(played.status.success() && stderr(&played).contains("imported from a log"));
    fail(&mut lab.porthole(&["checkout", "last", "../none"]), 2, "has no workspace");
    fail(&mut lab.porthole(&["rerun", "last"]), 2, "nothing to run again");
}
