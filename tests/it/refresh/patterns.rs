//! List pages, which only a scan can find.

use crate::support::{Background, Cache, LONG_GUARD, NO_GUARD, Shop, each, literal, numbered, numbers};

const PAGES: &str = "rules: [{table: shop.product, pattern: 'list:{category_id}:page:*'}]";

#[test]
fn the_pages_of_the_old_and_the_new_list_go_and_no_others() {
    let shop = Shop::usual();
    let daemon = shop.daemon(&[PAGES, NO_GUARD, "protect: ['list:*:lock']"]).started();
    let gone = ["list:10:page:1", "list:10:page:", "list:10:page:2:by:price", "list:30:page:1"];
    let kept = ["list:20:page:1", "list:100:page:1", "list:10:pages", "old:list:10:page:1", "list:10:page:1:lock"];
    shop.cache.fill(&gone);
    shop.cache.fill(&kept);
    shop.cache.call::<()>(&["ZADD", "list:10:page:sorted", "1", "a"]);
    shop.sql("UPDATE product SET category_id = 30 WHERE id = 1; INSERT INTO product (id) VALUES (4)");
    daemon.sync();
    shop.cache.expect_gone(&gone);
    shop.cache.expect_gone(&["list:10:page:sorted"]);
    shop.cache.expect_kept(&kept);
}

#[test]
fn row_data_is_never_a_wildcard() {
    let names = ["*", "?", "[a-z]", "[", r"\", r"\*", "a", "a:b", "a*", "{a}", "nul\0", "line\r\nbreak", "茶", ""];
    let shop = Shop::usual();
    let rules = "rules: [{table: shop.product, pattern: 'tag[1]:{name}/*'}]";
    let daemon = shop.daemon(&[rules, NO_GUARD, "sweep: {gap: 10ms}"]).started();
    let keys = names.map(|name| format!("tag[1]:{name}/page\n1"));
    each(names.iter().enumerate(), |(n, name)| {
        shop.cache.fill(&keys);
        shop.sql(&format!("INSERT INTO product (id, name) VALUES (100 + {n}, {})", literal(name)));
        daemon.sync();
        assert_eq!(keys.iter().filter(|key| !shop.cache.has(key)).collect::<Vec<_>>(), [&keys[n]]);
    });
}

#[test]
fn many_patterns_share_a_scan() {
    let shop = Shop::usual();
    let daemon = shop.daemon(&[PAGES, NO_GUARD]).started();
    let pages: Vec<_> = (100..3100).map(|category| format!("list:{category}:page:1")).collect();
    shop.cache.fill(&pages);
    shop.cache.fill(&["list:20:page:1"]);
    shop.sql(&format!("INSERT INTO product (id, category_id) SELECT n, n FROM {}", numbers(100..=3099)));
    daemon.sync();
    shop.cache.expect_gone(&pages);
    shop.cache.expect_kept(&["list:20:page:1"]);
    assert!(shop.cache.calls("scan") < 300, "{} SCANs", shop.cache.calls("scan"));
}

#[test]
fn a_slow_scan_holds_up_no_other_key_and_survives_a_crash() {
    let shop = Shop::usual();
    let rules = "rules: [{table: shop.product, pattern: 'list:{category_id}:page:*', key: 'product:{id}'}]";
    let mut daemon = shop.daemon(&[rules, NO_GUARD, "sweep: {rate: 100}"]).started();
    let pages = numbered("list:10:page:", 1..=20_000);
    shop.cache.fill(&pages);
    for id in [1, 3] {
        let key = format!("product:{id}");
        shop.cache.fill(&[&key]);
        shop.sql(&format!("DELETE FROM product WHERE id = {id}"));
        shop.cache.expect_gone(&[key]);
    }
    assert_eq!(daemon.get("/sync?timeout=1500ms").0, 504);
    daemon.kill();
    daemon.write_config(&daemon.config().replace("rate: 100", "rate: 100000"));
    daemon.start();
    shop.cache.expect_gone(&pages);
}

#[test]
fn a_busy_list_starves_no_other() {
    let shop = Shop::usual();
    let _daemon = shop.daemon(&[PAGES, NO_GUARD]).started();
    let _busy = Background::writers(&shop, 1, 1..=2);
    shop.cache.fill(&["list:20:page:1"]);
    shop.sql("DELETE FROM product WHERE id = 3");
    shop.cache.expect_gone(&["list:20:page:1"]);
}

#[test]
fn a_page_that_a_stalled_reader_writes_after_the_scan_goes() {
    let shop = Shop::usual();
    let daemon = shop.daemon(&[PAGES, LONG_GUARD]).started();
    shop.restock_and_sync(&daemon, 1);
    shop.cache.fill(&["list:20:page:1", "list:10:page:1"]);
    shop.cache.expect_gone(&["list:10:page:1"]);
    shop.cache.expect_kept(&["list:20:page:1"]);
}
