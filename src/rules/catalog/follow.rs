//! From a changed row of a table that a rule's SQL reads, back to the rule's keys.
//!
//! The row's own columns may give the key. Otherwise the SQL's equalities lead from it to the table that does, and
//! they are written out as a lookup. The tables on that way are followed too, so if their rows are gone by the time
//! the lookup runs, their own changes give the keys.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use crate::model::{Column, Kind, Table, TableName, quote};
use crate::rules::{Target, TargetId};
use crate::sql::joins::{Equality, Joins, Read, Term};
use crate::sql::select::Select;
use crate::value::fingerprint;

/// A SELECT from a changed row to the values that fill some templates.
#[derive(Debug)]
pub struct Lookup {
    /// Identifies the lookup in work that is waiting, which may outlast a change of the schema.
    pub id: [u8; 8],
    pub targets: Range<TargetId>,
    pub select: Select,
    pub results: Rc<Table>,
    /// The templates' columns that the results lack, each with the changed row's column that gives it.
    pub given: Vec<(String, String)>,
    /// The keys are made of several tables' rows. An empty result may then mean that those rows are gone, and that
    /// their keys can no longer be worked out.
    pub must_find_rows: bool,
}

impl Lookup {
    pub fn new(targets: Range<TargetId>, select: Select, results: Rc<Table>, given: Vec<(String, String)>) -> Self {
        let id = fingerprint((&targets, select.written(), &given)).to_le_bytes();
        Self { id, targets, select, results, given, must_find_rows: false }
    }

    /// The columns that it takes of the changed row: its parameters first.
    pub fn inputs(&self) -> Vec<String> {
        self.select.parameters.iter().chain(self.given.iter().map(|(_, column)| column)).cloned().collect()
    }
}

#[derive(Clone, Debug)]
pub enum Route {
    /// For each column of the template, the changed row's column with its value.
    Columns(Vec<String>),
    Lookup(Rc<Lookup>),
    /// Nothing ties the row to particular keys.
    Unknown,
}

/// A table that one template follows.
#[derive(Clone, Debug)]
pub struct Followed {
    pub table: TableName,
    pub target: TargetId,
    pub route: Route,
    /// The table is read by `value.query`, and not by the lookup.
    pub feeds_value: bool,
}

/// What the names in one of a rule's SELECTs stand for.
pub struct Context<'a> {
    /// The columns that it gives, if it is the lookup. Otherwise it is `value.query`.
    pub results: Option<&'a Table>,
    /// One of the rule's own tables, if the parameters are its columns.
    pub own: Option<&'a Rc<Table>>,
    /// The rule has no other table, so this one can be searched for the rows that give some parameters.
    pub is_only_table: bool,
}

pub fn followed(target: &Target, joins: &Joins, context: &Context<'_>) -> Vec<Followed> {
    // The rule's own row joins the others through the parameters that it supplies.
    let mut reads = joins.reads.clone();
    let own_read = reads.len();
    let mut supplied = Vec::new();
    if let Some(own) = context.own {
        for (column, definition) in own.columns.iter().enumerate() {
            supplied.push((Term::Parameter(definition.name.to_lowercase()), Term::Column { read: own_read, column }));
        }
        reads.push(Read { table: own.clone(), equalities: Vec::new() });
    }
    let mut all = Vec::new();
    for (start, read) in joins.reads.iter().enumerate() {
        let search = PathSearch {
            context,
            reads: &reads,
            own_read,
            equalities: [&read.equalities[..], &supplied].concat(),
            reached: vec![(start, start)],
        };
        all.push(Followed {
            table: read.table.name.clone(),
            target: target.id,
            route: search.route(target).unwrap_or(Route::Unknown),
            feeds_value: context.results.is_none(),
        });
    }
    all
}

/// The index of a read, and that of a column in its table.
type ReadColumn = (usize, usize);

