//! Keeps mirrors whole: fills them from their tables, and puts back the keys that Redis drops.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

use super::Pipeline;
use super::actions::Mode;
use super::pace::Pace;
use crate::consistency::checkpoint::Owed;
use crate::consistency::ticket::Ticket;
use crate::model::error::{describe, is_mysql, needs_person};
use crate::rules::{Item, Items, Origin, Reason, Rule, Sweeps, Work};
use crate::telemetry::{RunningSweep, count_sweeps, report};

const LOSS_CHECK: Duration = Duration::from_secs(1);

impl Pipeline {
    /// For a Redis that was emptied, in which a mirror's miss would read as "no such row".
    pub fn refill_mirrors(&self) {
        for rule in self.actions.plan.mirrors() {
            self.owe(rule, Owed::Fill, Reason::LostMarker);
        }
        self.emptied.notify_waiters();
    }

    pub(super) async fn run_fills(&self) -> Result<Infallible> {
        loop {
            let (work, ticket) = self.fills.take().await;
            let began = Instant::now();
            // After a flush, neither the rest of a walk nor the pause after it is worth waiting for.
            let mut emptied = std::pin::pin!(self.emptied.notified());
            tokio::select! {
                biased;
                () = &mut emptied => {
                    self.fills.push(work, &ticket);
                    continue;
                }
                filled = self.fill(&work.sweeps, &ticket) => filled?,
            }
            drop(ticket);
            drop(timeout(self.rest_after_reading_rows(began.elapsed()), emptied).await);
        }
    }

    async fn fill(&self, mirrors: &Sweeps, ticket: &Ticket) -> Result<()> {
        let plan = &*self.actions.plan;
        let mut by_rule = BTreeMap::<_, Sweeps>::new();
        for (&id, &sweep) in &mirrors.0 {
            by_rule.entry(plan.target(id).rule.index).or_default().add(id, sweep);
        }
        let mut left = Work::default();
        for (index, sweeps) in by_rule {
            let rule = &plan.rules[index];
            let running = RunningSweep::show(plan, &sweeps);
            let on_write = |name: &[u8], value| self.on_write(name, value);
            match self.actions.fill_mirror(rule, &mut left, &on_write, |rows| running.count(rows)).await {
                Err(error) if is_mysql(&error) || needs_person(&error) => {
                    report("refresh", &format!("rule {}: {}", rule.name, describe(&error)));
                    self.fills.push(Work { sweeps, ..Work::default() }, ticket);
                }
                filled => filled?,
            }
        }
        self.dispatch(left, ticket).await;
        Ok(())
    }

    /// Takes keys that Redis has reported, of which some may be a mirror's and have expired or been evicted.
    pub(super) fn check_mirrored_keys(&self, keys: &[Vec<u8>]) {
        let plan = &*self.actions.plan;
        if plan.mirrors().next().is_none() {
            return;
        }
        let catalog = self.actions.source.catalog.borrow();
        let mut work = Work::default();
        for key in keys {
            for target in plan.candidates(key) {
                if target.rule.effect.keeps_every_row() && catalog.gives_key(target, key) {
                    work.refreshes.push(Item::named(Origin::of(target.id), key));
                }
            }
        }
        self.maybe_lost.push(work, &self.watermarks.background_ticket());
        self.maybe_lost.cap(plan);
    }

    pub(super) async fn run_mends(&self) -> Result<Infallible> {
        let actions = &self.actions;
        let mut pace = Pace::new(actions.source.config.guard.rate);
        loop {
            let (work, ticket) = self.maybe_lost.take().await;
            self.is_mending.set(true);
            let overflowed: BTreeSet<_> = work.sweeps.0.keys().map(|&id| actions.plan.target(id).rule.index).collect();
            for index in overflowed {
                self.owe(&actions.plan.rules[index], Owed::Fill, Reason::Overflow);
            }
            for chunk in actions.cache.in_reads(&work.refreshes.unique()) {
                let lost = self.lost_among(chunk).await?;
                let failed = actions.refresh(&lost, Mode::Mend, &|name, value| self.on_write(name, value)).await?;
                self.refreshes.send(Work { refreshes: failed, ..Work::default() }, &ticket).await;
                pace.after(lost.len()).await;
            }
            self.is_mending.set(false);
        }
    }

    /// The keys that are gone, and that lead back to their rows.
    async fn lost_among(&self, items: &[Item<'_>]) -> Result<Items> {
        let mut lost = Items::default();
        for (item, is_cached) in items.iter().zip(self.actions.cache.holds(&self.actions.plan, items).await?) {
            let target = self.actions.plan.target(item.origin.target);
            if is_cached {
                continue;
            } else if self.actions.source.catalog.borrow().values_of(target, item.name).is_some() {
                lost.push(*item);
            } else {
                self.lost_blindly.borrow_mut().insert(target.rule.index);
            }
        }
        Ok(lost)
    }

    /// Fills the mirrors whose losses can't be mended key by key, and those that another source has come to share.
    pub(super) async fn watch_mirrors(&self) -> Result<Infallible> {
        let actions = &self.actions;
        if actions.plan.mirrors().next().is_none() {
            return std::future::pending().await;
        }
        let mut evictions = self.mended_evictions.get();
        // For each mirror, the count of evictions and the time when it was last filled.
        let mut filled: BTreeMap<_, _> =
            actions.plan.mirrors().map(|rule| (rule.index, (evictions, Instant::now()))).collect();
        loop {
            self.find_peers().await?;
            sleep(LOSS_CHECK).await;
            // What was evicted before the last reading has been reported by now.
            if self.maybe_lost.is_empty() && !self.is_mending.get() && self.lost_blindly.borrow().is_empty() {
                self.mended_evictions.set(evictions);
            }
            evictions = actions.cache.evictions().await?;
            for rule in actions.plan.mirrors().filter(|rule| self.watermarks.owed(rule.index).is_none()) {
                let is_blind = self.lost_blindly.borrow_mut().remove(&rule.index) || !self.is_tracking;
                let (evictions_then, then) = filled[&rule.index];
                let may_have_expired = rule.effect.ttl().is_some_and(|ttl| then.elapsed() > ttl.shortest / 2);
                if is_blind && (evictions != evictions_then || may_have_expired) {
                    filled.insert(rule.index, (evictions, Instant::now()));
                    self.owe(rule, Owed::Fill, Reason::Fill);
                }
            }
        }
    }

    /// A mirror's keys are claimed as they are written, so one that has just got peers is filled again.
    pub(super) async fn find_peers(&self) -> Result<()> {
        for rule in self.actions.find_peers().await? {
            tracing::info!(rule = rule.name, "another source mirrors into the same keys");
            if self.guarded {
                self.owe(&rule, Owed::Fill, Reason::Fill);
            }
        }
        Ok(())
    }

    /// Queues work that no change in the log stands for. The checkpoint names it until it is done.
    pub fn owe(&self, rule: &Rule, owed: Owed, reason: Reason) {
        let mut work = Work::default();
        work.sweeps.add_all(rule.targets.clone(), reason);
        let ticket = self.watermarks.owe(rule.index, owed);
        match owed {
            Owed::Sweep => {
                self.note_sweeps(&work.sweeps);
                self.scans.push(work, &ticket);
            }
            Owed::Fill => {
                count_sweeps(&self.actions.plan, &work.sweeps);
                self.fills.push(work, &ticket);
            }
        }
    }
}
