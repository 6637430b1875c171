//! Reads SQL only far enough to learn its verb and its tables. What isn't recognised is never called harmless.

mod alter;
pub mod create_table;
pub mod joins;
mod parser;
pub mod select;
pub mod statement;
pub mod token;
