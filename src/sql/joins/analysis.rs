//! Walks a SELECT's syntax tree, and collects its reads and their equalities.

use std::ops::{ControlFlow, Range};

use sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, InTarget, JoinConstraint, JoinOperator, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, TableWithJoins, Visit,
};

use super::syntax::{outermost_queries, parse, parts, path};
use super::{Equality, Joins, Read, Resolver, Term};
use crate::model::{Relation, TableName, same_name};
use crate::sql::token::Dialect;

/// Views and common table expressions can multiply a short text, so the number of SELECTs is limited.
const MOST_SELECTS: usize = 128;

/// The columns of a table or a subquery. One that is computed has no term.
type Columns = Vec<(String, Option<Term>)>;

/// An item of a FROM clause.
struct FromItem {
    alias: String,
    /// The item's columns, or `None` if they aren't known.
    columns: Option<Columns>,
}

/// One SELECT of a UNION, or the only one.
struct Branch {
    reads: Range<usize>,
    columns: Columns,
    /// What holds for each of its rows.
    equalities: Vec<Equality>,
    /// Whether a row of its tables bears only on result rows that show that row's own columns. A LIMIT or a window
    /// function ends that.
    is_row_wise: bool,
}

/// Walks one statement and its views. Its methods give `None` for SQL that they don't understand.
pub struct Analysis<'a> {
    joins: Joins,
    database: &'a str,
    resolve: Resolver<'a>,
    /// The FROM clauses of the SELECTs that enclose the current place, the innermost last.
    scopes: Vec<Vec<FromItem>>,
    ctes: Vec<(TableAlias, Query)>,
    selects: usize,
    /// For each [`Term::Merged`], the reads of each branch of its UNION, and what it stands for in that branch.
    merged: Vec<Vec<(Range<usize>, Term)>>,
}

