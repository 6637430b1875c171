//! One compiled rule, and the columns that it depends on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::Effect;
use crate::config::Conditions;
use crate::model::{Change, Table, TableName, same_name};
use crate::rules::TargetId;
use crate::sql::select::Select;
use crate::value::judge::{Criteria, Names};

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
    pub exists: Conditions,
    pub effect: Effect,
    /// Changes with anything that is written in the rule, but its name.
    pub fingerprint: String,
    /// What it is called in a checkpoint of format 1.
    pub fingerprint_in_format_1: String,
}

impl Rule {
    /// The columns that the rule lists for its values, or that its `value.query` takes as parameters.
    fn listed_value_columns(&self) -> impl Iterator<Item = &str> {
        let listed = self.effect.writing().into_iter().flat_map(|writing| &writing.format.columns);
        let parameters = self.effect.query().into_iter().flat_map(|query| &query.parameters);
        parameters.map(String::as_str).chain(listed.map(|name| &**name))
    }

    fn condition_columns(&self) -> impl Iterator<Item = &str> {
        self.exists.keys().chain(self.when.keys()).map(String::as_str)
    }

    /// The columns that its value and its conditions are made of.
    pub fn value_columns(&self, table: &Table) -> Vec<usize> {
        if self.writes_every_column() {
            return (0..table.columns.len()).collect();
        }
        self.listed_value_columns().chain(self.condition_columns()).filter_map(|name| table.find(name)).collect()
    }

    /// Without `columns`, a cached value may hold any of them.
    pub fn depends_on_every_column(&self) -> bool {
        self.columns.is_empty() || self.writes_every_column()
    }

    /// Whether a change to this column of its table can change a value. Those of the conditions count too, since a
    /// row that comes to meet one may have changed unseen meanwhile.
    pub fn depends_on(&self, column: &str) -> bool {
        let parameters = self.lookup.iter().flat_map(|lookup| &lookup.parameters);
        let watched = self.columns.iter().chain(parameters).map(String::as_str);
        let mut names = watched.chain(self.condition_columns()).chain(self.listed_value_columns());
        self.depends_on_every_column() || names.any(|name| same_name(name, column))
    }

    pub fn has_sql(&self) -> bool {
        self.lookup.is_some() || self.effect.query().is_some()
    }

    pub fn writes_every_column(&self) -> bool {
        self.effect.writing().is_some_and(|writing| writing.format.columns.is_empty())
    }

    /// The names under which the rule's values hold the columns of a table.
    pub fn field_names(&self, table: &Table) -> Names {
        match self.effect.writing() {
            Some(writing) => Names::new(table, &writing.format.rename),
            None => Names::new(table, &BTreeMap::new()),
        }
    }

    /// What its cached values are judged by.
    pub fn criteria(&self) -> Criteria<'_> {
        // A written value follows all of its columns, whatever `columns` says.
        let relevant = if self.effect.writes_values() { &[] } else { &self.columns[..] };
        Criteria { missing: self.effect.missing(), relevant }
    }
}
