//! A simulated sensor. It speaks the real wire, and keeps each batch until its receipt.

use std::collections::VecDeque;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use porthole_abi::FileOp;
use porthole_abi::wire::{
    Bytes, ClockPair, Event, Exec, File, FrameReader, FrameWriter, Hello, PREAMBLE, PathSource,
    Standard, ToHost, ToSensor, What,
};
use porthole_schema::now_ns;

const FOLDERS: [&str; 4] = ["usr/include", "workspace/src", "usr/lib/python3", "tmp/build"];

#[derive(Default)]
struct Held {
    token: Option<String>,
    first: u64,
    /// Each with its stamp.
    batches: VecDeque<(u64, Vec<u8>)>,
    wire: Option<FrameWriter>,
}

pub struct Sensor {
    socket: PathBuf,
    held: Arc<Mutex<Held>>,
    /// How many numbered events it has made. Each has its number at the end of a path or of a command line.
    pub made: u64,
}

impl Held {
    fn forget_before(&mut self, next: u64, token: String) {
        self.batches.drain(..(next - self.first) as usize);
        (self.first, self.token) = (next, Some(token));
    }

    fn transmit(&mut self, from: u64) {
        let clock = ClockPair { host: now_ns(), sensor: now_ns() as u64 };
        let mut unsent = (self.first..).zip(&self.batches).skip((from - self.first) as usize);
        self.wire.take_if(|wire| {
            unsent.any(|(number, it)| {
                wire.send(&ToHost::Events { number, sent_at: it.0, clock, events: Bytes(&it.1) })
                    .is_err()
            })
        });
    }
}

/// The events of a batch, and the time of the next.
#[derive(Default)]
struct Batch {
    events: Vec<u8>,
    ts: u64,
}

fn event(process: u64, what: What, to: &mut Batch) {
    Event { ts: to.ts, process, pid: process as u32 + 100, what }.append_to(&mut to.events);
}

fn exec(process: u64, parent: u64, argv: &[u8], fileless: bool, to: &mut Batch) {
    let exec = Exec {
        exe: argv.split(|&it| it == 0).next().map(Bytes),
        source: PathSource::Kernel,
        requested: None,
        script: None,
        cwd: Bytes(b"/workspace"),
        argv: Bytes(argv),
        argv_bytes: Some(argv.len() as u64),
        uid: 1000,
        euid: 1000,
        gid: 1000,
        egid: 1000,
        errno: 0,
        sha256: Some([7; 32]),
        inode: Some(12),
        stdin: Standard::Null,
        stdout: Standard::Null,
        fileless,
        path_cut: false,
    };
    event(process, What::Started { parent, inner_pid: 1 }, to);
    event(process, What::Exec(exec), to);
}

fn open(process: u64, path: &[u8], inode: u64, to: &mut Batch) {
    let open = File {
        op: FileOp::Open,
        slot: Some(257),
        path: Some(Bytes(path)),
        source: PathSource::Kernel,
        new_path: None,
        requested: Some(Bytes(path)),
        inode: Some(inode),
        errno: Some(0),
        reads: true,
        writes: false,
        created: false,
        flags: Some(0x80000),
        mode: None,
        detail: None,
        cut: false,
    };
    event(process, What::File(open), to);
}

impl Sensor {
    /// `vsock` is its VMM's socket.
    pub fn new(vsock: &Path) -> Self {
        Self { socket: format!("{}_780", vsock.display()).into(), held: Arc::default(), made: 0 }
    }

    /// Says whether a host is listening.
    pub fn dial(&self) -> bool {
        self.held.lock().unwrap().wire.is_some() || self.call().is_some()
    }

