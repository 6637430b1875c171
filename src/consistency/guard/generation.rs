//! The guard's windows that close at about the same time. Keys are kept as fingerprints, and all go at once.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::consistency::Millis;
use crate::consistency::ticket::Ticket;
use crate::model::Change;
use crate::rules::{Catalog, Item, Origin, Scope, Sweeps, TableId, Target, TargetId};
use crate::template::split_field;
use crate::value::fingerprint;

/// Each write to a shared hash has all its watched fields read, so a page lists only this many for one hash.
const MOST_FIELDS: usize = 256;

#[derive(Clone, Copy)]
struct Watch {
    /// How long before its generation the window closes.
    early: u16,
    target: TargetId,
    table: TableId,
}

/// An open window over one name.
#[derive(Clone, Copy)]
pub struct Window {
    pub closes: Millis,
    pub origin: Origin,
    pub cover: Cover,
}

/// Why a name is watched. The later reasons leave less room for sparing its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    /// A sweep covers it, which concerns only some of the keys that fit.
    Sweep(Scope),
    /// A changed row gave it.
    Change,
}

/// A share of a generation's names. Starting another page, rather than doubling one table, needs no copy and no spare
/// room.
#[derive(Default)]
struct Page {
    /// Keys, fields and filled-in patterns.
    names: HashMap<u64, Watch>,
    /// The watched names within each shared hash.
    fields: HashMap<u64, Vec<Box<[u8]>>>,
    /// The page's memory, counted in the room that one fingerprint takes.
    cost: usize,
}

pub struct Generation {
    end: Millis,
    pub ticket: Ticket,
    /// The newest page comes last.
    pages: VecDeque<Page>,
    pub sweeps: Sweeps,
    has_patterns: bool,
    /// It watches keys that came from the log, and not only sweeps.
    pub has_log: bool,
    /// Something went unwatched for lack of room.
    pub lapsed: bool,
}

/// The memory of a name that is kept whole, in fingerprints.
pub fn cost_of(name: &[u8]) -> usize {
    8 + name.len() / 16
}

impl Generation {
    /// The end of the generation for a window that opens now.
    pub fn end_for(window: Millis, now: Millis) -> Millis {
        (now + window).next_multiple_of((window / 8).clamp(100, 60_000))
    }

    pub fn new(end: Millis, ticket: Ticket) -> Self {
        Self {
            end,
            ticket,
            pages: VecDeque::new(),
            sweeps: Sweeps::default(),
            has_patterns: false,
            has_log: false,
            lapsed: false,
        }
    }

    pub fn len(&self) -> usize {
        self.pages.iter().map(|page| page.names.len()).sum()
    }

    pub fn cost(&self) -> usize {
        self.pages.iter().map(|page| page.cost).sum()
    }

    /// Gives up its oldest names, and says how much room that made.
    pub fn lapse(&mut self) -> usize {
        self.lapsed = true;
        self.pages.pop_front().map_or(0, |page| page.cost)
    }

    /// Watches a name until `closes`, and returns the memory that this added, in fingerprints. A new page begins once
    /// the newest has reached `page_cost`.
    #[inline]
    pub fn watch(&mut self, target: &Target, item: Item<'_>, closes: Millis, page_cost: usize) -> usize {
        if self.pages.back().is_none_or(|newest| newest.cost >= page_cost) {
            let room = self.pages.back().map_or(0, |full| full.names.len());
            self.pages.push_back(Page {
                names: HashMap::with_capacity_and_hasher(room, Default::default()),
                ..Page::default()
            });
        }
        let page = self.pages.back_mut().expect("just made");
        let watch = Watch {
            early: (self.end - closes) as u16,
            target: target.id,
            table: item.origin.table.unwrap_or(TableId::MAX),
        };
        let is_new = page.names.insert(fingerprint(item.name), watch).is_none();
        let mut cost = usize::from(is_new);
        if target.is_field() && is_new {
            let names = page.fields.entry(fingerprint(split_field(item.name).0)).or_default();
            if names.len() < MOST_FIELDS {
                names.push(item.name.into());
            }
            cost += cost_of(item.name);
        }
        self.has_patterns |= target.is_pattern();
        page.cost += cost;
        cost
    }

    pub fn fields_of(&self, key: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.pages.iter().filter_map(move |page| page.fields.get(&fingerprint(key))).flatten().map(|name| &**name)
    }

    fn exact(&self, name: &[u8]) -> Option<Window> {
        let id = fingerprint(name);
        let watch = self.pages.iter().rev().find_map(|page| page.names.get(&id))?;
        let origin = Origin {
            target: watch.target,
            table: Some(watch.table).filter(|&table| table != TableId::MAX),
            change: Change::Update,
        };
        Some(Window { closes: self.end - Millis::from(watch.early), origin, cover: Cover::Change })
    }

    /// The window over a name: its own, a sweep's or a pattern's.
    pub fn window(&self, name: &[u8], catalog: &Catalog) -> Option<Window> {
        let own = self.exact(name).filter(|window| !catalog.plan.target(window.origin.target).is_pattern());
        if !self.has_patterns && self.sweeps.0.is_empty() {
            return own;
        }
        let wide = |target: &Target| {
            if let Some(sweep) = self.sweeps.0.get(&target.id)
                && !target.is_field()
                && catalog.gives_key(target, name)
            {
                return Some(Window {
                    closes: self.end,
                    origin: Origin::of(target.id),
                    cover: Cover::Sweep(sweep.scope),
                });
            }
            let mut found = None;
            if target.is_pattern() {
                target.template.patterns_over(name, |pattern| {
                    found = self.exact(pattern);
                    found.is_some()
                });
            }
            found
        };
        catalog.plan.candidates(name).filter_map(wide).chain(own).max_by_key(|window| (window.cover, window.closes))
    }
}
