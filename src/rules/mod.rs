//! Row changes to key actions, with no socket and no clock.
//!
//! Every change that a rule covers gives either its exact keys or a sweep, and no key that `protect` covers is ever
//! given. [`Plan`] is the config compiled; [`Catalog`] adds the tables; [`Mapper`] turns events into [`Work`].

mod binding;
mod cascade;
mod catalog;
mod compare;
mod condition;
pub mod ddl;
pub mod facts;
pub mod follow;
pub mod glob;
pub mod identity;
mod interest;
pub mod judge;
mod mapper;
pub mod plan;
mod prefixes;
mod reverse;
pub mod rewrite;
mod rule;
pub mod search;
pub mod shape;
pub mod template;
pub mod validate;
pub mod value;
mod work;

pub use catalog::{Catalog, Conventions, TableId};
pub use condition::meets;
pub use facts::KnownKeys;
pub use interest::sweeping_cascades;
pub use mapper::Mapper;
pub use plan::{Plan, Target, TargetId};
pub use rule::{Expiry, Rule};
pub use work::{Item, Items, Origin, Reason, Scope, Sweep, Sweeps, Work};
