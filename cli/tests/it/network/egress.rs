//! What gets out, and the rows of it, on a tap and under `nat`.

use std::io::{Read, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::world::{self, Arrival, TAP, World};
use super::{fired, lines};
use crate::faults::{command_line, descendants};
use crate::lab::{self, Lab, fail, succeed};

const POLICY: &str = "[egress]\nresolver = '192.0.2.53'\nlookup = ['many.test', 'silent.test']
allow = ['api.test:80', 'api.test:443', 'api.test:83', 'inside.test:80', '192.0.2.10:81-82', '192.0.2.10:9000', 'localhost:81']";

pub fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("dial.py", include_str!("../../programs/dial.py"));
    lab.write("policy.toml", POLICY);
    lab
}

/// Runs the steps that `expected` begins its lines with, and gives what `run` said.
fn dial(lab: &Lab, options: &[&str], expected: &[&str]) -> String {
    let steps =
        Vec::from_iter(expected.iter().map(|line| line.split(':').next().unwrap())).join(" ");
    let output = lab.shell(options, &format!("python3 dial.py {steps}")).output().unwrap();
    let (said, printed) = (lab::stderr(&output), String::from_utf8_lossy(&output.stdout));
    let outcome = |line: &str| line.split_once(": ").unwrap().1.to_owned();
    assert!(
        output.status.success()
            && printed.lines().map(outcome).eq(expected.iter().map(|it| outcome(it))),
        "{printed}{said}"
    );
    said
}

/// The host's rows of what was allowed, other than DNS, must be what arrived.
fn assert_rows_are_what_arrived(lab: &Lab, world: &World) {
    let allowed = "from flows where verdict = 'allowed' and errno = 0 and remote_port not in (53, 83) and array_has(witnesses, 'host')";
    let mut rows = lines(
        lab,
        &format!(
            "select protocol, replace(remote_ip, '10.0.2.2', '127.0.0.1'), remote_port, bytes_out {allowed}"
        ),
    );
    let line =
        |Arrival { protocol, to, bytes }| format!("{protocol} {} {} {bytes}", to.ip(), to.port());
    let mut arrived =
        Vec::from_iter(world.arrivals().into_iter().filter(|it| it.bytes > 0).map(line));
    rows.sort();
    arrived.sort();
    assert_eq!(rows, arrived);
}

