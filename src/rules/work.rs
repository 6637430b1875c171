//! What is to be done to the cache, packed so that a row costs no allocation.

use std::collections::BTreeMap;

use super::catalog::follow::Lookup;
use super::plan::{Remedy, TargetKind};
use super::{Plan, TableId, Target, TargetId};
use crate::model::{Change, Value};
use crate::template::copying;

/// The template and the change that gave a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub target: TargetId,
    /// Where to look for the row first.
    pub table: Option<TableId>,
    pub change: Change,
}

impl Origin {
    /// For a key that was found in Redis.
    pub fn of(target: TargetId) -> Self {
        Self { target, table: None, change: Change::Update }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub origin: Origin,
    /// A key, a key with a field, a pattern, or the id of a lookup.
    pub name: &'a [u8],
    /// The column values that a refresh or a lookup needs, each behind its length.
    pub packed_values: &'a [u8],
}

const NULL: u32 = u32::MAX;
const MOST_BYTES: usize = 4 << 20;

impl<'a> Item<'a> {
    pub fn named(origin: Origin, name: &'a [u8]) -> Self {
        Self { origin, name, packed_values: &[] }
    }

    /// Whether a changed row gave it. Otherwise it was found in Redis, and may never have had a row here.
    pub fn is_from_row(&self) -> bool {
        self.origin.table.is_some() || !self.packed_values.is_empty()
    }

    pub fn values(&self) -> Vec<Value> {
        let (mut rest, mut values) = (self.packed_values, Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_le_bytes(*length);
            rest = after;
            values.push(rest.split_off(..length as usize).filter(|_| length != NULL).map(Vec::from));
        }
        values
    }
}

/// How a new item gets its name.
enum Name<'a> {
    Key(&'a Plan, &'a Target),
    Id(&'a [u8]),
}

#[derive(Clone, Debug, Default)]
pub struct Items {
    bytes: Vec<u8>,
    /// Where each item's name starts, its values start, and it ends.
    entries: Vec<(Origin, [u32; 3])>,
}

impl Items {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + std::mem::size_of_val(&self.entries[..])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Item<'_>> + DoubleEndedIterator + Clone {
        self.entries.iter().map(|&(origin, bounds)| {
            let [start, middle, end] = bounds.map(|bound| bound as usize);
            Item { origin, name: &self.bytes[start..middle], packed_values: &self.bytes[middle..end] }
        })
    }

    /// The last of each name, by template.
    pub fn unique(&self) -> Vec<Item<'_>> {
        let mut seen = foldhash::HashSet::default();
        let mut unique: Vec<_> =
            self.iter().rev().filter(|item| seen.insert((item.origin.target, item.name))).collect();
        unique.reverse();
        unique.sort_by_key(|item| item.origin.target);
        unique
    }

    pub fn push(&mut self, item: Item<'_>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(item.name);
        self.bytes.extend_from_slice(item.packed_values);
        self.entries.push((item.origin, [start, start + item.name.len(), self.bytes.len()].map(|bound| bound as u32)));
    }

    /// Adds an item with the first `values` columns, unless it has no name. `write` is as in `Template::render`.
    #[inline]
    fn build<E>(
        &mut self,
        origin: Origin,
        name: Name<'_>,
        values: usize,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let (bytes, mut middle) = (&mut self.bytes, 0);
        let start = bytes.len();
        let built = (|| {
            match name {
                Name::Id(id) => bytes.extend_from_slice(id),
                Name::Key(plan, target) => {
                    if !target.template.render(bytes, &mut write)? || plan.shields(target, &bytes[start..]) {
                        return Ok(false);
                    }
                }
            }
            middle = bytes.len();
            for column in 0..values {
                let at = bytes.len();
                bytes.extend_from_slice(&[0; 4]);
                let length = if write(column, bytes)? { (bytes.len() - at - 4) as u32 } else { NULL };
                bytes[at..at + 4].copy_from_slice(&length.to_le_bytes());
            }
            Ok(true)
        })();
        match built {
            Ok(true) => self.entries.push((origin, [start, middle, self.bytes.len()].map(|bound| bound as u32))),
            _ => self.bytes.truncate(start),
        }
        built
    }
}

impl<'a> Extend<Item<'a>> for Items {
    fn extend<I: IntoIterator<Item = Item<'a>>>(&mut self, items: I) {
        for item in items {
            self.push(item);
        }
    }
}

impl<'a> FromIterator<Item<'a>> for Items {
    fn from_iter<I: IntoIterator<Item = Item<'a>>>(items: I) -> Self {
        let mut all = Self::default();
        all.extend(items);
        all
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Only the keys whose row a foreign key has deleted or unlinked.
    Orphans,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Ddl,
    Statement,
    Cascade,
    PartialRow,
    Schema,
    LostLog,
    LostMarker,
    /// A mirror is new or edited, or may lack keys.
    Fill,
    UnknownEvent,
    Lookup,
    Overflow,
}

