//! The shop's products: adding and changing them, and comparing what is cached with their rows.

use std::ops::RangeInclusive;

use redis::Commands;

use super::{Cache, Daemon, Database, Shop, numbers};

/// The keys of the three products that a new shop has.
pub const PRODUCTS: &[&str] = &["product:1", "product:2", "product:3"];

/// The SQL for what an application would cache for a product.
const PRODUCT_JSON: &str =
    "JSON_OBJECT('id', id, 'sku', sku, 'name', name, 'categoryId', category_id, 'price', price, 'stock', stock)";

/// Adds one to the stock of these products, in one transaction. It takes a database so that it also works on a replica
/// that has been promoted.
#[track_caller]
pub fn restock(db: &Database, ids: RangeInclusive<u32>) {
    db.sql(&format!("UPDATE shop.product SET stock = stock + 1 WHERE id BETWEEN {} AND {}", ids.start(), ids.end()));
}

/// The `stock` field of a cached value, if it is JSON and has one.
pub fn stock_in(json: &str) -> Option<i64> {
    serde_json::from_str::<serde_json::Value>(json).ok()?["stock"].as_i64()
}

impl Shop {
    /// Adds products in category 30 with a stock of 0, in one statement. The ids 1 to 3 are taken.
    pub fn add_products(&self, ids: RangeInclusive<u32>) {
        self.sql(&format!("INSERT INTO product SELECT n, CONCAT('S-', n), 'Spoon', 30, 1.25, 0 FROM {}", numbers(ids)));
    }

    /// What an application would cache for a product, as its row stands now.
    pub fn product_json(&self, id: u32) -> String {
        self.value(&format!("SELECT {PRODUCT_JSON} FROM product WHERE id = {id}"))
    }

    /// What [`super::DELETE_AND_REFRESH`] writes to `stock:ID`, as the product's row stands now.
    pub fn stock_json(&self, id: u32) -> String {
        let stock = self.value(&format!("SELECT stock FROM product WHERE id = {id}"));
        format!(r#"{{"stock":{stock}}}"#)
    }

    /// Caches every product under `product:ID`, as its row stands now.
    pub fn cache_products(&self) {
        let rows = self.sql(&format!("SELECT CONCAT('product:', id), {PRODUCT_JSON} FROM product"));
        let entries: Vec<_> = rows.iter().map(|row| (row[0].as_str(), row[1].as_str())).collect();
        self.cache.set_all(&entries);
    }

    /// Changes a product and waits until the daemon has applied that. Returns the product's JSON from before the
    /// change, which is what a stalled reader would still hold.
    #[track_caller]
    pub fn restock_and_sync(&self, daemon: &Daemon, id: u32) -> String {
        let old = self.product_json(id);
        restock(&self.db, id..=id);
        daemon.sync();
        old
    }

    /// Checks that the daemon is at work: it must clear `product:ID` when that product changes.
    #[track_caller]
    pub fn expect_invalidation(&self, daemon: &Daemon, id: u32) {
        let key = format!("product:{id}");
        self.cache.fill(&[&key]);
        self.restock_and_sync(daemon, id);
        assert!(!self.cache.has(&key), "{key} is still cached after its row changed");
    }

    /// Compares each product with its key `PREFIX:ID`. Returns the keys whose JSON has another `stock` than the row,
    /// and the keys that aren't cached.
    pub fn stale_and_absent(&self, prefix: &str) -> (Vec<String>, Vec<String>) {
        let rows = self.sql(&format!("SELECT CONCAT('{prefix}:', id), stock FROM product"));
        let keys: Vec<_> = rows.iter().map(|row| &row[0]).collect();
        let values: Vec<Option<String>> = self.cache.connect().mget(keys).expect("MGET");
        let mut stale = Vec::new();
        let mut absent = Vec::new();
        for (row, value) in rows.iter().zip(values) {
            let key = row[0].clone();
            let stock = row[1].parse().ok();
            match value {
                None => absent.push(key),
                Some(value) if stock_in(&value) != stock => stale.push(key),
                Some(_) => {}
            }
        }
        (stale, absent)
    }
}
