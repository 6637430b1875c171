//! What a test runs on: a small shop's database, and a Redis that also holds other people's keys.

use mysql::Conn;

use super::pool::DatabaseHandle;
use super::{Cache, Daemon, Database, Flavor, Redis, Relay, Rows, query};

pub const SCHEMA: &str = r#"
    CREATE DATABASE shop CHARACTER SET utf8mb4;
    USE shop;
    CREATE TABLE category (id INT PRIMARY KEY, name VARCHAR(40));
    INSERT INTO category VALUES (10, 'Kitchen'), (20, 'Garden');
    CREATE TABLE product (
        id INT PRIMARY KEY, sku VARCHAR(32), name VARCHAR(80), category_id INT, price DECIMAL(8, 2), stock INT
    );
    INSERT INTO product VALUES
        (1, 'KET-1', 'Kettle', 10, 24.50, 5), (2, 'PAN-2', 'Pan', 10, 18.00, 12), (3, 'HOE-3', 'Hoe', 20, 9.95, 40)"#;

/// Keys that look like those of [`super::PRODUCT_RULE`] and aren't, so nothing may remove them.
pub const BYSTANDERS: [&str; 5] =
    ["product:bestsellers", "product:2:reserved", "mutex:product:2", "products:2", "cart:2"];

/// A database server that holds [`SCHEMA`], and a new Redis that holds [`BYSTANDERS`]. No other test uses either while
/// the shop is open.
pub struct Shop {
    /// Use this as a [`Database`].
    pub db: DatabaseHandle,
    pub cache: Redis,
}

impl Shop {
    /// A shared server with GTIDs, for a test in which the kind of database plays no part.
    pub fn usual() -> Self {
        let flavor = Flavor::usual();
        Self::shared(flavor, flavor.gtid_flags(true))
    }

    /// Opens the shop on a server that earlier tests have used and later ones will, which saves starting one.
    ///
    /// The test's schemas are dropped afterwards, and nothing else is undone. A test that changes a global setting or
    /// the daemon's account, stops the server, purges the binlog or reads it from its start must use [`Self::alone`].
    /// So should a test with flags that no other has, since its server would only sit idle afterwards.
    pub fn shared(flavor: Flavor, flags: &[&str]) -> Self {
        Self::on(DatabaseHandle::shared(flavor, flags))
    }

    /// Opens the shop on a new server, which the test may treat as it likes.
    pub fn alone(flavor: Flavor, flags: &[&str]) -> Self {
        Self::on(DatabaseHandle::alone(flavor, flags))
    }

    fn on(db: DatabaseHandle) -> Self {
        db.sql(SCHEMA);
        let cache = Redis::start();
        cache.fill(&BYSTANDERS);
        Self { db, cache }
    }

    /// A connection as root, with `shop` selected.
    pub fn connect(&self) -> Conn {
        self.db.connect_to("shop")
    }

    /// [`Database::sql`], with `shop` selected.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Rows {
        query(&mut self.connect(), statements)
    }

    /// [`Database::value`], with `shop` selected.
    #[track_caller]
    pub fn value(&self, statements: &str) -> String {
        self.db.value(&format!("USE shop; {statements}"))
    }

    /// A daemon between the two servers, not yet started. `sections` are the rest of its config.
    pub fn daemon(&self, sections: &[&str]) -> Daemon {
        Daemon::between(&self.db.url(), &self.cache.url(), sections)
    }

    /// Like [`Self::daemon`], with more fields in the `mysql` section, such as `time_zone: '+08:00'`.
    pub fn daemon_with_mysql(&self, fields: &str, sections: &[&str]) -> Daemon {
        let mysql = format!("mysql: {{url: '{}', {fields}}}", self.db.url());
        let redis = format!("redis: {{url: '{}'}}", self.cache.url());
        Daemon::new(&[mysql, redis, sections.join("\n")].join("\n"))
    }

    /// Puts a relay in front of each server, so that the test can cut or delay the daemon's links and keep its own.
    pub fn relays(&self) -> Relays {
        Relays { to_db: Relay::to(self.db.port()), to_cache: Relay::to(self.cache.port()) }
    }

    #[track_caller]
    pub fn expect_bystanders(&self) {
        self.cache.expect_kept(&BYSTANDERS);
    }
}

/// The links to a shop's two servers.
pub struct Relays {
    pub to_db: Relay,
    pub to_cache: Relay,
}

impl Relays {
    /// Like [`Shop::daemon`], for a daemon that reaches both servers through these relays.
    pub fn daemon(&self, sections: &[&str]) -> Daemon {
        Daemon::between(&Database::url_at(self.to_db.port()), &Redis::url_at(self.to_cache.port()), sections)
    }
}
