//! Which saved checkpoints speak for each rule, and whether a missing marker calls for a sweep.
//!
//! Any checkpoint that names a rule vouches for it, whichever daemon saved it, so the latest of them will do. An edited
//! rule goes on from where the rules that had its keys left off.

use std::collections::BTreeSet;

use super::{Checkpoint, RuleRecord};
use crate::rules::{Plan, Rule};

/// What one Redis primary holds.
pub struct Markers {
    pub process: Option<String>,
    pub entries: Vec<Checkpoint>,
    pub has_unreadable: bool,
}

#[derive(Debug, Default)]
pub struct Choice<'a> {
    /// There is one choice for each rule, in the plan's order.
    pub rules: Vec<RuleChoice<'a>>,
    /// If no rule has a position, these are the checkpoints of other rules on the same tables, which beat having none.
    pub hints: Vec<&'a Checkpoint>,
    /// Fields of the marker that ours replaces.
    pub superseded: Vec<String>,
}

#[derive(Debug, Default)]
pub struct RuleChoice<'a> {
    /// The rule must see the log from the oldest of these on. A new rule has none.
    pub checkpoints: Vec<&'a Checkpoint>,
    /// The rules that it was before it was edited.
    pub predecessors: BTreeSet<&'a str>,
    /// An edit of the rule has run since, and has been taken back.
    pub was_replaced: bool,
    /// A primary has lost the rule's marker, and perhaps all its keys.
    pub is_emptied: bool,
    /// A primary may hold keys that were deleted long ago.
    pub has_lost_marker: bool,
}

/// `now` describes this daemon at the end of the log, and `own` is what it last saved.
pub fn choose<'a>(plan: &Plan, now: &Checkpoint, own: Option<&'a Checkpoint>, primaries: &'a [Markers]) -> Choice<'a> {
    let entries: Vec<Vec<_>> = primaries
        .iter()
        .map(|primary| primary.entries.iter().filter(|entry| is_of_source(entry, now)).collect())
        .collect();
    let mut choice = Choice::default();
    for rule in &plan.rules {
        choice.rules.push(choose_for(rule, now, own, primaries, &entries));
    }
    if choice.rules.iter().all(|rule| rule.checkpoints.is_empty()) {
        let is_on_our_tables = |record: &RuleRecord| now.rules.values().any(|ours| ours.shares_a_table_with(record));
        choice.hints = entries.concat();
        choice.hints.retain(|entry| entry.rules.values().any(is_on_our_tables));
        for rule in &mut choice.rules {
            rule.has_lost_marker = primaries.iter().any(|primary| primary.has_unreadable);
        }
    }
    for entry in primaries.iter().flat_map(|primary| &primary.entries) {
        let has_our_rules =
            entry.rules.len() == now.rules.len() && plan.rules.iter().all(|rule| entry.record_of(rule).is_some());
        let is_our_last = own.is_some_and(|own| own.writer == entry.writer);
        let is_ours =
            (has_our_rules && is_of_source(entry, now)) || (is_our_last && !has_removed_rule(entry, plan, &choice));
        if is_ours && entry.field() != now.field() {
            choice.superseded.push(entry.field());
        }
    }
    choice
}

/// Whether the entry holds the only position of a rule that was taken out of the config, and may be put back. A mirror
/// needs none, since it is filled when it comes back.
fn has_removed_rule(entry: &Checkpoint, plan: &Plan, choice: &Choice<'_>) -> bool {
    for (fingerprint, record) in &entry.rules {
        let is_it = |rule: &Rule| rule.fingerprint == *fingerprint || rule.fingerprint_in_format_1 == *fingerprint;
        let is_kept = plan.rules.iter().any(|rule| is_it(rule));
        let is_edited = choice.rules.iter().any(|rule| rule.predecessors.contains(&**fingerprint));
        if !is_kept && !is_edited && !record.is_mirror {
            return true;
        }
    }
    false
}

fn is_of_source(entry: &Checkpoint, now: &Checkpoint) -> bool {
    let shares_history = entry.seen.gtids.iter().zip(&now.seen.gtids).any(|(theirs, ours)| theirs.is_related_to(ours));
    entry.seen.server == now.seen.server || entry.source == now.source || shares_history
}

/// `entries` has, for each primary, those that are of this source.
fn choose_for<'a>(
    rule: &Rule,
    now: &Checkpoint,
    own: Option<&'a Checkpoint>,
    primaries: &[Markers],
    entries: &[Vec<&'a Checkpoint>],
) -> RuleChoice<'a> {
    let latest = |entries: &[&'a Checkpoint], fits: &dyn Fn(&Checkpoint) -> bool| {
        let fitting = entries.iter().copied().filter(|entry| fits(entry));
        fitting.max_by_key(|entry| (entry.seen.server == now.seen.server, entry.saved))
    };
    let mut choice = RuleChoice::default();
    let mut bare = Vec::new();
    let mut is_own_overtaken = true;
    for (primary, entries) in primaries.iter().zip(entries) {
        let mut found = Vec::from_iter(latest(entries, &|entry| entry.record_of(rule).is_some()));
        // Another daemon has kept the rule up since this one last ran.
        is_own_overtaken &= own.zip(found.first()).is_some_and(|(own, voucher)| {
            voucher.writer != own.writer && voucher.resume.includes(&own.resume) && voucher.resume != own.resume
        });
        if let Some(voucher) = found.first() {
            for later in entries.iter().filter(|entry| entry.saved > voucher.saved) {
                choice.was_replaced |= later.rules.values().any(|record| record.replaces.contains(&rule.fingerprint));
            }
        }
        if found.is_empty() {
            for predecessor in predecessors(&now.rules[&rule.fingerprint], entries.iter().copied().chain(own)) {
                choice.predecessors.insert(predecessor);
                found.extend(latest(entries, &|entry| entry.rules.contains_key(predecessor)));
            }
            found.extend(own.and_then(|own| latest(entries, &|entry| entry.field() == own.field())));
        }
        if found.is_empty() {
            bare.push(primary);
        }
        choice.checkpoints.extend(found);
    }
    if let Some(own) = own
        && !is_own_overtaken
    {
        choice.checkpoints.insert(0, own);
    }
    choice.checkpoints.dedup();
    if let Some(Checkpoint { redis: known, .. }) = choice.checkpoints.first() {
        let is_current = |process: &String| primaries.iter().any(|primary| primary.process.as_ref() == Some(process));
        // While every earlier primary still is one, a new one has only the keys that were moved to it.
        let only_grew = !known.is_empty() && known.iter().all(is_current);
        let is_known =
            |primary: &&Markers| primary.process.as_ref().is_some_and(|process| only_grew || known.contains(process));
        choice.is_emptied = !bare.is_empty();
        choice.has_lost_marker = !bare.iter().all(is_known);
    }
    choice
}

