//! Integers, decimals and floats, as SELECT prints them.

use super::cursor::{Cursor, Result, big_endian, little_endian};
use crate::model::error::Malformed;

/// A DECIMAL is stored in groups of nine digits, each of which takes four bytes.
const GROUP_DIGITS: u8 = 9;
const GROUP_BYTES: u8 = 4;
/// The bytes that a shorter group takes, by its number of digits.
const PARTIAL_GROUP_BYTES: [u8; GROUP_DIGITS as usize] = [0, 1, 1, 2, 2, 3, 3, 4, 4];
const MOST_DECIMAL_BYTES: usize = 32;
/// This bit of a DECIMAL's first byte is set unless the number is negative.
const DECIMAL_SIGN_BIT: u8 = 0x80;

/// The server prints a float with an exponent if its point would lie further than this from its first digit.
const MOST_PLAIN_PLACES: i32 = 15;

#[inline]
pub fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub fn write_padded(value: u64, digits: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let text = buffer.format(value);
    out.resize(out.len() + digits.saturating_sub(text.len()), b'0');
    out.extend_from_slice(text.as_bytes());
}

#[inline]
pub fn write_int(bytes: &[u8], unsigned: bool, out: &mut Vec<u8>) {
    let value = little_endian(bytes);
    if unsigned {
        write_integer(value, out);
    } else {
        // Shifting up and down again extends the sign.
        let unused_bits = 64 - 8 * bytes.len().clamp(1, 8);
        write_integer((value << unused_bits) as i64 >> unused_bits, out);
    }
}

/// Returns how many bytes this many digits of a DECIMAL take.
pub fn decimal_size(digits: u8) -> u8 {
    digits / GROUP_DIGITS * GROUP_BYTES + PARTIAL_GROUP_BYTES[usize::from(digits % GROUP_DIGITS)]
}

pub fn write_decimal(bytes: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Result<()> {
    let mut plain = [0; MOST_DECIMAL_BYTES];
    let plain =
        plain.get_mut(..bytes.len()).filter(|plain| !plain.is_empty()).ok_or(Malformed("a decimal is damaged"))?;
    // A negative number has all its bits inverted.
    let negative = bytes[0] & DECIMAL_SIGN_BIT == 0;
    for (plain, &byte) in plain.iter_mut().zip(bytes) {
        *plain = if negative { !byte } else { byte };
    }
    plain[0] ^= DECIMAL_SIGN_BIT;
    if negative && plain.iter().any(|&byte| byte != 0) {
        out.push(b'-');
    }
    let mut groups = Cursor(plain);
    let mut write_group = |digits: u8, out: &mut Vec<u8>| {
        let group = groups.take(decimal_size(digits).into())?;
        if digits > 0 {
            write_padded(big_endian(group), digits.into(), out);
        }
        Ok(())
    };
    let whole = precision - scale;
    let start = out.len();
    // A number with no whole digits still shows a zero. Any other loses it again with its leading zeros.
    out.push(b'0');
    write_group(whole % GROUP_DIGITS, out)?;
    for _ in 0..whole / GROUP_DIGITS {
        write_group(GROUP_DIGITS, out)?;
    }
    let zeros = out[start..out.len() - 1].iter().take_while(|&&digit| digit == b'0').count();
    out.drain(start..start + zeros);
    if scale > 0 {
        out.push(b'.');
    }
    for _ in 0..scale / GROUP_DIGITS {
        write_group(GROUP_DIGITS, out)?;
    }
    write_group(scale % GROUP_DIGITS, out)
}

/// A FLOAT shows six digits and a DOUBLE as many as tell it from its neighbours, unless the column fixes `decimals`.
pub fn write_float(bytes: &[u8], decimals: Option<u8>, out: &mut Vec<u8>) -> Result<()> {
    let single = bytes.len() == 4;
    let bits = little_endian(bytes);
    let value = if single { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    if !value.is_finite() {
        return Err(Malformed("a float is not a number"));
    }
    let value: f64 = if single && decimals.is_none() { format!("{value:.5e}").parse().unwrap_or(value) } else { value };
    let (digits, point) = shortest_digits(value.abs());
    let plain = match usize::try_from(point) {
        Ok(whole) if whole >= digits.len() => format!("{digits:0<whole$}."),
        Ok(whole @ 1..) => format!("{}.{}", &digits[..whole], &digits[whole..]),
        _ => format!("0.{}{digits}", "0".repeat(point.unsigned_abs() as usize)),
    };
    let (whole, fraction) = plain.split_once('.').unwrap_or_default();
    let text = match decimals.map(usize::from) {
        Some(decimals) if fraction.len() > decimals => format!("{:.decimals$}", value.abs()),
        Some(decimals) => format!("{whole}.{fraction:0<decimals$}"),
        None if point > -MOST_PLAIN_PLACES && (point <= MOST_PLAIN_PLACES || !fraction.is_empty()) => plain,
        None => format!("{}e{}", format!("{}.{}", &digits[..1], &digits[1..]).trim_end_matches('.'), point - 1),
    };
    if value.is_sign_negative() {
        out.push(b'-');
    }
    out.extend_from_slice(text.trim_end_matches('.').as_bytes());
    Ok(())
}

/// The fewest digits that tell a number from its neighbours, and how many of them stand before the point.
fn shortest_digits(value: f64) -> (String, i32) {
    let split = |scientific: &str| {
        let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
        (mantissa.replace('.', ""), exponent.parse().unwrap_or(0) + 1)
    };
    let shortest = split(&format!("{value:e}"));
    // Halfway between two such forms the server takes the even one, as Rust does only for a given precision.
    let even = format!("{value:.*e}", shortest.0.len() - 1);
    if even.parse() == Ok(value) { split(&even) } else { shortest }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(write: impl Fn(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn signs_extend_from_any_width() {
        assert_eq!(text(|out| write_int(&[0xFB, 0xFF, 0xFF], false, out)), "-5");
        assert_eq!(text(|out| write_int(&[0xFB, 0xFF, 0xFF], true, out)), "16777211");
    }

    #[test]
    fn decimals_keep_their_scale() {
        let cases: [(&[u8], _, _, _); 3] = [
            (&[0x81, 0x0D, 0xFB, 0x38, 0xD2, 0x04, 0xD2], 14, 4, "1234567890.1234"),
            (&[0x7E, 0xF2, 0x04, 0xC7, 0x2D, 0xFB, 0x2D], 14, 4, "-1234567890.1234"),
            (&[0x85], 2, 2, "0.05"),
        ];
        for (bytes, precision, scale, expected) in cases {
            assert_eq!(text(|out| write_decimal(bytes, precision, scale, out).unwrap()), expected);
        }
    }

    #[test]
    fn floats_switch_to_an_exponent_where_the_server_does() {
        for (value, expected) in [(1e14, "100000000000000"), (1e15, "1e15"), (1.5e-16, "1.5e-16"), (-0.1, "-0.1")] {
            assert_eq!(text(|out| write_float(&f64::to_le_bytes(value), None, out).unwrap()), expected);
        }
        assert_eq!(text(|out| write_float(&1234567.9f32.to_le_bytes(), None, out).unwrap()), "1234570");
    }
}
