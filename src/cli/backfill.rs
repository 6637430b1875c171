//! `unstale replay --table`. Its progress is kept in Redis, so it is lost exactly when the keys that it wrote are.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use md5::Digest;

use super::replay::Options;
use super::{say, with_cache};
use crate::model::error::NeedsPerson;
use crate::model::{Table, TableName, Value, glob};
use crate::mysql::{Db, SqlMode, text};
use crate::pipeline::Database;
use crate::pipeline::actions::Actions;
use crate::pipeline::actions::backfill::{Chunk, TableBackfill};
use crate::pipeline::pace::Pace;
use crate::redis::Redis;
use crate::rules::{Reason, Work};

const MOST_ROWS_PER_CHUNK: usize = 4096;
/// Saving it waits behind the writes that are under way.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);
const PROGRESS_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

/// The table that was under way, and the key of its last finished row.
type SavedCursor = (String, Vec<Value>);

fn jobs(options: &Options, database: &Database<Db>) -> Result<Vec<TableBackfill>> {
    let (written, catalog) = (options.table.as_deref().unwrap_or_default(), database.catalog());
    let pattern = TableName::parse(written)
        .ok_or_else(|| NeedsPerson(format!("`{written}` names no database; write it as DATABASE.TABLE")))?;
    let pattern = catalog.normal(pattern);
    let names: std::collections::BTreeSet<_> = catalog
        .names()
        .iter()
        .filter(|name| glob::fits_table(&pattern, name) && !catalog.rules_for(name).is_empty())
        .collect();
    let tables: Vec<Rc<Table>> =
        names.into_iter().filter_map(|name| catalog.entry(name)?.relation.table().cloned()).collect();
    ensure!(!tables.is_empty(), NeedsPerson(format!("no rule covers a table {written}; add one, or correct --table")));
    // Small chunks keep a low rate even.
    let most_rows = options.rate.map_or(usize::MAX, |rate| rate as usize / 20).clamp(1, MOST_ROWS_PER_CHUNK);
    tables
        .into_iter()
        .map(|table| {
            database.backfill_of(table.clone(), catalog.rules_for(&table.name), options.filter.as_deref(), most_rows)
        })
        .collect()
}

pub async fn run(options: &Options) -> Result<bool> {
    let database = options.config.database(&options.rules).await?;
    let jobs = jobs(options, &database)?;
    if !options.dry_run.dry_run {
        return fill(options, &with_cache(database).await?, &jobs).await;
    }
    for job in &jobs {
        let mut chunks = std::pin::pin!(database.chunks(job, None));
        while let Some(chunk) = chunks.try_next().await? {
            let mut work = Work::default();
            for rule in &job.rules {
                database.work_for(rule, &chunk.rows, &mut work);
            }
            options.dry_run.print(&database, &work).await?;
        }
    }
    Ok(true)
}

async fn progress_bar(database: &Database<Db>, jobs: &[TableBackfill]) -> Result<ProgressBar> {
    let bar = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("{wide_bar} {human_pos} of about {human_len} rows, {eta} left")?);
    for name in jobs.iter().map(|job| &job.walk.table.name).filter(|_| !bar.is_hidden()) {
        let sql = "SELECT TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?";
        let rows = database
            .source
            .execute(SqlMode::Plain, sql, &[(&name.database).into(), (&name.table).into()], Duration::from_secs(60))
            .await?;
        bar.inc_length(rows.first().and_then(|row| text(&row[0]).parse().ok()).unwrap_or(0));
    }
    Ok(bar)
}

async fn fill(options: &Options, actions: &Actions<Db, Redis>, jobs: &[TableBackfill]) -> Result<bool> {
    let mut interrupted = std::pin::pin!(crate::daemon::termination()?.fuse());
    let identity = format!(
        "{:?}",
        (&actions.database.source.server.id, &options.table, &options.filter, &actions.plan.fingerprint)
    );
    let key = format!("unstale:backfill:{}", hex::encode(md5::Md5::digest(identity)));
    let on_key = async |command: redis::Cmd| {
        actions.cache.store.run_on(&key, [command]).await.and_then(|[reply]| actions.cache.store.accepted(reply))
    };
    let saved: Option<Vec<u8>> = redis::from_redis_value(on_key(redis::cmd("GET").arg(&key).take()).await?)?;
    let mut resumed: Option<SavedCursor> =
        saved.filter(|_| !options.restart).and_then(|saved| serde_json::from_slice(&saved).ok());
    let first = jobs
        .iter()
        .position(|job| resumed.as_ref().is_some_and(|(table, _)| *table == job.walk.table.name.to_string()));

    let (mut left, mut pace, mut stopped, mut rows) = (Work::default(), options.rate.map(Pace::new), false, 0);
    if first.is_some() {
        tracing::info!("going on with an interrupted backfill; --restart begins anew");
        // The patterns of the rows that were done are cleared only at the end.
        let patterns = jobs
            .iter()
            .flat_map(|job| &job.rules)
            .flat_map(|rule| actions.plan.targets_of(rule))
            .filter(|target| target.is_pattern());
        left.sweeps.add_all(patterns.map(|target| target.id), Reason::Overflow);
    }
    let (bar, mut saved_at) = (progress_bar(&actions.database, &jobs[first.unwrap_or(0)..]).await?, Instant::now());
    for job in &jobs[first.unwrap_or(0)..] {
        let done = async |chunk: &Chunk| {
            rows += chunk.rows.len();
            bar.inc(chunk.rows.len() as u64);
            if let Some(pace) = &mut pace {
                pace.after(chunk.rows.len()).await;
            }
            stopped |= (&mut interrupted).now_or_never().is_some();
            if stopped || saved_at.elapsed() > PROGRESS_EVERY {
                let progress = serde_json::to_vec(&(job.walk.table.name.to_string(), &chunk.cursor))?;
                on_key(redis::cmd("SET").arg(&key).arg(progress).arg("EX").arg(PROGRESS_LIFETIME.as_secs()).take())
                    .await?;
                saved_at = Instant::now();
            }
            Ok(!stopped)
        };
        let after = resumed.take().filter(|_| first.is_some()).map(|(_, cursor)| cursor);
        let filled = actions.backfill(job, after, &mut left, &|_, _| (), done).await;
        filled.with_context(|| format!("the backfill of {} stopped after {rows} rows", job.walk.table.name))?;
        if stopped {
            bar.abandon();
            bail!("interrupted after {rows} rows; run the same command again to go on");
        }
    }
    bar.finish_and_clear();
    let unwritten = actions.sweep(&left.sweeps, &left.patterns, &|_, _| ()).await?;
    on_key(redis::cmd("UNLINK").arg(&key).take()).await?;
    let sweeps_a_mirror = left.sweeps.0.keys().any(|&id| actions.plan.target(id).rule.effect.keeps_every_row());
    ensure!(
        left.refreshes.is_empty() && unwritten.is_empty() && !sweeps_a_mirror,
        "some mirrored keys couldn't be written; see above why, and run it again"
    );
    say(format_args!("backfilled {rows} rows"))?;
    Ok(true)
}
