//! A row rendered as a cached value. Numbers keep every digit.

use std::borrow::Cow;

use base64::Engine;
use heck::{ToLowerCamelCase, ToSnakeCase, ToUpperCamelCase};
use jiff::tz::TimeZone;

use super::Cached;
use super::compare::truth;
use super::spec::Format;
use crate::config::{Case, Dates, Nulls, Text, ValueType};
use crate::model::{Column, Kind, Row, Table, same_name};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Number,
    Boolean,
    Json,
    Text,
    Base64,
    Date,
}

impl Style {
    fn of(column: &Column) -> Self {
        if column.is_number() {
            return Self::Number;
        }
        if column.holds_json {
            return Self::Json;
        }
        match column.kind {
            Kind::Binary { .. } | Kind::Opaque => Self::Base64,
            Kind::Date | Kind::DateTime { .. } | Kind::Timestamp { .. } => Self::Date,
            _ => Self::Text,
        }
    }
}

/// One column of a written value.
pub struct WrittenField {
    pub column: usize,
    pub name: String,
    /// The text before the field's value in JSON, `"name":`, which is escaped once and not for each row.
    opening: String,
    style: Style,
    quoted: bool,
}

impl WrittenField {
    pub fn is_date(&self) -> bool {
        self.style == Style::Date
    }
}

/// A rule's `value`, fitted to one table.
pub struct Renderer {
    pub fields: Vec<WrittenField>,
    /// Whether the table still has every column that the rule lists.
    pub is_complete: bool,
    format: Format,
    zone: TimeZone,
}

impl Renderer {
    pub fn new(format: &Format, table: &Table, zone: &TimeZone) -> Self {
        let columns: Vec<_> = if format.columns.is_empty() {
            (0..table.columns.len()).collect()
        } else {
            format.columns.iter().filter_map(|name| table.find(name)).collect()
        };
        let field = |&index: &usize| {
            let column = &table.columns[index];
            let is_in = |names: &[Text]| names.iter().any(|name| same_name(name, &column.name));
            let name = match (format.rename.iter().find(|(from, _)| same_name(from, &column.name)), format.case) {
                (Some((_, to)), _) => to.to_string(),
                (None, Some(Case::Camel)) => column.name.to_lower_camel_case(),
                (None, Some(Case::Pascal)) => column.name.to_upper_camel_case(),
                (None, Some(Case::Snake)) => column.name.to_snake_case(),
                (None, None) => column.name.clone(),
            };
            let style = if is_in(&format.booleans) { Style::Boolean } else { Style::of(column) };
            WrittenField {
                column: index,
                opening: format!("{}:", serde_json::Value::from(&*name)),
                name,
                style,
                quoted: is_in(&format.strings),
            }
        };
        Self {
            fields: columns.iter().map(field).collect(),
            is_complete: columns.len() >= format.columns.len(),
            format: format.clone(),
            zone: zone.clone(),
        }
    }

