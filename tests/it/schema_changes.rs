//! A schema change never stops the stream, and never gives a wrong key without a sweep.

use crate::case::{EVERY_TIMING, LIVE_AND_STOPPED, Sweep, cases};
use crate::support::{Cache, Flavor, MARIADB, MYSQL_8_UP, NO_GUARD, ONE_OF_EACH, PRODUCTS, Shop, wait_for};

const ONE: &[&str] = &["product:1"];
const OTHERS: &[&str] = &["product:2", "product:3"];
const THEN_EXACT: Option<(&str, &str)> = Some(("DELETE FROM product WHERE id = 3", "product:3"));
const TWO_RULES: &str =
    "rules: [{table: shop.product, key: 'sku:{sku}'}, {table: shop.category, key: 'category:{id}'}]";
const THEN_THE_OTHER_RULE: Option<(&str, &str)> = Some(("DELETE FROM category WHERE id = 20", "category:20"));
const TAG_RULE: &str = "rules: [{table: shop.tag, key: 'tag:{k}'}]";

cases! {
    column_added_before_the_key {
        timings: EVERY_TIMING,
        change: "UPDATE product SET stock = 0 WHERE id = 1; ALTER TABLE product ADD weight INT DEFAULT 50 FIRST;
                 UPDATE product SET stock = 0 WHERE id = 2",
        gone: &["product:1", "product:2"], sweep: Sweep::Allowed, then: THEN_EXACT,
    }
    column_dropped_before_the_key {
        timings: EVERY_TIMING,
        setup: "ALTER TABLE product ADD weight INT DEFAULT 50 FIRST",
        change: "UPDATE product SET stock = 0 WHERE id = 1; ALTER TABLE product DROP weight",
        gone: PRODUCTS, sweep: Sweep::Allowed, then: THEN_EXACT,
    }
    // The log shows the same column types before and after.
    columns_of_one_type_trade_places {
        timings: EVERY_TIMING,
        change: "UPDATE product SET stock = 70 WHERE id = 1;
                 ALTER TABLE product MODIFY stock INT FIRST, MODIFY id INT AFTER price;
                 UPDATE product SET stock = 80 WHERE id = 2",
        gone: &["product:1", "product:2"], sweep: Sweep::Allowed, then: THEN_EXACT,
    }
    columns_trade_places_and_back {
        on: ONE_OF_EACH, timings: EVERY_TIMING,
        change: "ALTER TABLE product MODIFY stock INT FIRST, MODIFY id INT AFTER price;
                 UPDATE product SET stock = 70 WHERE id = 1;
                 ALTER TABLE product MODIFY id INT FIRST, MODIFY stock INT AFTER price",
        gone: ONE, sweep: Sweep::Allowed, then: THEN_EXACT,
    }
    columns_trade_names {
        on: ONE_OF_EACH, timings: EVERY_TIMING,
        change: "ALTER TABLE product CHANGE id stock INT, CHANGE stock id INT",
        gone: PRODUCTS, sweep: Sweep::Allowed, then: Some(("DELETE FROM product WHERE id = 40", "product:40")),
    }
    key_column_gains_a_sign {
        on: ONE_OF_EACH, timings: EVERY_TIMING, config: TAG_RULE,
        setup: "CREATE TABLE tag (k TINYINT UNSIGNED); INSERT INTO tag VALUES (200)",
        change: "DELETE FROM tag; ALTER TABLE tag MODIFY k TINYINT",
        gone: &["tag:200"], sweep: Sweep::Allowed, then: Some(("INSERT INTO tag VALUES (-56)", "tag:-56")),
    }
    enum_labels_are_reordered {
        on: ONE_OF_EACH, timings: EVERY_TIMING, config: TAG_RULE,
        setup: "CREATE TABLE tag (k ENUM('new', 'used'))",
        change: "INSERT INTO tag VALUES ('new'); ALTER TABLE tag MODIFY k ENUM('rare', 'used', 'new')",
        gone: &["tag:new"], sweep: Sweep::Allowed, then: Some(("INSERT INTO tag VALUES ('rare')", "tag:rare")),
    }
    character_set_is_converted {
        on: ONE_OF_EACH, timings: EVERY_TIMING, config: TAG_RULE,
        setup: "CREATE TABLE tag (k VARCHAR(9)) CHARACTER SET latin1",
        change: "INSERT INTO tag VALUES ('café'); ALTER TABLE tag CONVERT TO CHARACTER SET utf16",
        gone: &["tag:café"], sweep: Sweep::Allowed, then: Some(("INSERT INTO tag VALUES ('чай')", "tag:чай")),
    }
    // Keys cached under the old type must still match the sweep.
    key_column_changes_from_text_to_a_number {
        on: ONE_OF_EACH, config: TAG_RULE,
        setup: "CREATE TABLE tag (k VARCHAR(9)); INSERT INTO tag VALUES ('seven')",
        change: "SET sql_mode = ''; ALTER TABLE tag MODIFY k INT",
        gone: &["tag:seven", "tag:0"], sweep: Sweep::For("ddl"), then: Some(("INSERT INTO tag VALUES (7)", "tag:7")),
    }
    narrower_type_alters_values {
        change: "SET sql_mode = ''; ALTER TABLE product MODIFY price DECIMAL(8, 0)",
        gone: PRODUCTS, sweep: Sweep::For("ddl"),
    }
    harmless_clause_beside_one_that_alters_values {
        on: ONE_OF_EACH,
        change: "ALTER TABLE product ADD INDEX (name, price), COMMENT 'a, b', DROP COLUMN stock, ALGORITHM = COPY",
        gone: PRODUCTS, sweep: Sweep::For("ddl"),
    }
    unique_index_that_drops_rows {
        on: MARIADB,
        change: "ALTER IGNORE TABLE product ADD UNIQUE (category_id)",
        gone: &["product:2"], sweep: Sweep::For("ddl"),
    }
    alter_logged_in_two_phases {
        on: MARIADB, timings: LIVE_AND_STOPPED,
        change: "SET binlog_alter_two_phase = ON; ALTER TABLE product DROP name, ADD weight INT FIRST",
        gone: PRODUCTS, sweep: Sweep::Allowed, then: THEN_EXACT,
    }
    table_is_dropped_and_made_anew {
        timings: EVERY_TIMING,
        change: "DROP TABLE product; CREATE TABLE product (note TEXT, id BIGINT); INSERT INTO product VALUES ('', 3)",
        gone: PRODUCTS, sweep: Sweep::Allowed, then: THEN_EXACT,
    }
    table_is_made_from_a_select {
        on: ONE_OF_EACH, timings: LIVE_AND_STOPPED,
        setup: "CREATE TABLE tag_old (k INT)", config: "rules: [{table: 'shop.tag_*', key: 'tag:{k}'}]",
        change: "CREATE TABLE tag_new SELECT name, id AS k FROM category",
        gone: &["tag:10", "tag:20"], sweep: Sweep::Allowed,
    }
    // The statements that gh-ost issues, in its order.
    gh_ost_cut_over {
        timings: EVERY_TIMING,
        change: "CREATE /* gh-ost */ TABLE _product_gho LIKE product;
                 ALTER /* gh-ost */ TABLE _product_gho ADD weight INT DEFAULT 50 FIRST, DROP name;
                 UPDATE product SET stock = 0 WHERE id = 1;
                 INSERT IGNORE INTO _product_gho (id, sku, stock) SELECT id, sku, stock FROM product;
                 CREATE /* gh-ost */ TABLE _product_del (id INT) COMMENT = 'ghost-cut-over-sentry';
                 LOCK /* gh-ost */ TABLES product WRITE, _product_del WRITE;
                 DROP /* gh-ost */ TABLE IF EXISTS _product_del; UNLOCK TABLES;
                 RENAME /* gh-ost */ TABLE `shop`.`product` TO `shop`.`_product_del`,
                     `shop`.`_product_gho` TO `shop`.`product`;
                 UPDATE product SET stock = 0 WHERE id = 2; DROP TABLE _product_del",
        gone: PRODUCTS, sweep: Sweep::Allowed, then: THEN_EXACT,
    }
    // The statements that pt-online-schema-change issues, in its order.
    pt_online_schema_change_cut_over {
        timings: EVERY_TIMING,
        change: "CREATE TABLE _product_new (weight INT DEFAULT 50, id INT PRIMARY KEY, stock INT);
                 CREATE TRIGGER pt_osc_shop_product_upd AFTER UPDATE ON product FOR EACH ROW
                     REPLACE INTO _product_new (id, stock) VALUES (NEW.id, NEW.stock);
                 UPDATE product SET stock = 0 WHERE id = 1;
                 INSERT LOW_PRIORITY IGNORE INTO _product_new (id, stock) SELECT id, stock FROM product LOCK IN SHARE MODE;
                 ANALYZE TABLE _product_new;
                 RENAME TABLE product TO _product_old, _product_new TO product;
                 DROP TABLE IF EXISTS _product_old; DROP TRIGGER IF EXISTS pt_osc_shop_product_upd",
        gone: PRODUCTS, sweep: Sweep::Allowed, then: THEN_EXACT,
    }

    ddl_that_changes_no_value {
        timings: LIVE_AND_STOPPED,
        change: "CREATE UNIQUE INDEX by_sku ON product (sku); DROP INDEX by_sku ON product;
                 UPDATE product SET stock = 0 WHERE id = 1;
                 ALTER TABLE product ADD INDEX by_name (name, price), ADD KEY (stock), ALGORITHM = INPLACE, LOCK = NONE;
                 ALTER TABLE product RENAME INDEX by_name TO by_title; ALTER TABLE product DROP KEY by_title;
                 ALTER TABLE product COMMENT = 'drop column, truncate', AUTO_INCREMENT = 100;
                 ALTER TABLE product ALTER stock SET DEFAULT 1; ALTER TABLE product ENGINE = InnoDB;
                 ALTER TABLE product ADD CONSTRAINT filed FOREIGN KEY (category_id) REFERENCES category (id);
                 ANALYZE TABLE product; OPTIMIZE TABLE product; FLUSH TABLES product",
        gone: ONE, kept: OTHERS,
    }
    foreign_key_dropped_while_running {
        setup: "ALTER TABLE product ADD CONSTRAINT filed FOREIGN KEY (category_id) REFERENCES category (id)",
        change: "ALTER TABLE product DROP FOREIGN KEY filed; UPDATE product SET stock = 0 WHERE id = 1",
        gone: ONE, kept: OTHERS,
    }
    ddl_that_only_mentions_the_table {
        timings: LIVE_AND_STOPPED,
        change: "CREATE TABLE product_copy LIKE product; TRUNCATE product_copy; RENAME TABLE product_copy TO products;
                 ALTER TABLE products ADD product INT COMMENT 'product'; DROP TABLE products /* , product */;
                 CREATE DATABASE other; CREATE TABLE other.product (id INT); TRUNCATE other.product;
                 USE other; DROP TABLE product; USE shop; DROP DATABASE other;
                 CREATE TABLE IF NOT EXISTS product (id INT);
                 CREATE VIEW cheap AS SELECT id FROM product; DROP VIEW cheap;
                 CREATE PROCEDURE wipe() DELETE FROM product; DROP PROCEDURE wipe;
                 CREATE TRIGGER tidy AFTER DELETE ON category FOR EACH ROW DELETE FROM product; DROP TRIGGER tidy;
                 CREATE TEMPORARY TABLE product (id INT); DROP TEMPORARY TABLE product;
                 CREATE USER clerk; GRANT DELETE ON shop.product TO clerk; REVOKE DELETE ON shop.product FROM clerk;
                 DROP USER clerk; FLUSH PRIVILEGES;
                 UPDATE product SET stock = 0 WHERE id = 1",
        gone: ONE, kept: OTHERS,
    }
    functional_index_added_while_running {
        on: MYSQL_8_UP,
        change: "CREATE INDEX by_worth ON product ((price * stock)); UPDATE product SET stock = 0 WHERE id = 1",
        gone: ONE, kept: OTHERS,
    }

    key_column_disappears {
        timings: EVERY_TIMING, config: TWO_RULES,
        change: "ALTER TABLE product DROP sku; DELETE FROM product WHERE id = 1",
        gone: &["sku:KET-1", "sku:PAN-2"], kept: &["category:10"],
        sweep: Sweep::Allowed, broken: 1, then: THEN_THE_OTHER_RULE,
    }
    table_disappears {
        timings: EVERY_TIMING, config: TWO_RULES,
        change: "DROP TABLE product",
        gone: &["sku:KET-1", "sku:PAN-2"], kept: &["category:10"],
        sweep: Sweep::Allowed, broken: 1, then: THEN_THE_OTHER_RULE,
    }
}

#[test]
fn a_broken_rule_says_why_and_recovers_with_its_column() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let daemon = shop.daemon(&[TWO_RULES, NO_GUARD]).started();
    shop.sql("ALTER TABLE product RENAME COLUMN sku TO code");
    wait_for("the alert", || daemon.metric("unstale_rule_broken") == 1.0);
    let status = daemon.status();
    assert!(status["rules"][0]["broken"].as_str().is_some_and(|why| why.contains("sku")), "{status}");

    shop.sql("ALTER TABLE product RENAME COLUMN code TO sku");
    wait_for("the alert to end", || daemon.metric("unstale_rule_broken") == 0.0);
    daemon.settle();
    shop.cache.fill(&["sku:KET-1", "sku:PAN-2"]);
    shop.sql("DELETE FROM product WHERE id = 1");
    shop.cache.expect_gone(&["sku:KET-1"]);
    shop.cache.expect_kept(&["sku:PAN-2"]);
}
