//! Which of the scanned keys some sweeps and patterns are after. A key costs the same however many there are.

use foldhash::HashSet;

use super::{Catalog, Items, Plan, Sweeps, Target, TargetId};

pub struct ScanFilter<'a> {
    sweeps: &'a Sweeps,
    /// Filled-in patterns, and keys that are cleared already but may have other spellings.
    names: HashSet<(TargetId, &'a [u8])>,
    spellings: HashSet<(TargetId, String)>,
    with_names: HashSet<TargetId>,
    /// What all the keys start with; `None` if nothing needs a scan.
    pub prefix: Option<&'a [u8]>,
}

pub fn common_prefix<'a>(prefixes: impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    prefixes.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()])
}

/// Folds case, accents and spaces, so that the keys which a collation takes for equal give the same text.
fn without_spelling(key: &[u8]) -> String {
    deunicode::deunicode(&String::from_utf8_lossy(key)).to_ascii_lowercase().replace(' ', "")
}

impl<'a> ScanFilter<'a> {
    pub fn new(plan: &'a Plan, sweeps: &'a Sweeps, patterns: &'a Items) -> Self {
        let names: HashSet<_> = patterns.iter().map(|item| (item.origin.target, item.name)).collect();
        let keys = names.iter().filter(|(id, _)| !plan.target(*id).is_pattern());
        let swept = sweeps.0.keys().map(|&id| &plan.target(id).template).filter(|template| !template.is_constant());
        let start = |&(id, name): &(TargetId, &'a [u8])| {
            let target = plan.target(id);
            if target.is_pattern() {
                name.split(|&byte| byte == b'*').next().unwrap_or_default()
            } else {
                target.template.prefix()
            }
        };
        Self {
            sweeps,
            spellings: keys.map(|(id, key)| (*id, without_spelling(key))).collect(),
            with_names: names.iter().map(|(id, _)| *id).collect(),
            prefix: common_prefix(swept.map(|template| template.prefix()).chain(names.iter().map(start))),
            names,
        }
    }

    pub fn finds(&self, catalog: &Catalog, target: &Target, key: &[u8]) -> bool {
        let is_named = |name: &[u8]| self.names.contains(&(target.id, name));
        if self.sweeps.0.contains_key(&target.id) && catalog.gives_key(target, key) {
            return true;
        }
        if !self.with_names.contains(&target.id) {
            return false;
        }
        if target.is_pattern() {
            return target.template.patterns_over(key, is_named);
        }
        !is_named(key) && self.spellings.contains(&(target.id, without_spelling(key))) && catalog.gives_key(target, key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{catalog, table};
    use crate::rules::{Item, Origin};

    #[test]
    fn patterns_and_other_spellings_are_found() {
        let catalog =
            catalog("- {table: a.b, key: 'k:{name}', pattern: 'k:{name}:page:*'}", [table("a.b", &["name text"])]);
        let names: [(_, &[u8]); 2] = [(0, b"k:CAFE"), (1, b"k:tea:page:*")];
        let sweeps = Sweeps::default();
        let items = names.iter().map(|(id, name)| Item::named(Origin::of(*id), name)).collect();
        let search = ScanFilter::new(&catalog.plan, &sweeps, &items);
        let finds =
            |key: &str| catalog.plan.targets.iter().any(|target| search.finds(&catalog, target, key.as_bytes()));
        assert_eq!(search.prefix, Some(&b"k:"[..]));
        assert_eq!(["k:café ", "k:tea:page:2", "k:cafes", "k:Tea:page:2"].map(finds), [true, true, false, false]);
    }
}
