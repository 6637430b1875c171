//! Waiting for the daemon to get through its work, and counting the sweeps that it needed.

use super::{Daemon, Database, PATIENCE, holds_within, wait_for};

impl Daemon {
    /// Waits until everything committed so far is applied.
    #[track_caller]
    pub fn sync(&self) {
        let synced = holds_within(PATIENCE, || self.get("/sync?timeout=5s").0 == 200);
        assert!(synced, "the daemon did not catch up: {}", self.get("/status").1);
    }

    /// Like [`Self::sync`], and then waits until no sweep is running.
    #[track_caller]
    pub fn settle(&self) {
        self.sync();
        wait_for("the sweeps to end", || self.metric("unstale_sweeps_running") == 0.0);
    }

    /// Waits until the checkpoint has passed all that `db` has logged. From then on, only a rewind or a sweep can clear
    /// the keys of those changes again.
    #[track_caller]
    pub fn wait_for_checkpoint(&self, db: &Database) {
        let end = file_and_offset(&db.position());
        wait_for("the checkpoint", || {
            self.status()["checkpoint"].as_str().is_some_and(|saved| file_and_offset(saved) >= end)
        });
    }

    /// How many sweeps this process has counted.
    #[track_caller]
    pub fn sweeps(&self) -> f64 {
        self.metric("unstale_sweeps_total")
    }

    /// How many sweeps this process has counted for one reason, such as `ddl`.
    #[track_caller]
    pub fn sweeps_for(&self, reason: &str) -> f64 {
        self.metric(&format!(r#"unstale_sweeps_total{{reason="{reason}"}}"#))
    }

    /// Waits until the daemon has caught up, and checks that it did so from the log alone.
    #[track_caller]
    pub fn expect_no_sweep(&self) {
        self.sync();
        assert_eq!(self.sweeps(), 0.0, "nothing calls for a sweep");
    }
}

/// Splits `FILE:OFFSET`, so that positions compare in the order of the log.
fn file_and_offset(position: &str) -> (String, u64) {
    let (file, offset) = position.split_once(':').expect("a position");
    (file.to_owned(), offset.parse().expect("an offset"))
}
