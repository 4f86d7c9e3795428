//! What a user or a guest can get wrong. The sensor here is a script, so that it can misbehave.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};

use porthole_abi::wire::{
    Bytes, ClockPair, Event, FrameReader, FrameWriter, Hello, PREAMBLE, ToHost, ToSensor, Welcome,
    What,
};

use super::{Attached, await_rows};
use crate::lab::{self, Lab, fired, lines, succeed};

struct Script {
    host: FrameWriter,
    heard: FrameReader<UnixStream>,
}

fn dial(lab: &Lab, bytes: &[u8]) -> UnixStream {
    let mut stream = UnixStream::connect(lab.workspace().join("v.sock_780")).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

impl Script {
    fn call(lab: &Lab, token: Option<String>, first: u64, stamps: &[u64]) -> (Self, Welcome) {
        let stream = dial(lab, &PREAMBLE);
        let mut script = Self {
            host: FrameWriter::new(stream.try_clone().unwrap()),
            heard: FrameReader::new(stream),
        };
        let hello = Hello {
            kernel: "6.1".into(),
            probes: Ok("a script".into()),
            life: 1,
            token,
            first,
            stamps: stamps.into(),
        };
        script.host.send(&ToHost::Hello(Box::new(hello))).unwrap();
        let welcome = script
            .hear(|it| if let ToSensor::Welcome(welcome) = it { Some(*welcome) } else { None });
        (script, welcome)
    }

    fn hear<T>(&mut self, pick: impl Fn(ToSensor) -> Option<T>) -> T {
        std::iter::repeat_with(|| pick(self.heard.receive().unwrap())).flatten().next().unwrap()
    }

    /// A process starts, whose pid is the batch's stamp.
    fn send(&self, number: u64, stamp: u64) {
        let mut events = Vec::new();
        Event {
            ts: stamp,
            process: stamp,
            pid: stamp as u32,
            what: What::Started { parent: 0, inner_pid: 1 },
        }
        .append_to(&mut events);
        self.host
            .send(&ToHost::Events {
                number,
                sent_at: stamp,
                clock: ClockPair::default(),
                events: Bytes(&events),
            })
            .unwrap();
    }

    fn await_receipt(&mut self, next: u64) -> String {
        self.hear(|it| {
            if let ToSensor::Receipt(receipt) = it {
                (receipt.next == next).then_some(receipt.token)
            } else {
                None
            }
        })
    }
}

#[test]
fn a_reconnect_goes_on_in_its_session_and_a_rewind_begins_another() {
    let lab = Lab::new();
    let attached = Attached::start(&lab, &["--vsock", "v.sock"]);
    let (mut first, _) = Script::call(&lab, None, 0, &[]);
    first.send(0, 10);
    let token = first.await_receipt(1);
    first.send(1, 11);
    first.await_receipt(2);

    // The last receipt never came, and the old connection is still open.
    let (mut second, welcome) = Script::call(&lab, Some(token.clone()), 1, &[11, 12]);
    assert_eq!((welcome.next, welcome.token), (2, None));
    second.send(2, 12);
    second.await_receipt(3);

    let (mut restored, welcome) = Script::call(&lab, Some(token), 1, &[21]);
    assert_eq!(welcome.next, 1);
    restored.send(1, 21);
    restored.await_receipt(2);
    restored.send(9, 29);
    attached.await_words("batch 9 came where batch 2 was due");

    let (mut stranger, _) = Script::call(&lab, Some("anyone 1 5 00".into()), 5, &[]);
    stranger.send(5, 35);
    stranger.await_receipt(6);
    attached.signal(nix::sys::signal::SIGTERM);
    stranger.hear(|it| matches!(it, ToSensor::Detach).then_some(()));
    stranger.host.send(&ToHost::Detached).unwrap();
    attached.await_end();
    let starts = "select parent_session_id is not null as has_parent, array_agg(pid order by pid) from processes join sessions using (session_id) group by 1 order by 1";
    assert_eq!(lines(&lab, starts), ["false [10,11,12]", "true [21,35]"]);
    assert_eq!(fired(&lab), ["sensor_silent", "sensor_stream_broken"]);
}

#[test]
fn a_peer_that_is_silent_or_no_sensor_is_named_and_keeps_no_sensor_out() {
    let lab = Lab::new();
    let attached = Attached::start(&lab, &["--vsock", "v.sock"]);
    let _peers = [&b""[..], b"PORTHOL\x09", b"GET / HTTP/1.1\r\n"].map(|bytes| dial(&lab, bytes));
    for words in [
        "wire version 9",
        "not a Porthole sensor",
        "was silent for 10 seconds",
        "v.sock is missing",
    ] {
        attached.await_words(words);
    }
    Script::call(&lab, None, 0, &[]).0.send(0, 10);
    await_rows(&lab, "processes where pid = 10");
    assert!(attached.detach().contains("the sensor had gone"));
    assert_eq!(lab.count("gaps where reason like '%version 9%'"), 1);
    assert!(!lab.workspace().join("v.sock_780").exists());
    succeed(&mut lab.porthole(&["verify"]));

    let vmm = UnixListener::bind(lab.workspace().join("serial.sock")).unwrap();
    let attached = Attached::start(&lab, &["--serial", "serial.sock"]);
    let mut line = vmm.accept().unwrap().0;
    line.write_all(b"PORTHOL\x07").unwrap();
    attached.await_words("wire version 7");
    drop(vmm);
    assert!(attached.await_end().contains("the VMM no longer listens"));
}

#[test]
fn what_cannot_be_attached_to_is_refused_with_its_cause() {
    let lab = Lab::new();
    lab.write("plain", "text");
    lab.write("deny.toml", "[deny]\npaths = ['/etc']");
    let own = lab::cgroup_of(std::process::id());
    for (options, cause) in [
        ("", "required"),
        ("--vsock a --serial b", "cannot be used with"),
        ("--vsock nowhere/v.sock", "its folder is missing"),
        ("--vsock plain", "it is not a socket"),
        ("--serial absent.sock", "it is missing"),
        ("--gvisor plain", "its name is taken"),
        ("--cgroup absent", "No such file"),
        ("--cgroup .", "not a folder of cgroup v2"),
        (&format!("--cgroup {}", own.display()), "Porthole itself runs in it"),
        ("--vsock v.sock --tap absent0", "there is no interface absent0"),
        ("--vsock v.sock --tap tap0 --netns plain", "it is not one"),
        ("--vsock v.sock --vmm-pid 4194304", "there is no process"),
        ("--vsock v.sock --allow a.example:443", "add --tap"),
        ("--vsock v.sock --policy deny.toml", "no [deny]"),
        ("--vsock v.sock --ring-size 1MiB", "serve --ring-size"),
    ] {
        lab::fail(lab.porthole(&["attach"]).args(options.split_whitespace()), 2, cause);
    }
    assert_eq!(lab.count("sessions"), 0);
}

#[test]
fn doctor_says_what_a_kernels_config_lacks_and_the_exported_fragment_supplies_it() {
    let lab = Lab::new();
    succeed(&mut lab.porthole(&["sensor", "export", "out"]));
    let stock = "# Linux/x86 6.1.100 Kernel Configuration\nCONFIG_X86_64=y\nCONFIG_BPF_SYSCALL=y\n# CONFIG_FTRACE is not set\n";
    lab.write("stock", stock);
    let output = lab.porthole(&["doctor", "--kernel-config", "stock"]).output().unwrap();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stdout).contains("CONFIG_DEBUG_INFO_BTF")
    );
    lab.write(
        "merged",
        stock.to_owned()
            + &std::fs::read_to_string(lab.workspace().join("out/kernel.config")).unwrap(),
    );
    assert!(
        succeed(&mut lab.porthole(&["doctor", "--kernel-config", "merged"]))
            .lines()
            .all(|line| line.starts_with("ok"))
    );
    lab::fail(
        &mut lab.porthole(&["doctor", "--kernel-config", "out/porthole-sensor"]),
        2,
        "porthole-sensor",
    );
}
