//! Where the reader stands with respect to a bounded stretch of the log.

use crate::mysql::binlog::progress::Progress;
use crate::pipeline::ends::{LogRange, Until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Before,
    Within,
    /// Only DDL matters.
    After,
    Done,
}

impl Stage {
    pub fn first(range: Option<&LogRange>) -> Self {
        if range.is_some_and(|range| range.since.is_some()) { Self::Before } else { Self::Within }
    }

    /// A commit time that isn't `exact` is the end of its second.
    pub fn at_transaction(self, range: &LogRange, committed: f64, exact: bool) -> Self {
        let earliest = if exact { committed } else { committed - 1.0 };
        match (self, &range.until) {
            (Self::Before | Self::Within, Until::Time(until)) if earliest > *until => Self::After,
            (Self::Before, _) if range.since.is_none_or(|since| committed >= since) => Self::Within,
            _ => self,
        }
    }

    pub fn after_event(self, range: &LogRange, progress: &Progress) -> Self {
        if progress.in_transaction() {
            return self;
        }
        let has_ended =
            progress.at() >= range.end || matches!(&range.until, Until::Gtids(last) if progress.has_read(last));
        if matches!(self, Self::Before | Self::Within) && !has_ended {
            self
        } else if progress.at() >= range.schema_read_at {
            Self::Done
        } else {
            Self::After
        }
    }
}
