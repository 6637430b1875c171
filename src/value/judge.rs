//! Says whether a cached value agrees with its row. It says Stale only where a field contradicts the row.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::tz::TimeZone;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::Cached;
use super::compare::{CachedField, compare, same_json, unwrap_class};
use crate::config::{Missing, Text};
use crate::model::{Row, Table, same_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `whole` is set if the value shows every column, so that nothing it leaves out can be stale.
    Fresh {
        whole: bool,
    },
    Stale(Difference),
    Unknown,
    Lease,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    Field {
        name: String,
        cached: String,
        row: String,
    },
    RowIsGone,
    RowExists,
    /// A mirror lacks the row's key.
    Missing,
    Value,
}

impl Verdict {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Fresh { .. } => "fresh",
            Self::Stale(_) => "stale",
            Self::Unknown => "unknown",
            Self::Lease => "lease",
        }
    }
}

/// The fields of a JSON object or a hash, out of their wrappers.
#[derive(Default)]
pub struct Fields<'a> {
    fields: Vec<(Cow<'a, str>, CachedField<'a>)>,
    /// The fields were under `data` in an outer object, whose other fields may be stale unseen.
    enveloped: bool,
}

/// A table's columns by their names without case and underscores, and by the names that the rule gives them.
#[derive(Default)]
pub struct Names(HashMap<String, usize>);

fn plain_name(name: &str, out: &mut String) {
    out.clear();
    out.extend(name.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase()));
}

impl Names {
    pub fn new(table: &Table, renames: &BTreeMap<String, Text>) -> Self {
        let own = table.columns.iter().enumerate().map(|(column, definition)| (&*definition.name, column));
        let renamed = renames.iter().filter_map(|(from, to)| Some((&**to, table.find(from)?)));
        let entry = |(name, column)| {
            let mut plain = String::new();
            plain_name(name, &mut plain);
            (plain, column)
        };
        Self(own.chain(renamed).map(entry).collect())
    }

    pub fn find(&self, name: &str, scratch: &mut String) -> Option<usize> {
        plain_name(name, scratch);
        self.0.get(scratch).copied()
    }
}

/// A field's name, which is copied only if it has escapes.
#[derive(serde::Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

fn object(json: &str) -> Option<BTreeMap<Name<'_>, &RawValue>> {
    serde_json::from_str(unwrap_class(json.trim()).unwrap_or(json)).ok()
}

/// A field in which a serializer names the class.
pub fn is_type_hint(name: &str) -> bool {
    matches!(name, "@class" | "@type" | "_class" | "$type")
}

