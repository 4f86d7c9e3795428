use porthole_abi::wire::{Bytes, Event, Events};

use super::messages::*;
use super::*;

const NOW: u64 = 1_800_000_000_000_000_000;
const EXECVE: u32 = 59;
const LOOPBACK_80: &[u8] = &[2, 0, 0, 80, 127, 0, 0, 1];

/// Protobuf merges messages that follow one another.
fn packet(kind: u16, pid: u32, outcome: Option<(i64, i32)>, body: impl Message) -> Vec<u8> {
    let cwd = b"/project".to_vec();
    let context = Context { time: NOW - 5, thread: pid, pid, started_at: 7, ids: None, cwd };
    let outcome = outcome.map(|(result, errno)| Outcome { result, code: errno as u32 });
    let header: Vec<u8> = vec![8, 0, kind as u8, 0, 0, 0, 0, 0];
    let head = Head { context: Some(context) }.encode_to_vec();
    [header, head, Call { outcome }.encode_to_vec(), body.encode_to_vec()].concat()
}

fn words(line: &str) -> Vec<Vec<u8>> {
    line.split(' ').map(Vec::from).collect()
}

fn start() -> Vec<u8> {
    let start = ContainerStart { cwd: "/".into(), argv: words("bin/sh x"), ..Default::default() };
    packet(kind::CONTAINER_START, 1, None, start)
}

fn raw_exec(outcome: Option<(i64, i32)>) -> Vec<u8> {
    packet(kind::RAW, 1, outcome, Raw { number: EXECVE, ..Default::default() })
}

fn named_exec(name: &str) -> Vec<u8> {
    let call = Execve { name: name.into(), argv: words("a b"), ..Default::default() };
    packet(kind::EXECVE, 1, None, call)
}

fn loaded(pid: u32) -> Vec<u8> {
    let loaded = Loaded { path: "/bin/real".into(), argv: words("a b"), ..Default::default() };
    packet(kind::LOADED, pid, None, loaded)
}

fn fork(pid: u32) -> Vec<u8> {
    packet(kind::CLONE, 1, None, Cloned { pid, started_at: 7, flags: 0 })
}

fn dial(inode: u64, errno: i32) -> Vec<Vec<u8>> {
    let socket = NewSocket { family: 2, style: libc::SOCK_STREAM, ..Default::default() };
    let fd_path = format!("socket:[{inode}]").into_bytes();
    let connect = Addressed { fd: 3, fd_path, address: LOOPBACK_80.into() };
    vec![
        packet(kind::SOCKET, 1, Some((3, 0)), socket),
        packet(kind::CONNECT, 1, Some((0, errno)), connect),
    ]
}

fn open(fd: i32, name: &str, flags: i32) -> Vec<u8> {
    let (fd_path, name, flags) = ("/etc".into(), name.into(), flags as u32);
    packet(kind::OPEN, 1, Some((5, 0)), Named { number: 257, fd, fd_path, name, flags, mode: 0 })
}

fn summary(event: Event) -> Option<String> {
    let text = |bytes: Option<Bytes>| {
        bytes.map_or("?".to_owned(), |it| String::from_utf8_lossy(it.0).into_owned())
    };
    let what = match event.what {
        What::Started { parent, .. } => format!("child of {parent}"),
        What::Ended { status } => format!("end {status}"),
        What::Exec(it) => {
            format!("exec {} as {} {} {:?}", text(it.exe), text(it.requested), it.errno, it.stdin)
        }
        What::File(it) => format!("{} {} {} {}", it.op.name(), text(it.path), it.reads, it.writes),
        What::Connection(it) => {
            format!("{:?} {}:{} {}", it.protocol, it.remote.ip?, it.remote.port?, it.errno)
        }
        What::Gap { lost: Some(lost), .. } => format!("lost {lost}"),
        _ => return None,
    };
    Some(format!("{} {what}", event.process))
}

/// The events that follow those of the container's start.
fn after_start(packets: &[Vec<u8>]) -> Vec<String> {
    let (mut trace, mut batch) = (Trace::default(), Vec::new());
    trace.read(&start(), NOW, &mut batch).unwrap();
    packets.iter().for_each(|packet| trace.read(packet, NOW, &mut batch).unwrap());
    trace.finish(NOW, &mut batch);
    let mut events: Vec<String> =
        Events::new(&batch).filter_map(|it| summary(it.unwrap())).collect();
    assert_eq!(events[..2], ["1 child of 0", "1 exec /bin/sh as bin/sh 0 Unknown"]);
    events.split_off(2)
}

#[test]
fn a_handshake_is_answered_or_its_fault_is_named() {
    assert_eq!(handshake(&[8, 1]).unwrap(), [8, 1]);
    assert!(matches!(handshake(&[8, 9]), Err(Error::Version(9))));
    assert!(matches!(handshake(b"GET / HTTP/1.1"), Err(Error::NotGvisor)));
    assert!(matches!(handshake(&[]), Err(Error::NotGvisor)));
}

