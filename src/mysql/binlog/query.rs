//! The body of an event that holds a statement.

use super::cursor::{Cursor, Result, little_endian};

pub const QUERY_HEADER_LEN: usize = 13;
/// LOAD DATA adds a file's id, two offsets into the text and what to do with duplicates.
pub const EXECUTE_LOAD_QUERY_HEADER_LEN: usize = QUERY_HEADER_LEN + 4 + 4 + 4 + 1;
const Q_DB_LEN_OFFSET: usize = 8;
const Q_STATUS_VARS_LEN_OFFSET: usize = 11;

// The servers write these status variables before any other, and the character sets last of them.
const Q_FLAGS2_CODE: u8 = 0;
const Q_SQL_MODE_CODE: u8 = 1;
const Q_AUTO_INCREMENT: u8 = 3;
const Q_CHARSET_CODE: u8 = 4;
const Q_CATALOG_NZ_CODE: u8 = 6;

#[derive(Debug)]
pub struct Query<'a> {
    status: &'a [u8],
    pub database: &'a [u8],
    pub text: &'a [u8],
    pub compressed: bool,
}

impl<'a> Query<'a> {
    #[inline]
    pub(super) fn read(mut body: Cursor<'a>, header_length: usize) -> Result<Self> {
        let header = body.take(header_length)?;
        let status = body.take(little_endian(&header[Q_STATUS_VARS_LEN_OFFSET..QUERY_HEADER_LEN]) as usize)?;
        let database = body.take(header[Q_DB_LEN_OFFSET].into())?;
        let _terminator = body.byte()?;
        Ok(Self { status, database, text: body.0, compressed: false })
    }

    /// Returns the `sql_mode` and the client's collation id, which decide how the text reads.
    pub fn settings(&self) -> Result<(u64, u16)> {
        let mut status = Cursor(self.status);
        let mut sql_mode = 0;
        while !status.0.is_empty() {
            match status.byte()? {
                Q_FLAGS2_CODE | Q_AUTO_INCREMENT => {
                    status.take(4)?;
                }
                Q_CATALOG_NZ_CODE => {
                    status.prefixed(1)?;
                }
                Q_SQL_MODE_CODE => sql_mode = status.int(8)?,
                Q_CHARSET_CODE => return Ok((sql_mode, status.int(2)? as u16)),
                // A variable's length follows from its code, so an unknown one can't be stepped over.
                _ => break,
            }
        }
        Ok((sql_mode, 0))
    }
}
