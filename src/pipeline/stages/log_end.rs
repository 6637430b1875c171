//! Compares what has been read with the end of the log: for `/sync`, and to notice a stream that has gone astray.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Shared;
use crate::model::Point;
use crate::model::error::is_mysql;
use crate::pipeline::ends::{Cache, Source};

const LOG_CHECK: Duration = Duration::from_secs(1);
/// The stream is given up after it was idle and behind at this many checks in a row.
const MOST_STRIKES: usize = 3;

/// A server whose log is reset goes on sending heartbeats from the old one, so only its end shows that.
async fn end_of_log(shared: &Shared<impl Source, impl Cache>) -> Result<Point> {
    let (read, _) = shared.watermarks.reading();
    let end = shared.source().end_of_log().await?;
    ensure!(
        end >= read,
        "the binlog ends at offset {} of file {}, before the place that was read",
        end.offset,
        end.file
    );
    Ok(end)
}

/// Waits until every transaction that was committed before this call has been read.
pub async fn catch_up(shared: &Shared<impl Source, impl Cache>) -> Result<()> {
    shared.watermarks.reaching(end_of_log(shared).await?).await;
    Ok(())
}

/// Fails when the stream stays idle although the log has another end.
pub async fn watch(shared: &Shared<impl Source, impl Cache>) -> Result<Infallible> {
    let (mut last_place, mut last_time) = shared.watermarks.reading();
    let mut strikes = 0;
    loop {
        tokio::time::sleep(LOG_CHECK).await;
        let (place, time) = shared.watermarks.reading();
        let has_only_heartbeats = place == last_place && time != last_time;
        let is_behind = match end_of_log(shared).await {
            Err(error) if is_mysql(&error) => false,
            end => end? > place,
        };
        strikes = if has_only_heartbeats && is_behind { strikes + 1 } else { 0 };
        ensure!(strikes < MOST_STRIKES, "the server sends nothing, although its binlog has grown");
        last_place = place;
        last_time = time;
    }
}
