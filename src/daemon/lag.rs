//! The age of the oldest change that is not yet applied.

use std::cell::Cell;

use crate::mysql::HEARTBEAT;

#[derive(Default)]
pub struct Lag {
    /// All that was committed before this time is applied. It never goes back, though the log is read again.
    applied_until: Cell<Option<f64>>,
}

impl Lag {
    /// Takes in the time up to which changes are applied and whether none is waiting, if a pipeline can say so.
    /// Gives the lag in seconds, or `None` until anything is known.
    pub fn update(&self, applied: Option<(f64, bool)>, now: f64) -> Option<f64> {
        if let Some((time, _)) = applied {
            self.applied_until.set(Some(self.applied_until.get().map_or(time, |earlier| earlier.max(time))));
        }
        let lag = (now - self.applied_until.get()?).max(0.0);
        // An idle source sends only heartbeats, so the time since the last one is no lag unless the next is overdue.
        let is_idle = applied.is_some_and(|(_, is_idle)| is_idle) && lag < 1.5 * HEARTBEAT.as_secs_f64();
        Some(if is_idle { 0.0 } else { lag })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lag_grows_between_sessions_and_reading_again_does_not_raise_it() {
        let lag = Lag::default();
        assert_eq!(lag.update(None, 100.0), None);
        assert_eq!(lag.update(Some((99.75, true)), 100.0), Some(0.0));
        assert_eq!(lag.update(None, 104.75), Some(5.0));
        assert_eq!(lag.update(Some((40.0, false)), 105.75), Some(6.0));
    }
}
