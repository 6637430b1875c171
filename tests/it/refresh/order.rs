//! An old value never replaces a newer one, and a mirrored key goes only with its row.

use redis::Commands;

use crate::support::{Background, Cache, Flavor, Listener, NO_GUARD, Shop, each, exited, stock_in, wait_for};

const RULES: &str = "rules:
  - {name: fresh, table: shop.product, key: 'product:{id}', action: refresh, value: {case: camel}}
  - {name: mirror, table: shop.product, key: 'mirror:{id}', action: mirror, value: {case: camel}}";

/// Fails if the stock under one of the keys ever falls, or if a mirrored key goes.
fn watch(shop: &Shop, keys: &[&'static str]) -> Background {
    Background::repeat(keys.iter().map(|&key| {
        let (mut cache, mut highest) = (shop.cache.connect(), None);
        move || {
            let stock = cache.get::<_, Option<String>>(key).unwrap().and_then(|value| stock_in(&value));
            assert!(
                stock >= highest || (stock.is_none() && !key.starts_with("mirror")),
                "{key}: {highest:?}, {stock:?}"
            );
            highest = highest.max(stock);
            std::thread::sleep(std::time::Duration::from_micros(300));
        }
    }))
}

#[test]
fn values_only_move_forward_through_crashes_and_replays_beside_writers() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::shared(flavor, flavor.gtid_flags(true));
        let mut daemon = shop.daemon(&[RULES]).started();
        let start = shop.db.position();
        shop.cache_products();
        let _watch = watch(&shop, &["product:1", "mirror:1"]);
        let writers = Background::writers(&shop, 3, 1..=3);
        for _ in 0..2 {
            writers.wait_for_steps(300);
            daemon.kill();
            writers.wait_for_steps(300);
            daemon.start();
            exited(0, &daemon.cli(&["replay", "--from", &start]));
        }
        drop(writers);
        daemon.sync();
        assert_eq!(shop.stale_and_absent("product").0, [""; 0]);
        assert_eq!(shop.stale_and_absent("mirror"), (vec![], vec![]));
    });
}

#[test]
fn a_backlog_on_one_key_becomes_a_few_writes_of_the_present_value() {
    let shop = Shop::usual();
    let mut daemon = shop.daemon(&[RULES, NO_GUARD]).started();
    shop.restock_and_sync(&daemon, 1);
    daemon.stop();
    shop.sql(&"UPDATE product SET stock = stock + 1 WHERE id = 1;".repeat(1000));
    shop.sql("DELETE FROM product WHERE id = 1; INSERT INTO product (id, stock) VALUES (1, 5000)");
    shop.cache.set("product:1", &shop.product_json(1));
    shop.cache.call::<()>(&["CONFIG", "SET", "notify-keyspace-events", "K$g"]);
    let mut events = Listener::on(&shop.cache, "__keyspace@0__:mirror:1");
    let _watch = watch(&shop, &["product:1", "mirror:1"]);
    daemon.start();
    daemon.sync();
    assert_eq!(shop.cache.json("mirror:1")["stock"], 5000);
    let events = events.heard();
    assert!((1..50).contains(&events.len()) && events.iter().all(|event| event == "set"), "{events:?}");
}

#[test]
fn a_replay_of_an_old_stretch_writes_nothing_old() {
    let shop = Shop::usual();
    let start = shop.db.position();
    shop.sql("UPDATE product SET stock = 100; DELETE FROM product WHERE id = 3");
    let end = shop.db.position();
    shop.sql("UPDATE product SET stock = 200; DELETE FROM product WHERE id = 2");
    shop.sql("INSERT INTO product (id, stock) VALUES (3, 300)");
    shop.cache_products();
    exited(0, &shop.daemon(&[RULES]).cli(&["replay", "--from", &start, "--to", &end]));
    assert_eq!(shop.stale_and_absent("product").0, [""; 0]);
    assert_eq!(shop.stale_and_absent("mirror"), (vec![], vec![]));
    assert!(!shop.cache.has("mirror:2"));
}

#[test]
fn a_partial_row_image_gives_a_whole_value() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::shared(flavor, flavor.gtid_flags(true));
        shop.sql("ALTER TABLE product ADD UNIQUE (sku)");
        let by_sku = "  - {table: shop.product, key: 'sku:{sku}', action: mirror, value: {columns: stock}}";
        let daemon = shop.daemon(&[RULES, by_sku, NO_GUARD]).started();
        shop.restock_and_sync(&daemon, 1);
        shop.cache_products();
        let _watch = watch(&shop, &["mirror:1"]);
        shop.sql("SET binlog_row_image = MINIMAL; UPDATE product SET stock = 9 WHERE id = 1");
        daemon.sync();
        let row: serde_json::Value = serde_json::from_str(&shop.product_json(1)).unwrap();
        assert_eq!(shop.cache.json("mirror:1"), row);
        assert!(!shop.cache.has("product:1") || shop.cache.json("product:1") == row);
        assert_eq!(shop.cache.json("sku:KET-1")["stock"], 9);

        shop.sql("SET binlog_row_image = MINIMAL; UPDATE product SET sku = 'KET-9' WHERE id = 1");
        daemon.sync();
        assert!(!shop.cache.has("sku:KET-1"));
        assert_eq!(shop.cache.json("sku:KET-9")["stock"], 9);
    });
}

#[test]
fn where_another_rule_sweeps_a_mirror_reads_the_rows_again() {
    let shop = Shop::alone(Flavor::usual(), &[]);
    let mut daemon = shop.daemon(&[RULES, NO_GUARD, "sweep: {gap: 10ms}"]).started();
    shop.sql("UPDATE product SET stock = 50");
    daemon.sync();
    let watch = watch(&shop, &["mirror:1"]);
    let expect_mirrored = || {
        assert_eq!(shop.stale_and_absent("mirror"), (vec![], vec![]));
        assert_eq!(shop.cache.keys("mirror:*").len().to_string(), shop.value("SELECT COUNT(*) FROM product"));
    };
    let changes = [
        "SET binlog_format = STATEMENT; UPDATE product SET stock = stock + 1",
        "SET binlog_format = STATEMENT; DELETE FROM product WHERE id = 2",
        "SET binlog_format = STATEMENT; INSERT INTO product (id, stock) VALUES (4, 4)",
        "CREATE TABLE next LIKE product; INSERT INTO next (id, stock) VALUES (1, 60), (5, 5);
         RENAME TABLE product TO previous, next TO product",
    ];
    each(changes, |change| {
        shop.sql(change);
        daemon.sync();
        expect_mirrored();
    });

    daemon.kill();
    shop.sql("UPDATE product SET stock = 70; INSERT INTO product (id, stock) VALUES (6, 6)");
    shop.db.purge_log();
    daemon.start();
    daemon.sync();
    expect_mirrored();

    shop.sql("ALTER TABLE product ADD colour VARCHAR(9) DEFAULT 'red'");
    wait_for("the new column", || shop.cache.json("mirror:1")["colour"] == "red");
    drop(watch);
    shop.sql("TRUNCATE product");
    daemon.sync();
    assert_eq!(shop.cache.keys("mirror:*"), [""; 0]);
}
