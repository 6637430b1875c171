//! The value that a rule writes, byte for byte.

use std::collections::BTreeMap;

use crate::support::{Cache, Flavor, NO_GUARD, Shop, each, exited, literal};

const TABLE: &str = "CREATE TABLE parcel (
    id INT PRIMARY KEY, tracking_no BIGINT UNSIGNED, fee DECIMAL(30, 10), weight DOUBLE, is_paid TINYINT(1),
    fragile BIT(1), sent_at DATETIME(3), seen_at TIMESTAMP NULL, due DATE, route JSON, note TEXT,
    city VARCHAR(20) CHARACTER SET gbk, size ENUM('s', 'l'), bay INT(5) ZEROFILL, seal VARBINARY(4), made YEAR)";
const INSERT: &str = r#"SET time_zone = '+00:00'; INSERT INTO parcel VALUES (
    1, 18446744073709551615, -12345678901234567890.0123456789, 1.5, 1, 0, '2024-03-05 06:07:08.250',
    '2024-03-05 06:07:08', '2024-03-05', '{"via":["A",{"b":null}]}', NULL, '杭州', 'l', 42, X'00ff', 2024)"#;

const JSON_VALUES: &[(&str, &str)] = &[
    ("columns: [tracking_no, fee]", r#"{"tracking_no":18446744073709551615,"fee":-12345678901234567890.0123456789}"#),
    ("columns: [weight, id, bay, made]", r#"{"weight":1.5,"id":1,"bay":42,"made":2024}"#),
    ("columns: [is_paid], case: camel", r#"{"isPaid":1}"#),
    ("columns: [is_paid], case: pascal", r#"{"IsPaid":1}"#),
    ("columns: [id, is_paid], case: camel, rename: {id: parcel_id}", r#"{"parcel_id":1,"isPaid":1}"#),
    ("columns: [is_paid, fragile], booleans: [is_paid, fragile]", r#"{"is_paid":true,"fragile":false}"#),
    ("columns: [tracking_no], strings: [tracking_no]", r#"{"tracking_no":"18446744073709551615"}"#),
    ("columns: [route]", r#"{"route":{"via":["A",{"b":null}]}}"#),
    ("columns: [city, size, seal]", r#"{"city":"杭州","size":"l","seal":"AP8="}"#),
    ("columns: [note, id]", r#"{"note":null,"id":1}"#),
    ("columns: [note, id], nulls: omit", r#"{"id":1}"#),
    ("columns: [sent_at, due]", r#"{"sent_at":"2024-03-05 06:07:08.250","due":"2024-03-05"}"#),
    ("columns: [sent_at, due], dates: iso", r#"{"sent_at":"2024-03-05T06:07:08.250","due":"2024-03-05"}"#),
    ("columns: [seen_at], dates: rfc3339", r#"{"seen_at":"2024-03-05T06:07:08Z"}"#),
    ("columns: [seen_at], dates: epoch_seconds", r#"{"seen_at":1709618828}"#),
    ("columns: [sent_at], dates: epoch_millis", r#"{"sent_at":1709618828250}"#),
    (r#"query: "SELECT CONCAT(city, '/', size) FROM shop.parcel WHERE id = :id""#, "杭州/l"),
    (
        r#"query: "SELECT JSON_OBJECT('data', JSON_OBJECT('n', id)) FROM shop.parcel WHERE id = :id""#,
        r#"{"data":{"n":1}}"#,
    ),
    ("query: 'SELECT fee FROM shop.parcel WHERE id = :id'", "-12345678901234567890.0123456789"),
    ("query: 'SELECT sent_at FROM shop.parcel WHERE id = :id'", "2024-03-05 06:07:08.250"),
    ("query: 'SELECT COUNT(*) FROM shop.parcel WHERE tracking_no = :tracking_no AND city = :city'", "1"),
];

#[test]
fn each_setting_shapes_the_value_alike_for_refresh_mirror_and_backfill() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::shared(flavor, flavor.gtid_flags(true));
        shop.sql(TABLE);
        let mut rules = String::from("rules:");
        let mut expected = Vec::new();
        for action in ["refresh", "mirror"] {
            for (n, (value, text)) in JSON_VALUES.iter().enumerate() {
                let key = format!("{action}:{n}");
                rules +=
                    &format!("\n- {{table: shop.parcel, key: '{key}:{{id}}', action: {action}, value: {{{value}}}}}");
                expected.push((format!("{key}:1"), *value, *text));
            }
        }
        let expect_values = |writer| {
            each(&expected, |(key, _, text)| {
                // MySQL spaces its JSON out.
                let cached = shop.cache.get(key).map(|cached| cached.replace(": ", ":").replace(", ", ","));
                assert_eq!(cached.as_deref(), Some(*text), "from the {writer}");
            });
        };
        let mut daemon = shop.daemon(&[&rules, NO_GUARD]).started();
        shop.cache.fill(&expected[..JSON_VALUES.len()].iter().map(|(key, ..)| key).collect::<Vec<_>>());
        shop.sql(INSERT);
        daemon.sync();
        expect_values("daemon");

        daemon.kill();
        shop.cache.call::<()>(&["FLUSHALL"]);
        exited(0, &daemon.cli(&["replay", "--table", "shop.parcel"]));
        expect_values("backfill");
    });
}

#[test]
fn any_text_survives_as_json_and_in_a_hash() {
    let shop = Shop::usual();
    shop.sql("CREATE TABLE memo (id INT PRIMARY KEY, `the \"body\"` MEDIUMTEXT, `order` INT)");
    let rules = "rules:
      - {table: shop.memo, key: 'json:{id}', action: mirror}
      - {table: shop.memo, key: 'hash:{id}', action: mirror, value: {type: hash}}";
    let daemon = shop.daemon(&[rules]).started();
    let large = "é".repeat(1 << 20);
    let texts = ["", "\"\\\r\n\t\0\u{1b}", "\",\"order\":9", "🧾\u{2028}", "null", "[1]", "\0unstale:lease:x", &large];
    each(texts.into_iter().enumerate(), |(id, text)| {
        shop.sql(&format!("INSERT INTO memo VALUES ({id}, {}, 1)", literal(text)));
        daemon.sync();
        let json = serde_json::json!({"id": id, "the \"body\"": text, "order": 1});
        assert!(shop.cache.json(&format!("json:{id}")) == json);
        assert!(shop.cache.call::<String>(&["HGET", &format!("hash:{id}"), "the \"body\""]) == text);
    });
}

#[test]
fn a_hash_keeps_no_field_of_its_old_value() {
    let shop = Shop::usual();
    let rules = "rules: [{table: shop.product, key: 'product:{id}', action: refresh,
        value: {type: hash, columns: [name, category_id, price], case: camel}}]";
    let daemon = shop.daemon(&[rules]).started();
    shop.cache.call::<()>(&["HSET", "product:1", "name", "Kettle", "categoryId", "10", "price", "24.50"]);
    shop.sql("UPDATE product SET name = NULL, price = 20 WHERE id = 1");
    daemon.sync();
    let expected = [("categoryId", "10"), ("price", "20.00")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!(shop.cache.call::<BTreeMap<String, String>>(&["HGETALL", "product:1"]), expected.into());
}

#[test]
fn timestamps_are_written_in_the_configured_zone() {
    let shop = Shop::usual();
    shop.sql(TABLE);
    let rules = "rules:
      - {table: shop.parcel, key: 'a:{id}', action: mirror, value: {columns: seen_at, dates: rfc3339}}
      - {table: shop.parcel, key: 'b:{id}', action: mirror, value: {columns: seen_at, dates: epoch_seconds}}";
    let _daemon = shop.daemon_with_mysql("time_zone: '+08:00'", &[rules]).started();
    shop.sql(INSERT);
    shop.cache.expect_value("a:1", r#"{"seen_at":"2024-03-05T14:07:08+08:00"}"#);
    shop.cache.expect_value("b:1", r#"{"seen_at":1709618828}"#);
}
