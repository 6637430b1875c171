//! TLS, accounts and database numbers, on both sides.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{
    Cache, CacheFlavor, Daemon, Flavor, ONE_OF_EACH, Output, PASSWORD, PRODUCT_RULE, Port, Redis, Shop, exited,
    scratch_dir, system_program, wait_for,
};

/// Two authorities, `ca` and `stranger`, and two certificates from `ca`: `loopback` and `elsewhere`.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let dir = scratch_dir();
        let issue = |name: &str, more: &str| {
            let args = format!("req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key {more}");
            let mut openssl = Command::new(system_program("openssl"));
            openssl.args(args.split_whitespace()).args(["-out", &format!("{name}.pem")]).current_dir(dir.path());
            let output = Output::of(&mut openssl);
            assert_eq!(output.code, 0, "{}", output.stderr);
        };
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName";
        issue("ca", "");
        issue("stranger", "");
        issue("loopback", &format!("{signed}=IP:127.0.0.1"));
        issue("elsewhere", &format!("{signed}=DNS:db.invalid"));
        Self(dir)
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    Plain,
    Encrypted,
    Refused,
}

/// A URL's query, and what it must lead to.
type Attempt = (&'static str, Link);

/// The server's certificate, if it has TLS at all, and the attempts to make against it.
const SSL_MODES: [(Option<&str>, &[Attempt]); 3] = [
    (
        None,
        &[
            ("", Link::Plain),
            ("ssl-mode=preferred", Link::Plain),
            ("ssl-mode=required", Link::Refused),
            ("ssl-mode=verify_ca&ssl-ca=DIR/ca.pem", Link::Refused),
        ],
    ),
    (
        Some("loopback"),
        &[
            // First, so that the login has to work without the server's cache of passwords.
            ("ssl-mode=disabled", Link::Plain),
            ("", Link::Encrypted),
            ("ssl-mode=preferred", Link::Encrypted),
            ("ssl-mode=required", Link::Encrypted),
            ("ssl-mode=verify_ca&ssl-ca=DIR/stranger.pem", Link::Refused),
            ("ssl-mode=verify_identity&ssl-ca=DIR/ca.pem", Link::Encrypted),
            ("ssl-mode=verify_identity&ssl-ca=DIR/stranger.pem", Link::Refused),
            ("ssl-mode=verify_identity", Link::Refused),
        ],
    ),
    (
        Some("elsewhere"),
        &[
            ("ssl-mode=verify_ca&ssl-ca=DIR/ca.pem", Link::Encrypted),
            ("ssl-mode=verify_identity&ssl-ca=DIR/ca.pem", Link::Refused),
        ],
    ),
];

/// Runs the daemon through one change, which it must apply to `cache`.
fn expect_to_work(shop: &Shop, cache: &Redis, mut daemon: Daemon) {
    daemon.start();
    cache.fill(&["product:1"]);
    shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 1");
    cache.expect_gone(&["product:1"]);
    assert_eq!(daemon.stop(), 0);
}

#[track_caller]
fn expect_tls_refusal(daemon: &Daemon) {
    let said = exited(1, &daemon.cli(&["check"])).to_lowercase();
    assert!(["tls", "ssl", "certificate"].iter().any(|word| said.contains(word)), "{said}");
}

#[test]
fn each_ssl_mode_accepts_and_refuses_what_it_should() {
    let certificates = Certificates::new();
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        for (certificate, modes) in SSL_MODES {
            let flags = match certificate.map(|name| certificates.path(name)) {
                Some(path) => vec![format!("--ssl-cert={path}.pem"), format!("--ssl-key={path}.key")],
                None if flavor == Flavor::MariaDb => vec!["--skip-ssl".into()],
                None => vec!["--tls-version=".into()],
            };
            let shop = Shop::alone(flavor, &flags.iter().map(String::as_str).collect::<Vec<_>>());
            let handshakes = || shop.db.counter("Ssl_accepts");
            for &(query, link) in modes {
                println!("on {flavor}, certificate {certificate:?}, ?{query}");
                let url = format!("{}?{}", shop.db.url(), query.replace("DIR/", &certificates.path("")));
                let daemon = Daemon::between(url.trim_end_matches('?'), &shop.cache.url(), &[PRODUCT_RULE]);
                if link == Link::Refused {
                    expect_tls_refusal(&daemon);
                    continue;
                }
                // With this, one plain connection among the daemon's several would fail.
                let requirement = if link == Link::Encrypted { "SSL" } else { "NONE" };
                shop.sql(&format!("ALTER USER unstale@localhost REQUIRE {requirement}"));
                let before = handshakes();
                expect_to_work(&shop, &shop.cache, daemon);
                assert_eq!(handshakes() != before, link == Link::Encrypted);
            }
        }
    }
}

