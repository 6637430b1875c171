//! One session: connect, stand by until the lock is free, then lead until something changes.

use std::cell::{Cell, OnceCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

use super::board::State;
use super::saver::CheckpointSaver;
use super::start::StartingPoint;
use super::watch::watch_cache;
use super::{DRAIN, Daemon, Setup, TICK};
use crate::consistency::checkpoint::Owed;
use crate::model::Point;
use crate::model::error::{SourceChanged, is_mysql};
use crate::mysql::{Db, fitness};
use crate::pipeline::Pipeline;
use crate::pipeline::actions::Actions;
use crate::redis::Cache;
use crate::redis::lock::Lock;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::report;

/// How long readiness waits for other people's keys to be found. In a large Redis, that goes on afterwards.
const SURVEY_TIME: Duration = Duration::from_millis(500);
/// Only a new connection shows where an address leads now. `/sync` makes one unless it has done so this recently.
const ADDRESS_CHECK: Duration = Duration::from_millis(100);

impl Daemon {
    pub(super) async fn session(&self, setup: &Setup) -> Result<()> {
        let current = self.source.borrow().clone();
        let db = Db::connect_to_source(&setup.config.mysql, current.as_ref()).await?;
        self.source.replace(Some(db.url.clone()));
        self.check_log_is_complete(setup, &db).await?;
        if self.checkpoint.borrow().is_none() && setup.config.mysql.url.len() > 1 {
            let problem = fitness::unrelated(&Db::connect_to_all(&setup.config.mysql).await).await?;
            fitness::refuse(&db, problem.as_slice())?;
        }
        self.has_followed_primary.set(self.has_followed_primary.get() || db.server.is_writable());
        if let Some(problem) = &fitness::format_problem(&db) {
            report("mysql", problem);
        }
        METRICS.set_up("mysql", true);
        let cache = Rc::new(Cache::connect(&setup.locator).await?);
        cache.check_may_delete().await?;
        METRICS.set_up("redis", true);
        self.board.set_servers(&db, &cache);
        let lock = Lock {
            cache: &cache,
            key: format!("unstale:lock:{}:{}", db.server.id, setup.plan.fingerprint),
            token: &self.token,
        };
        let taking_part = async {
            let until = match lock.acquire(self.predecessor.take().as_deref()).await? {
                Some(until) => until,
                None => self.stand_by(setup, &db, &cache, &lock).await?,
            };
            self.lead(setup, &db, &cache, &lock, until).await
        };
        let ended = tokio::select! {
            biased;
            ended = taking_part => ended,
            Err(error) = self.watch_source(setup, &db) => Err(error),
            Err(error) = watch_cache(setup, &cache) => Err(error),
        };
        METRICS.leader.set(0);
        METRICS.guard_tracking.set(0);
        METRICS.guard_keys.set(0);
        if ended.as_ref().err().is_none_or(|error| !self.has_started.get() || error.is::<SourceChanged>()) {
            drop(timeout(TICK, lock.release()).await);
        }
        ended
    }

    async fn lead(&self, setup: &Setup, db: &Rc<Db>, cache: &Rc<Cache>, lock: &Lock<'_>, until: Instant) -> Result<()> {
        let renewed = Cell::new(until);
        let current = OnceCell::<Rc<Pipeline>>::new();
        let renewing = async {
            loop {
                sleep(TICK).await;
                let Some(until) = lock.acquire(None).await? else {
                    tracing::warn!("another daemon has taken the lock");
                    self.board.set_state(State::Standby);
                    return Ok(());
                };
                renewed.set(until);
                if let Some(pipeline) = current.get() {
                    pipeline.actions.deadline.set(Some(until));
                }
            }
        };
        let leading = async {
            let StartingPoint { source, checkpoint, reasons, rules_ahead, superseded } =
                self.start(setup, db, cache, true).await?;
            let actions = Actions::new(source, cache.clone());
            let pipeline = Rc::new(Pipeline::guarded(actions, checkpoint.resume.clone()).await?);
            pipeline.actions.deadline.set(Some(renewed.get()));
            pipeline.mended_evictions.set(checkpoint.evictions);
            for (rule, reason) in setup.plan.rules.iter().zip(reasons) {
                let record = &checkpoint.rules[&rule.fingerprint];
                let must_claim_again = !record.claims.is_empty() && pipeline.actions.begin_claims(rule, &record.claims);
                if let Some(owed) = record.owed.or(must_claim_again.then_some(Owed::Fill)) {
                    pipeline.owe(rule, owed, reason);
                }
            }
            let saver = CheckpointSaver::new(self, current.get_or_init(|| pipeline), checkpoint, superseded);
            self.log_is_lost.set(false);
            self.follow(setup, current.get().expect("just set"), &saver, rules_ahead).await
        };
        tokio::select! {
            biased;
            ended = leading => ended,
            deposed = renewing => deposed,
        }
    }

    async fn follow(
        &self,
        setup: &Setup,
        pipeline: &Rc<Pipeline>,
        saver: &CheckpointSaver<'_>,
        rules_ahead: Vec<(Point, usize)>,
    ) -> Result<()> {
        let _shown = self.board.show(pipeline.clone());
        saver.save().await?;
        METRICS.leader.set(1);
        let announcing = async {
            pipeline.watermarks.reaching(Point::default()).await;
            drop(timeout(SURVEY_TIME, pipeline.surveyed()).await);
            self.has_started.set(true);
            self.board.set_state(State::Following);
            tracing::info!(source = %pipeline.actions.source.db.url.endpoint, from = %pipeline.watermarks.checkpoint(), "following");
            self.answer_syncs(setup, pipeline, saver).await
        };
        let stopped = || async { drop(self.stopping.subscribe().wait_for(|stopping| *stopping).await) };
        let reading = async {
            pipeline.read(None, rules_ahead, stopped()).await?;
            pipeline.drain().await;
            std::future::pending::<Result<Infallible>>().await
        };
        // The last save happens while the pipeline lives, so that its unfinished work still holds the checkpoint.
        let finishing = async {
            stopped().await;
            drop(timeout(DRAIN, pipeline.drain()).await);
        };
        tokio::select! {
            biased;
            Err(error) = reading => Err(error),
            Err(error) = pipeline.work() => Err(error),
            Err(error) = pipeline.watch_log() => Err(error),
            Err(error) = announcing => Err(error),
            ended = saver.run(finishing) => ended,
        }
    }

    /// One question to MySQL serves all the calls that came before it.
    async fn answer_syncs(
        &self,
        setup: &Setup,
        pipeline: &Pipeline,
        saver: &CheckpointSaver<'_>,
    ) -> Result<Infallible> {
        let (db, cache) = (&pipeline.actions.source.db, &pipeline.actions.cache);
        let mut addresses_checked: Option<Instant> = None;
        loop {
            let mut callers = self.board.sync_callers().await;
            let syncing = async {
                if addresses_checked.is_none_or(|checked| checked.elapsed() > ADDRESS_CHECK) {
                    let began = Instant::now();
                    tokio::try_join!(self.check_source(setup, db), cache.follow_address())?;
                    addresses_checked = Some(began);
                }
                let (is_primary, (), ()) =
                    tokio::try_join!(self.has_every_commit(setup, db), saver.check_marker(), pipeline.catch_up())?;
                if is_primary {
                    pipeline.drain().await;
                    cache.wait_for_replicas().await?;
                }
                anyhow::Ok(is_primary)
            };
            let synced = tokio::select! {
                biased;
                synced = syncing => synced,
                () = async { for caller in &mut callers { caller.closed().await } } => continue,
            };
            match synced {
                Ok(true) => callers.into_iter().for_each(|caller| caller.send(()).unwrap_or_default()),
                Err(error) if !is_mysql(&error) => return Err(error),
                // The callers ask again, until their time is up.
                Ok(false) | Err(_) => sleep(ADDRESS_CHECK).await,
            }
        }
    }
}
