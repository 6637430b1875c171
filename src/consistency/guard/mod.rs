//! The guard: for a window after a key is cleared, whatever others write to it is judged, and goes at the latest
//! when the window closes.
//!
//! Memory is capped. A generation that gives up its oldest keys to make room, or has no room for a fill, lapses: its
//! stretch of the log is cleared again when it closes.

mod fill;
mod generation;
mod own_writes;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use foldhash::HashMap;

use self::fill::Fill;
pub use self::fill::Finding;
pub use self::generation::Cover;
use self::generation::{Generation, Window, cost_of};
use self::own_writes::OwnWrites;
use super::Millis;
use super::ticket::Ticket;
use crate::rules::{Catalog, Item, Items, Origin, Plan, Sweeps};
use crate::value::fingerprint;

/// This many fingerprints just fit a hash table of 2 MiB.
const LARGEST_PAGE: usize = 7 << 14;

/// A value to read and judge.
pub struct Suspect {
    pub name: Box<[u8]>,
    pub origin: Origin,
    pub cover: Cover,
    /// The fingerprint of a value that needs no judging.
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
    /// The memory allowed for watched names, in fingerprints, and again for fills. With no tracking it is 0.
    capacity: usize,
    /// The generations, by the time at which they close.
    generations: BTreeMap<Millis, Generation>,
    cost: usize,
    fills: HashMap<u64, Fill>,
    fills_cost: usize,
    written: VecDeque<u64>,
    timers: BTreeSet<(Millis, u64)>,
    own: OwnWrites,
    /// How often sweeps or patterns have been watched.
    scans: u64,
    epoch: u64,
}

impl Guard {
    pub fn new(plan: Rc<Plan>, capacity: usize) -> Self {
        Self {
            plan,
            capacity,
            generations: BTreeMap::new(),
            cost: 0,
            fills: HashMap::default(),
            fills_cost: 0,
            written: VecDeque::new(),
            timers: BTreeSet::new(),
            own: OwnWrites::default(),
            scans: 0,
            epoch: 0,
        }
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
        // Usually nothing is remembered of any key, and then hashing each name here would be wasted.
        if !self.fills.is_empty() || !self.own.is_empty() {
            for item in items.iter() {
                if again {
                    self.doubt(item.name);
                } else {
                    self.forget(item.name);
                }
            }
        }
        if !ticket.guarded {
            return;
        }
        let plan = self.plan.clone();
        let window_of = |item: &Item<'_>| plan.target(item.origin.target).rule.window;
        let mut items = items.iter().peekable();
        while let Some(window) = items.peek().map(window_of) {
            if window.is_zero() {
                items.next();
                continue;
            }
            // Neighbours with the same window share a generation, which is then looked up only once.
            let run = std::iter::from_fn(|| items.next_if(|item| window_of(item) == window));
            self.watch_run(run, window.as_millis() as Millis, now, ticket);
        }
    }

