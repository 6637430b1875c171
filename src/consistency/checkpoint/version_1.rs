//! Reads format 1, which had one record for a whole set of rules.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Checkpoint, Owed, RuleRecord};
use crate::model::Position;
use crate::rules::catalog::facts::KeyFacts;
use crate::template::shape::Shape;

#[derive(Deserialize)]
struct Version1 {
    resume: Position,
    seen: Position,
    sweep_owed: bool,
    schema_was_ahead: bool,
    source: String,
    rules: String,
    tables: Vec<String>,
    redis: Vec<String>,
    /// The shapes that each of a rule's templates has had, by the rule's fingerprint in that format.
    shapes: BTreeMap<String, Vec<Vec<Vec<Shape>>>>,
    writer: String,
    saved: u64,
}

/// Format 1 names no zone and no count of evictions, so mirrors are filled once.
pub fn read(text: &str) -> serde_json::Result<Checkpoint> {
    let old: Version1 = serde_json::from_str(text)?;
    let mut rules = BTreeMap::new();
    for (fingerprint, shapes) in old.shapes {
        let record = RuleRecord {
            tables: old.tables.clone(),
            owed: old.sweep_owed.then_some(Owed::Sweep),
            keys: shapes.into_iter().map(KeyFacts::of_shapes).collect(),
            ..RuleRecord::default()
        };
        rules.insert(fingerprint, record);
    }
    Ok(Checkpoint {
        resume: old.resume,
        seen: old.seen,
        schema_was_ahead: old.schema_was_ahead,
        source: old.source,
        rule_set: old.rules,
        rules,
        redis: old.redis,
        writer: old.writer,
        saved: old.saved,
        ..Checkpoint::default()
    })
}
