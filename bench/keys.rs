//! Fills the cache with outdated values, and finds out whether they are still there.

use redis::cluster::cluster_pipe;
use redis::{Commands, ConnectionLike};

use crate::support::{Redis, connect_to_cluster};

const OUTDATED: &str = "outdated";

pub fn product(id: u64) -> String {
    format!("product:{id}")
}

/// `nodes` is one server, or the primaries of a cluster.
pub fn fill(nodes: &[Redis], keys: impl Iterator<Item = String>) {
    let mut keys = keys.peekable();
    while keys.peek().is_some() {
        let pairs: Vec<_> = keys.by_ref().take(50_000).map(|key| (key, OUTDATED)).collect();
        if let [server] = nodes {
            server.connect().mset::<_, _, ()>(&pairs).expect("fill the cache");
        } else {
            let mut pipeline = cluster_pipe();
            for (key, value) in pairs {
                pipeline.set(key, value).ignore();
            }
            pipeline.exec(&mut connect_to_cluster(nodes)).expect("fill the cluster");
        }
    }
}

/// About 500 numbers spread over 1 to `count`, the last among them.
pub fn sample(count: u64) -> impl Iterator<Item = u64> {
    (1..=count).rev().step_by(count as usize / 500 + 1)
}

/// Some of the keys that were filled, to see when they have all been cleared or refreshed.
pub struct Witnesses {
    keys: Vec<String>,
    connection: Box<dyn ConnectionLike>,
}

impl Witnesses {
    pub fn new(nodes: &[Redis], keys: impl Iterator<Item = String>) -> Self {
        let connection: Box<dyn ConnectionLike> = match nodes {
            [server] => Box::new(server.connect()),
            _ => Box::new(connect_to_cluster(nodes)),
        };
        Self { keys: keys.collect(), connection }
    }

    pub fn all_done(&mut self) -> bool {
        while let Some(key) = self.keys.last() {
            let value: Option<String> = redis::cmd("GET").arg(key).query(&mut *self.connection).expect("GET");
            if value.as_deref() == Some(OUTDATED) {
                return false;
            }
            self.keys.pop();
        }
        true
    }
}
