//! A cluster's primaries die, step down and go back in time.

use crate::support::{
    Cache, CacheFlavor, Cluster, Daemon, Flavor, LONG_GUARD, PRODUCT_RULE, Redis, Shop, UNGUARDED, numbered, restock,
    wait_for,
};

/// Three primaries with a replica each, that all hold products 1 to 100 and the marker. The daemon knows only node 0.
fn set_up(sections: &[&str]) -> (Shop, Cluster, Daemon) {
    let shop = Shop::shared(Flavor::last_covered(), &[]);
    shop.add_products(4..=100);
    let cluster = Cluster::start(CacheFlavor::Redis8, 3, true);
    let daemon = Daemon::between(&shop.db.url(), &cluster.url(), sections).started();
    cluster.fill(&numbered("product:", 1..=100));
    for (primary, replica) in cluster.nodes.iter().zip(&cluster.nodes[3..]) {
        replica.wait_for_marker();
        wait_for("a replica to catch up", || replica.call::<u32>(&["DBSIZE"]) == primary.call::<u32>(&["DBSIZE"]));
    }
    (shop, cluster, daemon)
}

/// Waits until each of `witnesses` routes to node 3, the replica of node 0.
fn wait_for_promotion(cluster: &Cluster, witnesses: &[Redis]) {
    let id: String = cluster.nodes[3].call(&["CLUSTER", "MYID"]);
    for node in witnesses {
        wait_for("the promotion", || {
            let nodes: String = node.call(&["CLUSTER", "NODES"]);
            nodes.lines().any(|line| line.starts_with(&id) && line.contains("master") && line.contains(" 0-"))
                && node.call::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
        });
    }
}

fn expect_only_the_first_half_gone(cluster: &Cluster, daemon: &Daemon) {
    cluster.expect_gone(&numbered("product:", 1..=50));
    daemon.expect_no_sweep();
    cluster.expect_kept(&numbered("product:", 51..=100));
}

#[test]
fn the_node_in_the_url_dies_and_its_replica_is_elected() {
    let (shop, mut cluster, daemon) = set_up(UNGUARDED);
    cluster.nodes[0].kill();
    restock(&shop.db, 1..=50);
    wait_for_promotion(&cluster, &cluster.nodes[1..]);
    expect_only_the_first_half_gone(&cluster, &daemon);
}

#[test]
fn the_promoted_replica_missed_the_last_deletes() {
    let (shop, mut cluster, daemon) = set_up(UNGUARDED);
    cluster.nodes[3].pause();
    cluster.nodes[0].call::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
    restock(&shop.db, 1..=50);
    daemon.wait_for_checkpoint(&shop.db);

    cluster.nodes[0].kill();
    cluster.nodes[3].resume();
    cluster.nodes[3].call::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    wait_for_promotion(&cluster, &cluster.nodes[1..]);
    expect_only_the_first_half_gone(&cluster, &daemon);
}

#[test]
fn the_guard_follows_a_primary_that_steps_down() {
    let (shop, cluster, daemon) = set_up(&[LONG_GUARD, PRODUCT_RULE]);
    restock(&shop.db, 1..=50);
    daemon.sync();
    cluster.nodes[3].call::<()>(&["CLUSTER", "FAILOVER"]);
    wait_for_promotion(&cluster, &cluster.nodes);

    // The first round may go by a second pass over the window. The next needs tracking on the new primary.
    for _ in 0..2 {
        cluster.fill_with(&numbered("product:", 1..=50), r#"{"stock":-1}"#);
        expect_only_the_first_half_gone(&cluster, &daemon);
    }
}

#[test]
fn one_node_restarts_from_an_older_snapshot() {
    let shop = Shop::shared(Flavor::last_covered(), &[]);
    shop.add_products(4..=100);
    let mut cluster = Cluster::start(CacheFlavor::Redis8, 3, false);
    let daemon = Daemon::between(&shop.db.url(), &cluster.url(), UNGUARDED).started();
    cluster.fill(&numbered("product:", 1..=100));
    cluster.nodes[2].wait_for_marker();
    cluster.nodes[2].call::<()>(&["SAVE"]);
    restock(&shop.db, 1..=50);
    daemon.wait_for_checkpoint(&shop.db);

    cluster.nodes[2].restart();
    for node in &cluster.nodes {
        wait_for("the cluster to heal", || node.call::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"));
    }
    expect_only_the_first_half_gone(&cluster, &daemon);
}
