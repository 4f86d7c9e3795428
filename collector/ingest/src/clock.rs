//! Maps a sensor's monotonic clock to the host's.
//!
//! Each batch bounds the offset between them from both sides: the host's last reading was taken
//! before the sensor received it, and the batch was sent before the host received it. The offset
//! moves only when a bound forces it to, so a slow wire or a stalled host shifts nothing.

use std::collections::VecDeque;

use porthole_abi::wire::ClockPair;

/// Enough for the events that wait in a ring through several pauses of the guest.
const STEPS_KEPT: usize = 256;

pub struct Clock {
    /// From which time on the sensor's clock each offset holds, oldest first.
    steps: VecDeque<(u64, i64)>,
    earliest: i64,
    latest: i64,
}

impl Clock {
    pub fn new(earliest: i64) -> Self {
        Self { steps: VecDeque::new(), earliest, latest: earliest }
    }

    pub fn forget(&mut self) {
        self.steps.clear();
    }

    pub fn observe(&mut self, pair: ClockPair, sent_at: u64, received_at: i64) {
        self.latest = received_at.max(self.earliest);
        let at_most = received_at.saturating_sub_unsigned(sent_at);
        let at_least = pair.host.saturating_sub_unsigned(pair.sensor).min(at_most);
        match self.steps.back_mut() {
            Some((_, offset)) if *offset >= at_least => *offset = at_most.min(*offset),
            // The guest's clock stood still for a while, and earlier events keep their offset.
            _ => self.steps.push_back((pair.sensor, at_least)),
        }
        if self.steps.len() > STEPS_KEPT {
            self.steps.pop_front();
        }
    }

    /// Always between the earliest time and the arrival of the batch.
    pub fn on_host(&self, sensor: u64) -> i64 {
        let step = self.steps.iter().rev().find(|(from, _)| *from <= sensor).or(self.steps.front());
        let offset = step.map_or(0, |(_, offset)| *offset);
        offset.saturating_add_unsigned(sensor).clamp(self.earliest, self.latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running() -> Clock {
        let mut clock = Clock::new(1000);
        clock.observe(ClockPair { host: 1010, sensor: 10 }, 20, 1021);
        clock
    }

    #[test]
    fn a_batch_that_waited_keeps_its_times() {
        let mut clock = running();
        clock.observe(ClockPair { host: 1010, sensor: 10 }, 40, 9000);
        assert_eq!(clock.on_host(30), 1030);
    }

    #[test]
    fn events_fall_on_their_own_side_of_a_pause() {
        let mut clock = running();
        clock.observe(ClockPair { host: 5040, sensor: 40 }, 60, 5061);
        assert_eq!((clock.on_host(30), clock.on_host(50)), (1030, 5050));
    }

    #[test]
    fn no_time_is_before_the_session_or_in_the_future() {
        let mut clock = running();
        clock.observe(ClockPair { host: i64::MIN, sensor: u64::MAX }, u64::MAX, 2000);
        for sensor in [0, 30, u64::MAX] {
            assert!((1000..=2000).contains(&clock.on_host(sensor)));
        }
    }
}
