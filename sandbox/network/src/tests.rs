//! The judge and both carriers, on made-up packets. No policy here allows anything that `nat` would dial.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;

use porthole_abi::kernel::tap::{Copied, FlowState};
use porthole_abi::wire::network::{Ends, Seen};
use porthole_abi::wire::{Protocol, SocketOp};
use porthole_policy::Policy;
use simple_dns::rdata::{CNAME, RData};
use simple_dns::{CLASS, Name, Question, ResourceRecord, TYPE};

use crate::hello::{self, Hello};
use crate::judge::Judge;
use crate::lookups::Course;
use crate::packet::{self, ETHERNET, IPV4, IPV6, Packet};
use crate::process::Carrier;
use crate::tap::relay::{Relay, Tap};
use crate::{dns, nat};

const GUEST: &str = "10.9.0.2:4000";
const RESOLVER: &str = "192.0.2.53:53";

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn judge(allow: &str, is_nat: bool) -> Judge {
    let policy = Policy::parse(&format!("[egress]\nallow = [{allow}]")).unwrap();
    Judge::new(policy.egress, Some(address(RESOLVER)), is_nat)
}

fn ends(peer: &str) -> Ends {
    Ends { protocol: Protocol::Tcp, guest: address(GUEST), peer: address(peer) }
}

fn query(name: &str) -> Vec<u8> {
    let mut query = simple_dns::Packet::new_query(7);
    query.questions.push(Question::new(
        Name::new_unchecked(name),
        TYPE::A.into(),
        CLASS::IN.into(),
        false,
    ));
    query.build_bytes_vec().unwrap()
}

/// Each record is a name, and an address or an alias.
fn answer(name: &str, records: &[(&str, &str)]) -> Vec<u8> {
    let query = query(name);
    let mut reply = simple_dns::Packet::parse(&query).unwrap().into_reply();
    for (owner, value) in records {
        let alias = || RData::CNAME(CNAME(Name::new_unchecked(value)));
        let data =
            value.parse::<std::net::Ipv4Addr>().map_or_else(|_| alias(), |ip| RData::A(ip.into()));
        reply.answers.push(ResourceRecord::new(Name::new_unchecked(owner), CLASS::IN, 0, data));
    }
    reply.build_bytes_vec_compressed().unwrap()
}

fn resolve(judge: &mut Judge, server: &str, name: &str, records: &[(&str, &str)]) {
    let flow = judge.admit(ends(server), SocketOp::Connect, 0, None).ok().unwrap();
    assert!(matches!(judge.ask(&flow, &query(name)), Course::Pass));
    judge.hear(&flow, &answer(name, records));
}

fn allows(judge: &mut Judge, peer: &str) -> bool {
    !judge.rule(ends(peer)).0.is_denied
}

fn client_hello(names: &[&str], record_bytes: usize) -> Vec<u8> {
    let sized = |bytes: &[u8]| dns::framed(bytes);
    let extension = |name: &&str| {
        [&[0, 0][..], &sized(&sized(&[&[0][..], &sized(name.as_bytes())].concat()))].concat()
    };
    let extensions =
        [vec![0, 21], sized(&[0; 2000]), Vec::from_iter(names.iter().flat_map(extension))].concat();
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &sized(&extensions)].concat();
    let message = [&[1, 0][..], &sized(&body)].concat();
    message.chunks(record_bytes).flat_map(|part| [&[22, 3, 1][..], &sized(part)].concat()).collect()
}

fn framed(ip: &[u8]) -> Vec<u8> {
    [&[2; 12][..], &if ip[0] >> 4 == 4 { IPV4 } else { IPV6 }, ip].concat()
}

fn segment(from: &str, to: &str, sequence: u32, payload: Option<&[u8]>) -> Vec<u8> {
    let (from, to, mut ip) = (address(from), address(to), Vec::new());
    let builder = packet::between(from, to).unwrap().tcp(from.port(), to.port(), sequence, 1000);
    if payload.is_none() { builder.syn() } else { builder.ack(1) }
        .write(&mut ip, payload.unwrap_or_default())
        .unwrap();
    framed(&ip)
}

