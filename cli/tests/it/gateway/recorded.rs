//! `rerun --net recorded`.

use super::World;
use crate::lab::{Lab, fired, lines, succeed};

fn execs(lab: &Lab, sessions: &str) -> Vec<String> {
    let query = format!(
        "select exe, cmdline from execs where errno = 0 and session_id in (select session_id from sessions where {sessions}) order by 1, 2"
    );
    lines(lab, &query)
}

#[test]
fn an_agent_runs_again_with_no_model_and_no_key_until_an_answer_differs() {
    let mut world = World::new(&[]);
    let options = "--name job --secret API_KEY@localhost:$MAIN --secret API_KEY@localhost:$SOCKET --gateway localhost:$OTHER";
    world.shell(&mut world.run(options), "python3 awkward.py && python3 turns.py").ends_with(0);
    assert_eq!(world.requests_with("/turns/").len(), 3);
    world.switch_off();

    let lab = &world.lab;
    world.assert_rows(
        "select text from messages where role = 'assistant' order by seq",
        &["Running these.", "Running these.", "Done."],
    );
    assert!(!fired(lab).contains(&"placeholder_sent".to_owned()));
    let rerun = |options: &[&str]| {
        let mut command = lab.porthole(&["rerun", "job", "--net", "recorded"]);
        world.start(command.env_remove("API_KEY").args(options))
    };
    let read = |path: &str| std::fs::read_to_string(lab.path(path)).unwrap();

    let said = rerun(&["--keep", "../same"]).ends_with(0);
    assert!(said.contains("No difference") && !said.contains("the runs part"));
    let original = execs(lab, "parent_session_id is null");
    assert!(original.iter().any(|it| it.contains("tee number")), "{original:?}");
    assert_eq!(execs(lab, "parent_session_id is not null"), original);
    assert_eq!(read("same/page"), "got /page");
    assert_eq!(read("same/number"), read("workspace/number"));

    succeed(&mut lab.porthole(&["checkout", "job", "--at=end", "../then"]));
    assert_eq!(read("then/.env"), read("workspace/.env"));

    // The model is told of the new page, and the recording has no answer to that.
    std::fs::write(lab.path("other.html"), "another page").unwrap();
    let answer = world.fill("https://localhost:$OTHER/page=../other.html");
    let said = rerun(&["--env=BACKWARD=1", "--answer", &answer, "--keep", "../other"]).ends_with(3);
    assert!(
        said.contains("410 {") && said.contains("porthole: ") && said.contains("the runs part")
    );
    assert_eq!(read("other/page"), "another page");
    world.assert_rows(
        "select verdict, url from rulings where subject = 'replay' order by seq",
        &[
            &world.fill("replaced https://localhost:$OTHER/page"),
            &world.fill("missing https://localhost:$MAIN/turns/v1/messages"),
        ],
    );
}
