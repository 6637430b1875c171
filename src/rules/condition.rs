//! `when` and `exists`: a column's text against the values that a rule lists.

use crate::config::{Conditions, Scalar};
use crate::model::{Column, Kind, Row, same_name};
use crate::value::compare::{same_number, trim_fraction, truth};

pub fn holds(values: &[Scalar], column: &Column, cell: Option<&[u8]>) -> bool {
    let Some(cell) = cell else { return values.iter().any(|value| matches!(value, Scalar::Null)) };
    let cell = String::from_utf8_lossy(cell);
    values.iter().any(|value| match value {
        Scalar::Null => false,
        Scalar::Bool(value) => truth(column, cell.as_bytes()) == Some(*value),
        Scalar::Text(value) if column.is_number() => same_number(&cell, value) == Some(true),
        Scalar::Text(value) => match column.kind {
            Kind::Time { .. } | Kind::DateTime { .. } | Kind::Timestamp { .. } => {
                trim_fraction(&cell) == trim_fraction(value)
            }
            _ => *cell == **value || (column.ignores_case && same_name(&cell, value)),
        },
    })
}

/// A listed value that the column can never hold, which is a typo that would make the rule miss changes.
pub fn impossible<'a>(values: &'a [Scalar], column: &Column) -> Option<&'a Scalar> {
    values.iter().find(|value| match (value, &column.kind) {
        (Scalar::Null, _) => false,
        (_, Kind::Enum(labels)) if labels.all_exact() => {
            !labels.names.iter().any(|label| holds(std::slice::from_ref(value), column, Some(label.as_bytes())))
        }
        (Scalar::Text(text), _) => column.is_number() && text.parse::<f64>().is_err(),
        (Scalar::Bool(_), _) => false,
    })
}

/// Whether the row meets every condition, or `None` if that depends on a column which the table no longer has.
pub fn meets(conditions: &Conditions, row: &Row) -> Option<bool> {
    let mut verdict = Some(true);
    for (name, values) in conditions {
        match row.table.find(name) {
            Some(column) if !holds(values, &row.table.columns[column], row.get(column)) => return Some(false),
            Some(_) => {}
            None => verdict = None,
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::table;

    #[test]
    fn values_compare_as_their_type() {
        let columns = table("a.b", &["n decimal(5,2)", "e enum('on','off')", "t datetime(3)"]).columns;
        let text = |value: &str| [Scalar::Text(value.into())];
        assert!(holds(&text("1.5"), &columns[0], Some(b"1.50")) && !holds(&text("15"), &columns[0], Some(b"1.50")));
        assert!(holds(&[Scalar::Bool(false)], &columns[0], Some(b"0.00")) && holds(&[Scalar::Null], &columns[0], None));
        assert!(holds(&text("2026-01-02 03:04:50"), &columns[2], Some(b"2026-01-02 03:04:50.000")));
        assert!(impossible(&text("of"), &columns[1]).is_some() && impossible(&text("off"), &columns[1]).is_none());
    }
}
