//! Checks the rules against a sample of the keys in Redis.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Report;
use crate::cli::init::skeleton;
use crate::mysql::Db;
use crate::pipeline::actions::{Actions, Standing};
use crate::redis::Redis;
use crate::rules::{Item, Origin};
use crate::template::printable;

const KEYS_SAMPLED: usize = 20_000;
const KEYS_PER_TEMPLATE: usize = 200;
const EXAMPLES_SHOWN: usize = 5;
const UNCOVERED_SHOWN: usize = 20;

/// Samples Redis for keys that no rule covers, and for keys that a rule would wrongly take.
pub(super) async fn check_keys(report: &mut Report, actions: &Actions<Db, Redis>) -> Result<()> {
    let mut uncovered = BTreeMap::<_, usize>::new();
    let mut owned = BTreeMap::<_, Vec<_>>::new();
    for key in actions.cache.store.sample(KEYS_SAMPLED).await?.into_iter().filter(|key| !actions.plan.is_protected(key))
    {
        match actions.database.best_owner(&key) {
            Some(target) => owned.entry(target).or_default().push(key),
            None => *uncovered.entry(skeleton(&key).0.join("*")).or_default() += 1,
        }
    }
    for (id, keys) in owned.iter().filter(|(id, _)| !actions.plan.target(**id).is_field()) {
        let items: Vec<_> = keys.iter().take(KEYS_PER_TEMPLATE).map(|key| Item::named(Origin::of(*id), key)).collect();
        let target = actions.plan.target(*id);
        let values = actions.cache.read_present(&items).await?;
        let has_free_text = actions.database.catalog().facts(*id).has_free_text();
        let are_rowless: Vec<_> = if has_free_text {
            let values: Vec<_> = values.iter().map(|(item, value)| (*item, value)).collect();
            actions.database.are_rows(target, &values).await?.into_iter().map(|is_row| is_row == Some(false)).collect()
        } else {
            actions
                .database
                .judge(&values, true)
                .await?
                .into_iter()
                .map(|judged| judged.row == Standing::Gone)
                .collect()
        };
        let rowless: BTreeSet<_> = values
            .iter()
            .zip(are_rowless)
            .filter(|(_, is_rowless)| *is_rowless)
            .map(|((item, _), _)| printable(item.name))
            .collect();
        let examples = rowless.iter().take(EXAMPLES_SHOWN).cloned().collect::<Vec<_>>().join(", ");
        let rule = &target.rule.name;
        let count = rowless.len();
        let sampled = items.len();
        if count > 0 && has_free_text {
            report.note("note", format_args!(
                "rule {rule}: sweeps will spare {count} of {sampled} sampled keys, which have no row and don't read as one ({examples})"
            ));
        } else if count > 0 {
            report.note("warning", format_args!(
                "rule {rule}: a sweep would take {count} of {sampled} sampled keys that have no row ({examples}); if they aren't cached rows, list them under `protect`"
            ));
        }
    }
    let mut uncovered = Vec::from_iter(uncovered);
    uncovered.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (glob, count) in uncovered.into_iter().take(UNCOVERED_SHOWN) {
        report
            .note("note", format_args!("no rule covers {} ({count} of the sampled keys)", printable(glob.as_bytes())));
    }
    Ok(())
}
