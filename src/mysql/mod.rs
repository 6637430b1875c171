//! Everything that talks to MySQL. It only ever reads, and all connections of a [`Db`] go to one and the same server.

pub mod binlog;
mod charsets;
mod db;
pub mod ddl;
mod dump;
pub mod fitness;
pub mod log;
pub mod reader;
pub mod rows;
pub mod schema;
mod selects;
mod server;
mod tls;
pub mod visibility;
pub mod walk;
mod wire;
mod zone;

pub use db::{Db, SqlMode, text};
pub use dump::HEARTBEAT;
pub use server::Server;
