//! A refresh adds and removes nothing that the application chose.

use std::collections::BTreeMap;

use crate::support::{Background, Cache, CacheFlavor, Daemon, Flavor, NO_GUARD, Redis, Shop, each, exited};

fn refreshing(shop: &Shop, settings: &str) -> Daemon {
    shop.daemon(&[
        &format!("rules: [{{table: shop.product, key: 'product:{{id}}', action: refresh, {settings}}}]"),
        NO_GUARD,
    ])
}

#[test]
fn a_key_keeps_its_expiry_or_its_lack_of_one() {
    let cases = [CacheFlavor::Redis6, CacheFlavor::Redis8]
        .into_iter()
        .flat_map(|cache| ["json", "hash"].map(|kind| (cache, kind)));
    each(cases, |(flavor, kind)| {
        let mut shop = Shop::usual();
        shop.cache = Redis::start_with(flavor, &[]);
        let daemon = refreshing(&shop, &format!("value: {{columns: stock, type: {kind}}}")).started();
        shop.cache.call::<()>(&["SET", "product:1", "null", "EX", "3600"]);
        shop.cache.set("product:2", "null");
        for _ in 0..2 {
            shop.sql("UPDATE product SET stock = stock + 1");
            daemon.sync();
            let ttls = ["product:1", "product:2"].map(|key| shop.cache.call::<i64>(&["TTL", key]));
            assert!(matches!(ttls, [3500..=3600, -1]), "{ttls:?}");
        }
        assert_eq!(daemon.metric("unstale_refreshes_total"), 4.0);
    });
}

#[test]
fn a_hash_keeps_a_counter_that_is_busy() {
    let shop = Shop::usual();
    let daemon = refreshing(&shop, "value: {columns: stock, type: hash}").started();
    shop.cache.call::<()>(&["HSET", "product:1", "stock", "5", "owner", "al"]);
    let mut connection = shop.cache.connect();
    let _views = Background::repeat([move || {
        redis::cmd("HINCRBY").arg(&["product:1", "views", "1"]).exec(&mut connection).unwrap()
    }]);
    for stock in 6..30 {
        shop.restock_and_sync(&daemon, 1);
        let hash: BTreeMap<String, String> = shop.cache.call(&["HGETALL", "product:1"]);
        assert_eq!([&hash["stock"], &hash["owner"]], [&stock.to_string(), "al"]);
    }
}

