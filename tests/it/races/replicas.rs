//! The application fills from read replicas, which lag and die.

use crate::support::{
    Cache, Daemon, Database, Flavor, MOST_GROWTH_MIB, NO_GUARD, PASSWORD, PRODUCT_RULE, Shop, UNGUARDED, each,
    gtid_modes, numbers, wait_for,
};

fn replica_of(shop: &Shop, gtids: bool) -> Database {
    let replica = Database::start(shop.db.flavor, shop.db.flavor.gtid_flags(gtids));
    replica.follow(&shop.db);
    replica
}

fn daemon_with(shop: &Shop, replica: &Database, sections: &[&str]) -> Daemon {
    shop.daemon_with_mysql(&format!("replicas: ['{}']", replica.url()), sections)
}

#[test]
fn a_fill_from_a_lagging_replica_goes_when_it_has_caught_up() {
    each(gtid_modes(), |(flavor, gtids)| {
        let shop = Shop::alone(flavor, flavor.gtid_flags(gtids));
        let replica = replica_of(&shop, gtids);
        let mut daemon = daemon_with(&shop, &replica, UNGUARDED).started();
        for crashes in [false, true] {
            replica.replication_sql("STOP REPLICA SQL_THREAD");
            shop.cache.fill(&["product:1"]);
            shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 1");
            shop.cache.expect_gone(&["product:1"]);
            assert_eq!(daemon.get("/sync?timeout=1500ms").0, 504, "the replica doesn't have the change");
            if crashes {
                daemon.kill();
            }
            shop.cache.fill(&["product:1"]);
            replica.replication_sql("START REPLICA SQL_THREAD");
            if crashes {
                daemon.start();
            }
            daemon.sync();
            assert!(!shop.cache.has("product:1"), "after a crash: {crashes}");
        }
    });
}

#[test]
fn the_window_covers_a_reader_that_stalls_on_a_replica_which_lagged_for_longer() {
    let shop = Shop::alone(Flavor::usual(), Flavor::usual().gtid_flags(true));
    let replica = replica_of(&shop, true);
    let daemon = daemon_with(&shop, &replica, &[PRODUCT_RULE, "guard: {window: 3s}"]).started();
    replica.replication_sql("STOP REPLICA SQL_THREAD");
    let old = shop.product_json(1);
    shop.sql("UPDATE product SET stock = 0 WHERE id = 1");
    assert_eq!(daemon.get("/sync?timeout=4s").0, 504);
    replica.replication_sql("START REPLICA SQL_THREAD");
    daemon.sync();
    shop.cache.set("product:1", &old);
    shop.cache.expect_gone(&["product:1"]);
}

#[test]
fn a_dead_replica_raises_an_alert_stops_nothing_and_costs_bounded_memory() {
    let shop = Shop::alone(Flavor::usual(), Flavor::usual().gtid_flags(true));
    shop.sql("CREATE TABLE visit (id INT PRIMARY KEY)");
    let mut replica = replica_of(&shop, true);
    let keys: Vec<_> = (0..8).map(|n| format!("visit:{n}:{}:{{id}}", "x".repeat(100))).collect();
    let rules =
        format!("rules: [{{table: shop.product, key: 'product:{{id}}'}}, {{table: shop.visit, key: {keys:?}}}]");
    let mut daemon = daemon_with(&shop, &replica, &[&rules, NO_GUARD]).started();
    wait_for("the replica to be seen", || daemon.metric("unstale_replica_up") == 1.0);

    replica.replication_sql("STOP REPLICA");
    replica.stop();
    wait_for("the alert", || daemon.metric("unstale_replica_up") == 0.0);
    assert!(!daemon.get("/metrics").1.contains(PASSWORD));
    shop.cache.fill(&["product:1"]);
    let idle = daemon.peak_mib();
    shop.sql(&format!("INSERT INTO visit SELECT n FROM {}", numbers(1..=100_000)));
    shop.sql("UPDATE product SET stock = 0 WHERE id = 1");
    shop.cache.expect_gone(&["product:1"]);
    assert!(daemon.peak_mib() - idle < MOST_GROWTH_MIB, "from {idle} to {} MiB", daemon.peak_mib());

    // Nor does it keep the daemon from starting.
    shop.cache.fill(&["product:2"]);
    daemon.start();
    shop.sql("UPDATE product SET stock = 0 WHERE id = 2");
    shop.cache.expect_gone(&["product:2"]);

    // It comes back with its old rows, and serves them before it catches up.
    replica.flags.push("--skip-slave-start".into());
    replica.restart();
    wait_for("the alert to end", || daemon.metric("unstale_replica_up") == 1.0);
    shop.cache.fill(&["product:1", "product:2"]);
    replica.replication_sql("START REPLICA");
    shop.cache.expect_gone(&["product:1", "product:2"]);
}
