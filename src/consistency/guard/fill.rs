//! One watched key that somebody else has written: when its value goes, and when it may stay.

use super::Cover;
use crate::consistency::Millis;
use crate::consistency::ticket::Ticket;
use crate::rules::Origin;
use crate::value::Cached;
use crate::value::judge::Verdict;

/// How long each further eviction in a row waits, so that a misjudged value can't keep a hot key empty.
/// Past the end of a list, the value goes when the window closes.
const STALE_DELAYS: &[Millis] = &[0, 0, 0, 200, 1000, 5000, 25_000];
/// The index of the last of `STALE_DELAYS` that evicts at once.
const LAST_PROMPT_STRIKE: usize = 2;
const UNKNOWN_DELAYS: &[Millis] = &[0, 0, 1000];
/// A value that repeats may still be an old one, from a second stalled reader.
const SECOND_LOOK: Millis = 1000;

/// What was found under a key.
pub enum Finding {
    Absent,
    /// The value that the guard knew of; `EXPIRE` is reported like a write.
    Unchanged,
    Value {
        fingerprint: u64,
        verdict: Verdict,
        /// Whether the sweep that covers the key, if one does, would take it.
        concerned: bool,
    },
}

impl Finding {
    /// Classifies a value as far as is possible without its row. `known` is the fingerprint of a value that needs no
    /// judging.
    pub fn of(cached: &Cached, known: Option<u64>) -> Self {
        if *cached == Cached::Absent {
            return Self::Absent;
        }
        let fingerprint = cached.fingerprint();
        if known == Some(fingerprint) {
            return Self::Unchanged;
        }
        let verdict = if cached.is_lease() { Verdict::Lease } else { Verdict::Unknown };
        Self::Value { fingerprint, verdict, concerned: true }
    }
}

pub struct Fill {
    pub name: Box<[u8]>,
    pub origin: Origin,
    pub cover: Cover,
    pub closes: Millis,
    pub ticket: Ticket,
    /// This changes whenever the row may have changed, which voids a verdict that is under way.
    pub epoch: u64,
    /// It waits in the queue of written keys.
    pub queued: bool,
    /// The value that is in Redis and has been judged.
    present: Option<u64>,
    /// The guard's count of scans when a write was last reported.
    pub written_at_scan: u64,
    /// The guard's count of scans when the last value was taken for judging.
    pub judged_at_scan: u64,
    /// The last value that was judged, even if it has gone since.
    last: Option<u64>,
    /// A value that can't be judged, but has come twice.
    standing: Option<u64>,
    /// How many evictions have come in a row, which picks the next delay.
    strikes: usize,
    /// The last value was judged stale.
    contradicted: bool,
    /// The last value showed every column, and was right.
    is_whole: bool,
    evict_at: Option<Millis>,
}

impl Fill {
    pub fn new(name: &[u8], origin: Origin, cover: Cover, closes: Millis, ticket: Ticket, epoch: u64) -> Self {
        Self {
            name: name.into(),
            origin,
            cover,
            closes,
            ticket,
            epoch,
            queued: false,
            present: None,
            written_at_scan: 0,
            judged_at_scan: 0,
            last: None,
            standing: None,
            strikes: 0,
            contradicted: false,
            is_whole: false,
            evict_at: None,
        }
    }

    /// The value that needs no judging. A scan tells the guard nothing of a key that it found absent, so a value that
    /// is written after one may be the same old value, and must not outlive the window on an earlier verdict.
    pub fn known(&self) -> Option<u64> {
        if self.is_whole && self.written_at_scan > self.judged_at_scan { None } else { self.present }
    }

    pub fn due(&self) -> Millis {
        self.evict_at.map_or(self.closes, |at| at.min(self.closes))
    }

    /// Forgets the verdicts so far. They may date from when a commit was hidden, and would then shelter the old row.
    pub fn doubt(&mut self, epoch: u64) {
        self.present = None;
        self.standing = None;
        self.epoch = epoch;
        if self.contradicted {
            self.strikes = self.strikes.min(LAST_PROMPT_STRIKE);
        }
    }

