//! io_uring gives the same rows as plain calls, whichever thread does the work.

use nix::libc::{ECONNREFUSED, ENOENT};
use serde_json::json;

use super::case;
use super::rows::{Sweep, and, text};
use super::sockets::{PEER_IP, arriving, caller_port, towards};
use crate::lab;

fn gives_the_rows_of_plain_calls(name: &str) {
    let case = case(name);
    let mut sweep = Sweep::default();

    let files = case.table("files").with(json!({"syscall": "io_uring"}));
    for (way, op, more) in [
        ("openat", "open", json!({"access": "r"})),
        ("openat2", "open", json!({"access": "rw"})),
        ("renameat", "rename", json!({"new_path": case.path("renamed")})),
        ("linkat", "link", json!({"new_path": case.path("linked")})),
        ("unlinkat", "unlink", json!({})),
        ("mkdirat", "mkdir", json!({"mode": 0o700})),
        ("symlinkat", "symlink", json!({"detail": "target"})),
    ] {
        let decoy = format!("in/{way}");
        let known =
            if op == "open" { case.resolved(&decoy) } else { case.resolved_by_hooks(&decoy) };
        let wanted = and(and(known, more), json!({"requested_path": way}));
        sweep.expect(way, &files, case.operation(op, &decoy), case.by_main(wanted));
    }
    let missing = case.by_main(json!({"errno": ENOENT}));
    sweep.expect("failed openat", &files, case.operation("open", "in/missing"), missing);

    let connections = case.table("connections");
    let connected = towards(&case, "tcp", "connect");
    for (op, key, errno) in [
        ("connect", connected.clone(), 0),
        ("connect", towards(&case, "tcp", "refused"), ECONNREFUSED),
        ("send", towards(&case, "udp", "sendmsg"), 0),
    ] {
        let wanted = case.by_main(json!({"op": op, "remote_ip": PEER_IP, "errno": errno}));
        sweep.expect(&format!("{op} with errno {errno}"), &connections, key, wanted);
    }
    let accepted =
        case.by_main(json!({"op": "accept", "remote_port": caller_port(&case, "connect")}));
    sweep.expect("accept", &connections, arriving(&case, "tcp", "connect"), accepted);
    sweep.expect("bytes sent", &case.table("flows"), connected, json!({"bytes_out": 5}));
    sweep.finish();

    assert_eq!((files.len(), connections.len()), (8, 4));
    assert_eq!(case.table("processes").len(), 1, "the kernel's workers are not processes");
    let unread = case.table("gaps").with(json!({"kind": "cut", "source": "io"})).len();
    assert_eq!((unread, case.table("gaps").len()), (2, 2), "only the payloads are missing");
}

#[test]
fn inline_requests_give_the_rows_of_plain_calls() {
    gives_the_rows_of_plain_calls("uring_operations");
}

#[test]
fn async_requests_give_the_rows_of_plain_calls() {
    gives_the_rows_of_plain_calls("uring_async");
}

#[test]
fn polled_requests_give_the_rows_of_plain_calls() {
    gives_the_rows_of_plain_calls("uring_polled");
}

#[test]
fn an_open_with_no_completion_is_known_or_a_gap() {
    let case = case("uring_skipped");
    let key = case.operation("open", "decoy");
    if lab::hooks_enabled() {
        case.table("files").one(key, case.by_main(case.resolved("decoy")));
        case.table("gaps").none(json!({}));
    } else {
        case.table("files").one(key, case.by_main(json!({"errno": null})));
        case.table("gaps").some(json!({"kind": "unwatched"}));
    }
}

#[test]
fn a_direct_open_is_not_mistaken_for_descriptor_zero() {
    let case = case("uring_direct");
    let wanted = case.by_main(case.resolved_by_hooks("decoy"));
    let open = case.table("files").one(case.operation("open", "decoy"), wanted);
    if !lab::hooks_enabled() {
        assert!(matches!(text(open, "path_source"), "joined" | "lookup"), "{open}");
    }
}

#[test]
fn a_multishot_accept_is_a_gap() {
    let case = case("uring_multishot");
    assert_eq!(case.table("connections").with(towards(&case, "tcp", "listener")).len(), 2);
    case.table("gaps").some(json!({"kind": "unwatched"}));
}
