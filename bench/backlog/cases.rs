//! The logs, and the cases that read each. The first log of each shape starts with its headline.

use crate::keys::product;
use crate::site::{REFRESH_RULE, RESTOCK_RANGE, Site, Source};
use crate::support::PRODUCT_RULE;

pub const HEADLINE: &str = "headline";

#[derive(PartialEq)]
pub struct Shape {
    pub name: &'static str,
    pub rows_per_transaction: u64,
}

pub struct Log {
    pub shape: Shape,
    /// The smaller of the two sizes.
    pub rows: u64,
    pub source: fn(&Site) -> &Source,
    /// Makes the tables, for this many rows.
    pub prepare: fn(&Source, u64),
    /// One transaction, in terms of the ids `low` and `high`, for a log of this many rows.
    pub change: fn(u64) -> String,
    pub cases: &'static [Case],
}

pub struct Case {
    pub name: &'static str,
    pub link: Link,
    /// The config's rules, for a log of this many rows.
    pub rules: fn(u64) -> String,
    /// The keys that are cached for an id, in a log of this many rows.
    pub keys: fn(u64, u64) -> Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Plain,
    /// To MySQL.
    Tls,
    Cluster,
    /// Added on the way to Redis.
    RoundTripMillis(u64),
}

const ONE_ROW: Log = Log {
    shape: Shape { name: "one-row", rows_per_transaction: 1 },
    rows: 20_000,
    source: |site| &site.mysql,
    prepare: Source::need_products,
    change: |_| RESTOCK_ONE.into(),
    cases: &[],
};

const BULK: Log = Log {
    shape: Shape { name: "bulk", rows_per_transaction: 1000 },
    rows: 50_000,
    change: |_| RESTOCK_RANGE.into(),
    ..ONE_ROW
};

const RESTOCK_ONE: &str = "UPDATE product SET stock = stock + 1 WHERE id = low";
const COMPRESS: &str = "SET binlog_transaction_compression = ON";

const fn case(name: &'static str) -> Case {
    Case { name, link: Link::Plain, rules: |_| PRODUCT_RULE.into(), keys: |id, _| vec![product(id)] }
}

const TLS: Case = Case { link: Link::Tls, ..case("TLS to MySQL") };
const CLUSTER: Case = Case { link: Link::Cluster, ..case("Redis Cluster of three") };
const NEAR: Case = Case { link: Link::RoundTripMillis(1), ..case("1 ms to Redis") };
const FAR: Case = Case { link: Link::RoundTripMillis(20), ..case("20 ms to Redis") };

const FIVE_KEYS: Case = Case {
    rules: |_| {
        "rules: [{table: shop.product, key: ['a:{id}', 'b:{id}', 'c:{id}', 'sku:{sku}', 'd:{brand_id}:{id}']}]".into()
    },
    keys: |id, _| ["a:", "b:", "c:", "sku:P-", &format!("d:{}:", id % 500)].map(|start| format!("{start}{id}")).into(),
    ..case("five keys a row")
};

const REFRESH: Case = Case { rules: |_| REFRESH_RULE.into(), ..case("refresh") };

const MIRROR: Case =
    Case { rules: |_| "rules: [{table: shop.product, key: 'product:{id}', action: mirror}]".into(), ..case("mirror") };

const LOOKUP: Case = Case {
    rules: |_| {
        "rules: [{table: shop.product, key: 'sku:{s}', lookup: 'SELECT sku AS s FROM shop.product WHERE id = :id'}]"
            .into()
    },
    keys: |id, _| vec![format!("sku:P-{id}")],
    ..case("lookup")
};

const PATTERN: Case = Case {
    rules: |_| "rules: [{table: shop.product, pattern: 'brand:{brand_id}:page:*'}]".into(),
    keys: |id, _| vec![format!("brand:{}:page:{id}", id % 500)],
    ..case("pattern")
};

const TEXT_KEY: Case = Case {
    rules: |_| "rules: [{table: shop.product, key: 'title:{title|lower}'}]".into(),
    keys: |id, _| vec![format!("title:crème brûlée set {id:032}")],
    ..case("text key")
};

const COMPOSITE_KEY: Case = Case {
    rules: |_| "rules: [{table: shop.product, key: 'offer:{brand_id}:{sku}:{state}'}]".into(),
    keys: |id, _| vec![format!("offer:{}:P-{id}:listed", id % 500)],
    ..case("composite key")
};

