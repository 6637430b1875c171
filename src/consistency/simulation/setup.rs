//! What differs from one run to the next, beside its timing.

use fastrand::Rng;

use super::clock::{MS, Micros};

/// Longer than the guard's second look, and than the fence's patience.
pub const WINDOW: Micros = 3000 * MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    /// A value that was read before its column got a value agrees with the new row.
    JsonWithoutNulls,
    Opaque,
}

/// How a server tells what it shows.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Gtids,
    SnapshotPosition,
    OngoingCount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    Guard,
    Fence,
    /// Open windows hold back the checkpoint.
    Holds,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub encoding: Encoding,
    pub leases: bool,
    pub renews: bool,
    pub longest_stall: Micros,
    pub longest_commit: Micros,
    pub signal: Signal,
    pub replicas: usize,
    /// The guard's, which is 0 with no tracking.
    pub capacity: usize,
    /// A few batches fill the fence.
    pub bulky: bool,
    /// Some changes log no rows.
    pub statements: bool,
    pub hiccups: bool,
    pub crashes: usize,
    pub without: Option<Safeguard>,
}

impl Setup {
    /// Anything that the promises cover, for an application without leases.
    pub fn random(random: &mut Rng) -> Self {
        Self {
            encoding: pick(random, [Encoding::Json, Encoding::JsonWithoutNulls, Encoding::Opaque]),
            leases: false,
            renews: random.bool(),
            // The report of the write, too, must arrive within the window.
            longest_stall: WINDOW - 100 * MS,
            longest_commit: pick(random, [MS, 40 * MS, 1000 * MS, 2 * WINDOW]),
            signal: pick(random, [Signal::Gtids, Signal::SnapshotPosition, Signal::OngoingCount]),
            replicas: pick(random, [0, 0, 1, 2]),
            // With 1 only one key is watched at a time, and with 8 only one fill.
            capacity: pick(random, [0, 1, 8, 1000, 1000, 1000]),
            bulky: random.u8(..12) == 0,
            statements: random.u8(..4) == 0,
            hiccups: random.bool(),
            crashes: pick(random, [0, 0, 1, 3]),
            without: None,
        }
    }

    /// A daemon that is up, quick, and has tracking and room.
    pub fn healthy(self) -> Self {
        Self { capacity: 1000, bulky: false, hiccups: false, crashes: 0, ..self }
    }
}

pub fn pick<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).expect("there are choices")
}
