//! Places in the simulated log, in the terms in which each kind of server tells what it shows.

use super::setup::{Safeguard, Signal};
use super::world::{PRIMARY, World};
use crate::model::gtid::{Gtid, GtidSet, GtidSource};
use crate::model::{Point, Position, ReadCommits, VisibleCommits};

pub const SERVER_ID: &str = "simulated";

pub fn point(place: usize) -> Point {
    Point { file: 0, offset: place as u64 }
}

pub fn position(place: usize) -> Position {
    Position { server: SERVER_ID.into(), offset: place as u64, ..Position::default() }
}

fn gtids(signal: Signal, from: usize, to: usize) -> GtidSet {
    let mut set = GtidSet::default();
    let origin = match signal {
        Signal::Gtids => GtidSource::Server { uuid: [1; 16], tag: None },
        Signal::SnapshotPosition => GtidSource::Domain { domain: 0, server: 1 },
        Signal::OngoingCount => return set,
    };
    for number in from + 1..=to {
        set.add(Gtid { origin: origin.clone(), number: number as u64 });
    }
    set
}

/// For a reader that began at `from`.
pub fn read_commits(signal: Signal, from: usize, to: usize) -> ReadCommits {
    let anonymous = if matches!(signal, Signal::Gtids) { 0 } else { (to - from) as u64 };
    ReadCommits { point: point(to), gtids: gtids(signal, from, to), anonymous }
}

pub fn visible_commits(world: &World, server: usize, read: Option<&ReadCommits>) -> VisibleCommits {
    if world.setup.lacks(Safeguard::Fence) {
        return VisibleCommits { gtids: None, point: point(usize::MAX), anonymous: u64::MAX };
    }
    let signal = world.setup.signal;
    let shown = world.visible[server].get();
    let ongoing = (world.head() - shown) as u64;
    let nothing = VisibleCommits::default();
    match (signal, server) {
        (Signal::Gtids, _) => VisibleCommits { gtids: Some(gtids(signal, 0, shown)), ..nothing },
        (Signal::SnapshotPosition, PRIMARY) => VisibleCommits { gtids: None, point: point(shown), ..nothing },
        (Signal::SnapshotPosition, _) => {
            VisibleCommits { gtids: Some(gtids(signal, 0, shown)), anonymous: u64::MAX, ..nothing }
        }
        (Signal::OngoingCount, PRIMARY) => VisibleCommits {
            point: point(if ongoing == 0 { shown } else { 0 }),
            anonymous: read.map_or(0, |read| read.anonymous).saturating_sub(ongoing),
            ..nothing
        },
        (Signal::OngoingCount, _) => VisibleCommits { point: point(shown), ..nothing },
    }
}
