//! Where a session begins: at the oldest position that any of its rules needs. A rule whose position is lost is swept.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, anyhow};
use jiff::tz::TimeZone;

use super::{Daemon, Setup};
use crate::consistency::checkpoint::{Checkpoint, Choice, Owed, RuleChoice, RuleRecord, Undoable, choose};
use crate::model::error::{LogLost, describe};
use crate::model::{Point, Position};
use crate::mysql::{Db, fitness, log, schema};
use crate::pipeline::actions::Source;
use crate::redis::{Cache, marker};
use crate::rules::catalog::facts::KnownKeys;
use crate::rules::{Reason, Rule};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::{report, unix_time};

/// Markers of older rules than this have long been taken over by others that are remembered.
const MOST_PREDECESSORS: usize = 32;

pub struct StartingPoint {
    pub source: Source,
    /// Its records say what each rule is owed,
    pub checkpoint: Checkpoint,
    /// and this says why, in the plan's order.
    pub reasons: Vec<Reason>,
    /// The rules, by their index, that need the log only from a later place than the others.
    pub rules_ahead: Vec<(Point, usize)>,
    pub superseded: Vec<String>,
}

impl Daemon {
    /// This daemon as it would stand at the end of the log.
    fn describe_at(&self, setup: &Setup, cache: &Cache, end: Position) -> Checkpoint {
        let plan = &setup.plan;
        Checkpoint {
            resume: end.clone(),
            seen: end,
            source: setup.config.mysql.url[0].endpoint.to_string(),
            rule_set: plan.fingerprint.clone(),
            rules: plan.rules.iter().map(|rule| (rule.fingerprint.clone(), RuleRecord::of(plan, rule))).collect(),
            redis: cache.primaries.iter().filter_map(|node| node.process()).collect(),
            writer: self.token.clone(),
            saved: (unix_time() * 1000.0) as u64,
            ..Checkpoint::default()
        }
    }

