//! The ways in which a service and its host find each other.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, VsockAddr};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use porthole_abi::wire::{BREAK, FrameReader, FrameWriter, KNOCK, Nonce, PREAMBLE, VSOCK_PORT};

use crate::init::named_port;

const HOST_CID: u32 = 2;
/// A host speaks every second.
const SILENCE_LIMIT_MS: u16 = 30_000;
const STEP_MS: u16 = 100;
/// After this long without a host, it is looked for once a second.
const EAGERNESS: Duration = Duration::from_secs(20);

pub struct Ways {
    given_port: Option<PathBuf>,
    port: Option<FrameReader<End>>,
    listener: Option<OwnedFd>,
}

/// A connection, or a serial line on which a host has knocked.
pub struct Line {
    pub reader: FrameReader<End>,
    knock: Option<Nonce>,
    is_abandoned: Arc<AtomicBool>,
}

/// A descriptor whose waits end when the host is silent, or has been given up.
#[derive(Clone)]
pub struct End {
    file: Arc<File>,
    patience_ms: u16,
    is_abandoned: Arc<AtomicBool>,
}

impl End {
    fn new(fd: impl Into<OwnedFd>) -> Self {
        Self {
            file: Arc::new(fd.into().into()),
            patience_ms: SILENCE_LIMIT_MS,
            is_abandoned: Arc::default(),
        }
    }

    /// A serial port whose host has gone is hung up, and may yet take no more.
    fn wait(&self, flag: PollFlags, patience_ms: u16) -> io::Result<bool> {
        let mut polled = [PollFd::new(self.file.as_fd(), flag)];
        match poll(&mut polled, patience_ms) {
            Ok(1) if !polled[0].revents().is_some_and(|it| it.contains(flag)) => {
                Err(ErrorKind::BrokenPipe.into())
            }
            Ok(count) => Ok(count == 1),
            Err(error) => Err(error.into()),
        }
    }
}

impl Read for End {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.wait(PollFlags::POLLIN, self.patience_ms)? {
            true => (&*self.file).read(buffer),
            false => Err(ErrorKind::TimedOut.into()),
        }
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A larger write never arrives through some back ends.
        let bytes = &bytes[..bytes.len().min(16 << 10)];
        while !self.is_abandoned.load(SeqCst) {
            match (&*self.file).write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    _ = self.wait(PollFlags::POLLOUT, STEP_MS)?
                }
                written => return written,
            }
        }
        Err(ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Line {
    fn on(mut reader: FrameReader<End>, knock: Option<Nonce>) -> Self {
        let end = reader.stream().get_mut();
        (end.patience_ms, end.is_abandoned) = (SILENCE_LIMIT_MS, Arc::default());
        let is_abandoned = end.is_abandoned.clone();
        Self { reader, knock, is_abandoned }
    }

    pub fn begin(&mut self) -> io::Result<FrameWriter> {
        let mut end = self.reader.stream().get_ref().clone();
        let echo = self.knock.map(|nonce| [KNOCK, nonce].concat()).unwrap_or_default();
        end.write_all(&[&echo[..], &PREAMBLE].concat())?;
        Ok(FrameWriter::new(end))
    }

    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
    }
}

fn open_port(path: &Path) -> io::Result<FrameReader<End>> {
    let port = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    if let Ok(mut settings) = tcgetattr(&port) {
        cfmakeraw(&mut settings);
        tcsetattr(&port, SetArg::TCSANOW, &settings)?;
    }
    // A host that was talking to an earlier sensor must knock again.
    let _ = (&port).write(&BREAK);
    Ok(FrameReader::new(End::new(port)))
}

/// Without the module, each try would have the kernel start a helper to look for it. Before the
/// device has its address, the host's leads back to this guest.
fn has_vsock() -> bool {
    nix::ioctl_read_bad!(own_cid, 0x7b9, u32);
    let mut cid = 0;
    // SAFETY: the request writes one `u32`.
    let ask = |device: File| unsafe { own_cid(device.as_raw_fd(), &mut cid) }.is_ok();
    Path::new("/sys/class/misc/vsock").exists()
        && File::open("/dev/vsock").is_ok_and(ask)
        && (HOST_CID + 1..u32::MAX).contains(&cid)
}

