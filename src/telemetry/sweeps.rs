//! The sweeps that have begun, and the progress of those that are running.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};

use foldhash::HashMap;
use prometheus::{IntCounter, IntCounterVec, IntGauge};
use serde::{Deserialize, Serialize};

use super::metrics::Metrics;
use crate::rules::{Plan, Sweeps};

#[derive(Clone, Serialize, Deserialize)]
pub struct SweepReport {
    pub rule: String,
    pub reason: String,
    pub scanned: u64,
    pub removed: u64,
}

impl SweepReport {
    /// One for each template, with no progress yet.
    pub fn of(plan: &Plan, sweeps: &Sweeps) -> Vec<Self> {
        let mut reports = Vec::new();
        for (&id, sweep) in &sweeps.0 {
            let rule = plan.target(id).rule.name.clone();
            reports.push(Self { rule, reason: sweep.reason.label(), scanned: 0, removed: 0 });
        }
        reports
    }
}

pub struct SweepLog {
    running: RefCell<Vec<Weak<RunningSweep>>>,
    begun_by_rule: RefCell<HashMap<String, u64>>,
    begun: IntCounterVec,
    swept_keys: IntCounterVec,
    running_templates: IntGauge,
}

/// A sweep shows as running for as long as this lives.
pub struct RunningSweep {
    scanned: Cell<u64>,
    templates: Vec<SweptTemplate>,
    running_templates: IntGauge,
}

struct SweptTemplate {
    report: SweepReport,
    /// The keys that all of its rule's sweeps have removed.
    removed: IntCounter,
    removed_at_start: u64,
}

impl SweepLog {
    pub(super) fn new(metrics: &Metrics) -> Self {
        Self {
            running: RefCell::default(),
            begun_by_rule: RefCell::default(),
            begun: metrics.sweeps.clone(),
            swept_keys: metrics.swept.clone(),
            running_templates: metrics.sweeps_running.clone(),
        }
    }

    /// Counts and logs one sweep for each rule and reason.
    pub fn count(&self, plan: &Plan, sweeps: &Sweeps) {
        let reports = SweepReport::of(plan, sweeps);
        let distinct: BTreeSet<_> = reports.iter().map(|report| (&report.rule, &report.reason)).collect();
        for (rule, reason) in distinct {
            self.begun.with_label_values(&[rule, reason]).inc();
            *self.begun_by_rule.borrow_mut().entry(rule.clone()).or_default() += 1;
            tracing::info!(rule, reason, "sweeping");
        }
    }

    pub fn begun_for(&self, rule: &str) -> u64 {
        self.begun_by_rule.borrow().get(rule).copied().unwrap_or(0)
    }

    pub fn show(&self, plan: &Plan, sweeps: &Sweeps) -> Rc<RunningSweep> {
        let mut templates = Vec::new();
        for report in SweepReport::of(plan, sweeps) {
            let removed = self.swept_keys.with_label_values(&[&report.rule]);
            templates.push(SweptTemplate { report, removed_at_start: removed.get(), removed });
        }
        self.running_templates.add(templates.len() as i64);
        let sweep = Rc::new(RunningSweep {
            scanned: Cell::new(0),
            templates,
            running_templates: self.running_templates.clone(),
        });
        let mut running = self.running.borrow_mut();
        running.retain(|other| other.strong_count() > 0);
        running.push(Rc::downgrade(&sweep));
        sweep
    }

    pub fn running(&self) -> Vec<SweepReport> {
        let mut reports = Vec::new();
        for sweep in self.running.borrow().iter().filter_map(Weak::upgrade) {
            for template in &sweep.templates {
                let removed = template.removed.get() - template.removed_at_start;
                reports.push(SweepReport { scanned: sweep.scanned.get(), removed, ..template.report.clone() });
            }
        }
        reports
    }
}

impl RunningSweep {
    pub fn add_scanned(&self, keys: usize) {
        self.scanned.set(self.scanned.get() + keys as u64);
    }
}

impl Drop for RunningSweep {
    fn drop(&mut self) {
        self.running_templates.sub(self.templates.len() as i64);
    }
}