pub const LOGS: &[Log] = &[
    Log { cases: &[case(HEADLINE), TLS, CLUSTER, NEAR, FAR], ..ONE_ROW },
    Log { source: |site| &site.mariadb, cases: &[case("MariaDB")], ..ONE_ROW },
    Log { change: |_| format!("{COMPRESS}; {RESTOCK_ONE}"), cases: &[case("compressed")], ..ONE_ROW },
    Log {
        change: |_| "UPDATE product SET stock = stock + 1 WHERE id = 1".into(),
        cases: &[Case { keys: |_, _| vec![product(1)], ..case("one hot row") }],
        ..ONE_ROW
    },
    Log {
        prepare: make_watched_table,
        change: |_| {
            format!("IF low % 100 = 0 THEN UPDATE watched SET n = n + 1 WHERE id = low; ELSE {RESTOCK_ONE}; END IF")
        },
        cases: &[Case {
            rules: |_| "rules: [{table: shop.watched, key: 'product:{id}'}]".into(),
            keys: |id, _| (id % 100 == 0).then(|| product(id)).into_iter().collect(),
            ..case("99% unwatched")
        }],
        ..ONE_ROW
    },
    Log {
        prepare: make_shards,
        change: shard_change,
        cases: &[Case {
            rules: shard_rules,
            keys: |id, rows| vec![format!("t{}:{id}", id % shards(rows).0 % shards(rows).1)],
            ..case("1,000 rules over 4,096 tables (a tenth when small)")
        }],
        ..ONE_ROW
    },
    Log {
        cases: &[
            case(HEADLINE),
            TEXT_KEY,
            COMPOSITE_KEY,
            FIVE_KEYS,
            TLS,
            CLUSTER,
            NEAR,
            FAR,
            REFRESH,
            MIRROR,
            LOOKUP,
            PATTERN,
        ],
        ..BULK
    },
    Log { source: |site| &site.mariadb, cases: &[case("MariaDB")], ..BULK },
    Log { change: |_| format!("{COMPRESS}; {RESTOCK_RANGE}"), cases: &[case("compressed")], ..BULK },
    Log {
        rows: 10_000,
        prepare: make_wide_table,
        change: |_| "UPDATE wide SET c0 = c0 + 1 WHERE id BETWEEN low AND high".into(),
        cases: &[Case {
            rules: |_| "rules: [{table: shop.wide, key: 'product:{id}'}]".into(),
            ..case("200 columns, key last")
        }],
        ..BULK
    },
];

fn make_watched_table(source: &Source, rows: u64) {
    source.need_products(rows);
    source.prepare(&format!(
        "DROP TABLE IF EXISTS watched;
         CREATE TABLE watched (id INT PRIMARY KEY, n INT)
             SELECT id, 0 AS n FROM product WHERE id % 100 = 0 AND id <= {rows}"
    ));
}

/// Every other column is text, so the key's offset differs from row to row.
fn make_wide_table(source: &Source, rows: u64) {
    let column = |n| if n % 2 == 0 { format!("c{n} INT") } else { format!("c{n} VARCHAR(12)") };
    let columns: Vec<_> = (0..199).map(column).collect();
    source
        .prepare(&format!("DROP TABLE IF EXISTS wide; CREATE TABLE wide ({}, id INT PRIMARY KEY)", columns.join(",")));
    source.load("wide", &["id"; 200].join(","), 1, rows);
}

/// How many tables and rules there are. Table `n` is `shard_{n / rules}.t{n % rules}`, and a row is in `id % tables`.
fn shards(rows: u64) -> (u64, u64) {
    let share = |full: u64| (full * rows / (ONE_ROW.rows * 10)).clamp(1, full);
    (share(4096), share(1000))
}

fn make_shards(source: &Source, rows: u64) {
    let (tables, rules) = shards(rows);
    source.need_products(rows);
    let statements = (0..tables).map(|n| {
        let (database, table) = (format!("shard_{}", n / rules), format!("t{}", n % rules));
        let begin = format!("DROP DATABASE IF EXISTS {database}; CREATE DATABASE {database};");
        format!(
            "{} CREATE TABLE {database}.{table} LIKE product;
             INSERT INTO {database}.{table} SELECT product.* FROM offsets STRAIGHT_JOIN product
                 ON id = {n} + n * {tables} WHERE n <= {} AND id <= {rows}",
            if n % rules == 0 { &begin } else { "" },
            rows / tables
        )
    });
    source.prepare(&statements.collect::<Vec<_>>().join(";"));
}

fn shard_change(rows: u64) -> String {
    let (tables, rules) = shards(rows);
    format!(
        "SET @change = CONCAT('UPDATE shard_', low % {tables} DIV {rules}, '.t', low % {tables} % {rules},
                              ' SET stock = stock + 1 WHERE id = ', low);
         PREPARE one FROM @change;
         EXECUTE one"
    )
}

fn shard_rules(rows: u64) -> String {
    let rule = |n| format!("{{table: 'shard_*.t{n}', key: 't{n}:{{id}}'}}");
    format!("rules: [{}]", (0..shards(rows).1).map(rule).collect::<Vec<_>>().join(",\n  "))
}
