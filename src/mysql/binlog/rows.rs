//! Walks the rows of an event. It finds where each cell lies and decodes none of them.

use super::cursor::{Cursor, Result};
use super::table_map::{Encoding, Stored};
use crate::model::error::Malformed;
use crate::model::{Change, Image, Slot};

pub(super) const TABLE_ID_LENGTH: usize = 6;
/// In table maps and rows events alike, the flags follow the table's id.
pub(super) const FLAGS_LENGTH: usize = 2;

const NO_FOREIGN_KEY_CHECKS_F: u64 = 0x02;
/// MySQL 9.6 and later set this where they log the rows of a cascade themselves.
const USE_SQL_FOREIGN_KEY_F: u64 = 0x10;
/// Among a row's value options, this says that a bitmap of its JSON columns follows.
const PARTIAL_JSON_UPDATES: u64 = 1;

/// MariaDB writes version 1 of the rows events. MySQL writes version 2, whose header has room for extra data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowsVersion {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    pub table_id: u64,
    pub change: Change,
    /// Whether foreign keys may have changed further rows that the log doesn't show.
    pub cascades: bool,
    pub columns: usize,
    /// Bitmaps of the columns in each row's first and second image.
    pub present: [&'a [u8]; 2],
    pub data: &'a [u8],
    pub partial_json: bool,
    pub compressed: bool,
}

impl<'a> Rows<'a> {
    #[inline]
    pub(super) fn read(mut body: Cursor<'a>, change: Change, version: RowsVersion) -> Result<Self> {
        const TABLE_ID_BITS: usize = 8 * TABLE_ID_LENGTH;
        let id_and_flags = body.int(TABLE_ID_LENGTH + FLAGS_LENGTH)?;
        let flags = id_and_flags >> TABLE_ID_BITS;
        let mut no_hidden_cascades = NO_FOREIGN_KEY_CHECKS_F;
        if version == RowsVersion::V2 {
            no_hidden_cascades |= USE_SQL_FOREIGN_KEY_F;
            // The length of the extra data counts its own two bytes.
            let length = body.int(2)?.saturating_sub(2);
            body.take(length as usize)?;
        }
        let columns = body.packed()? as usize;
        let first = body.take(columns.div_ceil(8))?;
        let second = if change == Change::Update { body.take(first.len())? } else { first };
        Ok(Self {
            table_id: id_and_flags & ((1 << TABLE_ID_BITS) - 1),
            change,
            cascades: flags & no_hidden_cascades == 0,
            columns,
            present: [first, second],
            data: body.0,
            partial_json: false,
            compressed: false,
        })
    }

    /// Whether the rows of an update have this column in their new image.
    pub fn has_written(&self, column: usize) -> bool {
        column < self.columns && bit(self.present[1], column)
    }

    /// Calls `visit` with each row's only image, or with its images before and after an update.
    #[inline]
    pub fn walk(
        &self,
        layout: &[Stored],
        slots: &mut Vec<Slot>,
        mut visit: impl FnMut(Image<'_>, Option<Image<'_>>),
    ) -> Result<()> {
        if layout.len() != self.columns {
            return Err(Malformed("rows don't fit their table map"));
        }
        slots.resize(2 * layout.len(), Slot::ABSENT);
        let (first, second) = slots.split_at_mut(layout.len());
        let counts = self.present.map(|bitmap| count_bits(bitmap, layout.len()));
        let data = self.data;
        let mut rest = Cursor(data);
        while !rest.0.is_empty() {
            let left = rest.0.len();
            self.image(&mut rest, layout, self.present[0], counts[0], first)?;
            let mut after = None;
            if self.change == Change::Update {
                if self.partial_json && rest.packed()? & PARTIAL_JSON_UPDATES != 0 {
                    rest.take(layout.iter().filter(|column| column.encoding == Encoding::Json).count().div_ceil(8))?;
                }
                self.image(&mut rest, layout, self.present[1], counts[1], second)?;
                after = Some(Image { data, slots: second });
            }
            if rest.0.len() == left {
                return Err(Malformed("a row has no columns"));
            }
            visit(Image { data, slots: first }, after);
        }
        // An INSERT of nothing but defaults has an empty minimal image.
        if data.is_empty() && counts[0] == 0 && self.change == Change::Insert {
            first.fill(Slot::ABSENT);
            visit(Image { data, slots: first }, None);
        }
        Ok(())
    }

