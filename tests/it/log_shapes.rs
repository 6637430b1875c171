//! Every way in which a server can write a change to its log.

use crate::case::{LIVE_AND_STOPPED, Sweep, cases};
use crate::support::{Flavor, MARIADB, MYSQL, MYSQL_8_UP, ONE_OF_EACH};

const ONE: &[&str] = &["product:1"];
const OTHERS: &[&str] = &["product:2", "product:3"];
const BY_SKU: &str = "rules: [{table: shop.product, key: 'sku:{sku}'}]";
const NOTE_RULE: &str = "rules: [{table: shop.note, key: 'note:{id}'}]";
/// The key column comes last, so the daemon has to step over the others to reach it.
const NOTES: &str = r#"CREATE TABLE note (body LONGBLOB, doc JSON, id INT PRIMARY KEY);
    INSERT INTO note VALUES ('a', '{"views": 1, "title": "Long enough that a difference is the shorter form"}', 1),
                            ('b', '{}', 2)"#;

cases! {
    several_files {
        timings: LIVE_AND_STOPPED,
        change: "FLUSH BINARY LOGS; DELETE FROM product WHERE id = 2; FLUSH BINARY LOGS; FLUSH BINARY LOGS;
                 DELETE FROM product WHERE id = 3",
        gone: OTHERS, kept: ONE,
    }
    compressed_transaction {
        on: MYSQL_8_UP, timings: LIVE_AND_STOPPED,
        change: "SET binlog_transaction_compression = ON;
                 BEGIN; UPDATE product SET name = REPEAT('a', 80) WHERE id = 2; DELETE FROM category; COMMIT;
                 SET binlog_transaction_compression = OFF; DELETE FROM product WHERE id = 3",
        gone: OTHERS, kept: ONE,
    }
    compressed_statement {
        on: MYSQL_8_UP,
        change: "SET binlog_transaction_compression = ON, binlog_format = STATEMENT; UPDATE product SET stock = 0",
        gone: ONE, sweep: Sweep::For("statement"),
    }
    compressed_row_events {
        on: MARIADB, flags: &["--log-bin-compress=ON", "--log-bin-compress-min-len=10"],
        change: "UPDATE product SET stock = 0 WHERE id = 1; DELETE FROM product WHERE id = 2;
                 INSERT INTO product (id, name) VALUES (4, REPEAT('a', 80))",
        gone: &["product:1", "product:2", "product:4"], kept: &["product:3"],
    }
    compressed_query_event {
        on: MARIADB, flags: &["--log-bin-compress=ON", "--log-bin-compress-min-len=10"],
        change: "TRUNCATE TABLE shop.product",
        gone: ONE, sweep: Sweep::For("ddl"),
    }
    gtid_domains {
        on: MARIADB, timings: LIVE_AND_STOPPED,
        setup: "SET gtid_domain_id = 7; UPDATE product SET stock = 0",
        change: "SET gtid_domain_id = 8; DELETE FROM product WHERE id = 2;
                 SET gtid_domain_id = 7, server_id = 99; DELETE FROM product WHERE id = 3",
        gone: OTHERS, kept: ONE,
    }
    // From MariaDB 11.4, the events inside a transaction carry a position of zero.
    transaction_of_many_events {
        on: MARIADB, timings: LIVE_AND_STOPPED,
        change: "BEGIN; DELETE FROM product WHERE id = 2; INSERT INTO product (id) SELECT seq FROM seq_100_to_20000;
                 DELETE FROM product WHERE id = 3; COMMIT",
        gone: &["product:2", "product:3", "product:20000"], kept: ONE,
        then: Some(("DELETE FROM product WHERE id = 1", "product:1")),
    }
    tagged_gtids {
        on: &[Flavor::MySql84, Flavor::MySql96], gtids: true, timings: LIVE_AND_STOPPED,
        setup: "SET gtid_next = 'AUTOMATIC:import'; UPDATE product SET stock = 0",
        change: "SET gtid_next = 'AUTOMATIC:import'; DELETE FROM product WHERE id = 2;
                 SET gtid_next = 'AUTOMATIC:repair'; DELETE FROM product WHERE id = 3",
        gone: OTHERS, kept: ONE,
    }
    gtids_of_another_server_and_empty_transactions {
        on: MYSQL, gtids: true, timings: LIVE_AND_STOPPED,
        change: "SET @next = CONCAT(UUID(), ':5'); SET gtid_next = @next; BEGIN; COMMIT;
                 SET @next = CONCAT(UUID(), ':9'); SET gtid_next = @next; DELETE FROM product WHERE id > 1",
        gone: OTHERS, kept: ONE,
    }
    partial_json_update {
        on: MYSQL_8_UP, setup: NOTES, config: NOTE_RULE,
        change: "SET binlog_row_value_options = PARTIAL_JSON;
                 UPDATE note SET doc = JSON_REPLACE(doc, '$.views', 2), id = 5 WHERE id = 1",
        gone: &["note:1", "note:5"], kept: &["note:2"],
    }
    partial_json_update_of_a_listed_column {
        on: MYSQL_8_UP, setup: NOTES,
        config: "rules: [{table: shop.note, key: 'note:{id}', columns: [doc]}]",
        change: "SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = MINIMAL;
                 UPDATE note SET doc = JSON_REMOVE(doc, '$.views') WHERE id = 1",
        gone: &["note:1"], kept: &["note:2"],
    }
    minimal_image_that_holds_the_key {
        change: "SET binlog_row_image = MINIMAL; UPDATE product SET stock = 0 WHERE id = 2;
                 DELETE FROM product WHERE id = 3; INSERT INTO product (id) VALUES (4)",
        gone: &["product:2", "product:3", "product:4"], kept: ONE,
    }
    minimal_image_that_lacks_the_key {
        config: "rules: [{table: shop.product, key: 'product:{id}'}, {table: shop.product, key: 'sku:{sku}'}]",
        change: "SET binlog_row_image = MINIMAL; UPDATE product SET stock = 0 WHERE id = 1",
        gone: &["product:1", "sku:KET-1"], kept: OTHERS, sweep: Sweep::For("partial_row"),
    }
    minimal_image_that_lacks_the_old_key {
        on: ONE_OF_EACH, config: BY_SKU,
        change: "SET binlog_row_image = MINIMAL; UPDATE product SET sku = 'KET-9' WHERE id = 1",
        gone: &["sku:KET-1", "sku:KET-9"], sweep: Sweep::For("partial_row"),
    }
    minimal_insert_whose_key_is_a_default {
        on: ONE_OF_EACH, config: BY_SKU,
        setup: "ALTER TABLE product ALTER sku SET DEFAULT 'TBD'",
        change: "SET binlog_row_image = MINIMAL; INSERT INTO product (id) VALUES (4)",
        gone: &["sku:TBD"], sweep: Sweep::Allowed,
    }
    minimal_image_that_lacks_a_condition {
        on: ONE_OF_EACH,
        config: "rules: [{table: shop.product, key: 'product:{id}', when: {category_id: [10]}, columns: [stock]}]",
        change: "SET binlog_row_image = MINIMAL; UPDATE product SET stock = 0 WHERE id = 1",
        gone: ONE, kept: OTHERS,
    }
    noblob_image {
        setup: NOTES, config: NOTE_RULE,
        change: "SET binlog_row_image = NOBLOB; UPDATE note SET id = 5 WHERE id = 1",
        gone: &["note:1", "note:5"], kept: &["note:2"],
    }
    noblob_image_that_lacks_the_key {
        on: ONE_OF_EACH, setup: NOTES,
        config: "rules: [{table: shop.note, key: 'body:{body}'}]",
        change: "SET binlog_row_image = NOBLOB; DELETE FROM note WHERE id = 1",
        gone: &["body:a"], sweep: Sweep::For("partial_row"),
    }
    row_larger_than_two_packets {
        setup: NOTES, config: NOTE_RULE,
        change: "UPDATE note SET body = REPEAT('z', 35000000) WHERE id = 1",
        gone: &["note:1"], kept: &["note:2"],
    }
    full_row_metadata {
        on: &[Flavor::MySql84, Flavor::MySql96, Flavor::MariaDb], flags: &["--binlog-row-metadata=FULL"],
        change: "DELETE FROM product WHERE id = 1",
        gone: ONE, kept: OTHERS,
    }
    statement_text_beside_the_rows {
        on: MYSQL,
        change: "SET binlog_rows_query_log_events = ON; DELETE FROM product WHERE id = 1",
        gone: ONE, kept: OTHERS,
    }
    first_version_of_row_events {
        on: &[Flavor::MySql57], flags: &["--log-bin-use-v1-row-events=ON"],
        change: "UPDATE product SET stock = 0 WHERE id = 1",
        gone: ONE, kept: OTHERS,
    }
    checksums_turned_on_and_off {
        flags: &["--binlog-checksum=NONE"],
        change: "DELETE FROM product WHERE id = 1; SET GLOBAL binlog_checksum = CRC32; DELETE FROM product WHERE id = 2;
                 SET GLOBAL binlog_checksum = NONE; DELETE FROM product WHERE id = 3",
        gone: &["product:1", "product:2", "product:3"], kept: &["product:4"],
    }
    savepoints {
        change: "BEGIN; DELETE FROM product WHERE id = 2; SAVEPOINT a; DELETE FROM product WHERE id = 1;
                 ROLLBACK TO a; RELEASE SAVEPOINT a; DELETE FROM product WHERE id = 3; COMMIT",
        gone: OTHERS, kept: ONE,
    }
    // A write that can't be undone makes the server log the ROLLBACK TO.
    savepoint_around_a_write_that_stays {
        on: &[Flavor::MySql84, Flavor::MySql57, Flavor::MariaDb],
        setup: "CREATE TABLE note (id INT) ENGINE = MyISAM",
        config: "rules: [{table: [shop.product, shop.note], key: 'product:{id}'}]",
        change: "BEGIN; DELETE FROM product WHERE id = 2; SAVEPOINT a; INSERT INTO note VALUES (3); ROLLBACK TO a;
                 COMMIT",
        gone: OTHERS, kept: ONE,
    }
    xa_in_one_phase_and_in_two {
        timings: LIVE_AND_STOPPED,
        change: "XA START 'a'; DELETE FROM product WHERE id = 2; XA END 'a'; XA COMMIT 'a' ONE PHASE;
                 XA START 'b', 'branch', 7; DELETE FROM product WHERE id = 3; XA END 'b', 'branch', 7;
                 XA PREPARE 'b', 'branch', 7; XA COMMIT 'b', 'branch', 7",
        gone: OTHERS, kept: ONE,
    }
    xa_rolled_back {
        change: "XA START 'a'; DELETE FROM product WHERE id = 2; XA END 'a'; XA PREPARE 'a'; XA ROLLBACK 'a';
                 DELETE FROM product WHERE id = 3",
        gone: &["product:3"], kept: ONE,
    }
    engines_without_transactions {
        timings: LIVE_AND_STOPPED,
        setup: "CREATE TABLE note_a (id INT) ENGINE = MyISAM; CREATE TABLE note_b (id INT NOT NULL) ENGINE = CSV",
        config: "rules: [{table: 'shop.note_*', key: 'note:{id}'}]",
        change: "INSERT INTO note_a VALUES (1); BEGIN; INSERT INTO note_b VALUES (2); ROLLBACK",
        gone: &["note:1", "note:2"], kept: &["note:3"],
    }
    aria_engine {
        on: MARIADB, setup: "CREATE TABLE note (id INT) ENGINE = Aria", config: NOTE_RULE,
        change: "INSERT INTO note VALUES (1)",
        gone: &["note:1"], kept: &["note:2"],
    }
    partitioned_table {
        setup: "CREATE TABLE note (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2; INSERT INTO note VALUES (1)",
        config: NOTE_RULE,
        change: "UPDATE note SET id = 2",
        gone: &["note:1", "note:2"], kept: &["note:3"],
    }
    table_reopened_under_a_new_id {
        change: "DELETE FROM product WHERE id = 2; FLUSH TABLES; DELETE FROM category; DELETE FROM product WHERE id = 3",
        gone: OTHERS, kept: &["product:1", "product:10"],
    }
    table_names_folded_to_lower_case {
        flags: &["--lower-case-table-names=1"],
        setup: "CREATE TABLE GiftCard (Id INT)",
        config: "rules: [{table: Shop.GiftCard, key: 'card:{id}'}]",
        change: "TRUNCATE SHOP.GIFTCARD",
        gone: &["card:1"], sweep: Sweep::For("ddl"),
        then: Some(("INSERT INTO giftCARD VALUES (2)", "card:2")),
    }
    table_names_that_differ_only_in_case {
        on: ONE_OF_EACH,
        setup: "CREATE TABLE PRODUCT (id INT)",
        change: "INSERT INTO PRODUCT VALUES (2); DELETE FROM product WHERE id = 1",
        gone: ONE, kept: OTHERS,
    }
    generated_columns {
        setup: "CREATE TABLE note (n INT, twice INT AS (n * 2) VIRTUAL, id INT AS (n + 100) STORED)",
        config: "rules: [{table: shop.note, key: ['note:{id}', 'twice:{twice}']}]",
        change: "INSERT INTO note (n) VALUES (4)",
        gone: &["note:104", "twice:8"], kept: &["note:4", "note:8"],
    }
    invisible_column {
        on: &[Flavor::MySql84, Flavor::MySql80, Flavor::MySql96, Flavor::MariaDb],
        setup: "CREATE TABLE note (secret INT INVISIBLE DEFAULT 9, id INT)", config: NOTE_RULE,
        change: "INSERT INTO note VALUES (1)",
        gone: &["note:1"], kept: &["note:9"],
    }
    generated_primary_key {
        on: MYSQL_8_UP,
        setup: "SET sql_generate_invisible_primary_key = ON; CREATE TABLE note (id INT)", config: NOTE_RULE,
        change: "INSERT INTO note VALUES (5)",
        gone: &["note:5"], kept: &["note:1"],
    }
    generated_primary_key_that_the_schema_hides {
        on: &[Flavor::MySql84], flags: &["--show-gipk-in-create-table-and-information-schema=OFF"],
        setup: "SET sql_generate_invisible_primary_key = ON; CREATE TABLE note (id BIGINT UNSIGNED)", config: NOTE_RULE,
        change: "INSERT INTO note VALUES (5)",
        gone: &["note:5"], sweep: Sweep::Allowed,
    }
    hidden_columns_of_functional_indexes {
        on: MYSQL_8_UP, config: NOTE_RULE,
        setup: "CREATE TABLE note (doc JSON, n INT, INDEX ((n + 1)), INDEX ((CAST(doc->'$' AS UNSIGNED ARRAY))));
                ALTER TABLE note ADD id INT",
        change: "INSERT INTO note VALUES ('[7, 8]', 3, 1); UPDATE note SET id = 2",
        gone: &["note:1", "note:2"], kept: &["note:3", "note:4"],
    }
    hidden_column_of_a_long_unique_index {
        on: MARIADB, setup: "CREATE TABLE note (body TEXT UNIQUE, id INT)", config: NOTE_RULE,
        change: "INSERT INTO note VALUES ('a', 1); UPDATE note SET id = 2",
        gone: &["note:1", "note:2"], kept: &["note:3"],
    }
    hidden_columns_of_system_versioning {
        on: MARIADB, config: NOTE_RULE,
        setup: "CREATE TABLE note (id INT PRIMARY KEY) WITH SYSTEM VERSIONING; INSERT INTO note VALUES (1), (2)",
        change: "DELETE FROM note WHERE id = 1",
        gone: &["note:1"], kept: &["note:2"],
    }
    compressed_column_as_the_key {
        on: MARIADB, setup: "CREATE TABLE note (id VARCHAR(200) COMPRESSED)",
        config: "rules: [{table: shop.note, key: 'note:{id|md5}'}]",
        change: "INSERT INTO note VALUES (REPEAT('a', 128))",
        gone: &["note:e510683b3f5ffe4093d021808bc6ff70"], sweep: Sweep::Allowed,
    }
    old_temporal_formats {
        on: MARIADB, flags: &["--mysql56-temporal-format=OFF"],
        setup: "CREATE TABLE note (a DATETIME, b TIME(3), c TIMESTAMP(5) NULL, d DATETIME(2), id INT)", config: NOTE_RULE,
        change: "INSERT INTO note VALUES (NOW(), '-1:02:03.4', NOW(5), NOW(2), 1), (NOW(), 0, NOW(), NOW(), 2)",
        gone: &["note:1", "note:2"], sweep: Sweep::Allowed,
    }
}
