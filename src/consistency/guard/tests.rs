//! These tests force orders of events that the simulation comes upon too rarely.

use super::*;
use crate::config::Config;
use crate::consistency::ticket::Holds;
use crate::model::{Point, Position};
use crate::rules::catalog::facts::KnownKeys;
use crate::rules::{Conventions, Item, Reason};
use crate::value::judge::Verdict;

const KEY: &[u8] = b"k:1";
const WINDOW: Millis = 8000;

fn setup(capacity: usize) -> (Guard, Catalog, Items, Ticket) {
    let yaml = "{mysql: {url: 'mysql://u@db'}, redis: {url: 'redis://cache'}, guard: {window: 8s},
    rules: [{table: a.b, key: 'k:{id}'}]}";
    let plan = Rc::new(Plan::new(&Config::read(yaml.as_bytes()).unwrap()).unwrap());
    let from = Holds::new().hold(Position::default());
    let ticket = Ticket { from, to: Point::default(), unapplied: None, guarded: true };
    let items = Items::from_iter([Item::named(Origin::of(0), KEY)]);
    (Guard::new(plan.clone(), capacity), Catalog::new(plan, Conventions::default(), &KnownKeys::new()), items, ticket)
}

fn fresh(whole: bool) -> Finding {
    Finding::Value { fingerprint: 7, verdict: Verdict::Fresh { whole }, concerned: true }
}

#[test]
fn a_verdict_from_before_the_commit_showed_isnt_remembered() {
    let (mut guard, catalog, items, ticket) = setup(100);
    guard.watch(&items, 0, &ticket, false);
    guard.written(KEY, &catalog, 1);
    let early = guard.take_suspects(1, 10, 10);
    guard.watch(&items, 2, &ticket, true);
    guard.settle(&early[0], &fresh(true), 3);
    guard.written(KEY, &catalog, 4);
    assert_eq!(guard.take_suspects(4, 10, 10)[0].known, None);
}

#[test]
fn a_write_in_a_renewed_window_goes_when_that_one_closes() {
    let (mut guard, catalog, items, ticket) = setup(100);
    for now in [0, 3000] {
        guard.watch(&items, now, &ticket, now > 0);
        guard.written(KEY, &catalog, now);
        let suspects = guard.take_suspects(now, 10, 10);
        assert!(!guard.settle(&suspects[0], &fresh(false), now));
    }
    assert!(guard.take_suspects(3000 + WINDOW - 1, 10, 10).is_empty());
    let closing = guard.take_suspects(3000 + WINDOW, 10, 10);
    assert!(guard.settle(&closing[0], &fresh(false), 3000 + WINDOW));
}

#[test]
fn a_whole_value_that_is_written_again_after_a_sweep_is_judged_again() {
    let (mut guard, catalog, items, ticket) = setup(100);
    let mut sweeps = Sweeps::default();
    sweeps.add_all([0], Reason::Ddl);
    guard.watch(&items, 0, &ticket, false);
    let look = |guard: &mut Guard, now| {
        guard.written(KEY, &catalog, now);
        let suspect = guard.take_suspects(now, 10, 10).remove(0);
        guard.settle(&suspect, &fresh(true), now);
        suspect.known
    };
    assert_eq!([look(&mut guard, 1), look(&mut guard, 2)], [None, Some(7)]);
    guard.watch_sweeps(&sweeps, 3, &ticket);
    assert_eq!([look(&mut guard, 4), look(&mut guard, 5)], [None, Some(7)]);
}

#[test]
fn a_sweep_is_done_again_only_where_there_is_no_tracking() {
    for (capacity, again) in [(0, 1), (100, 0)] {
        let (mut guard, _, _, ticket) = setup(capacity);
        let mut sweeps = Sweeps::default();
        sweeps.add_all([0], Reason::Ddl);
        guard.watch_sweeps(&sweeps, 0, &ticket);
        assert!(guard.close(WINDOW - 1).is_empty());
        assert_eq!(guard.close(WINDOW).iter().map(|lapse| lapse.sweeps.0.len()).sum::<usize>(), again);
    }
}
