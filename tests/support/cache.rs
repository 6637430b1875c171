//! The cache as an application sees it, whether it is one server or a cluster.

use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use super::{PATIENCE, holds_within};

/// How long [`Cache::expect_kept`] watches, so that a wrong delete that is already on its way has time to land.
const WATCH: Duration = Duration::from_millis(200);

/// A key for each id: `numbered("product:", 1..=2)` gives `product:1` and `product:2`.
pub fn numbered(prefix: &str, ids: RangeInclusive<u32>) -> Vec<String> {
    ids.map(|id| format!("{prefix}{id}")).collect()
}

/// [`super::Redis`] and [`super::Cluster`] each supply the first four methods, and share the rest.
pub trait Cache {
    #[track_caller]
    fn get(&self, key: &str) -> Option<String>;

    #[track_caller]
    fn set(&self, key: &str, value: &str);

    /// Writes each key with its value.
    #[track_caller]
    fn set_all(&self, entries: &[(&str, &str)]);

    /// Whether each of `keys` exists, in their order.
    #[track_caller]
    fn has_each(&self, keys: &[impl AsRef<str>]) -> Vec<bool>;

    /// Caches a value that matches no row under each key.
    #[track_caller]
    fn fill(&self, keys: &[impl AsRef<str>]) {
        self.fill_with(keys, "outdated");
    }

    /// Caches the same value under each key.
    #[track_caller]
    fn fill_with(&self, keys: &[impl AsRef<str>], value: &str) {
        let entries: Vec<_> = keys.iter().map(|key| (key.as_ref(), value)).collect();
        self.set_all(&entries);
    }

    #[track_caller]
    fn has(&self, key: &str) -> bool {
        self.has_each(&[key])[0]
    }

    /// The key's value as JSON, or `null` if it is absent or isn't JSON.
    #[track_caller]
    fn json(&self, key: &str) -> serde_json::Value {
        let text = self.get(key).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Waits until none of `keys` exists.
    #[track_caller]
    fn expect_gone(&self, keys: &[impl AsRef<str>]) {
        let mut left = Vec::new();
        let gone = holds_within(PATIENCE, || {
            left = Presence::of(keys, self).cached;
            left.is_empty()
        });
        assert!(gone, "{} still cached: {:?}", left.len(), first_few(&left));
    }

    /// Checks that all of `keys` exist, now and for a moment longer.
    #[track_caller]
    fn expect_kept(&self, keys: &[impl AsRef<str>]) {
        let start = Instant::now();
        loop {
            let is_last_look = start.elapsed() >= WATCH;
            let lost = Presence::of(keys, self).absent;
            assert!(lost.is_empty(), "{} wrongly removed: {:?}", lost.len(), first_few(&lost));
            if is_last_look {
                return;
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// Waits until the key holds this text.
    #[track_caller]
    fn expect_value(&self, key: &str, expected: &str) {
        let reached = holds_within(PATIENCE, || self.get(key).as_deref() == Some(expected));
        assert!(reached, "{key} holds {:?}, not {expected}", self.get(key));
    }
}

/// Some keys, split by whether a cache has them.
#[derive(Default)]
struct Presence<'a> {
    cached: Vec<&'a str>,
    absent: Vec<&'a str>,
}

impl<'a> Presence<'a> {
    fn of(keys: &'a [impl AsRef<str>], cache: &(impl Cache + ?Sized)) -> Self {
        let mut presence = Self::default();
        for (key, exists) in keys.iter().zip(cache.has_each(keys)) {
            if exists {
                presence.cached.push(key.as_ref());
            } else {
                presence.absent.push(key.as_ref());
            }
        }
        presence
    }
}

/// As many keys as a failure message has room for.
fn first_few<'a>(keys: &'a [&'a str]) -> &'a [&'a str] {
    &keys[..keys.len().min(10)]
}
