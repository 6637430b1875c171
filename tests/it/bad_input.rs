//! What needs a person stops the daemon, with the cause and the cure, and without a password.

use std::fs;

use crate::support::{Daemon, Flavor, ONE_OF_EACH, PASSWORD, PRODUCT_RULE, Shop, expect_words};

const NEEDS_A_PERSON: i32 = 78;

/// `run` must refuse to start, and say each of `words`, in whatever case.
#[track_caller]
fn expect_refusal(daemon: &Daemon, words: &[&str]) {
    let output = daemon.cli(&["run"]);
    let said = &output.stderr;
    assert_eq!(output.code, NEEDS_A_PERSON, "{said}");
    expect_words(said, words);
    assert!(!said.contains(PASSWORD) && !output.stdout.contains(PASSWORD), "a password is shown: {said}");
}

/// Declares one test per entry: the config, where `MYSQL` and `REDIS` stand for working URLs, and what must be said.
macro_rules! refusals {
    ($($name:ident: $config:expr => $words:expr;)*) => {$(
        #[test]
        fn $name() {
            let shop = Shop::shared(Flavor::MySql84, &[]);
            let config = $config.replace("MYSQL", &shop.db.url()).replace("REDIS", &shop.cache.url());
            expect_refusal(&Daemon::new(&config), &$words);
        }
    )*};
}

fn rule(fields: &str) -> String {
    format!("mysql:\n  url: MYSQL\nredis:\n  url: REDIS\nrules: [{{{fields}}}]")
}

fn key(template: &str) -> String {
    rule(&format!("table: shop.product, key: '{template}'"))
}

fn edited(from: &str, to: &str) -> String {
    key("product:{id}").replace(from, to)
}

refusals! {
    unknown_section: edited("rules:", "gaurd: {}\nrules:") => ["gaurd", "guard"];
    unknown_field_in_a_rule: edited("key:", "event: [insert], key:") => ["event", "events"];
    unknown_field_beside_a_password: edited("MYSQL", "MYSQL\n  replica: []") => ["replica", "replicas"];
    broken_yaml_beside_a_password: edited("MYSQL", "\"MYSQL\" x") => ["config.yaml", "line 2"];
    repeated_field: edited("key:", "key: 'a:{id}', key:") => ["duplicate", "key"];
    missing_section: edited("redis:\n  url: REDIS\n", "") => ["redis"];
    missing_variable: edited("MYSQL", "${UNSTALE_TEST_UNSET}") => ["UNSTALE_TEST_UNSET"];
    malformed_url: edited("MYSQL", "MYSQL:port") => ["port", "mysql://", "line 2"];
    unknown_ssl_mode: edited("MYSQL", "MYSQL?ssl-mode=always") => ["always", "verify_identity"];
    unknown_time_zone: edited("MYSQL", "MYSQL\n  time_zone: Mars/Olympus") => ["Mars/Olympus"];
    bad_duration: edited("rules:", "guard: {window: soon}\nrules:") => ["soon"];
    unknown_event: edited("key:", "events: [upsert], key:") => ["upsert", "insert"];
    rule_without_a_key: rule("table: shop.product") => ["key"];
    table_without_a_database: rule("table: product, key: 'product:{id}'") => ["product", "database"];
    missing_table: rule("table: shop.produce, key: 'product:{id}'") => ["shop.produce"];
    missing_key_column: key("product:{ident}") => ["ident", "shop.product", "category_id"];
    missing_listed_column: edited("key:", "columns: [cost], key:") => ["cost", "shop.product"];
    missing_condition_column: edited("key:", "when: {state: [new]}, key:") => ["state", "shop.product"];
    unclosed_placeholder: key("product:{id") => ["product:{id", "}"];
    stray_brace: key("product:id}") => ["product:id}", "}}"];
    empty_placeholder: key("product:{}") => ["product:{}"];
    unknown_filter: key("product:{sku|lowercase}") => ["lowercase", "upper"];
    template_without_a_prefix: key("{id}") => ["{id}", "must start with"];
    template_among_the_daemons_own_keys: key("unstale:{id}") => ["unstale:"];
}

#[test]
fn missing_config_file() {
    let daemon = Daemon::new("");
    fs::remove_file(daemon.dir().join("config.yaml")).unwrap();
    expect_refusal(&daemon, &["config.yaml"]);
}

#[test]
fn wrong_mysql_password() {
    for flavor in Flavor::covered() {
        let shop = Shop::shared(flavor, &[]);
        let url = shop.db.url().replace('@', "-not@");
        expect_refusal(&Daemon::between(&url, &shop.cache.url(), &[PRODUCT_RULE]), &["denied", "password"]);
    }
}

#[test]
fn wrong_or_missing_redis_password() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    shop.cache.call::<()>(&["CONFIG", "SET", "requirepass", "another"]);
    for url in [shop.cache.url().replace("//", &format!("//:{PASSWORD}@")), shop.cache.url()] {
        expect_refusal(&Daemon::between(&shop.db.url(), &url, &[PRODUCT_RULE]), &["redis", "password"]);
    }
}

#[test]
fn each_missing_grant() {
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        let shop = Shop::alone(flavor, &[]);
        for grant in ["SELECT", "REPLICATION SLAVE", "REPLICATION CLIENT"] {
            println!("on {flavor}, without {grant}");
            shop.sql(&format!("REVOKE {grant} ON *.* FROM unstale@localhost"));
            expect_refusal(&shop.daemon(&[PRODUCT_RULE]), &[grant]);
            shop.sql(&format!("GRANT {grant} ON *.* TO unstale@localhost"));
        }
    }
}

#[test]
fn a_binlog_that_does_not_hold_the_rows() {
    let settings: [(_, &[_]); 4] = [
        ("--skip-log-bin", &["log_bin"]),
        ("--binlog-format=STATEMENT", &["binlog_format", "STATEMENT", "ROW"]),
        ("--binlog-format=MIXED", &["binlog_format", "MIXED", "ROW"]),
        ("--binlog-ignore-db=shop", &["binlog", "shop"]),
    ];
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        for (flag, words) in settings {
            println!("on {flavor}, with {flag}");
            expect_refusal(&Shop::alone(flavor, &[flag]).daemon(&[PRODUCT_RULE]), words);
        }
    }
}

#[test]
fn a_damaged_checkpoint_is_refused_and_left_as_it_is() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let mut daemon = shop.daemon(&[PRODUCT_RULE]).started();
    daemon.stop();
    let saved = fs::read(daemon.checkpoint_file()).unwrap();
    for damaged in [&saved[..saved.len() / 2], b"", b"\xff\0garbage"] {
        fs::write(daemon.checkpoint_file(), damaged).unwrap();
        expect_refusal(&daemon, &["unstale.checkpoint"]);
        assert_eq!(fs::read(daemon.checkpoint_file()).unwrap(), damaged);
    }
}

#[test]
fn an_http_port_that_is_taken() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let daemon = shop.daemon(&[PRODUCT_RULE]);
    let _squatter = std::net::TcpListener::bind(("127.0.0.1", daemon.port())).unwrap();
    let output = daemon.cli(&["run"]);
    assert!(output.code > 0 && output.stderr.contains(&daemon.port().to_string()), "{output:?}");
}
