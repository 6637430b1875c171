//! A table map joined with the schema and the rules: all that is decided once, so that a row costs only its keys.

use std::cell::{Cell as Counter, RefCell};
use std::rc::Rc;

use jiff::tz::TimeZone;

use super::interest::{self, Interest, Output, RowFilter, Yield};
use crate::config::Scalar;
use crate::model::{Change, Table};
use crate::mysql::binlog::cell;
use crate::mysql::binlog::rows::{Cell, Image, Rows};
use crate::mysql::binlog::table_map::Stored;
use crate::rules::condition::holds;
use crate::rules::{Catalog, Origin, Plan, Reason, Work};

pub struct Binding {
    pub layout: Vec<Stored>,
    table: Rc<Table>,
    row_end: Option<usize>,
    zone: TimeZone,
    is_mariadb: bool,
    interests: Vec<(Interest, Tally)>,
    scratch: RefCell<Vec<u8>>,
}

#[derive(Default)]
struct Tally {
    rows: Counter<u64>,
    keys: Counter<u64>,
}

/// One changed row, as the log has it.
#[derive(Clone, Copy)]
pub struct RowChange<'a> {
    pub change: Change,
    /// The only image of an insert or a delete, and the old one of an update.
    pub first: Image<'a>,
    pub after: Option<Image<'a>>,
    /// Foreign keys may have changed further rows that the log doesn't show.
    pub cascades: bool,
    /// The columns that the new image leaves out may have changed too.
    pub hides_changes: bool,
}

impl RowChange<'_> {
    #[inline]
    fn may_have_changed(&self, column: usize) -> bool {
        match self.after.map(|after| after.cell(column)) {
            None => false,
            Some(Cell::Absent) => self.hides_changes,
            Some(new) => new != self.first.cell(column),
        }
    }

    #[inline]
    fn cell(&self, moment: Moment, column: usize) -> Cell<'_> {
        match (moment, self.after.map(|after| after.cell(column))) {
            // A minimal image leaves out what an update didn't write.
            (Moment::Before, _) | (Moment::After, None | Some(Cell::Absent)) => self.first.cell(column),
            (Moment::After, Some(new)) => new,
        }
    }
}

#[derive(Clone, Copy)]
enum Moment {
    Before,
    After,
}

/// The layout, if the table's columns begin the logged ones. Hidden columns come last.
pub fn fit(table: &Table, logged: &[Stored]) -> Option<Vec<Stored>> {
    let (visible, hidden) = logged.split_at_checked(table.columns.len())?;
    let visible = visible.iter().zip(&table.columns).map(|(stored, column)| cell::fit(*stored, &column.kind));
    visible.chain(hidden.iter().copied().map(Some)).collect()
}

impl Binding {
    pub fn new(catalog: &Catalog, table: Rc<Table>, layout: Vec<Stored>) -> Self {
        let interests = interest::in_table(catalog, &table);
        Self {
            row_end: table.row_end().filter(|&column| column < layout.len()),
            layout,
            table,
            zone: catalog.server.zone.clone(),
            is_mariadb: catalog.server.is_mariadb,
            interests: interests.into_iter().map(|interest| (interest, Tally::default())).collect(),
            scratch: RefCell::default(),
        }
    }

    pub fn is_wanted(&self) -> bool {
        !self.interests.is_empty()
    }

    /// MariaDB can log a REPLACE as an update, and then leaves the columns that it reset out of a minimal image.
    /// What gives it away is that it writes a whole unique key.
    pub fn may_hide_changes(&self, rows: &Rows<'_>) -> bool {
        let writes_all = |columns: &[usize]| columns.iter().all(|&column| rows.has_written(column));
        self.is_mariadb && self.table.indexes.iter().any(|index| index.unique && writes_all(&index.columns))
    }

    #[inline]
    pub fn map_row(&self, plan: &Plan, row: &RowChange<'_>, work: &mut Work) {
        for (interest, tally) in &self.interests {
            if interest.cascade.is_none() {
                self.apply(plan, interest, tally, row, work);
            } else if row.cascades {
                // A delete from a system-versioned table is logged as an update that ends the row's time.
                let is_ended = self.row_end.is_some_and(|column| row.may_have_changed(column));
                let row = if is_ended { RowChange { change: Change::Delete, after: None, ..*row } } else { *row };
                if interest.filter.events.contains(&row.change) {
                    self.apply(plan, interest, tally, &row, work);
                }
            }
        }
    }

