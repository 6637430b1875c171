//! What goes wrong and what is being swept, for the log, the metrics and `/status` at once.

pub mod metrics;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant, SystemTime};

use prometheus::IntCounter;
use serde::{Deserialize, Serialize};

use self::metrics::METRICS;
use crate::rules::{Plan, Sweep, Sweeps};
use crate::template::printable;

const MOST_ERRORS: usize = 20;
/// An error that repeats is logged this rarely.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct ErrorReport {
    pub at: String,
    pub kind: String,
    pub message: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SweepReport {
    pub rule: String,
    pub reason: String,
    pub scanned: u64,
    pub removed: u64,
}

impl SweepReport {
    /// One for each template.
    pub fn of(plan: &Plan, sweeps: &Sweeps) -> Vec<Self> {
        let report = |(&id, sweep): (_, &Sweep)| Self {
            rule: plan.target(id).rule.name.clone(),
            reason: sweep.reason.label(),
            scanned: 0,
            removed: 0,
        };
        sweeps.0.iter().map(report).collect()
    }
}

thread_local! {
    static ERRORS: RefCell<VecDeque<(Instant, ErrorReport)>> = RefCell::default();
    static SWEEPS: RefCell<Vec<Weak<RunningSweep>>> = RefCell::default();
}

pub fn unix_time() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub fn report(kind: &str, message: &str) {
    METRICS.errors.with_label_values(&[kind]).inc();
    let message = printable(message.as_bytes());
    ERRORS.with_borrow_mut(|errors| {
        if errors.iter().any(|(logged, error)| error.message == message && logged.elapsed() < QUIET) {
            return;
        }
        tracing::error!(kind, "{message}");
        errors.retain(|(_, error)| error.message != message);
        errors.push_front((
            Instant::now(),
            ErrorReport { at: format!("{:.0}", jiff::Timestamp::now()), kind: kind.into(), message },
        ));
        errors.truncate(MOST_ERRORS);
    });
}

/// The latest first.
pub fn errors() -> Vec<ErrorReport> {
    ERRORS.with_borrow(|errors| errors.iter().map(|(_, error)| error.clone()).collect())
}

/// The sweeps that are running.
pub fn sweeps() -> Vec<SweepReport> {
    let mut reports = Vec::new();
    for sweep in SWEEPS.with_borrow(Clone::clone).iter().filter_map(Weak::upgrade) {
        for (first, swept) in &sweep.templates {
            reports.push(SweepReport {
                scanned: sweep.scanned.get(),
                removed: swept.get() - first.removed,
                ..first.clone()
            });
        }
    }
    reports
}

/// Shows a sweep's templates for as long as it lives.
pub struct RunningSweep {
    scanned: Cell<u64>,
    /// Each with its rule's count of removals, as it was at the start and as it is.
    templates: Vec<(SweepReport, IntCounter)>,
}

pub fn count_sweeps(plan: &Plan, sweeps: &Sweeps) {
    let reports = SweepReport::of(plan, sweeps);
    for (rule, reason) in reports.iter().map(|report| (&report.rule, &report.reason)).collect::<BTreeSet<_>>() {
        METRICS.sweeps.with_label_values(&[rule, reason]).inc();
        tracing::info!(rule, reason, "sweeping");
    }
}

impl RunningSweep {
    pub fn show(plan: &Plan, sweeps: &Sweeps) -> Rc<Self> {
        let mut templates = Vec::new();
        for (report, &id) in SweepReport::of(plan, sweeps).into_iter().zip(sweeps.0.keys()) {
            let swept = plan.target(id).rule.metrics.swept.clone();
            templates.push((SweepReport { removed: swept.get(), ..report }, swept));
        }
        METRICS.sweeps_running.add(templates.len() as i64);
        let this = Rc::new(Self { scanned: Cell::new(0), templates });
        SWEEPS.with_borrow_mut(|all| {
            all.retain(|sweep| sweep.strong_count() > 0);
            all.push(Rc::downgrade(&this));
        });
        this
    }

    pub fn count(&self, scanned: usize) {
        self.scanned.set(self.scanned.get() + scanned as u64);
    }
}

impl Drop for RunningSweep {
    fn drop(&mut self) {
        METRICS.sweeps_running.sub(self.templates.len() as i64);
    }
}
