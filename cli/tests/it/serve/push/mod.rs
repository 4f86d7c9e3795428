//! OTLP in and out, and the other targets.

mod spans_in;
mod syslog;
mod targets;
mod telemetry;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::json_lines;
use crate::attach::Owned;
use crate::lab::{self, Lab, fixture, succeed};

fn program(lab: &Lab, name: &str) -> Command {
    let mut python = lab::python();
    python
        .arg("-B")
        .arg(fixture("programs/push").join(name))
        .current_dir(lab.workspace())
        .env("no_proxy", "127.0.0.1");
    python
}

struct Receivers {
    _process: Owned,
    http: String,
    grpc: String,
}

impl Receivers {
    /// With a certificate and a key after the mood, they take only TLS.
    fn start(lab: &Lab, arguments: &[&str]) -> Self {
        let (mut process, mut ports) = (
            Owned(
                program(lab, "receivers.py")
                    .args(arguments)
                    .stdout(Stdio::piped())
                    .spawn()
                    .unwrap(),
            ),
            String::new(),
        );
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut ports).unwrap();
        let url = |port: &str| {
            format!("{}://127.0.0.1:{port}", if arguments.len() > 1 { "https" } else { "http" })
        };
        let (http, grpc) = ports.trim().split_once(' ').unwrap();
        Self { _process: process, http: url(http), grpc: url(grpc) }
    }

    /// A section for the target `name`, which is `http`, `json`, `grpc`, `hec` or `hook`.
    fn target(&self, name: &str, more: &str) -> String {
        let Self { http, grpc, .. } = self;
        let own = match name {
            "http" => format!("kind = 'otlp'\nurl = '{http}'"),
            "json" => format!(
                "kind = 'otlp'\nurl = '{http}/'\nprotocol = 'http/json'\ncompression = 'gzip'"
            ),
            "grpc" => {
                format!("kind = 'otlp'\nurl = '{grpc}'\nprotocol = 'grpc'\ncompression = 'gzip'")
            }
            "hec" => format!(
                "kind = 'hec'\nurl = '{http}/services/collector/event'\nsecret_file = 'hec.token'"
            ),
            _ => format!("kind = 'webhook'\nurl = '{http}/hook'\nsecret_file = 'hook.secret'"),
        };
        format!("[push.{name}]\n{own}\nheaders.x-name = '{name}'\n{more}\n")
    }
}

/// The whole lines so far.
fn received(lab: &Lab, name: &str) -> Vec<Value> {
    let text = std::fs::read(lab.workspace().join(format!("{name}.jsonl"))).unwrap_or_default();
    json_lines(String::from_utf8_lossy(&text).rsplit_once('\n').map_or("", |it| it.0))
}

fn texts(rows: &[Value], pointer: &str) -> BTreeSet<String> {
    rows.iter().filter_map(|it| Some(it.pointer(pointer)?.as_str()?.to_owned())).collect()
}

fn feed(lab: &Lab, preset: &str) -> Vec<Value> {
    json_lines(&succeed(&mut lab.porthole(&["feed", "--preset", preset])))
}
