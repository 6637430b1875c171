//! Which keys exist, and for how long, as their rows come and go.

use std::collections::HashSet;

use crate::support::{Cache, Daemon, LONG_GUARD, NO_GUARD, Shop, each, numbered, stock_in, wait_for};

#[derive(Clone, Copy, Debug)]
enum Shape {
    Json,
    Hash,
    Query,
}

#[derive(Clone, Copy, Debug)]
struct Writer {
    mirrors: bool,
    shape: Shape,
}

impl Writer {
    fn all() -> impl Iterator<Item = Self> {
        let shapes = [Shape::Json, Shape::Hash, Shape::Query];
        shapes.into_iter().flat_map(|shape| [false, true].map(|mirrors| Self { mirrors, shape }))
    }

    fn start(self, shop: &Shop, settings: &str, guard: &str) -> Daemon {
        let action = if self.mirrors { "mirror" } else { "refresh" };
        let value = match self.shape {
            Shape::Json => "columns: stock",
            Shape::Hash => "columns: stock, type: hash",
            Shape::Query => r#"query: "SELECT JSON_OBJECT('stock', stock) FROM shop.product WHERE id = :id""#,
        };
        let rule = format!("table: shop.product, key: 'product:{{id}}', action: {action}, value: {{{value}}}");
        shop.daemon(&[&format!("rules: [{{{rule}, {settings}}}]"), guard]).started()
    }