#[test]
fn with_no_list_of_columns_a_value_gains_none() {
    let shop = Shop::usual();
    let daemon = refreshing(&shop, "ttl: 1h").started();
    shop.cache.set("product:1", r#"{"id":1,"stock":5}"#);
    shop.cache.set("product:2", r#"{"stock":12,"ID":"2","sku":"PAN-2","name":"Pan","categoryId":10,"price":18}"#);
    shop.sql("UPDATE product SET stock = 0");
    daemon.sync();
    assert_eq!(shop.cache.get("product:1"), None);
    shop.cache
        .expect_value("product:2", r#"{"stock":0,"ID":"2","sku":"PAN-2","name":"Pan","categoryId":10,"price":18}"#);
}

#[test]
fn a_value_follows_its_columns_whatever_the_filters_say() {
    let shop = Shop::usual();
    let daemon = refreshing(&shop, "columns: [sku], events: [insert], value: {columns: stock}").started();
    shop.cache.set("product:1", r#"{"stock":5}"#);
    shop.restock_and_sync(&daemon, 1);
    shop.cache.expect_value("product:1", r#"{"stock":6}"#);
}

#[test]
fn a_value_goes_when_its_row_leaves_the_rule() {
    each(["columns: stock", "query: 'SELECT stock FROM shop.product WHERE id = :id'"], |value| {
        let shop = Shop::usual();
        let settings = format!("when: {{category_id: 10}}, missing: {{value: '*'}}, value: {{{value}}}");
        let daemon = refreshing(&shop, &settings).started();
        shop.cache.fill(&["product:1"]);
        shop.sql("UPDATE product SET category_id = 20 WHERE id = 1");
        daemon.sync();
        assert_eq!(shop.cache.get("product:1"), None);
    });
}

#[test]
fn a_row_that_matches_by_collation_is_not_missing() {
    let shop = Shop::usual();
    shop.sql("CREATE TABLE member (name VARCHAR(9) PRIMARY KEY); INSERT INTO member VALUES ('alice'), ('bob')");
    let rules = "rules: [{table: shop.member, key: 'member:{name}', action: refresh, missing: {value: '*'}, value: {columns: name}}]";
    let daemon = shop.daemon(&[rules, NO_GUARD]).started();
    shop.cache.set_all(&[("member:Alice", r#"{"name":"alice"}"#), ("member:bob", r#"{"name":"bob"}"#)]);
    exited(0, &daemon.cli(&["audit", "--fix"]));
    shop.sql("UPDATE member SET name = 'Bob' WHERE name = 'bob'");
    daemon.sync();
    assert_eq!(
        [shop.cache.get("member:Alice"), shop.cache.get("member:bob")],
        [Some(r#"{"name":"alice"}"#.into()), None]
    );
}

#[test]
fn flags_are_written_as_they_are_meant_or_refused() {
    let shop = Shop::usual();
    shop.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, a CHAR(1), b ENUM('off', 'on'), c DECIMAL(2, 1), d BIT, e ENUM('red', 'green'));
         INSERT INTO t VALUES (1, 'F', 'off', 0, 0, 'red'), (2, 'T', 'on', 0.5, 1, 'green')",
    );
    let mirror = |columns| {
        let value = format!("{{columns: {columns}, booleans: {columns}}}");
        shop.daemon(&[&format!("rules: [{{table: shop.t, key: 't:{{id}}', action: mirror, value: {value}}}]")])
    };
    assert!(exited(78, &mirror("e").cli(&["run"])).contains("neither true nor false"));
    let _daemon = mirror("[a, b, c, d]").started();
    shop.cache.expect_value("t:1", r#"{"a":false,"b":false,"c":false,"d":false}"#);
    shop.cache.expect_value("t:2", r#"{"a":true,"b":true,"c":true,"d":true}"#);
}

#[test]
fn times_are_in_the_zone_of_the_servers_host() {
    // Central Europe, written out so that the test needs no zone files.
    const HOST_ZONE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
    // A moment in UTC, what the server's clients see, and the same with its offset.
    const MOMENTS: [(&str, &str, &str); 4] = [
        ("2024-01-15 23:30:00", "2024-01-16 00:30:00", "2024-01-16T00:30:00+01:00"),
        ("2024-03-31 00:59:59", "2024-03-31 01:59:59", "2024-03-31T01:59:59+01:00"),
        ("2024-03-31 01:00:00", "2024-03-31 03:00:00", "2024-03-31T03:00:00+02:00"),
        ("2037-07-01 12:00:00", "2037-07-01 14:00:00", "2037-07-01T14:00:00+02:00"),
    ];
    let rules = "rules:
      - {table: shop.meeting, key: 'agenda:{at}'}
      - {table: shop.meeting, key: 'plain:{id}', action: mirror, value: {columns: at}}
      - {table: shop.meeting, key: 'zoned:{id}', action: mirror, value: {columns: at, dates: rfc3339}}";
    for flavor in Flavor::covered() {
        println!("on {flavor}");
        let mut shop = Shop::alone(flavor, &[]);
        shop.db.env.push(("TZ".into(), HOST_ZONE.into()));
        shop.db.restart();
        assert_eq!(shop.value("SELECT @@time_zone"), "SYSTEM");
        shop.sql("CREATE TABLE meeting (id INT PRIMARY KEY, at TIMESTAMP NULL)");
        let _daemon = shop.daemon(&[rules]).started();

        for (id, (utc, seen, with_offset)) in MOMENTS.into_iter().enumerate() {
            let agenda = format!("agenda:{seen}");
            shop.cache.fill(&[&agenda]);
            shop.sql(&format!("SET time_zone = '+00:00'; INSERT INTO meeting VALUES ({id}, '{utc}')"));
            assert_eq!(shop.value(&format!("SELECT at FROM meeting WHERE id = {id}")), seen);
            shop.cache.expect_gone(&[&agenda]);
            shop.cache.expect_value(&format!("plain:{id}"), &format!(r#"{{"at":"{seen}"}}"#));
            shop.cache.expect_value(&format!("zoned:{id}"), &format!(r#"{{"at":"{with_offset}"}}"#));
        }
    }
}

#[test]
fn each_pass_of_the_repeated_hour_has_its_own_instant() {
    const PARIS_IN_2024: &str = "USE mysql;
        INSERT INTO time_zone VALUES (1, 'N');
        INSERT INTO time_zone_name VALUES ('Paris', 1);
        INSERT INTO time_zone_transition_type VALUES (1, 0, 3600, 0, 'CET'), (1, 1, 7200, 1, 'CEST');
        INSERT INTO time_zone_transition VALUES (1, 1711846800, 1), (1, 1729990800, 0);
        SET GLOBAL time_zone = 'Paris'";
    let shop = Shop::alone(Flavor::usual(), &[]);
    shop.db.sql(PARIS_IN_2024);
    // One row for each minute of the two hours, so that the table is walked in several chunks.
    shop.sql(&format!(
        "CREATE TABLE tick (at TIMESTAMP PRIMARY KEY, n INT UNIQUE); SET time_zone = '+00:00';
         INSERT INTO tick SELECT FROM_UNIXTIME(1729987200 + 60 * n), n FROM {}",
        crate::support::numbers(0..=119)
    ));
    let rules = "rules:
      - {table: shop.tick, key: 'a:{n}', action: mirror, value: {columns: at, dates: rfc3339}}
      - {table: shop.tick, key: 'b:{n}', action: mirror, value: {columns: at, dates: epoch_seconds}}";
    shop.daemon(&[rules]).started().sync();
    assert_eq!(shop.cache.keys("a:*").len(), 120);
    shop.cache.expect_value("a:30", r#"{"at":"2024-10-27T02:30:00+02:00"}"#);
    shop.cache.expect_value("a:90", r#"{"at":"2024-10-27T02:30:00+01:00"}"#);
    shop.cache.expect_value("b:90", r#"{"at":1729992600}"#);
}

#[test]
fn a_column_that_was_blanked_or_masked_is_not_revealed() {
    let shop = Shop::usual();
    let daemon = refreshing(&shop, "ttl: 1h").started();
    for sku in ["null", r#""""#, r#""P***2""#, r#""[FILTERED]""#] {
        let value = format!(r#"{{"id":2,"sku":{sku},"name":"Pan","categoryId":10,"price":18,"stock":12}}"#);
        shop.cache.set("product:2", &value);
        shop.restock_and_sync(&daemon, 2);
        assert_eq!(shop.cache.get("product:2"), None, "{sku}");
    }
}

#[test]
fn a_field_keeps_an_expiry_of_its_own() {
    each([("value: {columns: stock, type: hash}", "5"), ("field: stock, value: {columns: stock}", "null")], |case| {
        let (settings, old) = case;
        let mut shop = Shop::usual();
        shop.cache = Redis::start_with(CacheFlavor::Redis8, &[]);
        let daemon = refreshing(&shop, settings).started();
        shop.cache.call::<()>(&["HSET", "product:1", "stock", old]);
        shop.cache.call::<()>(&["HEXPIRE", "product:1", "3600", "FIELDS", "1", "stock"]);
        shop.restock_and_sync(&daemon, 1);
        assert!(shop.cache.call::<String>(&["HGET", "product:1", "stock"]).contains('6'));
        let left: Vec<i64> = shop.cache.call(&["HTTL", "product:1", "FIELDS", "1", "stock"]);
        assert!(matches!(left[..], [3500..=3600]), "{left:?}");
    });
}
