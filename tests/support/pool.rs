//! Database servers take seconds to start, so tests pass them on. A server has one test at a time.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;
use std::thread;

use mysql::prelude::Queryable;

use super::{Database, Flavor, query};

/// The servers that no test is using now.
static IDLE: Mutex<Vec<Database>> = Mutex::new(Vec::new());

const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

/// A test's hold on a [`Database`]. Dropping it passes a shared server on, and kills any other.
pub struct DatabaseHandle {
    /// This is `None` only while the handle is being dropped.
    database: Option<Database>,
    shared: bool,
}

impl DatabaseHandle {
    /// Takes an idle server with these flags. If there is none it starts one, so that no test waits for another.
    pub fn shared(flavor: Flavor, flags: &[&str]) -> Self {
        let database = take_idle(flavor, flags).unwrap_or_else(|| Database::start(flavor, flags));
        Self { database: Some(database), shared: true }
    }

    /// Starts a server that no other test will see.
    pub fn alone(flavor: Flavor, flags: &[&str]) -> Self {
        Self { database: Some(Database::start(flavor, flags)), shared: false }
    }
}

impl Deref for DatabaseHandle {
    type Target = Database;

    fn deref(&self) -> &Database {
        self.database.as_ref().expect("the handle has its server")
    }
}

impl DerefMut for DatabaseHandle {
    #[track_caller]
    fn deref_mut(&mut self) -> &mut Database {
        assert!(!self.shared, "a test that stops or restarts its database server needs Shop::alone");
        self.database.as_mut().expect("the handle has its server")
    }
}

impl Drop for DatabaseHandle {
    fn drop(&mut self) {
        // A test that fails may leave its server in any state, so that server is not passed on.
        if !self.shared || thread::panicking() {
            return;
        }
        let database = self.database.take().expect("the handle has its server");
        clean_up(&database);
        IDLE.lock().expect("lock the pool").push(database);
    }
}

fn take_idle(flavor: Flavor, flags: &[&str]) -> Option<Database> {
    let mut idle = IDLE.lock().expect("lock the pool");
    let index = idle.iter().position(|database| database.flavor == flavor && database.flags == flags)?;
    Some(idle.swap_remove(index))
}

/// Removes the connections and the schemas that a test left behind.
fn clean_up(database: &Database) {
    let mut connection = database.connect();

    // A query can outlive the daemon that sent it, and its locks would hold up `DROP DATABASE`.
    let other_clients = "SELECT id FROM information_schema.processlist
                         WHERE id <> CONNECTION_ID() AND user NOT IN ('system user', 'event_scheduler')";
    for client in query(&mut connection, other_clients) {
        // This fails if the client has gone by itself meanwhile, which is just as good.
        let _ = connection.query_drop(format!("KILL {}", client[0]));
    }

    for row in query(&mut connection, "SHOW DATABASES") {
        let schema = row[0].as_str();
        if !SYSTEM_SCHEMAS.contains(&schema) {
            query(&mut connection, &format!("SET foreign_key_checks = 0; DROP DATABASE `{schema}`"));
        }
    }
}
