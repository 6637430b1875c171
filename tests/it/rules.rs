//! Each kind of write, and each field of a rule, clears the right keys and no others.

use crate::case::{LIVE_AND_STOPPED, Sweep, cases};
use crate::support::{ANY_ONE, Cache, Daemon, Flavor, ONE_OF_EACH, Shop};

const BY_ID_AND_SKU: &str = "rules: [{table: shop.product, key: ['product:{id}', 'sku:{sku}']}]";

cases! {
    update {
        timings: LIVE_AND_STOPPED,
        change: "UPDATE product SET stock = 4 WHERE id = 1",
        gone: &["product:1"], kept: &["product:2", "product:11"],
    }
    update_with_gtids {
        gtids: true, timings: LIVE_AND_STOPPED,
        change: "UPDATE product SET stock = 4 WHERE id = 1",
        gone: &["product:1"], kept: &["product:2"],
    }
    delete {
        change: "DELETE FROM product WHERE category_id = 10",
        gone: &["product:1", "product:2"], kept: &["product:3"],
    }
    insert_clears_a_cached_miss {
        change: "INSERT INTO product (id) VALUES (4), (-5)",
        gone: &["product:4", "product:-5"], kept: &["product:5"],
    }
    replace_and_upsert {
        config: BY_ID_AND_SKU,
        change: "REPLACE INTO product (id, sku) VALUES (1, 'NEW-1');
                 INSERT INTO product (id) VALUES (2) ON DUPLICATE KEY UPDATE sku = 'NEW-2'",
        gone: &["sku:KET-1", "sku:NEW-1", "sku:PAN-2", "sku:NEW-2"], kept: &["sku:HOE-3"],
    }
    old_and_new_row_both_count {
        config: BY_ID_AND_SKU,
        change: "UPDATE product SET id = 7, sku = 'KET-7' WHERE id = 1",
        gone: &["product:1", "product:7", "sku:KET-1", "sku:KET-7"], kept: &["product:2", "sku:PAN-2"],
    }
    a_row_that_comes_to_meet_its_condition_counts_whatever_columns_says {
        config: "rules: [{table: shop.product, key: 'product:{id}', columns: [stock], when: {category_id: 10}}]",
        change: "UPDATE product SET category_id = 10 WHERE id = 3; UPDATE product SET name = 'Wok' WHERE id = 2",
        gone: &["product:3"], kept: &["product:2"],
    }
    one_statement_over_two_tables {
        config: "rules: [{table: shop.product, key: 'product:{id}'}, {table: shop.category, key: 'category:{id}'}]",
        change: "UPDATE product p JOIN category c ON c.id = p.category_id SET p.stock = 0, c.name = 'Yard'
                 WHERE p.id = 3",
        gone: &["product:3", "category:20"], kept: &["product:20", "category:3"],
    }
    write_made_by_a_trigger {
        setup: "CREATE TABLE sale (product_id INT);
                CREATE TRIGGER sold AFTER INSERT ON sale FOR EACH ROW
                    UPDATE product SET stock = stock - 1 WHERE id = NEW.product_id",
        change: "INSERT INTO sale VALUES (2)",
        gone: &["product:2"], kept: &["product:1"],
    }
    rollback_clears_nothing {
        change: "BEGIN; DELETE FROM product WHERE id = 1; ROLLBACK; DELETE FROM product WHERE id = 2",
        gone: &["product:2"], kept: &["product:1"],
    }
    first_start_begins_at_the_end_of_the_log {
        setup: "UPDATE product SET stock = 0 WHERE id = 1",
        change: "DELETE FROM product WHERE id = 2",
        gone: &["product:2"], kept: &["product:1"],
    }
    same_table_name_in_another_database {
        on: ONE_OF_EACH,
        setup: "CREATE DATABASE staging; CREATE TABLE staging.product LIKE product",
        change: "INSERT INTO staging.product (id) VALUES (1); DELETE FROM product WHERE id = 2",
        gone: &["product:2"], kept: &["product:1"],
    }
    list_of_tables_with_different_layouts {
        on: ANY_ONE,
        setup: "CREATE TABLE review (stars TINYINT, body TEXT, id BIGINT)",
        config: "rules: [{table: [shop.product, shop.review], key: 'page:{id}'}]",
        change: "DELETE FROM product WHERE id = 1; INSERT INTO review VALUES (5, 'Fine', 2)",
        gone: &["page:1", "page:2"], kept: &["page:3", "page:5"],
    }
    shards_across_databases {
        on: ONE_OF_EACH,
        setup: "CREATE DATABASE eu_1; CREATE TABLE eu_1.cart_a (id INT); CREATE TABLE eu_1.carts (id INT);
                CREATE DATABASE eu_2; CREATE TABLE eu_2.cart_b (id INT);
                CREATE DATABASE eux3; CREATE TABLE eux3.cart_c (id INT)",
        config: "rules: [{table: 'eu_*.cart_*', key: 'basket:{id}'}]",
        change: "INSERT INTO eu_1.carts VALUES (3); INSERT INTO eux3.cart_c VALUES (4);
                 INSERT INTO eu_1.cart_a VALUES (1); INSERT INTO eu_2.cart_b VALUES (2)",
        gone: &["basket:1", "basket:2"], kept: &["basket:3", "basket:4"],
    }
    shard_created_later {
        timings: LIVE_AND_STOPPED,
        setup: "CREATE TABLE cart_0 (id INT)",
        config: "rules: [{table: 'shop*.cart_*', key: 'basket:{id}'}]",
        change: "CREATE DATABASE shop2; CREATE TABLE shop2.cart_1 (note TEXT, id INT);
                 INSERT INTO shop2.cart_1 VALUES ('gift', 8)",
        gone: &["basket:8"], kept: &["basket:9"],
    }
    names_that_need_quoting {
        on: ONE_OF_EACH,
        setup: "CREATE TABLE `größe-order` (`key` INT, `名前` VARCHAR(9))",
        config: "rules: [{table: shop.größe-order, key: 'größe:{key}:{名前}'}]",
        change: "INSERT INTO `größe-order` VALUES (1, '花')",
        gone: &["größe:1:花"], kept: &["größe:2:花"],
    }
    constant_key {
        on: ANY_ONE,
        config: "rules: [{table: shop.category, key: all-categories}]",
        change: "DELETE FROM category WHERE id = 10",
        gone: &["all-categories"], kept: &["all-categories:2"],
    }
    key_of_several_columns_with_braces {
        on: ANY_ONE,
        config: "rules: [{table: shop.product, key: 'shelf:{{{category_id}}}:{sku|lower}'}]",
        change: "DELETE FROM product WHERE id = 1",
        gone: &["shelf:{10}:ket-1"], kept: &["shelf:10:ket-1", "shelf:{10}:KET-1"],
    }
    null_gives_no_key_unless_it_is_spelt {
        on: ANY_ONE,
        config: "rules: [{table: shop.product, key: ['sku:{sku}', 'shelf:{category_id|or:none}']}]",
        change: "INSERT INTO product (id) VALUES (4)",
        gone: &["shelf:none"], kept: &["sku:", "sku:null", "sku:NULL"],
    }
    only_the_listed_events {
        on: ANY_ONE,
        config: "rules: [{table: shop.product, key: 'product:{id}', events: [insert, delete]},
                         {table: shop.product, key: 'edited:{id}', events: [update]}]",
        change: "UPDATE product SET stock = 0 WHERE id = 1; DELETE FROM product WHERE id = 2;
                 INSERT INTO product (id) VALUES (4)",
        gone: &["edited:1", "product:2", "product:4"], kept: &["product:1", "edited:2", "edited:4"],
    }
    only_updates_of_the_listed_columns {
        on: ONE_OF_EACH,
        setup: "INSERT INTO product (id) VALUES (4)",
        config: "rules: [{table: shop.product, key: 'product:{id}', columns: [name, price]}]",
        change: "UPDATE product SET stock = 0, price = price WHERE id = 1; UPDATE product SET price = 1 WHERE id = 2;
                 DELETE FROM product WHERE id = 3; UPDATE product SET name = '' WHERE id = 4",
        gone: &["product:2", "product:3", "product:4"], kept: &["product:1"],
    }
    a_changed_key_counts_whatever_columns_are_listed {
        on: ANY_ONE,
        config: "rules: [{table: shop.product, key: 'sku:{sku}', columns: [price]}]",
        change: "UPDATE product SET sku = 'KET-9' WHERE id = 1",
        gone: &["sku:KET-1", "sku:KET-9"], kept: &["sku:PAN-2"],
    }
    when_holds_before_or_after {
        on: ONE_OF_EACH,
        setup: "INSERT INTO product (id, category_id) VALUES (4, 30)",
        config: "rules: [{table: shop.product, key: 'product:{id}', when: {category_id: [10, 11]}}]",
        change: "UPDATE product SET stock = 0 WHERE id = 4; UPDATE product SET category_id = 30 WHERE id = 1;
                 UPDATE product SET category_id = 11 WHERE id = 3",
        gone: &["product:1", "product:3"], kept: &["product:4"],
    }
    when_needs_every_column_to_match {
        on: ANY_ONE,
        config: "rules: [{table: shop.product, key: 'product:{id}', when: {category_id: [10], name: [Pan, Hoe]}}]",
        change: "UPDATE product SET stock = 0",
        gone: &["product:2"], kept: &["product:1", "product:3"],
    }
    protect_holds_against_a_changed_row {
        on: ANY_ONE,
        config: "protect: ['sku:KET-*']\nrules: [{table: shop.product, key: 'sku:{sku}'}]",
        change: "DELETE FROM product",
        gone: &["sku:PAN-2"], kept: &["sku:KET-1"],
    }
    protect_holds_against_a_sweep {
        on: ANY_ONE,
        config: "protect: ['sku:KET-*']\nrules: [{table: shop.product, key: 'sku:{sku}'}]",
        change: "TRUNCATE product",
        gone: &["sku:PAN-2"], kept: &["sku:KET-1"], sweep: Sweep::For("ddl"),
    }
}

#[test]
fn variables_come_from_the_environment() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let mut daemon = Daemon::new(
        "mysql:\n  url: ${SHOP_DATABASE}\nredis:\n  url: 'redis://127.0.0.1:${SHOP_CACHE_PORT}'\n\
             rules: [{table: '${SHOP_UNSET:-shop}.product', key: '${SHOP_PREFIX:-unused}:{id}'}]",
    );
    let port = shop.cache.port().to_string();
    let variables = [("SHOP_DATABASE", shop.db.url()), ("SHOP_CACHE_PORT", port), ("SHOP_PREFIX", "v2".into())];
    daemon.env = variables.map(|(name, value)| (name.into(), value)).into();
    daemon.start();
    shop.cache.fill(&["v2:1"]);
    shop.sql("DELETE FROM product WHERE id = 1");
    shop.cache.expect_gone(&["v2:1"]);
}