#[test]
fn a_dropped_handshake_does_not_turn_tls_off() {
    /// How the first record of a TLS handshake begins.
    const CLIENT_HELLO: &[u8] = &[0x16, 0x03, 0x01];
    let certificates = Certificates::new();
    let cert = format!("--ssl-cert={}", certificates.path("loopback.pem"));
    let key = format!("--ssl-key={}", certificates.path("loopback.key"));
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        println!("on {flavor}");
        let shop = Shop::alone(flavor, &[&cert, &key]);
        // With this, a daemon that went on without TLS could not log in.
        shop.sql("ALTER USER unstale@localhost REQUIRE SSL");
        let relays = shop.relays();
        // The URL has no ssl-mode, which means `preferred`.
        let mut daemon = relays.daemon(&[PRODUCT_RULE]);

        relays.to_db.hold_at(CLIENT_HELLO);
        daemon.spawn();
        relays.to_db.wait_until_holding();
        relays.to_db.cut();
        relays.to_db.release();

        daemon.wait_until_ready();
        shop.cache.fill(&["product:1"]);
        shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 1");
        shop.cache.expect_gone(&["product:1"]);
        assert!(!daemon.log().contains("Access denied"), "it tried to log in without TLS");
    }
}

#[test]
fn redis_over_tls() {
    let (certificates, port) = (Certificates::new(), Port::reserve());
    let (number, cert, key) =
        (port.number.to_string(), certificates.path("loopback.pem"), certificates.path("loopback.key"));
    let flags = ["--tls-port", &number, "--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-auth-clients", "no"];
    let cache = Redis::start_with(CacheFlavor::Redis8, &flags);
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let trusting = |authority: &str, suffix: &str| {
        let mut daemon =
            Daemon::between(&shop.db.url(), &format!("rediss://127.0.0.1:{number}{suffix}"), &[PRODUCT_RULE]);
        daemon.env.push(("SSL_CERT_FILE".into(), certificates.path(authority)));
        daemon
    };
    expect_to_work(&shop, &cache, trusting("ca.pem", ""));
    expect_to_work(&shop, &cache, trusting("stranger.pem", "/#insecure"));
    expect_tls_refusal(&trusting("stranger.pem", ""));
}

#[test]
fn a_redis_user_confined_to_its_own_keys_on_each_kind_of_server() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    for flavor in CacheFlavor::ALL {
        println!("on {flavor:?}");
        let cache = Redis::start_with(flavor, &[]);
        let user =
            format!("ACL SETUSER clearer on >{PASSWORD} ~product:* ~unstale:* allchannels +@all -@dangerous +info");
        cache.call::<()>(&user.split(' ').collect::<Vec<_>>());
        let url = format!("redis://clearer:{PASSWORD}@127.0.0.1:{}", cache.port());
        let daemon = Daemon::between(&shop.db.url(), &url, &[PRODUCT_RULE]).started();
        assert!(cache.call::<String>(&["CLIENT", "LIST"]).contains("user=clearer"));
        cache.fill(&["product:1"]);
        shop.sql("UPDATE product SET stock = stock + 1 WHERE id = 1");
        cache.expect_gone(&["product:1"]);
        assert!(!(daemon.log() + &daemon.get("/status").1).contains(PASSWORD));
    }
}

#[test]
fn only_the_numbered_redis_database_is_touched() {
    let shop = Shop::shared(Flavor::MySql84, &[]);
    let url = format!("{}/3", shop.cache.url());
    let mut third = redis::Client::open(url.as_str()).unwrap().get_connection().unwrap();
    let _daemon = Daemon::between(&shop.db.url(), &url, &[PRODUCT_RULE]).started();
    shop.cache.fill(&["product:1", "product:2"]);
    let keys_in_the_first: u32 = shop.cache.call(&["DBSIZE"]);
    redis::cmd("MSET").arg(&["product:1", "old", "product:2", "old"]).exec(&mut third).unwrap();
    for (change, key) in [("DELETE FROM product WHERE id = 1", "product:1"), ("TRUNCATE product", "product:2")] {
        shop.sql(change);
        wait_for(key, || !redis::cmd("EXISTS").arg(key).query::<bool>(&mut third).unwrap());
    }
    shop.cache.expect_kept(&["product:1", "product:2"]);
    assert_eq!(shop.cache.call::<u32>(&["DBSIZE"]), keys_in_the_first);
}
