//! One paced scan for all the sweeps and patterns that are waiting. It takes only keys that a template could have
//! given, by its columns' types, and that are neither under `protect` nor somebody else's.

use anyhow::Result;

use super::{Actions, Mode, OnWrite};
use crate::model::error::is_mysql;
use crate::pipeline::ends::{Cache, Source};
use crate::rules::catalog::facts::Owner;
use crate::rules::scan_filter::ScanFilter;
use crate::rules::{Item, Items, Origin, Remedy, Scope, Sweeps, Work};

/// The most keys of unclear owner that wait for the end of a scan. Any more are too many to be stray counters or sets,
/// and are treated as the rule's own.
const MOST_PUT_OFF: usize = 10_000;

/// The state of one scan.
struct Run<'a> {
    sweeps: &'a Sweeps,
    on_write: OnWrite<'a>,
    /// Keys whose owner may be clearer once the scan has shown what the rule's keys hold.
    put_off: Items,
    may_put_off: bool,
    /// Mirrored keys that couldn't be written.
    left: Work,
}

impl<S: Source, C: Cache> Actions<S, C> {
    /// Gives back what a mirror couldn't write, for the caller to try again.
    pub async fn sweep(&self, sweeps: &Sweeps, patterns: &Items, on_write: OnWrite<'_>) -> Result<Work> {
        let plan = &*self.plan;
        self.database.telemetry.sweeps.count(plan, sweeps);
        let running = self.database.telemetry.sweeps.show(plan, sweeps);
        let mut run = Run { sweeps, on_write, put_off: Items::default(), may_put_off: true, left: Work::default() };
        let mut constants = Items::default();
        // An in-process cache may hold keys that Redis no longer has, so it is told of all that fit.
        let mut globs: Items = patterns.iter().collect();
        let respelt = patterns.iter().map(|item| item.origin.target).filter(|&id| !plan.target(id).is_pattern());
        for target in sweeps.0.keys().copied().chain(respelt).map(|id| plan.target(id)) {
            let glob = target.template.glob();
            if !target.template.is_constant() {
                globs.push(Item::named(Origin::of(target.id), &glob));
            } else if !plan.shields(target, &glob) {
                constants.push(Item::named(Origin::of(target.id), &glob));
            }
        }
        self.remove(&mut run, &constants).await?;

        let filter = ScanFilter::new(plan, sweeps, patterns);
        if let Some(prefix) = filter.prefix {
            let targets_of = |key: &[u8]| {
                let catalog = self.database.catalog();
                plan.candidates(key)
                    .filter(|target| filter.finds(&catalog, target, key))
                    .map(|target| target.id)
                    .collect()
            };
            let visit = async |found: Items, scanned| {
                self.remove(&mut run, &found).await?;
                running.add_scanned(scanned);
                Ok(true)
            };
            self.scan(prefix, targets_of, visit).await?;
        }
        run.may_put_off = false;
        let put_off = std::mem::take(&mut run.put_off);
        self.remove(&mut run, &put_off).await?;
        self.cache.announce(globs.unique().into_iter()).await?;
        Ok(run.left)
    }

    /// Deletes or mends what a scan found.
    async fn remove(&self, run: &mut Run<'_>, found: &Items) -> Result<()> {
        let mut deleted = Vec::new();
        let mut mirrored = Items::default();
        for item in self.concerned(run, found).await? {
            match self.plan.target(item.origin.target).rule.effect.in_sweep() {
                Remedy::Rewrite => mirrored.push(item),
                Remedy::Delete => deleted.push(item),
            }
        }
        let deleted = self.without_mirrored(deleted).await?;
        for item in deleted.iter().copied().chain(mirrored.iter()) {
            (run.on_write)(item.name, None);
            self.database.metrics_of(&self.plan.target(item.origin.target).rule).swept.inc();
        }
        self.cache.delete(deleted.into_iter()).await?;
        run.left.refreshes.extend(self.refresh(&mirrored, Mode::Mend, run.on_write).await?.iter());
        run.left.cap(&self.plan);
        Ok(())
    }

    /// Leaves out the keys that never were rows, and those whose rows a cascade has spared.
    async fn concerned<'a>(&self, run: &mut Run<'_>, found: &'a Items) -> Result<Vec<Item<'a>>> {
        let sweeps = run.sweeps;
        let scope_of = |item: &Item<'_>| sweeps.0.get(&item.origin.target).map(|sweep| sweep.scope);
        let needs_a_look = |item: &Item<'_>| match scope_of(item) {
            Some(Scope::Orphans) => true,
            Some(Scope::All) => self.database.catalog().facts(item.origin.target).has_free_text(),
            None => false,
        };
        let (to_look_at, mut concerned): (Vec<_>, Vec<_>) = found.iter().partition(needs_a_look);
        for chunk in self.cache.in_reads(&to_look_at) {
            let present = self.cache.read_present(chunk).await?;
            let owners = self.database.owners(&present).await?;
            let mut may_be_orphans = Vec::new();
            for ((item, value), owner) in present.into_iter().zip(owners) {
                match owner {
                    Owner::Foreign => {}
                    Owner::Unsure if run.may_put_off && run.put_off.len() < MOST_PUT_OFF => run.put_off.push(item),
                    Owner::Row | Owner::Rule | Owner::Unsure => {
                        if scope_of(&item) == Some(Scope::Orphans) {
                            may_be_orphans.push((item, value));
                        } else {
                            concerned.push(item);
                        }
                    }
                }
            }
            for ((item, _), judged) in
                may_be_orphans.iter().zip(self.database.judge_or_doubt(&may_be_orphans, true).await?)
            {
                if judged.is_orphan() {
                    concerned.push(*item);
                }
            }
        }
        Ok(concerned)
    }

    /// Leaves out the keys that a neighbouring mirror has a row for.
    async fn without_mirrored<'a>(&self, items: Vec<Item<'a>>) -> Result<Vec<Item<'a>>> {
        let mut rest = Vec::new();
        for alike in items.chunk_by(|a, b| a.origin.target == b.origin.target) {
            let are_mirrored = match self.belong_to_others(self.plan.target(alike[0].origin.target), alike).await {
                // Deleting is safe even if the key is a mirror's, since the mirror then writes it again.
                Err(error) if is_mysql(&error) => vec![false; alike.len()],
                answers => answers?,
            };
            rest.extend(alike.iter().zip(are_mirrored).filter(|(_, is_mirrored)| !is_mirrored).map(|(item, _)| *item));
        }
        Ok(rest)
    }
}
