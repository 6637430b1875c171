//! Any text through each reader of SQL.

#![no_main]

use libfuzzer_sys::fuzz_target;
use unstale::ddl::{classify, create_table};
use unstale::model::{Charset, Relation, Table, TableName};
use unstale::sql::column_type::{Description, describe_column};
use unstale::sql::joins::{Term, analyse};
use unstale::sql::select::Select;
use unstale::sql::token::{Dialect, Tokens};

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
const SQL_MODES: [u64; 4] = [0, ANSI_QUOTES, NO_BACKSLASH_ESCAPES, ANSI_QUOTES | NO_BACKSLASH_ESCAPES];
/// One of these begins the text, so that the fuzzer gets to the clauses without first finding a verb.
const HEADS: [&str; 6] = ["", "ALTER TABLE t ", "CREATE ", "SELECT ", "FOREIGN KEY (a) REFERENCES ", "RENAME TABLE "];

/// Gives each kind of relation a name of one letter, which the fuzzer finds easily.
fn resolve(name: &TableName) -> Option<Relation> {
    let column =
        |name| describe_column(&Description { name, column_type: "int", ..Description::default() }, Charset::Utf8);
    match &*name.table {
        "t" | "u" => Some(Table::of_columns(name.clone(), ["id", "a", "b"].map(column).into()).into()),
        "v" => Some(Relation::View(Some("select t.id, u.a from t join u on u.b = t.id".into()))),
        "w" => Some(Relation::View(None)),
        "x" => Some(Relation::Absent),
        "y" => Some(Relation::Denied),
        _ => None,
    }
}

/// The rules index reads and columns by the terms of the equalities, so one that is out of range would be a panic.
fn check_joins(sql: &str, dialect: Dialect) {
    let joins = analyse(sql, "d", dialect, &resolve);
    for (left, right) in joins.reads.iter().flat_map(|read| &read.equalities) {
        for term in [left, right] {
            if let &Term::Column { read, column } = term {
                assert!(column < joins.reads[read].table.columns.len(), "an equality names a column that is read");
            }
        }
    }
}

fuzz_target!(|data: &[u8]| {
    let [mode, head, text @ ..] = data else { return };
    let sql = HEADS[usize::from(*head) % HEADS.len()].to_owned() + &String::from_utf8_lossy(text);
    let dialect = Dialect::of(SQL_MODES[usize::from(*mode) % SQL_MODES.len()]);

    assert!(Tokens::new(&sql, dialect).take(sql.len() + 1).count() <= sql.len(), "each token takes some input");
    classify(&sql, "d", dialect);
    create_table::read(&sql, "d");
    describe_column(&Description { name: "c", column_type: &sql, ..Description::default() }, Charset::Utf8);
    check_joins(&sql, dialect);
    if let Ok(select) = Select::parse(&sql) {
        let marks = Tokens::new(&select.text(|_| "?"), Dialect::default()).filter(|token| token.is("?")).count();
        assert_eq!(marks, select.parameters.len(), "each parameter is bound once");
    }
});
