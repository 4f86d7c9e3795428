//! Clients that share no code with Porthole.

use std::process::Command;

use porthole_schema::tables::*;
use porthole_schema::{Evidence, Origin, Rows, Witness, now_ns};
use porthole_store::{Milestone, Store};
use serde_json::Value;

use super::{Served, token};
use crate::lab::{self, Lab, fixture, succeed};

/// Rows of every table: with nothing set, and with whatever an imported log or a forging guest could put in.
fn add_odd_rows(lab: &Lab) {
    let (mut rows, odd) = (Rows::default(), Some("\"}\n\u{1b}[2J\u{2028} é"));
    let process = Origin {
        ts: now_ns(),
        witness: Witness::Guest,
        process_id: Some("odd-1"),
        pid: Some(1),
        exe: Some("/"),
    };
    rows.push(
        Origin::host_now(),
        Lifecycle {
            event: "session_start",
            labels: &[("k".into(), String::new())],
            ..Default::default()
        },
    );
    for origin in [Origin::at(-1, Witness::Import), process] {
        macro_rules! empty { ($($row:ident)*) => { $(rows.push(origin, $row::default());)* }; }
        empty!(Lifecycle Exec FileOperation Version Connection Traffic Dns Syscall SyscallCount Io Message Call Tool Package Sighting Vmm LogEntry Gap Finding Decision Assignment Ruling);
        for event in ["process_start", "process_end", "pause"] {
            rows.push(origin, Lifecycle { event, exit_code: Some(-1), ..Default::default() });
        }
        for (direction, remote_ip, remote_port) in
            [("in", odd, Some(-5)), ("out", Some("::1"), Some(70_000)), ("out", None, Some(80))]
        {
            rows.push(
                origin,
                Connection {
                    direction,
                    remote_ip,
                    remote_port,
                    local_ip: Some("10.0.0.1"),
                    errno: Some(111),
                    ..Default::default()
                },
            );
        }
        for outcome in ["answered", "no_such_name", "denied"] {
            rows.push(
                origin,
                Dns {
                    name: "a.test",
                    record_type: "A",
                    answers: &["10.0.0.1".into()],
                    outcome,
                    ..Default::default()
                },
            );
        }
        for (method, host) in [(Some("POST"), Some("a.test:8080")), (odd, odd), (None, None)] {
            rows.push(
                origin,
                Io {
                    part: Some("request"),
                    method,
                    host,
                    path: Some("/a?b"),
                    text: odd,
                    ..Default::default()
                },
            );
        }
        rows.push(origin, Io { part: Some("response"), status: Some(200), ..Default::default() });
        rows.push(
            origin,
            Call { event: "result", tool: "Bash", text: odd, is_error: true, ..Default::default() },
        );
        rows.push(
            origin,
            FileOperation {
                op: "rename",
                path: odd,
                new_path: Some("/b"),
                inode: Some(u64::MAX),
                ..Default::default()
            },
        );
        rows.push(origin, Syscall { args: &[-1, 0, i64::MAX], ..Default::default() });
        rows.push(
            origin,
            Gap { kind: "lost", lost: Some(3), until: Some(1), ..Default::default() },
        );
    }
    let evidence =
        &Vec::from_iter((1..=rows.count()).map(|seq| Evidence { session_id: "odd".into(), seq }));
    let attack = &["T1059.004".into(), "T1620".into()];
    rows.push(
        process,
        Finding {
            evidence,
            attack,
            atlas: &["AML.T0051".into()],
            status: "active",
            severity_rank: 4,
            ..Default::default()
        },
    );
    let mut writer =
        Store::at(lab.path("store"), lab.path("config/porthole/keys"), |_| {}).writer().unwrap();
    writer.commit_durably(&"odd".into(), &rows.finish(), Milestone::Start).unwrap();
    writer.commit_durably(&"odd".into(), &Rows::default().finish(), Milestone::End).unwrap();
    writer.close().unwrap();
}