fn datagram(from: &str, to: &str, payload: &[u8]) -> Vec<u8> {
    framed(&packet::datagram(address(from), address(to), payload).unwrap())
}

/// Keeps the frames that pass. It has the kernel pass none, so every one is judged.
#[derive(Default)]
struct Passed(Vec<Vec<u8>>);

impl Tap for Passed {
    fn pass(&mut self, frame: &[u8]) {
        self.0.push(frame.to_vec());
    }
    fn reply(&mut self, _: &[u8]) {}
    fn allow(&mut self, _: Ends, _: FlowState) -> bool {
        false
    }
    fn bytes(&self, _: Ends) -> Option<[u64; 2]> {
        None
    }
    fn forget(&mut self, _: Ends) {}
}

fn relay() -> Relay<Passed> {
    Relay::new(Passed::default(), vec![address(GUEST).ip()])
}

fn passes(relay: &mut Relay<Passed>, judge: &mut Judge, frame: &[u8]) -> Vec<Vec<u8>> {
    relay.see(Copied { way: 0, is_held: 1, is_counted: 0, is_whole: 1 }, frame, judge);
    std::mem::take(&mut relay.tap.0)
}

#[test]
fn under_nat_only_an_address_that_is_named_reaches_what_is_not_public() {
    let mut judge =
        judge("'*', '0.0.0.0/0:*', '[::/0]:*', 'a.test:80', '10.0.0.0/8:81', 'localhost:82'", true);
    resolve(&mut judge, RESOLVER, "a.test", &[("a.test", "192.168.0.1"), ("a.test", "127.0.0.1")]);
    for peer in [
        "192.168.0.1:80",
        "127.0.0.1:80",
        "0.0.0.0:80",
        "169.254.0.9:80",
        "[::1]:80",
        "[::ffff:127.0.0.1]:82",
        "10.0.2.2:81",
        "10.0.2.2:80",
    ] {
        assert!(!allows(&mut judge, peer), "{peer}");
    }
    for peer in ["192.0.2.1:1", "[2001:db8::1]:1", "10.1.1.1:81", "10.0.2.2:82"] {
        assert!(allows(&mut judge, peer), "{peer}");
    }
    assert_eq!(judge.rule(ends("192.168.0.1:80")).0.missing.unwrap(), "192.168.0.1:80");
}

#[test]
fn a_name_allows_only_what_the_resolver_gave_for_it() {
    let mut judge = judge("'a.test:443', '192.0.2.54:53'", false);
    resolve(
        &mut judge,
        RESOLVER,
        "A.test",
        &[("a.test", "cdn.test"), ("cdn.test", "192.0.2.1"), ("other.test", "192.0.2.2")],
    );
    resolve(&mut judge, "192.0.2.54:53", "a.test", &[("a.test", "192.0.2.3")]);
    let unasked = judge.admit(ends(RESOLVER), SocketOp::Connect, 0, None).ok().unwrap();
    judge.hear(&unasked, &answer("a.test", &[("a.test", "192.0.2.4")]));
    let peers =
        ["192.0.2.1:443", "192.0.2.1:80", "192.0.2.2:443", "192.0.2.3:443", "192.0.2.4:443"];
    assert_eq!(peers.map(|peer| allows(&mut judge, peer)), [true, false, false, false, false]);

    let mut dotted = query("a-test");
    dotted[14] = b'.';
    let padded = [query("a.test"), b"more".to_vec()].concat();
    for message in [query("b.test"), query("x.a.test"), dotted, padded, answer("a.test", &[])] {
        assert!(!matches!(judge.ask(&unasked, &message), Course::Pass));
    }
}

#[test]
fn a_hello_is_read_however_it_is_cut() {
    for record_bytes in [1, 3, 500, 16_000] {
        let hello = client_hello(&["A.test."], record_bytes);
        assert_eq!(hello::read(&hello), Hello::Named("a.test".into()));
        assert!(
            (0..hello.len()).step_by(97).all(|end| hello::read(&hello[..end]) == Hello::Incomplete)
        );
    }
    let after_alert = [&[21, 3, 1, 0, 2, 1, 90][..], &client_hello(&["a.test"], 500)].concat();
    let others = [
        client_hello(&[], 500),
        b"GET /".to_vec(),
        client_hello(&["a.test", "b.test"], 500),
        after_alert,
    ];
    assert_eq!(
        others.map(|it| hello::read(&it)),
        [Hello::Nameless, Hello::Nameless, Hello::Unreadable, Hello::Unreadable]
    );
}

