//! `/sync` answers 200 only when all that was committed before the call is applied.

use std::thread;
use std::time::Duration;

use crate::support::{
    Cache, Daemon, Database, Flavor, NO_GUARD, PRODUCT_RULE, Redis, Relay, Shop, UNGUARDED, each, gtid_modes, numbered,
    query, restock, wait_for,
};

const PATIENT_SYNC: &str = "/sync?timeout=30s";

#[test]
fn concurrent_writers_each_read_their_own_writes() {
    each(gtid_modes(), |(flavor, gtids)| {
        let shop = Shop::alone(flavor, flavor.gtid_flags(gtids));
        let daemon = shop.daemon(UNGUARDED).started();
        let write_and_read = |id| {
            let (mut connection, key) = (shop.connect(), format!("product:{id}"));
            for round in 0..60 {
                shop.cache.set(&key, "outdated");
                query(&mut connection, &format!("UPDATE product SET stock = stock + 1 WHERE id = {id}"));
                assert_eq!(daemon.get(PATIENT_SYNC).0, 200);
                assert!(!shop.cache.has(&key), "{key} in round {round}");
            }
        };
        thread::scope(|scope| (1..=3).for_each(|id| drop(scope.spawn(move || write_and_read(id)))));

        // The log can end in something other than a watched row.
        let endings = [
            "DO 0",
            "INSERT INTO category VALUES (30, 'Unwatched')",
            "CREATE TABLE other (id INT)",
            "FLUSH BINARY LOGS",
            "FLUSH PRIVILEGES",
            "BEGIN; DELETE FROM product; ROLLBACK",
        ];
        each(endings, |ending| {
            shop.sql(ending);
            assert_eq!(daemon.get(PATIENT_SYNC).0, 200);
        });
    });
}

#[test]
fn it_waits_for_slow_work_too() {
    let cases = [
        ("pattern: 'page:*'", "DELETE FROM product"),
        ("key: 'page:{id}'", "TRUNCATE product"),
        ("key: 'page:{n}', lookup: 'SELECT :id + SLEEP(0.3) DIV 1 AS n'", "DELETE FROM product"),
        ("key: 'page:{id}', action: refresh", "DELETE FROM product"),
    ];
    each(cases, |(rule, change)| {
        let shop = Shop::usual();
        shop.cache.fill(&numbered("ballast:", 1..=10_000));
        let rules = format!("rules: [{{table: shop.product, {rule}}}]");
        let daemon = shop.daemon(&[&rules, NO_GUARD, "sweep: {rate: 10000}"]).started();
        shop.cache.fill(&numbered("page:", 1..=3));
        shop.sql(change);
        assert_eq!(daemon.get(PATIENT_SYNC).0, 200);
        assert_eq!(shop.cache.keys("page:*"), [""; 0]);
    });
}

#[test]
fn it_times_out_while_either_side_is_away() {
    let shop = Shop::usual();
    let relays = shop.relays();
    let daemon = relays.daemon(UNGUARDED).started();
    each([("mysql", false), ("mysql", true), ("redis", false), ("redis", true)], |(side, silently)| {
        let relay = if side == "mysql" { &relays.to_db } else { &relays.to_cache };
        shop.cache.fill(&["product:1"]);
        relay.refuse(true);
        if silently {
            relay.freeze()
        } else {
            relay.cut()
        }
        shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 1");
        let answer = daemon.get("/sync?timeout=500ms").0;
        relay.refuse(false);
        relay.cut();
        assert_eq!(answer, 504);
        daemon.sync();
        assert!(!shop.cache.has("product:1"));
    });
}

