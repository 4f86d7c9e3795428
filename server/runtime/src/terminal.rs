//! The caller's terminal, if there is one.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use porthole_abi::wire::{Terminal, WindowSize};
use rustix::fs::FileType;
use rustix::termios::{self, OptionalActions, Termios};

/// Standard input, output and error.
pub fn standard(index: usize) -> BorrowedFd<'static> {
    // SAFETY: the standard descriptors are open before `main`, and nothing here closes them.
    unsafe { BorrowedFd::borrow_raw(index as i32) }
}

/// Whether reading standard input would stop this process, as a job in the background.
pub fn input_is_anothers() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

pub fn describe() -> Option<Terminal> {
    let mut streams = [0, 1, 2].map(|index| standard(index).is_terminal());
    // The rest of a pipeline, a pager say, shares the terminal, and needs it as it is.
    let in_pipeline = rustix::fs::fstat(io::stdout())
        .is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo);
    streams[0] &= !in_pipeline && !input_is_anothers();
    streams.contains(&true).then_some(Terminal { streams, size: size()? })
}

/// Where the workload's terminal is shown.
pub fn screen() -> Option<BorrowedFd<'static>> {
    [1, 2, 0].map(standard).into_iter().find(IsTerminal::is_terminal)
}

pub fn size() -> Option<WindowSize> {
    let size = termios::tcgetwinsize(screen()?).ok()?;
    Some(WindowSize { rows: size.ws_row, columns: size.ws_col })
}

/// While this lives, every key goes to the workload's terminal, Ctrl-C too.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin().as_fd(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

static IS_FLOOR_TAKEN: AtomicBool = AtomicBool::new(false);

/// While this lives, the workload's input and output wait.
pub struct Floor;

impl Floor {
    pub fn take() -> Self {
        IS_FLOOR_TAKEN.store(true, SeqCst);
        Self
    }

    pub fn is_taken() -> bool {
        IS_FLOOR_TAKEN.load(SeqCst)
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        IS_FLOOR_TAKEN.store(false, SeqCst);
    }
}
