//! Several Redis servers that act as one: a cluster, or a primary and a replica under Sentinel.

use redis::cluster::{ClusterClient, ClusterConnection};
use redis::{Commands, FromRedisValue, RedisResult};

use super::{Cache, CacheFlavor, Redis, wait_for};

const SLOTS: usize = 16_384;

pub struct Cluster {
    /// The primaries, which share the slots evenly and in order; then their replicas, if any, in the same order.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start(flavor: CacheFlavor, primaries: usize, with_replicas: bool) -> Self {
        let config = "save \"\"\ncluster-enabled yes\ncluster-node-timeout 2000\nrepl-diskless-sync-delay 0\n\
                      repl-ping-replica-period 1\n";
        let count = if with_replicas { primaries * 2 } else { primaries };
        let nodes: Vec<_> = (0..count).map(|_| Redis::start_configured(flavor, config, &[])).collect();
        for (n, node) in nodes.iter().enumerate() {
            node.call::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(n + 1).to_string()]);
        }
        for (n, node) in nodes[..primaries].iter().enumerate() {
            let slots: Vec<_> = (n * SLOTS / primaries..(n + 1) * SLOTS / primaries).collect();
            redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut node.connect()).expect("assign slots");
        }
        for (n, node) in nodes.iter().enumerate() {
            for other in &nodes[..n] {
                node.call::<()>(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
            }
        }
        for (primary, replica) in nodes.iter().zip(&nodes[primaries..]) {
            let id: String = primary.call(&["CLUSTER", "MYID"]);
            wait_for("a replica to meet its primary", || {
                replica.try_call::<()>(&["CLUSTER", "REPLICATE", &id]).is_ok()
            });
            replica.wait_until_linked();
        }
        for node in &nodes {
            wait_for("the cluster to form", || {
                node.call::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
                    && node.call::<String>(&["CLUSTER", "NODES"]).matches("slave").count() == count - primaries
            });
        }
        Self { nodes }
    }

    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// Runs a command on the node that serves its key. Every node must be running or dead, not paused.
    pub fn try_call<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let elsewhere = |error: &redis::RedisError| error.is_io_error() || error.code() == Some("MOVED");
        let (last, others) = self.nodes.split_last().expect("a node");
        let mut replies = others.iter().map(|node| node.try_call(words));
        replies.find(|reply| !reply.as_ref().is_err_and(elsewhere)).unwrap_or_else(|| last.try_call(words))
    }

    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_call(words).expect("the cluster answers")
    }
}

impl Cache for Cluster {
    fn get(&self, key: &str) -> Option<String> {
        connect_to_cluster(&self.nodes).get(key).expect("GET")
    }

    fn set(&self, key: &str, value: &str) {
        self.set_all(&[(key, value)]);
    }

    fn set_all(&self, entries: &[(&str, &str)]) {
        let mut connection = connect_to_cluster(&self.nodes);
        for (key, value) in entries {
            connection.set::<_, _, ()>(key, value).expect("SET");
        }
    }

    fn has_each(&self, keys: &[impl AsRef<str>]) -> Vec<bool> {
        let mut connection = connect_to_cluster(&self.nodes);
        keys.iter().map(|key| connection.exists(key.as_ref()).expect("EXISTS")).collect()
    }
}

/// A client that follows the cluster's redirects, as an application's does. Some of the nodes may be dead.
pub fn connect_to_cluster(nodes: &[Redis]) -> ClusterConnection {
    let client = ClusterClient::new(nodes.iter().map(Redis::url)).expect("valid URLs");
    client.get_connection().expect("connect to the cluster")
}

pub struct Sentinels {
    /// The first starts as the primary, and the second as its replica.
    pub servers: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    /// The name that the sentinels know the primary by.
    pub const MASTER: &str = "cache";

    pub fn start(flavor: CacheFlavor, sentinels: usize) -> Self {
        let servers = vec![Redis::start_with(flavor, &[]), Redis::start_with(flavor, &[])];
        servers[1].follow(&servers[0]);
        let (name, port, quorum) = (Self::MASTER, servers[0].port(), sentinels / 2 + 1);
        let config = format!(
            "sentinel monitor {name} 127.0.0.1 {port} {quorum}\n\
             sentinel down-after-milliseconds {name} 1500\n\
             sentinel failover-timeout {name} 5000\n"
        );
        let sentinels: Vec<_> =
            (0..sentinels).map(|_| Redis::start_configured(flavor, &config, &["--sentinel"])).collect();
        for sentinel in &sentinels {
            wait_for("a sentinel to find the replica and its peers", || {
                let known = |what| sentinel.call::<Vec<redis::Value>>(&["SENTINEL", what, name]).len();
                known("REPLICAS") == 1 && known("SENTINELS") == sentinels.len() - 1
            });
        }
        Self { servers, sentinels }
    }

    /// The value of the config's `redis` section.
    pub fn section(&self) -> String {
        let urls: Vec<_> = self.sentinels.iter().map(Redis::url).collect();
        format!("{{sentinel: {{master: {}, urls: {urls:?}}}}}", Self::MASTER)
    }

    /// The server that the first sentinel takes for the primary.
    pub fn primary(&self) -> &Redis {
        let (_, port): (String, u16) = self.sentinels[0].call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::MASTER]);
        self.servers.iter().find(|server| server.port() == port).expect("one of the servers")
    }

    /// Promotes the replica while the old primary keeps running.
    pub fn fail_over(&self) {
        let old = self.primary().port();
        let ask = || self.sentinels[0].try_call::<()>(&["SENTINEL", "FAILOVER", Self::MASTER]);
        wait_for("a failover to start", || ask().is_ok());
        wait_for("a new primary", || self.primary().port() != old);
    }
}
