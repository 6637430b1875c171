//! Requests to sweep a template's keys, for changes whose exact keys can't be known.

use std::collections::BTreeMap;

use crate::rules::TargetId;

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