    /// The whole value, as it is written where there was none.
    pub fn render(&self, row: &Row) -> Cached {
        if self.format.r#type == ValueType::Hash {
            let mut parts = Vec::new();
            for field in &self.fields {
                if let Some((text, _)) = self.text(field, row) {
                    parts.extend([field.name.clone().into_bytes(), text.into_owned()]);
                }
            }
            return if parts.is_empty() { Cached::Absent } else { Cached::Hash(parts) };
        }
        let mut json = Vec::with_capacity(row.values.iter().map(|value| 24 + value.as_ref().map_or(0, Vec::len)).sum());
        json.push(b'{');
        for field in &self.fields {
            let start = json.len();
            if start > 1 {
                json.push(b',');
            }
            json.extend_from_slice(field.opening.as_bytes());
            if !self.write(field, row, &mut json) {
                match self.format.nulls {
                    Nulls::Keep => json.extend_from_slice(b"null"),
                    Nulls::Omit => json.truncate(start),
                }
            }
        }
        json.push(b'}');
        Cached::Text(json)
    }

    /// Appends one field's value, as JSON or as a hash holds it. Returns `false` for NULL, and appends nothing.
    pub fn write(&self, field: &WrittenField, row: &Row, out: &mut Vec<u8>) -> bool {
        let Some((text, is_string)) = self.text(field, row) else { return false };
        if self.format.r#type == ValueType::Hash || !(is_string || field.quoted) {
            out.extend_from_slice(&text);
        } else {
            // Checking is several times faster than a lossy reading.
            let text = str::from_utf8(&text).map_or_else(|_| String::from_utf8_lossy(&text), Into::into);
            serde_json::to_writer(out, &text).expect("a Vec takes anything");
        }
        true
    }

    /// The cell's text, and whether JSON needs it in quotes. A zero date has no instant, and is NULL.
    fn text<'a>(&self, field: &WrittenField, row: &'a Row) -> Option<(Cow<'a, [u8]>, bool)> {
        let cell = row.get(field.column)?;
        let owned = |text: String| text.into_bytes().into();
        Some(match field.style {
            // The zero YEAR prints as 0000, which is no number in JSON.
            Style::Number if cell == b"0000" => (b"0".into(), false),
            Style::Number | Style::Json => (cell.into(), false),
            Style::Boolean => match truth(&row.table.columns[field.column], cell) {
                Some(flag) => (owned(flag.to_string()), false),
                None => (cell.into(), true),
            },
            Style::Base64 if self.format.r#type == ValueType::Json => {
                (owned(base64::prelude::BASE64_STANDARD.encode(cell)), true)
            }
            Style::Date if self.format.dates != Dates::Sql => {
                let text = str::from_utf8(cell).ok()?;
                let instant = || row.instant(field.column, &self.zone);
                match self.format.dates {
                    Dates::EpochSeconds => (owned(instant()?.as_second().to_string()), false),
                    Dates::EpochMillis => (owned(instant()?.as_millisecond().to_string()), false),
                    Dates::Rfc3339 if text.contains(' ') => {
                        let minutes = self.zone.to_offset(instant()?).seconds() / 60;
                        let sign = if minutes < 0 { '-' } else { '+' };
                        let offset = format!("{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60);
                        (owned(text.replace(' ', "T") + if minutes == 0 { "Z" } else { &offset }), true)
                    }
                    _ => (owned(text.replace(' ', "T")), true),
                }
            }
            Style::Text | Style::Base64 | Style::Date => (cell.into(), true),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config, row, table};
    use crate::rules::Plan;
    use crate::value::Cached;

    fn rendered(value: &str) -> Cached {
        let table = table(
            "a.b",
            &["user_id bigint", "price decimal(30,9)", "doc json", "at datetime(3)", "note text", "gone int"],
        );
        let cells = ["9007199254740993", "0.000000003", r#"{"a": [1]}"#, "2026-01-02 03:04:05.678", "\"\n"].map(Some);
        let plan = Plan::new(&config(&format!("- {{table: a.b, key: k, action: refresh, value: {value}}}"))).unwrap();
        let format = plan.rules[0].effect.writing().unwrap().format;
        let renderer = Renderer::new(format, &table, &TimeZone::fixed(jiff::tz::offset(8)));
        renderer.render(&row(&table, &[&cells[..], &[None]].concat()))
    }

    #[test]
    fn json_in_each_style() {
        for (value, expected) in [
            (
                "{case: camel}",
                r#"{"userId":9007199254740993,"price":0.000000003,"doc":{"a": [1]},"at":"2026-01-02 03:04:05.678","note":"\"\n","gone":null}"#,
            ),
            (
                "{columns: [user_id, gone], strings: user_id, rename: {user_id: id}, nulls: omit}",
                r#"{"id":"9007199254740993"}"#,
            ),
            (
                "{columns: [at, user_id], dates: rfc3339, booleans: user_id}",
                r#"{"at":"2026-01-02T03:04:05.678+08:00","user_id":true}"#,
            ),
            ("{columns: at, dates: epoch_millis}", r#"{"at":1767294245678}"#),
        ] {
            assert_eq!(rendered(value), Cached::Text(expected.into()), "{value}");
        }
    }

    #[test]
    fn a_flag_is_true_only_where_it_says_so() {
        let plan = Plan::new(&config("- {table: a.b, key: k, action: refresh, value: {booleans: flag}}")).unwrap();
        let table = table("a.b", &["flag varchar(9)"]);
        let renderer = Renderer::new(plan.rules[0].effect.writing().unwrap().format, &table, &TimeZone::UTC);
        for (cell, expected) in [("F", "false"), ("off", "false"), ("Y", "true"), ("1", "true"), ("maybe", "\"maybe\"")]
        {
            assert_eq!(
                renderer.render(&row(&table, &[Some(cell)])),
                Cached::Text(format!("{{\"flag\":{expected}}}").into())
            );
        }
    }

    #[test]
    fn a_hash_leaves_null_out() {
        assert_eq!(rendered("{columns: [note, gone], type: hash}"), Cached::Hash(vec!["note".into(), "\"\n".into()]));
    }
}
