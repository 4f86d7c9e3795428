//! A log reads the same however it was saved, and nothing in one can panic.

use std::io::Write;
use std::path::Path;

use arrow::util::display::array_value_to_string;
use serde_json::{Value, json};

use super::{Calendar, Error, Format, Log, Reading, read};

const LOGS: [(Format, &str); 7] = [
    (Format::Auditd, "auditd-raw.log"),
    (Format::Auditd, "auditd-enriched.log"),
    (Format::Auditd, "auditd-ausearch.log"),
    (Format::Auditd, "auditd-ausearch-i.log"),
    (Format::Tetragon, "tetragon.jsonl"),
    (Format::Falco, "falco.jsonl"),
    (Format::Falco, "falco.txt"),
];

/// When each log last changed, in 2026.
const MARCH_3: i64 = 1_772_496_060_000_000_000;

fn clean(name: &str) -> String {
    std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../cli/tests/logs").join(name),
    )
    .unwrap()
}

fn reading(format: Format, bytes: Vec<u8>) -> Result<Reading, Error> {
    read(format, &[Log::of("log".into(), bytes, Log::ROOM, MARCH_3)?], &Calendar::default())
}

/// Every value of every row, but for the gaps that name lines.
fn rows(reading: Reading) -> Vec<String> {
    let mut all = Vec::new();
    for mut host in reading.hosts {
        while let Some(mut rows) = host.next_rows(&"s".into()) {
            for (table, batch) in rows.finish().tables {
                let cells = |row| {
                    Vec::from_iter(
                        batch.columns()[1..]
                            .iter()
                            .map(|it| array_value_to_string(it, row).unwrap()),
                    )
                    .join("|")
                };
                all.extend(
                    (0..batch.num_rows())
                        .map(|row| format!("{} {}", table.name, cells(row)))
                        .filter(|row| !row.contains("|log, ")),
                );
            }
        }
    }
    all.sort();
    all
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn ways_to_save(format: Format, text: &str) -> Vec<(&'static str, Vec<u8>)> {
    const TIME: &str = "2026-03-02T10:15:00.123456789Z";
    let each = |wrap: &dyn Fn(&str) -> String| {
        String::from_iter(text.lines().map(|line| wrap(line) + "\n")).into_bytes()
    };
    let halves = |line: &str| {
        <[String; 2]>::from((
            line[..line.floor_char_boundary(line.len() / 2)].to_owned(),
            line[line.floor_char_boundary(line.len() / 2)..].to_owned(),
        ))
    };
    let docker = |part: String| json!({"log": part, "stream": "stdout", "time": TIME}).to_string();
    let crlf = text.replace('\n', "\r\n");
    let mut ways = vec![
        ("gzip", gzip(text.as_bytes())),
        (
            "gzip in two members",
            halves(text).iter().flat_map(|half| gzip(half.as_bytes())).collect(),
        ),
        ("a BOM and CRLF", format!("\u{feff}{crlf}").into_bytes()),
        (
            "UTF-16",
            [0xfeff].into_iter().chain(crlf.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
        ),
        ("no last newline", text.trim_end_matches('\n').into()),
        ("syslog", each(&|line| format!("Mar  2 10:15:00 box tool[81]: {line}"))),
        (
            "syslog, RFC 5424",
            each(&|line| format!("<30>1 {TIME} box tool 81 - - {}", line.replace('\x1d', "#035"))),
        ),
        ("Docker", each(&|line| docker(format!("{line}\n")))),
        ("Docker, in parts", each(&|line| halves(&format!("{line}\n")).map(docker).join("\n"))),
        (
            "CRI, in parts",
            each(&|line| {
                format!(
                    "{TIME} stdout P {}\n{TIME} stderr F noise\n{TIME} stdout F {}",
                    halves(line)[0],
                    halves(line)[1]
                )
            }),
        ),
        ("the journal", each(&|line| json!({"MESSAGE": line, "_PID": "81"}).to_string())),
        ("zeros after a power cut", each(&|line| format!("\0\0\0{line}"))),
        ("kubectl", each(&|line| format!("[pod/a/b] {TIME} {line}"))),
    ];
    let objects =
        serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    if let Ok(objects) = objects {
        ways.retain(|(name, _)| {
            text.lines().count() == objects.len()
                || ["gzip", "a BOM", "UTF", "no last", "Docker"]
                    .iter()
                    .any(|it| name.starts_with(it))
        });
        let printed = |between: &str, print: fn(&Value) -> String| {
            Vec::from_iter(objects.iter().map(print)).join(between).into_bytes()
        };
        ways.extend([
            ("pretty", printed("\n", |it| format!("{it:#}"))),
            (
                "pretty, among start-up text",
                printed("\nlevel=info msg=\"loaded {2} policies\"\n", |it| format!("{it:#}")),
            ),
            (
                "pretty, behind prefixes",
                printed("\n", |it| {
                    format!("\n{it:#}").replace('\n', "\nMar  2 10:15:00 box tool[81]: ")
                }),
            ),
            (
                "among messages in JSON",
                printed("\n{\"level\":\"info\",\"msg\":\"up\"}\n", Value::to_string),
            ),
            ("an array", format!("{:#}", json!(objects)).into_bytes()),
            ("on one line", printed("", Value::to_string)),
            (
                "a cut last line",
                [printed("\n", Value::to_string), b"\n{\"time\": \"2026-03-0".to_vec()].concat(),
            ),
        ]);
    } else if format == Format::Auditd {
        let mut lines = Vec::from_iter(text.lines());
        fastrand::Rng::with_seed(1).shuffle(&mut lines);
        ways.extend([
            ("in any order", lines.join("\n").into_bytes()),
            (
                "with a node",
                each(&|line| {
                    if line.starts_with("type=") {
                        format!("node=box {line}")
                    } else {
                        line.to_owned()
                    }
                }),
            ),
            ("twice over", format!("{text}\n{text}").into_bytes()),
            (
                "a cut last line",
                format!("{text}\ntype=SYSCALL msg=audit(1.000:1): arch=c000003e syscall=59 succ")
                    .into_bytes(),
            ),
        ]);
    }
    ways
}

fn reads_the_same_every_way(format: Format, name: &str, text: &str) {
    let expected = rows(reading(format, text.into()).unwrap());
    for (way, bytes) in ways_to_save(format, text) {
        let found = reading(format, bytes).unwrap_or_else(|error| panic!("{name}, {way}: {error}"));
        let is_cut = found.skipped.last().is_some_and(|it| it.kind == "lost");
        assert!(is_cut || way != "a cut last line", "{name}");
        assert!(!is_cut || !way.contains("messages") || name.contains('/'), "{name}");
        assert_eq!(rows(found), expected, "{name}, {way}");
    }
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    LOGS.iter().for_each(|(format, name)| reads_the_same_every_way(*format, name, &clean(name)));
}

#[test]
#[ignore = "`cargo xtask evaluate` gives it the public logs"]
fn the_public_logs_read_the_same_however_they_were_saved() {
    for format in [Format::Auditd, Format::Tetragon] {
        for entry in Path::new(&std::env::var("PORTHOLE_TEST_DATA").unwrap())
            .join(format.name())
            .read_dir()
            .unwrap()
        {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|it| it != "txt") {
                reads_the_same_every_way(
                    format,
                    &path.display().to_string(),
                    &std::fs::read_to_string(&path).unwrap(),
                );
            }
        }
    }
}

#[test]
fn a_gzip_that_breaks_off_gives_its_start_and_says_so() {
    let packed = gzip(clean("auditd-raw.log").as_bytes());
    let found = reading(Format::Auditd, packed[..packed.len() / 2].to_vec()).unwrap();
    assert!(found.skipped.last().unwrap().to_string().contains("its gzip stream breaks off"));
    assert!(rows(found).iter().any(|row| row.starts_with("execs")));
}

#[test]
fn what_is_cut_or_ambiguous_is_never_stored_as_fact() {
    let audit = |kind: &str, body: &str| format!("type={kind} msg=audit(1.000:1): {body}");
    let first = audit("EXECVE", "argc=1 a0=\"id\"\n").replace(":1)", ":0)");
    let alert = "10:15:00.1: Notice A | evt_type=execve";
    let cases = [
        (
            Format::Auditd,
            audit("EXECVE", "argc=2 a0=\"rm\" a1=2F746D"),
            "breaks off in an exec's last argument",
        ),
        (
            Format::Auditd,
            audit("EXECVE", "argc=2 a0=\"rm\" a1=2F746D\0\0\n"),
            "breaks off in an exec's last argument",
        ),
        (Format::Auditd, audit("CWD", "cwd=2F746D"), "it is cut short"),
        (Format::Auditd, audit("SOCKADDR", "saddr=01002F7275"), "it is cut short"),
        (Format::Auditd, audit("USER_CMD", "pid=1 msg='cwd=\"/\" cmd=6C"), "it is cut short"),
        (
            Format::Auditd,
            format!("{{\"log\":\"{}", audit("EXECVE", "argc=1 a0=\\\"i")),
            "its JSON is cut short",
        ),
        (
            Format::Auditd,
            "Mar  2 10:15:00 box audit[101]: SYSCALL arch=c000003e\n".into(),
            "no whole stamp",
        ),
        (Format::Auditd, "audit: audit_lost=7 audit_rate_limit=0\n".into(), "it dropped records"),
        (Format::Falco, format!("{alert} command=rm /tm"), "where a command ends"),
        (Format::Falco, format!("{alert} command=sh -c a\nb terminal=0\n"), "where a command ends"),
        (Format::Falco, format!("{alert} command=kill pid=1 terminal=0\n"), "where a command ends"),
        (
            Format::Falco,
            format!("{{\n  \"output\": \"{alert} command=id terminal=0\",\n"),
            "its JSON is broken",
        ),
    ];
    for (format, last, words) in cases {
        let first = if format == Format::Auditd {
            first.clone()
        } else {
            format!("{alert} command=id terminal=0\n")
        };
        let found = reading(format, format!("{first}{last}").into_bytes()).unwrap();
        let lost =
            found.skipped.iter().filter(|it| it.kind == "lost").map(ToString::to_string).collect();
        let said = [lost, rows(found)].concat().join("\n");
        assert!(said.contains(words), "{last}\n{said}");
    }
}

#[test]
fn bytes_that_are_not_utf8_are_escaped() {
    let cases: [(Format, &[u8]); 3] = [
        (Format::Auditd, b"type=EXECVE msg=audit(04/13/17 10:00:00.5:7) : argc=2 a0=caf\xe9 a1=\\xe9 \n"),
        (Format::Falco, b"10:15:00.1: Notice A | evt_type=execve command=caf\xe9 \\xe9 terminal=0\n"),
        (Format::Tetragon, b"{\"process_exec\":{\"process\":{\"binary\":\"caf\xe9\",\"arguments\":\"\\\\xe9\"}},\"time\":\"2026-03-02T10:00:00Z\"}"),
    ];
    for (format, log) in cases {
        let found = rows(reading(format, log.to_vec()).unwrap());
        assert!(found[0].contains(r"|caf\xe9 \x5cxe9|"), "{found:?}");
    }
}

#[test]
fn a_time_of_day_gets_its_date_and_zone_from_what_stands_around_it() {
    let cases = [
        ("2026-03-02T12:15:01+02:00 box falco: 12:15:00.5", "2026-03-02T10:15:00.500"),
        ("2026-03-02T10:15:01Z stdout F 15:45:00.5", "2026-03-02T10:15:00.500"),
        ("2026-03-02T00:00:00.1Z stdout F 23:59:59.5", "2026-03-01T23:59:59.500"),
        ("Dec 31 23:59:59 box falco: 23:59:59.5", "2025-12-31T23:59:59.500"),
        ("Jan  1 00:00:00 box falco: 23:59:59.5", "2025-12-31T23:59:59.500"),
        ("23:00:00.5: Notice A\n00:00:30.5", "2026-03-02T23:00:00.500"),
    ];
    for (start, time) in cases {
        let found =
            rows(reading(Format::Falco, format!("{start}: Notice A\n").into_bytes()).unwrap());
        assert!(found[0].starts_with(&format!("logs {time}")), "{start}: {found:?}");
    }
}

#[test]
fn a_bomb_is_refused_at_the_limit() {
    let error = Log::of("log".into(), gzip(&[b'a'; 100_000]), 1000, 0).err().unwrap();
    assert!(error.why.contains("at most"));
}

#[test]
fn a_process_is_never_its_own_ancestor_and_a_reused_pid_is_a_new_process() {
    let call = |serial, pid, ppid| {
        format!(
            "type=SYSCALL msg=audit(1.000:{serial}): arch=c000003e syscall=39 exit=0 ppid={ppid} pid={pid} key=(null)\n"
        )
    };
    let log = [call(1, 10, 11), call(2, 11, 10), call(3, 10, 1), call(4, 10, 12)].concat();
    let mut found = reading(Format::Auditd, log.into_bytes()).unwrap();
    let batches = found.hosts[0].next_rows(&"s".into()).unwrap().finish();
    let calls = &batches.tables.iter().find(|it| it.0.name == "syscalls").unwrap().1;
    let column = |name: &str| {
        Vec::from_iter((0..4).map(|row| array_value_to_string(&calls[name], row).unwrap()))
    };
    assert_eq!(column("process_id"), ["s-1", "s-2", "s-1", "s-3"]);
    assert_eq!(column("parent_id"), ["s-2", "", "s-2", "s-4"]);
}

#[test]
fn no_mutation_of_a_log_panics() {
    let rounds =
        if std::env::var("PORTHOLE_TEST_FULL").is_ok_and(|it| it == "1") { 40_000 } else { 400 };
    let words: [&[u8]; 16] = [
        b"\"",
        b" ",
        b"\n",
        b"{",
        b"}",
        b"=",
        b"\\0",
        b"\xff",
        b"\xc3\xa9",
        b"-9223372036854775808",
        b"99999999999999999999",
        b"4294967295",
        b" a1_len=3 a1[0]=",
        b"audit(",
        b"\x1d",
        b"null",
    ];
    let (mut random, mut read) = (fastrand::Rng::with_seed(11), 0);
    for (format, name) in LOGS {
        let text = clean(name);
        let lines = Vec::from_iter(text.split_inclusive('\n'));
        for _ in 0..rounds {
            let start = random.usize(..lines.len());
            let mut bytes =
                lines[start..lines.len().min(start + random.usize(1..8))].concat().into_bytes();
            for _ in 0..random.usize(1..5) {
                let at = random.usize(..=bytes.len());
                let after = |it: &u8| b"=:\" ".contains(it);
                let at = at
                    + bytes[at..]
                        .iter()
                        .position(after)
                        .filter(|_| random.bool())
                        .map_or(0, |found| found + 1);
                let length = if random.bool() {
                    bytes[at..].iter().take_while(|it| it.is_ascii_alphanumeric()).count()
                } else {
                    random.usize(..4)
                };
                bytes.splice(
                    at..bytes.len().min(at + length),
                    words[random.usize(..words.len())].iter().copied(),
                );
            }
            read += usize::from(reading(format, bytes).map(rows).is_ok());
        }
    }
    assert!(read > rounds * LOGS.len() / 2, "{read}");
}
