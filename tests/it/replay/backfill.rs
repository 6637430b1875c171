//! `replay --table` reaches every row once, gently, and leaves nothing stale.

use std::process::Command;
use std::time::Instant;

use crate::support::{
    Background, Cache, Daemon, Flavor, NO_GUARD, Output, PRODUCT_RULE, Shop, binary, each, exited, expect_words,
    numbered, numbers, query, wait_for,
};

const REFRESH: &str = "rules:
  - {name: item, table: shop.product, key: 'item:{id}', action: refresh, value: {columns: stock}}";

#[track_caller]
fn backfill(daemon: &Daemon, table: &str, args: &[&str]) -> Output {
    daemon.cli(&[&["replay", "--table", table], args].concat())
}

/// Starts a backfill of the products that takes a while, and waits for its first keys.
fn start_slowly(shop: &Shop, daemon: &mut Daemon, at_least: usize) {
    daemon.spawn_with(&["replay", "--table", "shop.product", "--rate", "2000"]);
    wait_for("the backfill to get going", || shop.cache.keys("item:*").len() >= at_least);
}

#[test]
fn every_row_is_reached_whatever_the_primary_key() {
    const ROWS: usize = 12_000;
    // The key's columns, the key, and its values for the row `n`.
    let tables = [
        ("a BIGINT", "PRIMARY KEY (a)", "(n - 6000) * 1000000000007"),
        ("a BIGINT UNSIGNED", "PRIMARY KEY (a)", "18446744073709551615 - n"),
        ("a DECIMAL(30, 4)", "PRIMARY KEY (a)", "12345678901234567890123 + n / 10000"),
        ("a INT, b INT", "PRIMARY KEY (b, a)", "n DIV 2, n % 2"),
        ("a INT, b VARCHAR(9), c DATE", "PRIMARY KEY (a, b DESC, c)", "n % 2, n % 7, '2000-01-01' + INTERVAL n DAY"),
        ("a VARCHAR(20)", "PRIMARY KEY (a)", r"CONCAT(ELT(1 + n % 7, 'a', 'B', 'é', '''', '\\', '_', '🙂'), n)"),
        ("a VARCHAR(20) CHARACTER SET latin1", "PRIMARY KEY (a)", "CONCAT(ELT(1 + n % 4, 'a', 'Z', 'å', 'ö'), n)"),
        ("a VARCHAR(20) CHARACTER SET gbk", "PRIMARY KEY (a)", "CONCAT(ELT(1 + n % 3, '啊', '一', '座'), n)"),
        ("a BINARY(16)", "PRIMARY KEY (a)", "UNHEX(LEFT(SHA2(n, 256), 32))"),
        ("a DATETIME(6)", "PRIMARY KEY (a)", "'2024-01-01' + INTERVAL n MICROSECOND"),
        ("a ENUM('z', 'm', 'a'), b INT", "PRIMARY KEY (a, b)", "1 + n % 3, n"),
        ("a FLOAT", "PRIMARY KEY (a)", "1000 + n / 1000"),
        ("a BIT(16)", "PRIMARY KEY (a)", "n"),
        ("a INT", "KEY (a)", "n % 2"),
    ];
    each(Flavor::covered(), |flavor| {
        let shop = Shop::shared(flavor, flavor.gtid_flags(true));
        each(tables.into_iter().enumerate(), |(nth, (columns, key, values))| {
            shop.sql(&format!(
                "CREATE TABLE t{nth} ({columns}, serial INT NOT NULL, {key}, UNIQUE (serial));
                 INSERT INTO t{nth} SELECT {values}, n FROM {}",
                numbers(1..=ROWS as u32)
            ));
            let table = format!("shop.t{nth}");
            let rules = format!("rules: [{{table: {table}, key: 'row:{{serial}}'}}]");
            shop.cache.fill(&numbered("row:", 0..=ROWS as u32));
            exited(0, &backfill(&shop.daemon(&[&rules]), &table, &[]));
            let left = shop.cache.keys("row:*");
            assert!(left == ["row:0"], "{} keys are left", left.len());
        });
    });
}

