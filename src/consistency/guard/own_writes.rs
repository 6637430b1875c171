//! The values that the daemon itself last wrote, so that the guard doesn't judge them as somebody else's.

use foldhash::HashMap;

/// This many entries just fit a hash table of 32,768 buckets.
const MOST_PER_TABLE: usize = 7 << 12;

/// Maps the fingerprint of a name to that of its value. The older half is dropped whenever the newer one is full.
#[derive(Default)]
pub struct OwnWrites {
    newer: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
}

impl OwnWrites {
    pub fn is_empty(&self) -> bool {
        self.newer.is_empty() && self.older.is_empty()
    }

    pub fn get(&self, name: u64) -> Option<u64> {
        self.newer.get(&name).or_else(|| self.older.get(&name)).copied()
    }

    /// Records that the daemon has put this value under the name, or with `None` that it has no value there.
    pub fn set(&mut self, name: u64, value: Option<u64>) {
        self.newer.remove(&name);
        self.older.remove(&name);
        if self.newer.len() == MOST_PER_TABLE {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        if let Some(value) = value {
            self.newer.insert(name, value);
        }
    }

    pub fn clear(&mut self) {
        self.newer.clear();
        self.older.clear();
    }
}
