//! What is known of each rule's own SQL: what its lookup gives, and which tables it reads.

use std::rc::Rc;

use super::follow::{self, Context, Followed, Lookup, Route};
use crate::model::{Relation, Table, TableName, glob};
use crate::rules::plan::Rule;
use crate::rules::{Catalog, Item};
use crate::sql::joins::Joins;

#[derive(Clone, Default)]
pub(super) struct Selects {
    /// The server has been asked to prepare the rule's SQL.
    is_prepared: bool,
    /// Why the server refused the SQL, if it did.
    refusal: Option<String>,
    lookup: Option<Rc<Lookup>>,
    lookup_joins: Joins,
    value_joins: Joins,
    followed: Vec<Followed>,
}

impl Catalog {
    fn selects(&self, rule: &Rule) -> &Selects {
        &self.rules[rule.index].selects
    }

    /// Takes in the columns that a rule's lookup gives, or why its SQL doesn't run.
    pub fn install_results(&mut self, rule: &Rule, results: Result<Option<Table>, String>) {
        let selects = &mut self.rules[rule.index].selects;
        selects.is_prepared = true;
        selects.refusal = results.as_ref().err().cloned();
        selects.lookup = None;
        if let (Ok(Some(results)), Some(select)) = (results, &rule.lookup) {
            let placeholders = self.plan.targets_of(rule).iter().flat_map(|target| &target.template.columns);
            let given =
                placeholders.filter(|name| results.find(name).is_none()).map(|name| (name.clone(), name.clone()));
            let given = given.collect();
            selects.lookup = Some(Rc::new(Lookup::new(rule.targets.clone(), select.clone(), results.into(), given)));
        }
        for id in self.rules[rule.index].tables.clone() {
            self.examine(rule, &self.names[id as usize].clone());
        }
    }

    /// Takes in the tables that a rule's lookup and its `value.query` read.
    pub fn install_joins(&mut self, rule: &Rule, lookup_joins: Joins, value_joins: Joins) {
        for readers in self.readers.values_mut() {
            readers.remove(&rule.index);
        }
        for name in lookup_joins.names.iter().chain(&value_joins.names) {
            self.readers.entry(name.clone()).or_default().insert(rule.index);
        }
        let own = self.tables_of(rule).next();
        let is_only_table = matches!(&rule.tables[..], [only] if glob::is_exact(only));
        let mut followed = Vec::new();
        for target in self.plan.targets_of(rule) {
            if let Some(lookup) = self.lookup_of(rule) {
                let context = Context { results: Some(&lookup.results), own, is_only_table };
                followed.extend(follow::followed(target, &lookup_joins, &context));
            }
            // After a lookup, the value's parameters come from the key and not from the changed row.
            let own = if rule.lookup.is_some() { None } else { own };
            followed.extend(follow::followed(target, &value_joins, &Context { results: None, own, is_only_table }));
        }
        let selects = &mut self.rules[rule.index].selects;
        selects.lookup_joins = lookup_joins;
        selects.value_joins = value_joins;
        selects.followed = followed;
    }

    pub fn is_prepared(&self, rule: &Rule) -> bool {
        self.selects(rule).is_prepared
    }

    /// The rule's own lookup, if it has one that runs.
    pub fn lookup_of(&self, rule: &Rule) -> Option<&Rc<Lookup>> {
        self.selects(rule).lookup.as_ref()
    }

    /// The lookup that an item of work names, unless a change to the schema has replaced it.
    pub fn lookup_for(&self, item: &Item<'_>) -> Option<&Rc<Lookup>> {
        let selects = self.selects(&self.plan.target(item.origin.target).rule);
        let derived = selects.followed.iter().filter_map(|followed| match &followed.route {
            Route::Lookup(lookup) => Some(lookup),
            Route::Columns(_) | Route::Unknown => None,
        });
        selects.lookup.iter().chain(derived).find(|lookup| lookup.id == item.name)
    }

    /// The rules whose SQL names this table or view.
    pub fn rules_reading(&self, name: &TableName) -> Vec<Rc<Rule>> {
        self.readers.get(name).into_iter().flatten().map(|&index| self.plan.rules[index].clone()).collect()
    }

    pub fn followed(&self, rule: &Rule) -> &[Followed] {
        &self.selects(rule).followed
    }

    /// Whether the rule's SQL may use a column of this name.
    pub fn sql_uses(&self, rule: &Rule, column: &str) -> bool {
        let selects = self.selects(rule);
        selects.lookup_joins.may_use(column) || selects.value_joins.may_use(column)
    }

    fn hidden_view(&self, joins: &Joins) -> Option<String> {
        let view = joins.names.iter().find(|name| matches!(self.entries[*name].relation, Relation::View(None)))?;
        Some(format!(
            "its SQL reads the view {view}, whose tables the account can't see; run: \
             GRANT SHOW VIEW ON {view} TO <the account>"
        ))
    }

    /// Describes a view in the lookup whose tables the account can't see. Those can't be followed, and their rows may
    /// be gone before the lookup runs, so each change sweeps instead.
    pub fn hidden_view_in_lookup(&self, rule: &Rule) -> Option<String> {
        self.hidden_view(&self.selects(rule).lookup_joins)
    }

    pub(super) fn problems_of_selects(&self, rule: &Rule) -> Vec<String> {
        let selects = self.selects(rule);
        let mut problems: Vec<_> = selects.refusal.iter().cloned().collect();
        problems.extend(self.hidden_view(&selects.value_joins));
        for joins in [&selects.lookup_joins, &selects.value_joins] {
            if !joins.is_guess {
                problems.extend(joins.names.intersection(&self.denied).map(|name| {
                    format!(
                        "its SQL reads {name}, and the account can't read every column of that; run: \
                         GRANT SELECT ON {name} TO <the account>"
                    )
                }));
            }
        }
        problems
    }
}