/// A breadth-first search from the read of the changed row.
struct PathSearch<'a> {
    context: &'a Context<'a>,
    reads: &'a [Read],
    own_read: usize,
    /// All that is known to hold, given the reads that were reached.
    equalities: Vec<Equality>,
    /// Each read with the one that it was reached from. The changed row's comes first.
    reached: Vec<(usize, usize)>,
}

impl PathSearch<'_> {
    fn route(mut self, target: &Target) -> Option<Route> {
        let wanted: Vec<_> = target.template.columns.iter().map(|name| self.meaning(name)).collect::<Option<_>>()?;
        let places = loop {
            if let Some(places) = wanted.iter().map(|term| self.place_of(term)).collect::<Option<Vec<_>>>() {
                break places;
            }
            if !self.widen() {
                return None;
            }
        };
        let providers: BTreeSet<_> = places.iter().map(|&(read, _)| read).collect();
        if providers.iter().all(|&read| read == self.start()) {
            return Some(Route::Columns(places.iter().map(|&place| self.column(place).name.clone()).collect()));
        }
        let mut lookup = self.lookup(target, &places)?;
        // A change to the table of a rule with a lookup gives no key by itself.
        let relies_on_own_row = self.context.results.is_some() && providers.contains(&self.own_read);
        lookup.must_find_rows = providers.len() > 1 || relies_on_own_row;
        Some(Route::Lookup(Rc::new(lookup)))
    }

    fn start(&self) -> usize {
        self.reached[0].0
    }

    fn column(&self, (read, column): ReadColumn) -> &Column {
        &self.reads[read].table.columns[column]
    }

    /// What a column of the template stands for in the SQL. A result that is computed stands for nothing.
    fn meaning(&self, name: &str) -> Option<Term> {
        let mut term = Term::Parameter(name.to_lowercase());
        if self.context.results.is_some_and(|results| results.find(name).is_some()) {
            let result = Term::Result(name.to_lowercase());
            term = self.equalities.iter().find(|(left, _)| *left == result)?.1.clone();
        }
        match (term, self.context.own) {
            (Term::Parameter(name), Some(own)) => Some(Term::Column { read: self.own_read, column: own.find(&name)? }),
            (term, _) => Some(term),
        }
    }

    /// The columns that are equal to a term, itself included.
    fn equals(&self, term: &Term) -> Vec<ReadColumn> {
        let mut found = vec![term];
        let mut next = 0;
        while let Some(&known) = found.get(next) {
            for (left, right) in &self.equalities {
                for (this, other) in [(left, right), (right, left)] {
                    if this == known && !found.contains(&other) {
                        found.push(other);
                    }
                }
            }
            next += 1;
        }
        let place = |term: &Term| if let Term::Column { read, column } = *term { Some((read, column)) } else { None };
        found.into_iter().filter_map(place).collect()
    }

    /// The nearest column that has the very text of a term.
    fn place_of(&self, term: &Term) -> Option<ReadColumn> {
        let mut equals = self.equals(term);
        if let Term::Column { read, column } = *term {
            equals.retain(|&other| self.is_spelt_alike((read, column), other));
        }
        self.reached.iter().find_map(|&(reached, _)| equals.iter().copied().find(|&(read, _)| read == reached))
    }

    /// Equal values can still differ in their text: by a collation, or as 7 and 7.0 do.
    fn is_spelt_alike(&self, a: ReadColumn, b: ReadColumn) -> bool {
        if self.reads[a.0].table.name == self.reads[b.0].table.name && a.1 == b.1 {
            return true;
        }
        let a = self.column(a);
        let b = self.column(b);
        match (&a.kind, &b.kind) {
            (Kind::Int { .. }, Kind::Int { .. }) => true,
            (Kind::Text { .. }, Kind::Text { .. }) => !a.ignores_case && !b.ignores_case,
            _ => a.kind == b.kind,
        }
    }

    /// Adds the reads that an equality ties to those that were reached. Returns whether there were any.
    fn widen(&mut self) -> bool {
        let before = self.reached.len();
        for nth in 0..before {
            let from = self.reached[nth].0;
            for column in 0..self.reads[from].table.columns.len() {
                for (read, _) in self.equals(&Term::Column { read: from, column }) {
                    let may_join = read != self.own_read || self.context.is_only_table;
                    if may_join && !self.reached.iter().any(|&(reached, _)| reached == read) {
                        self.reached.push((read, from));
                    }
                }
            }
        }
        for &(read, _) in &self.reached[before..] {
            self.equalities.extend_from_slice(&self.reads[read].equalities);
        }
        self.reached.len() > before
    }

    /// The reads on the ways to these places, each after the one that it is reached from.
    fn path_to(&self, places: &[ReadColumn]) -> Vec<usize> {
        let mut needed: BTreeSet<_> = places.iter().map(|&(read, _)| read).collect();
        for &(read, from) in self.reached.iter().rev() {
            if needed.contains(&read) {
                needed.insert(from);
            }
        }
        self.reached.iter().map(|&(read, _)| read).filter(|read| needed.contains(read)).collect()
    }

    /// Writes the SELECT that joins its way from the changed row to the columns at `places`.
    fn lookup(&self, target: &Target, places: &[ReadColumn]) -> Option<Lookup> {
        let sql_of = |place: ReadColumn| {
            let name = quote(&self.column(place).name);
            if place.0 == self.start() { format!(":{name}") } else { format!("t{}.{name}", place.0) }
        };
        let path = self.path_to(places);
        let mut tables = Vec::new();
        let mut conditions = Vec::new();
        for (nth, &read) in path.iter().enumerate().skip(1) {
            tables.push(format!("{} t{read}", self.reads[read].table.name.quoted()));
            for column in 0..self.reads[read].table.columns.len() {
                let equals = self.equals(&Term::Column { read, column });
                let earlier = path[..nth].iter().find_map(|&earlier| equals.iter().find(|place| place.0 == earlier));
                if let Some(&earlier) = earlier {
                    conditions.push(format!("{} = {}", sql_of((read, column)), sql_of(earlier)));
                }
            }
        }
        let mut selected = Vec::new();
        let mut results = Vec::new();
        let mut given = Vec::new();
        for (name, &place) in target.template.columns.iter().zip(places) {
            if place.0 == self.start() {
                given.push((name.clone(), self.column(place).name.clone()));
            } else {
                selected.push(format!("{} AS {}", sql_of(place), quote(name)));
                results.push(Column { name: name.clone(), ..self.column(place).clone() });
            }
        }
        let sql = format!(
            "SELECT DISTINCT {} FROM {} WHERE {}",
            selected.join(", "),
            tables.join(", "),
            conditions.join(" AND ")
        );
        let results = Rc::new(Table::of_columns(TableName::new(&target.rule.name, "lookup"), results));
        Some(Lookup::new(target.id..target.id + 1, Select::parse(&sql).ok()?, results, given))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config, table};
    use crate::model::Relation;
    use crate::rules::Plan;
    use crate::sql::joins::analyse;

    fn relation(name: &TableName) -> Relation {
        match &*name.table {
            "brand" => table("s.brand", &["id int", "name text"]).into(),
            "link" => table("s.link", &["brand_id int", "line_id int"]).into(),
            "product" => table("s.product", &["id int", "line_id int", "brand_id int"]).into(),
            "lines" => {
                Relation::View(Some("select `l`.`brand_id` AS `b`,`l`.`line_id` AS `x` from `s`.`link` `l`".into()))
            }
            _ => Relation::Absent,
        }
    }

    /// Each followed table with its route to `k:{id}`. A lookup starts from a brand, and a value is a product's.
    fn routes(sql: &str, is_lookup: bool) -> String {
        let plan = Plan::new(&config("- {table: s.any, key: 'k:{id}'}")).unwrap();
        let joins =
            analyse(&Select::parse(sql).unwrap().written(), "s", Default::default(), &|name| Some(relation(name)));
        let own = relation(&TableName::new("s", if is_lookup { "brand" } else { "product" }));
        let results = table("s.results", &["id int"]);
        let context = Context { results: is_lookup.then_some(&results), own: own.table(), is_only_table: true };
        let describe = |followed: &Followed| match &followed.route {
            Route::Columns(columns) => format!("{}.{}", followed.table.table, columns[0]),
            Route::Lookup(lookup) => {
                let sql = lookup.select.written().replace('`', "");
                format!("{}: {}", followed.table.table, sql.split_once("FROM ").unwrap().1)
            }
            Route::Unknown => format!("{}?", followed.table.table),
        };
        followed(plan.target(0), &joins, &context).iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn a_chain_too_long_to_analyse_still_names_its_tables() {
        let chain = |links: usize| {
            routes(&format!("SELECT id FROM product WHERE brand_id = :id AND (SELECT ''{})", "+''".repeat(links)), true)
        };
        assert_eq!(chain(1980), "product.id");
        assert_eq!(chain(100_000), "product?");
    }

    #[test]
    fn a_lookup_is_followed_from_each_of_its_tables() {
        for (sql, expected) in [
            ("SELECT id FROM product WHERE brand_id = :id", "product.id"),
            ("SELECT * FROM (SELECT p.* FROM product p) q WHERE brand_id = :id", "product.id"),
            ("SELECT id + 1 AS id FROM product WHERE brand_id = :id", "product?"),
            ("SELECT x AS id FROM `lines` WHERE b = :id", "link.line_id"),
            ("SELECT id FROM product WHERE brand_id = :id UNION SELECT line_id FROM link", "product.id; link.line_id"),
            (
                "SELECT p.id FROM link JOIN product p USING (line_id) WHERE link.brand_id = :id",
                "link: s.product t1 WHERE t1.line_id = :line_id; product.id",
            ),
            (
                "SELECT id FROM product WHERE line_id IN (SELECT x FROM `lines` WHERE b = :id)",
                "product.id; link: s.product t0 WHERE t0.line_id = :line_id",
            ),
            ("SELECT p.id FROM link l, product p WHERE l.line_id = p.line_id OR p.id = :id", "link?; product.id"),
            ("WITH RECURSIVE r AS (SELECT id FROM product) SELECT id FROM r", "product?"),
        ] {
            assert_eq!(routes(sql, true), expected, "{sql}");
        }
    }

    #[test]
    fn a_value_is_followed_from_each_of_its_tables() {
        for (sql, expected) in [
            (
                "SELECT b.name FROM product p LEFT JOIN brand b ON b.id = p.brand_id WHERE p.id = :id",
                "product.id; brand: s.product t0 WHERE t0.brand_id = :id",
            ),
            ("SELECT name FROM brand WHERE id = :brand_id", "brand: s.product t1 WHERE t1.brand_id = :id"),
            (
                "SELECT (SELECT COUNT(*) FROM link l WHERE l.line_id = p.id) FROM product p WHERE id = :id",
                "product.id; link.line_id",
            ),
            (
                "SELECT COUNT(*) FROM link l LEFT JOIN product p ON p.id = :id AND p.line_id = l.line_id",
                "link?; product.id",
            ),
            ("SELECT id FROM (SELECT id FROM product ORDER BY line_id LIMIT 3) top WHERE id = :id", "product?"),
            (
                "SELECT COUNT(*) FROM (SELECT line_id x FROM link UNION ALL SELECT id + 1 FROM brand) u WHERE x = :id",
                "link.line_id; brand?",
            ),
        ] {
            assert_eq!(routes(sql, false), expected, "{sql}");
        }
    }
}
