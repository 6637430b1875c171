//! The last errors, for `/status`. One that repeats doesn't flood the log.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::template::printable;

const MOST_ERRORS: usize = 20;
/// An error that repeats is logged this rarely.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct ErrorReport {
    pub at: String,
    pub kind: String,
    pub message: String,
}

/// Each error with the time at which it was logged, the latest first.
#[derive(Default)]
pub struct ErrorLog(RefCell<VecDeque<(Instant, ErrorReport)>>);

impl ErrorLog {
    pub fn add(&self, kind: &str, message: &str) {
        let message = printable(message.as_bytes());
        let mut errors = self.0.borrow_mut();
        if errors.iter().any(|(logged, error)| error.message == message && logged.elapsed() < QUIET) {
            return;
        }
        tracing::error!(kind, "{message}");
        errors.retain(|(_, error)| error.message != message);
        let report = ErrorReport { at: format!("{:.0}", jiff::Timestamp::now()), kind: kind.into(), message };
        errors.push_front((Instant::now(), report));
        errors.truncate(MOST_ERRORS);
    }

    pub fn latest(&self) -> Vec<ErrorReport> {
        self.0.borrow().iter().map(|(_, error)| error.clone()).collect()
    }
}
