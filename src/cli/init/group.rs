//! Sorts keys into groups that one template could have given.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

pub struct Group {
    /// The text around the placeholders.
    pub literals: Vec<String>,
    /// Each key, with the text of its placeholders.
    pub keys: Vec<(Vec<u8>, Vec<String>)>,
}

/// A key's fixed text and its variable parts: ids and numbers, or else its last segment.
pub fn skeleton(key: &[u8]) -> (Vec<String>, Vec<String>) {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        let uuid = "[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";
        Regex::new(&format!(r"^(?:([^0-9]*[_.#=/{{])?({uuid}|[0-9]+)(\}}?))$")).expect("a valid regex")
    });
    let key = String::from_utf8_lossy(key);
    let mut literals = vec![String::new()];
    let mut placeholders = Vec::new();
    let segments: Vec<_> = key.split(':').collect();
    for (nth, segment) in segments.iter().enumerate() {
        let parts = VARIABLE
            .captures(segment)
            .map(|found| [1, 2, 3].map(|group| found.get(group).map_or("", |part| part.as_str())));
        let is_last_chance = nth > 0 && nth + 1 == segments.len() && placeholders.is_empty();
        let literal = literals.last_mut().expect("never empty");
        if nth > 0 {
            literal.push(':');
        }
        if let Some([before, placeholder, after]) = parts {
            *literal += before;
            placeholders.push(placeholder.to_owned());
            literals.push(after.into());
        } else if is_last_chance {
            placeholders.push(segment.to_string());
            literals.push(String::new());
        } else {
            *literal += segment;
        }
    }
    (literals, placeholders)
}

/// The largest group comes first. Numbers and text stay apart, since `product:flash-sale` is no row like `product:1`.
pub fn groups(keys: Vec<Vec<u8>>) -> Vec<Group> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for key in keys.into_iter().filter(|key| !key.starts_with(b"unstale:")) {
        let (literals, placeholders) = skeleton(&key);
        let is_numeric = placeholders.iter().all(|placeholder| placeholder.parse::<u64>().is_ok());
        groups.entry((literals, is_numeric)).or_default().push((key, placeholders));
    }
    let mut groups: Vec<_> = groups.into_iter().map(|((literals, _), keys)| Group { literals, keys }).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.keys.len()));
    groups
}

#[cfg(test)]
mod tests {
    use super::skeleton;

    #[test]
    fn ids_are_found_in_the_usual_layouts() {
        for (key, glob) in [
            ("cache:v2:shop:17", "cache:v2:shop:*"),
            ("products::17", "products::*"),
            ("user:17:order:4", "user:*:order:*"),
            ("cart:{17}:items", "cart:{*}:items"),
            ("item_17", "item_*"),
            ("sku:AB-17", "sku:*"),
            ("config", "config"),
        ] {
            assert_eq!(skeleton(key.as_bytes()).0.join("*"), glob);
        }
    }
}