#[test]
fn threads_are_no_processes_and_a_pid_can_come_back() {
    let end = |kind, pid| packet(kind, pid, None, Exit { status: 256 });
    let packets =
        [fork(1), fork(2), end(kind::PROCESS_EXIT, 2), fork(2), end(kind::THREAD_EXIT, 1)];
    assert_eq!(after_start(&packets), ["2 child of 1", "2 end 256", "3 child of 1", "1 end 256"]);
}

#[test]
fn an_exec_is_one_row_in_either_order_of_messages() {
    let (enter, exit) = (raw_exec(None), raw_exec(Some((0, 0))));
    let older = [enter.clone(), named_exec("x"), loaded(1), exit.clone()];
    let newer = [enter, named_exec("x"), exit, loaded(1)];
    for packets in [older, newer] {
        assert_eq!(after_start(&packets), ["1 exec /bin/real as x 0 Unknown"]);
    }
}

#[test]
fn an_exec_that_fails_or_loses_its_texts_has_a_row() {
    let failed = [raw_exec(None), named_exec("../x"), raw_exec(Some((0, libc::ENOENT)))];
    assert_eq!(after_start(&failed), ["1 exec /x as ../x 2 Unknown"]);
    let textless = [raw_exec(None), raw_exec(Some((0, 0)))];
    assert_eq!(after_start(&textless), ["1 exec ? as ? 125 Unknown"]);
    let packets = [&[raw_exec(None), loaded(1)], &textless[..]].concat();
    assert_eq!(after_start(&packets)[1], "1 exec ? as ? 0 Unknown");
}

#[test]
fn a_non_blocking_connect_waits_for_a_sign_of_its_outcome() {
    let write = packet(kind::WRITE, 1, Some((9, 0)), Write { fd_path: "socket:[2]".into() });
    let (waits, refused) = (libc::EINPROGRESS, libc::ECONNREFUSED);
    let packets = [dial(1, waits), dial(2, waits), vec![write], dial(3, refused)].concat();
    let expected = [115, 0, 111].map(|errno| format!("1 Tcp 127.0.0.1:80 {errno}"));
    assert_eq!(after_start(&packets), expected);
}

#[test]
fn a_child_inherits_a_socket_as_its_input() {
    let dup = packet(kind::DUP, 1, Some((0, 0)), Dup { fd: 3, fd_path: "socket:[1]".into() });
    let packets = [dial(1, 0), vec![dup, fork(2), loaded(2)]].concat();
    assert_eq!(after_start(&packets)[2], "2 exec /bin/real as ? 0 Socket");
}

#[test]
fn a_name_is_put_after_its_folder() {
    let packets = [open(-100, "./a", 0), open(4, "b", libc::O_WRONLY), open(4, "", libc::O_PATH)];
    let expected =
        ["1 open /project/a true false", "1 open /etc/b false true", "1 open ? false false"];
    assert_eq!(after_start(&packets), expected);
}

#[test]
fn each_drop_is_counted_once() {
    let packets = [3, 2, 3, 10].map(|dropped| vec![8, 0, 99, 0, dropped, 0, 0, 0]);
    assert_eq!(after_start(&packets), ["0 lost 3", "0 lost 7"]);
}

#[test]
fn the_configuration_asks_for_both_ends_of_a_raw_call() {
    let text = configuration("/run/\"a\".sock");
    let json: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(json["trace_session"]["sinks"][0]["config"]["endpoint"], "/run/\"a\".sock");
    assert!(text.contains("sysno/59/enter") && text.contains("sysno/59/exit"));
}

#[test]
fn no_packet_causes_a_panic_or_an_impossible_event() {
    let execs = vec![start(), raw_exec(None), named_exec("x"), loaded(1), raw_exec(Some((0, 0)))];
    let seeds = [execs, dial(1, libc::EINPROGRESS), vec![fork(2), open(4, "../a", 0)]].concat();
    let (mut random, mut trace, mut accepted) = (fastrand::Rng::with_seed(1), Trace::default(), 0);
    for round in 0..20_000 {
        let (mut packet, mut batch) = (seeds[random.usize(..seeds.len())].clone(), Vec::new());
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..packet.len());
            match random.u8(..8) {
                0 => packet.truncate(at + 1),
                1 | 2 if packet.len() > 2 => packet[2] = random.u8(..36),
                _ => packet[at] = random.u8(..),
            }
        }
        let is_read = trace.read(&packet, NOW + round * 1_000_000, &mut batch).is_ok();
        let mut events = Events::new(&batch).map(Result::unwrap);
        accepted += usize::from(is_read && events.any(|event| event.process != 0));
        for event in Events::new(&batch).map(Result::unwrap) {
            assert!(!matches!(event.what, What::Started { parent, .. } if parent >= event.process));
        }
    }
    assert!(accepted > 2000, "only {accepted} packets became a process's events");
}
