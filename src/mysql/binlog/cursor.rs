//! Bounds-checked reading of the log's integers and strings.

use crate::model::error::Malformed;

pub type Result<T> = std::result::Result<T, Malformed>;

#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Malformed("an event ends too early"))
    }

    #[inline]
    pub fn int(&mut self, length: usize) -> Result<u64> {
        self.take(length).map(little_endian)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.take(1).map(|bytes| bytes[0])
    }

    /// Reads a length of `prefix` bytes, and then that many bytes.
    #[inline]
    pub fn prefixed(&mut self, prefix: usize) -> Result<&'a [u8]> {
        let length = self.int(prefix)?;
        self.take(length as usize)
    }

    /// Reads the protocol's length-encoded integer, whose first byte is either the value or a marker of its width.
    #[inline]
    pub fn packed(&mut self) -> Result<u64> {
        const LARGEST_INLINE: u8 = 250;
        const TWO_BYTES_FOLLOW: u8 = 252;
        const THREE_BYTES_FOLLOW: u8 = 253;
        const EIGHT_BYTES_FOLLOW: u8 = 254;
        match self.byte()? {
            small @ 0..=LARGEST_INLINE => Ok(small.into()),
            TWO_BYTES_FOLLOW => self.int(2),
            THREE_BYTES_FOLLOW => self.int(3),
            EIGHT_BYTES_FOLLOW => self.int(8),
            _ => Err(Malformed("a length is invalid")),
        }
    }

    pub fn packed_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.packed()?;
        self.take(length as usize)
    }

    /// Reads the integer of MySQL's newer serialization, whose low one-bits count its further bytes.
    pub fn varint(&mut self) -> Result<u64> {
        /// At this length the first byte is all ones, and holds no bits of the value.
        const LONGEST: usize = 9;
        match self.0.first().map_or(1, |first| first.trailing_ones() as usize + 1) {
            LONGEST => self.take(LONGEST).map(|bytes| little_endian(&bytes[1..])),
            length => Ok(self.int(length)? >> length),
        }
    }
}
