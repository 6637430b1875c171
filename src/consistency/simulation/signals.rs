//! Places in the simulated log, in the terms of each kind of server. It follows `source::visibility`.

use super::setup::Signal;
use super::world::{SOURCE, World};
use crate::model::gtid::{Gtid, GtidSet, GtidSource};
use crate::model::{Point, Position, ReadCommits, VisibleCommits};

pub fn point(place: usize) -> Point {
    Point { file: 0, offset: place as u64 }
}

pub fn position(place: usize) -> Position {
    Position { offset: place as u64, ..Position::default() }
}

fn gtids(signal: Signal, from: usize, to: usize) -> GtidSet {
    let mut set = GtidSet::default();
    let origin = match signal {
        Signal::Gtids => GtidSource::Server { uuid: [1; 16], tag: None },
        Signal::SnapshotPosition => GtidSource::Domain { domain: 0, server: 1 },
        Signal::OngoingCount => return set,
    };
    (from + 1..=to).for_each(|number| set.add(Gtid { origin: origin.clone(), number: number as u64 }));
    set
}

/// For a reader that began at `from`.
pub fn reach(signal: Signal, from: usize, to: usize) -> ReadCommits {
    let anonymous = if matches!(signal, Signal::Gtids) { 0 } else { (to - from) as u64 };
    ReadCommits { point: point(to), gtids: gtids(signal, from, to), anonymous }
}

pub fn visible(world: &World, server: usize, arrived: &ReadCommits) -> VisibleCommits {
    let (signal, shown) = (world.setup.signal, world.visible[server].get());
    let (plain, ongoing) = (VisibleCommits::default(), (world.head() - shown) as u64);
    match (signal, server) {
        (Signal::Gtids, _) => VisibleCommits { gtids: Some(gtids(signal, 0, shown)), ..plain },
        (Signal::SnapshotPosition, SOURCE) => VisibleCommits { gtids: None, point: point(shown), ..plain },
        (Signal::SnapshotPosition, _) => {
            VisibleCommits { gtids: Some(gtids(signal, 0, shown)), anonymous: u64::MAX, ..plain }
        }
        (Signal::OngoingCount, SOURCE) => VisibleCommits {
            point: point(if ongoing == 0 { shown } else { 0 }),
            anonymous: arrived.anonymous.saturating_sub(ongoing),
            ..plain
        },
        (Signal::OngoingCount, _) => VisibleCommits { point: point(shown), ..plain },
    }
}
