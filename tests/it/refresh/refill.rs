//! A mirror that has lost its keys gets them back with no person.

use crate::support::{Cache, NO_GUARD, Shop, each};

const MIRROR: &str = "rules: [{table: shop.product, key: 'product:{id}', action: mirror, value: {columns: [id, sku]}}]";
const KETTLE: &str = r#"{"id":1,"sku":"KET-1"}"#;

#[test]
fn after_a_flush() {
    each([true, false], |while_running| {
        let shop = Shop::usual();
        let mut daemon = shop.daemon(&[MIRROR, NO_GUARD]).started();
        if !while_running {
            assert_eq!(daemon.stop(), 0);
        }
        shop.cache.call::<()>(&["FLUSHALL"]);
        if !while_running {
            daemon.start();
        }
        shop.cache.expect_value("product:1", KETTLE);
    });
}

#[test]
fn after_its_column_comes_back() {
    let shop = Shop::usual();
    let daemon = shop.daemon(&[MIRROR, NO_GUARD]).started();
    shop.cache.set("product:1", KETTLE);
    shop.sql("ALTER TABLE product DROP sku");
    daemon.sync();
    shop.cache.expect_gone(&["product:1"]);
    shop.sql("ALTER TABLE product ADD sku VARCHAR(9) DEFAULT 'KET-1'");
    shop.cache.expect_value("product:1", KETTLE);
}
