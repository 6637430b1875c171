//! A standby waits for the lock. It keeps a copy of the leader's marker, to tell at a takeover if Redis has lost it.

use std::rc::Rc;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::board::State;
use super::{Daemon, Setup, TICK};
use crate::consistency::checkpoint::Checkpoint;
use crate::mysql::Db;
use crate::redis::lock::Lock;
use crate::redis::{Cache, marker};

impl Daemon {
    /// Gives the time until which the lock holds.
    pub(super) async fn stand_by(&self, setup: &Setup, db: &Rc<Db>, cache: &Cache, lock: &Lock<'_>) -> Result<Instant> {
        let ours = self.start(setup, db, cache, false).await?.checkpoint;
        self.has_started.set(true);
        self.board.set_state(State::Standby);
        tracing::info!("standing by: another daemon has these rules");
        let mut is_saved = false;
        loop {
            let markers = marker::read_all(cache).await?;
            let mut entries = markers.iter().flat_map(|primary| &primary.entries);
            if let Some(leaders) = entries.find(|entry| entry.field() == ours.field()) {
                let copy = Checkpoint { writer: self.token.clone(), ..leaders.clone() };
                let is_new = self.checkpoint.replace(Some(copy.clone())).as_ref() != Some(&copy);
                is_saved = self.save_file(&copy, is_new || !is_saved).await;
            }
            for _ in 0..5 {
                sleep(TICK / 3).await;
                if let Some(until) = lock.acquire(None).await? {
                    return Ok(until);
                }
            }
        }
    }
}
