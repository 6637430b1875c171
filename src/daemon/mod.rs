//! The daemon: sessions one after another, until it is told to stop.
//!
//! A session is tied to one MySQL server, one set of Redis processes and one set of rules. Whatever ends it, a
//! failover, a rollback, a lost lock or a reload, is dealt with in one way: the next session starts from the checkpoint.

pub mod board;
pub mod checkpoint_file;
mod saver;
mod session;
mod standby;
mod start;
mod watch;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch::Sender;
use tokio::time::{Instant, timeout};

use self::board::{Board, State};
use self::checkpoint_file::CheckpointFile;
use crate::config::{Config, MysqlUrl};
use crate::consistency::checkpoint::Checkpoint;
use crate::model::error::{LogLost, Side, describe, needs_person};
use crate::mysql::{Db, fitness, schema};
use crate::pipeline::retry::Retry;
use crate::redis::{Cache, Locator};
use crate::rules::Plan;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::report;

/// How often the lock is renewed and the checkpoint saved.
const TICK: Duration = Duration::from_millis(500);
/// What can't be finished in this time is left to the next start.
const DRAIN: Duration = Duration::from_secs(3);

/// What a reload replaces.
struct Setup {
    config: Rc<Config>,
    plan: Rc<Plan>,
    locator: Rc<Locator>,
}

struct Daemon {
    board: Rc<Board>,
    file: CheckpointFile,
    /// This process's name in the lock and the checkpoint.
    token: String,
    /// The process that last used the file, whose lock needn't be waited out.
    predecessor: Cell<Option<String>>,
    checkpoint: RefCell<Option<Checkpoint>>,
    source: RefCell<Option<MysqlUrl>>,
    log_is_lost: Cell<bool>,
    has_started: Cell<bool>,
    /// The source has been writable, so a read-only one is only standing in for it.
    has_followed_primary: Cell<bool>,
    stopping: Sender<bool>,
}

impl Setup {
    fn load(path: &Path) -> Result<Self> {
        let config = Config::load(path)?;
        Ok(Self { plan: Rc::new(Plan::new(&config)?), locator: Locator::new(&config.redis), config: Rc::new(config) })
    }
}

/// Resolves at SIGTERM or SIGINT. It listens from the moment of the call.
pub fn termination() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub async fn run(path: &Path) -> Result<()> {
    let (mut terminated, mut hangups) = (std::pin::pin!(termination()?), signal(SignalKind::hangup())?);
    let mut setup = Setup::load(path)?;
    let file = Path::new(&*setup.config.checkpoint.file);
    let (file, checkpoint) = (CheckpointFile::open(file)?, CheckpointFile::read(file)?);
    let daemon = Daemon {
        board: Board::new(setup.plan.clone()),
        file,
        token: format!("{:032x}", fastrand::u128(..)),
        predecessor: checkpoint.as_ref().map(|checkpoint| checkpoint.writer.clone()).into(),
        checkpoint: checkpoint.into(),
        source: RefCell::default(),
        log_is_lost: Cell::default(),
        has_started: Cell::default(),
        has_followed_primary: Cell::default(),
        stopping: Sender::default(),
    };
    crate::http::serve(setup.config.http.address()?, daemon.board.clone()).await?;
    loop {
        let reloading = async {
            loop {
                hangups.recv().await;
                match daemon.reload(path, &setup).await {
                    Ok(new) => return new,
                    Err(error) => {
                        report("config", &format!("the old rules stay, since the reload failed: {}", describe(&error)))
                    }
                }
                METRICS.reloads.with_label_values(&["error"]).inc();
            }
        };
        let mut sessions = Box::pin(daemon.sessions(&setup));
        let next = tokio::select! {
            biased;
            result = &mut sessions => return result,
            () = &mut terminated => None,
            new = reloading => Some(new),
        };
        daemon.stopping.send_replace(true);
        if daemon.board.is_leading() {
            drop(timeout(DRAIN + Duration::from_secs(2), &mut sessions).await);
        }
        drop(sessions);
        let Some(new) = next else { return Ok(()) };
        daemon.stopping.send_replace(false);
        daemon.board.set_plan(new.plan.clone());
        if new.config.mysql.url[..] != setup.config.mysql.url[..] {
            daemon.has_followed_primary.set(false);
        }
        setup = new;
        METRICS.reloads.with_label_values(&["ok"]).inc();
        tracing::info!(rules = setup.plan.rules.len(), "reloaded");
    }
}

impl Daemon {
    /// Ends when told to stop, or when the first start needs a person.
    async fn sessions(&self, setup: &Setup) -> Result<()> {
        let mut retry = Retry::default();
        while !*self.stopping.borrow() {
            let began = Instant::now();
            let Err(error) = self.session(setup).await else { continue };
            if !self.has_started.get() && needs_person(&error) {
                return Err(error);
            }
            self.log_is_lost.set(self.log_is_lost.get() || error.is::<LogLost>());
            self.board.set_state(if self.has_started.get() { State::Reconnecting } else { State::Starting });
            if let Some(side) = error.downcast_ref::<Side>() {
                METRICS.set_up(side.label(), false);
            }
            if began.elapsed() > Duration::from_secs(5) {
                retry = Retry::default();
            }
            retry.after(&error).await;
        }
        Ok(())
    }

    /// Says whether the file is up to date.
    async fn save_file(&self, checkpoint: &Checkpoint, is_new: bool) -> bool {
        let saved = if is_new { self.file.save(checkpoint).await } else { Ok(()) };
        match &saved {
            Ok(()) => self.board.saved(&checkpoint.resume),
            Err(error) => report("checkpoint", &describe(error)),
        }
        saved.is_ok()
    }

    /// Loads the file and tries it on both servers, while the old rules keep running.
    async fn reload(&self, path: &Path, old: &Setup) -> Result<Setup> {
        let new = Setup::load(path)?;
        let current = self.source.borrow().clone();
        let db = Db::connect_to_source(&new.config.mysql, current.as_ref()).await?;
        let known = self.checkpoint.borrow().as_ref().map(|saved| saved.known_keys(&new.plan)).unwrap_or_default();
        let catalog = schema::catalog(&db, new.plan.clone(), &known).await?;
        catalog.check_new_rules(&known)?;
        let mut problems = fitness::problems(&db, &catalog.followed_tables()).await?;
        if new.config.mysql.url[..] != old.config.mysql.url[..] {
            problems.extend(fitness::unrelated(&Db::connect_to_all(&new.config.mysql).await).await?);
        }
        fitness::refuse(&db, &problems)?;
        Cache::connect(&new.locator).await?;
        if (&new.config.http.listen, &new.config.checkpoint.file)
            != (&old.config.http.listen, &old.config.checkpoint.file)
        {
            tracing::warn!("http.listen and checkpoint.file change only with a restart");
        }
        Ok(new)
    }
}
