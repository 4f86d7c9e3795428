//! Hosts that share a bucket, on a real S3 server.

#[cfg(feature = "cluster")]
mod cluster;
mod faults;
mod front_door;
mod lifetime;
mod s3;

use std::process::Command;

use serde_json::Value;

use crate::lab::{Lab, stderr, succeed};
use s3::S3;

/// With a store and keys of its own.
struct Host {
    lab: Lab,
    endpoint: String,
    remote: String,
}

/// Of `events`, what must be the same on a host and in the fleet.
const ROWS: &str = "select concat_ws(' ', session_id, seq, table_name, ts, recorded_at, summary) as row from events where session_id != 'store'";

impl Host {
    fn of(s3: &S3, prefix: &str) -> Self {
        Self {
            lab: Lab::new(),
            endpoint: s3.endpoint(),
            remote: format!("s3://{}/{prefix}", s3::BUCKET),
        }
    }

    fn joined(&self, mut command: Command) -> Command {
        s3::credentials(&mut command, &self.endpoint, "writer");
        command.env("PORTHOLE_REMOTE", &self.remote);
        command
    }

    fn porthole(&self, arguments: &[&str]) -> Command {
        self.joined(self.lab.porthole(arguments))
    }

    fn run(&self, arguments: &[&str]) -> String {
        let mut output = self.porthole(arguments).output().unwrap();
        // A busy machine can stall the server. The next upload must then catch up.
        if arguments == ["fleet", "sync"] && stderr(&output).contains("it gave no answer") {
            output = self.porthole(arguments).output().unwrap();
        }
        let told = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "{arguments:?}: {told}{}", stderr(&output));
        told
    }

    fn shell(&self, options: &[&str], script: &str) -> Command {
        self.joined(self.lab.shell(&[&["--local"], options].concat(), script))
    }

    /// Gives what it said.
    fn record(&self, options: &[&str], script: &str) -> String {
        said(&mut self.shell(options, script))
    }

    fn list(&self, arguments: &[&str]) -> Vec<Value> {
        listed(&mut self.porthole(arguments))
    }

    /// The first column of a query over the fleet, in order.
    fn column(&self, sql: &str) -> Vec<String> {
        first_column(&self.list(&["sql", sql]))
    }

    fn id_of(&self, name: &str) -> String {
        self.column(&format!("select session_id from sessions where name = '{name}'")).remove(0)
    }
}

fn listed(command: &mut Command) -> Vec<Value> {
    serde_json::from_str(&succeed(command.args(["--format", "json"]))).unwrap()
}

fn said(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", stderr(&output));
    stderr(&output)
}

fn first_column(rows: &[Value]) -> Vec<String> {
    let firsts = rows.iter().map(|it| it.as_object().unwrap().values().next().unwrap());
    let mut all =
        Vec::from_iter(firsts.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned)));
    all.sort();
    all
}

/// What the hosts' own stores have, with no bucket.
fn own_rows(hosts: &[&Host]) -> Vec<String> {
    first_column(&Vec::from_iter(hosts.iter().flat_map(|it| it.lab.sql(ROWS))))
}

/// `verify` must fail, and give this among its faults.
fn faulted(command: &mut Command, fault: &str) {
    let output = command.output().unwrap();
    let told = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.code() == Some(1) && told.contains(fault),
        "wanted {fault:?}: {told}{}",
        stderr(&output)
    );
}

/// Whether any row or blob among these files has the text. It trusts no index.
fn has_text(files: impl IntoIterator<Item = Vec<u8>>, text: &str) -> bool {
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
    let has = |bytes: &[u8]| bytes.windows(text.len()).any(|it| it == text.as_bytes());
    files.into_iter().any(|bytes| match bytes.first() {
        _ if has(&bytes) => true,
        Some(b'c') if bytes.len() > 5 => {
            zstd::decode_all(&bytes[1..bytes.len() - 4]).is_ok_and(|it| has(&it))
        }
        _ if bytes.starts_with(b"PAR1") => {
            let mut batches =
                ParquetRecordBatchReaderBuilder::try_new(prost::bytes::Bytes::from(bytes))
                    .unwrap()
                    .build()
                    .unwrap();
            batches.any(|batch| {
                let mut json = arrow::json::LineDelimitedWriter::new(Vec::new());
                json.write(&batch.unwrap()).unwrap();
                has(&json.into_inner())
            })
        }
        _ => false,
    })
}

fn bucket_has(s3: &S3, prefix: &str, text: &str) -> bool {
    has_text(s3.list(prefix).keys().map(|it| s3.get(it)), text)
}

fn disk_has(host: &Host, text: &str) -> bool {
    let files = walkdir::WalkDir::new(host.lab.path("store")).into_iter().flatten();
    has_text(files.filter_map(|it| std::fs::read(it.path()).ok()), text)
}
