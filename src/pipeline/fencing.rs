//! Drives the fence: asks each server what it shows, and clears again what may have been filled too early.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::select_all;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::retry::Retry;
use super::{PendingBatch, Pipeline};
use crate::config::MysqlUrl;
use crate::consistency::fence::Due;
use crate::model::error::{describe, is_mysql};
use crate::model::{ReadCommits, VisibleCommits};
use crate::mysql::{Db, visibility};
use crate::rules::{Item, Work};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::report;
use crate::value::judge::Verdict;

/// Under load, one poll serves all the transactions of this long.
const GAP: Duration = Duration::from_millis(20);
/// The same, while a refresh or a lookup waits for it.
const SHORT_GAP: Duration = Duration::from_millis(3);
/// With no guard to catch it, a fill that read the row just before the commit must have landed by the second delete.
const FILL_TIME: Duration = Duration::from_millis(25);
const HEALTH_CHECK: Duration = Duration::from_secs(5);

impl Pipeline {
    pub(super) async fn wait_at_fence(&self, PendingBatch { work, reach, ticket }: PendingBatch) {
        self.fence.borrow_mut().add(work, reach, ticket, self.now());
        self.fence_changed.notify_waiters();
        while self.fence.borrow().is_full() {
            self.fence_emptied.notified().await;
        }
    }

    async fn awaited(&self, server: usize) -> ReadCommits {
        loop {
            if let Some(reach) = self.fence.borrow().awaited(server) {
                return reach.clone();
            }
            self.fence_changed.notified().await;
        }
    }

    /// Takes in a server's answer about `asked`, and pauses until it may be asked again.
    async fn observe(&self, server: usize, visible: VisibleCommits, asked: &ReadCommits, stalled: &mut Duration) {
        let (shown, answered) = (visible.shows(asked), Instant::now());
        self.fence.borrow_mut().observe(server, visible);
        self.fence_changed.notify_waiters();
        *stalled = if shown { Duration::ZERO } else { (*stalled * 2).clamp(Duration::from_micros(250), GAP) };
        if *stalled >= Duration::from_millis(1) {
            sleep(*stalled).await;
        }
        while !self.is_hurried() && !self.fence.borrow().is_full() {
            let gap = if self.fence.borrow().is_urgent() { SHORT_GAP } else { GAP };
            // Just after a batch is the best moment: the poll covers it, and delays no delete.
            if answered.elapsed() >= gap
                || timeout_at(answered + gap + gap / 4, self.fence_changed.notified()).await.is_err()
            {
                break;
            }
        }
    }

    pub(super) async fn poll_source(&self) -> Result<Infallible> {
        let (mut retry, mut stalled) = (Retry::default(), Duration::ZERO);
        loop {
            let asked = self.awaited(0).await;
            match visibility::of_source(&self.actions.source.db, Some(&asked)).await {
                Ok(visible) => {
                    retry = Retry::default();
                    self.observe(0, visible, &asked, &mut stalled).await;
                }
                Err(error) if is_mysql(&error) => retry.after(&error).await,
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) async fn poll_replicas(&self) -> Result<Infallible> {
        if self.replicas.is_empty() {
            return std::future::pending().await;
        }
        Ok(select_all(self.replicas.iter().zip(1..).map(|(url, server)| Box::pin(self.poll_replica(url, server))))
            .await
            .0)
    }

    /// A replica's troubles are its own: they raise the lag and an alert, and stop nothing.
    async fn poll_replica(&self, url: &MysqlUrl, server: usize) -> Infallible {
        let (source, up, mut retry) =
            (&self.actions.source, METRICS.replica_up.with_label_values(&[url.endpoint.to_string()]), Retry::default());
        loop {
            let polling = async {
                let (replica, mut stalled) =
                    (Db::connect(url, source.config.mysql.time_zone.as_ref()).await?, Duration::ZERO);
                let mut asked = self.fence.borrow().awaited(server).cloned();
                loop {
                    let visible = visibility::of_replica(&replica, &source.db.server, asked.as_ref()).await?;
                    up.set(1);
                    self.observe(server, visible, &asked.unwrap_or_default(), &mut stalled).await;
                    asked = timeout(HEALTH_CHECK, self.awaited(server)).await.ok();
                }
            };
            let Err::<Infallible, anyhow::Error>(error) = polling.await;
            if up.get() == 1 {
                retry = Retry::default();
            }
            up.set(0);
            report("replica", &format!("the replica {}: {}", url.endpoint, describe(&error)));
            retry.pause().await;
        }
    }

    pub(super) async fn release(&self) -> Result<Infallible> {
        loop {
            let Due { work, reread } = self.fence.borrow_mut().take_due(self.now());
            self.fence_emptied.notify_waiters();
            if let Some(ticket) = reread {
                self.rereads.push_stretch(Work::default(), &ticket);
            }
            let Some((work, ticket)) = work else {
                let wake = self.fence.borrow().next_wake();
                tokio::select! {
                    () = self.fence_changed.notified() => {}
                    () = async { sleep_until(self.instant(wake.unwrap_or_default())).await }, if wake.is_some() => {}
                }
                continue;
            };
            self.guard.borrow_mut().watch(&work.deletes, self.now(), &ticket, true);
            let (guarded, unguarded): (Vec<_>, Vec<_>) = work
                .deletes
                .iter()
                .partition(|item| self.guarded && !self.actions.plan.target(item.origin.target).rule.window.is_zero());
            self.second_deletes
                .send(Work { deletes: unguarded.into_iter().collect(), ..Work::default() }, &ticket)
                .await;
            self.clear_again(guarded).await?;
            self.dispatch(work, &ticket).await;
        }
    }

    pub(super) async fn run_second_deletes(&self) -> Result<Infallible> {
        loop {
            let ((work, _ticket), due) = (self.second_deletes.take().await, Instant::now() + FILL_TIME);
            while !self.is_hurried()
                && timeout_at(due, self.fence_changed.notified()).await.is_ok()
                && Instant::now() < due
            {}
            self.actions.cache.delete(&self.actions.plan, work.deletes.iter()).await?;
        }
    }

    /// Spares a value that shows the whole row as it is now, so that a hot key doesn't miss twice.
    async fn clear_again(&self, deletes: Vec<Item<'_>>) -> Result<()> {
        let (actions, plan) = (&self.actions, &*self.actions.plan);
        // An in-process cache can't be read.
        let (judged, mut doomed): (Vec<_>, Vec<_>) =
            deletes.into_iter().partition(|item| plan.target(item.origin.target).rule.publish.is_none());
        for chunk in judged.chunks(1024) {
            if !actions.cache.may_hold_any(plan, chunk).await? {
                continue;
            }
            for chunk in actions.cache.in_reads(chunk) {
                let filled = actions.cache.read_present(plan, chunk).await?;
                for ((item, _), judged) in filled.iter().zip(actions.source.judge_or_doubt(&filled, false).await?) {
                    if judged.verdict != (Verdict::Fresh { whole: true }) {
                        doomed.push(*item);
                    }
                }
            }
        }
        actions.cache.delete(plan, doomed.into_iter()).await
    }
}
