//! The log to the cache: the reader, the first delete, the fence, the guard and the lanes of slower work.
//!
//! All of it runs in one task, so no step hands a key to another thread. Every queue is bounded, and all unfinished
//! work holds a [`Ticket`]; so the pipeline can be dropped at any moment, and one that starts from the checkpoint
//! does whatever was left.

pub mod actions;
mod fencing;
mod guarding;
pub mod mapper;
mod mirrors;
pub mod pace;
mod queue;
pub mod retry;
mod survey;
mod sync;
mod watermarks;
mod workers;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::Instant;

use self::actions::Actions;
use self::queue::WorkQueue;
pub use self::watermarks::Watermarks;
use crate::config::MysqlUrl;
use crate::consistency::Millis;
use crate::consistency::fence::Fence;
use crate::consistency::guard::Guard;
use crate::consistency::ticket::Ticket;
use crate::model::{Point, Position, ReadCommits};
use crate::mysql::reader::{Batch, Range, Reader};
use crate::mysql::visibility;
use crate::rules::{Target, TargetId, Work};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::{SweepReport, unix_time};

/// Enough to fill a link with 20 ms of delay.
const BATCHES_IN_FLIGHT: usize = 64;
const BYTES_IN_FLIGHT: usize = 1536 << 10;

pub struct Pipeline {
    pub actions: Actions,
    pub watermarks: Watermarks,
    replicas: Vec<MysqlUrl>,
    /// Without it nothing is watched, and no window holds the checkpoint.
    guarded: bool,
    is_tracking: bool,
    guard: RefCell<Guard>,
    guard_changed: Notify,
    fence: RefCell<Fence>,
    fence_changed: Notify,
    fence_emptied: Notify,
    /// Whoever waits for the fence holds a clone.
    waiters: Rc<()>,
    second_deletes: WorkQueue,
    refreshes: WorkQueue,
    lookups: WorkQueue,
    scans: WorkQueue,
    rereads: WorkQueue,
    /// Mirrors to walk the tables of.
    fills: WorkQueue,
    /// Redis has reported a flush,
    pub flushed: Notify,
    /// and it is known to have been ours.
    emptied: Notify,
    /// Mirrored keys that Redis has reported.
    maybe_lost: WorkQueue,
    is_mending: Cell<bool>,
    /// The mirrors that have lost a key which doesn't lead back to its row.
    lost_blindly: RefCell<BTreeSet<usize>>,
    /// The count of Redis's evictions up to which every mirror has been mended.
    pub mended_evictions: Cell<Option<u64>>,
    /// The templates with a sweep since the survey last waited for that.
    swept: RefCell<BTreeSet<TargetId>>,
    /// The templates that may have got rows since the survey began to read their tables.
    rows_changed: RefCell<BTreeSet<TargetId>>,
    rows_unknown: Notify,
    is_surveyed: watch::Sender<bool>,
    began: Instant,
}

struct PendingBatch {
    work: Work,
    reach: ReadCommits,
    ticket: Ticket,
}

impl Pipeline {
    /// For the daemon: with the guard, and with the replicas in the fence.
    pub async fn guarded(actions: Actions, from: Position) -> Result<Self> {
        let is_watched = |target: &&Target| !target.rule.window.is_zero() || target.rule.effect.keeps_every_row();
        let prefixes: Vec<_> =
            actions.plan.targets.iter().filter(is_watched).map(|target| target.template.prefix()).collect();
        let is_tracking = !prefixes.is_empty() && actions.cache.track(&prefixes).await?;
        if !is_tracking && !prefixes.is_empty() {
            tracing::warn!("Redis refuses CLIENT TRACKING, so a stale fill stays until its guard window closes");
        }
        METRICS.guard_tracking.set(is_tracking.into());
        Self::new(actions, from, true, is_tracking).await
    }

    /// For a replay, which doesn't stay to watch.
    pub async fn unguarded(actions: Actions, from: Position) -> Result<Self> {
        Self::new(actions, from, false, false).await
    }

    async fn new(actions: Actions, from: Position, guarded: bool, is_tracking: bool) -> Result<Self> {
        let config = &actions.source.config;
        let replicas = if guarded { config.mysql.replicas.to_vec() } else { Vec::new() };
        let mut fence = Fence::new(replicas.len());
        // A backlog that is visible already needs no second delete.
        fence.observe(0, visibility::of_source(&actions.source.db, None).await?);
        Ok(Self {
            guard: Guard::new(actions.plan.clone(), if is_tracking { config.guard.keys } else { 0 }).into(),
            watermarks: Watermarks::new(from),
            guarded,
            is_tracking,
            fence: fence.into(),
            began: Instant::now(),
            actions,
            replicas,
            guard_changed: Default::default(),
            fence_changed: Default::default(),
            fence_emptied: Default::default(),
            waiters: Default::default(),
            second_deletes: Default::default(),
            refreshes: Default::default(),
            lookups: Default::default(),
            scans: Default::default(),
            rereads: Default::default(),
            fills: Default::default(),
            flushed: Default::default(),
            emptied: Default::default(),
            maybe_lost: Default::default(),
            is_mending: Default::default(),
            lost_blindly: Default::default(),
            mended_evictions: Default::default(),
            swept: Default::default(),
            rows_changed: Default::default(),
            rows_unknown: Default::default(),
            is_surveyed: Default::default(),
        })
    }

    fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    fn instant(&self, time: Millis) -> Instant {
        self.began + Duration::from_millis(time)
    }

    /// Reads the range, or follows the log until `stop`, and returns when what was read has had its first delete.
    pub async fn read(
        &self,
        range: Option<Range>,
        rules_ahead: Vec<(Point, usize)>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let room = &Semaphore::new(BYTES_IN_FLIGHT);
        let (sender, mut receiver) = mpsc::channel(1);
        let reading = async move {
            let source = &self.actions.source;
            let reader = Reader::new(&source.db, source.catalog.clone(), self.watermarks.head(), range)
                .passing_over(rules_ahead);
            let sink = async |mut batch: Batch| {
                // Room first: work that has moved the watermarks must not be dropped.
                let bytes = room.acquire_many(batch.work.size().min(BYTES_IN_FLIGHT) as u32).await?;
                let place = if batch.work.is_empty() { None } else { Some(sender.reserve().await?) };
                self.note(&batch.work);
                let ticket = self.watermarks.advance(&mut batch, self.guarded);
                match place {
                    Some(place) => place.send((PendingBatch { work: batch.work, reach: batch.reach, ticket }, bytes)),
                    None => drop(ticket),
                }
                // In a backlog the socket is always ready, and nothing else would run.
                tokio::task::yield_now().await;
                Ok(())
            };
            tokio::select! {
                biased;
                () = stop => Ok(()),
                read = reader.run(sink) => read,
            }
        };
        let clearing = async {
            let jobs = stream::poll_fn(|context| receiver.poll_recv(context));
            let mut cleared = std::pin::pin!(
                jobs.map(|(job, bytes)| self.clear(job).map_ok(|cleared| (cleared, bytes))).buffered(BATCHES_IN_FLIGHT)
            );
            while let Some(((job, was_visible), _bytes)) = cleared.try_next().await? {
                if was_visible { self.dispatch(job.work, &job.ticket).await } else { self.wait_at_fence(job).await }
            }
            Ok(())
        };
        tokio::try_join!(biased; reading, clearing).map(drop)
    }

    /// Learns from new work which keys are those of rows.
    fn note(&self, work: &Work) {
        let mut catalog = self.actions.source.catalog.borrow_mut();
        for items in [&work.deletes, &work.refreshes, &work.patterns] {
            catalog.note_keys(items);
        }
        self.note_sweeps(&work.sweeps);
    }

    /// The first delete. It waits for nothing.
    async fn clear(&self, job: PendingBatch) -> Result<(PendingBatch, bool)> {
        let was_visible = self.fence.borrow().is_visible(&job.reach);
        self.delete_and_watch(&job.work, &job.ticket).await?;
        if let Some(committed) = &job.ticket.unapplied {
            METRICS.apply_seconds.observe(unix_time() - committed.value());
        }
        tracing::debug!(deleted = job.work.deletes.len(), offset = job.ticket.to.offset, was_visible, "batch");
        Ok((job, was_visible))
    }

    async fn delete_and_watch(&self, work: &Work, ticket: &Ticket) -> Result<()> {
        self.guard.borrow_mut().watch(&work.deletes, self.now(), ticket, false);
        self.actions.cache.delete(&self.actions.plan, work.deletes.iter()).await
    }

    /// Hands all but the deletes to their lanes. Scans never hold up the stream.
    async fn dispatch(&self, work: Work, ticket: &Ticket) {
        let Work { refreshes, lookups, patterns, sweeps, .. } = work;
        self.scans.push(Work { patterns, sweeps, ..Work::default() }, ticket);
        self.scans.cap(&self.actions.plan);
        self.refreshes.send(Work { refreshes, ..Work::default() }, ticket).await;
        self.lookups.send(Work { lookups, ..Work::default() }, ticket).await;
    }

    /// Everything but the reader. It ends only with an error.
    pub async fn work(&self) -> Result<Infallible> {
        tokio::select! {
            biased;
            result = self.listen() => result,
            result = self.poll_source() => result,
            result = self.poll_replicas() => result,
            result = self.release() => result,
            result = self.run_second_deletes() => result,
            result = self.run_guard() => result,
            result = self.run_refreshes() => result,
            result = self.run_lookups() => result,
            result = self.run_scans() => result,
            result = self.run_rereads() => result,
            result = self.run_fills() => result,
            result = self.run_mends() => result,
            result = self.watch_mirrors() => result,
            result = self.run_surveys() => result,
        }
    }

    /// The sweeps that have yet to begin.
    pub fn waiting_sweeps(&self) -> Vec<SweepReport> {
        [&self.scans, &self.fills].iter().flat_map(|lane| SweepReport::of(&self.actions.plan, &lane.sweeps())).collect()
    }

    pub fn watched_keys(&self) -> usize {
        self.guard.borrow().watched_keys()
    }
}
