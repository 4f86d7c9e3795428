//! One connection's bytes, as HTTP messages with their bodies decoded.

mod body;
mod head;
mod one;
mod two;
mod websocket;

pub use body::Unpacker;
pub use head::Head;

use crate::{Fault, Side};

const HEAD_LIMIT: usize = 256 << 10;
const EXCHANGES_LIMIT: usize = 1024;

/// The numbers are of exchanges.
#[derive(Debug, PartialEq)]
pub enum Event {
    /// Bytes that are not HTTP.
    Raw(Side, Vec<u8>),
    /// Bytes of a message whose start was lost.
    Stray(Side, Vec<u8>),
    Head(u64, Side, Head),
    Body(u64, Side, Vec<u8>),
    /// A whole WebSocket message.
    Message(u64, Side, Vec<u8>),
    /// With whether the message was whole.
    End(u64, Side, bool),
    Fault(Fault),
}

#[derive(Default)]
enum State {
    #[default]
    Unknown,
    Raw,
    /// Until the next request.
    Lost,
    One(Box<one::Reader>),
    Two(Box<two::Reader>),
    WebSocket(u64, Box<[websocket::Reader; 2]>),
}

/// What a reader does with the bytes that wait.
enum Step {
    Wait,
    Switch(State),
}

#[derive(Default)]
pub struct Connection {
    state: State,
    /// By [`Side`].
    waiting: [Vec<u8>; 2],
    last_exchange: u64,
}

impl Connection {
    pub fn read(&mut self, side: Side, bytes: &[u8], events: &mut Vec<Event>) {
        self.waiting[side as usize].extend(bytes);
        while self.step(Side::Client, events) || self.step(Side::Server, events) {}
    }

    /// Some bytes are missing here.
    pub fn lose(&mut self, events: &mut Vec<Event>) {
        let is_raw = matches!(self.state, State::Raw | State::Unknown);
        self.close(events);
        self.state = if is_raw { State::Raw } else { State::Lost };
    }

    pub fn close(&mut self, events: &mut Vec<Event>) {
        let is_text = matches!(self.state, State::Unknown | State::One(_));
        self.leave(State::Raw, events);
        for (side, bytes) in
            [Side::Client, Side::Server].into_iter().zip(std::mem::take(&mut self.waiting))
        {
            if !bytes.is_empty() {
                events.push(if is_text {
                    Event::Raw(side, bytes)
                } else {
                    Event::Stray(side, bytes)
                });
            }
        }
    }

    pub fn bytes_held(&self) -> usize {
        let of_state = match &self.state {
            State::One(reader) => reader.bytes_held(),
            State::Two(reader) => reader.bytes_held(),
            State::WebSocket(_, readers) => readers.iter().map(websocket::Reader::bytes_held).sum(),
            _ => 0,
        };
        of_state + self.waiting.iter().map(Vec::capacity).sum::<usize>()
    }

    fn leave(&mut self, next: State, events: &mut Vec<Event>) {
        match std::mem::replace(&mut self.state, next) {
            State::One(reader) => reader.close(events),
            State::Two(reader) => reader.close(events),
            _ => {}
        }
    }

    /// Says whether the state has changed.
    fn step(&mut self, side: Side, events: &mut Vec<Event>) -> bool {
        let waiting = &mut self.waiting[side as usize];
        if waiting.is_empty() {
            return false;
        }
        let mut rest = &waiting[..];
        let step = match &mut self.state {
            State::Unknown => Ok(guess(side, rest).map_or(Step::Wait, Step::Switch)),
            State::Lost
                if side == Side::Client && matches!(guess(side, rest), Some(State::One(_))) =>
            {
                Ok(Step::Switch(State::Unknown))
            }
            State::Lost => pass(Event::Stray, side, &mut rest, events),
            State::Raw => pass(Event::Raw, side, &mut rest, events),
            State::One(reader) => reader.read(side, &mut rest, &mut self.last_exchange, events),
            State::Two(reader) => reader.read(side, &mut rest, events).map(|()| Step::Wait),
            State::WebSocket(exchange, readers) => {
                let take = |message| events.push(Event::Message(*exchange, side, message));
                readers[side as usize].read(&mut rest, take).map(|()| Step::Wait)
            }
        };
        let used = waiting.len() - rest.len();
        waiting.drain(..used);
        waiting.shrink_to(2 * waiting.len());
        let next = match step {
            Ok(Step::Wait) => return false,
            Ok(Step::Switch(next)) => next,
            Err(fault) => {
                events.push(Event::Fault(fault));
                // What follows in the others is compressed or masked, and cannot be looked through.
                if matches!(self.state, State::One(_)) { State::Raw } else { State::Lost }
            }
        };
        self.leave(next, events);
        true
    }
}

fn pass(
    event: fn(Side, Vec<u8>) -> Event,
    side: Side,
    rest: &mut &[u8],
    events: &mut Vec<Event>,
) -> Result<Step, Fault> {
    events.push(event(side, std::mem::take(rest).to_vec()));
    Ok(Step::Wait)
}

/// `None` until the first bytes tell.
fn guess(side: Side, bytes: &[u8]) -> Option<State> {
    const SETTINGS: [u8; 6] = [4, 0, 0, 0, 0, 0];
    if side == Side::Server {
        // Only under HTTP/2 does the server speak first.
        let is_settings = bytes[0] == 0 && bytes.iter().skip(3).zip(&SETTINGS).all(|(a, b)| a == b);
        return (!is_settings || bytes.len() > 1024).then_some(State::Raw);
    }
    if two::PREFACE.starts_with(&bytes[..bytes.len().min(two::PREFACE.len())]) {
        return (bytes.len() >= two::PREFACE.len()).then(|| State::Two(Box::default()));
    }
    let mut request = httparse::Request::new(&mut []);
    let outcome = request.parse(bytes);
    let method = bytes.split(|&byte| byte == b' ').next().unwrap_or_default();
    match request.version {
        Some(_) => Some(State::One(Box::default())),
        None if outcome.is_ok()
            && method.len() <= 16
            && method.iter().all(u8::is_ascii_uppercase)
            && bytes.len() < HEAD_LIMIT =>
        {
            None
        }
        None => Some(State::Raw),
    }
}