    #[inline]
    fn apply(&self, plan: &Plan, interest: &Interest, tally: &Tally, row: &RowChange<'_>, work: &mut Work) {
        let filter = &interest.filter;
        let may_undo_cascade = self.may_undo_cascade(filter, row);
        let meets_when = |moment| self.meets(&filter.when, row, moment) != Some(false);
        if !(filter.when.is_empty() || may_undo_cascade || meets_when(Moment::Before) || meets_when(Moment::After)) {
            return;
        }
        let counts = may_undo_cascade || self.counts(filter, row);
        tally.rows.set(tally.rows.get() + u64::from(counts));
        let change = interest.cascade.unwrap_or(row.change);
        for output in &interest.outputs {
            let origin = Origin { target: output.target, table: Some(interest.table), change };
            let moves = output.yields.sources().iter().flatten().any(|&column| row.may_have_changed(column));
            let mut keys = 0;
            if counts || moves {
                keys += u64::from(self.add(plan, origin, output, row, Moment::Before, work));
            }
            if moves {
                keys += u64::from(self.add(plan, origin, output, row, Moment::After, work));
            }
            tally.keys.set(tally.keys.get() + keys);
        }
    }

    #[inline]
    fn counts(&self, filter: &RowFilter, row: &RowChange<'_>) -> bool {
        if row.change != Change::Update {
            return filter.events.contains(&row.change);
        }
        let any_changed = |columns: &[usize]| columns.iter().any(|&column| row.may_have_changed(column));
        if filter.events.contains(&Change::Update) {
            return filter.watched.as_deref().is_none_or(any_changed);
        }
        if !filter.exists.iter().any(|&(column, _)| row.may_have_changed(column)) {
            return false;
        }
        let existed = self.meets(&filter.exists, row, Moment::Before);
        let exists = self.meets(&filter.exists, row, Moment::After);
        let may_be_delete = existed != Some(false) && exists != Some(true);
        let may_be_insert = existed != Some(true) && exists != Some(false);
        (may_be_delete && filter.events.contains(&Change::Delete))
            || (may_be_insert && filter.events.contains(&Change::Insert))
    }

    #[inline]
    fn may_undo_cascade(&self, filter: &RowFilter, row: &RowChange<'_>) -> bool {
        let is_set_anew =
            |&column: &usize| row.may_have_changed(column) && !matches!(row.first.cell(column), Cell::Value(_));
        row.cascades
            && !filter.cascaded_columns.is_empty()
            && (row.change == Change::Insert || filter.cascaded_columns.iter().any(is_set_anew))
    }

    /// Says whether that gave a key.
    #[inline]
    fn add(
        &self,
        plan: &Plan,
        origin: Origin,
        output: &Output,
        row: &RowChange<'_>,
        moment: Moment,
        work: &mut Work,
    ) -> bool {
        let sources = output.yields.sources();
        let write = |nth: usize, out: &mut Vec<u8>| match sources[nth] {
            Some(column) => self.write(row.cell(moment, column), column, out),
            None => Ok(false),
        };
        let mut targets = output.target..output.target + 1;
        let added = match &output.yields {
            Yield::Key(_) => work.add_key(plan, origin, write),
            Yield::Spellings(_) => work.add_spellings(plan, origin, write).map(|_| false),
            Yield::Lookup(lookup, _) => {
                targets = lookup.targets.clone();
                work.add_lookup(origin, lookup, sources.len(), write)
            }
            Yield::Sweep(sweep) => {
                work.sweeps.add(output.target, *sweep);
                Ok(false)
            }
        };
        added.unwrap_or_else(|reason| {
            work.sweeps.add_all(targets, reason);
            false
        })
    }

    #[inline]
    fn write(&self, cell: Cell<'_>, column: usize, out: &mut Vec<u8>) -> Result<bool, Reason> {
        match cell {
            Cell::Absent => Err(Reason::PartialRow),
            Cell::Null => Ok(false),
            Cell::Value(bytes) => {
                let written =
                    cell::write(&self.table.columns[column].kind, self.layout[column].encoding, bytes, &self.zone, out);
                written.map(|()| true).map_err(|_| Reason::Schema)
            }
        }
    }

    /// `None` if that depends on a value which isn't in the image.
    fn meets(&self, conditions: &[(usize, Vec<Scalar>)], row: &RowChange<'_>, moment: Moment) -> Option<bool> {
        let text = &mut *self.scratch.borrow_mut();
        let mut verdict = Some(true);
        for (column, values) in conditions {
            text.clear();
            match self.write(row.cell(moment, *column), *column, text) {
                Ok(is_value) if holds(values, &self.table.columns[*column], is_value.then_some(text)) => {}
                Ok(_) => return Some(false),
                Err(_) => verdict = None,
            }
        }
        verdict
    }

    /// Moves the counts of rows and keys to the metrics, or drops them.
    pub fn tally(&self, counts: bool) {
        for (interest, tally) in &self.interests {
            let (rows, keys) = (tally.rows.take(), tally.keys.take());
            if counts && rows + keys > 0 {
                interest.rule.metrics.rows.inc_by(rows);
                interest.rule.metrics.keys.inc_by(keys);
            }
        }
    }
}
