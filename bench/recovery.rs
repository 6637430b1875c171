//! How long a change waits when it is committed just after a fault.

use std::time::{Duration, Instant};

use crate::measure::moment_when;
use crate::options::Options;
use crate::report::{Report, seconds};
use crate::site::{Site, restock_one};
use crate::support::{Cache, Daemon, PRODUCT_RULE, Relay, Relays};

struct Scene {
    leader: Daemon,
    relays: Relays,
}

/// Each case's name, whether there is a standby, and the fault.
type Case = (&'static str, bool, fn(&mut Scene));

const CASES: [Case; 5] = [
    ("recovery: the leader is killed, and a standby takes over", true, |scene| scene.leader.kill()),
    ("recovery: the leader is stopped, and a standby takes over", true, |scene| assert_eq!(scene.leader.stop(), 0)),
    ("recovery: both links are closed", false, |scene| {
        [&scene.relays.to_db, &scene.relays.to_cache].into_iter().for_each(Relay::cut)
    }),
    ("recovery: the link to MySQL is half open", false, |scene| scene.relays.to_db.freeze()),
    ("recovery: the link to Redis is half open", false, |scene| scene.relays.to_cache.freeze()),
];

pub fn run(site: &Site, options: &Options) {
    let mut report = Report::new("Recovery", &["Case", "Seconds"]);
    for (name, with_standby, fault) in CASES.into_iter().filter(|(name, ..)| options.wants(name)) {
        site.mysql.need_products(1);
        site.cache.call::<()>(&["FLUSHALL"]);
        let relays = Relays { to_db: Relay::to(site.mysql.db.port()), to_cache: Relay::to(site.cache.port()) };
        let leader = relays.daemon(&[PRODUCT_RULE]).started();
        let mut standby = relays.daemon(&[PRODUCT_RULE]);
        let mut scene = Scene { leader, relays };
        if with_standby {
            standby.spawn();
            standby.wait_until_standby();
        }
        site.cache.fill(&["product:1"]);

        let began = Instant::now();
        fault(&mut scene);
        restock_one(&mut site.mysql.connect(), 1);
        let ended = moment_when("the key to go", Duration::from_millis(5), || site.cache.get("product:1").is_none());
        report.row(name, &[seconds(ended - began)]);
    }
}
