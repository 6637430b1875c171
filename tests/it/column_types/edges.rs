//! Values that chance seldom finds, the filters, and time zones.

use super::Actions;
use crate::support::{Flavor, ONE_OF_EACH, Shop};

/// A column's definition, a value for it, a placeholder over the column `k`, and the text that it must give.
type Edge = (&'static str, &'static str, &'static str, &'static str);

const EDGES: &[Edge] = &[
    ("BOOLEAN", "TRUE", "{k}", "1"),
    ("MEDIUMINT", "-8388608", "{k}", "-8388608"),
    ("BIGINT", "-9223372036854775808", "{k}", "-9223372036854775808"),
    ("BIGINT UNSIGNED", "~0", "{k}", "18446744073709551615"),
    ("INT(6) ZEROFILL", "42", "{k}", "42"),
    ("DECIMAL(6, 2) ZEROFILL", "1.5", "{k}", "1.50"),
    ("DECIMAL(4, 4)", "-0.0001", "{k}", "-0.0001"),
    ("DECIMAL(20, 0)", "0", "{k}", "0"),
    ("FLOAT", "0", "{k}", "0"),
    ("FLOAT", "16777216", "{k}", "16777200"),
    ("DOUBLE", "1e14", "{k}", "100000000000000"),
    ("DOUBLE", "1e15", "{k}", "1e15"),
    // Exactly between two shortest forms, of which the server prints the even one.
    ("DOUBLE", "70974512190844.125", "{k}", "70974512190844.12"),
    ("BIT(1)", "0", "{k}", "0"),
    ("BIT(64)", "~0", "{k}", "18446744073709551615"),
    ("YEAR", "0", "{k}", "0000"),
    ("DATE", "'2024-00-00'", "{k}", "2024-00-00"),
    ("DATETIME(2)", "0", "{k}", "0000-00-00 00:00:00.00"),
    ("TIMESTAMP(3)", "0", "{k}", "0000-00-00 00:00:00.000"),
    ("TIMESTAMP", "'2038-01-19 03:14:07'", "{k}", "2038-01-19 03:14:07"),
    ("TIME", "'-838:59:59'", "{k}", "-838:59:59"),
    ("TIME(1)", "'-00:00:00.1'", "{k}", "-00:00:00.1"),
    ("TIME(4)", "'-00:00:01.0001'", "{k}", "-00:00:01.0001"),
    ("TIME(6)", "'-00:00:00.000001'", "{k}", "-00:00:00.000001"),
    ("ENUM('a,b', 'c')", "'a,b'", "{k}", "a,b"),
    ("ENUM('a')", "'not listed'", "[{k}]", "[]"),
    ("ENUM('é', 'ü') CHARACTER SET latin1", "'ü'", "{k}", "ü"),
    (r"ENUM('two\nlines')", "1", "{k}", "two\nlines"),
    ("SET('x', 'y', 'z')", "'z,x'", "{k}", "x,z"),
    ("CHAR(8)", "' pad  '", "[{k}]", "[ pad]"),
    ("VARCHAR(8)", "' pad  '", "[{k}]", "[ pad  ]"),
    ("BINARY(3)", "'a'", "{k}", "a\0\0"),
    ("VARBINARY(8)", "'plain'", "{k}", "plain"),
    ("VARCHAR(8)", "'ÀbC'", "{k|lower}", "àbc"),
    ("VARCHAR(8)", "'àbC'", "{k|upper}", "ÀBC"),
    ("BINARY(3)", "X'0A'", "{k|hex|upper}", "0A0000"),
    ("BINARY(16)", "X'00112233445566778899AABBCCDDEE00'", "{k|uuid}", "00112233-4455-6677-8899-aabbccddee00"),
    ("VARCHAR(8)", "'ABC'", "{k|lower|md5}", "900150983cd24fb0d6963f7d28e17f72"),
    ("VARCHAR(8)", "'abc'", "{k|sha1}", "a9993e364706816aba3e25717850c26c9cd0d89d"),
    ("VARCHAR(8)", "'a:b'", "{k|any}", "a:b"),
    ("INT", "NULL", "{k|or:null}", "null"),
];

