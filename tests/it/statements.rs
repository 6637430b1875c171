//! DDL sweeps exactly when it can change a row or a value.

use crate::case::{Case, Sweep};
use crate::support::{Flavor, MARIADB, MYSQL, MYSQL_8_UP, each};

const EVERY: &[Flavor] = &Flavor::ALL;
const WITH_QUALIFIED_NAMES: &[Flavor] = &[Flavor::MariaDb, Flavor::MySql57];

/// The servers, the rest of `CREATE TABLE t (k INT`, the values after a key of 1, and what follows `ALTER TABLE t`.
type Alteration = (&'static [Flavor], &'static str, &'static str, &'static str);

fn check((on, columns, values, clause): Alteration, changes_values: bool) {
    let setup = format!("CREATE TABLE t (k INT{columns}; INSERT INTO t VALUES (1{values})");
    let change = format!("SET sql_mode = ''; ALTER TABLE t {clause}; DO SLEEP(0.2); DELETE FROM product WHERE id = 1");
    let filter = if columns.contains(" v ") { ", columns: [v]" } else { "" };
    let config =
        format!("rules: [{{table: shop.product, key: 'product:{{id}}'}}, {{table: shop.t, key: 't:{{k}}'{filter}}}]");
    let case = Case { on, setup: &setup, config: &config, change: &change, ..Case::PLAIN };
    if changes_values {
        Case { gone: &["product:1", "t:1"], sweep: Sweep::For("ddl"), ..case }.check();
    } else {
        Case { gone: &["product:1"], kept: &["t:1"], ..case }.check();
    }
}

#[test]
fn what_changes_rows_or_values_sweeps() {
    let alterations: [Alteration; _] = [
        (
            EVERY,
            ") PARTITION BY LIST (k) (PARTITION a VALUES IN (1, 2))",
            "",
            "REORGANIZE PARTITION a INTO (PARTITION a VALUES IN (2))",
        ),
        (EVERY, ", v INT NOT NULL, KEY (v))", ", 0", "MODIFY v INT AUTO_INCREMENT"),
        (EVERY, ", v INT)", ", NULL", "ADD CONSTRAINT whole PRIMARY KEY (k, v)"),
        (EVERY, ", v INT)", ", NULL", "ADD (w DECIMAL(4, 1), PRIMARY KEY (k, v))"),
        (EVERY, ", v INT(3) ZEROFILL)", ", 7", "MODIFY v INT(6) ZEROFILL"),
        (MYSQL_8_UP, ", v ENUM('🍵', 'none'))", ", '🍵'", "MODIFY v ENUM('🧾', 'none')"),
        (EVERY, ", v VARCHAR(200))", ", REPEAT('茶', 200)", "MODIFY v TINYTEXT"),
        (EVERY, ", v VARCHAR(9))", ", '🧾'", "MODIFY v VARCHAR(9) CHARACTER SET utf8mb3"),
        (EVERY, ", v VARCHAR(9))", ", '茶'", "CONVERT TO CHARACTER SET latin1"),
        (EVERY, ", v DECIMAL(5, 2))", ", -1", "MODIFY v DECIMAL(5, 2) UNSIGNED"),
        (WITH_QUALIFIED_NAMES, ", v INT)", ", 300", "MODIFY shop.t.v TINYINT"),
        (WITH_QUALIFIED_NAMES, ", v INT)", ", 300", "DROP t.v, ADD v INT"),
        (EVERY, ", n INT, m INT AS (n * 2), v INT AS (m + 1))", ", 300, DEFAULT, DEFAULT", "MODIFY n TINYINT"),
        (EVERY, ", n INT, v INT AS (n + 1))", ", 1, DEFAULT", "MODIFY v INT AS (n + 2)"),
    ];
    each(alterations, |alteration| check(alteration, true));
}

#[test]
fn what_changes_nothing_sweeps_nothing() {
    let alterations: [Alteration; _] = [
        (MARIADB, ")", "", "`PAGE_COMPRESSED` = 'ON'"),
        (MYSQL_8_UP, ")", "", "STORAGE DISK, INSERT_METHOD = LAST"),
        (MARIADB, ")", "", "SEQUENCE = 0"),
        (EVERY, ", v INT)", ", NULL", "ADD COLUMN (w DECIMAL(4, 1), x INT, KEY (v, w))"),
        (EVERY, ", v VARCHAR(9)) CHARACTER SET latin1", ", 'ü'", "CONVERT TO CHARACTER SET utf8mb3"),
        (EVERY, ", v VARCHAR(255)) CHARACTER SET latin1", ", 'ü'", "MODIFY v TINYTEXT"),
        (EVERY, ")", "", "COMMENT 'not a blackhole'"),
        (EVERY, ", n INT, v INT AS (n + 1))", ", 1, DEFAULT", "MODIFY v INT AS (n + 1) COMMENT 'the next'"),
        (MARIADB, ")", "", "DROP COLUMN IF EXISTS absent, MODIFY IF EXISTS absent_too INT"),
        (MARIADB, ") WITH SYSTEM VERSIONING", "", "DROP SYSTEM VERSIONING"),
        (EVERY, " NOT NULL)", "", "ADD PRIMARY KEY (k)"),
        (EVERY, ", v TEXT) CHARACTER SET utf8mb3", ", '茶'", "CONVERT TO CHARACTER SET utf8mb4"),
        (MYSQL, ", n INT, v INT AS (n + 1))", ", 1, DEFAULT", "MODIFY n BIGINT"),
    ];
    each(alterations, |alteration| check(alteration, false));
}

#[test]
fn dropping_a_shard_that_never_was_sweeps_nothing() {
    Case {
        config: "rules: [{table: shop.product*, key: 'product:{id}'}]",
        change: "DROP TABLE IF EXISTS product_tmp; DELETE FROM product WHERE id = 1",
        gone: &["product:1"],
        kept: &["product:2"],
        ..Case::PLAIN
    }
    .check();
}

#[test]
fn tables_whose_names_differ_only_in_case_both_work() {
    Case {
        setup: "CREATE TABLE t (k INT); CREATE TABLE T (pad INT, k INT)",
        config: "rules: [{table: shop.t, key: 't:{k}'}, {table: shop.T, key: 'T:{k}'}]",
        change: "INSERT INTO t VALUES (1); INSERT INTO T VALUES (1, 2)",
        gone: &["t:1", "T:2"],
        kept: &["t:2", "T:1"],
        ..Case::PLAIN
    }
    .check();
}
