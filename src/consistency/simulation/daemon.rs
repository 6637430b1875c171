//! One life of the daemon, for a rule that deletes. Each method follows its namesake in `pipeline`, call by call, and
//! must be changed with it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::{FutureExt, join_all};
use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, mpsc};

use super::clock::{MS, Micros};
use super::lane::WorkQueue;
use super::rule::{Rule, key_of};
use super::setup::{Safeguard, WINDOW};
use super::signals::{point, position, reach, visible};
use super::world::{KEYS, SOURCE, World};
use crate::consistency::Millis;
use crate::consistency::fence::{Due, Fence};
use crate::consistency::guard::{Finding, Guard, Suspect};
use crate::consistency::ticket::{Hold, Holds, Ticket};
use crate::model::{Position, ReadCommits};
use crate::rules::{Item, Origin, Reason, Sweeps, Work};
use crate::value::Cached;
use crate::value::judge::Verdict;

/// With the pause after it.
pub const LONGEST_SCAN: Micros = 400 * MS;
/// Stands for the other keys of a large batch.
static BULK: [u8; 3 << 19] = [0; 3 << 19];

pub struct Daemon<'a> {
    world: &'a World,
    rule: &'a Rule,
    from: usize,
    unfinished: Rc<Holds<Position>>,
    /// Each holds the place before its batch, where the real one holds a time.
    unapplied: Rc<Holds<f64>>,
    restart: RefCell<Hold<Position>>,
    guard: RefCell<Guard>,
    guard_changed: Notify,
    fence: RefCell<Fence>,
    fence_changed: Notify,
    second_deletes: WorkQueue,
    scans: WorkQueue,
    rereads: WorkQueue,
    /// When the last command reaches Redis. All go down one connection, in order.
    last_command: Cell<Micros>,
    /// When each key's window last opened.
    pub opened: [Cell<Micros>; KEYS.len()],
}

fn keys_of(work: &Work) -> Vec<usize> {
    work.deletes.iter().map(|item| key_of(item.name)).collect()
}

impl<'a> Daemon<'a> {
    pub fn new(world: &'a World, rule: &'a Rule, from: usize) -> Self {
        let (unfinished, mut fence) = (Holds::new(), Fence::new(world.setup.replicas));
        fence.observe(SOURCE, visible(world, SOURCE, &ReadCommits::default()));
        world.reports.borrow_mut().clear();
        let (guard_changed, fence_changed, second_deletes, scans, rereads, last_command, opened) = Default::default();
        Self {
            restart: unfinished.hold(position(from)).into(),
            unapplied: Holds::new(),
            guard: Guard::new(rule.catalog.plan.clone(), world.setup.capacity).into(),
            fence: fence.into(),
            world,
            rule,
            from,
            unfinished,
            guard_changed,
            fence_changed,
            second_deletes,
            scans,
            rereads,
            last_command,
            opened,
        }
    }

    pub fn checkpoint(&self) -> usize {
        self.unfinished.oldest().expect("the daemon holds one itself").offset as usize
    }

    /// The place up to which `/sync` would answer 200.
    pub fn applied(&self) -> usize {
        self.unapplied.oldest().map_or_else(|| self.restart.borrow().value().offset as usize, |oldest| oldest as usize)
    }

    /// Never ends.
    pub async fn run(&self) {
        let tasks = [
            self.read().boxed_local(),
            self.listen().boxed_local(),
            self.release().boxed_local(),
            self.run_second_deletes().boxed_local(),
            self.run_guard().boxed_local(),
            self.run_scans().boxed_local(),
            self.run_rereads().boxed_local(),
        ];
        let polls = (0..self.world.visible.len()).map(|server| self.poll(server).boxed_local());
        tasks.into_iter().chain(polls).collect::<stream::FuturesUnordered<_>>().next().await;
    }

    fn now(&self) -> Millis {
        self.world.clock.now() / MS
    }

    fn lacks(&self, safeguard: Safeguard) -> bool {
        self.world.setup.without == Some(safeguard)
    }

    async fn redis<T>(&self, command: impl FnOnce() -> T) -> T {
        let clock = &self.world.clock;
        self.last_command.set(self.last_command.get().max(clock.now() + self.world.delay()));
        clock.until(self.last_command.get()).await;
        let answer = command();
        clock.sleep(self.world.delay()).await;
        answer
    }

    async fn delete(&self, keys: &[usize], why: &str) {
        if !keys.is_empty() {
            self.redis(|| keys.iter().for_each(|&key| self.world.unlink(key, why))).await;
        }
    }