impl Reason {
    pub fn label(self) -> String {
        heck::AsSnakeCase(format!("{self:?}")).to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sweep {
    pub scope: Scope,
    pub reason: Reason,
}

/// At most one sweep for each template: the widest that was asked for.
#[derive(Clone, Debug, Default)]
pub struct Sweeps(pub BTreeMap<TargetId, Sweep>);

impl Sweeps {
    pub fn add(&mut self, target: TargetId, sweep: Sweep) {
        let known = self.0.entry(target).or_insert(sweep);
        if sweep.scope > known.scope {
            *known = sweep;
        }
    }

    pub fn add_all(&mut self, targets: impl IntoIterator<Item = TargetId>, reason: Reason) {
        for target in targets {
            self.add(target, Sweep { scope: Scope::All, reason });
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Work {
    pub deletes: Items,
    pub refreshes: Items,
    pub lookups: Items,
    /// Filled-in patterns, and keys whose other spellings are to go too.
    pub patterns: Items,
    pub sweeps: Sweeps,
}

impl Work {
    fn lists(&self) -> [&Items; 4] {
        [&self.deletes, &self.refreshes, &self.lookups, &self.patterns]
    }

    pub fn is_empty(&self) -> bool {
        self.deletes.is_empty() && !self.waits_for_visibility()
    }

    /// Whether any of it reads rows or scans, and so is wasted until the change can be seen.
    pub fn waits_for_visibility(&self) -> bool {
        !self.sweeps.0.is_empty() || self.lists()[1..].iter().any(|items| !items.is_empty())
    }

    pub fn len(&self) -> usize {
        self.lists().iter().map(|items| items.len()).sum()
    }

    pub fn size(&self) -> usize {
        self.lists().iter().map(|items| items.size()).sum::<usize>() + 16 * self.sweeps.0.len()
    }

    pub fn append(&mut self, other: &Self) {
        let ours = [&mut self.deletes, &mut self.refreshes, &mut self.lookups, &mut self.patterns];
        ours.into_iter().zip(other.lists()).for_each(|(ours, theirs)| ours.extend(theirs.iter()));
        for (&target, &sweep) in &other.sweeps.0 {
            self.sweeps.add(target, sweep);
        }
    }

    /// Drops all that concerns the templates which `is_done` picks.
    pub fn remove(&mut self, is_done: impl Fn(TargetId) -> bool) {
        for items in [&mut self.deletes, &mut self.refreshes, &mut self.lookups, &mut self.patterns] {
            *items = items.iter().filter(|item| !is_done(item.origin.target)).collect();
        }
        self.sweeps.0.retain(|&target, _| !is_done(target));
    }

    /// For work that piles up with nothing to slow its source.
    pub fn cap(&mut self, plan: &Plan) {
        if self.size() > MOST_BYTES {
            self.patterns = self.patterns.unique().into_iter().collect();
            if self.size() > MOST_BYTES / 2 {
                self.collapse(plan);
            }
        }
    }

    /// Trades the keys for sweeps, which take no room.
    pub fn collapse(&mut self, plan: &Plan) {
        let mut sweeps = std::mem::take(&mut self.sweeps);
        for item in self.lists().into_iter().flat_map(Items::iter) {
            sweeps.add_all(plan.target(item.origin.target).rule.targets.clone(), Reason::Overflow);
        }
        *self = Self { sweeps, ..Self::default() };
    }

    /// Adds a template's key to the list that its rule calls for.
    #[inline]
    pub fn add_key<E>(
        &mut self,
        plan: &Plan,
        origin: Origin,
        write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let target = plan.target(origin.target);
        let (items, values) = match (target.kind, target.rule.effect.on_change()) {
            (TargetKind::Pattern, _) => (&mut self.patterns, 0),
            (_, Remedy::Delete) => (&mut self.deletes, 0),
            (_, Remedy::Rewrite) => (&mut self.refreshes, target.template.columns.len()),
        };
        items.build(origin, Name::Key(plan, target), values, write)
    }

    /// As `add_key`, for values that are text already.
    pub fn add_filled<'a>(&mut self, plan: &Plan, origin: Origin, value: impl Fn(usize) -> Option<&'a [u8]>) -> bool {
        self.add_key(plan, origin, copying(value)) == Ok(true)
    }

    /// Adds a key that was found in Redis.
    pub fn add_found(&mut self, remedy: Remedy, item: Item<'_>) {
        match remedy {
            Remedy::Delete => self.deletes.push(item),
            Remedy::Rewrite => self.refreshes.push(item),
        }
    }

    /// Has a scan find the key in any spelling.
    pub fn add_spellings<E>(
        &mut self,
        plan: &Plan,
        origin: Origin,
        write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        self.patterns.build(origin, Name::Key(plan, plan.target(origin.target)), 0, write)
    }

    pub fn add_lookup<E>(
        &mut self,
        origin: Origin,
        lookup: &Lookup,
        inputs: usize,
        write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        self.lookups.build(origin, Name::Id(&lookup.id), inputs, write)
    }
}
