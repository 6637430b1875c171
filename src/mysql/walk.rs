//! Walks a table in the order of its primary key, one short statement at a time.

use std::time::Duration;

use anyhow::Result;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::rows::{Selection, exact_expression, expression, parameter, placeholder};
use super::{Db, SqlMode, text};
use crate::model::{Column, Kind, Row, Value, quote};
use crate::pipeline::ends::TableWalk;

/// A user's filter may have to pass over most of a large table.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct WalkQuery {
    selection: Selection,
    /// The key's columns. An ENUM or a SET is treated as a number here, since that is how it sorts.
    key: Vec<Column>,
    /// What is selected to know the place again: each column of the key, and then the epoch of each TIMESTAMP in it.
    cursor: Vec<String>,
    filter: Option<String>,
    zone: TimeZone,
}

impl WalkQuery {
    pub fn new(walk: &TableWalk, zone: TimeZone) -> Self {
        let TableWalk { table, order, wanted, filter } = walk;
        let mut key = Vec::new();
        for column in order.iter().map(|&column| &table.columns[column]) {
            let by_number = matches!(column.kind, Kind::Enum(_) | Kind::Set(_));
            key.push(Column { kind: if by_number { Kind::Bit } else { column.kind.clone() }, ..column.clone() });
        }
        let epochs = key.iter().filter(|column| column.has_inexact_text()).map(exact_expression);
        let cursor = key.iter().map(expression).chain(epochs).collect();
        Self { selection: Selection::new(table, wanted), key, cursor, filter: filter.clone(), zone }
    }

    /// Where the walk goes on after this row.
    pub fn cursor(&self, row: &Row) -> Vec<Value> {
        row.values[row.values.len() - self.cursor.len()..].into()
    }

    pub async fn after(&self, db: &Db, cursor: Option<&[Value]>, count: usize) -> Result<Vec<Row>> {
        let table = self.selection.table.name.quoted();
        let mut bound = Vec::new();
        let after = match cursor {
            Some(cursor) => self.test_for_after(cursor, &mut bound),
            None => "TRUE".into(),
        };
        let (mode, filter) = match &self.filter {
            Some(filter) => (SqlMode::Servers, &**filter),
            None => (SqlMode::Plain, "TRUE"),
        };
        let order: Vec<_> = self.key.iter().map(|column| format!("{table}.{}", quote(&column.name))).collect();
        // The line break ends a comment in the filter.
        let sql = format!(
            "SELECT {}, {} FROM {table} WHERE ({filter}\n) AND ({after}) ORDER BY {} LIMIT {count}",
            self.selection.list,
            self.cursor.join(", "),
            order.join(", ")
        );
        Ok(self.selection.rows(db.execute(mode, &sql, &bound, PATIENCE).await?).collect())
    }

    /// A later row is greater in one column of the key, and equal in those before that one.
    fn test_for_after(&self, cursor: &[Value], bound: &mut Vec<mysql_async::Value>) -> String {
        let mut alternatives = Vec::new();
        for last in 0..self.key.len() {
            let mut epochs = cursor[self.key.len()..].iter();
            let mut tests = Vec::new();
            for (nth, column) in self.key[..=last].iter().enumerate() {
                let name = quote(&column.name);
                let operator = if nth == last { ">" } else { "=" };
                let epoch = if column.has_inexact_text() { epochs.next() } else { None };
                match epoch {
                    // When the clocks go back, an hour occurs twice, and the server reads its times as the first.
                    // So the epoch decides, and the rough test on the column lets the server use its index.
                    Some(epoch) if self.is_ambiguous(&cursor[nth]) => {
                        let earlier = format!("{name} > CAST(? AS DATETIME) - INTERVAL 3 HOUR");
                        tests
                            .push(format!("{earlier} AND UNIX_TIMESTAMP({name}) {operator} CAST(? AS DECIMAL(20, 6))"));
                        bound.extend([text(&cursor[nth]).into(), text(epoch).into()]);
                    }
                    _ => {
                        tests.push(format!("{name} {operator} {}", placeholder(column)));
                        bound.push(parameter(column, &cursor[nth]));
                    }
                }
            }
            alternatives.push(tests.join(" AND "));
        }
        alternatives.join(" OR ")
    }

    fn is_ambiguous(&self, time: &Value) -> bool {
        text(time).parse::<DateTime>().is_ok_and(|time| self.zone.to_ambiguous_timestamp(time).is_ambiguous())
    }
}
