//! Tries the rules' own SQL on the server, and loads the tables that it reads.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use mysql_async::consts::{ColumnFlags, ColumnType};

use super::Db;
use super::schema::{LOCK_WAIT_TIMEOUT, load};
use crate::model::error::{NeedsPerson, describe, mysql_code};
use crate::model::{Charset, Column, Table, TableName};
use crate::rules::{Catalog, Rule};
use crate::sql::column_type::{Description, describe_column};
use crate::sql::joins::{self, Joins};
use crate::sql::select::Select;
use crate::sql::token::Dialect;

/// Errors that say nothing of the statement: too many connections or statements, a shutdown, a lock, a KILL.
const PASSING: [u16; 8] = [1040, 1053, 1203, LOCK_WAIT_TIMEOUT, 1213, 1226, 1317, 1461];

/// Learns whether a rule's SQL runs, what its lookup gives and which tables it reads. DDL on those may change that.
pub async fn prepare(db: &Db, catalog: &RefCell<Catalog>, rule: &Rule) -> Result<()> {
    let lookup = analyse(db, catalog, rule.lookup.as_ref()).await?;
    let query = analyse(db, catalog, rule.effect.query()).await?;
    let results = match results(db, rule).await {
        Ok(results) => Some(Ok(results)),
        Err(error) if mysql_code(&error) == Some(LOCK_WAIT_TIMEOUT) && catalog.borrow().is_prepared(rule) => None,
        Err(error) if error.is::<NeedsPerson>() || mysql_code(&error).is_some_and(|code| !PASSING.contains(&code)) => {
            let cause = describe(&error);
            Some(Err(format!("its SQL doesn't run: {cause}; correct it, and write tables as DATABASE.TABLE")))
        }
        Err(error) => return Err(error),
    };
    let mut catalog = catalog.borrow_mut();
    if let Some(results) = results {
        catalog.install_results(rule, results);
    }
    catalog.install_joins(rule, lookup, query);
    Ok(())
}

/// Each round may come upon views, which name further tables.
async fn analyse(db: &Db, catalog: &RefCell<Catalog>, select: Option<&Select>) -> Result<Joins> {
    let Some(select) = select else { return Ok(Joins::default()) };
    let database = db.url.database.as_deref().unwrap_or_default();
    let dialect = Dialect::named(db.server.setting("sql_mode"));
    loop {
        let unknown: Vec<_> = {
            let catalog = catalog.borrow();
            let resolve = |name: &TableName| Some(catalog.entry(&catalog.normal(name.clone()))?.relation.clone());
            let mut joins = joins::analyse(&select.written(), database, dialect, &resolve);
            joins.names = joins.names.into_iter().map(|name| catalog.normal(name)).collect();
            joins.names.retain(|name| !name.database.is_empty());
            if joins.names.iter().all(|name| catalog.entry(name).is_some()) {
                return Ok(joins);
            }
            joins.names.into_iter().filter(|name| catalog.entry(name).is_none()).collect()
        };
        load(db, catalog, unknown).await?;
    }
}

/// Prepares a rule's SQL, and gives the columns of its lookup.
async fn results(db: &Db, rule: &Rule) -> Result<Option<Table>> {
    if let Some(query) = rule.effect.query() {
        let columns = db.describe(&query.text(|_| "?")).await?.len();
        ensure!(columns == 1, NeedsPerson(format!("`value.query` gives {columns} columns, and must give one")));
    }
    let Some(lookup) = &rule.lookup else { return Ok(None) };
    let columns = db.describe(&format!("SELECT * FROM ({}) found", lookup.text(|_| "?"))).await?;
    Ok(Some(Table::of_columns(TableName::new(&rule.name, "lookup"), columns.iter().map(result_column).collect())))
}

fn result_column(column: &mysql_async::Column) -> Column {
    use ColumnType::*;
    const BINARY: u16 = 63;
    let sign = if column.flags().contains(ColumnFlags::UNSIGNED_FLAG) { " unsigned" } else { "" };
    let column_type = match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => {
            format!("bigint{sign}")
        }
        MYSQL_TYPE_NEWDECIMAL => format!("decimal(65,{})", column.decimals()),
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => "double".into(),
        MYSQL_TYPE_BIT => "bit".into(),
        MYSQL_TYPE_YEAR => "year".into(),
        MYSQL_TYPE_DATE => "date".into(),
        MYSQL_TYPE_TIME => format!("time({})", column.decimals()),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => format!("datetime({})", column.decimals()),
        _ if column.character_set() == BINARY => format!("varbinary({})", column.column_length()),
        _ => format!("varchar({})", column.column_length() / 4),
    };
    describe_column(
        &Description { name: &column.name_str(), column_type: &column_type, nullable: true, ..Description::default() },
        Charset::Utf8,
    )
}
