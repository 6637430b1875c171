//! Drives the guard: tells it of writes, reads and judges what it suspects, and evicts what it condemns.

use std::convert::Infallible;

use anyhow::Result;
use tokio::time::{Instant, timeout_at};

use super::Pipeline;
use super::pace::Pace;
use crate::consistency::Millis;
use crate::consistency::guard::{Cover, Finding, Lapse, Suspect};
use crate::redis::Reports;
use crate::rules::catalog::facts::Owner;
use crate::rules::{Item, Reason, Scope, Work};
use crate::telemetry::metrics::METRICS;

/// A new generation doesn't wake the guard, so that a delete costs no wake-up.
const LONGEST_SLEEP: Millis = 250;
const MOST_SUSPECTS: usize = 256;

impl Pipeline {
    /// Always reads, since Redis buffers without limit for a client that doesn't.
    pub(super) async fn listen(&self) -> Result<Infallible> {
        loop {
            let Reports { written, was_flushed } = self.actions.cache.reports().await?;
            if was_flushed {
                self.flushed.notify_one();
            }
            self.check_mirrored_keys(&written);
            let (mut guard, catalog, now) = (self.guard.borrow_mut(), self.actions.source.catalog.borrow(), self.now());
            for key in &written {
                guard.written(key, &catalog, now);
            }
            self.guard_changed.notify_waiters();
        }
    }

    pub(super) async fn run_guard(&self) -> Result<Infallible> {
        let rate = self.actions.source.config.guard.rate;
        let (mut pace, mut may_judge_at) = (Pace::new(rate), Instant::now());
        loop {
            let now = self.now();
            for Lapse { ticket, reread, sweeps } in self.guard.borrow_mut().close(now) {
                self.scans.push(Work { sweeps, ..Work::default() }, &ticket);
                if reread {
                    self.rereads.push_stretch(Work::default(), &ticket);
                }
            }
            // Only new values wait for the rate. A window closes on time, since that reads no row.
            let most_written =
                if may_judge_at <= Instant::now() { MOST_SUSPECTS.min(rate.div_ceil(20) as usize) } else { 0 };
            let suspects = self.guard.borrow_mut().take_suspects(now, MOST_SUSPECTS, most_written);
            if suspects.is_empty() {
                let (has_written, wake) = (self.guard.borrow().has_written(), self.guard.borrow().next_wake());
                let wake = self.instant(wake.unwrap_or(Millis::MAX).min(now + LONGEST_SLEEP));
                drop(
                    timeout_at(if has_written { wake.min(may_judge_at) } else { wake }, self.guard_changed.notified())
                        .await,
                );
            } else {
                let items: Vec<_> = suspects.iter().map(|suspect| Item::named(suspect.origin, &suspect.name)).collect();
                for run in self.actions.cache.runs_by_size(&self.actions.plan, &items).await? {
                    may_judge_at = pace.spend(self.examine(&suspects[run.clone()], &items[run]).await?);
                }
            }
        }
    }

    /// Says how many values it judged.
    async fn examine(&self, suspects: &[Suspect], items: &[Item<'_>]) -> Result<usize> {
        let (actions, plan) = (&self.actions, &*self.actions.plan);
        let mut cached = actions.cache.read(plan, items).await?;
        let mut findings: Vec<_> =
            suspects.iter().zip(&cached).map(|(suspect, cached)| Finding::of(cached, suspect.known)).collect();
        let mut new = Vec::new();
        let mut values = Vec::new();
        for (nth, suspect) in suspects.iter().enumerate() {
            if matches!(findings[nth], Finding::Value { .. }) && (!suspect.closing || suspect.cover != Cover::Change) {
                new.push(nth);
                values.push((items[nth], std::mem::take(&mut cached[nth])));
            }
        }
        let is_after_sweep = suspects.iter().any(|suspect| suspect.cover != Cover::Change);
        let owners = if is_after_sweep { actions.source.owners(&values).await? } else { Vec::new() };
        let needs_rows = suspects.iter().any(|suspect| suspect.cover == Cover::Sweep(Scope::Orphans));
        let verdicts = actions.source.judge_or_doubt(&values, needs_rows).await?;
        for (index, (&nth, judged)) in new.iter().zip(verdicts).enumerate() {
            let Finding::Value { verdict, concerned, .. } = &mut findings[nth] else { continue };
            *concerned = match suspects[nth].cover {
                Cover::Change => true,
                Cover::Sweep(_) if owners[index] == Owner::Foreign => false,
                Cover::Sweep(Scope::Orphans) => judged.is_orphan(),
                Cover::Sweep(Scope::All) => true,
            };
            METRICS.verdict(&plan.target(items[nth].origin.target).rule.name, judged.verdict.label()).inc();
            *verdict = judged.verdict;
        }
        self.evict(suspects, &findings).await?;
        Ok(new.len())
    }

    async fn evict(&self, suspects: &[Suspect], findings: &[Finding]) -> Result<()> {
        let (plan, now) = (&*self.actions.plan, self.now());
        let (mut work, mut ticket) = (Work::default(), suspects[0].ticket.clone());
        for (suspect, finding) in suspects.iter().zip(findings) {
            let (target, evicts) =
                (plan.target(suspect.origin.target), self.guard.borrow_mut().settle(suspect, finding, now));
            let is_mirrored = target.rule.effect.keeps_every_row();
            target.rule.metrics.evictions.inc_by(evicts.into());
            ticket.merge(&suspect.ticket);
            if is_mirrored && self.actions.source.catalog.borrow().values_of(target, &suspect.name).is_none() {
                // Only the table can tell the row of a key that has two readings.
                work.sweeps.add_all(evicts.then_some(target.id), Reason::Overflow);
            } else if evicts || (is_mirrored && matches!(finding, Finding::Absent)) {
                work.add_found(target.rule.effect.under_guard(), Item::named(suspect.origin, &suspect.name));
            }
        }
        self.actions.cache.delete(plan, work.deletes.iter()).await?;
        self.refreshes.push(Work { refreshes: work.refreshes, ..Work::default() }, &ticket);
        self.scans.push(Work { sweeps: work.sweeps, ..Work::default() }, &ticket);
        Ok(())
    }
}
