//! The guard: for a window after a key is cleared, whatever others write to it is judged, and goes at the latest
//! when the window closes.
//!
//! Memory is capped. A generation that gives up its oldest keys to make room, or has no room for a fill, lapses: its
//! stretch of the log is cleared again when it closes.

mod fill;
mod generation;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use foldhash::HashMap;

use self::fill::Fill;
pub use self::fill::Finding;
pub use self::generation::Cover;
use self::generation::{Generation, Window, cost_of};
use super::Millis;
use super::ticket::Ticket;
use crate::rules::{Catalog, Item, Items, Origin, Plan, Sweeps};
use crate::value::fingerprint;

/// This many fingerprints just fit a hash table of 2 MiB.
const LARGEST_PAGE: usize = 7 << 14;
const OWN_WRITES_PER_TABLE: usize = 7 << 12;

/// A value to read and judge.
pub struct Suspect {
    pub name: Box<[u8]>,
    pub origin: Origin,
    pub cover: Cover,
    /// This value needs no judging.
    pub known: Option<u64>,
    pub ticket: Ticket,
    /// Its window is over, so no row is read for it: only a value that was proved whole stays.
    pub closing: bool,
    scans: u64,
    epoch: u64,
}

/// What a generation couldn't watch, and so is cleared again.
pub struct Lapse {
    pub ticket: Ticket,
    pub reread: bool,
    pub sweeps: Sweeps,
}

pub struct Guard {
    plan: Rc<Plan>,
    /// In fingerprints; the same again is allowed for fills. With no tracking it is 0.
    capacity: usize,
    /// By the time at which they close.
    generations: BTreeMap<Millis, Generation>,
    cost: usize,
    fills: HashMap<u64, Fill>,
    fills_cost: usize,
    written: VecDeque<u64>,
    timers: BTreeSet<(Millis, u64)>,
    /// The values that the daemon itself last wrote. When the first table is full, the second is dropped.
    own: [HashMap<u64, u64>; 2],
    /// How often sweeps or patterns have been watched.
    scans: u64,
    epoch: u64,
}

impl Guard {
    pub fn new(plan: Rc<Plan>, capacity: usize) -> Self {
        let (generations, fills, written, timers, own) = Default::default();
        Self { plan, capacity, generations, cost: 0, fills, fills_cost: 0, written, timers, own, scans: 0, epoch: 0 }
    }

    pub fn watched_keys(&self) -> usize {
        self.generations.values().map(Generation::len).sum()
    }

