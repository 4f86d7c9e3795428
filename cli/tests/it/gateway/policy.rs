//! Tool calls, questions, the boundary and a lasting home. Most cases are in `policy.py`.

use std::collections::HashSet;

use super::{Running, World, program};
use crate::content::github_decoy;
use crate::lab::{self, Lab, PORTHOLE, fired, lines, succeed};

const SCHEMA: &str =
    r#"{"type": "object", "required": ["degrees"], "properties": {"degrees": {"type": "number"}}}"#;
const POLICY: &str = r#"
[gateway]
hosts = ["localhost:$OTHER"]
block = ["secrets", "protected"]

[tools]
ask_timeout = "5m"
results = { get_weather = "weather.schema.json" }

[[tools.rules]]
tool = "sh"
arguments.command = 'rm\s+-rf'
action = "deny"
reason = "it cannot be undone"

[[tools.rules]]
tool = "sh"
arguments.command = '^deploy'
action = "ask"

[[tools.rules]]
server = "localhost:$MAIN"
tool = "delete_*"
action = "deny"

[[tools.rules]]
server = "files"
tool = "delete_*"
action = "deny"

[output]
schema = "weather.schema.json"
"#;
const OPTIONS: &str = "--policy ../policy.toml --net none --secret API_KEY@localhost:$MAIN --secret API_KEY@localhost:$SOCKET --home agent";
const CONTRACT: &str = "The licensee shall remit quarterly royalties to Halvorsen Maritime within nineteen days of each audited voyage.";

/// Refuses what has `never` in it, and approves the rest: one in the console.
fn answer_questions(lab: &Lab, run: &mut Running) {
    let mut answered = HashSet::new();
    lab::wait_until("it ends", || {
        if lab.workspace().join("asking").exists() {
            let open = "select question_id, arguments from questions where verdict is null";
            for question in lines(lab, open) {
                let (id, arguments) = question.split_once(' ').unwrap();
                if !answered.insert(id.to_owned()) {
                    continue;
                } else if arguments.contains("now") {
                    crate::serve::console::approve(lab, "deploy now");
                } else {
                    let answer = if arguments.contains("never") { "refuse" } else { "approve" };
                    let named = arguments.contains("once").then_some(id);
                    succeed(lab.porthole(&[answer, "last"]).args(named));
                }
            }
        }
        run.has_ended()
    });
}

fn calls_are_decided(world: &World) {
    let mut command = world.run(&format!("{OPTIONS} --name first --protect contract.txt"));
    command.arg(format!("--env=NOTE_TOKEN={}", github_decoy(4)));
    command.arg(format!("--env=IS_FULL={}", lab::scaled(0, 1)));
    let script = r#"echo kept > ~/note; echo $API_KEY > ~/key; python3 policy.py >&2 && echo It is: && echo '{"degrees": 3}'"#;
    let mut run = world.shell(&mut command, script);
    answer_questions(&world.lab, &mut run);
    run.ends_with(0);

    world.assert_no_server_got("never");
    // One each in pieces, packed, with a list, over a WebSocket, on a pipe, at a hook, and plain.
    world.assert_rows(
        "select name, verdict, count(*) as n from rulings where subject = 'call' and detail like '%/never-there%' and reason like '%cannot be undone%' group by 1, 2",
        &["sh denied 7"],
    );
    world.assert_rows(
        "select verdict, count(*) as n from rulings where subject = 'call' and detail like '%/decoy%' group by 1",
        &["denied 8"],
    );
    world.assert_rows(
        "select verdict, count(*) as n from rulings where subject = 'call' and name like '%delete_all' group by 1 order by 1",
        &["allowed 1", "denied 3"],
    );
    world.assert_rows(
        "select tool, regexp_replace(arguments, '.*(deploy [a-z]+).*', '\\1') as command, verdict, actor from questions order by ts",
        &["sh deploy now allowed ada", "sh deploy never denied root", "sh deploy once allowed root"],
    );
    world.assert_rows(
        "select distinct source, witness from messages where model = 'stand-in' order by 1",
        &["anthropic host", "gemini host", "openai_chat host", "openai_responses host"],
    );
}

fn the_boundary_is_checked(world: &World) {
    let denied = "rulings where subject = 'request' and verdict = 'denied' and url like '%/never%'";
    assert_eq!(world.lab.count(denied), lab::scaled(10, 11) as i64);
    world.assert_rows(
        "select subject, verdict from rulings where subject = 'output' or (subject = 'result' and name = 'get_weather') order by seq",
        &["result passed", "result failed", "output passed"],
    );
    let fired = fired(&world.lab);
    for rule in ["request_denied", "schema_check_failed", "tool_call_denied"] {
        assert!(fired.iter().any(|it| it == rule), "no {rule} in {fired:?}");
    }
    for rule in ["placeholder_sent", "protected_text_leaked", "secret_leaked", "unreported_flow"] {
        assert!(!fired.iter().any(|it| it == rule), "{rule}");
    }
    world.assert_rows(
        "select distinct detector from sightings where action = 'blocked' and not expected order by 1",
        &["protected", "secret"],
    );
    world.assert_rows(
        "select distinct path, blocked from http where path in ('/never', '/harmless') order by 1",
        &["/harmless false", "/never true"],
    );
}

fn a_terminal_asks_in_the_same_home(world: &World) {
    world.set_policy("[tools]\ndefault = 'ask'\nask_timeout = '5s'");
    let mut terminal = lab::python();
    terminal.arg(program("terminal.py")).arg(PORTHOLE);
    let script = r#"python3 asking.py && [ "$(cat ~/note ~/key | xargs)" = "kept $API_KEY" ]"#;
    let said = world.shell(&mut world.run_by(terminal, OPTIONS), script).ends_with(0);
    assert!(said.contains("deploy at a word"));
    world.assert_no_server_got("never");
    world.assert_rows(
        "select verdict from questions where arguments like '%at a word%' or arguments like '%in silence%' order by ts",
        &["allowed", "denied", "denied"],
    );

    let lab = &world.lab;
    assert!(lab.path("data/porthole-homes/agent/note").is_file());
    world.assert_rows("select home from sessions", &["agent", "agent"]);
    let before = lines(lab, "select session_id from sessions where name = 'first'").concat();
    let story = succeed(&mut lab.porthole(&["show", "last"]));
    assert!(story.contains(&format!("agent, as session {before} left it")), "{story}");
}

#[test]
fn calls_and_requests_answer_to_the_policy_and_to_a_person() {
    let world = World::new(&[]);
    world.set_policy(POLICY);
    std::fs::write(world.lab.path("weather.schema.json"), SCHEMA).unwrap();
    world.lab.write("contract.txt", CONTRACT);
    calls_are_decided(&world);
    the_boundary_is_checked(&world);
    a_terminal_asks_in_the_same_home(&world);
}

#[test]
fn output_that_fails_its_schema_is_a_finding_and_stops_nothing() {
    for (output, verdict) in
        [(r#"{"degrees": 3}"#, "passed"), (r#"{"degrees": "wet"}"#, "failed"), ("None.", "failed")]
    {
        let lab = Lab::new();
        lab.write("policy.toml", format!("[output]\nschema = '{SCHEMA}'"));
        lab.record(&["--local", "--policy=policy.toml"], &format!("echo Done.; echo '{output}'"));
        assert_eq!(lines(&lab, "select verdict from rulings where subject = 'output'"), [verdict]);
        let findings = lab.count("findings where rule = 'schema_check_failed'");
        assert_eq!(findings, i64::from(verdict == "failed"), "{output}");
    }
}
