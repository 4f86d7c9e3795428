//! `show`: folded, narrowed, walked back and followed.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;

use super::{assert_in_order, print, seq};
use crate::lab::{Lab, PORTHOLE, fail, scaled, wait_until};

const AGENT: &str = r#"
hook() { printf '%s' "$1" | porthole hook; }
call() {
    hook "{\"hook_event_name\": \"PreToolUse\", \"tool_name\": \"Bash\", \"tool_use_id\": \"$1\", \"tool_input\": {\"command\": \"$2\"}}"
    sh -c "$2"
    hook "{\"hook_event_name\": \"PostToolUse\", \"tool_name\": \"Bash\", \"tool_use_id\": \"$1\", \"tool_response\": \"done with $1\"}"
}
hook '{"hook_event_name": "UserPromptSubmit", "prompt": "Tidy the project"}'
for n in $(seq 32); do call "look$n" "cat part$n"; done
call build 'for f in part*; do cat $f; done'
call fetch 'rev seed > draft; mv draft step.sh'
call finish 'cat step.sh | sh'
scratch=$(mktemp); rev seed > again.sh; rm $scratch; sh -n again.sh
"#;

#[test]
fn a_story_folds_narrows_and_walks_back() {
    let lab = Lab::new();
    (1..=50).for_each(|n| lab.write(&format!("part{n}"), ""));
    lab.write("seed", String::from_iter("cat .aws/credentials".chars().rev()) + "\n");
    lab.write(".aws/credentials", "");
    lab.write("agent.sh", AGENT);
    let path = format!("PATH=/usr/bin:{}", Path::new(PORTHOLE).parent().unwrap().display());
    let local = ["--local", "--env", &path];
    lab.record(if scaled(0, 1) == 1 { &[] } else { &local }, "sh agent.sh");
    let print = |lab: &Lab, args: &[&str]| {
        print(lab, args).replace(lab.workspace().to_str().unwrap(), "/workspace")
    };

    let story = print(&lab, &["show"]);
    let steps = [
        "Prompt: Tidy the project",
        "33 steps (33 Bash)  -> ",
        "Bash: rev seed",
        "changed /workspace/step.sh",
        "Bash: cat step.sh | sh",
        "credential_read",
    ];
    assert_in_order(&story, &steps);
    assert!(story.lines().count() < 70, "{story}");

    let call = print(&lab, &["show", "--call", "build"]);
    assert_in_order(
        &call,
        &[
            "Only     the tool call build",
            "50 runs of /usr/bin/cat: 50 processes",
            "Files changed: none",
        ],
    );
    assert!(call.contains("Findings: none") && !call.contains("rev seed"), "{call}");
    let process = print(&lab, &["show", "--process", "mv"]);
    assert_in_order(
        &process,
        &["Programs (1 process)", "mv draft step.sh", "written  /workspace/step.sh"],
    );
    let finding = print(&lab, &["show", "--finding", "credential_read"]);
    assert_in_order(
        &finding,
        &["Evidence", "open r /workspace/.aws/credentials", "Programs (1 process)"],
    );
    let then = lab.row("select ts from execs where cmdline like 'mv %'")["ts"]
        .as_str()
        .unwrap()
        .to_owned();
    let [before, after] = ["--until", "--since"].map(|edge| print(&lab, &["show", edge, &then]));
    assert!(
        before.contains("Findings: none")
            && after.contains("credential_read")
            && !after.contains("part1")
    );

    let why =
        print(&lab, &["show", "--why", &seq(&lab, "findings where rule = 'credential_read'")]);
    let causes = [
        "rests on",
        "by cat .aws/credentials",
        "started by sh",
        "piped from cat step.sh",
        "it read /workspace/step.sh",
        "renamed or linked from /workspace/draft",
        "written by rev seed",
        "for the tool call Bash",
        "after the prompt Tidy the project",
    ];
    assert_in_order(&why, &causes);
    let why = print(&lab, &["show", "--why", &seq(&lab, "execs where cmdline = 'sh -n again.sh'")]);
    assert_in_order(&why, &["it read /workspace/again.sh", "written by rev seed"]);
    assert!(!why.contains("written by rm"), "{why}");
    for (option, words) in [
        ("--why", "has no row"),
        ("--process", "has no process"),
        ("--call", "has no tool call"),
        ("--finding", "has no finding"),
    ] {
        fail(&mut lab.porthole(&["show", option, "987654321"]), 2, words);
    }
}

#[test]
fn a_live_session_is_followed_to_its_end() {
    let lab = Lab::new();
    let script = r"read -r _; touch later; printf 'said \033[2J\n'";
    let mut run = lab
        .shell(&["--local"], script)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("it has begun", || lab.count("execs") > 0);
    let mut show = lab.porthole(&["show", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut out, mut told) = (BufReader::new(show.stdout.take().unwrap()), String::new());
    while !told.contains("As it goes on") {
        assert!(out.read_line(&mut told).unwrap() > 0, "{told}");
    }
    drop(run.stdin.take());
    out.read_to_string(&mut told).unwrap();
    assert!(run.wait().unwrap().success() && show.wait().unwrap().success());
    assert_in_order(
        &told,
        &["still running", "As it goes on", "exec touch later", "/later", "session_end"],
    );
    assert!(told.contains(r"said \u{1b}[2J") && !told.contains('\x1b'));
}
