//! The harness does what the other tests take for granted.

use std::time::{Duration, Instant};

use crate::support::{Cache, CacheFlavor, Cluster, Database, Flavor, Redis, Relay, Sentinels, Shop, query};

#[test]
fn a_replica_follows_and_is_promoted() {
    for flavor in Flavor::covered() {
        let gtids = flavor != Flavor::MySql80;
        let source = Shop::alone(flavor, flavor.gtid_flags(gtids));
        let replica = Database::start(flavor, flavor.gtid_flags(gtids));
        replica.follow(&source.db);
        replica.promote();
        replica.purge_log();
        assert_eq!(replica.value("SELECT COUNT(*) FROM shop.product"), "3", "{flavor}");
    }
}

#[test]
#[should_panic(expected = "no_such_table")]
fn an_error_in_a_later_statement_is_not_lost() {
    Shop::alone(Flavor::MariaDb, &[]).sql("SELECT 1; DO 1; DELETE FROM no_such_table; SELECT 2");
}

#[test]
fn a_shared_server_has_one_test_at_a_time_and_is_passed_on_clean() {
    // No other test asks for this flag, so none can take the server in between.
    let open = || Shop::shared(Flavor::MariaDb, &["--max-connections=101"]);
    let first = open();
    let server = first.db.data_dir();
    first.sql("DELETE FROM product; CREATE DATABASE leftover");
    let mut forgotten = first.connect();
    query(&mut forgotten, "LOCK TABLES product WRITE");
    drop(first);

    let second = open();
    assert_eq!(second.db.data_dir(), server);
    assert_eq!(second.value("SELECT COUNT(*) FROM product"), "3");
    assert!(second.sql("SHOW DATABASES LIKE 'leftover'").is_empty());
    assert_ne!(open().db.data_dir(), server, "two shops are open on one server");
}

#[test]
fn every_cache_starts_and_comes_back_from_its_snapshot() {
    for flavor in CacheFlavor::ALL {
        let mut cache = Redis::start_with(flavor, &[]);
        cache.fill(&["saved"]);
        cache.call::<()>(&["SAVE"]);
        cache.fill(&["unsaved"]);
        cache.restart();
        cache.expect_kept(&["saved"]);
        cache.expect_gone(&["unsaved"]);
    }
}

#[test]
fn a_cluster_serves_every_slot() {
    let cluster = Cluster::start(CacheFlavor::Redis8, 3, true);
    (0..30).for_each(|n| cluster.call::<()>(&["SET", &format!("key:{n}"), "value"]));
    assert!(cluster.nodes[..3].iter().all(|node| node.call::<u32>(&["DBSIZE"]) > 0));
}

#[test]
fn sentinels_promote_the_replica() {
    let group = Sentinels::start(CacheFlavor::Redis8, 1);
    group.fail_over();
    assert_eq!(group.primary().port(), group.servers[1].port());
}

#[test]
fn a_relay_delays_freezes_and_cuts() {
    let cache = Redis::start();
    let relay = Relay::to(cache.port());
    let connect = || redis::Client::open(("127.0.0.1", relay.port())).unwrap().get_connection().unwrap();
    let ping = |connection: &mut redis::Connection| redis::cmd("PING").exec(connection);
    let mut first = connect();

    relay.delay(Duration::from_millis(20));
    let start = Instant::now();
    ping(&mut first).unwrap();
    assert!(start.elapsed() >= Duration::from_millis(40));

    relay.freeze();
    first.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    assert!(ping(&mut first).unwrap_err().is_timeout());

    let mut second = connect();
    ping(&mut second).unwrap();
    relay.cut();
    assert!(ping(&mut second).unwrap_err().is_connection_dropped());
}
