//! No stale value stays when the guard is interrupted, blind or overrun.

use std::time::Instant;

use crate::support::{
    Cache, CacheFlavor, Daemon, Database, Flavor, LONG_GUARD, MOST_GROWTH_MIB, PRODUCT_RULE, Redis, Relay, Shop, each,
    numbered, numbers,
};

const SHORT_GUARD: &str = "guard: {window: 4s}";

#[test]
fn a_window_outlives_the_process() {
    each(["KILL", "TERM"], |signal| {
        let shop = Shop::usual();
        let mut daemon = shop.daemon(&[PRODUCT_RULE, LONG_GUARD]).started();
        let old = [1, 2].map(|id| shop.restock_and_sync(&daemon, id));
        // Long enough for a checkpoint that ignored the window to be saved.
        std::thread::sleep(std::time::Duration::from_millis(1500));
        daemon.signal(signal);
        daemon.exit_code();
        shop.cache.set("product:1", &old[0]);
        daemon.start();
        shop.cache.expect_gone(&["product:1"]);

        daemon.sync();
        shop.cache.set("product:2", &old[1]);
        shop.cache.expect_gone(&["product:2"]);
    });
}

#[test]
fn a_fill_while_the_connection_is_down_goes_and_tracking_resumes() {
    each([Relay::cut, Relay::freeze], |interrupt| {
        let shop = Shop::usual();
        let relay = Relay::to(shop.cache.port());
        let through_relay = Redis::url_at(relay.port());
        let daemon = Daemon::between(&shop.db.url(), &through_relay, &[PRODUCT_RULE, LONG_GUARD]).started();
        let old = shop.restock_and_sync(&daemon, 1);
        relay.refuse(true);
        interrupt(&relay);
        shop.cache.set("product:1", &old);
        relay.refuse(false);
        shop.cache.expect_gone(&["product:1"]);

        shop.cache.set("product:2", &shop.restock_and_sync(&daemon, 2));
        shop.cache.expect_gone(&["product:2"]);
    });
}

#[test]
fn the_loss_of_the_tracking_connection_alone_is_noticed() {
    let shop = Shop::usual();
    let daemon = shop.daemon(&[PRODUCT_RULE, LONG_GUARD]).started();
    let old = shop.restock_and_sync(&daemon, 1);
    let clients: String = shop.cache.call(&["CLIENT", "LIST"]);
    let mut kill_and_fill = redis::pipe();
    for client in clients.lines() {
        let field = |name| client.split(' ').find_map(|pair| pair.strip_prefix(name)).unwrap();
        if field("flags=").contains('t') {
            kill_and_fill.cmd("CLIENT").arg(&["KILL", "ID", field("id=")]);
        }
    }
    assert!(!kill_and_fill.is_empty(), "nobody tracks:\n{clients}");
    kill_and_fill.set("product:1", old).exec(&mut shop.cache.connect()).unwrap();
    shop.cache.expect_gone(&["product:1"]);
}

#[test]
fn without_tracking_a_stale_value_goes_when_the_window_closes() {
    let refusals: [&[&str]; 3] = [
        &["--user", "default", "on", "nopass", "~*", "&*", "+@all", "-client|tracking"],
        &["--rename-command", "CLIENT", ""],
        &["--rename-command", "HELLO", ""],
    ];
    each(refusals, |flags| {
        let mut shop = Shop::usual();
        shop.cache = Redis::start_with(CacheFlavor::Redis8, flags);
        let daemon = shop.daemon(&[PRODUCT_RULE, SHORT_GUARD]).started();
        shop.cache.fill(&["product:2"]);
        shop.cache.set("product:1", &shop.restock_and_sync(&daemon, 1));
        shop.cache.expect_gone(&["product:1"]);
        shop.cache.expect_kept(&["product:2"]);
        if !flags.contains(&"HELLO") {
            assert_eq!(daemon.metric("unstale_guard_tracking"), 0.0);
        }
    });
}

