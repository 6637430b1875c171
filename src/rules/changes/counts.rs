//! Counts rows and keys by rule, cheaply enough to be done for every row.

use crate::rules::Plan;

/// How many rows each rule has applied to, and how many keys they gave.
pub struct RuleCounts {
    by_rule: Vec<RuleCount>,
    /// The rules whose counts are not zero, so that taking them doesn't cost a look at every rule.
    counted: Vec<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RuleCount {
    pub rows: u64,
    pub keys: u64,
}

impl RuleCounts {
    pub fn new(plan: &Plan) -> Self {
        Self { by_rule: vec![RuleCount::default(); plan.rules.len()], counted: Vec::new() }
    }

    #[inline]
    pub(super) fn add(&mut self, rule: usize, more: RuleCount) {
        let count = &mut self.by_rule[rule];
        if *count == RuleCount::default() && more != RuleCount::default() {
            self.counted.push(rule);
        }
        count.rows += more.rows;
        count.keys += more.keys;
    }

    /// Gives each count with its rule's index, and sets it back to zero.
    pub fn drain(&mut self) -> impl Iterator<Item = (usize, RuleCount)> {
        self.counted.drain(..).map(|rule| (rule, std::mem::take(&mut self.by_rule[rule])))
    }
}