#[test]
fn on_a_tap_a_wrong_name_is_seen_in_segments_of_any_order() {
    let (mut judge, mut relay) = (judge("'a.test:443'", false), relay());
    resolve(&mut judge, RESOLVER, "a.test", &[("a.test", "192.0.2.1")]);
    passes(&mut relay, &mut judge, &segment(GUEST, "192.0.2.1:443", u32::MAX - 9, None));
    for (index, part) in client_hello(&["b.test"], 700).chunks(300).enumerate().rev() {
        let sequence = (u32::MAX - 8).wrapping_add(300 * index as u32);
        passes(&mut relay, &mut judge, &segment(GUEST, "192.0.2.1:443", sequence, Some(part)));
    }
    let Some(Seen::Attempt(last)) = judge.reports.pop().map(|it| it.seen) else { panic!() };
    assert!(last.is_hello && last.domain.unwrap() == "b.test" && last.ruling.reason.is_some());
}

#[test]
fn on_a_tap_no_piece_of_a_denied_question_passes() {
    let (mut judge, mut relay) = (judge("'a.test:443'", false), relay());
    let mut send = |sequence, payload| {
        passes(&mut relay, &mut judge, &segment(GUEST, RESOLVER, sequence, payload)).len()
    };
    let (good, bad) = (dns::framed(&query("a.test")), dns::framed(&query("b.test")));
    assert_eq!(
        [
            send(0, None),
            send(1, Some(&good[..2])),
            send(3, Some(&good[2..9])),
            send(10, Some(&good[9..]))
        ],
        [1, 1, 0, 2]
    );
    assert_eq!(send(1 + good.len() as u32, Some(&bad[..20])), 0);
    // Sent again, with other bytes.
    let last = passes(&mut relay, &mut judge, &segment(GUEST, RESOLVER, 1, Some(&bad)));
    assert!(matches!(&last[..], [reset] if Packet::in_frame(reset).unwrap().tcp().unwrap().rst));
}

#[test]
fn on_a_tap_fragments_follow_only_a_first_one_that_was_allowed() {
    let (mut judge, mut relay) = (judge("'192.0.2.1:9', 'a.test:1'", false), relay());
    let mut send = |mut frame: Vec<u8>, id: u8, eighths: u8| {
        frame[ETHERNET + 4..ETHERNET + 8].copy_from_slice(&[0, id, 0x20, eighths]);
        passes(&mut relay, &mut judge, &frame).len()
    };
    let to = |peer| datagram(GUEST, peer, &[0; 24]);
    assert_eq!(
        [
            send(to("192.0.2.1:9"), 1, 4),
            send(to("192.0.2.1:9"), 1, 0),
            send(to("192.0.2.1:9"), 1, 4)
        ],
        [0, 1, 1]
    );
    assert_eq!(
        [
            send(to("192.0.2.1:8"), 2, 0),
            send(to("192.0.2.1:8"), 2, 4),
            send(to("192.0.2.2:9"), 1, 4)
        ],
        [0; 3]
    );
    assert_eq!(
        [
            send(datagram(GUEST, RESOLVER, &query("a.test")), 3, 0),
            send(segment(GUEST, "192.0.2.1:9", 0, None), 4, 0)
        ],
        [0; 2]
    );
}

#[test]
fn on_a_tap_a_guest_cannot_send_itself_an_answer() {
    let (mut judge, mut relay) = (judge("'10.9.0.0/24:*'", false), relay());
    let sent = [RESOLVER, GUEST]
        .map(|from| passes(&mut relay, &mut judge, &datagram(from, "10.9.0.2:9", b"x")).len());
    assert_eq!(sent, [0, 1]);
}

