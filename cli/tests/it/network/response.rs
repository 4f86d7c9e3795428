//! `freeze`, `thaw` and `kill`, by hand and by the policy.

use std::process::Stdio;

use super::lines;
use crate::lab::{self, Lab, fail, succeed};
use crate::streams::GUEST_AND_LOCAL;

const COUNTER: &str = "while :; do echo >> count; sleep 0.05; done";

#[test]
fn a_frozen_session_stands_still_until_it_is_thawed_or_killed() {
    for options in GUEST_AND_LOCAL {
        let lab = Lab::new();
        let child = lab.shell(options, COUNTER).stderr(Stdio::piped()).spawn().unwrap();
        let count = || lab.workspace().join("count").metadata().map_or(0, |it| it.len());
        let order = |words: &[&str], said| fail(&mut lab.porthole(words), 0, said);
        lab::wait_until("it counts", || count() > 0);
        order(&["thaw", "last"], "was not frozen");
        order(&["freeze", "last", "--reason", "a look"], "is frozen");
        order(&["freeze", "last"], "was frozen already");
        let before = count();
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_eq!(count(), before);
        order(&["thaw", "last"], "is thawed");
        lab::wait_until("it counts on", || count() > before);
        order(&["kill", "last"], "is killed");
        assert_eq!(lines(&lab, "select exit_code from sessions"), ["137"]);
        lab::assert_failed(
            &child.wait_with_output().unwrap(),
            137,
            "the session is killed by root",
        );
        fail(&mut lab.porthole(&["freeze", "last"]), 2, "is not running");

        let deeds = ["freeze root a look", "thaw root null", "kill root null"];
        assert_eq!(
            lines(
                &lab,
                "select event, owner, reason from lifecycle where event in ('freeze', 'thaw', 'kill') order by seq"
            ),
            deeds
        );
        assert_eq!(lines(&lab, "select action, actor, reason from access_log order by ts"), deeds);
        succeed(&mut lab.porthole(&["verify"]));
    }
}

#[test]
fn the_policy_freezes_and_kills_at_its_severities() {
    let lab = Lab::new();
    lab.write("policy.toml", "[response]\nfreeze = 'medium'\nkill = 'critical'");
    for severity in ["medium", "critical"] {
        lab.write(&format!("rules/{severity}.sql"), format!("-- title: t\n-- severity: {severity}\nselect seq from files where path like '%/is-{severity}'"));
    }
    let script =
        "touch is-medium; until [ -e thawed ]; do sleep 0.1; done; touch is-critical; sleep 600";
    let options = [
        "--policy",
        "policy.toml",
        "--rules",
        "rules",
        ["--local", "--cpus=2"][lab::scaled(0, 1) as usize],
    ];
    let child = lab.shell(&options, script).stderr(Stdio::piped()).spawn().unwrap();
    lab::wait_until("it is frozen", || lab.count("lifecycle where event = 'freeze'") > 0);
    succeed(&mut lab.porthole(&["thaw", "last"]));
    lab.write("thawed", "");
    lab::assert_failed(&child.wait_with_output().unwrap(), 137, "of the rule critical is critical");
    assert_eq!(
        lines(
            &lab,
            "select event from lifecycle where event in ('freeze', 'kill') and owner is null order by seq"
        ),
        ["freeze", "kill"]
    );
    assert!(succeed(&mut lab.porthole(&["show"])).contains("freeze by the policy: finding "));
}
