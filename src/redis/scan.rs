//! Walks the keys of every primary, and the fields of a hash.

use anyhow::Result;
use redis::FromRedisValue;

use super::Redis;
use super::keys::command;
use crate::model::glob;
use crate::pipeline::ends::{KEYS_PER_STEP, Scanning};

impl Redis {
    /// About this many keys, which a scan gives in no order.
    pub async fn sample(&self, count: usize) -> Result<Vec<Vec<u8>>> {
        let mut sample = std::collections::BTreeSet::new();
        let share = count / self.primaries.len();
        let mut limit = share;
        let collect = async |keys| {
            sample.extend(keys);
            let has_room = sample.len() < limit;
            if !has_room {
                // The scan goes on with the next primary, which gets a share of its own.
                limit += share;
            }
            Ok(has_room)
        };
        self.scan(b"", collect).await?;
        Ok(sample.into_iter().collect())
    }

    /// How often slots have moved, and those that each primary is handing over now.
    async fn migrations(&self) -> Result<(u64, Vec<Vec<String>>)> {
        let mut leaving = Vec::new();
        if self.is_cluster() {
            for node in &self.primaries {
                let nodes: String = node.try_call(redis::cmd("CLUSTER").arg("NODES")).await?.unwrap_or_default();
                leaving.push(nodes.split_whitespace().filter(|word| word.contains("->-")).map(str::to_owned).collect());
            }
            self.follow_topology().await?;
        }
        Ok((self.moves.get(), leaving))
    }

    /// The type of a key, and whether it expires.
    pub async fn natures(&self, keys: &[&[u8]]) -> Result<Vec<(String, bool)>> {
        const NO_EXPIRY: i64 = -1;
        let replies = self
            .run(keys.iter().flat_map(|key| ["TYPE", "PTTL"].map(|name| (self.owner(key), command(name, key)))))
            .await?;
        let nature = |pair: &[redis::Value]| {
            Ok((String::from_redis_value_ref(&pair[0])?, pair[1] != redis::Value::Int(NO_EXPIRY)))
        };
        replies.chunks(2).map(nature).collect()
    }
}

impl Scanning for Redis {
    async fn scan(&self, prefix: &[u8], mut visit: impl AsyncFnMut(Vec<Vec<u8>>) -> Result<bool>) -> Result<()> {
        let pattern = glob::starting_with(prefix);
        let mut before = self.migrations().await?;
        loop {
            // Primaries that are handing slots over are scanned first, so a key that moves is found before or after.
            let exporters = self.primaries.iter().zip(&before.1).filter(|(_, slots)| !slots.is_empty());
            let mut is_whole = true;
            for node in exporters.map(|(node, _)| node).chain(&self.primaries) {
                let mut cursor = "0".to_owned();
                loop {
                    let step = redis::cmd("SCAN")
                        .arg(&cursor)
                        .arg("MATCH")
                        .arg(&pattern)
                        .arg("COUNT")
                        .arg(KEYS_PER_STEP)
                        .take();
                    let keys;
                    (cursor, keys) = node.call(&step).await?;
                    let goes_on = visit(keys).await?;
                    is_whole &= goes_on;
                    if !goes_on || cursor == "0" {
                        break;
                    }
                }
            }
            let after = self.migrations().await?;
            if !is_whole || after == before {
                return Ok(());
            }
            tracing::info!("slots have moved during a scan, so it is done again");
            before = after;
        }
    }

    async fn fields(&self, key: &[u8], cursor: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        let step = command("HSCAN", key).arg(cursor).arg("COUNT").arg(KEYS_PER_STEP).take();
        let reply = self.run([(self.owner(key), step)]).await?.remove(0);
        if super::refusal(&reply) == Some("WRONGTYPE") {
            return Ok((0, Vec::new()));
        }
        let (cursor, pairs): (u64, Vec<Vec<u8>>) = FromRedisValue::from_redis_value(self.accepted(reply)?)?;
        Ok((cursor, pairs.into_iter().step_by(2).collect()))
    }
}
