//! Crashes, outages and backlogs lose no change, and cost bounded memory.

use std::thread;
use std::time::Duration;

use crate::support::{
    Cache, Daemon, Flavor, ONE_OF_EACH, PRODUCT_RULE, PRODUCTS, Redis, Relay, Shop, UNGUARDED, numbered, query,
    wait_for,
};

fn behind_a_redis_relay(shop: &Shop) -> (Daemon, Relay) {
    let relay = Relay::to(shop.cache.port());
    let daemon = Daemon::between(&shop.db.url(), &Redis::url_at(relay.port()), UNGUARDED);
    (daemon.started(), relay)
}

#[test]
fn kill_9_at_any_moment_loses_nothing() {
    for (flavor, gtids) in [(Flavor::MySql84, false), (Flavor::MySql84, true), (Flavor::MariaDb, true)] {
        println!("on {flavor}, GTIDs: {gtids}");
        let shop = Shop::shared(flavor, flavor.gtid_flags(gtids));
        shop.add_products(1001..=41_000);
        let keys = numbered("product:", 1001..=41_000);
        let mut daemon = shop.daemon(UNGUARDED).started();
        shop.cache.fill(&keys);
        let mut connection = shop.connect();
        // Each row changes once, so nothing later makes up for a lost event.
        let writer = thread::spawn(move || {
            for first in (1001..41_001).step_by(20) {
                query(&mut connection, &format!("DELETE FROM product WHERE id >= {first} AND id < {first} + 20"));
                thread::sleep(Duration::from_millis(4));
            }
        });
        let mut rng = fastrand::Rng::with_seed(7);
        while !writer.is_finished() {
            thread::sleep(Duration::from_millis(rng.u64(..1200)));
            daemon.start();
        }
        writer.join().unwrap();
        shop.cache.expect_gone(&keys);
        assert_eq!(daemon.sweeps(), 0.0);
    }
}

#[test]
fn a_crash_inside_a_transaction_resumes_before_it() {
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        let shop = Shop::shared(flavor, &[]);
        shop.add_products(1001..=101_000);
        let keys = numbered("product:", 1001..=101_000);
        let (mut daemon, relay) = behind_a_redis_relay(&shop);
        shop.cache.fill(&keys);
        relay.delay(Duration::from_millis(50));
        shop.sql("UPDATE product SET stock = stock + 1");
        shop.cache.expect_gone(&keys[..1]);
        relay.freeze();
        daemon.kill();
        relay.delay(Duration::ZERO);
        daemon.start();
        shop.cache.expect_gone(&keys);
        assert_eq!(daemon.sweeps(), 0.0, "on {flavor}");
    }
}

#[test]
fn the_checkpoint_waits_for_redis_to_acknowledge() {
    for signal in ["KILL", "TERM"] {
        let shop = Shop::shared(Flavor::MySql84, &[]);
        let (mut daemon, relay) = behind_a_redis_relay(&shop);
        shop.cache.fill(PRODUCTS);
        relay.refuse(true);
        relay.freeze();
        shop.sql("DELETE FROM product WHERE id = 1");
        wait_for("lag to build up", || daemon.metric("unstale_lag_seconds") > 2.5);
        daemon.signal(signal);
        daemon.exit_code();
        relay.refuse(false);
        daemon.start();
        shop.cache.expect_gone(&["product:1"]);
        shop.cache.expect_kept(&["product:2"]);
    }
}

#[test]
fn sigterm_and_sigint_save_the_position_and_exit_0() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let mut daemon = shop.daemon(UNGUARDED).started();
    for signal in ["TERM", "INT"] {
        shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 1");
        daemon.sync();
        daemon.signal(signal);
        assert_eq!(daemon.exit_code(), 0);
        shop.cache.fill(&["product:1"]);
        daemon.start();
        daemon.sync();
        shop.cache.expect_kept(&["product:1"]);
    }
}

#[test]
fn the_checkpoint_follows_a_log_that_holds_nothing_for_the_rules() {
    for flavor in Flavor::covered() {
        let shop = Shop::shared(flavor, &[]);
        let daemon = shop.daemon(UNGUARDED).started();
        shop.sql("FLUSH BINARY LOGS; DELETE FROM category");
        wait_for(&format!("the checkpoint on {flavor}"), || daemon.status()["checkpoint"] == shop.db.position());
    }
}

