//! Any bytes as the rows of a table whose map mostly agrees with its schema, so that the cells are decoded.

#![no_main]

use std::io::Read;

use flate2::Compression;
use flate2::read::ZlibEncoder;
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use unstale::binlog::rows::Rows;
use unstale::binlog::table_map::TableMap;
use unstale::model::Change;
use unstale_fuzz::{TYPES, column, decode};

/// A table map begins with its flags, and the names of its database and table.
const MAP_HEAD: &[u8] = b"\0\0\x01d\0\x01t\0";
/// MariaDB's compressed rows begin with this byte if they use zlib and their length takes four bytes.
const ZLIB_WITH_LONG_LENGTH: u8 = 0x84;

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let mut kinds = Vec::new();
    let mut codes = Vec::new();
    let mut metadata = Vec::new();
    for _ in 0..input.int_in_range(1..=12)? {
        let &(declared, code, usual) = input.choose(TYPES)?;
        kinds.push(column(declared, &mut input)?.kind);
        codes.push(code);
        metadata.extend(if input.arbitrary::<u8>()? == 1 { input.bytes(usual.len())? } else { usual });
    }
    let map = [MAP_HEAD, &[codes.len() as u8][..], &codes, &[metadata.len() as u8], &metadata].concat();
    let Ok(layout) = TableMap::read(&map).and_then(|map| map.columns()) else { return Ok(()) };

    let change = *input.choose(&[Change::Insert, Change::Update, Change::Delete])?;
    let (absent, partial_json, form): ([u16; 2], bool, u8) = input.arbitrary()?;
    let present = absent.map(|absent| (!absent).to_le_bytes());
    let rest = input.take_rest();
    let mut data = rest.to_vec();
    if form == 1 {
        data = [&[ZLIB_WITH_LONG_LENGTH][..], &(rest.len() as u32).to_be_bytes()].concat();
        ZlibEncoder::new(rest, Compression::fast()).read_to_end(&mut data).unwrap();
    }
    let rows = Rows {
        table_id: 1,
        change,
        cascades: true,
        columns: layout.len(),
        present: [0, 1].map(|image| &present[image][..layout.len().div_ceil(8)]),
        data: &data,
        partial_json,
        compressed: matches!(form, 1 | 2),
    };
    decode(rows, &layout, |column| vec![kinds[column].clone()]);
    Ok(())
}

fuzz_target!(|data: &[u8]| {
    _ = run(Unstructured::new(data));
});
