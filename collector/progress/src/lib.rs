//! How far long work has come, on a terminal's last line. Nothing is drawn unless the program calls [`show`].

use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// Quick work draws nothing.
const QUIET_START: Duration = Duration::from_millis(300);
const FRAME: Duration = Duration::from_millis(100);

static SHOWN_SINCE: OnceLock<Instant> = OnceLock::new();
/// The stage that is under way, and whether it has been drawn.
static CURRENT: Mutex<Option<(ProgressBar, bool)>> = Mutex::new(None);
static DONE: AtomicU64 = AtomicU64::new(0);

pub enum Total {
    Bytes(u64),
    Count(u64),
    Unknown,
}

/// Its line is cleared when it is dropped. One that begins within another is not shown, and must not [`advance`].
#[must_use]
pub struct Stage {
    is_shown: bool,
}

/// A reader whose bytes [`advance`] the stage.
pub struct Counted<R>(pub R);

fn current() -> MutexGuard<'static, Option<(ProgressBar, bool)>> {
    CURRENT.lock().expect("no holder panics")
}

/// Call it if standard error is a terminal.
pub fn show() {
    SHOWN_SINCE.get_or_init(Instant::now);
}

/// `words` must be safe to print.
pub fn stage(words: &str, total: Total) -> Stage {
    let mut current = current();
    let Some(&start) = SHOWN_SINCE.get().filter(|_| current.is_none()) else {
        return Stage { is_shown: false };
    };
    let (length, template) = match total {
        Total::Bytes(length) => (length, "{msg} {wide_bar} {bytes} of {total_bytes}, {elapsed}"),
        Total::Count(length) => (length, "{msg} {wide_bar} {human_pos} of {human_len}, {elapsed}"),
        Total::Unknown => (0, "{msg} {spinner} {elapsed}"),
    };
    let style = ProgressStyle::with_template(template).expect("each is well formed");
    let bar = ProgressBar::new(length).with_style(style).with_message(format!("porthole: {words}"));
    DONE.store(0, Relaxed);
    *current = Some((bar.clone(), false));
    std::thread::spawn(move || {
        std::thread::sleep(QUIET_START.saturating_sub(start.elapsed()));
        while draw(&bar) {
            std::thread::sleep(FRAME);
        }
    });
    Stage { is_shown: true }
}

/// Says whether its stage goes on.
fn draw(own: &ProgressBar) -> bool {
    let mut current = current();
    let Some((bar, is_drawn)) = current.as_mut().filter(|_| !own.is_finished()) else {
        return false;
    };
    bar.update(|state| state.set_pos(DONE.load(Relaxed).min(state.len().unwrap_or(0))));
    *is_drawn = true;
    true
}

pub fn advance(amount: u64) {
    DONE.fetch_add(amount, Relaxed);
}

pub fn reach(amount: u64) {
    DONE.store(amount, Relaxed);
}

/// Takes the line away while something else is printed.
pub fn aside<T>(print: impl FnOnce() -> T) -> T {
    match &*current() {
        Some((bar, true)) => bar.suspend(print),
        _ => print(),
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        current().take_if(|_| self.is_shown).into_iter().for_each(|it| it.0.finish_and_clear());
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| advance(*length as u64))
    }
}
