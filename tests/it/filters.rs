//! A filter never hides a change that it lists, however the log shows that change.

use crate::case::{Sweep, cases};
use crate::support::{Cache, Database, Flavor, Listener, MARIADB, Shop};

const OFFERS: &str = "
    CREATE TABLE offer (id INT PRIMARY KEY, product_id INT, FOREIGN KEY (product_id) REFERENCES product (id) ON DELETE CASCADE);
    INSERT INTO offer VALUES (11, 1), (12, 2)";
const LABELS: &str = "
    CREATE TABLE label (id INT PRIMARY KEY, product_id INT, is_used INT AS (product_id IS NOT NULL) VIRTUAL,
                        FOREIGN KEY (product_id) REFERENCES product (id) ON DELETE SET NULL);
    INSERT INTO label (id, product_id) VALUES (7, 1), (8, 2)";
const OFFER_RULE: &str = "rules: [{table: shop.offer, key: 'offer:{id}', publish: local}]";

cases! {
    soft_delete_counts_as_a_delete {
        config: "rules: [{table: shop.product, key: 'product:{id}', events: [delete], exists: {category_id: [10, 20]}}]",
        change: "UPDATE product SET category_id = 20 WHERE id = 2; UPDATE product SET category_id = 0 WHERE id = 1",
        gone: &["product:1"], kept: &["product:2"],
    }
    undeleting_counts_as_an_insert {
        setup: "UPDATE product SET category_id = 0 WHERE id = 1",
        config: "rules: [{table: shop.product, key: 'product:{id}', events: [insert], exists: {category_id: [10, 20]}}]",
        change: "UPDATE product SET category_id = 0 WHERE id = 2; UPDATE product SET category_id = 10 WHERE id = 1",
        gone: &["product:1"], kept: &["product:2"],
    }
    row_that_moves_leaves_one_key_and_enters_another {
        config: "rules: [{table: shop.product, key: 'count:{category_id}', events: [insert, delete]}]",
        change: "UPDATE product SET stock = 0; UPDATE product SET category_id = 30 WHERE id = 1",
        gone: &["count:10", "count:30"], kept: &["count:20"],
    }
    replace_under_a_minimal_image_resets_a_watched_column {
        config: "rules: [{table: shop.product, key: 'product:{id}', columns: [sku]}]",
        change: "SET binlog_row_image = 'MINIMAL'; UPDATE product SET stock = 0 WHERE id = 2; REPLACE INTO product (id) VALUES (1)",
        gone: &["product:1"], kept: &["product:2"],
    }
    generated_column_under_a_minimal_image {
        setup: "ALTER TABLE product ADD is_left INT AS (stock > 0) VIRTUAL",
        config: "rules: [{table: shop.product, key: 'product:{id}', columns: [is_left]}]",
        change: "SET binlog_row_image = 'MINIMAL'; UPDATE product SET name = '' WHERE id = 2; UPDATE product SET stock = 0 WHERE id = 1",
        gone: &["product:1"], kept: &["product:2"],
    }
    soft_delete_by_a_generated_column_under_a_minimal_image {
        setup: "ALTER TABLE product ADD is_left INT AS (stock > 0) VIRTUAL",
        config: "rules: [{table: shop.product, key: 'product:{id}', events: [delete], exists: {is_left: [1]}}]",
        change: "SET binlog_row_image = 'MINIMAL'; UPDATE product SET name = '' WHERE id = 2; UPDATE product SET stock = 0 WHERE id = 1",
        gone: &["product:1"], kept: &["product:2"],
    }
    row_that_moves_by_a_generated_column_under_a_minimal_image {
        setup: "CREATE TABLE parcel (grams INT, kilos INT AS (grams DIV 1000) VIRTUAL); INSERT INTO parcel (grams) VALUES (1500)",
        config: "rules: [{table: shop.parcel, key: 'parcels:{kilos}', events: [insert, delete]}]",
        change: "SET binlog_row_image = 'MINIMAL'; UPDATE parcel SET grams = 2500",
        gone: &["parcels:1", "parcels:2"], sweep: Sweep::Allowed,
    }
    generated_column_that_a_cascade_changes {
        on: &[Flavor::MySql84, Flavor::MySql57, Flavor::MySql80, Flavor::MySql96],
        setup: LABELS, config: "rules: [{table: shop.label, key: 'label:{id}', columns: [is_used]}]",
        change: "DELETE FROM product WHERE id = 1",
        gone: &["label:7"], kept: &["label:8"], sweep: Sweep::Allowed,
    }
    row_that_a_cascade_deletes_and_that_is_made_anew {
        setup: OFFERS, config: "rules: [{table: shop.offer, key: 'offer:{id}', events: [delete], when: {product_id: 1}}]",
        change: "BEGIN; DELETE FROM product WHERE id = 1; INSERT INTO offer VALUES (11, 3); COMMIT",
        gone: &["offer:11"], kept: &["offer:12"], sweep: Sweep::Allowed,
    }
    row_that_a_cascade_unlinks_and_that_is_linked_anew {
        on: &[Flavor::MySql84, Flavor::MySql57, Flavor::MySql80, Flavor::MySql96],
        setup: LABELS, config: "rules: [{table: shop.label, key: 'label:{id}', when: {product_id: 1}}]",
        change: "BEGIN; DELETE FROM product WHERE id = 1; UPDATE label SET product_id = 3 WHERE id = 7; COMMIT",
        gone: &["label:7"], kept: &["label:8"], sweep: Sweep::Allowed,
    }
    cascade_from_a_system_versioned_parent {
        on: MARIADB,
        setup: "ALTER TABLE product ADD SYSTEM VERSIONING; SET system_versioning_alter_history = KEEP; ALTER TABLE product ADD late INT;
                CREATE TABLE offer (product_id INT, FOREIGN KEY (product_id) REFERENCES product (id) ON DELETE CASCADE);
                INSERT INTO offer VALUES (1), (2)",
        config: "rules: [{table: shop.offer, key: 'offers-of:{product_id}'}]",
        change: "UPDATE product SET stock = 0 WHERE id = 2; DELETE FROM product WHERE id = 1",
        gone: &["offers-of:1"], kept: &["offers-of:2"],
    }
}

#[test]
fn a_cascade_is_followed_on_a_replica_that_logs_only_its_own() {
    let shop = Shop::alone(Flavor::MySql84, Flavor::MySql84.gtid_flags(true));
    shop.sql(OFFERS);
    let replica = Database::start(Flavor::MySql96, Flavor::MySql96.gtid_flags(true));
    replica.follow(&shop.db);
    let _daemon = crate::support::Daemon::between(&replica.url(), &shop.cache.url(), &[OFFER_RULE]).started();
    shop.cache.fill(&["offer:11", "offer:12"]);
    shop.sql("DELETE FROM product WHERE id = 1");
    shop.cache.expect_gone(&["offer:11"]);
    shop.cache.expect_kept(&["offer:12"]);
}

#[test]
fn a_cascade_is_announced_for_keys_that_redis_no_longer_has() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    shop.sql(OFFERS);
    let _daemon = shop.daemon(&[OFFER_RULE]).started();
    let mut listener = Listener::on(&shop.cache, "local");
    shop.sql("DELETE FROM product WHERE id = 1");
    listener.expect("offer:*");
}
