//! One case's daemon, which reads the same stretch of log again and again.

use std::time::Duration;
use std::{fs, slice};

use super::cases::{Case, Link};
use crate::keys::{self, Witnesses};
use crate::measure::{caught_up, cpu, moment_when};
use crate::site::{Site, Source};
use crate::support::{Daemon, Redis, Relay, query};

const MARKER: &str = "unstale:marker";

pub struct Run {
    /// From when the daemon asks for the log until the last change is applied.
    pub time: Duration,
    pub cpu: Duration,
    pub peak_mib: f64,
    pub sweeps: f64,
}

pub struct Contender<'a> {
    case: &'a Case,
    rows: u64,
    source: &'a Source,
    nodes: &'a [Redis],
    daemon: Daemon,
    checkpoint: Vec<u8>,
    /// Without its marker, a mirror would take Redis for flushed and refill it.
    marker: Option<Vec<u8>>,
    _relay: Option<Relay>,
}

impl<'a> Contender<'a> {
    /// Runs the daemon just long enough to leave a checkpoint at the end of the log.
    pub fn new(site: &'a Site, source: &'a Source, case: &'a Case, rows: u64) -> Self {
        let nodes = if case.link == Link::Cluster { &site.cluster.nodes } else { slice::from_ref(&*site.cache) };
        let (mut mysql_url, mut redis_url, mut relay) = (source.url(), nodes[0].url(), None);
        match case.link {
            Link::Plain | Link::Cluster => {}
            Link::Tls => mysql_url = format!("{}?ssl-mode=required", source.db.url()),
            Link::RoundTripMillis(millis) => {
                let relay = relay.insert(Relay::to(nodes[0].port()));
                relay.delay(Duration::from_millis(millis) / 2);
                redis_url = format!("redis://127.0.0.1:{}", relay.port());
            }
        }
        flush(nodes);
        let mut daemon = Daemon::between(&mysql_url, &redis_url, &[&(case.rules)(rows)]).started();
        assert_eq!(daemon.stop(), 0);
        let checkpoint = fs::read(daemon.checkpoint_file()).expect("a checkpoint");
        let marker = if case.link == Link::Cluster { None } else { nodes[0].call(&["DUMP", MARKER]) };
        Self { case, rows, source, nodes, daemon, checkpoint, marker, _relay: relay }
    }

    pub fn drain(&mut self) -> Run {
        let keys_of = |id| (self.case.keys)(id, self.rows);
        flush(self.nodes);
        keys::fill(self.nodes, (1..=self.rows).flat_map(keys_of));
        let mut witnesses = Witnesses::new(self.nodes, keys::sample(self.rows).flat_map(keys_of));
        fs::write(self.daemon.checkpoint_file(), &self.checkpoint).expect("restore the checkpoint");
        if let Some(marker) = &self.marker {
            redis::cmd("RESTORE")
                .arg(MARKER)
                .arg(0)
                .arg(marker)
                .exec(&mut self.nodes[0].connect())
                .expect("restore the marker");
        }

        let mut watcher = self.source.connect();
        let newcomers = "SELECT 1 FROM information_schema.processlist \
                         WHERE id > CONNECTION_ID() AND command LIKE 'Binlog Dump%'";
        self.daemon.spawn();
        let began = moment_when("the daemon to ask for the log", Duration::from_micros(500), || {
            assert!(self.daemon.alive(), "the daemon ended");
            !query(&mut watcher, newcomers).is_empty()
        });
        let mut ended = caught_up(&mut self.daemon);
        // Keys that only a scan finds may go later.
        if !witnesses.all_done() {
            ended = moment_when("the keys to go", Duration::from_millis(5), || witnesses.all_done());
        }
        let (cpu, peak_mib) = (cpu(self.daemon.process()), self.daemon.peak_mib());
        let run = Run { time: ended - began, cpu, peak_mib, sweeps: self.daemon.metric("unstale_sweeps_total") };
        self.daemon.kill();
        run
    }
}

fn flush(nodes: &[Redis]) {
    nodes.iter().for_each(|node| node.call(&["FLUSHALL"]));
}
