//! Waits until the replicas of each primary have all that the primary has, for applications that read from them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::topology::Address;
use super::{Node, Redis, SCRATCH_KEY_MILLIS};

const WAIT_MILLIS: u64 = 100;

/// What is kept about one primary's replicas.
#[derive(Default)]
pub struct Replicas {
    /// The replicas that have been seen. One whose link breaks drops off its primary's list, but still serves reads.
    seen: RefCell<BTreeSet<Address>>,
    /// WAIT blocks its connection, so it can't share the one that deletes.
    waiting_connection: RefCell<Option<Rc<Node>>>,
}

/// How far the primary and each linked replica are in the replication stream.
struct Offsets {
    primary: u64,
    replicas: BTreeMap<Address, u64>,
}

impl Redis {
    /// Takes note of the replicas that are linked now.
    pub async fn note_replicas(&self) -> Result<()> {
        try_join_all((0..self.primaries.len()).map(|primary| self.offsets(primary))).await.map(drop)
    }

    pub async fn wait_for_replicas(&self) -> Result<()> {
        try_join_all((0..self.primaries.len()).map(|primary| self.wait_for_replicas_of(primary))).await.map(drop)
    }

    async fn wait_for_replicas_of(&self, primary: usize) -> Result<()> {
        let mut offsets = self.offsets(primary).await?;
        let goal = offsets.primary;
        let mut pause = Duration::ZERO;
        loop {
            if offsets.replicas.values().any(|&offset| offset < goal) {
                self.ask_for_acknowledgements(primary, offsets.replicas.len()).await;
            } else if !self.has_unlinked_replica(primary, &offsets).await {
                return Ok(());
            }
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            pause = Duration::from_millis(WAIT_MILLIS / 2);
            offsets = self.offsets(primary).await?;
        }
    }

    async fn offsets(&self, primary: usize) -> Result<Offsets> {
        let mut offsets = Offsets { primary: 0, replicas: BTreeMap::new() };
        let Some(info) = self.primaries[primary].info("replication").await? else { return Ok(offsets) };
        offsets.primary = info.get("master_repl_offset").unwrap_or(0);
        for nth in 0..info.get("connected_slaves").unwrap_or(0) {
            let line: String = info.get(&format!("slave{nth}")).unwrap_or_default();
            let fields: BTreeMap<_, _> = line.split(',').filter_map(|field| field.split_once('=')).collect();
            let get = |name| fields.get(name).copied().unwrap_or_default();
            // A tool that takes a backup has no port, and serves nobody.
            if let Ok(port @ 1..) = get("port").parse() {
                offsets.replicas.insert((get("ip").into(), port), get("offset").parse().unwrap_or(0));
            }
        }
        self.replicas[primary].seen.borrow_mut().extend(offsets.replicas.keys().cloned());
        Ok(offsets)
    }

    /// Replicas tell their offset once a second, and at once when a client that has written waits for them.
    /// If that is refused, the answer only comes later.
    async fn ask_for_acknowledgements(&self, primary: usize, replicas: usize) {
        let kept = &self.replicas[primary].waiting_connection;
        let node = match kept.take() {
            Some(node) => node,
            None => match Node::connect(&self.locator.login, &self.primaries[primary].address, None).await {
                Ok(node) => Rc::new(node),
                Err(_) => return,
            },
        };
        let mut pipeline = redis::pipe();
        pipeline.cmd("SET").arg(self.key_on(primary, "unstale:sync")).arg("").arg("PX").arg(SCRATCH_KEY_MILLIS);
        pipeline.cmd("WAIT").arg(replicas).arg(WAIT_MILLIS);
        if node.send(&pipeline).await.is_ok() {
            kept.replace(Some(node));
        }
    }

    /// Whether a replica that has dropped off the list still answers as one. Those that don't are forgotten.
    async fn has_unlinked_replica(&self, primary: usize, offsets: &Offsets) -> bool {
        let seen = self.replicas[primary].seen.borrow().clone();
        for address in seen.iter().filter(|address| !offsets.replicas.contains_key(address)) {
            let asking = async { Node::connect(&self.locator.login, address, None).await?.info("replication").await };
            let link = asking.await.ok().flatten().and_then(|info| info.get::<String>("master_link_status"));
            if link.as_deref() == Some("down") {
                return true;
            }
            self.replicas[primary].seen.borrow_mut().remove(address);
        }
        false
    }
}
