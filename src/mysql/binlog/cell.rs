//! One cell to the text that SELECT prints, in UTF-8. Where that text can't be known for sure, it is an error.

use std::net::{Ipv4Addr, Ipv6Addr};

use jiff::tz::TimeZone;

use super::cursor::{Result, big_endian, little_endian};
use super::table_map::{Encoding, Stored};
use super::{inflate, number, temporal};
use crate::model::error::Malformed;
use crate::model::{Kind, Labels};

/// A value of a compressed column begins with this byte where compressing it would have saved nothing.
const NOT_COMPRESSED: u8 = 0;

// MariaDB 5.3's formats take this many bytes, for one to six digits of fraction.
const OLD_TIME_WIDTHS: [u8; 6] = [4, 4, 5, 5, 5, 6];
const OLD_DATETIME_WIDTHS: [u8; 6] = [6, 6, 7, 7, 7, 8];
const OLD_TIMESTAMP_WIDTHS: [u8; 6] = [5, 5, 6, 6, 7, 7];

/// Checks that the log stores this column as the schema says, and adds what only the schema knows.
pub fn fit(stored: Stored, kind: &Kind) -> Option<Stored> {
    use Encoding as E;
    // MariaDB's own older format for fractions logs no width. It can be stepped over, but isn't decoded.
    let opaque = |widths: [u8; 6], digits: u8| {
        Some(Stored { encoding: E::Opaque, width: *widths.get(usize::from(digits) - 1)?, prefixed: false })
    };
    let fits = match (kind, stored.encoding) {
        (&Kind::Time { digits: digits @ 1.. }, E::OldTime) => return opaque(OLD_TIME_WIDTHS, digits),
        (&Kind::DateTime { digits: digits @ 1.. }, E::OldDateTime) => return opaque(OLD_DATETIME_WIDTHS, digits),
        (&Kind::Timestamp { digits: digits @ 1.. }, E::OldTimestamp) => return opaque(OLD_TIMESTAMP_WIDTHS, digits),
        (&Kind::Int { bytes, .. }, E::Int) | (&Kind::Float { bytes, .. }, E::Float) => bytes == stored.width,
        (&Kind::Decimal { scale }, E::Decimal { scale: logged, .. }) => scale == logged,
        (&Kind::Time { digits }, E::Time { digits: logged })
        | (&Kind::DateTime { digits }, E::DateTime { digits: logged })
        | (&Kind::Timestamp { digits }, E::Timestamp { digits: logged }) => digits == logged,
        (Kind::Time { .. }, E::OldTime)
        | (Kind::DateTime { .. }, E::OldDateTime)
        | (Kind::Timestamp { .. }, E::OldTimestamp)
        | (Kind::Bit, E::Bit)
        | (Kind::Year, E::Year)
        | (Kind::Date, E::Date)
        | (Kind::Enum(_), E::Enum)
        | (Kind::Set(_), E::Set)
        | (Kind::Text { .. } | Kind::Binary { .. }, E::Bytes | E::CompressedBytes)
        | (Kind::Uuid | Kind::Inet4 | Kind::Inet6, E::Bytes)
        | (Kind::Json | Kind::Opaque, _) => true,
        _ => false,
    };
    fits.then_some(stored)
}

#[inline]
pub fn write(kind: &Kind, encoding: Encoding, bytes: &[u8], zone: &TimeZone, out: &mut Vec<u8>) -> Result<()> {
    match (kind, encoding) {
        (&Kind::Int { unsigned, .. }, _) => number::write_int(bytes, unsigned, out),
        (_, Encoding::CompressedBytes) => match bytes {
            [] => {}
            [NOT_COMPRESSED, plain @ ..] => write(kind, Encoding::Bytes, plain, zone, out)?,
            packed => {
                let mut plain = Vec::new();
                inflate::mariadb(packed, &mut plain)?;
                write(kind, Encoding::Bytes, &plain, zone, out)?;
            }
        },
        (Kind::Text { charset, .. }, _) => charset.decode(bytes, out),
        (&Kind::Binary { length, padded }, _) => {
            out.extend_from_slice(bytes);
            // The log drops the padding of BINARY, which SELECT shows.
            if padded {
                out.resize(out.len() + (length as usize).saturating_sub(bytes.len()), 0);
            }
        }
        (_, Encoding::Decimal { precision, scale }) => number::write_decimal(bytes, precision, scale, out)?,
        (&Kind::Float { decimals, .. }, _) => number::write_float(bytes, decimals, out)?,
        (Kind::Bit, _) => number::write_integer(big_endian(bytes), out),
        (Kind::Enum(labels), _) => match little_endian(bytes) {
            // Labels count from 1, and 0 is the empty string that an invalid value becomes.
            0 => {}
            nth => write_label(labels, nth as usize - 1, out)?,
        },
        (Kind::Set(labels), _) => {
            let members = little_endian(bytes);
            let start = out.len();
            for nth in (0..64).filter(|nth| members >> nth & 1 == 1) {
                if out.len() > start {
                    out.push(b',');
                }
                write_label(labels, nth, out)?;
            }
        }
        (Kind::Uuid, _) => out.extend(uuid::Uuid::from_bytes(padded(bytes)?).to_string().bytes()),
        (Kind::Inet4, _) => out.extend(Ipv4Addr::from(padded::<4>(bytes)?).to_string().bytes()),
        (Kind::Inet6, _) => out.extend(inet6(padded(bytes)?).bytes()),
        (Kind::Json | Kind::Opaque, _) => return Err(Malformed("a column of this type gives no key")),
        _ => temporal::write(encoding, bytes, zone, out)?,
    }
    Ok(())
}

fn write_label(labels: &Labels, nth: usize, out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(labels.exact(nth).ok_or(Malformed("an ENUM or SET label is not known"))?.as_bytes());
    Ok(())
}

/// Puts back the zeros that the log drops from the end of a fixed-size value.
fn padded<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    let mut whole = [0; N];
    whole.get_mut(..bytes.len()).ok_or(Malformed("a fixed-size value is too long"))?.copy_from_slice(bytes);
    Ok(whole)
}

/// MariaDB departs from RFC 5952: it shortens even a single zero group, and knows IPv4-compatible addresses.
fn inet6(bytes: [u8; 16]) -> String {
    let address = Ipv6Addr::from(bytes);
    let groups = address.segments();
    let zeros_at = |start: usize| groups[start..].iter().take_while(|&&group| group == 0).count();
    let (start, length) =
        (0..8).map(|start| (start, zeros_at(start))).rev().max_by_key(|run| run.1).unwrap_or_default();
    let join = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    match (start, length, address.to_ipv4()) {
        (0, 6, Some(v4)) => format!("::{v4}"),
        (0, 5, Some(v4)) => format!("::ffff:{v4}"),
        (_, 0, _) => join(&groups),
        _ => format!("{}::{}", join(&groups[..start]), join(&groups[start + length..])),
    }
}
