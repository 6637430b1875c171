//! Reads a column's definition, as `information_schema` prints it.

use super::token::{Dialect, Token, Tokens};
use crate::model::{Charset, Column, Kind, Labels, type_sizes};

/// A row of `information_schema.COLUMNS`.
#[derive(Default)]
pub struct Description<'a> {
    pub name: &'a str,
    pub column_type: &'a str,
    pub nullable: bool,
    pub collation: &'a str,
    pub extra: &'a str,
    pub expression: &'a str,
}

pub fn describe_column(description: &Description<'_>, charset: Charset) -> Column {
    let &Description { name, column_type, nullable, collation, extra, expression } = description;
    let kind = kind(column_type, collation, charset);
    Column {
        name: name.into(),
        holds_json: kind == Kind::Json,
        kind,
        declared: column_type.into(),
        nullable,
        collation: collation.into(),
        ignores_case: collation.ends_with("_ci"),
        auto_increment: extra.contains("auto_increment"),
        generated: if expression.is_empty() { None } else { Some(expression.into()) },
    }
}

fn kind(column_type: &str, collation: &str, charset: Charset) -> Kind {
    let sizes = type_sizes(column_type);
    let digits = sizes.first().map_or(0, |&size| size as u8);
    let decimals = sizes.get(1).map(|&size| size as u8);
    let int = |bytes| Kind::Int { bytes, unsigned: column_type.contains("unsigned") };
    let labels = || Labels {
        names: Tokens::new(column_type, Dialect::default())
            .filter_map(|token| if let Token::Text(label) = token { Some(label.into_owned()) } else { None })
            .collect(),
        lossy: ["utf8mb4", "utf16", "utf32", "gb18030", "binary"].iter().any(|wide| collation.starts_with(wide)),
    };
    let name = column_type.split(['(', ' ']).next().unwrap_or_default();
    let length = match name {
        "tinytext" | "tinyblob" => 255,
        "text" | "blob" => 65_535,
        "mediumtext" | "mediumblob" => (1 << 24) - 1,
        _ => sizes.first().copied().unwrap_or(u32::MAX),
    };
    match name {
        "tinyint" => int(1),
        "smallint" => int(2),
        "mediumint" => int(3),
        "int" => int(4),
        "bigint" => int(8),
        "decimal" => Kind::Decimal { scale: decimals.unwrap_or(0) },
        "float" => Kind::Float { bytes: 4, decimals },
        "double" => Kind::Float { bytes: 8, decimals },
        "bit" => Kind::Bit,
        "year" if digits != 2 => Kind::Year,
        "date" => Kind::Date,
        "time" => Kind::Time { digits },
        "datetime" => Kind::DateTime { digits },
        "timestamp" => Kind::Timestamp { digits },
        "enum" => Kind::Enum(labels()),
        "set" => Kind::Set(labels()),
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
            Kind::Text { charset, length, padded: name == "char" }
        }
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
            Kind::Binary { length, padded: name == "binary" }
        }
        "uuid" => Kind::Uuid,
        "inet4" => Kind::Inet4,
        "inet6" => Kind::Inet6,
        "json" => Kind::Json,
        _ => Kind::Opaque,
    }
}
