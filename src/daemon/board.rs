//! What the daemon shows of itself, across sessions: its state, its lag, and the line of `/sync` calls.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::model::Position;
use crate::mysql::{Db, HEARTBEAT};
use crate::pipeline::Pipeline;
use crate::redis::Cache;
use crate::rules::{Plan, Rule};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::{self, ErrorReport, SweepReport, report, unix_time};
use crate::template::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Following,
    Standby,
    Reconnecting,
}

/// The body of `/status`.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub state: State,
    pub leader: bool,
    pub uptime_seconds: u64,
    pub lag_seconds: f64,
    pub source: String,
    pub cache: String,
    pub position: String,
    pub checkpoint: Option<String>,
    pub checkpoint_age_seconds: f64,
    pub guard: GuardStatus,
    pub rules: Vec<RuleStatus>,
    pub sweeps: Vec<SweepReport>,
    pub errors: Vec<ErrorReport>,
}

#[derive(Serialize, Deserialize)]
pub struct GuardStatus {
    pub tracking: bool,
    pub keys: i64,
}

#[derive(Serialize, Deserialize)]
pub struct RuleStatus {
    pub name: String,
    pub rows: u64,
    pub keys: u64,
    pub refreshes: u64,
    pub races_caught: u64,
    pub sweeps: u64,
    pub broken: Option<String>,
    #[serde(default)]
    pub spared: SparedKeys,
}

/// Keys that fit a rule's templates, and are somebody else's.
#[derive(Default, Serialize, Deserialize)]
pub struct SparedKeys {
    pub count: usize,
    pub examples: Vec<String>,
}

pub struct Board {
    state: Cell<State>,
    began: Instant,
    plan: RefCell<Rc<Plan>>,
    pipeline: RefCell<Option<Rc<Pipeline>>>,
    servers: RefCell<(String, String)>,
    position: RefCell<String>,
    saved: RefCell<Option<(String, Instant)>>,
    /// All that was committed before this time is applied. It never goes back, though the log is read again.
    applied_until: Cell<Option<f64>>,
    sync_callers: RefCell<Vec<oneshot::Sender<()>>>,
    sync_called: Notify,
}

/// Keeps a pipeline on the board.
pub struct Shown<'a>(&'a Board);

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.0.pipeline.take();
    }
}

impl Board {
    pub fn new(plan: Rc<Plan>) -> Rc<Self> {
        for side in &["mysql", "redis"] {
            METRICS.set_up(side, false);
        }
        let (pipeline, servers, position, saved, applied_until, sync_callers, sync_called) = Default::default();
        let (state, began) = (State::Starting.into(), Instant::now());
        Rc::new(Self {
            state,
            began,
            plan: plan.into(),
            pipeline,
            servers,
            position,
            saved,
            applied_until,
            sync_callers,
            sync_called,
        })
    }

    pub fn set_state(&self, state: State) {
        self.observe();
        self.state.set(state);
    }

    pub fn state(&self) -> State {
        match self.state.get() {
            State::Following if !METRICS.is_up("mysql") => State::Reconnecting,
            state => state,
        }
    }

    pub fn is_leading(&self) -> bool {
        self.pipeline.borrow().is_some()
    }

    pub fn set_plan(&self, plan: Rc<Plan>) {
        for rule in &self.plan.replace(plan).rules {
            rule.metrics.broken.set(0);
        }
        METRICS.replica_up.reset();
    }

    pub fn set_servers(&self, db: &Db, cache: &Cache) {
        let nodes: Vec<_> =
            cache.primaries.iter().map(|node| format!("{}:{}", node.address.0, node.address.1)).collect();
        self.servers.replace((db.url.endpoint.to_string(), nodes.join(", ")));
    }

