//! In-process caches hear of every key that changes, however it came to.

use crate::support::{Cache, LONG_GUARD, Listener, NO_GUARD, Shop, each, exited};

const RULES: &str = "rules:
  - {table: shop.product, key: 'product:{id}', publish: local}
  - {table: shop.product, key: 'quiet:{id}'}";

#[test]
fn a_key_is_announced_whether_or_not_redis_had_it() {
    let shop = Shop::usual();
    let mut listener = Listener::on(&shop.cache, "local");
    let daemon = shop.daemon(&[RULES, NO_GUARD, "protect: ['product:3']"]).started();
    shop.cache.fill(&["product:1"]);
    shop.sql("DELETE FROM product");
    daemon.sync();
    let mut heard = listener.heard();
    heard.sort();
    heard.dedup();
    assert_eq!(heard, ["product:1", "product:2"]);
}

#[test]
fn the_announcement_follows_the_change_to_redis() {
    let rules = [
        "key: 'product:{id}'",
        "key: 'product:{id}', action: refresh",
        "key: 'product:{id}', action: mirror",
        "pattern: 'product:{id}*'",
        "key: 'product:{n}', lookup: 'SELECT id AS n FROM shop.product WHERE id = :id'",
    ];
    each(rules, |rule| {
        let shop = Shop::usual();
        // With Redis's own notices on the same channel, one subscriber sees both in order.
        let channel = "__keyspace@0__:product:1";
        let rules = format!("rules: [{{table: shop.product, {rule}, publish: '{channel}'}}]");
        let daemon = shop.daemon(&[&rules, NO_GUARD]).started();
        shop.cache.fill(&["product:1"]);
        shop.cache.call::<()>(&["CONFIG", "SET", "notify-keyspace-events", "K$g"]);
        let mut listener = Listener::on(&shop.cache, channel);
        shop.restock_and_sync(&daemon, 1);
        let heard = listener.heard();
        let last = |wanted: &[&str]| heard.iter().rposition(|message| wanted.contains(&&**message));
        assert!(last(&["del", "set"]).is_some() && last(&["product:1"]) > last(&["del", "set"]), "{heard:?}");
    });
}

#[test]
fn a_refresh_announces_a_key_that_only_a_local_cache_has() {
    let shop = Shop::usual();
    let mut listener = Listener::on(&shop.cache, "local");
    let rules = "rules: [{table: shop.product, key: 'product:{id}', action: refresh, publish: local}]";
    shop.restock_and_sync(&shop.daemon(&[rules]).started(), 1);
    listener.expect("product:1");
}

#[test]
fn evictions_sweeps_replays_and_fixes_are_announced() {
    let shop = Shop::usual();
    let mut listener = Listener::on(&shop.cache, "local");
    let mut daemon = shop.daemon(&[RULES, LONG_GUARD]).started();
    let start = shop.db.position();
    let old = shop.restock_and_sync(&daemon, 1);
    listener.heard();
    shop.cache.set("product:1", &old);
    listener.expect("product:1");

    daemon.kill();
    listener.heard();
    exited(0, &daemon.cli(&["replay", "--from", &start]));
    listener.expect("product:1");
    shop.cache.set("product:1", &old);
    daemon.cli(&["audit", "--fix"]);
    listener.expect("product:1");

    daemon.start();
    shop.cache.fill(&["product:2"]);
    shop.sql("TRUNCATE product");
    assert!(listener.expect("product:*").contains(&"product:2".into()));
}