    fn generation<'a>(all: &'a mut BTreeMap<Millis, Generation>, end: Millis, ticket: &Ticket) -> &'a mut Generation {
        let generation = all.entry(end).or_insert_with(|| Generation::new(end, ticket.for_guard()));
        generation.ticket.merge(&ticket.for_guard());
        generation
    }

    /// Opens a window on keys or patterns that are about to be cleared. `again` says that it is for the same change.
    pub fn watch(&mut self, items: &Items, now: Millis, ticket: &Ticket, again: bool) {
        for item in items.iter().take(if self.fills.is_empty() && self.own.iter().all(HashMap::is_empty) {
            0
        } else {
            usize::MAX
        }) {
            if again { self.doubt(item.name) } else { self.forget(item.name) }
        }
        let (plan, mut items) = (self.plan.clone(), items.iter().filter(|_| ticket.guarded).peekable());
        let window_of = |item: &Item<'_>| plan.target(item.origin.target).rule.window;
        while let Some(window) = items.peek().map(window_of) {
            let run = std::iter::from_fn(|| items.next_if(|item| window_of(item) == window));
            if window.is_zero() {
                run.for_each(drop);
                continue;
            }
            let (window, mut fields) = (window.as_millis() as Millis, Vec::new());
            let (end, closes) = (Generation::end_for(window, now), now + window);
            let (generation, page) =
                (Self::generation(&mut self.generations, end, ticket), LARGEST_PAGE.min(self.capacity.div_ceil(3)));
            generation.has_log = true;
            generation.lapsed |= self.capacity == 0;
            for item in run.filter(|_| self.capacity > 0) {
                let target = plan.target(item.origin.target);
                self.scans += u64::from(target.is_pattern());
                self.cost += generation.watch(target, item, closes, page);
                fields.extend(target.is_field().then_some(item));
            }
            // Most stalls are short, so the newest keys matter most; and a flood should cost only its own generation.
            while self.cost > self.capacity {
                self.cost -= self
                    .generations
                    .values_mut()
                    .max_by_key(|generation| generation.cost())
                    .map_or(0, Generation::lapse);
            }
            // Our own write to a shared hash can hide another client's from tracking, so each field is read at the end.
            for item in fields {
                self.open_fill(item.name, end, Window { closes, origin: item.origin, cover: Cover::Change });
            }
        }
    }

    /// Opens a window on every key of these templates.
    pub fn watch_sweeps(&mut self, sweeps: &Sweeps, now: Millis, ticket: &Ticket) {
        for (&id, &sweep) in sweeps.0.iter().filter(|_| ticket.guarded) {
            let target = self.plan.target(id);
            if !target.rule.window.is_zero() {
                let end = Generation::end_for(target.rule.window.as_millis() as Millis, now);
                let generation = Self::generation(&mut self.generations, end, ticket);
                generation.sweeps.add(id, sweep);
                self.scans += 1;
                self.own.iter_mut().for_each(HashMap::clear);
                // Redis doesn't say which field was written.
                generation.lapsed |= self.capacity == 0 || target.is_field();
            }
        }
    }

    /// For a key that is being cleared for a new change.
    fn forget(&mut self, name: &[u8]) {
        self.wrote(name, None);
        self.remove(fingerprint(name));
    }

    fn remove(&mut self, id: u64) {
        if let Some(fill) = self.fills.remove(&id) {
            self.timers.remove(&(fill.due(), id));
            self.fills_cost -= cost_of(&fill.name);
        }
    }

    /// For a key whose value is cleared or written once more: a verdict from before says nothing.
    pub fn doubt(&mut self, name: &[u8]) {
        if let Some(fill) = self.fills.get_mut(&fingerprint(name)) {
            self.epoch += 1;
            fill.doubt(self.epoch);
        }
    }

    /// Notes what the daemon itself put under a key, or that it has no value of its own there.
    pub fn wrote(&mut self, name: &[u8], value: Option<u64>) {
        let id = fingerprint(name);
        self.own.iter_mut().for_each(|own| _ = own.remove(&id));
        if self.own[0].len() == OWN_WRITES_PER_TABLE {
            self.own.swap(0, 1);
            self.own[0].clear();
        }
        self.own[0].extend(value.filter(|_| self.capacity > 0).map(|value| (id, value)));
    }

    fn own_value(&self, id: u64) -> Option<u64> {
        self.own.iter().find_map(|own| own.get(&id).copied())
    }

    /// Redis says that somebody wrote this key.
    pub fn written(&mut self, key: &[u8], catalog: &Catalog, now: Millis) {
        let fields: Vec<_> =
            self.generations.values().flat_map(|generation| generation.fields_of(key)).map(Vec::from).collect();
        for name in fields.iter().map(|name| &**name).chain([key]) {
            let windows =
                self.generations.iter().filter_map(|(&end, generation)| Some((end, generation.window(name, catalog)?)));
            let open = windows.filter(|(_, window)| window.closes > now);
            if let Some((end, window)) = open.max_by_key(|(_, window)| (window.cover, window.closes)) {
                self.open_fill(name, end, window);
            }
            let id = fingerprint(name);
            if let Some(fill) = self.fills.get_mut(&id) {
                fill.written_at_scan = self.scans;
                self.written.extend((!std::mem::replace(&mut fill.queued, true)).then_some(id));
            }
        }
    }

    /// Makes sure that the name is looked at when its window, which is in the generation of `end`, closes.
    fn open_fill(&mut self, name: &[u8], end: Millis, Window { closes, origin, cover }: Window) {
        let (id, generation) = (fingerprint(name), self.generations.get_mut(&end).expect("the window's generation"));
        let fill = match self.fills.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if self.fills_cost >= self.capacity => return generation.lapsed = true,
            Entry::Vacant(place) => {
                self.epoch += 1;
                self.fills_cost += cost_of(name);
                place.insert(Fill::new(name, origin, cover, closes, generation.ticket.clone(), self.epoch))
            }
        };
        self.timers.remove(&(fill.due(), id));
        fill.closes = fill.closes.max(closes);
        fill.cover = fill.cover.max(cover);
        self.timers.insert((fill.due(), id));
    }

    pub fn has_written(&self) -> bool {
        !self.written.is_empty()
    }

    /// When an eviction or the end of a window is next due.
    pub fn next_wake(&self) -> Option<Millis> {
        self.timers.first().map(|timer| timer.0).into_iter().chain(self.generations.keys().next().copied()).min()
    }

    /// Values whose time has come, and values that were written. Each must come back through `settle`.
    pub fn take_suspects(&mut self, now: Millis, most_due: usize, most_written: usize) -> Vec<Suspect> {
        let mut ids: BTreeSet<_> = self.timers.range(..(now + 1, 0)).take(most_due).map(|timer| timer.1).collect();
        ids.extend(self.written.drain(..self.written.len().min(most_written)));
        // What is read now includes every write so far, however far back it waits in the queue.
        for id in &ids {
            self.fills.entry(*id).and_modify(|fill| fill.queued = false);
        }
        let suspect = |id| {
            let fill: &Fill = self.fills.get(&id)?;
            Some(Suspect {
                name: fill.name.clone(),
                origin: fill.origin,
                cover: fill.cover,
                known: self.own_value(id).or(fill.known()),
                ticket: fill.ticket.clone(),
                closing: fill.closes <= now,
                epoch: fill.epoch,
                scans: self.scans,
            })
        };
        ids.into_iter().filter_map(suspect).collect()
    }

    /// Says whether to evict the suspect's value.
    pub fn settle(&mut self, suspect: &Suspect, finding: &Finding, now: Millis) -> bool {
        let id = fingerprint(&*suspect.name);
        let is_own = matches!(finding, Finding::Unchanged) && self.own_value(id) == suspect.known;
        // A newer clear has dealt with the value that was read.
        let Some(fill) = self.fills.get_mut(&id).filter(|fill| fill.epoch == suspect.epoch) else { return false };
        let is_spared = fill.cover != Cover::Change && matches!(finding, Finding::Value { concerned: false, .. });
        let has_closed = suspect.closing && fill.closes <= now;
        self.timers.remove(&(fill.due(), id));
        if matches!(finding, Finding::Value { .. }) {
            fill.judged_at_scan = suspect.scans;
        }
        let evicts = match has_closed {
            _ if is_own || is_spared => false,
            true => !fill.outlives_window(finding),
            false => fill.settle(finding, now),
        };
        // A value that has come since the one that was read needs its own look, unless it goes with this one.
        let is_field = self.plan.target(fill.origin.target).is_field();
        if (has_closed && (evicts || !fill.queued)) || ((is_own || is_spared) && !fill.queued && !is_field) {
            self.remove(id);
        } else {
            self.timers.insert((fill.due(), id));
        }
        evicts
    }

    /// Ends the generations whose windows have closed.
    pub fn close(&mut self, now: Millis) -> Vec<Lapse> {
        let mut lapses = Vec::new();
        while let Some(entry) = self.generations.first_entry().filter(|entry| *entry.key() <= now) {
            self.cost -= entry.get().cost();
            let Generation { ticket, sweeps, has_log, lapsed, .. } = entry.remove();
            lapses.extend(lapsed.then_some(Lapse { ticket, reread: has_log, sweeps }));
        }
        lapses
    }
}