    /// Opens windows of one length. It always takes the whole run, so that the caller moves on.
    fn watch_run<'a>(&mut self, run: impl Iterator<Item = Item<'a>>, window: Millis, now: Millis, ticket: &Ticket) {
        let end = Generation::end_for(window, now);
        let closes = now + window;
        let page_cost = LARGEST_PAGE.min(self.capacity.div_ceil(3));
        let generation = Self::generation(&mut self.generations, end, ticket);
        generation.has_log = true;
        let mut fields = Vec::new();
        for item in run {
            if self.capacity == 0 {
                generation.lapsed = true;
                continue;
            }
            let target = self.plan.target(item.origin.target);
            if target.is_pattern() {
                self.scans += 1;
            }
            self.cost += generation.watch(target, item, closes, page_cost);
            if target.is_field() {
                fields.push(item);
            }
        }
        // Most stalls are short, so the newest keys matter most; and a flood should cost only its own generation.
        while self.cost > self.capacity {
            let largest = self.generations.values_mut().max_by_key(|generation| generation.cost());
            self.cost -= largest.map_or(0, Generation::lapse);
        }
        // Our own write to a shared hash can hide another client's from tracking, so each field is read at the end.
        for item in fields {
            self.open_fill(item.name, end, Window { closes, origin: item.origin, cover: Cover::Change });
        }
    }

    /// Opens a window on every key of these templates.
    pub fn watch_sweeps(&mut self, sweeps: &Sweeps, now: Millis, ticket: &Ticket) {
        if !ticket.guarded {
            return;
        }
        for (&id, &sweep) in &sweeps.0 {
            let target = self.plan.target(id);
            if !target.rule.window.is_zero() {
                let end = Generation::end_for(target.rule.window.as_millis() as Millis, now);
                let generation = Self::generation(&mut self.generations, end, ticket);
                generation.sweeps.add(id, sweep);
                self.scans += 1;
                self.own.clear();
                // Redis doesn't say which field was written.
                generation.lapsed |= self.capacity == 0 || target.is_field();
            }
        }
    }

    /// Drops all that is known of a key's value, because the key is being cleared for a new change.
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

    /// Voids the earlier verdicts on a key, because its value is being cleared or written once more.
    pub fn doubt(&mut self, name: &[u8]) {
        if let Some(fill) = self.fills.get_mut(&fingerprint(name)) {
            self.epoch += 1;
            fill.doubt(self.epoch);
        }
    }

    /// Notes what the daemon itself put under a key, or that it has no value of its own there.
    pub fn wrote(&mut self, name: &[u8], value: Option<u64>) {
        // With no tracking, no write is ever reported, so there is nothing to tell the daemon's own from.
        let value = if self.capacity == 0 { None } else { value };
        self.own.set(fingerprint(name), value);
    }

    /// Takes Redis's report that somebody wrote this key, and queues the key to be judged if it is watched.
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
                if !fill.queued {
                    fill.queued = true;
                    self.written.push_back(id);
                }
            }
        }
    }

    /// Makes sure that the name is looked at when its window, which is in the generation of `end`, closes.
    fn open_fill(&mut self, name: &[u8], end: Millis, Window { closes, origin, cover }: Window) {
        let id = fingerprint(name);
        let generation = self.generations.get_mut(&end).expect("the window's generation");
        let fill = match self.fills.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if self.fills_cost >= self.capacity => {
                generation.lapsed = true;
                return;
            }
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
            if let Some(fill) = self.fills.get_mut(id) {
                fill.queued = false;
            }
        }
        let suspect = |id| {
            let fill: &Fill = self.fills.get(&id)?;
            Some(Suspect {
                name: fill.name.clone(),
                origin: fill.origin,
                cover: fill.cover,
                known: self.own.get(id).or(fill.known()),
                ticket: fill.ticket.clone(),
                closing: fill.closes <= now,
                epoch: fill.epoch,
                scans: self.scans,
            })
        };
        ids.into_iter().filter_map(suspect).collect()
    }

    /// Takes in what was found under a suspect's name, and returns whether to evict that value.
    pub fn settle(&mut self, suspect: &Suspect, finding: &Finding, now: Millis) -> bool {
        let id = fingerprint(&*suspect.name);
        let is_own = matches!(finding, Finding::Unchanged) && self.own.get(id) == suspect.known;
        // A newer clear has dealt with the value that was read.
        let Some(fill) = self.fills.get_mut(&id).filter(|fill| fill.epoch == suspect.epoch) else { return false };
        let is_spared = fill.cover != Cover::Change && matches!(finding, Finding::Value { concerned: false, .. });
        let has_closed = suspect.closing && fill.closes <= now;
        self.timers.remove(&(fill.due(), id));
        if matches!(finding, Finding::Value { .. }) {
            fill.judged_at_scan = suspect.scans;
        }
        let evicts = if is_own || is_spared {
            false
        } else if has_closed {
            !fill.outlives_window(finding)
        } else {
            fill.settle(finding, now)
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
            if lapsed {
                lapses.push(Lapse { ticket, reread: has_log, sweeps });
            }
        }
        lapses
    }
}
