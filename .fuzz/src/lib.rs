//! What the targets share: columns of every type, and the walk from a row event to text.

use std::rc::Rc;

use jiff::tz::{TimeZone, offset};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use unstale::binlog::cell;
use unstale::binlog::codes::field_type::*;
use unstale::binlog::inflate;
use unstale::binlog::rows::Rows;
use unstale::binlog::table_map::Stored;
use unstale::model::{Cell, Charset, Column, Image, Kind};
use unstale::sql::column_type::{Description, describe_column};

/// Each type as a server declares it, with its code and metadata in a table map.
pub const TYPES: &[(&str, u8, &[u8])] = &[
    ("tinyint", TINY, &[]),
    ("smallint unsigned", SHORT, &[]),
    ("mediumint", INT24, &[]),
    ("int", LONG, &[]),
    ("bigint", LONGLONG, &[]),
    ("bigint unsigned", LONGLONG, &[]),
    ("float", FLOAT, &[4]),
    ("float(7,0)", FLOAT, &[4]),
    ("double", DOUBLE, &[8]),
    ("double(40,30)", DOUBLE, &[8]),
    ("decimal(10,0)", NEWDECIMAL, &[10, 0]),
    ("decimal(2,2)", NEWDECIMAL, &[2, 2]),
    ("decimal(65,30)", NEWDECIMAL, &[65, 30]),
    ("bit(64)", BIT, &[0, 8]),
    ("year", YEAR, &[]),
    ("date", DATE, &[]),
    ("time", TIME, &[]),
    ("time(3)", TIME, &[]),
    ("time(1)", TIME2, &[1]),
    ("time(6)", TIME2, &[6]),
    ("datetime", DATETIME, &[]),
    ("datetime(2)", DATETIME, &[]),
    ("datetime(5)", DATETIME2, &[5]),
    ("timestamp", TIMESTAMP, &[]),
    ("timestamp(6)", TIMESTAMP, &[]),
    ("timestamp(4)", TIMESTAMP2, &[4]),
    ("enum('a','B:c','é')", STRING, &[ENUM, 1]),
    ("enum('a','?')", STRING, &[ENUM, 2]),
    ("set('a','B','c')", STRING, &[SET, 1]),
    ("char(8)", STRING, &[STRING, 32]),
    ("varchar(300)", VARCHAR, &[0xB0, 4]),
    ("varchar(20)", VARCHAR_COMPRESSED, &[80, 0]),
    ("tinytext", BLOB, &[1]),
    ("binary(16)", STRING, &[STRING, 16]),
    ("varbinary(9)", VARCHAR, &[9, 0]),
    ("blob", BLOB_COMPRESSED, &[2]),
    ("uuid", STRING, &[STRING, 16]),
    ("inet4", STRING, &[STRING, 4]),
    ("inet6", STRING, &[STRING, 16]),
    ("json", JSON, &[4]),
    ("geometry", GEOMETRY, &[4]),
];

pub fn column(column_type: &str, input: &mut Unstructured<'_>) -> Result<Column> {
    let charset = Charset::unicode(input.choose(&["utf8mb4", "utf16", "utf16le", "utf32", "gb18030"])?);
    let mapped = || Charset::Mapped("gb18030".into(), Rc::new([(0x61, 'a'), (0xB2E8, '茶')].into_iter().collect()));
    let collation = input.choose(&["utf8mb4_bin", "latin1_swedish_ci"])?;
    let description = Description { name: "c", column_type, nullable: true, collation, ..Description::default() };
    Ok(describe_column(&description, charset.unwrap_or_else(mapped)))
}

/// Decodes each cell as every one of these kinds that its column could be.
pub fn decode(rows: Rows<'_>, layout: &[Stored], kinds: impl Fn(usize) -> Vec<Kind>) {
    let mut plain = Vec::new();
    if rows.compressed && inflate::mariadb(rows.data, &mut plain).is_err() {
        return;
    }
    let rows = if rows.compressed { Rows { data: &plain, ..rows } } else { rows };
    let fitting = |(column, &stored): (usize, &Stored)| {
        let fits: Vec<_> =
            kinds(column).into_iter().filter_map(|kind| Some((cell::fit(stored, &kind)?, kind))).collect();
        (fits.first().map_or(stored, |fit| fit.0), fits)
    };
    let (layout, fits): (Vec<_>, Vec<_>) = layout.iter().enumerate().map(fitting).unzip();
    let zone = TimeZone::fixed(offset(-11));
    let mut text = Vec::new();
    let mut decode_image = |image: Image<'_>| {
        for (column, logged) in layout.iter().enumerate() {
            let Cell::Value(bytes) = image.cell(column) else { continue };
            for (stored, kind) in &fits[column] {
                if stored == logged {
                    text.clear();
                    _ = cell::write(kind, stored.encoding, bytes, &zone, &mut text);
                }
            }
        }
    };
    let mut visited = 0;
    _ = rows.walk(&layout, &mut Vec::new(), |first, second| {
        visited += 1;
        assert!(visited <= rows.data.len().max(1), "each row takes some of the data");
        decode_image(first);
        if let Some(second) = second {
            decode_image(second);
        }
    });
}