    pub fn show(&self, pipeline: Rc<Pipeline>) -> Shown<'_> {
        self.pipeline.replace(Some(pipeline));
        Shown(self)
    }

    pub fn saved(&self, position: &Position) {
        self.saved.replace(Some((position.to_string(), Instant::now())));
    }

    fn problem(&self, rule: &Rule) -> Option<String> {
        let pipeline = self.pipeline.borrow();
        let catalog = pipeline.as_ref()?.actions.source.catalog.borrow();
        catalog.problems(catalog.plan.rules.get(rule.index)?).into_iter().next()
    }

    fn spared(&self, rule: &Rule) -> SparedKeys {
        const MOST_NAMED: usize = 5;
        let mut spared = SparedKeys::default();
        if let Some(pipeline) = &*self.pipeline.borrow() {
            let catalog = pipeline.actions.source.catalog.borrow();
            for id in catalog.plan.rules.get(rule.index).into_iter().flat_map(|rule| rule.targets.clone()) {
                let keys = catalog.facts(id).foreign_keys();
                spared.count += keys.len();
                spared
                    .examples
                    .extend(keys.take(MOST_NAMED - spared.examples.len()).map(|key| printable(key.as_bytes())));
            }
        }
        spared
    }

    /// Brings the gauges up to date.
    pub fn observe(&self) {
        let (now, pipeline) = (unix_time(), self.pipeline.borrow());
        let applied = match pipeline.as_ref() {
            Some(pipeline) => pipeline.watermarks.applied_until(),
            None => (self.state.get() == State::Standby).then_some((now, true)),
        };
        self.applied_until
            .set(applied.map(|(time, _)| time).into_iter().chain(self.applied_until.get()).reduce(f64::max));
        let lag = self.applied_until.get().map_or(self.began.elapsed().as_secs_f64(), |time| (now - time).max(0.0));
        // An idle source speaks only at each heartbeat.
        let is_idle = applied.is_some_and(|(_, is_idle)| is_idle) && lag < 1.5 * HEARTBEAT.as_secs_f64();
        METRICS.lag.set(if is_idle { 0.0 } else { lag });
        METRICS
            .checkpoint_age
            .set(self.saved.borrow().as_ref().map_or(self.began, |(_, at)| *at).elapsed().as_secs_f64());
        let Some(pipeline) = pipeline.as_ref() else { return };
        let head = pipeline.watermarks.head();
        METRICS.position_file.set(head.point().file.into());
        METRICS.position_offset.set(head.offset as i64);
        METRICS.guard_keys.set(pipeline.watched_keys() as i64);
        self.position.replace(head.to_string());
        for rule in &pipeline.actions.plan.rules {
            let problem = self.problem(rule);
            if let Some(problem) = problem.as_ref().filter(|_| rule.metrics.broken.get() == 0) {
                report("schema", &format!("rule {}: {problem}", rule.name));
            }
            rule.metrics.broken.set(problem.is_some().into());
        }
    }

    pub fn status(&self) -> Status {
        self.observe();
        let sweeps = METRICS.sweeps_by_rule();
        let rule = |rule: &Rc<Rule>| RuleStatus {
            name: rule.name.clone(),
            rows: rule.metrics.rows.get(),
            keys: rule.metrics.keys.get(),
            refreshes: rule.metrics.refreshes.get(),
            races_caught: METRICS.verdict(&rule.name, "stale").get(),
            sweeps: sweeps.get(&rule.name).copied().unwrap_or(0),
            broken: self.problem(rule),
            spared: self.spared(rule),
        };
        let (source, cache) = self.servers.borrow().clone();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            state: self.state(),
            leader: METRICS.leader.get() == 1,
            uptime_seconds: self.began.elapsed().as_secs(),
            lag_seconds: METRICS.lag.get(),
            source,
            cache,
            position: self.position.borrow().clone(),
            checkpoint: self.saved.borrow().as_ref().map(|(position, _)| position.clone()),
            checkpoint_age_seconds: METRICS.checkpoint_age.get(),
            guard: GuardStatus { tracking: METRICS.guard_tracking.get() == 1, keys: METRICS.guard_keys.get() },
            rules: self.plan.borrow().rules.iter().map(rule).collect(),
            sweeps: telemetry::sweeps()
                .into_iter()
                .chain(self.pipeline.borrow().iter().flat_map(|pipeline| pipeline.waiting_sweeps()))
                .collect(),
            errors: telemetry::errors(),
        }
    }

    /// Returns when all that was committed before the call is applied. A session that ends is asked no more.
    pub async fn sync(&self) {
        loop {
            let (caller, answer) = oneshot::channel();
            {
                let mut callers = self.sync_callers.borrow_mut();
                if callers.len() == callers.capacity() {
                    callers.retain(|caller| !caller.is_closed());
                }
                callers.push(caller);
            }
            self.sync_called.notify_waiters();
            if answer.await.is_ok() {
                return;
            }
        }
    }

    pub async fn sync_callers(&self) -> Vec<oneshot::Sender<()>> {
        while self.sync_callers.borrow().is_empty() {
            self.sync_called.notified().await;
        }
        self.sync_callers.take()
    }
}