#[test]
fn composite_and_text_keys_are_filled() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::shared(flavor, flavor.gtid_flags(true));
        shop.sql(&format!(
            "CREATE TABLE word (lang CHAR(2), term VARCHAR(20), uses INT, PRIMARY KEY (lang, term));
             INSERT INTO word SELECT ELT(1 + n % 2, 'de', 'fr'), CONCAT('l''été:', n), n FROM {}",
            numbers(1..=6000)
        ));
        let rules = "rules: [{table: shop.word, key: 'word:{lang}:{term}', action: mirror, value: {columns: uses}}]";
        exited(0, &backfill(&shop.daemon(&[rules]), "shop.word", &[]));
        assert_eq!(shop.cache.keys("word:*").len(), 6000);
        assert_eq!(shop.cache.json("word:fr:l'été:5999")["uses"], 5999);
    });
}

#[test]
fn each_kind_of_rule_does_its_own_job_on_the_chosen_rows() {
    let shop = Shop::usual();
    shop.add_products(4..=5);
    let rules = "rules:
      - {name: fill, table: shop.product, key: 'a:{id}', action: refresh, ttl: 1h, exists: {category_id: [10, 20]}}
      - {name: mirror, table: shop.product, key: 'b:{id}', action: mirror, value: {type: hash}}
      - {name: clear, table: shop.product, key: 'c:{id}'}
      - {name: pages, table: shop.product, pattern: 'd:{id}*'}
      - {name: found, table: shop.product, key: 'e:{n}', lookup: 'SELECT id AS n FROM shop.product WHERE id = :id'}
      - {name: other, table: shop.category, key: 'f:{id}'}";
    let daemon = shop.daemon(&[rules, "protect: ['b:3']"]);
    shop.cache.fill(&["a:4", "c:1", "c:2", "d:1", "d:2", "e:1", "e:2", "f:1"]);
    exited(0, &backfill(&daemon, "shop.product", &["--where", "id = 1 OR sku LIKE 'HOE%' OR id = 4"]));
    assert_eq!(shop.cache.keys("?:?"), ["a:1", "a:3", "b:1", "b:4", "c:2", "d:2", "e:2", "f:1"]);
    assert!((3500..=3600).contains(&shop.cache.call::<i64>(&["TTL", "a:1"])));

    exited(0, &backfill(&daemon, "shop.product", &["--rule", "fill"]));
    assert_eq!(shop.cache.keys("?:2"), ["a:2", "c:2", "d:2", "e:2"]);
}

#[test]
fn a_where_with_or_does_not_escape_its_chunk() {
    let shop = Shop::usual();
    shop.add_products(4..=12_000);
    let filter = ["--where", "id % 2 = 0 OR id % 2 = 1 AND name <> '?:x' -- all of them"];
    exited(0, &backfill(&shop.daemon(&[REFRESH]), "shop.product", &filter));
    assert_eq!(shop.stale_and_absent("item"), (vec![], vec![]));
}

#[test]
fn mistakes_are_named() {
    let shop = Shop::usual();
    let daemon = shop.daemon(&[REFRESH]);
    let cases: [(&str, &[&str], &str); 5] = [
        ("shop.category", &[], "no rule"),
        ("shop.prodcut", &[], "prodcut"),
        ("product", &[], "TABLE"),
        ("shop.product", &["--where", "colour = 1"], "colour"),
        ("shop.product", &["--rate", "0"], "--rate"),
    ];
    each(cases, |(table, args, word)| {
        let output = backfill(&daemon, table, args);
        assert!([1, 2, 78].contains(&output.code), "{output:?}");
        expect_words(&output.stderr, &[word]);
    });
    assert_eq!(shop.cache.keys("item:*"), [""; 0]);
}

#[test]
fn beside_live_writes_nothing_stale_is_left() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::shared(flavor, flavor.gtid_flags(true));
        shop.add_products(4..=10_000);
        let daemon = shop.daemon(&[REFRESH, NO_GUARD]).started();
        let (mut connection, mut round) = (shop.connect(), 0);
        // Each row changes once, so that no later change mends what the backfill got wrong.
        let writer = Background::repeat([move || {
            round += 1;
            let change = if round % 5 == 0 { "DELETE FROM product" } else { "UPDATE product SET stock = stock + 1" };
            query(&mut connection, &format!("{change} WHERE id % 400 = {round}"));
        }]);
        exited(0, &backfill(&daemon, "shop.product", &[]));
        drop(writer);
        daemon.sync();
        let (stale, absent) = shop.stale_and_absent("item");
        assert_eq!(stale, [""; 0]);
        let rows: usize = shop.value("SELECT COUNT(*) FROM product").parse().unwrap();
        assert_eq!(shop.cache.keys("item:*").len(), rows - absent.len(), "a deleted row has a key");
    });
}

