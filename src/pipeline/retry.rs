//! Pauses between attempts.

use std::time::Duration;

use anyhow::Error;
use backon::{BackoffBuilder, ExponentialBuilder};

use crate::model::error::{Side, describe};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::report;

/// Capped, jittered pauses between attempts, for as long as it takes.
pub struct Retry(backon::ExponentialBackoff);

impl Default for Retry {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_jitter();
        Self(pauses.with_max_delay(Duration::from_millis(750)).without_max_times().build())
    }
}

impl Retry {
    /// Reports the error, and waits until the next attempt.
    pub async fn after(&mut self, error: &Error) {
        let side = error.downcast_ref::<Side>().map_or("mysql", Side::label);
        METRICS.retries.with_label_values(&[side]).inc();
        report(side, &describe(error));
        self.pause().await;
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
    }
}
