//! One cache-aside application, whose readers sometimes stall, under each way of keeping its cache fresh.

mod application;

use std::thread;

use application::{Application, ROWS};

use crate::leases::Protocol;
use crate::measure::p50_p99;
use crate::options::Options;
use crate::report::{Report, seconds};
use crate::site::Site;
use crate::support::PRODUCT_RULE;

struct Way {
    name: &'static str,
    /// The daemon's guard window, if a daemon runs.
    daemon: Option<&'static str>,
    protocol: Protocol,
    /// Whether the writer deletes the key after its commit, and whether it does so again a second later.
    deletes: bool,
    deletes_again: bool,
}

const NOTHING: Way = Way { name: "", daemon: None, protocol: Protocol::Plain, deletes: false, deletes_again: false };

const WAYS: [Way; 6] = [
    Way { name: "race: delete after write", deletes: true, ..NOTHING },
    Way { name: "race: delayed double delete", deletes: true, deletes_again: true, ..NOTHING },
    Way { name: "race: binlog delete alone", daemon: Some("0s"), ..NOTHING },
    Way { name: "race: read-write lock per key", deletes: true, protocol: Protocol::Lock, ..NOTHING },
    Way { name: "race: unstale", daemon: Some("60s"), ..NOTHING },
    Way { name: "race: unstale with leases", daemon: Some("60s"), protocol: Protocol::Lease, ..NOTHING },
];

pub fn run(site: &Site, options: &Options) {
    let columns = [
        "Case",
        "Reads",
        "Writes",
        "Loads",
        "Stale reads",
        "Stalest, s",
        "Stale keys at the end",
        "Write p50 / p99 ms",
    ];
    let mut report = Report::new("The race", &columns);
    for way in WAYS.iter().filter(|way| options.wants(way.name)) {
        site.mysql.need_products(ROWS);
        site.mysql.prepare(&format!("UPDATE product SET stock = 0 WHERE id <= {ROWS}"));
        site.cache.call::<()>(&["FLUSHALL"]);
        let _daemon =
            way.daemon.map(|window| site.daemon(&format!("guard: {{window: {window}}}\n{PRODUCT_RULE}")).started());

        let application = Application::new(site, way, options.seconds(10.0));
        let tally = application.run();
        thread::sleep(application::GRACE);
        let stalest = tally.stale_reads.iter().max().copied().unwrap_or_default();
        let counts = [tally.reads, tally.write_times.len(), tally.loads, tally.stale_reads.len()];
        let mut cells = Vec::from(counts.map(|count| count.to_string()));
        cells.extend([seconds(stalest), application.stale_keys(&site.cache).to_string()]);
        cells.push(p50_p99(tally.write_times).join(" / "));
        report.row(way.name, &cells);
    }
}
