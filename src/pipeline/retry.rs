//! Pauses between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(750);

/// Capped, jittered pauses between attempts, for as long as it takes.
pub struct Retry(backon::ExponentialBackoff);

impl Default for Retry {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_jitter();
        Self(pauses.with_max_delay(LONGEST_PAUSE).without_max_times().build())
    }
}

impl Retry {
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
    }
}
