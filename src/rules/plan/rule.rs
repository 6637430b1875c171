//! One rule, and which of its settings go together.

use std::ops::Range;
use std::time::Duration;

use crate::config::{Action, Conditions, Missing, RuleConfig, ValueConfig, ValueType};
use crate::model::{Change, Table, TableName, same_name};
use crate::rules::TargetId;
use crate::sql::select::Select;
use crate::telemetry::metrics::RuleMetrics;

pub struct Rule {
    pub index: usize,
    pub name: String,
    pub tables: Vec<TableName>,
    pub targets: Range<TargetId>,
    pub events: Vec<Change>,
    pub columns: Vec<String>,
    pub when: Conditions,
    pub lookup: Option<Select>,
    pub publish: Option<String>,
    pub window: Duration,
    pub action: Action,
    pub value: ValueConfig,
    pub query: Option<Select>,
    pub exists: Conditions,
    pub ttl: Option<Duration>,
    pub jitter: Duration,
    pub missing: Option<Missing>,
    /// Changes with anything that is written in the rule, but its name.
    pub fingerprint: String,
    /// What it is called in a checkpoint of format 1.
    pub fingerprint_in_format_1: String,
    pub metrics: RuleMetrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// Whatever the application gave the key.
    Unchanged,
    Never,
    After(Duration),
}

impl Rule {
    /// The columns that its value and its conditions are made of.
    pub fn value_columns(&self, table: &Table) -> Vec<usize> {
        let parameters = self.query.iter().flat_map(|query| &query.parameters).chain(self.exists.keys());
        let named =
            parameters.chain(self.when.keys()).map(|name| &**name).chain(self.value.columns.iter().map(|name| &**name));
        match self.writes_every_column() {
            true => (0..table.columns.len()).collect(),
            false => named.filter_map(|name| table.find(name)).collect(),
        }
    }

    /// Without `columns`, a cached value may hold any of them.
    pub fn depends_on_every_column(&self) -> bool {
        self.columns.is_empty() || self.writes_every_column()
    }

    /// Whether a change to this column of its table can change a value. Those of the conditions count too, since a
    /// row that comes to meet one may have changed unseen meanwhile.
    pub fn depends_on(&self, column: &str) -> bool {
        let parameters = self.lookup.iter().chain(&self.query).flat_map(|select| &select.parameters);
        let named = self.columns.iter().chain(self.when.keys()).chain(self.exists.keys()).chain(parameters);
        let mut names = named.map(|name| &**name).chain(self.value.columns.iter().map(|name| &**name));
        self.depends_on_every_column() || names.any(|name| same_name(name, column))
    }

    pub fn has_sql(&self) -> bool {
        self.lookup.is_some() || self.query.is_some()
    }

    pub fn writes_every_column(&self) -> bool {
        self.action != Action::Delete && self.query.is_none() && self.value.columns.is_empty()
    }

    /// The expiry of a value that is written now, with its jitter.
    pub fn expiry(&self) -> Expiry {
        match self.ttl {
            Some(ttl) => Expiry::After(ttl + self.jitter.mul_f64(fastrand::f64())),
            None if self.action == Action::Mirror => Expiry::Never,
            None => Expiry::Unchanged,
        }
    }
}

/// The first thing in a rule that can't go with the rest of it.
pub fn contradiction(rule: &RuleConfig) -> Option<&'static str> {
    let writes = rule.action != Action::Delete;
    let value = rule.value.clone().unwrap_or_default();
    let shapes_columns = !value.columns.is_empty()
        || !value.rename.is_empty()
        || value.case.is_some()
        || value.r#type == ValueType::Hash;
    let missing_ttl = rule.missing.as_ref().and_then(|missing| missing.ttl);
    let expires = rule.ttl.is_some() || rule.jitter.is_some() || missing_ttl.is_some();
    let contradictions = [
        (rule.table.is_empty(), "it has no `table`; name one as DATABASE.TABLE"),
        (
            rule.key.is_empty() && rule.pattern.is_empty(),
            "it has no `key` or `pattern`; add one like key: \"product:{id}\"",
        ),
        (
            rule.events.as_ref().is_some_and(|events| events.is_empty()),
            "`events` is empty; list insert, update or delete, or leave it out",
        ),
        (
            rule.when.values().chain(rule.exists.values()).any(|values| values.is_empty()),
            "a condition lists no values; give at least one",
        ),
        (rule.field.is_some() && !rule.pattern.is_empty(), "`field` goes with `key`, not with `pattern`"),
        (writes && !rule.pattern.is_empty(), "a `pattern` can only be deleted; give it a rule of its own"),
        (
            !writes && (rule.value.is_some() || expires || rule.missing.is_some()),
            "`value`, `ttl`, `jitter` and `missing` need `action: refresh` or `action: mirror`",
        ),
        (
            value.query.is_some() && shapes_columns,
            "`value.query` gives the whole value; leave out `columns`, `rename`, `case` and `type`",
        ),
        (
            writes && rule.lookup.is_some() && value.query.is_none(),
            "a `lookup` leads away from the row, so its value needs `value.query`",
        ),
        (
            rule.lookup.is_some() && !rule.exists.is_empty(),
            "`exists` doesn't go with `lookup`; put the condition in the SQL",
        ),
        (
            rule.field.is_some() && (expires || value.r#type == ValueType::Hash),
            "a `field` holds one string, with no `ttl` of its own",
        ),
        (rule.jitter.is_some() && rule.ttl.is_none(), "`jitter` is added to `ttl`, so give a `ttl` too"),
        (
            [rule.ttl, missing_ttl].iter().flatten().any(|ttl| ttl.0.as_millis() == 0),
            "a `ttl` is 0; leave it out, or give a time like 1h",
        ),
    ];
    contradictions.into_iter().find_map(|(found, problem)| found.then_some(problem))
}