fn only_what_is_listed_gets_out(net: &str) {
    world::within(|world| {
        let (lab, is_nat, count) = (lab(), net == "nat", lab::scaled(200, 10_000));
        let many = format!("many={count}: {}", count / 2);
        let mut steps = vec![
            "sorted_addresses: 60",
            "by_tcp: 1",
            "unanswered: True",
            "download: 3000000",
            "six: 10",
            "closed: ECONNREFUSED",
            "cut_short: ECONNRESET",
            "datagram: 6",
            "right_hello: True",
            "other_address: ECONNREFUSED",
            "other_six: ECONNREFUSED",
            "other_port: ECONNREFUSED",
            "other_name: no address",
            "other_name_by_tcp: 0",
            "other_resolver: ECONNREFUSED",
            "other_datagram: ECONNREFUSED",
            "other_datagram_six: ECONNREFUSED",
            "garbage: 19",
            &many,
        ];
        steps.extend(match is_nat {
            true => &[
                "wrong_hello: False",
                "private: ECONNREFUSED",
                "loopback: ECONNREFUSED",
                "named_loopback: 10",
            ][..],
            false => &["wrong_hello: True", "private: 10"],
        });
        steps.push("send_and_leave: None");
        let said = dial(&lab, &["--net", net, "--policy", "policy.toml", "--user=0"], &steps);
        for missing in
            ["192.0.2.11:80", "'[2001:db8::11]:80'", "api.test:81", "c2vjcmv0.leak.test:443"]
        {
            assert!(said.contains(&format!("--allow {missing}")), "{said}");
        }

        assert_eq!(
            lines(&lab, "select reason, sum(lost) from gaps where source != 'io' group by 1"),
            ["packets were dropped: malformed, or not IP 19"]
        );
        assert_rows_are_what_arrived(&lab, world);
        assert!(world.arrivals().iter().all(|it| !it.to.ip().to_string().ends_with("11")));
        assert!(world.names().iter().all(|name| !name.contains("leak")));
        let of_many =
            "from flows where remote_port = 81 and remote_ip like '192.%' and bytes_out < 100";
        assert_eq!(
            lines(
                &lab,
                &format!(
                    "select verdict, errno, witnesses, count(*), sum(bytes_in - 2 * bytes_out), count(exe) {of_many} group by 1, 2, 3 order by 1"
                )
            ),
            ["allowed 0", "denied 111"]
                .map(|it| format!(r#"{it} ["guest","host"] {0} 0 {0}"#, count / 2))
        );
        assert_eq!(
            lines(
                &lab,
                "select domain, remote_ip, bytes_in, closed from flows where remote_port = 80 and domain = 'api.test' and protocol = 'tcp' order by seq"
            ),
            ["api.test 192.0.2.10 3000000 true", "api.test 2001:db8::10 10 true"]
        );
        assert_eq!(
            lines(
                &lab,
                "select domain, verdict, reason is null from flows where remote_port = 443 and protocol = 'tcp' order by seq"
            ),
            [
                "api.test allowed true",
                if is_nat { "elsewhere.test denied false" } else { "elsewhere.test allowed false" }
            ]
        );

        let lookups = "select distinct name, protocol, outcome, cardinality(answers) from dns join flows using (flow_id)
            where type = 'A' and name like '%.test' and name != 'inside.test' and flows.exe like '%python%' order by 1, 2";
        assert_eq!(
            lines(&lab, lookups),
            [
                "api.test tcp answered 1",
                "api.test udp answered 1",
                "c2vjcmv0.leak.test tcp denied 0",
                "c2vjcmv0.leak.test udp denied 0",
                "many.test tcp answered 60",
                "many.test udp truncated 0",
                "silent.test udp unanswered 0",
            ]
        );
        assert_eq!(
            lab.count("flows where remote_ip like '10.77.1.%' and witnesses = ['guest']"),
            60
        );

        assert_eq!(fired(&lab), ["egress_denied", "raw_socket", "tls_name_mismatch"]);
        let story = succeed(&mut lab.porthole(&["show"]));
        assert!(
            story.contains("192.0.2.11 port 80 DENIED (it is not listed)")
                && story.contains("the record is complete"),
            "{story}"
        );
    });
}

#[test]
fn under_nat_only_what_is_listed_gets_out() {
    only_what_is_listed_gets_out("nat");
}

#[test]
fn on_a_tap_only_what_is_listed_gets_out() {
    only_what_is_listed_gets_out(TAP);
}

#[test]
fn a_session_reruns_cleanly_under_the_policy_that_it_suggests() {
    world::within(|world| {
        let lab = lab();
        lab.write("audit.toml", "[egress]\nmode = 'audit'\nresolver = '192.0.2.53'");
        let steps = [
            "download: 3000000",
            "other_address: 10",
            "sorted_addresses: 60",
            "right_hello: True",
            "datagram: 6",
            "own_resolver: 1",
        ];
        let said = dial(
            &lab,
            &["--policy", "audit.toml"],
            &[&steps[..], &["private: ECONNREFUSED"]].concat(),
        );
        assert!(
            said.contains("--allow 10.77.0.1:80") && said.contains("--allow api.test:80"),
            "{said}"
        );
        assert_rows_are_what_arrived(&lab, world);

        let suggested = succeed(&mut lab.porthole(&["policy", "suggest", "last"]));
        let allowed =
            ["api.test:80", "api.test:443", "api.test:9000", "192.0.2.11:80", "192.0.2.53:53"]
                .map(|it| format!("\n    \"{it}\","));
        assert!(
            suggested.contains(&format!("allow = [{}\n]", allowed.concat()))
                && suggested.contains("#   \"10.77.0.1:80\""),
            "{suggested}"
        );
        lab.write("suggested.toml", suggested);
        for net in [&["nat"][..], &["nat", TAP]][lab::scaled(0, 1) as usize] {
            let said = dial(
                &lab,
                &["--net", net, "--policy", "suggested.toml", "--fail-on", "low"],
                &steps,
            );
            assert!(!said.contains("--allow"), "{said}");
        }
        assert_eq!(lab.count("(select distinct policy_digest from sessions where complete)"), 2);
    });
}

#[test]
fn on_a_tap_a_server_in_the_guest_can_be_reached_and_nothing_denied_gets_out_once_the_host_stops() {
    world::within(|world| {
        let lab = lab();
        let server = "import socket; peer = socket.create_server((\"\", 8000)).accept()[0]; peer.sendall(peer.recv(9) * 3)";
        let script = format!("python3 -c '{server}'; python3 dial.py until_told");
        // It counts its tries in a file, and a version of that would wait for the recorder.
        lab.write("unkept.toml", "[content]\nfile = 'none'");
        let options = ["--net", TAP, "--policy", "unkept.toml"];
        let child = lab.shell(&options, &script).stderr(Stdio::piped()).spawn().unwrap();
        lab::wait_until("it listens", || lab.count("syscalls where name = 'listen'") == 1);
        let (mut peer, mut answer) =
            (std::net::TcpStream::connect("10.9.0.2:8000").unwrap(), String::new());
        peer.write_all(b"ab").and_then(|()| peer.read_to_string(&mut answer)).unwrap();
        assert_eq!(answer, "ababab");
        fail(&mut lab.shell(&["--net", TAP], "true"), 2, "the tap tap0 is in use");
        lab::wait_until("it is denied", || lab.count("flows where verdict = 'denied'") > 0);
        let inward = "select witnesses, bytes_in, bytes_out from flows where direction = 'in'";
        lab::wait_until("it is counted", || lines(&lab, inward) == [r#"["guest","host"] 2 6"#]);

        let judge = descendants(child.id())
            .into_iter()
            .find(|&pid| command_line(pid).contains("network-judge"));
        let [recorder, judge] = [child.id(), judge.unwrap()].map(|pid| Pid::from_raw(pid as i32));
        kill(recorder, Signal::SIGSTOP).and_then(|()| kill(judge, Signal::SIGKILL)).unwrap();
        let tries = || lab.workspace().join("tries").metadata().unwrap().len();
        let before = tries();
        lab::wait_until("it has tried again", || tries() > before + 10);
        kill(recorder, Signal::SIGCONT).unwrap();
        lab::assert_failed(
            &child.wait_with_output().unwrap(),
            125,
            "the network's judge has stopped",
        );
        assert_eq!(world.arrivals(), []);
    });
}

#[test]
fn a_host_with_no_route_to_its_resolver_still_answers_its_own_names() {
    world::within(|_| {
        let lab = lab();
        lab.write("offline.toml", "[egress]\nresolver = '203.0.113.53'\nallow = ['api.test:80']");
        let options = ["--probes", "off", "--policy", "offline.toml", "--gateway", "model.test"];
        let script = "getent hosts model.test | grep -q ^198.18 && ! getent hosts api.test";
        succeed(&mut lab.shell(&options, script));
    });
}

#[test]
fn a_mistake_is_named_before_anything_runs() {
    world::within(|_| {
        let lab = lab();
        lab.write(
            "typo.toml",
            "\u{feff}[egress]\r\nallow = [\r\n  'a.test:443',\r\n  '10.0.0.300:1',\r\n]\r\n",
        );
        lab.write("key.toml", "[limits]\n\nmemroy = '1GiB'");
        let no_resolver = TAP.split(",dns").next().unwrap();
        for (options, words) in [
            (&["--policy", "typo.toml"][..], "typo.toml:4: `10.0.0.300` is not an address"),
            (&["--policy", "key.toml"], "key.toml:3: unknown key `memroy`"),
            (&["--policy", "none.toml"], "cannot read none.toml"),
            (&["--policy", "policy.toml", "--local"], "--local isolates nothing"),
            (&["--allow", "a.test"], "needs a port"),
            (&["--net", "tap:tap0,ip=10.9.0.2"], "with its prefix"),
            (&["--net", "tap:tap0,ip=10.9.0.2/24,gw=10.8.0.1"], "is not in the network"),
            (&["--net", &TAP.replace("tap0", "tap9")], "there is no interface tap9"),
            (&["--net", &TAP.replace("tap0", "lo")], "lo is not a tap"),
            (&["--net", no_resolver, "--allow", "a.test:1"], "the tap has no resolver"),
        ] {
            fail(&mut lab.shell(options, "true"), 2, words);
        }
        assert_eq!(lab.count("sessions"), 0);
    });
}
