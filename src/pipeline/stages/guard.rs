//! Drives the guard: tells it of clears and writes, reads and judges what it suspects, and evicts what it condemns.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Clock, Shared};
use crate::consistency::Millis;
use crate::consistency::guard::{Cover, Finding, Guard, Lapse, Suspect};
use crate::consistency::ticket::Ticket;
use crate::pipeline::actions::Actions;
use crate::pipeline::ends::{Cache, Source};
use crate::pipeline::pace::Pace;
use crate::rules::catalog::facts::Owner;
use crate::rules::{Catalog, Item, Items, Plan, Reason, Scope, Sweeps, Work};

/// A new generation doesn't wake the guard, so that a delete costs no wake-up.
const LONGEST_SLEEP: Millis = 250;
const MOST_SUSPECTS: usize = 256;
/// The values that `guard.rate` allows in a second are spread over at least this many reads.
const READS_PER_SECOND: u32 = 20;

/// How far a pipeline guards the keys that it clears.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guarding {
    /// For a replay, which doesn't stay to watch. No window holds its checkpoint.
    Off,
    /// The cache reports no writes, so each key is cleared again when its window closes.
    Blind,
    Tracking,
}

/// The guard with its clock, as the other stages use it.
pub struct GuardHandle {
    guard: RefCell<Guard>,
    guarding: Guarding,
    written: Notify,
    clock: Clock,
}

impl GuardHandle {
    pub fn new(plan: Rc<Plan>, guarding: Guarding, most_keys: usize, clock: Clock) -> Self {
        let capacity = if guarding == Guarding::Tracking { most_keys } else { 0 };
        Self { guard: Guard::new(plan, capacity).into(), guarding, written: Notify::new(), clock }
    }

    pub fn is_on(&self) -> bool {
        self.guarding != Guarding::Off
    }

    pub fn is_tracking(&self) -> bool {
        self.guarding == Guarding::Tracking
    }

    pub fn watched_keys(&self) -> usize {
        self.guard.borrow().watched_keys()
    }

    /// Opens a window on keys or patterns that are about to be cleared for a change.
    pub fn watch(&self, items: &Items, ticket: &Ticket) {
        self.guard.borrow_mut().watch(items, self.clock.now(), ticket, false);
    }

    /// As `watch`, for keys that have been cleared for the same change before.
    pub fn watch_again(&self, items: &Items, ticket: &Ticket) {
        self.guard.borrow_mut().watch(items, self.clock.now(), ticket, true);
    }

    pub fn watch_sweeps(&self, sweeps: &Sweeps, ticket: &Ticket) {
        self.guard.borrow_mut().watch_sweeps(sweeps, self.clock.now(), ticket);
    }

    /// Tells the guard that a key's old value is gone, and what the daemon put there.
    pub fn on_write(&self) -> impl Fn(&[u8], Option<u64>) {
        |name, value| {
            let mut guard = self.guard.borrow_mut();
            guard.wrote(name, value);
            if value.is_none() {
                guard.doubt(name);
            }
        }
    }

    /// Takes in keys that others have written.
    pub fn note_written(&self, keys: &[Vec<u8>], catalog: &Catalog) {
        let now = self.clock.now();
        let mut guard = self.guard.borrow_mut();
        for key in keys {
            guard.written(key, catalog, now);
        }
        self.written.notify_waiters();
    }

    /// Waits until a window closes or an eviction is due, or until a written value may be judged.
    async fn idle(&self, may_judge_at: Instant) {
        let next_timer = self.guard.borrow().next_wake().unwrap_or(Millis::MAX);
        let mut wake = self.clock.instant(next_timer.min(self.clock.now() + LONGEST_SLEEP));
        if self.guard.borrow().has_written() {
            wake = wake.min(may_judge_at);
        }
        drop(timeout_at(wake, self.written.notified()).await);
    }
}