#[test]
fn it_keeps_to_its_rate_takes_no_lock_and_holds_no_snapshot() {
    let shop = Shop::usual();
    shop.add_products(4..=8000);
    let mut open = shop.connect();
    query(&mut open, "BEGIN; UPDATE product SET stock = -1 WHERE id = 2");
    let (mut daemon, start) = (shop.daemon(&[REFRESH]), Instant::now());
    start_slowly(&shop, &mut daemon, 3);
    query(&mut open, "ROLLBACK");
    shop.sql("SET lock_wait_timeout = 2; LOCK TABLES product WRITE; UPDATE product SET stock = 9 WHERE id = 8000");
    assert_eq!(daemon.exit_code(), 0);
    assert!(start.elapsed().as_secs() >= 3, "8000 rows at 2000 a second took {:?}", start.elapsed());
    assert_eq!(shop.stale_and_absent("item"), (vec![], vec![]));
}

#[test]
fn an_interrupted_backfill_resumes_unless_its_job_is_another() {
    // The signal, the next run's arguments, and whether that run starts from the first row.
    let cases: [(&str, &[&str], bool); 4] = [
        ("INT", &[], false),
        ("KILL", &[], false),
        ("TERM", &["--restart"], true),
        ("KILL", &["--where", "id > 0"], true),
    ];
    each(cases, |(signal, args, starts_over)| {
        let shop = Shop::usual();
        shop.add_products(4..=12_000);
        let mut daemon = shop.daemon(&[REFRESH]);
        start_slowly(&shop, &mut daemon, 4500);
        daemon.signal(signal);
        assert_ne!(daemon.exit_code(), 0, "it didn't finish");

        shop.cache.call::<()>(&["DEL", "item:1"]);
        exited(0, &backfill(&daemon, "shop.product", args));
        let skipped = if starts_over { vec![] } else { vec!["item:1".into()] };
        assert_eq!(shop.stale_and_absent("item"), (vec![], skipped));

        // A finished one leaves nothing to resume from.
        shop.cache.call::<()>(&["DEL", "item:1"]);
        exited(0, &backfill(&daemon, "shop.product", args));
        assert!(shop.cache.has("item:1"));
        assert!(!daemon.checkpoint_file().exists());
    });
}

#[test]
fn a_full_redis_is_not_reported_as_filled() {
    let shop = Shop::usual();
    shop.cache.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    expect_words(&exited(1, &backfill(&shop.daemon(&[REFRESH]), "shop.product", &[])), &["memory"]);
}

#[test]
fn wide_rows_do_not_raise_memory() {
    // So large an insert stalls a server, so it gets its own.
    let shop = Shop::alone(Flavor::usual(), &["--loose-innodb-redo-log-capacity=512M"]);
    shop.sql(&format!(
        "SET sql_log_bin = 0; CREATE TABLE page (id INT PRIMARY KEY, body MEDIUMTEXT);
         INSERT INTO page SELECT n, REPEAT('x', 100000) FROM {}",
        numbers(1..=1000)
    ));
    let mut daemon = shop.daemon(&["rules: [{table: shop.page, key: 'page:{id}', action: mirror}]"]);
    daemon.spawn_with(&["replay", "--table", "shop.page"]);
    let status = format!("/proc/{}/status", daemon.process().id());
    let mut peak_kib = 0;
    wait_for("the backfill to end", || {
        let status = std::fs::read_to_string(&status).unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
        peak_kib = peak.unwrap_or(peak_kib);
        !daemon.alive()
    });
    assert_eq!((daemon.exit_code(), shop.cache.keys("page:*").len()), (0, 1000));
    assert!((1..64 << 10).contains(&peak_kib), "{} MiB", peak_kib >> 10);
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_log_file_does_not() {
    let shop = Shop::usual();
    shop.add_products(4..=2000);
    let daemon = shop.daemon(&[PRODUCT_RULE]);
    let line = format!("'{}' replay --table shop.product --rate 2000", binary().display());
    let mut on_terminal = Command::new("script");
    on_terminal.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").current_dir(daemon.dir());
    assert!(exited(0, &Output::of(&mut on_terminal)).contains("\x1b[2K"), "no line is redrawn");
    let logged = exited(0, &backfill(&daemon, "shop.product", &[]));
    assert!(!logged.contains(['\x1b', '\r']) && logged.replace(',', "").contains("2000"), "{logged}");
}
