//! Random processes log what the kernel answered them, and the record must say the same.
//!
//! The generator and its log are described in `programs/differential`.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Map, Value};

use crate::lab::{self, Lab};

const SEED: u64 = 20_260_214;
const SMALL: u64 = 5_000;

const QUERIES: [(&str, &str); 4] = [
    ("lifecycle", "event, inner_pid, exit_code, signal"),
    ("execs", "exe, argv, requested_path, cwd, uid, errno, inode"),
    (
        "files",
        "op, syscall, path, new_path, requested_path, path_source, access, inode, errno, created, \
         mode, detail",
    ),
    (
        "connections",
        "flow_id, op, direction, protocol, local_ip, local_port, remote_ip, remote_port, \
         socket_path, errno",
    ),
];

#[test]
fn a_guests_record_equals_the_kernels_answers() {
    let lab = lab_with_generator();
    let operations = lab::scaled(SMALL, 20_000);
    let script = format!(
        "cp generator /tmp && mkdir /tmp/work && /tmp/generator /tmp/work {SEED} {operations} \
         && cp /tmp/work/log log"
    );
    lab.record(&[], &script);
    compare(&lab, operations, lab::hooks_enabled());
}

#[test]
fn a_local_record_equals_the_kernels_answers() {
    let lab = lab_with_generator();
    let (seed, operations) = (SEED + 1, lab::scaled(SMALL, 1_000_000));
    // With a command after it, no shell turns itself into the generator.
    let script = format!(
        "mkdir work && ./generator \"$(pwd -P)/work\" {seed} {operations} && mv work/log log"
    );
    // Its files are gone before their versions can be read, which would be gaps.
    lab.record(&["--local", "--ignore=work/"], &script);
    compare(&lab, operations, false);
}

fn lab_with_generator() -> Lab {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/differential");
    let sources = ["files", "log", "names", "sockets"].map(|name| format!("{folder}/{name}.c"));
    let mut flags = vec!["-static"];
    flags.extend(sources.iter().map(String::as_str));
    let lab = Lab::new();
    lab.compile("differential/main.c", "generator", &flags);
    lab
}

fn compare(lab: &Lab, operations: u64, hooks: bool) {
    // So many operations overflow a rule's window, which takes nothing from the record.
    let gaps = lab.sql("select kind, source, reason, lost from gaps where kind in ('lost', 'cut') and source != 'findings' limit 9");
    assert!(gaps.is_empty(), "the record has gaps: {gaps:#?}");

    let text = std::fs::read_to_string(lab.workspace().join("log")).unwrap();
    assert!(text.lines().count() as u64 >= operations, "the generator stopped early");
    let mut log = Log::new(&text, hooks);

    // The log knows a process by the pid that it saw itself.
    let mut pids = HashMap::<String, i64>::new();
    let mut flows = HashSet::new();
    let mut tables = QUERIES.map(|(table, columns)| Table::query(lab, table, columns));
    while let Some(mut row) = earliest(&mut tables) {
        let starts = row["event"] == "process_start";
        if starts {
            let id = row["process_id"].as_str().unwrap().to_owned();
            let earlier = pids.insert(id, row["inner_pid"].as_i64().unwrap());
            assert_eq!(earlier, None, "a process_id is used twice: {row}");
        }
        let pid_in = |column: &str| row[column].as_str().and_then(|id| pids.get(id)).copied();
        let (Some(pid), parent) = (pid_in("process_id"), pid_in("parent_id")) else { continue };
        row["parent"] = parent.into();
        log.check(pid, &row);

        if let Some(flow) = row["flow_id"].as_str() {
            assert!(flows.insert(flow.to_owned()), "two flows share an id: {row}");
        }
        // A start also has its place among the parent's rows.
        if starts && let Some(parent) = parent {
            row["event"] = "fork".into();
            row["child"] = pid.into();
            log.check(parent, &row);
        }
    }
    log.finish();
}

/// The generator's log, less what the record has matched so far.
struct Log<'a> {
    processes: BTreeMap<i64, Process<'a>>,
    hooks: bool,
    kinds_matched: HashSet<String>,
}