pub async fn run(shared: &Shared<impl Source, impl Cache>) -> Result<Infallible> {
    let guard = &shared.guard.guard;
    let rate = shared.config().guard.rate;
    let mut pace = Pace::new(rate);
    let mut may_judge_at = Instant::now();
    loop {
        let now = shared.clock.now();
        for Lapse { ticket, reread, sweeps } in guard.borrow_mut().close(now) {
            shared.queues.scans.push(Work { sweeps, ..Work::default() }, &ticket);
            if reread {
                shared.queues.second_passes.push_stretch(Work::default(), &ticket);
            }
        }
        // Only new values wait for the rate. A window closes on time, since that reads no row.
        let is_within_rate = may_judge_at <= Instant::now();
        let most_written = if is_within_rate { MOST_SUSPECTS.min(rate.div_ceil(READS_PER_SECOND) as usize) } else { 0 };
        let suspects = guard.borrow_mut().take_suspects(now, MOST_SUSPECTS, most_written);
        if suspects.is_empty() {
            shared.guard.idle(may_judge_at).await;
            continue;
        }
        let items: Vec<_> = suspects.iter().map(|suspect| Item::named(suspect.origin, &suspect.name)).collect();
        for run in shared.actions.cache.runs_by_size(&items).await? {
            let (findings, judged) = examine(&shared.actions, &suspects[run.clone()], &items[run.clone()]).await?;
            evict(shared, &suspects[run], &findings).await?;
            may_judge_at = pace.spend(judged);
        }
    }
}

/// Gives what was found under each suspect's key, and how many of the values were judged.
async fn examine(
    actions: &Actions<impl Source, impl Cache>,
    suspects: &[Suspect],
    items: &[Item<'_>],
) -> Result<(Vec<Finding>, usize)> {
    let database = &actions.database;
    let mut findings = Vec::new();
    let mut indexes = Vec::new();
    let mut values = Vec::new();
    for (index, cached) in actions.cache.read(items).await?.into_iter().enumerate() {
        let suspect = &suspects[index];
        findings.push(Finding::of(&cached, suspect.known));
        // A value goes unjudged when its window closes, unless it must be asked whether a sweep concerns it.
        if matches!(findings[index], Finding::Value { .. }) && (!suspect.closing || suspect.cover != Cover::Change) {
            indexes.push(index);
            values.push((items[index], cached));
        }
    }
    let is_after_sweep = suspects.iter().any(|suspect| suspect.cover != Cover::Change);
    let owners = if is_after_sweep { database.owners(&values).await? } else { Vec::new() };
    let needs_rows = suspects.iter().any(|suspect| suspect.cover == Cover::Sweep(Scope::Orphans));
    for (nth, judged) in database.judge_or_doubt(&values, needs_rows).await?.into_iter().enumerate() {
        let index = indexes[nth];
        let Finding::Value { verdict, concerned, .. } = &mut findings[index] else { continue };
        *concerned = match suspects[index].cover {
            Cover::Change => true,
            Cover::Sweep(_) if owners[nth] == Owner::Foreign => false,
            Cover::Sweep(Scope::Orphans) => judged.is_orphan(),
            Cover::Sweep(Scope::All) => true,
        };
        database.metrics_of(&actions.plan.target(items[index].origin.target).rule).count_verdict(&judged.verdict);
        *verdict = judged.verdict;
    }
    Ok((findings, values.len()))
}

async fn evict(shared: &Shared<impl Source, impl Cache>, suspects: &[Suspect], findings: &[Finding]) -> Result<()> {
    let database = &shared.actions.database;
    let now = shared.clock.now();
    let mut work = Work::default();
    let mut ticket = suspects[0].ticket.clone();
    for (suspect, finding) in suspects.iter().zip(findings) {
        let target = shared.plan().target(suspect.origin.target);
        let effect = &target.rule.effect;
        let evicts = shared.guard.guard.borrow_mut().settle(suspect, finding, now);
        database.metrics_of(&target.rule).evictions.inc_by(evicts.into());
        ticket.merge(&suspect.ticket);
        if effect.keeps_every_row() && database.catalog().values_of(target, &suspect.name).is_none() {
            // Only the table can tell the row of a key that has two readings.
            if evicts {
                work.sweeps.add_all([target.id], Reason::Overflow);
            }
        } else if evicts || (effect.keeps_every_row() && matches!(finding, Finding::Absent)) {
            work.add_found(effect.under_guard(), Item::named(suspect.origin, &suspect.name));
        }
    }
    shared.actions.cache.delete(work.deletes.iter()).await?;
    shared.queues.refreshes.push(Work { refreshes: work.refreshes, ..Work::default() }, &ticket);
    shared.queues.scans.push(Work { sweeps: work.sweeps, ..Work::default() }, &ticket);
    Ok(())
}
