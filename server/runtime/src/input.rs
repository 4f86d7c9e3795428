//! Standard input, on its way to the workload.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use porthole_abi::wire::{STREAM_WINDOW, Terminal, ToSensor};

use crate::outbox::Outbox;
use crate::terminal;

const PIECE: usize = 64 << 10;
/// The sensor answers each piece, so counting pieces keeps within the window.
const PIECES_IN_FLIGHT: usize = STREAM_WINDOW / PIECE;

/// Input that is known beforehand.
#[derive(Clone)]
pub struct Feed {
    pub terminal: Option<Terminal>,
    /// Each is sent no sooner than this after the start.
    pub pieces: Vec<(Duration, Vec<u8>)>,
}

impl Feed {
    fn into_pieces(self) -> impl Iterator<Item = Vec<u8>> {
        let start = Instant::now();
        self.pieces.into_iter().flat_map(move |(after, bytes)| {
            std::thread::sleep(after.saturating_sub(start.elapsed()));
            Vec::from_iter(bytes.chunks(PIECE).map(<[u8]>::to_vec))
        })
    }
}

pub struct Input {
    permits: SyncSender<()>,
    /// A copy of each piece, with the time at which it was sent.
    pub sent: Receiver<(i64, Vec<u8>)>,
}

impl Input {
    pub fn start(outbox: Outbox, feed: Option<Feed>) -> Self {
        let (permit, permits) = mpsc::sync_channel(PIECES_IN_FLIGHT);
        let (copies, sent) = mpsc::channel();
        let input = Self { permits: permit, sent };
        (0..PIECES_IN_FLIGHT).for_each(|_| input.piece_consumed());
        std::thread::spawn(move || {
            let mut fed = feed.map(Feed::into_pieces);
            for () in permits {
                match fed.as_mut().map_or_else(read_piece, Iterator::next) {
                    Some(piece) => {
                        let _ = copies.send((porthole_schema::now_ns(), piece.clone()));
                        outbox.send_input(piece);
                    }
                    None => return outbox.send(ToSensor::InputEnded),
                }
            }
        });
        input
    }

    pub fn piece_consumed(&self) {
        let _ = self.permits.try_send(());
    }
}

fn read_piece() -> Option<Vec<u8>> {
    let (input, mut piece) = (terminal::standard(0), vec![0; PIECE]);
    loop {
        let _ = poll(&mut [PollFd::new(input, PollFlags::POLLIN)], None::<u8>);
        if terminal::input_is_anothers() || terminal::Floor::is_taken() {
            std::thread::sleep(Duration::from_millis(100));
            continue;
        }
        match nix::unistd::read(input, &mut piece) {
            Err(nix::Error::EINTR | nix::Error::EAGAIN) => {}
            Ok(0) | Err(_) => return None,
            Ok(length) => return Some(piece[..length].to_vec()),
        }
    }
}