fn filled_lab() -> Lab {
    let lab = Lab::new();
    lab.record(
        &["--local", "--name=build", "--label=team=red"],
        "mkdir d; mv d e; echo x >> .bashrc; ./absent; bash -c ': > /dev/tcp/127.0.0.1/9'; true",
    );
    for (format, log) in
        [("auditd", "auditd-raw.log"), ("tetragon", "tetragon.jsonl"), ("falco", "falco.jsonl")]
    {
        succeed(lab.porthole(&["import", "--from", format]).arg(fixture("logs").join(log)));
    }
    add_odd_rows(&lab);
    lab
}

pub fn script(lab: &Lab, name: &str) -> Command {
    let mut python = lab::python();
    python.arg("-B").arg(fixture("programs/serve").join(name)).current_dir(lab.workspace());
    python
}

#[test]
fn grpcurl_grpcio_and_adbc_each_get_what_the_store_has() {
    let lab = filled_lab();
    let (server, admin) = (Served::start(&lab, &[]), token(&lab, "--role admin --name grace"));
    let grpcurl = || {
        let mut grpcurl = Command::new(
            std::env::var_os("PORTHOLE_TEST_GRPCURL").expect("`cargo xtask test` provides it"),
        );
        grpcurl.args(["-plaintext", "-H", &format!("authorization: Bearer {admin}")]);
        grpcurl
    };
    let described = succeed(grpcurl().args([server.address(), "describe", "porthole.v1.ExecsRow"]));
    assert!(described.contains("// `argv` joined by spaces."), "{described}");
    let responses = succeed(grpcurl().args([
        "-d",
        r#"{"follow": false}"#,
        server.address(),
        "porthole.v1.Feed/Subscribe",
    ]));
    let responses =
        serde_json::Deserializer::from_str(&responses).into_iter::<Value>().map(Result::unwrap);
    let events = Vec::from_iter(
        responses.flat_map(|it| it["events"].as_array().cloned().unwrap_or_default()),
    );
    assert_eq!(events.len() as i64, lab.count("events where summary not like '%subscribe%'"));
    assert!(
        events
            .iter()
            .any(|it| it["execs"]["cmdline"] == "mv d e" && it["session"]["name"] == "build")
    );

    succeed(&mut lab.porthole(&["feed", "--proto", "."]));
    succeed(script(&lab, "typed_feed.py").args([server.address(), &admin]));
    succeed(script(&lab, "flight_sql.py").args([&server.grpc.replace("http", "grpc"), &admin]));
    assert_eq!(lab.count("access_log where actor = 'grace' and action = 'query' and detail like '%where name = $1%$1 = build'"), 1);
}

#[test]
fn every_ocsf_event_is_valid_and_the_export_has_the_same() {
    let lab = filled_lab();
    let fed = succeed(&mut lab.porthole(&["feed", "--format", "ocsf"]));
    let exported = succeed(&mut lab.porthole(&["export", "--format", "ocsf", "-o", "-"]));
    assert!(exported.starts_with(&fed) && !exported.contains(['\u{1b}', '\u{2028}']));
    assert_eq!(exported.lines().count() as i64, lab.count("events"));
    lab.write("events", &exported);
    let classes = succeed(script(&lab, "valid_ocsf.py").arg("events"));
    assert_eq!(classes.trim(), "0 1001 1007 2004 4001 4002 4003 6002 6003 6008");
    let events = super::json_lines(&fed);
    let moved = events.iter().find(|it| it["file_result"]["name"] == "e").unwrap();
    assert_eq!(
        (&moved["type_uid"], &moved["actor"]["process"]["name"]),
        (&100_105.into(), &"mv".into())
    );
    let finding = events
        .iter()
        .find(|it| it["finding_info"]["analytic"]["uid"] == "startup_file_changed")
        .unwrap();
    assert_eq!(
        (&finding["evidences"][0]["file"]["name"], &finding["metadata"]["tags"][0]["value"]),
        (&".bashrc".into(), &"red".into())
    );
}
