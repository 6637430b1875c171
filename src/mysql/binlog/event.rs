//! One event's header, checksum and kind. A kind that isn't known to be harmless is an error.

use super::cursor::{Cursor, Result, little_endian};
use super::rows::Rows;
use crate::model::Change;
use crate::model::error::Malformed;
use crate::model::gtid::{Gtid, GtidSource};

pub const HEADER_LENGTH: usize = 19;
pub const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub timestamp: u32,
    pub kind: u8,
    pub server_id: u32,
    pub size: u32,
    /// The low 32 bits of the offset after the event; 0 where the server leaves it out.
    pub end: u32,
    pub flags: u16,
}

impl Header {
    #[inline]
    pub fn read(raw: &[u8]) -> Result<Self> {
        let raw: &[u8; HEADER_LENGTH] = raw.first_chunk().ok_or(Malformed("an event has no header"))?;
        let word = |at: usize| little_endian(&raw[at..at + 4]) as u32;
        let flags = little_endian(&raw[17..]) as u16;
        Ok(Self { timestamp: word(0), kind: raw[4], server_id: word(5), size: word(9), end: word(13), flags })
    }

    /// Whether the event stands in the file at `end`, rather than being made up for this connection.
    pub fn is_in_file(&self) -> bool {
        self.end != 0 && self.flags & 0x20 == 0 && !self.is_heartbeat()
    }

    pub fn is_heartbeat(&self) -> bool {
        matches!(self.kind, 27 | 41)
    }
}

/// Tells an event from the one at the same place in another log.
#[inline]
pub fn fingerprint(raw: &[u8]) -> u32 {
    // The server edits a format description as it sends it, all but its time and server id.
    let stable = if raw.get(4) == Some(&FORMAT_DESCRIPTION) { 9 } else { raw.len().saturating_sub(4).min(256) };
    crc32fast::hash(&raw[..stable.min(raw.len())])
}

#[derive(Debug)]
pub enum Event<'a> {
    /// Opens each file.
    Format,
    Rotate {
        file: &'a [u8],
        offset: u64,
    },
    Heartbeat {
        file: &'a [u8],
    },
    Start(TransactionStart),
    Query(Query<'a>),
    TableMap {
        id: u64,
        body: &'a [u8],
    },
    Rows(Rows<'a>),
    Commit,
    XaPrepare {
        one_phase: bool,
    },
    /// A whole transaction, compressed.
    Payload(&'a [u8]),
    Harmless,
}

/// The first event of a transaction.
#[derive(Debug, Default)]
pub struct TransactionStart {
    pub gtid: Option<Gtid>,
    /// Microseconds since 1970, where the server logs them.
    pub committed: Option<u64>,
    /// MariaDB logs no BEGIN or XA START, but says so here.
    pub begins: bool,
    pub xa: bool,
}

#[derive(Debug)]
pub struct Query<'a> {
    status: &'a [u8],
    pub database: &'a [u8],
    pub text: &'a [u8],
    pub compressed: bool,
}

impl Query<'_> {
    /// The `sql_mode` and the client's collation id, which decide how the text reads.
    pub fn settings(&self) -> Result<(u64, u16)> {
        let (mut status, mut sql_mode) = (Cursor(self.status), 0);
        while !status.0.is_empty() {
            match status.byte()? {
                0 | 3 => drop(status.take(4)?),
                1 => sql_mode = status.int(8)?,
                6 => drop(status.prefixed(1)?),
                4 => return Ok((sql_mode, status.int(2)? as u16)),
                _ => break,
            }
        }
        Ok((sql_mode, 0))
    }
}

/// Reads the events of one stream, in order.
#[derive(Default)]
pub struct EventParser {
    checksums: bool,
    hasher: crc32fast::Hasher,
}

impl EventParser {
    #[inline]
    pub fn parse<'a>(&mut self, header: &Header, raw: &'a [u8]) -> Result<Event<'a>> {
        if header.size as usize != raw.len() {
            return Err(Malformed("an event's size is wrong"));
        }
        let mut body = Cursor(raw);
        if header.kind == FORMAT_DESCRIPTION {
            const BINLOG_AND_SERVER_VERSIONS: usize = 2 + 50;
            body.take(HEADER_LENGTH + BINLOG_AND_SERVER_VERSIONS)?;
            self.checksums = raw[raw.len() - 5] == 1;
            return Ok(Event::Format);
        }
        if self.checksums {
            let (covered, sum) = raw.split_last_chunk().ok_or(Malformed("an event has no checksum"))?;
            let mut hasher = self.hasher.clone();
            hasher.update(covered);
            if hasher.finalize() != u32::from_le_bytes(*sum) {
                return Err(Malformed("an event's checksum is wrong"));
            }
            body = Cursor(covered);
        }
        body.take(HEADER_LENGTH)?;
        event(header, body)
    }
}

