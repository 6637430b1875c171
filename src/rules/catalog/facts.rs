//! What is known of the keys that fit one template, and whose they are.
//!
//! A template over text also fits keys that never were rows, such as `member:online` or `member:al:lock`. While the
//! row exists, it tells them apart. These facts do so when it is gone, which is just when a sweep needs to know.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::template::shape::Shape;
use crate::template::{Part, Template};
use crate::value::Cached;

const MOST_STEMS: usize = 64;
const MOST_FOREIGN_KEYS: usize = 100_000;
/// The checkpoint is written twice a second, so it keeps only this many foreign keys. A start finds the rest again.
const MOST_SAVED_FOREIGN_KEYS: usize = 256;

/// By rule fingerprint, the facts of each of its templates.
pub type KnownKeys = BTreeMap<String, Vec<KeyFacts>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyFacts {
    /// Each list of shapes that the template's placeholders have had.
    shapes: Vec<Vec<Shape>>,
    /// How the rows' keys begin whose text has a colon: `oauth` for `user:oauth:bob`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    stems: BTreeSet<String>,
    /// What the keys of rows have been seen to hold.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    kinds: BTreeSet<ValueKind>,
    /// Keys that were found with no row, and with a value that doesn't read as one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    foreign: BTreeMap<String, ValueKind>,
    /// Keys that may turn out to be foreign.
    #[serde(skip)]
    suspects: BTreeMap<String, ValueKind>,
    /// The tables have been read for `stems`, and no row has come since that the log didn't show.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub knows_rows: bool,
    /// This process has searched Redis for `foreign`.
    #[serde(skip)]
    pub knows_cache: bool,
}

/// How a key fits a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// It fits only if a column's text has a colon in it.
    WithColons,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueKind {
    Number,
    Text,
    /// JSON, or what a binary serializer writes.
    Document,
    Hash,
    Collection,
}

impl ValueKind {
    pub fn of(value: &Cached) -> Option<Self> {
        Some(match value {
            Cached::Absent => return None,
            Cached::Hash(_) => Self::Hash,
            Cached::Other => Self::Collection,
            Cached::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) if text.parse::<f64>().is_ok() => Self::Number,
                Ok(text) if !text.contains(['{', '[']) => Self::Text,
                _ => Self::Document,
            },
        })
    }
}

/// Whose a key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// It has a row, or its value reads as one.
    Row,
    /// It has no row now, and nothing suggests that it never had.
    Rule,
    /// It could be a counter or a set of somebody else's, and nothing is known of what the rule's keys hold.
    Unsure,
    Foreign,
}

impl KeyFacts {
    pub fn of_shapes(shapes: Vec<Vec<Shape>>) -> Self {
        Self { shapes, ..Self::default() }
    }

    pub fn shapes(&self) -> &[Vec<Shape>] {
        &self.shapes
    }

    pub fn add_shapes(&mut self, shapes: Vec<Shape>) {
        if !self.shapes.contains(&shapes) {
            self.shapes.push(shapes);
        }
    }

    pub fn for_checkpoint(&self) -> Self {
        let foreign = self.foreign.iter().take(MOST_SAVED_FOREIGN_KEYS).map(|(name, &kind)| (name.clone(), kind));
        Self {
            shapes: self.shapes.clone(),
            stems: self.stems.clone(),
            kinds: self.kinds.clone(),
            foreign: foreign.collect(),
            suspects: BTreeMap::new(),
            knows_rows: self.knows_rows,
            knows_cache: self.knows_cache && self.foreign.len() <= MOST_SAVED_FOREIGN_KEYS,
        }
    }

    /// Whether a placeholder takes any text, so that other people's keys can fit.
    pub fn has_free_text(&self) -> bool {
        self.shapes.iter().flatten().any(|shape| matches!(shape, Shape::Text { .. }))
    }

    /// Grades how a key fits the template. `fits` says whether the key can be read with the shapes that it is given.
    pub fn fit(&self, fits: impl Fn(&[Shape]) -> bool) -> Fit {
        let with_colons = |shapes: &Vec<Shape>| fits(&shapes.iter().map(Shape::with_colons).collect::<Vec<_>>());
        if self.shapes.iter().any(|shapes| fits(shapes)) {
            Fit::Plain
        } else if self.has_free_text() && self.shapes.iter().any(with_colons) {
            Fit::WithColons
        } else {
            Fit::No
        }
    }

    /// Learns from a key that a row has given: it is not foreign, and if its text has a colon, its stem is a row's.
    pub fn note_key(&mut self, template: &Template, name: &[u8]) {
        if !self.foreign.is_empty() || !self.suspects.is_empty() {
            let name = String::from_utf8_lossy(name);
            self.foreign.remove(&*name);
            self.suspects.remove(&*name);
        }
        let colons_in = |text: &[u8]| text.iter().filter(|&&byte| byte == b':').count();
        let fixed = template.parts.iter().map(|part| if let Part::Literal(text) = part { colons_in(text) } else { 0 });
        if colons_in(name) > fixed.sum() && !self.knows_stem(template, name) {
            self.stems.insert(stem(template, name).into_owned());
        }
    }

