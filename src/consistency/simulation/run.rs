//! One run from a seed, with the cache compared to the log after every step.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::join_all;

use super::application::Load;
use super::clock::{MS, Micros};
use super::daemon::{Daemon, LONGEST_SCAN};
use super::rule::Rule;
use super::setup::{Safeguard, Setup, WINDOW};
use super::world::{KEYS, Value, World};

/// A generation closes up to an eighth of a window late, and a second pass takes some round trips.
const GRACE: Micros = WINDOW / 8 + 200 * MS;
const LONGEST_RUN: Micros = 100 * WINDOW;

#[derive(Debug, Default)]
pub struct Outcome {
    /// When a stale value was first seen after its key's window had closed, or behind the checkpoint.
    pub stale_after_window: Option<Micros>,
    /// When a value from before an applied change was first seen.
    pub stale_after_applied: Option<Micros>,
    /// The longest that such a value stayed.
    pub longest_stale: Micros,
    pub stale_at_end: bool,
    pub misses: usize,
}

#[derive(Default)]
struct Auditor {
    outcome: Outcome,
    applied: usize,
    stale_since: [Option<Micros>; KEYS.len()],
}

impl Auditor {
    fn audit(&mut self, world: &World, daemon: Option<&Daemon<'_>>) {
        let (now, outcome) = (world.clock.now(), &mut self.outcome);
        assert!(now < LONGEST_RUN, "the checkpoint never reaches the end of the log: {:?}", world.setup);
        self.applied = self.applied.max(daemon.map_or(0, Daemon::applied));
        outcome.stale_at_end = false;
        let grace = GRACE + if world.setup.statements { 2 * LONGEST_SCAN } else { 0 };
        for (key, stale_since) in self.stale_since.iter_mut().enumerate() {
            outcome.longest_stale = outcome.longest_stale.max(stale_since.map_or(0, |since| now - since));
            let is_row_at = |place| match world.get(key) {
                Some(Value::Row(cached)) => cached == world.row_at(place, key),
                _ => true,
            };
            let is_stale = !(self.applied..=world.head()).rev().any(is_row_at);
            *stale_since = is_stale.then(|| stale_since.unwrap_or(now));
            if !is_stale {
                continue;
            }
            outcome.stale_after_applied.get_or_insert(now);
            outcome.stale_at_end = true;
            // Each change opens the key's window anew.
            let last = world
                .log
                .borrow()
                .iter()
                .rposition(|change| change.key == key || !change.logs_rows)
                .expect("a change made it stale");
            let has_closed = |daemon: &Daemon<'_>| {
                last < daemon.checkpoint()
                    || (last < daemon.applied() && now > daemon.opened[key].get() + WINDOW + grace)
            };
            if daemon.is_some_and(has_closed) {
                outcome.stale_after_window.get_or_insert(now);
            }
        }
    }
}

type Running<'a> = RefCell<Option<Rc<Daemon<'a>>>>;

/// Crashes the daemon, mostly while it has work, and starts it again from its checkpoint.
async fn supervise<'a>(world: &'a World, rule: &'a Rule, running: &Running<'a>) {
    let mut saved = 0;
    for life in 0.. {
        let daemon = Rc::new(Daemon::new(world, rule, saved));
        running.replace(Some(daemon.clone()));
        world.note(format_args!("the daemon starts from {saved}"));
        let crash = async {
            world.log_passing(if life < world.setup.crashes { saved } else { usize::MAX }).await;
            world.clock.sleep(world.span(2 * WINDOW)).await;
            // Taken before the tasks let go of their tickets. The newest checkpoint is the most dangerous.
            if world.setup.without == Some(Safeguard::Holds) { daemon.applied() } else { daemon.checkpoint() }
        };
        let checkpoint = tokio::select! {
            biased;
            checkpoint = crash => checkpoint,
            () = daemon.run() => unreachable!("the daemon's tasks don't end"),
        };
        running.take();
        world.note(format_args!("the daemon crashes"));
        saved = if world.one_in(4) { saved } else { checkpoint };
        world.clock.sleep(world.span(2 * WINDOW)).await;
    }
}

fn simulate(world: &World, rule: &Rule, load: Load) -> Outcome {
    let (running, mut auditor) = (Running::default(), Auditor::default());
    let until_all_is_done = async {
        load.write(world).await;
        while running.borrow().as_ref().is_none_or(|daemon| daemon.checkpoint() < world.head()) {
            world.clock.sleep(500 * MS).await;
        }
        // Without the guard, the checkpoint doesn't wait for stalled readers.
        world.clock.sleep(WINDOW).await;
    };
    let everything = async {
        tokio::select! {
            biased;
            () = until_all_is_done => {}
            () = supervise(world, rule, &running) => {}
            () = load.read(world) => {}
            _ = join_all((0..world.visible.len()).map(|server| world.commit(server))) => {}
        }
    };
    world.clock.run(everything, || auditor.audit(world, running.borrow().as_deref()));
    Outcome { misses: world.misses.get(), ..auditor.outcome }
}

/// Tries seeds until an outcome `is_bad`, and tells that run's story. `UNSTALE_SIMULATIONS` raises how many are tried.
pub fn find(
    seeds: u64,
    load: Load,
    adjust: impl Fn(Setup) -> Setup,
    is_bad: impl Fn(&Outcome) -> bool,
) -> Option<String> {
    let seeds = seeds.max(std::env::var("UNSTALE_SIMULATIONS").map_or(0, |seeds| seeds.parse().expect("a number")));
    let (guarded, unguarded) = (Rule::new(WINDOW), Rule::new(0));
    let run = |seed, keeps_history| {
        let mut random = Rng::with_seed(seed);
        let world = World::new(adjust(Setup::random(&mut random)), random, keeps_history);
        let rule = if world.setup.without == Some(Safeguard::Guard) { &unguarded } else { &guarded };
        (simulate(&world, rule, load), world)
    };
    let seed = (0..seeds).find(|&seed| is_bad(&run(seed, false).0))?;
    let (outcome, World { setup, history, .. }) = run(seed, true);
    assert!(is_bad(&outcome), "seed {seed} gives another run the second time");
    Some(format!("{}seed {seed}: {outcome:?}\n{setup:?}", history?.into_inner()))
}