impl Analysis<'_> {
    pub fn run(sql: &str, database: &str, dialect: Dialect, resolve: Resolver<'_>) -> Option<Joins> {
        let mut analysis = Analysis {
            joins: Joins::default(),
            database,
            resolve,
            scopes: Vec::new(),
            ctes: Vec::new(),
            selects: 0,
            merged: Vec::new(),
        };
        analysis.statement(sql, dialect)?;
        Some(analysis.joins)
    }

    fn statement(&mut self, sql: &str, dialect: Dialect) -> Option<()> {
        let query = parse(sql, dialect, &mut self.joins.words)?;
        let branches = self.query(&query)?;
        // The first SELECT of a UNION names the result's columns.
        let names: Vec<_> = branches.first()?.columns.iter().map(|(name, _)| name.to_lowercase()).collect();
        for branch in branches {
            for (name, (_, term)) in names.iter().zip(branch.columns) {
                if let Some(term) = term {
                    self.hold_result(branch.reads.clone(), name, term);
                }
            }
        }
        Some(())
    }

    /// Notes what a column of the result shows. If it comes from a UNION, that differs from branch to branch.
    fn hold_result(&mut self, reads: Range<usize>, name: &str, term: Term) {
        if let Term::Merged(nth) = term {
            for (reads, term) in self.merged[nth].clone() {
                self.hold_result(reads, name, term);
            }
        } else {
            self.hold(reads, &[(Term::Result(name.into()), term)]);
        }
    }

    /// Notes that the equalities are true of every row of these reads that bears on the result.
    fn hold(&mut self, reads: Range<usize>, equalities: &[Equality]) {
        for read in &mut self.joins.reads[reads] {
            read.equalities.extend_from_slice(equalities);
        }
    }

    /// Returns the reads from the index `first` up to the latest.
    fn since(&self, first: usize) -> Range<usize> {
        first..self.joins.reads.len()
    }

    fn query(&mut self, query: &Query) -> Option<Vec<Branch>> {
        let outer_ctes = self.ctes.len();
        if let Some(with) = &query.with {
            if with.recursive {
                return None;
            }
            self.ctes.extend(with.cte_tables.iter().map(|cte| (cte.alias.clone(), (*cte.query).clone())));
        }
        let mut branches = self.body(&query.body)?;
        self.subqueries_in(&query.order_by)?;
        for branch in &mut branches {
            branch.is_row_wise &= query.limit_clause.is_none() && query.fetch.is_none();
        }
        self.ctes.truncate(outer_ctes);
        Some(branches)
    }

    fn body(&mut self, body: &SetExpr) -> Option<Vec<Branch>> {
        match body {
            SetExpr::Select(select) => Some(vec![self.select(select)?]),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, right, .. } => {
                let mut branches = self.body(left)?;
                branches.extend(self.body(right)?);
                Some(branches)
            }
            _ => None,
        }
    }

    fn select(&mut self, select: &Select) -> Option<Branch> {
        self.selects += 1;
        if self.selects > MOST_SELECTS {
            return None;
        }
        let first = self.joins.reads.len();
        self.scopes.push(Vec::new());
        for tables in &select.from {
            self.joined_tables(tables)?;
        }
        let mut equalities = Vec::new();
        if let Some(condition) = &select.selection {
            self.conjuncts(condition, &mut equalities)?;
        }
        let columns = self.result_columns(select)?;
        self.subqueries_in(&select.projection)?;
        self.subqueries_in(&select.group_by)?;
        self.subqueries_in(&select.having)?;
        self.scopes.pop();
        self.hold(self.since(first), &equalities);
        let has_window = sqlparser::ast::visit_expressions(&select.projection, |expr| match expr {
            Expr::Function(function) if function.over.is_some() => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        Some(Branch { reads: self.since(first), columns, equalities, is_row_wise: has_window.is_continue() })
    }

    fn result_columns(&mut self, select: &Select) -> Option<Columns> {
        let mut columns = Columns::new();
        for item in &select.projection {
            let only = match item {
                SelectItem::UnnamedExpr(expr) => {
                    columns.push((path(expr).pop().unwrap_or_default(), self.term(expr)));
                    continue;
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    columns.push((alias.value.clone(), self.term(expr)));
                    continue;
                }
                SelectItem::Wildcard(_) => None,
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    parts(name).pop()
                }
                _ => return None,
            };
            self.joins.has_wildcard = true;
            for item in self.scopes.last()? {
                if only.as_ref().is_none_or(|alias| same_name(alias, &item.alias)) {
                    columns.extend(item.columns.iter().flatten().cloned());
                }
            }
        }
        // A column that the rows aren't grouped by may show the value of any row of the group.
        if let GroupByExpr::Expressions(groups, _) = &select.group_by
            && !groups.is_empty()
        {
            let grouped: Vec<_> = groups.iter().map(|group| self.group_term(group, &columns)).collect();
            for (_, term) in &mut columns {
                if !grouped.contains(term) {
                    *term = None;
                }
            }
        }
        Some(columns)
    }

    /// What an item of GROUP BY stands for. It may name a column of the result, by its position or by its alias.
    fn group_term(&self, group: &Expr, results: &Columns) -> Option<Term> {
        if let Ok(position) = group.to_string().parse::<usize>() {
            return results.get(position.checked_sub(1)?)?.1.clone();
        }
        // The server prefers a table's column to an alias of the same name.
        if let [name] = &path(group)[..]
            && column_of(self.scopes.last()?, name).is_none()
        {
            return results.iter().find(|(alias, _)| same_name(alias, name))?.1.clone();
        }
        self.term(group)
    }

    fn joined_tables(&mut self, tables: &TableWithJoins) -> Option<()> {
        use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter, Right, RightOuter, StraightJoin};
        let first = self.joins.reads.len();
        let first_item = self.scopes.last()?.len();
        self.table_factor(&tables.relation)?;
        for join in &tables.joins {
            let right = self.joins.reads.len();
            let right_item = self.scopes.last()?.len();
            self.table_factor(&join.relation)?;
            let after_right = self.joins.reads.len();
            // The rows of an outer join's preserved side count whether or not they meet its condition.
            let (constraint, bound) = match &join.join_operator {
                Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => (on, first..after_right),
                Left(on) | LeftOuter(on) => (on, right..after_right),
                Right(on @ JoinConstraint::On(_)) | RightOuter(on @ JoinConstraint::On(_)) => (on, first..right),
                _ => return None,
            };
            let mut equalities = Vec::new();
            match constraint {
                JoinConstraint::On(condition) => self.conjuncts(condition, &mut equalities)?,
                JoinConstraint::Using(names) => {
                    let (left, right) = self.scopes.last()?[first_item..].split_at(right_item - first_item);
                    for name in names.iter().flat_map(parts) {
                        equalities.extend(column_of(left, &name).flatten().zip(column_of(right, &name).flatten()));
                    }
                }
                JoinConstraint::Natural => {
                    self.joins.has_wildcard = true;
                    let (left, right) = self.scopes.last()?[first_item..].split_at(right_item - first_item);
                    for (name, _) in right.iter().flat_map(|item| item.columns.iter().flatten()) {
                        equalities.extend(column_of(left, name).flatten().zip(column_of(right, name).flatten()));
                    }
                }
                JoinConstraint::None => {}
                _ => return None,
            }
            self.hold(bound, &equalities);
            self.hold(self.since(after_right), &equalities);
        }
        Some(())
    }

    fn table_factor(&mut self, factor: &TableFactor) -> Option<()> {
        let (name, alias, mut columns) = match factor {
            TableFactor::Table { name, alias, args: None, .. } => {
                let mut name = parts(name);
                let columns = self.named_table(&name)?;
                (name.pop()?, alias, columns)
            }
            TableFactor::Derived { subquery, alias, .. } => (String::new(), alias, Some(self.derived(subquery)?)),
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.joined_tables(table_with_joins),
            TableFactor::JsonTable { json_expr, alias, .. } => {
                self.subqueries_in(json_expr)?;
                (String::new(), alias, None)
            }
            _ => return None,
        };
        if let (Some(alias), Some(columns)) = (alias, &mut columns) {
            rename(columns, alias);
        }
        let alias = alias.as_ref().map_or(name, |alias| alias.name.value.clone());
        self.scopes.last_mut()?.push(FromItem { alias, columns });
        Some(())
    }

    /// The columns of a table, a view or a common table expression, if they are known.
    fn named_table(&mut self, name: &[String]) -> Option<Option<Columns>> {
        let name = match name {
            [database, table] => TableName::new(database, table),
            [table] => match self.ctes.iter().rposition(|(alias, _)| same_name(&alias.name.value, table)) {
                Some(nth) => return self.common_table(nth).map(Some),
                None if table.eq_ignore_ascii_case("dual") => return Some(Some(Columns::new())),
                None => TableName::new(self.database, table),
            },
            _ => return None,
        };
        self.joins.names.insert(name.clone());
        match (self.resolve)(&name) {
            Some(Relation::Table(table)) => {
                let read = self.joins.reads.len();
                let names = table.columns.iter().map(|column| column.name.clone());
                let columns =
                    names.zip(0..).map(|(name, column)| (name, Some(Term::Column { read, column }))).collect();
                self.joins.reads.push(Read { table, equalities: Vec::new() });
                Some(Some(columns))
            }
            Some(Relation::View(Some(sql))) => {
                let query = parse(&sql, Dialect::default(), &mut self.joins.words)?;
                self.derived(&query).map(Some)
            }
            _ => Some(None),
        }
    }

    fn common_table(&mut self, nth: usize) -> Option<Columns> {
        // A common table expression can read only those that were defined before it.
        let later = self.ctes.split_off(nth);
        let (alias, query) = &later[0];
        let mut columns = self.derived(query)?;
        rename(&mut columns, alias);
        self.ctes.extend(later);
        Some(columns)
    }

    fn derived(&mut self, query: &Query) -> Option<Columns> {
        let mut branches = self.query(query)?;
        if branches.len() > 1 {
            return Some(self.merge(&branches));
        }
        let is_transparent = branches[0].is_row_wise;
        let mut columns = branches.swap_remove(0).columns;
        if !is_transparent {
            for (_, term) in &mut columns {
                *term = None;
            }
        }
        Some(columns)
    }

    /// The columns of a UNION. Each equals a column of a branch only for the rows of that branch.
    fn merge(&mut self, branches: &[Branch]) -> Columns {
        let first = &branches[0].columns;
        let mut columns = Columns::new();
        for (position, (name, _)) in first.iter().enumerate() {
            let merged = Term::Merged(self.merged.len());
            let mut meanings = Vec::new();
            for branch in branches {
                // The counts differ if a `*` stands for columns that aren't known, and then positions mean nothing.
                if branch.is_row_wise
                    && branch.columns.len() == first.len()
                    && let Some(term) = &branch.columns[position].1
                {
                    self.hold(branch.reads.clone(), &[(merged.clone(), term.clone())]);
                    meanings.push((branch.reads.clone(), term.clone()));
                }
            }
            self.merged.push(meanings);
            columns.push((name.clone(), Some(merged)));
        }
        columns
    }

    /// Adds the equalities that follow from a condition being true.
    fn conjuncts(&mut self, condition: &Expr, equalities: &mut Vec<Equality>) -> Option<()> {
        match condition {
            Expr::Nested(inner) => self.conjuncts(inner, equalities),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                self.conjuncts(left, equalities)?;
                self.conjuncts(right, equalities)
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                equalities.extend(self.term(left).zip(self.term(right)));
                self.subqueries_in(condition)
            }
            Expr::In { expr, target: InTarget::Subquery(subquery), negated: false, .. } => {
                self.member_of(expr, subquery, equalities)
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => match &**right {
                Expr::Subquery(subquery) => self.member_of(left, subquery, equalities),
                _ => self.subqueries_in(condition),
            },
            Expr::Exists { subquery, negated: false } => {
                if let [only] = &self.query(subquery)?[..] {
                    equalities.extend_from_slice(&only.equalities);
                }
                Some(())
            }
            _ => self.subqueries_in(condition),
        }
    }

    /// Adds the equality that follows from an expression being among a subquery's results.
    fn member_of(&mut self, expr: &Expr, subquery: &Query, equalities: &mut Vec<Equality>) -> Option<()> {
        let inner = self.derived(subquery)?.into_iter().next()?.1;
        equalities.extend(self.term(expr).zip(inner));
        self.subqueries_in(expr)
    }

    fn subqueries_in(&mut self, node: &impl Visit) -> Option<()> {
        for query in &outermost_queries(node) {
            self.query(query)?;
        }
        Some(())
    }

    /// What an expression stands for, if it is a bare column or parameter.
    fn term(&self, expr: &Expr) -> Option<Term> {
        let mut path = path(expr);
        let name = path.pop()?;
        if let Some(parameter) = name.strip_prefix(':') {
            return Some(Term::Parameter(parameter.to_lowercase()));
        }
        for scope in self.scopes.iter().rev() {
            let items = match path.last() {
                None => &scope[..],
                Some(alias) => match scope.iter().find(|item| same_name(&item.alias, alias)) {
                    Some(item) => std::slice::from_ref(item),
                    None => continue,
                },
            };
            if let Some(term) = column_of(items, &name) {
                return term;
            }
        }
        None
    }
}

/// `Some(None)` if one of the items has, or may have, such a column, but it has no term.
fn column_of(items: &[FromItem], name: &str) -> Option<Option<Term>> {
    let mut columns = items.iter().flat_map(|item| item.columns.iter().flatten());
    match columns.find(|(known, _)| same_name(known, name)) {
        Some((_, term)) => Some(term.clone()),
        None if items.iter().any(|item| item.columns.is_none()) => Some(None),
        None => None,
    }
}

fn rename(columns: &mut Columns, alias: &TableAlias) {
    for ((name, _), new) in columns.iter_mut().zip(&alias.columns) {
        name.clone_from(&new.name.value);
    }
}
