//! Which database servers a test runs on. `UNSTALE_SERVERS` sets those that a run covers.

use std::env;

use super::Flavor;

pub const MYSQL: &[Flavor] = &[Flavor::MySql84, Flavor::MySql57, Flavor::MySql80, Flavor::MySql96];
pub const MYSQL_8_UP: &[Flavor] = &[Flavor::MySql84, Flavor::MySql80, Flavor::MySql96];
pub const MARIADB: &[Flavor] = &[Flavor::MariaDb];
/// For behaviour that doesn't depend on the server.
pub const ANY_ONE: &[Flavor] = &[Flavor::MySql84];
pub const ONE_OF_EACH: &[Flavor] = &[Flavor::MySql84, Flavor::MariaDb];

impl Flavor {
    /// The servers that this run covers.
    pub fn covered() -> Vec<Self> {
        let default = if env::var("CI").is_ok_and(|ci| ci == "true") { "all" } else { "mysql-8.4,mariadb" };
        let named = |name: &str| {
            let found = Self::ALL.into_iter().find(|flavor| flavor.name() == name);
            found.unwrap_or_else(|| panic!("UNSTALE_SERVERS: {name} is not one of {:?}", Self::ALL.map(Self::name)))
        };
        match env::var("UNSTALE_SERVERS").as_deref().unwrap_or(default) {
            "all" => Self::ALL.to_vec(),
            list => list.split(',').map(named).collect(),
        }
    }

    /// Those of `flavors` that this run covers. If it covers none, this is the first of them, so that no test is
    /// skipped.
    pub fn covered_among(flavors: &[Self]) -> Vec<Self> {
        let mut covered = Self::covered();
        covered.retain(|flavor| flavors.contains(flavor));
        if covered.is_empty() { vec![flavors[0]] } else { covered }
    }

    /// The server for a test in which the kind of database plays no part: MySQL 8.4, if this run covers it.
    pub fn usual() -> Self {
        let covered = Self::covered();
        if covered.contains(&Self::MySql84) { Self::MySql84 } else { covered[0] }
    }

    /// MariaDB, unless `UNSTALE_SERVERS` ends in another server. The fault tests use this in place of [`Self::usual`],
    /// so that both kinds of server get their share of the tests that run only once.
    pub fn last_covered() -> Self {
        *Self::covered().last().expect("a server")
    }
}

/// Each covered server with GTIDs, and also without them where they can be turned off.
pub fn gtid_modes() -> Vec<(Flavor, bool)> {
    let mut modes = Vec::new();
    for flavor in Flavor::covered() {
        modes.push((flavor, true));
        if flavor != Flavor::MariaDb {
            modes.push((flavor, false));
        }
    }
    modes
}
