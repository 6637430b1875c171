//! The lanes: refreshes, lookups, scans and second passes. None of them holds up another's deletes.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::Pipeline;
use super::actions::Mode;
use super::retry::Retry;
use crate::consistency::ticket::Ticket;
use crate::model::error::{LogLost, describe};
use crate::mysql::reader::{Batch, Range, Reader, Until};
use crate::rules::{Reason, Scope, Sweep, Work};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::report;

const LONGEST_REST: Duration = Duration::from_secs(30);
const MOST_FAILED_BYTES: usize = 256 << 10;

impl Pipeline {
    /// Tells the guard that a key's old value is gone, and what the daemon put there.
    pub(super) fn on_write(&self, name: &[u8], value: Option<u64>) {
        let mut guard = self.guard.borrow_mut();
        guard.wrote(name, value);
        if value.is_none() {
            guard.doubt(name);
        }
    }

    async fn apply(&self, work: Work, ticket: &Ticket) -> Result<()> {
        self.note(&work);
        self.delete_and_watch(&work, ticket).await?;
        self.dispatch(work, ticket).await;
        Ok(())
    }

    pub(super) async fn run_refreshes(&self) -> Result<Infallible> {
        let mut retry = Retry::default();
        loop {
            let (work, ticket) = self.refreshes.take().await;
            if ticket.guarded {
                self.guard.borrow_mut().watch(&work.refreshes, self.now(), &ticket, false);
            }
            let failed =
                self.actions.refresh(&work.refreshes, Mode::Live, &|name, value| self.on_write(name, value)).await?;
            if failed.is_empty() {
                retry = Retry::default();
            } else {
                let mut failed = Work { refreshes: failed, ..Work::default() };
                // Or they would fill the lane, and stop the stream for every rule.
                if failed.size() > MOST_FAILED_BYTES {
                    failed.collapse(&self.actions.plan);
                    self.scans.push(failed, &ticket);
                } else {
                    self.refreshes.push(failed, &ticket);
                }
                retry.pause().await;
            }
        }
    }

    pub(super) async fn run_lookups(&self) -> Result<Infallible> {
        loop {
            let (work, ticket) = self.lookups.take().await;
            self.actions.source.look_up(&work.lookups, async |found| self.apply(found, &ticket).await).await?;
        }
    }

    pub(super) async fn run_scans(&self) -> Result<Infallible> {
        let windows = self.actions.plan.rules.iter().map(|rule| rule.window).filter(|window| !window.is_zero());
        let renewal = windows.min().unwrap_or(Duration::from_secs(3600)).max(Duration::from_millis(100)) / 2;
        loop {
            let ((work, ticket), began) = (self.scans.take().await, Instant::now());
            // A key's window runs from whenever the scan gets to it.
            let watch = || {
                self.guard.borrow_mut().watch(&work.patterns, self.now(), &ticket, false);
                self.guard.borrow_mut().watch_sweeps(&work.sweeps, self.now(), &ticket);
            };
            let watching = async {
                loop {
                    watch();
                    sleep(renewal).await;
                }
            };
            let mut mirrors = work.sweeps.clone();
            mirrors.0.retain(|&id, _| self.actions.plan.target(id).rule.effect.keeps_every_row());
            if !mirrors.0.is_empty() {
                self.find_peers().await?;
            }
            let on_write = |name: &[u8], value| self.on_write(name, value);
            let left = tokio::select! {
                biased;
                never = watching => never,
                left = self.actions.sweep(&work.sweeps, &work.patterns, &on_write) => left?,
            };
            watch();
            self.survey_again(&work.sweeps);
            // A scan can't find the keys that a mirror lacks.
            mirrors.0.retain(|_, sweep| sweep.scope == Scope::All);
            self.fills.push(Work { sweeps: mirrors, ..Work::default() }, &ticket);
            let pause = self.pause_after(&work, began.elapsed());
            self.dispatch(left, &ticket).await;
            drop((work, ticket));
            sleep(pause).await;
        }
    }

    /// Patterns are frequent and wait little. A sweep that reads rows rests for as long as it ran, to spare MySQL.
    fn pause_after(&self, work: &Work, took: Duration) -> Duration {
        let gap = self.actions.source.config.sweep.gap.0;
        let reads_rows = |(&id, sweep): (_, &Sweep)| {
            sweep.scope == Scope::Orphans || self.actions.plan.target(id).rule.effect.keeps_every_row()
        };
        match &work.sweeps.0 {
            none if none.is_empty() => took.min(gap),
            sweeps if sweeps.iter().any(reads_rows) => self.rest_after_reading_rows(took),
            _ => gap,
        }
    }

    pub(super) fn rest_after_reading_rows(&self, took: Duration) -> Duration {
        took.min(LONGEST_REST).max(self.actions.source.config.sweep.gap.0)
    }

    /// Clears a stretch of the log again, whose keys the guard or the fence had no room for.
    pub(super) async fn run_rereads(&self) -> Result<Infallible> {
        loop {
            let (_, ticket) = self.rereads.take().await;
            METRICS.second_passes.inc();
            let source = &self.actions.source;
            let catalog = Rc::new(RefCell::new(source.catalog.borrow().clone()));
            let range = Range {
                since: None,
                until: Until::End,
                end: ticket.to,
                schema_read_at: self.watermarks.last_ddl.get(),
                counts: false,
            };
            let sink = async |batch: Batch| {
                self.apply(batch.work, &ticket).await?;
                tokio::task::yield_now().await;
                Ok(())
            };
            match Reader::new(&source.db, catalog, ticket.from.value(), Some(range)).run(sink).await {
                Err(error) if error.is::<LogLost>() => {
                    report("mysql", &describe(&error));
                    let mut work = Work::default();
                    work.sweeps.add_all(source.plan.all_targets(), Reason::LostLog);
                    self.scans.push(work, &ticket);
                }
                result => result?,
            }
        }
    }
}
