//! Waiting for something to happen, by polling. A fixed sleep would be either slow or flaky.

use std::time::{Duration, Instant};

/// How long to wait for something that must happen. It is generous, because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `check` holds, and says whether it did so in time.
#[must_use]
pub fn holds_within(limit: Duration, mut check: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !check() {
        if start.elapsed() > limit {
            return false;
        }
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}

/// Polls until `check` holds, and panics after [`PATIENCE`].
#[track_caller]
pub fn wait_for(what: &str, check: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, check), "gave up waiting for {what}");
}