impl<'a> Fields<'a> {
    pub fn of(cached: &'a Cached, names: &Names) -> Self {
        let mut this = match cached {
            Cached::Text(text) => Self::of_json(text, names).unwrap_or_default(),
            Cached::Hash(parts) => {
                let field = |value: &'a [u8]| match str::from_utf8(value) {
                    Ok(text) if text.starts_with(['"', '[']) && serde_json::from_str::<&RawValue>(text).is_ok() => {
                        CachedField::from_json(text).unwrap_or(CachedField::Bytes(value))
                    }
                    Ok(text) => CachedField::Text(text.into()),
                    Err(_) => CachedField::Bytes(value),
                };
                let fields =
                    parts.as_chunks().0.iter().map(|[name, value]| (String::from_utf8_lossy(name), field(value)));
                Self { fields: fields.collect(), enveloped: false }
            }
            Cached::Absent | Cached::Other => Self::default(),
        };
        this.fields.retain(|(name, _)| !is_type_hint(name));
        this
    }

    fn of_json(text: &'a [u8], names: &Names) -> Option<Self> {
        let outer = object(str::from_utf8(text).ok()?)?;
        // In a table with a column called `data`, a field of that name is no envelope.
        let inner = match outer.get(&Name("data".into())) {
            Some(data) if !names.0.contains_key("data") => object(data.get()),
            _ => None,
        };
        let enveloped = inner.is_some();
        let fields = inner
            .unwrap_or(outer)
            .into_iter()
            .map(|(name, value)| Some((name.0, CachedField::from_json(value.get())?)));
        Some(Self { fields: fields.collect::<Option<_>>()?, enveloped })
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// The columns that any of the values speaks of. Most of a template's values have the same fields.
    pub fn columns_of_all(all: &[Self], names: &Names) -> impl Iterator<Item = usize> {
        let same_names =
            |a: &Self, b: &Self| a.fields.iter().map(|field| &field.0).eq(b.fields.iter().map(|field| &field.0));
        all.chunk_by(same_names).flat_map(|alike| alike[0].columns(names))
    }

    /// The columns that the value speaks of.
    pub fn columns(&self, names: &Names) -> impl Iterator<Item = usize> {
        let mut scratch = String::new();
        self.fields.iter().filter_map(move |(name, _)| names.find(name, &mut scratch))
    }

    /// Whether this is a row, and the one that its key names by these columns and values.
    pub fn reads_as_row(&self, key: &[(&str, &[u8])], names: &Names) -> bool {
        let mut plain_field = String::new();
        let mut plain_column = String::new();
        for (name, field) in &self.fields {
            plain_name(name, &mut plain_field);
            for (column, value) in key {
                plain_name(column, &mut plain_column);
                if plain_field == plain_column {
                    return same_name(&shown(field), &String::from_utf8_lossy(value));
                }
            }
        }
        // With none of the key's columns to go by, it passes for a row if most of its fields are columns.
        2 * self.columns(names).count() > self.fields.len()
    }

    /// How many fields agree with the row, and the verdict. Where `relevant` lists columns, only those can be stale.
    pub fn against(&self, row: &Row, names: &Names, relevant: &[String], zone: &TimeZone) -> (usize, Verdict) {
        let mut agreeing = Vec::new();
        let mut understood = !self.fields.is_empty();
        let mut scratch = String::new();
        for (name, field) in &self.fields {
            let Some(index) = names.find(name, &mut scratch).filter(|&index| row.places[index].is_some()) else {
                understood = false;
                continue;
            };
            let column = &row.table.columns[index];
            let agrees = compare(field, row, index, zone);
            if agrees == Some(true) {
                agreeing.push(index);
                continue;
            }
            if !relevant.is_empty() && !relevant.iter().any(|name| same_name(name, &column.name)) {
                continue;
            }
            if agrees == Some(false) {
                let row = row.get(index).map_or("NULL".into(), |cell| String::from_utf8_lossy(cell).into_owned());
                return (0, Verdict::Stale(Difference::Field { name: column.name.clone(), cached: shown(field), row }));
            }
            understood = false;
        }
        agreeing.sort_unstable();
        agreeing.dedup();
        let whole = !self.enveloped && agreeing.len() == row.table.columns.len();
        (agreeing.len(), if understood { Verdict::Fresh { whole } } else { Verdict::Unknown })
    }
}

fn shown(field: &CachedField<'_>) -> String {
    match field {
        CachedField::Null => "null".into(),
        CachedField::Bool(value) => value.to_string(),
        CachedField::Number(text) | CachedField::Nested(text) => (*text).into(),
        CachedField::Text(text) => text.to_string(),
        CachedField::Bytes(bytes) => bytes.escape_ascii().to_string(),
    }
}

/// What a rule says about judging its values.
#[derive(Clone, Copy, Default)]
pub struct Criteria<'a> {
    /// The value that stands for "no such row".
    pub missing: Option<&'a Missing>,
    /// If it lists columns, only those can make a value stale.
    pub relevant: &'a [String],
}

pub fn is_missing_marker(missing: Option<&Missing>, cached: &Cached) -> bool {
    matches!((missing, cached), (Some(missing), Cached::Text(text)) if missing.value.as_bytes() == text)
}

/// Judges a value by its row, which is `None` if there is no such row.
pub fn by_row(
    criteria: Criteria<'_>,
    cached: &Cached,
    fields: &Fields<'_>,
    names: &Names,
    row: Option<&Row>,
    zone: &TimeZone,
) -> Verdict {
    match (row, is_missing_marker(criteria.missing, cached)) {
        (None, true) => Verdict::Fresh { whole: true },
        (Some(_), true) => Verdict::Stale(Difference::RowExists),
        (Some(row), false) => fields.against(row, names, criteria.relevant, zone).1,
        (None, false)
            if fields.fields.iter().any(|(_, field)| *field != CachedField::Null)
                && fields.columns(names).next().is_some() =>
        {
            Verdict::Stale(Difference::RowIsGone)
        }
        (None, false) => Verdict::Unknown,
    }
}

