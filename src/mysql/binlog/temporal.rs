//! Dates and times, as SELECT prints them. Zero and negative values are values too.

use jiff::tz::TimeZone;

use super::cursor::{Cursor, Result, big_endian, little_endian};
use super::number::write_padded;
use super::table_map::Encoding;
use crate::model::error::Malformed;

/// A YEAR is stored as its distance from this one, except that 0 stands for the year 0000.
const YEAR_BASE: u64 = 1900;

// Dates and times are packed into bit fields, with the smallest unit lowest.
const SECOND_BITS: u32 = 6;
const MINUTE_BITS: u32 = 6;
/// This holds for a DATETIME. The hours of a TIME take all the bits that are left.
const HOUR_BITS: u32 = 5;
const DAY_BITS: u32 = 5;
/// This holds for a DATE. A DATETIME stores `year * MONTH_VALUES + month` in one field.
const MONTH_BITS: u32 = 4;
/// The month of a zero date is 0, which makes a thirteenth value.
const MONTH_VALUES: u64 = 13;

// The server adds these to a DATETIME and a TIME, so that their bytes sort as their values do.
const DATETIMEF_INT_OFS: u64 = 0x80_0000_0000;
const TIMEF_INT_OFS: i64 = 0x80_0000;

fn write_parts([first, second, third]: [u64; 3], first_digits: usize, separator: u8, out: &mut Vec<u8>) {
    write_padded(first, first_digits, out);
    for part in [second, third] {
        out.push(separator);
        write_padded(part, 2, out);
    }
}

fn write_date_time(date: [u64; 3], time: [u64; 3], out: &mut Vec<u8>) {
    write_parts(date, 4, b'-', out);
    out.push(b' ');
    write_parts(time, 2, b':', out);
}

/// A fraction is stored with an even number of digits.
fn write_fraction(stored: u64, digits: u8, out: &mut Vec<u8>) {
    if digits > 0 {
        out.push(b'.');
        write_padded(if digits % 2 == 1 { stored / 10 } else { stored }, digits.into(), out);
    }
}

fn write_instant(seconds: u64, is_zero: bool, zone: &TimeZone, out: &mut Vec<u8>) -> Result<()> {
    let instant = jiff::Timestamp::from_second(seconds as i64).map_err(|_| Malformed("a timestamp is out of range"))?;
    let local = zone.to_datetime(instant);
    let date = [local.year() as u64, local.month() as u64, local.day() as u64];
    let time = [local.hour(), local.minute(), local.second()].map(|part| part as u64);
    if is_zero {
        write_date_time([0; 3], [0; 3], out)
    } else {
        write_date_time(date, time, out)
    }
    Ok(())
}

/// Splits a number into its high bits and its `low_bits` lowest.
fn split_bits(bits: u64, low_bits: u32) -> (u64, u64) {
    (bits >> low_bits, bits & ((1 << low_bits) - 1))
}

fn clock(bits: u64) -> [u64; 3] {
    let (rest, second) = split_bits(bits, SECOND_BITS);
    let (hour, minute) = split_bits(rest, MINUTE_BITS);
    [hour, minute, second]
}

/// Splits the older formats, which store the decimal number YYYYMMDD or HHMMSS.
fn decimal_parts(number: u64) -> [u64; 3] {
    [number / 10_000, number / 100 % 100, number % 100]
}

pub fn write(encoding: Encoding, bytes: &[u8], zone: &TimeZone, out: &mut Vec<u8>) -> Result<()> {
    let mut input = Cursor(bytes);
    match encoding {
        Encoding::Year => {
            let stored = input.int(1)?;
            write_padded(if stored == 0 { 0 } else { YEAR_BASE + stored }, 4, out);
        }
        Encoding::Date => {
            let (rest, day) = split_bits(input.int(3)?, DAY_BITS);
            let (year, month) = split_bits(rest, MONTH_BITS);
            write_parts([year, month, day], 4, b'-', out);
        }
        Encoding::DateTime { digits } => {
            let bits = big_endian(input.take(5)?) & (DATETIMEF_INT_OFS - 1);
            let (date, time) = split_bits(bits, HOUR_BITS + MINUTE_BITS + SECOND_BITS);
            let (months, day) = split_bits(date, DAY_BITS);
            write_date_time([months / MONTH_VALUES, months % MONTH_VALUES, day], clock(time), out);
            write_fraction(big_endian(input.0), digits, out);
        }
        Encoding::Timestamp { digits } => {
            write_instant(big_endian(input.take(4)?), big_endian(bytes) == 0, zone, out)?;
            write_fraction(big_endian(input.0), digits, out);
        }
        Encoding::Time { digits } => {
            // Time and fraction together are one number, offset by half its range.
            let fraction_bits = 8 * u32::from(digits.div_ceil(2));
            let stored = big_endian(input.take(3 + fraction_bits as usize / 8)?);
            let signed = stored as i64 - (TIMEF_INT_OFS << fraction_bits);
            if signed < 0 {
                out.push(b'-');
            }
            let (time, fraction) = split_bits(signed.unsigned_abs(), fraction_bits);
            write_parts(clock(time), 2, b':', out);
            write_fraction(fraction, digits, out);
        }
        Encoding::OldTime => {
            // Shifting up and down again extends the sign of the three bytes.
            const UNUSED_BITS: u32 = u64::BITS - 3 * 8;
            let signed = (input.int(3)? << UNUSED_BITS) as i64 >> UNUSED_BITS;
            if signed < 0 {
                out.push(b'-');
            }
            write_parts(decimal_parts(signed.unsigned_abs()), 2, b':', out);
        }
        Encoding::OldDateTime => {
            let number = input.int(8)?;
            write_date_time(decimal_parts(number / 1_000_000), decimal_parts(number % 1_000_000), out);
        }
        Encoding::OldTimestamp => write_instant(input.int(4)?, little_endian(bytes) == 0, zone, out)?,
        _ => return Err(Malformed("a date is not stored as one")),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edge_values() {
        let east = TimeZone::fixed(jiff::tz::offset(8));
        let cases: [(_, &[u8], _); 5] = [
            (Encoding::Time { digits: 1 }, &[0x7F, 0xFF, 0xFF, 0xF6], "-00:00:00.1"),
            (Encoding::Year, &[0], "0000"),
            (Encoding::Timestamp { digits: 0 }, &[0, 0, 0, 1], "1970-01-01 08:00:01"),
            (Encoding::Timestamp { digits: 2 }, &[0; 5], "0000-00-00 00:00:00.00"),
            (Encoding::OldDateTime, &20260102030405u64.to_le_bytes(), "2026-01-02 03:04:05"),
        ];
        for (encoding, bytes, expected) in cases {
            let mut out = Vec::new();
            write(encoding, bytes, &east, &mut out).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
