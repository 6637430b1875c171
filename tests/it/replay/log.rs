//! `replay` applies the stretch of the log that it is given, and no more.

use std::thread::sleep;
use std::time::Duration;

use crate::support::{
    Background, Cache, Daemon, Flavor, PRODUCT_RULE, Shop, UNGUARDED, each, exited, expect_words, gtid_modes, numbered,
    query,
};

/// Replays over a full cache, and returns which of the three products' keys went.
#[track_caller]
fn cleared_by(shop: &Shop, daemon: &Daemon, args: &[&str]) -> Vec<u32> {
    shop.cache.fill(&numbered("product:", 1..=3));
    exited(0, &daemon.cli(&[&["replay"], args].concat()));
    (1..=3).filter(|id| !shop.cache.has(&format!("product:{id}"))).collect()
}

#[test]
fn a_range_is_given_by_position_gtid_or_time() {
    each(gtid_modes(), |(flavor, gtids)| {
        let shop = Shop::alone(flavor, flavor.gtid_flags(gtids));
        let daemon = shop.daemon(&[PRODUCT_RULE]);
        // Before each product's change, and at the end. The log's times are whole seconds.
        let mut marks = Vec::new();
        for id in 1..=4 {
            sleep(Duration::from_millis(if id == 2 || id == 3 { 3000 } else { 0 }));
            let time = shop.value("SELECT DATE_FORMAT(UTC_TIMESTAMP() - INTERVAL 1 SECOND, '%Y-%m-%dT%TZ')");
            marks.push((shop.db.position(), shop.db.gtids(), time));
            shop.sql(&format!("UPDATE product SET stock = 0 WHERE id = {id}"));
            if id == 2 {
                shop.sql("FLUSH BINARY LOGS");
            }
        }
        let [_, second, third, end] = &marks[..] else { unreachable!("four marks") };
        let mut cases: Vec<(Vec<&str>, &[u32])> = vec![
            (vec!["--from", &second.0], &[2, 3]),
            (vec!["--from", &second.0, "--to", &third.0], &[2]),
            (vec!["--from", &second.0, "--to", &second.0], &[]),
            (vec!["--from", &end.0], &[]),
            (vec!["--from", &second.2], &[2, 3]),
            (vec!["--from", &second.2, "--to", &third.2], &[2]),
            (vec!["--from", &second.0, "--to", &third.2], &[2]),
        ];
        if gtids {
            cases.push((vec!["--from", &second.1], &[2, 3]));
            cases.push((vec!["--from", &second.1, "--to", &third.1], &[2]));
            cases.push((vec!["--from", &second.0, "--to", &third.1], &[2]));
            cases.push((vec!["--from", &second.1, "--to", &third.0], &[2]));
            cases.push((vec!["--from", &end.1], &[]));
        }
        each(cases, |(args, expected)| assert_eq!(cleared_by(&shop, &daemon, &args), expected));
        shop.expect_bystanders();
        assert!(!daemon.checkpoint_file().exists());
    });
}

#[test]
fn since_counts_back_from_now_and_misses_no_long_transaction() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::shared(flavor, flavor.gtid_flags(true));
        let mut long = shop.connect();
        query(&mut long, "BEGIN; UPDATE product SET stock = 0 WHERE id = 2");
        shop.sql("UPDATE product SET stock = 0 WHERE id = 1");
        sleep(Duration::from_secs(6));
        query(&mut long, "COMMIT");
        shop.sql("UPDATE product SET stock = 0 WHERE id = 3");
        assert_eq!(cleared_by(&shop, &shop.daemon(&[PRODUCT_RULE]), &["--since", "4s"]), [2, 3]);
    });
}

