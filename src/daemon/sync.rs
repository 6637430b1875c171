//! Answers the calls of `/sync`, each once all that was committed before it is applied.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::LivePipeline;
use super::saver::CheckpointSaver;
use super::session::Session;
use crate::model::error::is_mysql;

/// Only a new connection shows where an address leads now. `/sync` makes one unless it has done so this recently.
const ADDRESS_CHECK: Duration = Duration::from_millis(100);

/// The calls that no session has taken up yet.
#[derive(Default)]
pub struct SyncCalls {
    callers: RefCell<Vec<oneshot::Sender<()>>>,
    called: Notify,
}

impl SyncCalls {
    /// A call that a session drops unanswered gets in line again.
    pub async fn wait(&self) {
        loop {
            if self.join().await.is_ok() {
                return;
            }
        }
    }

    fn join(&self) -> oneshot::Receiver<()> {
        let (caller, answer) = oneshot::channel();
        let mut callers = self.callers.borrow_mut();
        // On a standby nobody takes the calls, and those that have timed out would pile up.
        if callers.len() == callers.capacity() {
            callers.retain(|caller| !caller.is_closed());
        }
        callers.push(caller);
        self.called.notify_waiters();
        answer
    }

    async fn take(&self) -> Vec<oneshot::Sender<()>> {
        while self.callers.borrow().is_empty() {
            self.called.notified().await;
        }
        self.callers.take()
    }
}

impl Session<'_> {
    /// One question to MySQL serves all the calls that came before it.
    pub async fn answer_syncs(&self, pipeline: &LivePipeline, saver: &CheckpointSaver<'_>) -> Result<Infallible> {
        let mut addresses_checked = None;
        loop {
            let mut callers = self.daemon.monitor.sync_calls.take().await;
            let all_gone = async {
                for caller in &mut callers {
                    caller.closed().await;
                }
            };
            let synced = tokio::select! {
                biased;
                synced = self.sync(pipeline, saver, &mut addresses_checked) => synced,
                () = all_gone => continue,
            };
            match synced {
                Ok(true) => {
                    for caller in callers {
                        // A caller that has gone meanwhile needs no answer.
                        _ = caller.send(());
                    }
                }
                Err(error) if !is_mysql(&error) => return Err(error),
                // The callers ask again, until their time is up.
                Ok(false) | Err(_) => sleep(ADDRESS_CHECK).await,
            }
        }
    }

    /// Says `false` if the source may lack some of the application's commits.
    async fn sync(
        &self,
        pipeline: &LivePipeline,
        saver: &CheckpointSaver<'_>,
        addresses_checked: &mut Option<Instant>,
    ) -> Result<bool> {
        if addresses_checked.is_none_or(|checked| checked.elapsed() > ADDRESS_CHECK) {
            let began = Instant::now();
            tokio::try_join!(self.check_source(), self.cache.follow_address())?;
            *addresses_checked = Some(began);
        }
        let (has_every_commit, (), ()) =
            tokio::try_join!(self.has_every_commit(), saver.check_marker(), pipeline.catch_up())?;
        if has_every_commit {
            pipeline.drain().await;
            self.cache.wait_for_replicas().await?;
        }
        Ok(has_every_commit)
    }
}