fn vsock() -> Option<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    has_vsock().then(|| socket::socket(AddressFamily::Vsock, SockType::Stream, flags, None).ok())?
}

fn listen() -> Option<OwnedFd> {
    let listener = vsock()?;
    socket::bind(listener.as_raw_fd(), &VsockAddr::new(libc::VMADDR_CID_ANY, VSOCK_PORT)).ok()?;
    socket::listen(&listener, Backlog::new(4).ok()?).ok().map(|()| listener)
}

/// Only root on the host can dial from a low port.
fn accept(listener: &OwnedFd) -> Option<End> {
    let fd =
        socket::accept4(listener.as_raw_fd(), SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK)
            .ok()?;
    // SAFETY: the descriptor is new.
    let end = End::new(unsafe { OwnedFd::from_raw_fd(fd) });
    let peer: VsockAddr = socket::getpeername(fd).ok()?;
    (peer.cid() == HOST_CID && peer.port() < 1024).then_some(end)
}

fn dial() -> Option<End> {
    let end = End::new(vsock()?);
    let _ = socket::connect(end.file.as_raw_fd(), &VsockAddr::new(HOST_CID, VSOCK_PORT));
    end.wait(PollFlags::POLLOUT, 2000).ok()?;
    socket::getpeername::<VsockAddr>(end.file.as_raw_fd()).ok().map(|_| end)
}

impl Ways {
    pub fn new(given_port: Option<PathBuf>) -> Result<Self> {
        let open = |path: &PathBuf| {
            open_port(path).with_context(|| format!("cannot open {}", path.display()))
        };
        Ok(Self { port: given_port.as_ref().map(open).transpose()?, given_port, listener: None })
    }

    pub fn describe(&self) -> Option<String> {
        let port = named_port().map(|path| format!("the serial port {}", path.display()));
        let ways = Vec::from_iter(has_vsock().then(|| "vsock".to_owned()).into_iter().chain(port));
        (!ways.is_empty()).then(|| ways.join(", and "))
    }

    /// Devices and their modules can come at any time.
    pub fn await_host(&mut self) -> Line {
        let since = Instant::now();
        loop {
            self.port = self
                .port
                .take()
                .or_else(|| open_port(&self.given_port.clone().or_else(named_port)?).ok());
            self.listener = self.listener.take().or_else(listen);
            if let Some(nonce) = self.port.as_mut().and_then(hear_knock) {
                return Line::on(self.port.take().expect("it was just read"), Some(nonce));
            }
            if let Some(end) = self.listener.as_ref().and_then(accept).or_else(dial) {
                return Line::on(FrameReader::new(end), None);
            }
            let rest_ms = if since.elapsed() < EAGERNESS { STEP_MS } else { 1000 };
            let mut listener = Vec::from_iter(
                self.listener.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)),
            );
            let _ = poll(&mut listener, rest_ms);
        }
    }

    pub fn take_back(&mut self, mut line: Line) {
        if line.knock.is_some() {
            // If the host is still there, it must knock again. It may have done so already.
            if line.reader.stream().buffer().is_empty() {
                let _ = (&*line.reader.stream().get_ref().file).write(&BREAK);
            }
            self.port = Some(line.reader);
        } else {
            drop(line);
            // A host that refuses must not be dialled without a rest.
            std::thread::sleep(Duration::from_millis(STEP_MS.into()));
        }
    }
}

fn hear_knock(port: &mut FrameReader<End>) -> Option<Nonce> {
    port.stream().get_mut().patience_ms = 0;
    std::io::BufRead::fill_buf(port.stream()).ok()?;
    port.stream().get_mut().patience_ms = STEP_MS;
    let mut nonce = Nonce::default();
    port.skip_past(&KNOCK).ok()?;
    port.stream().read_exact(&mut nonce).ok().map(|()| nonce)
}
