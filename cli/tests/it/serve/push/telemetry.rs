//! OTLP out.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use super::super::Served;
use super::{Receivers, feed, received, texts};
use crate::attach::{Owned, await_rows};
use crate::lab::{Lab, PORTHOLE, fail, lines, succeed, wait_until};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

#[test]
fn a_session_is_logs_and_a_trace_by_each_protocol_even_across_a_restart() {
    let lab = Lab::new();
    let receivers = Receivers::start(&lab, &["steady"]);
    lab.write(
        "serve.toml",
        receivers.target("grpc", "preset = 'all'") + &receivers.target("json", ""),
    );
    let serve = || {
        let mut command = lab.porthole(&["serve", "--grpc=0", "--http=0", "--config=serve.toml"]);
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &receivers.http)
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-name=h%74tp, other=1");
        command
            .env("OTEL_SERVICE_NAME", "recorder")
            .env("OTEL_RESOURCE_ATTRIBUTES", "region=eu%20west")
            .env("OTEL_METRIC_EXPORT_INTERVAL", "1000");
        Served::of(&lab, &mut command)
    };
    let call =
        r#""tool_name": "Bash", "tool_use_id": "c1", "tool_input": {"command": "/bin/sleep 0.01"}"#;
    let script = format!(
        r#"echo '{{{call}}}' | {PORTHOLE} hook; /bin/sleep 0.01; read -r _; echo '{{{call}, "tool_response": "crimson"}}' | {PORTHOLE} hook; /bin/false; exit 3"#
    );
    lab.write("agent.sh", script);
    let mut run =
        lab.porthole(&["run", "--local", "--name=fix", "--label=team=a", "--", "sh", "agent.sh"]);
    let mut run = Owned(
        run.env("TRACEPARENT", format!("00-{TRACE}-{PARENT}-01"))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    await_rows(&lab, "processes where exe like '%/sleep' and ended_at is not null");
    let server = serve();
    for name in ["http", "json", "grpc"] {
        wait_until(name, || {
            texts(&received(&lab, &format!("{name}.traces")), "/name").contains("sleep")
                && !received(&lab, &format!("{name}.metrics")).is_empty()
        });
    }
    server.stop();
    run.0.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(run.0.wait().unwrap().code(), Some(3));
    let server = serve();
    for (name, preset) in [("http", "security"), ("json", "security"), ("grpc", "all")] {
        let wanted =
            Vec::from_iter(feed(&lab, preset).into_iter().filter(|it| it["session_id"] != "store"));
        let logs = || received(&lab, &format!("{name}.logs"));
        wait_until(name, || {
            texts(&logs(), "/attributes/log.record.uid").is_superset(&texts(&wanted, "/event_id"))
        });
        let own = Vec::from_iter(logs().into_iter().filter(|it| it["trace_id"] == TRACE));
        assert_eq!(texts(&own, "/body/event_id"), texts(&wanted, "/event_id"));
        let exec = wanted.iter().find(|it| it["execs"]["cmdline"] == "/bin/false").unwrap();
        let record = own.iter().find(|it| it["body"] == *exec).unwrap();
        let ts = lines(&lab, "select cast(ts as bigint) from execs where cmdline = '/bin/false'")
            .remove(0);
        assert_eq!(
            [&record["time_unix_nano"], &record["event_name"], &record["resource"]["region"]],
            [&ts, "porthole.execs", "eu west"]
        );

        let spans = || received(&lab, &format!("{name}.traces"));
        wait_until(name, || texts(&spans(), "/name").contains("invoke_agent fix"));
        let spans = spans();
        let named = |name: &str| {
            spans
                .iter()
                .find(|it| it["name"] == name)
                .unwrap_or_else(|| panic!("{name}: {spans:#?}"))
        };
        let [session, tool, sleep, failed] =
            ["invoke_agent fix", "execute_tool Bash", "sleep", "false"].map(named);
        let shell = spans
            .iter()
            .find(|it| {
                it["attributes"]["process.command_line"] == "sh agent.sh"
                    && it["attributes"]["process.pid"].is_number()
            })
            .unwrap();
        let parents = [session, shell, tool, sleep, failed].map(|it| &it["parent_span_id"]);
        assert_eq!(
            parents,
            [
                &Value::from(PARENT),
                &session["span_id"],
                &session["span_id"],
                &tool["span_id"],
                &shell["span_id"]
            ]
        );
        assert_eq!(texts(&spans, "/span_id").len() as i64, lab.count("processes") + 2);
        assert_eq!(Vec::from_iter(texts(&spans, "/trace_id")), [TRACE]);
        assert_eq!(
            session["start_time_unix_nano"],
            lines(&lab, "select cast(started_at as bigint) from sessions")[0]
        );
        assert_eq!(
            [
                &session["attributes"]["error.type"],
                &failed["status"]["code"],
                &session["resource"]["service.name"]
            ],
            ["3", "STATUS_CODE_ERROR", "recorder"]
        );
        assert_eq!(record["span_id"], failed["span_id"]);
        let content = ["result", "arguments"]
            .map(|it| tool["attributes"][format!("gen_ai.tool.call.{it}")].is_string());
        assert_eq!(content, [preset == "all"; 2]);

        let metrics = received(&lab, &format!("{name}.metrics"));
        let lag = metrics.iter().find(|it| it["name"] == "porthole.commit_lag").unwrap();
        let point = |key: &str| lag["histogram"]["data_points"][0][key].as_array().unwrap().len();
        assert!(lag["unit"] == "s" && point("bucket_counts") == point("explicit_bounds") + 1);
        assert!(
            metrics
                .iter()
                .any(|it| it["name"] == "porthole.findings" && it["sum"]["is_monotonic"] == true)
        );
    }
    assert!(!server.stop().contains("push to"));
}