    /// Learns from a key that is proved to be a row's, and from the kind of value that it holds.
    pub fn note_value(&mut self, template: &Template, name: &[u8], value: &Cached) {
        self.note_key(template, name);
        self.kinds.extend(ValueKind::of(value));
    }

    pub fn suspect<'a>(&mut self, values: impl Iterator<Item = (&'a [u8], &'a Cached)>) {
        for (name, value) in values {
            if let Some(kind) = ValueKind::of(value) {
                self.suspects.insert(String::from_utf8_lossy(name).into_owned(), kind);
            }
        }
    }

    /// Takes those of these keys for foreign that are still suspects, and forgets the other suspects.
    pub fn confirm_foreign(&mut self, names: &[&[u8]]) {
        for name in names.iter().take(MOST_FOREIGN_KEYS.saturating_sub(self.foreign.len())) {
            self.foreign.extend(self.suspects.remove_entry(&*String::from_utf8_lossy(name)));
        }
        self.suspects.clear();
    }

    pub fn foreign_keys(&self) -> impl ExactSizeIterator<Item = &str> {
        self.foreign.keys().map(String::as_str)
    }

    /// Whether rows are known to give keys that begin like this one, and go on with a colon.
    pub fn knows_stem(&self, template: &Template, name: &[u8]) -> bool {
        self.stems.len() > MOST_STEMS || self.stems.contains(&*stem(template, name))
    }

    /// Decides whose a key is that has no row, and whose value doesn't read as one.
    pub fn owner_without_row(&self, template: &Template, name: &[u8], fit: Fit, value: &Cached) -> Owner {
        let kind = ValueKind::of(value);
        let was_found_foreign = kind.is_some() && self.foreign.get(&*String::from_utf8_lossy(name)) == kind.as_ref();
        if was_found_foreign || (fit == Fit::WithColons && !self.knows_stem(template, name)) {
            return Owner::Foreign;
        }
        let like_it: &[_] = match kind {
            Some(ValueKind::Number) => &[ValueKind::Number, ValueKind::Text],
            Some(ValueKind::Hash) => &[ValueKind::Hash],
            Some(ValueKind::Collection) => &[ValueKind::Collection],
            Some(ValueKind::Text | ValueKind::Document) | None => return Owner::Rule,
        };
        if like_it.iter().any(|kind| self.kinds.contains(kind)) {
            Owner::Rule
        } else if self.kinds.is_empty() {
            Owner::Unsure
        } else {
            Owner::Foreign
        }
    }
}

fn stem<'a>(template: &Template, name: &'a [u8]) -> std::borrow::Cow<'a, str> {
    const LONGEST: usize = 32;
    let rest = name.get(template.prefix().len()..).unwrap_or_default();
    let length = rest.iter().take(LONGEST).take_while(|&&byte| byte != b':').count();
    String::from_utf8_lossy(&rest[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(facts: &KeyFacts, key: &str, value: &Cached) -> Owner {
        let template = Template::parse("user:{name}", None, false).unwrap();
        let fit = facts.fit(|shapes| template.gives_key(key.as_bytes(), shapes));
        facts.owner_without_row(&template, key.as_bytes(), fit, value)
    }

    #[test]
    fn a_key_without_a_row_is_judged_by_what_rows_have_given() {
        let template = Template::parse("user:{name}", None, false).unwrap();
        let mut facts = KeyFacts::of_shapes(vec![vec![Shape::Text { longest: 40, colons: false }]]);
        let page = Cached::Text("<p>".into());
        let counter = Cached::Text("7".into());
        assert_eq!(owner(&facts, "user:al", &page), Owner::Rule);
        assert_eq!(owner(&facts, "user:oauth:bob", &page), Owner::Foreign);
        assert_eq!(owner(&facts, "user:next-id", &counter), Owner::Unsure);

        facts.note_value(&template, b"user:oauth:eve", &Cached::Text("{}".into()));
        assert_eq!(owner(&facts, "user:oauth:bob", &page), Owner::Rule);
        assert_eq!(owner(&facts, "user:al:lock", &page), Owner::Foreign);
        assert_eq!(owner(&facts, "user:next-id", &counter), Owner::Foreign);

        facts.suspect([(&b"user:motd"[..], &page)].into_iter());
        facts.confirm_foreign(&[b"user:motd"]);
        assert_eq!(owner(&facts, "user:motd", &page), Owner::Foreign);
        facts.note_key(&template, b"user:motd");
        assert_eq!(owner(&facts, "user:motd", &page), Owner::Rule);
    }
}