/// Judges a value by what the rule's `query` gave, which is `None` if it gave nothing.
pub fn by_query(criteria: Criteria<'_>, cached: &Cached, expected: Option<&[u8]>) -> Verdict {
    let (text, expected) = match (cached, expected, is_missing_marker(criteria.missing, cached)) {
        (_, None, true) => return Verdict::Fresh { whole: true },
        (_, None, false) => return Verdict::Stale(Difference::RowIsGone),
        (Cached::Text(text), Some(expected), _) if text == expected => return Verdict::Fresh { whole: true },
        (_, Some(_), true) => return Verdict::Stale(Difference::RowExists),
        (Cached::Text(text), Some(expected), false) => (text, expected),
        _ => return Verdict::Unknown,
    };
    match (serde_json::from_slice(text), serde_json::from_slice(expected)) {
        (Ok(ours), Ok(theirs)) if same_json(&ours, &theirs) => Verdict::Fresh { whole: true },
        (Ok(ours), Ok(theirs)) => contradiction("", &ours, &theirs).map_or(Verdict::Unknown, Verdict::Stale),
        (Err(_), Err(_)) => Verdict::Stale(Difference::Value),
        _ => Verdict::Unknown,
    }
}

/// Finds the first field in which two documents differ.
fn contradiction(name: &str, cached: &Json, expected: &Json) -> Option<Difference> {
    if let (Json::Object(cached), Json::Object(expected)) = (cached, expected) {
        // A logical expiry differs at each reading, and says nothing of the row.
        let mut fields = cached.iter().filter(|(name, _)| !name.to_lowercase().contains("expir"));
        return fields.find_map(|(name, cached)| contradiction(name, cached, expected.get(name)?));
    }
    if same_json(cached, expected) {
        None
    } else if name.is_empty() {
        Some(Difference::Value)
    } else {
        Some(Difference::Field { name: name.into(), cached: cached.to_string(), row: expected.to_string() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config, row, table};
    use crate::rules::Plan;

    fn verdict(cached: &Cached, exists: bool) -> String {
        let plan = Plan::new(&config("- {table: a.b, key: 'k:{id}'}")).unwrap();
        let table = table("a.b", &["id int", "shop_id int"]);
        let row = row(&table, &[Some("1"), Some("7")]);
        let names = Names::new(&table, &BTreeMap::new());
        match by_row(
            plan.rules[0].criteria(),
            cached,
            &Fields::of(cached, &names),
            &names,
            exists.then_some(&row),
            &TimeZone::UTC,
        ) {
            Verdict::Fresh { whole: true } => "whole".into(),
            other => other.label().into(),
        }
    }

    #[test]
    fn verdicts() {
        for (value, with_row, without) in [
            (r#"{"id":1,"shopId":7}"#, "whole", "stale"),
            (r#"{"ID":1}"#, "fresh", "stale"),
            (r#"{"@class":"a.B","id":1,"shop_id":8}"#, "stale", "stale"),
            (r#"["com.shop.Product",{"id":1,"ShopID":7}]"#, "whole", "stale"),
            (r#"{"data":{"id":1,"shopId":7},"expireTime":5}"#, "fresh", "stale"),
            (r#"{"id":1,"shopName":"x"}"#, "unknown", "stale"),
            (r#"{"shopName":"x","id":2}"#, "stale", "stale"),
            ("{}", "unknown", "unknown"),
            ("", "unknown", "unknown"),
            ("[1]", "unknown", "unknown"),
        ] {
            let cached = Cached::Text(value.into());
            assert_eq!([verdict(&cached, true), verdict(&cached, false)], [with_row, without], "{value}");
        }
        assert_eq!(verdict(&Cached::Hash(vec!["shopId".into(), "\"7\"".into()]), true), "fresh");
        assert_eq!(verdict(&Cached::Text("[".repeat(100_000).into()), true), "unknown");
    }

    #[test]
    fn a_logical_expiry_is_not_staleness() {
        let plan = Plan::new(&config("- {table: a.b, key: 'k:{id}'}")).unwrap();
        let judge = |cached: &str| {
            by_query(
                plan.rules[0].criteria(),
                &Cached::Text(cached.into()),
                Some(br#"{"data": {"n": 1}, "expireAt": 9}"#),
            )
        };
        assert_eq!(judge(r#"{"data":{"n":1},"expireAt":5}"#), Verdict::Unknown);
        assert_eq!(judge(r#"{"data":{"n":2},"expireAt":9}"#).label(), "stale");
    }
}
