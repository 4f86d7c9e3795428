//! OTLP in.

use std::process::Command;

use super::super::{Served, token};
use super::program;
use crate::attach::await_rows;
use crate::content::github_decoy;
use crate::lab::{Lab, lines, succeed};

#[test]
fn the_sdks_spans_become_masked_messages_and_tool_calls() {
    let (lab, secret) = (Lab::new(), github_decoy(1));
    lab.write("rules/searches.sql", "-- title: A search\n-- severity: low\nselect seq, call_id as key from calls where tool = 'search'");
    let (server, sender) = (
        Served::start(&lab, &["--rules", "rules"]),
        token(&lab, "--role ingest --name fleet --label team=a"),
    );
    succeed(program(&lab, "agent.py").args([&server.http, &server.grpc, &sender, &secret]));
    let of = |name: &str| {
        format!(
            "session_id in (select session_id from sessions where name = '{name}') and witness = 'agent'"
        )
    };
    let said = |name| {
        lines(&lab, &format!("select role, left(text, 4) as text, input_tokens from messages where {} order by seq", of(name))).join(", ")
    };
    assert_eq!(
        said("over-http"),
        "system Be b null, user Depl null, assistant  10, tool KEY= null, assistant Done 10, user Depl null, assistant Agai 10"
    );
    let wanted = "assistant one null, user Sear null, assistant two null, user By e null, assistant thre null";
    assert_eq!(said("over-grpc"), "user line null, ".repeat(11) + wanted);
    assert_eq!(
        lines(&lab, "select text from messages where text like 'line%' order by seq")[9..],
        ["line 9", "line 10"]
    );
    assert_eq!(
        lines(
            &lab,
            "select tool, arguments, left(result, 4) as result, is_error, source, witness from tool_calls where tool != 'cat' order by 1"
        ),
        [
            "add [1,2] 3 false otlp agent",
            r#"read {"path":".env"} KEY= false otlp agent"#,
            r#"search {"q": "x"} time true otlp agent"#
        ]
    );
    assert_eq!(
        lines(
            &lab,
            "select name, owner, labels['team'], labels['conversation'] as c, ended_at from sessions order by 1"
        ),
        ["awkward fleet a null null", "over-grpc fleet a null null", "over-http fleet a c-1 null"]
    );
    assert_eq!(
        (lab.count("logs where kind = 'span'"), lab.count("findings where rule = 'searches'")),
        (17, 1)
    );
    assert_eq!(
        lines(&lab, "select count(distinct session_id), max(kind) from sightings"),
        ["2 github_token"]
    );
    assert_eq!(
        lines(
            &lab,
            "select call_id, string_agg(text, ' ' order by seq) from calls where tool = 'cat' group by 1 order by 1"
        ),
        [
            r#"a "a" of a"#,
            r#"b "b" of b"#,
            r#"early "early" of early"#,
            r#"honest "honest" "other" of other"#
        ]
    );
    server.stop();
    assert_eq!(lab.count("sessions where complete"), 3);
    assert!(!succeed(&mut lab.porthole(&["feed"])).contains(&secret[8..]));
    assert_eq!(
        Command::new("grep")
            .args(["-rqF", &secret[8..]])
            .arg(lab.path("store"))
            .status()
            .unwrap()
            .code(),
        Some(1)
    );
    succeed(&mut lab.porthole(&["verify"]));
}

#[test]
fn a_bad_request_is_refused_as_the_specification_says() {
    let lab = Lab::new();
    lab.write("serve.toml", "spans.end_after = '5s'");
    let (server, sender) =
        (Served::start(&lab, &["--config", "serve.toml"]), token(&lab, "--role ingest"));
    succeed(program(&lab, "bad_requests.py").args([&server.http, server.address(), &sender]));
    assert_eq!(
        lines(&lab, "select tool, event, ts from calls order by seq"),
        ["by-json call 2026-03-01T00:00:00Z", "by-json result 2026-03-01T00:00:00Z"]
    );
    await_rows(&lab, "(select count(*) as ended from sessions where complete) where ended = 2");
}
