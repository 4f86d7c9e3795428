//! One of the workload's output streams, on its way to ours.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use porthole_abi::wire::{STREAM_WINDOW, Stream, ToSensor};

use crate::outbox::Outbox;
use crate::terminal::Floor;

pub struct Output {
    pieces: Sender<Vec<u8>>,
    waiting: Arc<AtomicUsize>,
    thread: JoinHandle<nix::Result<()>>,
}

impl Output {
    pub fn start(stream: Stream, sink: BorrowedFd<'static>, outbox: Outbox) -> Self {
        let (pieces, received) = mpsc::channel::<Vec<u8>>();
        let waiting = Arc::new(AtomicUsize::new(0));
        let left = waiting.clone();
        let thread = std::thread::spawn(move || {
            for piece in received {
                while Floor::is_taken() {
                    std::thread::sleep(Duration::from_millis(20));
                }
                write_all(sink, &piece)
                    .inspect_err(|_| outbox.send(ToSensor::OutputClosed(stream)))?;
                left.fetch_sub(piece.len(), Ordering::SeqCst);
                outbox.send(ToSensor::OutputConsumed(stream, piece.len() as u32));
            }
            Ok(())
        });
        Self { pieces, waiting, thread }
    }

    /// Never waits. False if the sensor has sent more than its window.
    pub fn queue(&self, bytes: &[u8]) -> bool {
        // Counted first, or the writing thread could take them off before they are on.
        let waiting = self.waiting.fetch_add(bytes.len(), Ordering::SeqCst) + bytes.len();
        if !bytes.is_empty() {
            let _ = self.pieces.send(bytes.to_vec());
        }
        waiting <= 2 * STREAM_WINDOW
    }

    /// Waits until everything is written. A reader that has gone is no error.
    pub fn finish(self) -> nix::Result<()> {
        drop(self.pieces);
        match self.thread.join().expect("writing does not panic") {
            Err(nix::Error::EPIPE | nix::Error::EIO) => Ok(()),
            other => other,
        }
    }
}

fn write_all(sink: BorrowedFd, mut bytes: &[u8]) -> nix::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(sink, bytes) {
            Ok(written) => bytes = &bytes[written..],
            // Whoever shares this descriptor may have made it non-blocking.
            Err(nix::Error::EAGAIN | nix::Error::EINTR) => {
                let _ = poll(&mut [PollFd::new(sink, PollFlags::POLLOUT)], None::<u8>);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