/// The rules that kept up the same keys from the same tables, unless a later one took over from them.
fn predecessors<'a>(ours: &RuleRecord, checkpoints: impl Iterator<Item = &'a Checkpoint>) -> BTreeSet<&'a str> {
    let mut found = BTreeSet::new();
    let mut replaced = BTreeSet::new();
    for (fingerprint, record) in checkpoints.flat_map(|checkpoint| &checkpoint.rules) {
        if record.shares_a_table_with(ours) && record.shares_keys_with(ours) != Some(false) {
            found.insert(&**fingerprint);
            replaced.extend(record.replaces.iter().map(String::as_str));
        }
    }
    &found - &replaced
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::config;
    use crate::model::Position;

    const PRODUCT: &str = "- {table: a.product, key: 'product:{id}'}";
    const EDITED: &str = "- {table: a*.product, key: 'product:{id}', publish: l1}";

    fn plan(rules: &str) -> Plan {
        Plan::new(&config(rules)).unwrap()
    }

    /// What a daemon with these rules saved when it was at this offset.
    fn saved(server: &str, rules: &str, offset: u64) -> Checkpoint {
        let plan = plan(rules);
        let position = Position { server: server.into(), offset, ..Position::default() };
        Checkpoint {
            resume: position.clone(),
            seen: position,
            source: format!("{server}:3306"),
            rule_set: plan.fingerprint.clone(),
            rules: plan.rules.iter().map(|rule| (rule.fingerprint.clone(), RuleRecord::of(&plan, rule))).collect(),
            redis: vec!["p1".into()],
            writer: format!("{server}{offset}"),
            saved: offset,
            ..Checkpoint::default()
        }
    }

    fn primary(process: &str, entries: &[&Checkpoint]) -> Markers {
        Markers {
            process: Some(process.into()),
            entries: entries.iter().copied().cloned().collect(),
            has_unreadable: false,
        }
    }

    /// For each rule, the offsets of the checkpoints that speak for it.
    fn offsets(rules: &str, own: Option<&Checkpoint>, entries: &[&Checkpoint]) -> Vec<Vec<u64>> {
        let primaries = [primary("p1", entries)];
        let choice = choose(&plan(rules), &saved("a", rules, 99), own, &primaries);
        choice.rules.iter().map(|rule| rule.checkpoints.iter().map(|entry| entry.resume.offset).collect()).collect()
    }

    #[test]
    fn a_missing_marker_sweeps_only_where_a_process_was_replaced() {
        let own = saved("a", PRODUCT, 1);
        let lost = |own, primaries: &[Markers]| {
            choose(&plan(PRODUCT), &saved("a", PRODUCT, 99), own, primaries).rules[0].has_lost_marker
        };
        assert!(!lost(None, &[primary("p1", &[])]), "a first start");
        assert!(!lost(Some(&own), &[primary("p1", &[])]), "flushed");
        assert!(lost(Some(&own), &[primary("p2", &[])]), "restarted");
        assert!(!lost(Some(&own), &[primary("p2", &[&own])]), "restarted with its marker");
        assert!(!lost(Some(&own), &[primary("p1", &[&own]), primary("p2", &[])]), "the cluster grew");
    }

    #[test]
    fn an_edited_rule_goes_on_from_its_own_past_and_not_from_another_daemons() {
        let before = saved("a", PRODUCT, 1);
        let other_keys = saved("a", "- {table: a.product, key: 'v2:{id}'}", 2);
        let other_shard = saved("b", EDITED, 3);
        assert_eq!(offsets(EDITED, None, &[&before, &other_keys, &other_shard]), [[1]]);
    }

    #[test]
    fn a_rule_that_was_taken_over_holds_nothing_back() {
        let first = saved("a", PRODUCT, 1);
        let mut second = saved("a", EDITED, 2);
        for record in second.rules.values_mut() {
            record.replaces = first.rules.keys().cloned().collect();
        }
        assert_eq!(offsets("- {table: a.product, key: 'product:{id}', columns: x}", None, &[&first, &second]), [[2]]);
    }

    #[test]
    fn each_rule_takes_the_latest_position_that_vouches_for_it() {
        let brand = "- {table: a.brand, key: 'brand:{id}'}";
        let both = format!("{PRODUCT}\n{brand}");
        let older = saved("a", &both, 1);
        let newer = saved("a", PRODUCT, 2);
        assert_eq!(offsets(&both, Some(&older), &[&older, &newer]), [[2], [1]]);
    }
}
