//! Has Redis report other clients' writes, on the connection that deletes, so that our own aren't reported.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Mutex;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::try_join_all;
use redis::{PushInfo, PushKind, Value};
use tokio::sync::Notify;

use super::Redis;
use crate::pipeline::ends::{Reports, Tracking};

/// Redis tests each write against every prefix.
const MOST_PREFIXES: usize = 16;
const LONGEST_PREFIX: usize = 64;

#[derive(Default)]
pub struct Inbox {
    state: Mutex<InboxState>,
    changed: Notify,
}

#[derive(Default)]
struct InboxState {
    reports: Reports,
    has_listener: bool,
    is_disconnected: bool,
}

impl Inbox {
    fn state(&self) -> std::sync::MutexGuard<'_, InboxState> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub(super) fn deliver(&self, push: PushInfo) -> Result<(), Infallible> {
        let mut state = self.state();
        match (push.kind, push.data.into_iter().next()) {
            (PushKind::Invalidate, Some(Value::Array(keys))) => {
                for key in keys {
                    if let Value::BulkString(key) = key {
                        state.reports.written.push(key);
                    }
                }
            }
            (PushKind::Invalidate, _) => state.reports.was_flushed = true,
            (PushKind::Disconnection, _) => state.is_disconnected = true,
            _ => {}
        }
        self.changed.notify_one();
        Ok(())
    }

    /// Adds keys as if Redis had reported them.
    pub(super) fn report<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        let mut state = self.state();
        if state.has_listener {
            state.reports.written.extend(keys.map(Vec::from));
            self.changed.notify_one();
        }
    }

    /// Forgets the disconnection of a login that failed, so that it isn't taken for that of the connection in use.
    pub(super) fn reopen(&self) {
        self.state().is_disconnected = false;
    }
}

impl Tracking for Redis {
    async fn track(&self, prefixes: &[&[u8]]) -> Result<bool> {
        let mut command = redis::cmd("CLIENT").arg(&["TRACKING", "ON", "BCAST", "NOLOOP"]).take();
        for prefix in covering(prefixes) {
            command.arg("PREFIX").arg(prefix);
        }
        for node in &self.primaries {
            if !node.resp3 || node.try_call::<()>(&command).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn evictions(&self) -> Result<Option<u64>> {
        let stats = try_join_all(self.primaries.iter().map(|node| node.info("stats"))).await?;
        Ok(stats.iter().map(|stats| stats.as_ref()?.get::<u64>("evicted_keys")).sum())
    }

    fn report_as_written<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        self.inbox.report(keys);
    }

    async fn reports(&self) -> Result<Reports> {
        loop {
            {
                let mut state = self.inbox.state();
                state.has_listener = true;
                ensure!(!state.is_disconnected, self.primaries[0].failure(anyhow!("it closed the connection")));
                if state.reports.was_flushed || !state.reports.written.is_empty() {
                    return Ok(std::mem::take(&mut state.reports));
                }
            }
            self.inbox.changed.notified().await;
        }
    }
}

/// A few prefixes that cover all of these. They don't overlap, since Redis refuses prefixes that do.
fn covering<'a>(prefixes: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let cut_to = |length: usize| {
        let sorted: BTreeSet<_> = prefixes.iter().map(|prefix| &prefix[..length.min(prefix.len())]).collect();
        let mut cut = Vec::from_iter(sorted);
        cut.dedup_by(|later, earlier| later.starts_with(earlier));
        cut
    };
    (2..=LONGEST_PREFIX).rev().map(cut_to).find(|cut| cut.len() <= MOST_PREFIXES).unwrap_or_else(|| cut_to(1))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]
        #[test]
        fn each_prefix_is_covered_once(prefixes in vec("[abc]{1,6}", 1..60)) {
            let prefixes: Vec<_> = prefixes.iter().map(|prefix| prefix.as_bytes()).collect();
            let cover = covering(&prefixes);
            prop_assert!(cover.len() <= MOST_PREFIXES);
            prop_assert!(prefixes.iter().all(|prefix| cover.iter().filter(|short| prefix.starts_with(short)).count() == 1));
        }
    }
}
