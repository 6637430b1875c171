//! The table map: a table's name, and how each of its columns is stored in the rows that follow.

use super::codes::field_type::*;
use super::cursor::{Cursor, Result};
use super::number::decimal_size;
use super::rows::FLAGS_LENGTH;
use crate::model::error::Malformed;

const DECIMAL_MAX_PRECISION: u8 = 65;
const DATETIME_MAX_DECIMALS: u8 = 6;
/// A CHAR of over 255 bytes keeps its length's high bits, inverted, in these bits of its real type.
const CHAR_LENGTH_BITS: u8 = 0x30;

/// How a column's values are encoded. The log doesn't tell signs, labels or character sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Int,
    Decimal { precision: u8, scale: u8 },
    Float,
    Bit,
    Year,
    Date,
    Time { digits: u8 },
    DateTime { digits: u8 },
    Timestamp { digits: u8 },
    OldTime,
    OldDateTime,
    OldTimestamp,
    Enum,
    Set,
    Bytes,
    CompressedBytes,
    Json,
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub encoding: Encoding,
    /// The bytes of a value, or of the length before it.
    pub width: u8,
    pub prefixed: bool,
}

pub struct TableMap<'a> {
    pub database: &'a [u8],
    pub table: &'a [u8],
    rest: Cursor<'a>,
}

impl<'a> TableMap<'a> {
    pub fn read(body: &'a [u8]) -> Result<Self> {
        let mut rest = Cursor(body);
        rest.take(FLAGS_LENGTH)?;
        let database = read_name(&mut rest)?;
        let table = read_name(&mut rest)?;
        Ok(Self { database, table, rest })
    }

    pub fn columns(&self) -> Result<Vec<Stored>> {
        let mut rest = self.rest;
        let types = rest.packed_bytes()?;
        let mut metadata = Cursor(rest.packed_bytes()?);
        let columns = types.iter().map(|&kind| stored(kind, &mut metadata)).collect::<Result<_>>()?;
        if metadata.0.is_empty() { Ok(columns) } else { Err(Malformed("a table map has metadata left over")) }
    }
}

fn read_name<'a>(input: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let name = input.packed_bytes()?;
    let _terminator = input.byte()?;
    Ok(name)
}

/// Takes one column's share of the metadata, whose length and meaning depend on the column's type.
fn stored(kind: u8, metadata: &mut Cursor<'_>) -> Result<Stored> {
    use Encoding::*;
    const UNKNOWN: Malformed = Malformed("a column is of an unknown type");
    let fixed = |encoding, width| Stored { encoding, width, prefixed: false };
    let prefixed = |encoding, width| Stored { encoding, width, prefixed: true };
    let up_to = |most: u8, value: u8| if value <= most { Ok(value) } else { Err(UNKNOWN) };
    let prefix_width = |longest: u64| if longest > u8::MAX.into() { 2 } else { 1 };
    Ok(match kind {
        TINY => fixed(Int, 1),
        SHORT => fixed(Int, 2),
        INT24 => fixed(Int, 3),
        LONG => fixed(Int, 4),
        LONGLONG => fixed(Int, 8),
        FLOAT | DOUBLE => fixed(Float, up_to(8, metadata.byte()?)?),
        NULL => fixed(Opaque, 0),
        TIMESTAMP => fixed(OldTimestamp, 4),
        DATE | NEWDATE => fixed(Date, 3),
        TIME => fixed(OldTime, 3),
        DATETIME => fixed(OldDateTime, 8),
        YEAR => fixed(Year, 1),
        VARCHAR | VAR_STRING => prefixed(Bytes, prefix_width(metadata.int(2)?)),
        VARCHAR_COMPRESSED => prefixed(CompressedBytes, prefix_width(metadata.int(2)?)),
        BIT => {
            let spare_bits = metadata.byte()?;
            let whole_bytes = up_to(8, metadata.byte()?)?;
            fixed(Bit, whole_bytes + u8::from(spare_bits > 0))
        }
        TIMESTAMP2 | DATETIME2 | TIME2 => {
            let digits = up_to(DATETIME_MAX_DECIMALS, metadata.byte()?)?;
            let fraction_bytes = digits.div_ceil(2);
            match kind {
                TIMESTAMP2 => fixed(Timestamp { digits }, 4 + fraction_bytes),
                DATETIME2 => fixed(DateTime { digits }, 5 + fraction_bytes),
                _ => fixed(Time { digits }, 3 + fraction_bytes),
            }
        }
        // The hidden column of a multi-valued index is JSON, but has the metadata of its elements' type.
        TYPED_ARRAY => {
            let element_metadata = match metadata.byte()? {
                VARCHAR => 3,
                NEWDECIMAL => 2,
                TIMESTAMP2 | DATETIME2 | TIME2 => 1,
                _ => 0,
            };
            metadata.take(element_metadata)?;
            prefixed(Json, 4)
        }
        NEWDECIMAL => {
            let precision = up_to(DECIMAL_MAX_PRECISION, metadata.byte()?)?;
            let scale = up_to(precision, metadata.byte()?)?;
            fixed(Decimal { precision, scale }, decimal_size(precision - scale) + decimal_size(scale))
        }
        JSON => prefixed(Json, up_to(4, metadata.byte()?)?),
        TINY_BLOB | MEDIUM_BLOB | LONG_BLOB | BLOB => prefixed(Bytes, up_to(4, metadata.byte()?)?),
        BLOB_COMPRESSED => prefixed(CompressedBytes, up_to(4, metadata.byte()?)?),
        VECTOR | GEOMETRY => prefixed(Opaque, up_to(4, metadata.byte()?)?),
        ENUM | SET | STRING => {
            let real_type = metadata.byte()?;
            let width = metadata.byte()?;
            match real_type {
                ENUM => fixed(Enum, up_to(2, width)?),
                SET => fixed(Set, up_to(8, width)?),
                STRING => prefixed(Bytes, 1),
                long_char if long_char | CHAR_LENGTH_BITS == STRING => prefixed(Bytes, 2),
                _ => return Err(UNKNOWN),
            }
        }
        _ => return Err(UNKNOWN),
    })
}