    /// Steps over one image, which holds `count` columns, and notes in `slots` where each cell lies.
    #[inline]
    fn image(
        &self,
        rest: &mut Cursor<'a>,
        layout: &[Stored],
        present: &[u8],
        count: usize,
        slots: &mut [Slot],
    ) -> Result<()> {
        let nulls = rest.take(count.div_ceil(8))?;
        let complete = count == layout.len();
        // The bitmap of NULLs has bits only for the columns that are present.
        let mut nth = 0;
        for (column, (stored, slot)) in layout.iter().zip(slots).enumerate() {
            if !complete && !bit(present, column) {
                *slot = Slot::ABSENT;
                continue;
            }
            *slot = if bit(nulls, nth) {
                Slot::NULL
            } else {
                let width = stored.width.into();
                let length = if stored.prefixed { rest.prefixed(width) } else { rest.take(width) }?.len();
                Slot { start: (self.data.len() - rest.0.len() - length) as u32, length: length as u32 }
            };
            nth += 1;
        }
        Ok(())
    }
}

#[inline]
fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] >> (index % 8) & 1 == 1
}

#[inline]
fn count_bits(bitmap: &[u8], bits: usize) -> usize {
    let (whole, part) = bitmap.split_at(bits / 8);
    let part = part.first().map_or(0, |byte| byte & ((1 << (bits % 8)) - 1));
    whole.iter().chain([&part]).map(|byte| byte.count_ones() as usize).sum()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::model::Cell;

    fn bitmap(bits: impl Iterator<Item = bool>) -> Vec<u8> {
        let bits: Vec<_> = bits.collect();
        bits.chunks(8).map(|chunk| chunk.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit))).collect()
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]
        #[test]
        fn cells_come_back_and_a_cut_row_is_an_error(
            columns in vec((any::<bool>(), 0..3u8, vec(any::<u8>(), 0..9)), 1..40).prop_filter("a column", |c| c[0].1 > 0),
        ) {
            let layout: Vec<_> = columns.iter().map(|(prefixed, _, value)| {
                Stored { encoding: Encoding::Bytes, width: if *prefixed { 1 } else { value.len() as u8 }, prefixed: *prefixed }
            }).collect();
            let cells: Vec<_> =
                columns.iter().map(|(_, state, value)| [Cell::Absent, Cell::Null, Cell::Value(value)][*state as usize]).collect();
            let present = bitmap(cells.iter().map(|cell| *cell != Cell::Absent));
            let mut data = bitmap(cells.iter().filter(|cell| **cell != Cell::Absent).map(|cell| *cell == Cell::Null));
            for (prefixed, _, value) in columns.iter().filter(|column| column.1 == 2) {
                if *prefixed {
                    data.push(value.len() as u8);
                }
                data.extend(value);
            }
            let body = [&[0; 8][..], &[layout.len() as u8], &present, &data, &data].concat();
            let rows = Rows::read(Cursor(&body), Change::Delete, RowsVersion::V1).unwrap();
            let mut seen = 0;
            rows.walk(&layout, &mut Vec::new(), |image, _| {
                assert_eq!((0..cells.len()).map(|column| image.cell(column)).collect::<Vec<_>>(), cells);
                seen += 1;
            }).unwrap();
            prop_assert_eq!(seen, 2);
            let cut = Rows { data: &rows.data[..rows.data.len() - 1], ..rows };
            prop_assert!(data.len() == 1 || cut.walk(&layout, &mut Vec::new(), |_, _| ()).is_err());
        }
    }
}