#[test]
fn concurrent_calls_share_their_queries_but_not_an_earlier_calls() {
    let shop = Shop::alone(Flavor::usual(), &[]);
    let relay = Relay::to(shop.db.port());
    let sections = [PRODUCT_RULE, NO_GUARD];
    let daemon = Daemon::between(&Database::url_at(relay.port()), &shop.cache.url(), &sections).started();
    daemon.sync();
    relay.delay(Duration::from_millis(100));
    let call = || assert_eq!(daemon.get(PATIENT_SYNC).0, 200);

    let before = shop.db.counter("Questions");
    thread::scope(|scope| (0..100).for_each(|_| drop(scope.spawn(call))));
    let queries = shop.db.counter("Questions") - before;
    assert!(queries < 50, "{queries} queries for 100 calls");

    // The write falls between the server's answer to the first call and that answer's arrival.
    for _ in 0..3 {
        shop.cache.fill(&["product:1"]);
        thread::scope(|scope| {
            scope.spawn(call);
            thread::sleep(Duration::from_millis(150));
            shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 1");
            call();
            assert!(!shop.cache.has("product:1"));
        });
    }
}

/// `/sync` may take its time, but once it answers 200 the key must be gone.
#[track_caller]
fn expect_no_false_word(daemon: &Daemon, cache: &Redis) {
    assert!(daemon.get("/sync?timeout=1s").0 != 200 || !cache.has("product:1"));
}

#[test]
fn it_does_not_vouch_for_a_primary_that_was_replaced() {
    each(["in the list", "behind the address", "left writable behind the address"], |how| {
        let flags = Flavor::usual().gtid_flags(true);
        let shop = Shop::alone(Flavor::usual(), flags);
        let second = Database::start(Flavor::usual(), flags);
        second.follow(&shop.db);
        second.sql("SET GLOBAL read_only = ON");
        let relays = shop.relays();
        let mut daemon = relays.daemon(&[PRODUCT_RULE]);
        if how == "in the list" {
            let url = format!("'{}'", Database::url_at(relays.to_db.port()));
            daemon.write_config(&daemon.config().replace(&url, &format!("[{url}, '{}']", second.url())));
        }
        daemon.start();
        shop.cache.fill(&["product:1"]);
        if how != "left writable behind the address" {
            shop.sql("SET GLOBAL read_only = ON");
        }
        if how != "in the list" {
            relays.to_db.retarget(second.port());
        }
        second.promote();
        restock(&second, 1..=1);
        expect_no_false_word(&daemon, &shop.cache);
        daemon.sync();
        assert!(!shop.cache.has("product:1"));
    });
}

#[test]
fn it_vouches_for_a_replica_that_was_chosen_and_not_for_one_that_stands_in() {
    let flags = Flavor::usual().gtid_flags(true);
    let shop = Shop::alone(Flavor::usual(), flags);
    let replica = Database::start(Flavor::usual(), flags);
    replica.follow(&shop.db);
    replica.sql("SET GLOBAL read_only = ON");
    Daemon::between(&replica.url(), &shop.cache.url(), &[PRODUCT_RULE]).started().sync();

    let relays = shop.relays();
    relays.to_db.cut_off();
    let mut daemon = relays.daemon(&[PRODUCT_RULE]);
    let url = format!("'{}'", Database::url_at(relays.to_db.port()));
    daemon.write_config(&daemon.config().replace(&url, &format!("[{url}, '{}']", replica.url())));
    daemon.start();
    assert_eq!(daemon.get("/sync?timeout=1s").0, 504);
    relays.to_db.refuse(false);
    daemon.sync();
}

#[test]
fn it_waits_for_redis_replicas_that_are_behind_or_cut_off() {
    each([true, false], |is_cut_off| {
        let shop = Shop::usual();
        let link = Relay::to(shop.cache.port());
        shop.cache.call::<()>(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
        shop.cache.fill(&["product:1"]);
        let mut replica = Redis::start_with(shop.cache.flavor, &["--replicaof", "127.0.0.1", &link.port().to_string()]);
        wait_for("the replica to have the key", || replica.try_call(&["EXISTS", "product:1"]) == Ok(true));
        let daemon = shop.daemon(&[PRODUCT_RULE]).started();
        daemon.sync();
        if is_cut_off {
            link.cut_off()
        } else {
            link.freeze()
        }
        restock(&shop.db, 1..=1);
        expect_no_false_word(&daemon, &replica);
        replica.kill();
        link.cut();
        daemon.sync();
    });
}
