//! Ends a session when its servers are no longer the ones to use, although their connections still work.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use super::{Daemon, Setup, TICK};
use crate::model::error::{SourceChanged, needs_person};
use crate::mysql::{Db, fitness};
use crate::redis::Cache;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::report;

const SOURCE_CHECK: Duration = Duration::from_secs(5);
const CACHE_CHECK: Duration = Duration::from_secs(2);

impl Daemon {
    pub(super) async fn check_log_is_complete(&self, setup: &Setup, db: &Db) -> Result<()> {
        let mut problems = fitness::problems(db, &setup.plan.tables()).await?;
        if !self.has_started.get() {
            problems.extend(fitness::format_problem(db));
        }
        // What the server applies meanwhile will never be in its log.
        let is_ours =
            self.checkpoint.borrow().as_ref().is_some_and(|checkpoint| checkpoint.seen.server == db.server.id);
        if is_ours && !problems.is_empty() {
            self.log_is_lost.set(true);
        }
        fitness::refuse(db, &problems)
    }

    /// A new connection shows where the address leads now, while the stream may still be with an abandoned primary.
    pub(super) async fn watch_source(&self, setup: &Setup, db: &Db) -> Result<Infallible> {
        let (mut checked, mut last_up) = (Instant::now(), Instant::now());
        loop {
            sleep(TICK).await;
            if METRICS.is_up("mysql") {
                last_up = Instant::now();
                if checked.elapsed() < SOURCE_CHECK {
                    continue;
                }
            }
            let found = Db::connect_to_source(&setup.config.mysql, Some(&db.url)).await.ok();
            // One refused login is no reason to leave a primary for a replica that is behind it.
            let found = found.filter(|found| {
                found.url == db.url || found.server.is_writable() || last_up.elapsed() > 2 * SOURCE_CHECK
            });
            if !self.board.is_leading() {
                METRICS.set_up("mysql", found.is_some());
            }
            if let Some(found) = found {
                ensure!(found.server.is_same_as(&db.server), SourceChanged);
                // A primary can be made a replica while it runs.
                self.check_log_is_complete(setup, &found)
                    .await
                    .or_else(|error| if needs_person(&error) { Err(error) } else { Ok(()) })?;
            }
            checked = Instant::now();
        }
    }

    /// Fails if the source's address leads to another server now, or if another of the list has become the primary.
    pub(super) async fn check_source(&self, setup: &Setup, db: &Db) -> Result<()> {
        let found = match Db::connect_to_source(&setup.config.mysql, Some(&db.url)).await {
            Ok(found) if found.url == db.url || found.server.is_writable() => found,
            // A server that has no room for a connection is still the one that the others reach.
            _ => return Ok(()),
        };
        ensure!(found.server.is_same_as(&db.server), SourceChanged);
        Ok(())
    }

    /// Whether the application's commits go to this server, or it is a replica that the daemon was meant to follow.
    pub(super) async fn has_every_commit(&self, setup: &Setup, db: &Db) -> Result<bool> {
        if matches!(&*db.value("SELECT @@GLOBAL.read_only").await?, "0" | "OFF") {
            self.has_followed_primary.set(true);
            return Ok(true);
        }
        let urls = &setup.config.mysql.url;
        let is_standing_in = self.has_followed_primary.get()
            || (urls.len() > 1 && {
                let servers = Db::connect_to_all(&setup.config.mysql).await;
                servers.len() < urls.len() || servers.iter().any(|other| other.server.is_writable())
            });
        if is_standing_in {
            let source = &db.url.endpoint;
            report(
                "mysql",
                &format!(
                    "/sync waits, since {source} is read-only and may lack commits; list the primary in mysql.url"
                ),
            );
        }
        Ok(!is_standing_in)
    }
}

pub async fn watch_cache(setup: &Setup, cache: &Cache) -> Result<Infallible> {
    let following = async {
        if !cache.is_cluster() && !setup.locator.has_sentinels() {
            return std::future::pending().await;
        }
        loop {
            sleep(if cache.is_cluster() { TICK } else { TICK / 3 }).await;
            cache.follow_topology().await?;
        }
    };
    let checking = async {
        loop {
            cache.note_replicas().await?;
            sleep(CACHE_CHECK).await;
            cache.follow_address().await?;
        }
    };
    tokio::select! {
        ended = following => ended,
        ended = checking => ended,
    }
}
