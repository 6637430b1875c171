//! Compares what has been read with the end of the log: for `/sync`, and to notice a stream that has gone astray.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Pipeline;
use crate::model::Point;
use crate::model::error::is_mysql;
use crate::mysql::log;

const LOG_CHECK: Duration = Duration::from_secs(1);

impl Pipeline {
    /// A server whose log is reset goes on sending heartbeats from the old one, so only its end shows that.
    async fn end_of_log(&self) -> Result<Point> {
        let (read, (file, offset)) = (self.watermarks.reading().0, log::end_point(&self.actions.source.db).await?);
        ensure!(
            Point::new(&file, offset) >= read,
            "the binlog ends at {file}:{offset}, before the place that was read"
        );
        Ok(Point::new(&file, offset))
    }

    /// Fails when the stream stays idle although the log has another end.
    pub async fn watch_log(&self) -> Result<Infallible> {
        let (mut last, mut strikes) = (self.watermarks.reading(), 0);
        loop {
            tokio::time::sleep(LOG_CHECK).await;
            let now = self.watermarks.reading();
            let is_idle = now.0 == last.0 && now.1 != last.1;
            let is_behind = match self.end_of_log().await {
                Err(error) if is_mysql(&error) => false,
                end => end? > now.0,
            };
            (last, strikes) = (now, if is_idle && is_behind { strikes + 1 } else { 0 });
            ensure!(strikes < 3, "the server sends nothing, although its binlog has grown");
        }
    }

    /// Waits until every transaction that was committed before this call has been read.
    pub async fn catch_up(&self) -> Result<()> {
        self.watermarks.reaching(self.end_of_log().await?).await;
        Ok(())
    }

    /// Waits until all that has been read is applied.
    pub async fn drain(&self) {
        let _waiting = self.waiters.clone();
        self.fence_changed.notify_waiters();
        self.watermarks.unapplied.outlast().await;
    }

    pub(super) fn is_hurried(&self) -> bool {
        Rc::strong_count(&self.waiters) > 1
    }
}
