//! Compressed transactions, events and columns. Memory grows with the bytes that really come out, one event at a time.

use std::io::{BufRead, BufReader, Read};

use flate2::read::{DeflateDecoder, ZlibDecoder};

use super::cursor::{Cursor, Result, big_endian};
use super::event::{HEADER_LENGTH, Header};
use crate::model::error::Malformed;

/// No server accepts a larger packet.
const LARGEST_EVENT: u64 = 1 << 30;
/// A buffer keeps this much room from one event to the next, so that one huge event doesn't hold memory for good.
pub(super) const KEPT_BYTES: usize = 1 << 20;
const DAMAGED: Malformed = Malformed("compressed data is damaged");

// The first byte of MariaDB's compressed data gives the method, and how many bytes the length takes.
const LENGTH_WIDTH_MASK: u8 = 0x07;
const ZLIB: u8 = 0x80;
const BARE_DEFLATE: u8 = 0x88;

// The header of MySQL's compressed transaction is a list of fields, each with its type and length.
const OTW_PAYLOAD_HEADER_END_MARK: u64 = 0;
const OTW_PAYLOAD_COMPRESSION_TYPE_FIELD: u64 = 2;
const COMPRESSION_ZSTD: u64 = 0;
const COMPRESSION_NONE: u64 = 255;

fn append(input: impl Read, length: u64, out: &mut Vec<u8>) -> Result<()> {
    match input.take(length.min(LARGEST_EVENT)).read_to_end(out) {
        Ok(read) if read as u64 == length => Ok(()),
        _ => Err(DAMAGED),
    }
}

/// MariaDB's compressed rows, statements and column values: a header, the length, then zlib or bare deflate.
pub fn mariadb(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut input = Cursor(bytes);
    let header = input.byte()?;
    let length = big_endian(input.take((header & LENGTH_WIDTH_MASK).into())?);
    match header & !LENGTH_WIDTH_MASK {
        ZLIB => append(ZlibDecoder::new(input.0), length, out),
        BARE_DEFLATE => append(DeflateDecoder::new(input.0), length, out),
        _ => Err(DAMAGED),
    }
}

/// Keeps zstd's state from one of MySQL's compressed transactions to the next.
#[derive(Default)]
pub struct Inflater {
    context: zstd::zstd_safe::DCtx<'static>,
    event: Vec<u8>,
}

pub struct Payload<'a> {
    input: Box<dyn BufRead + 'a>,
    event: &'a mut Vec<u8>,
}

impl Inflater {
    pub fn open<'a>(&'a mut self, body: &'a [u8]) -> Result<Payload<'a>> {
        let mut body = Cursor(body);
        let mut compression = COMPRESSION_ZSTD;
        loop {
            let field = body.packed()?;
            if field == OTW_PAYLOAD_HEADER_END_MARK {
                break;
            }
            let value = body.packed_bytes()?;
            if field == OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
                compression = Cursor(value).packed()?;
            }
        }
        self.context.reset(zstd::zstd_safe::ResetDirective::SessionOnly).map_err(|_| DAMAGED)?;
        let input: Box<dyn BufRead> = match compression {
            COMPRESSION_ZSTD => Box::new(BufReader::new(zstd::Decoder::with_context(body.0, &mut self.context))),
            COMPRESSION_NONE => Box::new(body.0),
            _ => return Err(Malformed("a transaction is compressed in an unknown way")),
        };
        Ok(Payload { input, event: &mut self.event })
    }
}

impl Payload<'_> {
    pub fn next_event(&mut self) -> Result<Option<&[u8]>> {
        self.event.clear();
        self.event.shrink_to(KEPT_BYTES);
        if self.input.fill_buf().map_err(|_| DAMAGED)?.is_empty() {
            return Ok(None);
        }
        append(&mut self.input, HEADER_LENGTH as u64, self.event)?;
        let rest = u64::from(Header::read(self.event)?.size).checked_sub(HEADER_LENGTH as u64).ok_or(DAMAGED)?;
        append(&mut self.input, rest, self.event)?;
        Ok(Some(self.event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::binlog::codes::event_type::XID_EVENT;
    use crate::mysql::binlog::event::tests::raw_event;

    fn events(body: &[u8]) -> Result<usize> {
        let mut inflater = Inflater::default();
        let mut count = 0;
        let mut payload = inflater.open(body)?;
        while payload.next_event()?.is_some() {
            count += 1;
        }
        assert!(payload.event.capacity() < 10_000, "one event at a time");
        Ok(count)
    }

    #[test]
    fn a_payload_streams_and_a_cut_one_is_an_error() {
        let packed = zstd::encode_all(&raw_event(XID_EVENT, 0, &[0; 1000]).repeat(5000)[..], 3).unwrap();
        let body = [&[2, 1, 0, 0][..], &packed].concat();
        assert_eq!(events(&body), Ok(5000));
        assert_eq!(events(&body[..body.len() - 9]), Err(DAMAGED));
    }
}