#[test]
fn a_database_crash_is_ridden_out() {
    for flavor in Flavor::covered() {
        println!("on {flavor}");
        let mut shop = Shop::alone(flavor, &["--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1"]);
        let daemon = shop.daemon(&[PRODUCT_RULE]).started();
        shop.cache.fill(PRODUCTS);
        shop.db.kill();
        wait_for("the outage to show", || daemon.metric(r#"unstale_up{side="mysql"}"#) == 0.0);
        shop.db.restart();
        shop.sql("DELETE FROM product WHERE id = 1");
        shop.cache.expect_gone(&["product:1"]);
        daemon.settle();
        shop.cache.expect_kept(&["product:2"]);
        assert!(daemon.metric(r#"unstale_reconnects_total{side="mysql"}"#) > 0.0);
    }
}

#[test]
fn an_outage_on_either_side_shows_as_lag_until_it_ends() {
    for side in ["mysql", "redis"] {
        println!("without {side}");
        let shop = Shop::shared(Flavor::MySql84, &[]);
        let relays = shop.relays();
        let daemon = relays.daemon(&[PRODUCT_RULE]).started();
        let relay = if side == "mysql" { &relays.to_db } else { &relays.to_cache };
        shop.cache.fill(PRODUCTS);
        relay.cut_off();
        shop.sql("DELETE FROM product WHERE id = 1");
        wait_for("lag to build up", || daemon.metric("unstale_lag_seconds") > 3.0);
        let retries = daemon.metric(&format!(r#"unstale_retries_total{{side="{side}"}}"#));
        assert!((1.0..200.0).contains(&retries), "{retries} retries are not a backoff");
        assert_eq!((daemon.get("/healthz").0, daemon.get("/readyz").0), (200, 503));
        assert!(!daemon.status()["errors"][0]["message"].is_null());

        relay.refuse(false);
        shop.cache.expect_gone(&["product:1"]);
        wait_for("the lag to go", || daemon.metric("unstale_lag_seconds") < 1.0);
        shop.cache.expect_kept(&["product:2"]);
    }
}

#[test]
fn links_that_go_silent_are_replaced() {
    let shop = Shop::alone(Flavor::MariaDb, &[]);
    let relays = shop.relays();
    let _daemon = relays.daemon(UNGUARDED).started();
    for (relay, id) in [(&relays.to_db, 1), (&relays.to_cache, 2)] {
        let key = [format!("product:{id}")];
        shop.cache.fill(&key);
        relay.freeze();
        shop.sql(&format!("DELETE FROM product WHERE id = {id}"));
        shop.cache.expect_gone(&key);
    }
}

#[test]
fn a_daemon_that_starts_before_its_servers_waits_for_them() {
    let mut shop = Shop::alone(Flavor::MariaDb, &[]);
    shop.db.stop();
    shop.cache.kill();
    let mut daemon = shop.daemon(&[PRODUCT_RULE]);
    daemon.spawn();
    wait_for("the HTTP port", || daemon.get("/healthz").0 == 200);
    wait_for("a retry", || daemon.metric("unstale_retries_total") > 0.0);
    assert_eq!(daemon.get("/readyz").0, 503);
    shop.db.restart();
    shop.cache.restart();
    daemon.wait_until_ready();
    shop.cache.fill(PRODUCTS);
    shop.sql("DELETE FROM product WHERE id = 1");
    shop.cache.expect_gone(&["product:1"]);
}

#[test]
fn a_huge_transaction_streams_through_a_stalled_redis_in_bounded_memory() {
    let shop = Shop::alone(Flavor::MariaDb, &[]);
    shop.sql("CREATE TABLE visit (path CHAR(200) CHARACTER SET latin1)");
    let daemon = shop.daemon(&["rules: [{table: shop.visit, key: 'visit:{path}'}]"]).started();
    let keys: Vec<_> = (1..=8).map(|n| format!("visit:{:0>200}", n * 100_000)).collect();
    shop.cache.fill(&keys);
    shop.cache.pause();
    shop.sql("INSERT INTO visit SELECT LPAD(seq, 200, '0') FROM seq_1_to_800000");
    wait_for("lag to build up", || daemon.metric("unstale_lag_seconds") > 4.0);
    shop.cache.resume();
    keys.iter().for_each(|key| shop.cache.expect_gone(&[key]));
    assert!(daemon.peak_mib() < 100.0, "{} MiB for 160 MB of keys", daemon.peak_mib());
}
