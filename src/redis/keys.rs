//! Deletes, reads and announces keys and fields.

use std::ops::Range;

use anyhow::Result;
use redis::{Cmd, Value};

use super::{Cache, refusal};
use crate::rules::{Item, Plan};
use crate::value::Cached;

/// More in one command would hold up Redis's other clients.
const KEYS_PER_UNLINK: usize = 1024;
/// So few are read without asking for their sizes.
const FEW_KEYS: usize = 8;
const BYTES_PER_READ: usize = 1 << 20;

pub(super) fn command(name: &str, key: &[u8]) -> Cmd {
    let mut command = Cmd::with_capacity(6, 32 + key.len());
    command.arg(name).arg(key);
    command
}

impl Cache {
    /// Fails at once for an account that would fail at the first change.
    pub async fn check_may_delete(&self) -> Result<()> {
        const KEY: &[u8] = b"unstale:probe";
        self.run_all(vec![(self.owner(KEY), command("UNLINK", KEY))]).await
    }

    /// Removes the keys or fields, and then announces them.
    pub async fn delete<'a>(&self, plan: &Plan, items: impl Iterator<Item = Item<'a>> + Clone) -> Result<()> {
        let (mut commands, is_cluster) = (Vec::new(), self.is_cluster());
        let (mut shared, mut count) = (Cmd::new(), 0);
        for item in items.clone() {
            match key_and_field(plan, &item) {
                (key, Some(field)) => commands.push((self.owner(key), command("HDEL", key).arg(field).take())),
                (key, None) if is_cluster => commands.push((self.owner(key), command("UNLINK", key))),
                (key, None) => {
                    if count % KEYS_PER_UNLINK == 0 {
                        let room = (items.size_hint().0.saturating_sub(count)).clamp(1, KEYS_PER_UNLINK);
                        let full =
                            std::mem::replace(&mut shared, Cmd::with_capacity(room + 1, room * (key.len() + 4) + 8));
                        commands.extend((count > 0).then_some((0, full)));
                        shared.arg("UNLINK");
                    }
                    shared.arg(key);
                    count += 1;
                }
            }
        }
        commands.extend((count > 0).then_some((0, shared)));
        if is_cluster {
            // A delete may be redirected to another node, and must be done there before it is announced.
            self.run_all(commands).await?;
            self.announce(plan, items.clone()).await?;
        } else {
            commands.extend(self.announcements(plan, items.clone()));
            self.run_all(commands).await?;
        }
        // Redis doesn't report our own deletes, and a mirror must learn of each key that it loses.
        if plan.mirrors().next().is_some() {
            let shared = items.filter(|item| !plan.target(item.origin.target).neighbours.is_empty());
            self.inbox.report(shared.map(|item| key_and_field(plan, &item).0));
        }
        Ok(())
    }

    pub async fn announce<'a>(&self, plan: &Plan, items: impl Iterator<Item = Item<'a>>) -> Result<()> {
        self.run_all(self.announcements(plan, items).collect()).await
    }

    fn announcements<'a>(
        &self,
        plan: &Plan,
        items: impl Iterator<Item = Item<'a>>,
    ) -> impl Iterator<Item = (usize, Cmd)> {
        items.filter_map(|item| {
            let channel = plan.target(item.origin.target).rule.publish.as_ref()?;
            let key = key_and_field(plan, &item).0;
            Some((self.owner(key), command("PUBLISH", channel.as_bytes()).arg(key).take()))
        })
    }

    async fn run_all(&self, commands: Vec<(usize, Cmd)>) -> Result<()> {
        // A key that is no hash has no field to remove.
        let mut replies = self.run(commands).await?.into_iter().filter(|reply| refusal(reply) != Some("WRONGTYPE"));
        replies.try_for_each(|reply| self.accepted(reply).map(drop))
    }

    /// One cheap question that usually spares reading each of them.
    pub async fn may_hold_any(&self, plan: &Plan, items: &[Item<'_>]) -> Result<bool> {
        if self.is_cluster() {
            return Ok(true);
        }
        let mut exists = redis::cmd("EXISTS");
        for item in items {
            exists.arg(key_and_field(plan, item).0);
        }
        Ok(self.primaries[0].try_call::<usize>(&exists).await? != Some(0))
    }

    /// For each item, whether it is cached.
    pub async fn holds(&self, plan: &Plan, items: &[Item<'_>]) -> Result<Vec<bool>> {
        let exists = |item| match key_and_field(plan, item) {
            (key, Some(field)) => (self.owner(key), command("HEXISTS", key).arg(field).take()),
            (key, None) => (self.owner(key), command("EXISTS", key)),
        };
        Ok(self.run(items.iter().map(exists)).await?.into_iter().map(|reply| reply != Value::Int(0)).collect())
    }

    /// How many values to read at once, going by the size of recent ones.
    fn reads_at_once(&self) -> usize {
        (BYTES_PER_READ / self.largest_value.get().max(1)).clamp(1, 1024)
    }

    /// Cuts off each chunk only when it is asked for, so that it fits the values seen by then.
    pub fn in_reads<'a, T>(&self, mut items: &'a [T]) -> impl Iterator<Item = &'a [T]> {
        std::iter::from_fn(move || {
            items.split_off(..items.len().min(self.reads_at_once())).filter(|chunk| !chunk.is_empty())
        })
    }

    /// Cuts items that may hold anything into runs that can be read at once, by asking for their sizes.
    pub async fn runs_by_size(&self, plan: &Plan, items: &[Item<'_>]) -> Result<Vec<Range<usize>>> {
        let length = |item| match key_and_field(plan, item) {
            (key, Some(field)) => (self.owner(key), command("HSTRLEN", key).arg(field).take()),
            (key, None) => (self.owner(key), command("STRLEN", key)),
        };
        let (mut starts, mut bytes) = (vec![0], 0);
        let asked = items.iter().filter(|_| items.len() > FEW_KEYS).map(length);
        for (nth, reply) in self.run(asked).await?.into_iter().enumerate() {
            if bytes > BYTES_PER_READ {
                bytes = 0;
                starts.push(nth);
            }
            bytes += if let Value::Int(length) = reply { length as usize } else { self.largest_value.get() };
        }
        Ok(starts.iter().zip(starts.iter().skip(1).chain([&items.len()])).map(|(&start, &end)| start..end).collect())
    }

    /// Those of the items that hold a value.
    pub async fn read_present<'a>(&self, plan: &Plan, items: &[Item<'a>]) -> Result<Vec<(Item<'a>, Cached)>> {
        let values = items.iter().copied().zip(self.read(plan, items).await?);
        Ok(values.filter(|(_, value)| *value != Cached::Absent).collect())
    }

    pub async fn read(&self, plan: &Plan, items: &[Item<'_>]) -> Result<Vec<Cached>> {
        self.read_slots(&items.iter().map(|item| key_and_field(plan, item)).collect::<Vec<_>>()).await
    }

    /// Reads keys, or single fields of them.
    pub async fn read_slots(&self, slots: &[(&[u8], Option<&[u8]>)]) -> Result<Vec<Cached>> {
        let get = |slot: &(&[u8], Option<&[u8]>)| match *slot {
            (key, Some(field)) => (self.owner(key), command("HGET", key).arg(field).take()),
            (key, None) => (self.owner(key), command("GET", key)),
        };
        let mut values = Vec::with_capacity(slots.len());
        for reply in self.run(slots.iter().map(get)).await? {
            values.push(self.cached(reply)?);
        }
        let others = (0..slots.len()).filter(|&index| values[index] == Cached::Other && slots[index].1.is_none());
        let (indexes, commands): (Vec<_>, Vec<_>) =
            others.map(|index| (index, (self.owner(slots[index].0), command("HGETALL", slots[index].0)))).unzip();
        for (index, reply) in indexes.into_iter().zip(self.run(commands).await?) {
            values[index] = self.cached(reply)?;
        }
        let (largest, recent) = (values.iter().map(Cached::size).max().unwrap_or(0), self.largest_value.get());
        self.largest_value.set(largest.max(recent - recent * values.len().min(32) / 64));
        Ok(values)
    }

    fn cached(&self, reply: Value) -> Result<Cached> {
        let bytes = |value| if let Value::BulkString(bytes) = value { bytes } else { Vec::new() };
        let parts: Vec<_> = match reply {
            Value::BulkString(text) => return Ok(Cached::Text(text)),
            _ if refusal(&reply) == Some("WRONGTYPE") => return Ok(Cached::Other),
            Value::Map(pairs) => pairs.into_iter().flat_map(|(name, value)| [bytes(name), bytes(value)]).collect(),
            Value::Array(parts) => parts.into_iter().map(bytes).collect(),
            other => self.accepted(other).map(|_| Vec::new())?,
        };
        Ok(if parts.is_empty() { Cached::Absent } else { Cached::Hash(parts) })
    }
}

pub(super) fn key_and_field<'a>(plan: &Plan, item: &Item<'a>) -> (&'a [u8], Option<&'a [u8]>) {
    plan.target(item.origin.target).split(item.name)
}
