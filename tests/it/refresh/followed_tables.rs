//! A rule follows every table that its SQL reads.

use crate::case::{Case, LIVE_AND_STOPPED, Sweep, cases};
use crate::support::{Cache, Flavor, NO_GUARD, ONE_OF_EACH, Shop, USER, each, exited, expect_words};

/// A brand has lines, and a product is of the line that its category stands for.
macro_rules! brands {
    ($($more:literal)?) => {
        concat!(
            "CREATE TABLE brand (id INT PRIMARY KEY, name TEXT); INSERT INTO brand VALUES (7, 'old'), (8, 'old');
             CREATE TABLE link (brand_id INT, product_id INT, note TEXT); INSERT INTO link VALUES (7, 1, ''), (8, 2, '');
             CREATE TABLE line (brand_id INT, category_id INT); INSERT INTO line VALUES (7, 20), (8, 10);
             CREATE VIEW linked AS SELECT brand_id b, product_id p FROM link;",
            $($more)?
        )
    };
}

macro_rules! lookup {
    ($key:literal, $sql:literal) => {
        concat!("rules: [{table: shop.brand, key: '", $key, "', lookup: '", $sql, "'}]")
    };
}

const BY_LINK: &str = lookup!("product:{product_id}", "SELECT product_id FROM shop.link WHERE brand_id = :id");
const BY_VIEW: &str = lookup!("product:{p}", "SELECT p FROM shop.linked WHERE b = :id");
const LINKS_FIRST: &str = "BEGIN; DELETE FROM link WHERE brand_id = 7; DELETE FROM brand WHERE id = 7; COMMIT";

cases! {
    links_are_deleted_before_their_parent {
        timings: LIVE_AND_STOPPED, setup: brands!(), config: BY_LINK, change: LINKS_FIRST,
        gone: &["product:1"], kept: &["product:2"],
    }
    only_the_columns_that_the_lookup_uses_count {
        setup: brands!(), config: BY_LINK,
        change: "UPDATE link SET note = 'x'; UPDATE link SET product_id = 3 WHERE brand_id = 7",
        gone: &["product:1", "product:3"], kept: &["product:2"],
    }
    table_in_the_middle_of_a_join {
        setup: brands!(),
        config: lookup!("product:{p}", "SELECT p.id p FROM shop.line l JOIN shop.product p USING (category_id) WHERE l.brand_id = :id"),
        change: "BEGIN; DELETE FROM line WHERE brand_id = 7; DELETE FROM brand WHERE id = 7; COMMIT",
        gone: &["product:3"], kept: &["product:1", "product:2"],
    }
    key_of_two_rows_that_are_both_gone {
        setup: brands!(),
        config: lookup!("linked:{product_id}:{name}", "SELECT product_id FROM shop.link WHERE brand_id = :id"),
        change: LINKS_FIRST,
        gone: &["linked:1:old"], sweep: Sweep::For("lookup"),
    }
    lookup_of_the_changed_row_itself {
        config: "rules: [{table: shop.product, key: 'category:{c}', lookup: 'SELECT category_id c FROM shop.product WHERE id = :id'}]",
        change: "DELETE FROM product WHERE id = 3",
        gone: &["category:20"], kept: &["category:10"],
    }
    truncate_of_a_table_that_the_lookup_reads {
        setup: brands!(), config: BY_LINK, change: "TRUNCATE link",
        gone: &["product:1", "product:2"], sweep: Sweep::For("ddl"),
    }
    view_that_the_account_cannot_see_into {
        setup: brands!(), config: BY_VIEW, change: LINKS_FIRST,
        gone: &["product:1"], sweep: Sweep::For("lookup"),
    }
}