#[inline]
fn event<'a>(header: &Header, mut body: Cursor<'a>) -> Result<Event<'a>> {
    let change = |nth: u8| [Change::Insert, Change::Update, Change::Delete][usize::from(nth % 3)];
    Ok(match header.kind {
        2 => Event::Query(query(body, 0, false)?),
        18 => Event::Query(query(body, 13, false)?), // LOAD DATA in statement format
        165 => Event::Query(query(body, 0, true)?),
        ROTATE => Event::Rotate { offset: body.int(8)?, file: body.0 },
        16 => Event::Commit,
        19 => Event::TableMap { id: body.int(6)?, body: body.0 },
        kind @ 23..=25 => Event::Rows(Rows::read(body, change(kind - 23), false)?),
        kind @ 30..=32 => Event::Rows(Rows::read(body, change(kind - 30), true)?),
        39 => Event::Rows(Rows { partial_json: true, ..Rows::read(body, Change::Update, true)? }),
        kind @ 166..=171 => Event::Rows(Rows { compressed: true, ..Rows::read(body, change(kind - 166), kind > 168)? }),
        27 => Event::Heartbeat { file: body.0 },
        33 | 34 => Event::Start(mysql_start(body, header.kind == 33)?),
        42 => Event::Start(tagged_start(body)?),
        162 => Event::Start(mariadb_start(body, header.server_id)?),
        38 => Event::XaPrepare { one_phase: body.byte()? != 0 },
        40 => Event::Payload(body.0),
        26 => return Err(Malformed("the server logged an incident: changes are missing from its log")),
        // Stop, the context of a statement that follows, comments, GTID lists, group membership, encryption.
        3 | 5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 35..=37 | 41 | 160 | 161 | 163 | 164 => Event::Harmless,
        _ => return Err(Malformed("an event is of an unknown kind")),
    })
}

#[inline]
fn query(mut body: Cursor<'_>, extra_header: usize, compressed: bool) -> Result<Query<'_>> {
    let header = body.take(13 + extra_header)?;
    let status = body.take(little_endian(&header[11..13]) as usize)?;
    let database = body.take(header[8].into())?;
    body.byte()?;
    Ok(Query { status, database, text: body.0, compressed })
}

const COMMIT_TIME_BITS: u64 = (1 << 55) - 1;

#[inline]
fn mysql_start(mut body: Cursor<'_>, has_gtid: bool) -> Result<TransactionStart> {
    let fixed = body.take(25)?;
    let gtid = has_gtid.then(|| Gtid {
        origin: GtidSource::Server { uuid: fixed[1..17].try_into().expect("16 bytes"), tag: None },
        number: little_endian(&fixed[17..]),
    });
    let committed = body.take(17).and_then(|_| body.int(8)).ok().map(|time| time & COMMIT_TIME_BITS);
    Ok(TransactionStart { gtid, committed, ..TransactionStart::default() })
}

fn tagged_start(mut body: Cursor<'_>) -> Result<TransactionStart> {
    let field = |body: &mut Cursor<'_>, id| match body.varint()? == id {
        true => body.varint(),
        false => Err(Malformed("a tagged GTID lacks a field")),
    };
    for _version_size_and_last_field in 0..3 {
        body.varint()?;
    }
    field(&mut body, 0)?;
    let mut uuid = [field(&mut body, 1)? as u8; 16];
    for byte in &mut uuid[1..] {
        *byte = body.varint()? as u8;
    }
    let number = field(&mut body, 2)? >> 1;
    let length = field(&mut body, 3)?;
    let tag = str::from_utf8(body.take(length as usize)?).map_err(|_| Malformed("a GTID's tag is not text"))?;
    let committed = (4..=6).try_fold(0, |_, id| field(&mut body, id)).ok();
    let origin = GtidSource::Server { uuid, tag: (!tag.is_empty()).then(|| tag.into()) };
    Ok(TransactionStart { gtid: Some(Gtid { origin, number }), committed, ..TransactionStart::default() })
}

fn mariadb_start(mut body: Cursor<'_>, server: u32) -> Result<TransactionStart> {
    const STANDALONE: u8 = 1;
    const PREPARED_XA: u8 = 64;
    let (number, domain, flags) = (body.int(8)?, body.int(4)? as u32, body.byte()?);
    let gtid = Some(Gtid { origin: GtidSource::Domain { domain, server }, number });
    Ok(TransactionStart { gtid, committed: None, begins: flags & STANDALONE == 0, xa: flags & PREPARED_XA != 0 })
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn raw_event(kind: u8, end: u32, body: &[u8]) -> Vec<u8> {
        let size = (HEADER_LENGTH + body.len()) as u32;
        [&[1, 0, 0, 0, kind, 1, 0, 0, 0][..], &size.to_le_bytes(), &end.to_le_bytes(), &[0, 0], body].concat()
    }

    fn parse<'a>(parser: &mut EventParser, raw: &'a [u8]) -> Result<Event<'a>> {
        parser.parse(&Header::read(raw)?, raw)
    }

    #[test]
    fn any_flipped_bit_fails_the_checksum() {
        let mut raw = raw_event(16, 100, &[7; 12]);
        let sum = crc32fast::hash(&raw[..27]);
        raw[27..].copy_from_slice(&sum.to_le_bytes());
        let mut parser = EventParser { checksums: true, ..EventParser::default() };
        assert!(matches!(parse(&mut parser, &raw), Ok(Event::Commit)));
        for bit in 0..raw.len() * 8 {
            let mut damaged = raw.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(parse(&mut parser, &damaged).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn unknown_kinds_and_incidents_are_not_passed_over() {
        for kind in [0, 26, 43, 172, 255] {
            assert!(parse(&mut EventParser::default(), &raw_event(kind, 100, &[0; 40])).is_err(), "{kind}");
        }
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]
        #[test]
        fn a_query_keeps_its_database_and_text(database in "[a-z]{0,20}", text in ".{0,80}") {
            let body = [&[0; 8][..], &[database.len() as u8, 0, 0, 0, 0], database.as_bytes(), &[0], text.as_bytes()];
            let raw = raw_event(2, 0, &body.concat());
            let Ok(Event::Query(query)) = parse(&mut EventParser::default(), &raw) else { panic!("not a query") };
            prop_assert_eq!((query.database, query.text), (database.as_bytes(), text.as_bytes()));
        }
    }
}
