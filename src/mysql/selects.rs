//! Has the server prepare a SELECT that a user wrote, to learn whether it runs and what it gives.

use anyhow::Result;
use mysql_async::consts::{ColumnFlags, ColumnType};

use super::Db;
use super::error::{LOCK_WAIT_TIMEOUT, TRANSIENT, mysql_code};
use crate::model::error::describe;
use crate::model::{Charset, Column};
use crate::pipeline::ends::SelectTrial;
use crate::sql::column_type::{Description, describe_column};

/// `summarize` is given the columns of the result.
pub async fn try_select<T>(db: &Db, sql: &str, summarize: impl FnOnce(Vec<Column>) -> T) -> Result<SelectTrial<T>> {
    let error = match db.describe(sql).await {
        Ok(columns) => return Ok(SelectTrial::Runs(summarize(columns.iter().map(result_column).collect()))),
        Err(error) => error,
    };
    match mysql_code(&error) {
        Some(LOCK_WAIT_TIMEOUT) => Ok(SelectTrial::Locked(error)),
        Some(code) if !TRANSIENT.contains(&code) => Ok(SelectTrial::Refused(describe(&error))),
        _ => Err(error),
    }
}

fn result_column(column: &mysql_async::Column) -> Column {
    use ColumnType::*;
    const BINARY_COLLATION: u16 = 63;
    const UTF8MB4_BYTES_PER_CHARACTER: u32 = 4;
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
        _ if column.character_set() == BINARY_COLLATION => format!("varbinary({})", column.column_length()),
        _ => format!("varchar({})", column.column_length() / UTF8MB4_BYTES_PER_CHARACTER),
    };
    describe_column(
        &Description { name: &column.name_str(), column_type: &column_type, nullable: true, ..Description::default() },
        Charset::Utf8,
    )
}
