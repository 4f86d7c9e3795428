//! Everything that goes to the sensor. One thread writes, so that a sensor which stops reading
//! blocks nothing else.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use porthole_abi::wire::{Bytes, FrameWriter, ToSensor};
use porthole_schema::now_ns;

pub const CLOCK_EVERY: Duration = Duration::from_millis(250);

pub enum Letter {
    Message(ToSensor<'static>),
    Input(Vec<u8>),
    /// Where later letters go. With none, they are thrown away.
    Wire(Option<FrameWriter>),
}

#[derive(Clone)]
pub struct Outbox(Sender<Letter>);

impl Outbox {
    pub fn new() -> (Self, Receiver<Letter>) {
        let (sender, letters) = mpsc::channel();
        (Self(sender), letters)
    }

    /// A sensor that has gone is noticed by whoever reads from it.
    pub fn send(&self, message: ToSensor<'static>) {
        let _ = self.0.send(Letter::Message(message));
    }

    pub fn redirect(&self, wire: Option<FrameWriter>) {
        let _ = self.0.send(Letter::Wire(wire));
    }

    pub fn send_input(&self, bytes: Vec<u8>) {
        let _ = self.0.send(Letter::Input(bytes));
    }
}

/// Each wire gets the host's clock first, and then again at intervals: `longest`, while no letter comes.
pub fn deliver(letters: &Receiver<Letter>, mut wire: Option<FrameWriter>, longest: Duration) {
    let send = |wire: &Option<FrameWriter>, message: &ToSensor| {
        wire.iter().for_each(|it| drop(it.send(message)))
    };
    loop {
        send(&wire, &ToSensor::Clock(now_ns()));
        let sent = Instant::now();
        while sent.elapsed() < CLOCK_EVERY {
            match letters.recv_timeout(longest.saturating_sub(sent.elapsed())) {
                Ok(Letter::Message(message)) => send(&wire, &message),
                Ok(Letter::Input(bytes)) => send(&wire, &ToSensor::Input(Bytes(&bytes))),
                Ok(Letter::Wire(next)) => {
                    wire = next;
                    break;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
