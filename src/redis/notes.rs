//! Small values that a command keeps in Redis for its own next run.

use std::time::Duration;

use anyhow::Result;

use super::Redis;
use super::keys::command;

impl Redis {
    pub async fn read_note(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let [reply] = self.run_on(key, [command("GET", key.as_bytes())]).await?;
        Ok(redis::from_redis_value(self.accepted(reply)?)?)
    }

    pub async fn write_note(&self, key: &str, note: &[u8], lifetime: Duration) -> Result<()> {
        let set = command("SET", key.as_bytes()).arg(note).arg("EX").arg(lifetime.as_secs()).take();
        let [reply] = self.run_on(key, [set]).await?;
        self.accepted(reply).map(drop)
    }

    pub async fn drop_note(&self, key: &str) -> Result<()> {
        let [reply] = self.run_on(key, [command("UNLINK", key.as_bytes())]).await?;
        self.accepted(reply).map(drop)
    }
}