    fn call(&self) -> Option<()> {
        let (mut stream, mut held) =
            (UnixStream::connect(&self.socket).ok()?, self.held.lock().unwrap());
        stream.write_all(&PREAMBLE).ok()?;
        let (wire, mut heard) =
            (FrameWriter::new(stream.try_clone().ok()?), FrameReader::new(stream));
        let (token, stamps) = (held.token.clone(), held.batches.iter().map(|it| it.0).collect());
        let hello = Hello {
            kernel: "6.12".into(),
            probes: Ok("simulated".into()),
            life: 1,
            token,
            first: held.first,
            stamps,
        };
        wire.send(&ToHost::Hello(hello.into())).ok()?;
        let welcome = loop {
            if let ToSensor::Welcome(welcome) = heard.receive().ok()? {
                break welcome;
            }
        };
        welcome.token.into_iter().for_each(|token| held.forget_before(welcome.next, token));
        wire.send(&ToHost::Alive).ok()?;
        held.wire = Some(wire);
        held.transmit(welcome.next);
        let (shared, mut spoke) = (self.held.clone(), Instant::now());
        let listen = move || {
            while let Ok(message) = heard.receive() {
                match message {
                    ToSensor::Receipt(receipt) => {
                        shared.lock().unwrap().forget_before(receipt.next, receipt.token)
                    }
                    ToSensor::Clock(_) if spoke.elapsed().as_secs() > 1 => {
                        shared
                            .lock()
                            .unwrap()
                            .wire
                            .iter()
                            .for_each(|it| drop(it.send(&ToHost::Alive)));
                        spoke = Instant::now();
                    }
                    ToSensor::Detach => drop(
                        shared.lock().unwrap().wire.take().map(|it| it.send(&ToHost::Detached)),
                    ),
                    _ => {}
                }
            }
            shared.lock().unwrap().wire = None;
        };
        std::thread::Builder::new().stack_size(128 << 10).spawn(listen).ok().map(drop)
    }

    fn send(&self, Batch { events, .. }: Batch) {
        let mut held = self.held.lock().unwrap();
        held.batches.push_back((now_ns() as u64, events));
        let last = held.first + held.batches.len() as u64 - 1;
        held.transmit(last);
    }

    pub fn work(&mut self, count: u64) {
        self.work_since(count, Duration::ZERO);
    }

    /// One batch, as of a build: mostly opens, and a new process for every 50. They are spread over the time just past.
    pub fn work_since(&mut self, count: u64, time: Duration) {
        let mut events = Batch { ts: now_ns() as u64 - time.as_nanos() as u64, ..Batch::default() };
        for number in self.made..self.made + count {
            let (process, folder) = (number / 50 + 1, FOLDERS[number as usize % FOLDERS.len()]);
            if number % 50 == 0 {
                if process > 1 {
                    event(process - 1, What::Ended { status: 0 }, &mut events);
                }
                exec(
                    process,
                    0,
                    format!("/usr/bin/cc\0-O2\0-c\0unit/{number}\0").as_bytes(),
                    false,
                    &mut events,
                );
            } else {
                let scattered = number.wrapping_mul(0x9e37_79b9) % 5000;
                open(
                    process,
                    format!("/{folder}/part{scattered}/{number}").as_bytes(),
                    scattered,
                    &mut events,
                );
            }
            events.ts += time.as_nanos() as u64 / count;
        }
        self.made += count;
        self.send(events);
    }

    /// Runs a program. One that is `fileless` is a finding.
    pub fn run(&self, exe: &str, fileless: bool) {
        self.run_in_turn(&[exe], fileless, &[]);
    }

    /// Each is the child of the one before, and the last reads some files.
    pub fn run_in_turn(&self, programs: &[&str], fileless: bool, reads: &[&str]) {
        let (mut events, mut parent) = (Batch { ts: now_ns() as u64, ..Batch::default() }, 0);
        for (process, exe) in ((1 << 30) + now_ns() as u64 % (1 << 30)..).zip(programs) {
            exec(process, parent, format!("{exe}\0").as_bytes(), fileless, &mut events);
            parent = process;
        }
        reads.iter().for_each(|path| open(parent, path.as_bytes(), 1, &mut events));
        self.send(events);
    }

    pub fn unreceipted(&self) -> usize {
        self.held.lock().unwrap().batches.len()
    }

    /// Returns once a host has committed all that it has made.
    pub fn settle(&self) {
        for _ in 0..60_000 {
            if self.dial() && self.unreceipted() == 0 {
                return;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        panic!("no host has taken the batches of {}", self.socket.display());
    }
}