    pub(super) async fn start(&self, setup: &Setup, db: &Rc<Db>, cache: &Cache, leads: bool) -> Result<StartingPoint> {
        let plan = &setup.plan;
        let markers = marker::read_all(cache).await?;
        let mut now = self.describe_at(setup, cache, log::end(db).await?);
        let own = self.checkpoint.borrow().clone();
        let Choice { rules: choices, hints, superseded } = choose(plan, &now, own.as_ref(), &markers);
        let chosen = distinct(choices.iter().flat_map(|choice| choice.checkpoints.iter().copied()));

        let is_older_copy = |marker: &&Checkpoint| {
            own.as_ref().is_some_and(|own| marker.writer == own.writer && marker.saved < own.saved)
        };
        let went_back = chosen.iter().any(is_older_copy);
        let has_lost_marker = choices.iter().any(|choice| choice.has_lost_marker);
        if leads && (went_back || has_lost_marker) {
            METRICS.rewinds.inc();
        }
        if leads && has_lost_marker {
            report("redis", "another Redis process has no marker, and may hold old keys; the rules are swept");
        }

        let mut lost = Vec::new();
        for &checkpoint in &chosen {
            if let Some(why) = self.why_lost(db, checkpoint, &now.seen, chosen.len() > 1).await? {
                if leads && !self.log_is_lost.get() && !has_lost_marker {
                    report("mysql", &format!("{why}; the rules are swept"));
                }
                lost.push(checkpoint);
            }
        }
        let mut has_lost_log: Vec<_> = choices
            .iter()
            .map(|choice| {
                self.log_is_lost.get() || choice.checkpoints.iter().any(|checkpoint| lost.contains(checkpoint))
            })
            .collect();
        let intact = choices.iter().zip(&has_lost_log).filter(|(choice, lost)| !choice.has_lost_marker && !**lost);
        let mut usable = distinct(intact.flat_map(|(choice, _)| choice.checkpoints.iter().copied()));
        for hint in hints {
            if !has_lost_marker && self.why_lost(db, hint, &now.seen, true).await?.is_none() {
                usable.push(hint);
            }
        }
        match earliest(usable.iter().map(|checkpoint| checkpoint.start(db.server.booted))) {
            Some(resume) => {
                now.resume = resume.clone();
                now.seen = furthest_seen(db, &usable).await?;
            }
            None => {
                if !usable.is_empty() {
                    report("mysql", "the checkpoint and the marker can't be lined up; the rules are swept");
                    has_lost_log.fill(true);
                }
                now.seen = log::anchored_end(db).await?;
                now.resume = now.seen.clone();
            }
        }
        now.schema_was_ahead = chosen.iter().any(|checkpoint| checkpoint.schema_was_ahead);
        now.undoable = db.server.booted.map(|booted| {
            let earlier = usable.iter().filter_map(|checkpoint| Some(&checkpoint.undoable.as_ref()?.from));
            Undoable { booted, from: earliest(earlier.chain([&now.resume])).unwrap_or(&now.resume).clone() }
        });

        // After the position, so that the schema is never behind it.
        let mut known = KnownKeys::new();
        for checkpoint in chosen.iter().copied().rev().chain(&own) {
            known.extend(checkpoint.known_keys(plan));
        }
        let mut catalog = schema::catalog(db, plan.clone(), &known).await?;
        if now.schema_was_ahead {
            catalog.mark_used();
        }
        if !self.has_started.get() {
            catalog.check_new_rules(&known)?;
            fitness::refuse(db, &fitness::problems(db, &catalog.followed_tables()).await?)?;
            for rule in plan.rules.iter().filter(|rule| catalog.tables_of(rule).next().is_none()) {
                tracing::warn!(rule = rule.name, "no table matches this rule yet");
            }
        }
        now.zone = offsets_of(&catalog.server.zone);
        if plan.mirrors().next().is_some() {
            now.evictions = cache.evictions().await?;
        }

        let mut reasons = Vec::new();
        let mut rules_ahead = Vec::new();
        for ((rule, choice), has_lost_log) in plan.rules.iter().zip(&choices).zip(has_lost_log) {
            let (owed, reason) = owed(rule, choice, &now, has_lost_log, went_back).unzip();
            reasons.push(reason.unwrap_or(Reason::Fill));
            let record = now.rules.get_mut(&rule.fingerprint).expect("one for each rule");
            record.owed = owed;
            inherit(record, rule, choice);
            let start = earliest(choice.checkpoints.iter().map(|checkpoint| checkpoint.start(db.server.booted)));
            if let Some(start) = start.filter(|start| start.server == db.server.id && !now.resume.includes(start))
                && !has_lost_log
            {
                rules_ahead.push((start.point(), rule.index));
            }
        }
        now.set_keys(catalog.known_keys());
        let source = Source::new(setup.config.clone(), db.clone(), catalog);
        Ok(StartingPoint { source, checkpoint: now, reasons, rules_ahead, superseded })
    }

    /// The reader finds out by itself if it can't begin, but then every rule is swept. So where checkpoints differ,
    /// `tries_start` asks for each.
    async fn why_lost(
        &self,
        db: &Db,
        checkpoint: &Checkpoint,
        end: &Position,
        tries_start: bool,
    ) -> Result<Option<String>> {
        if self.log_is_lost.get() {
            return Ok(Some("the binlog is lost".into()));
        }
        let verifying = async {
            log::verify(db, &checkpoint.seen, end).await?;
            if tries_start {
                log::verify_start(db, checkpoint.start(db.server.booted), end).await?;
            }
            anyhow::Ok(())
        };
        match verifying.await {
            Err(error) if error.is::<LogLost>() => Ok(Some(describe(&error))),
            verified => verified.map(|()| None),
        }
    }
}

fn distinct<'a>(checkpoints: impl Iterator<Item = &'a Checkpoint>) -> Vec<&'a Checkpoint> {
    let mut all: Vec<&Checkpoint> = Vec::new();
    for checkpoint in checkpoints {
        if !all.iter().any(|&known| std::ptr::eq(known, checkpoint) || known == checkpoint) {
            all.push(checkpoint);
        }
    }
    all
}