#[test]
fn other_spellings_of_a_lookup_give_exact_keys_too() {
    let lookups = [
        "SELECT product_id p FROM shop.link WHERE brand_id = :id GROUP BY 1",
        "SELECT product_id p FROM shop.link WHERE brand_id = :id GROUP BY p",
        "SELECT product_id p FROM shop.link WHERE brand_id = :id LOCK IN SHARE MODE",
        "SELECT product_id p FROM shop.link NATURAL JOIN shop.line WHERE brand_id = :id",
        "SELECT id p FROM shop.product WHERE id = ANY (SELECT product_id FROM shop.link WHERE brand_id = :id)",
        "SELECT p FROM (SELECT category_id p, brand_id b FROM shop.line UNION SELECT product_id, brand_id FROM shop.link) u WHERE b = :id",
        "SELECT id p FROM shop.product WHERE id IN (SELECT product_id FROM shop.link WHERE brand_id = :id UNION SELECT category_id FROM shop.line WHERE brand_id = :id)",
    ];
    each(lookups, |lookup| {
        Case {
            on: ONE_OF_EACH,
            setup: brands!(),
            config: &format!("rules: [{{table: shop.brand, key: 'product:{{p}}', lookup: '{lookup}'}}]"),
            change: LINKS_FIRST,
            gone: &["product:1"],
            kept: &["product:2"],
            ..Case::PLAIN
        }
        .check();
    });
}

#[test]
fn a_view_is_followed_to_its_tables_also_after_it_is_replaced() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::alone(flavor, &[]);
        shop.sql(brands!("CREATE TABLE other LIKE link; INSERT INTO other VALUES (7, 3, '')"));
        expect_words(&exited(1, &shop.daemon(&[BY_VIEW]).cli(&["check"])), &["GRANT SHOW VIEW ON shop.linked"]);
        shop.sql(&format!("GRANT SHOW VIEW ON *.* TO {USER}@localhost"));
        let daemon = shop.daemon(&[BY_VIEW, NO_GUARD]).started();
        let expect_exactly = |change: &str, key: &str| {
            shop.cache.fill(&[key, "product:2"]);
            shop.sql(change);
            shop.cache.expect_gone(&[key]);
            shop.cache.expect_kept(&["product:2"]);
        };
        expect_exactly(LINKS_FIRST, "product:1");
        daemon.expect_no_sweep();
        shop.sql("CREATE OR REPLACE VIEW linked AS SELECT brand_id b, product_id p FROM other");
        daemon.settle();
        expect_exactly("DELETE FROM other", "product:3");
    });
}

#[test]
fn a_value_follows_each_table_of_its_query_by_exact_keys() {
    let queries = [
        "SELECT c.name FROM shop.product p JOIN shop.category c ON c.id = p.category_id WHERE p.id = :id",
        "SELECT name FROM shop.category WHERE id = :category_id",
        "SELECT (SELECT name FROM shop.category c WHERE c.id = p.category_id) FROM shop.product p WHERE id = :id",
    ];
    each(
        Flavor::covered_among(ONE_OF_EACH).into_iter().flat_map(|flavor| queries.map(|query| (flavor, query))),
        |(flavor, query)| {
            let shop = Shop::shared(flavor, &[]);
            let rules = format!(
                "rules: [{{table: shop.product, key: 'label:{{id}}', columns: [sku], action: refresh, value: {{query: '{query}'}}}}]"
            );
            let daemon = shop.daemon(&[&rules, NO_GUARD]).started();
            shop.cache.set_all(&[("label:1", "Kitchen"), ("label:3", "Garden")]);
            shop.sql(
                "UPDATE category SET name = 'Cooking' WHERE id = 10; UPDATE product SET category_id = 10 WHERE id = 3",
            );
            daemon.expect_no_sweep();
            let labels = ["label:1", "label:2", "label:3"].map(|key| shop.cache.get(key));
            assert_eq!(labels, [Some("Cooking".into()), None, Some("Cooking".into())]);
        },
    );
}

#[test]
fn a_rules_sql_runs_under_the_servers_sql_mode() {
    each(Flavor::covered_among(ONE_OF_EACH), |flavor| {
        let shop = Shop::alone(flavor, &["--sql-mode=ANSI"]);
        let rules = r#"rules: [{table: shop.product, key: 'label:{id}', action: mirror,
            value: {query: 'SELECT "sku" || "name" FROM "shop"."product" WHERE "id" = :id'}}]"#;
        let daemon = shop.daemon(&[rules]).started();
        daemon.sync();
        let sweeps = daemon.sweeps();
        shop.sql("UPDATE product SET name = 'Pot' WHERE id = 2");
        shop.cache.expect_value("label:2", "PAN-2Pot");
        assert_eq!(daemon.sweeps(), sweeps);
    });
}
