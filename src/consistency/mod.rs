//! The logic that closes the races. It is handed the time and owns no socket, so that `simulation` can drive it
//! through every kind of interleaving.

pub mod checkpoint;
pub mod fence;
pub mod guard;
pub mod ticket;

/// Milliseconds since any fixed moment.
pub type Millis = u64;