#[test]
fn a_range_that_the_log_does_not_have_is_refused() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::alone(flavor, flavor.gtid_flags(true));
        let (purged, purged_gtids) = (shop.db.position(), shop.db.gtids());
        shop.sql("UPDATE product SET stock = 0 WHERE id = 1");
        shop.db.purge_log();
        let start = shop.db.position();
        shop.sql("UPDATE product SET stock = 0 WHERE id = 2");
        let end = shop.db.position();
        let (file, offset) = start.split_once(':').unwrap();
        let inside_an_event = format!("{file}:{}", offset.parse::<u64>().unwrap() + 3);
        let past_the_end = format!("{file}:99999999");
        let cases: [(&[&str], &[&str]); 8] = [
            (&["--from", &purged], &["purged"]),
            (&["--from", &purged_gtids], &["purged"]),
            (&["--since", "2h"], &["purged"]),
            (&["--from", "binlog.999999:4"], &["end of the log"]),
            (&["--from", &past_the_end], &[file]),
            (&["--from", &inside_an_event], &[file]),
            (&["--from", &end, "--to", &start], &["--to"]),
            (&["--from", &start, "--rule", "prodcut"], &["prodcut"]),
        ];
        let daemon = shop.daemon(&[PRODUCT_RULE]);
        shop.cache.fill(&["product:3"]);
        each(cases, |(args, words)| {
            let output = daemon.cli(&[&["replay"], args].concat());
            assert!([1, 2, 78].contains(&output.code), "{output:?}");
            expect_words(&output.stderr, words);
        });
        shop.cache.expect_kept(&["product:3"]);
    });
}

#[test]
fn only_the_named_rules_are_applied_with_their_sweeps_and_lookups() {
    let shop = Shop::usual();
    let rules = "rules:
      - {name: a, table: shop.product, key: 'a:{id}'}
      - {name: b, table: shop.product, key: 'b:{id}'}
      - {name: c, table: shop.product, pattern: 'c:{id}*'}
      - {name: d, table: shop.product, key: 'd:{n}', lookup: 'SELECT id AS n FROM shop.product WHERE id = :id'}
      - {name: e, table: shop.category, key: 'e:{id}'}";
    let start = shop.db.position();
    shop.sql("UPDATE product SET stock = 0 WHERE id = 1; TRUNCATE category");
    shop.cache.fill(&["a:1", "a:2", "b:1", "c:1", "d:1", "e:1"]);
    let named = ["a", "c", "d", "e"].map(|name| ["--rule", name]).concat();
    exited(0, &shop.daemon(&[rules]).cli(&[&["replay", "--from", &start], &named[..]].concat()));
    assert_eq!(shop.cache.keys("?:?"), ["a:2", "b:1"]);
}

#[test]
fn rows_from_before_a_schema_change_still_lose_their_keys() {
    let shop = Shop::usual();
    let start = shop.db.position();
    shop.sql("UPDATE product SET stock = 0 WHERE id = 1");
    let end = shop.db.position();
    // The row keeps its shape, and another integer takes the key's place.
    shop.sql("ALTER TABLE product MODIFY stock INT FIRST, MODIFY id INT AFTER price");
    assert!(cleared_by(&shop, &shop.daemon(&[PRODUCT_RULE]), &["--from", &start, "--to", &end]).contains(&1));
    shop.expect_bystanders();
}

#[test]
fn it_ends_beside_writers_and_leaves_the_daemon_and_its_position_alone() {
    let shop = Shop::usual();
    let mut daemon = shop.daemon(UNGUARDED).started();
    let start = shop.db.position();
    let writers = Background::writers(&shop, 1, 1..=1);
    assert_eq!(cleared_by(&shop, &daemon, &["--from", &start]), [1]);
    drop(writers);
    daemon.sync();
    assert_eq!(daemon.metric("unstale_reconnects_total"), 0.0);

    daemon.stop();
    shop.sql("UPDATE product SET stock = 0 WHERE id = 2");
    let later = shop.db.position();
    shop.sql("UPDATE product SET stock = 0 WHERE id = 3");
    let saved = || {
        let dump = |key: &String| shop.cache.call::<Option<Vec<u8>>>(&["DUMP", key]);
        (std::fs::read(daemon.checkpoint_file()).unwrap(), shop.cache.markers().iter().map(dump).collect::<Vec<_>>())
    };
    let before = saved();
    assert_eq!(cleared_by(&shop, &daemon, &["--from", &later]), [3]);
    assert_eq!(saved(), before);
    daemon.start();
    shop.cache.expect_gone(&["product:2"]);
}