    async fn values(&self, keys: &[usize]) -> Vec<Cached> {
        let value = |&key: &usize| {
            self.world.get(key).map_or(Cached::Absent, |value| Cached::Text(self.world.bytes(key, value)))
        };
        self.redis(|| keys.iter().map(value).collect()).await
    }

    async fn judge(&self, keys: &[usize], cached: &[Cached]) -> Vec<Verdict> {
        let judge = |(&key, cached)| self.rule.judge(key, cached, self.world.select(SOURCE, key));
        self.world.call(|| keys.iter().zip(cached).map(judge).collect()).await
    }

    fn work(&self, from: usize, to: usize) -> Work {
        let packed_values = if self.world.setup.bulky { &BULK[..] } else { &[] };
        let item = |key: usize| Item { origin: Origin::of(0), name: KEYS[key].as_bytes(), packed_values };
        let mut work = Work::default();
        for change in &self.world.log.borrow()[from..to] {
            match change.logs_rows {
                true => work.deletes.push(item(change.key)),
                false => work.sweeps.add_all([0], Reason::Statement),
            }
        }
        work
    }

    fn watch(&self, work: &Work, ticket: &Ticket, again: bool) {
        self.guard.borrow_mut().watch(&work.deletes, self.now(), ticket, again);
        keys_of(work)
            .into_iter()
            .filter(|_| ticket.guarded)
            .for_each(|key| self.opened[key].set(self.world.clock.now()));
    }

    fn dispatch(&self, sweeps: &Sweeps, ticket: &Ticket) {
        if !sweeps.0.is_empty() {
            self.scans.push(Vec::new(), ticket);
        }
    }

    async fn read(&self) {
        let (world, (sender, mut receiver)) = (self.world, mpsc::unbounded_channel());
        let reading = async {
            let mut from = self.from;
            loop {
                world.log_passing(from).await;
                world.clock.sleep(world.delay()).await;
                let to = from + 1 + world.below((world.head() - from) as u64) as usize;
                let ticket = Ticket {
                    from: self.restart.replace(self.unfinished.hold(position(to))),
                    to: point(to),
                    unapplied: Some(self.unapplied.hold(from as f64)),
                    guarded: true,
                };
                _ = sender.send((self.work(from, to), reach(world.setup.signal, self.from, to), ticket));
                from = to;
            }
        };
        let clear = async |(work, reach, ticket): (Work, ReadCommits, Ticket)| {
            let was_visible = self.lacks(Safeguard::Fence) || self.fence.borrow().is_visible(&reach);
            self.watch(&work, &ticket, false);
            self.delete(&keys_of(&work), "the first delete").await;
            (work, reach, ticket, was_visible)
        };
        let jobs = stream::poll_fn(|context| receiver.poll_recv(context));
        let clearing = jobs.map(clear).buffered(24).for_each(async |(work, reach, ticket, was_visible)| {
            if was_visible {
                self.dispatch(&work.sweeps, &ticket);
            } else {
                self.fence.borrow_mut().add(work, reach, ticket, self.now());
                self.fence_changed.notify_waiters();
            }
        });
        join_all([reading.boxed_local(), clearing.boxed_local()]).await;
    }

    /// Its pauses are random, which covers a hurried fence as well as a patient one.
    async fn poll(&self, server: usize) {
        loop {
            let Some(asked) = self.fence.borrow().awaited(server).cloned() else {
                self.fence_changed.notified().await;
                continue;
            };
            let seen = self.world.call(|| visible(self.world, server, &asked)).await;
            self.fence.borrow_mut().observe(server, seen);
            self.fence_changed.notify_waiters();
            self.world.clock.sleep(self.world.below(25 * MS + self.world.setup.longest_commit / 20)).await;
        }
    }

    async fn release(&self) {
        loop {
            let Due { work, reread } = self.fence.borrow_mut().take_due(self.now());
            if let Some(ticket) = reread {
                self.rereads.push(Vec::new(), &ticket);
            }
            let Some((work, ticket)) = work else {
                let wake = self.fence.borrow().next_wake();
                match wake {
                    Some(wake) => _ = self.world.clock.before(wake * MS, self.fence_changed.notified()).await,
                    None => self.fence_changed.notified().await,
                }
                continue;
            };
            self.watch(&work, &ticket, true);
            if self.lacks(Safeguard::Guard) {
                self.second_deletes.push(keys_of(&work), &ticket);
            } else {
                self.clear_again(keys_of(&work)).await;
            }
            self.dispatch(&work.sweeps, &ticket);
        }
    }

    async fn run_second_deletes(&self) {
        loop {
            let (keys, _ticket) = self.second_deletes.take().await;
            self.world.clock.sleep(self.world.below(25 * MS)).await;
            self.delete(&keys, "the fence").await;
        }
    }

