//! Makes up a fleet's sessions, with values as unevenly spread as real ones.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use porthole_schema::tables::*;
use porthole_schema::{Evidence, Origin, Rows, SessionId, Severity, Witness};
use porthole_store::{Milestone, SharedWriter, Store};

/// With its start and end, and what each does.
const EVENTS_PER_PROCESS: usize = 40;
const PROCESSES_PER_COMMIT: usize = 250;
pub const PROCESSES_PER_SESSION: usize = 25;
/// The long session has this part of all the events.
pub const LONG_SHARE: usize = 100;
const WRITERS: usize = 64;
const STEP_NS: i64 = 3_000_000;

/// The first is far the commonest, and there are about `kinds`.
fn skewed(random: &mut Rng, kinds: f64) -> u64 {
    kinds.powf(random.f64()) as u64
}

struct Run<'a> {
    id: &'a SessionId,
    random: Rng,
    ts: i64,
    rows: Rows,
    seq: i64,
}

impl Run<'_> {
    fn push(&mut self, process: Option<(&str, &str)>, row: impl porthole_schema::Row) {
        (self.ts, self.seq) = (self.ts + self.random.i64(1..2 * STEP_NS), self.seq + 1);
        let (process_id, exe) = process.unzip();
        let witness = if process.is_some() { Witness::Guest } else { Witness::Host };
        self.rows.push(
            Origin {
                ts: self.ts,
                witness,
                process_id,
                pid: process.map(|_| 100 + self.seq / 40),
                exe,
            },
            row,
        );
    }

    fn process(&mut self, serial: u64, has_finding: bool) {
        let (id, parent) = (
            self.id.process(serial),
            (serial > 1).then(|| self.id.process(serial / 4 + u64::from(serial < 4))),
        );
        let (exe, parent_id) =
            (format!("/usr/bin/tool{}", skewed(&mut self.random, 3e3)), parent.as_deref());
        let (own, first) = (Some((id.as_str(), exe.as_str())), self.seq);
        self.push(own, Lifecycle { event: "process_start", parent_id, ..Default::default() });
        let argv =
            [exe.clone(), format!("--job={}", self.random.u32(..))].map(std::borrow::Cow::from);
        self.push(
            own,
            Exec {
                argv: &argv,
                cmdline: &argv.join(" "),
                parent_id,
                cwd: Some("/workspace"),
                stdin_kind: Some("null"),
                ..Default::default()
            },
        );
        let evidence = [Evidence { session_id: self.id.to_string(), seq: self.seq }];
        if serial.is_multiple_of(4) || has_finding {
            let peer = skewed(&mut self.random, 2e4);
            let (flow_id, domain, ip) = (
                &self.id.flow(serial),
                format!("api.host{peer}.example"),
                format!("10.{}.{}.7", peer / 250, peer % 250),
            );
            self.push(
                None,
                Dns {
                    name: &domain,
                    record_type: "A",
                    answers: &[ip.as_str().into()],
                    outcome: "answered",
                    verdict: "allowed",
                    flow_id,
                    reason: None,
                },
            );
            for witness in [own, None] {
                let (remote_ip, domain) = (Some(ip.as_str()), Some(domain.as_str()));
                self.push(
                    witness,
                    Connection {
                        flow_id,
                        op: "connect",
                        direction: "out",
                        protocol: "tcp",
                        remote_ip,
                        remote_port: Some(443),
                        domain,
                        errno: Some(0),
                        verdict: "allowed",
                        ..Default::default()
                    },
                );
                let (bytes_out, bytes_in) = (self.random.i64(0..9000), self.random.i64(0..900_000));
                self.push(witness, Traffic { flow_id, bytes_out, bytes_in, closed: true });
            }
            let text = format!("{{\"command\": \"{}\"}}", argv.join(" "));
            self.push(
                None,
                Call {
                    event: "call",
                    call_id: &id,
                    tool: "Bash",
                    text: Some(&text),
                    source: "mcp",
                    ..Default::default()
                },
            );
        }
        if serial.is_multiple_of(10) {
            let fingerprint =
                &format!("{:032x}", Rng::with_seed(skewed(&mut self.random, 1e5)).u128(..));
            let (detector, kind, name) = ("secret", "token", Some("/workspace/.env"));
            self.push(
                own,
                Sighting {
                    detector,
                    kind,
                    fingerprint,
                    name,
                    action: "read",
                    place: "file",
                    source: "file",
                    ..Default::default()
                },
            );
        }
        for name in ["read", "write", "mmap", "close", "openat"] {
            let count = self.random.i64(1..500);
            self.push(own, SyscallCount { name, count });
        }
        let line = format!("step {serial} of job {} is done\n", self.random.u32(..));
        self.push(
            None,
            Io {
                stream: "stdout",
                direction: "out",
                text: Some(&line),
                bytes: line.len() as i64,
                ..Default::default()
            },
        );
        while self.seq - first < EVENTS_PER_PROCESS as i64 - 1 {
            let (number, is_written) = (skewed(&mut self.random, 1e6), self.random.u8(..20) == 0);
            let path = if is_written {
                format!("/workspace/out/{number}.o")
            } else {
                format!("/usr/lib/package{}/file{number}.so", number % 900)
            };
            let (path, access) = (Some(path.as_str()), Some(if is_written { "w" } else { "r" }));
            self.push(
                own,
                FileOperation {
                    op: "open",
                    path,
                    access,
                    path_source: "kernel",
                    inode: Some(number),
                    errno: Some(0),
                    syscall: "openat",
                    parent_id,
                    ..Default::default()
                },
            );
        }
        self.push(
            own,
            Lifecycle { event: "process_end", exit_code: Some(0), ..Default::default() },
        );
        if has_finding {
            let (severity, rule) = (
                Severity::ALL[4 - skewed(&mut self.random, 5.0) as usize],
                format!("rule_{}", skewed(&mut self.random, 40.0)),
            );
            let (finding_id, summary) = (
                &format!("{:016x}", self.random.u64(..)),
                &format!("{} did something rare", argv.join(" ")),
            );
            let (severity_rank, severity, title) =
                (severity.rank(), severity.name(), "Something rare");
            self.push(
                own,
                Finding {
                    finding_id,
                    incident_id: finding_id,
                    rule: &rule,
                    severity,
                    severity_rank,
                    title,
                    summary,
                    evidence: &evidence,
                    status: "active",
                    ..Default::default()
                },
            );
        }
    }
}

