//! Every page, with markup wherever a workload or an import can put text.

use porthole_schema::tables::*;
use porthole_schema::{Evidence, Origin, Rows, SessionId, Witness, now_ns};
use porthole_store::{Milestone, Store};

use super::super::{Served, json_lines, token};
use super::in_chromium;
use crate::copies;
use crate::lab::{Lab, lines, succeed};

const MARKUP: &str = "\"'><img id=planted src=x onerror=alert(1)><script>alert(2)<\u{202e}";
/// As a page has it.
const SHOWN: &str = r#""'><img id=planted src=x onerror=alert(1)><script>alert(2)<\u{202e}"#;

/// What only a peer, a model or a forging guest could bring about. Gives the session's id.
fn add_forged_session(lab: &Lab) -> SessionId {
    let (id, mut rows, (text, some)) =
        (SessionId::random().unwrap(), Rows::default(), (MARKUP, Some(MARKUP)));
    let (host, url) = (Origin::host_now(), Some("https://planted.example/a"));
    let guest =
        Origin { ts: now_ns(), witness: Witness::Guest, process_id: some, pid: Some(1), exe: some };
    rows.push(
        host,
        Lifecycle { event: "session_start", name: some, command: url, ..Default::default() },
    );
    rows.push(guest, Exec { cmdline: text, parent_id: some, call_id: some, ..Default::default() });
    for witness in [guest, host] {
        let (direction, remote_port) = ("out", Some(443));
        rows.push(
            witness,
            Connection {
                flow_id: text,
                direction,
                protocol: text,
                domain: some,
                remote_ip: some,
                remote_port,
                reason: some,
                verdict: "denied",
                ..Default::default()
            },
        );
    }
    rows.push(
        guest,
        Sighting {
            action: "sent",
            kind: text,
            fingerprint: text,
            name: some,
            peer: url,
            excerpt: some,
            source_excerpt: some,
            ..Default::default()
        },
    );
    rows.push(host, Dns { name: text, answers: &[text.into()], ..Default::default() });
    rows.push(
        guest,
        Io { part: Some("request"), host: some, path: url, method: some, ..Default::default() },
    );
    rows.push(guest, Message { role: "user", text: some, model: some, ..Default::default() });
    rows.push(
        guest,
        Call { event: "call", call_id: text, tool: text, text: some, ..Default::default() },
    );
    for ts in [i64::MIN + 1, host.ts, i64::MAX] {
        rows.push(
            Origin { ts, ..guest },
            Gap {
                kind: "lost",
                reason: text,
                source: text,
                lost: Some(i64::MAX),
                until: Some(ts),
                flow_id: None,
            },
        );
        rows.push(
            Origin { ts, ..guest },
            Lifecycle { event: "process_start", parent_id: some, ..Default::default() },
        );
    }
    let evidence = &[2, 3, 5].map(|seq| Evidence { session_id: id.to_string(), seq });
    let (finding_id, incident_id, severity, status) = ("f0", "feed", "critical", "active");
    rows.push(
        guest,
        Finding {
            finding_id,
            incident_id,
            rule: "odd",
            severity,
            severity_rank: 4,
            title: text,
            summary: text,
            evidence,
            status,
            ..Default::default()
        },
    );
    let mut writer =
        Store::at(lab.path("store"), lab.path("config/porthole/keys"), |_| {}).writer().unwrap();
    writer.commit_durably(&id, &rows.finish(), Milestone::Start).unwrap();
    rows.push(
        Origin::host_now(),
        Lifecycle { event: "session_end", reason: some, ..Default::default() },
    );
    writer.commit_durably(&id, &rows.finish(), Milestone::End).unwrap();
    writer.close().unwrap();
    id
}

#[test]
fn markup_stays_text_and_axe_finds_nothing_serious() {
    let lab = Lab::new();
    let naming = [
        format!("--name={MARKUP}"),
        format!("--owner={MARKUP}"),
        format!("--label=k={MARKUP}"),
        "--profile=p".into(),
    ];
    let work = r#"/bin/echo "$0"; printf '\033]0;x\a\033[30;40mdark\033[0;7m back\033[m\n'; /bin/echo "$0" > "$0"; /bin/cat "$0""#;
    let mut run = lab.porthole(&["run", "--local", "--workspace", "."]);
    succeed(run.args(naming).args(["--", "sh", "-c", work, MARKUP]));
    let real = lines(&lab, "select session_id from sessions").remove(0);
    for _ in 0..2 {
        succeed(&mut lab.porthole(&["baseline", "learn", "--profile", "p"]));
        copies::of_last_session(&lab.path("store"), &lab.path("config"), 1).unwrap();
    }
    let forged = add_forged_session(&lab);
    succeed(&mut lab.porthole(&["hold", "add", &real, "--reason", MARKUP]));
    succeed(&mut lab.porthole(&["assign", "feed", "--to", MARKUP]));
    let (server, admin) = (Served::start(&lab, &[]), token(&lab, "--role admin"));

    let encoded = String::from_iter(MARKUP.bytes().map(|it| format!("%{it:02x}")));
    let tabs = |id: &str, tabs: &str| {
        Vec::from_iter(tabs.split(' ').map(|tab| format!("/sessions/{id}?tab={tab}")))
    };
    let others = "/ /sessions /incidents /incidents/feed /rules /rules/odd /audit /hunt?sql=select+exe,domain,count(*)+from+connections+group+by+1,2";
    let hostile = [
        tabs(&real, "events processes files"),
        tabs(forged.as_str(), "events conversation processes network findings gaps"),
        others.split(' ').map(str::to_owned).collect(),
        vec![
            format!("/sessions/{forged}/rows/2"),
            format!("/search?q={encoded}"),
            format!("/incidents/{encoded}"),
        ],
    ]
    .concat();
    let plain = [
        (format!("/sessions/{real}?tab=terminal"), "<script>alert(2)<\u{fffd}"),
        ("/baselines".into(), "Last started"),
        ("/baselines?profile=p".into(), "since version 1"),
        ("/sign-in".into(), "No token yet"),
    ];
    let wanted = Vec::from_iter(hostile.into_iter().map(|it| (it, SHOWN)).chain(plain));
    let texts = json_lines(&succeed(
        in_chromium(&server, "inspect_pages.py").arg(admin).args(wanted.iter().map(|it| &it.0)),
    ));
    assert_eq!(texts.len(), wanted.len());
    for ((path, words), text) in wanted.iter().zip(&texts) {
        let text = text.as_str().unwrap();
        let has_failed = ["cannot be shown", "did not load", "Something failed"]
            .iter()
            .any(|it| text.contains(it));
        assert!(text.contains(words) && !has_failed, "{path}: {text}");
    }
}
