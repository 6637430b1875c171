//! `/sync` answers 200 only when all that was committed before the call is applied.

use std::thread;
use std::time::Duration;

use crate::support::{
    Cache, Daemon, Database, Flavor, NO_GUARD, PRODUCT_RULE, Relay, Shop, UNGUARDED, each, gtid_modes, numbered, query,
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
