//! A bounded stretch of the log, for a replay or a second pass.

use crate::model::Point;
use crate::model::gtid::GtidSet;
use crate::mysql::binlog::progress::Progress;

pub enum Until {
    /// Only `Range::end` ends it.
    End,
    /// Through these transactions.
    Gtids(GtidSet),
    /// In seconds since 1970.
    Time(f64),
}

pub struct Range {
    /// Transactions before this time are passed over.
    pub since: Option<f64>,
    pub until: Until,
    pub end: Point,
    /// The schema was read here. A DDL between the range and this point shows that it didn't fit the range's rows.
    pub schema_read_at: Point,
    /// Whether its rows count in the metrics.
    pub counts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Before,
    Within,
    /// Only DDL matters.
    After,
    Done,
}

impl Range {
    pub(super) fn first_stage(&self) -> Stage {
        if self.since.is_some() { Stage::Before } else { Stage::Within }
    }

    /// A commit time that isn't `exact` is the end of its second.
    pub(super) fn at_transaction(&self, stage: Stage, committed: f64, exact: bool) -> Stage {
        match (stage, &self.until) {
            (Stage::Before | Stage::Within, Until::Time(until)) if committed - f64::from(u8::from(!exact)) > *until => {
                Stage::After
            }
            (Stage::Before, _) if self.since.is_none_or(|since| committed >= since) => Stage::Within,
            _ => stage,
        }
    }

    pub(super) fn after_event(&self, stage: Stage, progress: &Progress) -> Stage {
        let has_ended =
            || progress.at() >= self.end || matches!(&self.until, Until::Gtids(last) if progress.has_read(last));
        match stage {
            _ if progress.in_transaction() => stage,
            Stage::Before | Stage::Within if !has_ended() => stage,
            _ if progress.at() >= self.schema_read_at => Stage::Done,
            _ => Stage::After,
        }
    }
}
