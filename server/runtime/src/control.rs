//! How another command reaches a running session: by a socket in the store, which is as private as the record.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::time::Duration;

use porthole_schema::SessionId;
use porthole_store::{Keeper, Store};
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use crate::Error;
use crate::helm::Signal;

const ORDER_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    Freeze,
    Thaw,
    Kill,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub response: Response,
    /// `None` for the policy.
    pub actor: Option<String>,
    pub reason: Option<String>,
}

/// A person's, about a tool call.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub question: Option<u64>,
    pub is_allowed: bool,
    pub actor: String,
    pub reason: Option<String>,
}

/// Whoever gave an order, and waits to hear whether it changed anything.
pub struct Caller(UnixStream);

/// The socket goes when this is dropped.
pub struct Door(PathBuf, UnixListener);

impl Response {
    pub fn name(self) -> &'static str {
        ["freeze", "thaw", "kill"][self as usize]
    }

    pub fn participle(self) -> &'static str {
        ["frozen", "thawed", "killed"][self as usize]
    }

    /// Says whether it changed anything. A kill returns once the session has ended.
    pub fn give(
        self,
        keeper: &Keeper,
        session: &SessionId,
        reason: Option<&str>,
    ) -> Result<bool, Error> {
        let order = Order {
            response: self,
            actor: Some(keeper.actor.clone()),
            reason: reason.map(str::to_owned),
        };
        let answer = call(keeper.store, session, &order)?;
        let has_changed = answer.parse().map_err(|_| Error::Request(answer))?;
        if has_changed {
            keeper.log(self.name(), session.as_str(), None, reason)?;
        }
        Ok(has_changed)
    }
}

/// Gives the question's id, and its tool.
pub fn answer_question(
    keeper: &Keeper,
    session: &SessionId,
    question: Option<u64>,
    is_allowed: bool,
    reason: Option<&str>,
) -> Result<(u64, String), Error> {
    let reply = Reply {
        question,
        is_allowed,
        actor: keeper.actor.clone(),
        reason: reason.map(str::to_owned),
    };
    let answered: Result<(u64, String), String> =
        serde_json::from_str(&call(keeper.store, session, &reply)?).map_err(io::Error::other)?;
    let (id, tool) = answered.map_err(Error::Request)?;
    let action = if is_allowed { "approve" } else { "refuse" };
    keeper.log(action, session.as_str(), Some(&format!("question {id}")), reason)?;
    Ok((id, tool))
}

fn call(store: &Store, session: &SessionId, words: &impl Serialize) -> Result<String, Error> {
    let words = serde_json::to_string(words).map_err(io::Error::other)?;
    let mut answer = deliver(store, session, &words)?;
    if answer.is_empty() && store.remote().is_some() {
        answer = store.relay(session, &words)?.unwrap_or_default();
    }
    Some(answer)
        .filter(|it| !it.is_empty())
        .ok_or_else(|| Error::Request(format!("session {session} is not running")))
}

/// The answer is empty if the session is not running on this host.
pub(crate) fn deliver(store: &Store, session: &SessionId, words: &str) -> io::Result<String> {
    let is_an_id = session.as_str().bytes().all(|it| it.is_ascii_alphanumeric());
    let Some(Ok(mut stream)) =
        is_an_id.then(|| at(store, session, |path| UnixStream::connect(path)))
    else {
        return Ok(String::new());
    };
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut answer = String::new();
    match writeln!(stream, "{words}").and_then(|()| stream.read_to_string(&mut answer)) {
        Err(error) if answer.is_empty() && error.kind() == io::ErrorKind::WouldBlock => {
            Err(io::Error::other(format!(
                "session {session} does not answer; its recorder may be stopped"
            )))
        }
        _ => Ok(answer),
    }
}

impl Caller {
    /// Whether it did, or why it cannot.
    pub fn tell(&mut self, answer: impl std::fmt::Display) {
        let _ = write!(self.0, "{answer}");
    }
}

/// A socket's name must be short, however long the store's is.
fn at<T>(
    store: &Store,
    session: &SessionId,
    use_it: impl FnOnce(&str) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(store.control_socket(session).with_file_name(""))?;
    use_it(&format!("/proc/self/fd/{}/{session}", folder.as_raw_fd()))
}

impl Door {
    pub fn open(store: &Store, session: &SessionId, helm: Sender<Signal>) -> io::Result<Self> {
        let path = store.control_socket(session);
        porthole_store::make_parent(&path)?;
        // Those of runs that were killed. One that is new may not be listening yet.
        static IS_SWEPT: AtomicBool = AtomicBool::new(false);
        let is_first = !IS_SWEPT.swap(true, SeqCst);
        for entry in path.with_file_name("").read_dir()?.take_while(|_| is_first).flatten() {
            let is_old = entry
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it.elapsed().is_ok_and(|age| age > PATIENCE));
            let other = SessionId::from(&*entry.file_name().to_string_lossy());
            if is_old
                && at(store, &other, |path| UnixStream::connect(path))
                    .is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
            {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        let listener = at(store, session, |path| UnixListener::bind(path))?;
        let door = Self(path, listener.try_clone()?);
        std::thread::spawn(move || {
            while let Some(stream) = porthole_guest::next_caller(&SockRef::from(&listener)) {
                let stream = UnixStream::from(OwnedFd::from(stream));
                let mut line = String::new();
                let _ = stream.set_read_timeout(Some(Duration::from_secs(2)));
                let _ = BufReader::new((&stream).take(ORDER_BYTES)).read_line(&mut line);
                if let Ok(order) = serde_json::from_str(&line) {
                    let _ = helm.send(Signal::Order(order, Some(Caller(stream))));
                } else if let Ok(reply) = serde_json::from_str(&line) {
                    let _ = helm.send(Signal::Reply(reply, Caller(stream)));
                }
            }
        });
        Ok(door)
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
        let _ = SockRef::from(&self.1).shutdown(Shutdown::Both);
    }
}
