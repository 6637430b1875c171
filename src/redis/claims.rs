//! Which source last wrote each key of a mirror that several sources share.

use anyhow::Result;
use redis::FromRedisValue;

use super::keys::command;
use super::{Redis, marker};
use crate::consistency::checkpoint::Markers;
use crate::pipeline::ends::Claims;

const CLAIMS: &str = "unstale:claims";

impl Claims for Redis {
    async fn markers(&self) -> Result<Vec<Markers>> {
        marker::read_all(self).await
    }

    /// A claim that a full Redis refuses only leaves its key without an owner, and such a key is never swept.
    async fn claim(&self, names: &[&[u8]], owner: &str) -> Result<()> {
        if !names.is_empty() {
            let pairs: Vec<_> = names.iter().map(|name| (name, owner)).collect();
            self.run_on(CLAIMS, [command("HSET", CLAIMS.as_bytes()).arg(pairs).take()]).await?;
        }
        Ok(())
    }

    async fn drop_claims(&self, names: &[&[u8]]) -> Result<()> {
        if !names.is_empty() {
            self.run_on(CLAIMS, [command("HDEL", CLAIMS.as_bytes()).arg(names).take()]).await?;
        }
        Ok(())
    }

    async fn claimants(&self, names: &[&[u8]]) -> Result<Vec<Option<String>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let [reply] = self.run_on(CLAIMS, [command("HMGET", CLAIMS.as_bytes()).arg(names).take()]).await?;
        Ok(FromRedisValue::from_redis_value(self.accepted(reply)?)?)
    }
}
