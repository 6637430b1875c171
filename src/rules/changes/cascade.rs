//! What foreign keys do to other tables when a row changes. Before MySQL 9.6, no server logs those rows.

use std::rc::Rc;

use crate::model::{Change, ForeignKey, Reaction, Table};
use crate::rules::Catalog;

/// An unlogged change to some rows of a table.
#[derive(Clone)]
pub struct Cascade {
    /// The logged change that sets it off; for an update, one of `trigger_columns` must change.
    pub trigger: Change,
    pub trigger_columns: Vec<usize>,
    pub table: Rc<Table>,
    pub change: Change,
    /// The columns that an update writes, and the generated ones that follow them.
    pub changed: Vec<usize>,
    /// Whether it writes NULL to them.
    pub nulls: bool,
    /// Pairs of this table's column and the logged table's column with the same value.
    pub known: Vec<(usize, usize)>,
}

impl Cascade {
    fn identity(&self) -> impl PartialEq {
        (self.trigger, &self.trigger_columns, &self.table.name, self.change, &self.changed, self.nulls, &self.known)
    }

    /// Returns the cascade that this one sets off in a child table, if its foreign key reacts to it.
    fn through(&self, child: &Rc<Table>, key: &ForeignKey, is_first: bool) -> Option<Self> {
        let columns = child.find_all(&key.columns)?;
        let parents: Vec<_> = key.parent_columns.iter().map(|name| self.table.find(name)).collect();
        let may_change = |parent: &Option<usize>| parent.is_none_or(|parent| self.changed.contains(&parent));
        let reaction = if self.change == Change::Delete {
            key.on_delete
        } else if parents.iter().any(may_change) {
            key.on_update
        } else {
            Reaction::Nothing
        };
        if reaction == Reaction::Nothing {
            return None;
        }
        let source =
            |parent: Option<usize>| self.known.iter().find(|(column, _)| Some(*column) == parent).map(|known| known.1);
        let deletes = self.change == Change::Delete && reaction == Reaction::Cascade;
        let trigger_columns = if is_first {
            parents.iter().copied().collect::<Option<_>>().unwrap_or_default()
        } else {
            self.trigger_columns.clone()
        };
        let mut known = Vec::new();
        // A cascading update of a NULLed column writes NULL, not the logged row's new value.
        if !self.nulls {
            for (&column, &parent) in columns.iter().zip(&parents) {
                if let Some(logged) = source(parent) {
                    known.push((column, logged));
                }
            }
        }
        Some(Self {
            trigger: self.trigger,
            trigger_columns,
            table: child.clone(),
            change: if deletes { Change::Delete } else { Change::Update },
            nulls: reaction == Reaction::SetNull,
            known,
            changed: if deletes { Vec::new() } else { child.with_dependents(columns) },
        })
    }
}

/// Every cascade from a table, at any depth.
pub fn from(catalog: &Catalog, root: &Rc<Table>) -> Vec<Cascade> {
    let all = || 0..root.columns.len();
    let start = |change| Cascade {
        trigger: change,
        trigger_columns: Vec::new(),
        table: root.clone(),
        change,
        changed: all().collect(),
        nulls: false,
        known: all().zip(all()).collect(),
    };
    // The search starts from the logged changes themselves, which are left out of the result.
    let mut found = vec![start(Change::Delete), start(Change::Update)];
    let roots = found.len();
    let mut next = 0;
    while let Some(parent) = found.get(next).cloned() {
        for child in catalog.children(&parent.table.name).filter_map(|name| catalog.entry(name)?.relation.table()) {
            let keys = child.foreign_keys.iter().filter(|key| key.parent == parent.table.name);
            for cascade in keys.filter_map(|key| parent.through(child, key, next < roots)) {
                if !found[roots..].iter().any(|known| known.identity() == cascade.identity()) {
                    found.push(cascade);
                }
            }
        }
        next += 1;
    }
    found.split_off(roots)
}