#[test]
fn keys_past_the_cap_are_cleared_when_the_window_closes() {
    let shop = Shop::usual();
    shop.add_products(4..=3000);
    let daemon = shop.daemon(&[PRODUCT_RULE, "guard: {window: 4s, keys: 100}"]).started();
    shop.cache.fill(&["product:1"]);
    shop.sql("UPDATE product SET stock = 1 WHERE id > 3");
    daemon.sync();
    assert!(daemon.metric("unstale_guard_keys") <= 100.0);
    let keys = numbered("product:", 4..=3000);
    shop.cache.fill(&keys);
    shop.cache.expect_gone(&keys);
    shop.cache.expect_kept(&["product:1"]);
    assert!(daemon.metric("unstale_second_passes_total") > 0.0);
}

#[test]
fn a_value_that_cannot_be_judged_for_want_of_mysql_goes() {
    let shop = Shop::usual();
    let relay = Relay::to(shop.db.port());
    let sections = [PRODUCT_RULE, SHORT_GUARD];
    let daemon = Daemon::between(&Database::url_at(relay.port()), &shop.cache.url(), &sections).started();
    let old = shop.restock_and_sync(&daemon, 1);
    relay.cut_off();
    shop.cache.set("product:1", &old);
    shop.cache.expect_gone(&["product:1"]);
}

#[test]
fn row_reads_keep_to_their_rate_and_every_stale_value_still_goes() {
    let shop = Shop::usual();
    shop.add_products(4..=5000);
    let daemon = shop.daemon(&[PRODUCT_RULE, "guard: {window: 4s, rate: 100}"]).started();
    shop.sql("UPDATE product SET stock = 1");
    daemon.sync();
    let (keys, start) = (numbered("product:", 1..=5000), Instant::now());
    shop.cache.fill_with(&keys, r#"{"stock":0}"#);
    shop.cache.expect_gone(&keys);
    let reads = daemon.metric("unstale_row_reads_total");
    assert!(reads <= 100.0 * (start.elapsed().as_secs_f64() + 2.0), "{reads} reads in {:?}", start.elapsed());
}

#[test]
fn memory_is_capped_under_many_changes_and_large_fills() {
    let shop = Shop::alone(Flavor::usual(), &[]);
    shop.sql("CREATE TABLE visit (id INT PRIMARY KEY)");
    let padding = "x".repeat(100);
    let keys: Vec<_> = (0..8).map(|n| format!("visit:{n}:{padding}:{{id}}")).collect();
    let daemon = shop.daemon(&[&format!("rules: [{{table: shop.visit, key: {keys:?}}}]"), LONG_GUARD]).started();
    let idle = daemon.peak_mib();
    shop.sql(&format!("INSERT INTO visit SELECT n FROM {} ORDER BY n", numbers(1..=100_000)));
    daemon.sync();

    // Small values first, so that the large ones come as a surprise.
    let small = numbered(&format!("visit:1:{padding}:"), 98_001..=100_000);
    shop.cache.fill(&small);
    shop.cache.expect_gone(&small);
    let filled = numbered(&format!("visit:0:{padding}:"), 99_801..=100_000);
    let fill = "for _, key in ipairs(KEYS) do redis.call('SETRANGE', key, 1000000, 'x') end";
    redis::cmd("EVAL").arg(fill).arg(filled.len()).arg(&filled).exec(&mut shop.cache.connect()).unwrap();
    shop.cache.expect_gone(&filled);
    assert!(daemon.peak_mib() - idle < MOST_GROWTH_MIB, "from {idle} to {} MiB", daemon.peak_mib());
}

#[test]
fn a_flood_leaves_room_for_the_next_change() {
    let shop = Shop::usual();
    shop.add_products(4..=3000);
    let daemon = shop.daemon(&[PRODUCT_RULE, "guard: {window: 10m, keys: 300}"]).started();
    shop.sql("UPDATE product SET stock = 1 WHERE id > 3");
    let old = shop.restock_and_sync(&daemon, 1);
    shop.cache.set("product:1", &old);
    shop.cache.expect_gone(&["product:1"]);
}