/// Orders of events that the simulation reaches too rarely.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::consistency::ticket::Holds;
    use crate::model::{Point, Position};
    use crate::rules::catalog::facts::KnownKeys;
    use crate::rules::{Conventions, Item, Reason};
    use crate::value::judge::Verdict;

    const KEY: &[u8] = b"k:1";
    const WINDOW: Millis = 8000;

    fn setup(capacity: usize) -> (Guard, Catalog, Items, Ticket) {
        let yaml = "{mysql: {url: 'mysql://u@db'}, redis: {url: 'redis://cache'}, guard: {window: 8s},
        rules: [{table: a.b, key: 'k:{id}'}]}";
        let plan = Rc::new(Plan::new(&Config::read(yaml.as_bytes()).unwrap()).unwrap());
        let from = Holds::new().hold(Position::default());
        let ticket = Ticket { from, to: Point::default(), unapplied: None, guarded: true };
        let items = Items::from_iter([Item::named(Origin::of(0), KEY)]);
        (
            Guard::new(plan.clone(), capacity),
            Catalog::new(plan, Conventions::default(), &KnownKeys::new()),
            items,
            ticket,
        )
    }

    fn fresh(whole: bool) -> Finding {
        Finding::Value { fingerprint: 7, verdict: Verdict::Fresh { whole }, concerned: true }
    }

    #[test]
    fn a_verdict_from_before_the_commit_showed_isnt_remembered() {
        let (mut guard, catalog, items, ticket) = setup(100);
        guard.watch(&items, 0, &ticket, false);
        guard.written(KEY, &catalog, 1);
        let early = guard.take_suspects(1, 10, 10);
        guard.watch(&items, 2, &ticket, true);
        guard.settle(&early[0], &fresh(true), 3);
        guard.written(KEY, &catalog, 4);
        assert_eq!(guard.take_suspects(4, 10, 10)[0].known, None);
    }

    #[test]
    fn a_write_in_a_renewed_window_goes_when_that_one_closes() {
        let (mut guard, catalog, items, ticket) = setup(100);
        for now in [0, 3000] {
            guard.watch(&items, now, &ticket, now > 0);
            guard.written(KEY, &catalog, now);
            let suspects = guard.take_suspects(now, 10, 10);
            assert!(!guard.settle(&suspects[0], &fresh(false), now));
        }
        assert!(guard.take_suspects(3000 + WINDOW - 1, 10, 10).is_empty());
        let closing = guard.take_suspects(3000 + WINDOW, 10, 10);
        assert!(guard.settle(&closing[0], &fresh(false), 3000 + WINDOW));
    }

    #[test]
    fn a_whole_value_that_is_written_again_after_a_sweep_is_judged_again() {
        let ((mut guard, catalog, items, ticket), mut sweeps) = (setup(100), Sweeps::default());
        sweeps.add_all([0], Reason::Ddl);
        guard.watch(&items, 0, &ticket, false);
        let look = |guard: &mut Guard, now| {
            guard.written(KEY, &catalog, now);
            let suspect = guard.take_suspects(now, 10, 10).remove(0);
            guard.settle(&suspect, &fresh(true), now);
            suspect.known
        };
        assert_eq!([look(&mut guard, 1), look(&mut guard, 2)], [None, Some(7)]);
        guard.watch_sweeps(&sweeps, 3, &ticket);
        assert_eq!([look(&mut guard, 4), look(&mut guard, 5)], [None, Some(7)]);
    }

    #[test]
    fn a_sweep_is_done_again_only_where_there_is_no_tracking() {
        for (capacity, again) in [(0, 1), (100, 0)] {
            let ((mut guard, _, _, ticket), mut sweeps) = (setup(capacity), Sweeps::default());
            sweeps.add_all([0], Reason::Ddl);
            guard.watch_sweeps(&sweeps, 0, &ticket);
            assert!(guard.close(WINDOW - 1).is_empty());
            assert_eq!(guard.close(WINDOW).iter().map(|lapse| lapse.sweeps.0.len()).sum::<usize>(), again);
        }
    }
}
