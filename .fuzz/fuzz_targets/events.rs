//! A stream of events of any kind. Sizes, checksums and compression are mostly made right, so that the bodies are read.

#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use unstale::binlog::codes::event_type::{FORMAT_DESCRIPTION_EVENT, TRANSACTION_PAYLOAD_EVENT};
use unstale::binlog::event::{Event, EventParser, HEADER_LENGTH, Header, fingerprint};
use unstale::binlog::inflate::{self, Inflater};
use unstale::binlog::progress::Progress;
use unstale::binlog::table_map::{Stored, TableMap};
use unstale::model::gtid::GtidSet;
use unstale::model::{Kind, Position};
use unstale_fuzz::{TYPES, column, decode};

const BINLOG_AND_SERVER_VERSIONS: usize = 2 + 50;
const BINLOG_CHECKSUM_LEN: usize = 4;
const OTW_PAYLOAD_HEADER_END_MARK: u8 = 0;
const OTW_PAYLOAD_COMPRESSION_TYPE_FIELD: u8 = 2;
const COMPRESSION_ZSTD: u8 = 0;
const COMPRESSION_NONE: u8 = 255;
/// This marks a length-encoded integer of two bytes.
const TWO_BYTES_FOLLOW: u8 = 252;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];

thread_local! {
    static KINDS: Vec<Kind> =
        TYPES.iter().map(|(declared, ..)| column(declared, &mut Unstructured::new(&[])).unwrap().kind).collect();
}

struct Reader {
    progress: Progress,
    layout: Vec<Stored>,
}

impl Reader {
    fn take(&mut self, parser: &mut EventParser, raw: &[u8], in_file: bool) {
        fingerprint(raw);
        let Ok(header) = Header::read(raw) else { return };
        let Ok(event) = parser.parse(&header, raw) else { return };
        if in_file {
            self.progress.advance(&header);
        }
        match event {
            Event::Start(start) => self.progress.start(start),
            Event::Commit | Event::XaPrepare { .. } => self.progress.end_transaction(),
            Event::Rotate { file, offset } => self.progress.rotate(file, offset),
            Event::Query(query) => {
                _ = query.settings();
                if query.compressed {
                    _ = inflate::mariadb(query.text, &mut Vec::new());
                }
                self.progress.begin();
            }
            Event::TableMap { body, .. } => {
                self.layout = TableMap::read(body).and_then(|map| map.columns()).unwrap_or_default()
            }
            Event::Rows(rows) => decode(rows, &self.layout, |_| KINDS.with(Vec::clone)),
            Event::Payload(body) if in_file => {
                let mut inflater = Inflater::default();
                let mut parser = EventParser::default();
                let Ok(mut payload) = inflater.open(body) else { return };
                while let Ok(Some(raw)) = payload.next_event() {
                    self.take(&mut parser, raw, false);
                }
            }
            _ => {}
        }
        if in_file {
            self.progress.settle(&header, raw);
        }
    }
}

fn frame(kind: u8, end: u32, body: &[u8], checksum: bool) -> Vec<u8> {
    let size = (HEADER_LENGTH + body.len() + BINLOG_CHECKSUM_LEN * usize::from(checksum)) as u32;
    let mut raw =
        [&[1, 0, 0, 0, kind, 1, 0, 0, 0][..], &size.to_le_bytes(), &end.to_le_bytes(), &[0, 0], body].concat();
    if checksum {
        let sum = crc32fast::hash(&raw);
        raw.extend(sum.to_le_bytes());
    }
    raw
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let from = Position { gtids: Some(GtidSet::default()), ..Position::default() };
    let mut reader = Reader { progress: Progress::new("server".into(), from), layout: Vec::new() };
    let mut parser = EventParser::default();
    let checksums = input.arbitrary()?;
    let format = [&[0; BINLOG_AND_SERVER_VERSIONS][..], &[u8::from(checksums)], &[0; BINLOG_CHECKSUM_LEN]].concat();
    reader.take(&mut parser, &frame(FORMAT_DESCRIPTION_EVENT, 0, &format, false), true);
    while !input.is_empty() {
        let (kind, form, end, length): (u8, u8, u32, u8) = input.arbitrary()?;
        let body = input.bytes(input.len().min(length.into()))?;
        let payload = |compression, inner: &[u8]| {
            let value = [TWO_BYTES_FOLLOW, compression, 0];
            let field = [OTW_PAYLOAD_COMPRESSION_TYPE_FIELD, value.len() as u8];
            let body = [&field[..], &value, &[OTW_PAYLOAD_HEADER_END_MARK], inner].concat();
            frame(TRANSACTION_PAYLOAD_EVENT, end, &body, checksums)
        };
        let raw = match form {
            1 => body.to_vec(),
            2 => payload(COMPRESSION_NONE, &frame(kind, 0, body, false)),
            3 => payload(COMPRESSION_ZSTD, &zstd::bulk::compress(&frame(kind, 0, body, false), 1).unwrap()),
            4 => payload(COMPRESSION_ZSTD, &[&ZSTD_MAGIC[..], body].concat()),
            _ => frame(kind, end, body, checksums),
        };
        reader.take(&mut parser, &raw, true);
        // The fence and the checkpoint take these after any event.
        reader.progress.read_commits();
        if let Some(gtids) = reader.progress.position().gtids {
            _ = gtids.to_string();
            gtids.lasts();
        }
    }
    reader.progress.rewind();
    Ok(())
}

fuzz_target!(|data: &[u8]| {
    _ = run(Unstructured::new(data));
});
