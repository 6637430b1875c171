//! The GTID events with which MySQL and MariaDB open a transaction.

use super::cursor::{Cursor, Result, little_endian};
use crate::model::error::Malformed;
use crate::model::gtid::{Gtid, GtidSource};

const UUID_LENGTH: usize = 16;

/// The first event of a transaction.
#[derive(Debug, Default)]
pub struct TransactionStart {
    pub gtid: Option<Gtid>,
    /// The time of the commit in microseconds since 1970, where the server logs it.
    pub committed: Option<u64>,
    /// The event stands for a BEGIN too, which MariaDB doesn't log as a statement.
    pub begins: bool,
    /// The event stands for an XA START too, which MariaDB doesn't log either.
    pub xa: bool,
}

/// Reads a `GTID_LOG_EVENT`, or an `ANONYMOUS_GTID_LOG_EVENT`, which has the same layout.
#[inline]
pub fn mysql(mut body: Cursor<'_>, has_gtid: bool) -> Result<TransactionStart> {
    // One byte of flags comes first, then the server's UUID and the transaction's number.
    const UUID_OFFSET: usize = 1;
    const NUMBER_OFFSET: usize = UUID_OFFSET + UUID_LENGTH;
    /// A type code, `last_committed` and `sequence_number` serve only parallel replicas.
    const LOGICAL_CLOCK_LENGTH: usize = 1 + 8 + 8;
    /// The time takes seven bytes, whose highest bit says whether another time follows.
    const COMMIT_TIME_MASK: u64 = (1 << 55) - 1;

    let fixed = body.take(NUMBER_OFFSET + 8)?;
    let mut start = TransactionStart::default();
    if has_gtid {
        let uuid = fixed[UUID_OFFSET..NUMBER_OFFSET].try_into().expect("16 bytes");
        let number = little_endian(&fixed[NUMBER_OFFSET..]);
        start.gtid = Some(Gtid { origin: GtidSource::Server { uuid, tag: None }, number });
    }
    // Before 8.0 the event ends without the time.
    if body.take(LOGICAL_CLOCK_LENGTH).is_ok()
        && let Ok(time) = body.int(8)
    {
        start.committed = Some(time & COMMIT_TIME_MASK);
    }
    Ok(start)
}

/// The fields of a `GTID_TAGGED_LOG_EVENT`. Each is preceded by its place in this order.
enum TaggedField {
    Flags,
    Uuid,
    Number,
    Tag,
    LastCommitted,
    SequenceNumber,
    ImmediateCommitTimestamp,
}

/// Reads a `GTID_TAGGED_LOG_EVENT`.
pub fn mysql_tagged(mut body: Cursor<'_>) -> Result<TransactionStart> {
    let _format_version = body.varint()?;
    let _size = body.varint()?;
    let _last_required_field = body.varint()?;
    tagged_field(&mut body, TaggedField::Flags)?;
    let mut uuid = [0; UUID_LENGTH];
    uuid[0] = tagged_field(&mut body, TaggedField::Uuid)? as u8;
    for byte in &mut uuid[1..] {
        *byte = body.varint()? as u8;
    }
    // The lowest bit is the sign, and a transaction's number is never negative.
    let number = tagged_field(&mut body, TaggedField::Number)? >> 1;
    let length = tagged_field(&mut body, TaggedField::Tag)?;
    let tag = str::from_utf8(body.take(length as usize)?).map_err(|_| Malformed("a GTID's tag is not text"))?;
    let tag = if tag.is_empty() { None } else { Some(tag.into()) };
    let gtid = Some(Gtid { origin: GtidSource::Server { uuid, tag }, number });
    Ok(TransactionStart { gtid, committed: tagged_commit_time(body).ok(), ..TransactionStart::default() })
}

fn tagged_commit_time(mut body: Cursor<'_>) -> Result<u64> {
    tagged_field(&mut body, TaggedField::LastCommitted)?;
    tagged_field(&mut body, TaggedField::SequenceNumber)?;
    tagged_field(&mut body, TaggedField::ImmediateCommitTimestamp)
}

/// Checks that this field comes next, and returns its first integer.
fn tagged_field(body: &mut Cursor<'_>, field: TaggedField) -> Result<u64> {
    if body.varint()? != field as u64 {
        return Err(Malformed("a tagged GTID lacks a field"));
    }
    body.varint()
}

/// Reads MariaDB's `GTID_EVENT`, which leaves the server's id to the event's header.
pub fn mariadb(mut body: Cursor<'_>, server: u32) -> Result<TransactionStart> {
    /// The transaction is one statement, and no COMMIT follows.
    const FL_STANDALONE: u8 = 1;
    const FL_PREPARED_XA: u8 = 64;
    let number = body.int(8)?;
    let domain = body.int(4)? as u32;
    let flags = body.byte()?;
    let gtid = Some(Gtid { origin: GtidSource::Domain { domain, server }, number });
    Ok(TransactionStart { gtid, committed: None, begins: flags & FL_STANDALONE == 0, xa: flags & FL_PREPARED_XA != 0 })
}
