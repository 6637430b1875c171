//! What an operator sees: metrics, pages and logs.

use std::time::{Duration, Instant};

use crate::support::{BYSTANDERS, Flavor, PASSWORD, PRODUCT_RULE, Shop, wait_for};

#[test]
fn metrics_and_status_count_the_work() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let rules = "rules: [{name: goods, table: shop.product, key: ['product:{id}', 'sku:{sku}']},
                             {name: quiet, table: shop.category, key: 'category:{id}'}]";
    let daemon = shop.daemon(&[rules]).started();
    shop.sql("DELETE FROM product");
    daemon.sync();

    let position = shop.db.position();
    let exact = [
        (r#"unstale_rows_total{rule="goods"}"#, 3.0),
        (r#"unstale_keys_total{rule="goods"}"#, 6.0),
        (r#"unstale_rows_total{rule="quiet"}"#, 0.0),
        ("unstale_position_offset", position.split_once(':').unwrap().1.parse().unwrap()),
        ("unstale_up", 2.0),
        ("unstale_leader", 1.0),
        ("unstale_build_info", 1.0),
        ("unstale_errors_total", 0.0),
        ("unstale_retries_total", 0.0),
    ];
    for (metric, value) in exact {
        assert_eq!(daemon.metric(metric), value, "{metric}");
    }
    for metric in ["unstale_apply_seconds_count", "unstale_binlog_bytes_total", "process_resident_memory_bytes"] {
        assert!(daemon.metric(metric) > 0.0, "{metric}");
    }

    let status = daemon.status();
    assert_eq!(status["state"], "following");
    assert_eq!(status["position"], position);
    assert_eq!(status["source"], format!("127.0.0.1:{}", shop.db.port()));
    let rule = &status["rules"][0];
    assert!(rule["name"] == "goods" && rule["rows"] == 3 && rule["keys"] == 6, "{rule}");
    assert_eq!(["/healthz", "/readyz", "/nothing"].map(|path| daemon.get(path).0), [200, 200, 404]);
}

#[test]
fn an_idle_source_is_not_lag() {
    let shop = Shop::shared(Flavor::MariaDb, &[]);
    let daemon = shop.daemon(&[PRODUCT_RULE]).started();
    shop.sql("DELETE FROM product");
    let start = Instant::now();
    wait_for("low lag and a young checkpoint, long after the last change", || {
        let page = daemon.get("/metrics").1;
        start.elapsed() > Duration::from_secs(4)
            && ["unstale_lag_seconds", "unstale_checkpoint_age_seconds"]
                .iter()
                .all(|gauge| page.contains(gauge) && daemon.metric(gauge) < 2.0)
    });
    assert_eq!(daemon.metric("unstale_reconnects_total"), 0.0);
}

#[test]
fn json_logs_are_one_object_a_line_and_nothing_shows_a_password() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let mut daemon = shop.daemon(&[PRODUCT_RULE]);
    daemon.spawn_with(&["--log-format", "json", "--log-level", "trace", "run"]);
    daemon.wait_until_ready();
    shop.sql("TRUNCATE product");
    daemon.sync();
    let pages = ["/", "/status", "/metrics"].map(|path| daemon.get(path).1).concat();
    assert_eq!(daemon.stop(), 0);

    let log = daemon.log();
    assert!(!log.is_empty());
    for line in log.lines() {
        assert!(
            serde_json::from_str::<serde_json::Value>(line).is_ok_and(|entry| entry["level"].is_string()),
            "{line}"
        );
    }
    let checkpoint = std::fs::read_to_string(daemon.checkpoint_file()).unwrap();
    assert!(![log, pages, checkpoint].concat().contains(PASSWORD));
}

#[test]
fn the_daemon_keeps_its_own_keys_under_one_prefix() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let daemon = shop.daemon(&[PRODUCT_RULE]).started();
    shop.sql("DELETE FROM product");
    daemon.sync();
    let mut keys = shop.cache.keys("*");
    keys.retain(|key| !BYSTANDERS.contains(&key.as_str()));
    assert!(!keys.is_empty() && keys.iter().all(|key| key.starts_with("unstale:")), "{keys:?}");
}
