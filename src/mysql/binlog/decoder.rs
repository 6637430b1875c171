//! Joins a table map with the table's schema, and turns rows events into row changes.

use std::rc::Rc;

use jiff::tz::TimeZone;

use super::rows::Rows;
use super::table_map::Stored;
use super::{cell, inflate};
use crate::model::error::Malformed;
use crate::model::{CellDecoder, RowChange, Slot, Table};

pub struct TableDecoder {
    table: Rc<Table>,
    layout: Vec<Stored>,
    zone: TimeZone,
    is_mariadb: bool,
}

/// Buffers that all tables share, so that a row costs no allocation.
#[derive(Default)]
pub struct RowBuffers {
    slots: Vec<Slot>,
    inflated: Vec<u8>,
}

/// Returns how each logged column is stored, or `None` if the first of them are not the table's columns. The log may
/// have further columns, which the server hides from the schema.
pub fn layout(table: &Table, logged: &[Stored]) -> Option<Vec<Stored>> {
    let (visible, hidden) = logged.split_at_checked(table.columns.len())?;
    let mut layout = Vec::with_capacity(logged.len());
    for (&stored, column) in visible.iter().zip(&table.columns) {
        layout.push(cell::fit(stored, &column.kind)?);
    }
    layout.extend_from_slice(hidden);
    Some(layout)
}

impl TableDecoder {
    /// Returns `None` if the table doesn't describe the logged columns.
    pub fn new(table: Rc<Table>, logged: &[Stored], zone: TimeZone, is_mariadb: bool) -> Option<Self> {
        Some(Self { layout: layout(&table, logged)?, table, zone, is_mariadb })
    }

    #[inline]
    pub fn for_each_row(
        &self,
        rows: Rows<'_>,
        buffers: &mut RowBuffers,
        mut visit: impl FnMut(&RowChange<'_>),
    ) -> Result<(), Malformed> {
        buffers.inflated.clear();
        buffers.inflated.shrink_to(inflate::KEPT_BYTES);
        let mut rows = rows;
        if rows.compressed {
            inflate::mariadb(rows.data, &mut buffers.inflated)?;
            rows.data = &buffers.inflated;
        }
        let Rows { change, cascades, .. } = rows;
        let hides_changes = self.may_hide_changes(&rows);
        rows.walk(&self.layout, &mut buffers.slots, |first, after| {
            visit(&RowChange { change, first, after, cascades, hides_changes, decoder: self });
        })
    }

    /// MariaDB can log a REPLACE as an update, and then leaves the columns that it reset out of a minimal image.
    /// What gives it away is that it writes a whole unique key.
    fn may_hide_changes(&self, rows: &Rows<'_>) -> bool {
        let writes_all = |columns: &[usize]| columns.iter().all(|&column| rows.has_written(column));
        self.is_mariadb && self.table.indexes.iter().any(|index| index.unique && writes_all(&index.columns))
    }
}

impl CellDecoder for TableDecoder {
    fn write(&self, column: usize, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        cell::write(&self.table.columns[column].kind, self.layout[column].encoding, bytes, &self.zone, out)
    }
}