/// `None` if there are no positions, or if none lies before all the others.
fn earliest<'a>(positions: impl Iterator<Item = &'a Position> + Clone) -> Option<&'a Position> {
    positions.clone().find(|candidate| positions.clone().all(|other| other.includes(candidate)))
}

/// As a position in this server's log.
async fn furthest_seen(db: &Db, checkpoints: &[&Checkpoint]) -> Result<Position> {
    let seen = checkpoints.iter().map(|checkpoint| &checkpoint.seen);
    let furthest = seen.reduce(|a, b| if a.includes(b) { a } else { b }).ok_or_else(|| anyhow!("no checkpoints"))?;
    if furthest.server == db.server.id {
        return Ok(furthest.clone());
    }
    Ok(Position { gtids: furthest.gtids.clone(), ..log::anchored_end(db).await? })
}

/// What a rule needs beyond the log, and why.
fn owed(
    rule: &Rule,
    choice: &RuleChoice<'_>,
    now: &Checkpoint,
    has_lost_log: bool,
    went_back: bool,
) -> Option<(Owed, Reason)> {
    let inherited = records(rule, choice).filter_map(|record| record.owed).max();
    if choice.has_lost_marker {
        return Some((Owed::Sweep, Reason::LostMarker));
    } else if has_lost_log || inherited == Some(Owed::Sweep) {
        return Some((Owed::Sweep, Reason::LostLog));
    } else if !rule.effect.keeps_every_row() {
        return None;
    } else if choice.is_emptied || went_back {
        return Some((Owed::Fill, Reason::LostMarker));
    }
    // Redis tells nobody of the keys that it drops while no daemon is connected.
    let left_it_whole = |checkpoint: &&Checkpoint| {
        checkpoint.record_of(rule).is_some()
            && (&checkpoint.zone, &checkpoint.redis) == (&now.zone, &now.redis)
            && checkpoint.evictions.is_some_and(|evictions| Some(evictions) == now.evictions)
    };
    let is_whole =
        !choice.checkpoints.is_empty() && choice.checkpoints.iter().all(left_it_whole) && rule.effect.ttl().is_none();
    if is_whole && inherited.is_none() { None } else { Some((Owed::Fill, Reason::Fill)) }
}

/// What the chosen checkpoints say of a rule, and of those that it was before an edit.
fn records<'a>(rule: &'a Rule, choice: &'a RuleChoice<'_>) -> impl Iterator<Item = &'a RuleRecord> {
    choice.checkpoints.iter().flat_map(move |checkpoint| {
        let predecessors = choice.predecessors.iter().filter_map(|&fingerprint| checkpoint.rules.get(fingerprint));
        checkpoint.record_of(rule).into_iter().chain(predecessors)
    })
}

fn inherit(record: &mut RuleRecord, rule: &Rule, choice: &RuleChoice<'_>) {
    let mut seen = BTreeSet::from([&*rule.fingerprint]);
    let earlier = records(rule, choice).flat_map(|earlier| earlier.replaces.iter().map(String::as_str));
    let replaced = choice.predecessors.iter().copied().chain(earlier).filter(|fingerprint| seen.insert(fingerprint));
    record.replaces = replaced.take(MOST_PREDECESSORS).map(str::to_owned).collect();
    if rule.effect.keeps_every_row() {
        record.claims = records(rule, choice)
            .map(|earlier| &earlier.claims)
            .max_by_key(|claims| claims.len())
            .cloned()
            .unwrap_or_default();
    }
}

/// Tells time zones apart, whatever they are called.
fn offsets_of(zone: &TimeZone) -> String {
    const JANUARY: i64 = 1_768_435_200;
    const JULY: i64 = 1_784_073_600;
    let [winter, summer] = [JANUARY, JULY].map(|moment| zone.to_offset(jiff::Timestamp::constant(moment, 0)));
    format!("{winter} {summer}")
}
