//! Bytes to events, rows and text, with no socket and no clock.
//!
//! Any input gives either a result or `Malformed`: nothing here panics, loops or allocates on a length that it has
//! not checked against the bytes at hand.

pub mod cell;
pub mod codes;
mod cursor;
pub mod decoder;
pub mod event;
pub mod inflate;
mod number;
pub mod progress;
mod query;
pub mod rows;
pub mod table_map;
mod temporal;
mod transaction_start;
