//! The table map: a table's name, and how each of its columns is stored in the rows that follow.

use super::cursor::{Cursor, Result};
use super::number::decimal_size;
use crate::model::error::Malformed;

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
        rest.take(2)?;
        let mut name = || rest.packed_bytes().and_then(|name| rest.byte().map(|_| name));
        Ok(Self { database: name()?, table: name()?, rest })
    }

    pub fn columns(&self) -> Result<Vec<Stored>> {
        let mut rest = self.rest;
        let types = rest.packed_bytes()?;
        let mut metadata = Cursor(rest.packed_bytes()?);
        let columns = types.iter().map(|&kind| stored(kind, &mut metadata)).collect::<Result<_>>()?;
        if metadata.0.is_empty() { Ok(columns) } else { Err(Malformed("a table map has metadata left over")) }
    }
}

fn stored(kind: u8, metadata: &mut Cursor<'_>) -> Result<Stored> {
    use Encoding::*;
    const UNKNOWN: Malformed = Malformed("a column is of an unknown type");
    let fixed = |encoding, width| Stored { encoding, width, prefixed: false };
    let prefixed = |encoding, width| Stored { encoding, width, prefixed: true };
    let up_to = |most: u8, value: u8| if value <= most { Ok(value) } else { Err(UNKNOWN) };
    let length_of = |longest: u64| if longest > 255 { 2 } else { 1 };
    Ok(match kind {
        1 => fixed(Int, 1),
        2 => fixed(Int, 2),
        9 => fixed(Int, 3),
        3 => fixed(Int, 4),
        8 => fixed(Int, 8),
        4 | 5 => fixed(Float, up_to(8, metadata.byte()?)?),
        6 => fixed(Opaque, 0),
        7 => fixed(OldTimestamp, 4),
        10 | 14 => fixed(Date, 3),
        11 => fixed(OldTime, 3),
        12 => fixed(OldDateTime, 8),
        13 => fixed(Year, 1),
        15 | 253 => prefixed(Bytes, length_of(metadata.int(2)?)),
        141 => prefixed(CompressedBytes, length_of(metadata.int(2)?)),
        16 => fixed(Bit, u8::from(metadata.byte()? > 0) + up_to(8, metadata.byte()?)?),
        17..=19 => {
            let digits = up_to(6, metadata.byte()?)?;
            let (encoding, whole) =
                [(Timestamp { digits }, 4), (DateTime { digits }, 5), (Time { digits }, 3)][usize::from(kind - 17)];
            fixed(encoding, whole + digits.div_ceil(2))
        }
        // The hidden column of a multi-valued index: JSON, with the metadata of its elements' type.
        20 => {
            let element = match metadata.byte()? {
                15 => 3,
                246 => 2,
                17..=19 => 1,
                _ => 0,
            };
            metadata.take(element)?;
            prefixed(Json, 4)
        }
        246 => {
            let precision = up_to(65, metadata.byte()?)?;
            let scale = up_to(precision, metadata.byte()?)?;
            fixed(Decimal { precision, scale }, decimal_size(precision - scale) + decimal_size(scale))
        }
        245 => prefixed(Json, up_to(4, metadata.byte()?)?),
        249..=252 => prefixed(Bytes, up_to(4, metadata.byte()?)?),
        140 => prefixed(CompressedBytes, up_to(4, metadata.byte()?)?),
        242 | 255 => prefixed(Opaque, up_to(4, metadata.byte()?)?),
        247 | 248 | 254 => match (metadata.byte()?, metadata.byte()?) {
            (247, width) => fixed(Enum, up_to(2, width)?),
            (248, width) => fixed(Set, up_to(8, width)?),
            // A CHAR of over 255 bytes keeps its length's high bits, inverted, in the type.
            (real_type, _) if real_type | 0x30 == 254 => prefixed(Bytes, if real_type == 254 { 1 } else { 2 }),
            _ => return Err(UNKNOWN),
        },
        _ => return Err(UNKNOWN),
    })
}
