//! One field of a hash that many rows share.

use crate::support::{Cache, Daemon, LONG_GUARD, NO_GUARD, Shop, each, literal, wait_for};

fn start(shop: &Shop, settings: &str, guard: &str) -> Daemon {
    let rules = format!("rules: [{{table: shop.product, key: 'shelf:{{category_id}}', {settings}}}]");
    shop.daemon(&[&rules, guard]).started()
}

fn fill(shop: &Shop, key: &str, fields: &[&str]) {
    let pairs = fields.iter().flat_map(|&field| [field, "outdated"]);
    shop.cache.call::<()>(&["HSET", key].into_iter().chain(pairs).collect::<Vec<_>>());
}

fn fields(shop: &Shop, key: &str) -> Vec<String> {
    let mut fields: Vec<String> = shop.cache.call(&["HKEYS", key]);
    fields.sort();
    fields
}

#[test]
fn only_the_rows_field_goes_also_in_a_sweep() {
    let shop = Shop::usual();
    let daemon = start(&shop, "field: '{id}'", NO_GUARD);
    fill(&shop, "shelf:10", &["1", "2", "title"]);
    fill(&shop, "shelf:20", &["1", "3"]);
    shop.sql("UPDATE product SET category_id = 20 WHERE id = 1");
    daemon.sync();
    assert_eq!([fields(&shop, "shelf:10"), fields(&shop, "shelf:20")], [vec!["2", "title"], vec!["3"]]);

    shop.sql("TRUNCATE product");
    daemon.sync();
    assert_eq!([fields(&shop, "shelf:10"), fields(&shop, "shelf:20")], [vec!["title"], vec![]]);
}

#[test]
fn any_text_can_name_a_field() {
    let shop = Shop::usual();
    let daemon = start(&shop, "field: '{name}'", NO_GUARD);
    each(["*", "a:b", "nul\0byte", "\u{1f}", "two words\r\n", "ÿ", ""].into_iter().enumerate(), |(n, name)| {
        fill(&shop, "shelf:10", &[name, "other"]);
        shop.sql(&format!("INSERT INTO product (id, category_id, name) VALUES (100 + {n}, 10, {})", literal(name)));
        daemon.sync();
        assert_eq!(fields(&shop, "shelf:10"), ["other"]);
    });
}

#[test]
fn a_key_that_is_no_hash_stops_nothing() {
    each(["field: '{id}'", "field: '{id}', action: refresh", "field: '{id}', action: mirror"], |settings| {
        let shop = Shop::usual();
        let daemon = start(&shop, settings, NO_GUARD);
        shop.cache.set("shelf:10", "a string");
        fill(&shop, "shelf:20", &["3", "title"]);
        shop.sql("UPDATE product SET stock = 0; DELETE FROM product WHERE id = 3");
        daemon.sync();
        assert_eq!(fields(&shop, "shelf:20"), ["title"]);
    });
}

#[test]
fn a_field_is_refreshed_or_mirrored_and_the_hash_keeps_its_expiry() {
    each([("refresh", vec!["1", "title"]), ("mirror", vec!["1", "2", "title"])], |(action, expected)| {
        let shop = Shop::usual();
        let daemon = start(&shop, &format!("field: '{{id}}', action: {action}, value: {{columns: stock}}"), NO_GUARD);
        fill(&shop, "shelf:10", &["1", "title"]);
        shop.cache.call::<()>(&["EXPIRE", "shelf:10", "3600"]);
        shop.sql("UPDATE product SET stock = 0");
        daemon.sync();
        assert_eq!(fields(&shop, "shelf:10"), expected);
        assert_eq!(shop.cache.call::<String>(&["HGET", "shelf:10", "1"]), r#"{"stock":0}"#);
        assert!(shop.cache.call::<i64>(&["TTL", "shelf:10"]) > 3000);
    });
}

#[test]
fn a_stalled_readers_field_goes_and_its_neighbours_stay() {
    let shop = Shop::usual();
    let daemon = start(&shop, "field: '{id}'", LONG_GUARD);
    let old = shop.restock_and_sync(&daemon, 1);
    shop.cache.call::<()>(&["HSET", "shelf:10", "1", &old, "2", "opaque"]);
    wait_for("the late field to go", || fields(&shop, "shelf:10") == ["2"]);
}