#[test]
fn a_flood_is_counted_and_makes_few_rows() {
    let (mut judge, mut relay) = (judge("", false), relay());
    let mut syn = segment(GUEST, "192.0.2.1:9", 0, None);
    for sequence in 0..120_000_u32 {
        syn[ETHERNET + 24..ETHERNET + 28].copy_from_slice(&sequence.to_be_bytes());
        assert!(passes(&mut relay, &mut judge, &syn).is_empty());
    }
    judge.tick(true);
    let Some(Seen::Dropped { count, .. }) = judge.reports.pop().map(|it| it.seen) else { panic!() };
    assert_eq!(count + judge.reports.len() as u64, 120_000);
}

#[test]
fn no_mutation_of_a_packet_panics_or_gets_past_the_policy() {
    let rounds = if std::env::var("PORTHOLE_TEST_FULL").is_ok_and(|it| it == "1") {
        1_000_000
    } else {
        20_000
    };
    let six = ("[2001:db8::2]:4000", "[2001:db8::1]:443");
    let mut extended = datagram(six.0, six.1, &[17, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 8, 0, 0]);
    extended[ETHERNET + 6] = 44;
    let reply = answer("a.test", &[("a.test", "b.test"), ("b.test", "192.0.2.1")]);
    let outward = [
        segment(GUEST, "192.0.2.1:443", 0, None),
        segment(GUEST, "192.0.2.1:443", 1, Some(&client_hello(&["a.test"], 40)[..200])),
        segment(GUEST, RESOLVER, 0, None),
        segment(GUEST, RESOLVER, 1, Some(&dns::framed(&query("a.test")))),
        segment(six.0, six.1, 0, None),
        datagram(GUEST, RESOLVER, &query("a.test")),
        framed(&Packet::in_frame(&datagram(six.0, six.1, b"x")).unwrap().refusal().unwrap()),
        extended,
    ];
    let inward = [
        datagram(RESOLVER, GUEST, &reply),
        segment(RESOLVER, GUEST, 0, Some(&dns::framed(&reply))),
    ];
    let mut random = fastrand::Rng::with_seed(6);
    let mut mutated = |samples: &[Vec<u8>]| {
        let mut bytes = samples[random.usize(..samples.len())].clone();
        for _ in 0..random.usize(..4) {
            let at = random.usize(..bytes.len());
            bytes[at] =
                [0, 0xff, 0xc0, bytes[at] ^ 1 << random.u8(..8), random.u8(..)][random.usize(..5)];
        }
        bytes.truncate(if random.u8(..8) == 0 { random.usize(..bytes.len()) } else { usize::MAX });
        bytes
    };

    let (mut open, mut shut) = (judge("'a.test:443'", false), judge("", false));
    let (mut two_way, mut one_way) = (relay(), relay());
    let (poll, (ours, mut guest)) = (mio::Poll::new().unwrap(), UnixStream::pair().unwrap());
    guest.set_nonblocking(true).unwrap();
    let mut stack = nat::Stack::new(ours, Vec::new(), poll.registry()).unwrap();
    let mut closed = Judge::new(Default::default(), None, true);
    let (hellos, mut passed, mut refusals) = ([client_hello(&["a.test"], 900)], 0, 0);
    for _ in 0..rounds {
        let frame = mutated(&outward);
        passed += passes(&mut two_way, &mut open, &frame).len();
        two_way.see(
            Copied { way: 1, is_held: 0, is_counted: 0, is_whole: 1 },
            &mutated(&inward),
            &mut open,
        );
        for frame in passes(&mut one_way, &mut shut, &frame) {
            let packet = Packet::in_frame(&frame).unwrap();
            let is_bare = packet.payload.len() <= 2
                || packet.payload.iter().all(|&byte| byte != b'.' && !byte.is_ascii_alphabetic());
            assert!(
                packet.destination == address(RESOLVER) && is_bare || packet.is_housekeeping(),
                "{frame:?}"
            );
        }
        guest.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).unwrap();
        stack.work(&mut closed, poll.registry()).unwrap();
        refusals += usize::from(guest.read(&mut [0; 4096]).is_ok());
        hello::read(&mutated(&hellos));
        [&mut open, &mut shut, &mut closed].into_iter().for_each(|judge| judge.reports.clear());
    }
    assert!(passed > 1000 && refusals > 1000, "{passed} {refusals}");
}
