//! What the daemon is doing. It lasts across sessions, which keep it up to date.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::time::Instant;

use super::LivePipeline;
use super::lag::Lag;
use crate::http::status::State;
use crate::model::Position;
use crate::model::error::Service;
use crate::telemetry::{Telemetry, unix_time};

pub struct DaemonState {
    pub began: Instant,
    phase: Cell<State>,
    /// This daemon has the lock, and has saved a checkpoint under it.
    pub is_leader: Cell<bool>,
    pipeline: RefCell<Option<Rc<LivePipeline>>>,
    /// The addresses of the last session's servers.
    pub source: RefCell<String>,
    pub cache: RefCell<String>,
    /// The position in the checkpoint file, and when the file was last found up to date.
    pub saved: RefCell<Option<(Position, Instant)>>,
    lag: Lag,
    telemetry: Rc<Telemetry>,
}

/// The daemon has a pipeline for as long as this lives.
pub struct Leading<'a>(&'a DaemonState);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.pipeline.take();
        self.0.is_leader.set(false);
    }
}

impl DaemonState {
    pub fn new(telemetry: Rc<Telemetry>) -> Self {
        Self {
            began: Instant::now(),
            phase: Cell::new(State::Starting),
            is_leader: Cell::new(false),
            pipeline: RefCell::default(),
            source: RefCell::default(),
            cache: RefCell::default(),
            saved: RefCell::default(),
            lag: Lag::default(),
            telemetry,
        }
    }

    pub fn phase(&self) -> State {
        match self.phase.get() {
            // The reader mends its own connection, with no new session.
            State::Following if !self.telemetry.is_up(Service::Mysql) => State::Reconnecting,
            phase => phase,
        }
    }

    pub fn set_phase(&self, phase: State) {
        // Reading the lag records how far the old phase had got, which the new phase's lag is counted from.
        self.lag_seconds();
        self.phase.set(phase);
    }

    pub fn lead(&self, pipeline: Rc<LivePipeline>) -> Leading<'_> {
        self.pipeline.replace(Some(pipeline));
        Leading(self)
    }

    pub fn pipeline(&self) -> Option<Rc<LivePipeline>> {
        self.pipeline.borrow().clone()
    }

    pub fn lag_seconds(&self) -> f64 {
        let now = unix_time();
        let applied = match self.pipeline() {
            Some(pipeline) => pipeline.applied_until(),
            // The leader answers for the log, so a standby has no lag.
            None if self.phase.get() == State::Standby => Some((now, true)),
            None => None,
        };
        self.lag.update(applied, now).unwrap_or(self.began.elapsed().as_secs_f64())
    }
}
