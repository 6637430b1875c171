//! A row as a SELECT gives it.

use std::rc::Rc;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::Table;

/// The text of a value, or NULL.
pub type Value = Option<Vec<u8>>;

/// A row as SELECT gave it.
#[derive(Clone, Debug)]
pub struct Row {
    pub table: Rc<Table>,
    /// For each of the table's columns, its place in `values`, if it was read.
    pub places: Rc<[Option<usize>]>,
    /// A column with inexact text is followed by its exact form.
    pub values: Vec<Value>,
}

impl Row {
    /// Returns a column's text, or `None` for NULL and for a column that wasn't read.
    pub fn get(&self, column: usize) -> Option<&[u8]> {
        self.values[self.places[column]?].as_deref()
    }

    /// Returns all the digits of a FLOAT or the epoch seconds of a TIMESTAMP, whose usual text is ambiguous.
    pub fn exact(&self, column: usize) -> Option<&str> {
        if !self.table.columns[column].has_inexact_text() {
            return None;
        }
        str::from_utf8(self.values.get(self.places[column]? + 1)?.as_deref()?).ok()
    }

    /// The moment that a date or time column stands for. A zero date stands for none.
    pub fn instant(&self, column: usize, zone: &TimeZone) -> Option<Timestamp> {
        let local: civil::DateTime = str::from_utf8(self.get(column)?).ok()?.parse().ok()?;
        match self.exact(column) {
            Some(epoch) => Timestamp::new(epoch.split('.').next()?.parse().ok()?, local.subsec_nanosecond()).ok(),
            None => zone.to_ambiguous_timestamp(local).compatible().ok(),
        }
    }

    pub fn named(&self, name: &str) -> Option<&[u8]> {
        self.get(self.table.find(name)?)
    }
}
