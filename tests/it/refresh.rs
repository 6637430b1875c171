//! Rules that write values, and rules that reach keys other than the row's own.

mod fields;
mod followed_tables;
mod kept;
mod lifecycle;
mod lookups;
mod order;
mod patterns;
mod publish;
mod values;
