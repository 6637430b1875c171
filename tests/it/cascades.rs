//! Foreign-key actions change rows that most servers don't log.

use crate::case::{EVERY_TIMING, LIVE_AND_STOPPED, Sweep, cases};
use crate::support::{ANY_ONE, Flavor, ONE_OF_EACH};

/// Offers belong to products, and bids to offers, all with the given action.
macro_rules! chain {
    ($action:literal) => {
        concat!(
            "CREATE TABLE offer (id INT PRIMARY KEY, product_id INT, FOREIGN KEY (product_id) REFERENCES product (id) ",
            $action,
            "); CREATE TABLE bid (id INT PRIMARY KEY, offer_id INT, FOREIGN KEY (offer_id) REFERENCES offer (id) ",
            $action,
            "); INSERT INTO offer VALUES (11, 1), (12, 2); INSERT INTO bid VALUES (21, 11), (22, 12)"
        )
    };
}

const BY_ID: &str = "rules: [{table: shop.offer, key: 'offer:{id}'}, {table: shop.bid, key: 'bid:{id}'}]";
const BY_PARENT: &str = "rules: [{table: shop.offer, key: 'offers-of:{product_id|or:none}'}]";

const BADGES: &str = "CREATE TABLE badge (id INT PRIMARY KEY, category_id INT,
                          FOREIGN KEY (category_id) REFERENCES category (id) ON DELETE SET NULL);
                      INSERT INTO badge VALUES (1, 20)";
const BY_LOOKUP: &str =
    "rules: [{table: shop.category, key: 'badge:{b}', lookup: 'SELECT id b FROM shop.badge WHERE category_id = :id'}]";

