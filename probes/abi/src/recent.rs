//! A map that forgets, for what either end of the wire remembers of an unbounded workload.

use std::hash::Hash;

use foldhash::HashMap;

/// Keeps at least the `limit` entries that were last used, and at most twice as many.
pub struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
    limit: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn new(limit: usize) -> Self {
        Self { newer: HashMap::default(), older: HashMap::default(), limit }
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.older.remove(&key);
        if self.newer.len() >= self.limit {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }

    pub fn get(&mut self, key: &K) -> Option<&V> {
        self.get_mut(key).map(|value| &*value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if let Some((key, value)) = self.older.remove_entry(key) {
            self.insert(key, value);
        }
        self.newer.get_mut(key)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.newer.remove(key).or(self.older.remove(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_used_stays_and_the_rest_goes() {
        let mut recent = Recent::new(4);
        for key in 0..100 {
            recent.insert(key, key);
            assert_eq!(recent.get(&0), Some(&0));
        }
        assert_eq!(recent.get(&50), None);
        assert_eq!(recent.remove(&98), Some(98));
    }
}
