//! A source that would hide changes is refused, with the cure.

use crate::support::{
    Cache, Daemon, Database, Flavor, ONE_OF_EACH, PRODUCT_RULE, Shop, USER, each, exited, expect_words,
};

/// Both `check` and `run` turn the daemon down with these words.
#[track_caller]
fn expect_refusal(daemon: &Daemon, words: &[&str]) {
    expect_words(&exited(1, &daemon.cli(&["check"])), words);
    expect_words(&exited(78, &daemon.cli(&["run"])), words);
}

fn grant_only(shop: &Shop, grant: &str) {
    shop.sql(&format!("REVOKE SELECT ON *.* FROM {USER}@localhost; GRANT {grant} TO {USER}@localhost"));
}

fn with_urls(shop: &Shop, other: &Database) -> Daemon {
    let urls =
        format!("mysql: {{url: ['{}', '{}']}}\nredis: {{url: '{}'}}", shop.db.url(), other.url(), shop.cache.url());
    Daemon::new(&format!("{urls}\n{PRODUCT_RULE}"))
}

#[test]
fn a_grant_on_some_columns_is_refused() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::alone(flavor, &[]);
        let daemon = shop.daemon(&[PRODUCT_RULE]);
        grant_only(&shop, "SELECT (id) ON shop.product");
        expect_refusal(&daemon, &["GRANT SELECT ON shop.product"]);
        shop.sql(&format!("GRANT SELECT ON shop.product TO {USER}@localhost"));
        exited(0, &daemon.cli(&["check"]));
    });
}

#[test]
fn a_grant_on_each_column_that_hides_foreign_keys_is_refused() {
    let shop = Shop::alone(Flavor::MariaDb, &[]);
    shop.sql("CREATE TABLE offer (id INT, product_id INT, FOREIGN KEY (product_id) REFERENCES product (id) ON DELETE CASCADE)");
    grant_only(&shop, "SELECT (id, product_id) ON shop.offer");
    expect_refusal(&shop.daemon(&["rules: [{table: shop.offer, key: 'offer:{id}'}]"]), &["GRANT SELECT ON shop.offer"]);
}

#[test]
fn a_parent_without_a_grant_is_refused() {
    each(Flavor::covered(), |flavor| {
        let shop = Shop::alone(flavor, &[]);
        shop.sql("ALTER TABLE product ADD FOREIGN KEY (category_id) REFERENCES category (id) ON DELETE CASCADE");
        grant_only(&shop, "SELECT ON shop.product");
        expect_refusal(&shop.daemon(&[PRODUCT_RULE]), &["cascade", "GRANT SELECT ON shop.category"]);
    });
}

#[test]
fn a_parent_that_the_binlog_leaves_out_is_refused() {
    let shop = Shop::alone(Flavor::usual(), &["--binlog-ignore-db=other"]);
    shop.sql(
        "CREATE DATABASE other; CREATE TABLE other.owner (id INT PRIMARY KEY); ALTER TABLE product ADD owner INT,
         ADD FOREIGN KEY (owner) REFERENCES other.owner (id) ON DELETE CASCADE",
    );
    expect_refusal(&shop.daemon(&[PRODUCT_RULE]), &["leaves other out"]);
}

#[test]
fn a_binlog_filter_that_hides_ddl_is_warned_of() {
    for setting in ["binlog_do_db=shop", "binlog_ignore_db=other"] {
        let shop = Shop::alone(Flavor::usual(), &[&format!("--{setting}")]);
        let name = setting.split('=').next().unwrap();
        expect_words(&exited(0, &shop.daemon(&[PRODUCT_RULE]).cli(&["check"])), &["warning", name, "TRUNCATE"]);
    }
}

#[test]
fn a_writable_replica_that_hides_changes_is_refused() {
    let cases = [
        (Flavor::MariaDb, "--skip-log-slave-updates", "log_slave_updates"),
        (Flavor::MySql84, "--replicate-wild-ignore-table=shop.prod%", "filters out shop.product"),
        (Flavor::MariaDb, "--replicate-wild-ignore-table=shop.prod%", "filters out shop.product"),
    ];
    each(cases, |(flavor, flag, words)| {
        let shop = Shop::alone(flavor, &[]);
        let replica = Database::start(flavor, &[flag]);
        replica.follow(&shop.db);
        expect_refusal(&Daemon::between(&replica.url(), &shop.cache.url(), &[PRODUCT_RULE]), &[words]);
    });
}

#[test]
fn a_list_of_servers_must_be_one_source() {
    let modes = Flavor::covered_among(ONE_OF_EACH).into_iter().flat_map(|flavor| [(flavor, true), (flavor, false)]);
    each(modes, |(flavor, gtids)| {
        let shop = Shop::alone(flavor, flavor.gtid_flags(gtids));
        let other = Database::start(flavor, flavor.gtid_flags(gtids));
        expect_refusal(&with_urls(&shop, &other), &["share no transactions"]);
        other.follow(&shop.db);
        exited(0, &with_urls(&shop, &other).cli(&["check"]));
    });
}

#[test]
fn a_redis_address_that_moves_is_followed_although_the_old_server_stays_up() {
    let shop = Shop::usual();
    let relays = shop.relays();
    let _daemon = relays.daemon(&[PRODUCT_RULE]).started();
    let second = crate::support::Redis::start();
    second.fill(&["product:1"]);
    relays.to_cache.retarget(second.port());
    shop.sql("DELETE FROM product WHERE id = 1");
    second.expect_gone(&["product:1"]);
}