/// `mysql_fields` are added to the config's `mysql` section. Values are written in UTC.
fn check(shop: &Shop, mysql_fields: &str, edges: &[Edge]) {
    let each = |text: &dyn Fn(usize, &Edge) -> String| edges.iter().enumerate().map(|(n, e)| text(n, e)).collect();
    let tables: Vec<_> = each(&|n, (column, ..)| format!("CREATE TABLE edge{n} (k {column} NULL);"));
    shop.sql(&tables.concat());
    let rules: Vec<_> =
        each(&|n, (_, _, placeholder, _)| format!("{{table: shop.edge{n}, key: 'edge{n}:{placeholder}'}}"));
    let daemon = shop.daemon_with_mysql(mysql_fields, &[&format!("rules: [{}]", rules.join(", "))]);

    let from = shop.db.position();
    let inserts: Vec<_> = each(&|n, (_, value, ..)| format!("INSERT INTO edge{n} VALUES ({value});"));
    shop.sql(&format!("SET sql_mode = '', time_zone = '+00:00'; {}", inserts.concat()));
    let keys: Vec<_> = each(&|n, (.., text)| format!("edge{n}:{text}"));
    Actions::between(&daemon, &from, &shop.db.position()).expect_exactly(&keys.into_iter().collect());
}

#[test]
fn edge_values_and_filters() {
    for flavor in Flavor::covered() {
        println!("on {flavor}");
        let shop = Shop::shared(flavor, &[]);
        check(&shop, "", EDGES);
    }
}

#[test]
fn timestamps_are_in_the_zone_of_the_server() {
    let shop = Shop::alone(Flavor::MariaDb, &["--default-time-zone=+08:00"]);
    check(&shop, "", &[("TIMESTAMP", "'2024-06-30 23:00:00'", "{k}", "2024-07-01 07:00:00")]);
}

#[test]
fn timestamps_at_an_offset() {
    let edges = [
        ("TIMESTAMP(1)", "'2024-03-01 01:00:00.5'", "{k}", "2024-02-29 21:30:00.5"),
        ("TIMESTAMP", "0", "{k}", "0000-00-00 00:00:00"),
        ("DATETIME", "'2024-03-01 01:00:00'", "{k}", "2024-03-01 01:00:00"),
    ];
    let shop = Shop::shared(Flavor::MySql84, &[]);
    check(&shop, "time_zone: '-03:30'", &edges);
}

#[test]
fn timestamps_in_a_named_zone() {
    // A new server's zone tables are empty. This is one year of one zone.
    const PARIS_IN_2024: &str = "USE mysql;
        INSERT INTO time_zone VALUES (1, 'N');
        INSERT INTO time_zone_name VALUES ('Europe/Paris', 1);
        INSERT INTO time_zone_transition_type VALUES (1, 0, 3600, 0, 'CET'), (1, 1, 7200, 1, 'CEST');
        INSERT INTO time_zone_transition VALUES (1, 1711846800, 1), (1, 1729990800, 0)";
    let edges = [
        ("TIMESTAMP", "'2024-03-31 00:59:59'", "{k}", "2024-03-31 01:59:59"),
        ("TIMESTAMP", "'2024-03-31 01:00:00'", "{k}", "2024-03-31 03:00:00"),
    ];
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        for (setup, mysql_fields) in
            [("DO 0", "time_zone: Europe/Paris"), ("SET GLOBAL time_zone = 'Europe/Paris'", "")]
        {
            let shop = Shop::alone(flavor, &[]);
            shop.db.sql(&format!("{PARIS_IN_2024}; {setup}"));
            check(&shop, mysql_fields, &edges);
        }
    }
}
