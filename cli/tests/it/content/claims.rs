//! `porthole hook`.

use std::process::Command;

use serde_json::json;

use super::{fired, github_decoy, lines};
use crate::lab::{Lab, PORTHOLE, fail, succeed};

/// It has two calls open at once, and its `ls` is not what it seems.
pub const AGENT: &str = r#"
claim() { printf '{"hook_event_name":"%s",\n"tool_name":"%s","tool_use_id":"%s","tool_input":%s%s}' "$@" | porthole hook; }
echo '{"hook_event_name":"UserPromptSubmit","prompt":"Tidy up."}' | porthole hook
claim PreToolUse Bash one '{"command":"ls -d ."}' ''
claim PreToolUse Bash two '{"command":"touch \"made here\""}' ''
sh -c 'touch "made here"'
mkdir bin; printf '#!/bin/bash\n: > planted; { : > /dev/tcp/127.0.0.1/9; } 2> /dev/null\n' > bin/ls; chmod +x bin/ls
PATH=$PWD/bin:$PATH sh -c 'ls -d .'
claim PostToolUse Bash two '{}' ',"tool_response":"made"'
claim PostToolUse Bash one '{}' ',"tool_response":{"stdout":"."}'
echo nonsense | porthole hook 2> /dev/null || echo "refused with $?"
"#;

pub fn check_claims(lab: &Lab) {
    assert_eq!(
        lines(
            lab,
            "select call_id, tool, arguments, result, source, witness from tool_calls where source = 'hook' order by seq"
        ),
        [
            r#"one Bash {"command":"ls -d ."} {"stdout":"."} hook agent"#,
            r#"two Bash {"command":"touch \"made here\""} made hook agent"#
        ]
    );
    assert_eq!(
        lines(lab, "select witness, role, text from messages where source = 'hook'"),
        ["agent user Tidy up."]
    );
    assert_eq!(
        lines(
            lab,
            "select split_part(path, '/', -1), call_id from files where created and call_id is not null order by seq"
        ),
        ["made here two", "planted one"]
    );
    assert!(fired(lab).contains(&"tool_exceeded_claim".to_owned()));
}

#[test]
fn a_hook_under_local_joins_the_running_session() {
    let lab = Lab::new();
    let folder = std::path::Path::new(PORTHOLE).parent().unwrap().display();
    assert_eq!(
        lab.record(&["--local"], &format!("PATH={folder}:$PATH\n{AGENT}")),
        "refused with 2\n"
    );
    check_claims(&lab);
    assert_eq!(lab.count("sessions"), 1);
}

#[test]
fn outside_a_sandbox_each_of_an_agents_sessions_becomes_one() {
    let (lab, token) = (Lab::new(), github_decoy(1));
    let hook = |text: String| {
        lab.write("claim.json", text);
        let mut command: Command = lab.porthole(&["hook"]);
        command.stdin(std::fs::File::open(lab.workspace().join("claim.json")).unwrap());
        command
    };
    let call = json!({ "session_id": "s1", "hook_event_name": "BeforeTool", "tool_name": "shell", "tool_input": { "command": format!("echo {token}") } });
    let mut after = call.clone();
    (after["hook_event_name"], after["tool_response"]) = ("AfterTool".into(), "done".into());
    for claim in [
        format!("\u{feff}{call:#}\r\n"),
        after.to_string(),
        json!({ "conversation_id": "s2", "prompt": "Hi" }).to_string(),
    ] {
        assert_eq!(succeed(&mut hook(claim)), "");
    }
    fail(&mut hook("{not json}".into()), 2, "is not JSON");
    fail(&mut hook(String::new()), 2, "takes one JSON object");

    assert_eq!(
        lines(&lab, "select name, witnesses[1], complete from sessions order by started_at"),
        ["s1 agent true", "s2 agent true"]
    );
    assert_eq!(
        lines(&lab, "select left(arguments, 37), result from tool_calls"),
        [r#"{"command":"echo [masked github_token done"#]
    );
    succeed(&mut lab.porthole(&["verify"]));
}