#[derive(Default)]
struct Process<'a> {
    lines: VecDeque<&'a str>,
    last_matched: &'a str,
}

impl<'a> Log<'a> {
    fn new(text: &'a str, hooks: bool) -> Self {
        let mut processes = BTreeMap::<i64, Process>::new();
        for line in text.lines() {
            let (pid, columns) = line.split_once(' ').unwrap();
            processes.entry(pid.parse().unwrap()).or_default().lines.push_back(columns);
        }
        Self { processes, hooks, kinds_matched: HashSet::new() }
    }

    fn check(&mut self, pid: i64, row: &Value) {
        // The shell and its helpers keep no log. A process that the generator never made
        // still shows, as a fork that its parent's log lacks.
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let Some(line) = process.lines.pop_front() else {
            panic!("process {pid} has a row after its end: {row}");
        };
        // Without hooks, a row that claims the kernel's word is still held to it.
        let exact = self.hooks || row["path_source"] == "kernel";
        let logged: Map<String, Value> = serde_json::from_str(line).unwrap();
        for (key, value) in &logged {
            let column = key.trim_start_matches('?');
            assert!(
                row[column] == *value || (key.starts_with('?') && !exact),
                "process {pid} differs in `{column}`: logged {value}, recorded {}\n\
                 last match: {}\n    logged: {line}\n  recorded: {row}",
                row[column],
                process.last_matched,
            );
        }
        process.last_matched = line;
        self.kinds_matched.insert(kind_of(row));
    }

    fn finish(self) {
        for (pid, process) in &self.processes {
            if let Some(line) = process.lines.front() {
                let (missing, last) = (process.lines.len(), process.last_matched);
                panic!(
                    "process {pid} lacks {missing} rows\nlast match: {last}\n    logged: {line}"
                );
            }
        }
        let can_fail = "exec,open,mkdir,symlink,link,rename,unlink,rmdir,truncate,chmod,chown,\
                        chdir,tcp connect,unix connect,process_end";
        let others = "fork,tcp accept,unix accept,udp connect,udp send,udp receive,unix send";
        let succeeded = can_fail.split(',').chain(others.split(',')).map(str::to_owned);
        for kind in succeeded.chain(can_fail.split(',').map(|kind| format!("failed {kind}"))) {
            assert!(self.kinds_matched.contains(&kind), "the run had no {kind}");
        }
    }
}

/// Such as `failed tcp connect`. An end by a signal counts as failed.
fn kind_of(row: &Value) -> String {
    let failed = row["errno"].as_i64().is_some_and(|errno| errno != 0) || row["signal"].is_i64();
    let action = row["op"].as_str().or(row["event"].as_str()).unwrap_or("exec");
    let words = [failed.then_some("failed"), row["protocol"].as_str(), Some(action)];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// One table's rows in order, read as they are needed: a million do not fit in memory as JSON.
struct Table {
    name: &'static str,
    query: Child,
    output: BufReader<ChildStdout>,
    next: Option<Value>,
}

impl Table {
    fn query(lab: &Lab, name: &'static str, columns: &str) -> Self {
        let sql = format!("select seq, process_id, parent_id, {columns} from {name} order by seq");
        let mut command = lab.porthole(&["sql", "--format", "jsonl", &sql]);
        let mut query = command.stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(query.stdout.take().unwrap());
        let mut table = Self { name, query, output, next: None };
        table.advance();
        table
    }

    fn advance(&mut self) -> Option<Value> {
        let mut line = String::new();
        if self.output.read_line(&mut line).unwrap() == 0 {
            assert!(self.query.wait().unwrap().success(), "the query of {} failed", self.name);
            return self.next.take();
        }
        let mut row: Value = serde_json::from_str(&line).unwrap();
        row["table"] = self.name.into();
        self.next.replace(row)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // Still running only after a difference.
        let _ = self.query.kill();
        let _ = self.query.wait();
    }
}

fn earliest(tables: &mut [Table]) -> Option<Value> {
    let waiting = tables.iter_mut().filter_map(|table| {
        let seq = table.next.as_ref()?["seq"].as_i64().unwrap();
        Some((seq, table))
    });
    waiting.min_by_key(|(seq, _)| *seq)?.1.advance()
}