/// It ends at about this time, unless it `is_live`.
pub fn record(
    writer: &SharedWriter,
    id: &SessionId,
    number: usize,
    processes: usize,
    is_live: bool,
) -> Result<()> {
    let ts = porthole_schema::now_ns() - (processes * EVENTS_PER_PROCESS) as i64 * STEP_NS;
    let mut run =
        Run { id, random: Rng::with_seed(number as u64), ts, rows: Rows::default(), seq: 0 };
    let (name, profile, labels) = (
        format!("task-{number}"),
        format!("profile-{}", number % 12),
        [("team".to_owned(), format!("team-{}", number % 50))],
    );
    let command = Some("agent --task issue.md");
    run.push(
        None,
        Lifecycle {
            event: "session_start",
            name: Some(&name),
            owner: Some("ci"),
            profile: Some(&profile),
            labels: &labels,
            command,
            ..Default::default()
        },
    );
    writer.commit_durably(id, &run.rows.finish(), Milestone::Start)?;
    for serial in 1..=processes {
        run.process(serial as u64, number.is_multiple_of(20) && serial == processes);
        if serial.is_multiple_of(PROCESSES_PER_COMMIT) {
            writer.commit_durably(id, &run.rows.finish(), Milestone::None)?;
        }
    }
    if !is_live {
        run.push(
            None,
            Lifecycle {
                event: "session_end",
                clean: Some(true),
                exit_code: Some(0),
                ..Default::default()
            },
        );
    }
    writer.commit_durably(
        id,
        &run.rows.finish(),
        if is_live { Milestone::None } else { Milestone::End },
    )?;
    Ok(())
}

/// `work` has the writer for as long as it runs.
pub fn writing<T>(store: &Store, work: impl FnOnce(&SharedWriter) -> Result<T>) -> Result<T> {
    let ((writer, scribe), is_done) = (store.shared_writer()?, AtomicBool::new(false));
    std::thread::scope(|scope| {
        let scribe =
            scope.spawn(|| scribe.work(|| Duration::from_secs(60), || is_done.load(SeqCst)));
        let done = work(&writer);
        is_done.store(true, SeqCst);
        scribe.join().expect("it does not panic")?;
        done
    })
}

/// The first is the long one.
pub fn fill(writer: &SharedWriter, sessions: usize) -> Result<()> {
    let next = AtomicUsize::new(0);
    let record = || {
        std::iter::repeat_with(|| next.fetch_add(1, SeqCst))
            .take_while(|it| *it < sessions)
            .try_for_each(|number| {
                let length = if number == 0 { sessions.div_ceil(LONG_SHARE) } else { 1 };
                anyhow::Ok(record(
                    writer,
                    &SessionId::random()?,
                    number,
                    length * PROCESSES_PER_SESSION,
                    false,
                )?)
            })
    };
    std::thread::scope(|scope| {
        Vec::from_iter((0..WRITERS).map(|_| scope.spawn(record)))
            .into_iter()
            .try_for_each(|it| it.join().expect("it does not panic"))
    })
}