    fn put(self, shop: &Shop, key: &str, stock: i64) {
        match self.shape {
            Shape::Hash => shop.cache.call(&["HSET", key, "stock", &stock.to_string()]),
            _ => shop.cache.set(key, &format!(r#"{{"stock":{stock}}}"#)),
        }
    }

    fn stock(self, shop: &Shop, key: &str) -> Option<i64> {
        match self.shape {
            Shape::Hash => shop.cache.call(&["HGET", key, "stock"]),
            _ => stock_in(&shop.cache.get(key)?),
        }
    }
}

fn ttl(shop: &Shop, key: &str) -> i64 {
    shop.cache.call(&["TTL", key])
}

#[test]
fn a_refresh_leaves_cold_rows_out_and_a_mirror_has_them_all() {
    each(Writer::all(), |writer| {
        let shop = Shop::usual();
        let daemon = writer.start(&shop, "", NO_GUARD);
        writer.put(&shop, "product:1", 5);
        writer.put(&shop, "product:3", 40);
        shop.sql(
            "UPDATE product SET stock = 0 WHERE id < 3; INSERT INTO product (id, stock) VALUES (4, 4);
             UPDATE product SET id = 5 WHERE id = 3",
        );
        daemon.sync();
        let stocks = [1, 2, 3, 4, 5].map(|id| writer.stock(&shop, &format!("product:{id}")));
        let cold = |stock| writer.mirrors.then_some(stock);
        assert_eq!(stocks, [Some(0), cold(0), None, cold(4), cold(40)]);

        shop.sql("DELETE FROM product");
        daemon.sync();
        assert_eq!(shop.cache.keys("product:?"), [""; 0]);
        shop.expect_bystanders();
    });
}

#[test]
fn expiry_is_the_ttl_plus_a_spread() {
    each(Writer::all(), |writer| {
        let shop = Shop::usual();
        shop.add_products(4..=60);
        let daemon = writer.start(&shop, "ttl: 1h, jitter: 30m", NO_GUARD);
        let keys = numbered("product:", 1..=60);
        keys.iter().for_each(|key| writer.put(&shop, key, 0));
        shop.sql("UPDATE product SET stock = 77");
        daemon.sync();
        let ttls: Vec<_> = keys.iter().map(|key| ttl(&shop, key)).collect();
        assert!(ttls.iter().all(|ttl| (3500..=5400).contains(ttl)), "{ttls:?}");
        assert!(ttls.iter().map(|ttl| ttl / 60).collect::<HashSet<_>>().len() > 10, "{ttls:?}");
    });
}

#[test]
fn a_deleted_or_hidden_row_leaves_the_missing_value_until_it_is_back() {
    each(Writer::all(), |writer| {
        let shop = Shop::usual();
        let settings = "ttl: 1h, exists: {category_id: [10, 20]}, missing: {value: '*', ttl: 2m}";
        let daemon = writer.start(&shop, settings, NO_GUARD);
        let keys = numbered("product:", 1..=3);
        keys.iter().for_each(|key| writer.put(&shop, key, 0));
        shop.sql(
            "DELETE FROM product WHERE id = 1; UPDATE product SET category_id = 0 WHERE id = 2;
             UPDATE product SET category_id = NULL WHERE id = 3",
        );
        daemon.sync();
        for key in &keys {
            assert_eq!(shop.cache.get(key).as_deref(), Some("*"), "{key}");
            assert!((1..=120).contains(&ttl(&shop, key)), "{key}");
        }

        shop.sql("INSERT INTO product (id) VALUES (1); UPDATE product SET category_id = 20, stock = 8");
        daemon.sync();
        for key in &keys {
            assert_eq!(writer.stock(&shop, key), Some(8), "{key}");
            assert!(ttl(&shop, key) > 3000, "{key}");
        }
    });
}

#[test]
fn a_soft_deleted_row_is_not_brought_back_by_a_later_change() {
    each(Writer::all(), |writer| {
        let shop = Shop::usual();
        let daemon = writer.start(&shop, "exists: {category_id: [10, 20]}", NO_GUARD);
        writer.put(&shop, "product:1", 5);
        for change in ["category_id = 0", "stock = 9"] {
            shop.sql(&format!("UPDATE product SET {change} WHERE id = 1"));
            daemon.sync();
            assert!(!shop.cache.has("product:1"), "after {change}");
        }
    });
}

#[test]
fn whatever_the_key_held_does_not_outlast_a_change() {
    each(Writer::all(), |writer| {
        let shop = Shop::usual();
        let daemon = writer.start(&shop, "", NO_GUARD);
        daemon.sync();
        shop.cache.set("product:1", "\0unstale:lease:5eed");
        let retype = "redis.call('DEL', 'product:2', 'product:3'); redis.call('RPUSH', 'product:2', 'a list')
                      redis.call('HSET', 'product:3', 'other', 'field')";
        shop.cache.call::<()>(&["EVAL", retype, "0"]);
        shop.sql("UPDATE product SET stock = 0");
        daemon.sync();
        for key in numbered("product:", 1..=3).iter().filter(|key| writer.mirrors || shop.cache.has(key)) {
            assert_eq!(writer.stock(&shop, key), Some(0), "{key}");
        }
    });
}

#[test]
fn the_guard_accepts_the_daemons_writes_and_mends_a_mirror() {
    each(Writer::all(), |writer| {
        let shop = Shop::usual();
        let daemon = writer.start(&shop, "ttl: 1h", LONG_GUARD);
        writer.put(&shop, "product:1", 5);
        shop.restock_and_sync(&daemon, 1);
        shop.cache.expect_kept(&["product:1"]);
        assert_eq!(writer.stock(&shop, "product:1"), Some(6));
        assert_eq!(daemon.metric("unstale_guard_evictions_total"), 0.0);

        writer.put(&shop, "product:1", 5);
        wait_for("the late value to go", || {
            let stock = writer.stock(&shop, "product:1");
            assert!(stock.is_some() || !writer.mirrors, "the mirrored key was removed");
            stock != Some(5)
        });
    });
}

#[test]
fn a_refreshed_key_outlasts_its_window() {
    let shop = Shop::usual();
    let writer = Writer { mirrors: false, shape: Shape::Json };
    let daemon = writer.start(&shop, "", "guard: {window: 1s}");
    writer.put(&shop, "product:1", 5);
    shop.restock_and_sync(&daemon, 1);
    wait_for("the window to close", || daemon.metric("unstale_guard_keys") == 0.0);
    shop.cache.expect_kept(&["product:1"]);
}

#[test]
fn a_full_redis_keeps_no_old_value_and_a_mirror_recovers() {
    each(Writer::all(), |writer| {
        let shop = Shop::usual();
        let _daemon = writer.start(&shop, "", NO_GUARD);
        writer.put(&shop, "product:1", 5);
        shop.cache.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        shop.sql("UPDATE product SET stock = 6 WHERE id = 1");
        wait_for("the old value to go", || writer.stock(&shop, "product:1") != Some(5));
        shop.cache.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
        wait_for("the mirror to be whole", || !writer.mirrors || writer.stock(&shop, "product:1") == Some(6));
    });
}

#[test]
fn a_query_that_gives_no_value_leaves_no_old_one_and_stops_nothing() {
    let queries = [
        "SELECT stock FROM shop.product WHERE id = :id AND stock > 0",
        "SELECT NULLIF(stock, 0) FROM shop.product WHERE id = :id",
        "SELECT (SELECT p.stock FROM shop.product p WHERE p.stock = q.stock) FROM shop.product q WHERE id = :id",
        "SELECT stock + SLEEP(IF(stock = 0, 20, 0)) FROM shop.product WHERE id = :id",
    ];
    each(queries, |query| {
        let shop = Shop::usual();
        let rules = format!(
            "rules: [{{table: shop.product, key: 'product:{{id}}', action: refresh, value: {{query: '{query}'}}}}]"
        );
        let daemon = shop.daemon(&[&rules, NO_GUARD, "lookup: {timeout: 500ms}"]).started();
        shop.cache.fill(&["product:1"]);
        shop.sql("UPDATE product SET stock = 0 WHERE id < 3");
        daemon.sync();
        assert_eq!(shop.cache.get("product:1"), None);
        shop.cache.fill(&["product:3"]);
        shop.restock_and_sync(&daemon, 3);
        assert_eq!(shop.cache.get("product:3").as_deref(), Some("41"));
    });
}
