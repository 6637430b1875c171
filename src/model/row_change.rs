//! One changed row. It only borrows the log's bytes, and a cell is decoded when somebody asks for its text.

use super::Change;
use super::error::Malformed;

#[derive(Clone, Copy)]
pub struct RowChange<'a> {
    pub change: Change,
    /// The only image of an insert or a delete, and the old one of an update.
    pub first: Image<'a>,
    /// The new image of an update.
    pub after: Option<Image<'a>>,
    /// Foreign keys may have changed further rows that the log doesn't show.
    pub cascades: bool,
    /// The columns that the new image leaves out may have changed too.
    pub hides_changes: bool,
    pub decoder: &'a dyn CellDecoder,
}

/// Knows how a source encodes the columns of one table.
pub trait CellDecoder {
    /// Appends the text that a SELECT would print for these bytes.
    fn write(&self, column: usize, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed>;
}

/// One side of a change. An insert or a delete reads the same on both.
#[derive(Clone, Copy)]
pub enum Moment {
    Before,
    After,
}

/// A column's value, still encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// A minimal image left it out.
    Absent,
    Null,
    Value(&'a [u8]),
}

/// A row as it was before or after a change.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub data: &'a [u8],
    /// There is one slot for each logged column.
    pub slots: &'a [Slot],
}

/// Where a cell lies in an image's data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub start: u32,
    pub length: u32,
}

impl Slot {
    pub const ABSENT: Self = Self { start: u32::MAX, length: 0 };
    pub const NULL: Self = Self { start: u32::MAX, length: 1 };
}

impl<'a> Image<'a> {
    #[inline]
    pub fn cell(&self, column: usize) -> Cell<'a> {
        match self.slots[column] {
            Slot::ABSENT => Cell::Absent,
            Slot::NULL => Cell::Null,
            Slot { start, length } => Cell::Value(&self.data[start as usize..][..length as usize]),
        }
    }
}

impl RowChange<'_> {
    /// Whether an update may have changed this column. It is never so for an insert or a delete.
    #[inline]
    pub fn may_have_changed(&self, column: usize) -> bool {
        match self.after.map(|after| after.cell(column)) {
            None => false,
            Some(Cell::Absent) => self.hides_changes,
            Some(new) => new != self.first.cell(column),
        }
    }

    #[inline]
    pub fn cell(&self, moment: Moment, column: usize) -> Cell<'_> {
        match (moment, self.after.map(|after| after.cell(column))) {
            // A minimal image leaves out what an update didn't write.
            (Moment::Before, _) | (Moment::After, None | Some(Cell::Absent)) => self.first.cell(column),
            (Moment::After, Some(new)) => new,
        }
    }
}