#[test]
fn the_standard_variables_choose_each_signals_way() {
    let lab = Lab::new();
    let receivers = Receivers::start(&lab, &["steady"]);
    let test = |variables: &[(&str, &str)]| {
        let mut command = lab.porthole(&["push", "test"]);
        command.envs(variables.iter().map(|(name, value)| (format!("OTEL_{name}"), value)));
        command
    };
    let (whole, bare) =
        (format!("{}/v1/logs", receivers.http), receivers.grpc.trim_start_matches("http://"));
    let said = succeed(&mut test(&[
        ("EXPORTER_OTLP_ENDPOINT", bare),
        ("EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("EXPORTER_OTLP_INSECURE", "TRUE"),
        ("EXPORTER_OTLP_HEADERS", "x-name=common"),
        ("EXPORTER_OTLP_LOGS_ENDPOINT", &whole),
        ("EXPORTER_OTLP_LOGS_PROTOCOL", "http/protobuf"),
        ("EXPORTER_OTLP_LOGS_HEADERS", "x-name=own"),
        ("METRICS_EXPORTER", "none"),
    ]));
    assert_eq!(said, "OK: otlp.logs: it took the test\nOK: otlp.traces: it took the test\n");
    assert_eq!(["own.logs", "common.traces"].map(|it| received(&lab, it).len()), [1, 1]);
    let endpoint = ("EXPORTER_OTLP_ENDPOINT", receivers.http.as_str());
    fail(&mut test(&[endpoint, ("SDK_DISABLED", "true")]), 2, "there is no target");
    fail(
        &mut test(&[
            endpoint,
            ("EXPORTER_OTLP_TIMEOUT", "5s"),
            ("EXPORTER_OTLP_HEADERS", "x-name=a"),
        ]),
        0,
        "OTEL_EXPORTER_OTLP_TIMEOUT is left out",
    );
    fail(
        &mut test(&[("EXPORTER_OTLP_ENDPOINT", "localhost:4318")]),
        2,
        "OTEL_EXPORTER_OTLP_ENDPOINT: the URL must be like",
    );
}
