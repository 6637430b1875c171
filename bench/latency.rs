//! How long single things take on a daemon that keeps up, and what it costs when nothing happens.

use std::thread;
use std::time::{Duration, Instant};

use redis::{Commands, Connection};

use crate::keys;
use crate::measure::{cpu, p50_p99, paced, timed};
use crate::options::Options;
use crate::report::{Report, count, mib, percent};
use crate::site::{Site, restock_one};
use crate::support::{Daemon, PATIENCE, PRODUCT_RULE};

const ROWS: u64 = 5000;
const CALLS_A_SECOND: f64 = 500.0;

/// Runs for about the given time, and returns its samples.
type Case = fn(&Site, &Daemon, Duration) -> Vec<Duration>;

const CASES: [(&str, Case); 7] = [
    ("latency: from sending an UPDATE until its key is gone", live),
    ("latency: a stale fill, JSON", |site, daemon, length| stale_fill(site, daemon, length, r#"{"stock":-1}"#)),
    ("latency: a stale fill, opaque", |site, daemon, length| stale_fill(site, daemon, length, "<li>sold out</li>")),
    ("latency: /sync, nothing pending", |site, daemon, length| sync(site, daemon, length, 1, false)),
    ("latency: /sync after a write", |site, daemon, length| sync(site, daemon, length, 1, true)),
    ("latency: /sync after a write, ten callers", |site, daemon, length| sync(site, daemon, length, 10, true)),
    ("idle", idle),
];

pub fn run(site: &Site, options: &Options) {
    let mut report = Report::new("Latency", &["Case", "Samples", "p50 ms", "p99 ms", "CPU", "Peak MiB"]);
    for (name, case) in CASES.into_iter().filter(|(name, _)| options.wants(name)) {
        site.mysql.need_products(ROWS);
        let daemon = site.daemon(PRODUCT_RULE).started();
        let (before, began) = (cpu(daemon.process()), Instant::now());
        let times = case(site, &daemon, options.seconds(3.0));
        let cpu = percent(cpu(daemon.process()).saturating_sub(before), began.elapsed());
        let samples = count(times.len() as f64);
        let [p50, p99] = p50_p99(times);
        report.row(name, &[samples, p50, p99, cpu, mib(daemon.peak_mib())]);
    }
}

/// For one product after another, times `cause` until Redis announces that the key is removed.
fn time_removals(
    site: &Site,
    length: Duration,
    mut cause: impl FnMut(&mut Connection, u64) -> Instant,
) -> Vec<Duration> {
    site.cache.call::<()>(&["CONFIG", "SET", "notify-keyspace-events", "Eg"]);
    let (mut cache, mut listener, mut times) = (site.cache.connect(), site.cache.connect(), Vec::new());
    let mut removals = listener.as_pubsub();
    removals.subscribe("__keyevent@0__:del").expect("subscribe");
    paced(CALLS_A_SECOND, length, |call| {
        let id = call % ROWS + 1;
        let began = cause(&mut cache, id);
        while removals.get_message().expect("the key is removed").get_payload_bytes() != keys::product(id).as_bytes() {}
        times.push(began.elapsed());
    });
    site.cache.call::<()>(&["CONFIG", "SET", "notify-keyspace-events", ""]);
    times
}

fn live(site: &Site, _: &Daemon, length: Duration) -> Vec<Duration> {
    let mut writer = site.mysql.connect();
    time_removals(site, length, |cache, id| {
        cache.set::<_, _, ()>(keys::product(id), "outdated").expect("SET");
        let began = Instant::now();
        restock_one(&mut writer, id);
        began
    })
}

fn stale_fill(site: &Site, daemon: &Daemon, length: Duration, value: &str) -> Vec<Duration> {
    site.mysql.restock(ROWS);
    daemon.sync();
    time_removals(site, length, |cache, id| {
        let began = Instant::now();
        cache.set::<_, _, ()>(keys::product(id), value).expect("SET");
        began
    })
}

/// Each caller keeps its HTTP connection, and calls a hundred times a second.
fn sync(site: &Site, daemon: &Daemon, length: Duration, callers: u64, write: bool) -> Vec<Duration> {
    let url = format!("http://127.0.0.1:{}/sync?timeout=10s", daemon.port());
    let call = |id, mut writer| {
        let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build().new_agent();
        let mut times = Vec::new();
        paced(100.0, length, |_| {
            if write {
                restock_one(&mut writer, id);
            }
            times.push(timed(|| drop(agent.get(&url).call().expect("/sync answers 200").body_mut().read_to_vec())));
        });
        times
    };
    thread::scope(|scope| {
        let writers = (1..=callers).map(|id| (id, site.mysql.connect()));
        let threads: Vec<_> = writers.map(|(id, writer)| scope.spawn(move || call(id, writer))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a caller ends")).collect()
    })
}

fn idle(_: &Site, _: &Daemon, length: Duration) -> Vec<Duration> {
    thread::sleep(length * 2);
    Vec::new()
}
