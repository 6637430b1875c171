//! Seeded random tables and rows. `UNSTALE_SEED` picks other ones.

use fastrand::Rng;

use super::random_column::Column;
use super::{Actions, Keys};
use crate::support::{Flavor, Shop};

const TABLES: usize = 40;
const ROWS: usize = 15;
const SESSION: &str = "SET sql_mode = '', time_zone = '+00:00'";

struct Table {
    name: String,
    columns: Vec<Column>,
}

impl Table {
    fn create(&self) -> String {
        let columns = self.columns.iter().enumerate().map(|(n, column)| format!("c{n} {} NULL, ", column.definition));
        format!("CREATE TABLE {} ({}version INT, id INT PRIMARY KEY)", self.name, columns.collect::<String>())
    }

    /// One key per column that a key can show. Its name and the row's id say where a mismatch came from.
    fn rule(&self) -> String {
        let name = &self.name;
        let keys = self.columns.iter().enumerate().filter_map(|(n, column)| {
            Some(format!("{name}:c{n}:{{id}}:{}", column.shown?.placeholder(&format!("c{n}"))))
        });
        let keys: Vec<_> = keys.chain([format!("{name}:{{id}}")]).collect();
        format!("  - {{name: {name}, table: shop.{name}, key: {keys:?}}}\n")
    }

    fn insert(&self, rng: &mut Rng) -> String {
        let mut row =
            |id| format!("({}0, {id})", self.columns.iter().map(|c| c.literal(rng) + ", ").collect::<String>());
        format!("INSERT IGNORE INTO {} VALUES {};", self.name, (0..ROWS).map(&mut row).collect::<Vec<_>>().join(", "))
    }

    fn update(&self, rng: &mut Rng) -> String {
        let row = |id| {
            let values: String = self
                .columns
                .iter()
                .enumerate()
                .map(|(n, column)| format!("c{n} = {}, ", column.literal(rng)))
                .collect();
            format!("UPDATE IGNORE {} SET {values}version = 1 WHERE id = {id};", self.name)
        };
        (0..ROWS).map(row).collect()
    }

    /// The keys of the rows as they stand, from what the server prints.
    fn keys(&self, shop: &Shop) -> Keys {
        let name = &self.name;
        let shown: Vec<_> =
            self.columns.iter().enumerate().filter_map(|(n, column)| Some((n, column.shown?))).collect();
        let list: String = shown.iter().map(|(n, shown)| format!(", {}", shown.expression(&format!("c{n}")))).collect();
        let rows = shop.sql(&format!("{SESSION}; SELECT id{list} FROM {name}"));
        let mut keys = Keys::new();
        for row in rows {
            let (id, cells) = row.split_first().expect("an id");
            let present = shown.iter().zip(cells).filter(|(_, cell)| *cell != "NULL");
            keys.extend(present.map(|((n, _), cell)| format!("{name}:c{n}:{id}:{cell}")));
            keys.insert(format!("{name}:{id}"));
        }
        keys
    }
}

fn compare_with_select(shop: &Shop, rng: &mut Rng) {
    let mut table = |n| {
        let columns = (0..rng.usize(1..=18)).map(|_| Column::random(rng, shop.db.flavor)).collect();
        Table { name: format!("t{n}"), columns }
    };
    let tables: Vec<_> = (0..TABLES).map(&mut table).collect();
    for table in &tables {
        println!("{:.3000}", table.create());
        shop.sql(&format!("SET innodb_strict_mode = OFF; {}", table.create()));
    }
    let daemon = shop.daemon(&[&format!("rules:\n{}", tables.iter().map(Table::rule).collect::<String>())]);

    let keys = || tables.iter().flat_map(|table| table.keys(shop)).collect::<Keys>();
    let check = |statements: String| {
        let (from, before) = (shop.db.position(), keys());
        shop.sql(&format!("{SESSION}; {statements}"));
        Actions::between(&daemon, &from, &shop.db.position()).expect_exactly(&(&before | &keys()));
    };
    check(tables.iter().map(|table| table.insert(rng)).collect());
    check(tables.iter().map(|table| table.update(rng)).collect());
    check(tables.iter().map(|table| format!("DELETE FROM {};", table.name)).collect());
}

#[test]
fn every_key_is_what_select_prints() {
    let seed = std::env::var("UNSTALE_SEED").map_or(1, |seed| seed.parse().expect("UNSTALE_SEED is a number"));
    for flavor in Flavor::covered() {
        println!("on {flavor}, with UNSTALE_SEED={seed}");
        let shop = Shop::shared(flavor, &[]);
        compare_with_select(&shop, &mut Rng::with_seed(seed * 5 + flavor as u64));
    }
}
