//! A log that spans restarts, or that is purged, reset or damaged, hides no change.

use std::fs;

use crate::support::{Cache, Flavor, MYSQL_8_UP, ONE_OF_EACH, PRODUCTS, Shop, UNGUARDED, gtid_modes};

/// Hides a change from a stopped daemon with `lose`, which must then sweep and go on with exact keys.
fn expect_sweep_after(shop: &Shop, lose: impl Fn()) {
    shop.cache.call::<()>(&["FLUSHALL"]);
    let mut daemon = shop.daemon(UNGUARDED).started();
    daemon.stop();
    shop.cache.fill(PRODUCTS);
    shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 1");
    lose();
    daemon.start();
    shop.cache.expect_gone(&["product:1"]);
    daemon.settle();
    assert!(daemon.sweeps_for("lost_log") > 0.0);

    shop.cache.fill(PRODUCTS);
    shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 2");
    shop.cache.expect_gone(&["product:2"]);
    shop.cache.expect_kept(&["product:3"]);
}

#[test]
fn a_purged_or_reset_log_sweeps() {
    for (flavor, gtids) in gtid_modes() {
        println!("on {flavor}, GTIDs: {gtids}");
        let shop = Shop::alone(flavor, flavor.gtid_flags(gtids));
        // The new log outgrows the old one, so that the saved file, offset and GTIDs all exist again.
        expect_sweep_after(&shop, || {
            std::thread::sleep(std::time::Duration::from_millis(1100));
            shop.db.reset_log();
            shop.sql(&"UPDATE category SET name = UUID();".repeat(50));
        });
        expect_sweep_after(&shop, || shop.db.reset_log());
        expect_sweep_after(&shop, || shop.db.purge_log());
    }
}

#[test]
fn a_log_reset_under_a_running_daemon_loses_nothing() {
    for flavor in Flavor::covered_among(MYSQL_8_UP) {
        let shop = Shop::alone(flavor, &[]);
        let _daemon = shop.daemon(UNGUARDED).started();
        shop.cache.fill(PRODUCTS);
        shop.db.reset_log();
        shop.sql("DELETE FROM product WHERE id = 1");
        shop.cache.expect_gone(&["product:1"]);
        shop.expect_bystanders();
    }
}

#[test]
fn purging_what_was_already_read_sweeps_nothing() {
    for flavor in Flavor::covered() {
        let shop = Shop::alone(flavor, &[]);
        let mut daemon = shop.daemon(UNGUARDED).started();
        shop.db.purge_log();
        daemon.sync();
        daemon.stop();
        shop.cache.fill(PRODUCTS);
        shop.sql("DELETE FROM product WHERE id = 1");
        daemon.start();
        shop.cache.expect_gone(&["product:1"]);
        daemon.settle();
        assert_eq!(daemon.sweeps(), 0.0, "on {flavor}");
    }
}

#[test]
fn a_table_id_that_is_reused_after_a_server_restart() {
    for flavor in Flavor::covered() {
        println!("on {flavor}");
        let mut shop = Shop::alone(flavor, &[]);
        shop.sql("CREATE TABLE twin LIKE product; INSERT INTO twin SELECT * FROM product");
        let mut daemon = shop.daemon(UNGUARDED).started();
        daemon.stop();
        shop.cache.fill(PRODUCTS);
        // A server numbers tables as it opens them.
        for change in ["DELETE FROM twin WHERE id = 3", "DELETE FROM product WHERE id = 1", "DELETE FROM twin"] {
            shop.db.stop();
            shop.db.restart();
            shop.sql(change);
        }
        daemon.start();
        shop.cache.expect_gone(&["product:1"]);
        daemon.settle();
        shop.cache.expect_kept(&["product:2", "product:3"]);
    }
}

