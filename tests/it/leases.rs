//! The lease clients. One list of scenarios runs on each client, against real servers.

mod client;
mod java;
mod scenarios;

use std::future::pending;
use std::time::Duration;

use redis::RedisError;
use unstale::client::{ABSENT, LEASE_PREFIX, LeaseCache, SCRIPT};

use crate::support::{Cache, CacheFlavor, Cluster, Flavor, Redis, Shop, wait_for};
use client::{Client, Loaded, Request, RustClient, value};
use java::JavaClient;
use scenarios::Scene;

#[test]
fn rust_passes_the_scenarios_on_each_server() {
    for flavor in CacheFlavor::ALL {
        let server = Cluster { nodes: vec![Redis::start_with(flavor, &[])] };
        Scene { client: &RustClient::single(&server.url()), cache: &server }.play_all();
    }
}

#[test]
fn rust_passes_the_scenarios_on_a_cluster() {
    let cluster = Cluster::start(CacheFlavor::Redis8, 3, false);
    Scene { client: &RustClient::cluster(&cluster.url()), cache: &cluster }.play_all();
}

#[test]
fn java_passes_the_scenarios_on_each_server() {
    for flavor in CacheFlavor::ALL {
        let server = Cluster { nodes: vec![Redis::start_with(flavor, &[])] };
        Scene { client: &JavaClient::start(server.nodes[0].port()), cache: &server }.play_all();
    }
}

#[test]
fn java_passes_the_scenarios_on_a_cluster() {
    let cluster = Cluster::start(CacheFlavor::Redis8, 3, false);
    Scene { client: &JavaClient::start(cluster.nodes[0].port()), cache: &cluster }.play_all();
}

#[test]
fn java_runs_the_same_script_as_rust() {
    let server = Redis::start();
    assert_eq!(JavaClient::start(server.port()).script, SCRIPT);
}

#[test]
fn each_client_reads_what_the_other_stored() {
    let server = Redis::start();
    let (rust, java) = (RustClient::single(&server.url()), JavaClient::start(server.port()));
    let pairs: [(&dyn Client, &dyn Client); 2] = [(&rust, &java), (&java, &rust)];
    for (writer, reader) in pairs {
        for stored in [None, Some("数据".as_bytes()), Some(LEASE_PREFIX), Some(ABSENT)] {
            server.call::<()>(&["FLUSHALL"]);
            let (request, stored) = (Request::new("键"), stored.map(<[u8]>::to_vec));
            writer.fetch(&request, &|| stored.clone().map_or(Loaded::Absent, Loaded::Value)).unwrap();
            assert_eq!(reader.fetch(&request, &|| Loaded::Fail), Ok(stored));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_future_dropped_before_its_lease_is_confirmed_releases_it() {
    let server = Redis::start();
    let mut connection = redis::Client::open(server.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    let _: String = redis::cmd("SCRIPT").arg("LOAD").arg(SCRIPT).query_async(&mut connection).await.unwrap();
    let cache = LeaseCache::new(connection).lease_ttl(Duration::from_secs(600));

    server.call::<()>(&["CLIENT", "PAUSE", "600000", "WRITE"]);
    // Spawning also shows that the future is `Send`.
    let fetch = tokio::spawn(async move { cache.fetch("k", Duration::MAX, pending::<Result<_, RedisError>>).await });
    wait_for("the request for a lease", || server.info("blocked_clients").as_deref() == Some("1"));
    fetch.abort();
    assert!(fetch.await.unwrap_err().is_cancelled());
    server.call::<()>(&["CLIENT", "UNPAUSE"]);

    wait_for("the lease to be taken", || server.info("cmdstat_set").is_some());
    server.expect_gone(&["k"]);
}

#[test]
fn the_daemon_revokes_the_lease_of_a_stalled_reader() {
    let shop = Shop::shared(Flavor::covered()[0], &[]);
    let client = RustClient::single(&shop.cache.url());
    let request = Request::new("product:1").with("lease", 600_000);
    let load = || value(shop.product_json(1));
    let cases = [
        ("guard: {window: 0s}", "UPDATE product SET stock = stock + 1"),
        ("guard: {window: 60s}", "UPDATE product SET stock = stock + 1"),
        ("action: refresh, ttl: 1h, value: {case: camel}", "UPDATE product SET stock = stock + 1"),
        ("guard: {window: 0s}", "SET binlog_format = STATEMENT; UPDATE product SET stock = stock + 1"),
    ];
    for (settings, change) in cases {
        shop.cache.call::<()>(&["FLUSHALL"]);
        let daemon = shop.daemon(&[&format!("rules: [{{table: shop.product, key: 'product:{{id}}', {settings}}}]")]);
        let daemon = daemon.started();
        let stall = || {
            let old = load();
            shop.sql(change);
            daemon.sync();
            old
        };
        let old = client.fetch(&request, &stall).unwrap();
        assert_ne!(shop.cache.get("product:1").map(String::into_bytes), old, "{settings}: {change}");

        let fresh: serde_json::Value =
            serde_json::from_slice(&client.fetch(&request, &load).unwrap().unwrap()).unwrap();
        assert_eq!(fresh["stock"].to_string(), shop.sql("SELECT stock FROM product WHERE id = 1")[0][0]);
    }
}

#[test]
fn the_daemon_clears_a_cached_absence_and_can_write_one() {
    let shop = Shop::shared(Flavor::covered()[0], &[]);
    let rules = r#"rules:
      - {table: shop.product, key: "product:{id}", guard: {window: 0s}}
      - table: shop.category
        key: "category:{id}"
        action: refresh
        ttl: 1h
        missing: {value: "\0unstale:absent", ttl: 1h}
    "#;
    let daemon = shop.daemon(&[rules]).started();
    let client = RustClient::single(&shop.cache.url());
    let (product, category) = (Request::new("product:9").with("absent", 600_000), Request::new("category:20"));
    assert_eq!(client.fetch(&product, &|| Loaded::Absent), Ok(None));
    client.fetch(&category, &|| value("Garden")).unwrap();

    shop.sql("INSERT INTO product (id) VALUES (9); DELETE FROM category WHERE id = 20");
    daemon.sync();
    assert_eq!(client.fetch(&product, &|| value("new")), Ok(Some(b"new".to_vec())));
    assert_eq!(client.fetch(&category, &|| Loaded::Fail), Ok(None));
}
