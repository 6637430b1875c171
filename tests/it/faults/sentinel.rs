//! The daemon writes to whichever server the sentinels name.

use crate::support::{
    Cache, CacheFlavor, Daemon, Flavor, NO_GUARD, PRODUCT_RULE, PRODUCTS, Sentinels, Shop, restock, wait_for,
};

fn set_up(sentinels: usize) -> (Shop, Sentinels, Daemon) {
    let shop = Shop::shared(Flavor::last_covered(), &[]);
    let group = Sentinels::start(CacheFlavor::Redis8, sentinels);
    let config = format!("mysql: {{url: '{}'}}\nredis: {}\n{PRODUCT_RULE}\n{NO_GUARD}", shop.db.url(), group.section());
    let daemon = Daemon::new(&config).started();
    group.servers[0].fill(PRODUCTS);
    wait_for("the replica to catch up", || group.servers[1].get("product:3").is_some());
    group.servers[1].wait_for_marker();
    (shop, group, daemon)
}

#[test]
fn an_old_primary_that_still_takes_writes_is_left() {
    let (shop, group, daemon) = set_up(1);
    let [old, new] = &group.servers[..] else { unreachable!("two servers") };
    // The sentinel can't demote it, so no error ever tells the daemon to look elsewhere.
    old.call::<()>(&["ACL", "SETUSER", "default", "-replicaof", "-slaveof"]);
    group.fail_over();

    restock(&shop.db, 1..=1);
    new.expect_gone(&["product:1"]);
    restock(&shop.db, 2..=2);
    new.expect_gone(&["product:2"]);
    assert_eq!(old.info("role").as_deref(), Some("master"));
    old.expect_kept(&["product:2"]);
    daemon.expect_no_sweep();
    new.expect_kept(&["product:3"]);
}

#[test]
fn the_primary_and_a_sentinel_die_after_deletes_that_the_replica_missed() {
    let (shop, mut group, daemon) = set_up(3);
    group.servers[1].call::<()>(&["CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody"]);
    group.servers[0].call::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
    restock(&shop.db, 1..=1);
    daemon.wait_for_checkpoint(&shop.db);
    group.servers[1].expect_kept(&["product:1"]);

    group.sentinels[0].kill();
    group.servers[0].kill();
    restock(&shop.db, 2..=2);
    wait_for("the election", || group.servers[1].info("role").as_deref() == Some("master"));
    group.servers[1].expect_gone(&["product:1", "product:2"]);
    daemon.expect_no_sweep();
    group.servers[1].expect_kept(&["product:3"]);
}

#[test]
fn changes_are_applied_while_no_sentinel_answers() {
    let (shop, mut group, daemon) = set_up(1);
    group.sentinels[0].kill();
    for id in 1..=2 {
        restock(&shop.db, id..=id);
        group.servers[0].expect_gone(&[format!("product:{id}")]);
        daemon.wait_for_checkpoint(&shop.db);
    }
}
