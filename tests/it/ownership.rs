//! A template over text also fits keys that never were rows. Those stay, and the rows' own keys go.

use crate::support::{Cache, LONG_GUARD, Shop, each, exited, expect_words, wait_for};

const MEMBERS: &str = "
    CREATE TABLE member (name VARCHAR(40) PRIMARY KEY, product_id INT,
                         FOREIGN KEY (product_id) REFERENCES product (id) ON DELETE CASCADE);
    INSERT INTO member VALUES ('al', 1), ('oauth:bob', 1)";
const RULE: &str = "rules: [{table: shop.member, key: 'member:{name}'}]";
const ROWS: [&str; 2] = ["member:al", "member:oauth:bob"];
const REMOVALS: [&str; 3] = ["TRUNCATE member", "DELETE FROM product WHERE id = 1", "DROP TABLE member"];

fn open() -> Shop {
    let shop = Shop::usual();
    shop.sql(MEMBERS);
    shop
}

fn add_a_set_and_a_counter(shop: &Shop) {
    shop.cache.call::<()>(&["SADD", "member:online", "al"]);
    shop.cache.call::<()>(&["INCR", "member:next-id"]);
}

#[test]
fn what_a_start_finds_without_a_row_is_spared_then_and_later() {
    each(REMOVALS.into_iter().flat_map(|change| [(change, false), (change, true)]), |(change, while_stopped)| {
        let shop = open();
        add_a_set_and_a_counter(&shop);
        shop.cache.fill(&["member:motd"]);
        let mut daemon = shop.daemon(&[RULE, LONG_GUARD]).started();
        wait_for("the survey", || daemon.status()["rules"][0]["spared"]["count"] == 3);
        shop.cache.fill(&[&ROWS[..], &["member:al:lock"]].concat());
        if while_stopped {
            assert_eq!(daemon.stop(), 0);
        }
        shop.sql(change);
        if while_stopped {
            daemon.start();
        }
        daemon.sync();
        shop.cache.expect_gone(&ROWS);
        // The guard watches every key of a template that was swept.
        add_a_set_and_a_counter(&shop);
        shop.cache.expect_kept(&["member:online", "member:motd", "member:al:lock"]);
        assert_eq!(shop.cache.get("member:next-id").as_deref(), Some("2"));
    });
}

#[test]
fn a_later_set_or_counter_is_spared_where_the_rows_are_documents() {
    each(REMOVALS, |change| {
        let shop = open();
        let daemon = shop.daemon(&[RULE]).started();
        add_a_set_and_a_counter(&shop);
        shop.cache.set("member:al", r#"{"name":"al","productId":1}"#);
        shop.sql(change);
        daemon.sync();
        assert_eq!(shop.cache.keys("member:*"), ["member:next-id", "member:online"]);
    });
}

#[test]
fn a_rule_whose_keys_hold_sets_has_them_swept() {
    let shop = open();
    let daemon = shop.daemon(&[RULE]).started();
    shop.cache.call::<()>(&["SADD", "member:al", "a friend"]);
    shop.sql("TRUNCATE member");
    daemon.sync();
    assert!(!shop.cache.has("member:al"));
}

#[test]
fn a_spared_key_becomes_the_rules_once_it_has_a_row() {
    let shop = open();
    shop.cache.fill(&["member:eve"]);
    let daemon = shop.daemon(&[RULE, crate::support::NO_GUARD]).started();
    wait_for("the survey", || daemon.status()["rules"][0]["spared"]["count"] == 1);
    shop.sql("INSERT INTO member VALUES ('eve', 2), ('saml:joe', 2)");
    daemon.sync();
    shop.cache.fill(&["member:eve", "member:saml:joe"]);
    shop.sql("TRUNCATE member");
    daemon.sync();
    assert_eq!(shop.cache.keys("member:*"), [""; 0]);
}

#[test]
fn keys_of_rows_that_went_while_the_daemon_was_down_are_not_taken_for_others() {
    let shop = open();
    let mut daemon = shop.daemon(&[RULE]).started();
    assert_eq!(daemon.stop(), 0);
    shop.cache.fill(&ROWS);
    shop.sql("TRUNCATE member");
    daemon.start();
    shop.cache.expect_gone(&ROWS);
}

#[test]
fn the_commands_name_them_and_leave_them_alone() {
    let shop = open();
    add_a_set_and_a_counter(&shop);
    shop.cache.set("member:oauth:bob", r#"{"name":"oauth:bob","productId":2}"#);
    shop.cache.set("member:gone", r#"{"name":"gone","productId":2}"#);
    let mut daemon = shop.daemon(&[RULE]);
    expect_words(&exited(0, &daemon.cli(&["check"])), &["spare", "member:next-id, member:online"]);
    expect_words(&exited(1, &daemon.cli(&["audit", "--fix"])), &["2 stale"]);
    assert_eq!(shop.cache.keys("member:*"), ["member:next-id", "member:online"]);
    daemon.start();
    wait_for("status to name them", || daemon.cli(&["status"]).stdout.contains("member:next-id, member:online"));
}