    /// Takes in what was found under the key, and returns whether to evict it now.
    pub fn settle(&mut self, finding: &Finding, now: Millis) -> bool {
        match finding {
            Finding::Unchanged => {}
            Finding::Absent | Finding::Value { verdict: Verdict::Lease, .. } => {
                self.present = None;
                self.evict_at = None;
            }
            Finding::Value { fingerprint, verdict, .. } => {
                let value = Some(*fingerprint);
                self.evict_at = match verdict {
                    Verdict::Stale(_) => self.strike(STALE_DELAYS, now),
                    Verdict::Unknown if value != self.standing && value != self.last => {
                        self.strike(UNKNOWN_DELAYS, now)
                    }
                    Verdict::Unknown if value != self.standing => {
                        self.standing = value;
                        self.strikes = 0;
                        Some(now + SECOND_LOOK)
                    }
                    _ => {
                        self.strikes = 0;
                        None
                    }
                };
                self.present = value;
                self.last = value;
                self.contradicted = matches!(verdict, Verdict::Stale(_));
                self.is_whole = *verdict == Verdict::Fresh { whole: true };
            }
        }
        let evicts = self.evict_at.take_if(|at| *at <= now).is_some();
        if evicts {
            self.present = None;
        }
        evicts
    }

    /// Counts a value against the key, and returns when to evict it. It never puts off an eviction that is waiting.
    fn strike(&mut self, delays: &[Millis], now: Millis) -> Option<Millis> {
        let at = delays.get(self.strikes).map_or(self.closes, |delay| now + delay);
        if self.evict_at.is_none() || at <= now {
            self.strikes += 1;
        }
        Some(self.evict_at.map_or(at, |waiting| waiting.min(at)))
    }

    /// When the window closes, only what is proved whole stays, so that no wrong verdict lasts.
    pub fn outlives_window(&self, finding: &Finding) -> bool {
        match finding {
            Finding::Absent => true,
            Finding::Unchanged => self.is_whole,
            Finding::Value { verdict, .. } => *verdict == Verdict::Lease,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consistency::ticket::Holds;
    use crate::model::{Point, Position};
    use crate::value::judge::Difference;

    const CLOSES: Millis = 60_000;
    const STALE: Verdict = Verdict::Stale(Difference::Value);

    fn fill() -> Fill {
        let from = Holds::new().hold(Position::default());
        let ticket = Ticket { from, to: Point::default(), unapplied: None, guarded: false };
        Fill::new(b"key", Origin::of(0), Cover::Change, CLOSES, ticket, 0)
    }

    /// When each value goes, if it is written as soon as the one before it has gone.
    fn evictions(fill: &mut Fill, mut now: Millis, verdict: &Verdict, values: &[u64]) -> Vec<Millis> {
        let evict = |&fingerprint: &u64| {
            if !fill.settle(&Finding::Value { fingerprint, verdict: verdict.clone(), concerned: true }, now) {
                now = fill.due();
                fill.settle(&Finding::Unchanged, now);
            }
            now
        };
        values.iter().map(evict).collect()
    }

    #[test]
    fn evictions_back_off_until_the_window_closes() {
        assert_eq!(evictions(&mut fill(), 0, &STALE, &[1; 8]), [0, 0, 0, 200, 1200, 6200, 31_200, CLOSES]);
        assert_eq!(evictions(&mut fill(), 0, &Verdict::Unknown, &[1, 2, 3, 4]), [0, 0, 1000, CLOSES]);
        assert_eq!(evictions(&mut fill(), 0, &Verdict::Unknown, &[1; 3]), [0, 1000, CLOSES]);
    }

    #[test]
    fn fills_from_a_lagging_replica_buy_a_later_stale_value_no_time() {
        let mut fill = fill();
        evictions(&mut fill, 0, &STALE, &[1; 6]);
        fill.doubt(1);
        assert_eq!(evictions(&mut fill, 7000, &STALE, &[1; 2]), [7000, 7200]);
    }

    #[test]
    fn a_value_that_stood_while_the_commit_was_hidden_stands_no_longer() {
        let mut fill = fill();
        evictions(&mut fill, 0, &Verdict::Unknown, &[1; 2]);
        fill.doubt(1);
        assert_eq!(evictions(&mut fill, 2000, &Verdict::Unknown, &[2, 1]), [2000, 2000]);
    }
}
