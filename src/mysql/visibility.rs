//! Asks a server how much of the log its clients can see. No answer takes a row lock, or says too much.

use anyhow::{Context, Result};

use super::{Db, Server, SqlMode, log, text};
use crate::model::{Point, ReadCommits, VisibleCommits};

/// `arrived` was read from the log before this call. Without it, every signal is asked for.
pub async fn of_source(db: &Db, arrived: Option<&ReadCommits>) -> Result<VisibleCommits> {
    db.telemetry().metrics.fence_polls.inc();
    if db.server.is_mariadb {
        let status = db.query("SHOW SESSION STATUS LIKE 'Binlog_snapshot_%'").await?;
        let get = |name: &str| {
            status.iter().find(|row| text(&row[0]).eq_ignore_ascii_case(name)).map_or("", |row| text(&row[1]))
        };
        let point = Point::new(get("Binlog_snapshot_file"), get("Binlog_snapshot_position").parse()?);
        return Ok(VisibleCommits { gtids: None, point, anonymous: 0 });
    }
    let mut visible = VisibleCommits::default();
    if arrived.is_none_or(|arrived| !arrived.gtids.is_empty()) {
        visible.gtids = Some(log::gtids(db, "gtid_executed").await?);
    }
    if arrived.is_none_or(|arrived| arrived.anonymous > 0) {
        let ((file, offset), arrived) = (log::end_point(db).await?, arrived.map_or(0, |arrived| arrived.anonymous));
        match db.value("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'").await?.parse()? {
            0 => (visible.point, visible.anonymous) = (Point::new(&file, offset), arrived),
            // Commits happen in the order of the log, so only its last transactions can be among those under way.
            ongoing if db.server.setting("binlog_order_commits") == "ON" => {
                visible.anonymous = arrived.saturating_sub(ongoing)
            }
            _ => {}
        }
    }
    Ok(visible)
}

pub async fn of_replica(replica: &Db, source: &Server, arrived: Option<&ReadCommits>) -> Result<VisibleCommits> {
    if replica.server.id == source.id {
        return of_source(replica, arrived).await;
    }
    replica.telemetry().metrics.fence_polls.inc();
    if replica.server.is_mariadb && source.is_mariadb {
        return Ok(VisibleCommits {
            gtids: Some(log::gtids(replica, "gtid_slave_pos").await?),
            point: Point::default(),
            anonymous: u64::MAX,
        });
    }
    let mut visible = VisibleCommits::default();
    if !replica.server.is_mariadb {
        visible.gtids = Some(log::gtids(replica, "gtid_executed").await?);
    }
    if arrived.is_some_and(|arrived| arrived.anonymous > 0) {
        let channels = replica.records(SqlMode::Plain, replica.server.replica_status()).await?;
        let point = channels.iter().find_map(|channel| {
            let get = |name: &str| channel.get(name).or_else(|| channel.get(&name.replace("source", "master")));
            (get("source_server_id")? == source.setting("server_id")).then_some(())?;
            Some(Point::new(get("relay_source_log_file")?, get("exec_source_log_pos")?.parse().ok()?))
        });
        visible.point = point.context(
            "it doesn't replicate straight from the source; turn GTIDs on, or take it out of mysql.replicas",
        )?;
    }
    Ok(visible)
}
