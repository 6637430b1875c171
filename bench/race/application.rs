//! Readers and writers of a few hundred products. A product's stock counts its writes, so a value shows its own age.

use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{mem, thread};

use fastrand::Rng;
use mysql::{Conn, OptsBuilder};
use redis::{AsyncCommands, Commands};

use super::Way;
use crate::keys;
use crate::leases::{Protocol, connect};
use crate::lock::{Mode, locked};
use crate::measure::timed;
use crate::site::{Site, restock_one};
use crate::support::{Cache, Redis, query};

pub const ROWS: u64 = 400;
const READERS: u64 = 32;
const WRITERS: u64 = 4;

/// A read is stale if a write that was acknowledged this long before it had replaced its value.
pub const GRACE: Duration = Duration::from_millis(100);

/// One load in this many is held up before its fill, as by a garbage collection or a full thread pool.
const STALL_ODDS: u32 = 50;
const STALL_MILLIS: std::ops::Range<u64> = 50..3000;

const SECOND_DELETE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tally {
    pub reads: usize,
    pub loads: usize,
    /// For each, how long its value had been out of date.
    pub stale_reads: Vec<Duration>,
    pub write_times: Vec<Duration>,
}

pub struct Application<'a> {
    way: &'a Way,
    db: OptsBuilder,
    cache_url: String,
    until: Instant,
    /// For each id, when each write was acknowledged.
    writes: Vec<Mutex<Vec<Instant>>>,
    tally: Mutex<Tally>,
}

impl<'a> Application<'a> {
    pub fn new(site: &Site, way: &'a Way, length: Duration) -> Self {
        Self {
            way,
            db: site.mysql.db.root_options().db_name(Some("shop")),
            cache_url: site.cache.url(),
            until: Instant::now() + length,
            writes: (0..=ROWS).map(|_| Mutex::default()).collect(),
            tally: Mutex::default(),
        }
    }

    pub fn run(&self) -> Tally {
        thread::scope(|scope| {
            let (delete_later, due) = mpsc::channel();
            scope.spawn(|| self.delete_when_due(due));
            for writer in 0..WRITERS {
                let delete_later = delete_later.clone();
                scope.spawn(move || self.write(writer, &delete_later));
            }
            for reader in 0..READERS {
                scope.spawn(move || self.read(Rng::with_seed(WRITERS + reader)));
            }
        });
        mem::take(&mut self.tally.lock().unwrap())
    }

    pub fn stale_keys(&self, cache: &Redis) -> usize {
        let stale = |id: &u64| {
            let cached = cache.get(&keys::product(*id)).and_then(|value| stock_in(value.as_bytes()));
            cached.is_some_and(|stock| stock != self.writes[*id as usize].lock().unwrap().len())
        };
        (1..=ROWS).filter(stale).count()
    }

    fn read(&self, mut random: Rng) {
        let (mut db, (runtime, cache)) = (Conn::new(self.db.clone()).expect("connect"), connect(&self.cache_url));
        while Instant::now() < self.until {
            let (id, began, mut loaded) = (random.u64(1..=ROWS), Instant::now(), false);
            let load = || {
                let stock = &query(&mut db, &format!("SELECT stock FROM product WHERE id = {id}"))[0][0];
                if random.u32(..STALL_ODDS) == 0 {
                    thread::sleep(Duration::from_millis(random.u64(STALL_MILLIS)));
                }
                loaded = true;
                format!(r#"{{"id":{id},"stock":{stock}}}"#).into_bytes()
            };
            let value = runtime.block_on(self.way.protocol.fetch(&cache, &keys::product(id), load));
            let replaced = self.writes[id as usize].lock().unwrap().get(stock_in(&value).expect("a value")).copied();

            let mut tally = self.tally.lock().unwrap();
            tally.reads += 1;
            tally.loads += usize::from(loaded);
            tally.stale_reads.extend(replaced.map(|at| began.saturating_duration_since(at)).filter(|age| *age > GRACE));
            drop(tally);
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Each writer has its own rows, so a row's writes are recorded in order.
    fn write(&self, writer: u64, delete_later: &mpsc::Sender<(Instant, String)>) {
        let (mut db, (runtime, cache)) = (Conn::new(self.db.clone()).expect("connect"), connect(&self.cache_url));
        let mut random = Rng::with_seed(writer);
        while Instant::now() < self.until {
            let id = random.u64(..ROWS / WRITERS) * WRITERS + writer + 1;
            let key = keys::product(id);
            let change = async {
                restock_one(&mut db, id);
                if self.way.deletes {
                    cache.clone().del::<_, ()>(&key).await.expect("DEL");
                }
            };
            let time = timed(|| match self.way.protocol {
                Protocol::Lock => runtime.block_on(locked(&cache, &key, Mode::Write, change)),
                _ => runtime.block_on(change),
            });
            self.writes[id as usize].lock().unwrap().push(Instant::now());
            self.tally.lock().unwrap().write_times.push(time);
            if self.way.deletes_again {
                delete_later.send((Instant::now() + SECOND_DELETE, key)).expect("the deleter is running");
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn delete_when_due(&self, due: mpsc::Receiver<(Instant, String)>) {
        let mut cache =
            redis::Client::open(&*self.cache_url).and_then(|client| client.get_connection()).expect("connect");
        for (moment, key) in due {
            thread::sleep(moment.saturating_duration_since(Instant::now()));
            cache.del::<_, ()>(key).expect("DEL");
        }
    }
}

/// Nothing for a lease.
fn stock_in(value: &[u8]) -> Option<usize> {
    Some(serde_json::from_slice::<serde_json::Value>(value).ok()?["stock"].as_u64()? as usize)
}