    async fn clear_again(&self, keys: Vec<usize>) {
        if keys.is_empty() {
            return self.delete(&keys, "the fence").await;
        }
        let cached = self.values(&keys).await;
        let verdicts = self.judge(&keys, &cached).await;
        let is_spared =
            |nth: usize| cached[nth] == Cached::Absent || matches!(verdicts[nth], Verdict::Fresh { whole: true });
        let doomed: Vec<_> = (0..keys.len()).filter(|&nth| !is_spared(nth)).map(|nth| keys[nth]).collect();
        self.delete(&doomed, "the fence").await;
    }

    async fn listen(&self) {
        loop {
            let Some((arrival, key)) = self.world.reports.borrow_mut().pop_front() else {
                self.world.reported.notified().await;
                continue;
            };
            self.world.clock.until(arrival).await;
            self.guard.borrow_mut().written(KEYS[key].as_bytes(), &self.rule.catalog, self.now());
            self.guard_changed.notify_waiters();
        }
    }

    async fn run_guard(&self) {
        let mut may_judge_at = 0;
        loop {
            let now = self.now();
            for lapse in self.guard.borrow_mut().close(now) {
                self.dispatch(&lapse.sweeps, &lapse.ticket);
                if lapse.reread {
                    self.rereads.push(Vec::new(), &lapse.ticket);
                }
            }
            let suspects = self.guard.borrow_mut().take_suspects(now, 256, usize::from(may_judge_at <= now) * 256);
            if suspects.is_empty() {
                let wake = self.guard.borrow().next_wake().unwrap_or(Millis::MAX).min(now + 250);
                let wake = if self.guard.borrow().has_written() { wake.min(may_judge_at) } else { wake };
                self.world.clock.before(wake * MS, self.guard_changed.notified()).await;
            } else {
                self.examine(suspects).await;
                // Other keys use up `guard.rate`.
                may_judge_at = now + if self.world.setup.hiccups { self.world.span(WINDOW) / MS } else { 0 };
            }
        }
    }

    async fn examine(&self, mut suspects: Vec<Suspect>) {
        // The guard's own order goes by fingerprints, which differ from one process to the next.
        suspects.sort_by(|a, b| a.name.cmp(&b.name));
        let keys: Vec<_> = suspects.iter().map(|suspect| key_of(&suspect.name)).collect();
        let cached = self.values(&keys).await;
        let is_new =
            |nth: usize| cached[nth] != Cached::Absent && suspects[nth].known != Some(cached[nth].fingerprint());
        let verdicts = if (0..keys.len()).any(is_new) { self.judge(&keys, &cached).await } else { Vec::new() };
        let mut evictions = Vec::new();
        for (nth, suspect) in suspects.iter().enumerate() {
            let finding = match &cached[nth] {
                value if !is_new(nth) || suspect.closing => Finding::of(value, suspect.known),
                new => {
                    Finding::Value { fingerprint: new.fingerprint(), verdict: verdicts[nth].clone(), concerned: true }
                }
            };
            evictions.extend(self.guard.borrow_mut().settle(suspect, &finding, self.now()).then_some(keys[nth]));
        }
        self.delete(&evictions, "the guard").await;
    }

    /// A scan is over before the guard's window would be renewed.
    async fn run_scans(&self) {
        let (world, mut sweeps) = (self.world, Sweeps::default());
        sweeps.add_all([0], Reason::Statement);
        loop {
            let (_, ticket) = self.scans.take().await;
            let watch = || {
                self.guard.borrow_mut().watch_sweeps(&sweeps, self.now(), &ticket);
                self.opened.iter().filter(|_| ticket.guarded).for_each(|opened| opened.set(world.clock.now()));
            };
            watch();
            for (key, name) in KEYS.iter().enumerate() {
                world.clock.sleep(world.span(LONGEST_SCAN / 4)).await;
                if self.redis(|| world.get(key)).await.is_some() {
                    self.delete(&[key], "a sweep").await;
                    self.guard.borrow_mut().doubt(name.as_bytes());
                }
            }
            watch();
            drop(ticket);
            world.clock.sleep(world.span(LONGEST_SCAN / 4)).await;
        }
    }

    async fn run_rereads(&self) {
        loop {
            let (_, ticket) = self.rereads.take().await;
            let work =
                self.world.call(|| self.work(ticket.from.value().offset as usize, ticket.to.offset as usize)).await;
            self.watch(&work, &ticket, false);
            self.delete(&keys_of(&work), "a second pass").await;
            self.dispatch(&work.sweeps, &ticket);
        }
    }
}
