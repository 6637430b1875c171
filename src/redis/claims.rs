//! Which source last wrote each key of a mirror that several sources share.

use anyhow::Result;
use redis::FromRedisValue;

use super::Cache;
use super::keys::command;
use crate::rules::Item;

const CLAIMS: &str = "unstale:claims";

impl Cache {
    /// A claim that a full Redis refuses only leaves its key without an owner, and such a key is never swept.
    pub async fn claim(&self, items: &[Item<'_>], owner: &str) -> Result<()> {
        if !items.is_empty() {
            let pairs: Vec<_> = items.iter().map(|item| (item.name, owner)).collect();
            self.run_on(CLAIMS, [command("HSET", CLAIMS.as_bytes()).arg(pairs).take()]).await?;
        }
        Ok(())
    }

    pub async fn drop_claims(&self, items: &[Item<'_>]) -> Result<()> {
        if !items.is_empty() {
            let names: Vec<_> = items.iter().map(|item| item.name).collect();
            self.run_on(CLAIMS, [command("HDEL", CLAIMS.as_bytes()).arg(names).take()]).await?;
        }
        Ok(())
    }

    pub async fn claimants(&self, items: &[Item<'_>]) -> Result<Vec<Option<String>>> {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let names: Vec<_> = items.iter().map(|item| item.name).collect();
        let [reply] = self.run_on(CLAIMS, [command("HMGET", CLAIMS.as_bytes()).arg(names).take()]).await?;
        Ok(FromRedisValue::from_redis_value(self.accepted(reply)?)?)
    }
}
