//! Which tables a rule's SELECT reads, and which equalities tie each of them to the rest.
//!
//! An equality is listed for a table only if it holds whenever one of that table's rows has a bearing on the result.
//! Every other condition is left out, so following the equalities finds too many rows rather than too few.

mod analysis;
mod syntax;

use std::collections::BTreeSet;
use std::rc::Rc;

use self::analysis::Analysis;
use super::parser::Parser;
use super::token::Dialect;
use crate::model::{Relation, Table, TableName};

/// One side of an equality.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Term {
    /// A column of one of the reads.
    Column { read: usize, column: usize },
    /// A `:name`, in lower case.
    Parameter(String),
    /// A column of the result, in lower case.
    Result(String),
    /// A column of a UNION that another SELECT reads, by its number among all such columns.
    Merged(usize),
}

pub type Equality = (Term, Term);

/// One place at which a table is read. A self-join has two.
#[derive(Clone, Debug)]
pub struct Read {
    pub table: Rc<Table>,
    pub equalities: Vec<Equality>,
}

#[derive(Clone, Debug, Default)]
pub struct Joins {
    pub reads: Vec<Read>,
    /// Every name that was looked up: tables, views, and what turned out to be neither.
    pub names: BTreeSet<TableName>,
    /// The names in the text and in its views, in lower case. They include every column that it names.
    pub words: BTreeSet<String>,
    /// The SQL also takes columns without naming them, so `words` may lack some that it uses.
    pub has_wildcard: bool,
    /// The SQL wasn't understood, so most of the names may be no tables.
    pub is_guess: bool,
}

impl Joins {
    pub fn may_use(&self, column: &str) -> bool {
        self.has_wildcard || self.words.contains(&column.to_lowercase())
    }
}

/// Says what a name stands for, if that is known yet.
pub type Resolver<'a> = &'a dyn Fn(&TableName) -> Option<Relation>;

/// SQL that can't be analysed gives every table that any of its words could name, with no equalities.
pub fn analyse(sql: &str, database: &str, dialect: Dialect, resolve: Resolver<'_>) -> Joins {
    // Copying the deepest syntax tree that is allowed takes more stack than a thread has. Only what is used costs memory.
    const STACK_BYTES: usize = 128 << 20;
    if let Some(joins) = stacker::grow(STACK_BYTES, || Analysis::run(sql, database, dialect, resolve)) {
        return joins;
    }
    let mut guess = Joins { has_wildcard: true, is_guess: true, ..Joins::default() };
    add_every_name(&mut guess, sql, database, dialect, resolve);
    guess
}

/// Takes every name in the text for a possible table or view.
fn add_every_name(joins: &mut Joins, sql: &str, database: &str, dialect: Dialect, resolve: Resolver<'_>) {
    let mut parser = Parser::new(sql, database, dialect);
    while !parser.at_end() {
        if let Some(name) = parser.clone().table()
            && !name.database.is_empty()
            && joins.names.insert(name.clone())
        {
            match resolve(&name) {
                Some(Relation::Table(table)) => joins.reads.push(Read { table, equalities: Vec::new() }),
                Some(Relation::View(Some(sql))) => add_every_name(joins, &sql, database, Dialect::default(), resolve),
                _ => {}
            }
        }
        parser.tokens.next();
    }
}
