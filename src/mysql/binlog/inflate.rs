//! Compressed transactions, events and columns. Memory grows with the bytes that really come out, one event at a time.

use std::io::{BufRead, BufReader, Read};

use flate2::read::{DeflateDecoder, ZlibDecoder};

use super::cursor::{Cursor, Result, big_endian};
use super::event::{HEADER_LENGTH, Header};
use crate::model::error::Malformed;

/// No server accepts a larger packet.
const LARGEST_EVENT: u64 = 1 << 30;
const DAMAGED: Malformed = Malformed("compressed data is damaged");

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
    let length = big_endian(input.take((header & 7).into())?);
    match header & 0xF8 {
        0x80 => append(ZlibDecoder::new(input.0), length, out),
        0x88 => append(DeflateDecoder::new(input.0), length, out),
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
        const END_OF_FIELDS: u64 = 0;
        const COMPRESSION: u64 = 2;
        let (mut body, mut compression) = (Cursor(body), 0);
        loop {
            match body.packed()? {
                END_OF_FIELDS => break,
                COMPRESSION => compression = Cursor(body.packed_bytes()?).packed()?,
                _ => drop(body.packed_bytes()?),
            }
        }
        self.context.reset(zstd::zstd_safe::ResetDirective::SessionOnly).map_err(|_| DAMAGED)?;
        let input: Box<dyn BufRead> = match compression {
            0 => Box::new(BufReader::new(zstd::Decoder::with_context(body.0, &mut self.context))),
            255 => Box::new(body.0),
            _ => return Err(Malformed("a transaction is compressed in an unknown way")),
        };
        Ok(Payload { input, event: &mut self.event })
    }
}

impl Payload<'_> {
    pub fn next_event(&mut self) -> Result<Option<&[u8]>> {
        self.event.clear();
        self.event.shrink_to(1 << 20);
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
    use crate::mysql::binlog::event::tests::raw_event;

    fn events(body: &[u8]) -> Result<usize> {
        let (mut inflater, mut count) = (Inflater::default(), 0);
        let mut payload = inflater.open(body)?;
        while payload.next_event()?.is_some() {
            count += 1;
        }
        assert!(payload.event.capacity() < 10_000, "one event at a time");
        Ok(count)
    }

    #[test]
    fn a_payload_streams_and_a_cut_one_is_an_error() {
        let packed = zstd::encode_all(&raw_event(16, 0, &[0; 1000]).repeat(5000)[..], 3).unwrap();
        let body = [&[2, 1, 0, 0][..], &packed].concat();
        assert_eq!(events(&body), Ok(5000));
        assert_eq!(events(&body[..body.len() - 9]), Err(DAMAGED));
    }
}
