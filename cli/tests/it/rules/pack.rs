//! The built-in rules: on harmless re-enactments, on real work, and in the tour.

use std::collections::BTreeSet;
use std::process::Command;

use super::{column, essence};
use crate::lab::{self, Lab, succeed};

#[test]
fn every_example_passes() {
    lab::fail(&mut Lab::new().porthole(&["rules", "test"]), 0, "that fail: 0; rules with none: 0");
}

fn reenact(mode: &str) {
    let (lab, scripts) = (Lab::new(), lab::fixture("programs/reenactments"));
    let mount = format!("{}:/workspace/reenactments", scripts.display());
    lab.record(
        &["--user", "root", "--mount", &mount],
        &format!("bash reenactments/play.bash {mode}"),
    );
    let fired = lab.sql(
        "select distinct rule from findings join processes using (process_id)
        where array_to_string(array_append(ancestor_cmdlines(findings.process_id), cmdline), ' ') like '%/' || rule || '.sh%'",
    );
    let (fired, rules) =
        (BTreeSet::from_iter(column(&fired, "rule")), lab.list(&["rules", "list"]));
    let says = |id: &str, words: &str| {
        let file =
            std::fs::read_to_string(lab::fixture(&format!("../../rules/pack/{id}.sql"))).unwrap();
        file.contains(words)
    };
    let (silent, excused): (Vec<_>, Vec<_>) = column(&rules, "id")
        .into_iter()
        .filter(|id| !fired.contains(id) && !says(id, "\n-- Tested with "))
        .partition(|id| !says(id, "\n-- Tested on examples alone: "));
    assert_eq!((silent, excused), (vec![], vec!["cloud_metadata", "runtime_mount_race"]));

    assert_eq!(
        column(&lab.sql("select reason from gaps where source = 'findings'"), "reason"),
        [""; 0]
    );
    let cited = "(select unnest(evidence) as cited from findings)";
    assert_eq!(lab.count(&format!("{cited} join events on seq = cited['seq']")), lab.count(cited));
    assert_eq!(essence(lab.list(&["rules", "scan"])), essence(lab.list(&["findings"])));
}

#[test]
fn each_rule_fires_on_its_reenactment_whatever_the_programs_are_called() {
    ["renamed", "plain"].into_iter().take(lab::scaled(1, 2) as usize).for_each(reenact);
}

#[test]
fn real_work_raises_nothing_above_low() {
    let lab = Lab::new();
    lab.write("work.sh", include_str!("../../programs/ordinary_work.sh"));
    let rust = succeed(Command::new("rustc").args(["--print", "sysroot"]));
    let pytest =
        succeed(lab::python().args(["-c", "import site; print(site.getsitepackages()[0])"]));
    let mounts = [format!("{}:/opt/rust", rust.trim()), format!("{}:/opt/pytest", pytest.trim())];
    let steps = &["git", "c", "rust", "pip", "npm", "pytest"][..lab::scaled(2, 6) as usize];
    lab.record(
        &["--fail-on", "medium", "--mount", &mounts[0], "--mount", &mounts[1]],
        &format!("bash work.sh {}", steps.join(" ")),
    );
    assert!(lab.count("execs") > 20 && lab.count("gaps where source = 'findings'") == 0);
}

#[test]
#[ignore = "`cargo xtask evaluate` gives it the public commands"]
fn few_harmless_commands_raise_an_alarm() {
    let mut script = lab::python();
    script.arg(lab::fixture("programs/commands_as_log.py")).arg(lab::public_data("commands"));
    let log = succeed(&mut script);
    let command_of = |line: &str| {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        event["process_exec"]["process"]["pid"].as_i64().unwrap() / 1000
    };
    // A rule finds a key once in a session, so one alarm could hide another.
    let (mut raised, mut before) = (BTreeSet::new(), None);
    while before.replace(raised.len()) != Some(raised.len()) {
        let lab = Lab::new();
        lab.write(
            "log",
            String::from_iter(
                log.split_inclusive('\n').filter(|line| !raised.contains(&command_of(line))),
            ),
        );
        succeed(&mut lab.porthole(&["import", "--from", "tetragon", "log"]));
        assert_eq!(lab.count("gaps"), 0);
        for alarm in
            lab.sql("select pid / 1000 as command, rule from findings where severity_rank >= 2")
        {
            println!("{alarm}");
            raised.insert(alarm["command"].as_i64().unwrap());
        }
    }
    let commands = command_of(log.lines().last().unwrap()) as usize;
    println!(
        "{} of {commands} commands, in {} execs, raise medium or worse",
        raised.len(),
        log.lines().count()
    );
    assert!(commands > 1000 && raised.len() * 200 < commands);
}
