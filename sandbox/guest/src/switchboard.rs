//! Finds the sensor of a guest that something else started, each time that it calls or can be called.

use std::fmt;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use porthole_abi::wire::{self, BREAK, FrameReader, Hello, KNOCK, PREAMBLE, ToHost, VSOCK_PORT};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::socket::{Listener, dial, next_caller, peer_of, unusable};
use crate::{Error, Result};

const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const GREETINGS_AT_ONCE: usize = 16;
const REDIAL_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub enum Channel {
    /// The VMM's own socket. A guest that dials a port reaches this path, `_` and the port's number.
    Vsock(PathBuf),
    VsockCid(u32),
    Serial(PathBuf),
}

pub enum Ring {
    Call(Box<Call>),
    /// Something is wrong, and a sensor may yet call.
    Trouble(String),
    /// The guest has gone.
    Gone(String),
}

/// It is hung up when this is dropped.
pub struct Call {
    pub hello: Hello,
    /// The process at the other end of a Unix socket.
    pub peer: Option<u32>,
    reader: Option<FrameReader<Patient>>,
    socket: Socket,
    _is_open: Option<Sender<()>>,
}

/// Reads until a deadline, however slowly the bytes come.
pub struct Patient(Socket, Option<Instant>);

type Greeted = std::result::Result<Box<Call>, wire::Error>;

/// It stops dialling when it is dropped.
pub struct Switchboard {
    listener: Option<Listener>,
    _is_open: Arc<()>,
}

impl fmt::Display for Channel {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Vsock(path) => write!(to, "{}_{VSOCK_PORT}", path.display()),
            Self::VsockCid(cid) => write!(to, "port {VSOCK_PORT} of CID {cid}"),
            Self::Serial(path) => write!(to, "{}", path.display()),
        }
    }
}

impl Channel {
    pub fn why_silent(&self) -> String {
        let causes = match self {
            Self::Vsock(path) if !path.exists() => format!("{} is missing, so its VMM may not have started", path.display()),
            Self::Vsock(_) => "the guest must run `porthole-sensor serve`, and its kernel must have virtio vsock".into(),
            Self::VsockCid(_) => "a guest with that CID must run `porthole-sensor serve`, and no other `attach` may hold it".into(),
            Self::Serial(_) => "the guest must run `porthole-sensor serve` on that port, and no other program may hold the socket".into(),
        };
        format!("{self} is silent: no sensor has answered so far; {causes}")
    }
}

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(deadline) = self.1 {
            let left =
                deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::WouldBlock)?;
            self.0.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        }
        self.0.read(buffer)
    }
}

