//! GTID sets of MySQL (`uuid:1-5:tag:1`) and positions of MariaDB (`0-1-5`), in one type.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GtidSource {
    Server { uuid: [u8; 16], tag: Option<Arc<str>> },
    Domain { domain: u32, server: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gtid {
    pub origin: GtidSource,
    pub number: u64,
}

pub type TaggedUuid = ([u8; 16], Option<Arc<str>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GtidSet {
    /// Each MySQL server's transaction numbers, as sorted ranges that don't touch.
    servers: BTreeMap<TaggedUuid, Vec<Range<u64>>>,
    /// The server and number of each domain's last transaction.
    domains: BTreeMap<u32, (u32, u64)>,
}

fn insert(ranges: &mut Vec<Range<u64>>, new: Range<u64>) {
    if let Some(last) = ranges.last_mut().filter(|last| last.end == new.start) {
        last.end = new.end;
        return;
    }
    let touched = ranges.partition_point(|old| old.end < new.start)..ranges.partition_point(|old| old.start <= new.end);
    let merged = ranges[touched.clone()].iter().fold(new, |all, old| all.start.min(old.start)..all.end.max(old.end));
    ranges.splice(touched, [merged]);
}

impl GtidSet {
    pub fn add(&mut self, gtid: Gtid) {
        match gtid.origin {
            GtidSource::Server { uuid, tag } => {
                insert(self.servers.entry((uuid, tag)).or_default(), gtid.number..gtid.number.saturating_add(1));
            }
            GtidSource::Domain { domain, server } => {
                self.domains.insert(domain, (server, gtid.number));
            }
        }
    }

    /// Adds transactions that were logged later.
    pub fn extend(&mut self, later: &Self) {
        for (origin, ranges) in &later.servers {
            let ours = self.servers.entry(origin.clone()).or_default();
            for range in ranges {
                insert(ours, range.clone());
            }
        }
        self.domains.extend(&later.domains);
    }

    pub fn is_empty(&self) -> bool {
        self.servers.is_empty() && self.domains.is_empty()
    }

    pub fn contains(&self, other: &Self) -> bool {
        let has = |origin, range: &Range<u64>| {
            let ours = self.servers.get(origin).map_or(&[][..], Vec::as_slice);
            ours.get(ours.partition_point(|our| our.end < range.end)).is_some_and(|our| our.start <= range.start)
        };
        other.servers.iter().all(|(origin, ranges)| ranges.iter().all(|range| has(origin, range)))
            && other
                .domains
                .iter()
                .all(|(domain, (_, number))| self.domains.get(domain).is_some_and(|our| our.1 >= *number))
    }

    /// Whether a MariaDB server with this `gtid_binlog_state` has logged each domain's last transaction. The number
    /// alone doesn't tell, since a new primary uses the numbers of lost transactions again.
    pub fn is_within_state(&self, state: &str) -> bool {
        let logged: Vec<_> = state.split(',').filter_map(domain_position).collect();
        self.domains.iter().all(|(domain, (server, number))| {
            logged.iter().any(|(d, (s, n))| d == domain && s == server && n >= number)
        })
    }

    /// Whether two MariaDB servers, by their `gtid_binlog_state`, have both logged transactions of one server.
    pub fn states_are_related(ours: &str, theirs: &str) -> bool {
        let writers = |state: &str| -> Vec<_> {
            state.split(',').filter_map(domain_position).map(|(domain, (server, _))| (domain, server)).collect()
        };
        writers(ours).iter().any(|writer| writers(theirs).contains(writer))
    }

    /// Whether both hold transactions of one MySQL server, and so belong to one replication topology.
    pub fn is_related_to(&self, other: &Self) -> bool {
        self.servers.keys().any(|origin| other.servers.contains_key(origin))
    }

    /// Returns a set with only the last transaction of each server.
    pub fn lasts(&self) -> Self {
        self.with_ranges(|last| last - 1..last)
    }

    /// Returns everything up to each server's last transaction, and all of `rest` that comes from other servers.
    pub fn with_history(&self, rest: &Self) -> Self {
        let mut all = rest.clone();
        let Self { servers, domains } = self.with_ranges(|last| 1..last);
        all.servers.extend(servers);
        all.domains.extend(domains);
        all
    }

    fn with_ranges(&self, up_to: impl Fn(u64) -> Range<u64>) -> Self {
        let servers = self
            .servers
            .iter()
            .map(|(origin, ranges)| (origin.clone(), ranges.last().map(|last| up_to(last.end)).into_iter().collect()));
        Self { servers: servers.collect(), domains: self.domains.clone() }
    }

    pub fn servers(&self) -> impl Iterator<Item = (&TaggedUuid, &Vec<Range<u64>>)> {
        self.servers.iter()
    }
}

fn domain_position(text: &str) -> Option<(u32, (u32, u64))> {
    let mut parts = text.trim().splitn(3, '-');
    Some((parts.next()?.parse().ok()?, (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?)))
}

/// Reads `5` or `1-5`, which includes its last number.
fn parse_range(text: &str) -> Option<Range<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    if range.is_empty() { None } else { Some(range) }
}

impl FromStr for GtidSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut set = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let invalid = || format!("`{item}` is not a GTID");
            let Some((uuid, parts)) = item.split_once(':') else {
                let (domain, last) = domain_position(item).ok_or_else(invalid)?;
                set.domains.insert(domain, last);
                continue;
            };
            let uuid = Uuid::parse_str(uuid).map_err(|_| invalid())?.into_bytes();
            let mut tag = None;
            for part in parts.split(':') {
                if !part.starts_with(|first: char| first.is_ascii_digit()) {
                    tag = Some(part.to_lowercase().into());
                    continue;
                }
                let range = parse_range(part).ok_or_else(invalid)?;
                insert(set.servers.entry((uuid, tag.clone())).or_default(), range);
            }
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = self.servers.iter().map(|((uuid, tag), ranges)| {
            let ranges = ranges.iter().map(|range| format!("{}-{}", range.start, range.end - 1));
            let parts = [Uuid::from_bytes(*uuid).to_string()].into_iter().chain(tag.as_deref().map(str::to_owned));
            parts.chain(ranges).collect::<Vec<_>>().join(":")
        });
        let domains = self.domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        f.write_str(&servers.chain(domains).collect::<Vec<_>>().join(","))
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for GtidSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    fn set_of<'a>(numbers: impl Iterator<Item = &'a u64>) -> GtidSet {
        let mut set = GtidSet::default();
        for &number in numbers {
            let tag = (number > 20).then(|| "job".into());
            set.add(Gtid { origin: GtidSource::Server { uuid: [7; 16], tag }, number });
        }
        set
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]
        #[test]
        fn behaves_like_a_set(a in btree_set(1..30u64, 0..30), b in btree_set(1..30u64, 0..4)) {
            let mut ours = set_of(a.iter().rev());
            let theirs = set_of(b.iter());
            prop_assert_eq!(ours.contains(&theirs), a.is_superset(&b));
            prop_assert_eq!(&ours.to_string().parse::<GtidSet>().unwrap(), &ours);
            ours.extend(&theirs);
            prop_assert_eq!(ours, set_of(a.union(&b)));
        }
    }

    #[test]
    fn a_reused_mariadb_number_is_not_the_same_transaction() {
        let seen: GtidSet = "0-1-10,5-1-2".parse().unwrap();
        assert!(seen.is_within_state("0-1-10,0-2-12,5-1-2"));
        assert!(!seen.is_within_state("0-1-9,0-2-12,5-1-2"));
    }
}