#[test]
fn an_xa_transaction_clears_at_commit_even_across_a_restart() {
    for flavor in Flavor::covered() {
        for restart in [false, true] {
            println!("on {flavor}, restart: {restart}");
            let shop = Shop::shared(flavor, &[]);
            let mut daemon = shop.daemon(UNGUARDED).started();
            shop.sql("XA START 'pay'; UPDATE product SET stock = 0 WHERE id = 1; XA END 'pay'; XA PREPARE 'pay'");
            shop.cache.fill(&["product:2"]);
            shop.sql("FLUSH BINARY LOGS; DELETE FROM product WHERE id = 2");
            shop.cache.expect_gone(&["product:2"]);
            if restart {
                daemon.stop();
                daemon.start();
            }
            daemon.sync();
            shop.cache.fill(&["product:1", "product:3"]);
            shop.sql("XA COMMIT 'pay'");
            shop.cache.expect_gone(&["product:1"]);
            shop.cache.expect_kept(&["product:3"]);
        }
    }
}

#[test]
fn an_xa_transaction_prepared_before_the_first_start() {
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        let shop = Shop::shared(flavor, &[]);
        shop.sql("XA START 'old'; UPDATE product SET stock = 0 WHERE id = 1; XA END 'old'; XA PREPARE 'old'");
        let _daemon = shop.daemon(UNGUARDED).started();
        shop.cache.fill(&["product:1"]);
        shop.sql("XA COMMIT 'old'");
        shop.cache.expect_gone(&["product:1"]);
    }
}

/// Edits the logged row event of an insert, on disk, while the daemon is stopped. It must sweep, count an error and
/// go on.
fn expect_sweep_after_damage(checksum: &str, damage: impl Fn(&mut [u8])) {
    const ID: u32 = 0x0102_0304;
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        println!("on {flavor}");
        let shop = Shop::alone(flavor, &[&format!("--binlog-checksum={checksum}")]);
        let mut daemon = shop.daemon(UNGUARDED).started();
        daemon.stop();
        let key = format!("product:{ID}");
        shop.cache.fill(&[&key]);
        shop.sql(&format!("INSERT INTO product (id) VALUES ({ID})"));

        let events = shop.sql("SHOW BINLOG EVENTS");
        let at = events.iter().rposition(|event| event[2].starts_with("Write_rows")).expect("a row event");
        let [start, end] = [at, at + 1].map(|n| events[n][1].parse().unwrap());
        let file = shop.db.data_dir().join(&events[at][0]);
        let mut log = fs::read(&file).unwrap();
        damage(&mut log[start..end]);
        fs::write(file, log).unwrap();

        daemon.start();
        shop.cache.expect_gone(&[&key]);
        assert!(daemon.metric(r#"unstale_errors_total{kind="event"}"#) > 0.0);
        daemon.settle();
        shop.cache.fill(&["product:1"]);
        shop.sql("DELETE FROM product WHERE id = 1");
        shop.cache.expect_gone(&["product:1"]);
        shop.expect_bystanders();
    }
}

#[test]
fn an_event_that_fails_its_checksum_sweeps() {
    // The event ends with the row's id and four bytes of checksum.
    expect_sweep_after_damage("CRC32", |event| event[event.len() - 8] ^= 1);
}

#[test]
fn an_event_that_is_not_understood_sweeps() {
    const TYPE_OFFSET: usize = 4;
    /// Servers pass this on, and only the early releases of MySQL 5.1 wrote it.
    const PRERELEASE_WRITE_ROWS: u8 = 20;
    expect_sweep_after_damage("NONE", |event| event[TYPE_OFFSET] = PRERELEASE_WRITE_ROWS);
}

#[test]
fn a_compressed_transaction_is_not_inflated_whole() {
    let shop = Shop::alone(Flavor::MySql84, &[]);
    shop.sql("CREATE TABLE scan (image LONGBLOB, id INT) ENGINE = InnoDB ROW_FORMAT = COMPRESSED");
    let daemon = shop.daemon(&["rules: [{table: shop.scan, key: 'scan:{id}'}]"]).started();
    shop.cache.fill(&["scan:1", "scan:200", "scan:201"]);
    shop.sql(
        "SET binlog_transaction_compression = ON;
         INSERT INTO scan WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 200)
         SELECT REPEAT('a', 1 << 20), id FROM n",
    );
    shop.cache.expect_gone(&["scan:1", "scan:200"]);
    shop.cache.expect_kept(&["scan:201"]);
    assert!(daemon.peak_mib() < 100.0, "{} MiB for a transaction of 200", daemon.peak_mib());
}