impl Call {
    /// Gives its two halves, once.
    pub fn pick_up(&mut self) -> io::Result<(FrameReader<Patient>, Socket)> {
        let mut reader = self.reader.take().ok_or(ErrorKind::NotConnected)?;
        reader.stream().get_mut().1 = None;
        self.socket.set_read_timeout(None)?;
        self.socket.set_write_timeout(None)?;
        Ok((reader, self.socket.try_clone()?))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn patient_reader(socket: &Socket, patience: Duration) -> io::Result<FrameReader<Patient>> {
    Ok(FrameReader::new(Patient(socket.try_clone()?, Some(Instant::now() + patience))))
}

fn greet(socket: Socket, mut reader: FrameReader<Patient>) -> Greeted {
    reader.stream().get_mut().1 = Some(Instant::now() + GREETING_PATIENCE);
    reader.expect_preamble()?;
    let ToHost::Hello(hello) = reader.receive()? else { return Err(wire::Error::NotASensor) };
    let peer = socket.local_addr()?.is_unix().then(|| peer_of(&socket)).flatten();
    Ok(Box::new(Call { hello: *hello, peer, reader: Some(reader), socket, _is_open: None }))
}

fn is_timeout(error: &wire::Error) -> bool {
    matches!(error, wire::Error::Io(error) if error.kind() == ErrorKind::WouldBlock)
}

fn trouble(channel: &Channel, error: wire::Error) -> Option<Ring> {
    Some(Ring::Trouble(match error {
        wire::Error::Closed => return None,
        _ if is_timeout(&error) => {
            format!("a peer on {channel} was silent for {} seconds", GREETING_PATIENCE.as_secs())
        }
        _ => format!("a peer on {channel} was turned away: {error}"),
    }))
}

/// Knocks, ever more slowly, until the last knock comes back.
fn knock(socket: Socket, is_wanted: &impl Fn() -> bool) -> Greeted {
    let (mut reader, mut is_at_start) = (patient_reader(&socket, Duration::ZERO)?, true);
    for round in 0u32.. {
        let nonce =
            (std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).to_le_bytes();
        // A guest that does not read has earlier knocks waiting for it.
        let _ = (&socket).write_all(&[&BREAK[..], &KNOCK, &nonce].concat());
        reader.stream().get_mut().1 = Some(Instant::now() + Duration::from_secs(1 << round.min(3)));
        if is_at_start && let Ok(first) = reader.stream().fill_buf() {
            is_at_start = false;
            if first.starts_with(&PREAMBLE[..7]) {
                reader.expect_preamble()?;
            }
        }
        match reader.skip_past(&[KNOCK, nonce].concat()) {
            Ok(()) => break,
            Err(error) if is_timeout(&error) && is_wanted() => {}
            Err(error) => return Err(error),
        }
    }
    greet(socket, reader)
}

/// A sensor takes calls only from a port that needs root.
fn low_vsock() -> io::Result<Socket> {
    let socket = Socket::new(Domain::VSOCK, Type::STREAM, None)?;
    let bind = |port| socket.bind(&SockAddr::vsock(libc::VMADDR_CID_ANY, port));
    let bound = (1..1024)
        .rev()
        .filter(|&it| it != VSOCK_PORT)
        .map(bind)
        .find(|it| !it.as_ref().is_err_and(|it| it.kind() == ErrorKind::AddrInUse));
    bound.unwrap_or(Err(ErrorKind::AddrInUse.into())).map(|()| socket)
}

/// Waits until the call has been hung up.
fn put_through(channel: &Channel, greeted: Greeted, tell: &impl Fn(Ring)) {
    let (is_open, closed) = std::sync::mpsc::channel();
    match greeted {
        Ok(mut call) => {
            call._is_open = Some(is_open);
            tell(Ring::Call(call));
            let _ = closed.recv();
        }
        Err(error) => trouble(channel, error).into_iter().for_each(tell),
    }
    thread::sleep(REDIAL_AFTER);
}

impl Switchboard {
    /// `owner` is the user that the VMM runs as, if that is known.
    pub fn open(
        given: &Channel,
        owner: Option<u32>,
        tell: impl Fn(Ring) + Send + Sync + 'static,
    ) -> Result<Self> {
        let (channel, _is_open) = (given.clone(), Arc::new(()));
        let weak = Arc::downgrade(&_is_open);
        let is_open = move || weak.strong_count() > 0;
        match given {
            Channel::Vsock(path) => {
                let owner = owner.or_else(|| Some(path.metadata().ok()?.uid()));
                if path.metadata().is_ok_and(|it| !it.file_type().is_socket()) {
                    return Err(unusable(path, "it is not a socket"));
                }
                let mut name = path.clone().into_os_string();
                name.push(format!("_{VSOCK_PORT}"));
                let listener = Listener::at(name.as_ref(), Type::STREAM, owner)?;
                let socket = listener.socket.try_clone().map_err(|why| unusable(path, why))?;
                thread::spawn(move || answer(&socket, &Arc::new((channel, tell))));
                return Ok(Self { listener: Some(listener), _is_open });
            }
            &Channel::VsockCid(cid) => {
                low_vsock().map_err(|why| {
                    Error::Missing(format!(
                        "cannot use AF_VSOCK, which takes root and the module vhost_vsock: {why}"
                    ))
                })?;
                thread::spawn(move || {
                    while is_open() {
                        match low_vsock().and_then(|it| {
                            it.connect(&SockAddr::vsock(cid, VSOCK_PORT))
                                .and_then(|()| Ok((patient_reader(&it, Duration::ZERO)?, it)))
                        }) {
                            Ok((reader, socket)) => {
                                put_through(&channel, greet(socket, reader), &tell)
                            }
                            Err(_) => thread::sleep(REDIAL_AFTER),
                        }
                    }
                });
            }
            Channel::Serial(path) => {
                let path = path.clone();
                let mut line = Ok(dial(&path, Type::STREAM).map_err(|why| match why.kind() {
                    ErrorKind::NotFound => unusable(
                        &path,
                        "it is missing; QEMU makes it with `-chardev socket,server=on,wait=off`",
                    ),
                    ErrorKind::ConnectionRefused => unusable(&path, "no VMM listens on it"),
                    ErrorKind::WouldBlock => {
                        unusable(&path, "it is taken: its VMM accepts no more connections")
                    }
                    _ => unusable(&path, why),
                })?);
                thread::spawn(move || {
                    loop {
                        match line {
                            Ok(socket) => put_through(&channel, knock(socket, &is_open), &tell),
                            Err(ErrorKind::WouldBlock) => {}
                            Err(_) => {
                                return tell(Ring::Gone(format!(
                                    "the VMM no longer listens on {channel}"
                                )));
                            }
                        }
                        if !is_open() {
                            return;
                        }
                        line = dial(&path, Type::STREAM).map_err(|why| why.kind());
                    }
                });
            }
        }
        Ok(Self { listener: None, _is_open })
    }

    pub fn has_lost_its_socket(&self) -> bool {
        self.listener.as_ref().is_some_and(Listener::has_lost_its_name)
    }
}

/// Any process in the guest can dial, so a silent one must not keep the sensor waiting.
fn answer(listener: &Socket, shared: &Arc<(Channel, impl Fn(Ring) + Send + Sync + 'static)>) {
    while let Some(socket) = next_caller(listener) {
        if Arc::strong_count(shared) <= GREETINGS_AT_ONCE {
            let shared = shared.clone();
            thread::spawn(move || {
                let (channel, tell) = &*shared;
                let reader = patient_reader(&socket, Duration::ZERO).map_err(wire::Error::Io);
                let greeted = reader.and_then(|reader| greet(socket, reader));
                greeted
                    .map_or_else(|error| trouble(channel, error), |call| Some(Ring::Call(call)))
                    .into_iter()
                    .for_each(tell);
            });
        }
    }
}
