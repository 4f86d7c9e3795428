//! Syslog over TCP or TLS. Nothing is acknowledged, so after a break it writes its last lines again.

mod cef;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};
use serde::Deserialize;
use ureq::http::Uri;

use crate::event::Event;
use crate::target::{Target, duration, url};
use crate::trust::Trust;
use crate::{Failure, Parcel, Sink, event};

/// Lines that were written so shortly before the last one are written again.
const RESENT_TIME: Duration = Duration::from_secs(30);
/// More than the buffers of both ends of a connection hold.
const RESENT_BYTES: usize = 16 << 20;
/// A receiver that will not have a client's certificate says so only after the first write.
const OBJECTION_TIME: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Framing {
    OctetCounting,
    Newline,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    url: Uri,
    trust: Trust,
    timeout: Duration,
    framing: Framing,
}

trait Wire: Read + Write {}
impl<T: Read + Write> Wire for T {}

pub struct Syslog<'a> {
    settings: &'a Settings,
    console: &'a dyn Fn() -> String,
    /// With the socket beneath it.
    connection: Option<(Box<dyn Wire>, TcpStream)>,
    recent: VecDeque<(Instant, String)>,
}

impl Settings {
    pub fn of(target: &Target, folder: &Path) -> Result<Self, String> {
        Ok(Self {
            url: url(target.url.as_deref().unwrap_or_default(), ["tls", "tcp"])?,
            trust: target.trust(folder)?,
            timeout: duration("timeout", target.timeout.as_deref(), 30)?,
            framing: target.framing.unwrap_or(Framing::OctetCounting),
        })
    }

    fn connect(&self) -> io::Result<(Box<dyn Wire>, TcpStream)> {
        let (host, is_tls) = (
            self.url.host().unwrap_or_default().trim_matches(['[', ']']),
            self.url.scheme_str() == Some("tls"),
        );
        let addresses = (host, self.url.port_u16().unwrap_or(if is_tls { 6514 } else { 514 }))
            .to_socket_addrs()?;
        let mut tries = addresses.map(|it| TcpStream::connect_timeout(&it, self.timeout));
        let first = tries.next().ok_or(ErrorKind::NotFound)?;
        let socket = first.or_else(|why| tries.find_map(Result::ok).ok_or(why))?;
        socket
            .set_write_timeout(Some(self.timeout))
            .and(socket.set_read_timeout(Some(self.timeout)))?;
        let mut beneath = socket.try_clone()?;
        if !is_tls {
            return Ok((Box::new(socket), beneath));
        }
        let name = host.to_owned().try_into().map_err(io::Error::other)?;
        let mut tls =
            ClientConnection::new(self.trust.for_rustls().map_err(io::Error::other)?, name)
                .map_err(io::Error::other)?;
        tls.complete_io(&mut beneath)?;
        Ok((Box::new(StreamOwned::new(tls, socket)), beneath))
    }
}

impl<'a> Syslog<'a> {
    pub fn new(settings: &'a Settings, console: &'a dyn Fn() -> String) -> Self {
        Self { settings, console, connection: None, recent: VecDeque::new() }
    }

    /// A receiver says nothing, so anything but silence is a break.
    fn listen(&mut self, time: Duration) -> io::Result<()> {
        let Some((wire, socket)) = &mut self.connection else { return Ok(()) };
        socket.set_read_timeout(Some(time))?;
        match wire.read(&mut [0; 256]) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
                ) =>
            {
                Ok(())
            }
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
            Ok(1..) => Err(io::Error::other(
                "it answered, which no syslog receiver does; does it expect TLS, or HTTP?",
            )),
            _ => Err(io::Error::other("it closed the connection")),
        }
    }

    fn write(&mut self, lines: &str) -> io::Result<()> {
        let (wire, _) = match self.connection.take() {
            Some(connection) => self.connection.insert(connection),
            None => {
                let connection = self.connection.insert(self.settings.connect()?);
                self.recent.iter().try_for_each(|it| connection.0.write_all(it.1.as_bytes()))?;
                connection
            }
        };
        wire.write_all(lines.as_bytes()).and_then(|()| wire.flush())
    }

    fn broken(&mut self, why: io::Error) -> Failure {
        self.connection = None;
        let why = if why.kind() == ErrorKind::WouldBlock {
            "it takes nothing more".into()
        } else {
            why.to_string()
        };
        Failure::later(format!(
            "{}: {why}",
            self.settings.url.authority().map_or("", |it| it.as_str())
        ))
    }
}

impl Sink for Syslog<'_> {
    type Item = String;
    const RESENDS: bool = true;

    fn limits(&self) -> (usize, usize) {
        (usize::MAX, 64 << 10)
    }

    fn take(&mut self, event: &Event, items: &mut Vec<Parcel<String>>) {
        let line = cef::line(&event::parsed(event), &(self.console)());
        let item = if self.settings.framing == Framing::Newline {
            line + "\n"
        } else {
            format!("{} {line}", line.len())
        };
        items.push(Parcel { id: event.event_id.clone(), bytes: item.len(), item });
    }

    fn send(&mut self, items: &[Parcel<String>]) -> Result<Option<(u64, String)>, Failure> {
        let lines = String::from_iter(items.iter().map(|it| it.item.as_str()));
        self.write(&lines).map_err(|why| self.broken(why))?;
        self.recent.push_back((Instant::now(), lines));
        let mut bytes: usize = self.recent.iter().map(|it| it.1.len()).sum();
        while let Some((_, old)) = self.recent.pop_front_if(|it| {
            bytes > RESENT_BYTES || it.0.elapsed() > RESENT_TIME + self.settings.timeout
        }) {
            bytes -= old.len();
        }
        Ok(None)
    }

    fn confirm(&mut self, _: &dyn Fn() -> bool) -> Result<(), Failure> {
        self.write("").and_then(|()| self.listen(OBJECTION_TIME)).map_err(|why| self.broken(why))
    }

    /// Some receivers hang up on a silent client, and each time would get the same lines. So old ones are written again only once.
    fn rest(&mut self) -> Result<(), Failure> {
        if self.listen(Duration::from_millis(1)).is_err() {
            self.connection = None;
        }
        if self.connection.is_none() && !self.recent.is_empty() {
            self.confirm(&|| false)?;
            self.recent.retain(|it| it.0.elapsed() < RESENT_TIME);
        }
        Ok(())
    }

    fn remark(&self) -> Option<&'static str> {
        Some(
            "the test is written; syslog has no acknowledgements, so look for `push_test` at the receiver",
        )
    }
}
