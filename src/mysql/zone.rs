//! The time zone that a server's clients get.
//!
//! Its name often says too little: `SYSTEM` stands for the server's host, whose abbreviation fits several zones. So the
//! server is asked for its offset in every week, and then for the exact moments at which that changes.

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use super::{Db, text};
use crate::config::{Text, Zone};

const WEEK: i64 = 7 * 86_400;
/// The first day is left out, since it may begin before 1970 in the zone.
const FIRST: i64 = 86_400;
/// A TIMESTAMP ends here, or in 2038 on servers that give no offsets past that.
const LAST: i64 = u32::MAX as i64;
const MOMENTS_PER_QUERY: usize = 1000;

/// The offset that holds from this moment on, both in seconds.
struct Transition {
    at: i64,
    offset: i32,
}

impl Db {
    /// The zone in which this connection's times are printed.
    pub(super) async fn zone(&self) -> Result<TimeZone> {
        if let Some(zone) = self.zone.get() {
            return Ok(zone.clone());
        }
        let zone = self.read_zone().await?;
        Ok(self.zone.get_or_init(|| zone).clone())
    }

    async fn read_zone(&self) -> Result<TimeZone> {
        if let Some(zone) = &self.connector.config.time_zone {
            return Ok(zone.rules.clone());
        }
        let name = self.value("SELECT @@time_zone").await?;
        if name == "SYSTEM" && self.server.setting("system_time_zone") == "UTC" {
            return Ok(TimeZone::UTC);
        }
        if name.starts_with(['+', '-'])
            && let Ok(zone) = Zone::try_from(Text::from(&*name))
        {
            return Ok(zone.rules);
        }
        TimeZone::tzif(&name, &tzif(&self.transitions().await?))
            .context("its time zone can't be read; set mysql.time_zone")
    }

    async fn transitions(&self) -> Result<Vec<Transition>> {
        let weeks: Vec<_> = (FIRST..LAST).step_by(WEEK as usize).collect();
        let offsets: Vec<_> = self.offsets(&weeks).await?.into_iter().map_while(|offset| offset).collect();
        // Each change lies after the first of these moments, and no later than the second.
        let mut bounds = Vec::new();
        let mut transitions = vec![Transition { at: 0, offset: offsets.first().copied().unwrap_or(0) }];
        for nth in 1..offsets.len() {
            if offsets[nth] != offsets[nth - 1] {
                bounds.push((weeks[nth - 1], weeks[nth]));
                transitions.push(Transition { at: weeks[nth], offset: offsets[nth] });
            }
        }
        while bounds.iter().any(|(before, after)| after - before > 1) {
            let middles: Vec<_> = bounds.iter().map(|(before, after)| (before + after) / 2).collect();
            for (nth, offset) in self.offsets(&middles).await?.into_iter().enumerate() {
                let transition = &mut transitions[nth + 1];
                if offset == Some(transition.offset) {
                    transition.at = middles[nth];
                    bounds[nth].1 = middles[nth];
                } else {
                    bounds[nth].0 = middles[nth];
                }
            }
        }
        Ok(transitions)
    }

    async fn offsets(&self, moments: &[i64]) -> Result<Vec<Option<i32>>> {
        let mut offsets = Vec::new();
        for chunk in moments.chunks(MOMENTS_PER_QUERY) {
            let cells: Vec<_> = chunk
                .iter()
                .map(|moment| format!("TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME({moment})) - {moment}"))
                .collect();
            let rows = self.query(&format!("SELECT {}", cells.join(", "))).await?;
            offsets.extend(rows.iter().flatten().map(|cell| text(cell).parse().ok()));
        }
        Ok(offsets)
    }
}

/// The transitions in version 2 of the file format of RFC 8536, which is how `jiff` takes in a zone.
fn tzif(transitions: &[Transition]) -> Vec<u8> {
    let mut offsets = Vec::new();
    for transition in transitions {
        if !offsets.contains(&transition.offset) {
            offsets.push(transition.offset);
        }
    }
    let mut file = Vec::new();
    // The block with 32-bit times comes first, and may be empty.
    for transitions in [&[], &transitions[1..]] {
        file.extend(b"TZif2");
        file.extend([0; 15]);
        // The counts of two kinds of flags, leap seconds, transitions, offsets, and the bytes of their abbreviations.
        for count in [0, 0, 0, transitions.len(), offsets.len(), 1] {
            file.extend((count as u32).to_be_bytes());
        }
        for transition in transitions {
            file.extend(transition.at.to_be_bytes());
        }
        for transition in transitions {
            file.push(offsets.iter().position(|&offset| offset == transition.offset).unwrap_or(0) as u8);
        }
        for offset in &offsets {
            file.extend(offset.to_be_bytes());
            file.extend([0, 0]);
        }
        file.push(0);
    }
    file.extend(b"\n\n");
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_offset_holds_from_its_transition_on() {
        let transitions = [(0, 3600), (1000, 7200), (5000, 3600)].map(|(at, offset)| Transition { at, offset });
        let zone = TimeZone::tzif("SYSTEM", &tzif(&transitions)).unwrap();
        let offset = |moment| zone.to_offset(jiff::Timestamp::from_second(moment).unwrap()).seconds();
        assert_eq!([999, 1000, 4999, 5000, 1 << 33].map(offset), [3600, 7200, 7200, 3600, 3600]);
    }
}
