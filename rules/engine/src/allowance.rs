//! How long a rule may work. It is processor time, so a busy machine stops no rule.

use std::time::{Duration, Instant};

use datafusion::common::exec_err;
use datafusion::error::Result;
use nix::time::ClockId;

/// A rule starts with this much, and cannot save up more.
const MOST: Duration = Duration::from_secs(10);
/// It earns this for each row of the session, and a quarter of the time that passes without it.
const EARNED_PER_ROW: Duration = Duration::from_micros(50);

pub struct Allowance {
    left: Duration,
    idle_since: Instant,
}

/// On the clock of the thread that made it.
#[derive(Clone, Copy, Default)]
pub struct Deadline(Duration);

fn worked() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

impl Default for Allowance {
    fn default() -> Self {
        Self { left: MOST, idle_since: Instant::now() }
    }
}

impl Allowance {
    pub fn earn(&mut self, rows: usize) {
        self.left = MOST.min(self.left + EARNED_PER_ROW * rows as u32);
    }

    pub fn begin(&self) -> Deadline {
        Deadline(worked() + MOST.min(self.left + self.idle_since.elapsed() / 4))
    }

    pub fn end(&mut self, deadline: Deadline) -> Result<()> {
        *self = Self { left: deadline.0.saturating_sub(worked()), idle_since: Instant::now() };
        if self.left.is_zero() { deadline.check() } else { Ok(()) }
    }
}

impl Deadline {
    pub fn check(self) -> Result<()> {
        if worked() < self.0 { Ok(()) } else { exec_err!("it ran out of time") }
    }
}
