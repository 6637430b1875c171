//! All that is outside the daemon and the application: the log, what each server shows of it, Redis, and delays.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use tokio::sync::Notify;

use super::clock::{Clock, MS, Micros};
use super::setup::{Encoding, Setup};

pub const KEYS: [&str; 2] = ["item:0", "item:1"];
pub const SOURCE: usize = 0;

/// Few rows are possible, so a row often changes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub price: u8,
    pub note: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub key: usize,
    pub row: Option<Row>,
    /// One that doesn't is answered by a sweep.
    pub logs_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Lease(u64),
    Row(Option<Row>),
}

pub struct World {
    pub setup: Setup,
    pub clock: Clock,
    random: RefCell<fastrand::Rng>,
    /// One change for each transaction. A place in the log is the number of changes before it.
    pub log: RefCell<Vec<Change>>,
    pub logged: Notify,
    /// The place up to which each server's clients see the log.
    pub visible: Vec<Cell<usize>>,
    cache: [Cell<Option<Value>>; KEYS.len()],
    pub emptied: Notify,
    /// Tracking messages that are on their way, each with its time of arrival.
    pub reports: RefCell<VecDeque<(Micros, usize)>>,
    pub reported: Notify,
    pub misses: Cell<usize>,
    pub history: Option<RefCell<String>>,
}

impl World {
    pub fn new(setup: Setup, random: fastrand::Rng, keeps_history: bool) -> Self {
        let (clock, log, logged, cache, emptied, reports, reported, misses) = Default::default();
        let (visible, history) = (vec![Cell::new(0); 1 + setup.replicas], keeps_history.then(RefCell::default));
        Self {
            setup,
            clock,
            random: random.into(),
            log,
            logged,
            visible,
            cache,
            emptied,
            reports,
            reported,
            misses,
            history,
        }
    }

    pub fn note(&self, what: std::fmt::Arguments<'_>) {
        if let Some(history) = &self.history {
            *history.borrow_mut() += &format!("{:10.3} ms  {what}\n", self.clock.now() as f64 / MS as f64);
        }
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.random.borrow_mut().u64(..limit)
    }

    pub fn one_in(&self, times: u64) -> bool {
        self.below(times) == 0
    }

    /// Short and long spans are equally likely, so that races of every width come up.
    pub fn span(&self, longest: Micros) -> Micros {
        1 + self.below((longest >> (2 * self.below(7))).max(1))
    }

    /// One way over the network.
    pub fn delay(&self) -> Micros {
        if self.setup.hiccups && self.one_in(8) { self.below(20 * MS) } else { 20 + self.below(300) }
    }

    /// Has a server do something, with a delay on the way there and on the way back.
    pub async fn call<T>(&self, action: impl FnOnce() -> T) -> T {
        self.clock.sleep(self.delay()).await;
        let answer = action();
        self.clock.sleep(self.delay()).await;
        answer
    }

    pub fn head(&self) -> usize {
        self.log.borrow().len()
    }

    pub async fn log_passing(&self, place: usize) {
        while self.head() <= place {
            self.logged.notified().await;
        }
    }

    pub fn row_at(&self, place: usize, key: usize) -> Option<Row> {
        let last = self.log.borrow()[..place].iter().rfind(|change| change.key == key).copied();
        last.map_or(Some(Row { price: 0, note: None }), |change| change.row)
    }

    pub fn select(&self, server: usize, key: usize) -> Option<Row> {
        self.row_at(self.visible[server].get(), key)
    }

    /// Shows the log on one server, in order and late. Under semi-sync a replica can be ahead of its source.
    pub async fn commit(&self, server: usize) {
        loop {
            let shown = self.visible[server].get();
            self.log_passing(shown).await;
            self.clock.sleep(self.span(self.setup.longest_commit)).await;
            self.visible[server].set(shown + 1 + self.below((self.head() - shown) as u64) as usize);
            self.note(format_args!("server {server} shows the log up to {}", self.visible[server].get()));
        }
    }

    pub fn get(&self, key: usize) -> Option<Value> {
        self.cache[key].get()
    }

    /// A write by the application, or an expiry. A renewal of the TTL writes the value that is there.
    pub fn set(&self, key: usize, value: Option<Value>) {
        self.note(format_args!("{} is set to {value:?}", KEYS[key]));
        self.cache[key].set(value);
        if value.is_none() {
            self.emptied.notify_waiters();
        }
        if self.setup.capacity > 0 {
            self.reports.borrow_mut().push_back((self.clock.now() + self.delay(), key));
            self.reported.notify_waiters();
        }
    }

    /// The daemon's own delete, which isn't reported to it.
    pub fn unlink(&self, key: usize, why: &str) {
        self.note(format_args!("{} is cleared: {why}", KEYS[key]));
        self.cache[key].take().inspect(|_| self.emptied.notify_waiters());
    }

    pub fn bytes(&self, key: usize, value: Value) -> Vec<u8> {
        let text = match (value, self.setup.encoding) {
            (Value::Lease(token), _) => return [crate::client::LEASE_PREFIX, &token.to_be_bytes()].concat(),
            (Value::Row(None), _) => String::new(),
            (Value::Row(Some(row)), Encoding::Opaque) => format!("{row:?}"),
            (Value::Row(Some(Row { price, note })), encoding) => match note {
                Some(note) => format!(r#"{{"id":{key},"price":{price},"note":{note}}}"#),
                None if encoding == Encoding::Json => format!(r#"{{"id":{key},"price":{price},"note":null}}"#),
                None => format!(r#"{{"id":{key},"price":{price}}}"#),
            },
        };
        text.into()
    }
}
