//! Work carried out, with both servers at hand. Each action can be done twice, late, or beside another daemon.
//!
//! An error from Redis is the caller's. When MySQL fails, an action clears more instead, or hands its work back.

pub mod backfill;
mod find;
mod inspect;
pub mod lookup;
mod owner;
mod refresh;
mod scan;
mod sweep;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::time::Instant;

pub use self::inspect::Standing;
pub use self::refresh::Mode;
use crate::config::Config;
use crate::mysql::Db;
use crate::redis::Cache;
use crate::rules::{Catalog, Plan};

/// The source, and what is known of its tables.
#[derive(Clone)]
pub struct Source {
    pub config: Rc<Config>,
    pub plan: Rc<Plan>,
    pub db: Rc<Db>,
    pub catalog: Rc<RefCell<Catalog>>,
}

pub struct Actions {
    pub source: Source,
    pub plan: Rc<Plan>,
    pub cache: Rc<Cache>,
    /// Until when the leader's lock holds. Commands have none.
    pub deadline: Cell<Option<Instant>>,
    /// By the index of each mirror that is shared with other sources.
    claim_names: RefCell<BTreeMap<usize, Vec<String>>>,
}

/// Is told of each key that an action has dealt with, and of the value that it wrote there.
pub type OnWrite<'a> = &'a dyn Fn(&[u8], Option<u64>);

impl Source {
    pub fn new(config: Rc<Config>, db: Rc<Db>, catalog: Catalog) -> Self {
        Self { config, plan: catalog.plan.clone(), db, catalog: Rc::new(catalog.into()) }
    }
}

impl Actions {
    pub fn new(source: Source, cache: Rc<Cache>) -> Self {
        Self { plan: source.plan.clone(), source, cache, deadline: Cell::default(), claim_names: RefCell::default() }
    }
}