cases! {
    lookup_whose_rows_are_unlinked_first {
        on: &[Flavor::MySql84, Flavor::MySql57, Flavor::MySql80, Flavor::MariaDb],
        setup: BADGES, config: BY_LOOKUP,
        change: "DELETE FROM category WHERE id = 20",
        gone: &["badge:1"], kept: &["badge:new"], sweep: Sweep::For("cascade"),
    }
    // MySQL 9.6 logs the unlinked rows, and they give the exact keys.
    lookup_whose_unlinked_rows_are_logged {
        on: &[Flavor::MySql96], setup: BADGES, config: BY_LOOKUP,
        change: "DELETE FROM category WHERE id = 20",
        gone: &["badge:1"], kept: &["badge:2", "badge:new"],
    }
    // Keeping the other rows' keys is what stops frequent parent deletes from emptying a child's cache.
    delete_removes_only_the_keys_of_rows_that_went {
        timings: LIVE_AND_STOPPED, setup: chain!("ON DELETE CASCADE"), config: BY_ID,
        change: "DELETE FROM product WHERE id = 1",
        gone: &["offer:11", "bid:21"], kept: &["offer:12", "bid:22"], sweep: Sweep::Allowed,
    }
    delete_through_a_table_with_no_rule {
        setup: chain!("ON DELETE CASCADE"), config: "rules: [{table: shop.bid, key: 'bid:{id}'}]",
        change: "DELETE FROM product WHERE id = 1",
        gone: &["bid:21"], kept: &["bid:22"], sweep: Sweep::Allowed,
    }
    delete_whose_key_follows_from_the_parent {
        setup: chain!("ON DELETE CASCADE"), config: BY_PARENT,
        change: "DELETE FROM product WHERE id = 1",
        gone: &["offers-of:1"], kept: &["offers-of:2"],
    }
    // From MySQL 9.6, REPLACE leaves the children alone.
    delete_by_replace {
        on: &[Flavor::MySql84, Flavor::MySql57, Flavor::MySql80, Flavor::MariaDb],
        setup: chain!("ON DELETE CASCADE"), config: BY_ID,
        change: "REPLACE INTO product (id) VALUES (1)",
        gone: &["offer:11", "bid:21"], sweep: Sweep::Allowed,
    }
    // A row with this key is still there, and the key is stale all the same.
    delete_of_one_of_the_rows_behind_a_key {
        on: ONE_OF_EACH,
        setup: concat!(chain!("ON DELETE CASCADE"), "; ALTER TABLE offer ADD seller INT DEFAULT 5"),
        config: "rules: [{table: shop.offer, key: 'offers-by:{seller}'}]",
        change: "DELETE FROM product WHERE id = 1",
        gone: &["offers-by:5"], sweep: Sweep::Allowed,
    }
    delete_sets_null {
        setup: chain!("ON DELETE SET NULL"), config: BY_ID,
        change: "DELETE FROM product WHERE id = 1",
        gone: &["offer:11"], kept: &["bid:21"], sweep: Sweep::Allowed,
    }
    delete_sets_null_in_the_key {
        setup: chain!("ON DELETE SET NULL"), config: BY_PARENT,
        change: "DELETE FROM product WHERE id = 1",
        gone: &["offers-of:1", "offers-of:none"], sweep: Sweep::Allowed,
    }
    update_cascades {
        setup: chain!("ON UPDATE CASCADE"), config: BY_ID,
        change: "UPDATE product SET id = 9 WHERE id = 1",
        gone: &["offer:11"], kept: &["bid:21"], sweep: Sweep::Allowed,
    }
    update_whose_key_follows_from_the_parent {
        setup: chain!("ON UPDATE CASCADE"), config: BY_PARENT,
        change: "UPDATE product SET id = 9 WHERE id = 1",
        gone: &["offers-of:1", "offers-of:9"], kept: &["offers-of:2"],
    }
    update_sets_null {
        setup: chain!("ON UPDATE SET NULL"), config: BY_ID,
        change: "UPDATE product SET id = 9 WHERE id = 1",
        gone: &["offer:11"], sweep: Sweep::Allowed,
    }
    update_cascades_through_a_composite_key {
        setup: "CREATE TABLE size (product_id INT, label CHAR(2), PRIMARY KEY (product_id, label),
                    FOREIGN KEY (product_id) REFERENCES product (id) ON UPDATE CASCADE);
                CREATE TABLE bin (id INT PRIMARY KEY, label CHAR(2), product_id INT,
                    FOREIGN KEY (product_id, label) REFERENCES size (product_id, label) ON UPDATE CASCADE);
                INSERT INTO size VALUES (1, 'XL'); INSERT INTO bin VALUES (31, 'XL', 1)",
        config: "rules: [{table: shop.bin, key: ['bin:{id}', 'bins:{product_id}:{label}']}]",
        change: "UPDATE product SET id = 9 WHERE id = 1",
        gone: &["bin:31", "bins:1:XL", "bins:9:XL"], sweep: Sweep::Allowed,
    }
    update_of_other_columns_cascades_nothing {
        setup: chain!("ON DELETE CASCADE ON UPDATE CASCADE"), config: BY_ID,
        change: "UPDATE product SET stock = 0; INSERT INTO product (id) VALUES (4); DELETE FROM bid WHERE id = 22",
        gone: &["bid:22"], kept: &["offer:11", "bid:21"],
    }
    restrict_cascades_nothing {
        on: ONE_OF_EACH, setup: chain!("ON DELETE RESTRICT"), config: BY_ID,
        change: "DELETE FROM product WHERE id = 3; DELETE FROM bid WHERE id = 22",
        gone: &["bid:22"], kept: &["offer:11", "bid:21"],
    }
    table_that_refers_to_itself {
        setup: "CREATE TABLE post (id INT PRIMARY KEY, parent INT,
                    FOREIGN KEY (parent) REFERENCES post (id) ON DELETE CASCADE);
                INSERT INTO post VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, NULL)",
        config: "rules: [{table: shop.post, key: ['post:{id}', 'replies:{parent}']}]",
        change: "DELETE FROM post WHERE id = 1",
        gone: &["post:1", "post:4", "replies:1", "replies:3"], kept: &["post:5"], sweep: Sweep::Allowed,
    }
    child_in_another_database {
        setup: "CREATE DATABASE market; CREATE TABLE market.ad (id INT PRIMARY KEY, product_id INT,
                    FOREIGN KEY (product_id) REFERENCES shop.product (id) ON DELETE CASCADE);
                INSERT INTO market.ad VALUES (41, 1)",
        config: "rules: [{table: market.ad, key: 'ad:{id}'}]",
        change: "DELETE FROM product WHERE id = 1",
        gone: &["ad:41"], sweep: Sweep::Allowed,
    }
    // The child's text differs from the parent's, and the collation takes them for equal.
    child_that_spells_the_parent_differently {
        on: ONE_OF_EACH,
        setup: "CREATE UNIQUE INDEX by_sku ON product (sku);
                CREATE TABLE label (sku VARCHAR(32), FOREIGN KEY (sku) REFERENCES product (sku) ON DELETE CASCADE);
                INSERT INTO label VALUES ('ket-1')",
        config: "rules: [{table: shop.label, key: 'label:{sku}'}]",
        change: "DELETE FROM product WHERE id = 1",
        gone: &["label:ket-1"], sweep: Sweep::Allowed,
    }
    child_with_an_accent_under_a_filter {
        on: ONE_OF_EACH,
        setup: "CREATE UNIQUE INDEX by_sku ON product (sku);
                CREATE TABLE label (sku VARCHAR(32), FOREIGN KEY (sku) REFERENCES product (sku) ON DELETE CASCADE);
                INSERT INTO label VALUES ('Két-1')",
        config: "rules: [{table: shop.label, key: ['label:{sku|lower}', 'hex:{sku|hex}']}]",
        change: "DELETE FROM product WHERE id = 1",
        gone: &["label:két-1", "hex:4bc3a9742d31"], kept: &["label:other"], sweep: Sweep::Allowed,
    }
    foreign_key_added_later {
        timings: LIVE_AND_STOPPED,
        change: "ALTER TABLE product ADD FOREIGN KEY (category_id) REFERENCES category (id) ON DELETE CASCADE;
                 DELETE FROM category WHERE id = 20",
        gone: &["product:3"], sweep: Sweep::Allowed,
    }
    foreign_key_dropped_before_the_daemon_sees_its_cascade {
        on: ONE_OF_EACH, timings: EVERY_TIMING,
        setup: "ALTER TABLE product ADD CONSTRAINT filed FOREIGN KEY (category_id) REFERENCES category (id)
                    ON DELETE CASCADE",
        change: "DELETE FROM category WHERE id = 20; ALTER TABLE product DROP FOREIGN KEY filed",
        gone: &["product:3"], sweep: Sweep::Allowed,
    }
    parent_logged_with_a_minimal_image {
        on: ANY_ONE,
        setup: "CREATE TABLE zone (id INT PRIMARY KEY, code INT UNIQUE); INSERT INTO zone VALUES (1, 44);
                CREATE TABLE depot (code INT, FOREIGN KEY (code) REFERENCES zone (code) ON DELETE CASCADE);
                INSERT INTO depot VALUES (44)",
        config: "rules: [{table: shop.depot, key: 'depots:{code}'}]",
        change: "SET binlog_row_image = MINIMAL; DELETE FROM zone",
        gone: &["depots:44"], sweep: Sweep::Allowed,
    }
}
